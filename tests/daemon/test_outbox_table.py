import random
import sqlite3
from contextlib import closing

import pytest

from monitor.daemon.outbox_table import SCHEMA, OutboxTable
from monitor.model.messages import Publication


@pytest.fixture
def database():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.executescript(SCHEMA)
        yield database


def test_it_holds_what_a_dict_would_whichever_messages_are_deleted(database):
    chance, table, held, last = random.Random(1), OutboxTable(database), {}, 0
    for _ in range(200):
        count = chance.choice([0, 1, 2, 32, 33, 100])
        added = [
            Publication(f"alarms/é {chance.random()}", chance.choice([b"", b'{"a":"\\u0000#"}'])) for _ in range(count)
        ]
        table.add(added)
        held |= dict(enumerate(added, last + 1))
        last += count
        some = chance.randint(0, len(held))
        gone = chance.choice([list(held)[:some], chance.sample(list(held), some)])
        table.delete(gone)
        for number in gone:
            del held[number]
        after = chance.randint(min(held, default=1) - 1, last)
        assert list(table.messages(after)) == [message for message in held.items() if message[0] > after]
        assert list(table.entries(0)) == [(number, topic, not payload) for number, (topic, payload) in held.items()]
        assert (table.count(), table.oldest(), table.last_number()) == (len(held), min(held, default=0), last)
    table.delete(held)
    assert not database.execute("SELECT * FROM outbox").fetchall()


def test_damage_is_noticed_and_not_covered_up_by_a_deletion(database):
    table = OutboxTable(database)
    table.add([Publication("alarms/a", b"{}"), Publication("alarms/b", b"{}")])
    database.execute("UPDATE outbox SET topic = 'alarms/a#alarms/c'")
    with pytest.raises(sqlite3.DatabaseError, match="checksum"):
        table.delete([1])
