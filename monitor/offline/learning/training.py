"""Reads what `learn` learns from: event files or captures, their labels, and the settings that decode them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from monitor.config.loading import Config
from monitor.config.settings.service import MqttSettings, ServiceSettings
from monitor.config.settings.source import SourceSettings
from monitor.config.validation import validate_data
from monitor.ingest.decoded import RefusalTally
from monitor.ingest.files.event_file import Captured, EventFile, Row
from monitor.model.errors import InputError
from monitor.model.events import Event
from monitor.model.inputs import Input, one_by_one
from monitor.model.monitor import Monitor, Runs
from monitor.offline.evaluation.labels import fault_of
from monitor.offline.evaluation.placing import LabelAudit, PlacedLabels
from monitor.offline.learning.log import Log
from monitor.offline.learning.options import LearningOptions
from monitor.offline.learning.template import InheritedSettings, read_template
from monitor.pipeline.playback import Playback


@dataclass(frozen=True)
class SourceOptions:
    """What the events are. Each comes before the same setting in `config`."""

    config: Path | None = None
    name: str | None = None
    broker: str | None = None
    topic: str | None = None
    payload: Sequence[tuple[str, str]] | None = None  # keys and expressions; a key that repeats joins parts
    begin_on: Sequence[str] | None = None
    end_on: Sequence[str] | None = None
    idle: float | None = None
    suppress_repeats: bool = False


class TrainingInput:
    def __init__(self, options: SourceOptions, labels: LabelAudit | None, healthy: frozenset[str]) -> None:
        """Without `labels`, each row's own label counts."""
        self._labels, self._healthy = labels, healthy
        template, self.inherited = (
            read_template(options.config, options.name) if options.config else (None, InheritedSettings())
        )
        self.name: str = options.name or (template.name if template else LearningOptions.name)
        self._template = template
        self._name_is_given = bool(options.name or template)
        self._source = _override(self.inherited, options)
        marks = template and template.runs
        runs = Runs(
            frozenset(options.begin_on or (marks.begin_on if marks else ())),
            frozenset(options.end_on or (marks.end_on if marks else ())),
            options.idle or (marks and marks.idle) or math.inf,
        )
        suppress_repeats = options.suppress_repeats or bool(template and template.suppress_repeats)
        signals = {name: own.signal() for name, own in template.signals.items()} if template else {}
        self.log = Log(runs, suppress_repeats, self._source.ordering(), signals, (template and template.poll) or 0.0)
        # As in `score`, a monitor that is known to have no signals ignores a `signal` column.
        self._reads_signals = not template or template.is_draft or template.has_signals
        self._placed: PlacedLabels | None = None
        self._topic_is_given = "topic" in self.inherited.section
        self._topics: set[str] = set()  # of a capture's messages, if it is not
        self._row_label: str | None = None
        self._is_late = False  # the message that is being read waited in a backlog
        self._used = 0

    def read(self, file: EventFile, warn: Callable[[str], None]) -> None:
        """Adds a recording of its own to the log."""
        name = self.name
        playback = Playback(Config(Path(), ServiceSettings(), (), {name: self._source}), {name: self})
        if self.log.suppress_repeats:
            playback.polled.add(name)
        monitors: set[str] = set()
        last_message: float | None = None  # on any topic
        self._used, self.log.file = 0, file.name
        self._placed = PlacedLabels(self._labels.labels, file.name) if self._labels else None
        for item in file.read(signals=self._reads_signals):
            if isinstance(item, Captured):
                last_message = item.time or last_message
                if not (self._topic_is_given or playback.is_own(item.topic)):
                    self._note_topic(item, file)
                self._row_label, self._is_late = None, item.delayed
                playback.play(item, file.name)
                playback.flush()
            elif isinstance(item, Row) and self._is_ours(item, monitors, file):
                self._row_label, self._is_late = item.label, False
                self.apply([item.event])
        self.log.end_file(last_message)
        for line in file.warnings():
            warn(line)
        if self._labels and self._placed:
            self._labels.add(self._placed, self._placed.observations, by_line=file.layout == "lines")
        if self._topics:
            self.inherited.section["topic"] = _covering(self._topics)
        if not self._used:
            warn(f"{file.name}: there are no events{self._why_none(playback.refusals[name])}")
        for line in (*playback.refusals[name].lines(), *playback.dropped(name)):
            warn(line)

    def apply(self, inputs: Iterable[Input]) -> None:
        for event in one_by_one(inputs):
            if isinstance(event, Event):
                self._used += 1
                label = self._placed.observe(event) if self._placed else self._row_label
                fault = fault_of(label, self._healthy) if label else None
                self.log.add(event.as_delayed() if self._is_late else event, fault)

    def completed(self, options: LearningOptions) -> LearningOptions:
        """With what the events and the configuration say."""
        if self._template and (sensor := self._template.sensor).model_fields_set:
            if options.deletion is None or sensor.adaptive:
                options = replace(options, adaptive=sensor.sensor(live=True, own_rates=False).adaptive)
            if options.deletion is None and isinstance(sensor.deletion, float):
                options = replace(options, deletion=sensor.deletion)
        if self._template and self._template.calendar:
            options = replace(options, calendar=self._template.calendar.calendar())
        if options.timezone == "UTC" and self._source.payload and self._source.payload.timezone:
            options = replace(options, timezone=self._source.payload.timezone)
        return replace(options, name=self.name)

    def ends_are_published(self, monitor: Monitor) -> bool:
        return monitor.runs != Runs() or bool(self._source.payload and self._source.payload.end)

    def _is_ours(self, row: Row, monitors: set[str], file: EventFile) -> bool:
        if row.monitor and not self._name_is_given:
            monitors.add(row.monitor)
            if len(monitors) > 1:
                raise file.error(row.line, "the events are of several monitors; pick one with --name")
            self.name = row.monitor
        return row.monitor in (None, self.name)

    def _note_topic(self, message: Captured, file: EventFile) -> None:
        if self._source.payload or message.payload.lstrip().startswith((b"{", b"[")):
            fix = "--topic FILTER and --payload symbol=JMESPATH, or --config"
            raise file.error(message.line, f"to read JSON messages, such as this on {message.topic!r}, give {fix}")
        if not message.retained:
            self._topics.add(message.topic)

    def _why_none(self, refusals: RefusalTally) -> str:
        if refusals.examples:
            return f"; {next(iter(refusals.examples.values()))}"
        return f" (a capture's must be on {self._source.topic!r})" if self._topic_is_given else ""


