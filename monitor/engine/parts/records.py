"""What the compiled loop over a machine's messages reads and writes. Unknown times are nan."""

from typing import Any

import numpy as np

from monitor.engine.timing.missed_polls import POLLING
from monitor.filter.native.views import EXTENT, array_viewer, record_viewer, section_viewer

NO_LEVEL = NONE = -1
FREE, RESTING, HELD = range(3)

_INT, _FLOAT, _BOOL, _SMALL = np.int64, np.float64, np.bool_, np.int32


def _record(*fields: tuple[str, Any]) -> np.dtype[Any]:
    return np.dtype(list(fields), align=True)


def _all(kind: Any, *names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names]


SPAN = _record(("start", _SMALL), ("stop", _SMALL))  # of another table's rows

# A machine's row is this head, and then its sections.
MACHINE = _record(
    ("quiet", _FLOAT),  # when its silence began, on the watched clock
    ("polled", _FLOAT),  # when it last sent a value that had not changed, on the same clock
    ("last_seen", _FLOAT),
    ("first_timer", _FLOAT),  # of those that are not in the row
    ("order", _INT),  # of first appearance; 0 while no run is open
    *_all(_INT, "events", "messages"),  # of the run
    ("epoch", _INT),  # the engine's count of interruptions when it last spoke
    ("presence", np.int8),  # FREE, RESTING or HELD
    ("silent", _BOOL),
    ("has_values", _BOOL),
    ("doubting", _BOOL),  # an alarm awaits word of some signal
)
# By signal.
VALUE = _record(
    ("level", _INT),  # a hash of its name; NO_LEVEL while the value is unknown
    ("number", _FLOAT),
    ("entry", _SMALL),  # of the batch under way, if the value came in that
    ("heard", _BOOL),
)
# By signal, where the time of a change matters. `POLLING` explains the rest of the fields.
SENDING = _record(
    ("heard", _FLOAT),
    ("changed", _FLOAT),
    ("level", _INT),
    ("successors", _INT),  # four bits a level: where it last went from there
    *POLLING,
    ("changes", _SMALL),  # since it last came unchanged
    ("repeats", np.float32),  # the share of its recent messages in which it had not changed
    ("longest", np.float32),  # of its recent stays
    ("reports", _INT),
    ("timed", _BOOL),  # whether `heard` can be trusted
    ("missed", _BOOL),  # messages have gone missing since
    ("numbered", _BOOL),  # its last message was
    ("as_before", _BOOL),  # its last message was a change, and no other than it last made from that level
)
# By modelled part.
SHARE = _record(
    ("sent", _INT),  # events of this run
    ("unknown", _SMALL),  # how many of its signals are, for now
    ("late", _BOOL),  # its last change may have been seen late
    ("adrift", _BOOL),  # it has moved unseen since its last event
)
# For each thing that a range goes by: when that began, on the machine's clock, and whether that was seen.
CLOCK = _record(("start", _FLOAT), ("seen", _BOOL))
# By check.
WATCH = _record(
    ("due", _FLOAT),  # when to judge it again, on the watched clock
    ("clock", _FLOAT),  # the same moment on the machine's
    ("stale", _BOOL),  # the reading is older than the state
    ("straying", _BOOL),  # it is, or lately was, outside its range
)
SECTIONS = {"values": VALUE, "sendings": SENDING, "shares": SHARE, "clocks": CLOCK, "watches": WATCH}

