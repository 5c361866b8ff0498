"""The state file's outbox. Alarm messages are much alike, so a row holds several, compressed together.

A row has the number of its last message. Its topics are parted by `#` and its payloads by NUL, which they cannot hold.
A message that is deleted before the rest of its row leaves an empty topic. In formats 1 and 2, a row has one message.
"""

import sqlite3
from collections.abc import Collection, Iterator, Sequence

import zstandard

from monitor.daemon.checksums import checksum_of, verify
from monitor.model.messages import Publication
from monitor.mqtt.outbox import Numbered
from monitor.mqtt.outbox_limit import OutboxEntry

SCHEMA = """CREATE TABLE outbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL, payload BLOB NOT NULL, checksum INTEGER NOT NULL
);"""
_IN_A_ROW = 32
_FROM = "SELECT number, topic, payload, checksum FROM outbox WHERE number >= ? ORDER BY number"


class OutboxTable:
    """Changes are made within the caller's transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._compressor, self._decompressor = zstandard.ZstdCompressor(-1), zstandard.ZstdDecompressor()

    def add(self, publications: Sequence[Publication]) -> None:
        if not publications:
            return
        last = self.last_number()
        for start in range(0, len(publications), _IN_A_ROW):
            topics, payloads = zip(*publications[start : start + _IN_A_ROW], strict=True)
            named, body = "#".join(topics), self._compressor.compress(b"\0".join(payloads))
            row = last + start + len(topics), named, body, checksum_of(named, body)
            self._database.execute("INSERT INTO outbox VALUES (?, ?, ?, ?)", row)

    def delete(self, numbers: Collection[int]) -> None:
        gone, done = set(numbers), 0
        for number in sorted(gone):
            if number <= done or not (row := next(self._rows(number, f"{_FROM} LIMIT 1"), None)):
                continue
            first, topics, body = row
            left = ["" if own in gone else topic for own, topic in enumerate(topics, first)]
            named, done = "#".join(left), first + len(topics) - 1
            if any(left):
                query = "UPDATE outbox SET topic = ?, checksum = ? WHERE number = ?"
                self._database.execute(query, (named, checksum_of(named, body), done))
            else:
                self._database.execute("DELETE FROM outbox WHERE number = ?", (done,))

    def messages(self, after: int = 0) -> Iterator[Numbered]:
        for first, topics, body in self._rows(after + 1):
            is_compressed = body.startswith(zstandard.FRAME_HEADER)  # format 1's are not
            payloads = (self._decompressor.decompress(body) if is_compressed else body).split(b"\0")
            for number, (topic, payload) in enumerate(zip(topics, payloads, strict=True), first):
                if topic and number > after:
                    yield number, Publication(topic, payload)

    def entries(self, after: int) -> Iterator[OutboxEntry]:
        return (OutboxEntry(number, topic, not payload) for number, (topic, payload) in self.messages(after))

    def count(self) -> int:
        return sum(len(topics) - topics.count("") for _, topics, _ in self._rows(0))

    def last_number(self) -> int:
        """Of the last message ever added, or 0."""
        return int(self._database.execute("SELECT total(seq) FROM sqlite_sequence WHERE name = 'outbox'").fetchone()[0])

    def oldest(self) -> int:
        """Its number, or 0."""
        for first, topics, _ in self._rows(0, f"{_FROM} LIMIT 1"):
            return next(number for number, topic in enumerate(topics, first) if topic)
        return 0

    def _rows(self, least: int, query: str = _FROM) -> Iterator[tuple[int, list[str], bytes]]:
        """From the row that holds this number on: the number of its first message, its topics and its payloads."""
        for last, named, body, checksum in self._database.execute(query, (least,)):
            verify(named, body, checksum)
            topics = named.split("#")
            yield last - len(topics) + 1, topics, body
