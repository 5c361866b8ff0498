"""Many machines alarm together. Work is counted, and never timed."""

import json
import random
from collections import Counter

import pytest
import yaml

from monitor.engine import engine as plain
from monitor.engine.building import engine_for
from monitor.engine.parts.feeder import Feeder
from monitor.model.events import Event
from monitor.model.inputs import Flush, Mute, Reset, TimePasses
from monitor.model.results import AlarmChange, RunEnded
from tests.support.station import AT_REST, CLAMP, EARLY, FOLDER, LIFT, alarm_changes, at_rest, configure, part, tags

MACHINES = [f"s{number}" for number in range(60)]
POWER = [{"signal": "power", "usually": [0, 7]}]


def machine(folder, *, timed=False, clamp=None, lift=None, **keys):
    parts = [part("clamp", **clamp or {}), part("lift", readings=POWER, **lift or {})]
    parts[0]["hypotheses"].append({"name": "early", "model": str(FOLDER / "clamp-sensor-early.yaml"), "fault": True})
    if timed:
        model = yaml.safe_load((FOLDER / "lift.yaml").read_text())
        model["transitions"] = [step | {"duration": {"median": "2s", "spread": "60%"}} for step in model["transitions"]]
        (folder / "timed.yaml").write_text(json.dumps(model))
        parts[1]["hypotheses"][0]["model"] = "timed.yaml"
    return configure(folder, parts=parts, signals={"power": {"hold": "1s"}, "pressure": {}}, **keys).monitor()


def running(monitor, at_once=10):
    engine = engine_for(monitor)
    engine.pace_deadlines(at_once)
    engine.apply(event for stream in MACHINES for event in (at_rest(stream), *tags(CLAMP * 2 + LIFT, stream)))
    assert not engine.catch_up(at_once) and not engine.drain()
    return engine


def all_send(time, **values):
    return [Event(stream, None, time=time, values=values) for stream in MACHINES]


def slices(engine, most=20):
    """The notices so far, and then those of each call."""
    found = [engine.drain()]
    while True:
        behind = engine.catch_up(most)
        found.append(engine.drain())
        if not behind:
            return found


def counts(notices, kind=AlarmChange):
    return [sum(isinstance(notice, kind) for notice in some) for some in notices]


def test_parts_alarms_wait_their_turn(tmp_path):
    engine = running(machine(tmp_path))
    engine.apply(all_send(20, valve="open", drive="sideways"))
    told = counts(slices(engine))
    assert sum(told) == 2 * len(MACHINES)
    assert max(told) <= 12


def test_the_parts_share_a_slice_of_deadlines(tmp_path):
    limit = {"silence": {"limit": 30}}
    engine = running(machine(tmp_path, clamp=limit, lift=limit))
    engine.apply([TimePasses(100)])
    told = counts(slices(engine))
    assert (sum(told), max(told)) == (2 * len(MACHINES), 10)


def test_runs_that_await_their_end_raise_nothing_for_the_time_after_it(tmp_path):
    engine = running(machine(tmp_path, lift={"silence": {"limit": 31}}, runs={"idle": 30}))
    engine.apply([TimePasses(100)])
    notices = slices(engine)
    assert not any(counts(notices))
    assert (sum(counts(notices, RunEnded)), max(counts(notices, RunEnded))) == (len(MACHINES), 5)


def test_idle_runs_end_as_fast_as_they_begin(tmp_path):
    engine = engine_for(machine(tmp_path, runs={"idle": 1.5}))
    engine.pace_deadlines(2)
    for time in range(10):
        engine.apply([*(Event(f"{time}-{n}", None, time=time, values=AT_REST) for n in range(30)), TimePasses(time)])
        engine.catch_up(2)
    assert len(engine) == 60


@pytest.mark.parametrize("storm", ["silence", "reading"])
def test_machines_own_alarms_share_their_calls_to_the_parts(tmp_path, monkeypatch, storm):
    engine, calls = running(machine(tmp_path, silence={"limit": 30}), 100), Counter()
    for owner, name in ((plain, "read_result"), (plain, "read_results"), (Feeder, "feed")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, real=real: calls.update(["all"]) or real(*args))
    if storm == "silence":
        engine.apply([TimePasses(100), *all_send(101, valve=True, drive="up")])
    else:
        engine.apply(all_send(20, valve=True, drive="up", power=9) + all_send(21, retracted=False, top=True, power=1))
        engine.apply(all_send(23, extended=True, drive="stop", power=1))
    assert Counter(change.change for change in alarm_changes(engine)) == {"raised": 60, "cleared": 60}
    assert calls["all"] <= 12


def stormy_inputs(chance):
    inputs = []
    for stream in "abcdef":
        clamp = [step for _ in range(5) for step in chance.choice([CLAMP * 4, EARLY * 7, [("valve", "open")]])]
        lift = [step for _ in range(20) for step in chance.choices([LIFT, [("drive", "sideways")]], [9, 1])[0]]
        time = 0.0
        for number in range(110):
            time += chance.choices([1, 2, 40], [30, 10, 1])[0]
            values = dict(own.pop(0) for own in (clamp, lift) if own and chance.random() < 0.7)
            values["power"] = chance.choices([1, 9], [9, 1])[0]
            if chance.random() > 0.02:
                inputs.append(Event(stream, None, None, number, time=time, values=values, end=chance.random() < 0.01))
    inputs.sort(key=lambda event: event.time)
    for at in sorted(chance.sample(range(len(inputs)), 6), reverse=True):
        inputs.insert(at, chance.choice([Reset, lambda stream: Mute(stream, 1e9)])(chance.choice("abcdef")))
    return [*map(at_rest, "abcdef"), *inputs, Flush()]


def story(notices):
    """Each machine's own, as it is published."""
    told = sorted((n for n in notices if isinstance(n, AlarmChange | RunEnded)), key=lambda n: n.result.stream)
    return [
        (n.result.as_json(), *((n.change, n.time, n.alarm.as_json()) if isinstance(n, AlarmChange) else ()))
        for n in told
    ]


@pytest.mark.parametrize("seed", range(3, 7))
def test_pacing_batches_and_kills_change_no_alarm(tmp_path, seed):
    chance = random.Random(seed)
    monitor = machine(tmp_path, timed=bool(seed % 2), clamp={"silence": {"limit": 30}}, silence={"limit": 35})
    inputs, alone = stormy_inputs(chance), engine_for(monitor)
    for item in inputs:
        alone.apply([item])
    expected = story(alone.drain())
    assert {told[-1].get("kind") for told in expected} >= {"fault", "reading", "silence"}

    engine, store, notices, at = engine_for(monitor), {}, [], 0
    while at < len(inputs):
        engine.pace_deadlines(1)
        engine.apply(inputs[at : (at := at + chance.choice([1, 3, 10, 30]))])
        if chance.random() < 0.3:
            engine.catch_up(1)
        notices += engine.drain()
        store = {key: blob for key, blob in (store | engine.take_changes()).items() if blob is not None}
        if chance.random() < 0.2:
            engine = engine_for(monitor, cache=engine.cache)
            assert engine.restore(sorted(store.items()))
    notices += [notice for some in slices(engine) for notice in some]
    assert story(notices) == expected
