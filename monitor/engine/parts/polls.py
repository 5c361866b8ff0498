"""Gathers the values of one poll, which may come as several messages or rows, into one event."""

import math
from collections.abc import Iterable
from itertools import chain, repeat
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import orjson

from monitor.engine.parts.messages import MachineMessages
from monitor.model.arrays import Bools, Ints
from monitor.model.events import Columns, Event, Value

_PATIENCE = 0.05  # seconds for which more values with the same timestamp are awaited
_CONDITIONS = attrgetter("initial", "input", "profile", "loss")


class _Poll(NamedTuple):
    first: Event
    values: dict[str, Value]  # of all its messages, or none while there is only the first

    def whole(self, end: bool = False) -> Event:
        return self.first.saying(None, self.values, end) if self.values else self.first


class Polls:
    """A poll is over when its machine sends another time, a signal comes again, or nothing more comes."""

    def __init__(self, window: float) -> None:
        """Values that state no time belong together if they are received within `window` of the first."""
        self._window = window
        self._open: dict[str, _Poll] = {}
        self._changed: set[str] = set()  # of those that are open
        self._stored: set[str] = set()

    def push(self, event: Event) -> tuple[Event, ...]:
        """The events that are now complete."""
        stream, values = event.stream, event.values
        held = self._open.get(stream)
        timed = event.occurred is not None or (self._window and event.time is not None)
        gathers = timed and values and event.symbol is None
        if held is None and not gathers:
            return (event,)
        if held is not None and gathers and self._together(held, event):
            if not held.values:
                held.values.update(held.first.values or {})
            held.values.update(values or {})
            self._changed.add(stream)
            return self.close(stream, end=True) if event.end else ()
        done = () if held is None else self.close(stream)
        if not gathers or event.end:
            return (*done, event)
        self._open[stream] = _Poll(event, {})
        self._changed.add(stream)
        return done

    def push_all(self, columns: Columns) -> MachineMessages:
        """As `push` does for each. Only the rows of which it is not plain what poll they make are taken one by one."""
        messages = MachineMessages.of_columns(columns)
        rows = messages.rows
        gathers = np.array([symbol is None for symbol in messages.symbols])[rows["symbol"]]
        gathers &= np.fromiter(map(bool, messages.values), np.bool_, len(messages.values))[rows["value"]]
        gathers &= ~np.isnan(rows["occurred"]) | (~np.isnan(rows["time"]) & bool(self._window))
        if not (self._open or gathers.any()):
            return messages
        # From here on, rows are by stream. Polls are in the order of the rows that show them to be complete.
        order = np.argsort(rows["stream"].astype(np.min_scalar_type(len(columns.streams))), kind="stable")
        messages, gathers = messages._replace(rows=rows.take(order)), gathers[order]
        last = np.append(np.diff(messages.rows["stream"]) != 0, True)
        following = np.where(last, len(rows), np.roll(order, -1))
        places = np.where(gathers & ~messages.rows["end"], 2 * following, 2 * order + 1)
        polls, ends, doubtful = self._plain_polls(messages, gathers, last)
        # Where the stream's next row passes by, its open poll must be closed for it.
        closes = np.where(np.roll(doubtful, -1) | last, -1, following)[doubtful]
        chosen, in_turn = order[doubtful], np.argsort(order[doubtful])
        events = columns.only(chosen[in_turn]).events()
        released: list[Event] = []
        later: list[int] = []
        for at, closed_at, event in zip(chosen[in_turn].tolist(), closes[in_turn].tolist(), events, strict=True):
            if done := self.push(event):
                released += done
                later += repeat(2 * at, len(done))
            if closed_at >= 0 and (done := self.close(event.stream)):
                released += done
                later.append(2 * closed_at)
        return polls.merged(MachineMessages.of_events(released), np.append(places[ends], np.array(later, np.int64)))

    def earliest(self, streams: Iterable[str]) -> float:
        """When the first of their open polls began, or infinity."""
        times = (poll.first.time for poll in filter(None, map(self._open.get, streams))) if self._open else ()
        return min((time for time in times if time is not None), default=math.inf)

    def close(self, stream: str, *, end: bool = False) -> tuple[Event, ...]:
        if stream not in self._open:
            return ()
        self._changed.discard(stream)
        return (self._open.pop(stream).whole(end),)

    def close_all(self, now: float | None = None) -> list[Event]:
        """With `now`, only those that have waited long enough."""
        wait, times = max(self._window, _PATIENCE), ((s, held.first.time) for s, held in self._open.items())
        over = [stream for stream, time in times if now is None or time is None or abs(now - time) >= wait]
        return [event for stream in over for event in self.close(stream)]

    def take_changes(self) -> dict[str, bytes | None]:
        """By stream. None deletes."""
        changes: dict[str, bytes | None] = dict.fromkeys(self._stored - self._open.keys())
        changes |= {stream: orjson.dumps(self._open[stream].whole()._asdict()) for stream in self._changed}
        self._changed, self._stored = set(), set(self._open)
        return changes

    def snapshot(self) -> dict[str, bytes]:
        return {stream: orjson.dumps(held.whole()._asdict()) for stream, held in self._open.items()}

    def restore(self, items: Iterable[tuple[str, bytes]]) -> None:
        self._open = {stream: _Poll(Event(**orjson.loads(blob)), {}) for stream, blob in items}
        self._stored = set(self._open)

    def _plain_polls(
        self, messages: MachineMessages, gathers: Bools, last: Bools
    ) -> tuple[MachineMessages, Ints, Bools]:
        """Of rows that are by stream: the stretches that are a whole poll each, their last rows, and the other rows."""
        rows = messages.rows
        by_device = ~np.isnan(rows["occurred"])
        times = np.where(gathers, np.where(by_device, rows["occurred"], rows["time"]), np.nan)
        # Each row is within a window of its poll's first, so two of one poll are within two windows of each other.
        joined = np.append(False, ~last[:-1] & (np.abs(np.diff(times)) <= 2 * self._window))
        starts, stretch = np.flatnonzero(~joined), np.cumsum(~joined) - 1
        first, stops = starts[stretch], np.append(starts[1:], len(rows))
        apart = (
            (np.abs(times - times[first]) > self._window) | (by_device != by_device[first]) | np.roll(rows["end"], 1)
        )
        is_open = np.fromiter(map(self._open.__contains__, messages.streams), np.bool_, len(messages.streams))
        unsettled = (last & gathers & ~rows["end"]) | (np.roll(last, 1) & is_open[rows["stream"]])
        plain = ~np.logical_or.reduceat(unsettled | (joined & apart), starts)
        polls, values = rows.take(starts), list(messages.values)
        polls["end"] = rows["end"][stops - 1]
        if (several := np.flatnonzero(plain & (stops - starts > 1))).size:
            items = [tuple(own.items()) if own else () for own in values]
            by_row = list(map(items.__getitem__, rows["value"].tolist()))
            spans = map(slice, starts[several].tolist(), stops[several].tolist())
            together = [dict(chain.from_iterable(by_row[span])) for span in spans]
            counts = np.add.reduceat(np.array(list(map(len, items)))[rows["value"]], starts)
            plain[several] = counts[several] == list(map(len, together))  # or else a signal comes again
            polls["value"][several] = len(values) + np.arange(len(several))
            values += together
        return messages._replace(rows=polls.compress(plain), values=values), stops[plain] - 1, ~plain[stretch]

    def _together(self, held: _Poll, event: Event) -> bool:
        first = held.first
        if first.occurred is not None and event.occurred is not None:
            apart = abs(event.occurred - first.occurred)
        elif first.occurred is None and event.occurred is None:
            apart = abs((event.time or 0.0) - (first.time or 0.0))
        else:
            return False
        if apart > self._window or _CONDITIONS(first) != _CONDITIONS(event):
            return False
        return (held.values or first.values or {}).keys().isdisjoint(event.values or ())
