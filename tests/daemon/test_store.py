import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

from monitor.daemon.store import Store, back_up
from monitor.model.errors import InputError
from monitor.model.messages import Publication

VALUE = b"a belief " * 50


def opened(path):
    store = Store(path)
    with store.reading() as stored:
        store.contents = {owner: dict(rows) for owner, rows in stored.items()}
    store.commit([store.begin_writing()], [], [])
    return closing(store)


@pytest.fixture
def path(tmp_path):
    with opened(tmp_path / "state.db") as store:
        rows = {f"s/{number}": VALUE for number in range(100)}
        store.commit([{"engine/m": rows}], [Publication("alarms/a", b"{}")], [])
    return tmp_path / "state.db"


def identity(path):
    with opened(path) as store:
        return store.identity, store.restored


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


def test_a_commit_writes_deletes_and_empties_the_outbox(path):
    with opened(path) as store:
        ((number, publication),) = store.outbox.messages()
        assert publication == Publication("alarms/a", b"{}")
        store.commit([{"engine/m": {"s/0": None, "s/1": b"new"}}], [], [number])
    with opened(path) as store:
        rows = store.contents["engine/m"]
        assert ("s/0" in rows, rows["s/1"], rows["s/2"], store.outbox_size) == (False, b"new", VALUE, 0)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: execute(path, "PRAGMA user_version = 4"), "format 4, from a newer"),
        (lambda path: path.write_text("stream,symbol\n" * 100), "damaged"),
        (lambda path: path.unlink() or execute(path, "CREATE TABLE orders (id)"), "not a state file"),
        (lambda path: path.write_bytes(path.read_bytes()[:30_000]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:8192].ljust(path.stat().st_size, b"\xff")), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"belief", b"relief", 60)), "checksum"),
        (lambda path: execute(path, "DROP TABLE outbox"), "no such table"),
    ],
    ids=["newer", "text", "foreign", "cut short", "overwritten", "one flipped bit", "table missing"],
)
def test_a_file_that_cannot_be_trusted_is_refused_and_left_untouched(path, spoil, message):
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=f"state.db: .*{message}"):
        opened(path)
    assert path.read_bytes() == before


def test_a_refused_file_keeps_its_write_ahead_log(path, tmp_path):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("PRAGMA user_version = 4")
        copies = [shutil.copy(f"{path}{suffix}", tmp_path / f"killed.db{suffix}") for suffix in ("", "-wal")]
    before = [copy.read_bytes() for copy in copies]
    with pytest.raises(InputError, match="newer"):
        opened(copies[0])
    assert [copy.read_bytes() for copy in copies] == before


def test_a_second_daemon_is_refused_under_any_name(path, tmp_path):
    (tmp_path / "alias.db").symlink_to(path)
    with opened(path), pytest.raises(InputError, match="in use by another daemon"):
        Store(tmp_path / "alias.db")


def test_only_the_owner_can_read_the_files(path, tmp_path):
    with opened(path):
        back_up(path, tmp_path / "backup.db")
        assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}


def test_the_identity_follows_a_move_and_not_a_copy(path, tmp_path):
    original, _ = identity(path)
    assert identity(path) == (original, False)
    assert identity(tmp_path / "other.db")[0] != original
    copy, restored = identity(shutil.copy(path, tmp_path / "copy.db"))
    assert copy != original and restored
    assert identity(tmp_path / "copy.db") == (copy, False)
    assert identity(path.rename(tmp_path / "moved.db")) == (original, False)


def test_a_backup_keeps_the_identity_only_where_it_came_from(path, tmp_path):
    with opened(path) as store:
        back_up(path, tmp_path / "backup.db")
        store.commit([{"engine/m": {"s/0": b"later"}}], [], [])
        log = (tmp_path / "state.db-wal").read_bytes()
    shutil.copy(tmp_path / "backup.db", path)
    (tmp_path / "state.db-wal").write_bytes(log)  # as a killed daemon leaves it
    assert identity(path) == (store.identity, True)
    with closing(sqlite3.connect(path)) as database:
        assert ("engine/m", "s/0", VALUE) in database.execute("SELECT owner, key, value FROM state").fetchall()
    path.unlink()
    assert identity(tmp_path / "backup.db")[0] != store.identity


def test_a_backup_overwrites_nothing(path):
    before = path.read_bytes()
    with pytest.raises(InputError, match="exists already"):
        back_up(path, path)
    assert path.read_bytes() == before


def test_commits_are_flushed_to_the_drive_itself_on_macos(path, monkeypatch):
    connections, connect = [], sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connections.append(connect(*a, **k)) or connections[-1])
    with opened(path):
        assert connections[-1].execute("PRAGMA fullfsync").fetchone() == (1,)
