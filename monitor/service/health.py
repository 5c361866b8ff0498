"""The state and the counters of a daemon or worker as a whole. Any thread may read them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from monitor.logs import AlarmLog
from monitor.mqtt.outbox_limit import OutboxStanding


class Rejecting(NamedTuple):
    """A monitor's rejected messages since it last used one."""

    first: float
    last: float
    messages: int
    reason: str  # the latest


@dataclass
class Health:
    connected: bool = False
    unready: str | None = "starting"  # why, or None once subscribed and committing
    rejected: Counter[tuple[str, str]] = field(default_factory=Counter)  # by monitor and reason
    observations: Counter[str] = field(default_factory=Counter)  # by monitor
    alarms: Counter[tuple[str, str]] = field(default_factory=Counter)  # raised, by monitor and the name it gave
    runs_ended: Counter[tuple[str, str]] = field(default_factory=Counter)  # by monitor and decision
    rejecting: dict[str, Rejecting] = field(default_factory=dict)  # by monitor
    births_awaited: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Sparkplug nodes, by monitor
    broker_limits: Mapping[str, str] = field(default_factory=dict)  # what it grants that is too little, with the cost
    messages: int = 0
    interruptions: int = 0  # times that events may have been missed
    lag_seconds: float = 0.0  # from receiving the latest batch's first message to committing it
    backlog: int = 0  # messages received and not yet committed
    outbox: OutboxStanding = field(default_factory=OutboxStanding)  # alarm messages not yet accepted by the broker
    outbox_dropped: int = 0  # given up for a later one of their stream
    alarms_withheld: bool = False  # for the daemon whose state this is a copy of
    alarm_log: AlarmLog = field(default_factory=AlarmLog)  # only the engines' thread uses it
    commits: int = 0
    commit_seconds: float = 0.0
    commit_failures: int = 0
    history_bytes: int = 0
    history_failures: int = 0
    history_failure: str | None = None  # why the latest commit went without its history
    reloads: int = 0
    reload_failures: int = 0
    last_reload_succeeded: bool = True
