"""An engine's state as keys and blobs, for any store that can commit several at once.

    engine      JSON: the clock, the models' fingerprint, and the fields of a row
    models      JSON: the hypotheses, states and symbols that the positions in a row stand for
    o/COUNTER   a sequence counter, with the events that it holds back
    s/STREAM    the stream's row, then its annotations as JSON if it has any

Rows are read by the fields that `engine` names, so a later version may lay them out differently.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, compress
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from monitor.engine.alarm_kinds import KINDS
from monitor.engine.alarms import POSTPONED
from monitor.engine.carrying import Carrier, can_carry, profile_choices, swap_rates
from monitor.engine.layout import Layout, fingerprint, recognise
from monitor.engine.migration import describe_row, read_rows, stored_row_bytes
from monitor.engine.ordering import Orderer
from monitor.engine.reading import read_result
from monitor.engine.runner import BatchRunner
from monitor.engine.table import Annotations
from monitor.engine.timing.state import carry_timing, step_marks
from monitor.model.monitor import Monitor
from monitor.model.results import Alarm, AlarmChange, incident_id

ENGINE_KEY, MODELS_KEY = "engine", "models"
_STREAM, _COUNTER = "s/", "o/"
MACHINE_PREFIX = "m/"  # of the keys that a monitor has while it has signals or parts
_CARRIED = ("epoch", "position", "downtime")
_CARRIED_IF_TIMED = ("breaks", "missed_until", "networked")
_ROWS_AT_ONCE_BYTES = 1 << 20


def stream_of(key: str) -> str | None:
    """The stream or counter that a key belongs to, or None for the engine's own."""
    if key.startswith(MACHINE_PREFIX):
        key = key.removeprefix(MACHINE_PREFIX)
        key = key.split("/", 2)[2] if key.startswith("p/") else key
    return None if key in (ENGINE_KEY, MODELS_KEY) else key[len(_STREAM) :]


def carried_layout(own_entries: Mapping[str, bytes], monitor: Monitor) -> Layout | None:
    """How the stored rows are laid out, or None if their beliefs mean nothing to this monitor."""
    if MODELS_KEY in own_entries:
        layout: Layout | None = Layout.from_bytes(own_entries[MODELS_KEY])
    else:
        layout = recognise(json.loads(own_entries[ENGINE_KEY])["fingerprint"], monitor)
    return layout if layout and can_carry(layout, monitor) else None


