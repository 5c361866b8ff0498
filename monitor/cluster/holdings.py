"""A worker's leases, and what it runs for them: its partitions, and with the first of those the intake."""

import asyncio
import time
import uuid
from collections.abc import Callable, Mapping

from monitor.cluster.config_record import ConfigRecord
from monitor.cluster.forwarder import Forwarder
from monitor.cluster.history import ClusterHistory
from monitor.cluster.jetstream import ANSWER_SECONDS, JetStream
from monitor.cluster.membership import Membership, WorkerEntry, fair_shares
from monitor.cluster.partition import Partition, PartitionContext
from monitor.cluster.partition_state import PartitionState
from monitor.cluster.partitioning import Partitioning
from monitor.cluster.reconnections import Reconnections
from monitor.cluster.subjects import INTAKE_PARTITION
from monitor.engine.building import AnyCache
from monitor.logs import log
from monitor.pipeline.pipeline import Outcome, Pipeline
from monitor.service.health import Health
from monitor.service.service import EngineThread, TryAgainError, holds_stream

_TRUSTED = 0.9  # the share of a lease for which its holder relies on it
_SETTLING_SECONDS = ANSWER_SECONDS + 1  # after the store was out of reach, the others get this long to renew
_RELEASE_SECONDS = 5.0
_CHANGING_HANDS = "the stream belongs to partition {}, which is changing hands"


