"""Workers on one real server, used as an operator would."""

import json
import shutil
import time
from datetime import datetime

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from deploy.grafana.dashboard import OUTPUT, panels_of
from monitor.ingest.decoders.sparkplug_payload import Payload
from tests.support.alerting import Alerting, filled
from tests.support.belts import JAM, TRIP, as_messages, assert_ends_as_scored, belt_events, wait_until_drained
from tests.support.broker import Mosquitto
from tests.support.cluster import CONVEYOR, Cluster
from tests.support.environment import eventually, eventually_passes
from tests.support.forked import ForkedDaemon
from tests.support.relay import Relay

TOKEN = {"Authorization": "Bearer s3cret"}


def causes(worker):
    return [entry["cause"] for entry in worker.logged("events may have been missed")]


def test_two_workers_look_like_one_monitor(tmp_path, capsys):
    streams = [f"belt-{number}" for number in range(12)]
    with Cluster(tmp_path, http={"token_file": "token"}, cluster={"partitions": 2}) as cluster:
        (cluster.directory / "token").write_text("s3cret")
        workers = [cluster.add_worker(ready=False) for _ in range(3)]
        cluster.wait_until_shared(workers)
        cluster.publish(as_messages((stream, symbol) for stream in streams for symbol in TRIP))
        cluster.publish([("plant/belt-0/events", b"\xff"), *as_messages(("belt-0", symbol) for symbol in JAM)], qos=0)
        assert all(cluster.result(worker, stream, 5) for worker in workers for stream in streams)
        assert cluster.result(workers[0], "belt-0", 5 + len(JAM))["alarm"]

        def holder_of(stream):
            return next(w for w in workers if cluster.partitioning.partition_of("conveyor", stream) in w.partitions())

        holder = holder_of("belt-0")
        standby = next(worker for worker in workers if not worker.partitions())
        assert standby.ready() and 'fsm_alarms_total{hypothesis="jam"' in standby.request("/metrics")[1]
        assert standby.stream("belt-0") == holder.stream("belt-0")
        assert standby.stream("never-heard") is None
        cluster.wait_for_status(capsys)

        board = json.loads(OUTPUT.read_text())
        watching = filled(next(p for p in panels_of(board) if p["title"] == "Watching")["targets"][0]["expr"], {})
        with Alerting(tmp_path, [worker.port for worker in workers]) as alerting:
            eventually(lambda: not alerting.queries_without_data(board["panels"][-1]["panels"], {}))
            eventually(
                lambda: sorted(s["metric"]["stream"] for s in alerting.query("fsm_alarm_active")) == sorted(streams)
            )
            alert = alerting.notified("firing", alertname="FsmFault", stream="belt-0")
            assert alert["annotations"]["stream_url"].startswith(holder.url)

            assert holder.settled("/api/streams/conveyor/belt-0/mute", "POST", TOKEN)[0] == 200
            assert holder.stop() == 0
            workers.remove(holder)
            assert cluster.result(standby, "belt-0")["muted_until"] > time.time()
            eventually(lambda: alerting.query("instance:fsm_worker:covered"))
            eventually(lambda: [series["value"][1] for series in alerting.query(watching)] == ["1"])
            for worker in workers:
                worker.kill()
            eventually(lambda: [series["value"][1] for series in alerting.query(watching)] == ["0"])


def test_a_takeover_is_no_silence_and_an_alarm_outlives_both_its_worker_and_its_broker(tmp_path):
    watched = {**CONVEYOR, "name": "watched", "topic": "hall/{stream}", "silence": {"limit": 3}}
    with (
        Mosquitto(tmp_path) as broker,
        Cluster(tmp_path, 1, [CONVEYOR, watched], cluster={"lease": 5}) as cluster,
    ):
        cluster.settings["mqtt"]["url"] = broker.url
        cluster.write()
        # This broker is not the servers, so it may have another cluster's alarms.
        theirs = {"monitor": "conveyor", "stream": "theirs", "change": "raised", "active": [{"name": "jam"}]}
        broker.publish([("fsm-monitor/alarms/conveyor/theirs", json.dumps(theirs))], retain=True)
        mail = broker.mailbox("fsm-monitor/alarms/#")
        first = cluster.add_worker()
        broker.stop()
        cluster.publish(as_messages(("jammed", symbol) for symbol in JAM))
        eventually(lambda: first.metric("fsm_outbox_messages") == 1)
        eventually(lambda: "cannot publish alarms" in first.request("/-/ready")[1])
        first.kill()
        cluster.publish([("hall/a", "start")])
        broker.start()
        time.sleep(3.5)  # past the stream's limit, with nobody watching

        second = cluster.add_worker()
        heard = {}

        @eventually_passes
        def _():
            heard.update({(alarm["stream"], alarm["kind"]): alarm for alarm in (json.loads(m.payload) for m in mail())})
            assert heard.keys() == {("jammed", "fault"), ("a", "silence")}

        taken = min(datetime.fromisoformat(entry["timestamp"]) for entry in second.logged("partition taken"))
        assert heard["a", "silence"]["since"] > taken.timestamp() + 2
        eventually(lambda: "may be another daemon's" in "".join(first.lines + second.lines))
        assert broker.retained("fsm-monitor/alarms/conveyor/theirs")


