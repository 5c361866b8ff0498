"""A message with a timestamp counts once however often it comes, and events that only look alike all count."""

import json
import random
from collections import Counter
from io import BytesIO

import pytest

import monitor
from monitor.ingest.files.event_fields import EventOptions
from monitor.ingest.files.event_file import EventFile
from monitor.model.inputs import PossibleGap, TimePasses, one_by_one
from monitor.model.messages import Message
from monitor.offline.learning.training import SourceOptions, TrainingInput
from monitor.pipeline import copies
from monitor.pipeline.dispatch import Dispatcher
from monitor.pipeline.pipeline import COPIES
from tests.pipeline.test_columns import Kept
from tests.pipeline.test_pipeline import Rig
from tests.support.belts import TRIP, belt_events

NOON = 1_750_000_007


class StampedRig(Rig):
    def __init__(self, folder, **keys):
        self.keys = {"payload": {"symbol": "is", "time": "at"}, "sensor": {"deletion": 0, "insertion": 0}, **keys}
        self.reports = 0
        super().__init__(folder)

    def start(self):
        super().start(**self.keys)

    def hear(self, said, at, stream="a", delayed=False):
        """Each is a symbol and its time. All times are in seconds after noon."""
        self.pipeline.receive([stamped(stream, *each) for each in said], NOON + at, delayed=delayed)
        self.commit()
        self.reports += self.settled.interruptions

    def live(self, said):
        for symbol, at in said:
            self.hear([(symbol, at)], at + 0.1)

    def standing(self, stream="a"):
        result = self.engine.result(stream)
        return result.events, result.alarms, self.reports


def stamped(stream, symbol, at):
    return Message(f"plant/{stream}", json.dumps({"is": symbol, "at": NOON + at}).encode(), 1)


def trip(step):
    return [(symbol, number * step) for number, symbol in enumerate(TRIP)]


@pytest.mark.parametrize("step", [1, 1.037])
@pytest.mark.parametrize("which", [0, -1])
@pytest.mark.parametrize("outage", [False, True])
def test_a_retained_message_that_comes_again_counts_once(tmp_path, step, which, outage):
    rig = StampedRig(tmp_path)
    rig.live(trip(step))
    rig.pipeline.apply(None, TimePasses(NOON + 10))
    rig.commit()
    for at in (100, 200):
        if outage:
            rig.start()
        rig.hear([trip(step)[which]], at, delayed=outage)
    assert rig.standing() == (5, 0, 0)


@pytest.mark.parametrize(("step", "standing"), [(1.037, (5, 0, 0)), (1, (6, 0, 1))])
def test_a_copy_right_behind_its_queued_original_is_dropped_or_on_a_coarse_clock_reported(tmp_path, step, standing):
    rig = StampedRig(tmp_path)
    rig.live(trip(step)[:2])
    rig.hear([*trip(step)[2:], trip(step)[-1]], 100)
    assert rig.standing() == standing


def test_a_burst_with_two_alike_events_in_one_millisecond_loses_neither(tmp_path):
    rig = StampedRig(tmp_path)
    rig.hear(zip(TRIP, [0.001, 0.002, 0.002, 0.003, 0.004], strict=True), 0.1)
    assert rig.standing() == (5, 0, 1)


def test_in_a_backlog_the_second_is_dropped_but_leaves_a_gap(tmp_path):
    rig = StampedRig(tmp_path)
    rig.live(trip(1.037))
    rig.hear(zip(TRIP, [10.001, 10.002, 10.002, 10.003, 10.004], strict=True), 100, delayed=True)
    assert rig.standing() == (9, 0, 0) and rig.settled.inputs["m"][2] == PossibleGap(stream="a")


def test_a_link_that_stalls_between_two_alike_events_of_one_second_loses_neither(tmp_path):
    rig = StampedRig(tmp_path)
    for began in (0, 10, 20):
        for symbol, at, lag in zip(TRIP, [0, 0, 0, 5, 6], [0.1, 0.2, 3.5 if began else 0.3, 0.1, 0.1], strict=True):
            rig.hear([(symbol, began + at)], began + at + lag)
    assert rig.standing() == (15, 0, 0)


def test_a_copy_that_passes_for_a_burst_does_not_let_later_ones_in(tmp_path):
    rig = StampedRig(tmp_path)
    rig.live(trip(1.037))
    for at in (4.3, 4.4, 4.5, 4.6, 6):
        rig.hear(trip(1.037)[-1:], at)
    assert rig.standing() == (9, 0, 4)


def test_where_events_have_shared_a_time_what_may_be_a_copy_is_no_evidence(tmp_path):
    rig = StampedRig(tmp_path)
    rig.live(zip(TRIP, [0, 1, 1, 2, 3], strict=True))
    rig.hear([("release", 3)], 50)
    assert rig.standing() == (5, 0, 0)
    rig.hear([("start", 60), ("start", 60)], 100)
    assert rig.standing() == (7, 0, 1)


