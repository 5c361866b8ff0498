"""What a gap, or a symbol that no model has, does to a row before the event loop goes on."""

from monitor.engine.codes import NO_REPEAT, REPEAT
from monitor.engine.event_loop import UNPREPARED
from monitor.engine.replay import restate_row
from monitor.engine.table import StreamTable
from monitor.filter.operators import ANY
from monitor.model.events import Gap

# A counted gap is bridged exactly up to a length that takes some milliseconds, within these limits.
_LONGEST_GAP, _ALWAYS_BRIDGED = 10_000, 100
_GAP_WORK = 100_000_000


class RareEventHandler:
    def __init__(self, table: StreamTable) -> None:
        self._table = table
        work = sum(
            h.model.size**2 if dense else 100 * len(h.model.steps.source)
            for h, dense in zip(table.monitor.hypotheses, table.cache.dense, strict=True)
        )
        self._longest_gap = min(max(_GAP_WORK // work, _ALWAYS_BRIDGED), _LONGEST_GAP)

    def note_unknown_symbol(self, slot: int, symbol: str) -> int:
        """Returns the mark for its code that says whether it is a repeat."""
        table = self._table
        annotations, events = table.annotate(slot), table.rows["events"].item(slot)
        if table.monitor.suppress_repeats and annotations.unknown_symbols.get(events) == symbol:
            return REPEAT
        annotations.add_unknown_symbol(events + 1, symbol, set(table.rows["onsets"][slot]["number"].tolist()))
        return NO_REPEAT

    def forget_state(self, slot: int) -> None:
        restate_row(self._table.joint.records, self._table.data[slot], True)
        row = self._table.rows[slot]
        row["unsure"], row["after_gap"] = False, True
        self.doubt_counts(slot)

    def doubt_counts(self, slot: int) -> None:
        """Whole cycles may be missing, which shows only in a run's totals and in the next wait."""
        rows = self._table.rows
        rows["novelty"]["uncounted"][slot] = rows["timer"]["interrupted"][slot] = True

    def prepare_gap(self, slot: int, gap: Gap, code: int) -> int:
        """Returns the code that bridges it, or UNPREPARED if there is no more to do."""
        table = self._table
        row = table.rows[slot]
        if gap.missing is not None:
            # A counter can jump by anything up to 2^64.
            own = round(min(gap.missing * gap.share, 2**40))
            row["missing"] = min(int(row["missing"]) + own, 2**62)
            row["skipped"] = (int(row["skipped"]) + own) % (len(table.monitor.sensor.schedule) or 1)
        if gap.missing is None or gap.missing > self._longest_gap:
            self.forget_state(slot)
        elif gap.share > 0:
            table.context["gap_length"], table.context["gap_share"] = gap.missing, gap.share
            return code | len(table.monitor.alphabet) + ANY
        return UNPREPARED
