"""The link of a monitor whose runs are each too short to show it. It belongs to the monitor, and outlives them.

While it is lossy, every event without a number is filtered as if it had stated that loss. The link changes only at
points that the order of events fixes, so no result depends on how they are cut into batches.
"""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from monitor.engine.codes import LEVEL_FIELD, LEVEL_SHIFT, SEQUENCED
from monitor.engine.loss_evidence import LossEvidence
from monitor.engine.ring import RECENT, read_ring
from monitor.engine.rise import RingReader
from monitor.engine.table import StreamTable
from monitor.engine.totals import LOSSY_LEVEL, TotalsJudge, behind_loss
from monitor.filter.native.views import Record, Records
from monitor.model.arrays import Bools
from monitor.model.defaults import RUN_LOSS
from monitor.model.monitor import Novelty

_LOOK_AFTER, _LOOK_SOON = 128, 4  # runs; besides, it looks whenever an alarm changes
_FIRST_LOSSES = 32  # of a spell, during which it looks soon
_MOST_JOINED = 4
_SAMPLED_RUNS, _MARGIN = 2000, 0.25


class RunLink(TotalsJudge):
    def __init__(self, table: StreamTable, settings: Novelty) -> None:
        super().__init__(table, settings)
        self._table, self._settings = table, settings
        self._steps = [table.monitor.alphabet[code] for code in self._codes]
        usual = np.exp(self._log_shares) @ self._known
        self._shares = dict(zip(self._steps, (usual / usual.sum()).tolist(), strict=True))
        self._markers = table.monitor.runs.begin_on | table.monitor.runs.end_on  # losing one joins two runs
        self._lacking = lru_cache(4096)(self._find_lacking)
        self._evidence = LossEvidence()
        self.lossy = False
        self.next_look = _LOOK_SOON  # in so many runs
        self.runs_behind_loss = 0  # since the engine was made

    def marked(self, codes: Any) -> Any:
        """One code or many, as the loop is to see them."""
        if not self.lossy:
            return codes
        unstated = (codes >= 0) & (codes & (SEQUENCED | LEVEL_FIELD << LEVEL_SHIFT) == 0)
        return codes | unstated * (LOSSY_LEVEL << LEVEL_SHIFT)

    def ending(self, slot: int, code: int) -> int:
        """For the end that a deadline gives, which goes by what the run itself has met."""
        return code | LOSSY_LEVEL << LEVEL_SHIFT if behind_loss(self._table.rows[slot : slot + 1])[0] else code

    def look(self) -> bool:
        """Returns whether the link has changed."""
        was_lossy, self.lossy = self.lossy, self._evidence.shows_loss(self._shares)
        self.next_look = _LOOK_SOON if 0 < self._evidence.single < _FIRST_LOSSES and not self.lossy else _LOOK_AFTER
        return self.lossy != was_lossy

    def judge(self, rows: Records, *, in_turn: bool = True) -> None:
        """Runs that a deadline ended are not `in_turn` with other streams' events, and so are no evidence."""
        lossy, counts = behind_loss(rows), self.counts(rows)
        surprises = self.surprises(rows, counts)
        self.runs_behind_loss += int(lossy.sum())
        for at in np.flatnonzero(lossy & (surprises > 0)).tolist():
            for runs in range(2, _MOST_JOINED) if self._markers and surprises[at] > self._threshold else ():
                surprises[at] = min(surprises[at], self._surprise(counts[at], LOSSY_LEVEL, 0.0, runs))
            surprises[at] = max(surprises[at] - self._allowance, 0.0)
        if in_turn:
            self.next_look -= len(rows)
            for at in self._note(rows, counts, lossy):
                surprises[at] = self._surprise(counts[at], 0, 0.0, 1)
        self.flag(rows, surprises)

    def excuse_joining(self, slot: int) -> None:
        """Takes back a surprise that has just been flagged, if a lost marker between two runs explains it."""
        rows, noted = self._table.rows[slot : slot + 1], self._table.annotations.get(slot)
        row, own, limit = rows[0], rows[0]["novelty"][0], self._settings.surprise
        if not (self._markers and row["novel"] and behind_loss(rows)[0]) or (noted and noted.of_kind("novelty")):
            return
        too_many = self.unpacked(self.counts(rows)[0]).sum() > _MOST_JOINED * self._known.sum(axis=1).max()
        if too_many or own["peak_drift"] > self._settings.drift or not self._markers.isdisjoint(self._evidence.skipped):
            return
        if self._joining_surprise(row) <= limit:
            # From here on it is as after a gap: the model finds its place again, and the totals say nothing.
            row["novel"], own["held"], own["gapped"], own["peak_surprise"] = False, 0, True, limit

    def as_json(self) -> dict[str, Any]:
        return {"lossy": self.lossy, "next_look": self.next_look, "evidence": self._evidence.as_json()}

    def restore(self, stored: dict[str, Any]) -> None:
        self.lossy, self.next_look = stored["lossy"], stored["next_look"]
        self._evidence = LossEvidence.from_json(stored["evidence"], self._steps)

    def _joining_surprise(self, row: Record) -> float:
        """Of a run ending before the last event, and of the next one beginning with it."""
        count = int(row["events"])
        first = max(count - RECENT, 0)
        stages = read_ring(row)[np.arange(first, count) % RECENT]
        ending, opening = self._reader.replay(first + 1, stages).chances[-1, -1], self._reader.replay(1, stages[-1:])
        return -math.log(ending) - opening.logs.item(0) * math.log(2) if ending > 0 else math.inf

    def _note(self, rows: Records, counts: list[bytes], lossy: Bools) -> list[int]:
        """Returns the runs behind loss that lack a step which the machine is skipping, and so are not excused."""
        evidence, novelty, blamed = self._evidence, rows["novelty"][:, 0], []
        stated = (novelty["gapped"] | (novelty["rates"] != 0)) & ~lossy
        for at in np.flatnonzero(~(stated | novelty["uncounted"] | (rows["missing"] > 0))).tolist():
            for lacking in self._lacking(counts[at]):
                evidence.note(lacking, self._shares)
                if evidence.skipped and lossy[at] and not lacking.keys().isdisjoint(evidence.skipped):
                    blamed.append(at)
        return blamed

    def _find_lacking(self, counts: bytes) -> list[dict[str, int]]:
        """For the run, or each of two that a lost marker joined. Nothing if loss is no likely story."""
        for runs in (1, 2) if self._markers else (1,):
            short = runs * self._known - self.unpacked(counts)
            lacks = np.where((short >= 0).all(axis=1), short.sum(axis=1), math.inf)
            kind = int(np.lexsort((-self._log_shares, lacks))[0])
            if lacks[kind] <= runs * max(self._known[kind].sum() / 2, 2):
                lacking = {step: int(n) for step, n in zip(self._steps, short[kind].tolist(), strict=True) if n}
                if runs == 1:
                    return [lacking]
                markers = {step: lacking.pop(step) for step in sorted(self._markers & lacking.keys())}
                return [markers, lacking] if markers else []
        return []

    @cached_property
    def _reader(self) -> RingReader:
        return RingReader(self._table)

    @cached_property
    def _allowance(self) -> float:
        """The threshold was set where runs have a few totals, and loss makes many. This much keeps them below it."""
        random = np.random.default_rng(0)
        sent = random.choice(self._known, _SAMPLED_RUNS, p=np.exp(self._log_shares))
        seen = self.packed(random.binomial(sent.astype(np.int64), 1 - RUN_LOSS))
        surprises = [self._surprise(counts, LOSSY_LEVEL, 0.0, 1) for counts in seen]
        return max(float(np.quantile(surprises, 0.999)) + _MARGIN - self._threshold, 0.0)
