import json
import pickle
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from monitor.engine.building import engine_for
from monitor.engine.overview import at_once
from monitor.model.events import Event
from monitor.model.inputs import Flush, Mute, Reset, Resume, Retire, TimePasses
from monitor.model.results import AlarmChange, Rejected, Removed, RunEnded
from tests.support.station import AT_REST, CLAMP, EARLY, LIFT, alarm_changes, at_rest, configure, part, station, tags


def interleaved(seed, *sequences):
    order = [at for at, sequence in enumerate(sequences) for _ in sequence]
    random.Random(seed).shuffle(order)
    remaining = list(map(iter, sequences))
    return [next(remaining[at]) for at in order]


def test_parts_may_interleave_in_any_way():
    engine = station()
    engine.apply([at_rest(), *tags(interleaved(1, CLAMP * 100, LIFT * 70))])
    result = engine.result("s")
    assert (result.events, result.alarms, result.decision) == (1020, 0, "healthy")
    assert {name: own.events for name, own in result.parts.items()} == {"clamp": 600, "lift": 420}


def test_a_sensor_that_fires_before_its_valve_alarms_and_names_part_and_signal():
    engine = station()
    engine.apply([at_rest(), *tags(interleaved(2, CLAMP * 10 + EARLY * 10, LIFT * 20))])
    result = engine.result("s")
    (alarm,) = result.active
    assert (alarm.name, alarm.part, result.part, result.suspect) == ("sensor_early", "clamp", "clamp", "sensor_early")
    assert alarm.signal in ("retracted", "valve")
    assert alarm.reason.startswith("clamp: ")
    assert json.loads(json.dumps(result.as_json(), allow_nan=False))["active"][0]["part"] == "clamp"


def test_republished_retained_and_first_values_are_no_events():
    engine = station()
    engine.apply([at_rest(), at_rest()._replace(time=0.0)])
    assert not len(engine)
    engine.apply(tags([("valve", "FALSE"), ("valve", False), ("valve", True), ("valve", "true")]))
    engine.apply(tags([("valve", True), ("valve", True)], "new"))
    assert (engine.result("s").events, engine.result("new").events) == (1, 0)


def test_an_initial_value_makes_the_first_one_an_event(tmp_path):
    engine = engine_for(configure(tmp_path, signals={"valve": {"initial": False}}).monitor())
    engine.apply(tags([("valve", True)]))
    assert engine.result("s").events == 1


@pytest.mark.parametrize("how", ["message", "timestamp", "poll"])
def test_changes_that_come_together_have_no_order(tmp_path, how):
    engine, chance = engine_for(configure(tmp_path, poll="50ms" if how == "poll" else None).monitor()), random.Random(3)
    events = [at_rest()]
    for poll in range(200):
        pairs = chance.sample(CLAMP[poll % 2 * 3 :][:3], 3)
        if how == "message":
            events.append(Event("s", None, time=poll, values=dict(pairs)))
        else:
            events += [e._replace(occurred=poll) if how == "timestamp" else e for e in tags(pairs, "s", poll, 0.01)]
    engine.apply([*events, TimePasses(201)])
    assert (engine.result("s").events, engine.result("s").alarms) == (600, 0)
    assert [seen.symbol for seen in engine.parts["clamp"].recent("s")][-6:-4] == ["valve=true", "retracted=false"]


def test_the_order_of_simultaneous_changes_may_depend_on_the_state(tmp_path):
    cycle = ["a=1", "b=1", "a=0", "b=0", "c=1", "b=1", "a=1", "b=0", "a=0", "c=0"]
    steps = [{"from": f"s{n}", "to": f"s{(n + 1) % 10}", "output": symbol} for n, symbol in enumerate(cycle)]
    (tmp_path / "both.yaml").write_text(json.dumps({"transitions": steps}))
    hypotheses = [{"name": "healthy", "model": "both.yaml"}]
    engine = engine_for(configure(tmp_path, parts=None, hypotheses=hypotheses).monitor())
    polls = [{"a": 1, "b": 1}, {"a": 0, "b": 0}, {"c": 1}, {"a": 1, "b": 1}, {"a": 0, "b": 0}, {"c": 0}]
    engine.apply([Event("s", None, values=values) for values in [dict.fromkeys("abc", 0), *polls * 5]])
    assert [seen.symbol for seen in engine.parts["m"].recent("s")][-20:] == cycle * 2


