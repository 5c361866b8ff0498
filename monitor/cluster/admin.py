"""Creates a cluster's streams, and records deliberate changes to its configuration."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from nats.js.api import RetentionPolicy, StorageType, StreamConfig
from nats.js.errors import APIError, NotFoundError

from monitor.cluster.config_record import ConfigRecord
from monitor.cluster.history import MOST_BYTES
from monitor.cluster.jetstream import JetStream, with_retries
from monitor.cluster.journal import Journal
from monitor.cluster.membership import Membership
from monitor.cluster.partitioning import Partitioning
from monitor.cluster.probe import check_server, is_set_up_for_broker
from monitor.cluster.subjects import (
    ACKNOWLEDGED,
    EVENTS,
    HISTORY,
    HISTORY_SUBJECT,
    INTAKE,
    LABELS,
    LEASES,
    STATE,
    WORKERS,
    bucket_stream,
    events_prefix,
    key_subject,
    state_subject,
)
from monitor.config.loading import Config
from monitor.model.errors import InputError

_NO_ROOM = (10002, 10023, 10047)  # JetStream's error codes
_CREATION_SECONDS = 10.0
_CONNECTING_SECONDS = 3.0
_LARGEST_FROM_A_DEVICE = 16 << 20  # 2.9 has no limit for MQTT, and cannot read back what it stores above 32 MB


@asynccontextmanager
async def connected(partitioning: Partitioning, *servers: str) -> AsyncIterator[JetStream]:
    jetstream = JetStream(partitioning.settings, partitioning.config.path.parent, servers)
    try:
        await with_retries(jetstream.open, seconds=_CONNECTING_SECONDS)
        yield jetstream
    finally:
        await jetstream.close()


async def read_membership(jetstream: JetStream) -> Membership:
    membership = Membership(jetstream)
    await with_retries(membership.refresh)
    return membership


async def with_its_intake(config: Config) -> Partitioning:
    """Unless `cluster.intake` is set, a cluster stays as it is, and a new one is as its servers were set up."""
    likely = Partitioning(config)
    if config.service.cluster and config.service.cluster.intake:
        return likely
    async with connected(likely) as jetstream:
        membership = Membership(jetstream)
        await with_retries(membership.read_leases)
        if membership.record_revision:
            return Partitioning(config, membership.config_record.intake)
        return Partitioning(config, "broker" if await with_retries(is_set_up_for_broker, jetstream) else "servers")


async def status(partitioning: Partitioning) -> Membership:
    async with connected(partitioning) as jetstream:
        return await read_membership(jetstream)


async def create(partitioning: Partitioning) -> bool:
    """Creates whatever is missing, so it may be run again. Returns whether the cluster is new."""
    async with connected(partitioning) as jetstream:
        membership = Membership(jetstream)
        leases, *others = _streams(partitioning)
        await with_retries(_ensure_stream, jetstream, leases, False)
        await with_retries(membership.read_leases)
        wanted = ConfigRecord.of(partitioning, membership.config_record)
        if membership.record_revision and (why := wanted.mismatch(membership.config_record)):
            raise InputError(f"{partitioning.config.path}: {why}")
        for stream in others:
            await with_retries(_ensure_stream, jetstream, stream, False)
        await _check_servers(partitioning)
        # Workers get something to compare with. On 2.9, a swap that expects nothing can set replicas apart.
        await with_retries(_begin_journal, jetstream, INTAKE)
        for partition in range(partitioning.partitions):
            await with_retries(_begin_journal, jetstream, partition)
            if partition not in membership.leases:
                await with_retries(membership.add_lease, partition)
        if not membership.record_revision:
            await with_retries(membership.record, wanted)
    return not membership.record_revision


async def update(partitioning: Partitioning) -> list[str]:
    """Makes this the configuration that workers must run. Returns what has changed."""
    wanted = ConfigRecord.of(partitioning)
    async with connected(partitioning) as jetstream:
        membership = await read_membership(jetstream)
        if why := wanted.forbidden_change(membership.config_record):
            raise InputError(f"{partitioning.config.path}: {why}")
        await _check_servers(partitioning)
        for stream in _streams(partitioning):
            await with_retries(_ensure_stream, jetstream, stream, True)
        await with_retries(_begin_journal, jetstream, INTAKE)
        if wanted != membership.config_record:
            await with_retries(membership.record, wanted)
    return ConfigRecord.of(partitioning, membership.config_record).differences(membership.config_record)


async def create_history(jetstream: JetStream, partitioning: Partitioning) -> None:
    """For a cluster that was created without."""
    for stream in _streams(partitioning):
        if stream.name in (HISTORY, bucket_stream(LABELS)):
            await _ensure_stream(jetstream, stream, False)


async def _check_servers(partitioning: Partitioning) -> None:
    """A server with other mappings would lose the events of its own devices, so each is asked."""
    for server in partitioning.settings.servers:
        async with connected(partitioning, server) as jetstream:
            await with_retries(check_server, jetstream, partitioning)


async def _begin_journal(jetstream: JetStream, partition: int | str) -> None:
    if not await jetstream.get(STATE, 1, state_subject(partition)):
        await Journal(jetstream, partition).commit({}, whole=True)


async def _ensure_stream(jetstream: JetStream, wanted: StreamConfig, update: bool) -> None:
    name, found = str(wanted.name), None
    with jetstream.api() as api, suppress(NotFoundError):
        found = await api.stream_info(name)
    with jetstream.api(_CREATION_SECONDS) as api:
        if found and found.config.retention != wanted.retention:
            # A server makes its own when the first MQTT client connects. That one keeps only what subscribers await.
            if found.state.consumer_count:
                raise InputError(
                    f"the servers' stream {name} is in use by MQTT subscribers, and the cluster must replace it. "
                    "Unsubscribe them, or start the servers with empty stores, and run this before clients connect"
                )
            await api.delete_stream(name)
            found = None
        limits = {key: getattr(wanted, key) for key in ("max_age", "max_bytes", "max_msg_size", "num_replicas")}
        try:
            if not found:
                await api.add_stream(wanted)
            elif update and (changed := found.config.evolve(**{k: v for k, v in limits.items() if v})) != found.config:
                await api.update_stream(changed)
        except APIError as error:
            if error.err_code in _NO_ROOM or "insufficient" in str(error):
                raise InputError(
                    f"NATS says: {error.description}. "
                    f"Are {wanted.num_replicas} servers up, with room for cluster.retention_bytes?"
                ) from None
            raise


def _streams(partitioning: Partitioning) -> list[StreamConfig]:
    """That of the leases is first. Buckets are given as streams, since the library cannot update one otherwise."""
    settings = partitioning.settings
    stream = StreamConfig(
        retention=RetentionPolicy.LIMITS, storage=StorageType.FILE, num_replicas=settings.copies, duplicate_window=1
    )
    bucket = stream.evolve(max_msgs_per_subject=1, allow_rollup_hdrs=True)
    events = [f"{ACKNOWLEDGED}>", *(f"{events_prefix(number)}>" for number in range(settings.partitions))]
    of_events = {
        "max_age": settings.retention,
        "max_bytes": settings.retention_bytes,
        "max_msg_size": -1 if settings.reads_broker else _LARGEST_FROM_A_DEVICE,
    }
    history = partitioning.config.service.history
    # A worker's copy takes about twice the room, and nothing is gained by keeping more than it can hold.
    bounds = {"max_age": history.keep, "max_bytes": min(history.max_size, MOST_BYTES) // 2}
    of_history = [
        stream.evolve(name=HISTORY, subjects=[HISTORY_SUBJECT], **bounds),
        bucket.evolve(name=bucket_stream(LABELS), subjects=[key_subject(LABELS, ">")]),
    ]
    return [
        bucket.evolve(name=bucket_stream(LEASES), subjects=[key_subject(LEASES, ">")]),
        bucket.evolve(name=bucket_stream(WORKERS), subjects=[key_subject(WORKERS, ">")], max_age=settings.lease),
        stream.evolve(name=STATE, subjects=[state_subject("*")]),
        stream.evolve(name=EVENTS, subjects=events, **of_events),
        *(of_history if history.enabled else ()),
    ]
