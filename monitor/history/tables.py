"""History's tables, which lie beside the state in the daemon's file, or else in memory."""

import sqlite3
from enum import IntEnum


class BlockStage(IntEnum):
    """A block of inputs goes through these in turn."""

    LOOSE = 0  # small, and yet to be joined with its neighbours
    WHOLE = 1
    EXCERPT = 2  # only what lies around incidents
    LABELLED = 3  # only what lies around labelled ones


LONGEST_SIDE_SECONDS = 86400.0  # of an incident's events, before its rise and after

_SCHEMA = """
CREATE TABLE history (bytes INTEGER NOT NULL);
INSERT INTO history VALUES (0);
CREATE TABLE blocks (
    number INTEGER PRIMARY KEY AUTOINCREMENT, monitor TEXT NOT NULL, stage INTEGER NOT NULL, first REAL NOT NULL,
    last REAL NOT NULL, inputs INTEGER NOT NULL, bytes INTEGER NOT NULL, body BLOB NOT NULL
);
CREATE INDEX blocks_by_stage ON blocks (stage, last, first, monitor, inputs, bytes);
CREATE TABLE incidents (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, monitor TEXT NOT NULL, stream TEXT NOT NULL,
    kind TEXT NOT NULL, name TEXT NOT NULL, began REAL NOT NULL, raised REAL NOT NULL, ended REAL, outcome TEXT,
    label TEXT, delayed INTEGER NOT NULL, revision INTEGER NOT NULL, acknowledgement TEXT
);
CREATE INDEX incidents_by_time ON incidents (raised);
CREATE INDEX incidents_by_monitor ON incidents (monitor, raised);
CREATE INDEX incidents_by_stream ON incidents (stream, raised);
CREATE INDEX incidents_by_name ON incidents (name, raised);
CREATE INDEX incidents_by_label ON incidents (label, raised) WHERE label IS NOT NULL;
CREATE INDEX incidents_open ON incidents (raised) WHERE ended IS NULL;
CREATE INDEX incidents_by_end ON incidents (ended) WHERE ended IS NOT NULL;
CREATE INDEX incidents_expiring ON incidents (ended) WHERE ended IS NOT NULL AND label IS NULL;
CREATE TABLE suspects (incident INTEGER NOT NULL, revision INTEGER NOT NULL, body BLOB NOT NULL);
CREATE UNIQUE INDEX suspects_by_incident ON suspects (incident, revision);
CREATE TRIGGER incident_deleted AFTER DELETE ON incidents BEGIN
    DELETE FROM suspects WHERE incident = old.number; DELETE FROM actions WHERE incident = old.id; END;
CREATE TABLE runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, monitor TEXT NOT NULL, stream TEXT NOT NULL, time REAL NOT NULL,
    alarm TEXT, pages INTEGER NOT NULL, current INTEGER NOT NULL, body BLOB NOT NULL
);
CREATE INDEX runs_by_stream ON runs (stream);
CREATE INDEX runs_with_alarm ON runs (time) WHERE alarm IS NOT NULL;
CREATE TABLE actions (
    action TEXT NOT NULL, by TEXT NOT NULL, monitor TEXT NOT NULL, stream TEXT NOT NULL, incident TEXT, text TEXT,
    until REAL, revision INTEGER, time REAL NOT NULL, id TEXT NOT NULL UNIQUE
);
CREATE INDEX actions_by_stream ON actions (stream);
CREATE INDEX actions_by_incident ON actions (incident, time);
CREATE TABLE erasures (monitor TEXT NOT NULL, stream TEXT NOT NULL, up_to_block INTEGER NOT NULL);
"""


def exist(database: sqlite3.Connection) -> bool:
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = 'history'").fetchall())


def create(database: sqlite3.Connection) -> None:
    """Within the caller's transaction, which `executescript` would end."""
    for statement in _SCHEMA.strip().split(";\n"):
        database.execute(statement)