def test_noise_around_a_threshold_makes_no_events():
    engine, chance = station(), random.Random(4)
    noise = [("pressure", 7 + chance.uniform(-0.19, 0.19)) for _ in range(500)]
    engine.apply([at_rest(), *tags([*noise, ("pressure", 7.3), *noise])])
    assert [seen.symbol for seen in engine.parts["air"].recent("s")] == ["pressure=high"]


def test_a_part_does_not_alarm_for_what_an_unknown_signal_hides():
    engine = station()
    blind = [(name, None if name == "extended" else value) for name, value in CLAMP]
    engine.apply([at_rest(), *tags(CLAMP * 5 + blind * 100 + CLAMP * 5)])
    assert engine.result("s").alarms == 0
    engine.apply(tags([step for step in CLAMP if step[0] != "extended"] * 100, start=1000))
    assert engine.result("s").alarm


def test_bad_values_and_floods_of_names_are_counted_and_leave_nothing():
    engine = station()
    engine.apply([at_rest(), *tags(CLAMP)])
    size = len(engine.snapshot()["m/s/s"])
    junk = [("pressure", "n/a"), ("pressure", float("nan")), *((f"tag{n}", n) for n in range(2000))]
    engine.apply(tags(interleaved(5, junk, CLAMP * 20), start=10))
    reasons = Counter(notice.reason for notice in engine.drain() if isinstance(notice, Rejected))
    assert reasons == {"bad_value": 2, "unknown_signal": 2000}
    result = engine.result("s")
    assert (result.events, result.alarms, result.signals["pressure"]) == (126, 0, None)
    assert len(engine.snapshot()["m/s/s"]) < size + 100


def test_a_run_ends_for_all_parts_at_once_and_values_outlast_it(tmp_path):
    engine = engine_for(configure(tmp_path, runs={"end_on": "retracted=true", "idle": "1m"}).monitor())
    engine.apply([at_rest(), *tags(LIFT[:3] + CLAMP + CLAMP[:2]), TimePasses(100)])
    notices = engine.drain()
    ended = [notice.result for notice in notices if isinstance(notice, RunEnded)]
    assert [{name: own.events for name, own in r.parts.items()} for r in ended] == [
        {"clamp": 6, "lift": 3},
        {"clamp": 2},
    ]
    assert notices[-1] == Removed("s")
    assert not any(map(len, (engine, *engine.parts.values())))


def test_independent_senders_in_one_symbol_column(tmp_path):
    for name in "ab":
        steps = [{"from": n, "to": (n + 1) % 3, "output": f"{name}{n}"} for n in range(3)]
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"transitions": steps}))
    parts = [{"name": n, "hypotheses": [{"name": "healthy", "model": f"{n}.yaml"}], "rest": n == "b"} for n in "ab"]
    engine = engine_for(configure(tmp_path, topic="bus", parts=parts).monitor())
    engine.apply(Event("s", symbol) for symbol in interleaved(6, ["a0", "a1", "a2"] * 99, ["b0", "b1", "b2"] * 99))
    assert not engine.result("s").alarms
    engine.apply([Event("s", "intruder")] * 30)
    assert [alarm.part for alarm in engine.result("s").active] == ["b"]


def test_the_stream_and_each_part_have_their_own_silence(tmp_path):
    parts = [part("clamp"), part("lift", silence={"limit": "20s"})]
    engine = engine_for(configure(tmp_path, parts=parts, silence={"limit": "5s", "expected": "x"}).monitor())
    engine.apply([at_rest(), *tags(LIFT[:1] + [("valve", False)] * 30), TimePasses(31), Resume(500), TimePasses(505)])
    raised = [(c.result.stream, c.alarm.part, c.time) for c in alarm_changes(engine)]
    assert raised == [("x", None, 5), ("s", "lift", 20), ("s", None, 504)]
    engine.apply(tags(LIFT[1:2], start=506))
    assert not engine.result("s").alarm


def test_a_part_that_never_moves_is_silent_too(tmp_path):
    engine = engine_for(configure(tmp_path, parts=[part("clamp"), part("lift", silence={"limit": "20s"})]).monitor())
    engine.apply([at_rest(), *tags(CLAMP * 5)])
    engine = pickle.loads(pickle.dumps(engine))
    assert [(alarm.part, alarm.since) for alarm in engine.result("s").active] == [("lift", 20)]
    engine.apply(tags(LIFT, start=30))
    assert [change.change for change in alarm_changes(engine)] == ["cleared"]


