"""Has a stream expire, with its counter, before that counter can judge the stream's next message.

Numbers are put in order a whole batch ahead of the rows. So a batch is cut wherever a stream may have expired.
"""

import math
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple, Protocol

import numpy as np

from monitor.engine.ordering import Orderer
from monitor.model.arrays import Floats
from monitor.model.events import Columns, Event

_STREAM, _SEQUENCE, _TIME = map(attrgetter, ("stream", "sequence", "time"))


class Expiring(Protocol):
    @property
    def downtime(self) -> float: ...

    def quiet_since(self, streams: Sequence[str]) -> float:
        """The earliest that any of them was last heard, on the watched clock, or infinity."""

    def advance_one(self, stream: str, now: float) -> None:
        """Does for one stream what `TimePasses` does for all."""


class ExpiryCuts(NamedTuple):
    """Each piece must be applied to the engine before the next is asked for. Nearly always there is only one."""

    orderer: Orderer
    expire_after: float

    def of_events(self, events: list[Event], engine: Expiring) -> Iterator[list[Event]]:
        if self.expire_after < math.inf and (self.orderer.has_counters or set(map(_SEQUENCE, events)) != {None}):
            streams, times = list(map(_STREAM, events)), np.array(list(map(_TIME, events)), np.float64)
            if self._any_may_expire(engine, list(set(streams)), times):
                return (events[piece] for piece in self._pieces(engine, streams, times))
        return iter([events])

    def of_columns(self, columns: Columns, engine: Expiring) -> Iterator[Columns]:
        if self.expire_after < math.inf and (self.orderer.has_counters or columns.sequence is not None):
            times = np.array(columns.time, np.float64, ndmin=1)
            if self._any_may_expire(engine, columns.streams, times):
                streams = list(map(columns.streams.__getitem__, columns.stream.tolist()))
                pieces = self._pieces(engine, streams, np.broadcast_to(times, len(streams)))
                return (columns.only(piece).compact() for piece in pieces)
        return iter([columns])

    def _any_may_expire(self, engine: Expiring, streams: Sequence[str], times: Floats) -> bool:
        watched = times - engine.downtime
        earliest = np.fmin.reduce(watched, initial=self._since(engine, streams))
        return bool(np.fmax.reduce(watched, initial=-math.inf) > earliest + self.expire_after)

    def _pieces(self, engine: Expiring, streams: list[str], times: Floats) -> Iterator[slice]:
        start, downtime = 0, engine.downtime
        since: dict[str, float] = {}  # each one's silence cannot have begun earlier, whatever becomes of this piece
        for at, (stream, time) in enumerate(zip(streams, times.tolist(), strict=True)):
            if stream not in since:
                since[stream] = self._since(engine, [stream])
            if time - downtime > since[stream] + self.expire_after:
                if start < at:
                    yield slice(start, at)
                if time - downtime > self._since(engine, [stream]) + self.expire_after:
                    engine.advance_one(stream, time)
                start, since = at, {stream: self._since(engine, [stream])}
            since[stream] = min(since[stream], time - downtime)
        yield slice(start, None)

    def _since(self, engine: Expiring, streams: Sequence[str]) -> float:
        return min(engine.quiet_since(streams), self.orderer.earliest_held(streams) - engine.downtime)
