"""Whatever the servers have taken from a device reaches a worker, whichever server that is connected to."""

import asyncio
import socket
from contextlib import suppress

import pytest

from monitor.cluster.admin import connected
from monitor.cluster.jetstream import UnavailableError
from monitor.cluster.reader import OrderedReader
from monitor.cluster.subjects import EVENTS, events_filter
from tests.support.broker import packet, publish_packet
from tests.support.cluster import Cluster
from tests.support.environment import eventually


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One server has the events, so that those who read through another always do so over a route."""
    with Cluster(tmp_path_factory.mktemp("reader"), 2, cluster={"partitions": 1, "replicas": 1}) as cluster:
        cluster.publish([("plant/first/events", "start")])
        yield cluster


def is_taken(server, topic, payload):
    with suppress(OSError), socket.create_connection(("127.0.0.1", server.mqtt_port), 90) as link:
        link.sendall(packet(0x10, b"\0\4MQTT\4\2\0\0\0\1x"))
        assert link.recv(4) == b"\x20\2\0\0"
        link.sendall(publish_packet(topic, payload, 1))
        return bool(link.recv(4))
    return False


async def read_through(cluster, server, last):
    async with connected(cluster.partitioning, f"nats://127.0.0.1:{server.port}") as jetstream, asyncio.timeout(90):
        reader, subjects = OrderedReader(jetstream, EVENTS, events_filter(0), 0, 0.0), []
        while last not in subjects:
            with suppress(UnavailableError):
                entries = [entry for entry in await reader.fetch(0.05) if entry.subject.startswith(b"$MQTT")]
                assert all(b"Nmqtt-Pub:1" in entry.headers and entry.payload == b"start" for entry in entries)
                subjects += [entry.subject.decode().split(".")[-2] for entry in entries]
                if not entries:
                    await reader.close()  # as a partition does that hears nothing
            await asyncio.sleep(0.02)
        return subjects


def test_no_name_blocks_a_reader_on_another_server(cluster):
    holder = cluster.leader_of(EVENTS)
    (other,) = set(cluster.servers) - {holder}
    names = ["first", "press@hall", "@a@b@", "belt\n", "last"]
    taken = [name for name in names[1:] if is_taken(holder, f"plant/{name}/events", "start")]
    assert set(names[1:]) - set(taken) <= {"belt\n"}  # which newer servers refuse
    assert asyncio.run(read_through(cluster, other, "last")) == ["first", *taken]


def test_a_payload_that_a_server_could_not_read_back_is_refused(cluster):
    holder = cluster.leader_of(EVENTS)
    assert not is_taken(holder, "plant/large/events", bytes(17 << 20))
    eventually(lambda: is_taken(holder, "plant/small/events", "start"))
