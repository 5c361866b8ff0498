"""In a stretch that may have gaps anywhere, no machine is blamed for them, and a real fault still shows."""

import random
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from monitor.engine.building import engine_for
from monitor.model.build import build_model
from monitor.model.events import Event
from monitor.model.hmm import Transition
from monitor.model.inputs import GapsAhead, TimePasses
from monitor.model.monitor import Hypothesis
from monitor.model.sensor import Rates, Sensor
from tests.support import station
from tests.support.belts import JAM, belt_events
from tests.support.monitors import conveyor, ring
from tests.support.presses import cycles, press

PERFECT = Sensor(Rates())


def with_gaps(events, seed):
    chance, kept, at = random.Random(seed), [], 0
    while at < len(events):
        kept += events[at : (at := at + chance.randrange(1, 60))]
        at += chance.randrange(1, 40)
    return kept


def alarms(monitor, inputs):
    engine = engine_for(monitor)
    engine.apply(inputs)
    return sum(result.alarms for result in engine.results())


def belts(**changes):
    return conveyor(sensor=PERFECT, **changes), [Event(*event) for event in belt_events(1500, streams=2, jams=0)]


def polled_belts():
    monitor, events = belts(suppress_repeats=True)
    return monitor, [event for event in events for _ in range(3)]


def long_cycle():
    """Judged from all states alike, each of its events is likelier under the small model of a fault."""
    chatter = build_model([Transition("0", "0", str(k), 0.1 if k < 4 else 0.6 / 26) for k in range(30)], "0")
    short = build_model([Transition(str(k), str((k + 1) % 4), str(k)) for k in range(4)], "0")
    steps = [*short.transitions[:3], Transition("3", "0", "3", 0.999), Transition("3", "4", "3", 0.001)]
    rare = build_model([*steps, *ring(30).transitions[4:]], "0")
    hypotheses = (Hypothesis("ok", rare), Hypothesis("chatter", chatter, fault=True))
    return conveyor(sensor=PERFECT, hypotheses=hypotheses), [Event("s", str(k % 4)) for k in range(1500)]


def presses():
    return press(sensor=PERFECT), [e._replace(occurred=e.time, time=5.0, delayed=True) for e in cycles(300)]


def stations():
    with TemporaryDirectory() as folder:
        machine = station.configure(Path(folder), sensor={"deletion": 0, "insertion": 0}).monitor()
    return machine, [station.at_rest(), *station.tags(station.CLAMP * 200)]


@pytest.mark.parametrize("case", [belts, polled_belts, long_cycle, presses, stations])
def test_no_machine_is_blamed_wherever_the_gaps_fall(case):
    monitor, events = case()
    lossy = [with_gaps(events, seed) for seed in range(5)]
    assert not alarms(monitor, events) and any(alarms(monitor, own) for own in lossy)
    assert not any(alarms(monitor, [GapsAhead(), *own]) for own in lossy)


def test_a_fault_still_shows_and_the_stretch_ends_with_a_gap_when_time_passes():
    monitor, events = belts()
    assert alarms(monitor, [GapsAhead(), *with_gaps(events, 0), *(Event("belt-0", symbol) for symbol in JAM)]) == 1
    start = Event("s", "start")
    assert not alarms(monitor, [GapsAhead(), start, TimePasses(1.0), start])
    assert alarms(monitor, [GapsAhead(), start, TimePasses(1.0), start, start])
