"""What the connection has brought and the pipeline has yet to see, in order of arrival. Times are Unix seconds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from monitor.model.messages import Message

MOST_MESSAGES = 10_000
MOST_BYTES = 4 << 20
STALL_SECONDS = 2.0  # pings are answered several times as often


class Connected(NamedTuple):
    time: float
    connection: int  # its serial number
    session_present: bool
    version: str = "5"
    numbers_dropped: bool = False  # the broker drops its newest messages, and they use up packet ids


class Subscribing(NamedTuple):
    """From here on, a message with the retain flag may be the broker's replay of an old one."""

    time: float
    filters: Sequence[str] = ()  # all that the session is to have


class Delivery(NamedTuple):
    time: float
    messages: list[Message]
    held_up: bool = False  # we or the broker had just stood still, so they may be older than they seem


class PingAnswer(NamedTuple):
    """The broker has dealt with all that we sent before the ping."""

    time: float
    asked: float
    confirmed: int  # the ledger's position up to which the broker has our acknowledgements
    unacknowledged: int  # messages that it then had in flight to us
    slow: bool = False  # the answer took longer than is usual, as it does behind a queue


class Stalled(NamedTuple):
    """We were slow to acknowledge, so whatever comes next may have waited in the broker's queue."""

    time: float


class Unread(NamedTuple):
    """We were slow to read, so the broker may have dropped QoS 0 messages. A ping goes out now.

    Its answer queues up behind all that the broker kept, and so marks the place.
    """

    time: float


Arrival: TypeAlias = Connected | Subscribing | Delivery | PingAnswer | Stalled | Unread


class Receipt(NamedTuple):
    """What to acknowledge once it is committed."""

    connection: int
    packet_ids: list[int]
    position: int  # in the ledger, just past the last of them


class Inbox:
    """Brokers may overrun the window and QoS 0 has none, so the connection stops reading while this is full."""

    def __init__(self, on_arrival: Callable[[], None]) -> None:
        self._on_arrival = on_arrival
        self._arrivals: list[Arrival] = []
        self._bytes = 0
        self.messages = 0

    @property
    def full(self) -> bool:
        return self.messages >= MOST_MESSAGES or self._bytes >= MOST_BYTES

    def put(self, arrival: Arrival) -> None:
        if isinstance(arrival, Delivery):
            self.messages += len(arrival.messages)
            self._bytes += sum([len(message[0]) + len(message[1]) for message in arrival.messages])
        elif isinstance(arrival, PingAnswer) and self._arrivals and isinstance(self._arrivals[-1], PingAnswer):
            self._arrivals.pop()
        self._arrivals.append(arrival)
        self._on_arrival()

    def take(self) -> list[Arrival]:
        arrivals, self._arrivals = self._arrivals, []
        self.messages = self._bytes = 0
        return arrivals
