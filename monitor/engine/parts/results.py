"""A machine's one result, and the fleet's overview, from those of its parts."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.engine.engine import Engine
from monitor.engine.overview import Capture, Overview
from monitor.engine.parts.records import HELD
from monitor.engine.parts.state import MachineState
from monitor.engine.parts.table import MachineTable
from monitor.model.machine import Machine
from monitor.model.results import Alarm, Result

_COPIED_AT_ONCE = 2048
_COLUMNS = {"events": np.int64, "missing": np.int64, "last_seen": np.float64, "alarm": np.bool_, "muted": np.bool_}


def own_fields(state: MachineState, *, with_signals: bool = True) -> dict[str, Any]:
    """Those of a machine's result that its parts have no say in."""
    return {
        "stream": state.stream,
        "events": state.events,
        "alarms": state.alarms,
        "first_alarm": state.first_alarm,
        "active": state.standing,
        "last_alarm": state.last_alarm,
        "last_seen": state.last_seen,
        "missing": state.missing,
        "muted_until": state.muted_until,
        "ended": False,
        "order": state.order,
        "signals": state.table.values_of(state) if with_signals else None,
    }


def machine_result(machine: Machine, fields: Mapping[str, Any], parts: Mapping[str, Result]) -> Result:
    """The probabilities are those of the part that is likeliest to be at fault."""
    leader = max(parts, key=lambda name: _doubt(parts[name]), default=None)
    lead = _without_models(machine) if leader is None else parts[leader]
    evidence = [own.log_evidence for own in parts.values()]
    novelty = [own.novelty for own in parts.values() if own.novelty]
    return replace(
        lead,
        monitor=machine.name,
        posterior=lead.posterior and {name: lead.posterior.get(name, 0.0) for name in machine.names},
        log_evidence=None if None in evidence else math.fsum(filter(None, evidence)),
        novelty={name: max(own[name] for own in novelty) for name in novelty[0]} if novelty else None,
        timing=None,
        part=leader,
        parts=parts,
        **fields,
    )


def _doubt(result: Result) -> float:
    return 2.0 if result.fault_probability is None else result.fault_probability


def _calm(machine: Machine) -> int:
    """The hypothesis of a machine none of whose parts has spoken."""
    return int(machine.faults.argmin())


def _without_models(machine: Machine) -> Result:
    name = machine.names[_calm(machine)]
    return Result(
        "", "", 0, {name: 1.0}, name, 0.0, 0.0, None, 0.0, None, 0, None, (), None, None, 0, None, None, False, 0
    )


def capture_machines(table: MachineTable, parts: Mapping[str, Engine], now: float | None) -> Capture:
    """Copies what is needed a slice at a time, and leaves the rest to whichever thread calls the result."""
    captured = {}
    for name, engine in parts.items():
        captured[name] = yield from engine.capture()
        if len(engine) > _COPIED_AT_ONCE // len(parts):
            yield
    copies: list[_Copy] = []
    for start in range(0, len(table.states), _COPIED_AT_ONCE):
        if start:
            yield
        copies.append(_copy(table, start, now))
    return cache(lambda: _with_parts(_overview(table.plan.machine, copies), table.plan.machine, captured))


class _Copy(NamedTuple):
    """Of a slice of the machines."""

    streams: list[str]
    columns: dict[str, NDArray[Any]]
    alarmed: list[tuple[str, tuple[Alarm, ...], Alarm, dict[str, float]]]


def _copy(table: MachineTable, start: int, now: float | None) -> _Copy:
    slots = start + np.flatnonzero(table.heads["presence"][start : start + _COPIED_AT_ONCE] == HELD)
    states: list[Any] = list(map(table.states.__getitem__, slots.tolist()))
    columns = {name: table.heads[name][slots] for name in ("events", "last_seen")}
    columns["missing"] = np.array([state.missing for state in states], np.int64)
    columns["alarm"] = np.array([bool(state.active) for state in states], np.bool_)
    until = np.array([state.muted_until for state in states], np.float64)
    columns["muted"] = until > (-math.inf if now is None else now)
    alarmed = [(s.stream, s.standing, s.last_alarm, s.raised_at) for s in states if s.last_alarm]
    return _Copy([state.stream for state in states], columns, alarmed)


def _overview(machine: Machine, copies: Sequence[_Copy]) -> Overview:
    """As if no part had spoken. A machine that went and came back between two slices counts as it was last."""
    rows = {stream: row for row, stream in enumerate(stream for copy in copies for stream in copy.streams)}
    chosen, count = np.fromiter(rows.values(), np.int64, len(rows)), len(rows)
    columns: dict[str, Any] = {
        name: np.concatenate([np.zeros(0, kind), *(copy.columns[name] for copy in copies)])[chosen]
        for name, kind in _COLUMNS.items()
    }
    alarmed = [own for copy in copies for own in copy.alarmed]
    return Overview(
        monitor=machine,
        streams=list(rows),
        log_posterior=np.full((count, len(machine.names)), -math.inf),
        log_evidence=np.zeros(count),
        surprise=np.full(count, math.nan),
        rough=np.full(count, math.nan),
        active={stream: standing for stream, standing, *_ in alarmed if standing},
        last_alarm={stream: last for stream, _, last, _ in alarmed},
        raised_at={stream: times for stream, *_, times in alarmed},
        **columns,
    )


def _with_parts(copied: Overview, machine: Machine, parts: Mapping[str, Callable[[], Overview]]) -> Overview:
    row_of = {stream: row for row, stream in enumerate(copied.streams)}
    posterior, evidence = copied.log_posterior.copy(), copied.log_evidence.copy()
    surprise, rough = copied.surprise.copy(), copied.rough.copy()
    posterior[:, _calm(machine)] = 0.0
    faults, highest = np.full((len(row_of), len(parts)), math.nan), np.full(len(row_of), -1.0)
    usual, recent = [np.zeros((len(row_of), 0))], [np.zeros((len(row_of), 0))]
    for column, finish in enumerate(parts.values()):
        own = finish()
        rows = np.array([row_of.get(stream, -1) for stream in own.streams], np.int64)
        held = np.flatnonzero(rows >= 0)
        rows, logs = rows[held], own.log_posterior[held]
        doubt = np.where(np.isfinite(logs).any(axis=1), np.exp(logs[:, own.monitor.faults]).sum(axis=1), 2.0)
        faults[rows, column] = np.minimum(doubt, 1.0)
        evidence[rows] += own.log_evidence[held]
        surprise[rows] = np.fmax(surprise[rows], own.surprise[held])
        for joined, seconds in ((usual, own.usual), (recent, own.recent)):
            if seconds is not None:
                joined.append(np.full((len(row_of), seconds.shape[1]), math.nan))
                joined[-1][rows] = seconds[held]
        leads = doubt > highest[rows]
        led = rows[leads]
        highest[led], rough[led], posterior[led] = doubt[leads], own.rough[held][leads], -math.inf
        posterior[np.ix_(led, np.array([machine.names.index(name) for name in own.monitor.names]))] = logs[leads]
    if machine.timed:
        copied = replace(copied, usual=np.hstack(usual), recent=np.hstack(recent))
    return replace(
        copied, log_posterior=posterior, log_evidence=evidence, surprise=surprise, rough=rough, part_faults=faults
    )
