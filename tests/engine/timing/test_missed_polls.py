"""Senders that repeat their state, behind a link that loses messages."""

import json
import random
from itertools import pairwise

import numpy as np
import pytest

from monitor.engine.building import engine_for
from monitor.model.events import Event
from monitor.model.inputs import Flush, PossibleGap, TimePasses
from tests.support.presses import cycles, stretched
from tests.support.station import alarm_changes, configure

STEPS = {"fill": 20.0, "wash": 10.0, "spin": 30.0, "idle": 15.0}  # the wait before each
PERIOD = 12.0
STYLES = ["after each message", "on a grid", "polls only"]


@pytest.fixture(params=["plain", "parts"])
def alarms(request, tmp_path):
    """What a monitor of either kind raises on some inputs."""
    signal = "state=" * (request.param == "parts")

    def raised(inputs, spread="3%"):
        rows = (
            f"- {{from: {a}, to: {b}, output: {signal}{b}, duration: {{median: {STEPS[b]}s, spread: {spread}}}}}\n"
            for a, b in pairwise(["idle", *STEPS])
        )
        (tmp_path / "washer.yaml").write_text("initial: idle\ntransitions:\n" + "".join(rows))
        hypotheses = [{"name": "healthy", "model": "washer.yaml"}]
        keys = {"parts": [{"name": "drum", "hypotheses": hypotheses}]}
        if signal:
            inputs = [e.saying(None, {"state": e.symbol}, False) if isinstance(e, Event) else e for e in inputs]
        else:
            keys = {"parts": None, "topic": "plant/{stream}", "hypotheses": hypotheses, "suppress_repeats": True}
        engine = engine_for(configure(tmp_path, **keys).monitor())
        engine.apply([*inputs, Flush()])
        return [notice.alarm.name for notice in alarm_changes(engine) if notice.change != "cleared"]

    return raised


def sent(style, factor=lambda cycle, symbol: 1.0, length=40, period=PERIOD):
    changes, events = cycles(length, factor, spread=0.03, steps=STEPS), []
    for change, following in pairwise(changes):
        first = change.time + (period if style == "after each message" else -change.time % period)
        events += [change] * (style != "polls only")
        events += [change._replace(time=first + n * period) for n in range(int((following.time - first) // period) + 1)]
    return [event._replace(occurred=event.time) for event in events]


def changes_in(events):
    return [at for at in range(1, len(events)) if events[at].symbol != events[at - 1].symbol]


@pytest.mark.parametrize("numbered", [False, True], ids=["unnumbered", "numbered"])
@pytest.mark.parametrize("style", STYLES)
def test_a_change_that_a_later_poll_shows_is_neither_slow_nor_fast(alarms, style, numbered):
    events = sent(style, length=80, period=2.0 if style == "polls only" else PERIOD)
    events = [event._replace(sequence=n) for n, event in enumerate(events)] if numbered else events
    lost = set(changes_in(events)[20::9])
    lost |= {at + more for at in lost for more in (1, 2) if style == "polls only"}
    kept = [event for at, event in enumerate(events) if at not in lost]
    assert alarms(kept, "8%" if style == "polls only" else "3%") == []


def test_nor_is_one_from_a_sender_whose_changes_all_come_late_in_a_period(alarms, monkeypatch):
    for symbol, seconds in {"fill": 19.5, "wash": 31.5, "spin": 43.5, "idle": 19.5}.items():
        monkeypatch.setitem(STEPS, symbol, seconds)
    changes = cycles(40, spread=0.005, steps=STEPS)
    events = [
        change._replace(time=time, occurred=time)
        for change, following in pairwise(changes)
        for time in np.arange(change.time, following.time, PERIOD).tolist()
    ]
    at = changes_in(events)[50]
    early = events[at - 1].time + 1.4 * PERIOD  # too soon to show that a poll was missed
    assert alarms([*events[:at], events[at + 1]._replace(time=early, occurred=early), *events[at + 2 :]]) == []


def test_nor_is_one_first_seen_after_a_possible_gap(alarms):
    events = sent("after each message")
    at = next(at for at in changes_in(events)[40:] if events[at].symbol == "wash")
    assert alarms([*events[:at], PossibleGap(), *events[at + 1 :]]) == []


@pytest.mark.parametrize("style", STYLES)
def test_a_step_that_is_slow_while_the_polls_go_on_is_found(alarms, style):
    events = sent(style, stretched("spin", 1.8, 20, 20), period=2.0 if style == "polls only" else PERIOD)
    assert alarms(events, "8%" if style == "polls only" else "3%") == ["slow"]


def test_a_lasting_shift_is_found_behind_a_lossy_link(alarms):
    chance = random.Random(1)
    events = sent("after each message", stretched("spin", 1.12, 60), length=100)
    assert set(alarms([event for event in events if chance.random() > 0.02])) == {"slow"}


def test_a_sender_that_only_repeats_one_state_is_judged_in_the_others(alarms):
    events = sent("after each message", stretched("spin", 1.5, 20, 20), period=8.0)
    changes = set(changes_in(events))
    assert alarms([event for at, event in enumerate(events) if at in changes or event.symbol == "idle"]) == ["slow"]


def test_a_machine_that_stops_after_a_late_change_is_stuck(alarms):
    events = sent("after each message")
    at = next(at for at in changes_in(events)[40:] if events[at].symbol == "wash")
    assert alarms([*events[:at], events[at + 1], TimePasses(events[at].time + 600)]) == ["stuck"]


def test_a_part_that_stops_is_stuck_at_its_step_though_a_signal_is_then_sent_again(tmp_path):
    rows = [{"from": at, "to": (at + 1) % 4, "output": f"step={at}", "duration": "1s"} for at in range(4)]
    del rows[0]["duration"]
    (tmp_path / "ram.yaml").write_text(json.dumps({"initial": 0, "transitions": rows}))
    part = {"name": "ram", "hypotheses": [{"name": "healthy", "model": "ram.yaml"}], "sensor": {"deletion": 0}}
    engine = engine_for(configure(tmp_path, parts=[part]).monitor())
    events = [Event("s", None, time=at, values={"step": at % 4}) for at in range(42)]
    engine.apply([*events, events[-1]._replace(time=41.5), TimePasses(1000)])
    assert [notice.alarm.name for notice in alarm_changes(engine)] == ["stuck"]


def test_a_signal_that_comes_again_shows_that_its_part_has_moved(tmp_path):
    steps = {"valve=on": 6.0, "out=on": 0.5, "valve=off": 4.0, "out=off": 0.5}
    rows = [
        {"from": f"after {a}", "to": f"after {b}", "output": b, "duration": {"median": steps[b], "spread": "5%"}}
        for a, b in pairwise(["out=off", *steps])
    ]
    (tmp_path / "ram.yaml").write_text(json.dumps({"initial": "after out=off", "transitions": rows}))
    part = {"name": "ram", "hypotheses": [{"name": "healthy", "model": "ram.yaml"}], "timing": {"false_alarms": 2.5e-6}}
    monitor, events = configure(tmp_path, parts=[part]).monitor(), cycles(30, steps=steps)

    def raised(inputs):
        engine = engine_for(monitor)
        engine.apply(inputs)
        return [notice.alarm.name for notice in alarm_changes(engine) if notice.change == "raised"]

    assert raised([event for at, event in enumerate(events) if at not in (26, 50, 82, 83)]) == []
    assert raised([*events[:82], *events[84:86], TimePasses(events[-1].time)]) == ["stuck"]
