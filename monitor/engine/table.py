"""Every stream's state: one row of a flat array each, and annotations on the few that have had an alarm."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from monitor.engine.context import build_context
from monitor.engine.replay import restate_row
from monitor.engine.ring import RECENT
from monitor.engine.row import HEAD_FIELDS, row_type
from monitor.engine.timing.state import build_rules, write_paces, write_start
from monitor.filter.cache import OperatorCache
from monitor.filter.joint import JointModel
from monitor.filter.native.views import PinnedArrays, Records
from monitor.model.arrays import Ints
from monitor.model.monitor import Monitor
from monitor.model.results import Alarm, AlarmKind

_NO_SYMBOLS: dict[int, str] = {}


@dataclass(slots=True)
class Annotations:
    active: tuple[Alarm, ...] = ()  # one of each kind at most, the gravest first
    last_alarm: Alarm | None = None
    alarms: int = 0
    first_alarm: int | None = None
    rises: dict[str, float] | None = None  # see `raised_at`. None saves a dict while `last_alarm` tells all.
    muted_until: float | None = None
    # Recent symbols that no model has, by observation. Most streams have none, and share that.
    unknown_symbols: dict[int, str] = field(default_factory=lambda: _NO_SYMBOLS)

    @property
    def raised_at(self) -> dict[str, float]:
        """When each name was last given to an alarm. It is replaced on a change, since overviews share it."""
        if self.rises is not None:
            return self.rises
        last = self.last_alarm
        return {} if last is None or last.since is None else {last.name: last.since}

    def note_rise(self, alarm: Alarm, time: float | None) -> None:
        """Of a new alarm, or of a new suspect."""
        if self.last_alarm or self.rises is not None:
            self.rises = self.raised_at | ({} if time is None else {alarm.name: time})
        self.last_alarm = alarm
        if alarm.kind != "silence" and self.first_alarm is None:
            self.first_alarm = alarm.observation

    def of_kind(self, kind: AlarmKind) -> Alarm | None:
        return next((alarm for alarm in self.active if alarm.kind == kind), None)

    def add_unknown_symbol(self, number: int, symbol: str, onsets: set[int]) -> None:
        self.unknown_symbols = self.unknown_symbols or {}
        self.unknown_symbols[number] = symbol
        if len(self.unknown_symbols) > 2 * RECENT + len(onsets):
            self.unknown_symbols = {
                n: text for n, text in self.unknown_symbols.items() if n > number - RECENT or n in onsets
            }


class StreamTable:
    """`rows` has the fields of row.py. `data` is the same memory as bytes, which kernels take and numpy copies fast."""

    def __init__(self, monitor: Monitor, cache: OperatorCache) -> None:
        self.monitor = monitor
        self.cache = cache
        self.profiles = list(monitor.sensor.named)
        self.row_type = row_type(monitor)
        self.joint = JointModel(monitor, cache, self.row_type)
        self._pinned = PinnedArrays()
        self.rules = build_rules(monitor, self.row_type, self._pinned)  # for timing
        self.contexts = build_context(monitor, self.row_type, self.rules, self._pinned)
        self.context = self.contexts[0]

        self.slots: dict[str, int] = {}
        self.names: list[str | None] = []
        self.annotations: dict[int, Annotations] = {}
        self._free: list[int] = []
        self.data = np.zeros((0, self.row_type.itemsize), np.uint8)
        self.changed = np.zeros(0, np.bool_)
        self._grow(16)
        self.fresh = self.start_row()

    def start_row(self, *, anywhere: bool = False) -> NDArray[np.uint8]:
        data = np.zeros(self.row_type.itemsize, np.uint8)
        (row,) = self.as_rows(data)
        for name, _, default in HEAD_FIELDS:
            row[name] = default
        self.joint.write_start(row, anywhere=anywhere)
        write_start(row)
        restate_row(self.joint.records, data, False)
        return data

    def as_rows(self, data: NDArray[np.uint8]) -> Records:
        return np.frombuffer(data.reshape(-1), self.row_type)  # `view` would check each field, which takes far longer

    def add(self, stream: str) -> int:
        if self._free:
            slot = self._free.pop()
            self.names[slot] = stream
        else:
            slot = len(self.names)
            if slot == len(self.rows):
                self._grow(2 * slot)
            self.names.append(stream)
        self.slots[stream] = slot
        self.clear(slot)
        return slot

    def add_all(self, streams: list[str]) -> list[int]:
        """Like `add`. The names are new, and all different."""
        reused = self._free[: -len(streams) - 1 : -1]
        del self._free[len(self._free) - len(reused) :]
        for slot, stream in zip(reused, streams, strict=False):
            self.names[slot] = stream
        self.slots.update(zip(streams, reused, strict=False))
        slots: list[int] = reused + self.extend(streams[len(reused) :], self.fresh).tolist()
        at = np.array(slots, np.int64)  # free rows are fresh already
        self.rows["epoch"][at], self.changed[at] = self.context["epoch"], True
        for slot in slots if self.monitor.timing.paces else ():
            self.clear(slot)
        return slots

    def extend(self, streams: list[str], data: NDArray[np.uint8]) -> Ints:
        """Adds many streams at once."""
        first, end = len(self.names), len(self.names) + len(streams)
        if end > len(self.rows):
            self._grow(1 << (end - 1).bit_length())
        self.data[first:end] = data
        self.names += streams
        self.slots.update(zip(streams, range(first, end), strict=True))
        return np.arange(first, end)

    def clear(self, slot: int) -> None:
        self.data[slot] = self.fresh
        self.rows["epoch"][slot] = self.context["epoch"]
        self.changed[slot] = True
        self.annotations.pop(slot, None)
        if self.monitor.timing.paces and self.monitor.timed and self.names[slot] in self.monitor.timing.paces:
            write_paces(self.monitor, self.rows[slot], self.name(slot))

    def remove(self, slots: list[int]) -> list[str]:
        """Returns their streams."""
        at = np.array(slots, np.int64)
        self.data[at], self.changed[at] = self.fresh, False
        names, held = self.names, self.slots
        streams = [names[slot] or "" for slot in slots]
        for slot, stream in zip(slots, streams, strict=True):
            del held[stream]
            names[slot] = None
        for slot in self.annotations.keys() & slots:
            del self.annotations[slot]
        self._free += slots
        return streams

    def name(self, slot: int) -> str:
        return self.names[slot] or ""

    def annotate(self, slot: int) -> Annotations:
        """For writing."""
        self.changed[slot] = True
        if slot not in self.annotations:
            self.annotations[slot] = Annotations()
        return self.annotations[slot]

    def used(self) -> Ints:
        return np.fromiter(self.slots.values(), np.int64, len(self.slots))

    def _grow(self, capacity: int) -> None:
        data, changed = np.zeros((capacity, self.row_type.itemsize), np.uint8), np.zeros(capacity, np.bool_)
        used = len(self.names)
        data[:used], changed[:used] = self.data[:used], self.changed[:used]
        self.data, self.rows, self.changed = data, self.as_rows(data), changed
        # One cell is several times quicker to reach through these than through `rows`.
        self.columns = {name: self.rows[name] for name, *_ in HEAD_FIELDS}
