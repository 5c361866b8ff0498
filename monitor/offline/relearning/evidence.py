"""What history holds to learn from: each labelled incident with its events, and the events that no incident touches."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from monitor.history.blocks import Block
from monitor.history.incidents import Incident
from monitor.history.reader import History, IncidentFilter
from monitor.history.records import NORMAL
from monitor.history.stretches import StreamEvents, by_stream
from monitor.model.arrays import Bools
from monitor.model.events import Event
from monitor.model.inputs import Input, PossibleGap
from monitor.model.machine import Machine
from monitor.model.monitor import Monitor
from monitor.offline.evaluation.labels import fault_of

_MARGIN = 10  # events before an incident's likely onset, which may be wrong by a few
_BEFORE, _AFTER = 5000, 25_000  # the most inputs of an example, either side of its onset
_SHARED_ROOM = 10  # times as many, if they are of all streams
_TOGETHER = 30  # events: alarms that begin this close may be one happening
_AT_ONCE = 2  # events


def fault_in(incident: Incident) -> str | None:
    """The fault that its label names. `ok` and `healthy` name none, as in any file of labels."""
    return None if incident.label in (None, NORMAL) else fault_of(incident.label)


def is_normal(incident: Incident) -> bool:
    return incident.label is not None and fault_in(incident) is None


class _Course(NamedTuple):
    """An incident's positions among its stream's events."""

    onset: int
    rise: int
    end: int

    def goes_with(self, other: "_Course") -> bool:
        """The same events raised both, or else they began and ended together, and lasted too long for chance."""
        shared = min(self.end, other.end) - max(self.onset, other.onset)
        close = min(abs(self.onset - other.onset), abs(self.rise - other.rise)) <= _TOGETHER
        at_once = self.onset <= other.rise + _AT_ONCE and other.onset <= self.rise + _AT_ONCE
        lasting = shared > max(2 * _TOGETHER, (other.end - other.onset) * 0.8)
        return close and shared > 0 and (at_once or lasting)


@dataclass(frozen=True, eq=False)
class StreamPast:
    """Some of one stream's events, and the incidents that it had meanwhile."""

    monitor: Monitor
    stored: StreamEvents
    incidents: Sequence[Incident]

    @property
    def events(self) -> list[Event]:
        return self.stored.events

    @cached_property
    def run_starts(self) -> list[int]:
        """The positions at which a run begins, but for 0."""
        runs = self.monitor.runs
        return [
            at
            for at, (before, event) in enumerate(pairwise(self.events), 1)
            if (before.end or before.symbol in runs.end_on or event.symbol in runs.begin_on)
            or (event.time or 0.0) - (before.time or 0.0) > runs.idle
        ]

    def begins_run(self, at: int) -> bool:
        return bisect_left(self.run_starts, at) < bisect_right(self.run_starts, at)

    @property
    def in_runs(self) -> bool:
        """Whether a run is judged as a whole."""
        return not isinstance(self.monitor, Machine) and (bool(self.run_starts) or not self.monitor.live)

    def extent(self, incident: Incident) -> range:
        """Its events: from the likely onset to its end, or its whole run."""
        rise = self.rise(incident)
        if self.in_runs and (incident.raised or 0.0) >= self._times[0]:
            return self.widened(rise, rise + 1)
        alarm = incident.suspects[0].alarm
        if alarm.part is None and alarm.explanation.began:
            onset = rise - (alarm.observation - alarm.explanation.began.number)
        else:
            onset = rise
        if (began := alarm.explanation.began_time) is not None and not self._is_at(onset, began):
            onset = min(bisect_left(self._times, began), rise)
        end = bisect_right(self._times, math.inf if incident.ended is None else incident.ended)
        return range(max(onset, 0), end)

    def rise(self, incident: Incident) -> int:
        """The event at which it rose. Those of one delivery have one time, and are told apart by their symbols."""
        raised, alarm = incident.raised or 0.0, incident.suspects[0].alarm
        first, end = bisect_left(self._times, raised), bisect_right(self._times, raised)
        told = [symbol for symbol in alarm.explanation.symbols if symbol is not None][::-1]
        if first == end or not told:
            return max(end - 1, 0)

        def agreement(at: int) -> int:
            heard = [event.symbol for event in self.events[max(at - 2 * len(told), 0) : at + 1] if event.symbol][::-1]
            return next((n for n, (a, b) in enumerate(zip(heard, told, strict=False)) if a != b), len(told))

        return max(range(first, end), key=agreement)

    def widened(self, first: int, end: int) -> range:
        """Within the events, and to whole runs where there are runs."""
        first, end = max(first, 0), min(end, len(self.events))
        if not self.in_runs:
            return range(first, end)
        starts = self.run_starts
        before, after = bisect_right(starts, first), bisect_left(starts, end)
        return range(starts[before - 1] if before else 0, starts[after] if after < len(starts) else len(self.events))

    @cached_property
    def healthy(self) -> Bools:
        """By event. A normal label covers the alarms that the same events raised, and no other."""
        healthy, margin = np.ones(len(self.events), np.bool_), 0 if self.in_runs else _MARGIN
        normal = [(self._course(each), each.alarm.key) for each in self.incidents if is_normal(each)]
        for incident in (each for each in self.incidents if not is_normal(each)):
            own, tainted = self._course(incident), np.zeros(len(healthy), np.bool_)
            tainted[max(own.onset - margin, 0) : own.end] = True
            for other, key in normal if incident.label is None else ():
                # Two alarms of one kind in one place are two happenings, however close.
                if key != incident.alarm.key and own.goes_with(other):
                    tainted[max(other.onset - margin, 0) : other.end] = False
            healthy &= ~tainted
        return healthy

    def is_healthy_at(self, time: float) -> bool:
        """Goes by the latest event at that time."""
        return bool(self.healthy[max(bisect_right(self._times, time) - 1, 0)])

    def pieces(self, chosen: Bools) -> Iterator[range]:
        """The unbroken stretches of the chosen events."""
        edges = sorted({0, len(chosen), *self.stored.gaps, *(np.flatnonzero(np.diff(chosen)) + 1).tolist()})
        return (range(first, end) for first, end in pairwise(edges) if first < len(chosen) and chosen[first])

    def inputs(self, among: range) -> Iterator[Input]:
        for at in among:
            if at in self.stored.gaps:
                yield PossibleGap(stream=self.events[at].stream)
            yield self.events[at]

    @cached_property
    def _times(self) -> list[float]:
        """Never falling, though the events were put in order."""
        return list(np.maximum.accumulate([event.time or 0.0 for event in self.events]).tolist())

    def _course(self, incident: Incident) -> _Course:
        extent = self.extent(incident)
        return _Course(extent.start, self.rise(incident), extent.stop)

    def _is_at(self, position: int, time: float) -> bool:
        return position >= 0 and time in (self.events[position].time, self.events[position].occurred)


