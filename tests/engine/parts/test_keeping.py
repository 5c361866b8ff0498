"""What is freed with a machine, and what it keeps through a change of its monitor."""

import gc
import json
import random
from types import FunctionType, ModuleType

import pytest
import yaml

from monitor.config.loading import load_config
from monitor.engine import leftovers
from monitor.engine.building import engine_for
from monitor.engine.parts import table
from monitor.model.events import Event
from monitor.model.inputs import Flush, Mute, PossibleGap, Reset, Retire, SetProfile, TimePasses
from tests.support.station import AT_REST, CLAMP, EARLY, FOLDER, LIFT, alarm_changes, at_rest, configure, part, tags

SENSOR = {"profiles": {"storm": {"deletion": 0.1}}}


def mentioned(root, prefix):
    """The texts with that prefix that can be reached from it."""
    seen, waiting, found = set(), [root], set()
    while waiting:
        if id(own := waiting.pop()) in seen or isinstance(own, type | ModuleType):
            continue
        seen.add(id(own))
        if isinstance(own, str) and own.startswith(prefix):
            found.add(own)
        waiting += (own.__closure__ or ()) if isinstance(own, FunctionType) else gc.get_referents(own)
        waiting += own if isinstance(own, dict) else ()  # the collector is not told of keys that are all text
    return found


def short_run(chance, stream, time):
    """With a counter, polls, losses and alarms, and whatever an operator might do."""
    steps = [*chance.choice([CLAMP, [("valve", "open")]]), *LIFT[:3], ("power", chance.choice([1, 9]))]
    events = [Event(stream, None, time=time, values=AT_REST), *tags(steps, stream, time + 0.1, 0.1)]
    inputs = [
        event._replace(sequence=n, occurred=event.time) for n, event in enumerate(events) if chance.random() > 0.1
    ]
    inputs[-1] = inputs[-1]._replace(end=chance.random() < 0.5)
    acts = [
        Reset(stream),
        Retire(stream),
        Mute(stream, time + 5),
        PossibleGap(stream=stream),
        SetProfile("storm", stream),
    ]
    for act in chance.sample(acts, 2):
        inputs.insert(chance.randint(1, len(inputs)), act)
    return inputs + [SetProfile(None, stream)] * chance.randint(0, 1)


