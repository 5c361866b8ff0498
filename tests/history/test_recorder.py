"""What history keeps, and what it drops."""

import random
import shutil
import sqlite3
from types import SimpleNamespace

import pytest

from monitor.config.settings.history import HistorySettings
from monitor.engine.engine import Engine
from monitor.history.incidents import follow
from monitor.history.reader import History, IncidentFilter
from monitor.history.recorder import MemoryHistory, Recorder
from monitor.history.records import HistoryEntry, OperatorAction, standing_alarms
from monitor.model.events import Event
from monitor.model.inputs import one_by_one
from tests.support.site import HEALTHY, JAMMED, conveyor

DAY = 86400.0


class Plant:
    def __init__(self, folder, **settings):
        self.path, self.settings, self.now = folder / "history.db", HistorySettings(**settings), 1.7e9
        self.database = sqlite3.connect(self.path, isolation_level=None)
        self.database.execute("PRAGMA synchronous = OFF")
        self.engine, self.recorder = Engine(conveyor()), Recorder(folder)
        self.history = History(lambda query, given: self.database.execute(query, given).fetchall())

    def commit(self, inputs=(), actions=(), after=0.0, active=None):
        self.now += after
        self.engine.apply(inputs)
        entry = HistoryEntry.of(self.now, {"conveyor": inputs}, self.engine.drain(), actions)
        while entry or self.recorder.unfinished:
            with self.database:
                self.database.execute("BEGIN")
                self.recorder.record(self.database, entry or HistoryEntry(self.now), self.settings, active)
            entry = None

    def send(self, stream, symbols, end=False):
        self.now += 1
        last = len(symbols) - 1
        self.commit([Event(stream, s, time=self.now, end=end and at == last) for at, s in enumerate(symbols)])

    def jam(self, stream):
        self.send(stream, JAMMED * 10 + HEALTHY * 40)
        return self.incidents(stream=stream)[0]

    def act(self, action, stream, incident=None, text=None):
        self.commit(actions=[OperatorAction(action, "Ana", "conveyor", stream, incident, text, time=self.now)])

    def flood(self, commits):
        chance = random.Random(0)
        for _ in range(commits):
            self.now += 1
            inputs = [Event("noisy", None, time=self.now, digest=chance.getrandbits(63)) for _ in range(3000)]
            self.commit(inputs)

    def incidents(self, **wanted):
        return list(self.history.all_incidents(IncidentFilter(**wanted)))

    def events(self, **options):
        return [item for item in one_by_one(self.history.inputs("conveyor", **options)) if isinstance(item, Event)]


def test_events_go_after_a_week_but_for_those_around_incidents_and_labelled_ones_stay(tmp_path):
    plant = Plant(tmp_path)
    plant.send("labelled", HEALTHY, end=True)
    plant.commit(after=7200)
    plant.send("quiet", HEALTHY, end=True)
    labelled, _ = plant.jam("labelled"), plant.jam("plain")
    plant.send("open", JAMMED * 10)
    plant.act("label", "labelled", labelled.id, "belt slip")
    plant.commit(after=6 * DAY)
    assert len(plant.events()) == 8 + 2 * 190 + 30

    plant.commit(after=2 * DAY)
    assert plant.events() == [] and plant.history.span("conveyor") is None
    assert len(plant.events(excerpts=True)) == 2 * 190 + 30
    assert len(plant.incidents()) == 3 and len(plant.history.latest_runs(9)) == 2

    plant.commit(after=365 * DAY)
    assert [(i.stream, i.label) for i in plant.incidents()] == [("open", None), ("labelled", "belt slip")]
    assert [event.stream for event in plant.events(excerpts=True)] == ["labelled"] * 190
    assert plant.history.latest_runs(9) == [] and len(plant.history.actions("conveyor", "labelled")) == 1

    plant.act("label", "labelled", labelled.id, None)
    assert [i.stream for i in plant.incidents()] == ["open"] and plant.events(excerpts=True) == []


def test_a_flood_stays_within_the_bound_drops_its_oldest_and_spares_incidents(tmp_path):
    plant = Plant(tmp_path, max_size="1MB")
    incident = plant.jam("belt")
    plant.flood(90)
    assert 800_000 < plant.recorder.bytes <= 1_000_000 and plant.path.stat().st_size < 1_150_000
    times = sorted({event.time for event in plant.events()})
    assert 10 < len(times) < 90 and times == [plant.now - n for n in reversed(range(len(times)))]
    assert plant.history.incident(incident.id) and len(plant.events(streams=["belt"], excerpts=True)) == 190


