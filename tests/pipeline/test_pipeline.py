import json
import logging
import shutil

import pytest
import yaml

from monitor.config.loading import load_config
from monitor.config.settings.service import LogSettings
from monitor.engine.engine import Engine
from monitor.logs import LimitedLog, configure_logging, log
from monitor.model.errors import InputError
from monitor.model.events import Event
from monitor.model.inputs import Mute, Retire, TimePasses
from monitor.model.messages import Message
from monitor.pipeline.alarm_messages import topic_level
from monitor.pipeline.overflow import QUEUE_FULL
from monitor.pipeline.pipeline import Pipeline
from tests.support.belts import JAM, TRIP
from tests.support.environment import ROOT

TOPIC = "fsm-monitor/alarms/m/a"


class Rig:
    """A pipeline that commits to a dictionary."""

    def __init__(self, folder):
        for model in ("healthy.yaml", "jam.yaml"):
            shutil.copy(ROOT / "config/conveyor" / model, folder)
        self.path, self.disk = folder / "config.yaml", {}
        self.start()

    def config(self, service=(), **keys):
        hypotheses = [{"name": "ok", "model": "healthy.yaml"}, {"name": "jam", "model": "jam.yaml", "fault": True}]
        monitor = {"name": "m", "topic": "plant/{stream}", "hypotheses": hypotheses, **keys}
        self.path.write_text(yaml.safe_dump({"monitors": [monitor], **dict(service)}))
        return load_config(self.path)

    def start(self, **keys):
        stored = {owner: [row for row in rows.items() if row[1] is not None] for owner, rows in self.disk.items()}
        self.pipeline = Pipeline(self.config(**keys), stored, 0.0)

    @property
    def engine(self):
        return self.pipeline.engines["m"]

    def say(self, payloads, stream="a"):
        self.pipeline.receive([Message(f"plant/{stream}", payload.encode(), 1) for payload in payloads], 1.0)
        return self.commit()

    def commit(self):
        """Returns the publications as (topic, change), and keeps their contents."""
        outcome = self.pipeline.pending()
        for owner, rows in outcome.changes.items():
            self.disk.setdefault(owner, {}).update(rows)
        self.settled = self.pipeline.settle()
        self.said = [json.loads(publication.payload or b"{}") for publication in outcome.publications]
        return [
            (publication.topic, said.get("change"))
            for publication, said in zip(outcome.publications, self.said, strict=True)
        ]


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.fixture
def logged(capsys):
    """Sets up the log in a format, and puts the old one back."""
    root, ours = logging.getLogger(), logging.getLogger("monitor")
    before = root.handlers[:], root.level, ours.level
    root.handlers.clear()
    yield lambda form: configure_logging(LogSettings(format=form))
    root.handlers[:] = before[0]
    root.setLevel(before[1])
    ours.setLevel(before[2])


def test_each_change_is_a_publication_with_an_id_of_its_own(rig):
    assert rig.say([*JAM, "smoke", *TRIP * 60])[:2] == [(TOPIC, "raised"), (TOPIC, "changed")]
    assert [(said["name"], said["alarm"]) for said in rig.said[:2]] == [("jam", True), ("unknown", True)]
    assert (rig.said[-1]["change"], rig.said[-1]["alarm"]) == ("cleared", False)
    assert len({said["id"] for said in rig.said}) == len(rig.said)
    assert len({said["incident"] for said in rig.said}) == 1


def test_what_a_failed_commit_had_is_in_the_next(rig):
    rig.pipeline.receive([Message("plant/a", symbol.encode(), 1) for symbol in JAM], 1.0)
    rig.pipeline.pending()
    assert rig.say(TRIP, "b") == [(TOPIC, "raised")]
    assert (rig.settled.observations, len(rig.settled.notices)) == ({"m": 29}, 1)
    rig.start()
    assert [(result.stream, result.events) for result in rig.engine.results()] == [("a", 24), ("b", 5)]


def test_a_commit_holds_only_the_streams_that_changed(rig):
    for number in range(20):
        rig.say(TRIP, number)
    rig.pipeline.receive([Message("plant/7", b"start", 1)], 1.0)
    assert sum(map(len, rig.pipeline.pending().changes.values())) == 2  # with the engine's own entry


def test_an_alarm_that_outlasts_a_mute_is_published_then(rig):
    for stream in "ab":
        rig.say(TRIP, stream)
        rig.engine.apply([Mute(stream, 100.0)])
    assert rig.say(JAM) == rig.say(JAM + TRIP * 60, "b") == []
    rig.start()
    rig.pipeline.apply(None, TimePasses(99.0))
    assert rig.commit() == []
    rig.pipeline.apply(None, TimePasses(101.0))
    assert rig.commit() == [(TOPIC, "raised")]


def test_the_end_of_a_published_alarm_is_published_though_muted(rig):
    rig.say(JAM)
    rig.engine.apply([Mute("a", 100.0)])
    assert rig.say(TRIP * 60) == [(TOPIC, "cleared")]