class Holdings:
    def __init__(
        self,
        partitioning: Partitioning,
        jetstream: JetStream,
        health: Health,
        thread: EngineThread,
        on_commit: Callable[[Outcome], None],
        history: ClusterHistory,
    ) -> None:
        self.name = uuid.uuid4().hex[:12]
        self.partitioning, self.config_record = partitioning, ConfigRecord.of(partitioning)
        self.membership = Membership(jetstream)
        self.partitions: dict[int, Partition] = {}
        self.acquired = self.fenced = 0
        self._jetstream = jetstream
        self._context = PartitionContext(jetstream, health, thread, self._holds, on_commit, history)
        self._caches: Mapping[str, AnyCache] = {}
        self._releasing: dict[int, asyncio.Task[None]] = {}
        self.forwarder: Forwarder | None = None
        self.reconnections = Reconnections(jetstream)
        self._trusted_until = self._steady_since = 0.0  # on the monotonic clock

    @property
    def is_current(self) -> bool:
        """Whether our configuration is the cluster's."""
        return self.config_record == self.membership.config_record

    @property
    def runs_intake(self) -> bool:
        return self.partitioning.settings.reads_broker and INTAKE_PARTITION in self.partitions

    @property
    def intake_problem(self) -> str | None:
        return self.forwarder.problem if self.forwarder else "starting"

    def configure(
        self, partitioning: Partitioning, config_record: ConfigRecord, caches: Mapping[str, AnyCache]
    ) -> None:
        """The leases stay. The next round loads each partition again, under the new configuration."""
        self.partitioning, self.config_record, self._caches = partitioning, config_record, caches
        self._release_all()

    def pipelines(self) -> list[Pipeline]:
        return [state.pipeline for p in list(self.partitions.values()) if (state := p.state) and p.active]

    def locate(self, monitor: str, stream: str, own_url: str) -> str | None:
        """The URL of the other worker that holds the stream, if any. Raises `TryAgainError` if nobody does."""
        if monitor not in self.partitioning.placements:
            return None
        number = self.partitioning.partition_of(monitor, stream)
        if number in self.partitions and self.partitions[number].active:
            return None
        holder = self.membership.holder_of(number)
        if holder is None or holder.url == own_url or time.monotonic() > self._trusted_until:
            raise TryAgainError(_CHANGING_HANDS.format(number))
        return holder.url

    def find(self, monitor: str, stream: str) -> tuple[Partition, PartitionState] | None:
        """For the engines' thread. Only a partition that is ours at this moment can say that it has no such stream."""
        if monitor not in self.partitioning.placements:
            return None
        number = self.partitioning.partition_of(monitor, stream)
        if not ((partition := self.partitions.get(number)) and (state := partition.state) and partition.active):
            raise TryAgainError(_CHANGING_HANDS.format(number))
        return (partition, state) if holds_stream(state.pipeline, monitor, stream) else None

    def eligible(self) -> list[str]:
        """The workers that run the cluster's configuration."""
        return [name for name, member in self.membership.members.items() if self.membership.is_current(member)]

    def awaited(self) -> set[int]:
        """The partitions of our share that we cannot speak for yet."""
        return self._fair_share() - {number for number, partition in self.partitions.items() if partition.active}

    async def round(self, entry: WorkerEntry) -> None:
        """Renews the lease, gives up what is no longer our share, and takes what is."""
        membership, began = self.membership, time.monotonic()
        if began > self._trusted_until:
            self.note_outage()
        await membership.renew(self.name, entry)
        await membership.refresh()
        self._trusted_until = began + _TRUSTED * membership.lease_seconds
        former = dict(self.partitions)
        self._forget_ended()
        share = self._share()
        for number in self.partitions.keys() - (share & membership.held_by(self.name)) - self._releasing.keys():
            self._release(number)
        moves = dict.fromkeys(membership.held_by(self.name) - share - self.partitions.keys(), "")
        moves |= {number: self.name for number in share if membership.holder_of(number) is None}
        if moves:
            await asyncio.gather(*(membership.assign(number, holder) for number, holder in moves.items()))
            await membership.read_leases()
        if self.is_current:
            for number in sorted(share & membership.held_by(self.name) - self.partitions.keys()):
                self.partitions[number] = Partition(number, self.partitioning, self._caches, self._context)
                if number in former:  # or one that fails at each try would never seem stalled
                    self.partitions[number].fed_at = former[number].fed_at
                self.acquired += 1
        if self.runs_intake and not self.forwarder and INTAKE_PARTITION not in self._releasing:
            self.forwarder = Forwarder(self.partitioning, self._jetstream, lambda: self._holds(INTAKE_PARTITION))
        await self.reconnections.watch(INTAKE_PARTITION in self.partitions and not self.runs_intake)

    def note_outage(self) -> None:
        self._steady_since = time.monotonic()

    async def release_all(self) -> None:
        self._release_all()
        if self._releasing:
            await asyncio.wait(self._releasing.values(), timeout=2 * _RELEASE_SECONDS)

    def cancel(self) -> None:
        for partition in self.partitions.values():
            partition.task.cancel()
        if self.forwarder:
            self.forwarder.task.cancel()

    def _holds(self, number: int) -> bool:
        return self.membership.leases[number].holder == self.name and time.monotonic() < self._trusted_until

    def _share(self) -> set[int]:
        """What to hold now. A holder that seems to be gone may only have been as cut off as we were."""
        membership = self.membership
        absent = {lease.holder for lease in membership.leases.values()} - membership.members.keys() - {""}
        settling = absent and time.monotonic() < self._steady_since + _SETTLING_SECONDS
        return membership.held_by(self.name) if settling and self.is_current else self._fair_share()

    def _fair_share(self) -> set[int]:
        if not self.is_current:
            return set()
        holders = {number: lease.holder for number, lease in self.membership.leases.items()}
        return fair_shares(holders, {*self.eligible(), self.name})[self.name]

    def _release(self, number: int) -> None:
        async def release(partition: Partition) -> None:
            if number == INTAKE_PARTITION and self.forwarder:
                await self.forwarder.stop(_RELEASE_SECONDS / 2)
            await partition.stop(_RELEASE_SECONDS)
            log.info("partition released", partition=number)

        self._releasing[number] = asyncio.create_task(release(self.partitions[number]))

    def _release_all(self) -> None:
        for number in self.partitions.keys() - self._releasing.keys():
            self._release(number)

    def _forget_ended(self) -> None:
        if (forwarder := self.forwarder) and not self.runs_intake:
            forwarder.task.cancel()
        if forwarder and forwarder.task.done():
            self.forwarder = None
            if not forwarder.task.cancelled():
                forwarder.task.result()
        for number, partition in list(self.partitions.items()):
            if partition.task.done() and self._releasing.get(number, partition.task).done():
                del self.partitions[number]
                self._releasing.pop(number, None)
                self.fenced += partition.fenced
                if not partition.task.cancelled():
                    partition.task.result()
