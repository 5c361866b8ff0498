"""Compiles ahead of time what the engine would otherwise compile when it first needs it."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import typeof

from monitor.engine.context import CONTEXT
from monitor.engine.event_loop import apply_events
from monitor.engine.ordering_loop import count_alone, count_in_turn
from monitor.engine.parts.bounds import check_reading
from monitor.engine.parts.message_loop import follow_messages
from monitor.engine.parts.records import ENTRY, MACHINE, MESSAGE, PLAN
from monitor.engine.replay import replay_stages, restate_row
from monitor.engine.row import HEAD
from monitor.engine.skippable import WITNESS
from monitor.engine.unmarked_gaps import healthy_chance
from monitor.engine.weighing import STANDING, weigh_rows
from monitor.filter.changes import change_hypothesis
from monitor.filter.jit import DEFERRED, dispatcher_of
from monitor.filter.joint import JOINT
from monitor.filter.native.linking import awaits_caching
from monitor.filter.operators import OPERATOR
from monitor.filter.step import step
from monitor.model.arrays import Bools, Floats, Ints

_RECORDS = {"joint": JOINT, "context": CONTEXT, "row": HEAD, "operator": OPERATOR, "witness": WITNESS}
_RECORDS |= {"plan": PLAN, "machine": MACHINE, "message": MESSAGE}
# An argument of the right type, by the parameter's name or else by its annotation.
_SAMPLES: dict[object, object] = {
    **{name: np.zeros(1, dtype)[0] for name, dtype in _RECORDS.items()},
    "joints": np.zeros(1, JOINT),
    "contexts": np.zeros(1, CONTEXT),
    "plans": np.zeros(1, PLAN),
    "messages": np.zeros(1, MESSAGE),
    "entries": np.zeros(1, ENTRY),
    "standings": np.zeros(1, STANDING),
    "rows": np.zeros((1, 1), np.uint8),
    "data": np.zeros(1, np.uint8),
    **{kind: np.zeros(1, dtype) for kind, dtype in ((Bools, np.bool_), (Ints, np.int64), (Floats, np.float64))},
    **{kind: kind() for kind in (bool, int, float)},
}


class Piece(NamedTuple):
    """What is compiled and cached as one."""

    dispatcher: Any
    types: tuple[Any, ...]

    def compile(self) -> None:
        self.dispatcher.compile(self.types)


def pieces() -> Iterator[Piece]:
    """The step comes first, which a daemon that is starting beside this gets to last."""
    deferred: list[Callable[..., Any]] = [step, change_hypothesis, *DEFERRED]
    kernels: list[Any] = [weigh_rows, count_in_turn, count_alone, replay_stages, restate_row, apply_events]
    kernels += [follow_messages, check_reading, healthy_chance]
    for dispatcher in [*map(dispatcher_of, dict.fromkeys(deferred)), *kernels]:
        parameters = inspect.signature(dispatcher.py_func).parameters.values()
        samples = (_SAMPLES[own.name if own.name in _SAMPLES else own.annotation] for own in parameters)
        yield Piece(dispatcher, tuple(map(typeof, samples)))


def load_compiled() -> None:
    """Takes half a second, which a first alarm or each forked process would otherwise spend."""
    for piece in pieces():
        if piece.dispatcher.stats.cache_path and not awaits_caching(*piece):
            piece.compile()


def uncompiled() -> Iterator[Piece]:
    """Those that the cache lacks, and has room for."""
    return (piece for piece in pieces() if awaits_caching(*piece))
