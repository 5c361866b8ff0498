"""Carries stored rows over to a monitor whose hypotheses, symbols or profiles may have moved, come or gone.

A row has one copy of every hypothesis's block for each condition of the link, one whole set after the other.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.engine.layout import Layout
from monitor.engine.migration import copy_fields, unreadable
from monitor.engine.replay import restate_row
from monitor.engine.ring import GAP_BIT, read_ring, write_ring
from monitor.engine.row import TRIAL_MARKS
from monitor.engine.table import StreamTable
from monitor.filter.arithmetic import UNIT
from monitor.filter.joint import log_masses
from monitor.filter.native.views import Records
from monitor.filter.operators import EXTRA_SYMBOLS, LEVELS, OTHER
from monitor.model.arrays import Bools, Floats, Ints
from monitor.model.monitor import Monitor

_GONE = -1
_BY_POSITION = (
    "masses",
    "values",
    "previous",
    "onsets",
    "frequencies",
    "skip_test",
    "skips",
    "paces",
    "timer",
    "steps",
)
_BELIEF = ("in_logs", "masses", "values", "previous")


def match_hypotheses(old: Layout, new: Layout) -> Ints:
    """Each new hypothesis's old position, or -1. A renamed one is known by its model, and an edited one is new."""
    found = np.full(len(new.hypotheses), _GONE)
    for same_name in (True, False) if old.mode == new.mode else ():
        for at, ours in enumerate(new.hypotheses):
            for was, theirs in enumerate(old.hypotheses):
                alike = (ours.fingerprint, ours.fault) == (theirs.fingerprint, theirs.fault)
                if alike and found[at] == _GONE and was not in found and (ours.name == theirs.name or not same_name):
                    found[at] = was
    return found


def can_carry(old: Layout, monitor: Monitor) -> bool:
    """A newcomer is weighed against the healthy hypotheses, so one of those must remain."""
    return bool(_references(monitor, match_hypotheses(old, Layout.of(monitor))).size)


def profile_choices(table: StreamTable, old_profiles: Sequence[str]) -> Ints:
    """What each stored value of `profile` becomes. The choice of a profile that is gone is withdrawn."""
    return np.concatenate([[0], 1 + _positions(old_profiles, table.profiles)])


