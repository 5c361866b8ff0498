"""What the engine says. Every `as_json` is free of NaN and Infinity.

What each alarm makes is a named tuple, since a frozen dataclass takes five times as long to make, and a storm feels it.
"""

import hashlib
import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count, repeat
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import orjson

if TYPE_CHECKING:
    from monitor.model.result_columns import ResultColumns

AlarmKind: TypeAlias = Literal["fault", "novelty", "timing", "reading", "silence"]


class Observation(NamedTuple):
    number: int  # from 1
    symbol: str | None  # None is the run's end
    input: str | None = None
    after_gap: bool = False

    def as_json(self) -> dict[str, Any]:
        number, symbol, given, after_gap = self
        return {"number": number, "symbol": symbol, "input": given, "after_gap": after_gap}


class StepCount(NamedTuple):
    """How often a step came in some number of events, and how often it would have on a healthy machine."""

    symbol: str | None  # None is the run's end
    seen: int
    expected: float
    events: int
    after: str | None = None  # only where it followed this symbol


class Reason(NamedTuple):
    """What raised an alarm. Whatever shows an alarm shows `text` first, and needs to know nothing of its kind."""

    text: str  # whole sentences, which hold users' symbols as they came
    statistic: str  # such as `fault_probability`, `surprise`, `drift`, `totals` or `silence`
    value: float | None = None
    limit: float | None = None
    steps: tuple[StepCount, ...] = ()  # those that carry the evidence, strongest first
    # For a timing alarm, in seconds.
    taken: float | None = None
    usual: float | None = None


_UNRECORDED = Reason("It rose under an earlier version, which recorded no reason.", "unrecorded")
_BEFORE_SYMBOL, _AFTER_SYMBOL = b'{"number":%d,"symbol":', b',"input":null,"after_gap":false}'
_BETWEEN_SYMBOLS = _AFTER_SYMBOL + b"," + _BEFORE_SYMBOL


def _shared(texts: Iterable[str | None]) -> tuple[str | None, ...]:
    return tuple([text and sys.intern(text) for text in texts])


