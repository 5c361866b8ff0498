"""The machines that an engine knows: their rows, their last values, and when each next needs looking at."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import compress, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.engine.parts.plan import Plan
from monitor.engine.parts.records import FREE, HELD, NONE, RESTING, SECTIONS
from monitor.engine.parts.state import MachineState
from monitor.model.arrays import Ints
from monitor.model.events import Value
from monitor.model.results import Notice, Rejected, Removed

MOST_RESTING = 20_000
_FIRST_ROWS = 16


class MachineTable:
    """A machine with no open run rests: it is no stream, but its last values are kept while there is room."""

    def __init__(
        self, plan: Plan, max_streams: int, notices: list[Notice], on_drop: Callable[[MachineState], None]
    ) -> None:
        self.plan, self._max_streams, self._notices, self._on_drop = plan, max_streams, notices, on_drop
        self.held: dict[str, MachineState] = {}
        self.resting: OrderedDict[str, MachineState] = OrderedDict()  # the oldest first
        self.dropped: set[str] = set()  # since changes were last taken
        self._slots: dict[str, int] = {}
        self._free: list[int] = []
        self._freed: list[int] = []  # in this batch, whose later messages may still name them
        self.arriving: NDArray[np.object_] = np.zeros(0, np.object_)  # the raw values of the batch under way
        # By slot.
        self.states: list[MachineState | None] = []
        self.data = np.zeros((0, plan.row_type.itemsize), np.uint8)
        self.raw = np.zeros((0, len(plan.signal_names)), np.object_)  # the values as they came; None where unknown
        self.changed = np.zeros(0, np.bool_)
        self.due = np.zeros(0)  # on the watched clock; no deadline of the machine's own passes before this
        self._grow(_FIRST_ROWS)

    def find(self, stream: str) -> MachineState | None:
        return self.held.get(stream) or self.resting.get(stream)

    def knows(self, stream: str) -> bool:
        return stream in self._slots

    def slots_of(self, streams: Sequence[str]) -> Ints:
        return np.fromiter(map(self._slots.get, streams, repeat(NONE)), np.int64, len(streams))

    def has_room(self, stream: str) -> bool:
        if stream in self.held or len(self.held) < self._max_streams:
            return True
        detail = f"the monitor already has {self._max_streams:,} streams, which is its limit"
        self._notices.append(Rejected(stream, "stream_limit", detail))
        return False

    def add(self, stream: str) -> MachineState:
        """It must then be held, or put to rest."""
        if not self._free:
            if len(self.states) == len(self.data):
                self._grow(len(self.data) // 2)
            self._free.append(len(self.states))
            self.states.append(None)
        slot = self._slots[stream] = self._free.pop()
        state = self.states[slot] = MachineState(stream, slot, self)
        self.data[slot] = self.plan.blank.view(np.uint8)
        return state

    def hold(self, state: MachineState) -> None:
        self.resting.pop(state.stream, None)
        self.held[state.stream] = state
        state.record["presence"], self.changed[state.slot] = HELD, True

    def rest(self, state: MachineState) -> None:
        self._release(state)
        self.resting[state.stream] = state
        self.resting.move_to_end(state.stream)
        state.record["presence"], self.changed[state.slot] = RESTING, True
        self._keep_resting(self._max_streams)

    def make_room(self) -> None:
        """Those at rest count towards the limit. This is for between batches, in which a run may yet begin."""
        self._keep_resting(max(self._max_streams - len(self.held), 0))

    def drop(self, state: MachineState) -> None:
        self._release(state)
        self.resting.pop(state.stream, None)
        self._on_drop(state)
        slot = self._slots.pop(state.stream)
        state.record["presence"], state.section("values")["entry"] = FREE, NONE
        self.states[slot], self.raw[slot], self.changed[slot], self.due[slot] = None, None, False, math.inf
        self.dropped.add(state.stream)
        self._freed.append(slot)

    def values_of(self, state: MachineState) -> dict[str, Value]:
        """The last ones, as they came."""
        if len(self.arriving):
            self.keep_values(np.array([state.slot]))
        pairs = zip(self.plan.signal_names, self.raw[state.slot].tolist(), strict=True)
        return dict(compress(pairs, state.section("values")["heard"].tolist()))

    def keep_values(self, slots: Ints) -> None:
        """Those that the loop has taken from the batch under way, since it cannot hold objects itself."""
        entries = self.sections["values"]["entry"]
        some, signals = np.nonzero(entries[slots] != NONE)
        places = slots[some], signals
        self.raw[places], entries[places] = self.arriving[entries[places]], NONE

    def end_batch(self) -> None:
        self._free += self._freed
        self._freed, self.arriving = [], self.arriving[:0].copy()

    def overdue(self, now: float, most: int | None = None) -> list[MachineState]:
        """The earliest first."""
        slots = np.flatnonzero(self.due[: len(self.states)] < now)
        if most is not None and most < len(slots):
            slots = slots[np.argpartition(self.due[slots], most)[:most]]
        states: list[Any] = [self.states[slot] for slot in slots.tolist()]
        return sorted(states, key=lambda state: (self.due[state.slot], state.stream))

    def has_overdue(self, now: float) -> bool:
        return bool((self.due[: len(self.states)] < now).any())

    def _keep_resting(self, most: int) -> None:
        while len(self.resting) > min(MOST_RESTING, most):
            self.drop(next(iter(self.resting.values())))

    def _release(self, state: MachineState) -> None:
        if self.held.pop(state.stream, None):
            self._notices.append(Removed(state.stream))

    def _grow(self, more: int) -> None:
        for name, fill in (("data", 0), ("raw", None), ("changed", False), ("due", math.inf)):
            old = getattr(self, name)
            setattr(self, name, np.concatenate([old, np.full((more, *old.shape[1:]), fill, old.dtype)]))
        rows = self.data.view(self.plan.row_type)[:, 0]
        self.heads, self.sections = rows["head"], {name: rows[name] for name in SECTIONS}
