"""Runs batches through the event loop, and deals with what it stops for: gaps, deadlines, alarms and runs' ends."""

import math

import numpy as np

from monitor.engine.alarms import AlarmTracker
from monitor.engine.batch import NO_TIME, Batch, RareEvent
from monitor.engine.codes import DELAYED, SEQUENCED
from monitor.engine.deadlines import Deadlines
from monitor.engine.ended_runs import EndedRuns
from monitor.engine.event_loop import ALARMS_CHANGED, APPLIED, NEEDS_PREPARING, RUN_ENDED, UNPREPARED, apply_events
from monitor.engine.late_start import LateStartTracker
from monitor.engine.leftovers import Leftovers
from monitor.engine.rare_events import RareEventHandler
from monitor.engine.reading import read_columns, read_result
from monitor.engine.row import has_alarm, known
from monitor.engine.run_link import RunLink
from monitor.engine.table import Annotations, StreamTable
from monitor.engine.timing.calendar import mark_breaks
from monitor.engine.timing.stuck import count_from, meet_stuck_deadline
from monitor.engine.totals import TotalsJudge
from monitor.engine.unmarked_gaps import follows_a_gap, one_at_a_time
from monitor.filter.operators import END
from monitor.model.results import AllRemoved, Notice, RunEnded, RunsEnded

_INSTANT = 1e-3