def _override(inherited: InheritedSettings, options: SourceOptions) -> SourceSettings:
    """Writes the options into what is inherited. With no topic, each of a capture's topics is a stream."""
    source = inherited.section
    if options.topic:
        source["topic"] = options.topic
    parts: dict[str, list[str]] = {}
    for key, expression in options.payload or ():
        parts.setdefault(key, []).append(expression)
    for key, expressions in parts.items():
        source.setdefault("payload", {})[key] = expressions[0] if len(expressions) == 1 else expressions
    if options.broker:
        inherited.service.setdefault("mqtt", {})["url"] = options.broker
        try:
            validate_data(MqttSettings, inherited.service["mqtt"])
        except InputError as error:
            raise InputError(f"--broker: {error.cause}") from None
    try:
        own = {key: value for key, value in source.items() if key in SourceSettings.model_fields}
        return validate_data(SourceSettings, {"topic": "#", **own})
    except InputError as error:
        raise InputError(f"--{' '.join(map(str, error.keys[:2]))}: {error.cause}") from None


def _covering(topics: set[str]) -> str:
    """A narrow filter that matches them all."""
    split = [topic.split("/") for topic in topics]
    levels = [column[0] if len(set(column)) == 1 else "+" for column in zip(*split, strict=False)]
    return "/".join(levels + ["#"] * any(len(each) > len(levels) for each in split))
