import json
import random
import shutil
from collections import Counter

import pytest
import yaml

from benchmarks.traffic import PARTS, controllers
from monitor.cluster.importing import import_state
from monitor.cluster.partitioning import Partitioning
from monitor.config.loading import load_config
from monitor.model.errors import InputError
from monitor.model.inputs import Reset, TimePasses
from monitor.model.messages import Message
from monitor.pipeline.pipeline import ENGINE, Pipeline
from monitor.pipeline.redo_log import PREFIX, Hurry
from tests.support.belts import JAM, TRIP, belt_events
from tests.support.cluster import write_config
from tests.support.environment import ROOT
from tests.support.press import STEPS, load_press

NUMBERED = {"payload": {"symbol": "e", "sequence": "n"}}


class Site:
    """A pipeline that commits to a dictionary, and notes the alarm messages."""

    def __init__(self, config, hurry=Hurry.BUSY):
        self.hurry, self.disk, self.said, self.now = hurry, {}, [], 1000.0
        self.restart(config)

    def restart(self, config=None):
        self.config = config or self.config
        stored = {owner: sorted(rows.items()) for owner, rows in self.disk.items()}
        self.pipeline = Pipeline(self.config, stored, self.now, paced=True)
        (self.engine,) = self.pipeline.engines.values()
        self.commit()

    def take(self, messages):
        self.now += 0.1
        self.pipeline.receive([Message(topic, payload.encode(), 1) for topic, payload in messages], self.now)
        self.commit()

    def commit(self):
        self.pipeline.catch_up()
        for owner, rows in self.pipeline.pending(self.hurry).changes.items():
            self.disk[owner] = {k: v for k, v in (self.disk.get(owner, {}) | rows).items() if v is not None}
        payloads = [json.loads(each.payload) for each in self.pipeline.settle().publications if each.payload]
        self.said += [(said["stream"], said["change"], said["incident"]) for said in payloads]

    @property
    def logged(self):
        return sum(key.startswith(PREFIX) for key in self.disk[ENGINE + self.engine.monitor.name])

    @property
    def results(self):
        return [(r.stream, r.events, r.alarms, r.active, r.posterior) for r in self.engine.results()]


def conveyor(folder, **keys):
    shutil.copytree(ROOT / "config/conveyor", folder, dirs_exist_ok=True)
    settings = yaml.safe_load((path := folder / "config.yaml").read_text())
    settings["monitors"][0] |= keys
    path.write_text(yaml.safe_dump(settings))
    return load_config(path)


def bare(stream, symbols):
    return [(f"plant/{stream}/events", symbol) for symbol in symbols]


def numbered(count):
    """With some lost, and some sent again later."""
    numbers, chance, messages = Counter(), random.Random(1), []
    for stream, symbol in belt_events(count, jams=0.02):
        numbers[stream] += 1
        if chance.random() > 0.01:
            messages += bare(stream, [json.dumps({"e": symbol, "n": numbers[stream]})])
        if chance.random() < 0.01:
            messages.append(chance.choice(messages[-200:]))
    return messages


