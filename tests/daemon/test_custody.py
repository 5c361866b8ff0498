"""Retained alarms, when a state file is restored elsewhere or left behind."""

import json
import threading

import pytest

from monitor.config.loading import load_config
from monitor.daemon.store import back_up
from monitor.service.retained import read_status
from tests.support.belts import JAM, TRIP, say, wait_for_events
from tests.support.broker import Mosquitto
from tests.support.environment import eventually
from tests.support.forked import ForkedDaemon

ALARMS = "fsm-monitor/alarms/#"
LEFT = "alarms are retained that may be another daemon's, so they are left"
WITHHELD = "no alarm messages are published, since the daemon that this state comes from may still be running"


def changes(broker, topics=ALARMS):
    return {topic.rpartition("/")[2]: json.loads(said)["change"] for topic, said in broker.retained(topics).items()}


def jam(broker, daemon, stream):
    say(broker, stream, JAM)
    eventually(lambda: changes(broker).get(stream) == "raised" and daemon.metric("fsm_outbox_messages") == 0)


def restored(daemon, folder, broker, **sections):
    copy = ForkedDaemon(folder, broker.url, **sections)
    back_up(daemon.directory / "state.db", copy.directory / "state.db")
    return copy


@pytest.mark.parametrize("alarms", [{}, {"topic": "trial"}, {"publish": False}], ids=str)
def test_a_trial_from_a_backup_leaves_productions_alarms_alone(tmp_path, broker, alarms):
    mqtt = {"status_topic": "site/status"} if "topic" in alarms else {}
    with ForkedDaemon(tmp_path, broker.url, mqtt=mqtt) as production:
        jam(broker, production, "a")
        trial = restored(production, tmp_path / "trial", broker, alarms=alarms, mqtt=mqtt)
        with broker.listen(ALARMS) as heard, trial:
            production.stop()
            before = broker.retained(ALARMS)
            if not alarms:
                trial.kill()
                assert trial.start().logged(WITHHELD)
            elif "topic" in alarms:
                eventually(lambda: changes(broker, "trial/#") == {"a": "raised"})
            assert trial.metric("fsm_alarms_withheld") == (not alarms)
            say(broker, "a", TRIP * 40)
            assert not wait_for_events(trial, "a", len(JAM + TRIP * 40))["alarm"]
            eventually(lambda: trial.metric("fsm_outbox_messages") == 0)
            assert broker.retained(ALARMS) == before and len(heard) == 1
            if mqtt:
                trial.kill()
                eventually(lambda: any(b"lost" in said for said in broker.retained("fsm-monitor/status/+").values()))
                assert json.loads(broker.retained("site/status")["site/status"])["cause"] == "stopped"


def test_a_daemon_restored_after_its_original_stopped_publishes_in_its_place(tmp_path, broker):
    with ForkedDaemon(tmp_path, broker.url) as production:
        jam(broker, production, "a")
        production.stop()
    with restored(production, tmp_path / "spare", broker):
        say(broker, "a", TRIP * 40)
        eventually(lambda: changes(broker) == {"a": "cleared"})


def test_a_daemon_restored_beside_a_new_broker_at_the_same_address_publishes(tmp_path):
    with Mosquitto(tmp_path, settings=()) as broker:
        with ForkedDaemon(tmp_path, broker.url) as production:
            jam(broker, production, "a")
            broker.kill()
        broker.start()
        with restored(production, tmp_path / "spare", broker) as spare:
            assert not spare.logged(WITHHELD)
            eventually(lambda: changes(broker) == {"a": "raised"})


def test_a_status_that_the_broker_hides_is_not_taken_for_absent(tmp_path, monkeypatch):
    monkeypatch.setattr("monitor.service.retained.ANSWER_SECONDS", 1.0)
    (tmp_path / "acl").write_text("topic write fsm-monitor/#\n")
    with Mosquitto(tmp_path, [f"acl_file {tmp_path / 'acl'}"]) as broker:
        config = load_config(ForkedDaemon(tmp_path, broker.url).config)
        assert read_status(config, "fsm-monitor/status/original", "spare", threading.Event()) is None


def test_a_copy_with_the_same_client_id_waits_until_it_is_told_to_take_over(tmp_path, broker):
    with ForkedDaemon(tmp_path, broker.url, mqtt={"client_id": "site"}) as production:
        jam(broker, production, "a")
        spare = restored(production, tmp_path / "spare", broker, mqtt={"client_id": "site"})
        jam(broker, production, "b")
        try:
            spare.start(ready=False)
            eventually(lambda: spare.logged("not connecting yet"))
            assert not production.logged("disconnected")
            production.stop()
            spare.settings["alarms"] = {"take_over": "site"}
            spare.write()
            assert spare.reload()
            eventually(lambda: changes(broker) == {"a": "raised"})
        finally:
            spare.kill()


def test_a_new_state_says_so_and_clears_stale_alarms_but_not_a_running_daemons(tmp_path, broker):
    with ForkedDaemon(tmp_path, broker.url) as first:
        jam(broker, first, "a")
        with ForkedDaemon(tmp_path / "beside", broker.url) as beside:
            eventually(lambda: beside.logged(LEFT))
            beside.stop()
        (raised,) = map(json.loads, broker.retained(ALARMS).values())
        first.stop()
    with broker.listen(ALARMS) as heard, ForkedDaemon(tmp_path / "moved", broker.url) as moved:
        assert moved.logged("there is no state yet, so every stream starts afresh")
        say(broker, "b", JAM)
        eventually(lambda: changes(broker) == {"b": "raised"})
        (closed,) = (said for said in (json.loads(m.payload or "{}") for m in heard) if said.get("change") == "closed")
        assert (closed["stream"], closed["incident"], closed["alarm"]) == ("a", raised["incident"], False)


@pytest.mark.parametrize("status", ["online", "offline"])
def test_a_new_state_reads_a_configured_status_topic_before_it_writes_there(tmp_path, broker, status):
    alarm = json.dumps({"change": "raised", "monitor": "conveyor", "stream": "a"})
    broker.publish(
        [("site/status", json.dumps({"status": status})), ("fsm-monitor/alarms/conveyor/a", alarm)], retain=True
    )
    named = {"client_id": "laptop"} if status == "online" else {}
    with ForkedDaemon(tmp_path, broker.url, mqtt={"status_topic": "site/status", **named}) as daemon:
        eventually(lambda: daemon.logged(LEFT) or not changes(broker))
        assert changes(broker) == ({"a": "raised"} if status == "online" else {})
