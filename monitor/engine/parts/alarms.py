"""One list of alarms for a machine, from those of its parts, its readings and its own silence."""

from collections import Counter
from typing import Literal

from monitor.engine.parts.state import MachineState
from monitor.model.machine import Machine
from monitor.model.results import Alarm, AlarmKind, Explanation, Reason, alarm_key, incident_id
from monitor.model.signals import signal_of

Change = Literal["raised", "changed", "cleared", "closed"]

_MOST_RISEN = 100_000


class MachineAlarms:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._signals = {part.name: part.signals for part in machine.parts}
        self._divided = machine.is_divided
        self._risen: Counter[tuple[str, str, int]] = Counter()  # how many alarms rose in each place, at `_risen_at`
        self._risen_at: float | None = None

    def from_part(self, state: MachineState, part: str, alarm: Alarm, events: int) -> Alarm:
        """With its part and its signal named. `events` is the machine's count."""
        own, explanation = self._signals[part], alarm.explanation
        reason = explanation.reason
        blamed = [step.symbol for step in reason.steps]
        blamed += [explanation.surprising.symbol] if explanation.surprising else []
        signal = next((name for name in map(signal_of, blamed) if name in own), own[0] if len(own) == 1 else None)
        standing = state.active.get(alarm_key(alarm.kind, part, signal))
        return alarm._replace(
            observation=standing.observation if standing else events,
            explanation=explanation._replace(reason=self._in(part, reason)),
            part=part,
            signal=signal,
        )

    def new(
        self,
        state: MachineState,
        names: tuple[AlarmKind, str],
        reason: Reason,
        times: tuple[float | None, float | None],
        part: str | None = None,
        signal: str | None = None,
    ) -> Alarm:
        """One that no model raised. `names` are its kind and name; `times` are when it rose and its cause began."""
        time, began = times
        explanation = Explanation(self._in(part, reason), {}, began)
        alarm = Alarm(*names, time, state.events, explanation, "", part, signal)
        if time != self._risen_at or len(self._risen) >= _MOST_RISEN:
            self._risen, self._risen_at = Counter(), time
        place = state.stream, alarm.key, state.events
        self._risen[place] += 1
        incident = incident_id(self._machine.name, state.stream, alarm.key, time, state.events, self._risen[place])
        return alarm._replace(incident=incident)

    def record(self, state: MachineState, change: Change, alarm: Alarm, time: float | None) -> Alarm | None:
        """Returns the alarm to announce, unless it is the end of one that is not standing."""
        if change in ("cleared", "closed"):
            ended = state.active.pop(alarm.key, None)
            state.update_row()
            return ended
        state.alarms += not state.active
        state.active[alarm.key] = state.last_alarm = alarm
        if time is not None:
            state.raised_at = {**state.raised_at, alarm.name: time}
        if alarm.kind != "silence" and state.first_alarm is None:
            state.first_alarm = alarm.observation
        state.update_row()
        return alarm

    def _in(self, part: str | None, reason: Reason) -> Reason:
        return reason._replace(text=f"{part}: {reason.text}") if part and self._divided else reason
