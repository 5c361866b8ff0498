"""Retained alarms, when a state file is restored elsewhere or left behind."""

import json

import pytest

from monitor.daemon.store import back_up
from tests.support.belts import JAM, TRIP, say, wait_for_events
from tests.support.environment import eventually
from tests.support.forked import ForkedDaemon

ALARMS = "fsm-monitor/alarms/#"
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
    with ForkedDaemon(tmp_path, broker.url) as production:
        jam(broker, production, "a")
        trial = restored(production, tmp_path / "trial", broker, alarms=alarms)
        with broker.listen(ALARMS) as heard, trial:
            production.stop()
            before = broker.retained(ALARMS)
            if not alarms:
                trial.kill()
                assert trial.start().logged(WITHHELD)
            elif "topic" in alarms:
                eventually(lambda: changes(broker, "trial/#") == {"a": "raised"})
            say(broker, "a", TRIP * 40)
            assert not wait_for_events(trial, "a", len(JAM + TRIP * 40))["alarm"]
            eventually(lambda: trial.metric("fsm_outbox_messages") == 0)
            assert broker.retained(ALARMS) == before and len(heard) == 1


def test_a_daemon_restored_after_its_original_stopped_publishes_in_its_place(tmp_path, broker):
    with ForkedDaemon(tmp_path, broker.url) as production:
        jam(broker, production, "a")
        production.stop()
    with restored(production, tmp_path / "spare", broker):
        say(broker, "a", TRIP * 40)
        eventually(lambda: changes(broker) == {"a": "cleared"})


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
            eventually(lambda: beside.logged("alarms are retained that may be another daemon's, so they are left"))
            beside.stop()
        (raised,) = map(json.loads, broker.retained(ALARMS).values())
        first.stop()
    with broker.listen(ALARMS) as heard, ForkedDaemon(tmp_path / "moved", broker.url) as moved:
        assert moved.logged("there is no state yet, so every stream starts afresh")
        say(broker, "b", JAM)
        eventually(lambda: changes(broker) == {"b": "raised"})
        (closed,) = (said for said in (json.loads(m.payload or "{}") for m in heard) if said.get("change") == "closed")
        assert (closed["stream"], closed["incident"], closed["alarm"]) == ("a", raised["incident"], False)


def test_a_configured_status_topic_is_spared_by_a_trial_and_read_by_a_new_state(tmp_path, broker):
    def status():
        return json.loads(broker.retained("site/status")["site/status"])["status"]

    mqtt = {"status_topic": "site/status"}
    with ForkedDaemon(tmp_path, broker.url, mqtt=mqtt) as production:
        jam(broker, production, "a")
        with restored(production, tmp_path / "trial", broker, mqtt=mqtt, alarms={"topic": "trial"}) as trial:
            trial.stop()
        assert status() == "online"
        with ForkedDaemon(tmp_path / "beside", broker.url, mqtt={**mqtt, "client_id": "laptop"}) as beside:
            eventually(lambda: beside.logged("alarms are retained that may be another daemon's, so they are left"))
            beside.stop()
        production.stop()
    with ForkedDaemon(tmp_path / "moved", broker.url, mqtt=mqtt):
        eventually(lambda: changes(broker) == {})