class Explanation(NamedTuple):
    """Why an alarm rose, as of that moment."""

    reason: Reason
    states: Mapping[str, str | None]  # each model's likeliest state; None where it is ruled out
    began_time: float | None
    began: Observation | None = None  # where the fault most likely began
    # The recent observations by column, oldest first.
    first: int = 1  # its number
    symbols: tuple[str | None, ...] = ()
    inputs: tuple[str | None, ...] = ()  # empty if none had one
    gaps: tuple[bool, ...] = ()  # empty if none came after one
    surprising: Observation | None = None  # the one that the healthy models predicted worst; None for silence
    surprising_probability: float | None = None
    expected: tuple[tuple[str | None, float], ...] = ()  # in its place, likeliest first; None is the run's end

    @property
    def recent(self) -> tuple[Observation, ...]:
        """Oldest first."""
        columns = self.symbols, self.inputs or repeat(None), self.gaps or repeat(False)
        return tuple(map(Observation, count(self.first), *columns))

    def as_json(self, *, compact: bool = False) -> dict[str, Any]:
        """The compact form is for storing, and is a quarter of the size."""
        if not compact:
            return self._around({"recent": [observation.as_json() for observation in self.recent]})
        return self._around({"first": self.first, "symbols": self.symbols, "inputs": self.inputs, "gaps": self.gaps})

    def for_orjson(self) -> dict[str, Any]:
        """Like `as_json`, with the recent events, which are most of the work, written already."""
        symbols, first = self.symbols, self.first
        if self.inputs or self.gaps or not symbols:
            return self.as_json()
        # Indented, each symbol is on a line of its own, and none can hold a line break.
        lines = orjson.dumps(symbols, option=orjson.OPT_INDENT_2)[4:-2].replace(b"%", b"%%")
        template = b"".join((b"[", _BEFORE_SYMBOL, lines.replace(b",\n  ", _BETWEEN_SYMBOLS), _AFTER_SYMBOL, b"]"))
        return self._around({"recent": orjson.Fragment(template % tuple(range(first, first + len(symbols))))})

    def _around(self, recent: dict[str, Any]) -> dict[str, Any]:
        text, statistic, value, limit, steps, taken, usual = self.reason
        counts = [step._asdict() for step in steps] if steps else []
        evidence = {"statistic": statistic, "value": value, "limit": limit, "steps": counts}
        if taken is not None:
            evidence |= {"taken": taken, "usual": usual}
        began = surprising = None
        if self.began:
            began = self.began.as_json()
            began["time"] = self.began_time
        if self.surprising:
            expected = [{"symbol": symbol, "probability": p} for symbol, p in self.expected]
            surprising = self.surprising.as_json() | {"probability": self.surprising_probability, "expected": expected}
        return {
            "reason": text,
            "evidence": evidence,
            **recent,
            "began": began,
            "most_surprising": surprising,
            "states": {**self.states},
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Explanation":
        def observation(fields: Mapping[str, Any]) -> Observation:
            return Observation(fields["number"], fields["symbol"], fields["input"], fields["after_gap"])

        reason = _UNRECORDED
        if evidence := stored.get("evidence"):
            steps = tuple(StepCount(**step) for step in evidence["steps"])
            reason = Reason(stored["reason"], **{**evidence, "steps": steps})
        if (recent := stored.get("recent")) is None:
            first, symbols, inputs, gaps = stored["first"], stored["symbols"], stored["inputs"], stored["gaps"]
        else:
            first = recent[0]["number"] if recent else 1
            symbols, inputs, gaps = ([seen[key] for seen in recent] for key in ("symbol", "input", "after_gap"))
        began, surprising = stored["began"] or {}, stored["most_surprising"] or {}
        return cls(
            reason=reason,
            states=stored["states"],
            began_time=began.get("time"),
            began=observation(began) if began else None,
            first=first,
            symbols=_shared(symbols),
            inputs=_shared(inputs) if any(inputs) else (),
            gaps=tuple(gaps) if any(gaps) else (),
            surprising=observation(surprising) if surprising else None,
            surprising_probability=surprising.get("probability"),
            expected=tuple((entry["symbol"], entry["probability"]) for entry in surprising.get("expected", ())),
        )


def incident_id(monitor: str, stream: str, kind: str, since: float | None, *place: int) -> str:
    """Made from when an alarm rose and not at random, so that the same inputs give the same id."""
    origin = (monitor, stream, kind, None if since is None else float(since), *place)
    return hashlib.sha256(ascii(origin).encode()).hexdigest()[:20]


def alarm_key(kind: str, part: str | None, signal: str | None) -> str:
    """A stream has one alarm of each kind for each part, and one for each reading."""
    return kind if part is None else json.dumps([kind, part, signal] if kind == "reading" else [kind, part])


class Alarm(NamedTuple):
    kind: AlarmKind
    name: str  # a fault, or `ruled_out`, `novelty`, `silence`, `slow`, `fast` or `stuck`
    since: float | None  # Unix seconds, where events have times
    observation: int  # how many the stream had when it rose
    explanation: Explanation
    incident: str  # the same from its rise to its end, whatever it names
    part: str | None = None  # where the monitor has signals or parts, unless it is the whole stream's silence
    signal: str | None = None  # the one most to blame, if any is

    @property
    def key(self) -> str:
        return alarm_key(self.kind, self.part, self.signal)

    @property
    def place(self) -> dict[str, str | None]:
        """For JSON. Empty where there is no part."""
        return {} if self.part is None else {"part": self.part, "signal": self.signal}

    @property
    def reason(self) -> str:
        return self.explanation.reason.text

    def summary(self) -> dict[str, Any]:
        kind, name, since, _, explanation, incident, part, _ = self
        summary = {"kind": kind, "name": name, "reason": explanation.reason.text, "since": since, "incident": incident}
        return summary if part is None else summary | self.place

    def as_json(self, *, compact: bool = False) -> dict[str, Any]:
        kind, name, since, observation, explanation, incident, part, _ = self
        fields = {
            "kind": kind,
            "name": name,
            "since": since,
            "observation": observation,
            "incident": incident,
            "explanation": explanation.as_json(compact=compact),
        }
        return fields if part is None else fields | self.place

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Alarm":
        return cls(**{**stored, "explanation": Explanation.from_json(stored["explanation"])})


class StepTiming(NamedTuple):
    """One step of one stream. Durations are in seconds."""

    name: str
    symbol: str
    after: str | None
    usual: float  # at the stream's own pace
    recent: float  # over about its last eight waits
    waits: int
    alarm: str | None  # `slow` or `fast`


class StreamTiming(NamedTuple):
    outlier: float  # the highest so far, in nats, as is the next
    shift: float
    steps: tuple[StepTiming, ...]  # those that it has been seen to take

    def as_json(self) -> dict[str, Any]:
        return {"outlier": self.outlier, "shift": self.shift, "steps": [step._asdict() for step in self.steps]}


@dataclass(slots=True)
class Result:
    """A copy of one stream's standing. The probabilities are None when every hypothesis is ruled out."""

    monitor: str
    stream: str
    events: int
    posterior: Mapping[str, float] | None
    decision: str | None
    error_probability: float | None
    fault_probability: float | None
    suspect: str | None
    log_evidence: float | None
    log_likelihood: Mapping[str, float | None] | None  # static mode
    alarms: int  # times that it went from no alarm to some
    first_alarm: int | None
    active: tuple[Alarm, ...]
    last_alarm: Alarm | None  # the latest to rise, active or not
    last_seen: float | None
    missing: int  # messages that sequence numbers show to be lost
    novelty: Mapping[str, float] | None  # the highest `surprise` and `drift` so far, where they are watched
    muted_until: float | None
    ended: bool
    order: int  # ranks streams by their first event; 0 before it
    link_rough_probability: float | None = None  # None unless the link is inferred
    timing: StreamTiming | None = None  # None without durations. Each part has its own.
    # Where the monitor has signals or parts:
    part: str | None = None  # the one likeliest to be at fault, whose probabilities these are
    parts: Mapping[str, "Result"] | None = None  # those that have had an event
    signals: Mapping[str, Any] | None = None  # the last values

    @property
    def alarm(self) -> bool:
        return bool(self.active)

    @property
    def main_alarm(self) -> Alarm | None:
        """The first of those that are active, or else the last to have ended."""
        return self.active[0] if self.active else self.last_alarm

    def is_muted(self, now: float) -> bool:
        return self.muted_until is not None and self.muted_until > now

    def as_json(self, explanation: dict[str, Any] | None = None) -> dict[str, Any]:
        """With the explanation of the main alarm, unless another is given."""
        if explanation is None and (shown := self.main_alarm):
            explanation = shown.explanation.as_json()
        return {
            "monitor": self.monitor,
            "stream": self.stream,
            "events": self.events,
            "posterior": self.posterior,
            "decision": self.decision,
            "error_probability": self.error_probability,
            "fault_probability": self.fault_probability,
            "suspect": self.suspect,
            "log_evidence": self.log_evidence,
            **({} if self.log_likelihood is None else {"log_likelihood": self.log_likelihood}),
            "alarm": self.alarm,
            "alarms": self.alarms,
            "first_alarm": self.first_alarm,
            "active": [alarm.summary() for alarm in self.active],
            "explanation": explanation,
            "last_seen": self.last_seen,
            "missing": self.missing,
            **({} if self.link_rough_probability is None else {"link_rough_probability": self.link_rough_probability}),
            **({} if self.novelty is None else {"novelty": self.novelty}),
            **({} if self.timing is None else {"timing": self.timing.as_json()}),
            "muted_until": self.muted_until,
            "ended": self.ended,
            **({} if self.parts is None else {"part": self.part, "parts": self._parts_as_json()}),
            **({} if self.signals is None else {"signals": self.signals}),
        }

    def _parts_as_json(self) -> dict[str, Any]:
        shown = ("events", "posterior", "decision", "fault_probability", "suspect", "last_seen", "novelty")
        alarmed = {alarm.part for alarm in self.active}
        return {
            name: {key: getattr(own, key) for key in shown}
            | {"alarm": name in alarmed}
            | ({"timing": own.timing.as_json()} if own.timing else {})
            for name, own in (self.parts or {}).items()
        }


class AlarmChange(NamedTuple):
    """`changed` is a new suspect. `closed` is an alarm whose run ended, or whose stream was reset or retired."""

    change: Literal["raised", "changed", "cleared", "closed"]
    alarm: Alarm
    time: float | None
    result: Result  # just after the change


@dataclass(frozen=True, slots=True)
class RunEnded:
    result: Result  # the final verdict


@dataclass(frozen=True, slots=True)
class RunsEnded:
    """Runs that ended one after another, with no alarm. `Engine.drain` gives a `RunEnded` for each instead."""

    results: "ResultColumns"


@dataclass(frozen=True, slots=True)
class Rejected:
    """An input, or one value in it, that was skipped, leaving its stream as it was."""

    stream: str  # empty if the input was for the whole monitor
    reason: Literal["unknown_profile", "bad_loss", "stream_limit", "bad_value", "unknown_signal"]
    detail: str


@dataclass(frozen=True, slots=True)
class Removed:
    """A stream that is no longer held, for whatever cause."""

    stream: str


@dataclass(frozen=True, slots=True)
class AllRemoved:
    """`Engine.drain` gives a `Removed` for each instead."""

    streams: list[str]


Notice: TypeAlias = AlarmChange | RunEnded | RunsEnded | Rejected | Removed | AllRemoved
