"""What a timing alarm is called, and how it is put into words."""

import math

import numpy as np

from monitor.engine.rise import Rise
from monitor.engine.row import known
from monitor.engine.table import StreamTable
from monitor.engine.timing.records import LOW_BITS, whole_number
from monitor.engine.timing.state import SIDES
from monitor.filter.native.views import Record
from monitor.model.durations import TimedStep
from monitor.model.monitor import Monitor
from monitor.model.results import Observation, Reason, StepCount
from monitor.model.timing import STUCK
from monitor.wording import duration, listed, moment, quoted

_NOTABLE = 2.0  # nats of evidence for a shift
_MOST_NAMED = 3


def timing_name(table: StreamTable, slot: int) -> str:
    row = table.rows[slot]
    if row["timer"]["stuck"][0]:
        return STUCK
    own = row["steps"][row["timer"]["named"][0]]
    return SIDES[own["shifted"] or own["outlying"]]


def is_current(table: StreamTable, slot: int, reason: Reason) -> bool:
    """Whether a reason that was given under the same name is still about the right step and the right test."""
    row = table.rows[slot]
    if row["timer"]["stuck"][0]:
        return True
    at = row["timer"]["named"][0]
    step, lasting = table.monitor.timed_steps[at], bool(row["steps"]["shifted"][at])
    same_step = (reason.steps[0].symbol, reason.steps[0].after) == (step.symbol, step.after)
    return same_step and (reason.statistic == "shift" or not lasting)


def timing_reason(rise: Rise) -> Reason:
    monitor, timer, steps = rise.monitor, rise.row["timer"][0], rise.row["steps"]
    if timer["stuck"]:
        return _stuck_reason(rise)
    at = int(timer["named"])
    step, own = monitor.timed_steps[at], steps[at]
    reason = _shift(monitor, step, own) if own["shifted"] else _outlier(monitor, step, timer, own)
    alike = np.flatnonzero((steps["shifted"] != 0) | (steps["outlying"] != 0)).tolist()
    others = list(dict.fromkeys(quoted(monitor.timed_steps[other].name) for other in alike if other != at))
    others[_MOST_NAMED:] = ["others"] * (len(others) > _MOST_NAMED)
    also = f" {listed(others, 'and')} {'are' if len(others) > 1 else 'is'} out of time too." * bool(others)
    return reason._replace(text=f"{reason.text}.{_after(step, (reason.usual or 0.0) / own['pace'])}{also}")


def timing_onset(rise: Rise) -> tuple[Observation | None, float | None]:
    timer = rise.row["timer"][0]
    if timer["stuck"]:
        return rise.observation(len(rise.symbols) - 1), known(timer["since"])
    own, symbol = rise.row["steps"][timer["named"]], rise.monitor.timed_steps[timer["named"]].symbol
    record, test = (timer, "outlier") if not own["shifted"] and _has_last_outlier(timer) else (own, "shift")
    return Observation(whole_number(record[f"{test}_number"], rise.row["events"]), symbol), known(
        record[f"{test}_time"]
    )


def fault_timing(rise: Rise, suspect: int) -> Reason | None:
    """The step whose waits point to a fault that differs in its duration, if there is one. It has no full stop."""
    monitor, steps = rise.monitor, rise.row["steps"]
    if not (monitor.timed and 0 <= suspect < len(monitor.hypotheses)):
        return None
    healthy = {(t.output, t.duration) for h in monitor.references for t in monitor.hypotheses[h].model.transitions}
    own = monitor.hypotheses[suspect].model.transitions
    differing = {t.output for t in own if t.duration and (t.output, t.duration) not in healthy}
    tick = float(rise.table.rules["resolution"][0])  # a shorter step always seems to take no time
    suspected = [bool(differing & {step.symbol, None}) and step.usual >= tick for step in monitor.timed_steps]
    evidence = np.maximum(steps["slower"], steps["faster"]) * suspected
    at = int(evidence.argmax())
    if evidence[at] > _NOTABLE:
        return _shift(monitor, monitor.timed_steps[at], steps[at])
    # A stream that was so from its start has taken some of it for its pace.
    apart = np.abs(steps["recent"] / rise.row["paces"][:-1] - 1) * suspected * (steps["waits"] > 0)
    at = int(apart.argmax())
    if apart[at] <= max(monitor.timing.tolerance, monitor.timed_steps[at].modes[0].spread):
        return None
    step, waits = monitor.timed_steps[at], int(steps["waits"][at])
    taken, usual = float(steps["recent"][at]) * step.usual, float(rise.row["paces"][at]) * step.usual
    text = f"{quoted(step.symbol)} takes {_compared(taken, usual)}"
    return Reason(text, "shift", None, None, (StepCount(step.symbol, waits, waits, waits, step.after),), taken, usual)


