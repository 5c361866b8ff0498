"""What is kept about one machine, beside the rows of its parts."""

import math
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, get_args

import orjson

from monitor.filter.native.views import Record
from monitor.model.results import Alarm, AlarmKind

_GRAVITY = {kind: rank for rank, kind in enumerate(get_args(AlarmKind))}
_STORED = ("muted_until", "profile", "between_runs", "missing", "strays", "doubts", "timers", "alarms", "raised_at")
ValueT = TypeVar("ValueT")


class InRecord(Generic[ValueT]):
    """An attribute that is the field of the same name in its owner's `record`, where None is nan."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, owner: Any, kind: type | None = None) -> ValueT:
        value = owner.record[self._name].item()
        return None if value != value else value  # type: ignore[return-value]

    def __set__(self, owner: Any, value: ValueT) -> None:
        owner.record[self._name] = math.nan if value is None else value


@dataclass(slots=True)
class Stray:
    """A reading that is, or lately was, outside its range. Times are on the machine's clock."""

    outside: bool = True
    since: float | None = None  # when it last went out, or came back
    reports: int = 0  # since it came back


@dataclass(slots=True)
class HeldAlarm:
    """A reading's alarm that is held back until a signal is heard again."""

    signal: str
    reports: int  # of that signal, until then
    began: float  # on the machine's clock, as is the next
    until: float
    reason: tuple[str, str, float, float]  # the first fields of the alarm's


@dataclass(slots=True, eq=False)
class MachineState:
    """What the compiled loop needs is in its row, which `records.py` explains."""

    stream: str
    slot: int
    table: Any  # a `MachineTable`
    # These outlast a run, as do the last values, since a signal that does not change may never be sent again.
    muted_until: float | None = None
    profile: str | None = None
    between_runs: bool = False  # a run's end was seen, so the next one is seen from its start
    # These are the run's.
    missing: int = 0
    strays: dict[str, Stray] = field(default_factory=dict)  # by check, as is the next
    doubts: dict[str, HeldAlarm] = field(default_factory=dict)
    timers: dict[str, float] = field(default_factory=dict)  # on the watched clock, by the alarm that would rise then
    active: dict[str, Alarm] = field(default_factory=dict)  # by key
    last_alarm: Alarm | None = None
    alarms: int = 0
    first_alarm: int | None = None
    raised_at: dict[str, float] = field(default_factory=dict)  # by name; replaced on a change, since overviews share it

    quiet, last_seen = InRecord[float | None](), InRecord[float | None]()
    order, events, messages, epoch = InRecord[int](), InRecord[int](), InRecord[int](), InRecord[int]()

    @property
    def record(self) -> Record:
        return self.table.heads[self.slot]

    def section(self, name: str) -> Any:
        return self.table.sections[name][self.slot]

    @property
    def sent(self) -> dict[str, int]:
        """The run's events, by each part that has had any."""
        counts = zip(self.table.plan.part_names, self.section("shares")["sent"].tolist(), strict=True)
        return {part: count for part, count in counts if count}

    @property
    def standing(self) -> tuple[Alarm, ...]:
        """The active alarms: the gravest first, and then the oldest."""
        return tuple(sorted(self.active.values(), key=lambda alarm: _GRAVITY[alarm.kind]))

    def update_row(self) -> None:
        """Tells the loop of a change to the alarms, the timers or the doubts."""
        record = self.record
        record["silent"], record["doubting"] = "silence" in self.active, bool(self.doubts)
        record["first_timer"] = min(self.timers.values(), default=math.inf)
        self.table.changed[self.slot] = True

    def end_run(self) -> None:
        self.order = self.events = self.messages = self.missing = self.alarms = 0
        self.last_seen = self.last_alarm = self.first_alarm = None
        self.strays, self.doubts, self.timers, self.active, self.raised_at = {}, {}, {}, {}, {}
        shares = self.section("shares")
        shares["sent"], shares["late"], shares["adrift"] = 0, False, False
        self.section("watches")[:] = self.table.plan.blank["watches"][0]
        self.update_row()

    def to_json(self, values: list[Any], postponed: object) -> bytes:
        """What is not in the row, with its raw `values` and what its parts have `postponed`, unless that is empty."""
        stored = {name: value for name in _STORED if (value := getattr(self, name)) or type(value) is float}
        if postponed:
            stored["postponed"] = postponed
        if self.last_alarm:
            stored["active"] = [alarm.as_json(compact=True) for alarm in self.active.values()]
            stored["last_alarm"], stored["first_alarm"] = self.last_alarm.as_json(compact=True), self.first_alarm
        return orjson.dumps([values, stored], option=orjson.OPT_SERIALIZE_NUMPY)

    def load_json(self, text: bytes) -> tuple[list[Any], Any]:
        """Returns what `to_json` was given."""
        values, stored = orjson.loads(text)
        postponed = stored.pop("postponed", None)
        stored["strays"] = {key: Stray(**stray) for key, stray in stored.get("strays", {}).items()}
        stored["doubts"] = {key: HeldAlarm(**doubt) for key, doubt in stored.get("doubts", {}).items()}
        if "last_alarm" in stored:
            stored["active"] = {alarm.key: alarm for alarm in map(Alarm.from_json, stored["active"])}
            stored["last_alarm"] = Alarm.from_json(stored["last_alarm"])
        for name, value in stored.items():
            setattr(self, name, value)
        return list(values), postponed
