"""Turns the alarm flags in a stream's row into alarms, and announces their changes."""

import math
from itertools import islice
from typing import Literal, TypeAlias

from monitor.engine.alarm_kinds import KINDS
from monitor.engine.deadlines import Deadlines
from monitor.engine.explain import Explainer
from monitor.engine.reading import read_result, read_results
from monitor.engine.rise import Rises
from monitor.engine.row import has_alarm
from monitor.engine.table import StreamTable
from monitor.model.results import Alarm, AlarmChange, AlarmKind, Notice, incident_id

POSTPONED = -math.inf  # as a row's `due`: its last event changed its alarms, and that has yet to be announced

_MOST_RISEN = 100_000
_MOST_AT_ONCE, _MOST_BYTES_AT_ONCE = 256, 1 << 20

_Change: TypeAlias = tuple[Literal["raised", "changed", "cleared"], Alarm]


class AlarmTracker:
    """Reading many rows costs little more than reading one, so streams may be noted and then announced together."""

    def __init__(self, table: StreamTable, deadlines: Deadlines, notices: list[Notice]) -> None:
        self._table, self._deadlines = table, deadlines
        self._notices = notices
        self.explainer = Explainer(table, deadlines)
        self.noted: dict[int, float | None] = {}  # when their flags changed, by slot
        self._at_once = min(_MOST_AT_ONCE, _MOST_BYTES_AT_ONCE // table.row_type.itemsize)
        self.prompt = math.inf  # how many of the changes that events make between two calls of `catch_up` don't wait
        self.postponed: dict[int, None] = {}  # the slots of the rest, in order
        self._announced = 0
        self._risen: dict[tuple[float | None, str, str, int], int] = {}  # how many alarms rose at each time and place
        self._risen_at: float | None = None

    def announce(self, slot: int, time: float | None) -> None:
        """Brings the stream's alarms into line with its flags."""
        if slot in self._table.annotations or has_alarm(self._table.rows[slot]):
            self.note(slot, time)
            self.announce_noted()

    def announce_or_postpone(self, slot: int, time: float | None) -> None:
        """The loop stops before it changes a row that is past its `due`, so a late explanation is still of the rise."""
        self._announced += 1
        row = self._table.rows[slot]
        if self._announced > self.prompt and row["last_seen"] == time:
            row["due"], self.postponed[slot] = POSTPONED, None
        else:
            self.announce(slot, time)

    def announce_if_postponed(self, slot: int) -> None:
        if slot in self.postponed:
            self._announce_late([slot])

    def catch_up(self, most: int | None) -> None:
        """Announces those that have waited longest."""
        self._announced = 0
        self._announce_late(list(islice(self.postponed, most)))

    def _announce_late(self, slots: list[int]) -> None:
        for slot in slots:
            self._deadlines.next(slot)
            self.note(slot, self._table.rows["last_seen"].item(slot))
        self.announce_noted()
        for slot in slots:
            del self.postponed[slot]

    def note(self, slot: int, time: float | None) -> None:
        """The row must stay as it is, and no other notice be given, until `announce_noted`."""
        self.noted[slot] = time
        if len(self.noted) >= self._at_once:
            self.announce_noted()

    def announce_noted(self) -> None:
        if not self.noted:
            return
        noted, self.noted = self.noted, {}
        rises = Rises(self.explainer.reader, noted)
        flags = zip(*(rises.rows[rules.flag].tolist() for rules in KINDS.values()), strict=True)
        changed = {
            rises.slots[at]: changes for at, own in enumerate(flags) if (changes := self._follow(rises, at, own))
        }
        results = read_results(self._table, list(changed)) if changed else ()
        for (slot, changes), result in zip(changed.items(), results, strict=True):
            for change, alarm in changes:
                self._notices.append(AlarmChange(change, alarm, noted[slot], result))

    def _follow(self, rises: Rises, at: int, flags: tuple[bool, ...]) -> list[_Change]:
        table, slot, time, events = self._table, rises.slots[at], rises.times[at], rises.events[at]
        if slot not in table.annotations and not any(flags):
            return []
        annotations = table.annotate(slot)
        was_calm, active = not annotations.active, []
        changes: list[_Change] = []
        for kind, is_up in zip(KINDS, flags, strict=True):
            standing = None if was_calm else annotations.of_kind(kind)
            if not is_up:
                if standing:
                    changes.append(("cleared", standing))
                continue
            rules = KINDS[kind]
            name = rules.name(table, slot)
            if standing and standing.name == name and rules.is_current(table, slot, standing.explanation.reason):
                active.append(standing)
                continue
            explanation = self.explainer.explain(rises.rise(at), kind)
            if standing:
                alarm = standing._replace(name=name, explanation=explanation)
            else:
                alarm = Alarm(kind, name, time, events, explanation, self._new_incident(slot, kind, time, events))
            changes.append(("changed" if standing else "raised", alarm))
            active.append(alarm)
            annotations.note_rise(alarm, time)
        annotations.active = tuple(active)
        annotations.alarms += was_calm and bool(active)
        return changes

    def close(self, slot: int, time: float | None) -> None:
        """For a stream that is about to be cleared or removed."""
        annotations = self._table.annotations.get(slot)
        if annotations and annotations.active:
            closed, annotations.active = annotations.active, ()
            result = read_result(self._table, slot)
            self._notices += [AlarmChange("closed", alarm, time, result) for alarm in closed]

    def _new_incident(self, slot: int, kind: AlarmKind, time: float | None, events: int) -> str:
        """In a backlog, or without times, several runs of one stream may alarm at the same time and event."""
        if len(self._risen) >= _MOST_RISEN:
            self._risen = {}
        if time != self._risen_at and not self.postponed:  # one that waits may be of any earlier time
            self._risen, self._risen_at = {place: n for place, n in self._risen.items() if place[0] == time}, time
        stream, count = self._table.name(slot), 1
        if kind != "silence":  # which takes time, and comes in storms
            place = time, stream, kind, events
            count = self._risen[place] = self._risen.get(place, 0) + 1
        return incident_id(self._table.monitor.name, stream, kind, time, events, count)