def _shift(monitor: Monitor, step: TimedStep, own: Record) -> Reason:
    taken, usual, waits = float(own["shift_taken"]), float(own["shift_usual"]), int(own["shift_waits"])
    text = f"{quoted(step.symbol)} takes {_compared(taken, usual)}, since {moment(own['shift_time'])}"
    count = StepCount(
        step.symbol, waits, waits, (int(own["last"]) - int(own["shift_number"]) & LOW_BITS) + 1, step.after
    )
    value = float(max(own["slower"], own["faster"]))
    return Reason(text, "shift", value, known(monitor.timing.shift_limit), (count,), taken, usual)


def _has_last_outlier(timer: Record) -> bool:
    """Whether the named step does. For one with an earlier outlier, its latest waits stand in."""
    return bool(timer["outlier_step"] == timer["named"])


def _outlier(monitor: Monitor, step: TimedStep, timer: Record, own: Record) -> Reason:
    if not _has_last_outlier(timer):
        return _shift(monitor, step, own)._replace(statistic="outlier", value=None, limit=None)
    taken, usual = float(timer["outlier_taken"]), float(timer["outlier_usual"])
    text = f"{quoted(step.symbol)} took {_compared(taken, usual)}, at {moment(timer['outlier_time'])}"
    value, count = min(float(timer["outlier_surprise"]), 1e4), StepCount(step.symbol, 1, 1.0, 1, step.after)
    return Reason(text, "outlier", value, monitor.timing.outlier_limit, (count,), taken, usual)


def _stuck_reason(rise: Rise) -> Reason:
    monitor, timer = rise.monitor, rise.row["timer"][0]
    last = monitor.alphabet[timer["symbol"]] if 0 <= timer["symbol"] < len(monitor.alphabet) else None
    stayed, after = float(timer["overdue"]), "" if last is None else f" after {quoted(last)}"
    text, usual, steps = f"No step has come for {duration(stayed)}{after}.", None, []
    for h in monitor.references:
        model, belief = monitor.hypotheses[h].model, rise.table.joint.distribution(rise.row, h)
        if belief is None or not (own := monitor.durations[h]):
            continue
        state = model.states[int(belief[: len(model.states)].argmax())]
        exits = [(t.p, at) for at, t in enumerate(model.transitions) if t.source == state and own[at]]
        text += f" The machine is probably in the state {quoted(state)}"
        if exits:
            at = max(exits, key=lambda way: way[0])[1]
            symbol = model.transitions[at].output
            paces = zip(monitor.timed_steps, rise.row["steps"]["pace"].tolist(), strict=True)
            pace = next((p for step, p in paces if step.symbol == symbol and step.after in (last, None)), 1.0)
            usual = max(own[at], key=lambda mode: mode.weight).median * pace
            text += f", which it usually leaves after {duration(usual)}" + f" with {quoted(symbol)}" * bool(symbol)
            steps = [StepCount(symbol, 0, 1.0, 0, last)] * bool(symbol)
        text += "."
        break
    return Reason(text, STUCK, stayed, min(float(timer["patience"]), stayed), tuple(steps), stayed, usual)


def _after(step: TimedStep, median: float) -> str:
    """`median` is the model's, of the wait that was judged."""
    nearest = min(abs(median - mode.median) for mode in step.modes)
    after, usual = min(step.shortcuts, key=lambda shortcut: abs(median - shortcut[1]), default=("", math.inf))
    if abs(median - usual) < nearest:
        return f" That is the time after {quoted(after)}, with no report of the step between."
    return "" if step.after in (None, step.symbol) else f" That is the time after {quoted(step.after)}."


def _compared(taken: float, usual: float) -> str:
    """As in "0.97 s, usually 0.80 s (+21%)"."""
    unit, size = _unit_for(usual)
    digits = max(min(2 - math.floor(math.log10(usual / size)), 2), 0)
    change = f"{taken / usual - 1:+.0%}" if taken < 10 * usual else f"{taken / usual:,.0f} times as long"
    first = (
        f"{taken / size:,.{digits}f} {unit}" if taken < 3 * usual or _unit_for(taken)[0] == unit else duration(taken)
    )
    return f"{first}, usually {usual / size:,.{digits}f} {unit} ({change})"


def _unit_for(seconds: float) -> tuple[str, float]:
    units = ("h", 3600, 7200), ("min", 60, 120), ("s", 1, 0.1), ("ms", 1e-3, -math.inf)
    return next((name, size) for name, size, least in units if seconds >= least)