@pytest.mark.parametrize("tick", [0.1, 1, 5, 60, 3600, 10**9])
def test_events_that_share_a_time_on_a_coarse_or_stopped_clock_all_count(tmp_path, tick):
    rig, chance, now = StampedRig(tmp_path), random.Random(0), 0.0
    for number, (_, symbol) in enumerate(belt_events(300, streams=1, jams=0)):
        now += chance.uniform(0.2, 0.5) * min(tick, 3600)
        rig.hear([(symbol, (NOON + now) // tick * tick - NOON)], now)
        if number % 100 == 99:
            rig.start()
    assert rig.standing() == (300, 0, 0)


def test_messages_without_a_time_and_polled_states_are_left_alone(tmp_path):
    rig = StampedRig(tmp_path, suppress_repeats=True, silence={"limit": 15})
    for at in range(0, 100, 10):
        rig.hear([("start", 0.123)], at)
    assert rig.standing() == (1, 0, 0)
    rig.keys = {"payload": {"symbol": "is", "time": "absent"}}
    rig.start()
    rig.hear([("tick", 0)] * 3, 100, stream="b")
    assert rig.standing("b") == (3, 0, 0)


@pytest.mark.parametrize("at_once", [1, 40])
def test_values_may_repeat_beside_symbols_that_may_not(tmp_path, at_once):
    rig = StampedRig(tmp_path, payload={"symbol": "is", "time": "at", "signals": {"v": "v"}}, signals={"v": {}})
    inputs = Kept()
    dispatcher = Dispatcher(rig.pipeline.config, {"m": inputs}, print)
    said = {"poll": {"v": 1}, "event": {"v": 1, "is": "start"}}
    for at in (1, 20):
        for name, fields in said.items():
            payload = json.dumps({**fields, "at": NOON + 0.123}).encode()
            dispatcher.receive([Message(f"plant/{name}{n}", payload, 1) for n in range(at_once)], NOON + at)
    dispatcher.flush()
    assert Counter(event.symbol for event in one_by_one(inputs)) == {None: 2 * at_once, "start": at_once}


@pytest.mark.parametrize("polled", [False, True])
def test_learn_drops_what_the_daemon_would_and_says_so(polled):
    said = [
        {"topic": "plant/a", "time": NOON + at, "payload": stamped("a", "start", 0.123).payload.decode()}
        for at in (1, 11, 21)
    ]
    fields, warnings = [("symbol", "is"), ("time", "at")], []
    given = TrainingInput(SourceOptions(topic="plant/+", payload=fields, suppress_repeats=polled), None, frozenset())
    given.read(
        EventFile(BytesIO("\n".join(map(json.dumps, said)).encode()), "a.jsonl", EventOptions()), warnings.append
    )
    assert [line.partition(",")[0] for line in warnings] == ([] if polled else ["2 messages dropped"])


def test_a_clock_that_is_set_back_is_followed(tmp_path):
    rig = StampedRig(tmp_path)
    rig.live([("start", 0), *(("tick", at) for at in range(1, 9))])
    for at in range(2, 9):
        rig.hear([("tick", at)], at + 7.1)
    assert rig.standing() == (15, 0, 1)  # only the first passes for a copy


def test_a_topic_with_two_clocks_is_reported_once(tmp_path):
    rig = StampedRig(tmp_path)
    for at, symbol in enumerate(TRIP * 10):
        rig.hear([(symbol, at - 3600 * (at % 2))], at)
    assert rig.standing() == (50, 0, 1)


def test_memory_is_bounded_and_what_it_cannot_vouch_for_is_reported_once(tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "_RECENT", 128)
    monkeypatch.setattr(copies, "_MOST_SENDERS", 200)
    rig = StampedRig(tmp_path)
    rig.live(trip(5))
    rig.hear([("start", 20)], 20, stream="quiet")
    for at in range(30, 60):
        rig.hear([(symbol, at + number / 101) for number, symbol in enumerate(TRIP * 20)], at, stream="busy")
    rig.start()
    rig.hear([("start", 20)], 100, stream="quiet")
    for at in (100, 200):
        rig.hear([("tick", 5)], at)
        rig.live((symbol, at + 1 + number) for number, symbol in enumerate(TRIP))
    assert (rig.standing("quiet")[0], rig.standing()) == (1, (16, 0, 1))
    for at in range(300, 330):
        rig.pipeline.receive([stamped(f"{at}-{number}", "start", at) for number in range(100)], NOON + at)
        rig.commit()
    stored = {key: row for key, row in rig.disk[COPIES].items() if row}
    assert stored == rig.pipeline.snapshot()[COPIES] and sum(map(len, stored.values())) < 48 * 1000


@pytest.mark.parametrize("at_once", [1, 40, 2000])
def test_copies_are_found_however_messages_are_grouped_and_by_score_too(tmp_path, at_once):
    chance, messages = random.Random(0), []
    for number, (stream, symbol) in enumerate(belt_events(600, streams=5, jams=0)):
        messages.append(stamped(stream, symbol, number + 0.001))
        if chance.random() < 0.1:
            messages.append(messages[-1]._replace(payload=b"[%s]" % messages.pop().payload))
        if chance.random() < 0.03 and number > 50:
            messages.append(chance.choice(messages[:-50]))
    rig, capture = StampedRig(tmp_path), tmp_path / "capture.jsonl"
    for start in range(0, len(messages), at_once):
        rig.pipeline.receive(messages[start : start + at_once], NOON)
        rig.commit()
    capture.write_text("".join(json.dumps({"topic": m.topic, "payload": m.payload.decode()}) + "\n" for m in messages))
    with pytest.warns(UserWarning, match=f"{len(messages) - 600} messages dropped"):
        scored = monitor.score(rig.pipeline.config, capture)
    for results in (list(rig.engine.results()), scored):
        assert len(messages) > sum(result.events for result in results) == 600
        assert not any(result.alarms for result in results)
