"""Everything that can change a diagnosis. Applying the same inputs again gives the same results.

Times are Unix seconds on the clock of whoever receives the events.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

from monitor.model.events import Burst, Columns, Event


@dataclass(frozen=True)
class TimePasses:
    """Any stream that spoke before now would have been heard."""

    now: float


@dataclass(frozen=True)
class Resume:
    """Nobody was listening since the last input, so that time is no stream's silence."""

    now: float


@dataclass(frozen=True)
class PossibleGap:
    """The flow broke here. If events may have been `missed`, streams without sequence numbers lose their place."""

    missed: bool = True
    stream: str | None = None  # only this one, of which a message could not be read


@dataclass(frozen=True)
class GapsAhead:
    """Events may be missing before any that follow, until time passes or the flow breaks, and at that point too."""


@dataclass(frozen=True)
class Flush:
    """Nothing more will come, so late events are no longer awaited."""

    steps: bool = False  # nor is any stream's next step, so none becomes stuck


@dataclass(frozen=True)
class SetProfile:
    """Chooses the sensor's profile for events that name none."""

    profile: str | None  # None withdraws the choice
    stream: str | None = None  # None: the whole monitor


@dataclass(frozen=True)
class Mute:
    """Marks a stream's results as muted. It is judged all the same."""

    stream: str
    until: float | None  # None ends the mute


@dataclass(frozen=True)
class Reset:
    """Starts a stream again from the priors."""

    stream: str


@dataclass(frozen=True)
class Retire:
    """Forgets a stream. An expected one is forgotten until the next start or reload."""

    stream: str


Action: TypeAlias = Mute | Reset | Retire  # what an operator does to a stream; nothing, if there is no such stream
Control: TypeAlias = TimePasses | Resume | PossibleGap | GapsAhead | Flush | SetProfile | Action
Input: TypeAlias = Event | Burst | Columns | Control

KINDS: dict[str, type[Event | Control]] = {
    "observe": Event,
    "time_passes": TimePasses,
    "resume": Resume,
    "possible_gap": PossibleGap,
    "gaps_ahead": GapsAhead,
    "flush": Flush,
    "set_profile": SetProfile,
    "mute": Mute,
    "reset": Reset,
    "retire": Retire,
}
NAMES = {kind: name for name, kind in KINDS.items()}


def one_by_one(inputs: Iterable[Input]) -> Iterator[Event | Control]:
    """With bursts and columns as the events that they stand for."""
    for item in inputs:
        if isinstance(item, Burst | Columns):
            yield from item.events()
        else:
            yield item


def to_record(item: Event | Control) -> dict[str, Any]:
    """Plain JSON values. An event's defaults are left out.

    >>> to_record(Event("belt-1", "start", time=5.0))
    {'kind': 'observe', 'stream': 'belt-1', 'symbol': 'start', 'time': 5.0}
    """
    if not isinstance(item, Event):
        return {"kind": NAMES[type(item)], **asdict(item)}
    defaults = Event._field_defaults
    return {"kind": "observe"} | {k: v for k, v in item._asdict().items() if k not in defaults or v != defaults[k]}


def from_record(record: Mapping[str, Any]) -> Event | Control:
    return KINDS[record["kind"]](**{key: value for key, value in record.items() if key != "kind"})
