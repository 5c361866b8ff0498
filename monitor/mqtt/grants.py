"""Working within what a broker grants, and what that costs."""

from collections.abc import Iterator

import orjson

from monitor.model.messages import Publication
from monitor.mqtt.connection import ConnAck, ConnectOptions

GRANTS_LESS = "the broker grants less than we ask for"

_PACKET_OVERHEAD = 16
_AMPLE_PACKET = 16_384
_ESSENTIAL = ("id", "incident", "change", "kind", "name", "time", "since", "monitor", "stream", "alarm")


def shortfalls(options: ConnectOptions, granted: ConnAck) -> Iterator[tuple[str, str]]:
    """Each limit that is below what we ask for, with its cost."""
    if not granted.publishing.retain:
        yield "no retained messages", "a consumer that subscribes later learns of no active alarm, nor of our status"
    if not granted.publishing.qos:
        yield "publishing at QoS 0 only", "alarm messages may be lost on their way to consumers"
    expiry = granted.session_expiry
    if options.persistent and expiry is not None and expiry < int(options.settings.session_expiry):
        yield f"a session expiry of {expiry} s", "after a longer outage, all that was queued for us is lost"
    if granted.largest_packet and granted.largest_packet < _AMPLE_PACKET:
        yield f"packets of at most {granted.largest_packet} bytes", "larger alarm messages are shortened"


def shortened(publication: Publication, largest_packet: int | None, largest_payload: float) -> Publication | None:
    """The fullest form of an alarm message that fits, if any does."""
    room = largest_payload
    if largest_packet:
        room = min(room, largest_packet - len(publication.topic.encode()) - _PACKET_OVERHEAD)
    if len(publication.payload) <= room:
        return publication
    said = orjson.loads(publication.payload or b"{}")
    for keys in ([key for key in said if key != "explanation"], _ESSENTIAL):
        payload = orjson.dumps({**{key: said[key] for key in keys if key in said}, "shortened": True})
        if len(payload) <= room:
            return publication._replace(payload=payload)
    return None
