"""Says why an alarm rose: its kind's own reason, and what every kind tells of the stream at that moment."""

from monitor.engine.alarm_kinds import KINDS
from monitor.engine.deadlines import Deadlines
from monitor.engine.rise import RingReader, Rise, Rises
from monitor.engine.row import known
from monitor.engine.table import StreamTable
from monitor.engine.timing.reasons import timing_onset
from monitor.model.results import AlarmKind, Explanation, Observation


class Explainer:
    def __init__(self, table: StreamTable, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self.reader = RingReader(table)

    def recent(self, slot: int) -> tuple[Observation, ...]:
        rise = Rises(self.reader, {slot: None}).rise(0)
        return tuple(map(rise.observation, range(len(rise.symbols))))

    def explain(self, rise: Rise, kind: AlarmKind) -> Explanation:
        rules = KINDS[kind]
        reason = rules.reason(rise, self._deadlines)
        began, began_time = _onset(rise, kind)
        if not rules.of_events or (at := rise.most_surprising()) is None:
            return Explanation(reason, rise.states, began_time, began, *rise.recent)
        surprise = rise.observation(at), rise.replay.probability(at), rise.replay.expected(at, rise.monitor.alphabet)
        return Explanation(reason, rise.states, began_time, began, *rise.recent, *surprise)


def _onset(rise: Rise, kind: AlarmKind) -> tuple[Observation | None, float | None]:
    if kind == "timing":
        return timing_onset(rise)
    if kind == "fault" and (onset := rise.onset()):
        return onset, known(rise.row["onsets"][rise.row["suspect"]]["time"])
    received = known(rise.last_seen) if kind == "silence" else rise.time
    occurred = known(rise.last_occurred)
    latest = rise.observation(len(rise.symbols) - 1) if rise.symbols else None
    return latest, received if occurred is None else occurred