# The tables that describe the monitor. A field that holds a stamp is true of the message that has that stamp.
SIGNAL = _record(
    *_all(SPAN, "levels", "symbols", "checks"),
    ("other", _SMALL),  # the symbol of any level that no model has, which goes to all of its parts
    *_all(_SMALL, "sending", "clock"),  # or NONE
    ("changed", _INT),  # a stamp
    ("left", _INT),  # the level that it then left
)
LEVEL = _record(("level", _INT), *_all(_FLOAT, "below", "least", "beyond"))  # its threshold, and its hysteresis
SYMBOL = _record(("level", _INT), ("routes", SPAN), *_all(_BOOL, "begins", "ends"))  # a signal's are sorted by level
ROUTE = _record(("part", _SMALL), ("code", _SMALL))  # the symbol's in that part, or NONE
PART = _record(
    ("clock", _SMALL),
    ("timed", _BOOL),
    ("awaited", _BOOL),  # it has a limit on silence
    # Stamps: it has an event, its first event, a change that may be late, and one that was never heard.
    *_all(_INT, "touched", "woken", "belated", "unseen"),
)
CHECK = _record(("signal", _SMALL), ("ranges", SPAN), ("grace", _FLOAT), ("by_state", _BOOL), ("queued", _INT))
RANGE = _record(
    *_all(SPAN, "conditions", "bands"),
    *_all(_FLOAT, "after", "every", "low", "high"),
    ("stays", _INT),  # or NO_LEVEL
    ("state", _SMALL),
    ("working", _BOOL),
)
CONDITION = _record(("level", _INT), ("signal", _SMALL), ("clock", _SMALL))  # with no signal it only has a clock
BAND = _record(("low", _FLOAT), ("high", _FLOAT))

# A batch.
MESSAGE = _record(
    *_all(_FLOAT, "time", "occurred"),
    *_all(_SMALL, "stream", "symbol", "value", "event"),  # indices into the batch's lists, or NONE
    ("entries", SPAN),
    ("plain", _SMALL),  # its symbol's row in the monitor's table
    *_all(_BOOL, "end", "delayed", "numbered", "initial", "unheard"),
    ("stated", _BOOL),  # it has an input, a profile or a loss
    ("resting", _BOOL),  # it is outside working hours
)
ENTRY = _record(("level", _INT), ("number", _FLOAT), ("signal", _SMALL))  # one value, of a signal in use or of NONE

# What the loop finds.
MOVE = _record(("level", _INT), *_all(_SMALL, "signal", "entry", "symbol"))  # with no symbol, nobody saw it happen
QUEUED = _record(("check", _SMALL), ("reported", _BOOL))
SENT = _record(
    *_all(_INT, "marks", "events", "level"),  # the marks of its code, and the machine's count
    *_all(_SMALL, "part", "code", "message", "entry"),
)

TABLES = {
    "signals": SIGNAL,
    "levels": LEVEL,
    "symbols": SYMBOL,
    "routes": ROUTE,
    "parts": PART,
    "checks": CHECK,
    "ranges": RANGE,
    "conditions": CONDITION,
    "bands": BAND,
    "by_clock": SPAN,
    "links": np.dtype(_SMALL),
    "moves": MOVE,
    "queue": QUEUED,
    "sent": SENT,
}
PLAN = _record(
    *_all(EXTENT, *SECTIONS, *TABLES),
    *_all(_FLOAT, "now", "downtime", "resumed"),
    ("soonest", _FLOAT),  # that a deadline can come after a message
    *_all(_INT, "epoch", "position", "observations"),
    *_all(_INT, "move_count", "queue_count", "sent_count", "most_sent"),  # the last: by one message
    # The message under way, or the moment at which a check's timer is due.
    ("stamp", _INT),
    *_all(_FLOAT, "clock", "watched"),
    *_all(_BOOL, "exact", "resting", "begins", "ends", "late"),
    # The state of the part whose reading is tested, and how it broke a range.
    ("state", _INT),
    *_all(_FLOAT, "low", "high", "elapsed"),
)

machine_of = record_viewer(MACHINE)
values_in, sendings_in, shares_in, clocks_in, watches_in = map(section_viewer, SECTIONS.values())
signals, levels, symbols, routes, parts, checks, ranges, conditions, bands, spans, links, moves, queue, sent = map(
    array_viewer, TABLES.values()
)
