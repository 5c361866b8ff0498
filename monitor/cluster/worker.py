"""A worker: joins the cluster, follows its configuration, and answers for the streams of its partitions."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import TypeVar

from yarl import URL

from monitor.cluster.admin import create_history
from monitor.cluster.alarm_connector import AlarmConnector
from monitor.cluster.config_record import ConfigRecord
from monitor.cluster.history import ClusterHistory
from monitor.cluster.holdings import Holdings
from monitor.cluster.jetstream import JetStream, UnavailableError
from monitor.cluster.journal import FencedError
from monitor.cluster.metrics import WorkerCollector
from monitor.cluster.partition import Partition
from monitor.cluster.partitioning import Partitioning, is_loopback
from monitor.cluster.probe import check_server
from monitor.cluster.reporting import entry_of, samples_of, update_health
from monitor.cluster.stale_alarms import offer_without_an_intake
from monitor.cluster.subjects import INTAKE_PARTITION
from monitor.config.loading import Config, load_config
from monitor.config.settings.cluster import IntakeKind
from monitor.config.settings.http import HttpSettings
from monitor.engine.building import AnyEngine
from monitor.history.reader import History
from monitor.history.records import OperatorAction
from monitor.logs import LimitedLog, log
from monitor.model.errors import InputError
from monitor.model.inputs import Action
from monitor.mqtt.commands import send_commands
from monitor.pipeline.pipeline import Outcome, Pipeline
from monitor.service.health import Health
from monitor.service.http import serve
from monitor.service.process import check_start, running_beside
from monitor.service.service import NOT_COMMITTED, EngineThread, Service, TryAgainError
from monitor.service.startup import EarlyListener

T = TypeVar("T")

_ROUND_SECONDS = 0.5
_REREAD_SECONDS = 2.0
_CONNECTION_KEYS = {"servers", "username", "password_file", "password_env", "tls"}


class Worker(Service):
    def __init__(self, config: Config, thread: EngineThread) -> None:
        super().__init__(config, Health(), thread)
        partitioning = _checked_partitioning(config)
        # These hold no stream. They own the partitions' caches, and give a worker that stands by its metrics.
        self._empty_engines: dict[str, AnyEngine] = {}
        self._jetstream = JetStream(partitioning.settings, config.path.parent)
        self._history = ClusterHistory(self._jetstream, lambda: self.config, self.health)
        self._holdings = held = Holdings(
            partitioning, self._jetstream, self.health, thread, self._on_commit, self._history
        )
        self._membership = held.membership
        self._alarms = AlarmConnector(
            lambda: held.partitioning, held.partitions.values(), lambda: self._membership.lease_seconds
        )
        self.collectors.append(WorkerCollector(lambda: samples_of(held)))
        self._stop = asyncio.Event()
        self._limited = LimitedLog(burst=1)

    async def read(self, work: Callable[[Sequence[AnyEngine]], T]) -> T:
        def on_thread() -> T:
            engines = [engine for pipeline in self._holdings.pipelines() for engine in pipeline.engines.values()]
            return work(engines or list(self._empty_engines.values()))

        return await self._thread.run(on_thread)

    async def read_stream(self, monitor: str, stream: str, work: Callable[[AnyEngine], T]) -> T | None:
        def on_thread() -> T | None:
            found = self._holdings.find(monitor, stream)
            return work(found[1].pipeline.engines[monitor]) if found else None

        return await self._thread.run(on_thread)

    @property
    def history(self) -> History:
        return self._history.history

    async def note(self, done: OperatorAction) -> None:
        await self._history.note(done)

    def other_workers(self) -> list[str]:
        return sorted({member.url for member in self._membership.members.values()} - {self.url})

    async def apply(self, action: Action, done: OperatorAction) -> bool:
        def on_thread() -> Partition | None:
            if not (found := self._holdings.find(done.monitor, action.stream)):
                return None
            partition, state = found
            state.pipeline.apply(done.monitor, action)
            state.actions.append(done)
            return partition

        if (changed := await self._thread.run(on_thread)) is None:
            return False
        try:
            await asyncio.wait_for(asyncio.shield(changed.commit()), self._membership.lease_seconds)
        except (FencedError, OSError):
            raise TryAgainError(NOT_COMMITTED) from None
        return True

    async def locate(self, monitor: str, stream: str) -> str | None:
        return self._holdings.locate(monitor, stream, self.url)

    async def work(self) -> None:
        """Runs until `stop`. Raises `InputError` if it may not join."""
        self._empty_engines = await self._warm_up(self._holdings.partitioning)
        try:
            while not await self._attempt(self._join):
                if await self._pause():
                    return
            history = self._history.follow(lambda: create_history(self._jetstream, self._holdings.partitioning))
            stale = offer_without_an_intake(lambda: self._holdings.partitioning, self._jetstream, self._may_look)
            jobs = (self._alarms.run(), self._follow_config_record(), history, stale)
            tasks = [asyncio.create_task(job) for job in jobs]
            try:
                while True:
                    await self._attempt(self._round)
                    for task in tasks:
                        if task.done():
                            task.result()
                    if await self._pause():
                        break
                await self._shut_down()
            finally:
                for task in tasks:
                    task.cancel()
                self._holdings.cancel()
        finally:
            await self._jetstream.close()

    def stop(self) -> None:
        self._stop.set()

    def _may_look(self) -> bool:
        """For stale alarms. One worker does, once it has shown that the broker in `mqtt.url` is up."""
        first, session = self._holdings.partitions.get(INTAKE_PARTITION), self._alarms.session
        return bool(first and first.active and session and session.options.settings.url == self.config.service.mqtt.url)

    async def _pause(self) -> bool:
        """Until the next round. Returns whether to stop instead."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop.wait(), _ROUND_SECONDS)
        return self._stop.is_set()

    async def _attempt(self, step: Callable[[], Awaitable[None]]) -> bool:
        problem = None
        try:
            await self._jetstream.open()
            await step()
        except UnavailableError as error:
            problem = str(error)
            self._holdings.note_outage()
            self._limited.warning(problem, "cannot reach the cluster", cause=problem)
        forwarder = self._holdings.forwarder
        self.health.connected = self._jetstream.connected
        self.health.broker_limits = self._alarms.shortfalls | (forwarder.shortfalls if forwarder else {})
        update_health(self.health, self._holdings, problem, self._alarms.unready)
        return problem is None

    async def _join(self) -> None:
        await self._membership.refresh()
        partitioning = Partitioning(self.config, self._membership.config_record.intake)
        self._configure(partitioning, await self._fitting_record(partitioning))
        log.info("joined", worker=self._holdings.name, url=self.url)

    async def _round(self) -> None:
        await self._holdings.round(entry_of(self._holdings, self.url, self._alarms.unready))

    async def _shut_down(self) -> None:
        await self._holdings.release_all()
        await self._alarms.leave()
        with suppress(UnavailableError):
            await self._membership.leave(self._holdings.name)

    async def _follow_config_record(self) -> None:
        """After the cluster is updated, takes up the file as soon as that matches."""
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            recorded = self._membership.config_record
            if why := self._holdings.config_record.mismatch(recorded):
                with suppress(InputError, OSError):
                    if await asyncio.to_thread(_matches, self.config.path, recorded):
                        await self.reload()
                        continue
                self._limited.warning(why, "idle until the configuration is the cluster's", cause=why)
                await asyncio.sleep(_REREAD_SECONDS)

    async def _adopt(self, config: Config) -> None:
        partitioning = _checked_partitioning(config, self._membership.config_record.intake)
        before = self._holdings.partitioning.settings
        if any(getattr(partitioning.settings, key) != getattr(before, key) for key in _CONNECTION_KEYS):
            raise InputError(f"{config.path}: the servers and the login under `cluster` take a restart to change")
        await self._membership.read_leases()
        config_record = await self._fitting_record(partitioning)
        self._empty_engines = await self._warm_up(partitioning)
        self._configure(partitioning, config_record)

    async def _update_connection(self) -> None:
        await self._alarms.leave()

    def _configure(self, partitioning: Partitioning, config_record: ConfigRecord) -> None:
        caches = {name: engine.cache for name, engine in self._empty_engines.items()}
        self._holdings.configure(partitioning, config_record, caches)

    async def _fitting_record(self, partitioning: Partitioning) -> ConfigRecord:
        """Raises `InputError` unless this is the cluster's configuration, and the server is set up for it."""
        recorded = self._membership.config_record
        if why := ConfigRecord.of(partitioning, recorded).mismatch(recorded):
            raise InputError(f"{partitioning.config.path}: {why}")
        await check_server(self._jetstream, partitioning)
        return recorded

    async def _warm_up(self, partitioning: Partitioning) -> dict[str, AnyEngine]:
        """Compiles the kernels before any lease waits for them. Returns engines with no streams."""

        def warm_up() -> dict[str, AnyEngine]:
            pipeline = Pipeline(partitioning.config_for(None), {}, time.time())
            pipeline.warm_up()
            return pipeline.engines

        return await self._thread.run(warm_up)

    def _on_commit(self, outcome: Outcome) -> None:
        self._alarms.publisher.send()
        if self._alarms.session:
            send_commands(self._alarms.session, outcome.commands.values())
        self._tell_listeners(outcome.notices)


