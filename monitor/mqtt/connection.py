"""One MQTT connection, whichever library speaks the protocol. Everything here runs on the event loop."""

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from monitor.config.settings.service import MqttSettings
from monitor.model.messages import Command, Message, Publication

WINDOW = 1000  # the Receive Maximum that we ask for: a commit covers many messages only if many may be in flight
SMALLEST_WINDOW = 10  # with fewer messages than this in flight, a broker is holding none back, except after an outage
LAST_PACKET_ID = 65535
FIRST_FAILURE_CODE = 128
WILL_REFUSALS = (154, 155)  # the reason codes "retain not supported" and "QoS not supported"
# Past its `message_size_limit`, Mosquitto puts this code in a PUBACK. MQTT forbids that, so our libraries balk.
TOO_LARGE_CODE, TOO_LARGE = 149, "Packet too large"


class Publishing(NamedTuple):
    """How we publish, the last will included."""

    retain: bool = True
    qos: int = 1


@dataclass(frozen=True)
class ConnectOptions:
    settings: MqttSettings
    directory: Path
    client_id: str
    version: str
    will: Publication | None = None
    persistent: bool = False  # whether the broker keeps the session while we are away
    publishing: Publishing = Publishing()  # noqa: RUF009 (it is immutable)


class ConnAck(NamedTuple):
    """What the broker grants."""

    session_present: bool
    receive_maximum: int = LAST_PACKET_ID
    largest_packet: int | None = None
    keepalive: int | None = None
    session_expiry: int | None = None
    publishing: Publishing = Publishing()
    topic_aliases: int = 0

    @property
    def is_mosquitto(self) -> bool:
        """MQTT has no word for the broker's make, but of those that count their packet ids only it offers ten."""
        return self.topic_aliases == 10


class BrokerRefusedError(ConnectionError):
    """The broker understood us and said no, so another version of the protocol would not help."""


class WillRefusedError(BrokerRefusedError):
    """The broker retains nothing, or takes nothing at QoS 1."""


class WrongVersionError(ConnectionError):
    """The broker says that it does not speak this version of the protocol."""


class UnreadablePacketError(ConnectionError):
    """Our library refused a packet that the broker passed on."""


class PacketListener(Protocol):
    """Called in the order in which the packets arrived."""

    def on_connack(self, connack: ConnAck) -> None: ...
    def on_messages(self, messages: list[Message]) -> None: ...
    def on_ping_answer(self) -> None: ...
    def on_subscribed(self, granted: Sequence[int]) -> None: ...
    def on_published(self, packet_id: int, refusal: str | None) -> None: ...


def ask_for_more(link: socket.socket) -> None:
    """After each read. Mosquitto holds small packets back until TCP acknowledges the last, which Linux delays 40 ms."""
    if hasattr(socket, "TCP_QUICKACK"):
        with suppress(OSError):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


class Connection(ABC):
    """It never reconnects, and once it has ended it ignores whatever it is asked to send."""

    def __init__(self, options: ConnectOptions, listener: PacketListener) -> None:
        self._options, self._listener = options, listener
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[OSError] = self._loop.create_future()  # gives the cause
        self.heard = self._loop.time()  # when bytes last came
        self.publishing = options.publishing

    @abstractmethod
    async def open(self) -> None:
        """Returns once CONNECT is on its way. Raises OSError if the broker is out of reach."""

    @abstractmethod
    def subscribe(self, filters: Sequence[str], with_retained: Sequence[str], once: Sequence[str] = ()) -> None:
        """At QoS 1: at QoS 2 a client takes responsibility for a message before it could commit it.

        A fleet's retained messages may overflow the broker's queue. Only on MQTT 5 can we do without them.
        Filters among `once` get theirs only if the session does not have that subscription yet.
        """

    @abstractmethod
    def unsubscribe(self, filters: Sequence[str]) -> None: ...

    @abstractmethod
    def publish(self, publication: Publication) -> int:
        """Returns the packet id. At QoS 0 that is only a serial number, and no answer comes."""

    @abstractmethod
    def send_command(self, command: Command) -> None: ...

    @abstractmethod
    def acknowledge(self, packet_ids: Sequence[int]) -> None: ...

    @abstractmethod
    def ping(self) -> None: ...

    @abstractmethod
    def set_reading(self, reading: bool) -> None: ...

    @abstractmethod
    def disconnect(self) -> None:
        """Leaves without setting off the last will."""

    @abstractmethod
    def _drop_socket(self) -> None: ...

    def abort(self, cause: OSError) -> None:
        if not self.ended.done():
            self.ended.set_result(cause)
        self._drop_socket()
