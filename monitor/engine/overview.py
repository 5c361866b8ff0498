"""The whole fleet, as arrays that another thread may read."""

import math
import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np

from monitor.engine.ring import RECENT
from monitor.engine.row import has_alarm
from monitor.engine.table import StreamTable
from monitor.engine.timing.state import durations
from monitor.engine.totals import behind_loss
from monitor.filter.joint import log_masses, over_links
from monitor.model.arrays import Bools, Floats, Ints
from monitor.model.monitor import Monitor
from monitor.model.results import Alarm

_KEPT = ("events", "faulty", "novel", "silent", "mistimed", "missing", "last_seen", "evidence_older")
_ROWS_AT_ONCE = 2048  # so that the work in between stays in the processor's cache, and takes no memory to speak of


@dataclass(frozen=True)
class Overview:
    """Arrays are by stream."""

    monitor: Monitor
    streams: list[str]
    log_posterior: Floats  # by hypothesis too; -inf where ruled out
    events: Ints
    log_evidence: Floats  # -inf where every hypothesis is ruled out
    surprise: Floats  # mean nats over the last 32 to 63 observations; nan where there is none
    missing: Ints  # messages that sequence numbers show to be lost
    rough: Floats  # the probability that the link is rough; nan where it is not inferred
    last_seen: Floats  # nan where unknown
    alarm: Bools
    muted: Bools
    active: dict[str, tuple[Alarm, ...]]
    last_alarm: dict[str, Alarm]
    raised_at: dict[str, dict[str, float]]  # by the name that an alarm gave
    part_faults: Floats | None = None  # by modelled part too: its fault probability, or nan before its first event
    # By `monitor.timed_steps` too, in seconds. A step that has not been seen has no recent duration, and so nan.
    usual: Floats | None = None
    recent: Floats | None = None


# Copies a slice of the streams at each step, between which the engine may go on. Any thread may call its result.
Capture: TypeAlias = Generator[None, None, Callable[[], Overview]]


def at_once(capturing: Capture) -> Callable[[], Overview]:
    while True:
        try:
            next(capturing)
        except StopIteration as done:
            return cast(Callable[[], Overview], done.value)


def capture(table: StreamTable, now: float | None) -> Capture:
    """Copies what is needed, and leaves most of the arithmetic to whichever thread calls the result."""
    count, position = len(table.names), table.context["position"].item()
    joint, kept = _room_for_columns(table, count)
    muted = np.zeros(count, np.bool_)
    names: list[str | None] = []
    newcomers: dict[str | None, int] = {}  # their slots, since they may have been copied from another already
    active: dict[str, tuple[Alarm, ...]] = {}
    last_alarm: dict[str, Alarm] = {}
    raised_at: dict[str, dict[str, float]] = {}
    for start in range(0, count, _ROWS_AT_ONCE):
        if start:
            yield
        part = slice(start, min(start + _ROWS_AT_ONCE, count))
        names += table.names[part]
        _copy_columns(table, part, joint, kept)
        order = table.rows["order"][part]
        for slot in (start + np.flatnonzero((order > position) | (order == 0))).tolist() if start else ():
            newcomers[names[slot]] = slot
            for by_stream in (active, last_alarm, raised_at):
                by_stream.pop(names[slot] or "", None)
        for slot in filter(table.annotations.__contains__, range(part.start, part.stop)) if table.annotations else ():
            annotations = table.annotations[slot]
            muted[slot] = annotations.muted_until is not None and (now is None or now < annotations.muted_until)
            if annotations.last_alarm:
                stream = table.name(slot)
                last_alarm[stream], raised_at[stream] = annotations.last_alarm, annotations.raised_at
                if annotations.active:
                    active[stream] = annotations.active
    newcomers.pop(None, None)
    monitor, log_priors = table.monitor, table.joint.blocks["log_prior"][: joint.shape[1]] * math.log(2)

    def finish() -> Overview:
        current = [name if newcomers.get(name, slot) == slot else None for slot, name in enumerate(names)]
        streams = [name for name in current if name is not None]
        used = slice(None) if len(streams) == count else np.fromiter((name is not None for name in current), np.bool_)
        columns = {name: column[used] for name, column in kept.items()}
        events, surprise = columns["events"], columns["evidence_older"]
        log_posterior, evidence = joint[used], np.empty(len(streams))
        for start in range(0, len(streams), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            log_posterior[part], evidence[part] = _normalize(log_posterior[part] + log_priors)
            surprise[part] = _recent_surprise(events[part], surprise[part], evidence[part])
        return Overview(
            monitor=monitor,
            streams=streams,
            log_posterior=log_posterior,
            events=events,
            log_evidence=evidence,
            surprise=surprise,
            missing=columns["missing"],
            rough=columns["rough"],
            last_seen=columns["last_seen"],
            alarm=has_alarm(columns),
            muted=muted[used],
            active=active,
            last_alarm=last_alarm,
            raised_at=raised_at,
            usual=columns.get("usual"),
            recent=columns.get("recent"),
        )

    return _Once(finish)


def _room_for_columns(table: StreamTable, count: int) -> tuple[Floats, dict[str, Any]]:
    kept = {name: np.empty(count, table.row_type[name]) for name in _KEPT} | {"rough": np.empty(count)}
    if table.monitor.timed:
        kept |= {name: np.empty((count, len(table.monitor.timed_steps))) for name in ("usual", "recent")}
    return np.empty((count, len(table.monitor.names))), kept


def _copy_columns(table: StreamTable, part: slice, joint: Floats, kept: dict[str, Any]) -> None:
    """Each row's log masses, the fields of `_KEPT`, how likely its link is to be rough, and its durations."""
    rows = table.rows[part]
    logs, hypotheses = log_masses(rows["masses"]), joint.shape[1]
    joint[part] = over_links(logs, hypotheses)
    for name in _KEPT:
        kept[name][part] = rows[name]
    kept["rough"][part] = math.nan
    if table.monitor.sensor.adaptive:
        shares, evidence = _normalize(logs)
        rough = np.minimum(np.exp(shares[:, hypotheses:]).sum(axis=1), 1.0)
        kept["rough"][part] = np.where(evidence > -math.inf, rough, math.nan)
    elif table.monitor.infers_loss:
        kept["rough"][part] = behind_loss(rows)
    if table.monitor.timed:
        kept["usual"][part], kept["recent"][part] = durations(table.monitor, rows["steps"])


class _Once:
    """Finishes once, whichever threads ask, and then lets go of the copies."""

    def __init__(self, finish: Callable[[], Overview]) -> None:
        self._outcome: Callable[[], Overview] | Overview = finish
        self._lock = threading.Lock()

    def __call__(self) -> Overview:
        with self._lock:
            if callable(self._outcome):
                self._outcome = self._outcome()
            return self._outcome


def _recent_surprise(events: Ints, older_log2_evidence: Floats, log_evidence: Floats) -> Floats:
    counted = np.where(events < RECENT, events, RECENT + events % RECENT)
    with np.errstate(invalid="ignore", divide="ignore"):
        surprise = (older_log2_evidence * math.log(2) - log_evidence) / counted
    return np.where(np.isfinite(surprise), surprise, math.nan)


def _normalize(joint: Floats) -> tuple[Floats, Floats]:
    """Log joint probabilities as log posteriors, and the log evidence."""
    best = joint.max(axis=1, initial=np.finfo(np.float64).min)
    behind = joint - best[:, None]
    with np.errstate(invalid="ignore", divide="ignore"):
        whole = np.log(np.exp(behind).sum(axis=1))
        return np.where(np.isfinite(whole)[:, None], behind - whole[:, None], -math.inf), best + whole
