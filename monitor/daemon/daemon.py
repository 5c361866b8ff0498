"""The daemon: take what has arrived, filter it, commit it, and only then acknowledge it."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from monitor.config.loading import Config
from monitor.daemon.committer import Committed, Committer
from monitor.engine.building import AnyEngine
from monitor.history.reader import History
from monitor.history.records import OperatorAction
from monitor.logs import LimitedLog, log
from monitor.model.errors import InputError
from monitor.model.inputs import Action
from monitor.mqtt.commands import send_commands
from monitor.mqtt.inbox import Delivery, Inbox
from monitor.mqtt.outbox import Outbox
from monitor.mqtt.publisher import Publisher
from monitor.mqtt.subscriber import Subscriber, Subscriptions
from monitor.service.health import Health
from monitor.service.http import serve
from monitor.service.process import check_start, running_beside
from monitor.service.retained import alarm_filters, read_former_status, read_retained, read_status
from monitor.service.service import NOT_COMMITTED, EngineThread, Service, TryAgainError, holds_stream
from monitor.service.startup import EarlyListener
from monitor.service.subscriptions import subscriptions_for
from monitor.service.watching.watcher import Watcher

T = TypeVar("T")

_RETRY_SECONDS = 1.0
_SHUTDOWN_SECONDS = 3.0
_LONGEST_DECODING_SECONDS = 0.25


class Daemon(Service):
    def __init__(self, config: Config, health: Health, thread: EngineThread, committer: Committer) -> None:
        super().__init__(config, health, thread)
        self._committer = committer
        self.watcher: Watcher = Watcher(self, thread, committer.tap)
        self._work = asyncio.Event()
        self._next_step: asyncio.Future[bool] = asyncio.Future()  # gives whether it committed
        self._inbox, self._outbox = Inbox(self._on_arrival), Outbox()
        self._publisher = Publisher(lambda: [self._outbox], self._work.set, shares_connection=True)
        self._subscriber = Subscriber(
            config, committer.client_id, self._subscriptions(), self._inbox, self._publisher, self._on_change
        )
        self._failure: str | None = None  # why the last commit failed
        self._limited = LimitedLog(burst=1)
        self._taken: list[Delivery] = []  # and not yet committed
        self._warm = self._stopping = False
        self._stop_looking = threading.Event()  # at what the broker retains

    async def read(self, work: Callable[[Sequence[AnyEngine]], T]) -> T:
        return await self._thread.run(lambda: work(list(self._committer.pipeline.engines.values())))

    @property
    def watching(self) -> Watcher | None:
        return self.watcher if self.config.service.watch else None

    @property
    def history(self) -> History:
        return self._committer.recording.history

    async def apply(self, action: Action, done: OperatorAction) -> bool:
        pipeline = self._committer.pipeline
        if not await self._thread.run(lambda: holds_stream(pipeline, done.monitor, action.stream)):
            return False
        await self._change(done, lambda: pipeline.apply(done.monitor, action))
        return True

    async def note(self, done: OperatorAction) -> None:
        if cause := self.health.history_failure:
            raise TryAgainError(f"nothing was changed: cannot write history: {cause}")
        await self._change(done, lambda: None)
        if self.health.history_failure:
            raise TryAgainError(NOT_COMMITTED)

    async def _change(self, done: OperatorAction, work: Callable[[], None]) -> None:
        def on_thread() -> None:
            work()
            self._committer.recording.actions.append(done)

        if why := self._failure or (self._stopping and "the daemon is stopping"):
            raise TryAgainError(f"nothing was changed: {why}")
        await self._thread.run(on_thread)
        if not await self._commit():
            raise TryAgainError(NOT_COMMITTED)

    async def work(self) -> None:
        """Runs until `stop`."""
        await self._thread.run(self._committer.pipeline.warm_up)
        self._warm = True
        # The broker must learn no client id or filter that a crash would make us forget.
        while not self._stopping and not await self._step():
            await asyncio.sleep(_RETRY_SECONDS)
        await self._look_for_original()
        await self._look_for_predecessor()
        if self._stopping:
            return
        await self._follow_settings()
        async with asyncio.TaskGroup() as tasks:
            connecting = tasks.create_task(self._subscriber.run())
            learning = tasks.create_task(self.watcher.work())
            clearing = tasks.create_task(self._clear_stale_alarms())
            while not self._stopping:
                await self._work.wait()
                if not await self._step():
                    await asyncio.sleep(_RETRY_SECONDS)
            clearing.cancel()
            learning.cancel()
            await self._shut_down()
            await self.watcher.close()
            connecting.cancel()

    def stop(self) -> None:
        if not self._warm:
            log.info("stopping once the kernels are prepared; killing it now loses nothing")
        self._stopping = True
        self._stop_looking.set()
        self._take_next_step().set_result(False)
        self._work.set()

    async def _adopt(self, config: Config, *, warm: bool = False) -> None:
        check(config)
        if config.service.state.path != self.config.service.state.path:
            raise InputError(f"{config.path}: state.path cannot change while the daemon runs; restart it")
        await self._thread.run(lambda: self._committer.reconfigure(config, warm=warm))

    async def _adopt_warm(self, config: Config) -> None:
        await self._adopt(config, warm=True)

    async def _update_connection(self) -> None:
        await self._commit()
        await self._follow_settings()

    async def _follow_settings(self) -> None:
        await self._subscriber.reconfigure(self._committer.custody.for_connecting(self.config), self._subscriptions())

    async def _look_for_original(self) -> None:
        """A copy of another daemon's state connects only once it knows whether that daemon is running."""
        committer = self._committer
        while not self._stopping and (topic := committer.custody.question):
            config = self.config
            why = "the daemon that this state comes from may be using the same mqtt.client_id"
            if config.service.mqtt.url not in committer.custody.original_runs:
                try:
                    status = await asyncio.to_thread(
                        read_status, config, topic, committer.client_id, self._stop_looking
                    )
                except InputError as error:
                    why = f"cannot find out whether the daemon that this state comes from is running: {error}"
                else:
                    if config is self.config and not self._stopping:
                        await self._thread.run(partial(committer.learn_of_original, status))
            await self._step()
            if committer.custody.question and committer.custody.original and not self._stopping:
                self.health.unready = why
                advice = f"if this one replaces it, set `alarms: {{take_over: {committer.custody.original.client_id}}}`"
                self._limited.warning(why, "not connecting yet", cause=why, advice=advice)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _look_for_predecessor(self) -> None:
        """A new state reads a configured status topic before it writes there, to know whose the retained alarms are."""
        custody, topic = self._committer.custody, self.config.service.mqtt.status_topic
        if topic and custody.may_be_stale and not custody.succeeds and custody.former_status is None:
            status = await asyncio.to_thread(read_former_status, self.config, self._stop_looking)
            if not self._stopping:
                custody.former_status = status
                await self._step()

    async def _clear_stale_alarms(self) -> None:
        """In rounds, since a broker sends only so many retained messages at once."""
        custody, cleared = self._committer.custody, set[str]()
        while True:
            await asyncio.sleep(_RETRY_SECONDS)
            config = self._committer.pipeline.config
            if not (custody.may_be_stale and config.service.alarms.publish) or self.health.unready:
                continue
            try:
                retained = await asyncio.to_thread(read_retained, config, alarm_filters(config), self._stop_looking)
            except InputError as error:
                log.warning("cannot look for stale retained alarms", cause=str(error))
                custody.may_be_stale = self.health.unready is not None
                continue
            if config is self._committer.pipeline.config:
                fresh = {topic: payload for topic, payload in retained.items() if topic not in cleared}
                cleared |= await self._thread.run(partial(self._committer.clear_stale, fresh))
                self._work.set()

    async def _shut_down(self) -> None:
        if self._subscriber.session:
            self._subscriber.session.stop_receiving()
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        while await self._step() and not self._publisher.idle and time.monotonic() < deadline:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._work.wait(), deadline - time.monotonic())
        await self._subscriber.leave()

    async def _commit(self) -> bool:
        """Waits for the next step, and returns whether it committed what has been changed so far."""
        if self._failure or self._stopping:
            return False
        self._work.set()
        return await asyncio.shield(self._next_step)

    async def _step(self) -> bool:
        """Returns whether it committed. Until it has, nothing further is taken, so memory stays bounded."""
        self._work.clear()
        done = self._take_next_step()
        was_full, arrivals = self._inbox.full, [] if self._failure else self._inbox.take()
        self._taken += [arrival for arrival in arrivals if isinstance(arrival, Delivery)]
        resuming = self._read_once_decoded() if was_full else None
        request = self._outbox.take_request()
        try:
            committed = await self._thread.run(lambda: self._committer.step(arrivals, request, stopping=self._stopping))
        except sqlite3.Error as error:
            self._on_commit_failed(str(error))
        else:
            self._on_committed(committed)
        if resuming:
            resuming.cancel()
            self._committer.pipeline.on_decoded = None
            self._resume_reading()
        done.set_result(self._failure is None)
        return done.result()

    def _read_once_decoded(self) -> asyncio.TimerHandle:
        """Reading would only take the interpreter from decoding, but it can go on beside filtering and committing."""
        loop = asyncio.get_running_loop()
        self._committer.pipeline.on_decoded = partial(loop.call_soon_threadsafe, self._resume_reading)
        return loop.call_later(_LONGEST_DECODING_SECONDS, self._resume_reading)  # or the broker might seem to be gone

    def _resume_reading(self) -> None:
        if self._subscriber.session and not self._inbox.full:
            self._subscriber.session.connection.set_reading(True)

    def _take_next_step(self) -> asyncio.Future[bool]:
        step, self._next_step = self._next_step, asyncio.Future()
        return step

    def _on_committed(self, committed: Committed) -> None:
        if self._failure:
            log.info("committing again")
            self._failure = None
            self._on_change()
            self._work.set()
        if committed.unfinished:
            self._work.set()
        if committed.to_publish:
            self._outbox.load(committed.to_publish)
            self._publisher.send()
        self.health.lag_seconds = max(time.time() - self._taken[0].time, 0.0) if self._taken else 0.0
        self._taken = []
        self.health.backlog = self._inbox.messages
        if self._subscriber.session:
            self._subscriber.session.acknowledge(committed.receipt, self.health.lag_seconds)
            send_commands(self._subscriber.session, committed.commands)
        self._tell_listeners(committed.notices)

    def _on_commit_failed(self, cause: str) -> None:
        self._failure = f"cannot write the state file: {cause}"
        path = str(self.config.resolve(self.config.service.state.path))
        self._limited.warning(cause, "cannot commit, so nothing is acknowledged", path=path, cause=cause)
        self._on_change()
        self._work.set()

    def _subscriptions(self) -> Subscriptions:
        return subscriptions_for(self.config, self._committer.filters, self._committer.old_filters)

    def _on_arrival(self) -> None:
        self.health.backlog = self._inbox.messages + sum(len(delivery.messages) for delivery in self._taken)
        self._work.set()

    def _on_change(self) -> None:
        self.health.connected = self._subscriber.session is not None
        self.health.broker_limits = self._subscriber.shortfalls
        self.health.unready = self._failure or self._subscriber.unready


def check(config: Config) -> None:
    check_start(config, [config.service.mqtt])
    if config.service.cluster:
        log.warning("a key has no effect", detail="`cluster` is for `fsm-monitor worker`; `run` is a single daemon")


@asynccontextmanager
async def running(config: Config, early: EarlyListener | None = None) -> AsyncIterator[Daemon]:
    """Runs a daemon for as long as the block does. It is subscribed once `health.unready` is None."""
    check(config)
    health = Health()
    with EngineThread() as thread:
        committer = await thread.run(lambda: Committer(config, health))
        try:
            daemon = Daemon(config, health, thread, committer)
            await daemon.watcher.open()
            async with serve(daemon, config.service.http, config.path.parent, early) as daemon.url:
                log.info("started", url=daemon.url, monitors=[monitor.name for monitor in config.monitors])
                async with running_beside(daemon.work(), daemon.stop):
                    yield daemon
        finally:
            await thread.run(committer.close)
    log.info("stopped")
