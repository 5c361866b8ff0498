"""What a worker says of itself: to `cluster status`, in its health, and in its metrics."""

from collections.abc import Iterator

from monitor.cluster.holdings import Holdings
from monitor.cluster.membership import WorkerEntry
from monitor.cluster.status import listed
from monitor.mqtt.outbox_limit import OutboxStanding
from monitor.service.exposition import Sample
from monitor.service.health import Health

_STALLED_SECONDS, _BEHIND_SECONDS = 10.0, 60.0


def entry_of(holdings: Holdings, url: str, alarms_problem: str | None) -> WorkerEntry:
    partitions = holdings.partitions.values()
    stalled = [p for p in partitions if p.idle_seconds > _STALLED_SECONDS]
    behind = [p for p in partitions if p.lag > _BEHIND_SECONDS and p not in stalled]
    problems = []
    if stalled:
        longest = max(p.idle_seconds for p in stalled)
        problems.append(f"stalled for {longest:,.0f} s: partitions {listed(p.number for p in stalled)}")
    if behind:
        longest = max(p.lag for p in behind)
        problems.append(f"behind by {longest:,.0f} s: partitions {listed(p.number for p in behind)}")
    if alarms_problem and any(p.unpublished.size for p in partitions):
        problems.append(alarms_problem)
    elif held_up := [p for p in partitions if p.unpublished.stalled_seconds > _STALLED_SECONDS]:
        problems.append(f"the broker is not taking alarm messages: partitions {listed(p.number for p in held_up)}")
    if full := [p.number for p in partitions if p.unpublished.full]:
        problems.append(f"the outbox is full: partitions {listed(full)}")
    problems += [
        f"MQTT client {client!r} keeps reconnecting; it may be stuck on a topic that NATS refuses"
        for client in holdings.reconnections.looping()
    ]
    last_message = max((state.position.last_message for p in partitions if (state := p.state)), default=0.0)
    return WorkerEntry(url, holdings.config_record.digest, problems, holdings.intake_problem, last_message)


def update_health(health: Health, holdings: Holdings, cluster_problem: str | None, alarms_problem: str | None) -> None:
    partitions = holdings.partitions.values()
    health.lag_seconds = max((partition.lag for partition in partitions), default=0.0)
    health.backlog = sum(partition.backlog for partition in partitions)
    sizes, full, stalled = zip(OutboxStanding(), *(partition.unpublished for partition in partitions), strict=True)
    health.outbox = OutboxStanding(sum(sizes), any(full), max(stalled))
    births: dict[str, list[str]] = {}
    for pipeline in holdings.pipelines():
        for monitor, nodes in pipeline.births_awaited.items():
            births.setdefault(monitor, []).extend(nodes)
    health.births_awaited = births
    awaited = holdings.awaited()
    health.unready = (
        cluster_problem
        or holdings.config_record.mismatch(holdings.membership.config_record)
        or (f"taking over {len(awaited)} of the partitions" if awaited else None)
        or (f"intake: {holdings.intake_problem}" if holdings.runs_intake and holdings.intake_problem else None)
        or alarms_problem
    )


def samples_of(holdings: Holdings) -> Iterator[Sample]:
    for partition in list(holdings.partitions.values()):
        labels = (str(partition.number),)
        yield "fsm_partition_stalled", labels, partition.idle_seconds > _STALLED_SECONDS
        if partition.active:
            yield "fsm_partition_owned", labels, 1
            yield "fsm_partition_lag_seconds", labels, partition.lag
            yield "fsm_partition_backlog_messages", labels, partition.backlog
    if holdings.partitioning.settings.reads_broker:
        yield "fsm_intake_flowing", (), holdings.intake_problem is None
    for client in holdings.reconnections.looping():
        yield "fsm_publisher_reconnecting", (client,), 1
    yield "fsm_partitions_acquired_total", (), holdings.acquired
    yield "fsm_partitions_fenced_total", (), holdings.fenced
    yield "fsm_cluster_partitions", (), holdings.partitioning.partitions
    yield "fsm_cluster_workers", (), len(holdings.eligible())
    yield "fsm_cluster_configuration_current", (), holdings.is_current
