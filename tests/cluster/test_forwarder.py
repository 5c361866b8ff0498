"""Workers that read a real Mosquitto, as they do by default where `mqtt.url` names one."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from monitor.config.settings.service import STATUS_TOPICS
from monitor.ingest.decoders.sparkplug_payload import Payload
from tests.support.belts import JAM, as_messages, assert_ends_as_scored, belt_events
from tests.support.broker import Mosquitto
from tests.support.cluster import CONVEYOR, Cluster, write_config
from tests.support.environment import eventually

PLC = {**CONVEYOR, "name": "plc", "topic": "spBv1.0/#", "sparkplug": {"metric": "S", "rebirth": True}}


def reading(broker):
    return {"takes_mqtt": False, "mqtt": {"url": broker.url, "queue_limit": 0}}


def leave_an_alarm(broker, status):
    """As a daemon has that is now `online` or `offline`."""
    alarm = {"monitor": "plc", "stream": "old 1", "change": "raised", "active": [{"name": "jam"}]}
    left = {"fsm-monitor/alarms/plc/old 1": alarm, f"{STATUS_TOPICS}former": {"status": status}}
    broker.publish([(topic, json.dumps(payload)) for topic, payload in left.items()], retain=True)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker")) as broker:
        leave_an_alarm(broker, "offline")
        yield broker


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, broker):
    sections = reading(broker)
    sections["mqtt"]["status_topic"] = f"{STATUS_TOPICS}former"  # which the intake overwrites
    with Cluster(tmp_path_factory.mktemp("forwarder"), 1, [CONVEYOR, PLC], **sections) as cluster:
        cluster.add_worker()
        yield cluster


def test_a_new_cluster_clears_the_alarms_that_a_stopped_daemon_left(cluster, broker):
    eventually(lambda: "fsm-monitor/alarms/plc/old 1" not in broker.retained("fsm-monitor/alarms/plc/+"))


def test_no_name_and_no_size_holds_up_the_other_streams(cluster, broker):
    worker, names = cluster.workers[0], ["belt 7", "belt.7", ">", "*", "$tick", "$batch", "ü\u2028"]
    broker.publish([("plant/big/events", bytes(3 << 20)), (f"plant/{'x' * 60_000}/events", "start")])
    broker.publish(as_messages((name, symbol) for name in [*names, "after"] for symbol in JAM))
    assert all(cluster.result(worker, name, len(JAM))["alarm"] for name in [*names, "after"])
    eventually(lambda: len(broker.retained("fsm-monitor/alarms/conveyor/#")) == len(names) + 1)
    for reason in ("too_large", "name_too_long"):
        eventually(lambda reason=reason: worker.metric("fsm_messages_rejected_total", reason=reason) == 1)


def test_a_worker_asks_a_sparkplug_node_for_its_birth(cluster, broker):
    def send(topic, seq, **metric):
        broker.publish([(f"spBv1.0/hall/{topic}", Payload(seq=seq, metrics=[metric]).SerializeToString())], qos=0)

    worker = cluster.workers[0]
    with broker.listen("spBv1.0/hall/NCMD/+") as heard:
        send("DDATA/n.1/belt", 9, alias=7, string_value=b"tick")
        assert eventually(lambda: heard)[0].topic == "spBv1.0/hall/NCMD/n.1"
    eventually(lambda: worker.metric("fsm_sparkplug_rebirths_needed") == 1)
    send("NBIRTH/n.1", 0, name=b"bdSeq", long_value=1)
    send("DBIRTH/n.1/belt", 1, name=b"S", alias=7, string_value=b"start")
    send("DDATA/n.1/belt", 2, alias=7, string_value=b"tick")
    assert cluster.result(worker, "hall/n.1/belt", 2, "plc")


def test_a_worker_says_what_the_broker_does_not_grant(tmp_path):
    with Mosquitto(tmp_path, ["retain_available false"]) as broker, Cluster(tmp_path, **reading(broker)) as cluster:
        worker = cluster.add_worker()
        with broker.listen("fsm-monitor/alarms/#") as heard:
            broker.publish(as_messages(("a", symbol) for symbol in JAM))
            eventually(lambda: heard)
        assert "no retained messages" in json.loads(worker.request("/api/streams")[1])["status"]["broker_limits"]


def test_a_stalled_intake_shows_in_the_status_and_the_metrics(cluster, broker, capsys):
    worker = cluster.workers[0]
    cluster.wait_for_status(capsys, 0, f"intake  flowing, at {worker.url}")
    assert worker.metric("fsm_intake_flowing") == 1
    broker.stop()
    cluster.wait_for_status(capsys, 1, "intake  stalled: not connected to the broker")
    eventually(lambda: not worker.metric("fsm_intake_flowing") and not worker.ready())
    broker.start()
    cluster.wait_for_status(capsys, 0, "intake  flowing")
    eventually(worker.ready)


def test_each_message_counts_once_though_the_intake_s_worker_hangs_and_then_a_stall_shows(tmp_path, capsys):
    with (
        Mosquitto(tmp_path) as broker,
        Cluster(tmp_path, 1, [CONVEYOR, PLC], cluster={"lease": 4}, **reading(broker)) as cluster,
        ThreadPoolExecutor(1) as thread,
    ):
        leave_an_alarm(broker, "online")
        workers, events = [cluster.add_worker(ready=False) for _ in range(2)], belt_events(12_000, jams=0.02)
        cluster.wait_until_shared(workers)
        (first,) = eventually(lambda: [worker for worker in workers if worker.metric("fsm_intake_flowing")])
        (second,) = set(workers) - {first}
        broker.publish(as_messages(events[:1000]))
        eventually(lambda: first.metric("fsm_messages_total"))
        sending = thread.submit(broker.publish, as_messages(events[1000:]))
        eventually(lambda: sending.running() or sending.done())
        first.request("/metrics")  # long enough for messages to be in flight
        first.process.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: second.metric("fsm_intake_flowing"))
        finally:
            first.process.send_signal(signal.SIGCONT)
        sending.result()
        cluster.wait_until_shared(workers)
        second.config = write_config(tmp_path)  # for `score`, which takes one monitor
        assert_ends_as_scored(second, events, capsys)
        eventually(lambda: "may be another daemon's" in "".join(first.lines + second.lines))
        assert broker.retained("fsm-monitor/alarms/plc/+")

        # The workers keep their leases, and have nothing to filter.
        cluster.api("STREAM.DELETE.$MQTT_msgs")
        eventually(lambda: any(worker.metric("fsm_partition_stalled") for worker in workers))
        cluster.wait_for_status(capsys, 1, "nothing has been stored for")
        cluster.wait_for_status(capsys, 1, "  stalled for")
