"""The cluster's intake: one worker reads the user's broker as a daemon would, and deals the messages out.

Each batch is committed to a journal together with the ledger of packet ids, and only then acknowledged and sent to the
partitions. The next holder sends the last batch again, and the partitions know it by its numbers. A former holder that
wakes up cannot commit, so all that it can send is a repeat.
"""

import asyncio
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable

import orjson

from monitor.cluster.batches import BatchWriter
from monitor.cluster.jetstream import JetStream, UnavailableError
from monitor.cluster.journal import Changes, FencedError, Journal, State
from monitor.cluster.partitioning import Partitioning
from monitor.cluster.stale_alarms import LOOKED, offer_stale_alarms
from monitor.cluster.subjects import BATCH, INTAKE, events_prefix
from monitor.ingest.router import Router
from monitor.logs import log
from monitor.mqtt.inbox import Delivery, Inbox
from monitor.mqtt.ledger import Ledger
from monitor.mqtt.publisher import Publisher
from monitor.mqtt.subscriber import Subscriber
from monitor.service.intake import Intake
from monitor.service.retained import read_former_status
from monitor.service.subscriptions import subscriptions_for

_LEDGER, _SESSION, _RECORDS = "ledger", "session", "records"  # the owners in its state
_MOST_OLD_FILTERS = 1000
_RETRY_SECONDS = 0.25
_STALLED_SECONDS = 5.0  # the broker's answers to pings make several steps a second


class _LeasedSubscriber(Subscriber):
    """Without the lease it must not connect, since that would throw its successor off the session."""

    holds: Callable[[], bool]

    def _wanted(self) -> bool:
        return self.holds() and super()._wanted()