def test_a_partition_is_not_handed_over_while_an_alarm_is_on_its_way(tmp_path):
    with (
        Mosquitto(tmp_path) as broker,
        Relay(broker.port) as relay,
        Cluster(tmp_path, cluster={"partitions": 1, "lease": 8}, mqtt={"url": relay.url}) as cluster,
    ):
        worker = cluster.add_worker()
        relay.flowing.clear()
        cluster.publish(as_messages(("a", symbol) for symbol in JAM))
        eventually(lambda: worker.logged("alarm raised"))
        assert worker.stop() == 0
        events = [entry["event"] for entry in worker.logged()]
        assert events.index("disconnected") < events.index("partition released")


def test_a_worker_with_other_models_is_refused_until_the_cluster_is_updated(tmp_path, capsys):
    with Cluster(tmp_path) as cluster:
        elsewhere = shutil.copytree(cluster.directory, tmp_path / "elsewhere", ignore=shutil.ignore_patterns("servers"))
        old, updated = cluster.add_worker(False, elsewhere / "config.yaml"), cluster.add_worker(False)
        cluster.wait_until_shared([old, updated])
        cluster.publish(as_messages(("a", symbol) for symbol in JAM))
        assert cluster.result(old, "a", len(JAM))["alarm"]

        model = cluster.directory / "jam.yaml"
        model.write_text(model.read_text().replace("p: 0.4}", "p: 0.3}").replace("p: 0.6}", "p: 0.7}"))
        stranger = cluster.add_worker(ready=False)
        assert stranger.process.wait(90) == 2
        eventually(lambda: "monitor 'conveyor' has other models" in "".join(stranger.lines))
        assert not updated.reload()

        assert cluster.command("update") == 0
        eventually(lambda: len(updated.partitions()) == 4 and not old.partitions())
        eventually(lambda: "other models" in old.request("/-/ready")[1])
        assert not old.metric("fsm_cluster_configuration_current")
        cluster.wait_for_status(capsys, 0, "configuration differs")
        assert cluster.result(old, "a")["events"] == 0
        eventually(lambda: [alarm["change"] for alarm in cluster.alarms()] == ["raised", "closed"])

        shutil.copy(model, elsewhere)
        cluster.wait_until_shared([old, updated])


def test_a_daemons_state_is_carried_on(tmp_path, capsys):
    events = belt_events(4000, jams=0.02)
    with Mosquitto(tmp_path) as broker, ForkedDaemon(tmp_path, broker.url) as daemon, Cluster(tmp_path) as cluster:
        state = daemon.directory / "state.db"
        broker.publish(as_messages(events[:2000]))
        wait_until_drained(broker, daemon)
        assert cluster.command("import", state) == 2 and "in use" in capsys.readouterr().err
        assert daemon.stop() == 0
        before = state.read_bytes()
        assert cluster.command("import", cluster.config) == 2
        assert cluster.command("import", state, "--seamless") == 0 and "streams 21." in capsys.readouterr().out
        assert state.read_bytes() == before

        cluster.publish(as_messages(events[2000:]))
        worker = cluster.add_worker()
        eventually(lambda: worker.metric("fsm_observations_total") == 2000)
        assert_ends_as_scored(worker, events, capsys)
        assert cluster.command("import", state) == 2 and "stop the workers" in capsys.readouterr().err
        assert worker.stop() == 0
        assert cluster.command("import", state) == 2 and "--replace" in capsys.readouterr().err

        assert cluster.command("import", state, "--replace") == 0
        worker.start()
        assert len(worker.partitions()) == 4
        assert worker.stream("belt-0")["events"] == sum(stream == "belt-0" for stream, _ in events[:2000])
        eventually(lambda: "the state was imported from a daemon" in causes(worker))


def test_during_a_takeover_a_worker_is_unready_and_never_denies_a_stream(tmp_path):
    with Cluster(tmp_path, cluster={"partitions": 8}) as cluster:
        first, streams = cluster.add_worker(), [f"belt-{number}" for number in range(16)]
        cluster.publish(as_messages((stream, "start") for stream in streams))
        eventually(lambda: first.metric("fsm_observations_total") == len(streams), what="the commits")
        first.kill()
        cluster.expire_lease(first)
        second, answers = cluster.add_worker(ready=False), set()

        def ready():
            answers.update(second.request(f"/api/streams/conveyor/{stream}")[0] for stream in streams[:4])
            return second.ready()

        eventually(ready)
        assert len(second.partitions()) == 8 and 503 in answers and 404 not in answers


