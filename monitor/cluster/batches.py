"""What the intake sends a partition: the calls that a daemon would make on its pipeline, as bytes.

Topics travel inside the record and never in a subject, so NATS has no say in how they are spelt.
A record is a line of JSON, with its number and its steps, and then the topics and payloads that they refer to.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import orjson

from monitor.cluster.partitioning import Partitioning
from monitor.cluster.subjects import VERBATIM, alarm_topic
from monitor.logs import log
from monitor.model.inputs import Control, Resume, TimePasses
from monitor.model.messages import Message, Publication
from monitor.pipeline.pipeline import Pipeline
from monitor.service.retained import withdrawal

_RECORD_BYTES = 256 << 10  # a larger message has a record to itself
_OVERHEAD_BYTES = 80 << 10  # the longest topic, and a record's first line
_LINE_BYTES = 40  # the most that a message or a step adds to the first line
_TIME_STEP_SECONDS = 0.9
_QUEUED, _RETAINED, _TOO_LARGE = 1, 2, 4


class _Stale(NamedTuple):
    monitor: str
    stream: str
    topic: str
    closings: list[str]


class _Record:
    def __init__(self) -> None:
        self.steps: list[list[Any]] = []
        self.pieces: list[bytes] = []
        self.size = 0


class BatchWriter:
    """Stands where a daemon has its pipeline. A message goes to its partition, and all else to every partition."""

    def __init__(self, partitioning: Partitioning, number: int) -> None:
        self.config, self._partitioning = partitioning.config, partitioning
        self.number = number  # of the last record
        self._records: defaultdict[int, list[_Record]] = defaultdict(list)
        self._time_passed = 0.0

    def receive(self, messages: Iterable[Message], time: float, *, delayed: bool = False) -> None:
        kind = "delayed" if delayed else "messages"
        limit, partition_of = self.config.service.limits.payload_bytes, self._partitioning.partition_of_message
        for message in messages:
            topic, payload, size = message.topic.encode(errors="surrogatepass"), message.payload, len(message.payload)
            flags = _QUEUED * bool(message.packet_id) | _RETAINED * message.retained
            if size > limit:  # it will be rejected for its size alone, and the servers might refuse it
                payload, flags = b"", flags | _TOO_LARGE
            record = self._with_room(partition_of(message.topic), len(topic) + len(payload))
            if not record.steps or record.steps[-1][:2] != [kind, time]:
                record.steps.append([kind, time, []])
            record.steps[-1][2].append((len(topic), size, flags))
            record.pieces += topic, payload

    def apply(self, monitor: str | None, item: Control) -> None:
        assert monitor is None and isinstance(item, Resume | TimePasses)
        if isinstance(item, Resume):
            self._tell_all("resume", item.now)
        elif abs(item.now - self._time_passed) >= _TIME_STEP_SECONDS:
            self._time_passed = item.now
            self._tell_all("time", item.now)

    def interrupt(self, cause: str | None, *, qos0_only: bool = False, quiet: bool = False) -> None:
        self._tell_all("interrupt", cause, qos0_only, quiet)

    def expect_gaps(self, *, qos0_only: bool) -> None:
        """As a kind of interruption, since an older worker would drop a whole record for a step that is new to it."""
        self.interrupt(None, qos0_only=qos0_only, quiet=True)

    def restate(self) -> None:
        self._tell_all("restate")

    def offer_stale(self, monitor: str, stream: str, topic: str, payload: bytes) -> None:
        """A retained alarm message that nobody else looks after."""
        closings = [closing.payload.decode() for closing in withdrawal(topic, payload)[:-1]]
        item = [monitor, stream, topic, closings]
        if len(orjson.dumps(item)) <= _RECORD_BYTES:  # as any is that a daemon wrote
            record = self._with_room(self._partitioning.partition_of(monitor, stream), len(orjson.dumps(item)))
            if not record.steps or record.steps[-1][0] != "stale":
                record.steps.append(["stale", []])
            record.steps[-1][1].append(item)

    def take(self, now: float) -> dict[int, list[bytes]]:
        """By partition, in order. Numbers keep up with the clock, so they rise even if the servers lose the last."""
        self.number = max(self.number, int(now * 1e6))
        records, self._records = self._records, defaultdict(list)
        return {partition: list(map(self._packed, own)) for partition, own in records.items()}

    def _packed(self, record: _Record) -> bytes:
        self.number += 1
        return b"".join([orjson.dumps([self.number, record.steps]), b"\n", *record.pieces])

    def _tell_all(self, *step: object) -> None:
        for partition in range(self._partitioning.partitions):
            self._with_room(partition, len(orjson.dumps(step))).steps.append(list(step))

    def _with_room(self, partition: int, size: int) -> _Record:
        records = self._records[partition]
        if not records or records[-1].size + size > _RECORD_BYTES:
            records.append(_Record())
        records[-1].size += size + 2 * _LINE_BYTES
        return records[-1]


def largest_record(partitioning: Partitioning) -> int:
    return max(partitioning.config.service.limits.payload_bytes, _RECORD_BYTES) + _OVERHEAD_BYTES


def replay(record: bytes, after: int, pipeline: Pipeline) -> tuple[int, bool]:
    """Applies the record unless its number shows that it has been sent before.

    Returns the highest number yet, and whether there were new messages.
    """
    try:
        line = record.index(b"\n")
        number, steps = orjson.loads(record[:line])
        if number <= after:
            return after, False
        calls = list(_calls(steps, record, line + 1, pipeline))
    except (ValueError, TypeError):
        pipeline.interrupt("a record from the intake is unreadable")
        return after, False
    for call in calls:
        call()
    return int(number), any(step[0] in ("messages", "delayed") for step in steps)


def _calls(steps: list[Any], record: bytes, at: int, pipeline: Pipeline) -> Iterator[partial[None]]:
    limit = pipeline.config.service.limits.payload_bytes
    for step in steps:
        match step:
            case ["messages" | "delayed" as kind, float(time), sizes]:
                messages = []
                for topic_size, size, flags in sizes:
                    start = at + topic_size
                    topic = record[at:start].decode(errors="surrogatepass")
                    at = start if flags & _TOO_LARGE else start + size
                    payload = bytes(max(size, limit + 1)) if flags & _TOO_LARGE else record[start:at]
                    messages.append(Message(topic, payload, flags & _QUEUED, bool(flags & _RETAINED)))
                yield partial(pipeline.receive, messages, time, delayed=kind == "delayed")
            case ["time", float(time)]:
                yield partial(pipeline.apply, None, TimePasses(time))
            case ["resume", float(time)]:
                yield partial(pipeline.apply, None, Resume(time))
            case ["interrupt", None, bool(qos0_only), True]:
                yield partial(pipeline.expect_gaps, qos0_only=qos0_only)
            case ["interrupt", str() | None as cause, bool(qos0_only), bool(quiet)]:
                yield partial(pipeline.interrupt, cause, qos0_only=qos0_only, quiet=quiet)
            case ["restate"]:
                yield partial(pipeline.restate)
            case ["stale", items]:
                yield partial(_clear_stale, pipeline, [_Stale(*item) for item in items])
            case _:
                raise ValueError(step)


def _clear_stale(pipeline: Pipeline, offered: list[_Stale]) -> None:
    ours = {monitor: pipeline.announced(monitor) for monitor in {each.monitor for each in offered}}
    publications, unknown = pipeline.pending().publications, 0
    for monitor, stream, topic, closings in offered:
        if stream not in ours[monitor]:
            publications += [Publication(VERBATIM + topic, payload.encode()) for payload in [*closings, ""]]
            unknown += 1
        elif topic != alarm_topic(topic):  # a daemon's spelling. The alarm goes on under ours
            publications.append(Publication(VERBATIM + topic, b""))
    if unknown:
        log.warning("clearing retained alarms that this state knows nothing of", count=unknown)