class Carrier:
    """For a layout that `can_carry`. `swap_rates` are the stored ones, by profile."""

    def __init__(self, old: Layout, swap_rates: Mapping[str, float], table: StreamTable) -> None:
        self.old, self._swap_rates, self._table = old, swap_rates, table
        self._new = new = Layout.of(table.monitor)
        self._sources = match_hypotheses(old, new)
        self._references = _references(table.monitor, self._sources)
        self._targets = _positions(range(len(old.hypotheses)), self._sources.tolist())
        self._same_hypotheses = min(self._sources.min(), self._targets.min()) != _GONE
        starts = np.cumsum([0, *old.sizes])
        states = []
        for ours, source in zip(new.hypotheses, self._sources.tolist(), strict=True):
            if source == _GONE:
                states.append(np.full(ours.size, _GONE))
            else:
                named = _positions(ours.states, old.hypotheses[source].states)
                states.append(starts[source] + np.concatenate([named, np.arange(len(named), ours.size)]))
        self._states = np.concatenate(states)
        extras = len(new.alphabet) + np.arange(EXTRA_SYMBOLS)
        self._symbols = np.concatenate([_positions(old.alphabet, new.alphabet, extras[OTHER]), extras])

    def survivors(self, old: Records) -> Bools:
        """A stream must start afresh if its likeliest hypothesis is gone, or the one that its alarm names."""
        gone = self._targets == _GONE
        if not gone.any():
            return np.ones(len(old), np.bool_)
        logs = np.logaddexp.reduce(self._by_link(log_masses(old["masses"]), len(gone)), axis=1)
        blamed = old["faulty"] & (old["suspect"] >= 0) & gone[np.maximum(old["suspect"], 0)]
        led = logs[:, gone].max(axis=1) > logs[:, ~gone].max(axis=1)
        return np.asarray(~(blamed | led) | (old["events"] == 0))

    def carry(self, old: Records) -> NDArray[np.uint8]:
        table = self._table
        data = np.tile(table.fresh, (len(old), 1))
        rows = table.as_rows(data)
        copy_fields(old, rows, but=_BY_POSITION)
        self._carry_belief(old, data)
        if not self._same_hypotheses:
            for name in _BELIEF:
                rows[name][rows["events"] == 0] = table.as_rows(table.fresh)[name]
        named = np.maximum(old["suspect"], 0)
        rows["suspect"] = np.where(old["suspect"] < 0, old["suspect"], np.maximum(self._targets[named], 0))
        onsets = self._by_link(old["onsets"], len(self._targets))[:, :, self._sources_or_reference()]
        links = rows["onsets"].shape[1] // len(self._sources)
        copy_fields(onsets[:, np.arange(links) % onsets.shape[1]].reshape(len(old), -1), rows["onsets"])
        for name in ("frequencies", "skips"):
            if name in old.dtype.names and old[name].size and rows[name].size:
                symbols = _positions(self._new.alphabet, self.old.alphabet)
                copy_fields(old[name][:, symbols], rows[name])
                rows[name][:, symbols == _GONE] = 0
        self._carry_latest(old, rows)
        self._renumber(old, rows)
        return data

    def _carry_latest(self, old: Records, rows: Records) -> None:
        """What is kept of the latest few events names symbols and states by their positions."""
        symbols = np.append(_positions(self.old.alphabet, self._new.alphabet), _GONE)
        rows["last_symbol"] = symbols[rows["last_symbol"]]
        if not ("skip_test" in old.dtype.names and old["skip_test"].size and rows["skip_test"].size):
            return
        test = rows["skip_test"]
        copy_fields(old["skip_test"], test)
        test["skipping"] &= rows["skips"]["score"].any(axis=1)[:, None]
        states = np.append(0, 1 + _positions(range(sum(self.old.sizes)), self._states.tolist()))
        for name in ("state", "earlier_state", "misplaced_in"):
            test[name] = states[test[name]]
        test["symbol"] = self._symbols[test["symbol"]]
        extra = symbols[test["extra"]]
        for name in ("adding", "extra_score", "extras", "extras_since"):
            test[name][extra == _GONE] = 0
        test["extra"] = np.maximum(extra, 0)
        if self.old.alphabet != self._new.alphabet:
            marks = np.append(0, np.where(symbols == _GONE, 0, 1 + symbols % TRIAL_MARKS))
            unambiguous = len(self.old.alphabet) <= TRIAL_MARKS
            test["trials"] = np.sign(test["trials"]) * marks[np.abs(test["trials"])] if unambiguous else 0

    def _sources_or_reference(self) -> Ints:
        return np.where(self._sources == _GONE, self._sources[self._references[0]], self._sources)

    @staticmethod
    def _by_link(section: Any, length: int) -> Any:
        return section.reshape(len(section), -1, length)

    def _carry_belief(self, old: Records, data: NDArray[np.uint8]) -> None:
        rows, size = self._table.as_rows(data), sum(self.old.sizes)
        links = old["masses"].shape[1] // len(self._targets)
        if old["values"].shape[1] != links * size:
            raise unreadable(f"the field 'values' was stored with {old['values'].shape[1]} values, not {links * size}")
        nothing = np.where(old["in_logs"], -math.inf, 0.0)[:, None, None]
        rows["previous"] = nothing[:, 0]  # in case swaps are new
        vectors = {
            name: np.where(self._states == _GONE, nothing, self._by_link(old[name], size)[:, :, self._states])
            for name in ("values", "previous")
            if name in old.dtype.names and old[name].size and rows[name].size
        }
        masses = self._by_link(old["masses"], len(self._targets))[:, :, self._sources_or_reference()]
        new = self._sources == _GONE
        masses["mass"][:, :, new] = masses["exponent"][:, :, new] = 0.0
        # A live fault needs no share to begin with: it enters by its onset, and the others' posteriors stay exact.
        seeded = np.flatnonzero(new & (self._table.monitor.onsets == 0)).tolist()
        reweighed = bool(seeded) or rows["masses"].shape[1] != links * len(new)
        if reweighed:
            masses, vectors = self._reweigh(masses, vectors, old["in_logs"], seeded)
            rows["in_logs"], rows["previous"] = True, -math.inf
        copy_fields(masses.reshape(len(old), -1), rows["masses"])
        for name, vector in vectors.items():
            rows[name] = vector.reshape(len(old), -1)
        for row in data if reweighed else ():
            restate_row(self._table.joint.records, row, False)

    def _reweigh(
        self, masses: Records, vectors: dict[str, Floats], in_logs: Bools, seeded: list[int]
    ) -> tuple[Records, dict[str, Floats]]:
        """In logarithms, with the newcomers given their share, and as many conditions of the link as there are now."""
        with np.errstate(divide="ignore", invalid="ignore"):
            vectors = {name: np.where(in_logs[:, None, None], v, np.log2(v / UNIT)) for name, v in vectors.items()}
            logs, scales = np.log2(masses["mass"] / UNIT) + masses["exponent"], masses["scale"].copy()
            for h in seeded:
                self._seed(h, logs, scales, vectors["values"])
            shares = self._link_shares()
            if len(shares) != logs.shape[1]:
                logs, scales = _redistributed(logs, shares), scales[:, :1]
                vectors = {name: _redistributed(vector, shares) for name, vector in vectors.items()}
        reweighed = np.zeros(logs.shape, masses.dtype)
        reweighed["scale"], reweighed["exponent"] = scales, np.where(logs > -math.inf, np.ceil(logs), 0.0)
        reweighed["mass"] = UNIT * np.exp2(logs - reweighed["exponent"])
        return reweighed, vectors

    def _seed(self, h: int, logs: Floats, scales: Floats, values: Floats) -> None:
        """As if it had explained the past as well as the healthy hypotheses did, and could be in any state."""
        monitor, references = self._table.monitor, self._references
        priors = monitor.priors[references]
        if monitor.live:
            logs[..., h] = np.logaddexp2.reduce(logs[..., references], -1) + np.log2(monitor.priors[h] / priors.sum())
        else:
            weighed = logs[..., references] + scales[..., references] + np.log2(priors / priors.sum())
            likelihood = np.logaddexp2.reduce(weighed, -1)
            scales[..., h] = np.where(likelihood > -math.inf, np.floor(likelihood), 0.0)
            logs[..., h] = likelihood - scales[..., h]
        start, own = sum(self._new.sizes[:h]), self._new.hypotheses[h]
        values[..., start : start + len(own.states)] = logs[..., h, None] - math.log2(len(own.states))

    def _link_shares(self) -> Floats:
        """As a new stream has them, in log2."""
        fresh = log_masses(self._table.as_rows(self._table.fresh)["masses"]).reshape(-1, len(self._sources))
        shares = np.logaddexp.reduce(fresh, axis=1)
        return np.asarray((shares - np.logaddexp.reduce(shares)) / math.log(2))

    def _renumber(self, stored: Records, rows: Records) -> None:
        """A stage numbers a profile, an input and a symbol by their positions."""
        table, old, new = self._table, self.old, self._new
        same_sensor = list(self._swap_rates.items()) == list(swap_rates(table.monitor).items())
        if same_sensor and (old.alphabet, old.inputs) == (new.alphabet, new.inputs):
            return
        profiles = _positions(list(self._swap_rates), table.profiles, 0)
        inputs = np.array([0, *1 + _positions(old.inputs, new.inputs, len(new.inputs)), len(new.inputs) + 1])
        symbols = self._symbols

        def renumber_rates(rates: Ints) -> Ints:
            return np.asarray(profiles[rates // LEVELS] * LEVELS + rates % LEVELS)

        def renumber(stages: Ints) -> Ints:
            conditions, symbol = np.divmod(stages & ~GAP_BIT, len(symbols))
            rates, given = np.divmod(conditions, len(inputs))
            conditions = renumber_rates(rates) * (len(new.inputs) + 2) + inputs[given]
            return np.asarray(conditions * (len(new.alphabet) + EXTRA_SYMBOLS) + symbols[symbol] | stages & GAP_BIT)

        write_ring(rows, renumber(read_ring(stored)))
        rows["onsets"]["stage"] = renumber(rows["onsets"]["stage"])
        rows["novelty"]["rates"] = renumber_rates(rows["novelty"]["rates"])
        rows["profile"] = profile_choices(table, list(self._swap_rates))[rows["profile"]]
        pending = rows["pending"] != 0
        if self._swap_rates == swap_rates(table.monitor):
            rows["pending"][pending] = 1 + renumber(rows["pending"][pending] - 1)
        else:  # a swap in progress was weighed by the old rates
            rows["unsure"] |= pending
            rows["pending"] = 0


def swap_rates(monitor: Monitor) -> dict[str, float]:
    return {name: rates.transposition for name, rates in monitor.sensor.named.items()}


def _references(monitor: Monitor, sources: Ints) -> Ints:
    """The hypotheses that remain and are healthy, or all that remain in a monitor that has no healthy one."""
    return np.flatnonzero((sources != _GONE) & (monitor.priors > 0) & (~monitor.faults | monitor.faults.all()))


def _redistributed(logs: Floats, shares: Floats) -> Floats:
    return np.asarray(np.logaddexp2.reduce(logs, axis=1, keepdims=True) + shares[:, None])


def _positions(names: Sequence[Any], among: Sequence[Any], missing: int = _GONE) -> Ints:
    position = {name: at for at, name in enumerate(among)}
    return np.array([position.get(name, missing) for name in names], np.int64)
