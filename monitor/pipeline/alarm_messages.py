"""What is published about alarms: one retained topic for each stream, whose last message is its current state."""

import re
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any
from urllib.parse import quote, urlencode

import orjson

from monitor.config.settings.service import ServiceSettings
from monitor.engine.building import AnyEngine
from monitor.model.messages import FirstPublication, Publication
from monitor.model.results import Alarm, AlarmChange, Result, incident_id

_NOT_PLAIN = re.compile(r'[^ !"$&-*,-.0-~]')  # all but printable ASCII, and `/`, `+`, `#` and `%`
_NO_ALARM = {"alarm": False, "active": ()}


@dataclass
class _Published:
    """What consumers have been told about one stream."""

    topic: str | None  # where a message is retained
    alarms: dict[str, dict[str, Any]]  # by key, the heading last sent for each active
    withheld: bool = False  # an alarm rose while the stream was muted


def topic_level(name: str) -> str:
    """Percent-encodes what would be a wildcard, a further level, or a character that brokers refuse."""
    return _NOT_PLAIN.sub(_encoded, name)


def _encoded(found: re.Match[str]) -> str:
    kept = not found[0].isascii() and found[0].isprintable()
    return found[0] if kept else quote(found[0], safe="", errors="replace")


def message_ids() -> Iterator[str]:
    """UUIDs that share 74 random bits, and count in the rest. Asking the system for each would cost far more."""
    start = str(uuid.uuid4())[:-12]
    return (f"{start}{number}" for number in count(10**11))


