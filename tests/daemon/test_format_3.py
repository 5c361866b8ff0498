"""A state file of format 3. It is never to be written again: every later version must open this one.

Three belts had jammed, and the broker had accepted the alarm message of only the second.
"""

import json
import shutil
import time
from contextlib import closing
from pathlib import Path

import pytest

from monitor.config.loading import load_config
from monitor.daemon.committer import Committer
from monitor.daemon.history import read_history
from monitor.history.reader import IncidentFilter
from monitor.model.inputs import GapsAhead, one_by_one
from monitor.model.messages import Message
from monitor.model.results import RunEnded
from monitor.mqtt.inbox import Connected, Delivery, PingAnswer
from monitor.mqtt.outbox import OutboxRequest
from monitor.service.health import Health
from tests.support.belts import FORMAT_3_AGAIN

WRITTEN, LAST_PACKET_ID = 1_790_000_000.0, 154


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: WRITTEN + 60)  # before its history expires
    return load_config(shutil.copytree(Path(__file__).with_name("format-3"), tmp_path / "copy") / "config.yaml")


def test_it_opens_to_its_alarms_their_unpublished_messages_and_its_history(config):
    with closing(Committer(config, Health())) as committer:
        active = {each.stream: each.active[0].incident for each in committer.pipeline.engines["conveyor"].results()}
        waiting = [json.loads(message.payload) for _, message in committer.step([], OutboxRequest((), 0)).to_publish]
    assert [(message["stream"], message["incident"]) for message in waiting] == [(own, active[own]) for own in "ac"]
    with read_history(config) as history:
        assert {each.stream: each.id for each in history.all_incidents(IncidentFilter(state="open"))} == active
        assert GapsAhead() in one_by_one(history.inputs("conveyor"))


def test_it_still_knows_a_timestamped_message_and_a_finished_runs_number(config):
    messages = [Message(topic, text.encode(), n) for n, (topic, text) in enumerate(FORMAT_3_AGAIN, LAST_PACKET_ID + 1)]
    now = time.time()
    answers = [PingAnswer(now + second, now + second, 0, 0) for second in range(1, 9)]
    with closing(Committer(config, Health())) as committer:
        done = committer.step([Connected(now, 1, True), Delivery(now, messages), *answers], OutboxRequest())
        assert committer.pipeline.engines["stamped"].result("s").events == 6
    assert not any(isinstance(notice, RunEnded) for notice in done.notices)
