"""Streams at the moment that their alarms rise: all that a reason may draw on. The replay waits until asked for."""

import math
from collections.abc import Mapping
from functools import cached_property, lru_cache
from itertools import accumulate, compress, count, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from monitor.engine.reading import read_results
from monitor.engine.replay import replay_stages
from monitor.engine.ring import GAP_BIT, RECENT, read_ring
from monitor.engine.table import StreamTable
from monitor.filter.joint import block_sizes
from monitor.filter.native.views import Record
from monitor.filter.operators import END, EXTRA_SYMBOLS
from monitor.filter.step import NONE_MISSING
from monitor.model.arrays import Floats, Ints
from monitor.model.monitor import Monitor
from monitor.model.results import Observation

CONTEXT = 8  # a replay that begins in mid-stream needs this many observations before its surprise means much
_UNNAMED = "?"
_MOST_SHARED = 10_000
_PLACES = np.arange(RECENT)

# As in an `Explanation`: the number of the oldest observation that is kept, and then the symbols, inputs and gaps.
Recent: TypeAlias = tuple[int, tuple[str | None, ...], tuple[str | None, ...], tuple[bool, ...]]
_Head: TypeAlias = tuple[int, float | None, float, float, Mapping[str, str | None], Recent]


class Replayed(NamedTuple):
    """The recent observations as the healthy models saw them. Arrays are by observation."""

    symbols: Ints  # by the alphabet, then the run's end, and then any symbol that no model has
    logs: Floats  # log2 probability; nan once the healthy models are ruled out
    chances: Floats  # by symbol too: what they expected in its place

    def probability(self, at: int) -> float:
        log = self.logs.item(at)
        return math.exp2(log) if log < 0 else 1.0

    def expected(self, at: int, alphabet: tuple[str, ...], most: int = 3) -> tuple[tuple[str | None, float], ...]:
        """The likeliest symbols at one place. None is the run's end."""
        chances = self.chances[at]
        likeliest = [(z, chances.item(z)) for z in (-chances).argsort(kind="stable")[:most].tolist()]
        least = likeliest[0][1] / 100
        return tuple((alphabet[z] if z < len(alphabet) else None, min(p, 1.0)) for z, p in likeliest if p > least)


class RingReader:
    """The hot path keeps only a ring of recent stages, which this names and replays."""

    def __init__(self, table: StreamTable) -> None:
        self.table = table
        self._anywhere = table.start_row(anywhere=True)
        extra = [None if symbol == END else _UNNAMED for symbol in range(EXTRA_SYMBOLS)]
        self._symbols = np.array([*table.monitor.alphabet, *extra], object)
        self._inputs = np.array([None, *table.monitor.inputs, _UNNAMED], object)
        self.blocks = list(pairwise(accumulate(block_sizes(table.monitor), initial=0)))
        self.state_names = lru_cache(_MOST_SHARED)(self._name_states)  # so that alarms share them

    @cached_property
    def known_totals(self) -> tuple[Ints, Floats, Floats]:
        """The symbols that healthy runs' totals list, those totals by kind of run, and how many runs each kind had."""
        monitor = self.table.monitor
        kinds = monitor.novelty.known_totals if monitor.novelty else ()
        symbols = list(dict.fromkeys(symbol for kind in kinds for symbol in kind.totals))
        totals = np.array([[kind.totals.get(symbol, 0) for symbol in symbols] for kind in kinds], np.float64)
        codes = np.array([monitor.alphabet.index(symbol) for symbol in symbols], np.int64)
        return codes, totals, np.array([kind.runs for kind in kinds], np.float64)

    def named(self, slots: list[int], firsts: list[int], stages: Ints, counts: list[int]) -> list[Recent]:
        """`stages` has a row for each slot. It holds `counts` observations from number `firsts` on, and then zeros."""
        conditions, codes = np.divmod(stages & ~GAP_BIT, len(self._symbols))
        given, gaps = conditions % len(self._inputs), stages >= GAP_BIT
        symbols, annotations = self._symbols[codes].tolist(), self.table.annotations
        for at in compress(count(), map(annotations.__contains__, slots)):
            for number, symbol in annotations[slots[at]].unknown_symbols.items():
                if 0 <= (place := number - firsts[at]) < counts[at] and symbols[at][place] is not None:
                    symbols[at][place] = symbol
        inputs: list[tuple[Any, ...]] = [()] * len(slots)
        after_gaps = inputs.copy()
        for at in np.flatnonzero(given.any(axis=1)).tolist():
            inputs[at] = tuple(self._inputs[given[at, : counts[at]]].tolist())
        for at in np.flatnonzero(gaps.any(axis=1)).tolist():
            after_gaps[at] = tuple(gaps[at, : counts[at]].tolist())
        kept = [tuple(own if size == RECENT else own[:size]) for own, size in zip(symbols, counts, strict=True)]
        return list(zip(firsts, kept, inputs, after_gaps, strict=True))

    def observation(self, slot: int, number: int, stage: int) -> Observation:
        """One that may have left the ring."""
        conditions, code = divmod(stage & ~GAP_BIT, len(self._symbols))
        symbol, given = self._symbols[code], self._inputs[conditions % len(self._inputs)]
        if symbol is not None and (annotations := self.table.annotations.get(slot)):
            symbol = annotations.unknown_symbols.get(number, symbol)
        return Observation(number, symbol, given, stage >= GAP_BIT)

    def replay(self, first: int, stages: Ints) -> Replayed:
        monitor = self.table.monitor
        size, codes = len(monitor.alphabet), (stages & ~GAP_BIT) % len(self._symbols)
        if len(stages) and codes[-1] == size + END and not monitor.models_end:
            stages, codes = stages[:-1], codes[:-1]
        row = (self.table.fresh if first == 1 else self._anywhere).copy()
        logs, chances = np.zeros(len(stages)), np.zeros((len(stages), size + 1))
        joints, at = self.table.joint.records, 0
        while True:
            at, missing = replay_stages(joints, row, stages, at, logs, chances.ravel())
            if missing == NONE_MISSING:
                return Replayed(np.where(codes < size, codes, size + (codes != size + END)), logs, chances)
            self.table.cache.load(missing)

    def _name_states(self, states: tuple[int, ...]) -> dict[str, str | None]:
        own = zip(self.table.monitor.hypotheses, states, strict=True)
        return {h.name: h.model.states[at] if 0 <= at < len(h.model.states) else None for h, at in own}


