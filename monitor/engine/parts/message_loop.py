"""The compiled loop over a batch of machines' messages. It stops at whatever is rare, for Python to deal with."""

import math

import numpy as np
from numpy.typing import NDArray

from monitor.engine.codes import DELAYED, SEQUENCED, WAIT_UNKNOWN
from monitor.engine.parts import records
from monitor.engine.parts.bounds import check_readings
from monitor.engine.parts.lateness import note_sendings
from monitor.engine.parts.records import FREE, HELD, NO_LEVEL, NONE
from monitor.filter.jit import inline, kernel
from monitor.filter.native.views import Record, Records
from monitor.model.arrays import Bools, Floats, Ints

# The steps of a message. The loop stops after one that leaves something for Python, and can go on from there.
UNBEGUN, ARRIVED, READ, HEARD, JUDGED, ENDED = range(6)

BACKLOG_SECONDS = 5.0  # after an outage, arrival times say little of when things happened


@kernel
def follow_messages(
    plans: Records,
    rows: NDArray[np.uint8],
    changed: Bools,
    due: Floats,
    slots: Ints,
    messages: Records,
    entries: Records,
    first: int,
    done: int,
) -> tuple[int, int]:
    """Goes on from the step that is `done` of the `first` message. Returns where it stopped, and after which step.

    `slots` is by the batch's streams, with NONE for one that has no row yet.
    """
    plan = plans[0]
    for at in range(first, len(messages)):
        message = messages[at]
        slot = slots[message.stream]
        if done < ARRIVED:
            if message.time > plan.now or math.isnan(plan.now):
                plan.now = message.time
            if slot == NONE or _needs_admitting(plan, records.machine_of(rows[slot]), message, due[slot]):
                return at, ARRIVED
        machine, changed[slot] = records.machine_of(rows[slot]), True
        if done < READ and _read(plan, machine, message, entries):
            return at, READ
        if done < HEARD and _hear(plan, machine, message, entries):
            return at, HEARD
        if done < JUDGED:
            _send(plan, machine, message, at)
            if plan.checks.length and check_readings(plan, machine, message, entries):
                return at, JUDGED
        if message.end or plan.ends:
            return at, ENDED
        if not math.isnan(plan.watched):
            due[slot] = _next_due(plan, machine)
        done = UNBEGUN
    return len(messages), UNBEGUN


@inline
def _needs_admitting(plan: Record, machine: Record, message: Record, due: float) -> bool:
    empty = message.plain == NONE and message.entries.start == message.entries.stop
    absent = machine.presence == FREE or (machine.presence != HELD and not message.unheard)
    crowded = plan.sent_count + plan.most_sent > plan.sent.length
    return bool(empty or absent or crowded or message.time - plan.downtime > due)


@inline
def _read(plan: Record, machine: Record, message: Record, entries: Records) -> bool:
    """Turns values into moves. Returns whether a run begins, the machine is back, or a signal has jumped."""
    by_device = not math.isnan(message.occurred)
    plan.stamp += 1
    plan.clock, plan.watched = message.occurred if by_device else message.time, message.time - plan.downtime
    plan.exact = by_device or (not message.delayed and message.time > plan.resumed + BACKLOG_SECONDS)
    plan.resting, plan.begins, plan.ends, plan.late, plan.move_count = message.resting, False, False, False, 0
    repeated, had_values = False, machine.has_values
    for at in range(message.entries.start, message.entries.stop):
        if entries[at].signal != NONE:
            repeated |= _take_value(plan, machine, entries[at], at, message.initial)
    if not message.initial and (repeated if had_values else message.entries.stop - message.entries.start > 1):
        machine.polled = plan.watched
    if message.plain != NONE:
        _add_move(plan, NONE, NO_LEVEL, NONE, message.plain)
    jumped = False
    for at in range(plan.move_count):
        jumped |= records.moves(plan.moves)[at].symbol == NONE
    is_back = not message.unheard and (machine.silent or not machine.order or machine.epoch != plan.epoch)
    return bool(plan.begins or is_back or (jumped and machine.order))


