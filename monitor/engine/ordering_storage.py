"""A counter as bytes.

One that is *at rest* holds nothing back, suspects nothing and numbers its own stream alone. It is `=` and a `COUNTER`
record. Any other is a line of JSON and then its marks. Either is followed by its former life, if it has restarted.
If any of its streams has gone, it all comes after `@` and a line of JSON that says when each was last heard.
"""

import json
import math
import struct
from array import array
from typing import Any

import numpy as np
import orjson

from monitor.engine.ordering_counter import Context, FormerLife, NumberedMessage, SequenceCounter
from monitor.engine.ordering_marks import MARKS, MEMORY, Marks, meaning_of
from monitor.engine.ordering_members import Member, Tally
from monitor.model.events import MAX_SEQUENCE, Event

AT_REST, _GONE = b"=", b"@"
COUNTER = np.dtype(
    [
        ("messages", np.int64),  # since the stream's first observation
        ("observations", np.int64),
        ("expected", np.int64),
        ("origin", np.int64),
        ("modulus", np.int64),  # or 0
        ("began", np.float64),
        ("symbol", np.uint32),
        *MARKS.descr,
        ("in_use", np.uint16),  # 0 while the counter is an object
    ]
)
_HEAD, _FORMER = struct.Struct("=5qdI"), struct.Struct("=qqd")
_MARKS_END = _HEAD.size + MARKS.itemsize
_IN_USE = np.uint16(1).tobytes()
LARGEST = MAX_SEQUENCE - (1 << 48)  # which leaves a record room to count on


def to_record(name: str, counter: SequenceCounter) -> bytes | None:
    """None unless it is at rest."""
    tally, origin, modulus = counter.tally, counter.origin, counter.modulus or 0
    if counter.held or counter.suspects or len(tally.members) != 1 or not (member := tally.up_to_date(name)):
        return None
    if not counter.marks.count or max(counter.expected, counter.marks.count, modulus) > LARGEST:
        return None
    counts = tally.passed - member.joined, member.observations
    head = _HEAD.pack(*counts, counter.expected, origin, modulus, counter.began, member.symbol)
    return head + counter.marks.to_bytes() + _IN_USE


def from_record(context: Context, name: str, record: bytes, former: bytes) -> SequenceCounter:
    messages, observations, expected, origin, modulus, began, symbol = _HEAD.unpack_from(record)
    tally = Tally({name: Member(0, 0, 0, observations, symbol)}, messages)
    counter = SequenceCounter(context, expected, Marks(expected - origin, record[_HEAD.size : _MARKS_END]), tally)
    counter.modulus, counter.began, counter.former = counter.modulus or modulus or None, began, _former_life(former)
    return counter


def modulus_of(record: bytes) -> int:
    return int(_HEAD.unpack_from(record)[4])


def former_bytes(counter: SequenceCounter) -> bytes:
    if not counter.former:
        return b""
    marks, end, time = counter.former
    count = min(marks.count, 2 * MEMORY + marks.count % MEMORY)  # which reads the same, and fits
    return _FORMER.pack(count, min(end, MAX_SEQUENCE), time) + marks.to_bytes()


def _former_life(data: bytes) -> FormerLife | None:
    if not data:
        return None
    count, end, time = _FORMER.unpack_from(data)
    return FormerLife(Marks(count, data[_FORMER.size :]), end, time)


def to_bytes(name: str, counter: SequenceCounter) -> bytes:
    if record := to_record(name, counter):
        return AT_REST + record + former_bytes(counter)
    tally = counter.tally
    members = {
        stream: (m.joined, m.missing, m.restarts, m.observations, m.symbol) for stream, m in tally.members.items()
    }
    state = {
        "counter": (counter.expected, counter.marks.count, counter.started, counter.modulus, counter.began),
        "tally": (members, tally.passed, tally.missing, tally.restarts),
        "held": list(counter.held.items()),
        "suspects": counter.suspects,
    }
    try:
        text = orjson.dumps(state, default=list)
    except orjson.JSONEncodeError:  # a few wild jumps add up to more than 64 bits
        text = json.dumps(state).encode()
    return b"".join([text, b"\n", counter.marks.to_bytes(), former_bytes(counter)])


def with_gone(blob: bytes, gone: dict[str, float]) -> bytes:
    known = [(stream, time) for stream, time in gone.items() if not math.isnan(time)]
    return b"%b%b\n%b" % (_GONE, json.dumps(known).encode(), blob) if known else blob


def without_gone(blob: bytes, gone: dict[str, float]) -> bytes:
    """What it takes off goes into `gone`."""
    if not blob.startswith(_GONE):
        return blob
    text, _, rest = blob.partition(b"\n")
    gone.update(json.loads(text[1:]))
    return rest


def from_bytes(context: Context, name: str, blob: bytes) -> SequenceCounter:
    if blob.startswith(AT_REST):
        return from_record(context, name, blob[1:], blob[1 + COUNTER.itemsize :])
    text, _, marks = blob.partition(b"\n")
    state = json.loads(text)
    if isinstance(state, list):
        state, marks, former = _from_format_1(state, array("I", marks))
    else:
        marks, former = marks[: MARKS.itemsize], _former_life(marks[MARKS.itemsize :])
    (expected, count, started, modulus, began), (members, *totals) = state["counter"], state["tally"]
    tally = Tally({stream: Member(*saved) for stream, saved in members.items()}, *totals)
    counter = SequenceCounter(context, expected, Marks(count, marks), tally)
    counter.started, counter.modulus, counter.began, counter.former = started, counter.modulus or modulus, began, former
    counter.held = {position: _message(*saved) for position, saved in state["held"]}
    counter.suspects = [_message(*saved) for saved in state["suspects"]]
    return counter


def _from_format_1(state: list[Any], prints: "array[int]") -> tuple[dict[str, Any], bytes, FormerLife | None]:
    """It has whole fingerprints: the opening ones, those before the latest restart, and the recent ones."""
    plain, members, held, suspects, (first, second) = state
    expected, origin, started, modulus, passed, missing, restarts, former_end, former_time = plain[:9]
    members = {stream: (*counts, meaning_of(symbol)) for stream, (*counts, symbol) in members.items()}
    earlier = Marks.of(second - first, array("I"), prints[first:second])
    return (
        {
            "counter": (expected, expected - origin, started, modulus, 0.0),
            "tally": (members, passed, missing, restarts),
            "held": held,
            "suspects": suspects,
        },
        Marks.of(expected - origin, prints[:first], prints[second:]).to_bytes(),
        FormerLife(earlier, former_end, former_time) if earlier.count else None,
    )


def _message(number: int, mark: int, arrival: float | None, events: list[list[Any]], past: int) -> NumberedMessage:
    return NumberedMessage(
        number, mark, math.inf if arrival is None else arrival, [Event(*event) for event in events], past
    )
