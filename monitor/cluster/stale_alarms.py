"""A new cluster looks for retained alarms that a former daemon or cluster has left. Each partition judges its own."""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from monitor.cluster.batches import BatchWriter
from monitor.cluster.jetstream import JetStream, UnavailableError
from monitor.cluster.journal import FencedError, Journal
from monitor.cluster.partitioning import Partitioning
from monitor.cluster.subjects import INTAKE, SESSIONS, STALE, STATE, alarm_topic, events_prefix, state_subject
from monitor.config.loading import Config
from monitor.logs import log
from monitor.model.errors import InputError
from monitor.service.retained import Place, alarm_filters, alarm_streams, are_abandoned, read_retained, status_in

LOOKED = "looked"  # in the intake's state, the owner and the key that record a look made without an intake
_PAUSE_SECONDS = 1.0


async def offer_stale_alarms(
    writer: BatchWriter,
    jetstream: JetStream,
    client_id: str,
    former_status: str,
    connected: Callable[[], bool],
    send: Callable[[], Awaitable[None]] | None = None,
) -> bool:
    """In rounds, since a broker sends only so many retained messages at once. False if it refuses to send them."""
    config, offered = writer.config, set[str]()
    while True:
        await asyncio.sleep(_PAUSE_SECONDS * (1 + 2 * bool(offered)))  # the last round's must have been deleted
        if not connected():
            continue
        try:
            retained, on_our_servers = await _read(config, jetstream)
        except UnavailableError:
            continue
        except InputError as error:
            log.warning("cannot look for stale retained alarms", cause=str(error))
            if connected():
                return False
            continue
        if not (found := {topic: of for topic, of in alarm_streams(retained).items() if topic not in offered}):
            return True
        place = Place.of(config, client_id)
        if not config.service.cluster or not config.service.cluster.reads_broker:  # so it has written no status
            former_status = status_in(retained.get(place.status_topic)) or ""
        if not are_abandoned(config, place, retained, former_status, own_broker=on_our_servers):
            log.warning("alarms are retained that may be another daemon's, so they are left", count=len(found))
            return True
        for topic, (monitor, stream) in found.items():
            writer.offer_stale(monitor, stream, topic, retained[topic])
        offered.update(found)
        if send:
            await send()


async def offer_without_an_intake(
    partitioning: Callable[[], Partitioning], jetstream: JetStream, in_charge: Callable[[], bool]
) -> None:
    """Where devices publish to the servers. Runs until it is cancelled, and looks once under each configuration."""

    def is_ours(under: Partitioning) -> bool:
        return in_charge() and partitioning() is under

    looked_under = None
    while True:
        await asyncio.sleep(_PAUSE_SECONDS)
        current = partitioning()
        wanted = current.config.service.alarms.publish and not current.settings.reads_broker
        if wanted and current is not looked_under and in_charge():
            with suppress(UnavailableError, FencedError):
                await _look_unless_done(current, jetstream, partial(is_ours, current))
                looked_under = current


async def _look_unless_done(partitioning: Partitioning, jetstream: JetStream, in_charge: Callable[[], bool]) -> None:
    writer, journal = BatchWriter(partitioning, 0), Journal(jetstream, INTAKE)

    async def send() -> None:
        for partition, records in writer.take(time.time()).items():
            for record in records:
                with jetstream.api() as api:
                    await api.publish(events_prefix(partition) + STALE, record)

    def still_in_charge() -> bool:
        if not in_charge():
            raise FencedError
        return True

    # A cluster of format 1 has no such journal until it is updated.
    due = await jetstream.get(STATE, 1, state_subject(INTAKE)) and not (await journal.load())[LOOKED]
    if due and await offer_stale_alarms(writer, jetstream, "", "", still_in_charge, send) and in_charge():
        await journal.commit({LOOKED: {LOOKED: b"true"}})


async def _read(config: Config, jetstream: JetStream) -> tuple[dict[str, bytes], bool]:
    """Also whether the broker is one of our own servers, which show that by storing our subscriptions."""
    spelt = {pattern: alarm_topic(pattern) for pattern in alarm_filters(config)}
    mark, stopping, heard = os.urandom(8).hex(), threading.Event(), set[bool]()
    if config.service.cluster and config.service.cluster.reads_broker:
        filters = list({*spelt, *spelt.values()})
    else:
        status = filter(None, [config.service.mqtt.status_topic])
        filters = [*spelt.values(), *status, f"{config.service.alarms.topic}/{mark}"]
    stop = await jetstream.subscribe(SESSIONS, lambda *message: heard.add(mark.encode() in message[-1]))
    try:
        return await asyncio.to_thread(read_retained, config, filters, stopping), True in heard
    finally:
        stopping.set()
        await stop()
