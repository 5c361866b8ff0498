"""The one way from messages to inputs, and from inputs to whatever follows a monitor."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from operator import itemgetter
from typing import Any, Protocol, Self, TypeAlias, TypeVar
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from monitor.config.loading import Config
from monitor.config.settings.service import STATUS_TOPICS
from monitor.ingest.decoded import NOTHING_LOST, Decoded, Refusal
from monitor.ingest.router import Router
from monitor.model.events import Burst, Columns, Event
from monitor.model.inputs import Input, PossibleGap, SetProfile, TimePasses
from monitor.model.machine import modelled
from monitor.model.messages import Message, fields_of
from monitor.model.monitor import Monitor
from monitor.pipeline.arrivals import ArrivalJudge
from monitor.pipeline.copies import CopyJudge, CopyVerdict

_MOST_WAITING_EVENTS = 50_000
_LEAST_IN_COLUMNS = 32  # fewer events are quicker one by one
_Item = TypeVar("_Item")
_Meanings: TypeAlias = Sequence[tuple[str, Input | Refusal]]  # of one message, each with its monitor


class Follower(Protocol):
    """An engine, a log that `learn` gathers, or the tally of `check --live`."""

    def apply(self, inputs: Iterable[Input]) -> None: ...


class Received:
    """Messages, each with its time of arrival and whether it may have waited on its way."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.times: list[float | None] = []
        self.delays: list[bool] = []

    def add(self, messages: Iterable[Message], time: float | None, delayed: bool) -> Self:
        self.messages += messages
        added = len(self.messages) - len(self.times)
        self.times += [time] * added
        self.delays += [delayed] * added
        return self


@dataclass
class _Plain:
    """A monitor's messages that were decoded together."""

    columns: Columns
    places: list[int]  # among all the messages
    taken: int = 0

    @cached_property
    def events(self) -> list[Event]:
        return list(self.columns.events())