class Rises:
    """Several streams, whose rows are read together."""

    def __init__(self, reader: RingReader, times: Mapping[int, float | None]) -> None:
        """`times` is by slot."""
        self.reader, self.slots, self.times = reader, list(times), list(times.values())
        self.rows = reader.table.as_rows(reader.table.data.take(self.slots, axis=0))
        self.events: list[int] = self.rows["events"].tolist()

    def rise(self, at: int) -> "Rise":
        return Rise(self, at, self._heads[at])

    @cached_property
    def stages(self) -> Ints:
        """A row for each stream: the observations that are kept, oldest first, and then zeros."""
        places = (self._firsts[:, None] - 1 + _PLACES) % RECENT
        ring = read_ring(self.rows)[np.arange(len(places))[:, None], places]
        return np.where(self._counts[:, None] > _PLACES, ring, 0)

    @cached_property
    def _counts(self) -> Ints:
        return np.asarray(self.rows["events"] + self.rows["ended"])

    @property
    def _firsts(self) -> Ints:
        return np.maximum(self._counts - RECENT, 0) + 1

    @cached_property
    def _heads(self) -> list[_Head]:
        kept = np.minimum(self._counts, RECENT).tolist()
        recent = self.reader.named(self.slots, self._firsts.tolist(), self.stages, kept)
        times = self.times, self.rows["last_seen"].tolist(), self.rows["last_occurred"].tolist()
        return list(zip(self.slots, *times, self._states(), recent, strict=True))

    @cached_property
    def fault_probabilities(self) -> list[float | None]:
        return [result.fault_probability for result in read_results(self.reader.table, self.slots)]

    def _states(self) -> list[Mapping[str, str | None]]:
        """For each stream, each model's likeliest state."""
        monitor, in_logs = self.reader.table.monitor, self.rows["in_logs"]
        values = self.rows["values"].reshape(len(in_logs), monitor.sensor.links, -1)
        masses, nothing = np.add.reduce(values, axis=1), np.zeros(len(in_logs))
        if in_logs.any():
            masses[in_logs], nothing[in_logs] = np.logaddexp2.reduce(values[in_logs], axis=1), -math.inf
        likeliest = [
            np.where(np.maximum.reduce(own := masses[:, first:end], axis=1) > nothing, own.argmax(axis=1), -1).tolist()
            for first, end in self.reader.blocks[: len(monitor.hypotheses)]
        ]
        return list(map(self.reader.state_names, zip(*likeliest, strict=True)))


class Rise:
    """One of them. It is of use only until the engine goes on."""

    _replay: Replayed | None = None

    def __init__(self, among: Rises, at: int, head: _Head) -> None:
        self._among, self._at, self.reader = among, at, among.reader
        self.slot, self.time, self.last_seen, self.last_occurred, self.states, self.recent = head
        self.first, self.symbols, _, _ = self.recent

    @property
    def table(self) -> StreamTable:
        return self.reader.table

    @property
    def monitor(self) -> Monitor:
        return self.reader.table.monitor

    @cached_property
    def row(self) -> Record:
        return self.table.rows[self.slot]

    @property
    def fault_probability(self) -> float | None:
        return self._among.fault_probabilities[self._at]

    @property
    def replay(self) -> Replayed:
        if self._replay is None:
            self._replay = self.reader.replay(self.first, self._among.stages[self._at, : len(self.symbols)])
        return self._replay

    def observation(self, at: int) -> Observation:
        """By its place among those that are kept, from 0."""
        first, symbols, inputs, gaps = self.recent
        return Observation(first + at, symbols[at], inputs[at] if inputs else None, gaps[at] if gaps else False)

    def onset(self) -> Observation | None:
        """Where the suspected fault most likely began."""
        if self.row["suspect"] < 0:
            return None
        onset = self.row["onsets"][self.row["suspect"]]
        return self.reader.observation(self.slot, int(onset["number"]), int(onset["stage"]))

    def most_surprising(self) -> int | None:
        # Once the healthy models are ruled out there is nothing left to be surprised.
        logs = [math.inf if math.isnan(log) else log for log in self.replay.logs.tolist()]
        if self.first > 1 and -math.inf not in logs[:CONTEXT]:
            logs[:CONTEXT] = [math.inf] * CONTEXT
        # The first of equals, where rounding alone would tell them apart.
        least = min(logs, default=0.0) + 1e-9
        return next((at for at, log in enumerate(logs) if log <= least), None)
