"""What other daemons or clusters, and this one's former selves, have left retained on the broker."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

import orjson
from paho.mqtt.client import MQTTMessage

from monitor.config.loading import Config
from monitor.config.settings.service import STATUS_TOPICS
from monitor.model.errors import InputError
from monitor.model.messages import Publication
from monitor.mqtt.client import ANSWER_SECONDS, connected_client
from monitor.pipeline.alarm_messages import message_ids, topic_level

_QUIET_SECONDS = 1.0  # MQTT does not mark the last retained message


class Place(NamedTuple):
    """Where a daemon speaks."""

    url: str
    client_id: str
    status_topic: str
    alarm_topic: str

    @classmethod
    def of(cls, config: Config, default_client_id: str) -> "Place":
        mqtt = config.service.mqtt
        client_id = mqtt.client_id or default_client_id
        status_topic = mqtt.status_topic or STATUS_TOPICS + topic_level(client_id)
        return cls(mqtt.url, client_id, status_topic, config.service.alarms.topic)


def read_retained(config: Config, filters: Sequence[str], stopping: threading.Event) -> dict[str, bytes]:
    """By topic. It blocks, on a connection of its own, and raises `InputError` if the broker is away or refuses."""
    found: dict[str, bytes] = {}

    def note(message: MQTTMessage) -> None:
        if message.retain and message.payload:
            found[message.topic] = bytes(message.payload)

    with connected_client(config.service.mqtt, config.path.parent, filters, note):
        count = -1
        while count != len(found):
            count = len(found)
            if stopping.wait(_QUIET_SECONDS):
                break
    return found


def read_status(config: Config, topic: str, spare_id: str, stopping: threading.Event) -> str | None:
    """As `status_in`. A daemon that the broker is sure not to know is `offline`. `spare_id` is no other daemon's."""
    status = status_in(read_retained(config, [topic], stopping).get(topic))
    if status or stopping.is_set() or not topic.startswith(STATUS_TOPICS):
        return status
    # A broker that hides statuses from us, or retains none, will not pass this on either.
    probe, echoed = STATUS_TOPICS + topic_level(spare_id), threading.Event()
    with connected_client(config.service.mqtt, config.path.parent, [probe], lambda _: echoed.set()) as client:
        client.publish(probe, b"", retain=True)
        deadline = time.monotonic() + ANSWER_SECONDS / 2
        while not (echoed.wait(0.1) or stopping.is_set() or time.monotonic() > deadline):
            pass
    return "offline" if echoed.is_set() else None


def read_former_status(config: Config, stopping: threading.Event) -> str:
    """What a configured status topic says before we first write there. It is empty if that cannot be told."""
    if topic := config.service.mqtt.status_topic:
        with suppress(InputError):
            return status_in(read_retained(config, [topic], stopping).get(topic)) or ""
    return ""


def status_in(payload: bytes | None) -> str | None:
    """`online`, `offline`, or None if it is no daemon's status."""
    status = _fields(payload).get("status")
    return status if status in ("online", "offline") else None


def alarm_filters(config: Config) -> list[str]:
    """For our monitors' alarms, and the statuses that show whose they are."""
    return [f"{STATUS_TOPICS}+", *(f"{config.service.alarms.topic}/{topic_level(name)}/+" for name in config.sources)]


def are_abandoned(
    config: Config, place: Place, retained: Mapping[str, bytes], former_status: str = "", *, own_broker: bool = False
) -> bool:
    """Whether no other daemon that is running can be responsible for the retained alarms.

    A configured status topic may be that daemon's too, so it counts as it was before we spoke: `former_status`.
    A cluster's `own_broker` is one of its servers, to which no other cluster publishes.
    """
    others = {
        status_in(payload)
        for topic, payload in retained.items()
        if topic.startswith(STATUS_TOPICS) and topic != place.status_topic
    }
    # Nobody else can be connected under our client id. A cluster that reads no broker, however, has no status at all.
    stopped = "offline" in others or config.service.mqtt.client_id is not None
    if config.service.mqtt.status_topic:
        stopped = former_status == "offline"
    return (stopped or own_broker) and "online" not in {*others, former_status}


def alarm_streams(retained: Mapping[str, bytes]) -> dict[str, tuple[str, str]]:
    """The monitor and the stream, by topic, of those messages that are alarm messages."""
    streams = {}
    for topic, payload in retained.items():
        fields, names = _fields(payload), tuple(map(unquote, topic.split("/")[-2:]))
        if "change" in fields and (fields.get("monitor"), fields.get("stream")) == names:
            streams[topic] = fields["monitor"], fields["stream"]
    return streams


def withdrawal(topic: str, payload: bytes) -> list[Publication]:
    """Closes each alarm that a retained message has as active, and deletes the message."""
    fields = _fields(payload)
    end = {"change": "closed", "time": time.time(), "monitor": fields["monitor"], "stream": fields["stream"]}
    active, ids = fields.get("active"), message_ids()
    closings = [
        {"id": next(ids), **alarm, **end, "alarm": False, "active": []}
        for alarm in (active if isinstance(active, list) else ())
        if isinstance(alarm, dict)
    ]
    return [*(Publication(topic, orjson.dumps(closing)) for closing in closings), Publication(topic, b"")]


def _fields(payload: bytes | None) -> dict[str, Any]:
    try:
        fields = orjson.loads(payload or b"{}")
    except orjson.JSONDecodeError:
        return {}
    return fields if isinstance(fields, dict) else {}