def test_a_retired_stream_leaves_nothing_retained(rig):
    rig.say(JAM)
    rig.engine.apply([Retire("a")])
    assert rig.commit() == [(TOPIC, "closed"), (TOPIC, None)]
    assert not any(rig.disk["announcer/m"].values())


def test_active_alarms_move_to_a_new_topic(rig):
    rig.say(JAM)
    (raised,) = rig.said
    rig.pipeline.reconfigure(rig.config({"alarms": {"topic": "site/alarms"}}))
    assert rig.commit() == [(TOPIC, None), ("site/alarms/m/a", "raised")]
    assert rig.said[1]["id"] == raised["id"]


def test_a_monitor_among_the_alarm_topics_is_refused(rig):
    with pytest.raises(InputError, match="own topics"):
        rig.pipeline.reconfigure(rig.config({"alarms": {"topic": "plant"}}))
    assert rig.say(JAM) == [(TOPIC, "raised")]


@pytest.mark.parametrize("singles", [0, 3])
def test_payloads_of_many_events_give_what_single_events_give(rig, singles):
    symbols = [*TRIP * 3, *JAM, "smoke", *TRIP]
    rig.start(payload={"symbol": "e"})
    rig.say([json.dumps({"e": symbol}) for symbol in symbols], "one")
    items = [{"e": symbol} for symbol in symbols]
    rig.say(map(json.dumps, [items[:10], *items[10 : 10 + singles], items[10 + singles :]]), "many")
    one, many = (rig.engine.result(stream).as_json() for stream in ("one", "many"))
    for result in (one, many):
        del result["stream"], result["active"][0]["incident"]
    assert many == one and one["events"] == len(symbols)


def test_a_name_becomes_one_level_without_wildcards():
    assert topic_level("a/+/#%\0\x85\uffff é") == "a%2F%2B%2F%23%25%00%C2%85%EF%BF%BF é"


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_senders_text_stays_on_one_line_of_the_log(logged, capsys, form):
    logged(form)
    log.warning("message rejected", topic="a\n\x1b[2J\u2028b")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.isprintable()


def test_the_limited_log_says_what_it_left_out(logged, capsys):
    logged("json")
    limited = LimitedLog(burst=2, period=60, clock=iter([0, 1, 2, 3, 4, 61]).__next__)
    for _ in range(6):
        limited.warning("key", "bad")
    lines = map(json.loads, capsys.readouterr().err.splitlines())
    assert [line.get("not_logged") for line in lines] == [None, None, 3]


@pytest.mark.parametrize(
    ("before", "after", "keys", "reports"),
    [
        ([0, 1, 2], [3, 4], {}, 0),
        ([0, 1, 2], [9, 10], {}, 1),
        ([0, 7, 8], [9, 10], {}, 1),
        ([0, 1, None], [2, 3], {}, 1),
        ([0, 1, 2], [None], {}, 1),
        ([0, 1, 2], [3, 4], {"runs": {"end_on": "done"}}, 1),
    ],
)
def test_a_full_queue_is_reported_unless_counters_show_that_nothing_was_lost(rig, before, after, keys, reports):
    def say(numbers):
        payloads = [json.dumps({"event": "tick", "n": number}).encode() for number in numbers]
        rig.pipeline.receive([Message("plant/a", payload, 1) for payload in payloads], 1.0)

    rig.start(payload={"symbol": "event", "sequence": "n"}, sequence={"window": 0}, **keys)
    say(before)
    rig.pipeline.interrupt(QUEUE_FULL)
    say(after)
    rig.pipeline.pending()
    assert rig.pipeline.pending().interruptions == reports


def test_warming_many_streams_tells_of_no_alarm_that_their_last_event_cleared(tmp_path):
    pipeline, symbols = Pipeline(Rig(tmp_path).config(), {}, 0.0, paced=True), JAM + TRIP * 20
    (engine := Engine(pipeline.engines["m"].monitor)).apply([Event("a", symbol) for symbol in symbols])
    _, cleared = engine.drain()
    past = {f"s{n}": [Event(f"s{n}", own, time=1.0) for own in symbols[: cleared.result.events]] for n in range(30)}
    pipeline.warm("m", past)
    assert not pipeline.catch_up()
    assert not pipeline.pending().notices


@pytest.mark.parametrize("restart", [False, True])
def test_a_stretch_with_gaps_outlasts_a_reload_or_a_restart(rig, restart):
    perfect = {"sensor": {"deletion": 0, "insertion": 0}}
    rig.start(**perfect)
    rig.pipeline.expect_gaps(qos0_only=False)
    rig.say(["start"])
    rig.start(**perfect) if restart else rig.pipeline.reconfigure(rig.config(**perfect))
    assert not rig.say(["start", "start"])
    rig.pipeline.apply(None, TimePasses(2.0))
    rig.commit()
    rig.start(**perfect)
    assert not rig.say(["start"]) and rig.say(["start"])
