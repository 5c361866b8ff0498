"""Beliefs and alarms through changes of the models."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from monitor.config.loading import load_config
from monitor.engine.engine import Engine
from monitor.model.build import build_model
from monitor.model.events import Event
from monitor.model.hmm import Transition as T
from monitor.model.inputs import Mute, TimePasses
from monitor.model.monitor import Hypothesis, Novelty, Thresholds
from monitor.model.sensor import Rates, Sensor
from tests.engine.test_migration import CASES, HYPOTHESES, LIVE
from tests.engine.test_snapshot import commit, reopened
from tests.support.environment import ROOT
from tests.support.monitors import ABORTED, TRIP, alarm_changes, conveyor, events, fed, random_monitor

SMOKING = Hypothesis("smoking", build_model([T("a", "b", "smoke"), T("b", "a", "tick")]), 1e-3, True)


def with_lines(hypothesis, order):
    model = hypothesis.model
    lines = [model.transitions[at] for at in order]
    return replace(hypothesis, model=build_model(lines, model.initial, end=model.end))


def shuffled(monitor, rng):
    hypotheses = [with_lines(h, rng.permutation(len(h.model.transitions))) for h in monitor.hypotheses]
    return replace(monitor, hypotheses=tuple(hypotheses[1:] + hypotheses[:1]))


def assert_agree(engine, other, stream="s"):
    ours, theirs = engine.result(stream), other.result(stream)
    assert ours.posterior == pytest.approx(theirs.posterior, rel=1e-9, abs=0)
    assert ours.novelty == pytest.approx(theirs.novelty)
    assert (ours.events, ours.alarms, engine.recent(stream)) == (theirs.events, theirs.alarms, other.recent(stream))
    assert [(a.name, a.incident) for a in ours.active] == [(a.name, a.incident) for a in theirs.active]
    for name, states in other.belief(stream).items():
        assert engine.belief(stream)[name] == pytest.approx(states)


@pytest.mark.parametrize("seed", range(6))
def test_reordering_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    faults = ["deletion", "insertion", "transposition"][: 1 + seed % 3]
    drawn = random_monitor(rng, ["live", "static"][seed % 2], faults, ends=True, inputs=("x", "y")[: seed // 3 * 2])
    # Built twice, so that normalising has no more to do.
    built = tuple(with_lines(h, range(len(h.model.transitions))) for h in drawn.hypotheses)
    monitor = replace(drawn, alarm=Thresholds(0.5, 0.4), novelty=Novelty(50, 50))
    first, second = replace(monitor, hypotheses=built), shuffled(monitor, rng)
    given = [None, *monitor.inputs]
    day = [Event("s", "abc"[rng.integers(3)], given[rng.integers(len(given))], time=float(k)) for k in range(90)]
    untouched = fed(first, day[:60])
    changed = reopened(second, commit({}, untouched))
    assert not changed.drain()
    for engine in (untouched, changed):
        engine.apply(day[60:70])
    assert_agree(changed, untouched)


@pytest.mark.parametrize("trip", [[*TRIP, TRIP[-1]], TRIP[:-1], ["start", "release", *TRIP[1:]]], ids=" ".join)
def test_reordering_again_and_again_changes_nothing_where_the_link_is_inferred(trip):
    (first,) = load_config(ROOT / "config/conveyor/config.yaml").monitors
    monitors = first, shuffled(first, np.random.default_rng(1))
    day = events(TRIP * 2 + trip * 30)
    changed = Engine(monitors[0])
    for at in range(0, len(day), 13):
        changed = reopened(monitors[at % 2], changed.snapshot())
        changed.apply(day[at : at + 13])
    untouched = fed(monitors[0], day)
    assert_agree(changed, untouched)
    assert [a.reason for a in changed.result("s").active] == [a.reason for a in untouched.result("s").active]


def fleet(monitor):
    engine = fed(monitor, events(ABORTED * 30, "jammed", 0), events(TRIP * 9, "fine", 0))
    engine.drain()
    return engine


def test_a_new_fault_model_keeps_the_beliefs_and_alarms_and_can_then_be_named():
    old = conveyor()
    new = replace(old, hypotheses=(SMOKING, *old.hypotheses))
    before = fleet(old)
    store = commit({}, before)
    engine = reopened(new, commit(store, reopened(new, store)))
    for stream in before.streams:
        was, now = before.result(stream), engine.result(stream)
        assert now.posterior == pytest.approx({**was.posterior, "smoking": 0}, rel=1e-12, abs=0)
        assert (now.events, now.active, engine.recent(stream)) == (was.events, was.active, before.recent(stream))
    engine.apply(events(ABORTED, "jammed", 100))
    assert alarm_changes(engine) == []
    engine.apply(events(["smoke", "tick"] * 20, "fine", 100))
    assert [alarm.name for alarm in engine.result("fine").active] == ["smoking"]


@pytest.mark.parametrize(("mode", "fault"), [("static", True), ("static", False), ("live", False)])
def test_a_newcomer_that_has_no_onset_joins_at_its_prior_odds_against_the_healthy(mode, fault):
    old = conveyor(mode=mode, unknown=None, sensor=Sensor(Rates(0.01, 0.01)))
    healthy = old.hypotheses[0]
    twin = replace(SMOKING, prior=healthy.prior / 4, fault=fault)
    before = fleet(old)
    engine = reopened(replace(old, hypotheses=(*old.hypotheses, twin)), before.snapshot())
    for stream in before.streams:
        was, now = before.result(stream).posterior, engine.result(stream).posterior
        assert now["smoking"] / now["healthy"] == pytest.approx(0.25)
        assert now["jam"] / now["healthy"] == pytest.approx(was["jam"] / was["healthy"], rel=1e-9, abs=0)
    engine.apply(events(["smoke", "tick"] * 9, "fine"))
    assert engine.result("fine").decision == "smoking"


def test_only_the_streams_that_rested_on_a_removed_model_start_afresh():
    old = conveyor()
    engine = reopened(replace(old, hypotheses=old.hypotheses[:1]), fleet(old).snapshot(), kept=False)
    assert alarm_changes(engine) == [("closed", "jam", 89)]
    assert (engine.result("jammed").events, engine.result("fine").events) == (0, 36)


def test_a_renamed_hypothesis_keeps_its_incident():
    old = conveyor()
    before = fleet(old)
    new = replace(old, hypotheses=(old.hypotheses[0], replace(old.hypotheses[1], name="blocked")))
    engine = reopened(new, before.snapshot())
    assert alarm_changes(engine) == [("changed", "blocked", 89)]
    assert engine.result("jammed").active[0].incident == before.result("jammed").active[0].incident


@pytest.mark.parametrize(
    "hypotheses",
    [HYPOTHESES[::-1], (with_lines(HYPOTHESES[0], [3, 1, 2, 0, 4]), HYPOTHESES[1]), (SMOKING, *HYPOTHESES[::-1])],
    ids=["hypotheses swapped", "lines swapped", "a fault added"],
)
def test_format_1_is_carried_through_a_change_made_with_the_upgrade(hypotheses):
    written = json.loads(gzip.decompress(Path(__file__).with_name("format-1.json.gz").read_bytes()))["alarms"]
    store = {key: bytes.fromhex(blob) for key, blob in written["snapshot"].items()}
    same, changed = reopened(CASES["alarms"][0], store), reopened(replace(LIVE, hypotheses=hypotheses), store)
    was, now = same.result("s"), changed.result("s")
    assert was.active and now.active == was.active and changed.recent("s") == same.recent("s")
    assert {name: now.posterior[name] for name in was.posterior} == pytest.approx(was.posterior, rel=1e-12, abs=0)
    assert changed.belief("s")["healthy"] == pytest.approx(same.belief("s")["healthy"])


def test_a_mute_outlives_a_run_a_restart_and_expiry_and_then_frees_the_row():
    first = fed(conveyor(), [*events(TRIP, start=0), Mute("s", 100.0), Event("s", None, time=5.0, end=True)])
    engine = Engine(conveyor(), expire_after=10)
    engine.restore(commit({}, first).items())
    assert engine.result("s").muted_until == 100
    engine.apply([*events(TRIP, start=6), TimePasses(50)])
    assert (engine.result("s").events, engine.result("s").muted_until) == (0, 100)
    engine.apply([TimePasses(101)])
    assert not engine.streams
