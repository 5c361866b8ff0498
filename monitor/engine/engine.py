"""One monitor's engine. All that affects it comes through `apply`, so a replay gives what the live run gave."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, KeysView, Sequence
from itertools import filterfalse, groupby, islice, repeat
from typing import cast

import numpy as np

from monitor.engine import snapshot
from monitor.engine.batch import Batch, BatchBuilder, RareEvent
from monitor.engine.codes import DELAYED, SEQUENCED, EventCodes
from monitor.engine.columns import ColumnPacker, with_replacements
from monitor.engine.leftovers import MOST_KEPT, Leftovers
from monitor.engine.ordering import Orderer, mark_held
from monitor.engine.ordering_expiry import ExpiryCuts
from monitor.engine.overview import Capture, Overview, at_once, capture
from monitor.engine.reading import as_results, read_belief, read_columns, read_result, read_results
from monitor.engine.runner import BatchRunner
from monitor.engine.table import StreamTable
from monitor.engine.timing.records import CAUSES
from monitor.engine.timing.stuck import count_from, stuck_due
from monitor.filter.cache import OperatorCache
from monitor.model.arrays import Floats, Ints
from monitor.model.events import Burst, Columns, Event, Gap, as_columns
from monitor.model.inputs import (
    Control,
    Flush,
    GapsAhead,
    Input,
    Mute,
    PossibleGap,
    Reset,
    Resume,
    Retire,
    SetProfile,
    TimePasses,
)
from monitor.model.monitor import Monitor
from monitor.model.result_columns import ResultColumns
from monitor.model.results import AllRemoved, Notice, Observation, Rejected, Removed, Result, RunEnded, RunsEnded

_BATCH = 4096
_READ_AT_ONCE = 256


class Engine:
    """Not thread-safe. Its kernels release the GIL, and a cache miss is computed inside `apply`.

    Results don't depend on how events are cut into batches.
    """

    def __init__(
        self,
        monitor: Monitor,
        *,
        max_streams: int = 1_000_000,
        expire_after: float = math.inf,
        cache: OperatorCache | None = None,
    ) -> None:
        self.monitor = monitor
        self.cache = OperatorCache(monitor) if cache is None else cache
        self._max_streams, self._expire_after = max_streams, expire_after
        self._table = StreamTable(monitor, self.cache)
        self._codes = EventCodes(monitor)
        self._orderer = Orderer(monitor.ordering, monitor.suppress_repeats, max_counters=max_streams + MOST_KEPT)
        self._leftovers = Leftovers(self._orderer, self._table.slots.__contains__, max_streams, expire_after)
        self._cuts = ExpiryCuts(self._orderer, expire_after)
        self._runner = BatchRunner(self._table, expire_after, self._leftovers)
        self._snapshotter = snapshot.Snapshotter(self._runner, self._orderer)
        self._packer = ColumnPacker(self._runner, self._codes, max_streams)

    def apply(self, inputs: Iterable[Input]) -> None:
        """An input that cannot be used is skipped, and leaves a `Rejected` notice."""
        remaining = iter(inputs)
        while chunk := list(islice(remaining, _BATCH)):
            kinds = set(map(type, chunk))
            if kinds == {Burst}:
                chunk = [as_columns(cast(list[Burst], chunk))]
            elif Burst in kinds:  # going to the kernel for each would cost more than it saves
                chunk = [each for item in chunk for each in (item.events() if type(item) is Burst else [item])]
            for kind, alike in groupby(chunk, type):
                if kind is Event:
                    for events in self._cuts.of_events(cast(list[Event], list(alike)), self):
                        self._observe(events)
                elif kind is Columns:
                    for columns in cast(Iterator[Columns], alike):
                        for piece in self._cuts.of_columns(columns, self):
                            self._observe_columns(piece)
                else:
                    for control in alike:
                        self._control(cast(Control, control))
            self._leftovers.make_room(len(self))

    @property
    def downtime(self) -> float:
        return float(self._table.context["downtime"])

    def quiet_since(self, streams: Sequence[str]) -> float:
        """For `ExpiryCuts`, as is the next."""
        slots = np.fromiter(map(self._table.slots.get, streams, repeat(-1)), np.int64, len(streams))
        held = np.fmin.reduce(self._table.rows["quiet"][slots[slots >= 0]], initial=math.inf)
        gone = (self._leftovers.since.get(streams[at], math.inf) for at in np.flatnonzero(slots < 0).tolist())
        return min([float(held), *gone])

    def advance_one(self, stream: str, now: float) -> None:
        self._run_released(mark_held(self._orderer.advance_one(stream, now)))
        if not self._orderer.is_waiting(stream):
            if stream in self.streams:
                self._runner.advance_one(self._table.slots[stream], now)
            self._leftovers.expire(stream, now - self.downtime)

    def apply_ordered(self, released: list[Event | Gap]) -> None:
        """For a part, whose machine has put the events in order and found the gaps."""
        self._run_released(released)

    def apply_coded(
        self, streams: list[str], codes: Ints, received: Floats, occurred: Floats, rare_events: list[RareEvent]
    ) -> None:
        """Likewise, as the fields of a `Batch`. Such an engine has room for any number of streams."""
        slots = self._table.slots
        if new := list(dict.fromkeys(filterfalse(slots.__contains__, streams))):
            self._runner.add_all(new)
        numbers = np.fromiter(map(slots.__getitem__, streams), np.int64, len(streams))
        self._runner.run(Batch(numbers, codes, received, occurred, rare_events))

    def moved_unseen(self, stream: str, time: float) -> None:
        """For a part, whose machine has shown that a step was lost. The time until `stuck` counts from then."""
        if (slot := self._table.slots.get(stream)) is not None:
            row, watched = self._table.rows[slot], time - self.downtime
            if watched <= stuck_due(row):  # otherwise it was stuck first, whether or not that has come to light
                count_from(row, watched)
            self._table.changed[slot] = True

    def postponed_among(self, streams: Iterable[str]) -> list[str]:
        """For a part: the streams whose last event changed their alarms, where that has yet to be announced."""
        postponed, slots = self._runner.alarms.postponed, self._table.slots
        return [stream for stream in streams if slots.get(stream) in postponed] if postponed else []

    def announce_postponed(self, streams: Iterable[str]) -> None:
        """For a part, whose machine tells its alarms in order."""
        for stream in self.postponed_among(streams):
            self._runner.alarms.announce_if_postponed(self._table.slots[stream])

    def pace_deadlines(self, at_once: int) -> None:
        """From now on `TimePasses` meets the deadlines of only so many streams, and the rest wait for `catch_up`.

        So do most of the alarms that a storm of events changes, each until its stream's next input at the latest.
        """
        self._runner.deadlines_at_once, self._runner.alarms.prompt = at_once, at_once / 2

    def catch_up(self, most: int) -> int:
        """Meets the deadlines of up to so many of the streams that wait. Returns how many still do."""
        self._runner.catch_up(most)
        return len(self._runner.overdue) + len(self._runner.alarms.postponed)

    def refusal(self, event: Event) -> Rejected | None:
        """Why the event would be skipped, if its profile or loss rate is to blame."""
        return self._codes.refusal(event)

    def drain(self) -> list[Notice]:
        """What happened since the last call, in order."""
        notices: list[Notice] = []
        for notice in self.drain_in_bulk():
            if type(notice) is RunsEnded:
                notices += map(RunEnded, as_results(notice.results))
            else:
                notices += map(Removed, notice.streams) if type(notice) is AllRemoved else (notice,)
        return notices

    def drain_in_bulk(self) -> list[Notice]:
        """The same, with `RunsEnded` for runs that had no alarm, and with `AllRemoved`."""
        notices = self._runner.notices.copy()
        self._runner.notices.clear()
        return notices

    def __getstate__(self) -> tuple[Monitor, int, float, dict[str, bytes]]:
        """For `pickle` and `copy`. The kernels' tables hold addresses, which a copy must not share."""
        return self.monitor, self._max_streams, self._expire_after, self.snapshot()

    def __setstate__(self, state: tuple[Monitor, int, float, dict[str, bytes]]) -> None:
        monitor, max_streams, expire_after, stored = state
        Engine.__init__(self, monitor, max_streams=max_streams, expire_after=expire_after)
        self.restore(stored.items())

    def __len__(self) -> int:
        return len(self._table.slots)

    @property
    def streams(self) -> KeysView[str]:
        return self._table.slots.keys()

    @property
    def observations(self) -> int:
        return int(self._table.context["observed"])

    @property
    def ordering_totals(self) -> Counter[str]:
        return self._orderer.totals

    @property
    def unknown_waits(self) -> Counter[str]:
        """By cause, since the engine was made. Empty for a monitor without durations."""
        return Counter(dict(zip(CAUSES, self._table.rules["unknown"].ravel().tolist(), strict=False)))

    @property
    def runs_behind_loss(self) -> int:
        """Those that have ended behind a link that was found to lose events, since the engine was made."""
        return self._runner.link.runs_behind_loss if self._runner.link else 0

    def result(self, stream: str) -> Result | None:
        return read_result(self._table, self._table.slots[stream]) if stream in self.streams else None

    def results_of(self, streams: Iterable[str]) -> Iterator[Result]:
        """All must be held. Reading many costs little more than reading one."""
        slots = map(self._table.slots.__getitem__, streams)
        while some := list(islice(slots, _READ_AT_ONCE)):
            yield from read_results(self._table, some)

    def events_of(self, stream: str) -> int:
        return int(self._table.rows["events"][self._table.slots[stream]])

    def results(self) -> Iterator[Result]:
        """In order of first appearance, and then the expected streams that never spoke."""
        return (each for slots in self._in_turn() for each in read_results(self._table, slots.tolist()))

    def results_in_bulk(self) -> Iterator[Result | ResultColumns]:
        """The same in no particular order, and as columns where there has been no alarm."""
        table = self._table
        for slots in self._in_turn():
            eventful = np.fromiter(map(table.annotations.__contains__, slots.tolist()), np.bool_, len(slots))
            eventful |= table.rows["order"][slots] == 0
            yield from read_results(table, slots[eventful].tolist())
            if len(calm := slots[~eventful]):
                columns = read_columns(table, table.data[calm], calm.tolist())
                yield from as_results(columns) if (columns.standings["leader"] < 0).any() else [columns]

    def results_in_alarm(self) -> list[Result]:
        return [read_result(self._table, slot) for slot, noted in self._table.annotations.items() if noted.active]

    def belief(self, stream: str) -> dict[str, dict[str, float]] | None:
        return read_belief(self._table, self._table.slots[stream]) if stream in self.streams else None

    def recent(self, stream: str) -> tuple[Observation, ...]:
        return self._runner.alarms.explainer.recent(self._table.slots[stream]) if stream in self.streams else ()

    def overview(self) -> Overview:
        return at_once(self.capture())()

    def capture(self) -> Capture:
        """An overview, which holds the engine only to copy, and that a slice at a time."""
        return capture(self._table, self._runner.now)

    def take_changes(self) -> dict[str, bytes | None]:
        """What to store, in one transaction, since the last call. None deletes a key."""
        return self._snapshotter.take_changes()

    def snapshot(self) -> dict[str, bytes]:
        return dict(self._snapshotter.everything())

    def restore(self, items: Iterable[tuple[str, bytes]]) -> bool:
        """Loads a new engine. False if the models have changed so that some stream had to start afresh.

        Items in the order of their keys are read without being held in memory.
        """
        whole = self._snapshotter.restore(items)
        self._leftovers.restore()
        return whole

    def _in_turn(self) -> list[Ints]:
        slots = self._table.used()
        order = self._table.rows["order"][slots]
        return np.split(slots[np.lexsort((order, order == 0))], range(_READ_AT_ONCE, len(slots), _READ_AT_ONCE))

    def _control(self, control: Control) -> None:
        runner, orderer, slots = self._runner, self._orderer, self._table.slots
        match control:
            case TimePasses(now):
                self._run_released(mark_held(orderer.advance(now)))
                runner.advance(now)
                self._leftovers.expire_all(now - self.downtime)
            case Resume(now):
                runner.resume(now)
                orderer.resume(now)
            case PossibleGap(missed, str(stream)):
                if missed and stream in slots:
                    runner.interrupt(slots[stream])
            case PossibleGap(missed):
                orderer.reconnected(runner.now or 0.0)
                runner.interrupt_all(missed)
            case GapsAhead():
                runner.gaps_ahead = True
            case Flush(steps):
                self._run_released(mark_held(orderer.flush()))
                if steps:
                    self._table.rows["timer"]["due"] = math.inf
            case SetProfile(profile, stream):
                self._set_profile(profile, stream)
            case Mute(stream, until) if stream in slots:
                runner.mute(slots[stream], until)
            case Reset(stream) if stream in slots:
                runner.reset(slots[stream])
            case Retire(stream) if stream in slots:
                orderer.forget(stream)
                runner.retire(slots[stream])
            case Mute() | Reset() | Retire():
                pass
            case _:
                raise TypeError(f"expected an Event, not {type(control).__name__}")

    def _set_profile(self, name: str | None, stream: str | None) -> None:
        if refusal := self._codes.refusal(Event(stream or "", None, profile=name)):
            self._runner.notices.append(refusal)
            return
        chosen = 1 + self._table.profiles.index(name) if name else 0
        if stream is None:
            self._table.context["profile"] = chosen
        elif (chosen or stream in self.streams) and (slot := self._slot_of(stream)) is not None:
            self._table.rows["profile"][slot] = chosen
            self._table.changed[slot] = True

    def _observe_columns(self, columns: Columns) -> None:
        """The fast way in. Only the numbered events that are out of turn are looked at one by one."""
        if columns.values is not None or (packed := self._packer.pack(columns)) is None:
            self._observe(columns.events())
            return
        batch, sources = packed
        if columns.sequence is not None:
            gone, pushed = self._orderer.push_columns(columns)
            if pushed or gone.any():
                builder, places = BatchBuilder(self._codes, self._slot_of, batch.rare_events), list[int]()
                new = self._packer.first_appearances(columns)
                for at, event, released, waits in pushed:
                    self._add_released(builder, event, released, waits and at in new and event.symbol is not None)
                    gone[at] = True
                    places += [at] * (len(builder.slots) - len(places))
                batch = with_replacements(batch, sources, gone, builder.build(), np.array(places, np.int64))
        self._runner.run(batch)

    def _observe(self, events: Iterable[Event]) -> None:
        builder = BatchBuilder(self._codes, self._slot_of)
        slot_of, code_of = self._table.slots.get, self._codes.plain.get
        add_slot, add_code, add_time = builder.slots.append, builder.codes.append, builder.times.append
        timed, in_turn = self.monitor.timed, self._orderer.pass_alone
        for event in events:
            stream, symbol, given, sequence, profile, time, loss, end = event[:8]
            if given is None and profile is None and loss is None and not end:
                slot, code = slot_of(stream), code_of(symbol)  # type: ignore[arg-type]
                if slot is not None and code is not None and (sequence is None or in_turn(event)):
                    if sequence is not None:
                        code |= SEQUENCED
                    if event.occurred is not None:
                        builder.occurred[len(builder.slots)] = event.occurred
                    add_slot(slot)
                    add_code(code | DELAYED if timed and event.delayed else code)
                    add_time(time)
                    continue
            if refusal := self._codes.refusal(event):
                self._runner.notices.append(refusal)
                if symbol is not None and sequence is None and stream in self._table.slots:
                    builder.add_all([Gap(stream, None)])  # its absence is no evidence against the machine
            elif sequence is None:
                builder.add(event)
            elif not (new := symbol is not None and slot_of(stream) is None) or self._slot_of(stream) is not None:
                released = self._orderer.push(event, time)
                self._add_released(builder, event, released, new and self._orderer.is_waiting(stream))
                if symbol is None:
                    self._leftovers.add_unless_known(stream)
        self._runner.run(builder.build())

    def _add_released(self, builder: BatchBuilder, pushed: Event, released: list[Event | Gap], appears: bool) -> None:
        if appears:  # a new stream takes its place in the order now, though its event is held back
            builder.add_rare(pushed.stream, RareEvent(0), pushed.time)
        builder.add_all(mark_held(released, pushed) if self.monitor.timed else released)

    def _run_released(self, released: list[Event | Gap]) -> None:
        if released:
            builder = BatchBuilder(self._codes, self._slot_of)
            builder.add_all(released)
            self._runner.run(builder.build())

    def _slot_of(self, stream: str) -> int | None:
        if stream in self._table.slots or len(self) < self._max_streams:
            return self._runner.slot_for(stream)
        detail = f"the monitor already has {self._max_streams:,} streams, which is its limit"
        self._runner.notices.append(Rejected(stream, "stream_limit", detail))
        return None
