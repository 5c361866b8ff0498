"""deploy/cluster as the manual has it run, but on loopback: three servers, TLS, passwords, and either intake."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import trustme
import yaml

from monitor.cli import main
from monitor.config.settings.service import MqttSettings
from monitor.model.errors import InputError
from monitor.mqtt.client import connected_client
from tests.support.belts import JAM, as_messages, assert_ends_as_scored, belt_events
from tests.support.broker import Mosquitto
from tests.support.cluster import Cluster, write_config
from tests.support.environment import ENVIRONMENT, ROOT, eventually, program

EXAMPLE = ROOT / "deploy/cluster"


class Example(Cluster):
    broker_url = None  # until there is one, devices publish to the servers

    def write(self):
        text = (EXAMPLE / "config.yaml").read_text().replace("../../config", str(ROOT / "config"))
        for server in self.servers:
            text = text.replace(f"{server.name}.example.org:4222", f"127.0.0.1:{server.port}")
        if self.broker_url:
            text = text.replace("mqtts://broker.example.org:8883", self.broker_url)
        else:
            own = f"mqtts://127.0.0.1:{self.servers[0].mqtt_port}\n  tls: {{ca_file: servers/ca.crt}}"
            text = text.replace("mqtts://broker.example.org:8883", own).replace("intake: broker", "intake: servers")
        assert "example.org" not in text
        self.config = self.directory / "config.yaml"
        self.config.write_text(text + "log: {level: debug, format: json}\n")

    def write_servers(self):
        program("openssl")
        script = shutil.copy(EXAMPLE / "prepare.sh", self.directory)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        subprocess.run([script, *map(str, self.port_options)], env={**ENVIRONMENT, "PATH": path}, check=True)
        self.passwords = dict(re.findall(r'user: "(.+?)", password: "(.+?)"', (self.folder / "users.conf").read_text()))

    def client(self, user, filters=(), hear=print):
        (self.directory / "given").write_text(self.passwords.get(user, "guess"))
        login = {"username": user, "password_file": "given", "tls": {"ca_file": "servers/ca.crt"}}
        settings = MqttSettings(url=f"mqtts://127.0.0.1:{self.servers[1].mqtt_port}", **login)
        return connected_client(settings, self.directory, filters, hear)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    with Example(tmp_path_factory.mktemp("example"), 3) as example:
        yield example


def refusal(config, words, capsys):
    """On a busy machine an attempt may time out before it is refused."""

    def refused():
        assert main(["cluster", "status", str(config)]) == 2
        return words in (error := capsys.readouterr().err) and error

    return eventually(refused, what=words)


def test_only_a_worker_can_raise_an_alarm_and_the_cluster_can_move_to_a_broker(example, tmp_path, capsys):
    events, heard = belt_events(300, 5, jams=0), []
    with ExitStack() as stack:

        def enter(*arguments):
            with suppress(InputError):  # the servers create their streams for MQTT when the first client asks
                return stack.enter_context(example.client(*arguments))

        stale = {"monitor": "conveyor", "stream": "old", "change": "raised", "active": [{"name": "jam"}]}
        former = eventually(lambda: enter("fsm-monitor"))
        former.publish("fsm-monitor/alarms/conveyor/old", json.dumps(stale), qos=1, retain=True).wait_for_publish(60)
        worker = example.add_worker()
        eventually(lambda: enter("alarm-reader", ["fsm-monitor/alarms/#"], heard.append))
        device = eventually(lambda: enter("device"))
        for topic, payload in [("fsm-monitor/alarms/conveyor/x", "forged"), *as_messages(("x", s) for s in JAM)]:
            device.publish(topic, payload, qos=1).wait_for_publish(60)
        first = eventually(lambda: next((message for message in heard if message.topic.endswith("/x")), None))
        assert json.loads(first.payload).items() >= {"stream": "x", "change": "raised"}.items()
        eventually(lambda: "clearing retained alarms" in "".join(worker.lines))
    with pytest.raises(InputError, match="refused"), example.client("stranger"):
        pass

    with Mosquitto(tmp_path) as broker:
        example.broker_url = broker.url
        example.write()
        assert example.command("update") == 0
        eventually(lambda: worker.metric("fsm_intake_flowing"))
        broker.publish(as_messages(events))
        assert_ends_as_scored(worker, events, capsys)
        assert worker.stream("x")["alarm"]
        eventually(lambda: "only now subscribed" in str(worker.logged("events may have been missed")))

    pages = "".join([*worker.lines, *(worker.request(path)[1] for path in ("/metrics", "/api/streams"))])
    assert [user for user, password in example.passwords.items() if password in pages] == []
    assert not (example.folder / "users.conf").stat().st_mode & 0o077


@pytest.mark.parametrize(
    ("change", "words"),
    [({"password_file": "wrong"}, "Authorization Violation"), ({"tls": {"ca_file": "other.crt"}}, "verify failed")],
)
def test_a_refused_login_is_explained_without_the_password(example, capsys, monkeypatch, change, words):
    monkeypatch.setattr("monitor.cluster.admin._CONNECTING_SECONDS", 0)
    (example.directory / "wrong").write_text("s3cret")
    trustme.CA().cert_pem.write_to_path(example.directory / "other.crt")
    settings = yaml.safe_load(example.config.read_text())
    settings["cluster"] |= change
    (path := example.directory / "changed.yaml").write_text(yaml.safe_dump(settings))
    error = refusal(path, words, capsys)
    assert "s3cret" not in error and example.passwords["worker"] not in error


def test_a_server_that_offers_no_tls_is_sent_no_password(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("monitor.cluster.admin._CONNECTING_SECONDS", 0)
    monkeypatch.setenv("NATS_PASSWORD", "s3cret")
    with Cluster(tmp_path) as plain:
        servers = [f"tls://127.0.0.1:{plain.servers[0].port}"]
        login = {"servers": servers, "username": "worker", "password_env": "NATS_PASSWORD"}
        assert "s3cret" not in refusal(write_config(tmp_path, cluster=login), "secure connection", capsys)