@dataclass(frozen=True, eq=False)
class Example:
    """A labelled incident."""

    incident: Incident
    past: StreamPast

    @cached_property
    def extent(self) -> range:
        """One fault may raise several alarms, and whichever was labelled may be the briefest."""
        own = self.past.extent(self.incident)
        others = [each for each in self.past.incidents if each.label is None and fault_in(self.incident)]
        alike = (each for each in others if each.alarm.part in (None, self.incident.alarm.part))
        near = [other for other in map(self.past.extent, alike) if other and abs(other.start - own.start) <= _TOGETHER]
        joined = [own, *(other for other in near if other.start <= own.stop and own.start <= other.stop)]
        return range(min(each.start for each in joined), max(each.stop for each in joined))


class LabelledHistory:
    """For one monitor."""

    def __init__(self, history: History, monitor: Monitor, around: float) -> None:
        self._history, self.monitor, self._around = history, monitor, around
        self.labelled = list(history.all_incidents(IncidentFilter(monitor.name, state="labelled")))  # newest first

    def example(self, incident: Incident) -> Example | None:
        """None if its events are not stored."""
        (start, stop), monitor = incident.span(), self.monitor
        # The other streams that share a counter are needed to tell which numbers are missing.
        streams = None if monitor.ordering.shared else [incident.stream]
        since, until = start - self._around, stop + self._around
        earlier = self._history.blocks(monitor.name, streams, since, start, excerpts=True, newest_first=True)
        later = self._history.blocks(monitor.name, streams, start, until, excerpts=True)
        room = _SHARED_ROOM if monitor.ordering.shared else 1
        blocks = [*_up_to(earlier, _BEFORE * room, newest_first=True), *_up_to(later, _AFTER * room)]
        inputs = (item for block in blocks for item in block.inputs())
        if not (stored := by_stream(inputs, monitor.ordering, flush=True).get(incident.stream)):
            return None
        past = StreamPast(monitor, stored, self._incidents(incident.stream, since, until).get(incident.stream, []))
        return Example(incident, past)

    def recent(self, most: int) -> list[StreamPast]:
        """The streams, over about so many of the latest inputs."""
        blocks = _up_to(self._history.blocks(self.monitor.name, newest_first=True), most, newest_first=True)
        if not blocks:
            return []
        inputs = (item for block in blocks for item in block.inputs())
        streams = by_stream(inputs, self.monitor.ordering, flush=True)
        # Read after the events, so that every incident that they raised is among them.
        incidents = self._incidents(None, float(blocks[0].times.min()), math.inf)
        return [StreamPast(self.monitor, own, incidents.get(stream, [])) for stream, own in streams.items()]

    def _incidents(self, stream: str | None, since: float, until: float) -> dict[str, list[Incident]]:
        found = defaultdict(list)
        for incident in self._history.incidents_during(self.monitor.name, stream, since, until):
            found[incident.stream].append(incident)
        return found


def _up_to(blocks: Iterable[Block], most: int, *, newest_first: bool = False) -> list[Block]:
    """So many inputs of streams, with those for the whole monitor among them. Oldest first."""
    taken = []
    for block in blocks:
        own = np.flatnonzero(~block.of_streams(()))
        if len(own) >= most:
            taken.append(block.take(slice(int(own[-most]), None) if newest_first else slice(int(own[most - 1]) + 1)))
            break
        taken.append(block)
        most -= len(own)
    return taken[::-1] if newest_first else taken
