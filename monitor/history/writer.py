"""Adds entries to history, within a transaction that the caller commits."""

import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from itertools import islice

import orjson

from monitor.history.blocks import Block, as_note, read_blocks
from monitor.history.inserting import insert_rows
from monitor.history.packing import DamagedError, packed, unpacked
from monitor.history.records import HistoryEntry, IncidentChange, OperatorAction, StandingAlarm
from monitor.history.tables import LONGEST_SIDE_SECONDS, BlockStage
from monitor.logs import log
from monitor.model.events import Burst, Columns
from monitor.model.inputs import Input

_WHOLE_INPUTS, _LARGE = 8192, 200  # blocks are joined until they have so many, unless one commit brings a large one
_MOST_LOOSE, _MOST_IN_A_NOTE = 48, 32
_INSERT = "INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
_OPENED = "incidents (number, id, monitor, stream, kind, name, began, raised, ended, outcome, delayed, revision)"
_LONGEST_BLOCK_SECONDS = 3600.0


def write(database: sqlite3.Connection, entry: HistoryEntry) -> None:
    for monitor, inputs in entry.inputs.items():
        if inputs:
            _add_inputs(database, monitor, inputs, entry.now)
    _changes(database, entry.changes)
    if entry.verdicts:
        database.executemany(
            "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, 1, ?)",
            [(*verdict[:-1], packed(verdict.stored)) for verdict in entry.verdicts],
        )
    for action in entry.actions:
        _act(database, action)


def reconcile(database: sqlite3.Connection, active: Iterable[StandingAlarm], now: float) -> None:
    """Makes the open incidents those that are `active`, after a time in which changes went unrecorded."""
    recorded = dict(database.execute("SELECT id, name FROM incidents WHERE ended IS NULL"))
    differing = (standing for standing in active if recorded.pop(standing.alarm.incident, None) != standing.alarm.name)
    while changes := [standing.as_change(now) for standing in islice(differing, _LARGE)]:
        _changes(database, changes)
    query = "UPDATE incidents SET ended = max(?, raised), outcome = 'closed' WHERE id = ?"
    database.executemany(query, [(now, incident) for incident in recorded])


def replace_block(database: sqlite3.Connection, number: int, block: Block | None, stage: int) -> None:
    if block is None or not len(block):
        database.execute("DELETE FROM blocks WHERE number = ?", (number,))
    else:
        query = "UPDATE blocks SET stage = ?, first = ?, last = ?, inputs = ?, bytes = ?, body = ? WHERE number = ?"
        database.execute(query, (stage, *_cells(block), number))


def join_loose(database: sqlite3.Connection, monitor: str, stage: BlockStage, newest: Block | None = None) -> None:
    query = "SELECT number, body FROM blocks WHERE stage = 0 AND monitor = ?"
    loose, parts = sorted(database.execute(query, (monitor,))), [newest] if newest else []
    try:
        parts[:0] = [read_blocks(body for _, body in loose)] if loose else []
    except DamagedError:
        log.warning("dropping a damaged block of history")
    database.executemany("DELETE FROM blocks WHERE number = ?", [(number,) for number, _ in loose])
    if parts:
        database.execute(_INSERT, (monitor, stage, *_cells(Block.joined(parts).without_idle_ticks())))


def _cells(block: Block) -> tuple[float, float, int, int, bytes]:
    body = block.to_bytes()
    return float(block.times.min()), float(block.times.max()), len(block), len(body), body


def _add_inputs(database: sqlite3.Connection, monitor: str, inputs: Sequence[Input], now: float) -> None:
    """A commit may hold a single event, and a row of its own is ten times that event's size. So rows are joined."""
    query = "SELECT count(*), total(inputs), min(first) FROM blocks WHERE stage = 0 AND monitor = ?"
    rows, held, first = database.execute(query, (monitor,)).fetchone()
    few = len(inputs) <= _MOST_IN_A_NOTE and not {Burst, Columns}.intersection(map(type, inputs))
    block = None if few else Block.of(inputs, now)
    if block is None:
        times = [time for item in inputs if (time := getattr(item, "time", None) or getattr(item, "now", None))]
        span, size = (min(times, default=now), max(times, default=now)), len(inputs)
    elif size := len(block):
        span = float(block.times.min()), float(block.times.max())
    else:
        return
    if rows and (size >= _LARGE or abs(span[1] - first) > _LONGEST_BLOCK_SECONDS):
        join_loose(database, monitor, BlockStage.WHOLE)
        rows = held = 0
    whole = size >= _LARGE or held + size >= _WHOLE_INPUTS
    if block is not None and whole and not rows:
        database.execute(_INSERT, (monitor, BlockStage.WHOLE, *_cells(block.without_idle_ticks())))
        return
    if block is None or not whole:
        body = as_note(inputs, now) if block is None else block.to_bytes()
        database.execute(_INSERT, (monitor, BlockStage.LOOSE, *span, size, len(body), body))
        block = None
    if whole or rows >= _MOST_LOOSE:
        join_loose(database, monitor, BlockStage.WHOLE if whole else BlockStage.LOOSE, block)


