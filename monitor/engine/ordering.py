"""Puts numbered events in order, drops repeats, and says what went missing. docs/payloads.md has the rules."""

import heapq
import math
from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from monitor.engine.ordering_clock import REPLAY_SECONDS, CounterClock
from monitor.engine.ordering_columns import event_reader, marks_of
from monitor.engine.ordering_counter import Context, SequenceCounter
from monitor.engine.ordering_loop import count_alone, count_in_turn
from monitor.engine.ordering_marks import fingerprint, meaning_of
from monitor.engine.ordering_members import is_observation
from monitor.engine.ordering_storage import LARGEST, from_bytes, with_gone, without_gone
from monitor.engine.ordering_table import CounterTable
from monitor.model.arrays import Bools, Floats, Ints
from monitor.model.events import Columns, Event, Gap
from monitor.model.monitor import Ordering

TOTALS = ("received", "missing", "repeats", "late", "reordered", "restarts")
BlobT = TypeVar("BlobT", bytes, bytes | None)


class OrderedColumns(NamedTuple):
    """Of columns. Each event that is neither dropped nor pushed released just itself."""

    dropped: Bools  # by event
    # Its index, the event, what it released, and whether events of its stream then waited.
    pushed: list[tuple[int, Event, list[Event | Gap], bool]]


def mark_held(released: list[Event | Gap], arrived: Event | None = None) -> list[Event | Gap]:
    """Marks as delayed whatever was held back, and the message that has just `arrived` if others had overtaken it."""

    def is_new(item: Event | Gap) -> bool:
        if isinstance(item, Gap) or not arrived:
            return False
        return (item.sequence, item.counter or item.stream) == (arrived.sequence, arrived.counter or arrived.stream)

    in_turn = bool(released) and is_new(released[-1])
    return [item if isinstance(item, Gap) or (in_turn and is_new(item)) else item.as_delayed() for item in released]