def test_numbered_messages_are_put_in_order_and_losses_are_no_fault():
    chance = random.Random(7)
    events = [e._replace(sequence=n) for n, e in enumerate(tags(interleaved(7, CLAMP * 80, LIFT * 80), apart=0.01))]
    events[10:12] = events[11], events[10]
    engine = station()
    engine.apply([at_rest(), *(e for n, e in enumerate(events) if n < 20 or chance.random() > 0.05), Flush()])
    result = engine.result("s")
    assert result.missing > 30
    assert (result.alarms, engine.ordering_totals["reordered"]) == (0, 1)


def test_operators_act_on_the_whole_machine():
    engine = station(max_streams=1)
    engine.apply([at_rest(), *tags(EARLY * 12), *tags(CLAMP, "other"), Mute("s", 1e9)])
    assert (engine.result("s").muted_until, list(engine.streams)) == (1e9, ["s"])
    engine.drain()
    engine.apply([Reset("s")])
    assert [change.change for change in alarm_changes(engine)] == ["closed"]
    assert (engine.result("s").events, engine.result("s").signals) == (0, AT_REST)
    engine.apply([Retire("s")])
    assert not any("s/" in key for key in engine.snapshot())


def test_quiet_machines_expire_and_leave_nothing():
    engine = station(expire_after=100)
    engine.apply([TimePasses(0), at_rest("retained"), at_rest(), *tags(CLAMP), TimePasses(200)])
    assert not any("s/" in key for key in engine.snapshot())


def eventful_inputs():
    events = []
    for n, stream in enumerate("abc"):
        clamp = CLAMP * 3 + EARLY * 8 + CLAMP * 12
        lift = [step for _ in range(12) for step in (LIFT[0], ("power", 6 + n), *LIFT[1:], ("power", 0))]
        air = [("pressure", level) for level in (3, 5) * 10]
        own = tags(interleaved(n, clamp, lift, air), stream)
        events += [e._replace(end=at == 200, occurred=e.time if n else None) for at, e in enumerate(own)]
    events.sort(key=lambda event: event.time)
    return [*map(at_rest, "abc"), *events, TimePasses(400)]


def story(notices):
    """Each stream's own; the order between streams is free."""
    told = [n for n in notices if isinstance(n, AlarmChange | RunEnded)]
    return sorted(told, key=lambda notice: notice.result.stream)


def test_batches_and_kills_change_nothing():
    inputs, whole = eventful_inputs(), station()
    whole.apply(inputs)
    expected = story(whole.drain())
    assert {n.alarm.part for n in expected if isinstance(n, AlarmChange)} == {"clamp", "lift", "air"}

    engine, store, notices, chance, at = station(), {}, [], random.Random(8), 0
    while at < len(inputs):
        engine.apply(inputs[at : (at := at + chance.choice([1, 2, 40]))])
        notices += engine.drain()
        store = {key: blob for key, blob in (store | engine.take_changes()).items() if blob is not None}
        if chance.random() < 0.3:
            engine = engine_for(engine.monitor, cache=engine.cache)
            assert engine.restore(sorted(store.items()))

    def told(notice):
        shown = getattr(notice, "alarm", None)
        return replace(notice.result, parts=None).as_json(shown and shown.explanation.as_json())

    assert list(map(told, story(notices))) == list(map(told, expected))
    assert [r.as_json() for r in pickle.loads(pickle.dumps(engine)).results()] == [r.as_json() for r in whole.results()]


def test_a_part_that_goes_takes_its_alarms_and_its_rows_along(tmp_path):
    old = station()
    old.apply([at_rest(), *tags(EARLY * 12 + LIFT)])
    new = engine_for(configure(tmp_path, parts=[part("lift")]).monitor())
    assert not new.restore(old.snapshot().items())
    assert [(c.change, c.alarm.part) for c in alarm_changes(new)] == [("closed", "clamp")]
    assert new.result("s").parts["lift"].events == 6
    assert all(blob is None for key, blob in new.take_changes().items() if "clamp" in key)

    plain = engine_for(old.monitor.part("lift"))
    assert not plain.restore(old.snapshot().items())
    assert {key for key, blob in plain.take_changes().items() if blob is None} == old.snapshot().keys()


def test_the_overview_agrees_with_the_results():
    engine = station()
    engine.apply([*eventful_inputs(), *tags([("power", 0)], "calm")])
    overview = engine.overview()
    for row, stream in enumerate(overview.streams):
        result = engine.result(stream)
        assert np.exp(overview.log_posterior[row]).tolist() == pytest.approx(list(result.posterior.values()))
        assert overview.log_evidence[row] == pytest.approx(result.log_evidence)
        assert (overview.alarm[row], overview.events[row]) == (result.alarm, result.events)


