import asyncio
import math
import threading
import time

import pytest

from monitor.model.events import Event
from monitor.model.inputs import Flush, Mute, Retire
from monitor.model.sensor import Rates, Sensor
from monitor.service import fleet
from monitor.service.metrics import FAMILIES
from tests.support.site import HEALTHY, JAMMED, conveyor, serving

STATIC = {"mode": "static", "start": "initial", "unknown": None, "sensor": Sensor()}


async def test_counters_are_zero_from_the_start():
    async with serving() as site:
        metrics = await site.metrics()
    assert metrics["fsm_alarms_total"] == {
        (name, "conveyor"): 0 for name in ("jam", "unknown", "skipped_step", "extra_step")
    }
    assert metrics["fsm_observations_total"] == {("conveyor",): 0}
    for reason in ("not_json", "stream_limit", "bad_loss"):
        assert metrics["fsm_messages_rejected_total"]["conveyor", reason] == 0
    totals = {name for name, (labels, _) in FAMILIES.items() if name.endswith("_total") and "stream" not in labels}
    assert {name for name in totals if set(metrics[name].values()) == {0}} == totals


async def test_a_streams_series_agree_with_its_result_and_go_when_it_does():
    async with serving() as site:
        site.send("a", HEALTHY * 3 + JAMMED * 4)
        result, metrics, own = site.engines[0].result("a"), await site.metrics(), ("conveyor", "a")
        for name, p in result.posterior.items():
            assert metrics["fsm_posterior_probability"][name, *own] == pytest.approx(p)
            assert metrics["fsm_posterior_log_odds"][name, *own] == pytest.approx(math.log(p / (1 - p)))
        assert metrics["fsm_decision"] == {(result.decision, *own): 1}
        assert metrics["fsm_error_probability"][own] == pytest.approx(result.error_probability)
        assert metrics["fsm_fault_probability"][own] == pytest.approx(result.fault_probability)
        assert metrics["fsm_stream_surprise_nats_total"][own] == pytest.approx(-result.log_evidence)
        assert metrics["fsm_surprise_nats"][own] == pytest.approx(-result.log_evidence / result.events)
        assert metrics["fsm_last_seen_timestamp_seconds"][own] == result.last_seen
        site.engines[0].apply([Retire("a")])
        assert 'stream="' not in await (await site.request("/metrics")).text()


async def test_log_odds_go_on_where_the_posterior_saturates():
    async with serving(conveyor(**STATIC)) as site:
        site.send("a", JAMMED * 1000)
        likelihood, metrics = site.engines[0].result("a").log_likelihood, await site.metrics()
    healthy, jam = conveyor(**STATIC).priors
    odds = likelihood["jam"] - likelihood["healthy"] + math.log(jam / healthy)
    assert odds > 1000 and metrics["fsm_posterior_probability"]["jam", "conveyor", "a"] == 1
    assert metrics["fsm_posterior_log_odds"]["jam", "conveyor", "a"] == pytest.approx(odds)


async def test_a_stream_that_no_hypothesis_allows_has_an_alarm_and_no_posterior():
    async with serving(conveyor(**STATIC)) as site:
        site.send("a", ["release"])
        metrics = await site.metrics()
        assert (await site.json("/api/streams"))["streams"][0]["decision"] is None
    assert "fsm_posterior_probability" not in metrics
    assert (
        metrics["fsm_streams_by_decision"]["ruled_out", "conveyor"] == metrics["fsm_alarm_active"]["conveyor", "a"] == 1
    )


async def test_past_the_cap_alarms_come_first_and_totals_cover_every_stream_of_every_engine():
    async with serving(conveyor(), conveyor(), max_exported_streams=3) as site:
        for number in range(20):
            site.send(f"well-{number}", HEALTHY, engine=number % 2)
        site.send("brief", JAMMED * 20 + HEALTHY * 100)
        site.send("sick", JAMMED * 20, engine=1)
        metrics = await site.metrics()
        assert {stream for _, stream in metrics["fsm_alarm_active"]} == {"sick", "brief", "well-0"}
        assert ("jam", "conveyor", "brief") in metrics["fsm_last_alarm_timestamp_seconds"]
        assert metrics["fsm_streams_by_decision"]["healthy", "conveyor"] == 21
        assert metrics["fsm_streams_not_exported"] == {("conveyor",): 19}

        for number in range(4):
            site.send(f"well-{number}", JAMMED * 20, engine=number % 2)
        site.engines[0].apply([Mute("well-0", time.time() + 3600)])
        metrics = await site.metrics()
        assert list(metrics["fsm_alarm_active"].values()) == [1, 1, 1] and "fsm_stream_muted" not in metrics
        assert (metrics["fsm_streams_in_alarm"], metrics["fsm_alarms_not_exported"]) == (
            {("conveyor",): 5},
            {("conveyor",): 1},
        )


