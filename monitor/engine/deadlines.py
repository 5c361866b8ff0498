"""What happens to a stream that says nothing: it alarms, its run ends, or it expires."""

import math
from functools import cached_property
from typing import Literal

import numpy as np

from monitor.engine.breaks import with_breaks
from monitor.engine.row import has_alarm
from monitor.engine.table import StreamTable
from monitor.engine.timing.stuck import stuck_due
from monitor.engine.totals import behind_loss
from monitor.filter.joint import log_masses, over_links
from monitor.model.arrays import Floats, Ints
from monitor.model.timing import STUCK

Deadline = Literal["silence", "stuck", "idle", "expiry"]

_PLAUSIBLE = 0.05  # the share of the belief that may be in states with a longer limit than the one applied
_MOST_BELIEFS = 2048
_LOST_IN_A_ROW, _USUAL_STEP = 2, 0.01


class Deadlines:
    """Times are on the watched clock. The event loop only compares an event's time with the row's `due`."""

    def __init__(self, table: StreamTable, expire_after: float) -> None:
        monitor = table.monitor
        self._table = table
        self._expire_after = expire_after
        self.expected = frozenset(monitor.silence.expected)
        self._limits = [h.model.vector(h.model.silence, monitor.silence.limit) for h in monitor.hypotheses]
        self._by_state = any(h.model.silence for h in monitor.hypotheses)
        self._shortest = min(float(limits.min()) for limits in self._limits)
        self._soonest_stuck = monitor.timing.grace if monitor.timed and STUCK in monitor.timing.alarms else math.inf
        self.alarming = min(self._shortest, monitor.runs.idle, self._soonest_stuck) < math.inf
        self.soonest = table.context["soonest"] = min(
            self._shortest, monitor.silence.limit, monitor.runs.idle, expire_after
        )
        self._next_scan = -math.inf
        self._limit_of_belief: dict[int, float] = {}  # by its hash
        self.listening_since = -math.inf  # in real time: every outage had ended by then

    def overdue(self, now: float) -> Ints:
        """The slots to look at, in the order of their deadlines."""
        if now <= self._next_scan:
            return np.zeros(0, np.int64)
        due = self._table.rows["due"][: len(self._table.names)].copy()
        slots = np.flatnonzero(due < now)
        self._next_scan = due.min(initial=math.inf)
        return slots[np.argsort(due[slots], kind="stable")]

    def expect(self, quiet_since: float) -> None:
        """Some stream's silence began at this time, so a scan may be needed sooner."""
        self._next_scan = min(self._next_scan, quiet_since + min(self.soonest, self._soonest_stuck))

    def resume(self, away_since: float, now: float) -> None:
        """A deadline that lies beyond a break is put off only by the working hours of an outage."""
        self.listening_since = now
        calendar = self._table.monitor.calendar
        if calendar and (idle := now - away_since - calendar.between(away_since, now)) > 0:
            self._table.rows["due"] -= idle
            self._next_scan = -math.inf

    def start(self, slot: int, now: float) -> None:
        row = self._table.rows[slot]
        row["quiet"], row["due"] = now, math.inf if math.isnan(now) else now + self.soonest
        self._table.changed[slot] = True
        self.expect(now)

    def next(self, slot: int) -> tuple[float, Deadline]:
        """The stream's next deadline, which also becomes its `due`."""
        table, columns = self._table, self._table.columns
        quiet, limit = columns["quiet"].item(slot), self.limit(slot)
        wait = table.monitor.runs.idle if columns["events"].item(slot) else math.inf
        deadline: Deadline = "idle"
        if not columns["silent"].item(slot) and (silence := self.with_breaks(slot, limit)) < wait:
            wait, deadline = silence, "silence"
        if self._soonest_stuck < math.inf and (stuck := stuck_due(table.rows[slot]) - quiet) < wait:
            wait, deadline = stuck, "stuck"
        expires = limit == math.inf and self._expire_after < wait
        if expires and not has_alarm(table.rows[slot]) and table.name(slot) not in self.expected:
            wait, deadline = self._expire_after, "expiry"
        columns["due"][slot] = due = math.inf if math.isnan(quiet) else quiet + wait
        return due, deadline

    def with_breaks(self, slot: int, seconds: float) -> float:
        """How long the stream's silence must last to hold so many seconds of work, all of them watched."""
        if not (calendar := self._table.monitor.calendar):
            return seconds
        row = self._table.rows[slot]
        times = float(row["quiet"]), float(row["last_seen"]), float(self._table.context["downtime"])
        return with_breaks(calendar, seconds, *times, self.listening_since)

    def limit(self, slot: int) -> float:
        """The shortest limit that covers nearly all of the belief: a stream that may be resting gets the benefit."""
        table = self._table
        if not self._by_state or not table.rows["events"][slot]:
            return table.monitor.silence.limit
        row = table.rows[slot]
        # One alarm asks three times, and the answer costs as much as all the rest of it.
        lossy = table.monitor.infers_loss and bool(behind_loss(table.rows[slot : slot + 1])[0])
        belief = hash((row["values"].tobytes(), row["masses"].tobytes(), bool(row["in_logs"]), lossy))
        if belief not in self._limit_of_belief:
            if len(self._limit_of_belief) >= _MOST_BELIEFS:
                self._limit_of_belief.clear()
            self._limit_of_belief[belief] = self._limit_by_state(slot, self._with_losses if lossy else self._limits)
        return self._limit_of_belief[belief]

    @cached_property
    def _with_losses(self) -> list[Floats]:
        """Each state's limit, and those of the states that lost events may have led to."""
        found = []
        for hypothesis, own in zip(self._table.monitor.hypotheses, self._limits, strict=True):
            steps, limits = hypothesis.model.steps, own
            usual = steps.marginal >= _USUAL_STEP
            for _ in range(_LOST_IN_A_ROW):
                onward = np.zeros(len(own))
                np.maximum.at(onward, steps.source[usual], limits[steps.target[usual]])
                limits = own + onward
            found.append(limits)
        return found

    def _limit_by_state(self, slot: int, by_state: list[Floats]) -> float:
        table = self._table
        row, models = table.rows[slot], len(self._limits)
        logs = over_links(log_masses(row["masses"]), len(table.monitor.names))[:models]
        logs += table.joint.blocks["log_prior"][:models] * math.log(2)
        beliefs = [
            (h, states)
            for h in range(models)
            if logs[h] > -math.inf and (states := table.joint.distribution(row, h)) is not None
        ]
        if not beliefs:
            return max(float(limits.max()) for limits in by_state)
        weights = np.concatenate([states * math.exp(logs[h] - logs.max()) for h, states in beliefs])
        limits = np.concatenate([by_state[h] for h, _ in beliefs])
        order = np.argsort(limits)
        covered = np.cumsum(weights[order])
        return float(limits[order[np.searchsorted(covered, (1 - _PLAUSIBLE) * covered[-1])]])
