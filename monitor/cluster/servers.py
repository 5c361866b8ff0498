"""The configuration files of the NATS servers."""

import errno
import json
import os
import re
import secrets
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from monitor.cluster.batches import largest_record
from monitor.cluster.partitioning import Partitioning, is_loopback
from monitor.cluster.subjects import ECHO, ROOT, token_of
from monitor.config.credentials import read_password
from monitor.config.loading import Config
from monitor.config.settings.cluster import IntakeKind
from monitor.config.settings.service import STATUS_TOPICS
from monitor.model.errors import InputError

MAPPINGS, USERS = "mappings.conf", "users.conf"
ROUTE_PORT = 6222
_MAPPINGS_HEADING = "# Written by `fsm-monitor cluster servers`, and written again whenever that runs.\n"


class Server(NamedTuple):
    name: str
    host: str
    port: int
    mqtt_port: int
    route_port: int

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    def listen(self, port: int) -> str:
        return self.address(port) if is_loopback(self.host) else f"0.0.0.0:{port}"


def intake_for(config: Config, directory: Path) -> IntakeKind | None:
    """What this machine shows, for a configuration that doesn't say: earlier files, or a broker that runs here."""
    if (path := directory / MAPPINGS).is_file():
        return "broker" if _quoted(f"{ECHO}>").encode() in path.read_bytes() else "servers"
    address = config.service.mqtt.address
    if is_loopback(address.host):
        try:
            socket.create_server((address.host, address.port)).close()
        except OSError as error:
            return "broker" if error.errno == errno.EADDRINUSE else None
    return None


def plan(partitioning: Partitioning, mqtt_ports: Sequence[int], route_ports: Sequence[int]) -> list[Server]:
    """Ports are one for each server, or one for all, which counts up among servers that share a host."""
    addresses = partitioning.settings.addresses
    hosts = [host for host, _ in addresses]

    def spread(option: str, ports: Sequence[int]) -> list[int]:
        if len(ports) not in (1, len(hosts)):
            raise InputError(f"{option}: give one port, or one for each of the {len(hosts)} servers")
        return list(ports) if len(ports) > 1 else [ports[0] + hosts[:at].count(host) for at, host in enumerate(hosts)]

    mqtt = spread("--mqtt-port", mqtt_ports or [partitioning.config.service.mqtt.address.port])
    routes = spread("--route-port", route_ports or [ROUTE_PORT])
    servers = [Server(f"nats-{at + 1}", *address, mqtt[at], routes[at]) for at, address in enumerate(addresses)]
    taken = [server.address(port) for server in servers for port in (server.port, server.route_port)]
    if not partitioning.settings.reads_broker:
        taken += [server.address(server.mqtt_port) for server in servers]
    if clash := next((address for address in taken if taken.count(address) > 1), None):
        raise InputError(f"{clash} would be used twice; choose others with --mqtt-port and --route-port")
    return servers


def write(partitioning: Partitioning, servers: Sequence[Server], directory: Path) -> dict[str, bool]:
    """Whether each file was written. Only the mappings replace an existing file, since people edit the others."""
    settings = partitioning.settings
    if not (settings.encrypted and settings.username) and not partitioning.on_one_machine:
        raise InputError(
            f"{partitioning.config.path}: servers on a network need tls:// URLs and `cluster.username`, or anyone "
            f"could rewrite the state. To configure them by hand, take only the mappings, with --mappings"
        )
    files = {f"{server.name}.conf": _server(partitioning, server, servers) for server in servers}
    if settings.username:
        files[USERS] = _users(partitioning)
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / MAPPINGS
    if path.exists():
        _check_replaceable(path, partitioning.partitions)
    path.write_text(mappings(partitioning), encoding="utf-8")
    return {MAPPINGS: True} | {name: _create(directory / name, text) for name, text in files.items()}


def _check_replaceable(path: Path, partitions: int) -> None:
    old = path.read_bytes()
    if not old.startswith(_MAPPINGS_HEADING.strip().encode()):
        raise InputError(f"{path} was not written by this command; move it away")
    if (found := re.search(rb"\{\{partition\((\d+)", old)) and int(found[1]) != partitions:
        raise InputError(
            f"{path} is for {int(found[1])} partitions, not {partitions}. A cluster's number cannot change, since its "
            "streams would lose their state. For a new cluster, choose another --out"
        )


