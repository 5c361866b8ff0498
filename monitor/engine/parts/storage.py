"""A machine engine's state as keys and blobs. Each key begins with `m/`, which no plain engine's does.

m/engine        JSON: the clock and the counts
m/h/STREAM      the values of a poll that is not yet over
m/models        JSON: how the machines' rows are laid out
m/o/COUNTER     a sequence counter
m/p/PART/KEY    a key of that part's own engine; the part's name is percent-encoded
m/s/STREAM      the machine's last values and alarms as a line of JSON, and then its row
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import numpy as np

from monitor.engine.ordering import Orderer
from monitor.engine.parts.carrying import carried, layout_of
from monitor.engine.parts.polls import Polls
from monitor.engine.parts.records import HELD, RESTING
from monitor.engine.parts.runner import MachineRunner
from monitor.engine.parts.state import MachineState
from monitor.engine.snapshot import MACHINE_PREFIX, MODELS_KEY

_OWN, _POLL, _COUNTER, _PART, _STREAM = (MACHINE_PREFIX + kind for kind in ("engine", "h/", "o/", "p/", "s/"))
_LAYOUT = MACHINE_PREFIX + MODELS_KEY
_CARRIED = ("now", "downtime", "resumed", "epoch", "position")
_LOADED_AT_ONCE = 4096
BlobT = TypeVar("BlobT")


class MachineStorage:
    def __init__(self, runner: MachineRunner, orderer: Orderer, polls: Polls) -> None:
        self._runner, self._orderer, self._polls = runner, orderer, polls
        self._prefixes = {part: f"{_PART}{quote(part, safe='')}/" for part in runner.bank.engines}
        self._stored: dict[str, Any] = {}
        self._useless: list[str] = []
        self._layout_is_stored = False
        self.in_use = False  # until someone stores it, nothing need be remembered as changed

    def take_changes(self) -> dict[str, bytes | None]:
        table, self.in_use = self._runner.table, True
        changes: dict[str, bytes | None] = dict.fromkeys(self._useless)
        self._useless = []
        changes |= {_STREAM + stream: None for stream in table.dropped}
        changes.update(self._machines(np.flatnonzero(table.changed).tolist()))
        table.dropped, table.changed[:] = set(), False
        if not self._layout_is_stored:
            changes[_LAYOUT], self._layout_is_stored = json.dumps(layout_of(table.plan)).encode(), True
        changes.update(_under(_POLL, self._polls.take_changes()))
        changes.update(_under(_COUNTER, self._orderer.take_changes()))
        for part, engine in self._runner.bank.engines.items():
            changes.update(_under(self._prefixes[part], engine.take_changes()))
        own = self._own()
        # An idle engine is written only so that a crash forgets little of the silence that it has watched.
        stale = abs((own["now"] or 0) - (self._stored.get("now") or 0)) > (
            1 if self._runner.deadlines.can_alarm else 60
        )
        if changes or stale or {**own, "now": 0} != {**self._stored, "now": 0}:
            changes[_OWN], self._stored = json.dumps(own).encode(), own
        return changes

    def everything(self) -> Iterator[tuple[str, bytes]]:
        table = self._runner.table
        yield _OWN, json.dumps(self._own()).encode()
        yield _LAYOUT, json.dumps(layout_of(table.plan)).encode()
        yield from _under(_POLL, self._polls.snapshot())
        yield from _under(_COUNTER, self._orderer.snapshot())
        for part, engine in self._runner.bank.engines.items():
            yield from _under(self._prefixes[part], engine.snapshot())
        yield from self._machines([state.slot for state in (*table.held.values(), *table.resting.values())])

    def restore(self, items: Iterable[tuple[str, bytes]]) -> bool:
        runner, self.in_use = self._runner, True
        by_kind: dict[str, list[tuple[str, bytes]]] = defaultdict(list)
        by_part: dict[str, list[tuple[str, bytes]]] = defaultdict(list)
        layout = None
        for key, blob in items:
            kind, name = key[: len(_STREAM)], key[len(_STREAM) :]
            part, _, own_key = name.partition("/")
            if key == _OWN:
                own = json.loads(blob)
                self._orderer.outage = own.pop("outage", [None, None])
                for field, value in own.items():
                    setattr(runner, field, value)
            elif key == _LAYOUT:
                layout = json.loads(blob)
            elif kind in (_STREAM, _POLL, _COUNTER):
                by_kind[kind].append((name, blob))
            elif kind == _PART and unquote(part) in self._prefixes:
                by_part[unquote(part)].append((own_key, blob))
            else:  # of a part that is gone, or from before the monitor had parts
                self._useless.append(key)
        self._polls.restore(by_kind[_POLL])
        self._orderer.restore(by_kind[_COUNTER])
        whole = [runner.bank.engines[part].restore(by_part.pop(part)) for part in list(by_part)]
        self._adopt(self._load(by_kind.pop(_STREAM, []), layout) if layout else [])
        return all(whole) and not self._useless

    def _machines(self, slots: list[int]) -> Iterator[tuple[str, bytes]]:
        table = self._runner.table
        for slot in slots:
            if state := table.states[slot]:
                text = state.to_json(table.raw[slot].tolist(), self._runner.bank.postponed.get(state.stream))
                yield _STREAM + state.stream, b"\n".join((text, table.data[slot].data))

    def _load(self, blobs: list[tuple[str, bytes]], layout: dict[str, Any]) -> list[MachineState]:
        """If the signals or their levels have changed, the last values are read by the present ones."""
        table, reader = self._runner.table, self._runner.reader
        self._layout_is_stored = same = layout == layout_of(table.plan)
        states = []
        for start in range(0, len(blobs), _LOADED_AT_ONCE):
            some = [(stream, *blob.partition(b"\n")) for stream, blob in blobs[start : start + _LOADED_AT_ONCE]]
            rows = carried(b"".join(row for *_, row in some), layout, table.plan).view(np.uint8).reshape(len(some), -1)
            for (stream, text, *_), row in zip(some, rows, strict=True):
                states.append(state := table.add(stream))
                values, postponed = state.load_json(text)
                table.data[state.slot], table.changed[state.slot] = row, not same
                if postponed:
                    self._runner.bank.postponed[stream] = postponed
                if same:
                    table.raw[state.slot] = values
                else:
                    heard = set(compress(table.plan.signal_names, state.section("values")["heard"].tolist()))
                    named = zip(layout["names"]["values"], values, strict=True)
                    reader.place(state, {name: value for name, value in named if name in heard})
        return states

    def _adopt(self, states: list[MachineState]) -> None:
        """Whatever the configuration no longer has goes, and its alarms are closed."""
        runner, table, deadlines = self._runner, self._runner.table, self._runner.deadlines
        checks, engines, sendings = runner.plan.checks, runner.bank.engines, runner.plan.places["sendings"]
        for state in sorted(states, key=lambda state: (state.quiet or 0.0, state.order)):
            if state.strays or state.timers:
                state.strays = {key: own for key, own in state.strays.items() if key in checks}
                state.doubts = {k: own for k, own in state.doubts.items() if k in checks and own.signal in sendings}
                state.timers = {
                    k: due for k, due in state.timers.items() if k in state.doubts or k in deadlines.awaited
                }
                state.update_row()
            shown = state.order or state.active or state.muted_until is not None or state.stream in deadlines.expected
            (table.held if shown else table.resting)[state.stream] = state
            state.record["presence"] = HELD if shown else RESTING
            if not state.order:
                runner.emptied.add(state.stream)
        table.held = dict(sorted(table.held.items(), key=lambda entry: entry[1].order))
        runner.announce_parts(runner.bank.drain())
        runner.bank.postponed.clear()  # a part announces all as it is restored
        for state in list(table.held.values()):
            for alarm in state.standing:
                if alarm.kind == "reading":
                    kept = alarm.key in checks
                elif alarm.part is None:
                    kept = deadlines.is_silent(state, runner.watched(runner.now))
                elif alarm.part not in state.sent:
                    kept = alarm.key in deadlines.awaited
                else:
                    kept = alarm.part in engines and state.stream in engines[alarm.part].streams
                if not kept:
                    runner.announce(state, "closed" if alarm.part else "cleared", alarm, runner.now)
        for state in states:
            runner.reschedule(state)
        runner.settle()

    def _own(self) -> dict[str, Any]:
        return {name: getattr(self._runner, name) for name in _CARRIED} | {"outage": self._orderer.outage}


def _under(prefix: str, entries: Mapping[str, BlobT]) -> Iterator[tuple[str, BlobT]]:
    return ((prefix + key, blob) for key, blob in entries.items())
