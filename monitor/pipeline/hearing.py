"""Which messages each monitor takes for events. Where that has changed, a mistake may have hidden some."""

from collections.abc import Iterable, Mapping
from zlib import crc32

import orjson

from monitor.config.loading import Config
from monitor.config.settings.source import SourceSettings
from monitor.config.topics import TopicPattern
from monitor.ingest.stream_choice import stream_choice

_KEY = "hearing"


class Hearing:
    def __init__(self, own_rows: Mapping[str, bytes]) -> None:
        """`own_rows` has what `rows` gave."""
        self._marks: dict[str, int] = orjson.loads(own_rows.get(_KEY, b"{}"))

    def rows(self) -> dict[str, bytes]:
        return {_KEY: orjson.dumps(self._marks)}

    def follow(self, config: Config) -> set[str]:
        """Takes note of a new configuration. Returns the monitors that heard other messages under the last."""
        before, self._marks = self._marks, {name: _mark(source) for name, source in config.sources.items()}
        return {name for name, mark in self._marks.items() if before.get(name, mark) != mark}


def left_out(source: SourceSettings, streams: Iterable[str]) -> list[str]:
    choice = stream_choice(source)
    return [stream for stream in streams if not choice.takes(stream)] if choice else []


def _mark(source: SourceSettings) -> int:
    """It is stored, so it has only the settings that can make a monitor skip events without a word."""
    topics = []
    for each in source.each_topic():
        fields = each.payload and [each.payload.symbol, each.payload.where, each.payload.events]
        topics.append(orjson.dumps([TopicPattern(each.topic).filter, fields, each.sparkplug and each.sparkplug.metric]))
    return crc32(b"".join(sorted(topics)))
