"""When time alone next raises an alarm of a machine, ends its run, or makes it expire."""

import math
from collections.abc import Iterable

from monitor.engine.breaks import with_breaks
from monitor.engine.parts.plan import Plan
from monitor.engine.parts.state import InRecord, MachineState
from monitor.model.results import alarm_key


class MachineDeadlines:
    """Deadlines are on the watched clock."""

    downtime, resumed = InRecord[float](), InRecord[float]()

    def __init__(self, plan: Plan, expire_after: float) -> None:
        self.record, self._checks, machine = plan.record, plan.check_list, plan.machine
        self.limit, self._idle, self._expire_after = machine.silence.limit, machine.runs.idle, expire_after
        self.record["soonest"] = min(self.limit, self._idle, expire_after)
        self._calendar = machine.calendar
        self.expected = frozenset(machine.silence.expected)
        # A part's own engine times its silence, but only from its first event. By the key of the alarm.
        self.awaited = {
            alarm_key("silence", name, None): (name, own.silence.limit)
            for name, own in machine.modelled.items()
            if own.silence.limit < math.inf
        }
        self.awaited_keys = {name: key for key, (name, _) in self.awaited.items()}

    @property
    def can_alarm(self) -> bool:
        """Whether time alone can raise an alarm or end a run."""
        return min(self.limit, self._idle) < math.inf or bool(self._checks or self.awaited)

    def is_silent(self, state: MachineState, watched: float | None) -> bool:
        quiet, watching = state.quiet, bool(state.order) or state.stream in self.expected
        return watching and (watched is None or quiet is None or watched > self._silent_at(state, quiet))

    def has_ended(self, state: MachineState, time: float | None) -> bool:
        """Whether its run had been idle for too long by that time, which is not on the watched clock."""
        return time is not None and (quiet := state.quiet) is not None and time - self.downtime > quiet + self._idle

    def next(self, state: MachineState) -> tuple[float, str, bool]:
        """With its name or the key of its alarm, and whether it is for a reading to be judged again."""
        deadlines = [(due, key, False) for key, due in state.timers.items()]
        if self._checks:
            dues = state.section("watches")["due"].tolist()
            deadlines += [(due, own.key, True) for due, own in zip(dues, self._checks, strict=True) if due < math.inf]
        if (quiet := state.quiet) is not None:
            running = bool(state.order)
            watching = running or state.stream in self.expected
            if running:
                deadlines.append((quiet + self._idle, "idle", False))
            if watching and "silence" not in state.active:
                deadlines.append((self._silent_at(state, quiet), "silence", False))
            if not state.active and not (watching and self.limit < math.inf):
                deadlines.append((quiet + self._expire_after, "expiry", False))
        return min(deadlines, default=(math.inf, "", False))

    def await_parts(self, state: MachineState, parts: Iterable[str], watched: float | None) -> None:
        """From then, if they have had no event yet."""
        if watched is None or not self.awaited or not state.order:
            return
        sent = state.sent
        for part in parts:
            if (key := self.awaited_keys.get(part)) and part not in sent and key not in state.active:
                wait = self._working(self.awaited[key][1], watched, watched + self.downtime)
                if wait < math.inf:
                    state.timers[key] = watched + wait
        state.update_row()

    def _silent_at(self, state: MachineState, quiet: float) -> float:
        return quiet + self._working(self.limit, quiet, state.record["last_seen"].item())

    def _working(self, seconds: float, quiet: float, seen: float) -> float:
        calendar = self._calendar
        return with_breaks(calendar, seconds, quiet, seen, self.downtime, self.resumed) if calendar else seconds
