"""Deals a single daemon's state out to the partitions."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

from monitor.cluster.admin import connected, read_membership
from monitor.cluster.config_record import ConfigRecord
from monitor.cluster.forwarder import expect_stale_alarms
from monitor.cluster.journal import FencedError, Journal, State
from monitor.cluster.partition_state import OUTBOX, PARTITION, Position, publication_row
from monitor.cluster.partitioning import Partitioning
from monitor.engine.snapshot import MACHINE_PREFIX, carried_layout, stream_of
from monitor.model.errors import InputError
from monitor.model.machine import Machine
from monitor.model.messages import Publication
from monitor.pipeline import redo_log
from monitor.pipeline.pipeline import ANNOUNCER, COPIES, ENGINE, PIPELINE, ROUTER, Stored, removed_owners


def import_state(
    partitioning: Partitioning, stored: Stored, publications: Iterable[Publication], *, replace: bool, seamless: bool
) -> int:
    """Returns the number of streams."""
    states = _split(partitioning, stored, publications)
    asyncio.run(_install(partitioning, states, replace, seamless))
    keys = (key for state in states for owner, rows in state.items() if owner.startswith(ENGINE) for key in rows)
    return sum(key.removeprefix(MACHINE_PREFIX).startswith("s/") for key in keys)


def _split(partitioning: Partitioning, stored: Stored, publications: Iterable[Publication]) -> list[State]:
    """What is about a stream goes to its partition, and the rest to all."""
    states: list[State] = [defaultdict(dict) for _ in range(partitioning.partitions)]
    own_rows = list(stored.get(PIPELINE, ()))
    removed = removed_owners(own_rows)
    for owner, rows in {**stored, PIPELINE: own_rows}.items():
        if owner in removed:
            continue
        own_entries = {}
        for key, value in rows:
            monitor, stream = owner.partition("/")[2], None
            if owner.startswith(ENGINE):
                if key.startswith(redo_log.PREFIX):
                    raise InputError("this is the state of a busy daemon; run it and stop it, and then import")
                if (stream := stream_of(key)) is None:
                    own_entries[key] = value
            elif owner.startswith(ANNOUNCER):
                stream = key
            elif owner == ROUTER:
                monitor, _, stream = key.partition("\t")
            elif owner not in (PIPELINE, COPIES):
                continue  # about the file, or its MQTT session
            for state in states if stream is None else [states[_partition_of(partitioning, monitor, stream)]]:
                state[owner][key] = value
        if own_entries:
            _check_models(partitioning, owner.removeprefix(ENGINE), own_entries)
    for number, publication in enumerate(publications, 1):
        monitor, stream = map(unquote, publication.topic.split("/")[-2:])
        states[_partition_of(partitioning, monitor, stream)][OUTBOX][str(number)] = publication_row(publication)
    return states


async def _install(partitioning: Partitioning, states: list[State], replace: bool, seamless: bool) -> None:
    """Nothing is written until every partition has been looked at. If it is cut short, it may be run again."""
    async with connected(partitioning) as jetstream:
        membership = await read_membership(jetstream)
        if why := ConfigRecord.of(partitioning, membership.config_record).mismatch(membership.config_record):
            raise InputError(f"{partitioning.config.path}: {why}")
        if urls := [entry.url for entry in membership.members.values()]:
            raise InputError(f"stop the workers first: {', '.join(urls)}")
        journals = [Journal(jetstream, number) for number in range(partitioning.partitions)]
        for journal, state in zip(journals, states, strict=True):
            position = Position.of(await journal.load())
            if position.sequence and not replace:
                raise InputError("workers have run on this cluster; give --replace to discard what they learnt")
            # With no time, the wait since the daemon stopped is nobody's silence.
            position.time, position.gap = 0.0, None if seamless else "the state was imported from a daemon"
            state[PARTITION] = position.rows()
            state[PIPELINE]["restating"] = b"true"  # the broker may be another, or have a discarded state's alarms
        try:
            await asyncio.gather(*(j.commit(state, whole=True) for j, state in zip(journals, states, strict=True)))
            await expect_stale_alarms(jetstream)
        except FencedError:
            raise InputError("a worker started meanwhile; stop it, and import again with --replace") from None


def _partition_of(partitioning: Partitioning, monitor: str, stream: str) -> int:
    """A monitor that is gone may still have alarms to withdraw, which any partition can do."""
    return partitioning.partition_of(monitor, stream) if monitor in partitioning.placements else 0


def _check_models(partitioning: Partitioning, monitor: str, own_entries: dict[str, bytes]) -> None:
    path = partitioning.config.path
    if monitor not in partitioning.placements:
        raise InputError(f"the state file has a monitor {monitor!r}, and {path} does not")
    now, stored_parts = partitioning.config.monitor(monitor), any(key.startswith(MACHINE_PREFIX) for key in own_entries)
    if stored_parts != isinstance(now, Machine) or not (stored_parts or carried_layout(own_entries, now)):
        raise InputError(f"the state of monitor {monitor!r} comes from other models than those of {path}")
