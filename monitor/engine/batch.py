"""Packs events into the arrays that the kernel reads."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from monitor.engine.codes import DELAYED, SEQUENCED, EventCodes
from monitor.engine.runs import cut
from monitor.model.arrays import Floats, Ints
from monitor.model.events import Event, Gap

NO_TIME = np.array([math.nan])


class RareEvent(NamedTuple):
    """What a negative code stands for: a symbol that no model has, a gap, or (neither) a stream's first appearance."""

    code: int
    unknown_symbol: str | None = None
    gap: Gap | None = None
    usual: bool = False  # or else an event like any other, for which the loop is to stop


class Batch(NamedTuple):
    """By event. Each of the times may instead be one for all, and is nan where it is unknown."""

    slots: Ints
    codes: Ints
    received: Floats
    occurred: Floats
    rare_events: list[RareEvent]  # code -1 is the first


class BatchBuilder:
    """`slot_of` gives a stream's slot, making one if need be, or None if there is no room."""

    def __init__(
        self, codes: EventCodes, slot_of: Callable[[str], int | None], rare_events: Sequence[RareEvent] = ()
    ) -> None:
        self._codes = codes
        self._slot_of = slot_of
        self.slots: list[int] = []
        self.codes: list[int] = []
        self.times: list[float | None] = []
        self.occurred: dict[int, float] = {}  # by position, for the events that say
        self._rare_events = list(rare_events)

    def add_all(self, released: list[Event | Gap]) -> None:
        for at, item in enumerate(released):
            if isinstance(item, Event):
                self.add(item)
                continue
            revealing = next((e for e in released[at:] if isinstance(e, Event) and e.stream == item.stream), None)
            conditions = self._codes.conditions(revealing) if revealing else SEQUENCED
            self.add_rare(item.stream, RareEvent(conditions, gap=item), revealing.time if revealing else None)

    def add(self, event: Event) -> None:
        codes = self._codes
        if (event.symbol is None and not event.end) or (slot := self._slot_of(event.stream)) is None:
            return
        _, symbol, given_name, sequence, profile, time, loss, end = event[:8]
        if not (given_name or profile or end) and loss is None and (code := codes.plain.get(symbol or "")) is not None:
            code |= DELAYED if event.delayed else 0
            self._append(slot, code if sequence is None else code | SEQUENCED, time, event.occurred)
            return
        conditions = codes.conditions(event)
        given = codes.inputs.get(event.input, codes.other_input) if event.input else 0
        for piece in cut(event, codes.runs) if event.symbol in codes.marks else (event,):
            if piece.symbol in codes.symbols:
                self._append(slot, conditions | given | codes.symbols[piece.symbol], event.time, event.occurred)
            elif piece.symbol is not None and piece.symbol not in codes.marks:
                unknown = RareEvent(conditions | given | codes.stand_in(piece.symbol), piece.symbol)
                self.add_rare(event.stream, unknown, event.time, event.occurred)
            if piece.end:
                self._append(slot, conditions | codes.end, event.time, event.occurred)

    def add_rare(self, stream: str, rare: RareEvent, time: float | None, occurred: float | None = None) -> None:
        if (slot := self._slot_of(stream)) is not None:
            self._rare_events.append(rare)
            self._append(slot, -len(self._rare_events), time, occurred)

    def build(self) -> Batch:
        occurred = NO_TIME
        if self.occurred:
            occurred = np.full(len(self.slots), math.nan)
            occurred[list(self.occurred)] = list(self.occurred.values())
        slots, codes = np.array(self.slots, np.int64), np.array(self.codes, np.int64)
        return Batch(slots, codes, np.array(self.times, np.float64), occurred, self._rare_events)

    def _append(self, slot: int, code: int, time: float | None, occurred: float | None) -> None:
        if occurred is not None:
            self.occurred[len(self.slots)] = occurred
        self.slots.append(slot)
        self.codes.append(code)
        self.times.append(time)


def look_up_symbols(symbols: Sequence[str], codes: EventCodes) -> tuple[Ints, list[RareEvent]]:
    rare_events: list[RareEvent] = []
    lookup = []
    for symbol in symbols:
        if symbol not in codes.symbols:
            rare_events.append(RareEvent(codes.stand_in(symbol), symbol))
        lookup.append(codes.symbols.get(symbol, -len(rare_events)))
    return np.array(lookup, np.int64), rare_events
