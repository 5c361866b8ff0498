"""The engines of a machine's parts. Their events wait, since an engine takes many for little more than one."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from monitor.engine.engine import Engine
from monitor.engine.parts.feeder import GAP, Feeder, Source
from monitor.engine.parts.messages import MachineMessages
from monitor.engine.parts.plan import Plan
from monitor.engine.parts.records import SENT
from monitor.engine.parts.state import MachineState
from monitor.engine.parts.values import Entries, ValueReader
from monitor.engine.row import known
from monitor.filter.cache import OperatorCache
from monitor.filter.native.views import Records
from monitor.model.events import Event, Gap
from monitor.model.inputs import Control
from monitor.model.machine import Machine
from monitor.model.results import AlarmChange, Result, RunEnded

_ANY_NUMBER = 2**31 - 1  # of streams: it is the machines that are limited
_SURE = 0.9  # of a state, for readings to be judged by it


class PartCaches:
    """Stands where a plain engine's cache does."""

    def __init__(self, machine: Machine) -> None:
        self.by_part = {name: OperatorCache(own) for name, own in machine.modelled.items()}

    @property
    def hits(self) -> int:
        return sum(cache.hits for cache in self.by_part.values())

    @property
    def misses(self) -> int:
        return sum(cache.misses for cache in self.by_part.values())

    @property
    def bytes(self) -> int:
        return sum(cache.bytes for cache in self.by_part.values())


class PartChange(NamedTuple):
    part: str
    notice: AlarmChange
    events: int | None  # the machine's count then, if one of its events led to this
    seen: float | None = None  # and when that was received


class _Fed(NamedTuple):
    """An event or a gap that a part's engine was given."""

    events: int  # the machine's count
    time: float | None
    is_event: bool


