"""The state file: SQLite in WAL mode, with checksummed rows of opaque state, and the outbox."""

import fcntl
import os
import socket
import sqlite3
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from monitor.daemon import outbox_table
from monitor.daemon.checksums import checksum_of, verify
from monitor.history.inserting import insert_rows
from monitor.logs import log
from monitor.model.errors import InputError
from monitor.model.messages import Publication
from monitor.pipeline.pipeline import Changes, Stored

FORMAT = 3  # the earlier ones are read too
APPLICATION_ID = int.from_bytes(b"FSMm")
FILE = "file"  # the owner of the rows that are about the file itself

Writing: TypeAlias = Callable[[sqlite3.Connection], None]  # further work in a commit's transaction

_SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE state (
    owner TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, checksum INTEGER NOT NULL, PRIMARY KEY (owner, key)
);
{outbox_table.SCHEMA}
"""
_REPLACING = "ON CONFLICT (owner, key) DO UPDATE SET value = excluded.value, checksum = excluded.checksum"
_SETTINGS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "journal_size_limit = 67108864",
    "secure_delete = FAST",  # some builds zero each freed page, which writes every alarm message a second time
    "temp_store = MEMORY",  # or a statement that replaces many rows keeps their old pages in a temporary file
    "cache_size = -4000",  # kB, which holds what one commit of a storm changes
)
_JOURNAL_MODE_OFFSET, _ROLLBACK_JOURNAL = 18, 1  # in SQLite's file header
_ADVICE = "It is left as it is. Restore a backup, or move it away to start afresh"


class Store:
    """Opens read-only. Nothing is written to an existing file until `begin_writing`, when all of it has been read."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        with ExitStack() as self._resources:
            self._lock()
            self.created = not self.path.exists() or not (self.path.stat().st_size or _log_size(self.path))
            if self.created:
                _create(self.path)
            with explained(self.path):
                self._database = self._resources.enter_context(closing(_open_checked(self.path)))
                self._format = self._database.execute("PRAGMA user_version").fetchone()[0]
                self._about = {key: os.fsdecode(value) for key, value in self._rows(FILE)}
                self.outbox = outbox_table.OutboxTable(self._database)
                self.outbox_size = self.outbox.count()
            if not self._about.keys() >= {"identity", "path"}:
                raise InputError(f"{self.path}: the state file is damaged: it has no identity. {_ADVICE}")
            self._resources = self._resources.pop_all()
        # Two daemons with one client id would take each other's messages, so a copy gets an id of its own.
        original, host = Path(self._about["path"]), self._about.get("backed_up_on")
        if host is None:
            copied = original != self.path and os.path.exists(original)  # noqa: PTH110 (it never raises)
        else:
            copied = (host, original) != (socket.gethostname(), self.path)
        self.restored = copied or host is not None
        self.copy_of = self._about["identity"] if copied else None
        self.identity = _new_identity() if copied else self._about["identity"]

    @contextmanager
    def reading(self) -> Iterator[Stored]:
        with explained(self.path):
            owners = self._database.execute("SELECT DISTINCT owner FROM state").fetchall()
            yield {owner: self._rows(owner) for (owner,) in owners}

    def begin_writing(self) -> Changes:
        """Returns changes that belong in the first commit."""
        self._database.close()
        if _has_foreign_log(self.path):
            aside = _beside(self.path, "-wal").replace(_beside(self.path, "-wal.replaced"))
            log.warning("set aside the write-ahead log of the file that this backup replaced", path=str(aside))
        with explained(self.path):
            self._database = self._resources.enter_context(closing(_connect(self.path, "mode=rw")))
            self.outbox = outbox_table.OutboxTable(self._database)
            for setting in _SETTINGS:
                self._database.execute(f"PRAGMA {setting}")
        return {FILE: {"identity": self.identity.encode(), "path": os.fsencode(self.path), "backed_up_on": None}}

    def commit(
        self,
        changes: Sequence[Changes],
        publications: Sequence[Publication],
        delivered: Collection[int],
        also: Writing | None = None,
    ) -> None:
        """All or nothing. Raises `sqlite3.Error` if the disk is full or failing."""
        database = self._database
        try:
            with database:
                database.execute("BEGIN IMMEDIATE")
                if self._format < FORMAT:  # with the first rows that an older release would misread
                    database.execute(f"PRAGMA user_version = {FORMAT}")
                for owner, rows in (owned for part in changes for owned in part.items()):
                    _write_rows(database, owner, rows)
                self.outbox.delete(delivered)
                self.outbox.add(publications)
                if also:
                    also(database)
        except sqlite3.Error:
            with suppress(sqlite3.Error):  # emptying the log may free all the room that we need
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            raise
        self._format = FORMAT
        self.outbox_size += len(publications) - len(delivered)

    def close(self) -> None:
        self._resources.close()

    def _rows(self, owner: str) -> Iterator[tuple[str, bytes]]:
        query = "SELECT key, value, checksum FROM state WHERE owner = ? ORDER BY key"
        for key, value, checksum in self._database.execute(query, (owner,)):
            verify(key, value, checksum)
            yield key, value

    def _lock(self) -> None:
        if self.path.is_dir():
            raise InputError(f"state.path: {self.path} is a folder; name a file in it")
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = os.open(_beside(self.path, ".lock"), os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise InputError(f"state.path: cannot write in {self.path.parent}: {error.strerror}") from None
        self._resources.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{self.path}: the state file is in use by another daemon") from None


def back_up(path: Path, destination: Path) -> None:
    """Copies the state as of one commit into a single new file. A daemon may be running."""
    if not path.is_file():
        raise InputError(f"{path}: there is no state file yet")
    if os.path.lexists(destination):
        raise InputError(f"{destination} exists already; name a new file")
    with explained(path), closing(_open_checked(path.resolve())) as source, _drafting(destination) as copy:
        source.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")
        for row in copy.execute("SELECT key, value, checksum FROM state"):
            verify(*row)
        _write_rows(copy, FILE, {"backed_up_on": socket.gethostname().encode()})


def _create(path: Path) -> None:
    for leftover in ("-wal", "-shm"):
        _beside(path, leftover).unlink(missing_ok=True)
    with _drafting(path) as database:
        database.executescript(_SCHEMA)
        _write_rows(database, FILE, {"identity": _new_identity().encode(), "path": os.fsencode(path)})


@contextmanager
def _drafting(path: Path) -> Iterator[sqlite3.Connection]:
    """A database that appears at the path only when it is whole, and that only its owner can read."""
    try:
        descriptor, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    os.close(descriptor)
    draft = Path(name).resolve()
    try:
        with closing(_connect(draft, "mode=rw")) as database:
            yield database
        draft.replace(path)
    except sqlite3.OperationalError as error:
        raise InputError(f"cannot write {path}: {error}") from None
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def open_for_reading(path: Path) -> sqlite3.Connection:
    # A reader never moves the log into the file. `immutable` also keeps it from believing a log that isn't its own.
    database = _connect(path, "immutable=1" if _has_foreign_log(path) or not path.stat().st_size else "mode=ro")
    with ExitStack() as on_failure:
        on_failure.callback(database.close)
        if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise InputError(f"{path}: this is not a state file of fsm-monitor. {_ADVICE}")
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise InputError(
                f"{path}: the state file has format {version}, from a newer fsm-monitor; this one reads format "
                f"{FORMAT}. It is left as it is. Upgrade, or move it away to start afresh"
            )
        on_failure.pop_all()
    return database


def _open_checked(path: Path) -> sqlite3.Connection:
    """History is not checked: it may be gigabytes, and damage to it is no reason not to start."""
    database = open_for_reading(path)
    with ExitStack() as on_failure:
        on_failure.callback(database.close)
        for table in ("state", "outbox"):
            if (finding := database.execute(f"PRAGMA integrity_check({table})").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(finding.splitlines()[-1])
        on_failure.pop_all()
    return database


def _has_foreign_log(path: Path) -> bool:
    """Whether a backup was copied over a file whose daemon had been killed."""
    if not _log_size(path):
        return False
    with path.open("rb") as file:
        return file.read(_JOURNAL_MODE_OFFSET + 1)[_JOURNAL_MODE_OFFSET:] == bytes([_ROLLBACK_JOURNAL])


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise InputError(f"{path}: cannot use the state file: {error}. It is left as it is") from None
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: the state file is damaged: {error}. {_ADVICE}") from None


def _connect(path: Path, options: str) -> sqlite3.Connection:
    uri = f"{path.resolve().as_uri()}?{options}"
    database = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=1, check_same_thread=False)
    # On macOS a plain fsync leaves the data in the drive's cache. Elsewhere this has no effect.
    database.execute("PRAGMA fullfsync = ON")
    return database


def _write_rows(database: sqlite3.Connection, owner: str, rows: dict[str, bytes | None]) -> None:
    kept = [(owner, key, value, checksum_of(key, value)) for key, value in rows.items() if value is not None]
    insert_rows(database, "state", kept, _REPLACING)
    if len(kept) < len(rows):
        deleted = [(owner, key) for key, value in rows.items() if value is None]
        database.executemany("DELETE FROM state WHERE owner = ? AND key = ?", deleted)


def _new_identity() -> str:
    return uuid.uuid4().hex[:11]  # after `fsm-monitor-`, the 23 characters that every broker allows


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _log_size(path: Path) -> int:
    log_file = _beside(path, "-wal")
    return log_file.stat().st_size if log_file.exists() else 0