@pytest.mark.parametrize("flaw", [{"loss": 2.0}, {"profile": "misspelt"}])
@pytest.mark.parametrize("as_symbols", [False, True])
def test_a_refused_event_is_no_evidence_against_the_machine(flaw, as_symbols):
    events = tags(CLAMP * 60)
    if as_symbols:
        events = [e._replace(symbol="{}={}".format(*next(iter(e.values.items()))), values=None) for e in events]
    engine, unheard = station(), station()
    refused = [at for at in range(len(events)) if CLAMP[at % 6][0] == "extended"]
    engine.apply([at_rest(), *(e._replace(**flaw) if at in refused else e for at, e in enumerate(events))])
    unheard.apply([at_rest(), *(e for at, e in enumerate(events) if at not in refused)])
    assert sum(isinstance(notice, Rejected) for notice in engine.drain()) == len(refused)
    assert (engine.result("s").alarms, unheard.result("s").alarm) == (0, True)


def test_a_signal_in_other_capitals_is_told_its_known_name():
    engine = station()
    engine.apply(tags([("Valve", True)]))
    (rejected,) = engine.drain()
    assert (rejected.reason, '"valve"' in rejected.detail) == ("unknown_signal", True)


def test_a_gap_does_not_end_a_part_s_silence(tmp_path):
    engine = engine_for(configure(tmp_path, parts=[part("clamp"), part("lift", silence={"limit": "20s"})]).monitor())
    events = [event._replace(sequence=n) for n, event in enumerate(tags(LIFT[:1] + CLAMP * 10))]
    del events[40]
    engine.apply([at_rest(), *(item for event in events for item in (event, TimePasses(event.time))), Flush()])
    assert engine.result("s").missing == 1
    assert [(change.change, change.alarm.part) for change in alarm_changes(engine)] == [("raised", "lift")]


def test_a_capture_of_many_machines_gives_way_and_has_each_once():
    engine = station()
    engine.apply(Event(str(n), None, values={"power": 1}) for n in range(2100))
    capturing = engine.capture()
    next(capturing)
    engine.apply([Retire("0"), *tags([("power", 1)], "new"), *tags([("power", 1)], "0")])
    assert sorted(at_once(capturing)().streams) == sorted(engine.streams)


def test_new_levels_and_signals_keep_the_last_values(tmp_path):
    old = station()
    old.apply([at_rest(), *tags(CLAMP[:2])])
    signals = {"extra": {"initial": 1}, "pressure": {"levels": [6, 7], "names": ["low", "normal", "high"]}}
    parts = [part("air", readings=[{"signal": "extra", "usually": [0, 2]}]), part("clamp")]
    new = engine_for(configure(tmp_path, parts=parts, signals=signals).monitor())
    new.restore(old.snapshot().items())
    new.apply(tags([("pressure", 6.5), *CLAMP[2:]], start=2))
    result = new.result("s")
    assert result.signals == {"extra": "1", "pressure": 6.5, "valve": False, "retracted": True, "extended": False}
    assert {name: own.events for name, own in result.parts.items()} == {"air": 1, "clamp": 6}


def test_a_gap_after_a_runs_end_counts_however_the_batches_are_cut():
    sent = [event._replace(sequence=n, end=n == 2) for n, event in enumerate(tags(CLAMP)) if n != 3]
    together, apart = station(), station()
    together.apply([*sent, Flush()])
    for item in [*sent, Flush()]:
        apart.apply([item])
    assert together.result("s").missing == apart.result("s").missing == 1


def test_catching_up_meets_no_deadline_that_a_held_event_set_later(tmp_path):
    lift = part("lift", readings=[{"signal": "power", "while": {"drive": "up"}, "usually": [5, 7], "after": "300ms"}])
    engine = engine_for(configure(tmp_path, parts=[lift], poll=0.05).monitor())
    engine.apply([Event("s", None, values={"drive": "stop", "power": 0}, initial=True), TimePasses(10)])
    engine.apply(tags([("drive", "up"), ("power", 6)], start=9, apart=0.1))  # the second is in a poll that is open
    engine.catch_up(10)
    engine.apply([TimePasses(11)])
    assert not alarm_changes(engine)


@pytest.mark.parametrize("ticks", [[], [TimePasses(99)]])
def test_a_machine_at_rest_forgets_its_values_on_expiry_whatever_reveals_it(ticks):
    engine = station(expire_after=10)
    engine.apply([Event("s", None, time=1, values=AT_REST, end=True)])
    engine.apply([*ticks, *tags([("valve", True)], start=100)])
    assert (engine.result("s").events, engine.result("s").signals) == (0, {"valve": True})
