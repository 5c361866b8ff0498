"""Retained alarms that no partition knows of, where devices publish to the servers."""

import json

from tests.support.belts import JAM, as_messages
from tests.support.broker import Broker, Mosquitto
from tests.support.cluster import CONVEYOR, Cluster
from tests.support.environment import eventually
from tests.support.forked import ForkedDaemon

ALARMS = "fsm-monitor/alarms/#"


def broker_of(cluster):
    broker = Broker(cluster.directory)
    broker.port, broker.url = cluster.servers[0].mqtt_port, cluster.settings["mqtt"]["url"]
    return broker


def streams_in_alarm(broker):
    return {alarm["stream"] for alarm in map(json.loads, broker.retained(ALARMS).values()) if alarm["active"]}


def test_after_an_import_the_retained_alarms_are_those_of_the_imported_state(tmp_path):
    with Mosquitto(tmp_path) as former, ForkedDaemon(tmp_path, former.url) as daemon:
        former.publish(as_messages((stream, symbol) for stream in ("imported", "b.1") for symbol in JAM))
        eventually(lambda: len(streams_in_alarm(former)) == 2 and not daemon.metric("fsm_outbox_messages"))
        assert daemon.stop() == 0
    with Cluster(tmp_path, 1, [CONVEYOR, {**CONVEYOR, "name": "v1.2"}], cluster={"partitions": 2}) as cluster:
        broker, worker = broker_of(cluster), cluster.add_worker()
        cluster.publish(as_messages((f"discarded-{number}", symbol) for number in range(4) for symbol in JAM))
        eventually(lambda: len(broker.retained(ALARMS)) == 8)
        assert worker.stop() == 0
        assert cluster.command("import", daemon.directory / "state.db", "--replace") == 0
        worker.start()
        eventually(lambda: len(broker.retained(ALARMS)) == 2 and streams_in_alarm(broker) == {"imported", "b.1"})
        assert sum(alarm["change"] == "closed" for alarm in cluster.alarms()) == 8
