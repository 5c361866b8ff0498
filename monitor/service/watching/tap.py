"""Stands between the intake and the pipeline, and keeps the messages that no monitor takes."""

import time
from collections.abc import Iterable, Sequence

from monitor.config.loading import Config
from monitor.model.inputs import Resume, TimePasses
from monitor.model.messages import Message
from monitor.offline.discovery.survey import is_binary
from monitor.offline.watching.coverage import Coverage
from monitor.offline.watching.traffic import MOST_TOPICS, Overheard, is_birth
from monitor.pipeline.pipeline import Pipeline
from monitor.service.watching.newcomers import Newcomers

_MOST_WAITING = _MOST_BIRTH_BYTES = 32 << 20  # bytes
_OVERHEAD = 200  # of a message in memory
_LARGEST_PAYLOAD, _LONGEST_TOPIC = 256 << 10, 512
_BINARY = b"\0\1"  # stands for a payload that nothing could be learned from


class Tap:
    """Only the engines' thread may use it. Without a `watch` section it only passes things on."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.newcomers = Newcomers()
        self.heard = self.retained = self.dropped = 0
        self._coverage: Coverage | None = None
        self._wanted: dict[str, bool] = {}  # by topic
        self._births: dict[str, bytes] = {}
        self._waiting: list[Overheard] = []
        self._size = self._birth_bytes = 0
        self._stretch = time.time_ns() // 1000
        self._monitors = set(pipeline.config.sources)
        self.follow()

    @property
    def config(self) -> Config:
        return self._pipeline.config

    def follow(self) -> None:
        """After the pipeline has taken a new configuration."""
        config, self._wanted = self.config, {}
        self._coverage = Coverage(config) if config.service.watch else None
        if any(source.sparkplug for name, source in config.sources.items() if name not in self._monitors):
            self._pipeline.recall(self._births.items())
        self._monitors = set(config.sources)
        self.recall(list(self._births.items()))
        self._pipeline.make_up(self.newcomers.follow(config) if self._coverage else [])

    def recall(self, births: Iterable[tuple[str, bytes]]) -> None:
        """Sparkplug births that were heard earlier."""
        for topic, payload in births if self._coverage else ():
            assert self._coverage
            self._note_birth(topic, payload)
            self._coverage.unlisted(topic, payload, time.time())

    def take(self) -> list[Overheard]:
        taken, self._waiting, self._size = self._waiting, [], 0
        return taken

    def break_off(self) -> None:
        """What comes next does not follow on from what has been taken."""
        self._stretch += 1

    def receive(self, messages: Sequence[Message], time: float, *, delayed: bool = False) -> None:
        self._pipeline.receive(messages, time, delayed=delayed)
        if not (coverage := self._coverage):
            return
        for topic, payload, _, retained, _ in messages:
            if self._pipeline.is_own(topic):
                continue
            if retained:
                self.retained += 1
                continue
            self.heard += 1
            birth = is_birth(topic)
            if not (birth or self._wants(coverage, topic)):
                continue
            unlisted = coverage.unlisted(topic, payload, time)
            for monitor, event in unlisted or ():
                self.newcomers.hear(monitor, event)
            if birth:
                self._note_birth(topic, payload)
            if birth or unlisted is not None:
                self._keep(topic, payload, time, delayed)

    def apply(self, monitor: None, item: Resume | TimePasses) -> None:
        self._pipeline.apply(monitor, item)

    def interrupt(self, cause: str | None, *, qos0_only: bool = False, quiet: bool = False) -> None:
        self.break_off()
        self._pipeline.interrupt(cause, qos0_only=qos0_only, quiet=quiet)

    def expect_gaps(self, *, qos0_only: bool) -> None:
        self.break_off()
        self._pipeline.expect_gaps(qos0_only=qos0_only)

    def restate(self) -> None:
        self._pipeline.restate()

    def _wants(self, coverage: Coverage, topic: str) -> bool:
        if len(topic) > _LONGEST_TOPIC:
            return False
        if topic not in self._wanted:
            if len(self._wanted) > 5 * MOST_TOPICS:
                self._wanted.clear()
            self._wanted[topic] = coverage.wants(topic)
        return self._wanted[topic]

    def _note_birth(self, topic: str, payload: bytes) -> None:
        if topic in self._births:
            self._birth_bytes -= len(self._births.pop(topic)) + len(topic) + _OVERHEAD
        if self._birth_bytes < _MOST_BIRTH_BYTES:
            self._births[topic] = payload
            self._birth_bytes += len(payload) + len(topic) + _OVERHEAD

    def _keep(self, topic: str, payload: bytes, time: float, delayed: bool) -> None:
        if self._size > _MOST_WAITING:
            self.dropped += 1
            self.break_off()
            return
        if not topic.startswith("spBv1") and (len(payload) > _LARGEST_PAYLOAD or is_binary(payload)):
            payload = _BINARY
        self._waiting.append(Overheard(topic, payload, time, self._stretch, delayed))
        self._size += len(payload) + len(topic) + _OVERHEAD
