"""Prometheus metrics, computed at scrape time from copies, so that an event costs them nothing."""

import platform
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import get_args, get_type_hints

import numpy as np
from prometheus_client import ProcessCollector, generate_latest

from monitor.engine.timing.records import CAUSES
from monitor.history.reader import Run
from monitor.ingest.decoded import REASONS
from monitor.model.arrays import Floats, Ints
from monitor.model.machine import Machine
from monitor.model.monitor import RULED_OUT
from monitor.model.results import Alarm, Rejected
from monitor.service.exposition import Sample, exposition
from monitor.service.fleet import MonitorView
from monitor.service.health import Health

_STREAM, _HYPOTHESIS = "monitor stream", "monitor stream hypothesis"
_STEP = f"{_STREAM} step part"
FAMILIES = {
    "fsm_posterior_probability": (_HYPOTHESIS, "The posterior of each hypothesis."),
    "fsm_posterior_log_odds": (_HYPOTHESIS, "ln(p / (1 - p)), which still moves when the posterior reads 0 or 1."),
    "fsm_decision": (_HYPOTHESIS, "1, for the likeliest hypothesis alone."),
    "fsm_error_probability": (_STREAM, "The probability that the decision is wrong."),
    "fsm_fault_probability": (_STREAM, "The faults' total posterior."),
    "fsm_link_rough_probability": (_STREAM, "The probability that the link is losing, garbling or repeating events."),
    "fsm_part_fault_probability": (f"{_STREAM} part", "The faults' total posterior in each part that has models."),
    "fsm_step_usual_seconds": (_STEP, "How long a step usually takes, at the stream's own pace."),
    "fsm_step_recent_seconds": (_STEP, "How long it has lately taken."),
    "fsm_surprise_nats": (_STREAM, "The recent mean of -ln P(observation)."),
    "fsm_stream_surprise_nats_total": (_STREAM, "The sum of -ln P(observation), which is minus the log evidence."),
    "fsm_stream_observations_total": (_STREAM, "Observations used."),
    "fsm_stream_messages_missing_total": (_STREAM, "Messages that sequence numbers show to be lost."),
    "fsm_last_seen_timestamp_seconds": (_STREAM, "When the stream last spoke."),
    "fsm_alarm_active": (_STREAM, "1 while the stream has an alarm of any kind, muted or not."),
    "fsm_stream_muted": (_STREAM, "1, for muted streams alone."),
    "fsm_alarm_since_timestamp_seconds": (f"{_HYPOTHESIS} kind part signal", "When each active alarm rose."),
    "fsm_alarm_explanation_info": (
        f"{_HYPOTHESIS} reason saw expected part signal",
        "An active alarm's reason; and any most surprising observation, with the likeliest one in its place.",
    ),
    "fsm_last_alarm_timestamp_seconds": (_HYPOTHESIS, "When an alarm with this name last rose, active or not."),
    "fsm_run_alarm_timestamp_seconds": (_HYPOTHESIS, "When an unmuted run with an alarm ended, for 15 minutes after."),
    "fsm_streams": ("monitor", "Streams held."),
    "fsm_streams_by_decision": ("monitor hypothesis", "Streams by their likeliest hypothesis, or ruled_out."),
    "fsm_streams_in_alarm": ("monitor", "Streams with an alarm, muted or not."),
    "fsm_streams_not_exported": ("monitor", "Streams past http.max_exported_streams, which have no series."),
    "fsm_alarms_not_exported": ("monitor", "Those of them that have an alarm and are not muted."),
    "fsm_observations_total": ("monitor", "Observations used."),
    "fsm_alarms_total": ("monitor hypothesis", "Alarms raised, by the name that they gave."),
    "fsm_runs_ended_total": ("monitor hypothesis", "Finished runs, by their decision."),
    "fsm_messages_rejected_total": ("monitor reason", "Messages skipped."),
    "fsm_sparkplug_rebirths_needed": ("monitor", "Nodes that use aliases, and whose latest birth was missed."),
    "fsm_waits_unknown_total": ("monitor cause", "Waits that could not be measured, and so were no evidence."),
    "fsm_sequence_received_total": ("monitor", "Numbered messages that arrived."),
    "fsm_sequence_missing_total": ("monitor", "Messages that sequence numbers show to be lost."),
    "fsm_sequence_repeats_total": ("monitor", "Messages dropped as repeats."),
    "fsm_sequence_late_total": ("monitor", "Messages that came after their place was given up."),
    "fsm_sequence_reordered_total": ("monitor", "Messages put back in order."),
    "fsm_sequence_restarts_total": ("monitor", "Counters that began again."),
    "fsm_configured_deletion_ratio": ("monitor", "The default profile's deletion rate, averaged over symbols."),
    "fsm_inverse_cache_hits_total": ("monitor", "Stage operators found in the cache."),
    "fsm_inverse_cache_misses_total": ("monitor", "Stage operators that had to be computed."),
    "fsm_inverse_cache_bytes": ("monitor", "The size of the cached stage operators."),
    "fsm_mqtt_connected": ("", "1 while connected to the broker."),
    "fsm_ready": ("", "1 while subscribed and committing."),
    "fsm_messages_total": ("", "Messages taken from the broker."),
    "fsm_interruptions_total": ("", "Times that events may have been missed."),
    "fsm_lag_seconds": ("", "From receiving the latest batch's first message to committing it."),
    "fsm_backlog_messages": ("", "Messages received and not yet committed."),
    "fsm_outbox_messages": ("", "Alarm messages that the broker has not yet accepted."),
    "fsm_outbox_stalled_seconds": ("", "For how long the same alarm message has been the oldest in the outbox."),
    "fsm_outbox_full": ("", "1 while the outbox keeps only each stream's latest message."),
    "fsm_outbox_dropped_total": ("", "Alarm messages given up because the outbox was full."),
    "fsm_alarms_withheld": ("", "1 while a daemon restored elsewhere leaves the alarm topic to its original."),
    "fsm_commits_total": ("", "Commits of the state."),
    "fsm_commit_seconds_total": ("", "Time spent committing."),
    "fsm_commit_failures_total": ("", "Commits that failed."),
    "fsm_history_bytes": ("", "The size of the stored history."),
    "fsm_history_failures_total": ("", "Commits whose history could not be written."),
    "fsm_reloads_total": ("", "Reloads of the configuration."),
    "fsm_reload_failures_total": ("", "Reloads that were refused."),
    "fsm_last_reload_successful": ("", "0 if the latest reload was refused."),
    "fsm_overview_age_seconds": ("", "The age of the copy of the streams that this scrape shows."),
    "fsm_status_page_info": ("url", "Where the status page is."),
    "fsm_build_info": ("version python", "The versions running."),
}
SERIES_BUDGET = 75_000
_SERIES_PER_STREAM, _SERIES_PER_HYPOTHESIS = 10, 2  # of a stream that is not in alarm
_STEPS_EXPORTED = 12  # of one stream
_REASONS = (*REASONS, *get_args(get_type_hints(Rejected)["reason"]))
_BUILD = (version("fsm-monitor"), platform.python_version())
_PROCESS = ProcessCollector(registry=None)


