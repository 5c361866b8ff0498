"""Storms and a full outbox, through the daemon's committer and a partition's state, with the test as the broker."""

import copy
import json
import logging
import random
import time
from dataclasses import replace

import pytest

from monitor.cluster.partition_state import OUTBOX, PartitionState
from monitor.daemon.committer import Committer
from monitor.engine.engine import Engine
from monitor.logs import AlarmLog
from monitor.model.events import Event
from monitor.model.inputs import PossibleGap, Reset, Resume, Retire, TimePasses
from monitor.model.messages import Message
from monitor.model.monitor import Silence
from monitor.model.results import AlarmChange
from monitor.mqtt.outbox import Outbox, OutboxRequest
from monitor.service.health import Health
from tests.pipeline.test_pipeline import Rig
from tests.support.belts import JAM
from tests.support.monitors import TRIP, conveyor, events, fed
from tests.support.presses import STEPS, press

LIMIT = 20


class Owner:
    """A daemon's or a worker's side of an outbox."""

    def __init__(self, folder, clustered):
        self.config = Rig(folder).config({"limits": {"outbox": LIMIT}}, silence={"limit": 5})
        self.clustered, self.health, self.disk = clustered, Health(), {}
        self.outbox, self.received, self.now = Outbox(), [], 0.0
        self.state = PartitionState(self.config, {}, {}) if clustered else Committer(self.config, self.health)
        self.pipeline = self.state.pipeline

    def commit(self):
        request = self.outbox.take_request()
        if self.clustered:
            self.state.catch_up()
            commit, more = self.state.take_commit(request, False), self.state.behind
            self.disk |= commit.changes.get(OUTBOX, {})
            self.health.outbox = commit.outbox
            assert commit.outbox.size == sum(row is not None for row in self.disk.values())
        else:
            commit = self.state.step([], request)
            more = commit.unfinished
        self.outbox.load(commit.to_publish)
        return more

    def publish(self, refusal=None):
        while self.commit() | self.outbox.sendable:
            while message := self.outbox.take_next():
                self.outbox.answered(message, refusal)
                if not refusal:
                    topic, payload = message[1]
                    self.received.append((topic.rpartition("/")[2], payload and json.loads(payload)["change"]))

    def speak(self, streams):
        self.pipeline.receive([Message(f"plant/{stream}", b"start", 1) for stream in streams], self.now)

    def fall_silent(self):
        self.now += 10
        self.pipeline.apply(None, TimePasses(self.now))


@pytest.fixture(params=["daemon", "worker"])
def owner(request, tmp_path):
    owner = Owner(tmp_path, request.param == "worker")
    yield owner
    if not owner.clustered:
        owner.state.close()


def come_and_go(owner, streams, refusal="denied"):
    owner.speak(streams)
    owner.fall_silent()
    owner.publish(refusal)
    for stream in streams:
        owner.pipeline.apply("m", Retire(stream))
    owner.publish(refusal)


def test_an_outbox_within_its_limit_keeps_every_change(owner):
    come_and_go(owner, ["a"])
    owner.outbox.retry_refused()
    owner.publish()
    assert owner.received == [("a", "raised"), ("a", "closed"), ("a", b"")]


def test_a_full_outbox_keeps_each_streams_latest_state_and_then_has_room_again(owner):
    owner.speak(["old"])
    owner.fall_silent()
    owner.publish()
    for number in range(30):
        come_and_go(owner, [f"run-{number}-{each}" for each in range(3)])
        if number == 10:
            owner.pipeline.apply("m", Retire("old"))
        assert owner.health.outbox.size <= LIMIT
    owner.speak(["last"])
    owner.fall_silent()
    owner.publish("denied")
    owner.outbox.retry_refused()
    owner.publish()
    retained = {stream: change for stream, change in dict(owner.received).items() if change}
    assert retained == {"last": "raised"}
    assert owner.health.outbox[:2] == (0, False)


