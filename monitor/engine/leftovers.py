"""Frees the sequence counters of streams that have gone."""

import math
from collections.abc import Callable, Iterator
from itertools import compress, count

from monitor.engine.ordering import Orderer

MOST_KEPT = 5000


class Leftovers:
    """The latest counters outlast their runs, since a run's last message may come again, or another run may follow.

    One expires when its stream would have. Times are on the watched clock, and nan where none is known.
    """

    def __init__(self, orderer: Orderer, is_held: Callable[[str], bool], max_streams: int, expire_after: float) -> None:
        self._orderer, self._is_held = orderer, is_held
        self._max_streams, self._expire_after = max_streams, expire_after
        self.since = orderer.gone
        self._earliest = math.inf  # no time in `since` is before this

    def __len__(self) -> int:
        return len(self.since)

    def among(self, streams: list[str]) -> Iterator[int]:
        """The places of those that leave a counter."""
        return compress(count(), map(self._orderer.knows, streams))

    def add(self, stream: str, quiet: float = math.nan) -> None:
        """It has no row, and was last heard then."""
        if self._orderer.knows(stream):
            self.since[stream] = quiet
            self.since.move_to_end(stream)
            self._orderer.touch(stream)
            self._earliest = min(self._earliest, quiet)

    def add_unless_known(self, stream: str) -> None:
        """For one that has used up a number, and may never have had a row."""
        if stream not in self.since and not self._is_held(stream):
            self.add(stream)

    def take(self, stream: str) -> float:
        """It has a row again. Returns when it was last heard."""
        if stream in self.since:
            self._orderer.touch(stream)
        return self.since.pop(stream, math.nan)

    def restore(self) -> None:
        gone = {stream: self.since.get(stream, math.nan) for stream in self._orderer.streams()}
        self.since.clear()
        for stream in sorted(gone, key=lambda own: (-math.inf if math.isnan(gone[own]) else gone[own], own)):
            if not self._is_held(stream):
                self.since[stream], self._earliest = gone[stream], min(self._earliest, gone[stream])

    def expire(self, stream: str, now: float) -> None:
        if now > self.since.get(stream, math.nan) + self._expire_after:
            self._free(stream)

    def expire_all(self, now: float) -> None:
        """Only for a time that holds for all. An event's does not, and would depend on where its batch ends."""
        if now > self._earliest + self._expire_after:
            for stream in [stream for stream, quiet in self.since.items() if now > quiet + self._expire_after]:
                self._free(stream)
            self._earliest = min([math.inf, *self.since.values()])

    def make_room(self, streams_held: int) -> None:
        while len(self.since) > max(min(MOST_KEPT, self._max_streams - streams_held), 0):
            self._free(next(iter(self.since)))

    def _free(self, stream: str) -> None:
        self.take(stream)
        if not (self._is_held(stream) or self._orderer.is_waiting(stream)):  # held events will give it a row again
            self._orderer.forget(stream)
