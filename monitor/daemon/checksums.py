"""SQLite checks the structure of a file, but not its contents. So each row has a checksum."""

import sqlite3
from zlib import crc32


def checksum_of(key: str, value: bytes) -> int:
    return crc32(value, crc32(key.encode()))


def verify(key: object, value: object, checksum: object) -> None:
    if not (isinstance(key, str) and isinstance(value, bytes) and checksum_of(key, value) == checksum):
        raise sqlite3.DatabaseError("a row does not match its checksum")
