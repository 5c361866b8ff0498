"""Reads history. Each query stands alone, so a slow reader holds up no writer."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeAlias

from monitor.history.blocks import Block
from monitor.history.incidents import Incident, Suspect
from monitor.history.packing import DamagedError, unpacked
from monitor.history.records import OperatorAction, StoredVerdict
from monitor.history.tables import BlockStage
from monitor.logs import log
from monitor.model.inputs import Input
from monitor.model.results import Alarm

Query: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]
Cursor: TypeAlias = tuple[float, str]  # an incident's `raised` and `id`
State: TypeAlias = Literal["open", "ended", "unacknowledged", "labelled", "unlabelled"]

_STATES = {
    "open": "ended IS NULL",
    "ended": "+ended IS NOT NULL",
    "unacknowledged": "ended IS NULL AND acknowledgement IS NULL",
    "labelled": "label IS NOT NULL",
    "unlabelled": "+label IS NULL",
}
_PAGE = 500


@dataclass(frozen=True)
class IncidentFilter:
    monitor: str | None = None
    stream: str | None = None
    since: float = -math.inf  # on `raised`
    until: float = math.inf  # which is not included
    kind: str | None = None
    name: str | None = None
    label: str | None = None
    state: State | None = None
    search: str | None = None  # part of the stream's name, the alarm's or the label

    @property
    def index(self) -> str:
        """The narrowest. Without statistics, SQLite would often walk another."""
        narrowing = {
            "incidents_by_stream": self.stream,
            "incidents_by_label": self.label or self.state == "labelled",
            "incidents_open": self.state in ("open", "unacknowledged"),
            "incidents_by_name": self.name,
            "incidents_by_monitor": self.monitor,
        }
        return next((index for index, applies in narrowing.items() if applies), "incidents_by_time")


class Run(NamedTuple):
    """A finished run, whose verdict is unpacked only on request."""

    number: int
    monitor: str
    stream: str
    time: float
    alarm: str | None
    pages: bool
    current: bool  # its stream has not been reset or retired since
    body: bytes

    def verdict(self) -> StoredVerdict:
        return StoredVerdict(self.monitor, self.stream, self.time, self.alarm, self.pages, unpacked(self.body))


class History:
    def __init__(self, query: Query) -> None:
        self._query = query

    def monitors(self) -> list[str]:
        """Those that have inputs."""
        return [name for (name,) in self._query("SELECT DISTINCT monitor FROM blocks ORDER BY 1", ())]

    def span(self, monitor: str) -> tuple[float, float] | None:
        """The times between which all of its inputs are held."""
        query = "SELECT min(first), max(last) FROM blocks WHERE stage <= 1 AND monitor = ?"
        first, last = self._query(query, (monitor,))[0]
        return None if first is None else (first, last)

    def inputs(
        self,
        monitor: str,
        streams: Collection[str] | None = None,
        since: float = -math.inf,
        until: float = math.inf,
        *,
        excerpts: bool = False,
    ) -> Iterator[Input]:
        """For `Engine.apply`, in their order, and mostly as `Columns`."""
        blocks = self.blocks(monitor, streams, since, until, excerpts=excerpts)
        return chain.from_iterable(map(Block.inputs, blocks))

    def blocks(
        self,
        monitor: str,
        streams: Collection[str] | None = None,
        since: float = -math.inf,
        until: float = math.inf,
        *,
        excerpts: bool = False,
        newest_first: bool = False,
    ) -> Iterator[Block]:
        """Those streams' inputs and the whole monitor's. With `excerpts`, also the older ones around incidents."""
        erased = self._query("SELECT stream, up_to_block FROM erasures WHERE monitor = ?", (monitor,))
        # Loose blocks come with the list, since the next commit may join them into another.
        query = f"""SELECT number, CASE stage WHEN 0 THEN body END FROM blocks INDEXED BY blocks_by_stage
            WHERE stage IN (0, 1{", 2, 3" * excerpts}) AND last >= ? AND first < ? AND monitor = ?"""
        for number, loose in sorted(self._query(query, (since, until, monitor)), reverse=newest_first):
            stages = (number, BlockStage.LABELLED if excerpts else BlockStage.WHOLE)
            query = "SELECT body FROM blocks WHERE number = ? AND stage <= ?"
            for (body,) in [(loose,)] if loose else self._query(query, stages):
                try:
                    block = Block.from_bytes(body)
                except DamagedError:
                    log.warning("some inputs are left out, since their block of history is damaged", monitor=monitor)
                    continue
                kept = (block.times >= since) & (block.times < until)
                if streams is not None:
                    kept &= block.of_streams(streams)
                if hidden := [stream for stream, up_to in erased if number <= up_to]:
                    kept &= ~block.columns["stream"].holds(hidden)
                if kept.any():
                    yield block if kept.all() else block.take(kept)

    def incidents(self, wanted: IncidentFilter, most: int, after: Cursor | None = None) -> list[Incident]:
        """Newest first. New incidents do not move the place that `after` marks."""
        equal = {
            key: value for key in ("monitor", "stream", "kind", "name", "label") if (value := getattr(wanted, key))
        }
        conditions = ["raised >= ? AND (raised, number) < (?, ?)", *(f"{key} = ?" for key in equal)]
        given = [wanted.since, *min(self._place(after), (wanted.until, 0)), *equal.values()]
        if wanted.state:
            conditions.append(_STATES[wanted.state])
        if wanted.search:
            conditions.append("instr(lower(stream || char(10) || name || char(10) || coalesce(label, '')), lower(?))")
            given.append(wanted.search)
        where = " AND ".join(conditions)
        query = f"INDEXED BY {wanted.index} WHERE {where} ORDER BY raised DESC, number DESC LIMIT ?"
        return self._incidents(query, [*given, most])

    def all_incidents(self, wanted: IncidentFilter) -> Iterator[Incident]:
        after = None
        while page := self.incidents(wanted, _PAGE, after):
            yield from page
            after = page[-1].raised or 0.0, page[-1].id

    def incidents_during(self, monitor: str, stream: str | None, since: float, until: float) -> list[Incident]:
        """Those that had not ended by `since`, and had most likely begun by `until`."""
        index, own = ("incidents_by_stream", [stream]) if stream else ("incidents_by_monitor", [])
        where = f"{'stream = ? AND ' * len(own)}monitor = ? AND began <= ? AND coalesce(ended >= ?, true)"
        return self._incidents(f"INDEXED BY {index} WHERE {where}", [*own, monitor, until, since])

    def incident(self, incident: str) -> Incident | None:
        return next(iter(self._incidents("WHERE id = ?", [incident])), None)

    def labels(self) -> dict[str, int]:
        """How many incidents have each."""
        return dict(self._query("SELECT label, count(*) FROM incidents WHERE label IS NOT NULL GROUP BY label", ()))

    def labelled_among(self, incidents: Sequence[str]) -> set[str]:
        query = f"SELECT id FROM incidents WHERE id IN ({', '.join('?' * len(incidents))}) AND +label IS NOT NULL"
        return {incident for (incident,) in self._query(query, incidents)}

    def ended_since(self, since: float) -> dict[tuple[str, str], float]:
        """When each stream's latest incident ended, by monitor and stream."""
        query = "SELECT monitor, stream, ended FROM incidents WHERE ended > ? ORDER BY ended"
        return {(monitor, stream): ended for monitor, stream, ended in self._query(query, (since,))}

    def actions(self, monitor: str, stream: str, incident: str | None = None, most: int = 200) -> list[OperatorAction]:
        """The latest, oldest first."""
        where, given = ("incident = ?", [incident]) if incident else ("monitor = ? AND stream = ?", [monitor, stream])
        rows = self._query(f"SELECT * FROM actions WHERE {where} ORDER BY rowid DESC LIMIT ?", [*given, most])
        return [OperatorAction(*row) for row in reversed(rows)]

    def runs(self, monitor: str, stream: str, most: int, before: float = math.inf) -> list[Run]:
        """One stream's, newest first, from before the run with that number."""
        query = "INDEXED BY runs_by_stream WHERE monitor = ? AND stream = ? AND number < ? ORDER BY number DESC LIMIT ?"
        return self._runs(query, (monitor, stream, before, most))

    def latest_runs(self, most: int) -> list[Run]:
        return self._runs("ORDER BY number DESC LIMIT ?", (most,))

    def runs_with_alarm(self, most: int, since: float = -math.inf) -> list[Run]:
        query = (
            "INDEXED BY runs_with_alarm WHERE alarm IS NOT NULL AND time > ? ORDER BY time DESC, number DESC LIMIT ?"
        )
        return self._runs(query, (since, most))

    def _place(self, after: Cursor | None) -> tuple[float, float]:
        """If that incident has gone, those that rose with it are given again rather than skipped."""
        raised, incident = after or (math.inf, None)
        found = self._query("SELECT number FROM incidents WHERE id = ?", (incident,)) if after else ()
        return raised, found[0][0] if found else math.inf

    def _runs(self, clauses: str, given: Sequence[Any]) -> list[Run]:
        return list(map(Run._make, self._query(f"SELECT * FROM runs {clauses}", given)))

    def _incidents(self, clauses: str, given: Sequence[Any]) -> list[Incident]:
        query = f"""SELECT i.id, i.monitor, i.stream, raised, ended, outcome, label, delayed, a.by, a.time, s.body
            FROM (SELECT * FROM incidents {clauses}) i CROSS JOIN suspects s ON s.incident = i.number
            LEFT JOIN actions a ON a.id = i.acknowledgement ORDER BY raised DESC, i.number DESC, s.revision"""
        found: dict[str, Incident] = {}
        for *heading, delayed, by, at, body in self._query(query, given):
            if heading[0] not in found:
                found[heading[0]] = incident = Incident(*heading)
                incident.delayed, incident.acknowledged = bool(delayed), by and {"by": by, "time": at}
            stored = unpacked(body)
            suspect = Suspect(stored["time"], Alarm.from_json(stored["alarm"]), stored["posterior"])
            found[heading[0]].suspects.append(suspect)
        return list(found.values())