def test_a_message_in_flight_is_still_deleted_though_the_outbox_is_full(owner):
    owner.speak([f"s{number}" for number in range(2 * LIMIT)])
    owner.fall_silent()
    owner.publish("denied")
    assert owner.health.outbox.full
    owner.speak(["brief"])
    owner.fall_silent()
    owner.commit()
    flying = owner.outbox.take_next()
    assert flying[1].topic.endswith("/brief")
    owner.pipeline.apply("m", Retire("brief"))
    owner.commit()
    owner.outbox.answered(flying, None)
    owner.publish()
    assert owner.received[-1] == ("brief", b"")


def test_a_storm_is_taken_in_slices_between_which_messages_are_read(owner):
    owner.speak([f"s{number}" for number in range(800)])
    owner.commit()
    owner.fall_silent()
    owner.speak(["busy"] * 600)
    assert owner.commit()
    engine = owner.pipeline.engines["m"]
    assert engine.result("busy").events == 600 and engine.overview().alarm.sum() < 250
    owner.publish()
    silent = [message for message in owner.received if message[0] != "busy"]
    assert silent == [(f"s{number}", "raised") for number in range(800)]


def test_short_runs_cannot_come_faster_than_their_deadlines_are_met(owner):
    for batch in range(3):
        owner.speak([f"run-{batch}-{number}" for number in range(200)])
        assert not owner.commit()
        owner.fall_silent()


def test_many_alarms_are_restated_in_slices_and_all_the_same_after_a_crash(tmp_path):
    owner, streams = Owner(tmp_path, False), {f"s{number}" for number in range(1500)}
    owner.speak(streams)
    owner.fall_silent()
    owner.publish()
    owner.received.clear()
    owner.pipeline.restate()
    assert owner.commit() and owner.health.outbox.size < len(streams)
    owner.state.close()
    owner = Owner(tmp_path, False)
    owner.publish()
    owner.state.close()
    assert {stream for stream, _ in owner.received} == streams


def test_an_alarm_that_is_raised_late_is_as_it_would_have_been():
    def changes(at_once):
        engine = fed(conveyor(silence=Silence(5.0)), *(events(TRIP, f"s{n}", start=n / 10) for n in range(9)))
        engine.pace_deadlines(at_once)
        engine.catch_up(0)
        engine.apply([TimePasses(20), Resume(30), *events(["start"], "s7", start=31)])
        while engine.catch_up(2):
            pass
        return sorted(engine.drain(), key=lambda notice: notice.result.stream)

    assert changes(2) == changes(100)
    assert len(changes(2)) == 10


def any_trouble(chance, timed):
    """Commits of events, in which streams fail together, with ticks, outages and operators' actions among them."""
    now, place = 0.0, dict.fromkeys("abcdefgh", 0)
    for _ in range(8):
        symbols, step = chance.choice([(list(STEPS), 0.9), (list(STEPS), 0.3)] if timed else [(TRIP, 1), (JAM, 1)])
        symbols = ["smoke"] if chance.random() < 0.2 and not timed else symbols
        for _ in range(25):
            now += step if chance.random() < 0.97 else 8
            inputs = [TimePasses(now)] * (chance.random() < 0.3)
            for stream in chance.sample(list(place), chance.choice([7, 8])):
                place[stream] += 1
                inputs.append(Event(stream, symbols[place[stream] % len(symbols)], time=now))
            actions = [Reset(stream), Retire(stream), PossibleGap(stream=stream), PossibleGap()]
            yield inputs + chance.sample(actions, chance.random() < 0.2)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("restarts", [False, True])
def test_alarms_that_events_raise_together_wait_and_are_as_they_would_have_been(timed, restarts):
    monitor = replace(press() if timed else conveyor(), silence=Silence(5.0))
    prompt, paced, notices, waited = Engine(monitor), Engine(monitor), [], 0
    for inputs in any_trouble(random.Random(3), timed):
        prompt.apply(inputs)
        paced.pace_deadlines(1)
        paced.apply(inputs)
        waiting = paced.catch_up(0)
        notices += paced.drain()
        waited += waiting
        if waiting and restarts:
            paced = copy.copy(paced)
    while paced.catch_up(5):
        pass

    def by_stream(notices):
        return sorted((n for n in notices if isinstance(n, AlarmChange)), key=lambda notice: notice.result.stream)

    assert by_stream(notices + paced.drain()) == by_stream(prompt.drain())
    assert waited > 10


