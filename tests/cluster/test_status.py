"""Stalls that leave a worker alive and connected. It runs in this process, where the wait for one can be shortened."""

import asyncio

import pytest

from monitor.cluster import partition, reporting
from monitor.cluster.admin import status
from monitor.cluster.status import describe
from monitor.cluster.worker import running
from monitor.config.loading import load_config
from tests.support.belts import JAM, as_messages
from tests.support.broker import Mosquitto
from tests.support.cluster import Cluster
from tests.support.environment import free_port


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Its broker refuses every alarm message."""
    monkeypatch.setattr(reporting, "_STALLED_SECONDS", 1.5)
    monkeypatch.setattr(partition, "_IDLE_COMMIT_SECONDS", 0.5)
    (tmp_path / "acl").write_text("topic read #\n")
    with (
        Mosquitto(tmp_path, [f"acl_file {tmp_path / 'acl'}"]) as broker,
        Cluster(tmp_path, cluster={"partitions": 1}, limits={"outbox": 2}, mqtt={"url": broker.url}) as cluster,
    ):
        yield cluster


def wait_for_problems(cluster, *problems):
    async def wait():
        async with running(load_config(cluster.config), f"127.0.0.1:{free_port()}"), asyncio.timeout(90):
            while True:
                lines, unwatched = describe(await status(cluster.partitioning), reads_broker=False)
                if unwatched and all(problem in "\n".join(lines) for problem in problems):
                    return
                await asyncio.sleep(0.2)

    asyncio.run(wait())


def test_a_partition_that_fails_to_load_at_each_try_counts_as_stalled(cluster):
    cluster.api("STREAM.DELETE.FSM_STATE")
    wait_for_problems(cluster, "stalled for")


def test_alarms_that_the_broker_refuses_show(cluster):
    cluster.publish(as_messages((stream, symbol) for stream in "abc" for symbol in JAM))
    wait_for_problems(cluster, "not taking alarm messages: partitions 0", "the outbox is full: partitions 0")
