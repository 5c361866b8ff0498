import json

import pytest

from monitor.model.inputs import TimePasses
from tests.pipeline.test_pipeline import TOPIC, Rig
from tests.support.belts import JAM, TRIP

WEEK = 7 * 86400.0


@pytest.fixture(params=["reload", "restart", "takeover from a snapshot"])
def rig(request, tmp_path):
    rig = Rig(tmp_path)

    def change(**keys):
        if request.param == "reload":
            rig.pipeline.reconfigure(rig.config(**keys))
        else:
            if request.param != "restart":
                rig.disk = rig.pipeline.snapshot()
            rig.start(**keys)
        return rig.commit()

    rig.change = change
    return rig


def wait_until(rig, now):
    rig.pipeline.apply(None, TimePasses(now))
    rig.commit()


def test_a_typo_and_its_correction_lose_nothing(rig):
    rig.say(JAM)
    (raised,), before = rig.said, rig.engine.result("a")
    assert rig.change(name="n") == [(TOPIC, "closed"), (TOPIC, None)]
    wait_until(rig, 10.0)
    rig.change(name="o")
    wait_until(rig, WEEK)
    assert rig.change() == [(TOPIC, "raised")]
    assert (rig.said[0]["incident"], rig.engine.result("a")) == (raised["incident"], before)
    assert rig.change() == []
    assert rig.say(TRIP * 60) == [(TOPIC, "cleared")]


def test_the_state_is_deleted_after_the_stated_time(rig):
    rig.say(JAM)
    rig.change(name="n")
    wait_until(rig, 10.0)
    rig.change(name="n")
    wait_until(rig, WEEK + 11)
    assert not any(rig.disk["engine/m"].values())
    assert rig.change() == [] and not rig.engine.streams


def test_the_time_away_is_neither_silence_nor_the_machines_fault(tmp_path):
    rig = Rig(tmp_path)
    rig.start(silence={"limit": 60})
    rig.say(TRIP * 3 + TRIP[:2])
    rig.pipeline.reconfigure(rig.config(name="n"))
    wait_until(rig, 5000.0)
    rig.pipeline.reconfigure(rig.config(silence={"limit": 60}))
    wait_until(rig, 5030.0)
    assert rig.said == []
    rig.say(TRIP[:1])
    assert rig.engine.recent("a")[-1].after_gap


@pytest.mark.parametrize(
    "typo",
    [
        {"name": "n"},
        {"topic": "plnt/{stream}"},
        {"payload": {"symbol": "x"}},
        {"payload": {"symbol": "e", "where": "x"}},
    ],
    ids=str,
)
def test_events_that_a_typo_hid_are_reported_and_are_no_fault(rig, typo):
    def say(symbols):
        return rig.say([json.dumps({"e": symbol}) for symbol in symbols])

    keys = {"payload": {"symbol": "e"}, "sensor": {"deletion": 0, "insertion": 0}}
    rig.change(**keys)
    say(TRIP * 3 + TRIP[:1])
    rig.change(**keys, silence={"limit": 60})
    assert rig.settled.interruptions == 0
    rig.change(**keys | typo)
    say(TRIP[1:])
    rig.change(**keys)
    assert rig.settled.interruptions == 1
    assert say(TRIP) == [] and rig.engine.result("a").events == 21


def test_a_stream_that_was_left_out_for_a_time_is_not_blamed_for_it(rig):
    sensor = {"deletion": 0, "insertion": 0}
    rig.change(sensor=sensor)
    rig.say(TRIP * 3 + TRIP[:1])
    rig.change(sensor=sensor, except_streams=["a"])
    rig.say(TRIP[1:])
    rig.change(sensor=sensor)
    assert rig.say(TRIP) == [] and rig.engine.result("a").events == 21


def test_a_cluster_starts_a_monitor_afresh_that_returns_on_another_topic(rig):
    service = {"cluster": {"servers": ["nats://127.0.0.1:4222"]}}
    rig.say(JAM)
    rig.change(name="n", service=service)
    assert rig.change(topic="plant/{stream}/{stream}", service=service) == []
    assert not rig.engine.streams and "s/a" not in {key for key, row in rig.disk["engine/m"].items() if row}


def test_active_alarms_are_published_when_publishing_is_turned_on(rig):
    rig.change(service={"alarms": {"publish": False}})
    assert rig.say(JAM) == []
    assert rig.change() == [(TOPIC, "raised")]


def test_a_finished_run_leaves_nothing_stored_past_the_limits(rig):
    keys = {"payload": {"symbol": "e", "sequence": "n"}, "runs": {"end_on": "done"}}
    keys["service"] = {"limits": {"streams": 10, "expire_after": 100}}

    def run(stream, symbols, first=0):
        rig.say([json.dumps({"e": symbol, "n": n}) for n, symbol in enumerate(symbols, first)], stream)

    def stored():
        rows = [key for owner in ("engine/m", "announcer/m") for key, row in rig.disk[owner].items() if row]
        return sorted(set(rows) - {"engine", "models"})

    rig.change(**keys)
    for number in range(30):
        run(f"job-{number}", [*JAM, "done"])
    run("open", TRIP)
    assert stored() == [*(f"o/job-{number}" for number in range(21, 30)), "o/open", "s/open"]
    run("job-29", ["done"], len(JAM))  # sent again
    assert rig.engine.ordering_totals["repeats"] == 1
    rig.change(**keys)
    wait_until(rig, 102.0)
    assert stored() == []