class Snapshotter:
    def __init__(self, runner: BatchRunner, orderer: Orderer) -> None:
        self._runner = runner
        self._table = runner.table
        self._orderer = orderer
        self._stored: dict[str, Any] = {}
        monitor = runner.table.monitor
        self._models_stored = False
        self._useless: list[str] = []
        self._shape = {
            "has_models": True,
            "fingerprint": fingerprint(monitor),
            "row": describe_row(self._table.row_type),
            "swap_rates": swap_rates(monitor),
            **({"timed_steps": step_marks(monitor)} if monitor.timed else {}),
        }

    def take_changes(self) -> dict[str, bytes | None]:
        table, runner = self._table, self._runner
        changes: dict[str, bytes | None] = {_STREAM + stream: None for stream in runner.removed or ()}
        runner.removed = set()
        changes.update(dict.fromkeys(self._useless))
        self._useless = []
        slots = np.flatnonzero(table.changed[: len(table.names)])
        table.changed[slots] = False
        changes.update(self._streams(slots.tolist()))
        changes.update((_COUNTER + name, blob) for name, blob in self._orderer.take_changes().items())
        own = self._own()
        # An idle engine is written only so that a crash forgets little of the silence that it has watched.
        stale = abs((own["now"] or 0) - (self._stored.get("now") or 0)) > (1 if runner.deadlines.alarming else 60)
        if changes or stale or {**own, "now": 0} != {**self._stored, "now": 0}:
            changes[ENGINE_KEY] = json.dumps(own).encode()
            self._stored = own
        if not self._models_stored:
            changes[MODELS_KEY], self._models_stored = Layout.of(table.monitor).to_bytes(), True
        return changes

    def everything(self) -> Iterator[tuple[str, bytes]]:
        yield ENGINE_KEY, json.dumps(self._own()).encode()
        yield MODELS_KEY, Layout.of(self._table.monitor).to_bytes()
        yield from ((_COUNTER + name, blob) for name, blob in self._orderer.snapshot().items())
        yield from self._streams(self._table.slots.values())

    def restore(self, items: Iterable[tuple[str, bytes]]) -> bool:
        self._runner.removed = set()
        remaining, early, own = self._without_parts(items), [], {}
        stored: dict[str, Any] = {}
        for key, blob in remaining:
            if stream_of(key) is None:
                own[key] = blob
                stored = json.loads(blob) if key == ENGINE_KEY else stored
            else:
                early.append((key, blob))
            if stored and (MODELS_KEY in own or "has_models" not in stored):
                break
        else:
            if early or own:
                raise ValueError(f"the stored state has no {MODELS_KEY if stored else ENGINE_KEY!r} entry")
            return not self._useless
        context, profiles = self._table.context, self._table.profiles
        self._runner.now = stored["now"]
        for name in _CARRIED:
            context[name] = stored[name]
        for name in _CARRIED_IF_TIMED:
            self._table.rules[name] = stored.get(name, 0)
        self._orderer.outage = stored.get("outage", [None, None])
        if self._runner.link and "link" in stored:
            self._runner.link.restore(stored["link"])
        context["profile"] = 1 + profiles.index(stored["profile"]) if stored["profile"] in profiles else 0

        layout = carried_layout(own, self._table.monitor)
        carrier = Carrier(layout, stored["swap_rates"], self._table) if layout else None
        self._models_stored = MODELS_KEY in own and stored["fingerprint"] == self._shape["fingerprint"]
        whole = carrier is not None
        streams, at_once = [], _ROWS_AT_ONCE_BYTES // stored_row_bytes(stored)
        for key, blob in chain(early, remaining):
            if key.startswith(_COUNTER):
                self._orderer.restore([(key[len(_COUNTER) :], blob)])
                continue
            streams.append((self._orderer.spelling(key[len(_STREAM) :]), blob))
            if len(streams) >= at_once:
                whole &= self._take_in(streams, stored, carrier)
                streams = []
        whole &= self._take_in(streams, stored, carrier)
        self._runner.review()
        return whole

    def _without_parts(self, items: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
        for key, blob in items:
            if key.startswith(MACHINE_PREFIX):
                self._useless.append(key)
            else:
                yield key, blob

    def _own(self) -> dict[str, Any]:
        context = self._table.context
        profile = self._table.profiles[context["profile"] - 1] if context["profile"] else None
        carried = {name: context[name].item() for name in _CARRIED}
        carried |= {name: rules[name].item() for rules in self._table.rules for name in _CARRIED_IF_TIMED}
        carried |= {"link": self._runner.link.as_json()} if self._runner.link else {}
        return {**self._shape, "now": self._runner.now, "profile": profile, "outage": self._orderer.outage, **carried}

    def _streams(self, slots: Iterable[int]) -> Iterator[tuple[str, bytes]]:
        rows, names, annotations = self._table.data, self._table.names, self._table.annotations
        for slot in slots:
            row = rows[slot].tobytes()
            yield f"{_STREAM}{names[slot]}", row + _dump_annotations(annotations[slot]) if slot in annotations else row

    def _take_in(self, streams: list[tuple[str, bytes]], stored: dict[str, Any], carrier: Carrier | None) -> bool:
        """Returns whether all of them kept their beliefs."""
        size, kept = stored_row_bytes(stored), np.zeros(len(streams), np.bool_)
        if carrier and streams:
            old = read_rows(b"".join(blob[:size] for _, blob in streams), stored, carrier.old.sizes)
            kept = carrier.survivors(old)
            if kept.any():
                old, carried = old if kept.all() else old[kept], list(compress(streams, kept.tolist()))
                data, names = carrier.carry(old), [stream for stream, _ in carried]
                rows, marks = self._table.as_rows(data), stored.get("timed_steps", [])
                carry_timing(self._table.monitor, old, rows, names, marks, carrier.old.alphabet)
                self._load(carried, data, stored)
        if not kept.all():
            self._drop(list(compress(streams, (~kept).tolist())), stored)
        return bool(kept.all())

    def _load(self, streams: list[tuple[str, bytes]], data: NDArray[np.uint8], stored: dict[str, Any]) -> None:
        table, size = self._table, stored_row_bytes(stored)
        rows = table.as_rows(data)
        postponed = rows["due"] == POSTPONED
        rows["due"] = np.nan_to_num(rows["quiet"] + self._runner.deadlines.soonest, nan=math.inf, posinf=math.inf)
        rows["due"] = np.minimum(rows["due"], rows["timer"]["due"].min(axis=1, initial=math.inf))

        slots = table.extend([stream for stream, _ in streams], data)
        self._runner.alarms.postponed.update(dict.fromkeys(slots[postponed].tolist()))
        # Stored rows must all follow the shape that the next `engine` entry will state.
        table.changed[slots] = json.dumps(self._shape) != json.dumps({key: stored.get(key) for key in self._shape})
        for slot, (stream, blob) in zip(slots.tolist(), streams, strict=True):
            if len(blob) > size:
                table.annotations[slot] = _load_annotations(blob[size:], table.monitor.name, stream)

    def _drop(self, streams: list[tuple[str, bytes]], stored: dict[str, Any]) -> None:
        """The beliefs go. A stream's silence and its chosen profile have nothing to do with its models, and stay."""
        table, size = self._table, stored_row_bytes(stored)
        old_rows = read_rows(b"".join(blob[:size] for _, blob in streams), stored, None)
        profiles = profile_choices(table, list(stored["swap_rates"]))
        for (stream, blob), old in zip(streams, old_rows, strict=True):
            old_annotations = (
                _load_annotations(blob[size:], table.monitor.name, stream) if len(blob) > size else Annotations()
            )
            slot = table.add(stream)
            silence = old_annotations.of_kind("silence")
            result = read_result(table, slot)
            closed = [alarm for alarm in old_annotations.active if alarm is not silence]
            self._runner.notices += [AlarmChange("closed", alarm, stored["now"], result) for alarm in closed]
            row = table.rows[slot]
            row["order"], row["profile"] = old["order"], profiles[old["profile"]]
            # Wherever `start` puts a new stream, this one is somewhere in mid-run.
            row["unsure"], row["silent"] = True, bool(silence)
            self._runner.deadlines.start(slot, old["quiet"])
            if silence or old_annotations.muted_until is not None:
                kept = Annotations((silence,) if silence else (), silence, int(bool(silence)))
                table.annotations[slot] = replace(kept, muted_until=old_annotations.muted_until)


def _dump_annotations(annotations: Annotations) -> bytes:
    standing, last = annotations.active, annotations.last_alarm
    fields = {
        "active": [alarm.as_json(compact=True) for alarm in standing],
        "last_alarm": last and (last.kind if last in standing else last.as_json(compact=True)),
        "alarms": annotations.alarms,
        "first_alarm": annotations.first_alarm,
        "raised_at": annotations.raised_at,
        "muted_until": annotations.muted_until,
        "unknown_symbols": list(annotations.unknown_symbols.items()),
    }
    # orjson is five times as quick, but has no infinity, and refuses text that is not valid Unicode.
    if annotations.muted_until != math.inf:
        with suppress(orjson.JSONEncodeError):
            return orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)
    return json.dumps(fields).encode()


def _load_annotations(blob: bytes, monitor: str, stream: str) -> Annotations:
    def load_alarm(fields: dict[str, Any]) -> Alarm:
        # Format 1 has no ids. The stored alarm messages derive the same ones.
        return Alarm.from_json({"incident": incident_id(monitor, stream, fields["kind"], fields["since"]), **fields})

    stored = json.loads(blob)
    active = {alarm.kind: alarm for alarm in map(load_alarm, stored["active"])}
    gravest_first = tuple(active[kind] for kind in KINDS if kind in active)
    last = stored["last_alarm"]
    last_alarm = last and (active[last] if last in tuple(active) else load_alarm(last))
    symbols = dict(stored.pop("strangers" if "strangers" in stored else "unknown_symbols"))  # the first is format 1's
    annotations = Annotations(gravest_first, last_alarm, stored["alarms"], stored["first_alarm"])
    annotations.muted_until, annotations.unknown_symbols = stored["muted_until"], symbols or annotations.unknown_symbols
    if stored["raised_at"] != annotations.raised_at:
        annotations.rises = stored["raised_at"]
    return annotations
