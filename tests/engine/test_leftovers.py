"""When a stream's sequence counter is forgotten."""

import random
from itertools import pairwise

import numpy as np
import pytest

from monitor.engine import leftovers
from monitor.engine.building import engine_for
from monitor.model.events import Columns, Event, numbered
from monitor.model.inputs import Flush, Resume, TimePasses
from monitor.model.results import AlarmChange, RunEnded
from tests.support.belts import TRIP
from tests.support.monitors import conveyor
from tests.support.station import CLAMP, configure

EXPIRY = 100


@pytest.fixture(params=["plain", "machine"])
def plant(request, tmp_path):
    """A monitor, and its cycle of symbols."""
    if request.param == "plain":
        return conveyor(), TRIP
    return configure(tmp_path).monitor(), [f"{name}={str(value).lower()}" for name, value in CLAMP]


def traffic(chance, cycle, counter):
    """Short runs with losses, copies, restarts and heartbeats, and pauses of about the time to expire."""
    events = []
    for stream in "abcd":
        time, number = chance.random(), -1
        for step in range(60):
            time += chance.choices([1, 40, 70, 130], [12, 2, 2, 2])[0]
            number = max(chance.choices([number + 1, number, number + 3, 0], [12, 3, 2, 1])[0], 0)
            symbol = None if chance.random() < 0.1 else cycle[step % len(cycle)]
            end = chance.random() < 0.2
            events.append(Event(stream, symbol, None, number, time=time, end=end, counter=counter and stream + counter))
    return sorted(events, key=lambda event: event.time)


def in_columns(events):
    (streams, stream), (symbols, symbol) = (
        numbered([e.stream for e in events]),
        numbered([e.symbol or "" for e in events]),
    )
    fields = {name: np.array([getattr(event, name) for event in events]) for name in ("time", "sequence", "end")}
    return Columns(streams, np.array(stream), symbols, np.array(symbol), **fields)


def outcome(monitor, batches, kills=()):
    engine, store, notices, totals = engine_for(monitor, expire_after=EXPIRY), {}, [], []
    for at, batch in enumerate([*batches, [Flush()]]):
        engine.apply(batch)
        notices += engine.drain()
        store = {key: blob for key, blob in (store | engine.take_changes()).items() if blob is not None}
        if at in kills:
            totals.append(engine.ordering_totals)
            engine = engine_for(monitor, expire_after=EXPIRY, cache=engine.cache)
            assert engine.restore(sorted(store.items()))
    told = [notice.result for notice in notices if isinstance(notice, AlarmChange | RunEnded)]
    results = sorted([*told, *engine.results()], key=lambda result: result.stream)
    return [sum(totals, +engine.ordering_totals), *((r.stream, r.events, r.missing, r.last_seen) for r in results)]


@pytest.mark.parametrize("seed", range(2, 5))
def test_batches_and_kills_do_not_change_when_counters_expire(plant, seed):
    (monitor, cycle), chance, counter = plant, random.Random(seed), "-node" * (seed % 3 == 2) or None
    events = traffic(chance, cycle, counter)
    expected = outcome(monitor, [[event] for event in events])
    assert outcome(monitor, [events]) == expected
    cuts = [0, *sorted(chance.sample(range(1, len(events)), 25)), len(events)]
    batches = [events[start:stop] for start, stop in pairwise(cuts)]
    assert outcome(monitor, batches, chance.sample(range(25), 8)) == expected
    if not counter:
        assert outcome(monitor, [[in_columns(batch)] for batch in batches]) == expected


@pytest.mark.parametrize("end", [False, True])
@pytest.mark.parametrize("ticks", [False, True])
@pytest.mark.parametrize(("later", "repeats"), [(EXPIRY - 1, 1), (EXPIRY + 3, 0)])
def test_a_counter_expires_with_its_stream_whatever_reveals_it(plant, end, ticks, later, repeats):
    monitor, cycle = plant
    engine, last = engine_for(monitor, expire_after=EXPIRY), Event("s", cycle[2], sequence=2, time=2, end=end)
    engine.apply([*(Event("s", cycle[n], sequence=n, time=n) for n in range(2)), last, TimePasses(50)])
    stored, engine = engine.snapshot(), engine_for(monitor, expire_after=EXPIRY)
    engine.restore(stored.items())
    engine.apply([Resume(1050), *[TimePasses(1000 + later)] * ticks, last._replace(time=1000 + later), Flush()])
    assert engine.ordering_totals["repeats"] == repeats


def counters(engine):
    return {key.rpartition("/")[2] for key in engine.snapshot() if key.startswith(("o/", "m/o/"))}


@pytest.mark.parametrize("end", [False, True])
def test_streams_that_only_use_up_numbers_leave_few_counters(plant, monkeypatch, end):
    monkeypatch.setattr(leftovers, "MOST_KEPT", 5)
    engine = engine_for(plant[0])
    engine.apply(Event(str(n), None, sequence=0, time=n, end=end) for n in range(50))
    assert len(counters(engine)) == 5


def test_streams_past_the_limit_leave_no_counters(plant):
    monitor, cycle = plant
    engine = engine_for(monitor, max_streams=2)
    engine.apply(Event(str(n), cycle[0], sequence=0, time=n) for n in range(50))
    assert counters(engine) == {"0", "1"}
