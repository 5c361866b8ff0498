"""One promise on every broker: each message counts once, or the daemon says where it may not have and blames nobody."""

import json
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from uuid import uuid4

import pytest

from tests.ingest.decoders.test_sparkplug import CONFIG, PUMP, TAHU_BIRTH, TAHU_DATA
from tests.support.belts import TRIP, belt_events, wait_for_events
from tests.support.broker import DURABLE, Aedes, Mosquitto, NatsBroker, RabbitMQ
from tests.support.environment import eventually, eventually_passes
from tests.support.forked import ForkedDaemon
from tests.support.relay import Relay

FULL = os.environ.get("FSM_FULL_TESTS") == "1"
MISSED = "events may have been missed"
BROKERS = {
    "mosquitto": Mosquitto,
    "rabbitmq": RabbitMQ,
    "aedes": Aedes,
    "nats-server": lambda directory: NatsBroker(directory, ack_wait="30s" if FULL else "1s"),
}
pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module", params=BROKERS)
def shared_broker(request, tmp_path_factory):
    with BROKERS[request.param](tmp_path_factory.mktemp("broker")) as broker:
        yield broker


class Plant:
    """Healthy belts on topics of their own, watched through a perfect sensor: any event out of place is an alarm."""

    def __init__(self, directory, broker, url, payloads):
        self.broker, self._payloads, self._root = broker, payloads, uuid4().hex
        self.sent, self._serials = Counter(), count()
        self.daemon = daemon = ForkedDaemon(directory, url)
        monitor = daemon.settings["monitors"][0]
        monitor.update(topic=self._root + "/{stream}", sensor={"deletion": 0, "insertion": 0})
        if payloads != "bare":
            monitor["payload"] = {"symbol": "event", **({"sequence": "seq"} if payloads == "numbered" else {})}
        daemon.write()

    def publish(self, events, **options):
        messages = []
        for stream, symbol in events:
            self.sent[stream] += 1
            said = json.dumps({"event": symbol, "seq": self.sent[stream]})
            messages.append((f"{self._root}/{stream}", symbol if self._payloads == "bare" else said))
        self.broker.publish(messages, **options)

    def counted(self):
        return {stream: (self.daemon.stream(stream) or {"events": 0})["events"] for stream in self.sent}

    def drain(self):
        last = f"last-{next(self._serials)}"
        self.publish([(last, "start")])
        eventually(lambda: self.daemon.stream(last), timeout=300)

    def assert_exact(self):
        self.drain()

        @eventually_passes  # the first numbered event of a stream waits a moment for earlier ones
        def _():
            assert self.counted() == self.sent

        assert not self.daemon.logged(MISSED) and not self.daemon.logged("alarm raised")

    def assert_promise_kept(self):
        if self._payloads != "bare" or isinstance(self.broker, Mosquitto):
            self.assert_exact()
            return
        self.drain()
        eventually(lambda: self.counted() == self.sent or self.daemon.logged(MISSED))
        assert not self.daemon.logged("alarm raised")


@pytest.mark.parametrize("payloads", ["bare", "different", "numbered"] if FULL else ["bare", "numbered"])
def test_kills_under_a_backlog_and_lost_acknowledgements(tmp_path, shared_broker, payloads):
    kills, each = (3, 6000) if FULL else (2, 400 if isinstance(shared_broker, RabbitMQ) else 1200)
    events, chance = iter(belt_events(kills * each + 400, jams=0)), random.Random(1)
    with Relay(shared_broker.port) as relay:
        plant = Plant(tmp_path, shared_broker, relay.url, payloads)
        with plant.daemon as daemon:
            plant.publish(next(events) for _ in range(200))
            plant.drain()
            for _ in range(kills):
                daemon.stop()
                plant.publish(next(events) for _ in range(each))
                before = len(daemon.logged("connected"))
                daemon.start(ready=False)
                eventually(lambda before=before: len(daemon.logged("connected")) > before)
                time.sleep(chance.uniform(0, 0.05))
                daemon.kill()
                daemon.start()
                plant.drain()

            taken = daemon.metric("fsm_messages_total")
            relay.losing_requests = True
            plant.publish(next(events) for _ in range(200))
            eventually(lambda: daemon.metric("fsm_messages_total") > taken)
            relay.cut()
            plant.assert_promise_kept()


def test_idle_reconnections_report_nothing_and_retained_messages_count_once(tmp_path, shared_broker):
    with Relay(shared_broker.port) as relay:
        plant = Plant(tmp_path, shared_broker, relay.url, "bare")
        plant.publish([("old", "start")], retain=True)
        plant.sent.clear()
        with plant.daemon as daemon:
            for connections in (2, 3):
                plant.publish(("a", symbol) for symbol in TRIP * 4)
                plant.drain()
                if connections == 2:
                    daemon.stop()
                    daemon.start()
                else:
                    relay.wait_until_idle()
                    relay.cut()
                eventually(lambda connections=connections: len(daemon.logged("subscribed")) >= connections)
            plant.publish((("b", symbol) for symbol in TRIP), retain=True)
            plant.drain()
            daemon.stop()
            plant.publish((("b", symbol) for symbol in TRIP * 3), retain=True)
            daemon.start()
            plant.assert_exact()
            assert daemon.stream("old") is None
            grants = [entry["granted"] for entry in daemon.logged("the broker grants less than we ask for")]
            assert set(grants) == ({"a session expiry of 86400 s"} if isinstance(shared_broker, RabbitMQ) else set())