class BatchRunner:
    def __init__(self, table: StreamTable, expire_after: float, leftovers: Leftovers) -> None:
        self.table = table
        self._leftovers = leftovers
        self.notices: list[Notice] = []
        self.deadlines = Deadlines(table, expire_after)
        self.alarms = AlarmTracker(table, self.deadlines, self.notices)
        self.now: float | None = None  # the latest time that anything has told of
        self.removed: set[str] | None = None  # since changes were last taken; None until someone takes them
        self.removals = 0
        self.gaps_ahead = False
        self.deadlines_at_once: int | None = None  # the rest wait for `catch_up`
        self.overdue = np.zeros(0, np.int64)  # their slots
        self._added = 0  # streams, since the last `catch_up`
        self._overdue_as_of = (-math.inf, 0.0)  # the watched time, and the downtime until then
        self._emptied: set[int] = set()
        self._quiet: dict[int, float] = {}  # when those were last heard, which their rows no longer say
        self._next_unmuting = -math.inf  # no mute ends before this
        self._expecting = bool(self.deadlines.expected)
        uniform = not (self.deadlines.expected or table.monitor.timing.paces)
        self._ended = EndedRuns(table.context, table.fresh, uniform=uniform)
        novelty = table.monitor.novelty
        self.link = RunLink(table, novelty) if novelty and table.monitor.infers_loss else None
        self._totals = self.link or (TotalsJudge(table, novelty) if novelty and novelty.known_totals else None)
        self._late_starts = LateStartTracker(table, novelty.late_start) if novelty and novelty.late_start else None
        self._end = len(table.monitor.alphabet) + END
        self._rare = RareEventHandler(table)

    @property
    def watched_now(self) -> float:
        return math.nan if self.now is None else self._watched(self.now)

    def slot_for(self, stream: str) -> int:
        slot = self.table.slots.get(stream)
        if slot is None:
            slot = self.table.add(stream)
            self._added += 1
            self._quiet[slot] = self._leftovers.take(stream)
            self._emptied.add(slot)
            if self._late_starts:
                self._late_starts.note_new_row(slot, self.now)
        return slot

    def add_all(self, streams: list[str]) -> list[int]:
        """As `slot_for` does for each. The names are new, and all different."""
        slots = self.table.add_all(streams)
        self._added += len(slots)
        self._emptied.update(slots)
        if self._leftovers:
            self._quiet.update(zip(slots, map(self._leftovers.take, streams), strict=True))
        if self._late_starts:
            for slot in slots:
                self._late_starts.note_new_row(slot, self.now)
        return slots

    def run(self, batch: Batch) -> None:
        context = self.table.context
        earliest = float(np.fmin.reduce(batch.received, initial=math.inf))
        latest = float(np.fmax.reduce(batch.received, initial=-math.inf))
        if earliest <= latest:
            self._note_listening(earliest)
            self.deadlines.expect(self._watched(earliest))
            self.now = latest if self.now is None else max(self.now, latest)
        if (calendar := self.table.monitor.calendar) and self.table.monitor.timed:
            batch = mark_breaks(self.table, calendar, batch)
        observed = context["observed"]
        self._run(one_at_a_time(batch) if self.gaps_ahead else batch, UNPREPARED)
        self.table.cache.lookups += int(context["observed"] - observed)
        context["position"] += len(batch.slots)
        self.free_unused_rows()

    def advance(self, now: float) -> None:
        if self.gaps_ahead:
            self.interrupt_all(missed=True)
        self._note_listening(now)
        self.now = now if self.now is None else max(self.now, now)
        if not len(self.overdue):
            self.overdue = self.deadlines.overdue(self._watched(now))
            self._overdue_as_of = self._watched(now), float(self.table.context["downtime"])
            self.catch_up(self.deadlines_at_once)
        if now >= self._next_unmuting:
            self._end_mutes(now)
        self.free_unused_rows()

    def advance_one(self, slot: int, now: float) -> None:
        self._meet_deadlines(slot, self._watched(now))
        self.alarms.announce_noted()
        self.free_unused_rows()

    def catch_up(self, most: int | None) -> None:
        """A row stays as it is until its deadlines are met, so an alarm raised late is as it would have been."""
        # One more for each new stream, or short runs could come faster than they end.
        slots = self.overdue[: None if most is None else most + self._added].tolist()
        self._added = 0
        self.alarms.catch_up(most and most // 4 + 1)  # they cost four times as much
        for slot in slots:
            self._meet_deadlines(slot, self._overdue_as_of[0])
        self.alarms.announce_noted()
        self.overdue = self.overdue[len(slots) :]
        self.free_unused_rows()

    def mute(self, slot: int, until: float | None) -> None:
        self.alarms.announce_if_postponed(slot)
        self.table.annotate(slot).muted_until = until
        self._next_unmuting = -math.inf

    def interrupt(self, slot: int) -> None:
        """As an outage does to every stream, so one with sequence numbers goes by those."""
        self.alarms.announce_if_postponed(slot)
        self.table.rows["epoch"][slot] = -1
        count_from(self.table.rows[slot], self.watched_now)
        self.table.changed[slot] = True

    def interrupt_all(self, missed: bool) -> None:
        missed, self.gaps_ahead = missed or self.gaps_ahead, False
        self.table.context["epoch"] += missed
        self.table.rules["breaks"] += 1
        if missed and self.now is not None:
            self.table.rules["missed_until"] = self.watched_now

    def resume(self, now: float) -> None:
        if self.now is not None:
            # A clock that was set back counts too, or every deadline would wait for it to catch up.
            self.table.context["downtime"] += now - self.now
            self.deadlines.resume(self.now, now)
        self.now = now
        self.table.rules["breaks"] += 1
        self.table.rules["networked"] = True

    def reset(self, slot: int) -> None:
        self.alarms.announce_if_postponed(slot)
        order = self.table.rows["order"][slot]
        self._start_again(slot, self.now)
        self.table.rows["order"][slot] = order
        if self.now is not None:
            self.deadlines.start(slot, self._watched(self.now))
        self._emptied.discard(slot)
        del self._quiet[slot]

    def retire(self, slot: int) -> None:
        self.alarms.announce_if_postponed(slot)
        self.alarms.close(slot, self.now)
        self._emptied.discard(slot)
        self._remove([slot])

    def review(self) -> None:
        """After a restore: clears the alarms that the configuration no longer has a reason for."""
        table = self.table
        self.deadlines.listening_since = -math.inf if self.now is None else self.now
        self.alarms.catch_up(None)
        for slot in [slot for slot, annotations in table.annotations.items() if annotations.active]:
            row = table.rows[slot]
            limit = self.deadlines.with_breaks(slot, self.deadlines.limit(slot))
            rested = self.now is not None and not self._watched(self.now) > row["quiet"] + limit
            kept = row["novel"] and bool(table.monitor.novelty), row["silent"] and not rested
            fault = table.annotations[slot].of_kind("fault")
            renamed = fault and row["suspect"] >= 0 and fault.name != table.monitor.names[row["suspect"]]
            timing = row["mistimed"] or table.annotations[slot].of_kind("timing")
            if renamed or timing or kept != (row["novel"], row["silent"]):
                row["novel"], row["silent"] = kept
                self.alarms.announce(slot, self.now)
        # Such as a stream that was expected, never spoke, and is expected no longer.
        for slot in np.flatnonzero(table.rows["order"][: len(table.names)] == 0).tolist():
            if table.name(slot) not in self.deadlines.expected and not table.rows["profile"][slot]:
                self._start_again(slot, self.now)
        self.free_unused_rows()

    def _run(self, batch: Batch, prepared: int, *, in_turn: bool = True) -> None:
        """What a deadline gives is not `in_turn` with other streams' events."""
        table, link = self.table, self.link if in_turn else None
        slots, codes, received, occurred, rare_events = batch
        joints, contexts, at = table.joint.records, table.contexts, 0
        codes = link.marked(codes) if link else codes
        while True:
            first = at
            if link:
                self._ended.stop_after(link.next_look)
            at, why = apply_events(
                joints, contexts, table.data, table.changed, slots, codes, received, occurred, at, prepared
            )
            if table.context["runs_ended"]:
                self._finish_runs(batch, in_turn)
            if why == APPLIED:
                return
            slot, time = slots.item(at), known(received.item(min(at, len(received) - 1)))
            if why == NEEDS_PREPARING:
                code = codes.item(at)
                prepared = self._prepare(slot, rare_events[-1 - code] if code < 0 else code, time, at)
                at += prepared == UNPREPARED
                prepared = link.marked(prepared) if link else prepared
            elif why == RUN_ENDED:
                if self._totals:
                    self._totals.judge(table.rows[slot : slot + 1], in_turn=in_turn)
                self._finish_run(slot, time)
                at, prepared = at + 1, UNPREPARED
            elif why == ALARMS_CHANGED:
                if link:
                    link.excuse_joining(slot)
                self.alarms.announce_or_postpone(slot, time)
                at, prepared = at + 1, UNPREPARED
            else:
                table.cache.load(why)
                prepared = prepared if at == first else UNPREPARED
            if link and (why == ALARMS_CHANGED or not link.next_look) and link.look():
                codes = link.marked(batch.codes)

    def _finish_runs(self, batch: Batch, in_turn: bool) -> None:
        """Those that the loop has set aside. A stream's annotations are still those of its finished run."""
        table, (data, positions) = self.table, self._ended.take()
        slots, rows = batch.slots[positions].tolist(), table.as_rows(data)
        if self._totals:
            self._totals.judge(rows, in_turn=in_turn)
        results, done = read_columns(table, data, slots), 0
        noted = np.fromiter(map(table.annotations.__contains__, slots), np.bool_, len(slots))
        for at in np.flatnonzero(noted | has_alarm(rows) | (results.standings["leader"] < 0)).tolist():
            if done < at:
                self.notices.append(RunsEnded(results[done:at]))
            # Alarms are explained from the table, so the row goes back there for a moment.
            slot, done = slots[at], at + 1
            next_run, table.data[slot] = table.data[slot].copy(), data[at]
            self._finish_run(slot, known(batch.received.item(min(positions[at], len(batch.received) - 1))))
            table.data[slot] = next_run
        if done < len(slots):
            self.notices.append(RunsEnded(results[done:]))
        self._emptied.update(slots)
        self._quiet.update(zip(slots, rows["quiet"].tolist(), strict=True))

    def _finish_run(self, slot: int, time: float | None) -> None:
        self.alarms.announce(slot, time)
        self.notices.append(RunEnded(read_result(self.table, slot)))
        self._start_again(slot, time)

    def _prepare(self, slot: int, event: int | RareEvent, time: float | None, at: int) -> int:
        """Prepares a stream for its next event. Returns its code, or UNPREPARED if there is no more to do."""
        table = self.table
        code, unknown_symbol, gap, usual = event if isinstance(event, RareEvent) else (event, None, None, True)
        row = table.rows[slot]
        self.alarms.announce_if_postponed(slot)
        if time is not None and self._watched(time) > row["due"]:
            # Then its lateness is not the machine's.
            if code & DELAYED or self.gaps_ahead or row["epoch"] != table.context["epoch"]:
                row["timer"]["due"] = np.maximum(row["timer"]["due"], self._watched(time) + _INSTANT)
            self._meet_deadlines(slot, self._watched(time))
            self.alarms.announce_noted()
        table.changed[slot] = True
        if not usual and unknown_symbol is None and gap is None:
            row["order"] = row["order"] or table.context["position"] + at + 1
            return UNPREPARED
        if row["silent"] and not gap:  # for a part, no event need follow a gap
            row["silent"] = False
            self.alarms.announce(slot, time)
        if self._late_starts:
            self._late_starts.settle(slot, None if gap else code, time)
        if row["unsure"] or (row["epoch"] != table.context["epoch"] and not code & SEQUENCED):
            self._rare.forget_state(slot)
        elif self.gaps_ahead and not code & SEQUENCED:
            if not gap and follows_a_gap(table, slot, code):
                self._rare.forget_state(slot)
            else:
                self._rare.doubt_counts(slot)
        row["epoch"] = table.context["epoch"]
        if gap:
            return self._rare.prepare_gap(slot, gap, code)
        return code if unknown_symbol is None else code | self._rare.note_unknown_symbol(slot, unknown_symbol)

    def _meet_deadlines(self, slot: int, watched: float) -> None:
        """Acts on each of the stream's deadlines that has passed, as of then. Alarms are only noted."""
        self.alarms.announce_if_postponed(slot)
        while True:
            due, deadline = self.deadlines.next(slot)
            if not watched > due:
                return
            waited = len(self.overdue) and due < self._overdue_as_of[0]
            time = due + (self._overdue_as_of[1] if waited else float(self.table.context["downtime"]))
            if slot in self.alarms.noted or deadline in ("idle", "expiry"):
                self.alarms.announce_noted()
            if deadline == "silence":
                self.table.columns["silent"][slot] = True
                self.alarms.note(slot, time)
            elif deadline == "stuck":
                if meet_stuck_deadline(self.table, slot):
                    self.alarms.note(slot, time)
            elif deadline == "idle":
                row = self.table.rows[slot]
                if row["unsure"] or row["epoch"] != self.table.context["epoch"]:
                    self._rare.forget_state(slot)  # its last events may have fallen into the gap
                end = self.link.ending(slot, self._end) if self.link else self._end
                self._run(Batch(np.array([slot]), np.array([end]), np.array([time]), NO_TIME, []), end, in_turn=False)
            else:
                self._start_again(slot, time)
                self.table.rows["profile"][slot] = 0

    def _start_again(self, slot: int, time: float | None) -> None:
        """The row stays until the batch is over, since later events in it may begin a new run there."""
        table = self.table
        self.alarms.close(slot, time)
        profile, annotations = table.rows["profile"][slot], table.annotations.get(slot)
        self._quiet[slot] = table.rows["quiet"].item(slot)
        table.clear(slot)
        table.rows["profile"][slot] = profile
        if annotations and annotations.muted_until is not None:
            table.annotate(slot).muted_until = annotations.muted_until
        if time is not None and table.name(slot) in self.deadlines.expected:
            self.deadlines.start(slot, self._watched(time))
        self._emptied.add(slot)

    def _end_mutes(self, now: float) -> None:
        table, self._next_unmuting = self.table, math.inf
        for slot, annotations in list(table.annotations.items()):
            if annotations.muted_until is not None and annotations.muted_until > now:
                self._next_unmuting = min(self._next_unmuting, annotations.muted_until)
            elif annotations.muted_until is not None:
                table.annotate(slot).muted_until = None
            if annotations == Annotations():  # the mute may be all that kept a finished run's row
                del table.annotations[slot]
                self._emptied.add(slot)

    def free_unused_rows(self) -> None:
        """Frees the rows in which no run has begun, unless they hold something that a user chose."""
        if not self._emptied:
            return
        table = self.table
        slots = np.array(sorted(self._emptied))
        self._emptied.clear()
        unused = slots[(table.rows["order"][slots] == 0) & (table.rows["profile"][slots] == 0)].tolist()
        noted, expected = table.annotations, self.deadlines.expected
        if unused := [slot for slot in unused if slot not in noted and table.names[slot] not in expected]:
            self._remove(unused)
        self._quiet.clear()

    def _remove(self, slots: list[int]) -> None:
        streams = self.table.remove(slots)
        for at in self._leftovers.among(streams):
            self._leftovers.add(streams[at], self._quiet.get(slots[at], math.nan))
        self.removals += len(slots)
        self.notices.append(AllRemoved(streams))
        if self.removed is not None:
            self.removed.update(streams)

    def _note_listening(self, now: float) -> None:
        if self._late_starts:
            self._late_starts.note_time(now)
        if self._expecting:
            self._expecting = False
            for stream in self.table.monitor.silence.expected:
                slot = self.slot_for(stream)
                if math.isnan(self.table.rows["quiet"][slot]):
                    self.deadlines.start(slot, self._watched(now))

    def _watched(self, time: float) -> float:
        return float(time - self.table.context["downtime"])
