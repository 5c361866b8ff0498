import json

import numpy as np
import orjson
import pytest

from monitor.config.loading import load_config
from monitor.engine.engine import Engine
from monitor.model.defaults import LIVE_RATES
from monitor.model.events import Event
from monitor.model.inputs import TimePasses
from monitor.model.monitor import KnownTotals, Novelty, Silence
from monitor.model.results import Explanation, Observation, StepCount
from monitor.model.sensor import Sensor
from tests.support.environment import ROOT
from tests.support.monitors import ABORTED, TRIP, conveyor, events, fed


def explanation_of(symbols):
    return fed(conveyor(), events(symbols, start=1000)).result("s").last_alarm.explanation


def test_an_alarm_says_when_the_fault_began_and_what_was_expected():
    explanation = explanation_of(TRIP * 100 + ABORTED * 20)
    assert 401 <= explanation.began.number <= 403
    assert explanation.began_time == 999 + explanation.began.number
    assert explanation.surprising.symbol == "abort"
    assert explanation.surprising_probability == pytest.approx(0.02, rel=0.05)
    assert [symbol for symbol, _ in explanation.expected[:2]] == ["tick", "arrive"]
    assert explanation.states == {"healthy": "idle", "jam": "idle"}
    assert [seen.symbol for seen in explanation.recent[-3:]] == ABORTED
    assert len(explanation.recent) == 32


def test_a_symbol_that_no_model_has_keeps_its_name():
    explanation = explanation_of([*TRIP * 20, "<sparks>"])
    assert explanation.began == explanation.surprising == Observation(81, "<sparks>")
    assert (explanation.surprising_probability, explanation.expected[0][0]) == (0, "start")


def test_the_onset_is_found_long_after_it_left_the_recent_observations():
    alarm = fed(conveyor(), events(TRIP * 100 + (ABORTED + TRIP * 2) * 200)).result("s").last_alarm
    assert alarm.observation > 450
    assert 401 <= alarm.explanation.began.number <= 403
    assert alarm.explanation.began.symbol == (ABORTED)[alarm.explanation.began.number - 401]


def test_memory_does_not_grow_with_a_stream_of_strange_symbols():
    engine, sizes = Engine(conveyor()), []
    for _ in range(3):
        engine.apply(Event("s", f"id{k:04}") for k in np.arange(1000))
        sizes.append(len(engine.snapshot()["s/s"]))
    assert max(sizes) < 8000
    assert engine.recent("s")[0].symbol == "id0968"


@pytest.mark.parametrize("kind", ["fault", "novelty", "silence"])
def test_an_explanation_is_dated_by_when_events_occurred_and_an_alarm_by_when_they_came(kind):
    monitor = conveyor(novelty=Novelty(surprise=2), silence=Silence(10))
    received = events(TRIP * 5 + ABORTED * 20, start=1000)
    alarms = []
    for batch in (received, [event._replace(occurred=event.time - 600) for event in received]):
        engine = fed(monitor, [*batch, TimePasses(2000)])
        alarms += [alarm for alarm in engine.result("s").active if alarm.kind == kind]
    plain, dated = alarms
    assert (dated.since, dated.explanation.began_time) == (plain.since, plain.explanation.began_time - 600)


def reason_of(symbols, **changes):
    return fed(conveyor(**changes), events(symbols, start=1000)).result("s").last_alarm.explanation.reason


def test_a_jam_is_blamed_on_how_often_abort_came():
    explanation = explanation_of(TRIP * 12 + ABORTED * 8)
    reason, step = explanation.reason, explanation.reason.steps[0]
    counted = [seen.symbol for seen in explanation.recent[-step.events :]]
    assert (step.symbol, step.seen) == ("abort", counted.count("abort"))
    # A healthy belt has its chance to abort after each start and each tick.
    assert step.expected == pytest.approx(0.02 * (counted.count("start") + counted.count("tick")), rel=0.2)
    assert reason.text.startswith(f'"abort" came {step.seen} times in {step.events} events, where 0.')
    assert reason.value >= reason.limit