def timed(count):
    """Ten presses, of which one is slow in the second half."""
    clocks, steps, messages = [1.8e9] * 10, list(STEPS.items()), []
    for number, press in (divmod(at, 10) for at in range(count)):
        symbol, seconds = steps[number % len(steps)]
        clocks[press] += seconds * (2 if press == 3 and number > count // 20 else 1)
        messages.append((f"p/{press}", json.dumps({"e": symbol, "n": number, "t": clocks[press]})))
    return messages


@pytest.mark.parametrize("kind", ["numbered", "timed", "signals"])
def test_crashes_among_logged_commits_change_nothing(tmp_path, kind):
    if kind == "numbered":
        config, messages = conveyor(tmp_path, **NUMBERED), numbered(3000)
    elif kind == "timed":
        config, messages = load_press(tmp_path, "payload: {symbol: e, sequence: n, time: t}"), timed(3000)
    else:
        traffic = controllers(tmp_path / "site", streams=10)
        config, messages = load_config(traffic.config), traffic.messages(3000)
        messages[1500:1500] = bare("odd", traffic.alarming)
    crashing, steady, replayed = Site(config), Site(config, Hurry.NONE), 0
    for turn, at in enumerate(range(0, len(messages), 100)):
        for site in (crashing, steady):
            site.take(messages[at : at + 100])
        if turn % 4 == 3:
            replayed += crashing.logged
            crashing.restart()
    assert replayed >= 20 and not steady.logged
    assert crashing.said == steady.said != []
    assert crashing.results == steady.results


def test_an_unhurried_commit_stores_the_streams_and_deletes_the_log(tmp_path):
    site = Site(conveyor(tmp_path))
    site.take(bare("a", TRIP))
    assert site.logged == 1
    site.hurry = Hurry.NONE
    site.commit()
    assert not site.logged
    site.restart()
    assert site.engine.result("a").events == len(TRIP)


def test_an_operators_action_outlasts_a_crash(tmp_path):
    site = Site(conveyor(tmp_path))
    site.take(bare("a", JAM))
    site.pipeline.apply("conveyor", Reset("a"))
    site.take(bare("a", TRIP))
    site.restart()
    assert [change for _, change, _ in site.said] == ["raised", "closed"]
    assert site.engine.result("a").events == len(TRIP)


def test_a_logged_alarm_that_new_models_do_not_raise_is_closed(tmp_path):
    site = Site(conveyor(tmp_path))
    site.take(bare("a", JAM))
    assert site.logged
    site.restart(conveyor(tmp_path, hypotheses=[{"name": "usual", "model": "jam.yaml"}]))
    (_, first, incident), (_, second, same) = site.said
    assert (first, second, same) == ("raised", "closed", incident)


def test_an_alarm_that_only_new_models_raise_on_the_log_is_told(tmp_path):
    site = Site(conveyor(tmp_path, hypotheses=[{"name": "usual", "model": "jam.yaml"}]))
    site.take(bare("a", JAM))
    assert site.logged and not site.said
    site.restart(conveyor(tmp_path))
    assert [change for _, change, _ in site.said] == ["raised"]


def test_silences_that_are_raised_in_slices_are_each_told_once_through_crashes(tmp_path):
    site = Site(conveyor(tmp_path, silence={"limit": 5}))
    site.take([message for number in range(280) for message in bare(number, ["start"])])
    site.now += 10
    for turn in range(12):
        site.pipeline.apply(None, TimePasses(site.now))
        site.take(bare("busy", TRIP))
        if turn in (2, 5, 10):
            site.restart()
    assert sorted(said[:2] for said in site.said) == sorted((str(number), "raised") for number in range(280))


def test_a_backlog_is_logged_for_more_streams_than_live_traffic_is(tmp_path):
    site = Site(conveyor(tmp_path))
    site.take(crowd := [message for number in range(Hurry.BUSY + 1) for message in bare(number, ["start"])])
    assert not site.logged
    site.hurry = Hurry.BEHIND
    site.take(crowd)
    assert site.logged


@pytest.mark.parametrize("more", [0, 1])
def test_a_log_covers_fewer_machines_since_each_part_has_a_row(tmp_path, more):
    machines = Hurry.BEHIND // (1 + PARTS) + more
    traffic = controllers(tmp_path / "site", streams=machines)
    site = Site(load_config(traffic.config), Hurry.BEHIND)
    site.take(traffic.messages(machines))
    assert site.logged == 1 - more


def test_the_log_is_bounded(tmp_path):
    site = Site(conveyor(tmp_path, payload={"events": "@", "symbol": "@"}))
    lengths = []
    for _ in range(12):
        site.take(bare("a", [json.dumps(TRIP * 200)] * 150))  # a megabyte, before it is compressed
        lengths.append(site.logged)
    assert 4 <= max(lengths) <= 8
    assert lengths[-1]
    before = site.results
    site.restart()
    assert site.results == before


def test_a_cluster_refuses_to_import_a_state_that_has_a_log(tmp_path):
    site = Site(config := load_config(write_config(tmp_path)))
    site.take(bare("a", TRIP))
    stored = {owner: rows.items() for owner, rows in site.disk.items()}
    with pytest.raises(InputError, match="run it and stop it"):
        import_state(Partitioning(config), stored, [], replace=False, seamless=False)


@pytest.mark.parametrize("ended", [False, True])
def test_a_crash_blames_no_machine_for_a_stretch_with_gaps(tmp_path, ended):
    site = Site(conveyor(tmp_path, sensor={"deletion": 0, "insertion": 0}))
    site.pipeline.expect_gaps(qos0_only=False)
    site.take(bare("a", TRIP))
    site.pipeline.receive([Message("plant/a/events", b"start", 1)] * 3, site.now)
    if ended:
        site.pipeline.apply(None, TimePasses(site.now))
    site.commit()
    site.restart()
    assert not site.said
    site.pipeline.apply(None, TimePasses(site.now))
    for _ in range(2):
        site.take(bare("b", TRIP))
    assert site.logged
