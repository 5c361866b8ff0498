"""A cluster's state of format 3. It is never to be written again: every later version must carry it on."""

import json
from pathlib import Path

from tests.support.belts import FORMAT_3_AGAIN, JAM
from tests.support.broker import Mosquitto
from tests.support.environment import eventually
from tests.support.stored_cluster import stored_cluster

FIXTURE = Path(__file__).with_name("format-3")


def test_a_worker_joins_it_and_still_knows_its_alarms_and_timestamps(tmp_path):
    with (
        Mosquitto(tmp_path) as broker,
        stored_cluster(tmp_path, FIXTURE, takes_mqtt=False, mqtt={"url": broker.url}) as cluster,
    ):
        (cluster.directory / "token").write_text("s3cret")
        worker = cluster.add_worker()
        jammed = cluster.result(worker, "a")
        assert (jammed["events"], [alarm["name"] for alarm in jammed["active"]]) == (2 * len(JAM), ["jam"])
        # This broker has no session, so the alarms are published again once the intake has subscribed.
        (retained,) = eventually(lambda: broker.retained("fsm-monitor/alarms/conveyor/a")).values()
        assert json.loads(retained)["incident"] == jammed["active"][0]["incident"]
        broker.publish(FORMAT_3_AGAIN)
        eventually(lambda: worker.logged("a copy of an earlier message is dropped"))
        assert cluster.result(worker, "s", 6, "stamped")["events"] == 6
