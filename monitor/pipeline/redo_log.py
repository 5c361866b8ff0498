"""Stores an engine's inputs in place of the streams that they changed, which is far less to write under load.

The log is rows of the engine's own state, so it goes wherever that does. A restore applies it to the streams as they
were last stored. Each row also has the alarm changes that were told, so that none is told twice, and so that they can
be put right if the configuration has changed meanwhile.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import orjson
import zstandard

from monitor.engine.building import AnyEngine
from monitor.model.events import Burst, Columns, Event
from monitor.model.inputs import Input, Resume, TimePasses
from monitor.model.machine import Machine, modelled
from monitor.model.results import Alarm, AlarmChange, Notice, Rejected

PREFIX = "redo/"

# These bound the work of a restart. The more streams there are to store, the longer the log may grow first.
_MOST_ROWS, _MOST_ALARM_CHANGES = 5000, 5000
_LEAST_BYTES, _BYTES_A_STREAM, _MOST_BYTES = 8 << 20, 16 << 10, 32 << 20
_LEAST_COMPRESSED = 1 << 16  # bytes; rows of signals' values are long, and shrink for less than writing them costs
_PAUSE = 1_000_000  # inputs that are not logged, after a log in which streams seldom spoke twice
_KINDS: dict[str, Any] = {
    "event": Event,
    "burst": Burst,
    "columns": Columns,
    "resume": Resume,
    "time_passes": TimePasses,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}


class Hurry(IntEnum):
    """How many streams a log may cover. The commit that stores them all holds up every message, for 20 µs each."""

    NONE = 0
    BUSY = 4000
    BEHIND = 25_000


class RedoLog:
    """Inputs reach its engine through it, and notices and what is to be stored come out through it."""

    def __init__(self, engine: AnyEngine) -> None:
        self.engine = engine
        # It is not stored which runs may have begun unheard.
        self._usable = not any(own.novelty and own.novelty.late_start for own in modelled(engine.monitor))
        # A machine has a row for each part besides its own. No log covers more rows than a backlog's may.
        parts = len(engine.monitor.modelled) if isinstance(engine.monitor, Machine) else 0
        self._most_streams = Hurry.BEHIND // (1 + parts)
        self._in_full = True
        self._overdue = self._pause = 0
        self._paused_at = Hurry.NONE
        self._untold: list[Notice] = []
        # Since changes were last taken.
        self._inputs: list[Input] = []
        self._told: list[AlarmChange] = []
        self._begin()

    def _begin(self) -> None:
        self._keys: list[str] = []
        self._streams: set[str] = set()
        self._bytes = self._logged = self._alarm_changes = 0

    def restore(self, items: Iterable[tuple[str, bytes]]) -> bool:
        """As the engine's own."""
        rows: dict[str, bytes] = {}

        def others() -> Iterator[tuple[str, bytes]]:
            for key, row in items:
                if key.startswith(PREFIX):
                    rows[key] = row
                else:
                    yield key, row

        whole = self.engine.restore(others())
        self._keys = sorted(rows)
        told: dict[str, tuple[str, bool, Alarm]] = {}
        for key in self._keys:
            runs, changes = orjson.loads(rows[key] if rows[key].startswith(b"[") else zstandard.decompress(rows[key]))
            self.engine.apply(_loaded(_KINDS[name], fields) for name, run in runs for fields in run)
            told |= {alarm["incident"]: (stream, is_up, Alarm.from_json(alarm)) for stream, is_up, alarm in changes}
        self._untold = self._news_since(told)
        return whole

    def apply(self, inputs: Sequence[Input]) -> None:
        self._inputs += inputs
        self.engine.apply(inputs)

    def catch_up(self, most: int) -> int:
        """As the engine's own. Deadlines that are met in slices follow from no input."""
        before, self._overdue = self._overdue, self.engine.catch_up(most)
        self._in_full |= bool(before or self._overdue)
        return self._overdue

    def drain(self) -> list[Notice]:
        notices, self._untold = self._untold + self.engine.drain(), []
        for notice in notices:
            if isinstance(notice, AlarmChange):
                self._told.append(notice)
            elif not isinstance(notice, Rejected):
                self._in_full = True
        return notices

    def store_in_full(self) -> None:
        """The engine has been changed in some other way."""
        self._in_full = True

    def take_changes(self, hurry: Hurry = Hurry.NONE) -> dict[str, bytes | None]:
        """What to store, in one transaction, since the last call. Only a call in a hurry adds to the log."""
        inputs, told, self._inputs, self._told = self._inputs, self._told, [], []
        self._pause -= (count := _count(inputs))
        self._logged += count
        paused = self._pause > 0 and hurry <= self._paused_at
        may_log = hurry and self._usable and not self._in_full and not paused
        if may_log and self._keys and not (inputs or told):
            return {}
        if may_log and len(self._keys) < _MOST_ROWS and (row := self._row(inputs, told, hurry)):
            self._keys.append(key := f"{PREFIX}{len(self._keys):08}")
            return {key: row}
        changes = self.engine.take_changes() | dict.fromkeys(self._keys)
        self._in_full = False
        self._begin()
        return changes

    def _row(self, inputs: list[Input], told: list[AlarmChange], hurry: Hurry) -> bytes | None:
        """None if the log cannot take them, or if there is nothing to gain."""
        runs: list[tuple[str, list[Any]]] = []
        for kind, alike in groupby(inputs, type):
            if kind not in _NAMES:
                return None
            run: list[Any] = list(alike)
            if kind is Columns:
                self._streams.update(*(columns.streams for columns in run))
                run = [list(map(_dumped, columns)) for columns in run]
            elif issubclass(kind, tuple):
                self._streams.update(map(itemgetter(0), run))
            else:
                run = [(control.now,) for control in run]
            runs.append((_NAMES[kind], run))
        self._alarm_changes += len(told)
        most = min(hurry, self._most_streams)
        if len(self._streams) > most and self._logged < 2 * len(self._streams):
            self._pause, self._paused_at = _PAUSE, hurry
        if not 0 < len(self._streams) <= most or self._alarm_changes > _MOST_ALARM_CHANGES:
            return None
        changes = [(n.result.stream, n.change in ("raised", "changed"), n.alarm.as_json(compact=True)) for n in told]
        try:
            row = orjson.dumps([runs, changes], tuple, orjson.OPT_SERIALIZE_NUMPY)
        except orjson.JSONEncodeError:  # such as a number of more than 64 bits
            return None
        self._bytes += len(row)
        room = min(max(_BYTES_A_STREAM * len(self._streams), _LEAST_BYTES), _MOST_BYTES)
        if self._bytes > room:
            return None
        return row if len(row) < _LEAST_COMPRESSED else zstandard.compress(row, 1)

    def _news_since(self, told: dict[str, tuple[str, bool, Alarm]]) -> list[Notice]:
        """After a restore. `told` has each incident's last change. With the same configuration, none differs."""
        closed: list[Notice] = []
        raised: list[Notice] = []
        for incident, (stream, was_up, alarm) in told.items():
            if (result := self.engine.result(stream)) is None:
                continue  # whatever was published about a stream goes with it
            standing = next((own for own in result.active if own.incident == incident), None)
            if was_up and not standing:
                closed.append(AlarmChange("closed", alarm, None, result))
            elif standing and not (was_up and standing.name == alarm.name):
                raised.append(AlarmChange("changed" if was_up else "raised", standing, None, result))
        others = [
            notice
            for notice in self.engine.drain()
            if not (isinstance(notice, Rejected) or (isinstance(notice, AlarmChange) and notice.alarm.incident in told))
        ]
        return closed + others + raised


def _count(inputs: list[Input]) -> int:
    return len(inputs) + sum([len(item.stream) - 1 for item in inputs if type(item) is Columns])


def _dumped(field: Any) -> Any:
    """Of columns. An array's bytes are several times quicker to write than its numbers."""
    if not isinstance(field, np.ndarray):
        return field
    same = field.ndim == 1 and len(field) > 1 and field[0] == field[-1] and (field == field[0]).all()
    if field.dtype.kind == "i" and field.size and field.min() >= 0:
        stored = field.astype(np.min_scalar_type(field.max()))
    else:
        stored = field
    cells = b64encode((stored[:1] if same else stored).tobytes()).decode()
    return {"type": field.dtype.str, "shape": field.shape, "stored": stored.dtype.str, "cells": cells}


def _loaded(kind: Any, fields: list[Any]) -> Any:
    def array(dumped: dict[str, Any]) -> Any:
        return np.resize(np.frombuffer(b64decode(dumped["cells"]), dumped["stored"]), dumped["shape"]).astype(
            dumped["type"]
        )

    return kind(*(array(field) if kind is Columns and type(field) is dict else field for field in fields))