def _changes(database: sqlite3.Connection, changes: Sequence[IncidentChange]) -> None:
    """Any change will do to open an incident, since its rise may have gone unrecorded."""
    if not changes:
        return
    incidents = [change.alarm["incident"] for change in changes]
    query = "SELECT id FROM incidents WHERE id IN (SELECT value FROM json_each(?))"
    known = {incident for (incident,) in database.execute(query, (orjson.dumps(incidents).decode(),))}
    opening: list[IncidentChange] = []
    later: list[IncidentChange] = []
    for incident, change in zip(incidents, changes, strict=True):
        (later if incident in known else opening).append(change)
        known.add(incident)
    _open(database, opening)
    for change in later:
        _change(database, change)


def _open(database: sqlite3.Connection, changes: Sequence[IncidentChange]) -> None:
    (last,) = database.execute("SELECT coalesce(max(number), 0) FROM incidents").fetchone()
    incidents, suspects = [], []
    for number, change in enumerate(changes, last + 1):
        monitor, stream, _, time, alarm, _, delayed = change
        since, onset = alarm["since"], alarm["explanation"]["began"]
        raised = time if since is None else float(since)
        began = min(max((onset and onset["time"]) or raised, raised - LONGEST_SIDE_SECONDS), raised)
        incident, kind, name, (ended, outcome) = alarm["incident"], alarm["kind"], alarm["name"], _ending(change)
        late = int(delayed and not outcome)
        incidents.append((number, incident, monitor, stream, kind, name, began, raised, ended, outcome, late, 1))
        suspects.append((number, 1, _suspect(change, raised)))
    insert_rows(database, _OPENED, incidents)
    insert_rows(database, "suspects", suspects)


def _ending(change: IncidentChange) -> tuple[float | None, str | None]:
    return (change.time, change.change) if change.change in ("cleared", "closed") else (None, None)


def _suspect(change: IncidentChange, time: float) -> bytes:
    posterior = None if _ending(change)[1] else change.posterior
    return packed({"time": time, "posterior": posterior, "alarm": change.alarm})


def _change(database: sqlite3.Connection, change: IncidentChange) -> None:
    alarm = change.alarm
    query = "SELECT number, name, revision FROM incidents WHERE id = ?"
    number, name, revision = database.execute(query, (alarm["incident"],)).fetchone()
    database.execute("UPDATE incidents SET ended = ?, outcome = ? WHERE number = ?", (*_ending(change), number))
    if name != alarm["name"]:
        query = "UPDATE incidents SET name = ?, revision = ?, acknowledgement = NULL WHERE number = ?"
        database.execute(query, (alarm["name"], revision + 1, number))
        database.execute("INSERT INTO suspects VALUES (?, ?, ?)", (number, revision + 1, _suspect(change, change.time)))
    elif change.change == "changed":  # a better reason for the same suspect
        own = "WHERE incident = ? AND revision = ?"
        (body,) = database.execute(f"SELECT body FROM suspects {own}", (number, revision)).fetchone()
        body = packed(unpacked(body) | {"alarm": alarm})
        database.execute(f"UPDATE suspects SET body = ? {own}", (body, number, revision))


def _act(database: sqlite3.Connection, action: OperatorAction) -> None:
    if database.execute("SELECT 1 FROM actions WHERE id = ?", (action.id,)).fetchall():
        return
    own = action.monitor, action.stream
    if action.action == "acknowledge":
        query = "UPDATE incidents SET acknowledgement = ? WHERE id = ? AND revision = ?"
        database.execute(query, (action.id, action.incident, action.revision))
    elif action.action == "label":
        database.execute("UPDATE incidents SET label = ? WHERE id = ?", (action.text, action.incident))
        if action.text is None:  # its events are judged again
            database.execute("UPDATE blocks SET stage = 2 WHERE stage = 3 AND monitor = ?", (action.monitor,))
    elif action.action in ("reset", "retire"):
        database.execute("UPDATE runs SET current = 0 WHERE monitor = ? AND stream = ?", own)
    elif action.action == "erase":
        _erase(database, *own)
    database.execute("INSERT INTO actions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", astuple(action))


def _erase(database: sqlite3.Connection, monitor: str, stream: str) -> None:
    """Its inputs are hidden at once. Taking them out of the blocks is left to the upkeep."""
    database.execute("PRAGMA secure_delete = ON")
    for table in ("incidents", "runs", "actions"):
        database.execute(f"DELETE FROM {table} WHERE monitor = ? AND stream = ?", (monitor, stream))
    join_loose(database, monitor, BlockStage.WHOLE)
    database.execute("INSERT INTO erasures SELECT ?, ?, coalesce(max(number), 0) FROM blocks", (monitor, stream))
