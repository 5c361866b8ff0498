"""Reads one filter of a stream, in order and without a hole, through a consumer that is replaced at any doubt.

The server keeps no position for us and gets no acknowledgements: the position is committed with the state.
A stream that loses its end, as in a power cut, uses those sequence numbers again. Timestamps give that away.

The library's `fetch` cannot limit a batch's bytes, and costs several times as much a message, so the pulling is ours.
"""

import asyncio
import re
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import orjson
from nats.js.api import AckPolicy, ConsumerConfig, ConsumerInfo, DeliverPolicy

from monitor.cluster.jetstream import ANSWER_SECONDS, JetStream, UnavailableError

_BATCH, _BATCH_BYTES = 5000, 2 << 20
_ABANDONED_SECONDS = 30
_CREATION_WAITS = (0.5, 0.5, 1, 1, 1, 1, 2, 2, 2, 4, 4, 4)
_NANOSECONDS = 10**9
_SAME_SECONDS = 1e-5
# A server may store such a subject, and yet break its link to another server whenever a consumer sends it there.
_UNROUTABLE = re.compile(r"[\t\r\n]|^.{4000}")


class Entry(NamedTuple):
    sequence: int
    time: float  # when the stream's leader took it
    subject: bytes
    headers: bytes | None
    payload: bytes


