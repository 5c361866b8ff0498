"""The work that may take long, and so has a thread of its own: filtering and committing."""

import os
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

import orjson

from monitor.config.loading import Config
from monitor.config.topics import disjoint_cover
from monitor.daemon.custody import Custody
from monitor.daemon.history import DaemonHistory
from monitor.daemon.store import Store
from monitor.daemon.warming import recent_past
from monitor.logs import log
from monitor.model.errors import InputError
from monitor.model.messages import Command, Publication
from monitor.model.results import Notice
from monitor.mqtt.inbox import Arrival, Delivery, Receipt
from monitor.mqtt.ledger import Ledger
from monitor.mqtt.outbox import Numbered, OutboxRequest
from monitor.mqtt.outbox_limit import OutboxLimit
from monitor.pipeline.pipeline import ANNOUNCER, ENGINE, PIPELINE, Changes, Pipeline, Stored, removed_owners
from monitor.pipeline.redo_log import Hurry
from monitor.service.accounting import counted_commit, record_outcome
from monitor.service.health import Health
from monitor.service.intake import Intake
from monitor.service.retained import Place, alarm_streams, withdrawal
from monitor.service.watching.tap import Tap

LEDGER, SESSION = "ledger", "session"
_MOST_OLD_FILTERS = 1000
_LOADED_AT_ONCE = 1000
# After so many messages within so many seconds, inputs go to the redo log for a while.
_MANY_MESSAGES, _WITHIN_SECONDS, _HURRIED_SECONDS = 50, 0.05, 0.5


class Committed(NamedTuple):
    receipt: Receipt
    notices: list[Notice]
    to_publish: list[Numbered]
    commands: list[Command]
    unfinished: bool  # another step is needed, whether or not anything arrives