def test_a_storm_of_faults_is_committed_before_it_is_explained_and_survives_a_crash(tmp_path):
    owner, streams = Owner(tmp_path, False), [f"s{number}" for number in range(150)]
    (notice, *_) = fed(owner.config.monitors[0], events(JAM)).drain()
    for symbol in JAM[: notice.alarm.observation]:
        owner.pipeline.receive([Message(f"plant/{stream}", symbol.encode(), 1) for stream in streams], time.time())
    assert owner.commit() and 0 < owner.health.alarms.total() < len(streams) / 2
    owner.state.close()
    owner = Owner(tmp_path, False)
    owner.publish()
    owner.state.close()
    assert sorted(owner.received) == sorted((stream, "raised") for stream in streams)


def test_the_log_sums_up_a_storm_and_still_shows_another_kind_of_alarm(caplog):
    engine = fed(conveyor(silence=Silence(5.0)), *(events(TRIP, f"s{n}", start=0) for n in range(30)))
    engine.apply([TimePasses(20), *events(["sparks"] * 5, "odd", start=21)])
    now = 0.0
    log = AlarmLog(burst=2, clock=lambda: now)
    with caplog.at_level(logging.INFO, "monitor"):
        for notice in engine.drain():
            assert isinstance(notice, AlarmChange)
            log.write(notice)
        now = 11.0
        log.summarise_if_due()
    lines = [(record.msg["event"], record.msg["name"], record.msg.get("alarms")) for record in caplog.records]
    raised = [("alarm raised", name, None) for name in ("silence", "silence", "unknown")]
    assert lines == [*raised, ("alarm storm", "silence", 30)]


@pytest.mark.parametrize("change", [{"service": {"alarms": {"topic": "moved"}}}, {"name": "renamed"}])
def test_many_alarms_are_moved_or_withdrawn_in_slices_and_all_the_same_after_a_crash(tmp_path, change):
    def settle(committer, steps):
        request = OutboxRequest(load_after=0)
        for _ in range(steps):
            done = committer.step([], request)
            retained.update(message for _, message in done.to_publish)
            taken = [number for number, _ in done.to_publish]
            request = OutboxRequest(taken, max(taken, default=request.load_after))
        return done.unfinished

    rig, retained, streams = Rig(tmp_path), {}, 1600
    committer = Committer(rig.config(silence={"limit": 5}), Health())
    committer.pipeline.receive([Message(f"plant/s{number}", b"start", 1) for number in range(streams)], 0.0)
    committer.pipeline.apply(None, TimePasses(10.0))
    settle(committer, 8)
    assert len(retained) == streams
    committer.reconfigure(changed := rig.config(silence={"limit": 5}, **change))
    assert len(committer.pipeline.pending().publications) < streams
    assert settle(committer, 1)
    committer.close()
    committer = Committer(changed, Health())
    assert not settle(committer, 12)
    committer.close()
    left = {topic for topic, payload in retained.items() if payload}
    assert left == ({f"moved/m/s{number}" for number in range(streams)} if "service" in change else set())


def test_runs_of_one_stream_that_alarm_at_one_time_are_separate_incidents_though_alarms_wait():
    engine = Engine(conveyor())
    engine.pace_deadlines(1)
    for _ in range(3):
        for stream, now in (("a", 2.0), ("b", 1.0)):
            engine.apply([Event(stream, None, time=now, end=True), Event(stream, "smoke", time=now)])
    while engine.catch_up(5):
        pass
    raised = [n.alarm.incident for n in engine.drain() if isinstance(n, AlarmChange) and n.change == "raised"]
    assert len(set(raised)) == len(raised) == 6
