"""Turns metrics of Sparkplug B edge nodes and devices into events.

A stream is named GROUP/NODE or GROUP/NODE/DEVICE. A node's one counter numbers its devices' messages too.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple
from zlib import crc32

from monitor.config.settings.service import LimitSettings
from monitor.config.settings.source import SPARKPLUG_MODULUS, SourceSettings
from monitor.ingest.decoded import BAD_VALUE, Decoded, Refusal, RefusalError, excerpt
from monitor.ingest.decoders.base import Decoder, Route
from monitor.ingest.decoders.fields import as_name, as_sequence, as_value
from monitor.ingest.decoders.signals import together
from monitor.ingest.decoders.sparkplug_nodes import EdgeNodes, Sender
from monitor.ingest.decoders.sparkplug_payload import (
    has_kind,
    has_type,
    is_good,
    kinds_by_alias,
    metric_value,
    parse_payload,
    seconds_of,
)
from monitor.ingest.decoders.sparkplug_rebirth import RebirthRequests
from monitor.ingest.stream_choice import stream_choice
from monitor.model.events import Event, Value
from monitor.model.inputs import Retire
from monitor.model.messages import Command

# How many levels name the sender. Commands and a host's STATE are not the machine speaking.
_LEVELS = {"NBIRTH": 2, "NDATA": 2, "NDEATH": 2, "DBIRTH": 3, "DDATA": 3, "DDEATH": 3}


class _MetricValue(NamedTuple):
    symbol: str | None
    occurred: float | None
    values: dict[str, Value] | None = None
    flaw: Refusal | None = None


class SparkplugDecoder(Decoder):
    def __init__(self, monitor: str, source: SourceSettings, limits: LimitSettings) -> None:
        super().__init__(monitor, source, limits)
        settings = source.sparkplug
        assert settings
        self._death = settings.death
        self._signals = frozenset(settings.metrics)
        self._watched = {name.encode(errors="replace"): name for name in (settings.metric, *settings.metrics) if name}
        self._nodes = EdgeNodes(self._watched.values(), limits.streams)
        self._choice = stream_choice(source)
        self._requests = RebirthRequests() if settings.rebirth else None

    def routes(self) -> Iterator[Route]:
        yield from super().routes()
        # RabbitMQ takes the subscription as it is, and then delivers each dot as a slash.
        yield Route(self.source.topic.replace(".", "/"), self._decode_rewritten, subscribed=False)

    def decode(self, topic: str, payload: bytes, received: float | None) -> list[Decoded]:
        levels = topic.split("/")
        kind = levels[2] if len(levels) > 2 else ""
        if kind not in _LEVELS:
            return []
        names = [levels[1], *levels[3:]]
        if len(names) != _LEVELS[kind]:
            raise RefusalError("no_stream", f"{excerpt(topic)} has the wrong number of levels for {kind}")
        name, stream = "/".join(names[:2]), "/".join(names)
        message = parse_payload(payload, self.limits.payload_bytes)
        if kind == "NDEATH":
            return self._node_died(name, message, received)
        sequence = as_sequence(message.seq, SPARKPLUG_MODULUS) if message.HasField("seq") else None
        node, sender = self._nodes.find(name, stream)
        reconnected, revived = node.dead or node.unheard or kind == "NBIRTH", sender.dead
        decoded = self._born(name, stream, message) if kind.endswith("BIRTH") else []
        if kind == "DDEATH":
            observed = self._died(sender, may_presume=True)
            values = [_MetricValue(self._death, seconds_of(message))] if observed and self._death else []
            if unknown := self._unknown_values(sender):
                values.append(_MetricValue(None, seconds_of(message), unknown))
        else:
            values = list(self._values(name, stream, sender, message))
            sender.dead = False
        if self._signals:
            decoded += [(self.monitor, value.flaw) for value in values if value.flaw]
            if kind.endswith("BIRTH"):  # its metrics' times are those of their last changes
                values = [value._replace(occurred=seconds_of(message)) if value.values else value for value in values]
            values.sort(key=lambda value: value.occurred or 0.0)
        if reconnected or revived or kind == "DDEATH":
            node.dead = node.unheard = False
            self._nodes.changed(name)
        numbered = Event(stream, None, sequence=sequence, time=received, counter=name, digest=crc32(payload))
        # After a birth, seen or missed, the machine need not be one step on from where it was last heard.
        uncertain = kind == "DBIRTH" or (revived and kind == "DDATA")
        events = [
            numbered._replace(symbol=value.symbol, part=part, restart=uncertain and part == 1, occurred=value.occurred)
            for part, value in enumerate(values, 1)
        ]
        if self._signals:
            born = kind.endswith("BIRTH")
            events = [e._replace(values=value.values, initial=born) for e, value in zip(events, values, strict=True)]
        if sequence is not None:
            events.append(numbered._replace(restart=reconnected))
        decoded += [(self.monitor, event) for event in events]
        return together(decoded) if self._signals else decoded

    def births_awaited(self) -> tuple[str, ...]:
        return self._nodes.awaited

    def advance(self, now: float) -> list[Decoded]:
        """Time passes only once a backlog is read, which may hold the birth."""
        if self._requests:
            self._requests.ask(self._nodes.awaited, now)
        return []

    def take_commands(self) -> list[Command]:
        return self._requests.take() if self._requests else []

    def interrupt(self) -> None:
        """Where we may ask for a birth, we do. Otherwise we go on until a value shows that one was missed."""
        self._nodes.doubt(until_reborn=self._requests is not None)

    def forget(self, stream: str) -> None:
        self._nodes.forget(stream)

    def take_changes(self) -> dict[str, bytes | None]:
        return self._nodes.take_changes()

    def snapshot(self) -> dict[str, bytes]:
        return self._nodes.snapshot()

    def restore(self, node: str, stored: bytes) -> bool:
        self._nodes.restore(node, stored)
        return True

    def _decode_rewritten(self, topic: str, payload: bytes, received: float | None) -> list[Decoded]:
        """Puts the dots back. Only the nodes that are known can tell where a node's name ends and a device's begins."""
        levels = topic.split("/")[2:]
        at = next((at for at, level in enumerate(levels) if at and level in _LEVELS), None)
        if at is None:
            return []
        group, kind, rest = ".".join(levels[:at]), levels[at], levels[at + 1 :]
        cuts = [len(rest)] if _LEVELS[kind] == 2 else list(range(1, len(rest)))
        if len(cuts) > 1:
            cuts = [cut for cut in cuts if f"{group}/{'.'.join(rest[:cut])}" in self._nodes]
        if len(cuts) != 1:
            detail = f"the broker turns dots into slashes, so it is unclear which node sent {excerpt(topic)}"
            raise RefusalError("no_stream", detail)
        names = [".".join(part) for part in (rest[: cuts[0]], rest[cuts[0] :]) if part]
        return self.decode("/".join(["spBv1.0", group, kind, *names]), payload, received)

    def _born(self, name: str, stream: str, message: Any) -> list[Decoded]:
        node, sender = self._nodes.find(name, stream)
        if stream == name:
            if (session := _session(message)) != node.session:
                node.former_session, node.session = node.session, session
            for device in node.senders.values():
                device.current = device.awaited = False
        sender.metrics = {
            self._watched[metric.name]: (metric.alias if metric.HasField("alias") else None, metric.datatype)
            for metric in message.metrics
            if metric.name in self._watched
        }
        mistaken = sender.presumed and not sender.metrics
        sender.declared = sender.current = True
        sender.presumed = sender.awaited = sender.unsure = False
        (sender.first_alias, sender.kinds), sender.former = kinds_by_alias(message), None
        self._nodes.changed(name)
        return [(self.monitor, Retire(stream))] if mistaken else []

    def _values(self, name: str, stream: str, sender: Sender, message: Any) -> Iterator[_MetricValue]:
        by_alias = {alias: watched for watched, (alias, _) in sender.metrics.items()}
        for metric in message.metrics:
            if metric.name:
                watched = self._watched.get(metric.name)
                if watched and watched not in sender.metrics:
                    sender.metrics[watched], sender.presumed = (None, metric.datatype), False
                    self._nodes.changed(name)
            else:
                watched = by_alias.get(metric.alias)
                if sender.unsure and sender.current and not _as_born(sender, watched, metric):
                    sender.current = False
                if not sender.current and (not self._choice or self._choice.takes(stream)):
                    self._use_old_aliases(name, stream, sender, watched, metric)
            if watched and watched in self._signals and not metric.is_historical:
                occurred = seconds_of(metric) or seconds_of(message)
                yield self._signal_value(watched, metric, sender.metrics[watched][1], occurred)
            elif watched and not metric.is_historical:
                value = metric_value(metric, sender.metrics[watched][1])
                if symbol := as_name(value, "symbol", self.limits.name_length):
                    yield _MetricValue(symbol, seconds_of(metric) or seconds_of(message))

    def _signal_value(self, name: str, metric: Any, datatype: int, occurred: float | None) -> _MetricValue:
        try:
            value = metric_value(metric, datatype) if is_good(metric) else None
            return _MetricValue(None, occurred, {name: as_value(value, "value", self.limits.name_length)})
        except RefusalError as error:
            flaw = Refusal(BAD_VALUE, f"signal {excerpt(name)}: {error.refusal.detail}")
            return _MetricValue(None, occurred, {name: None}, flaw)

    def _use_old_aliases(self, name: str, stream: str, sender: Sender, watched: str | None, metric: Any) -> None:
        """They seldom change, so they serve until a birth comes, unless a value of another type shows that they did."""
        outdated = sender.declared and watched and not has_type(metric, sender.metrics[watched][1])
        if outdated or not sender.awaited:
            sender.awaited, sender.declared = True, sender.declared and not outdated
            sender.former = None if outdated else sender.former
            self._nodes.changed(name)
        if not sender.declared:
            sender.dead = False
            # Its number stays unused, so the message counts as lost, which to this monitor it is.
            raise RefusalError("no_birth", f"{stream} uses aliases, and its birth has not been seen")

    def _died(self, sender: Sender, *, may_presume: bool) -> bool:
        """Whether that is news about a stream. Without a birth, a sender may have a metric that has yet to change."""
        presumed = may_presume and not sender.declared and not sender.metrics
        observed = bool(self._death and not sender.dead and (sender.metrics or presumed))
        sender.presumed |= presumed and observed
        sender.dead, sender.current, sender.awaited = True, False, False
        return observed

    def _node_died(self, name: str, message: Any, received: float | None) -> list[Decoded]:
        """A will is written when its node connects, so its timestamp is not the death's."""
        node, _ = self._nodes.find(name, name)
        if not node.ends_with(_session(message)):
            return []
        if node.session is not None:
            node.former_session, node.session = node.session, None
        node.dead = True
        alone = len(node.senders) == 1
        unknown = {s: self._unknown_values(sender) for s, sender in node.senders.items() if not sender.dead}
        streams = [s for s, sender in node.senders.items() if self._died(sender, may_presume=alone or s != name)]
        self._nodes.changed(name)
        events = [Event(stream, self._death, time=received) for stream in streams]
        # As starting values, since the broker sends the will, and that does not end the machine's silence.
        events += [Event(s, None, time=received, values=own, initial=True) for s, own in unknown.items() if own]
        return [(self.monitor, event) for event in events]

    def _unknown_values(self, sender: Sender) -> dict[str, Value]:
        """A dead sender's signals are stale until it sends them again."""
        return {name: None for name in sender.metrics if name in self._signals}


def _as_born(sender: Sender, watched: str | None, metric: Any) -> bool:
    if sender.kinds:
        return has_kind(metric, sender.first_alias, sender.kinds)
    return not watched or has_type(metric, sender.metrics[watched][1])


def _session(message: Any) -> int | None:
    return next((m.long_value or m.int_value for m in message.metrics if m.name == b"bdSeq"), None)