class Announcer:
    """Turns one monitor's alarm changes into publications. Each has a unique id, which is committed with it."""

    def __init__(self, monitor: str, settings: ServiceSettings, stored: Iterable[tuple[str, bytes]] = ()) -> None:
        self.settings = settings
        self._monitor, self._level = monitor, topic_level(monitor)
        self._ids = message_ids()
        self._stored = dict(stored)  # as they are stored, which takes a third of the memory
        self._changed: dict[str, _Published | None] = {}  # None is one that was withdrawn
        self._withheld = {stream for stream in self._stored if self._read(stream).withheld}
        self._publications: list[Publication] = []
        # Streams that wait for `catch_up`, the next one last.
        self.unrestated: list[str] = []
        self.unreconciled: list[str] = []

    def announce(self, notice: AlarmChange, now: float) -> None:
        change, alarm, time, result = notice
        stream = result.stream
        if not self.settings.alarms.publish:
            self.withdraw(stream, now)  # if `catch_up` has yet to
            return
        if change in ("raised", "changed"):
            if result.is_muted(now):
                self._edit(stream).withheld = True
                self._withheld.add(stream)
                return
        elif stream in self._withheld and alarm.key not in self._read(stream).alarms:
            # Only the end of an unpublished alarm is withheld: a published one would stay retained for ever.
            return
        self._publish(self._heading(change, alarm, time or now), alarm, result)

    def end_mutes(self, engine: AnyEngine, now: float) -> None:
        """Publishes the alarms that outlasted their stream's mute."""
        for stream in list(self._withheld) if self.settings.alarms.publish else ():
            result = engine.result(stream)
            if result and not result.is_muted(now):
                self._withheld.remove(stream)
                published = self._edit(stream)
                published.withheld = False
                for alarm in result.active:
                    if (known := published.alarms.get(alarm.key)) is None or known["name"] != alarm.name:
                        self._publish(self._heading("changed" if known else "raised", alarm, now), alarm, result)

    def restate(self) -> None:
        """For a broker whose retained messages may be gone or old. `catch_up` does the work."""
        self.unrestated = self._streams()[::-1]

    def reconcile(self, engine: AnyEngine | None, now: float) -> None:
        """Follows a change of configuration, in which the monitor or the topic may have gone. `catch_up` finishes."""
        for stream in self._streams():
            # At once, or a new stream of that name would inherit its alarms.
            if engine is not None and stream not in engine.streams:
                self.withdraw(stream, now)
        self.unreconciled = self._streams()[::-1]

    def catch_up(self, engine: AnyEngine | None, now: float, most: int | None) -> None:
        """For so many of the streams that `reconcile` and `restate` found."""
        publishing = engine if self.settings.alarms.publish else None
        for stream in _take(self.unreconciled, most):
            if publishing is None:
                self.withdraw(stream, now)
            elif self._read(stream).topic not in (None, self._topic(stream)):
                self._restate(publishing, stream)
        for stream in _take(self.unrestated, most):
            if publishing is not None:
                self._restate(publishing, stream)

    def withdraw(self, stream: str, now: float) -> None:
        """Deletes the retained message of a stream that is no longer held."""
        if not self._changed.get(stream, stream in self._stored):
            return
        published, self._changed[stream] = self._read(stream), None
        self._withheld.discard(stream)
        if published.topic:
            for heading in published.alarms.values():
                closed = {**heading, "id": next(self._ids), "change": "closed", "time": now}
                standing = {"monitor": self._monitor, "stream": stream, **_NO_ALARM}
                self._publications.append(Publication(published.topic, self._payload(closed | standing)))
            self._publications.append(Publication(published.topic, b""))

    def take_publications(self) -> list[Publication]:
        publications, self._publications = self._publications, []
        return publications

    def take_changes(self) -> dict[str, bytes | None]:
        changed, self._changed = self._changed, {}
        changes = {stream: _dump(published) if published else None for stream, published in changed.items()}
        for stream, value in changes.items():
            if value:
                self._stored[stream] = value
            else:
                self._stored.pop(stream, None)
        return changes

    def snapshot(self) -> dict[str, bytes]:
        changed = self._changed
        return {
            stream: _dump(self._read(stream)) if stream in changed else self._stored[stream]
            for stream in self._streams()
        }

    def _streams(self) -> list[str]:
        return [stream for stream, known in {**self._stored, **self._changed}.items() if known]

    def _read(self, stream: str) -> _Published:
        if stream in self._changed or stream not in self._stored:
            return self._changed.get(stream) or _Published(None, {})
        published = _Published(**orjson.loads(self._stored[stream]))
        for kind, heading in published.alarms.items():
            if "incident" not in heading:  # Format 1 has no ids. The engine derives the same for its stored alarms.
                heading["incident"] = incident_id(self._monitor, stream, kind, heading["since"])
        return published

    def _restate(self, engine: AnyEngine, stream: str) -> None:
        """Repeats the stream's active alarms, or else deletes its message."""
        published = self._read(stream)
        if published.topic and (not published.alarms or published.topic != self._topic(stream)):
            self._publications.append(Publication(published.topic, b""))
            self._edit(stream).topic = None
        if published.alarms and (result := engine.result(stream)):
            for alarm in result.active:
                if alarm.key in published.alarms:
                    self._publish(published.alarms[alarm.key], alarm, result)

    def _heading(self, change: str, alarm: Alarm, time: float) -> dict[str, Any]:
        heading = {
            "id": next(self._ids),
            "incident": alarm.incident,
            "change": change,
            "kind": alarm.kind,
            "name": alarm.name,
            "time": float(time),
            "since": None if alarm.since is None else float(alarm.since),
        }
        return heading if alarm.part is None else heading | alarm.place

    def _publish(self, heading: dict[str, Any], alarm: Alarm, result: Result) -> None:
        published, topic = self._edit(result.stream), self._topic(result.stream)
        if published.topic and published.topic != topic:  # `catch_up` has yet to move it
            self._publications.append(Publication(published.topic, b""))
            self.unrestated += [result.stream] * bool(published.alarms.keys() - {alarm.key})
        kind = Publication if published.topic == topic else FirstPublication
        published.topic = topic
        if heading["change"] in ("raised", "changed"):
            published.alarms[alarm.key] = heading
        else:
            published.alarms.pop(alarm.key, None)
        standing = result.as_json(alarm.explanation.for_orjson())
        if alarm.part is not None:
            standing |= alarm.place
        if heading["change"] == "closed":
            standing |= _NO_ALARM
        self._publications.append(kind(topic, self._payload({**heading, "reason": alarm.reason, **standing})))

    def _payload(self, message: dict[str, Any]) -> bytes:
        if page := self.settings.http.public_url:
            message["url"] = f"{page}/?{urlencode({key: message[key] for key in ('monitor', 'stream', 'incident')})}"
        return _dump(message)

    def _topic(self, stream: str) -> str:
        return f"{self.settings.alarms.topic}/{self._level}/{topic_level(stream)}"

    def _edit(self, stream: str) -> _Published:
        published = self._changed[stream] = self._read(stream)
        return published


def _take(waiting: list[str], most: int | None) -> list[str]:
    return [waiting.pop() for _ in range(min(len(waiting), most or len(waiting)))]


def _dump(value: object) -> bytes:
    # A copy, since orjson's own buffer keeps room to spare.
    return bytes(memoryview(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)))
