"""Runs batches through the compiled loop, and deals with what it stops for: runs, gaps, deadlines and alarms."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from monitor.engine.parts.alarms import Change, MachineAlarms
from monitor.engine.parts.bank import PartBank, PartCaches, PartChange
from monitor.engine.parts.deadlines import MachineDeadlines
from monitor.engine.parts.excuses import answered, end_doubt, is_held_back
from monitor.engine.parts.message_loop import ARRIVED, BACKLOG_SECONDS, ENDED, HEARD, READ, UNBEGUN, follow_messages
from monitor.engine.parts.messages import MachineMessages
from monitor.engine.parts.plan import Check, Plan
from monitor.engine.parts.ranges import Finding, Moment, RangeJudge
from monitor.engine.parts.records import NONE
from monitor.engine.parts.results import machine_result, own_fields
from monitor.engine.parts.state import InRecord, MachineState, Stray
from monitor.engine.parts.table import MachineTable
from monitor.engine.parts.values import ValueReader
from monitor.engine.row import known
from monitor.model.arrays import Bools, Floats
from monitor.model.events import Event, Gap
from monitor.model.inputs import Retire
from monitor.model.machine import OUT_OF_RANGE, Machine
from monitor.model.monitor import SILENCE
from monitor.model.results import Alarm, AlarmChange, Notice, Reason, Result, RunEnded
from monitor.wording import duration

_MOST_SHARE = 0.99  # a lost message may always have held no change
_UNREAD: Any = None


class MachineRunner:
    """The watched clock stands still while nobody listens, as a plain engine's does."""

    now, downtime, resumed = InRecord[float | None](), InRecord[float](), InRecord[float]()
    epoch, position, observations = InRecord[int](), InRecord[int](), InRecord[int]()
    gaps_ahead = False

    def __init__(self, machine: Machine, caches: PartCaches, max_streams: int, expire_after: float) -> None:
        self.machine, self.plan = machine, Plan(machine)
        self.record, self.reader = self.plan.record, ValueReader(self.plan)
        self.notices: list[Notice] = []
        self.bank = PartBank(self.plan, self.reader, caches)
        self.table = MachineTable(self.plan, max_streams, self.notices, self._dropped)
        self.deadlines = MachineDeadlines(self.plan, expire_after)
        self._judge = RangeJudge(self.plan, self.bank.state_of)
        self._alarms = MachineAlarms(machine)
        self.emptied: set[str] = set()  # their runs have ended, and another may yet begin in this batch
        self.gone: list[str] = []
        self.turned_away: list[str] = []  # streams whose message gave them no row
        self.runs_begun = 0
        self._found: dict[MachineState, list[tuple[Finding, float]]] = {}  # readings' alarms that wait for `flush`
        self._all_timed = False  # of the batch's messages
        # The alarm changes that have a place among the notices, and wait for their parts' results.
        self._unread: list[tuple[int, tuple[Change, Alarm, float | None], dict[str, Any], Mapping[str, Result]]] = []
        self._has_hours = any(expected.working for part in machine.parts for expected in part.ranges)

    def watched(self, time: float | None) -> float | None:
        return None if time is None else time - self.downtime

    def result(self, state: MachineState) -> Result:
        return machine_result(self.machine, own_fields(state), self.bank.results(state.stream))

    def state_for(self, stream: str) -> MachineState:
        if (state := self.table.find(stream)) is None:
            state = self.table.add(stream)
            state.epoch, state.quiet = self.epoch, self.watched(self.now)
            self.reader.place(state, {})
            self.table.rest(state)
            self.reschedule(state)
        return state

    def follow(self, messages: MachineMessages, gaps: Mapping[int, Gap]) -> None:
        """`gaps` is by the place of an empty message, which has the time at which the gap came to light."""
        if not len(rows := messages.rows):
            return
        table, (entries, rejected) = self.table, self.reader.read(messages)
        self.notices += rejected
        if self._has_hours:
            rows["resting"] = self._resting(np.where(np.isnan(rows["occurred"]), rows["time"], rows["occurred"]))
        self._all_timed = not np.isnan(rows["time"]).any()
        self.bank.begin_batch(messages, entries)
        table.arriving, slots, at, done = entries.raw, table.slots_of(messages.streams), 0, UNBEGUN
        while True:
            at, done = follow_messages(
                self.plan.records, table.data, table.changed, table.due, slots, rows, entries.records, at, done
            )
            if at == len(rows):
                break
            stream = rows["stream"].item(at)
            if done == ARRIVED:
                if state := self._admit(messages, at, gaps.get(at)):
                    slots[stream] = state.slot
                elif rows["numbered"].item(at):
                    self.turned_away.append(messages.streams[stream])
            elif state := table.states[slots[stream]]:
                self._after_step(done, state, messages, at)
            if state is None or done == ENDED:
                at, done = at + 1, UNBEGUN
        self.flush()
        table.keep_values(slots[slots != NONE])
        table.end_batch()
        self.bank.end_batch()

    def doubt_times(self, state: MachineState) -> None:
        """Messages may have been missed, so any state may have ended and begun again, and at any moment."""
        state.section("clocks")["seen"], state.section("sendings")["missed"] = False, True

    def flush(self, state: MachineState | None = None) -> None:
        """Applies the parts' events. Their alarms may be postponed, but not that machine's."""
        self.announce_parts(self.bank.take_changes(state.stream if state else None))
        found, self._found = self._found, {}
        for machine, findings in found.items():
            for finding, time in findings:
                self._announce_reading(machine, finding, time)
            machine.update_row()
            self.reschedule(machine)

    def announce_deadlines(self, changes: Iterable[PartChange]) -> None:
        """In a storm, a run that has been idle may still await its end. Its parts raise nothing for the time since."""
        for change in changes:
            state = self.table.held.get(change.notice.result.stream)
            if state and not self.deadlines.has_ended(state, change.notice.time):
                self.announce_parts([change])

    def announce_parts(self, changes: Iterable[PartChange]) -> None:
        for part, notice, events, seen in changes:
            if (state := self.table.held.get(notice.result.stream)) is None:
                continue
            alarm = self._alarms.from_part(state, part, notice.alarm, state.events if events is None else events)
            if recorded := self._alarms.record(state, notice.change, alarm, notice.time):
                # The other parts, and the values, may be further on by now.
                fields = own_fields(state, with_signals=False)
                fields |= {} if events is None else {"events": events, "last_seen": seen}
                result = machine_result(self.machine, fields, {part: notice.result})
                self.notices.append(AlarmChange(notice.change, recorded, notice.time, result))

    def announce(self, state: MachineState, how: Change, alarm: Alarm, time: float | None) -> None:
        """`settle` completes the notice, since many machines' parts are read for little more than one's."""
        if self.bank.may_have_changes(state.stream):
            self.flush(state)
        if recorded := self._alarms.record(state, how, alarm, time):
            parts = self.bank.want_results(state.stream)
            self._unread.append((len(self.notices), (how, recorded, time), own_fields(state), parts))
            self.notices.append(_UNREAD)

    def end_run(self, state: MachineState, end: Event) -> None:
        """For all parts at once."""
        state.between_runs = self.table.changed[state.slot] = True
        if not state.order:
            return
        self.stop_waiting(state, end.time)
        self.flush(state)
        changes, verdicts = self.bank.end_run(end._replace(input=None, end=True))
        self.announce_parts(changes)
        verdict = machine_result(self.machine, own_fields(state) | {"ended": True}, verdicts)
        self.notices.append(RunEnded(verdict))
        self._close(state, end.time, verdict)
        self.reschedule(state)

    def stop_waiting(self, state: MachineState, time: float | None) -> None:
        """Raises the alarms that were held back for word of a signal, since none will come."""
        for key, held in list(state.doubts.items()):
            state.strays[key], finding = Stray(True, held.began), end_doubt(state, key)
            state.section("watches")["straying"][finding.check.number] = True
            if key not in state.active:
                self._announce_reading(state, finding, time)

    def start_again(self, state: MachineState, time: float | None) -> None:
        """Without a verdict."""
        self.flush(state)
        self._close(state, time, self.result(state))
        self.bank.control(Retire(state.stream), [part for part, _ in self.bank.holding(state.stream)])

    def settle(self) -> None:
        """Ends a batch. Machines with no open run come to rest, unless they are expected or muted."""
        self.flush()
        self.bank.read_wanted()
        for at, change, fields, parts in self._unread:
            self.notices[at] = AlarmChange(*change, machine_result(self.machine, fields, parts))
        self._unread.clear()
        for stream in sorted(self.emptied):
            state = self.table.held.get(stream)
            if state and not state.order and stream not in self.deadlines.expected and state.muted_until is None:
                self.table.rest(state)
        self.emptied.clear()
        self.table.make_room()
        self.table.end_batch()

    def meet_deadlines(self, state: MachineState, watched: float) -> None:
        """Acts on each of the machine's deadlines that has passed, as of the moment that it did."""
        if state in self._found or state.stream in self.bank.postponed:  # its deadlines depend on its alarms
            self.flush(state)
        while watched > (deadline := self.deadlines.next(state))[0]:
            due, what, is_reading = deadline
            time = due + self.downtime
            self.table.changed[state.slot] = True
            if is_reading:
                check = self.plan.checks[what]
                self._go_to(state.section("watches")["clock"].item(check.number), due)
                self._judge_again(state, check)
            elif what in state.doubts:
                self._go_to(state.doubts[what].until, due)
                self._raise_after_all(state, end_doubt(state, what))
            elif what == "silence":
                self._raise_silence(state, None, self.deadlines.limit, time)
            elif what == "idle":
                self.end_run(state, Event(state.stream, None, time=time))
            elif what == "expiry":
                self.flush(state)
                if not state.active:
                    self.table.drop(state)
                    return
            else:
                del state.timers[what]
                self._raise_silence(state, *self.deadlines.awaited[what], time)
        self.table.due[state.slot] = deadline[0]

    def reschedule(self, state: MachineState) -> None:
        self.table.due[state.slot] = self.deadlines.next(state)[0]

    @property
    def _moment(self) -> Moment:
        return Moment(known(self.record["clock"].item()), known(self.record["watched"].item()))

    def _go_to(self, clock: float, watched: float) -> None:
        """Makes the moment that of a timer."""
        record, resting = self.record, self._has_hours and self._resting(np.array([clock])).item()
        record["clock"], record["watched"], record["exact"], record["resting"] = clock, watched, True, resting

    def _resting(self, times: Floats) -> Bools:
        assert self.machine.calendar
        return ~(self.machine.calendar.same_period(times, times) | np.isnan(times))

    def _admit(self, messages: MachineMessages, at: int, gap: Gap | None) -> MachineState | None:
        """Meets the deadlines that passed before a message. Returns its machine, if there is more to do."""
        row, table = messages.rows[at], self.table
        stream, watched = messages.streams[row["stream"]], row["time"].item() - self.downtime
        state = table.find(stream)  # whether or not it has come to rest since its run ended
        if gap:
            if state:
                self._miss(state, gap, at)
            return None
        if self.record["sent_count"] + self.record["most_sent"] > len(self.plan.tables["sent"]):
            self.bank.collect()
        if state and watched > table.due[state.slot]:
            self.meet_deadlines(state, watched)
        state = table.held.get(stream)
        if row["plain"] == NONE and row["entries"]["start"] == row["entries"]["stop"]:
            if row["end"] and state:
                self.end_run(state, messages.envelope(at))
            return None
        return state or (self.state_for(stream) if row["unheard"] or table.has_room(stream) else None)

    def _miss(self, state: MachineState, gap: Gap, at: int) -> None:
        """Each part is taken to have lost its usual share of the messages."""
        self.table.changed[state.slot] = True
        self.doubt_times(state)
        self.flush(state)
        if gap.missing is not None:
            state.missing = min(state.missing + round(min(gap.missing * gap.share, 2**40)), 2**62)
        for part, count in state.sent.items():
            share = gap.share * min(count / state.messages, _MOST_SHARE)
            self.bank.send_gap(part, gap._replace(share=share), at, state.events)

    def _after_step(self, step: int, state: MachineState, messages: MachineMessages, at: int) -> None:
        time = known(messages.rows["time"].item(at))
        if step == ENDED:
            self.end_run(state, messages.envelope(at))
        elif step == READ:
            if self.record["begins"]:
                self.end_run(state, messages.envelope(at))
            if not messages.rows["unheard"][at]:
                self._welcome(state, time, numbered=messages.rows["numbered"].item(at))
            self._lose_places(state, at)
        elif step == HEARD:
            self._tell_parts(state, time, at)
        else:
            for finding in list(answered(state)):
                self._raise_after_all(state, finding)
            for number, reported in self.plan.tables["queue"][: self.record["queue_count"]].tolist():
                if found := self._find(state, self.plan.check_list[number], reported):
                    self._announce_with_parts(state, found)
            if state in self._found:
                state.record["first_timer"] = -np.inf  # so that the loop stops before its next message

    def _welcome(self, state: MachineState, time: float | None, *, numbered: bool) -> None:
        """For a machine that was silent, had no run, or was last heard before an interruption."""
        if silence := state.active.get("silence"):
            self.announce(state, "cleared", silence, time)
        if not state.order:
            self.table.hold(state)
            state.order = self.position + 1
            self.runs_begun += 1
            self.deadlines.await_parts(state, self.plan.part_names, self.watched(time))
            # Where runs follow each other on one stream, the first may have been joined halfway.
            runs = self.machine.runs
            joined = runs.begin_on or runs.end_on or self.resumed > (time or 0) - BACKLOG_SECONDS
            self._judge.begin_run(state, self.record["begins"] or state.between_runs or not joined)
        if state.epoch != self.epoch or self.gaps_ahead:
            state.epoch = self.epoch - self.gaps_ahead  # and then before its next message too
            if not numbered:
                self.doubt_times(state)

    def _lose_places(self, state: MachineState, at: int) -> None:
        """For the parts of the signals that were found at a level, or lost, with nobody seeing how they got there."""
        if not (sent := state.sent) and not self.deadlines.awaited:
            return
        moves = self.plan.tables["moves"][: self.record["move_count"]]
        jumped = [self.plan.signal_names[signal] for signal in moves["signal"][moves["symbol"] == NONE].tolist()]
        parts = dict.fromkeys(part for name in jumped for part in self.plan.parts_with(name))
        for part in (part for part in parts if part in sent):
            self.bank.send_gap(part, Gap(state.stream, None), at, state.events)
        self.deadlines.await_parts(state, parts, self._moment.watched)  # a first value may have been a change

    def _tell_parts(self, state: MachineState, time: float | None, at: int) -> None:
        """Before they get the message's events."""
        shares, places = state.section("shares"), self.plan.places["shares"]
        for part in self.plan.stamped("unseen"):
            # A signal went away and came back, so the part has not stood still since its last event.
            shares["late"][places[part]] = shares["adrift"][places[part]] = True
            if time is not None:
                self.bank.moved_unseen(part, state.stream, time)
        for part in self.plan.stamped("touched"):
            # It heard of neither change. Until now it has kept its place, by which it could be found stuck.
            if shares["adrift"][places[part]] and part in state.sent:
                self.bank.send_gap(part, Gap(state.stream, None), at, state.events)
            shares["adrift"][places[part]] = False
        for key in map(self.deadlines.awaited_keys.__getitem__, self.plan.stamped("woken")):
            state.timers.pop(key, None)
            state.update_row()
            if key in state.active:
                self.announce(state, "cleared", state.active[key], time)

    def _raise_silence(self, state: MachineState, part: str | None, limit: float, time: float) -> None:
        reason = Reason(f"Nothing came for {duration(limit)}, which is the limit.", "silence", limit, limit)
        alarm = self._alarms.new(state, ("silence", SILENCE), reason, (time, None if part else state.last_seen), part)
        self.announce(state, "raised", alarm, time)

    def _find(self, state: MachineState, check: Check, reported: bool) -> Finding | None:
        finding = self._judge.judge(state, check, now := self._moment, reported)
        return None if finding is None or is_held_back(state, finding, now) else finding

    def _judge_again(self, state: MachineState, check: Check) -> None:
        if finding := self._find(state, check, False):
            self._announce_reading(state, finding)

    def _announce_with_parts(self, state: MachineState, finding: Finding) -> None:
        """It follows the machine's events, which are dear to apply for one machine at a time."""
        if self._all_timed and (state in self._found or self.bank.may_have_changes(state.stream)):
            self._found.setdefault(state, []).append((finding, self.record["watched"].item() + self.downtime))
        else:
            self._announce_reading(state, finding)

    def _raise_after_all(self, state: MachineState, finding: Finding) -> None:
        """The reading may be back in its range by now, in which case the alarm is held as any other."""
        if (key := finding.check.key) not in state.active:
            state.strays[key] = Stray(True, finding.began)
            self._announce_reading(state, finding)
            self._judge_again(state, finding.check)

    def _announce_reading(self, state: MachineState, finding: Finding, time: float | None = None) -> None:
        """At that time, or else at the moment that the plan holds."""
        check, reason, began = finding
        time = known(self.record["watched"].item() + self.downtime) if time is None else time
        if reason is None:
            self.announce(state, "cleared", state.active[check.key], time)
            return
        alarm = self._alarms.new(state, ("reading", OUT_OF_RANGE), reason, (time, began), check.part, check.name)
        self.announce(state, "raised", alarm, time)

    def _close(self, state: MachineState, time: float | None, result: Result) -> None:
        closed = replace(result, active=())
        self.notices += [AlarmChange("closed", alarm, time, closed) for alarm in state.standing]
        state.end_run()
        state.quiet = state.quiet if time is None else self.watched(time)
        self.emptied.add(state.stream)

    def _dropped(self, state: MachineState) -> None:
        self.gone.append(state.stream)
        if state.order or any(self.bank.holding(state.stream)):  # a profile that was chosen for it keeps a part's row
            self.flush()
            self.bank.control(Retire(state.stream), [part for part, _ in self.bank.holding(state.stream)])