def mappings(partitioning: Partitioning) -> str:
    lines = [f"  {_quoted(source)}: {_quoted(target)}\n" for source, target in partitioning.mappings().items()]
    return f"{_MAPPINGS_HEADING}mappings {{\n{''.join(lines)}}}\n"


def _server(partitioning: Partitioning, server: Server, servers: Sequence[Server]) -> str:
    settings = partitioning.settings
    identity = f'cert_file: "{server.name}.crt", key_file: "{server.name}.key"'
    tls = [f"tls {{ {identity} }}"] if settings.encrypted else []
    lines = [
        f"# Start it from this folder: nats-server -c {server.name}.conf",
        f"server_name: {server.name}",
        f"listen: {_quoted(server.listen(server.port))}",
        *tls,
        f"max_payload: {max(largest_record(partitioning), 2 << 20)}",
        f'jetstream {{ store_dir: "{server.name}-store" }}',
        f"include {MAPPINGS}",
        *([f"include {USERS}"] if settings.username else []),
    ]
    if not settings.reads_broker:
        lines += [
            "mqtt {",
            f"  listen: {_quoted(server.listen(server.mqtt_port))}",
            *(f"  {line}" for line in tls),
            "  # Sessions and retained messages must outlive a server too.",
            f"  stream_replicas: {settings.copies}",
            "}",
        ]
    if len(servers) > 1:
        routes = ", ".join(_quoted(f"nats://{other.address(other.route_port)}") for other in servers)
        mutual = [
            "  # Any certificate that ca.crt has signed may join, so use that authority for these servers alone.",
            f'  tls {{ {identity}, ca_file: "ca.crt" }}',
        ]
        lines += [
            "cluster {",
            "  name: fsm-monitor",
            f"  listen: {_quoted(server.listen(server.route_port))}",
            f"  routes: [{routes}]",
            "  no_advertise: true",
            *(mutual if settings.encrypted else []),
            "}",
        ]
    return "\n".join(lines) + "\n"


def _users(partitioning: Partitioning) -> str:
    config = partitioning.config
    alarms = _quoted(".".join(map(token_of, config.service.alarms.topic.split("/"))) + ".>")
    parent = alarms.replace('.>"', '"')  # a subscription to TOPIC/# takes both
    nothing = '{ deny: ">" }'
    limited = {
        # Permissions apply after the mapping, so this allows just the monitors' topics.
        "device": (secrets.token_urlsafe(24), f'"{ROOT}.>"', nothing),
        "alarm-reader": (secrets.token_urlsafe(24), nothing, f'[{alarms}, {parent}, "$MQTT.sub.>"]'),
    }
    password = (read_password(partitioning.settings, config.path.parent) or b"").decode(errors="replace")
    if partitioning.settings.reads_broker:
        limited.clear()  # the broker has its own users
    elif publisher := config.service.mqtt.user:
        secret = (read_password(config.service.mqtt, config.path.parent) or b"").decode(errors="replace")
        topics = filter(None, [f"{STATUS_TOPICS}*", config.service.mqtt.status_topic])  # whose the stale alarms are
        statuses = ", ".join(_quoted(".".join(map(token_of, topic.split("/")))) for topic in topics)
        limited[publisher] = secret, alarms, f'[{alarms}, {statuses}, "$MQTT.sub.>"]'
    entries = [f"{{ user: {_quoted(partitioning.settings.username or '')}, password: {_quoted(password)} }}"]
    entries += [
        f'{{ user: {_quoted(user)}, password: {_quoted(secret)}, allowed_connection_types: ["MQTT"],\n'
        f"      permissions: {{ publish: {publish}, subscribe: {subscribe} }} }}"
        for user, (secret, publish, subscribe) in limited.items()
        if user != partitioning.settings.username
    ]
    users = "".join(f"    {entry}\n" for entry in entries)
    return f"# Add users here, and send the servers SIGHUP.\nauthorization {{\n  users: [\n{users}  ]\n}}\n"


def _create(path: Path, text: str) -> bool:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if path.name == USERS else 0o666)
    except FileExistsError:
        return False
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
    return True


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