class Dispatcher:
    """Inputs wait, in order, until `flush`, since an engine takes many at once for little more than the cost of one."""

    def __init__(
        self,
        config: Config,
        followers: Mapping[str, Follower],
        on_refusal: Callable[[str, Refusal, str], None],
        copies: CopyJudge | None = None,
    ) -> None:
        """`followers` is by monitor. `on_refusal` gets the monitor, the refusal and the topic."""
        self._config, self._followers, self._on_refusal = config, followers, on_refusal
        self._waiting: dict[str, list[Input]] = {name: [] for name in followers}
        self._room = _MOST_WAITING_EVENTS
        self._plain: dict[str, _Plain] = {}  # by monitor, while messages are being received
        self.decoding: int | None = None  # which of them is being decoded by itself
        self._unjudged: dict[str, list[int]] = defaultdict(list)  # places among the inputs that wait
        self._batched = {name for name, source in config.sources.items() if source.payload and source.payload.events}
        self.own_prefixes: tuple[str, ...] = (STATUS_TOPICS, f"{config.service.alarms.topic}/")
        self._status_topic = config.service.mqtt.status_topic
        self.unqueued: set[str] = set()  # monitors that have had a message at QoS 0
        self._copies, self._received = copies or CopyJudge(), Received()
        self._stamped = {
            name
            for name, source in config.sources.items()
            if any(own.payload and own.payload.time for own in source.each_topic())
        }
        # Their symbols only say where a machine is, as any signal's value does.
        self.polled = {m.name for m in config.monitors if isinstance(m, Monitor) and m.suppress_repeats}
        self.on_copy: Callable[[str, CopyVerdict, str], None] = lambda *_: None  # with the monitor and the topic

    @cached_property
    def _judges(self) -> dict[str, ArrivalJudge]:
        timed = [m for m in self._config.monitors if any(own.timed for own in modelled(m))]
        return {m.name: ArrivalJudge(m) for m in timed if m.name in self._config.sources}

    @cached_property
    def router(self) -> Router:
        """Built on first use: a file of events needs no decoder, and so no extra."""
        return Router(replace(self._config, sources={name: self._config.sources[name] for name in self._followers}))

    def is_own(self, topic: str) -> bool:
        """Whether a daemon publishes there. Such a message is no event, whatever a monitor's topic takes in."""
        return topic.startswith(self.own_prefixes) or topic == self._status_topic

    def receive(self, messages: Iterable[Message], time: float | None, *, delayed: bool = False) -> int:
        """Returns how many of them were not a daemon's own. `delayed` ones may have waited on their way."""
        return self.receive_all(Received().add(messages, time, delayed))

    def receive_all(self, received: Received) -> int:
        """As `receive`. The more there are, the less each one costs."""
        messages, times, delays = received.messages, received.times, received.delays
        self._received = received
        odd = self._decode_plain(received) if len(messages) >= _LEAST_IN_COLUMNS else range(len(messages))
        decode, take, own = self.router.decode, self._take_heard, 0
        for at in odd:
            self.decoding = at
            topic, payload, packet_id, retained, _ = messages[at]
            if self.is_own(topic):
                own += 1
                continue
            decoded: _Meanings = decode(topic, payload, times[at])
            if self._stamped and not retained:
                decoded = self._unless_copy(decoded, at)
            for monitor, item in decoded:
                if monitor in self._plain and not (type(item) is Refusal and item.reason in NOTHING_LOST):
                    self._take_plain(monitor, before=at)
                if type(item) is SetProfile:
                    self._waiting[monitor].append(item)
                elif retained:
                    # The broker's memory of an old message, replayed on every subscription, is no event.
                    if type(item) is Event and item.values:
                        self._waiting[monitor].append(Event(item.stream, None, values=item.values, initial=True))
                elif isinstance(item, Refusal):
                    self._refuse(monitor, item, topic)
                else:
                    take(monitor, item, delays[at])
                    if not packet_id:
                        self.unqueued.add(monitor)
            if self._room <= 0:
                self.flush()
        self.decoding = None
        while self._plain:
            self._take_plain(next(iter(self._plain)), before=len(messages))
        self._received = Received()
        if self._room <= 0:
            self.flush()
        return len(messages) - own

    def apply(self, monitor: str | None, item: Input) -> None:
        """For one monitor, or with None for all."""
        if type(item) is TimePasses and "router" in vars(self):
            self._take(self.router.advance(item.now))
        if type(item) is TimePasses:
            self._copies.time_passes(item.now)
        for waiting in self._waiting.values() if monitor is None else (self._waiting[monitor],):
            waiting.append(item)

    def flush(self) -> None:
        self._room = _MOST_WAITING_EVENTS
        for name, places in self._unjudged.items():
            waiting: list[Any] = self._waiting[name]
            for at, item in zip(places, self._judges[name].marked([waiting[at] for at in places]), strict=True):
                waiting[at] = item
        self._unjudged.clear()
        for name, waiting in self._waiting.items():
            if waiting:
                self._waiting[name] = []
                self._followers[name].apply(waiting)

    def _decode_plain(self, received: Received) -> list[int]:
        """Returns the positions of the messages that are left to be decoded one by one."""
        topics, payloads, packet_ids, retained, _ = fields_of(received.messages)
        odd = np.array(retained) if any(retained) else np.zeros(len(topics), np.bool_)
        if any(map("".join(topics).__contains__, filter(None, [*self.own_prefixes, self._status_topic]))):
            odd |= list(map(self.is_own, topics))
        times = _column(received.times, np.float64)
        for monitor, (columns, places) in self.router.decode_plain(topics, payloads, times, odd).items():
            if monitor in self._judges:
                columns = columns._replace(delayed=_column(received.delays, np.bool_).take(places))
            if not all(packet_ids) and not np.take(packet_ids, places).all():
                self.unqueued.add(monitor)
            if len(places):
                self._plain[monitor] = _Plain(columns, places.tolist())
        return np.flatnonzero(odd).tolist()

    def _take_plain(self, monitor: str, before: int) -> None:
        """The monitor's plain messages up to that position, so that its inputs keep the order of their messages."""
        plain = self._plain[monitor]
        start, end = plain.taken, bisect_left(plain.places, before)
        verdicts = self._judge_plain(monitor, plain, start, end) if end > start else {}
        for stop in [*(start + at for at in verdicts), end]:
            self._take_stretch(monitor, plain, stop)
            if stop < end:
                event, topic = plain.events[stop], self._received.messages[plain.places[stop]].topic
                for item in self._in_place_of([event], verdicts[stop - start], monitor, topic):
                    self._take_heard(monitor, item)
                plain.taken += 1
        if end == len(plain.places):
            del self._plain[monitor]

    def _take_stretch(self, monitor: str, plain: _Plain, end: int) -> None:
        start, plain.taken = plain.taken, end
        if end - start >= _LEAST_IN_COLUMNS:
            whole = end - start == len(plain.places)
            self._take_heard(monitor, plain.columns if whole else plain.columns.only(slice(start, end)).compact())
        else:
            for event in plain.events[start:end] if end > start else ():
                self._take_heard(monitor, event)

    def _judge_plain(self, monitor: str, plain: _Plain, start: int, end: int) -> dict[int, CopyVerdict]:
        """A counter tells copies by itself."""
        columns, places = plain.columns, plain.places[start:end]
        if columns.occurred is None or columns.sequence is not None:
            return {}
        if end - start < _LEAST_IN_COLUMNS:
            verdicts = map(self._judge, repeat(monitor), zip(plain.events[start:end]), places)
            return {at: verdict for at, verdict in enumerate(verdicts) if verdict}
        if len(places) < len(plain.places):
            columns = columns.only(slice(start, end)).compact()
        messages = list(map(self._received.messages.__getitem__, places))
        return self._copies.judge_all(
            self._copies.senders(monitor, map(itemgetter(0), messages), columns.streams, columns.stream),
            np.fromiter(map(crc32, map(itemgetter(1), messages)), np.int64, len(places)),
            np.asarray(columns.occurred),
            np.fmax(np.asarray(columns.time), 0.0),
            _column(list(map(self._received.delays.__getitem__, places)), np.bool_),
            np.array([monitor in self.polled or not symbol for symbol in columns.symbols]).take(columns.symbol),
        )

    def _judge(self, monitor: str, events: Sequence[Event], at: int) -> CopyVerdict | None:
        """A batch goes by the time of its last event."""
        last, (topic, payload, *_) = events[-1], self._received.messages[at]
        return self._copies.judge(
            self._copies.sender(monitor, topic, last.stream),
            crc32(payload),
            last.occurred or 0.0,
            last.time or 0.0,
            self._received.delays[at],
            monitor in self.polled or not any(event.symbol or event.end for event in events),
        )

    def _unless_copy(self, decoded: _Meanings, at: int) -> _Meanings:
        """For a message that is decoded by itself."""
        kept = list(decoded)
        stamped: dict[str, list[Event]] = {}
        for monitor, item in decoded:
            if type(item) is Event and item.occurred and item.sequence is None and monitor in self._stamped:
                stamped.setdefault(monitor, []).append(item)
        for monitor, events in stamped.items():
            if monitor in self._plain:
                self._take_plain(monitor, before=at)
            if verdict := self._judge(monitor, events, at):
                topic = self._received.messages[at].topic
                own = [item for name, item in decoded if name == monitor]
                kept = [each for each in kept if each[0] != monitor]
                kept += [(monitor, item) for item in self._in_place_of(own, verdict, monitor, topic)]
        return kept

    def _in_place_of(self, items: list[_Item], verdict: CopyVerdict, monitor: str, topic: str) -> list[_Item | Input]:
        """What may be a copy, or may not have been one, is no evidence against the machine."""
        self.on_copy(monitor, verdict, topic)
        streams = dict.fromkeys(item.stream for item in items if isinstance(item, Event))
        gaps: list[_Item | Input] = [PossibleGap(stream=name) for name in streams if verdict is not CopyVerdict.COPY]
        return [*gaps, *items, *gaps] if verdict is CopyVerdict.UNSURE else gaps

    def _take_heard(self, monitor: str, item: Input, delayed: bool = False) -> None:
        waiting = self._waiting[monitor]
        if monitor in self._judges and isinstance(item, (Event, Columns)):
            if monitor in self._batched:
                delayed = True
            else:
                self._unjudged[monitor].append(len(waiting))
            if delayed:
                item = item.as_delayed() if isinstance(item, Event) else item._replace(delayed=True)
        waiting.append(item)
        self._room -= len(item.stream) if type(item) is Columns else len(item.symbols) if type(item) is Burst else 1

    def _refuse(self, monitor: str, refusal: Refusal, topic: str) -> None:
        """What can't be read may have been an event, whose absence is no evidence against the machine."""
        if refusal.stream and refusal.reason not in NOTHING_LOST:
            self._waiting[monitor].append(PossibleGap(stream=refusal.stream))
        self._on_refusal(monitor, refusal, topic)

    def _take(self, decoded: Iterable[Decoded]) -> None:
        for monitor, item in decoded:
            if isinstance(item, Refusal):
                self._refuse(monitor, item, "")
            else:
                self._waiting[monitor].append(item)


def _column(cells: list[Any], kind: type) -> NDArray[Any]:
    return np.full(len(cells), cells[0], kind) if cells.count(cells[0]) == len(cells) else np.array(cells, kind)
