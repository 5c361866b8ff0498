"""Brokers that grant less than the daemon asks for, hang, or drop what it does not read."""

import json
import signal
import time

import pytest

from tests.support.belts import JAM, TRIP, as_messages, belt_events, say, wait_until_drained
from tests.support.broker import DURABLE, Mosquitto
from tests.support.environment import eventually
from tests.support.forked import ForkedDaemon


def grants(daemon):
    return [entry["granted"] for entry in daemon.logged("the broker grants less than we ask for")]


@pytest.mark.parametrize(
    ("setting", "granted"),
    [("retain_available false", "no retained messages"), ("max_qos 0", "publishing at QoS 0 only")],
)
def test_it_works_without_retained_messages_or_qos_1_and_says_so(tmp_path, mqtt, setting, granted):
    with (
        Mosquitto(tmp_path, [*DURABLE, setting]) as broker,
        broker.listen("fsm-monitor/alarms/#") as heard,
        ForkedDaemon(tmp_path, broker.url, mqtt=mqtt) as daemon,
    ):
        say(broker, "a", JAM, qos=0)
        assert json.loads(eventually(lambda: heard)[0].payload)["name"] == "jam"
        eventually(lambda: daemon.metric("fsm_outbox_messages") == 0)
        assert grants(daemon) == [granted, *["subscriptions at QoS 0 only"] * (setting == "max_qos 0")]
        assert len(heard) == 1 and not daemon.logged("disconnected")


@pytest.mark.parametrize("largest", [500, 200])
def test_an_alarm_too_large_for_the_broker_is_shortened_or_dropped_with_a_warning(tmp_path, largest):
    with (
        Mosquitto(tmp_path, [*DURABLE, f"max_packet_size {largest}"]) as broker,
        ForkedDaemon(tmp_path, broker.url) as daemon,
    ):
        say(broker, "a", JAM)
        eventually(lambda: daemon.logged("alarm raised"))
        assert grants(daemon) == [f"packets of at most {largest} bytes"]
        if largest == 200:
            eventually(lambda: any("too large for the broker" in entry["event"] for entry in daemon.logged()))
        else:
            (payload,) = eventually(lambda: broker.retained("fsm-monitor/alarms/#")).values()
            said = json.loads(payload)
            assert (said["shortened"], said["name"], said["stream"], said["alarm"]) == (True, "jam", "a", True)
        eventually(lambda: daemon.metric("fsm_outbox_messages") == 0)


@pytest.mark.parametrize("transport", ["auto", "paho"])
def test_alarms_are_shortened_and_keep_their_order_under_a_limit_that_the_broker_did_not_announce(tmp_path, transport):
    def changes():
        return {said["id"]: said["change"] for said in (json.loads(message.payload) for message in heard)}

    with (
        Mosquitto(tmp_path, [*DURABLE, "message_size_limit 500"]) as broker,
        broker.listen("fsm-monitor/alarms/#") as heard,
        ForkedDaemon(tmp_path, broker.url, mqtt={"transport": transport}) as daemon,
    ):
        say(broker, "a", JAM + TRIP * 40 + JAM * 2)
        eventually(lambda: len(changes()) == 3)
        eventually(lambda: daemon.metric("fsm_outbox_messages") == 0)
        assert len(grants(daemon)) == 1 and {entry["protocol"] for entry in daemon.logged("connected")} == {"5"}
        assert list(changes().values()) == ["raised", "cleared", "raised"]
        (said,) = map(json.loads, broker.retained("fsm-monitor/alarms/#").values())
        assert (said["shortened"], said["change"], said["name"]) == (True, "raised", "jam")
        assert said["incident"] == daemon.stream("a")["active"][0]["incident"]


def test_qos_0_messages_dropped_during_a_pause_are_reported_and_are_no_fault(tmp_path):
    # Where the broker drops some depends on the socket's buffer. So every hundredth message stands for one it dropped.
    events = [(stream, symbol + " " * 1000) for stream, symbol in belt_events(16_000, streams=50, jams=0)]
    backlog = [event for at, event in enumerate(events[500:15_500]) if at < 1000 or at % 100]
    with Mosquitto(tmp_path, settings=()) as broker:
        daemon = ForkedDaemon(tmp_path, broker.url, mqtt={"queue_limit": 1000})
        daemon.settings["monitors"][0]["sensor"] = {"deletion": 0, "insertion": 0}
        daemon.write()
        with daemon:
            broker.publish(as_messages(events[:500]), qos=0)
            wait_until_drained(broker, daemon)
            daemon.process.send_signal(signal.SIGSTOP)
            broker.publish(as_messages(backlog), qos=0)
            time.sleep(1)
            daemon.process.send_signal(signal.SIGCONT)
            assert "QoS 0" in eventually(lambda: daemon.logged("events may have been missed"))[0]["cause"]
            broker.publish(as_messages(events[15_500:]), qos=0)
            wait_until_drained(broker, daemon)
            assert 2000 < daemon.metric("fsm_observations_total") < len(backlog)
            assert not daemon.logged("alarm raised") and not daemon.logged("disconnected")
