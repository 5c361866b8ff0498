"""Finds the gaps in a stretch of events that may have one anywhere.

Forgetting the state before every event would judge each from all states alike. Over a long stretch, that favours
whichever model has the fewest states. So a stream loses its place only where that helps the healthy models.
"""

import numpy as np
from numpy.typing import NDArray

from monitor.engine.batch import Batch, RareEvent
from monitor.engine.bookkeeping import conditions_of, is_repeat
from monitor.engine.codes import FIELD
from monitor.engine.replay import restate_row
from monitor.engine.row import head_of
from monitor.engine.table import StreamTable
from monitor.filter.ends import is_end
from monitor.filter.jit import kernel
from monitor.filter.native.views import Records
from monitor.filter.predict import predict
from monitor.filter.step import NONE_MISSING, missing_operators
from monitor.model.arrays import Floats

_LIKELIER = 2.0  # times, after a gap than with none
_CERTAIN = np.float64(1)


def one_at_a_time(batch: Batch) -> Batch:
    """The same events, with the loop stopping before each."""
    codes, rare, usual = batch.codes.copy(), batch.rare_events, np.flatnonzero(batch.codes >= 0)
    different, which = np.unique(codes[usual], return_inverse=True)
    codes[usual] = -1 - len(rare) - which
    return batch._replace(
        codes=codes, rare_events=[*rare, *(RareEvent(code, usual=True) for code in different.tolist())]
    )


def follows_a_gap(table: StreamTable, slot: int, code: int) -> bool:
    if (as_it_stands := _chance(table, table.data[slot], code)) * _LIKELIER >= 1:
        return False
    restate_row(table.joint.records, anywhere := table.data[slot].copy(), True)
    return _chance(table, anywhere, code) > as_it_stands * _LIKELIER


def _chance(table: StreamTable, data: NDArray[np.uint8], code: int) -> float:
    chances = np.empty(len(table.monitor.alphabet) + 1)
    while True:
        chance, missing = healthy_chance(table.joint.records, table.contexts, data, code, chances)
        if missing == NONE_MISSING:
            return chance
        table.cache.load(missing)


@kernel
def healthy_chance(
    joints: Records, contexts: Records, data: NDArray[np.uint8], code: int, chances: Floats
) -> tuple[float, int]:
    """Of this event coming next, or 1 if no state bears on it. Then NONE_MISSING, or what the cache must load."""
    joint, context, row, symbol = joints[0], contexts[0], head_of(data), code & FIELD
    stepping = symbol < joint.symbols or (joint.ends and is_end(joint, symbol))
    if not stepping or (context.suppress_repeats and is_repeat(joint, context, row, code)):
        return 1.0, NONE_MISSING
    conditions = conditions_of(joint, context, row, code)
    missing = missing_operators(joint, row, conditions, symbol, _CERTAIN)
    if missing != NONE_MISSING:
        return 1.0, missing
    predict(joint, row, conditions, chances)
    return chances[min(symbol, joint.symbols)], NONE_MISSING