def test_a_belt_that_only_ticks_is_blamed_on_the_run_and_on_no_single_tick():
    with_slip = load_config(ROOT / "monitor/demo/config.yaml").monitors[0].hypotheses
    reason = reason_of([*TRIP * 10, "start", *["tick"] * 60], hypotheses=with_slip)
    assert "times in a row, where 2 would be usual" in reason.text
    assert [(step.symbol, step.seen > 0) for step in reason.steps] == [("tick", True), ("arrive", False)]


def test_an_event_that_cannot_be_is_named_with_what_could():
    reason = reason_of([*TRIP * 20, "<sparks>"])
    assert reason.text.startswith('"<sparks>" came after "release" (event 81), and no model has that symbol; "start"')


def test_drift_names_the_frequency_that_changed():
    monitor = conveyor(novelty=Novelty(drift=4.0), unknown=None, hypotheses=conveyor().hypotheses[:1])
    alarm = fed(monitor, events(["start", "arrive", "release"] * 100)).result("s").last_alarm
    reason = alarm.explanation.reason
    assert (reason.statistic, reason.limit) == ("drift", 4.0)
    assert reason.value > 4
    step = reason.steps[0]
    assert (step.symbol, step.seen > step.expected) in (("tick", False), ("arrive", True))


def test_silence_gives_the_limit_that_passed():
    engine = fed(conveyor(silence=Silence(5400.0)), events(TRIP, start=0), [TimePasses(6000)])
    (alarm,) = engine.result("s").active
    assert alarm.reason == 'Nothing came for 1 hour 30 minutes after "release", which is the limit.'
    assert alarm.explanation.surprising is None


@pytest.mark.parametrize("compact", [False, True])
def test_an_explanation_is_stored_whole(compact):
    explanation = explanation_of(TRIP * 12 + ABORTED * 8)
    assert Explanation.from_json(json.loads(json.dumps(explanation.as_json(compact=compact)))) == explanation


def test_steps_out_of_order_are_named_with_what_they_followed():
    step = reason_of(TRIP * 20 + ["start", "tick", "release", "arrive"] * 50, sensor=Sensor(LIVE_RATES)).steps[0]
    assert (step.after, step.symbol) in (("tick", "release"), ("release", "arrive"), ("arrive", "start"))


def test_unusual_totals_are_compared_with_the_nearest_healthy_runs():
    known = (KnownTotals(50, {"start": 1, "tick": 1, "arrive": 1}), KnownTotals(50, {"start": 9, "tick": 9}))
    engine = fed(conveyor(novelty=Novelty(totals=2.0, known_totals=known)), events(["start", "tick", "tick", "tick"]))
    engine.apply([Event("s", "arrive", end=True)])
    reason = engine.drain()[0].alarm.explanation.reason
    assert (reason.statistic, reason.steps) == ("totals", (StepCount("tick", 3, 1.0, 5),))


@pytest.mark.parametrize("columns", [{}, {"inputs": ("up", None, None, "%s")}, {"gaps": (False, True, False, False)}])
@pytest.mark.parametrize("symbols", [("a,\n  b", None, '100%d "é"', "\\"), ("alone",), ()])
def test_every_form_of_an_explanation_says_the_same(symbols, columns):
    columns = {name: cells[: len(symbols)] for name, cells in columns.items() if any(cells[: len(symbols)])}
    explanation = explanation_of(ABORTED * 20)._replace(first=98, symbols=symbols, **columns)
    assert [seen["symbol"] for seen in explanation.as_json()["recent"]] == list(symbols)
    assert orjson.loads(orjson.dumps(explanation.for_orjson())) == explanation.as_json()
    for stored in (explanation.as_json(), explanation.as_json(compact=True)):
        assert Explanation.from_json(json.loads(json.dumps(stored))).recent == explanation.recent