@pytest.mark.parametrize("stored", [False, True])
def test_short_runs_with_fresh_names_leave_nothing(tmp_path, monkeypatch, stored):
    monkeypatch.setattr(table, "MOST_RESTING", 3)
    monkeypatch.setattr(leftovers, "MOST_KEPT", 3)
    readings = [{"signal": "power", "usually": [0, 7]}, {"signal": "power", "state": "lifting", "usually": [0, 8]}]
    parts = [part("clamp", sensor=SENSOR), part("lift", readings=readings, sensor=SENSOR, silence={"limit": 2})]
    engine = engine_for(configure(tmp_path, parts=parts, runs={"idle": 4}).monitor())
    engine.pace_deadlines(8)
    chance, store, alarms = random.Random(1), {}, 0
    for time in range(0, 300, 10):
        names = [f"{'run' if time < 280 else 'last'}-{time}-{n}" for n in range(4)]
        runs = [item for name in names for item in short_run(chance, name, time)]
        for inputs in (runs[: len(runs) // 2], runs[len(runs) // 2 :], [TimePasses(time + 9)]):
            engine.apply(inputs)
            while engine.catch_up(2):
                pass
            alarms += len(alarm_changes(engine))
            store |= engine.take_changes() if stored else {}
    assert alarms > 100
    assert mentioned(engine, "last-")
    assert not mentioned(engine, "run-")
    assert not [key for key, blob in store.items() if blob is not None and "run-" in key]


def test_machines_at_rest_count_towards_the_limit_until_the_room_is_needed(tmp_path):
    engine = engine_for(configure(tmp_path).monitor(), max_streams=3)
    engine.apply([*map(at_rest, "abc"), *tags(CLAMP, "b"), *tags(CLAMP, "d")])
    assert {key[4:] for key in engine.snapshot() if key.startswith("m/s/")} == {"b", "c", "d"}


def shuffled(chance, value):
    """Every mapping and list of settings in another order, but for those whose order is their meaning."""
    if isinstance(value, dict):
        keys = chance.sample(list(value), len(value))
        return {
            key: value[key] if key in ("usually", "levels", "names") else shuffled(chance, value[key]) for key in keys
        }
    return [shuffled(chance, own) for own in chance.sample(value, len(value))] if isinstance(value, list) else value


def reordered_station(folder, seed):
    folder.mkdir()
    for path in FOLDER.glob("*.yaml"):
        settings = yaml.safe_load(path.read_text())
        if path.name == "config.yaml":
            monitor = settings["monitors"][0]
            monitor["silence"], monitor["parts"][2]["silence"] = {"limit": 50}, {"limit": 20}
            monitor["parts"][2]["readings"] = [{"signal": "pressure", "while": {"valve": True}, "usually": [4, 7]}]
            monitor["signals"]["power"]["hold"] = monitor["signals"]["pressure"]["hold"] = "5s"
        elif path.name in ("lift.yaml", "clamp.yaml"):
            settings["transitions"] = [step | {"duration": "1s"} for step in settings["transitions"]]
        (folder / path.name).write_text(json.dumps(shuffled(random.Random(seed), settings) if seed else settings))
    return load_config(folder / "config.yaml").monitor()


def eventful(chance):
    inputs = []
    for stream in "abc":
        clamp = [step for _ in range(6) for step in chance.choice([CLAMP * 4, EARLY * 6])]
        lift, time = LIFT * 30, 0.0
        for _ in range(120):
            time += chance.choices([1, 1.5, 60], [40, 4, 1])[0]
            values = dict([clamp.pop(0), lift.pop(0)]) | {"power": chance.choices([0, 6, None], [9, 9, 1])[0]}
            values |= {"pressure": chance.choice([3, 4.1, 5, 6.9, 8])} if chance.random() < 0.2 else {}
            inputs.append(Event(stream, None, time=time, values=values))
    return [*map(at_rest, "abc"), *sorted(inputs, key=lambda event: event.time), Flush()]


@pytest.mark.parametrize("seed", range(1, 3))
def test_reordering_parts_signals_readings_hypotheses_and_transitions_changes_nothing(tmp_path, seed):
    first, other = reordered_station(tmp_path / "first", 0), reordered_station(tmp_path / "other", seed)
    inputs = eventful(random.Random(seed))

    def outcome(*monitors):
        store, told, size = {}, [], len(inputs) // len(monitors) + 1
        for at, monitor in enumerate(monitors):
            engine = engine_for(monitor)
            assert engine.restore(sorted(store.items()))
            assert not engine.drain()
            engine.apply(inputs[at * size :][:size])
            told += [(c.result.stream, c.time, c.alarm.key, c.change, c.alarm.summary()) for c in alarm_changes(engine)]
            store = {key: blob for key, blob in (store | engine.take_changes()).items() if blob is not None}
        results = list(engine.results())
        beliefs = {
            (r.stream, name, h): p for r in results for name, own in r.parts.items() for h, p in own.posterior.items()
        }
        return sorted(told, key=lambda own: own[:4]), [(r.signals, r.events, r.part) for r in results], beliefs

    *expected, beliefs = outcome(first, first, first, first)
    *found, found_beliefs = outcome(first, other, other, first)
    assert {own[-1]["kind"] for own in expected[0]} == {"fault", "timing", "reading", "silence"}
    assert found[0] == expected[0]
    assert found[1] == expected[1]
    assert found_beliefs == pytest.approx(beliefs, rel=1e-6)