@inline
def _take_value(plan: Record, machine: Record, entry: Record, at: int, initial: bool) -> bool:
    """Returns whether it is the last value again."""
    signal, value = records.signals(plan.signals)[entry.signal], records.values_in(machine, plan.values)[entry.signal]
    before, level = value.level, entry.level
    if level != NO_LEVEL and signal.levels.stop > signal.levels.start:
        level = _level_of(plan, signal, entry.number, before)
    if value.heard and level == before and (entry.number == value.number or math.isnan(entry.number)):
        return True
    newly_unknown = int(level == NO_LEVEL) - int(value.heard and before == NO_LEVEL)
    value.level, value.number, value.entry, value.heard, machine.has_values = level, entry.number, at, True, True
    if newly_unknown:
        routes, shares = records.symbols(plan.symbols)[signal.other].routes, records.shares_in(machine, plan.shares)
        for route in range(routes.start, routes.stop):
            shares[records.routes(plan.routes)[route].part].unknown += newly_unknown
    if level != before or newly_unknown:
        symbol = NONE
        if not (initial or before == NO_LEVEL or level == NO_LEVEL):
            symbol, signal.changed, signal.left = _symbol_of(plan, signal, level), plan.stamp, before
        _add_move(plan, entry.signal, level, at, symbol)
    return False


@inline
def _level_of(plan: Record, signal: Record, number: float, before: int) -> int:
    """As `Signal.level`."""
    found = NO_LEVEL
    for at in range(signal.levels.start, signal.levels.stop):
        own = records.levels(plan.levels)[at]
        if own.level == before and own.least <= number < own.beyond:
            return before
        if found == NO_LEVEL and number < own.below:
            found = own.level
    return found


@inline
def _symbol_of(plan: Record, signal: Record, level: int) -> int:
    symbols, low, high = records.symbols(plan.symbols), int(signal.symbols.start), int(signal.symbols.stop)
    while low < high:
        middle = (low + high) // 2
        if symbols[middle].level == level:
            return middle
        low, high = (middle + 1, high) if symbols[middle].level < level else (low, middle)
    return int(signal.other)


@inline
def _add_move(plan: Record, signal: int, level: int, entry: int, symbol: int) -> None:
    move = records.moves(plan.moves)[plan.move_count]
    move.signal, move.level, move.entry, move.symbol = signal, level, entry, symbol
    plan.move_count += 1
    if symbol != NONE:
        plan.begins |= records.symbols(plan.symbols)[symbol].begins
        plan.ends |= records.symbols(plan.symbols)[symbol].ends


@inline
def _hear(plan: Record, machine: Record, message: Record, entries: Records) -> bool:
    """Counts the message and its events. Returns whether a part has moved unseen, or has an event that was awaited."""
    eventful = False
    if not message.unheard:
        plan.position += 1
        machine.messages += 1
        if not math.isnan(message.time):
            machine.last_seen, machine.quiet = message.time, plan.watched
        if plan.sendings.length:
            eventful = note_sendings(plan, machine, message, entries)
    for at in range(plan.move_count):
        symbol = records.moves(plan.moves)[at].symbol
        if symbol == NONE:
            continue
        routes = records.symbols(plan.symbols)[symbol].routes
        machine.events += routes.stop > routes.start
        plan.observations += routes.stop > routes.start
        for route in range(routes.start, routes.stop):
            number = records.routes(plan.routes)[route].part
            part, share = records.parts(plan.parts)[number], records.shares_in(machine, plan.shares)[number]
            part.touched = plan.stamp
            eventful |= share.adrift
            if part.awaited and not share.sent and not share.unknown:
                part.woken, eventful = plan.stamp, True
    return eventful


@inline
def _send(plan: Record, machine: Record, message: Record, number: int) -> None:
    """Lists the parts' events. The waits on both sides of a change that may be late are unknown."""
    marks = DELAYED * message.delayed | SEQUENCED * message.numbered
    for at in range(plan.move_count):
        move = records.moves(plan.moves)[at]
        if move.symbol == NONE:
            continue
        routes = records.symbols(plan.symbols)[move.symbol].routes
        for way in range(routes.start, routes.stop):
            route = records.routes(plan.routes)[way]
            share = records.shares_in(machine, plan.shares)[route.part]
            if share.unknown:
                continue  # without the unknown signal's changes, the others would look like a fault
            belated = records.parts(plan.parts)[route.part].belated == plan.stamp
            sent = records.sent(plan.sent)[plan.sent_count]
            sent.marks, sent.events = marks | WAIT_UNKNOWN * (belated or share.late), machine.events
            sent.part, sent.code, sent.message = route.part, route.code, number
            sent.level, sent.entry = move.level, move.entry
            share.late = belated
            share.sent += 1
            plan.sent_count += 1


@inline
def _next_due(plan: Record, machine: Record) -> float:
    due = min(plan.watched + plan.soonest, machine.first_timer)
    for at in range(plan.watches.length):
        due = min(due, records.watches_in(machine, plan.watches)[at].due)
    return float(due)
