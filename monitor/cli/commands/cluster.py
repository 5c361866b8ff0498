"""Set up a cluster of workers on NATS JetStream, change it, or see how it stands."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from monitor.cli.options.values import port
from monitor.model.errors import InputError, require_extra

if TYPE_CHECKING:
    from monitor.cluster.partitioning import Partitioning


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add(name: str, act: Callable[["Partitioning", argparse.Namespace], int]) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=act.__doc__, description=act.__doc__)
        action.add_argument("config", type=Path, metavar="CONFIG", help="the configuration, with a `cluster` section")
        action.set_defaults(act=act)
        return action

    servers = add("servers", _servers)
    where = servers.add_mutually_exclusive_group(required=True)
    where.add_argument("--out", type=Path, metavar="FOLDER", help="where to write the files")
    where.add_argument("--mappings", action="store_true", help="only print the mappings, for servers of your own")
    for option, default in (("--mqtt-port", "that of mqtt.url"), ("--route-port", "6222")):
        about = f"one for each server, or one that counts up among servers on the same host (default: {default})"
        servers.add_argument(option, type=port, nargs="+", default=[], metavar="PORT", help=about)
    add("init", _init)
    add("update", _update)
    importing = add("import", _import)
    importing.add_argument("state", type=Path, nargs="?", metavar="STATE", help="the file (default: state.path)")
    importing.add_argument("--replace", action="store_true", help="discard the state that workers have committed")
    importing.add_argument(
        "--seamless", action="store_true", help="the servers' first events are those that follow the daemon's last"
    )
    add("status", _status)


def run(args: argparse.Namespace) -> int:
    from monitor.cluster.partitioning import Partitioning
    from monitor.config.loading import load_config

    config = load_config(args.config)
    act: Callable[[Partitioning, argparse.Namespace], int] = args.act
    if act is _servers:
        from monitor.cluster.servers import intake_for

        for_devices = args.mappings or args.mqtt_port
        return _servers(Partitioning(config, "servers" if for_devices else intake_for(config, args.out)), args)
    require_extra("nats", "cluster", "a cluster")

    import asyncio

    from monitor.cluster.admin import with_its_intake

    return act(asyncio.run(with_its_intake(config)), args)


def _servers(partitioning: "Partitioning", args: argparse.Namespace) -> int:
    """Write the configuration of the NATS servers."""
    from monitor.cluster import servers

    if args.mappings:
        print(servers.mappings(partitioning), end="")
        return 0
    planned = servers.plan(partitioning, args.mqtt_port, args.route_port)
    for name, written in servers.write(partitioning, planned, args.out).items():
        print(f"Wrote {args.out / name}" if written else f"Kept {args.out / name}, which was there already")
    for name, placement in partitioning.placements.items():
        if not placement.parts:
            print(f"The topic of monitor {name!r} has no + or {{stream}} level, so one worker does all its work.")
    brokers = {(server.host, server.mqtt_port) for server in planned}
    if (
        len(planned) > 1
        and not partitioning.settings.reads_broker
        and partitioning.config.service.mqtt.address[:2] in brokers
        and not partitioning.settings.mqtt_fallbacks
    ):
        print("Alarms will wait while the server in mqtt.url is down. List the others in cluster.mqtt_fallbacks.")
    if partitioning.settings.reads_broker:
        print(
            "Workers will read the broker in mqtt.url. For devices that publish to NATS, set cluster.intake: servers."
        )
    else:
        print("Devices must publish to these servers, with no bridge. To read your broker, set cluster.intake: broker.")
    print("Start each server in that folder, and then run `fsm-monitor cluster init`:")
    for server in planned:
        print(f"  nats-server -c {server.name}.conf    # on {server.host}")
    return 0


def _init(partitioning: "Partitioning", _: argparse.Namespace) -> int:
    """Create the streams on the running servers, and check their mappings."""
    import asyncio

    from monitor.cluster.admin import create

    if asyncio.run(create(partitioning)):
        settings = partitioning.settings
        print(f"Created the cluster: partitions {settings.partitions}, replicas {settings.copies}. Start workers.")
    else:
        print("The cluster exists. To change its replicas, lease or retention, run `fsm-monitor cluster update`.")
    return 0


def _update(partitioning: "Partitioning", _: argparse.Namespace) -> int:
    """Make a changed configuration the cluster's. Workers whose files match it take it up."""
    import asyncio

    from monitor.cluster.admin import update

    changes = asyncio.run(update(partitioning))
    print(f"Applied the replicas, lease and retention; {', '.join(changes) or 'the monitors are as they were'}.")
    return 0


def _import(partitioning: "Partitioning", args: argparse.Namespace) -> int:
    """Carry on from the state file of a single daemon, which must be stopped."""
    from contextlib import closing

    from monitor.cluster.importing import import_state
    from monitor.daemon.store import Store

    path = args.state or partitioning.config.resolve(partitioning.config.service.state.path)
    if not path.is_file() or not path.stat().st_size:
        raise InputError(f"{path}: there is no state file there")
    with closing(Store(path)) as store, store.reading() as stored:
        outbox = (publication for _, publication in store.outbox.messages())
        streams = import_state(partitioning, stored, outbox, replace=args.replace, seamless=args.seamless)
    print(f"Imported {path}: streams {streams:,}. The file is unchanged.")
    return 0


def _status(partitioning: "Partitioning", _: argparse.Namespace) -> int:
    """List the workers and their partitions. Exits with 1 if one has no worker, or anything has stalled."""
    import asyncio

    from monitor.cluster.admin import status
    from monitor.cluster.config_record import ConfigRecord
    from monitor.cluster.status import describe

    membership = asyncio.run(status(partitioning))
    lines, unwatched = describe(membership, partitioning.settings.reads_broker)
    print("\n".join(lines))
    if why := ConfigRecord.of(partitioning, membership.config_record).mismatch(membership.config_record):
        print(f"{partitioning.config.path}: {why}")
    return int(unwatched)