class Committer:
    def __init__(self, config: Config, health: Health) -> None:
        self._health = health
        self._store = Store(config.resolve(config.service.state.path))
        self.client_id = _client_id(self._store.identity)
        self._delivered: set[int] = set()
        try:
            with self._store.reading() as rows:
                stored = {**rows, PIPELINE: list(rows.get(PIPELINE, ()))}
                self._session = {key: orjson.loads(value) for key, value in stored.get(SESSION, ())}
                _refuse_state_of_other_config(config, stored, self._session.get("configuration"))
                self.custody = Custody.from_json(self._session.get("custody", {}))
                disowned = self._take_custody(config, stored)
                self.pipeline = Pipeline(self._permitted(config), stored, time.time(), paced=True)
                self._ledger = Ledger(stored.get(LEDGER, ()))
            self._changes = self._store.begin_writing() | disowned
        except BaseException:
            self._store.close()
            raise
        self.tap = Tap(self.pipeline)
        self._intake = Intake(
            self.tap,
            self._ledger,
            had_session=self._session.get("had_session", False),
            restored=self._store.restored or self._session.get("restored", False),
            filters=self._session.get("subscribed", ()),
        )
        self.recording = DaemonHistory(self._store.path, self.pipeline, health)
        self._given_up: set[int] = set()
        self._hurried_until = self._counting_since = 0.0
        self._counted = 0  # messages
        self._limit = OutboxLimit(self._store.outbox.entries)
        self._remember("configuration", quote(os.fsencode(config.path.name)))
        self._follow(config)

    @property
    def filters(self) -> Sequence[str]:
        watch = self.pipeline.config.service.watch
        return disjoint_cover([*self.pipeline.filters, *watch.topics]) if watch else self.pipeline.filters

    @property
    def old_filters(self) -> list[str]:
        """Those of earlier configurations, which a persistent session would keep."""
        wanted = self.filters
        return [pattern for pattern in self._session["filters"] if pattern not in wanted]

    def reconfigure(self, config: Config, *, warm: bool = False) -> None:
        old = self.pipeline.engines
        self.pipeline.reconfigure(self._permitted(config))
        self.recording.out_of_step = True
        self._follow(config)
        for name in old.keys() & self.pipeline.engines.keys() if warm else ():
            try:
                self.pipeline.warm(name, recent_past(self.recording.history, old[name], self.pipeline.engines[name]))
            except sqlite3.Error as error:
                log.warning("cannot read history, so the new models start cold", monitor=name, cause=str(error))
        self.tap.follow()

    def learn_of_original(self, status: str | None) -> None:
        """Takes the answer to `custody.question`."""
        self.custody.answer(status)
        if self._permitted(self._config).service.alarms != self.pipeline.config.service.alarms:
            self.reconfigure(self._config)
        elif not self.custody.question:
            self._follow(self._config)

    def clear_stale(self, retained: Mapping[str, bytes]) -> set[str]:
        """Withdraws the retained alarms that nobody looks after, and returns their topics."""
        stale = self.custody.stale(self._config, retained)
        ours = {monitor: self.pipeline.announced(monitor) for monitor in self._config.sources}
        cleared = {topic for topic, (monitor, stream) in stale.items() if stream not in ours.get(monitor, {stream})}
        outcome = self.pipeline.pending(Hurry.BUSY)
        for topic in sorted(cleared):
            outcome.publications += withdrawal(topic, retained[topic])
        left = [stream for monitor, stream in alarm_streams(retained).values() if stream not in ours.get(monitor, ())]
        if cleared:
            log.warning("clearing retained alarms that this state knows nothing of", count=len(cleared))
        elif left and not stale:
            log.warning("alarms are retained that may be another daemon's, so they are left", count=len(left))
        self.custody.may_be_stale = bool(cleared)
        return cleared

    def step(self, arrivals: Sequence[Arrival], outbox: OutboxRequest, *, stopping: bool = False) -> Committed:
        """Raises `sqlite3.Error` if it cannot commit. The next step then commits this one's work too."""
        self._delivered.update(outbox.delete)
        self._intake.process(arrivals)
        hurry = Hurry.NONE if stopping else self._hurry(arrivals)
        behind = self.pipeline.catch_up(hurry, self._store.outbox_size - len(self._delivered))
        self._remember("had_session", self._intake.had_session)
        self._remember("subscribed", self._intake.filters)
        self._remember("restored", self._intake.restored)
        self._remember("custody", self.custody.as_json())
        if changes := self._ledger.take_changes():
            self._changes.setdefault(LEDGER, {}).update(changes)
        outcome = self.pipeline.pending(hurry)
        delivered = list(self._delivered)
        changed = outcome.changes or outcome.publications or outcome.notices or self._changes
        if changed or delivered or self._given_up or self.recording.wants_commit:
            rows, gone = [self._changes, outcome.changes], self._delivered | self._given_up
            with counted_commit(self._health):
                commit_state = partial(self._store.commit, rows, outcome.publications, gone)
                self.recording.commit(outcome, time.time(), commit_state)
            self._changes, self._delivered = {}, set()
        else:
            self.recording.defer(outcome)
        record_outcome(self._health, self.pipeline.settle())
        self._health.births_awaited = self.pipeline.births_awaited
        to_publish = self._tend_outbox(outcome.publications, outbox._replace(delete=delivered))
        return Committed(
            self._intake.take_receipt(),
            outcome.notices,
            to_publish,
            list(outcome.commands.values()),
            behind or bool(self._given_up) or self.recording.unfinished,
        )

    def close(self) -> None:
        self._health.alarm_log.summarise()
        self.recording.close()
        self._store.close()

    def _hurry(self, arrivals: Sequence[Arrival]) -> Hurry:
        """It goes by the rate, and not by the size of a commit, which the log itself makes small."""
        now = time.monotonic()
        if now - self._counting_since > _WITHIN_SECONDS:
            self._counting_since, self._counted = now, 0
        self._counted += sum(len(arrival.messages) for arrival in arrivals if isinstance(arrival, Delivery))
        if self._counted >= _MANY_MESSAGES:
            self._hurried_until = now + _HURRIED_SECONDS
        if now >= self._hurried_until:
            return Hurry.NONE
        return Hurry.BEHIND if self._intake.behind else Hurry.BUSY

    def _tend_outbox(self, added: Sequence[Publication], request: OutboxRequest) -> list[Numbered]:
        """After a commit. Returns what to publish next; the following commit deletes what is given up."""
        store, health = self._store, self._health
        limit = self.pipeline.config.service.limits.outbox
        self._given_up = self._limit.surplus(limit, store.outbox_size, added, request)
        health.outbox = self._limit.standing(store.outbox_size - len(self._given_up), store.outbox.oldest())
        health.outbox_dropped += len(self._given_up)
        if request.load_after is None:
            return []
        loaded: Iterable[Numbered] = store.outbox.messages(request.load_after)
        if added and request.load_after + len(added) == store.outbox.last_number():  # so there is nothing to read
            loaded = enumerate(added, request.load_after + 1)
        return [message for message in islice(loaded, _LOADED_AT_ONCE) if message[0] not in self._given_up]

    def _take_custody(self, config: Config, stored: dict[str, Iterable[tuple[str, bytes]]]) -> Changes:
        """A copy forgets what its original has published, or has yet to. Returns the rows that this deletes."""
        store = self._store
        if store.copy_of is None:
            if store.created:
                log.info("there is no state yet, so every stream starts afresh", path=str(store.path))
            if store.created or store.restored:
                self.custody.may_be_stale, self.custody.succeeds = True, store.restored
            return {}
        self.custody.become_copy(Place.of(config, _client_id(store.copy_of)))
        self._delivered.update(number for number, _ in store.outbox.messages())
        stored[PIPELINE] = (dict(stored[PIPELINE]) | {"publishing": b"false"}).items()
        announcers = [owner for owner in stored if owner.startswith(ANNOUNCER)]
        return {owner: dict.fromkeys(key for key, _ in stored.pop(owner)) for owner in announcers}

    def _permitted(self, config: Config) -> Config:
        return self.custody.permitted(config, Place.of(config, self.client_id))

    def _follow(self, config: Config) -> None:
        self._config = config
        self.custody.follow(config, Place.of(config, self.client_id))
        self._health.alarms_withheld = config.service.alarms.publish and not self.pipeline.config.service.alarms.publish
        self._session.setdefault("filters", [])
        self._remember("filters", [*self.old_filters[-_MOST_OLD_FILTERS:], *self.filters])

    def _remember(self, key: str, value: object) -> None:
        if self._session.get(key) != value:
            self._session[key] = value
            self._changes.setdefault(SESSION, {})[key] = orjson.dumps(value)


def _client_id(identity: str) -> str:
    return f"fsm-monitor-{identity}"


def _refuse_state_of_other_config(config: Config, stored: Stored, last_used_by: str | None) -> None:
    """Configurations in one folder have the same default state file, and a start drops the monitors that it lacks."""
    if last_used_by is None or "path" in config.service.state.model_fields_set:
        return
    other = config.path.with_name(os.fsdecode(unquote_to_bytes(last_used_by)))
    removed = removed_owners(stored[PIPELINE])
    kept = {owner.removeprefix(ENGINE) for owner in stored.keys() - removed if owner.startswith(ENGINE)}
    lost = sorted(kept - {monitor.name for monitor in config.monitors})
    if lost and other.exists() and not other.samefile(config.path):
        default = config.service.state.path
        raise InputError(
            f"{config.path}: {default} holds the state of {other.name}, and starting would drop that of "
            f"{', '.join(map(repr, lost))}. Give this configuration a `state.path` of its own, or take the file over "
            f"with `state: {{path: {default}}}`"
        )
