"""One partition's pipeline, position and outbox. Only the engines' thread touches it.

All time is the servers': an entry's timestamp. The owner adds a tick every second, so that time passes in a quiet
partition too, in order with its events. A backlog therefore replays just as it would have gone live.
Where the intake reads a broker, its records bring the time instead, so none passes while it cannot hear.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from time import time as wall_clock
from typing import NamedTuple

import orjson

from monitor.cluster.batches import replay
from monitor.cluster.history import records_of
from monitor.cluster.journal import Changes, State
from monitor.cluster.reader import Entry
from monitor.cluster.subjects import ACKNOWLEDGED, BATCH, PROBE_HEADER, STALE, TICK, alarm_topic, topic_of
from monitor.config.loading import Config
from monitor.engine.building import AnyCache
from monitor.history.records import HistoryEntry, OperatorAction, standing_alarms
from monitor.model.inputs import Resume, TimePasses
from monitor.model.messages import Message, Publication
from monitor.mqtt.outbox import Numbered, OutboxRequest
from monitor.mqtt.outbox_limit import OutboxEntry, OutboxLimit, OutboxStanding
from monitor.pipeline.pipeline import Outcome, Pipeline

PARTITION, OUTBOX, UNSHARED = "partition", "outbox", "unshared"  # owners in the state, beside the pipeline's
_POSITION = "place"  # its key in the stored state
TICK_SECONDS = 1.0
_UNWATCHED_SECONDS = 3.0  # with no entry for this long, the servers may have been taking none
_ACKNOWLEDGED, _TICK, _PROBE = ACKNOWLEDGED.encode(), f".{TICK}".encode(), PROBE_HEADER.encode()
_BATCH, _STALE = f".{BATCH}".encode(), f".{STALE}".encode()
_MQTT_HEADER, _QOS_0 = b"Nmqtt-Pub:", b"Nmqtt-Pub:0"
_KNOWN_SUBJECTS = 20_000


@dataclass
class Position:
    """How far the partition has been read."""

    sequence: int = 0
    stamp: float = 0.0  # that entry's own time
    time: float = 0.0  # the partition's clock
    tick: tuple[str, int] = ("", 0)  # the last one's sender and number
    gap: str | None = None  # why events may be missing before the next entry
    record: int = 0  # the number of the intake's last
    last_message: float = 0.0  # when it was stored

    @classmethod
    def of(cls, state: State) -> "Position":
        return cls(**orjson.loads(state.get(PARTITION, {}).get(_POSITION, b"{}")))

    def rows(self) -> dict[str, bytes]:
        return {_POSITION: orjson.dumps(self)}


class Commit(NamedTuple):
    changes: Changes
    outcome: Outcome  # to be recorded once the changes are committed
    to_publish: list[Numbered]
    outbox: OutboxStanding
    dropped: int  # from a full outbox
    history: HistoryEntry
    to_share: dict[str, bytes]  # this commit's records for the cluster's history, by key


def publication_row(publication: Publication) -> bytes:
    return publication.topic.encode() + b"\0" + publication.payload


def _rows(outbox: Mapping[int, Publication]) -> dict[str, bytes]:
    return {str(number): publication_row(publication) for number, publication in outbox.items()}


class PartitionState:
    def __init__(self, config: Config, state: State, caches: Mapping[str, AnyCache]) -> None:
        self.position = Position.of(state)
        rows = sorted((int(number), row.partition(b"\0")) for number, row in state.pop(OUTBOX, {}).items())
        self._outbox = {number: Publication(topic.decode(), payload) for number, (topic, _, payload) in rows}
        # Records that the cluster's history may not have yet. Their keys sort in the order that they were made.
        self.unshared = dict(sorted(state.pop(UNSHARED, {}).items()))
        self._recorded = int(max(self.unshared, default=0))
        self.actions: list[OperatorAction] = []  # for the next commit
        self._told_of_alarms = False
        self._numbered = max(self._outbox, default=0)
        self._limit = OutboxLimit(self._stored_after)
        self.behind = False  # with a storm of deadlines, so that `catch_up` is due whether or not entries come
        self._ticks_are_time = not (config.service.cluster and config.service.cluster.reads_broker)
        self._topics: dict[bytes, str] = {}
        self.has_changes = self.has_publications = False  # since the last commit; any thread may read these
        self.pipeline = Pipeline(
            config, {o: rows.items() for o, rows in state.items()}, self.position.time, caches, paced=True
        )

    def feed(self, entries: Sequence[Entry], gap: str | None = None) -> None:
        """`gap` is why events may be missing before these."""
        pipeline, position, topics = self.pipeline, self.position, self._topics
        if cause := gap or position.gap:
            pipeline.interrupt(cause)
        now = position.time
        for _, time, subject, headers, payload in entries:
            queued = True
            if headers:
                if _PROBE in headers:
                    continue
                if _MQTT_HEADER in headers and not subject.startswith(_ACKNOWLEDGED):
                    if _QOS_0 not in headers:
                        continue  # the copy that was acknowledged follows
                    queued = False
            if not self._ticks_are_time:
                now = time
            elif abs(time - now) > _UNWATCHED_SECONDS:
                pipeline.apply(None, Resume(time))
                if now:
                    pipeline.interrupt(None)  # as for a daemon that has reconnected
                now = time
            elif time > now:  # two leaders' clocks differ a little
                now = time
            if not headers and subject.endswith(_TICK):
                if self._ticks_are_time:
                    self._tick(payload, now)
            elif not headers and subject.endswith(_BATCH):
                if not position.record and any(engine.streams for engine in pipeline.engines.values()):
                    pipeline.interrupt("the cluster has only now subscribed to the broker")
                position.record, had_messages = replay(payload, position.record, pipeline)
                position.last_message = time if had_messages else position.last_message
            elif not headers and subject.endswith(_STALE):
                replay(payload, 0, pipeline)  # outside the intake's numbering, since a repeat does no harm
            else:
                position.last_message = time
                topic = topics.get(subject) or self._topic(subject)
                pipeline.receive((Message(topic, payload, queued),), now)
        position.sequence, position.stamp = entries[-1].sequence, entries[-1].time
        position.time, position.gap = now, None
        self.catch_up()

    def catch_up(self) -> None:
        self.behind = self.pipeline.catch_up()
        outcome = self.pipeline.pending()
        self.has_publications = bool(outcome.publications or outcome.commands)
        self.has_changes = bool(outcome.changes or outcome.messages or outcome.interruptions)

    def take_commit(self, request: OutboxRequest, whole: bool, shared: Sequence[str] = ()) -> Commit:
        """`shared` are keys of `unshared` to forget. If the commit fails, this state is of no further use."""
        self.pipeline.pending()
        outcome = self.pipeline.settle()
        self.has_changes = self.has_publications = False
        added = dict(enumerate(outcome.publications, self._numbered + 1))
        self._numbered += len(added)
        self._outbox |= added
        for number in request.delete:
            del self._outbox[number]
        service = self.pipeline.config.service
        limit = max(service.limits.outbox // (service.cluster.partitions if service.cluster else 1), 1)
        surplus = self._limit.surplus(limit, len(self._outbox), outcome.publications, request)
        for number in surplus:
            del self._outbox[number]
        changes: Changes
        if whole:
            changes = {**self.pipeline.snapshot(), OUTBOX: _rows(self._outbox)}
        elif added or request.delete or surplus:
            changes = {**outcome.changes, OUTBOX: _rows(added) | dict.fromkeys(map(str, [*request.delete, *surplus]))}
        else:
            changes = outcome.changes
        entry, to_share = self._take_history(outcome, shared)
        if whole:
            changes = {**changes, UNSHARED: dict(self.unshared)}
        elif to_share or shared:
            changes = {**changes, UNSHARED: to_share | dict.fromkeys(shared)}
        to_publish = [] if request.load_after is None else self._publications(request.load_after)
        standing = self._limit.standing(len(self._outbox), next(iter(self._outbox), 0))
        changes = {**changes, PARTITION: self.position.rows()}
        return Commit(changes, outcome, to_publish, standing, len(surplus), entry, to_share)

    def _take_history(self, outcome: Outcome, shared: Sequence[str]) -> tuple[HistoryEntry, dict[str, bytes]]:
        now = self.position.time or wall_clock()
        entry = HistoryEntry.of(now, outcome.inputs, outcome.notices, self.actions)
        if not self._told_of_alarms:  # they may have been imported, or have risen before there was a history
            standing = [alarm.as_change(now) for alarm in standing_alarms(self.pipeline.engines.values())]
            entry.changes, self._told_of_alarms = [*entry.changes, *standing], True
        records = records_of(entry.changes, entry.actions) if self.pipeline.config.service.history.enabled else ()
        added = {f"{number:012}": record for number, record in enumerate(records, self._recorded + 1)}
        self._recorded += len(added)
        self.actions = []
        for key in shared:
            del self.unshared[key]
        self.unshared |= added
        return entry, added

    def _after(self, after: int) -> list[Numbered]:
        """From the newest back, so that a commit costs nothing for the messages that are loaded already."""
        return list(takewhile(lambda message: message[0] > after, reversed(self._outbox.items())))[::-1]

    def _publications(self, after: int) -> list[Numbered]:
        return [(number, Publication(alarm_topic(topic), payload)) for number, (topic, payload) in self._after(after)]

    def _stored_after(self, after: int) -> list[OutboxEntry]:
        return [OutboxEntry(number, topic, not payload) for number, (topic, payload) in self._after(after)]

    def _tick(self, payload: bytes, now: float) -> None:
        sender, _, count = payload.decode(errors="replace").partition(" ")
        number = int(count) if count.isdecimal() else 0
        if sender == self.position.tick[0] and number > self.position.tick[1] + 1:
            self.pipeline.interrupt(None)  # where ticks were lost, so were messages at QoS 0
        self.position.tick = sender, number
        self.pipeline.apply(None, TimePasses(now))

    def _topic(self, subject: bytes) -> str:
        if len(self._topics) >= _KNOWN_SUBJECTS:
            self._topics.clear()
        spelt = subject.removeprefix(_ACKNOWLEDGED).split(b".", 4)[-1]
        topic = self._topics[subject] = topic_of(spelt.decode(errors="surrogateescape"))
        return topic
