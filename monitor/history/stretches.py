"""Stored inputs sorted out by stream, in the order in which an engine took them."""

from collections import defaultdict
from collections.abc import Iterable

from monitor.engine.ordering import Orderer, mark_held
from monitor.model.events import Event, Gap
from monitor.model.inputs import GapsAhead, Input, PossibleGap, Reset, Resume, Retire, TimePasses, one_by_one
from monitor.model.monitor import Ordering


class StreamEvents:
    """A stream's events, without their sequence numbers."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.gaps: set[int] = set()  # the positions before which some may be missing
        self.since_reset = 0  # the position of the first since it was last reset or retired
        self.outages = 0  # how many had been when it last spoke


def by_stream(inputs: Iterable[Input], ordering: Ordering, *, flush: bool) -> dict[str, StreamEvents]:
    """Without `flush`, events that still await an earlier one are left out."""
    streams: defaultdict[str, StreamEvents] = defaultdict(StreamEvents)
    orderer, outages, resumed = Orderer(ordering), 0, None

    def take(released: Iterable[Event | Gap]) -> None:
        for item in released:
            own = streams[item.stream]
            if isinstance(item, Gap):
                own.gaps.add(len(own.events))
            elif item.symbol is not None or item.values or item.end:
                if item.sequence is not None:
                    item = item._replace(sequence=None, counter=None, digest=None, restart=False, part=0)
                elif own.outages != outages and own.events:
                    own.gaps.add(len(own.events))
                own.outages = outages
                own.events.append(item._replace(delayed=True) if item.time == resumed else item)

    for item in one_by_one(inputs):
        match item:
            case Event():
                take([item] if item.sequence is None else mark_held(orderer.push(item, item.time), item))
            case TimePasses(now):
                take(mark_held(orderer.advance(now)))
            case Resume(now):
                orderer.resume(now)
                resumed = now
            case PossibleGap(True, None) | GapsAhead():
                outages += 1
            case PossibleGap(True, str(stream)):
                take([Gap(stream, None)])
            case Reset(stream) | Retire(stream):
                take([Gap(stream, None)])
                streams[stream].since_reset = len(streams[stream].events)
    if flush:
        take(mark_held(orderer.flush()))
    return {stream: own for stream, own in streams.items() if own.events}