def test_too_many_incidents_drop_the_oldest_that_have_no_label(tmp_path):
    plant = Plant(tmp_path, max_size="1MB")
    first, second = plant.jam("first"), plant.jam("second")
    plant.act("label", "first", first.id, "normal")
    for _ in range(15):
        plant.now += 1
        run = [Event("job", symbol, time=plant.now) for symbol in JAMMED * 8] + [
            Event("job", None, end=True, time=plant.now)
        ]
        plant.commit(run * 60)
    assert plant.recorder.bytes <= 1_000_000 and plant.incidents()[0].raised == plant.now
    assert plant.history.incident(first.id) and not plant.history.incident(second.id)


def test_on_a_disk_that_is_nearly_full_it_stops_growing_and_keeps_its_size(tmp_path, monkeypatch):
    plant = Plant(tmp_path)
    plant.flood(90)
    size = plant.path.stat().st_size
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**11, free=10**8))
    plant.flood(40)
    assert plant.path.stat().st_size < size + 150_000 and plant.recorder.bytes > size - 1_150_000 > 1_100_000
    assert plant.events(since=plant.now)


def test_a_commit_for_each_event_takes_few_bytes_and_keeps_the_order(tmp_path):
    plant = Plant(tmp_path)
    plant.commit()
    empty, sent = plant.recorder.bytes, [(f"belt-{n % 9}", HEALTHY[n // 9 % 4]) for n in range(1000)]
    for stream, symbol in sent:
        plant.send(stream, [symbol])
    assert [event[:2] for event in plant.events()] == sent
    assert plant.recorder.bytes - empty < 40 * len(sent)


def test_erasing_a_stream_leaves_none_of_it_and_all_of_the_others(tmp_path):
    plant = Plant(tmp_path)
    incident, _ = plant.jam("gone"), plant.jam("kept")
    plant.act("comment", "gone", incident.id, "a private remark")
    plant.act("label", "gone", incident.id, "normal")
    plant.flood(2)
    plant.send("gone", HEALTHY, end=True)
    plant.act("erase", "gone")
    assert [i.stream for i in plant.incidents()] == ["kept"] and not plant.history.latest_runs(9)
    assert not plant.database.execute("SELECT * FROM erasures").fetchall()
    assert {event.stream for event in plant.events(excerpts=True)} == {"kept", "noisy"}
    assert [action.action for action in plant.history.actions("conveyor", "gone")] == ["erase"]
    assert b"a private remark" not in plant.path.read_bytes()
    plant.send("gone", HEALTHY)
    assert len(plant.events(streams=["gone"])) == 4


def test_incidents_catch_up_with_alarms_that_changed_unrecorded(tmp_path):
    plant = Plant(tmp_path)
    plant.send("over", JAMMED * 10)
    plant.engine.apply(
        [Event(s, x, time=plant.now) for s, run in [("over", HEALTHY * 40), ("new", JAMMED * 10)] for x in run]
    )
    plant.engine.drain()
    plant.commit(active=list(standing_alarms([plant.engine])))
    assert {i.stream: i.outcome for i in plant.incidents()} == {"over": "closed", "new": None}


@pytest.mark.parametrize(("text", "size"), [("500MB", 5e8), ("1.5 gb", 1.5e9), ("2GiB", 2**31), ("3000000", 3e6)])
def test_sizes_are_read_as_people_write_them(text, size):
    assert HistorySettings(max_size=text).max_size == size


def test_a_better_reason_for_the_same_suspect_replaces_the_old_one_as_in_a_replay():
    engine, memory, replayed = Engine(conveyor()), MemoryHistory(), {}
    engine.apply([Event("belt", symbol, time=1.7e9) for symbol in JAMMED * 10])
    (raised,) = engine.drain()
    why = raised.alarm.explanation
    better = raised.alarm._replace(explanation=why._replace(reason=why.reason._replace(text="Better.")))
    for notice in (raised, raised._replace(change="changed", alarm=better, time=1.7e9 + 5)):
        memory.record(HistoryEntry.of(1.7e9, {}, [notice]), HistorySettings())
        follow(replayed, notice)
    stored = memory.history.incident(better.incident).as_json()
    assert stored == replayed[better.incident].as_json() and (stored["reason"], len(stored["changes"])) == (
        "Better.",
        1,
    )


def test_pages_miss_no_incident_of_a_storm_though_the_last_of_a_page_has_gone(tmp_path):
    plant, streams = Plant(tmp_path), [f"s{number}" for number in range(120)]
    plant.commit([Event(stream, symbol, time=plant.now) for stream in streams for symbol in JAMMED * 10])
    page = plant.history.incidents(IncidentFilter(), 50)
    after = page[-1].raised, page[-1].id
    assert [each.stream for each in page + plant.history.incidents(IncidentFilter(), 99, after)] == streams[::-1]
    plant.commit(actions=[OperatorAction("erase", "someone", "conveyor", page[-1].stream)])
    assert {each.stream for each in plant.history.incidents(IncidentFilter(), 200, after)} >= set(streams[:70])
    plant.database.close()