@pytest.mark.parametrize("regrown", [False, True])
def test_events_that_reuse_the_numbers_of_lost_ones_are_read(tmp_path, regrown):
    """As after a power cut, in which the end of the stream had not reached the disk."""
    with Cluster(tmp_path, cluster={"partitions": 1}) as cluster:
        (server,) = cluster.servers
        events = cluster.folder / "nats-1-store/jetstream/$G/streams/$MQTT_msgs"
        cluster.publish(as_messages(("a", symbol) for symbol in TRIP))
        server.stop()
        shutil.copytree(events, tmp_path / "on-disk")
        server.start()
        cluster.publish(as_messages(("a", symbol) for symbol in TRIP * 100))
        worker = cluster.add_worker()
        eventually(lambda: worker.metric("fsm_observations_total") == 505, what="the commit")
        assert worker.stop() == 0
        server.stop()
        shutil.rmtree(events)
        shutil.copytree(tmp_path / "on-disk", events)
        server.start()

        later = TRIP * (200 if regrown else 2)
        cluster.publish(as_messages(("a", symbol) for symbol in later))
        worker.start()
        assert cluster.result(worker, "a", 505 + len(later))["events"] == 505 + len(later)
        eventually(lambda: causes(worker) == ["the servers have lost events that they had stored"])


def test_events_dropped_before_they_were_read_are_reported(tmp_path):
    with Cluster(tmp_path, cluster={"partitions": 1, "retention_bytes": 1 << 20}) as cluster:
        cluster.publish([("plant/a/events", "start"), *[("plant/b/events", "tick" + " " * 10_000)] * 100])
        worker = cluster.add_worker()
        eventually(lambda: "cluster.retention" in "".join(causes(worker)))
        assert worker.stream("a") is None


def test_a_topic_with_a_tab_or_a_line_break_holds_up_no_other_stream(tmp_path):
    with Cluster(tmp_path, cluster={"partitions": 1}) as cluster:
        for name in ("a\tb", "belt-9\r", "belt-9\n", "belt-9\r\n"):
            publishing = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
            publishing.connect("127.0.0.1", cluster.servers[0].mqtt_port)
            receipt = publishing.publish(f"plant/{name}/events", "start", qos=1)
            publishing.loop_start()
            receipt.wait_for_publish(1)  # a server may hang up instead
            publishing.disconnect()
            publishing.loop_stop()
        cluster.publish(as_messages(("after", symbol) for symbol in JAM))
        assert cluster.result(cluster.add_worker(), "after", len(JAM))["alarm"]


def test_a_bridge_that_is_stuck_on_a_topic_shows_in_the_status_and_the_metrics(tmp_path, capsys):
    with Cluster(tmp_path, cluster={"partitions": 1}) as cluster:
        worker = cluster.add_worker()
        bridge = ["connection nats", f"address 127.0.0.1:{cluster.servers[0].mqtt_port}", "topic plant/+/events out 1"]
        bridge += ["remote_clientid bridge-1", "restart_timeout 1", "local_cleansession false", "cleansession true"]
        bridge += ["try_private false", "notifications_local_only true", "bridge_attempt_unsubscribe false"]
        with Mosquitto(tmp_path, bridge) as broker:
            eventually(lambda: broker.publish([("plant/a/events", "start")]) or worker.stream("a"))
            cluster.wait_for_status(capsys, 0)
            broker.publish([("plant/belt 7/events", "start")])
            eventually(lambda: time.sleep(0.5) or worker.metric("fsm_publisher_reconnecting", client="bridge-1"))
            cluster.wait_for_status(capsys, 1, "'bridge-1' keeps reconnecting")


def test_sparkplug_runs_where_the_server_takes_its_topics_and_is_refused_elsewhere(tmp_path, capsys):
    def payload(seq, **metric):
        return Payload(seq=seq, metrics=[metric]).SerializeToString()

    with Cluster(tmp_path) as cluster:
        cluster.settings["monitors"] = [{**CONVEYOR, "name": "plc", "topic": "spBv1.0/#", "sparkplug": {"metric": "S"}}]
        cluster.write()
        (server,) = cluster.servers
        server.stop()
        cluster.start_servers()
        if "Version:  2.9." in (cluster.folder / "nats-1.log").read_text():
            assert cluster.command("update") == 2 and "upgrade the servers" in capsys.readouterr().err
            return
        assert cluster.command("update") == 0
        workers, nodes = [cluster.add_worker() for _ in range(2)], [f"node-{number}" for number in range(8)]
        for node in nodes:
            births = [(f"NBIRTH/{node}", payload(0, name=b"bdSeq", long_value=1))]
            births += [(f"DBIRTH/{node}/belt", payload(1, name=b"S", alias=7, string_value=b"start"))]
            data = [(f"DDATA/{node}/belt", payload(2, alias=7, string_value=b"tick"))]
            cluster.publish([(f"spBv1.0/hall/{topic}", body) for topic, body in births + data])
        assert all(cluster.result(w, f"hall/{node}/belt", 2, "plc") for w in workers for node in nodes)