def test_a_filter_that_is_replaced_under_traffic_is_reported_and_blames_nobody(tmp_path, shared_broker):
    if isinstance(shared_broker, Aedes) and not FULL:
        pytest.skip("aedes may drop the connection over it, which takes seconds; set FSM_FULL_TESTS=1")
    plant, events = Plant(tmp_path, shared_broker, shared_broker.url, "bare"), iter(belt_events(100_000, jams=0))
    monitors = plant.daemon.settings["monitors"]
    with plant.daemon as daemon, ThreadPoolExecutor(1) as thread:
        monitors.append({**monitors[0], "name": "other", "topic": "+/other"})  # which merges with the first one's
        daemon.write()
        reloaded = thread.submit(daemon.reload)
        while len(daemon.logged("subscribed")) < 2:
            plant.publish(next(events) for _ in range(10))
            assert not reloaded.done() or reloaded.result()
        plant.publish(next(events) for _ in range(100))
        plant.drain()
        assert "overlaps" in daemon.logged(MISSED)[0]["cause"]
        assert not daemon.logged("alarm raised")


def test_what_a_bridge_sends_again_at_each_connection_counts_once_across_restarts(tmp_path):
    def publish(symbols, stream, **options):
        said = ({"event": symbol, "at": next(clock)} for symbol in symbols)
        edge.publish(((f"plant/{stream}/events", json.dumps(each)) for each in said), **options)

    def reconnect(meanwhile):
        edge.stop()
        with centre.listen("plant/b/events") as heard:
            relay.flowing.clear()
            edge.start()
            meanwhile()
            relay.flowing.set()
            eventually(lambda: any(not message.retain for message in heard))

    clock = count(int(time.time() * 1000))  # two readings of a real one may look like a coarse clock's
    with Mosquitto(tmp_path / "centre") as centre, Relay(centre.port) as relay:
        bridge = ["connection up", f"address {relay.url.removeprefix('mqtt://')}", "topic plant/# out 1"]
        daemon = ForkedDaemon(tmp_path, centre.url)
        fields = {"symbol": "event", "time": "at"}
        daemon.settings["monitors"][0].update(payload=fields, sensor={"deletion": 0, "insertion": 0})
        daemon.write()
        with daemon, Mosquitto(tmp_path / "edge", [*DURABLE, *bridge]) as edge:
            eventually(lambda: publish(["start"], uuid4().hex) or daemon.metric("fsm_observations_total"))
            publish(TRIP, "a", retain=True)
            publish(TRIP[:1], "b", retain=True)
            publish(TRIP[1:], "b")
            wait_for_events(daemon, "b", 5)
            time.sleep(2.5)  # so that what follows comes late, as after any real outage
            reconnect(lambda: publish(TRIP, "a", retain=True))
            wait_for_events(daemon, "a", 10)
            reconnect(daemon.kill)
            daemon.start()
            publish(["start"], "last")
            wait_for_events(daemon, "last", 1)
            assert [daemon.stream(stream)["events"] for stream in "ab"] == [10, 5]
            assert not daemon.logged(MISSED) and not daemon.logged("alarm raised")


@pytest.mark.parametrize("shared_broker", ["rabbitmq"], indirect=True)
def test_sparkplug_is_read_though_rabbitmq_rewrites_its_topics(tmp_path, shared_broker):
    with ForkedDaemon(tmp_path, shared_broker.url, CONFIG.path) as daemon:
        topic = "spBv1.0/Waterworks/{}/plc/pump"
        shared_broker.publish([(topic.format("DBIRTH"), TAHU_BIRTH), (topic.format("DDATA"), TAHU_DATA)])
        assert wait_for_events(daemon, PUMP, 2, "pumps")["events"] == 2


@pytest.mark.skipif(not FULL, reason="needs a backlog that takes seconds to drain; set FSM_FULL_TESTS=1")
def test_a_stream_whose_message_waits_in_a_backlog_is_not_silent(tmp_path, shared_broker):
    plant = Plant(tmp_path, shared_broker, shared_broker.url, "bare")
    plant.daemon.settings["monitors"][0]["silence"] = {"limit": 3}
    plant.daemon.write()
    with plant.daemon as daemon:
        plant.publish([("quiet", "start")])
        plant.drain()
        daemon.stop()
        plant.publish(
            [*belt_events(3000 if isinstance(shared_broker, RabbitMQ) else 30_000, jams=0), ("quiet", "tick")]
        )
        daemon.start()
        assert wait_for_events(daemon, "quiet", 2)["alarms"] == 0
