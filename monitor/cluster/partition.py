"""One holding of a partition: load its state, claim it, and then read, filter and commit until told to stop."""

import asyncio
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from monitor.cluster.history import ClusterHistory
from monitor.cluster.jetstream import JetStream, UnavailableError
from monitor.cluster.journal import FencedError, Journal
from monitor.cluster.partition_state import TICK_SECONDS, PartitionState
from monitor.cluster.partitioning import Partitioning
from monitor.cluster.reader import Entry, OrderedReader
from monitor.cluster.subjects import EVENTS, TICK, events_filter, events_prefix
from monitor.engine.building import AnyCache
from monitor.logs import log
from monitor.mqtt.outbox import Outbox
from monitor.mqtt.outbox_limit import OutboxStanding
from monitor.pipeline.pipeline import Outcome
from monitor.service.accounting import counted_commit, record_outcome
from monitor.service.health import Health
from monitor.service.service import EngineThread

_FETCH_SECONDS = 0.25
_COMMIT_SECONDS = 1.0  # what is not yet committed can be read again, so only an alarm is a reason to hurry
_IDLE_COMMIT_SECONDS = 10.0
_STALE_SECONDS = 5.0  # a consumer that brings not even ticks may be on a server that is cut off
_RETRY_SECONDS = 0.25
_IN_FLIGHT_SECONDS = 0.01
_MOST_UNSHARED = 2000  # records; past that the oldest are given up, or the state would grow without end


@dataclass
class PartitionContext:
    """What a worker's partitions share."""

    jetstream: JetStream
    health: Health
    thread: EngineThread
    holds: Callable[[int], bool]  # whether the lease is ours at this moment
    on_commit: Callable[[Outcome], None]
    history: ClusterHistory
    loading: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(4))  # it takes memory


