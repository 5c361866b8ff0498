"""Finds the steps that carry the evidence against the healthy models, and puts them into words.

How often a step should have come is the sum of the chances that the healthy models gave it, event by event.
"""

import math
from typing import NamedTuple

import numpy as np

from monitor.engine.rise import CONTEXT, Rise
from monitor.model.arrays import Floats, Ints
from monitor.model.results import StepCount
from monitor.wording import chance, how_often, listed, quoted, roughly

_MOST_STEPS = 2
_WORTH_NAMING = 1 / 3  # of the strongest step's evidence
_ORDER_MATTERS = 2  # a pair of symbols is named if it says this much more than any symbol alone
_NEXT_TO_NEVER = 0.01  # or if a healthy machine has this small a share of the times that it came
_LONG_RUN = 8


class Evidence(NamedTuple):
    text: str  # a sentence without its full stop
    steps: tuple[StepCount, ...] = ()


def strongest_steps(rise: Rise, since: int = 0) -> Evidence:
    """Among the observations that are kept, from the place `since` on."""
    symbols, logs, chances = rise.replay
    if not len(symbols):
        return Evidence("The run ended")
    since = min(since, len(symbols) - 1)
    # With a sensor that swaps, a symbol may be possible though it is not predicted.
    if -math.inf in (later := logs[since:].tolist()):
        return single_event(rise, since + later.index(-math.inf))
    judged, size = since + np.nonzero(chances[since:].any(axis=1))[0], chances.shape[1]
    if len(judged) < 2:
        return single_event(rise, len(symbols) - 1)
    came, predicted = symbols[judged], chances[judged]
    if came.max() >= size:
        return single_event(rise, int(judged[came >= size][0]))

    seen, expected = np.bincount(came, minlength=size), np.add.reduce(predicted)
    weights = _weigh(seen, expected)

    # Steps that are out of order may each come as often as they should.
    skipped = judged.searchsorted(1 if rise.first == 1 else CONTEXT)
    following = judged[skipped:]
    before = symbols[following - 1]
    earlier = np.bincount(before).nonzero()[0]
    place = earlier.searchsorted(before)
    pair_seen = np.bincount(place * size + came[skipped:], minlength=len(earlier) * size).reshape(-1, size)
    pair_expected = (before == earlier[:, None]) @ predicted[skipped:]
    pair_weights, strongest = _weigh(pair_seen, pair_expected), weights.max()
    events = len(symbols) - since
    forbidden = pair_weights[pair_expected < _NEXT_TO_NEVER * pair_seen].max(initial=0.0) > strongest / 2
    if forbidden or pair_weights.max(initial=0.0) > _ORDER_MATTERS * strongest:
        places = [divmod(at, size) for at in _strongest(pair_weights.ravel())]
        steps = [
            StepCount(
                _name(rise, z),
                int(pair_seen[row, z]),
                pair_expected.item(row, z),
                events,
                rise.symbols[following[place == row][0] - 1],
            )
            for row, z in places
        ]
    else:
        steps = [StepCount(_name(rise, z), int(seen[z]), expected.item(z), events) for z in _strongest(weights)]

    if run := long_run(rise, events):
        return Evidence(run, (count_of(rise, int(symbols[-1]), since), *(s for s in steps if not s.seen)))
    if steps[0].seen == 1 > steps[0].expected and len(steps) == 1:
        return single_event(rise, int(judged[np.argmin(logs[judged])]))
    return Evidence(in_words(steps), tuple(steps))


def single_event(rise: Rise, at: int) -> Evidence:
    replay, seen = rise.replay, rise.observation(at)
    probability = replay.probability(at)
    before = rise.symbols[at - 1] if at else None
    what = "The run ended" if seen.symbol is None else f"{quoted(seen.symbol)} came"
    text = what + (f" after {quoted(before)}" if before is not None else "")
    text += f" (event {seen.number:,})" * (seen.symbol is not None)
    if seen.symbol is not None and seen.symbol not in rise.monitor.alphabet:
        text += ", and no model has that symbol"
    elif probability > 0:
        text += f", which has a chance of {chance(probability)} when healthy"
    else:
        text += ", which can't happen when healthy"
    instead = [quoted(symbol) for symbol, _ in replay.expected(at, rise.monitor.alphabet) if symbol != seen.symbol]
    text += f"; {listed(instead, 'or')} was expected" if instead else ""
    return Evidence(text, (StepCount(seen.symbol, 1, probability, 1, before),))


def count_of(rise: Rise, symbol: int, since: int = 0) -> StepCount:
    symbols, _, chances = rise.replay
    seen, expected = int((symbols[since:] == symbol).sum()), float(chances[since:, symbol].sum())
    return StepCount(_name(rise, symbol), seen, expected, len(symbols) - since)


def in_words(steps: list[StepCount]) -> str:
    """'"abort" came 8 times in 24 events, where 0.3 would be usual'."""
    parts: list[str] = []
    for step in steps:
        verb = "came" if step.after is None else f"followed {quoted(step.after)}"
        came = f"{verb} {how_often(step.seen)}" if step.seen else f"never {verb}"
        within = "" if parts else f" in {step.events:,} event{'s' * (step.events != 1)}"
        parts.append(f"{quoted(step.symbol)} {came}{within}, where {roughly(step.expected)} would be usual")
    return "; ".join(parts)


def long_run(rise: Rise, events: int) -> str | None:
    """Counting would understate a machine that repeats one step, since each repeat makes the next one expected."""
    symbols, logs, _ = rise.replay
    others = (symbols != symbols[-1]).nonzero()[0]
    length = len(symbols) - (int(others[-1]) + 1 if len(others) else 0)
    again = float(np.exp2(logs[len(symbols) - length + 1 :].mean())) if length >= max(_LONG_RUN, events / 2) else 1.0
    if not again < 1 - 3 / length:
        return None
    least = "at least " * (not len(others) and rise.first > 1)
    symbol, usual = quoted(rise.symbols[len(symbols) - 1]), roughly(1 / (1 - again))
    return f"{symbol} came {least}{length} times in a row, where {usual} would be usual"


def _weigh(seen: Ints, expected: Floats) -> Floats:
    """In nats: how much better each count is explained by its own rate than by the expected one."""
    expected = np.maximum(expected, math.ulp(1.0))
    return np.asarray(seen * np.log(np.maximum(seen, 1) / expected) - seen + expected)


def _strongest(weights: Floats) -> list[int]:
    ranked = (-weights).argsort(kind="stable")[:_MOST_STEPS].tolist()
    return [at for at in ranked if weights[at] >= _WORTH_NAMING * weights[ranked[0]]] or ranked[:1]


def _name(rise: Rise, symbol: int) -> str | None:
    return rise.monitor.alphabet[symbol] if symbol < len(rise.monitor.alphabet) else None