class Orderer:
    """The counters of one monitor. What comes out does not depend on how often `advance` is called."""

    def __init__(self, rules: Ordering, suppress_repeats: bool = False, *, max_counters: int = 1_000_000) -> None:
        self.totals: Counter[str] = Counter(dict.fromkeys(TOTALS, 0))
        self._clock = CounterClock()
        self._context = Context(rules, suppress_repeats, self.totals, self._clock)
        self._max_counters = max_counters
        self._counters = CounterTable(self._context)
        self._counter_of: dict[str, str] = {}  # for the streams that have none of their own
        self._deadlines: list[tuple[float, str]] = []  # a heap; an entry may be early, but never late
        self._scheduled: set[str] = set()
        self._parts: list[Event] = []
        # When the streams that have left a counter were last heard, the oldest first. It is stored with the counters.
        self.gone: OrderedDict[str, float] = OrderedDict()

    @property
    def has_counters(self) -> bool:
        return bool(self._counters.slots)

    def push(self, event: Event, now: float | None) -> list[Event | Gap]:
        """Events that share a number come as parts 1, 2 and so on, and then a part 0 that closes their message."""
        out = [] if now is None else self._time_out(self._hear(now))
        if event.sequence is None:
            return [*out, event]
        name = event.stream
        if event.counter is not None:
            name = event.counter
            self._share(event.stream, name)
        if event.part:
            self._parts.append(event)
            return out
        events = [event]
        if self._parts:
            events += [part for part in self._parts if part.sequence == event.sequence]
            self._parts.clear()
        if len(events) == 1 and is_observation(event) and self._count_in_record(name, event):
            return [*out, event]
        counter = self._counters.open(name)
        if counter is None:
            if len(self._counters.slots) >= self._max_counters:
                self._evict(out)
            counter = self._counters.begin(name, event.sequence)
        elif counter.held and self._clock.spread and now is not None:
            counter.time_out(now, out)  # its own clock may be ahead of the slowest
        counter.push(event.sequence, events, out)
        if counter.held:
            self._schedule(name, counter)
        return out

    def pass_alone(self, event: Event) -> bool:
        """Takes an observation if `push` would release just that. If this returns False, it must be pushed."""
        name = event.stream
        if event.counter is not None and self._counter_of.get(name) != (name := event.counter):
            return False
        if event.part or self._parts:
            return False
        if event.time is not None:
            everywhere = self._hear(event.time)
            if self._deadlines and self._deadlines[0][0] <= everywhere:
                return False
        if name not in self._counters.objects:
            return self._count_in_record(name, event)
        return bool((counter := self._counters.open(name)) and counter.pass_alone(event))

    def push_columns(self, columns: Columns) -> OrderedColumns:
        """Does what `push` would with each event, at its own time. The columns' indices must have been checked."""
        context, table, count = self._context, self._counters, len(columns.stream)
        streams, numbers = (np.require(own, np.int64, ["C", "W"]) for own in (columns.stream, columns.sequence))
        readings = self._clock.read_ahead(np.array(columns.time, np.float64, ndmin=1))
        slots, marks = table.slots_of(columns.streams), marks_of(columns)
        # A full table makes way, which moves slots.
        roomy = len(table.slots) + len(slots) <= self._max_counters
        if roomy and count and slots.min() < 0 and (context.rules.modulus or 0) <= LARGEST:
            self._begin_at_zero(columns.streams, slots, streams, (numbers == 0) & (marks != 0), readings.now)
        outcome, event_at, at = OrderedColumns(np.zeros(count, np.bool_), []), event_reader(columns), 0
        arrays = slots, streams, numbers, marks, readings.everywhere, outcome.dropped
        while at < count:
            first, until = at, self._deadlines[0][0] if self._deadlines else math.inf
            if roomy and not self._parts and self._clock.replay_until < math.inf:
                at = count_in_turn(table.rows, table.changed, *arrays, until, context.suppress_repeats, at)
            if at > first:
                self._clock.hear_up_to(readings, at - 1)
            if at < count:
                event = event_at(at)
                outcome.pushed.append((at, event, self.push(event, event.time), self.is_waiting(event.stream)))
                table.close(event.stream)
                slots[streams.item(at)] = table.slots[event.stream]
                at += 1
        copies = int(np.count_nonzero(outcome.dropped))
        self.totals["repeats"] += copies
        self.totals["received"] += count - copies - len(outcome.pushed)
        return outcome

    def advance(self, now: float) -> list[Event | Gap]:
        """Releases what has waited long enough."""
        if self._clock.replay_until == math.inf:
            self.reconnected(now)
        out = self._time_out(now)
        self._clock.tell(now)
        return out

    def advance_one(self, stream: str, now: float) -> list[Event | Gap]:
        """Releases what a message of that stream would find to have waited long enough."""
        out = self._time_out(self._hear(now))
        if counter := self._holding(self._counter_of.get(stream, stream)):
            counter.time_out(now, out)
        return out

    def flush(self) -> list[Event | Gap]:
        """Releases everything, since no more input will come."""
        out: list[Event | Gap] = []
        for name in sorted(name for name, counter in self._counters.objects.items() if counter.held):
            self._release(name, out)
        return out

    def resume(self, now: float) -> None:
        self._clock.resumed = now

    def reconnected(self, now: float | None) -> None:
        """The broker may now send old messages again, and those that were awaited get another chance.

        With no time given, it happened at the next time that is told of.
        """
        if now is None:
            self._clock.replay_until = math.inf
            return
        self._clock.tell(now := max(now, self._clock.now or now))
        self._clock.replay_until = now + REPLAY_SECONDS
        for name in self._scheduled:
            if counter := self._holding(name):
                counter.wait_again(now)

    @property
    def outage(self) -> list[float | None]:
        """Until when a replay may last, and when downtime ended. It is stored beside the counters, as JSON."""
        return [None if time == -math.inf else time for time in (self._clock.replay_until, self._clock.resumed)]

    @outage.setter
    def outage(self, times: list[float | None]) -> None:
        self._clock.replay_until, self._clock.resumed = (-math.inf if time is None else time for time in times)

    def spelling(self, stream: str) -> str:
        """The name as it is kept here, so that a million streams need not have two strings each."""
        return self._counters.spelling(stream)

    def knows(self, stream: str) -> bool:
        """Whether `forget` would free anything."""
        return stream in self._counters.slots or stream in self._counter_of

    def streams(self) -> set[str]:
        """The names that `forget` would free. A counter that streams share goes with the last of them."""
        return self._counters.slots.keys() - self._counter_of.values() | self._counter_of.keys()

    def is_waiting(self, stream: str) -> bool:
        """Whether events of the stream are held back."""
        counter = self._counters.objects.get(self._counter_of.get(stream, stream))
        if not (counter and counter.held):
            return False
        return any(e.stream == stream for held in counter.held.values() for e in held.events)

    def earliest_held(self, streams: Sequence[str]) -> float:
        """The time of the first of their events that are held back, or infinity."""
        if not self._scheduled:
            return math.inf
        names, own = self._scheduled.intersection(map(self._counter_of.get, streams, streams)), set(streams)
        counters = filter(None, map(self._counters.objects.get, names))
        events = (event for counter in counters for held in counter.held.values() for event in held.events)
        return min((e.time for e in events if e.stream in own and e.time is not None), default=math.inf)

    def touch(self, stream: str) -> None:
        """Its entry in `gone` has changed."""
        if (slot := self._counters.slots.get(self._counter_of.get(stream, stream))) is not None:
            self._counters.changed[slot] = True

    def forget(self, stream: str) -> None:
        """Drops a stream's counter with all that it holds, unless other streams use it."""
        self.gone.pop(stream, None)
        name = self._counter_of.pop(stream, stream)
        if name == stream and name in self._counters.slots and name not in self._counters.objects:
            self._counters.remove(name)
        elif counter := self._counters.open(name):
            counter.tally.members.pop(stream, None)
            held = {event.stream for message in counter.held.values() for event in message.events}
            if not counter.tally.members and held <= {stream}:
                self._counters.remove(name)

    def take_changes(self) -> dict[str, bytes | None]:
        """The counters that changed since the last call, by name. None stands for one that is gone."""
        return self._with_gone(self._counters.take_changes())

    def snapshot(self) -> dict[str, bytes]:
        return self._with_gone(dict(self._counters.everything()))

    def restore(self, items: Iterable[tuple[str, bytes]]) -> None:
        self._counters.stored = True
        for name, stored in items:
            blob = without_gone(stored, self.gone)
            if self._counters.load(name, blob):
                continue
            self._counters.add(name, counter := from_bytes(self._context, name, blob))
            held = (event.stream for message in counter.held.values() for event in message.events)
            for stream in {*counter.tally.members, *held} - {name}:
                self._share(stream, name)
            self._schedule(name, counter)
            self._counters.close(name)

    def _with_gone(self, blobs: dict[str, BlobT]) -> dict[str, BlobT]:
        objects, gone = self._counters.objects, self.gone
        for name in (name for name in blobs if name in gone or name in objects) if gone else ():
            members = objects[name].tally.members if name in objects else (name,)
            if blob := blobs[name]:
                blobs[name] = with_gone(blob, {own: gone[own] for own in members if own in gone})
        return blobs

    def _hear(self, time: float) -> float:
        if self._clock.replay_until == math.inf:
            self.reconnected(time)
        return self._clock.hear(time)

    def _time_out(self, now: float) -> list[Event | Gap]:
        out: list[Event | Gap] = []
        while self._deadlines and self._deadlines[0][0] <= now:
            deadline, name = heapq.heappop(self._deadlines)
            self._scheduled.remove(name)
            if counter := self._holding(name):
                counter.time_out(deadline, out)
                self._schedule(name, counter)
                self._counters.close(name)
        return out

    def _count_in_record(self, name: str, event: Event) -> bool:
        """Takes an observation that is in turn, if its counter is a record."""
        table, number = self._counters, event.sequence
        if name in table.objects or (slot := table.slots.get(name)) is None or name != event.stream or event.restart:
            return False
        mark, symbol, suppress_repeats = fingerprint(event), meaning_of(event.symbol), self._context.suppress_repeats
        if (
            number is None
            or number > LARGEST
            or not count_alone(table.rows, table.changed, slot, number, mark, symbol, suppress_repeats)
        ):
            return False
        self.totals["received"] += 1
        return True

    def _begin_at_zero(self, names: Sequence[str], slots: Ints, streams: Ints, is_zero: Bools, clock: Floats) -> None:
        """Makes the counters whose first event `is_zero`, all at once, and enters them in `slots`."""
        places = np.flatnonzero(slots.take(streams) < 0)
        new, first = np.unique(streams.take(places), return_index=True)
        first = places.take(first)
        if len({names[own] for own in new.tolist()}) == len(new):
            new, first = new[is_zero[first]], first[is_zero[first]]
            began = clock.take(first, mode="clip")
            slots[new] = self._counters.begin_at_zero([names[own] for own in new.tolist()], np.nan_to_num(began))

    def _share(self, stream: str, name: str) -> None:
        if stream not in self._counter_of and len(self._counter_of) >= self._max_counters:
            self._counter_of.clear()  # each stream's next event says it again
        self._counter_of[stream] = name

    def _schedule(self, name: str, counter: SequenceCounter) -> None:
        if name not in self._scheduled and (deadline := counter.deadline()) < math.inf:
            self._scheduled.add(name)
            heapq.heappush(self._deadlines, (deadline, name))

    def _holding(self, name: str) -> SequenceCounter | None:
        """The counter, for changing, if it holds anything back."""
        counter = self._counters.objects.get(name)
        return self._counters.open(name) if counter and counter.held else None

    def _release(self, name: str, out: list[Event | Gap]) -> None:
        if counter := self._holding(name):
            counter.release(out)

    def _evict(self, out: list[Event | Gap]) -> None:
        """Makes room by dropping the oldest counters, many at once since finding the oldest takes time."""
        for name in list(islice(self._counters.slots, self._max_counters // 16 + 1)):
            self._release(name, out)
            self._counters.remove(name)
