"""The engine of a monitor that has signals or parts. It takes the same inputs as a plain one, and answers alike."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, KeysView, Sequence
from itertools import chain, compress, groupby, islice
from typing import cast

import numpy as np

from monitor.engine.engine import Engine
from monitor.engine.leftovers import MOST_KEPT, Leftovers
from monitor.engine.ordering import OrderedColumns, Orderer, mark_held
from monitor.engine.ordering_expiry import ExpiryCuts
from monitor.engine.overview import Capture, Overview, at_once
from monitor.engine.parts.bank import PartCaches
from monitor.engine.parts.messages import MachineMessages
from monitor.engine.parts.polls import Polls
from monitor.engine.parts.results import capture_machines
from monitor.engine.parts.runner import MachineRunner
from monitor.engine.parts.storage import MachineStorage
from monitor.model.events import Burst, Columns, Event, Gap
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
from monitor.model.machine import Machine
from monitor.model.results import Notice, Rejected, Result
from monitor.model.signals import signal_of

_BATCH = 16_384


class MachineEngine:
    """Not thread-safe. Results don't depend on how events are cut into batches."""

    def __init__(
        self,
        monitor: Machine,
        *,
        max_streams: int = 1_000_000,
        expire_after: float = math.inf,
        cache: PartCaches | None = None,
    ) -> None:
        self.monitor = monitor
        self.cache = PartCaches(monitor) if cache is None else cache
        self._limits = max_streams, expire_after
        self._runner = MachineRunner(monitor, self.cache, max_streams, expire_after)
        self._bank, self._table = self._runner.bank, self._runner.table
        self._ready: list[Event] = []  # in order, and each a whole poll
        self._gaps: dict[int, Gap] = {}  # by the place of the empty event that stands for each
        self._orderer = Orderer(monitor.ordering, max_counters=max_streams + MOST_KEPT)
        # A machine's counter goes with its row. These are of streams that have none.
        self._leftovers = Leftovers(self._orderer, self._table.knows, max_streams, expire_after)
        self._cuts = ExpiryCuts(self._orderer, expire_after)
        self._polls = Polls(monitor.poll)
        self._storage = MachineStorage(self._runner, self._orderer, self._polls)
        self._deadlines_at_once: int | None = None
        self._overdue_as_of = -math.inf
        self._next_unmuting = -math.inf
        self._deadlines_moved = False  # an outage puts off one beyond a break only by its working hours
        self._expecting = bool(monitor.silence.expected)

    @property
    def parts(self) -> dict[str, Engine]:
        """By name, for reading only."""
        return self._bank.engines

    def apply(self, inputs: Iterable[Input]) -> None:
        """An input that cannot be used is skipped, and leaves a `Rejected` notice."""
        for kind, alike in groupby(inputs, type):
            if kind is Event:
                self._take_events(cast(Iterator[Event], alike))
                continue
            for item in alike:
                if isinstance(item, Columns) and not (self._expecting and item.time is not None):
                    for piece in self._cuts.of_columns(item, self):
                        self._take_columns(piece)
                elif isinstance(item, Columns | Burst):
                    self._take_events(iter(item.events()))
                else:
                    self._follow()
                    self._control(cast(Control, item))
        self._settle()

    @property
    def downtime(self) -> float:
        return self._runner.downtime

    def quiet_since(self, streams: Sequence[str]) -> float:
        """For `ExpiryCuts`, as is the next."""
        self._follow()
        slots = self._table.slots_of(streams)
        polled = self._polls.earliest(streams) - self.downtime
        return float(np.fmin.reduce(self._table.heads["quiet"][slots[slots >= 0]], initial=polled))

    def advance_one(self, stream: str, now: float) -> None:
        self._take(mark_held(self._orderer.advance_one(stream, now)))
        self._follow(self._polls.close(stream) if now > self._polls.earliest([stream]) + self._limits[1] else ())
        has_spoken = self._orderer.is_waiting(stream) or self._polls.earliest([stream]) < math.inf
        if (state := self._table.find(stream)) and not has_spoken:
            self._runner.flush(state)
            self._runner.meet_deadlines(state, now - self.downtime)
            self._settle()

    def pace_deadlines(self, at_once: int) -> None:
        """From now on `TimePasses` meets the deadlines of only so many streams, and the rest wait for `catch_up`.

        So do most of the parts' alarms in a storm, each until its part's next event or its machine's next alarm.
        """
        self._deadlines_at_once = at_once
        self._bank.pace(at_once)

    def catch_up(self, most: int) -> int:
        """Meets the deadlines of up to so many of the streams that wait. Returns 0 once none do."""
        most = -(-most // 2)  # a machine's alarm costs twice a plain stream's
        waiting = self._bank.catch_up(most)
        self._runner.announce_deadlines(self._bank.drain())
        if not waiting:
            self._bank.postponed.clear()  # these came to nothing
        # One more for each new run, or short runs could begin faster than they end.
        self._meet_deadlines(most, self._runner.runs_begun)
        self._runner.runs_begun = 0
        self._settle()
        return waiting + self._table.has_overdue(self._overdue_as_of)

    def refusal(self, event: Event) -> Rejected | None:
        """Why the event would be skipped, if its profile or loss rate is to blame."""
        return next(filter(None, (engine.refusal(event) for engine in self.parts.values())), None)

    def drain(self) -> list[Notice]:
        """What happened since the last call, in order."""
        notices = self._runner.notices.copy()
        self._runner.notices.clear()
        return notices

    def __getstate__(self) -> tuple[Machine, tuple[int, float], dict[str, bytes]]:
        return self.monitor, self._limits, self.snapshot()

    def __setstate__(self, state: tuple[Machine, tuple[int, float], dict[str, bytes]]) -> None:
        monitor, (max_streams, expire_after), stored = state
        MachineEngine.__init__(self, monitor, max_streams=max_streams, expire_after=expire_after)
        self.restore(stored.items())

    def __len__(self) -> int:
        return len(self._table.held)

    @property
    def streams(self) -> KeysView[str]:
        return self._table.held.keys()

    @property
    def observations(self) -> int:
        """Changes that went to some part, and messages that only had readings to judge."""
        return self._runner.observations

    @property
    def ordering_totals(self) -> Counter[str]:
        return self._orderer.totals

    @property
    def unknown_waits(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for engine in self.parts.values():
            totals.update(engine.unknown_waits)
        return totals

    def result(self, stream: str) -> Result | None:
        return self._runner.result(state) if (state := self._table.held.get(stream)) else None

    def results(self) -> Iterator[Result]:
        """In order of first appearance, and then the expected streams that never spoke."""
        return map(self._runner.result, sorted(self._table.held.values(), key=lambda s: (not s.order, s.order)))

    def results_in_alarm(self) -> list[Result]:
        return [self._runner.result(state) for state in self._table.held.values() if state.active]

    def overview(self) -> Overview:
        return at_once(self.capture())()

    def capture(self) -> Capture:
        """An overview, which holds the engine only to copy, and that a slice at a time."""
        return capture_machines(self._table, self.parts, self._runner.now)

    def take_changes(self) -> dict[str, bytes | None]:
        """What to store, in one transaction, since the last call. None deletes a key."""
        return self._storage.take_changes()

    def snapshot(self) -> dict[str, bytes]:
        return dict(self._storage.everything())

    def restore(self, items: Iterable[tuple[str, bytes]]) -> bool:
        """Loads a new engine. False if the parts or their models have changed so that some belief was lost."""
        whole = self._storage.restore(items)
        self._leftovers.restore()
        return whole

    def _take_columns(self, columns: Columns) -> None:
        if not len(columns.stream):
            return
        in_turn = OrderedColumns(np.zeros(len(columns.stream), np.bool_), [])
        dropped, pushed = in_turn if columns.sequence is None else self._orderer.push_columns(columns)
        if pushed:  # gaps and late events must take their places among the others
            released = {at: mark_held(own, event) for at, event, own, _ in pushed}
            for at, event in compress(enumerate(columns.events()), (~dropped).tolist()):
                self._take(released.get(at, [event]))
        elif not dropped.all():
            self._follow()
            self._runner.follow(self._polls.push_all(columns.only(~dropped) if dropped.any() else columns), {})
        self._settle()

    def _take_events(self, events: Iterator[Event]) -> None:
        push, in_turn = self._polls.push, self._orderer.pass_alone
        while chunk := list(islice(events, _BATCH)):
            for event in chain.from_iterable(self._cuts.of_events(chunk, self)):
                if self._expecting and event.time is not None:
                    self._follow()
                    self._expect(event.time)
                if (event.profile or event.loss is not None) and (refusal := self.refusal(event)):
                    self._refuse(event, refusal)
                elif event.sequence is None or (event.values and in_turn(event)):
                    self._ready += push(event)
                else:
                    self._take(mark_held(self._orderer.push(event, event.time), event))
            if len(self._ready) >= _BATCH:
                self._settle()

    def _refuse(self, event: Event, refusal: Rejected) -> None:
        """Its absence is no evidence against the machine, so its signals are unknown, as for any bad value."""
        self._runner.notices.append(refusal)
        if event.sequence is not None:  # the unused number shows the gap
            return
        unknown = dict.fromkeys(event.values or ())
        if (name := signal_of(event.symbol)) and name in self.monitor.signals:
            unknown[name] = None
        elif event.symbol is not None:
            self._take([Gap(event.stream, None), Event(event.stream, None, time=event.time)])
        self._take([Event(event.stream, None, values=unknown, initial=True)])

    def _take(self, released: list[Event | Gap]) -> None:
        for at, item in enumerate(released):
            if isinstance(item, Gap):
                self._ready += self._polls.close(item.stream)
                later = (e for e in islice(released, at, None) if isinstance(e, Event) and e.stream == item.stream)
                revealing = next(later, Event(item.stream, None, sequence=0))
                self._gaps[len(self._ready)] = item
                self._ready.append(revealing._replace(symbol=None, input=None, values=None, end=False))
            elif item.symbol is not None or item.values or item.end:
                self._ready += self._polls.push(item)
            else:  # it only used up a number
                self._leftovers.add_unless_known(item.stream)

    def _follow(self, closed: Iterable[Event] = ()) -> None:
        """Applies all that is ready, and then the polls that have been `closed`."""
        ready, gaps, self._ready, self._gaps = [*self._ready, *closed], self._gaps, [], {}
        if ready:
            self._runner.follow(MachineMessages.of_events(ready), gaps)

    def _settle(self) -> None:
        runner = self._runner
        self._follow()
        runner.settle()
        while runner.gone:
            stream = runner.gone.pop()
            if not self._table.find(stream) and not self._orderer.is_waiting(stream):
                self._orderer.forget(stream)
            if not self._storage.in_use:
                self._table.dropped.discard(stream)
        while runner.turned_away:
            self._leftovers.add_unless_known(runner.turned_away.pop())
        self._leftovers.make_room(len(self) + len(self._table.resting))

    def _control(self, control: Control) -> None:
        runner, orderer = self._runner, self._orderer
        match control:
            case TimePasses(now):
                self._take(mark_held(orderer.advance(now)))
                self._follow(self._polls.close_all(now))
                runner.gaps_ahead = False
                self._advance(control)
                self._settle()  # so that the next message finds no counter of a machine that has expired
            case Resume(now):
                self._follow(self._polls.close_all())
                self._to_parts(control)
                runner.downtime += 0.0 if runner.now is None else now - runner.now
                runner.now = runner.resumed = now
                self._deadlines_moved = bool(self.monitor.calendar)
                orderer.resume(now)
            case PossibleGap(missed, None):
                self._follow(self._polls.close_all())
                self._to_parts(control)
                orderer.reconnected(runner.now or 0.0)
                runner.epoch, runner.gaps_ahead = runner.epoch + missed, False
            case GapsAhead():
                self._to_parts(control)
                runner.epoch, runner.gaps_ahead = runner.epoch + 1, True
            case Flush(steps):
                self._take(mark_held(orderer.flush()))
                self._follow(self._polls.close_all())
                for state in [state for state in self._table.held.values() if state.doubts]:
                    runner.stop_waiting(state, runner.now)
                if steps:
                    self._to_parts(control)
            case SetProfile():
                self._set_profile(control)
            case PossibleGap(_, str(stream)) | Mute(stream) | Reset(stream) | Retire(stream):
                self._follow(self._polls.close(stream))
                self._act(control, stream)
            case _:
                raise TypeError(f"expected an Event, not {type(control).__name__}")

    def _act(self, control: Control, stream: str) -> None:
        runner = self._runner
        find = self._table.find if type(control) is PossibleGap else self._table.held.get
        if (state := find(stream)) is None:
            return
        runner.flush(state)
        self._table.changed[state.slot] = True
        match control:
            case PossibleGap(missed):
                self._to_parts(control, state.sent)
                if missed:
                    runner.doubt_times(state)
            case Mute(_, until):
                state.muted_until, self._next_unmuting = until, -math.inf
                runner.emptied.add(stream)
            case Reset():
                order = state.order
                runner.start_again(state, runner.now)
                state.order = order
                runner.reschedule(state)
                if state.profile:
                    self._to_parts(SetProfile(state.profile, stream))
            case Retire():
                runner.start_again(state, runner.now)
                self._orderer.forget(stream)
                self._table.drop(state)

    def _to_parts(self, control: Control, parts: Iterable[str] | None = None) -> None:
        self._runner.flush()
        self._runner.announce_parts(self._bank.control(control, parts))

    def _set_profile(self, control: SetProfile) -> None:
        profile, stream = control.profile, control.stream
        if refusal := self.refusal(Event(stream or "", None, profile=profile)):
            self._runner.notices.append(refusal)
            return
        self._follow(self._polls.close_all() if stream is None else self._polls.close(stream))
        if stream is not None and (profile or self._table.find(stream)):
            state = self._runner.state_for(stream)
            state.profile, self._table.changed[state.slot] = profile, True
        self._to_parts(control)

    def _advance(self, control: TimePasses) -> None:
        runner, now = self._runner, control.now
        runner.now = now if runner.now is None else max(runner.now, now)
        self._expect(now)
        self._overdue_as_of = now - runner.downtime
        runner.flush()
        for state in self._table.held.values() if self._deadlines_moved else ():
            runner.reschedule(state)
        self._deadlines_moved = False
        # An idle run ends first, or its parts would go on to alarm for the time after its end.
        self._meet_deadlines(self._deadlines_at_once)
        runner.announce_deadlines(self._bank.control(control))
        if now >= self._next_unmuting:
            self._next_unmuting = math.inf
            for state in self._table.held.values():
                if state.muted_until is not None and state.muted_until > now:
                    self._next_unmuting = min(self._next_unmuting, state.muted_until)
                elif state.muted_until is not None:
                    state.muted_until = None
                    self._table.changed[state.slot] = True
                    runner.emptied.add(state.stream)

    def _meet_deadlines(self, most: int | None, extra: int = 0) -> None:
        """Of so many machines, and the `extra` ones. The end of a run counts once for each part."""
        now, left = self._overdue_as_of, math.inf if most is None else most
        for at, state in enumerate(self._table.overdue(now, most and most + extra)):
            was_running = state.order
            self._runner.meet_deadlines(state, now)
            if at >= extra:
                left -= len(self.parts) if was_running and not state.order else 1
            if left <= 0:
                break
        if not self._table.has_overdue(now):
            # Events that were held back may yet set earlier deadlines. No commit must meet those, but only an input.
            self._overdue_as_of = -math.inf

    def _expect(self, now: float) -> None:
        for stream in self.monitor.silence.expected if self._expecting else ():
            state = self._runner.state_for(stream)
            if stream not in self.streams or state.quiet is None:
                state.quiet = self._runner.watched(now)
            self._table.hold(state)
            self._runner.reschedule(state)
        self._expecting = False
