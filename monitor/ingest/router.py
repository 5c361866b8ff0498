"""Finds the monitors that a topic concerns, and has each one's decoder read the payload."""

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from paho.mqtt.matcher import MQTTMatcher

from monitor.config.loading import Config
from monitor.config.topics import TopicPattern, disjoint_cover
from monitor.ingest.decoded import Decoded, Refusal, RefusalError, excerpt
from monitor.ingest.decoders import decoders_for
from monitor.ingest.decoders.base import Decode, DecodeMany, ManyMessages, Route
from monitor.ingest.stream_choice import stream_choice
from monitor.model.arrays import Bools, Floats, Ints
from monitor.model.events import Columns, numbered
from monitor.model.messages import Command

_KNOWN_TOPICS = 200_000
_LONGEST_KNOWN_TOPIC = 256
_FORGOTTEN_AT_ONCE = 1000


class _Target(NamedTuple):
    """What a topic means to one monitor."""

    monitor: str
    decode: Decode
    stream: str = ""
    signal: str = ""
    decode_many: DecodeMany | None = None


class _RankedRoute(NamedTuple):
    rank: int  # of a monitor's routes that match a topic, the first takes it
    monitor: str
    pattern: TopicPattern
    route: Route


class Router:
    """Decodes messages for every source of a configuration. No message makes it raise."""

    def __init__(self, config: Config) -> None:
        self._limits = limits = config.service.limits
        self._decoders = [
            decoder(name, source, limits)
            for name, whole in config.sources.items()
            for source in whole.each_topic()
            for decoder in decoders_for(name, source)
        ]
        self._only_streams = {name: source.only_stream for name, source in config.sources.items()}
        self._choices = {name: choice for name, source in config.sources.items() if (choice := stream_choice(source))}
        by_filter: dict[str, list[_RankedRoute]] = {}
        for rank, (monitor, route) in enumerate((d.monitor, route) for d in self._decoders for route in d.routes()):
            pattern = TopicPattern(route.topic)
            by_filter.setdefault(pattern.filter, []).append(_RankedRoute(rank, monitor, pattern, route))
        self._matcher = MQTTMatcher()  # type: ignore[no-untyped-call]
        for topic_filter, routes in by_filter.items():
            self._matcher[topic_filter] = routes
        self._targets: dict[str, tuple[_Target, ...]] = {}
        self._forgotten = 0  # streams, since `_targets` was last emptied
        self._max_payload_bytes = limits.payload_bytes
        self._useless: list[str] = []  # stored keys that no decoder took
        self.filters = disjoint_cover(f for f, routes in by_filter.items() if any(r.route.subscribed for r in routes))

    def decode(self, topic: str, payload: bytes, received: float | None) -> list[Decoded]:
        """What the message means to each monitor that it concerns; nothing, if it concerns none."""
        targets = self._targets.get(topic)
        if targets is None:
            targets = self._match(topic)
        if len(payload) > self._max_payload_bytes:
            detail = f"the payload has {len(payload):,} bytes; the limit is {self._max_payload_bytes:,}"
            return [(monitor, Refusal("too_large", detail, stream)) for monitor, _, stream, *_ in targets]
        decoded: list[Decoded] = []
        for monitor, decode, stream, _, _ in targets:
            try:
                decoded += decode(stream, payload, received)
            except RefusalError as error:
                decoded.append((monitor, error.refusal._replace(stream=stream)))
        return decoded

    def decode_plain(
        self, topics: Sequence[str], payloads: Sequence[bytes], received: Floats, odd: Bools
    ) -> dict[str, tuple[Columns, Ints]]:
        """By monitor, the messages that are one plain event each, and their positions.

        It leaves out those that are `odd`, and marks as such all others that have to be given to `decode`.
        """
        targets: list[Any] = list(map(self._targets.get, topics))
        if None in targets:
            targets = [self._match(topic) if own is None else own for topic, own in zip(topics, targets, strict=True)]
        if max(map(len, payloads)) > self._max_payload_bytes:
            odd |= [len(payload) > self._max_payload_bytes for payload in payloads]
        if not (flat := list(chain.from_iterable(targets))):
            return {}
        message_of = np.arange(len(topics)).repeat(np.fromiter(map(len, targets), np.int64, len(targets)))
        streams, signals, decoders = (list(map(itemgetter(at), flat)) for at in (2, 3, 4))
        alike = decoders[0] is decoders[-1] and decoders.count(decoders[0]) == len(flat)
        different, decoder_of = (decoders, np.zeros(len(flat), np.int64)) if alike else numbered(decoders)
        decoded: dict[str, tuple[Columns, Ints]] = {}
        # Of a monitor's routes, only the busiest gives columns.
        for number in np.bincount(decoder_of).argsort()[::-1].tolist():
            own = np.flatnonzero((decoder_of == number) & ~odd.take(message_of))
            places, decode_many = message_of.take(own), different[number]
            if decode_many is None or not len(own) or flat[own[0]].monitor in decoded:
                odd[places] = True
                continue
            named = _picked(streams, own), _picked(signals, own)
            columns, plain = decode_many(ManyMessages(*named, _picked(payloads, places), received.take(places)))
            odd[places[~plain]] = True
            decoded[flat[own[0]].monitor] = columns, places
        for monitor, (columns, places) in decoded.items():
            if not (kept := ~odd.take(places)).all():
                decoded[monitor] = columns.only(kept).compact(), places[kept]
        return decoded

    def advance(self, now: float) -> list[Decoded]:
        return [item for decoder in self._decoders for item in decoder.advance(now)]

    def births_awaited(self) -> dict[str, tuple[str, ...]]:
        """By monitor."""
        return {d.monitor: senders for d in self._decoders if (senders := d.births_awaited())}

    def take_commands(self) -> dict[str, Command]:
        """By topic, since several monitors may ask the same."""
        return {command.topic: command for d in self._decoders for command in d.take_commands()}

    def interrupt(self, monitor: str) -> None:
        for decoder in self._decoders:
            if decoder.monitor == monitor:
                decoder.interrupt()

    def forget(self, monitor: str, stream: str) -> None:
        for decoder in self._decoders:
            if decoder.monitor == monitor:
                decoder.forget(stream)
        # Finding a stream's topics would need an index. Matching the others again costs less.
        self._forgotten += 1
        if self._forgotten > max(len(self._targets) // 2, _FORGOTTEN_AT_ONCE):
            self._targets.clear()
            self._forgotten = 0

    def monitors_of(self, topic: str) -> list[str]:
        return [target.monitor for target in self._targets.get(topic) or self._match(topic)]

    def take_changes(self) -> dict[str, bytes | None]:
        """What the decoders have learnt since the last call, to be stored. None deletes a key."""
        useless, self._useless = dict.fromkeys(self._useless), []
        return useless | {f"{d.monitor}\t{key}": row for d in self._decoders for key, row in d.take_changes().items()}

    def snapshot(self) -> dict[str, bytes]:
        return {f"{d.monitor}\t{key}": row for d in self._decoders for key, row in d.snapshot().items()}

    def restore(self, items: Iterable[tuple[str, bytes]]) -> None:
        for key, row in items:
            monitor, _, own_key = key.partition("\t")
            if not any(decoder.restore(own_key, row) for decoder in self._decoders if decoder.monitor == monitor):
                self._useless.append(key)

    def _match(self, topic: str) -> tuple[_Target, ...]:
        chosen: dict[str, _Target | None] = {}
        matches = self._matcher.iter_match(topic)  # type: ignore[no-untyped-call]
        for ranked in sorted([ranked for routes in matches for ranked in routes]):
            if ranked.monitor not in chosen:
                chosen[ranked.monitor] = self._target(ranked, topic)
        targets = tuple(filter(None, chosen.values()))
        if len(topic) <= _LONGEST_KNOWN_TOPIC:
            if len(self._targets) >= _KNOWN_TOPICS:
                self._targets.clear()
            self._targets[topic] = targets
        return targets

    def _target(self, ranked: _RankedRoute, topic: str) -> _Target | None:
        _, monitor, pattern, route = ranked
        stream = (self._only_streams[monitor] or pattern.stream_of(topic)) if route.stream is None else route.stream
        decode, many, signal, limit = route.decode, route.decode_many, "", self._limits.name_length
        choice = self._choices.get(monitor)
        if choice and choice.by_topic and stream and not choice.takes(stream):
            return None
        if route.for_signal and pattern.signal_levels:
            signal = pattern.signal_of(topic)
            if not (signal and len(signal) <= limit and signal.isprintable()):
                unusable = Refusal("bad_field", f"signal: {excerpt(signal)} is empty, too long, or not plain text")
                return _Target(monitor, lambda *_: [(monitor, unusable)])
            decode = route.for_signal(signal)
        if choice and not choice.by_topic:
            decode, many = choice.around(decode), None
        if route.stream is not None:
            return _Target(monitor, decode, stream, signal, many)
        if not stream:
            refusal = Refusal("no_stream", "the level of the topic that names the stream is empty")
        elif len(stream) > limit:
            detail = f"stream: {excerpt(stream)} has {len(stream):,} characters; the limit is {limit}"
            refusal = Refusal("name_too_long", detail)
        elif stream.encode(errors="replace").decode() != stream:
            refusal = Refusal("not_utf8", f"the topic {excerpt(topic)} is not UTF-8 text")
        else:
            return _Target(monitor, decode, stream, signal, many)
        return _Target(monitor, lambda *_: [(monitor, refusal)])


def _picked(cells: Sequence[Any], places: Ints) -> Sequence[Any]:
    """The places are in order, and all different."""
    return cells if len(places) == len(cells) else list(map(cells.__getitem__, places.tolist()))
