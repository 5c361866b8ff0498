"""A partition's state on the servers: a snapshot, and then each commit's changes, as one chain of records.

Every record names the record that it follows, and only the first to follow a given one counts. That is the
compare-and-swap. The server's own test of the expected sequence turns away nearly every loser, but 2.9 applies it
before replication, where two writers can both pass. So a writer also reads back what came first.

A commit takes as many records as it needs, and counts once its last is there.
"""

import asyncio
import os
import struct
import zlib
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import orjson

from monitor.cluster.jetstream import JetStream, UnavailableError
from monitor.cluster.subjects import STATE, state_subject
from monitor.model.errors import InputError

State: TypeAlias = dict[str, dict[str, bytes]]  # by owner and key
Changes: TypeAlias = Mapping[str, Mapping[str, bytes | None]]  # None deletes

FORMAT = 3  # records of the earlier ones are read too
RECORD_BYTES = 512 << 10
_HEADING = struct.Struct("<BQ8s?II")
_LEAST_COMPACTED_BYTES, _MOST_RECORDS = 1 << 20, 500
_DELETIONS_A_RECORD = 10
_PATIENCE_SECONDS = 60.0
_RETRY_SECONDS = 0.25


class FencedError(Exception):
    """Another writer has continued the chain."""


class _Heading(NamedTuple):
    format: int
    follows: int
    writer: bytes
    whole: bool  # the commit is a snapshot
    part: int
    parts: int

    @classmethod
    def of(cls, record: bytes) -> "_Heading":
        if not record or not 1 <= record[0] <= FORMAT:
            raise InputError(f"the stream {STATE} holds state in a format that this fsm-monitor cannot read; upgrade")
        return cls(*_HEADING.unpack_from(record))


class Journal:
    def __init__(self, jetstream: JetStream, partition: int | str) -> None:
        self._jetstream, self._subject = jetstream, state_subject(partition)
        self._writer = os.urandom(8)
        self._head = 0  # the sequence number of the last record that counts
        self._last = 0  # and of the last that we know of
        self._begun = 0  # and of the first of the latest snapshot, which may be unfinished
        self._kept: list[int] = []
        self._obsolete: list[int] = []  # those before a finished snapshot
        self._snapshot_bytes = self._later_bytes = self._later_records = 0

    @property
    def wants_snapshot(self) -> bool:
        """Late enough that snapshots add at most half to what is written, and soon enough to keep loading quick."""
        outgrown = self._later_bytes > max(2 * self._snapshot_bytes, _LEAST_COMPACTED_BYTES)
        return outgrown or self._later_records > max(_MOST_RECORDS, self._snapshot_bytes >> 10)

    async def load(self) -> State:
        """The state as of the latest commit. Only a `commit` that succeeds after it shows that none was missed."""
        state: State = defaultdict(dict)
        parts: list[bytes] = []
        while found := await self._jetstream.get(STATE, self._last + 1, self._subject):
            heading = _Heading.of(found.payload)
            self._pass(found.sequence)
            begins = heading.whole and not heading.part
            if heading.follows > self._head and not begins:
                raise UnavailableError("a record of the state is missing, as if compacted while it was read")
            if heading.follows >= self._head:
                self._head = found.sequence
                parts[heading.part :] = [found.payload[_HEADING.size :]]
                if begins:
                    self._begun = found.sequence
                if len(parts) == heading.parts:
                    self._count(heading.whole, sum(map(len, parts)))
                    await asyncio.to_thread(_apply, state, b"".join(parts), heading.whole)
        return state

    async def commit(self, changes: Changes, *, whole: bool = False) -> None:
        """All or nothing. After any error it is unknown which, and this journal is of no further use."""
        body = await asyncio.to_thread(_pack, changes)
        starts = range(0, len(body), RECORD_BYTES)
        for part, start in enumerate(starts):
            heading = _HEADING.pack(FORMAT, self._head, self._writer, whole, part, len(starts))
            await self._append(heading + body[start : start + RECORD_BYTES])
            if whole and not part:
                self._begun = self._head
        self._count(whole, len(body))
        with suppress(UnavailableError):  # the next commit carries on
            await self._delete_obsolete(_DELETIONS_A_RECORD * len(starts))

    async def _delete_obsolete(self, most: int) -> None:
        """Newest first, so that what is left is still the start of a chain.

        Never by a purge: a 2.9.10 server that restarts replays that without its filter, on every partition.
        """
        for sequence in self._obsolete[: -most - 1 : -1]:
            await self._jetstream.delete(STATE, sequence)
            self._obsolete.pop()

    async def _append(self, record: bytes) -> None:
        deadline, cause = _now() + _PATIENCE_SECONDS, "the servers have lost the end of the state"
        while _now() < deadline:
            stored = 0
            try:
                stored = await self._jetstream.store(self._subject, record, after=self._last)
            except UnavailableError as error:
                cause = str(error)  # it may be there all the same
            if stored == self._last + 1:
                self._head = self._pass(stored)
                return
            with suppress(UnavailableError):
                if await self._came_first(record):
                    return
            await asyncio.sleep(_RETRY_SECONDS)
        raise UnavailableError(cause)

    async def _came_first(self, record: bytes) -> bool:
        """False if nothing follows the head yet."""
        while found := await self._jetstream.get(STATE, self._last + 1, self._subject):
            self._pass(found.sequence)
            if found.payload == record:
                self._head = found.sequence
                return True
            if _Heading.of(found.payload).follows >= self._head:
                raise FencedError("another worker has committed to the partition")
        return False

    def _pass(self, sequence: int) -> int:
        self._last = sequence
        self._kept.append(sequence)
        return sequence

    def _count(self, whole: bool, size: int) -> None:
        if whole:
            older = self._kept.index(self._begun)
            self._obsolete += self._kept[:older]
            del self._kept[:older]
            self._snapshot_bytes, self._later_bytes, self._later_records = size, 0, 0
        else:
            self._later_bytes += size
            self._later_records += 1


def _pack(changes: Changes) -> bytes:
    """A line of JSON with each key's length, or null, and then the values."""
    sizes = {
        owner: {key: None if value is None else len(value) for key, value in rows.items()}
        for owner, rows in changes.items()
    }
    values = [value for rows in changes.values() for value in rows.values() if value]
    return zlib.compress(b"".join([orjson.dumps(sizes), b"\n", *values]), 1)


def _apply(state: State, packed: bytes, whole: bool) -> None:
    body = zlib.decompress(packed)
    at = body.index(b"\n") + 1
    if whole:
        state.clear()
    for owner, sizes in orjson.loads(body[:at]).items():
        rows = state[owner]
        for key, size in sizes.items():
            if size is None:
                rows.pop(key, None)
            else:
                rows[key] = body[at : at + size]
                at += size


def _now() -> float:
    return asyncio.get_running_loop().time()