class OrderedReader:
    def __init__(self, jetstream: JetStream, stream: str, subject: str, position: int, stamp: float) -> None:
        self._jetstream, self._stream, self._subject = jetstream, stream, subject
        self._position, self._stamp = position, stamp  # the sequence number and time of the last entry taken
        self._lost = False  # the position means nothing, so the time stands in for it
        self._found_again = False
        self.rewound = False  # the last `fetch` gave the first entries since such a loss
        self.pending = 0  # entries that were still to come after it
        self._consumer: tuple[str, str, Callable[[], Awaitable[None]]] | None = None  # name, inbox, unsubscribe
        self._entries: list[Entry] = []
        self._delivered = self._enough = self._requests = 0
        self._request = b""
        self._answered = asyncio.Event()
        self._broken = self._oversize = False
        self._may_be_blocked = False  # the last consumer failed, which the next entry may be to blame for

    async def fetch(self, seconds: float) -> list[Entry]:
        """What arrives within that time, or a full batch as soon as there is one."""
        if self._broken:
            await self.close()
        if self._may_be_blocked and (entries := await self._take_unroutable()):
            self.rewound = False
            return entries
        name, inbox, _ = self._consumer or await self._create()
        limits = {"batch": 1} if self._oversize else {"batch": _BATCH, "max_bytes": _BATCH_BYTES}
        self._oversize, self._enough = False, self._delivered + limits["batch"]
        self._requests += 1
        self._request = f"{inbox}.{self._requests}".encode()
        self._answered.clear()
        request = orjson.dumps({**limits, "expires": int(seconds * _NANOSECONDS)})
        try:
            await self._jetstream.send(
                f"$JS.API.CONSUMER.MSG.NEXT.{self._stream}.{name}", request, self._request.decode()
            )
            async with asyncio.timeout(seconds + ANSWER_SECONDS):
                await self._answered.wait()
        except TimeoutError:
            self._broken |= not self._entries  # replacing one that is only slow would add to the server's load
        except UnavailableError:
            self._broken = True
        entries, self._entries = self._entries, []
        self.rewound, self._found_again = self._found_again, False
        if self._broken and not entries:
            raise UnavailableError(f"the consumer of {self._stream} stopped answering")
        return entries

    async def close(self) -> None:
        """The next `fetch` carries on with a new consumer. It awaits no answer, since the server may be dead."""
        consumer, self._consumer, self._broken = self._consumer, None, False
        if consumer:
            self._may_be_blocked = True
            await consumer[2]()
            with suppress(UnavailableError):
                await self._jetstream.send(f"$JS.API.CONSUMER.DELETE.{self._stream}.{consumer[0]}", reply=consumer[1])

    async def _take_unroutable(self) -> list[Entry]:
        """The next entry, if no consumer can be relied on to bring it. The answer to a request has it encoded."""
        self._may_be_blocked = False
        self._lost = self._lost or await self._position_is_reused()
        found = None if self._lost else await self._jetstream.get(self._stream, self._position + 1, self._subject)
        if found and _UNROUTABLE.search(found.subject):
            self._position, self._stamp, self._may_be_blocked = found.sequence, found.time, True
            return [Entry(found.sequence, found.time, found.subject.encode(), found.headers, found.payload)]
        return []

    async def _create(self) -> tuple[str, str, Callable[[], Awaitable[None]]]:
        self._lost = self._lost or await self._position_is_reused()
        config = ConsumerConfig(
            filter_subject=self._subject,
            deliver_policy=DeliverPolicy.BY_START_TIME if self._lost else DeliverPolicy.BY_START_SEQUENCE,
            opt_start_time=datetime.fromtimestamp(self._stamp, UTC) if self._lost else None,
            opt_start_seq=None if self._lost else self._position + 1,
            ack_policy=AckPolicy.NONE,
            num_replicas=1,
            mem_storage=True,
            inactive_threshold=_ABANDONED_SECONDS,
        )
        created = await self._first_created(config)
        self.pending, self._delivered = created.num_pending or 0, 0
        self._consumer = created.name, *await self._jetstream.listen(self._receive)
        return self._consumer

    async def _position_is_reused(self) -> bool:
        """It takes a later time to show that: a new leader may only be a little behind."""
        if not self._position:
            return False
        if last := await self._jetstream.get(self._stream, self._position):
            return abs(last.time - self._stamp) > _SAME_SECONDS
        with self._jetstream.api() as api:
            end = (await api.stream_info(self._stream)).state.last_seq
        newest = await self._jetstream.get(self._stream, end) if 0 < end < self._position else None
        return newest is not None and newest.time > self._stamp

    async def _first_created(self, config: ConsumerConfig) -> ConsumerInfo:
        """The servers may give a consumer to a dead one of them, or take long to count a backlog. So this asks again
        without giving up on what it has asked. Spare consumers expire."""

        async def create() -> ConsumerInfo:
            with self._jetstream.api(_ABANDONED_SECONDS) as api:
                return await api.add_consumer(self._stream, config, name=f"fsm-{uuid.uuid4().hex[:16]}")

        attempts = []
        try:
            for wait in _CREATION_WAITS:
                attempts.append(asyncio.create_task(create()))
                done, _ = await asyncio.wait(attempts, timeout=wait, return_when=asyncio.FIRST_COMPLETED)
                if done:
                    return done.pop().result()
            raise UnavailableError(f"no consumer of {self._stream} could be created")
        finally:
            for attempt in attempts:
                attempt.cancel()
            await asyncio.gather(*attempts, return_exceptions=True)

    def _receive(self, subject: bytes, reply: bytes, headers: bytes | None, payload: bytes) -> None:
        if self._broken:
            return
        if not reply:
            if subject == self._request:
                self._on_status(headers or b"")
            return
        # $JS.ACK.STREAM.CONSUMER.ATTEMPT, with two more tokens on some servers, and then what we want.
        if b"@" in reply:  # between servers it is REPLY@SUBJECT, which 2.9 cuts at the subject's own last @
            reply, _, start = reply.partition(b"@")
            subject = b"%s@%s" % (start, subject)
        tokens = reply.split(b".")
        sequence, delivered, nanoseconds, pending = map(int, tokens[5:] if len(tokens) == 9 else tokens[7:11])
        self._delivered += 1
        time = nanoseconds / _NANOSECONDS
        if delivered != self._delivered:
            self._broken = True
        elif time > self._stamp if self._lost else sequence > self._position:
            if self._lost:
                self._lost, self._found_again = False, True
            self._position, self._stamp, self.pending = sequence, time, pending
            self._entries.append(tuple.__new__(Entry, (sequence, time, subject, headers, payload)))
        elif time > self._stamp:  # not just a replica that is behind, and starts where it ends
            self._lost = self._broken = True
        if self._broken or delivered >= self._enough:
            self._answered.set()

    def _on_status(self, status: bytes) -> None:
        if b"Exceeds MaxBytes" in status:
            self._oversize = not self._entries
        elif not (status.startswith((b"NATS/1.0 404", b"NATS/1.0 408")) or b"Batch Completed" in status):
            self._broken = True
        self._answered.set()