async def test_by_default_monitors_share_one_budget_of_series(monkeypatch):
    monkeypatch.setattr("monitor.service.metrics.SERIES_BUDGET", 352)
    async with serving(conveyor(name="large"), conveyor(name="larger"), conveyor(name="small")) as site:
        for engine, streams in enumerate((50, 500, 2)):
            site.observe([Event(str(number), "start", time=1.0) for number in range(streams)], engine)
        assert (await site.metrics())["fsm_streams_not_exported"] == {("large",): 40, ("larger",): 490, ("small",): 0}
        assert (await (await site.request("/metrics")).text()).count('stream="') == 352


async def test_measured_loss_stands_apart_from_the_configured_rate_and_survives_an_engines_leaving():
    monitor = conveyor(sensor=Sensor(Rates(deletion=0.05)))
    async with serving(monitor, monitor) as site:
        site.observe([Event("a", "tick", sequence=number, time=1.0) for number in (1, 2, 6)], engine=1)
        site.engines[1].apply([Flush()])
        metrics = await site.metrics()
        assert metrics["fsm_stream_messages_missing_total"] == {("conveyor", "a"): 3}
        assert metrics["fsm_configured_deletion_ratio"]["conveyor",] == pytest.approx(0.05)
        site.engines.pop()
        assert (
            (await site.metrics())["fsm_sequence_missing_total"]
            == metrics["fsm_sequence_missing_total"]
            == {("conveyor",): 3}
        )


async def test_a_removed_monitor_leaves_no_counter_that_would_look_like_stopped_traffic():
    async with serving(conveyor(), conveyor(name="convyor")) as site:
        site.send("a", JAMMED * 20, engine=1, end=True)
        site.health.observations["convyor"] = site.health.rejected["convyor", "not_json"] = 5
        site.engines.pop()
        metrics = await site.metrics()
    assert not [name for name, series in metrics.items() if any("convyor" in labels for labels in series)]


async def test_a_run_that_ended_in_alarm_is_still_named():
    async with serving() as site:
        site.send("bad", JAMMED * 20, end=True)
        site.send("good", HEALTHY, end=True)
        metrics = await site.metrics()
    assert list(metrics["fsm_run_alarm_timestamp_seconds"]) == [("jam", "conveyor", "bad")]
    assert (
        metrics["fsm_runs_ended_total"]["jam", "conveyor"]
        == metrics["fsm_runs_ended_total"]["healthy", "conveyor"]
        == 1
    )


async def test_a_muted_run_that_ended_in_alarm_is_not():
    async with serving() as site:
        site.send("muted", JAMMED)
        site.engines[0].apply([Mute("muted", time.time() + 600)])
        for stream in ("muted", "loud"):
            site.send(stream, JAMMED * 20, end=True)
        metrics = await site.metrics()
    assert list(metrics["fsm_run_alarm_timestamp_seconds"]) == [("jam", "conveyor", "loud")]


async def test_the_loop_and_the_engines_go_on_while_a_scrape_renders():
    entered, release = threading.Event(), threading.Event()

    def slow():
        entered.set()
        assert release.wait(60)
        return b""

    async with serving() as site:
        site.collectors.append(slow)
        scrape = asyncio.create_task(site.metrics())
        await asyncio.to_thread(entered.wait)
        site.send("a", HEALTHY)
        assert (await site.json("/api/streams/conveyor/a"))["events"] == 4
        release.set()
        assert (await scrape)["fsm_streams"] == {("conveyor",): 0}


async def test_a_scrape_answers_from_the_last_copy_while_the_engines_are_busy(monkeypatch):
    async with serving() as site:
        site.send("a", HEALTHY)
        await site.metrics()
        monkeypatch.setattr(fleet, "WAIT_SECONDS", 0.05)
        site.read = lambda work: asyncio.Event().wait()
        site.health.connected = False
        metrics = await site.metrics()
    assert (metrics["fsm_streams"], metrics["fsm_mqtt_connected"]) == ({("conveyor",): 1}, {(): 0})
    assert metrics["fsm_overview_age_seconds"][()] >= 0.05