class PartBank:
    """In a storm a part postpones alarms, as a plain engine does. Any other news of their machine comes after them."""

    def __init__(self, plan: Plan, reader: ValueReader, caches: PartCaches) -> None:
        self._plan, self._reader = plan, reader
        self.engines = {
            name: Engine(own, max_streams=_ANY_NUMBER, cache=caches.by_part[name])
            for name, own in plan.machine.modelled.items()
        }
        self._feeders = {name: Feeder(engine) for name, engine in self.engines.items()}
        self._source: Source | None = None
        self._waiting: dict[str, list[Records]] = {}  # by part
        self._changes: list[tuple[float, PartChange]] = []
        self._states: dict[tuple[str, str], tuple[int, str | None]] = {}  # by part and stream, after so many events
        # By stream and part: the machine's count and the time at the event whose alarm changes are postponed.
        self.postponed: dict[str, dict[str, tuple[int, float | None]]] = {}
        self._behind = 0  # parts that wait for `catch_up`
        self._unfed: set[str] | None = None  # the streams of the events that wait, once the batch has needed to know
        self._wanted: dict[str, dict[str, list[dict[str, Any]]]] = {}  # by part and stream: where its result goes

    def begin_batch(self, messages: MachineMessages, entries: Entries) -> None:
        """Nothing may be waiting."""
        streams = np.fromiter(messages.streams, np.object_, len(messages.streams))
        self._source = Source(messages, streams, partial(self._reader.change_of, entries), [])

    def end_batch(self) -> None:
        """Likewise."""
        self._source = self._unfed = None

    def collect(self) -> None:
        """Sorts out what the loop has listed, which makes room there."""
        if not (count := self._plan.record["sent_count"]):
            return
        sent, self._plan.record["sent_count"] = self._plan.tables["sent"][:count], 0
        if self._unfed is not None:
            self._unfed.update(self._streams_of(sent))
        sent = sent.take(np.argsort(sent["part"].astype(np.uint16), kind="stable"))
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(sent["part"])) + 1).tolist(), count]):
            self._waiting.setdefault(self._plan.part_names[sent["part"][start]], []).append(sent[start:stop])

    def send_gap(self, part: str, gap: Gap, message: int, events: int) -> None:
        """It came to light with that message of the batch, when the machine had had so many events."""
        assert self._source
        self.collect()
        self._waiting.setdefault(part, []).append(self._source.as_sent(gap, message, events))
        self._states.pop((part, gap.stream), None)
        if self._unfed is not None:
            self._unfed.add(gap.stream)

    def moved_unseen(self, part: str, stream: str, time: float) -> None:
        engine = self._run(part)
        self._release(part, [stream])
        engine.moved_unseen(stream, time)

    def state_of(self, part: str, machine: MachineState) -> str | None:
        """Supposing that the part is healthy. None if that is in doubt."""
        stream, sent = machine.stream, machine.section("shares")["sent"].item(self._plan.places["shares"][part])
        if (known := self._states.get((part, stream))) and known[0] == sent:
            return known[1]
        if stream not in (engine := self._run(part)).streams:
            return None
        belief, shares = engine.belief(stream) or {}, defaultdict[str, float](float)
        healthy = [h.name for h in engine.monitor.hypotheses if not h.fault and belief.get(h.name)]
        weights = dict.fromkeys(healthy, 1.0)
        if len(healthy) > 1 and (result := engine.result(stream)) and result.posterior:
            weights = {name: result.posterior[name] for name in healthy}
        for name, weight in weights.items():
            for state, share in belief[name].items():
                shares[state] += weight * share
        sure = _SURE * sum(shares.values())
        self._states[part, stream] = sent, next((state for state, share in shares.items() if share > sure), None)
        return self._states[part, stream][1]

    def may_have_changes(self, stream: str) -> bool:
        """If not, the machine's parts are up to date, and other machines' events can go on waiting."""
        self.collect()
        if self._source and self._unfed is None:
            self._unfed = {
                own for pieces in self._waiting.values() for sent in pieces for own in self._streams_of(sent)
            }
        return bool(self._changes) or stream in self.postponed or stream in (self._unfed or ())

    def take_changes(self, stream: str | None = None) -> list[PartChange]:
        """Applies all that waits. Each machine's alarm changes are in the order of the events that led to them.

        None of that `stream` stays postponed.
        """
        self.collect()
        for part in list(self._waiting):
            self._run(part)
        if self._unfed:
            self._unfed.clear()
        return self._in_turn([] if stream is None else [stream])

    def pace(self, at_once: int) -> None:
        for engine in self.engines.values():
            engine.pace_deadlines(max(at_once // len(self.engines), 2))  # so that a lone alarm does not wait

    def catch_up(self, most: int) -> int:
        """The parts that are behind share so many streams. Returns how many still wait. `drain` has the changes."""
        self.read_wanted()
        share = max(most // (self._behind or len(self.engines) or 1), 1)
        waiting = [engine.catch_up(share) for engine in self.engines.values()]
        self._behind = sum(map(bool, waiting))
        return sum(waiting)

    def control(self, control: Control, parts: Iterable[str] | None = None) -> list[PartChange]:
        """Nothing may be waiting."""
        self.read_wanted()
        for part in self.engines if parts is None else parts:
            self.engines[part].apply([control])
            if stream := getattr(control, "stream", None):
                self._states.pop((part, stream), None)
        return self.drain()

    def drain(self) -> list[PartChange]:
        """The alarm changes that were postponed, and then those that no event led to, by time."""
        changes = [change for part in self.engines for change in self._drain(part)]
        earlier = self._in_turn([change.notice.result.stream for change in changes])
        return earlier + sorted(changes, key=lambda change: change.notice.time or 0.0)

    def end_run(self, end: Event) -> tuple[list[PartChange], dict[str, Result]]:
        """Nothing may be waiting. Returns what the end raised, and the parts' verdicts."""
        changes, verdicts = [], {}
        for part, engine in self.holding(end.stream):
            if end.stream in self._wanted.get(part, ()):
                self.read_wanted([part])
            engine.apply_ordered([end])
            self._states.pop((part, end.stream), None)
            for notice in engine.drain():
                if isinstance(notice, RunEnded):
                    verdicts[part] = notice.result
                elif isinstance(notice, AlarmChange) and notice.change != "closed":
                    changes.append(PartChange(part, notice, None))
        return sorted(changes, key=lambda change: change.notice.time or 0.0), verdicts

    def holding(self, stream: str) -> Iterator[tuple[str, Engine]]:
        return ((part, engine) for part, engine in self.engines.items() if stream in engine.streams)

    def results(self, stream: str) -> Mapping[str, Result]:
        return {part: result for part, engine in self.holding(stream) if (result := engine.result(stream))}

    def want_results(self, stream: str) -> Mapping[str, Result]:
        """As they are now, but only filled in by `read_wanted`, together with other machines'."""
        results: dict[str, Any] = {part: None for part, _ in self.holding(stream)}
        for part in results:
            self._wanted.setdefault(part, {}).setdefault(stream, []).append(results)
        return results

    def read_wanted(self, parts: Iterable[str] | None = None) -> None:
        for part in list(self._wanted) if parts is None else parts:
            wanted = self._wanted.pop(part, {})
            for own in self.engines[part].results_of(wanted):
                for results in wanted[own.stream]:
                    results[part] = own

    def _streams_of(self, sent: Records) -> list[str]:
        assert self._source
        return list(self._source.streams.take(self._source.messages.rows["stream"].take(sent["message"])))

    def _in_turn(self, streams: list[str]) -> list[PartChange]:
        """The changes that events have led to, with all that is postponed of their machines and of these."""
        if self.postponed:
            streams += [change.notice.result.stream for _, change in self._changes]
            for part in self.engines:
                self._release(part, streams)
        changes, self._changes = self._changes, []
        return [change for _, change in sorted(changes, key=lambda entry: (entry[0], entry[1].part))]

    def _release(self, part: str, streams: Iterable[str]) -> None:
        """Has the part announce what it has postponed of these."""
        if own := dict.fromkeys(stream for stream in streams if part in self.postponed.get(stream, ())):
            self.engines[part].announce_postponed(own)
            self._drain(part)
        for stream in own:
            del self.postponed[stream][part]
            if not self.postponed[stream]:
                del self.postponed[stream]

    def _drain(self, part: str) -> list[PartChange]:
        """Keeps the changes that were postponed, and returns the others."""
        others = []
        for notice in self.engines[part].drain():
            if isinstance(notice, AlarmChange):
                place = self.postponed.get(notice.result.stream, {}).get(part)
                if place and place[1] == notice.time:
                    self._changes.append((place[0], PartChange(part, notice, *place)))
                else:
                    others.append(PartChange(part, notice, None))
        return others

    def _run(self, part: str) -> Engine:
        self.collect()
        engine = self.engines[part]
        if part not in self._waiting:
            return engine
        assert self._source
        pieces = self._waiting.pop(part)
        sent = pieces[0] if len(pieces) == 1 else np.frombuffer(b"".join(own.tobytes() for own in pieces), SENT)
        if self.postponed:
            self._release(part, self._streams_of(sent))
        if part in self._wanted and not self._wanted[part].keys().isdisjoint(self._streams_of(sent)):
            self.read_wanted([part])
        streams, times = self._feeders[part].feed(sent, self._source)
        notices = [notice for notice in engine.drain() if isinstance(notice, AlarmChange)]
        postponed = engine.postponed_among(streams)
        fed: dict[str, list[_Fed]] = {stream: [] for stream in (*(n.result.stream for n in notices), *postponed)}
        for at in compress(range(len(sent)), map(fed.__contains__, streams)) if fed else ():
            fed[streams[at]].append(_Fed(sent["events"].item(at), known(times.item(at)), sent["code"].item(at) != GAP))
        for stream in postponed:
            self.postponed.setdefault(stream, {})[part] = fed[stream][-1][:2]
        places = {stream: [at for at, each in enumerate(own) if each.is_event] for stream, own in fed.items()}
        for notice in notices:
            own = places[stream := notice.result.stream]
            count = len(own) - (engine.events_of(stream) - notice.result.events)  # of this batch's events
            last = own[count - 1] if 0 < count <= len(own) else -1
            self._changes.append(_placed(part, notice, fed[stream], last))
        return engine


def _placed(part: str, notice: AlarmChange, fed: list[_Fed], last: int) -> tuple[float, PartChange]:
    """Among the machine's events. The part's `last` event before the notice is at that place, if it was fed now."""
    if last >= 0 and fed[last].time == notice.time:
        return fed[last].events, PartChange(part, notice, fed[last].events, fed[last].time)
    # A deadline comes to light with the event or the gap after it.
    for at in range(last + 1, len(fed)):
        events, time, is_event = fed[at]
        if is_event or (time or -math.inf) >= (notice.time or 0.0):
            return events - is_event + 0.5, PartChange(part, notice, events - is_event, time if is_event else None)
    return _ANY_NUMBER, PartChange(part, notice, None)
