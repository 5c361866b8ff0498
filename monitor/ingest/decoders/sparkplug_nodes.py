"""What is known of Sparkplug edge nodes and their devices. It outlives their deaths, since a birth can be missed."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import orjson

from monitor.config.settings.source import SPARKPLUG_MODULUS

_UNWATCHED_SENDERS = 100_000  # room for those that are no streams
_MOST_MISSED_SESSIONS = 16

Metrics: TypeAlias = dict[str, tuple[int | None, int]]  # aliases and types, by name


@dataclass
class Sender:
    """A node or one of its devices."""

    metrics: Metrics = field(default_factory=dict)  # the watched ones
    declared: bool = False  # some birth of its has been seen
    current: bool = False  # and it has not died or reconnected since
    dead: bool = False
    presumed: bool = False  # its death was observed, though it may have no watched metric
    awaited: bool = False  # it has used aliases that no current birth gave
    unsure: bool = False  # we have been away since its birth, and so may have missed another
    first_alias: int = 0
    kinds: str = ""  # of the values that its birth gave under that alias and the next ones
    former: tuple[list[str], Metrics, bool] | None = None  # what was watched then, `metrics` and `declared`

    def follow(self, before: list[str], watched: list[str]) -> None:
        """Other metrics are watched now. What was known stays until the next birth, in case that was a mistake."""
        sought, metrics, declared = self.former = self.former or (before, self.metrics, self.declared)
        self.metrics = {name: metric for name, metric in metrics.items() if name in watched}
        complete = set(watched) <= set(sought)
        self.declared, self.current = declared and (complete or bool(self.metrics)), self.current and complete


@dataclass
class EdgeNode:
    senders: dict[str, Sender] = field(default_factory=dict)  # by stream
    session: int | None = None  # its bdSeq
    former_session: int | None = None
    dead: bool = False
    unheard: bool = False  # since an outage of ours, in which its counter may have lapped or begun again

    def ends_with(self, session: int | None) -> bool:
        """The broker may publish the will of an old connection after the node has made a new one."""
        if session is None or self.session is None or session == self.session:
            return True
        return session != self.former_session and (session - self.session) % SPARKPLUG_MODULUS <= _MOST_MISSED_SESSIONS


class EdgeNodes:
    """By GROUP/NODE. Whoever changes a node calls `changed`."""

    def __init__(self, watched: Collection[str], most_streams: int) -> None:
        self._watched, self._most_senders = sorted(watched), most_streams + _UNWATCHED_SENDERS
        self._nodes: dict[str, EdgeNode] = {}
        self._senders = 0
        self._changed: set[str] = set()
        self._awaited: set[str] = set()
        self._listed: tuple[str, ...] | None = ()

    def __contains__(self, name: str) -> bool:
        return name in self._nodes

    @property
    def awaited(self) -> tuple[str, ...]:
        """The nodes that need a rebirth."""
        if self._listed is None:
            self._listed = tuple(sorted(self._awaited))
        return self._listed

    def find(self, name: str, stream: str) -> tuple[EdgeNode, Sender]:
        """Adds either if it is new."""
        if name not in self._nodes or stream not in self._nodes[name].senders:
            while self._senders >= self._most_senders:
                self._drop(next(iter(self._nodes)))
            self._nodes.setdefault(name, EdgeNode()).senders[stream] = Sender()
            self._senders += 1
            self._changed.add(name)
        node = self._nodes[name]
        return node, node.senders[stream]

    def forget(self, stream: str) -> None:
        """A living sender keeps its aliases, which it will use again without another birth."""
        name = "/".join(stream.split("/")[:2])
        senders = self._nodes[name].senders if name in self._nodes else {}
        if stream in senders and senders[stream].dead:
            del senders[stream]
            self._senders -= 1
            if all(sender.dead and not sender.metrics for sender in senders.values()):
                self._drop(name)
            self.changed(name)

    def doubt(self, *, until_reborn: bool) -> None:
        """Any node may have been born again unheard, even with its bdSeq counting from 0."""
        for name, node in self._nodes.items():
            for sender in node.senders.values():
                if sender.current and (until_reborn or not sender.unsure):
                    sender.unsure, sender.current = True, not until_reborn
                    self._changed.add(name)
            if not node.dead and (node.session is not None or not node.unheard):
                node.session, node.unheard = None, True
                self._changed.add(name)

    def changed(self, name: str) -> None:
        self._changed.add(name)
        self._note_awaited(name)

    def take_changes(self) -> dict[str, bytes | None]:
        changed, self._changed = self._changed, set()
        return {name: self._saved(name) if name in self._nodes else None for name in changed}

    def snapshot(self) -> dict[str, bytes]:
        return {name: self._saved(name) for name in self._nodes}

    def restore(self, name: str, stored: bytes) -> None:
        row = orjson.loads(stored)
        watched, fields = _from_format_1(*row) if len(row) == 3 else row
        senders = {stream: Sender(**sender) for stream, sender in fields.pop("senders").items()}
        for sender in senders.values() if watched != self._watched else ():
            sender.follow(watched, self._watched)
        self._nodes[name] = EdgeNode(senders, **fields)
        self._senders += len(senders)
        self._note_awaited(name)

    def _saved(self, name: str) -> bytes:
        return orjson.dumps([self._watched, self._nodes[name]])

    def _drop(self, name: str) -> None:
        self._senders -= len(self._nodes.pop(name).senders)
        self.changed(name)

    def _note_awaited(self, name: str) -> None:
        awaited = name in self._nodes and any(sender.awaited for sender in self._nodes[name].senders.values())
        if awaited != (name in self._awaited):
            self._awaited ^= {name}
            self._listed = None


def _from_format_1(metric: str, session: int | None, births: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    senders = {
        stream: {"metrics": {metric: birth} if birth else {}, "declared": True, "current": True}
        for stream, birth in births.items()
    }
    return [metric], {"senders": senders, "session": session}
