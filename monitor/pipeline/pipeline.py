"""From messages and inputs to what must be committed, for every monitor of a configuration.

A pipeline knows no broker, disk or clock. Its owner feeds it, commits `pending()` atomically, and then calls
`settle()`. If the commit fails, the next `pending()` still has everything. One thread at a time may use it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import orjson

from monitor.config.loading import Config
from monitor.config.settings.service import STATUS_TOPICS
from monitor.engine.building import AnyCache, AnyEngine, engine_for
from monitor.engine.compiling import uncompiled
from monitor.ingest.decoded import BAD_TIME, NO_SYMBOL, Refusal
from monitor.logs import LimitedLog, log
from monitor.model.errors import InputError
from monitor.model.events import Event
from monitor.model.inputs import Control, GapsAhead, Input, PossibleGap, Reset, Resume, TimePasses
from monitor.model.messages import Command, Message, Publication
from monitor.model.monitor import Monitor
from monitor.model.results import AlarmChange, Notice, Rejected, Removed
from monitor.pipeline.alarm_messages import Announcer
from monitor.pipeline.copies import CopyJudge, CopyVerdict
from monitor.pipeline.dispatch import Dispatcher, Received
from monitor.pipeline.hearing import Hearing, left_out
from monitor.pipeline.overflow import QUEUE_FULL, SuspectedOverflow
from monitor.pipeline.redo_log import Hurry, RedoLog
from monitor.pipeline.removed_monitors import MonitorState, RemovedMonitors, monitor_of

# State is kept by owner and key. The owners are these prefixes with a monitor's name, and these names.
ENGINE, ANNOUNCER = "engine/", "announcer/"
PIPELINE, ROUTER, COPIES = "pipeline", "router", "copies"

_LEAST_SLICE, _SLICE_WHEN_BUSY, _SLICE_WHEN_IDLE = 5, 150, 600  # streams in one commit
_WITHOUT_WAITING = 50  # streams, beyond which it is a storm
_MOST_UNREAD = 20_000  # messages
_MAYBE_A_COPY = "a message with an old timestamp may be a copy of one that has counted, as a bridge sends"

Stored: TypeAlias = Mapping[str, Iterable[tuple[str, bytes]]]
Changes: TypeAlias = dict[str, dict[str, bytes | None]]  # None deletes


@dataclass
class Outcome:
    """Everything since the last commit."""

    changes: Changes = field(default_factory=lambda: defaultdict(dict))
    publications: list[Publication] = field(default_factory=list)
    commands: dict[str, Command] = field(default_factory=dict)  # by topic; sent after the commit, and not stored
    inputs: dict[str, list[Input]] = field(default_factory=lambda: defaultdict(list))  # by monitor, as applied
    notices: list[Notice] = field(default_factory=list)
    observations: Counter[str] = field(default_factory=Counter)  # by monitor
    rejected: Counter[tuple[str, str]] = field(default_factory=Counter)  # by monitor and reason
    messages: int = 0
    interruptions: int = 0  # times that events may have been missed


@dataclass
class _Recorded:
    """An engine whose inputs are noted in the current outcome."""

    redo: RedoLog
    outcome: Callable[[], Outcome]
    overflow: SuspectedOverflow

    def apply(self, inputs: Iterable[Input]) -> None:
        inputs = list(inputs)
        self.overflow.note(self.redo.engine.monitor.name, inputs)
        self.outcome().inputs[self.redo.engine.monitor.name] += inputs
        self.redo.apply(inputs)


class Pipeline:
    def __init__(
        self,
        config: Config,
        stored: Stored,
        now: float,
        caches: Mapping[str, AnyCache] = {},
        *,
        paced: bool = False,
    ) -> None:
        """Pipelines on one thread may share `caches`, which are by monitor. A `paced` one needs `catch_up`."""
        self._now = now
        self._paced = paced
        self._outcome = Outcome()
        self._unread = Received()
        self.on_decoded: Callable[[], object] | None = None  # what follows mostly lets go of the interpreter
        self._limited = LimitedLog()
        self._overflow = SuspectedOverflow()
        self._copies = CopyJudge(stored.get(COPIES, ()))
        self.births_awaited: Mapping[str, tuple[str, ...]] = {}  # by monitor, as of `pending()`; any thread may read it
        self._own_rows = dict(stored.get(PIPELINE, ()))  # as stored
        self._unqueued = set(orjson.loads(self._own_rows.get("qos0", b"[]")))
        self._amid_gaps = set(orjson.loads(self._own_rows.get("amid_gaps", b"[]")))  # monitors; see `expect_gaps`
        self._publishing = orjson.loads(self._own_rows.get("publishing", b"true"))
        self._removed = RemovedMonitors(self._own_rows)
        self._hearing = Hearing(self._own_rows)
        self._announcers = {
            name: Announcer(name, config.service, items) for name, items in _owned(stored, ANNOUNCER).items()
        }
        states, decoders = _owned(stored, ENGINE), dict(stored.get(ROUTER, ()))
        for name in [name for name in states if name not in config.sources or name in self._removed.since]:
            self._removed.keep(name, states.pop(name), decoders)
        decoders = {key: row for key, row in decoders.items() if monitor_of(key) not in self._removed.states}
        self._adopt(config, *self._build(config, states, decoders, caches))
        if orjson.loads(self._own_rows.get("restating", b"false")):
            self.restate()

    def reconfigure(self, config: Config) -> None:
        """If this raises, the old configuration stays."""
        self.pending()
        old, decoders = self.engines, self._dispatcher.router.snapshot()
        states = {name: _rows_of(engine) for name, engine in old.items() if name in config.sources}
        staying = {key: row for key, row in decoders.items() if monitor_of(key) in config.sources}
        dispatcher, logs = self._build(config, states, staying, {})
        # An earlier alarm topic stays ours, since deleting its retained messages publishes to it.
        dispatcher.own_prefixes = tuple({*dispatcher.own_prefixes, *self._dispatcher.own_prefixes})
        for name in old.keys() - logs.keys():
            self._removed.keep(name, _rows_of(old[name]), decoders)
        self._adopt(config, dispatcher, logs)

    def warm(self, monitor: str, past: Mapping[str, Iterable[Input]]) -> None:
        """Judges these streams again from inputs that they have had already. Only the alarms that remain are news."""
        engine = self.engines[monitor]
        self.pending()
        self._logs[monitor].store_in_full()
        engine.apply(map(Reset, past))
        self._drain(monitor)
        engine.apply(item for inputs in past.values() for item in inputs)
        while engine.catch_up(_SLICE_WHEN_IDLE):
            pass
        gone = {notice for notice in engine.drain() if isinstance(notice, Removed)}
        self._counted[monitor] = engine.observations
        standing = [(a, result) for result in engine.results_in_alarm() if result.stream in past for a in result.active]
        self._take(monitor, [notice for notice in gone if notice.stream not in engine.streams])
        self._take(monitor, [AlarmChange("raised", alarm, alarm.since, result) for alarm, result in standing])

    def warm_up(self) -> None:
        """Loads the kernels and builds the first inverses, so that the first messages don't wait for them."""
        cold = any(uncompiled())  # then only what every event needs is worth waiting for
        for engine in self.engines.values():
            scratch = engine_for(engine.monitor, cache=engine.cache)
            alphabet = engine.monitor.alphabet or ("warm-up",)  # a machine may have only readings
            symbols = alphabet[:1] if cold else alphabet[:8] * 50
            scratch.apply([Event("warm-up", symbol, time=self._now) for symbol in symbols])
            scratch.result("warm-up")
            engine_for(engine.monitor, cache=engine.cache).restore(scratch.snapshot().items())

    def receive(self, messages: Iterable[Message], time: float, *, delayed: bool = False) -> None:
        """They are decoded later, together with those that follow."""
        self._now = time
        if len(self._unread.add(messages, time, delayed).messages) >= _MOST_UNREAD:
            self._read()

    def is_own(self, topic: str) -> bool:
        return self._dispatcher.is_own(topic)

    def make_up(self, events: Iterable[tuple[str, Event]]) -> None:
        """For streams that their monitors have only now taken on: what they said before."""
        self._read()
        for monitor, event in events:
            self._dispatcher.apply(monitor, event._replace(delayed=True))

    def recall(self, births: Iterable[tuple[str, bytes]]) -> None:
        """Shows the decoders Sparkplug births that came before their monitor did. They are no events any more."""
        self._read()
        for topic, payload in births:
            self._dispatcher.router.decode(topic, payload, self._now)

    def apply(self, monitor: str | None, item: Control) -> None:
        """For one monitor, or with None for all. It comes after every message received so far."""
        self._read()
        self._dispatcher.apply(monitor, item)
        self._flush()
        if isinstance(item, TimePasses | Resume):
            self._now = item.now
        if isinstance(item, TimePasses):
            self._amid_gaps.clear()
            self._delete(self._removed.expire(item.now, self.config.service.state.keep_removed))
            for name, engine in self.engines.items():
                self._drain(name)
                self._announcers[name].end_mutes(engine, item.now)

    def catch_up(self, hurry: Hurry = Hurry.NONE, unpublished: int = 0) -> bool:
        """Takes deadlines and alarm messages a slice at a time, so that input goes first. True if more wait."""
        self._flush()
        most = _SLICE_WHEN_BUSY if hurry or self._outcome.messages else _SLICE_WHEN_IDLE
        if hurry is Hurry.BUSY:  # an event's alarm waits for this slice, and then behind all that is `unpublished`
            most = max(_SLICE_WHEN_BUSY - unpublished // 2, _LEAST_SLICE)
        for name, announcer in self._announcers.items():
            if announcer.unrestated or announcer.unreconciled:
                if name in self.engines:
                    self._drain(name)
                announcer.catch_up(self.engines.get(name), self._now, most)
        overdue = sum(redo.catch_up(most) for redo in self._logs.values())
        return overdue > 0 or any(each.unrestated or each.unreconciled for each in self._announcers.values())

    def interrupt(self, cause: str | None, *, qos0_only: bool = False, quiet: bool = False) -> None:
        """The flow was broken here. With a cause, any event may be missing; without, only those sent at QoS 0.

        A `quiet` one is another place where the gap may lie that is reported next to it.
        """
        self._read()
        affected = [name for name in self.engines if (cause and not qos0_only) or name in self._dispatcher.unqueued]
        if not cause:
            self._dispatcher.unqueued.clear()
        for name in self.engines:
            self.apply(name, PossibleGap(missed=name in affected))
        self._amid_gaps.clear()
        for name in affected:
            self._dispatcher.router.interrupt(name)
        if cause == QUEUE_FULL:
            not_yet = self._overflow.can_wait
            affected = [
                name for name in affected if not not_yet(self.engines[name], self.config.sources[name], self._now)
            ]
        if not quiet:
            self._report_missed(cause or "messages sent at QoS 0 are not queued while we are away", affected)

    def expect_gaps(self, *, qos0_only: bool) -> None:
        """Anywhere among the messages that follow, until time passes or the flow is broken."""
        self._read()
        for name in self.engines:
            if not qos0_only or name in self._dispatcher.unqueued:
                self.apply(name, GapsAhead())
                self._amid_gaps.add(name)

    def restate(self) -> None:
        """The broker may have lost its retained messages, or have older ones."""
        self.pending()
        for name, engine in self.engines.items():
            self._announcers[name].restate()
            self._announcers[name].catch_up(engine, self._now, _SLICE_WHEN_IDLE if self._paced else None)

    def announced(self, monitor: str) -> set[str]:
        """The streams whose retained alarm message this pipeline looks after."""
        self.pending(Hurry.BUSY)  # a question is no reason to end the redo log
        return set(self._announcers[monitor].snapshot()) if monitor in self._announcers else set()

    def pending(self, hurry: Hurry = Hurry.NONE) -> Outcome:
        """In a hurry, it may hold an engine's inputs in place of its changed streams."""
        self._flush()
        outcome = self._outcome
        for name, engine in self.engines.items():
            self._drain(name)
            self._keep(ENGINE + name, self._logs[name].take_changes(hurry))
            if name in self._amid_gaps:  # which an engine that applied the log again would not know
                self._logs[name].store_in_full()
            if observed := engine.observations - self._counted[name]:
                outcome.observations[name] += observed
                self._counted[name] += observed
        self._report_missed(QUEUE_FULL, self._overflow.take_confirmed(self.engines.values(), self._now))
        for name, announcer in self._announcers.items():
            outcome.publications += announcer.take_publications()
            self._keep(ANNOUNCER + name, announcer.take_changes())
        self._keep(ROUTER, self._dispatcher.router.take_changes())
        self._keep(COPIES, self._copies.take_changes())
        outcome.commands |= self._dispatcher.router.take_commands()
        self.births_awaited = self._dispatcher.router.births_awaited()
        self._unqueued = self._dispatcher.unqueued.copy()
        if (own_rows := self._own_state()) != self._own_rows:
            self._own_rows = own_rows
            self._keep(PIPELINE, own_rows)
        return outcome

    def snapshot(self) -> dict[str, dict[str, bytes]]:
        """All that has to be stored, as of `pending()`."""
        removed = self._removed.states
        decoders = {key: row for state in removed.values() for key, row in state.decoders.items()}
        return {
            **{ENGINE + name: engine.snapshot() for name, engine in self.engines.items()},
            **{ANNOUNCER + name: announcer.snapshot() for name, announcer in self._announcers.items()},
            **{ENGINE + name: dict(state.engine) for name, state in removed.items()},
            ROUTER: self._dispatcher.router.snapshot() | decoders,
            PIPELINE: self._own_state(),
            COPIES: self._copies.snapshot(),
        }

    def settle(self) -> Outcome:
        """What `pending` gave is committed. Returns it, and begins the next outcome."""
        outcome, self._outcome = self._outcome, Outcome()
        return outcome

    def _read(self) -> None:
        if self._unread.messages:
            unread, self._unread = self._unread, Received()
            self._outcome.messages += self._dispatcher.receive_all(unread)
            if on_decoded := self.on_decoded:
                on_decoded()

    def _flush(self) -> None:
        self._read()
        self._dispatcher.flush()

    def _build(
        self, config: Config, states: Stored, decoders: dict[str, bytes], caches: Mapping[str, AnyCache]
    ) -> tuple[Dispatcher, dict[str, RedoLog]]:
        """Changes nothing, so it may fail."""
        states = dict(states)
        for name, state in self._removed.returning(config).items():
            states[name], decoders = state.engine.items(), decoders | state.decoders
        logs = {m.name: _build_engine(m, config, states.get(m.name), caches.get(m.name)) for m in config.monitors}
        return self._build_dispatcher(config, logs, decoders.items()), logs

    def _build_dispatcher(
        self, config: Config, logs: Mapping[str, RedoLog], decoder_state: Iterable[tuple[str, bytes]]
    ) -> Dispatcher:
        for name, source in config.sources.items():
            if source.topic.startswith((f"{config.service.alarms.topic}/", STATUS_TOPICS)):
                raise InputError(
                    f"{config.path}: monitor {name!r} listens among the daemon's own topics, which it never reads; "
                    "change its `topic` or `alarms.topic`"
                )
        recorded = {name: _Recorded(redo, lambda: self._outcome, self._overflow) for name, redo in logs.items()}
        dispatcher = Dispatcher(config, recorded, self._refuse, self._copies)
        dispatcher.on_copy = self._note_copy
        dispatcher.router.restore(decoder_state)
        dispatcher.unqueued |= self._unqueued
        return dispatcher

    def _adopt(self, config: Config, dispatcher: Dispatcher, logs: dict[str, RedoLog]) -> None:
        engines = {name: redo.engine for name, redo in logs.items()}
        self.config, self._dispatcher, self.engines, self._logs = config, dispatcher, engines, logs
        self.filters = dispatcher.router.filters
        returned = self._removed.returning(config).keys()
        self._delete(self._removed.follow(config))
        for name in returned if self._now else ():
            dispatcher.apply(name, Resume(self._now))  # nobody watched its streams meanwhile
        unheard = sorted(name for name in self._hearing.follow(config) | returned if engines[name].streams)
        for name in unheard:
            dispatcher.router.interrupt(name)
            dispatcher.apply(name, PossibleGap(missed=True))
        for name, engine in engines.items():
            for stream in left_out(config.sources[name], engine.streams):  # in case it is let in again
                dispatcher.apply(name, PossibleGap(stream=stream))
        dispatcher.flush()
        self._report_missed("the monitor was not configured for a time, or listened for other messages", unheard)
        for name in sorted(self._amid_gaps & engines.keys()):  # an engine does not store that
            dispatcher.apply(name, GapsAhead())
        for engine in engines.values() if self._paced else ():
            engine.pace_deadlines(_WITHOUT_WAITING)
        self._counted = {name: engine.observations for name, engine in engines.items()}
        for name in engines.keys() - self._announcers.keys():
            self._announcers[name] = Announcer(name, config.service)
        for name, announcer in self._announcers.items():
            announcer.settings = config.service
            if name in engines:
                self._drain(name)
            announcer.reconcile(engines.get(name), self._now)
            announcer.catch_up(engines.get(name), self._now, _SLICE_WHEN_IDLE if self._paced else None)
        # Consumers have been told that these are closed, or have never heard of them.
        for name in returned if self._publishing else engines:
            for result in engines[name].results_in_alarm():
                for alarm in result.active:
                    self._announcers[name].announce(AlarmChange("raised", alarm, self._now, result), self._now)
        self._publishing = config.service.alarms.publish

    def _report_missed(self, cause: str, monitors: list[str], **where: str) -> None:
        if monitors:
            self._outcome.interruptions += 1
            self._limited.warning(cause, "events may have been missed", cause=cause, monitors=monitors, **where)

    def _note_copy(self, monitor: str, verdict: CopyVerdict, topic: str) -> None:
        if verdict is CopyVerdict.UNSURE:
            self._report_missed(_MAYBE_A_COPY, [monitor], topic=topic[:200])
        else:
            self._limited.warning(COPIES, "a copy of an earlier message is dropped", monitor=monitor, topic=topic[:200])

    def _drain(self, name: str) -> None:
        self._take(name, self._logs[name].drain())

    def _take(self, name: str, notices: Iterable[Notice]) -> None:
        for notice in notices:
            self._outcome.notices.append(notice)
            if isinstance(notice, AlarmChange):
                self._announcers[name].announce(notice, self._now)
            elif isinstance(notice, Removed):
                self._announcers[name].withdraw(notice.stream, self._now)
                self._dispatcher.router.forget(name, notice.stream)
            elif isinstance(notice, Rejected):
                self._reject(name, notice.reason, notice.detail, stream=notice.stream)

    def _refuse(self, monitor: str, refusal: Refusal, topic: str) -> None:
        self._reject(monitor, refusal.reason, refusal.detail, topic=topic[:200])

    def _reject(self, monitor: str, reason: str, detail: str, **where: str) -> None:
        self._outcome.rejected[monitor, reason] += 1
        if reason != NO_SYMBOL:  # which is how a configuration skips the messages that are no events
            fields = {"monitor": monitor, "reason": reason, "detail": detail, **where}
            text = "event used without its time" if reason == BAD_TIME else "message rejected"
            self._limited.warning((monitor, reason), text, **fields)

    def _keep(self, owner: str, changes: Mapping[str, bytes | None]) -> None:
        if changes:
            self._outcome.changes[owner].update(changes)

    @property
    def _restating(self) -> bool:
        return any(self._announcers[name].unrestated for name in self.engines)

    def _own_state(self) -> dict[str, bytes]:
        own = {"qos0": sorted(self._unqueued), "publishing": self._publishing, "restating": self._restating}
        own["amid_gaps"] = sorted(self._amid_gaps)
        return {key: orjson.dumps(value) for key, value in own.items()} | self._removed.rows() | self._hearing.rows()

    def _delete(self, states: Mapping[str, MonitorState]) -> None:
        for name, state in states.items():
            self._keep(ENGINE + name, dict.fromkeys(state.engine))
            self._keep(ROUTER, dict.fromkeys(state.decoders))


def removed_owners(own_rows: Iterable[tuple[str, bytes]]) -> set[str]:
    """Given the rows of PIPELINE: the owners whose state is only kept in case their monitor returns."""
    return {ENGINE + name for name in RemovedMonitors(dict(own_rows)).since}


def _rows_of(engine: AnyEngine) -> Iterator[tuple[str, bytes]]:
    """Lazily, so that only one engine's snapshot is in memory at a time."""
    yield from engine.snapshot().items()


def _owned(stored: Stored, prefix: str) -> dict[str, Iterable[tuple[str, bytes]]]:
    return {owner.removeprefix(prefix): items for owner, items in stored.items() if owner.startswith(prefix)}


def _build_engine(
    monitor: Monitor, config: Config, state: Iterable[tuple[str, bytes]] | None, cache: AnyCache | None = None
) -> RedoLog:
    limits = config.service.limits
    redo = RedoLog(engine_for(monitor, max_streams=limits.streams, expire_after=limits.expire_after, cache=cache))
    if state is not None and not redo.restore(state):
        log.warning("the models have changed, so streams that rested on them start afresh", monitor=monitor.name)
    return redo
