"""Inserts many rows with each statement, so that SQLite opens the table's indexes once for all of them."""

import sqlite3
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

_ROWS_AT_ONCE = 50


def insert_rows(database: sqlite3.Connection, table: str, rows: Sequence[Sequence[Any]], on_conflict: str = "") -> None:
    """If it raises, the caller must roll back: some of the rows may be in."""
    whole = len(rows) - len(rows) % _ROWS_AT_ONCE
    for start in range(0, whole, _ROWS_AT_ONCE):
        cells = list(chain.from_iterable(rows[start : start + _ROWS_AT_ONCE]))
        database.execute(_statement(table, len(rows[0]), _ROWS_AT_ONCE, on_conflict), cells)
    if whole < len(rows):
        database.executemany(_statement(table, len(rows[0]), 1, on_conflict), rows[whole:])


@cache
def _statement(table: str, width: int, rows: int, on_conflict: str) -> str:
    # With the default of ABORT, SQLite would copy each page that it changes, in order to undo this statement alone.
    return f"INSERT OR FAIL INTO {table} VALUES {', '.join(['(' + ', '.join('?' * width) + ')'] * rows)} {on_conflict}"
