"""Each kind of alarm: the flag that raises it, what it is called, and its reason.

A new kind needs its name in `AlarmKind`, a flag in the row and in `has_alarm`, and an entry in `KINDS`.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from monitor.engine.deadlines import Deadlines
from monitor.engine.evidence import count_of, in_words, long_run, single_event, strongest_steps
from monitor.engine.novelty import Drift, drifted
from monitor.engine.rise import Rise
from monitor.engine.row import ADDING, SKIPPING
from monitor.engine.skips import SKIP_LIMIT
from monitor.engine.table import StreamTable
from monitor.engine.timing.reasons import fault_timing, is_current, timing_name, timing_reason
from monitor.model.monitor import EXTRA_STEP, NOVELTY, RULED_OUT, SILENCE, SKIPPED_STEP, UNKNOWN, Novelty
from monitor.model.results import AlarmKind, Reason, StepCount
from monitor.wording import chance, duration, how_often, quoted

_MOST_TOTALS = 3
_NO_HYPOTHESIS = {SKIPPING: SKIPPED_STEP, ADDING: EXTRA_STEP}


class Kind(NamedTuple):
    flag: str  # a field of the row
    name: Callable[[StreamTable, int], str]  # by slot. When it changes, so does the alarm.
    reason: Callable[[Rise, Deadlines], Reason]
    of_events: bool = True  # whether the most surprising event is worth a replay
    is_current: Callable[[StreamTable, int, Reason], bool] = lambda *_: True  # whether an earlier reason still stands


def _suspect(table: StreamTable, slot: int) -> str:
    suspect = table.rows["suspect"].item(slot)
    return _NO_HYPOTHESIS.get(suspect, RULED_OUT) if suspect < 0 else table.monitor.names[suspect]


def _skip_reason(rise: Rise) -> Reason:
    symbol = int(rise.row["skips"]["score"].argmax())
    score, missed, due = rise.row["skips"][symbol].tolist()
    name = rise.monitor.alphabet[symbol]
    text = (
        f"The machine skips {quoted(name)}: it was missing {missed:,.0f} of the last {due:,.0f} times that it was due. "
        "That is more than the link accounts for."
    )
    return Reason(text, "skips", score, SKIP_LIMIT, (count_of(rise, symbol),))


def _extra_reason(rise: Rise) -> Reason:
    test = rise.row["skip_test"][0]
    symbol, events = int(test["extra"]), int(rise.row["events"] - test["extras_since"])
    text = (
        f"The machine adds {quoted(rise.monitor.alphabet[symbol])}: it came out of place {test['extras']:,.0f} times "
        f"in the last {events:,} events. That is more than the link accounts for."
    )
    return Reason(text, "extras", float(test["extra_score"]), SKIP_LIMIT, (count_of(rise, symbol),))


def _fault_reason(rise: Rise, _: Deadlines) -> Reason:
    if rise.row["suspect"] == ADDING:
        return _extra_reason(rise)
    if rise.row["suspect"] == SKIPPING:
        return _skip_reason(rise)
    onset, limit, probability = rise.onset(), rise.monitor.alarm.raise_at, rise.fault_probability
    since = onset.number - rise.first if onset else 0
    timing = fault_timing(rise, int(rise.row["suspect"]))
    text, steps = (timing.text, timing.steps) if timing else strongest_steps(rise, max(since, 0))
    if probability is None:
        return Reason(f"{text}. No model fits any more.", "fault_probability", None, limit, steps)
    name = _suspect(rise.table, rise.slot)
    suspect = "a fault that no model describes" if name == UNKNOWN and rise.monitor.unknown else quoted(name)
    cause = f"With the events since event {onset.number:,}, that" if onset and since < 0 else "That"
    verdict = f"{cause} makes a fault {chance(probability)} likely, and points to {suspect}."
    return Reason(f"{text}. {verdict}", "fault_probability", probability, limit, steps)


def _novelty_reason(rise: Rise, _: Deadlines) -> Reason:
    limits, own, logs = rise.monitor.novelty or Novelty(), rise.row["novelty"][0], rise.replay.logs
    surprise = -float(logs[-1]) * math.log(2) if len(logs) else 0.0
    if not surprise > limits.surprise:
        if (drift := drifted(rise.row)).nats > limits.drift:
            return _past_limit("drift", drift.nats, limits.drift, *_changed_frequency(rise, drift))
        if own["peak_totals"] > limits.totals:
            return _past_limit("totals", float(own["peak_totals"]), limits.totals, *_unusual_totals(rise))
    # The replay knows less of the past than the filter did, and the impossible is infinitely surprising.
    surprise = surprise if limits.surprise < surprise < math.inf else float(own["peak_surprise"])
    text, steps = single_event(rise, len(logs) - 1)
    if not steps[0].expected:
        return Reason(f"{text}.", "surprise", surprise, _finite(limits.surprise), steps)
    return _past_limit("surprise", surprise, limits.surprise, text, steps)


def _past_limit(statistic: str, value: float, limit: float, text: str, steps: tuple[StepCount, ...]) -> Reason:
    digits = next((n for n in (1, 2, 3) if f"{value:.{n}f}" != f"{limit:.{n}f}"), 4)
    passed = f"The {statistic} score is {value:.{digits}f}, past its limit of {limit:.{digits}f}."
    return Reason(f"{text}. {passed}", statistic, value, _finite(limit), steps)


def _finite(limit: float) -> float | None:
    return limit if limit < math.inf else None


def _changed_frequency(rise: Rise, drift: Drift) -> tuple[str, tuple[StepCount, ...]]:
    # A slow drift does not show in the few events that are kept, so the counts are those of its whole climb.
    step = StepCount(rise.monitor.alphabet[drift.symbol], round(drift.seen), drift.expected, drift.events)
    step = step if drift.events else count_of(rise, drift.symbol)
    text = f"{quoted(step.symbol)} has become {'more' if drift.rose else 'less'} frequent than is healthy"
    return f"{text}: lately {long_run(rise, len(rise.symbols)) or in_words([step])}", (step,)


def _unusual_totals(rise: Rise) -> tuple[str, tuple[StepCount, ...]]:
    """Compares the run with the healthy kind of run that is nearest to it."""
    symbols, known, runs = rise.reader.known_totals
    seen = rise.row["frequencies"]["count"][symbols]
    nearest = int(np.lexsort((-runs, np.abs(known - seen).sum(axis=1)))[0])
    apart, events = np.abs(known[nearest] - seen), int(rise.row["events"])
    steps = tuple(
        StepCount(rise.monitor.alphabet[symbols[at]], int(seen[at]), known.item(nearest, at), events)
        for at in np.argsort(-apart, kind="stable")[:_MOST_TOTALS].tolist()
        if apart[at]
    )
    if not steps:
        return f"Only {int(runs[nearest]):,} of {int(runs.sum()):,} healthy runs had this run's totals", ()
    counts = [
        f"{quoted(step.symbol)} {f'came {how_often(step.seen)}' if step.seen else 'never came'}, "
        f"where the nearest healthy runs have {step.expected:,.0f}"
        for step in steps
    ]
    return "In this run " + "; ".join(counts), steps


def _silence_reason(rise: Rise, deadlines: Deadlines) -> Reason:
    last = rise.symbols[-1] if rise.symbols else None
    return _silence(deadlines.limit(rise.slot), last)


@lru_cache(1024)  # so that the alarms of a storm share one
def _silence(limit: float, last: str | None) -> Reason:
    after = "" if last is None else f" after {quoted(last)}"
    return Reason(f"Nothing came for {duration(limit)}{after}, which is the limit.", "silence", limit, limit)


# The gravest first.
KINDS: dict[AlarmKind, Kind] = {
    "fault": Kind("faulty", _suspect, _fault_reason),
    "novelty": Kind("novel", lambda *_: NOVELTY, _novelty_reason),
    "timing": Kind("mistimed", timing_name, lambda rise, _: timing_reason(rise), False, is_current),
    "silence": Kind("silent", lambda *_: SILENCE, _silence_reason, of_events=False),
}