@dataclass(frozen=True, eq=False)
class Scrape:
    """One scrape's copies. Nothing here is shared with the pipeline, so any thread may render it."""

    health: Health
    monitors: Collection[str]  # those that are configured; a worker may hold no streams of some
    views: Mapping[str, MonitorView]
    alarmed_runs: Sequence[Run]  # those that ended lately, newest first
    max_streams: int | None  # for each monitor; None shares SERIES_BUDGET among them
    page_url: str
    now: float
    copied_at: float

    def render(self, others: Iterable[Callable[[], bytes]] = (), give_way: Callable[[], None] = lambda: None) -> bytes:
        ours = exposition(FAMILIES, self._samples(), give_way)
        return b"".join([ours, generate_latest(_PROCESS), *(write() for write in others)])

    def _samples(self) -> Iterator[Sample]:
        yield from self._service()
        yield from self._counters()
        caps = _share_budget(self.views)
        for name, view in self.views.items():
            rows = view.most_urgent(caps[name] if self.max_streams is None else self.max_streams)
            yield from _totals(name, view, rows)
            yield from _posteriors(name, view, rows)
            yield from _activity(name, view, rows)
            yield from _durations(name, view, rows)
        paging = (run for run in reversed(self.alarmed_runs) if run.pages and run.current and run.monitor in self.views)
        latest = {(run.monitor, run.stream): run for run in paging}
        for run in list(reversed(latest.values()))[: self.max_streams]:
            yield "fsm_run_alarm_timestamp_seconds", (run.monitor, run.stream, run.alarm or ""), run.time

    def _service(self) -> Iterator[Sample]:
        health = self.health
        yield "fsm_mqtt_connected", (), health.connected
        yield "fsm_ready", (), health.unready is None
        yield "fsm_messages_total", (), health.messages
        yield "fsm_interruptions_total", (), health.interruptions
        yield "fsm_lag_seconds", (), health.lag_seconds
        yield "fsm_backlog_messages", (), health.backlog
        yield "fsm_outbox_messages", (), health.outbox.size
        yield "fsm_outbox_stalled_seconds", (), health.outbox.stalled_seconds
        yield "fsm_outbox_full", (), health.outbox.full
        yield "fsm_outbox_dropped_total", (), health.outbox_dropped
        yield "fsm_alarms_withheld", (), health.alarms_withheld
        for name, nodes in health.births_awaited.items():
            yield "fsm_sparkplug_rebirths_needed", (name,), len(nodes)
        yield "fsm_commits_total", (), health.commits
        yield "fsm_commit_seconds_total", (), health.commit_seconds
        yield "fsm_commit_failures_total", (), health.commit_failures
        yield "fsm_history_bytes", (), health.history_bytes
        yield "fsm_history_failures_total", (), health.history_failures
        yield "fsm_reloads_total", (), health.reloads
        yield "fsm_reload_failures_total", (), health.reload_failures
        yield "fsm_last_reload_successful", (), health.last_reload_succeeded
        yield "fsm_overview_age_seconds", (), max(self.now - self.copied_at, 0.0)
        yield "fsm_status_page_info", (self.page_url,), 1
        yield "fsm_build_info", _BUILD, 1

    def _counters(self) -> Iterator[Sample]:
        """Each starts at zero, or Prometheus would not see its first increase.

        Those of a removed monitor end, or they would stand still and look like traffic that has stopped.
        """
        monitors = [view.overview.monitor for view in self.views.values()]
        for name, count in {**dict.fromkeys(self.views, 0), **self.health.observations}.items():
            if name in self.monitors:
                yield "fsm_observations_total", (name,), count
        for family, counts, keys in (
            ("fsm_alarms_total", self.health.alarms, [(m.name, key) for m in monitors for key in m.alarm_names]),
            ("fsm_messages_rejected_total", self.health.rejected, [(m.name, r) for m in monitors for r in _REASONS]),
            (
                "fsm_runs_ended_total",
                self.health.runs_ended,
                [(m.name, h) for m in monitors for h in (*m.names, RULED_OUT)],
            ),
        ):
            for key, count in {**dict.fromkeys(keys, 0), **counts}.items():
                if key[0] in self.monitors:
                    yield family, key, count