class Partition:
    def __init__(
        self, number: int, partitioning: Partitioning, caches: Mapping[str, AnyCache], context: PartitionContext
    ) -> None:
        self.number, self._partitioning, self._caches, self._context = number, partitioning, caches, context
        self.state: PartitionState | None = None  # once claimed
        self.outbox = Outbox(lambda: self.active)
        self.unpublished = OutboxStanding()  # of the committed outbox
        self.backlog = 0
        self.fenced = False
        self._read_to = time.time()
        self.fed_at = time.monotonic()
        self._journal = Journal(context.jetstream, number)
        self._committing = asyncio.Lock()
        self._committed_at = 0.0
        self._to_share: dict[str, bytes] = {}  # committed records, for the cluster's history
        self._shared: list[str] = []  # keys of those that it has, which the next commit forgets
        self._sharing = asyncio.Lock()
        self._failure: Exception | None = None
        self._stopping = False
        self.task = asyncio.create_task(self._hold())

    @property
    def active(self) -> bool:
        """Whether it may speak for its streams: in metrics, in the API and in alarms."""
        return bool(self.state) and not self._failure and not self.task.done() and self._context.holds(self.number)

    @property
    def lag(self) -> float:
        return max(time.time() - self._read_to, 0.0)

    @property
    def idle_seconds(self) -> float:
        """Since it last filtered anything. Even a quiet partition has a tick each second."""
        return time.monotonic() - self.fed_at

    async def stop(self, seconds: float) -> None:
        """Commits if it can in that time. If it can't, the next holder reads a little more."""
        self._stopping = True
        if self.active:
            await asyncio.wait([self.task], timeout=seconds)
        self.task.cancel()
        await asyncio.wait([self.task])
        # A message still in flight could arrive after those of the next holder.
        while self.outbox.in_flight:
            await asyncio.sleep(_IN_FLIGHT_SECONDS)

    async def commit(self) -> None:
        """Raises `FencedError` or `UnavailableError`, and this holding then ends."""
        if self.state is None:
            raise UnavailableError("the partition has been released")
        await self._commit(self.state)
        await self._share()

    async def _hold(self) -> None:
        context = self._context
        try:
            async with context.loading:
                state = await self._claim()
            self.state = state
            log.info("partition taken", partition=self.number, position=state.position.sequence)
            ticking, sharing = asyncio.create_task(self._tick()), asyncio.create_task(self._keep_sharing())
            reader = OrderedReader(
                context.jetstream, EVENTS, events_filter(self.number), state.position.sequence, state.position.stamp
            )
            try:
                await self._read(state, reader)
            finally:
                ticking.cancel()
                sharing.cancel()
                await reader.close()
        except (FencedError, UnavailableError) as error:
            self.fenced = isinstance(error, FencedError)
            log.warning("partition dropped", partition=self.number, cause=str(error))
        finally:
            self.state = None

    async def _claim(self) -> PartitionState:
        """A commit of ours ends the former holder's chain, however alive it still is."""
        context = self._context
        stored = await self._journal.load()
        config = await context.thread.run(lambda: self._partitioning.config_for(self.number))
        state = await context.thread.run(lambda: PartitionState(config, stored, self._caches))
        self._to_share = dict(state.unshared)
        await self._commit(state)
        self._read_to = state.position.time or self._read_to
        return state

    async def _read(self, state: PartitionState, reader: OrderedReader) -> None:
        heard_at = time.monotonic()
        while not self._stopping:
            try:
                entries = await reader.fetch(_FETCH_SECONDS)
            except UnavailableError:
                await asyncio.sleep(_RETRY_SECONDS)
                entries = []
            if entries:
                heard_at = time.monotonic()
                await self._feed(state, entries, reader.rewound)
                self.backlog = reader.pending
            elif time.monotonic() - heard_at > _STALE_SECONDS:
                heard_at = time.monotonic()
                await reader.close()
            if state.behind and not entries:
                await self._context.thread.run(state.catch_up)
            if self._failure:
                raise self._failure
            waited = time.monotonic() - self._committed_at
            due = waited > _COMMIT_SECONDS and (state.has_changes or self.outbox.accepted)
            if due or state.has_publications or waited > _IDLE_COMMIT_SECONDS:
                await self._commit(state)
        await self._commit(state)

    async def _feed(self, state: PartitionState, entries: list[Entry], rewound: bool) -> None:
        position, gap = state.position, None
        # Retention can only overtake a reader that is behind.
        behind = self.backlog or self.lag > 2 * TICK_SECONDS or entries[0].time - position.time > 2 * TICK_SECONDS
        if rewound:
            gap = "the servers have lost events that they had stored"
        elif behind and await self._oldest_kept() > position.sequence + 1:
            gap = "the servers dropped events before they were read; see cluster.retention"
        await self._context.thread.run(lambda: state.feed(entries, gap))
        self._read_to, self.fed_at = position.time or self._read_to, time.monotonic()

    async def _oldest_kept(self) -> int:
        while True:
            with suppress(UnavailableError), self._context.jetstream.api() as api:
                return (await api.stream_info(EVENTS)).state.first_seq
            await asyncio.sleep(_RETRY_SECONDS)

    async def _commit(self, state: PartitionState) -> None:
        context, health = self._context, self._context.health
        async with self._committing:
            while not (self._failure or context.holds(self.number)):
                await asyncio.sleep(_RETRY_SECONDS)
            if self._failure:
                raise self._failure
            request, whole = self.outbox.take_request(), self._journal.wants_snapshot
            shared, self._shared = self._shared, []
            try:
                with counted_commit(health):
                    commit = await context.thread.run(lambda: state.take_commit(request, whole, shared))
                    await self._journal.commit(commit.changes, whole=whole)
            except (FencedError, UnavailableError) as error:
                self._failure = error
                raise
            self._committed_at = time.monotonic()
            self.outbox.load(commit.to_publish)
            self._to_share |= commit.to_share
            self.unpublished = commit.outbox
            health.outbox_dropped += commit.dropped
            if self.lag > _STALE_SECONDS:  # what a backlog asked for may have come since
                commit.outcome.commands.clear()
            await context.thread.run(lambda: record_outcome(health, commit.outcome))
            await context.thread.run(lambda: context.history.keep_own(commit.history))
            context.on_commit(commit.outcome)

    async def _keep_sharing(self) -> None:
        """Apart from commits, so that a history that takes nothing holds up no event."""
        while True:
            await self._share()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _share(self) -> None:
        async with self._sharing:
            with suppress(UnavailableError):
                while self._to_share and self.active:
                    key = next(iter(self._to_share))
                    await self._context.history.store(self._to_share[key])
                    del self._to_share[key]
                    self._shared.append(key)
            while len(self._to_share) > _MOST_UNSHARED:
                self._context.health.history_failures += 1
                self._shared.append(key := next(iter(self._to_share)))
                del self._to_share[key]

    async def _tick(self) -> None:
        sender = uuid.uuid4().hex[:8]
        for number in count():
            with suppress(UnavailableError):
                await self._context.jetstream.send(events_prefix(self.number) + TICK, f"{sender} {number}".encode())
            await asyncio.sleep(TICK_SECONDS)