class Forwarder:
    def __init__(self, partitioning: Partitioning, jetstream: JetStream, holds: Callable[[], bool]) -> None:
        self._partitioning, self._jetstream, self._holds = partitioning, jetstream, holds
        self._journal = Journal(jetstream, INTAKE)
        self._state: State = defaultdict(dict)
        self._work = asyncio.Event()
        self._inbox = Inbox(self._work.set)
        self._subscriber: _LeasedSubscriber | None = None
        self._stepped = time.monotonic()
        self._cause = "nothing has been stored"  # why it would be stalled
        self._stopping = False
        self._may_be_stale = True  # alarms may be retained that the partitions know nothing of
        self.task = asyncio.create_task(self._hold())

    @property
    def problem(self) -> str | None:
        """Why events are not reaching the partitions."""
        if self._subscriber is None or self.task.done():
            return "starting"
        waited = time.monotonic() - self._stepped
        return self._subscriber.unready or (f"{self._cause} for {waited:.0f} s" if waited > _STALLED_SECONDS else None)

    @property
    def shortfalls(self) -> dict[str, str]:
        """What the broker grants that is too little, with the cost."""
        return self._subscriber.shortfalls if self._subscriber else {}

    async def stop(self, seconds: float) -> None:
        """What it has not committed by then, the broker sends to the next holder."""
        self._stopping = True
        self._work.set()
        if self._holds():
            await asyncio.wait([self.task], timeout=seconds)
        self.task.cancel()
        await asyncio.wait([self.task])

    async def _hold(self) -> None:
        try:
            self._state = await self._journal.load()
            await self._forward()
        except* (FencedError, UnavailableError) as errors:
            log.warning("intake dropped", cause=str(errors.exceptions[0]))

    async def _forward(self) -> None:
        config = self._partitioning.config
        session = {key: orjson.loads(value) for key, value in self._state[_SESSION].items()}
        wanted = Router(config).filters
        old = [pattern for pattern in session.get("filters", ()) if pattern not in wanted][-_MOST_OLD_FILTERS:]
        client_id = session.get("client_id") or f"fsm-cluster-{os.urandom(5).hex()}"
        self._may_be_stale = session.get("may_be_stale", True)
        if (former := session.get("former_status")) is None:
            former = await asyncio.to_thread(read_former_status, config, threading.Event())
        # This ends the former holder's chain. The broker must learn no id or filter that a crash would make us forget.
        await self._commit({_SESSION: _rows(client_id=client_id, filters=[*old, *wanted], former_status=former)})
        await self._send_records()
        log.info("intake taken")

        ledger = Ledger(self._state[_LEDGER].items())
        writer = BatchWriter(self._partitioning, session.get("number", 0))
        had_session, subscribed = session.get("had_session", False), session.get("subscribed", ())
        intake = Intake(writer, ledger, had_session=had_session, restored=False, filters=subscribed)
        publisher = Publisher(tuple, shares_connection=True)  # of the status alone
        subscriptions = subscriptions_for(config, wanted, old)
        subscriber = _LeasedSubscriber(config, client_id, subscriptions, self._inbox, publisher, lambda: None)
        subscriber.holds, self._subscriber = self._holds, subscriber
        async with asyncio.TaskGroup() as tasks:
            connecting = tasks.create_task(subscriber.run())
            looking = tasks.create_task(self._look_for_stale_alarms(writer, client_id, former))
            while not self._stopping:
                await self._work.wait()
                await self._step(subscriber, intake, ledger, writer)
            looking.cancel()
            if subscriber.session:
                subscriber.session.stop_receiving()
            await self._step(subscriber, intake, ledger, writer)
            await subscriber.leave()
            connecting.cancel()

    async def _look_for_stale_alarms(self, writer: BatchWriter, client_id: str, former: str) -> None:
        if self._may_be_stale and writer.config.service.alarms.publish:
            looked = await offer_stale_alarms(writer, self._jetstream, client_id, former, lambda: self.problem is None)
            self._may_be_stale = not looked

    async def _step(self, subscriber: Subscriber, intake: Intake, ledger: Ledger, writer: BatchWriter) -> None:
        self._work.clear()
        arrivals = self._inbox.take()
        if subscriber.session:
            subscriber.session.connection.set_reading(True)
        intake.process(arrivals)
        records = {
            f"{partition} {at}": record
            for partition, own in writer.take(time.time()).items()
            for at, record in enumerate(own)
        }
        receipt, entries = intake.take_receipt(), ledger.take_changes()
        if records or entries:
            session = _rows(had_session=intake.had_session, number=writer.number, may_be_stale=self._may_be_stale)
            session |= _rows(subscribed=intake.filters)
            sent = dict.fromkeys(self._state[_RECORDS])
            await self._commit({_LEDGER: entries, _SESSION: session, _RECORDS: sent | records})
        if subscriber.session:
            first = next((arrival.time for arrival in arrivals if isinstance(arrival, Delivery)), time.time())
            subscriber.session.acknowledge(receipt, time.time() - first)
        if records:
            await self._send_records()
        self._stepped = time.monotonic()

    async def _commit(self, changes: Changes) -> None:
        for owner, rows in changes.items():
            merged = {**self._state[owner], **rows}
            self._state[owner] = {key: value for key, value in merged.items() if value is not None}
        while not self._holds():
            await asyncio.sleep(_RETRY_SECONDS)
        whole = self._journal.wants_snapshot
        await self._journal.commit(self._state if whole else changes, whole=whole)

    async def _send_records(self) -> None:
        by_partition: defaultdict[int, list[bytes]] = defaultdict(list)
        for key in sorted(self._state[_RECORDS], key=lambda key: int(key.split()[1])):
            by_partition[int(key.split()[0])].append(self._state[_RECORDS][key])
        await asyncio.gather(*(self._send(partition, records) for partition, records in by_partition.items()))
        self._cause = "nothing has been stored"

    async def _send(self, partition: int, records: list[bytes]) -> None:
        """Each is stored before the next is sent, since a partition drops whatever comes behind a higher number."""
        for record in records:
            while True:
                try:
                    with self._jetstream.api() as api:
                        await api.publish(events_prefix(partition) + BATCH, record)
                    break
                except UnavailableError as error:
                    self._cause = f"{error}, and nothing has been stored"
                await asyncio.sleep(_RETRY_SECONDS)


async def expect_stale_alarms(jetstream: JetStream) -> None:
    """Has the next workers look for them again. No worker may be running."""
    journal = Journal(jetstream, INTAKE)
    await journal.load()
    await journal.commit({_SESSION: _rows(may_be_stale=True), LOOKED: {LOOKED: None}})


def _rows(**values: object) -> dict[str, bytes]:
    return {key: orjson.dumps(value) for key, value in values.items()}
