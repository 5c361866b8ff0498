"""Reads streams' rows as results."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from math import isfinite
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from monitor.engine.table import Annotations, StreamTable
from monitor.engine.timing.state import read_timings
from monitor.engine.totals import behind_loss
from monitor.engine.weighing import STANDING, weigh_rows
from monitor.model.result_columns import NOVELTIES, ResultColumns
from monitor.model.results import Result

_NO_ANNOTATIONS = Annotations()


def read_result(table: StreamTable, slot: int) -> Result:
    return read_results(table, [slot])[0]


def read_results(table: StreamTable, slots: list[int]) -> list[Result]:
    columns = read_columns(table, table.data.take(slots, axis=0), slots)
    return as_results(columns, map(table.annotations.get, slots, repeat(_NO_ANNOTATIONS)))


def read_columns(table: StreamTable, data: NDArray[np.uint8], slots: Sequence[int]) -> ResultColumns:
    """`data` holds the rows of these slots, or those of runs that have just ended there."""
    monitor, count, rows = table.monitor, len(slots), table.as_rows(data)
    standings, figures = np.empty(count, STANDING), np.empty((2, count * len(monitor.names)))
    weigh_rows(table.joint.records, data, standings, figures[0], figures[1])
    logs, shares = figures.reshape(2, count, len(monitor.names))
    novelties = np.empty((count, len(NOVELTIES) * bool(monitor.novelty)))
    for at, name in enumerate(NOVELTIES if monitor.novelty else ()):
        novelties[:, at : at + 1] = rows["novelty"][f"peak_{name}"]
    if monitor.infers_loss:
        standings["rough"] = behind_loss(rows)
    timings = read_timings(monitor, rows) if monitor.timed else []
    streams = cast(list[str], list(map(table.names.__getitem__, slots)))
    return ResultColumns(monitor, streams, standings, shares, logs, novelties, timings)


def as_results(columns: ResultColumns, annotations: Iterable[Annotations] | None = None) -> list[Result]:
    monitor = columns.monitor
    names, static, adaptive = monitor.names, not monitor.live, monitor.sensor.adaptive or monitor.infers_loss
    all_logs: list[list[Any]] = columns.log_likelihoods.tolist()
    if static and not np.isfinite(columns.log_likelihoods).all():
        all_logs = [[log if isfinite(log) else None for log in logs] for logs in all_logs]
    results = []
    for stream, standing, logs, shares, peaks, timing, noted in zip(
        columns.streams,
        columns.standings.tolist(),
        all_logs,
        columns.posteriors.tolist(),
        columns.novelties.tolist(),
        columns.timings or repeat(None),
        annotations or repeat(_NO_ANNOTATIONS),
        strict=False,
    ):
        events, missing, order, leader, suspect, last_seen, error, fault, evidence, rough, ended = standing
        possible = leader >= 0
        # By position, since keywords would add a tenth to the cost of a short run.
        results.append(
            Result(
                monitor.name,
                stream,
                events,
                dict(zip(names, shares, strict=False)) if possible else None,
                names[leader] if possible else None,
                error if possible else None,
                (fault if fault < 1 else 1.0) if possible else None,
                names[suspect] if suspect >= 0 else None,
                evidence if possible else None,
                dict(zip(names, logs, strict=False)) if static else None,
                noted.alarms,
                noted.first_alarm,
                noted.active,
                noted.last_alarm,
                last_seen if isfinite(last_seen) else None,
                missing,
                dict(zip(NOVELTIES, peaks, strict=True)) if peaks else None,
                noted.muted_until,
                ended,
                order,
                min(rough, 1.0) if adaptive and possible else None,
                timing,
            )
        )
    return results


def read_belief(table: StreamTable, slot: int) -> dict[str, dict[str, float]]:
    """Each model's distribution over its states, supposing that it holds. Empty where it is ruled out."""
    belief = {}
    for h, hypothesis in enumerate(table.monitor.hypotheses):
        states = table.joint.distribution(table.rows[slot], h)
        belief[hypothesis.name] = (
            {} if states is None else dict(zip(hypothesis.model.states, states.tolist(), strict=False))
        )
    return belief