def _matches(path: Path, recorded: ConfigRecord) -> bool:
    return ConfigRecord.of(Partitioning(load_config(path), recorded.intake), recorded) == recorded


def _checked_partitioning(config: Config, intake: IntakeKind | None = None) -> Partitioning:
    if not config.monitors:
        raise InputError(f"{config.path}: there is no monitor yet, and a cluster learns none; let `watch` finish first")
    if config.service.watch:
        log.warning("a key has no effect", detail="`watch` is for a single daemon; a cluster learns no new machines")
    partitioning = Partitioning(config, intake)
    check_start(config, [partitioning.settings, config.service.mqtt])
    return partitioning


def _reachable(bound: str, http: HttpSettings) -> str:
    """A worker that listens on every address goes by its machine's name."""
    with suppress(ValueError):
        if ip_address(http.address[0]).is_unspecified:
            return str(URL(bound).with_host(socket.getfqdn()))
    return bound


@asynccontextmanager
async def running(
    config: Config, listen: str | None = None, url: str | None = None, early: EarlyListener | None = None
) -> AsyncIterator[Worker]:
    """Runs a worker for as long as the block does. `listen` and `url` are this worker's own."""
    http = config.service.http
    http = http.model_copy(update={"listen": listen or http.listen})
    if url and http.hosts:
        http = http.model_copy(update={"hosts": (*http.hosts, URL(url).host)})
    with EngineThread() as thread:
        worker = Worker(config, thread)
        async with serve(worker, http, config.path.parent, early, clustered=True) as bound:
            worker.url = url or _reachable(bound, http)
            log.info("started", url=worker.url, monitors=[monitor.name for monitor in config.monitors])
            if is_loopback(URL(worker.url).host or "") and not Partitioning(config).on_one_machine:
                log.warning("other machines cannot reach this worker; set http.listen, or give --listen or --url")
            async with running_beside(worker.work(), worker.stop):
                yield worker
    log.info("stopped")