def _share_budget(views: Mapping[str, MonitorView]) -> dict[str, int]:
    """How many streams each monitor may export: even shares, with what small monitors leave going to the others."""
    costs = {
        name: _SERIES_PER_STREAM
        + _SERIES_PER_HYPOTHESIS * len(view.overview.monitor.names)
        + len(_parts(view))
        + 2 * min(len(_steps(view)), _STEPS_EXPORTED)
        for name, view in views.items()
    }
    wanted = {name: costs[name] * len(view.overview.streams) for name, view in views.items()}
    caps, left = {}, SERIES_BUDGET
    for served, name in enumerate(sorted(wanted, key=wanted.__getitem__)):
        granted = min(wanted[name], left // (len(wanted) - served))
        caps[name], left = granted // costs[name], left - granted
    return caps


def _parts(view: MonitorView) -> list[str]:
    monitor = view.overview.monitor
    return list(monitor.modelled) if isinstance(monitor, Machine) and monitor.is_divided else []


def _steps(view: MonitorView) -> list[tuple[str, ...]]:
    """The labels of each column of the overview's durations."""
    monitor = view.overview.monitor
    if not isinstance(monitor, Machine):
        return [(step.name,) for step in monitor.timed_steps]
    parts = monitor.modelled.items()
    return [(step.name, *[part] * monitor.is_divided) for part, own in parts for step in own.timed_steps]


def _durations(name: str, view: MonitorView, rows: Ints) -> Iterator[Sample]:
    """Of a stream with many steps, those that are furthest from their usual."""
    overview, steps = view.overview, _steps(view)
    if overview.usual is None or overview.recent is None:
        return
    usual, recent = overview.usual[rows], overview.recent[rows]
    furthest = np.argsort(-np.abs(recent / usual - 1), axis=1, kind="stable")[:, :_STEPS_EXPORTED]
    for at, row in enumerate(rows.tolist()):
        for step in furthest[at][np.isfinite(recent[at, furthest[at]])].tolist():
            labels = (name, overview.streams[row], *steps[step])
            yield "fsm_step_usual_seconds", labels, usual[at, step]
            yield "fsm_step_recent_seconds", labels, recent[at, step]


def _totals(name: str, view: MonitorView, exported: Ints) -> Iterator[Sample]:
    overview, monitor, own = view.overview, view.overview.monitor, (name,)
    loud = overview.alarm & ~overview.muted
    yield "fsm_streams", own, len(overview.streams)
    yield "fsm_streams_in_alarm", own, int(overview.alarm.sum())
    yield "fsm_streams_not_exported", own, len(overview.streams) - len(exported)
    yield "fsm_alarms_not_exported", own, int(loud.sum() - loud[exported].sum())
    decided = np.where(view.possible, view.decision, len(monitor.names))
    counts = np.bincount(decided, minlength=len(monitor.names) + 1).tolist()
    for hypothesis, count in zip((*monitor.names, RULED_OUT), counts, strict=True):
        yield "fsm_streams_by_decision", (name, hypothesis), count
    for key in ("received", "missing", "repeats", "late", "reordered", "restarts"):
        yield f"fsm_sequence_{key}_total", own, view.ordering.get(key, 0)
    for cause in CAUSES:
        yield "fsm_waits_unknown_total", (name, cause), view.unknown_waits.get(cause, 0)
    deleted = monitor.sensor.rates.deleted(monitor.alphabet)
    yield "fsm_configured_deletion_ratio", own, float(np.mean(deleted)) if len(deleted) else 0.0
    yield "fsm_inverse_cache_hits_total", own, view.cache.get("hits", 0)
    yield "fsm_inverse_cache_misses_total", own, view.cache.get("misses", 0)
    yield "fsm_inverse_cache_bytes", own, view.cache["bytes"]


def _log_complement(log_posterior: Floats) -> Floats:
    """ln(1 - p) as the sum of the other hypotheses, which is exact where p rounds to 1."""
    padded = np.pad(log_posterior, ((0, 0), (1, 1)), constant_values=-np.inf)
    before = np.logaddexp.accumulate(padded, axis=1)[:, :-2]
    after = np.logaddexp.accumulate(padded[:, ::-1], axis=1)[:, ::-1][:, 2:]
    return np.asarray(np.logaddexp(before, after))


def _posteriors(name: str, view: MonitorView, rows: Ints) -> Iterator[Sample]:
    overview, names = view.overview, view.overview.monitor.names
    rows = rows[view.possible[rows]]
    logs = overview.log_posterior[rows]
    rest = _log_complement(logs)
    columns = (rows, view.decision[rows], np.exp(logs), logs - rest, np.exp(rest))
    for row, decision, posterior, odds, errors in zip(*(column.tolist() for column in columns), strict=True):
        own = (name, overview.streams[row])
        for at, hypothesis in enumerate(names):
            yield "fsm_posterior_probability", (*own, hypothesis), posterior[at]
            yield "fsm_posterior_log_odds", (*own, hypothesis), odds[at]
        yield "fsm_decision", (*own, names[decision]), 1
        yield "fsm_error_probability", own, errors[decision]
        yield "fsm_fault_probability", own, view.fault_probability[row]
        yield "fsm_stream_surprise_nats_total", own, max(0.0, -overview.log_evidence[row])
        if not np.isnan(overview.rough[row]):
            yield "fsm_link_rough_probability", own, overview.rough[row]
        if not np.isnan(overview.surprise[row]):
            yield "fsm_surprise_nats", own, overview.surprise[row]


def _activity(name: str, view: MonitorView, rows: Ints) -> Iterator[Sample]:
    overview, parts = view.overview, _parts(view)
    for row in rows.tolist():
        stream = overview.streams[row]
        own = (name, stream)
        yield "fsm_stream_observations_total", own, overview.events[row]
        yield "fsm_stream_messages_missing_total", own, overview.missing[row]
        yield "fsm_alarm_active", own, overview.alarm[row]
        for part, share in zip(parts, () if overview.part_faults is None else overview.part_faults[row], strict=False):
            if not np.isnan(share):
                yield "fsm_part_fault_probability", (*own, part), share
        if overview.muted[row]:
            yield "fsm_stream_muted", own, 1
        if not np.isnan(overview.last_seen[row]):
            yield "fsm_last_seen_timestamp_seconds", own, overview.last_seen[row]
        for alarm_name, raised in overview.raised_at.get(stream, {}).items():
            yield "fsm_last_alarm_timestamp_seconds", (*own, alarm_name), raised
        for alarm in overview.active.get(stream, ()):
            yield from _alarm((*own, alarm.name), alarm)


def _alarm(labels: tuple[str, ...], alarm: Alarm) -> Iterator[Sample]:
    place = () if alarm.part is None else (alarm.part, alarm.signal or "")
    yield "fsm_alarm_since_timestamp_seconds", (*labels, alarm.kind, *place), alarm.since or 0.0
    surprising, expected = alarm.explanation.surprising, alarm.explanation.expected
    saw = instead = ""
    if surprising:
        end = "the end of the run"
        saw = surprising.symbol or end
        instead = next((symbol or end for symbol, _ in expected if symbol != surprising.symbol), "")
    yield "fsm_alarm_explanation_info", (*labels, alarm.reason, saw, instead, *place), 1
