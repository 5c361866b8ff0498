"""What every payload format implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from monitor.config.settings.service import LimitSettings
from monitor.config.settings.source import SourceSettings
from monitor.ingest.decoded import Decoded
from monitor.model.arrays import Bools, Floats
from monitor.model.events import Columns
from monitor.model.messages import Command

Decode: TypeAlias = Callable[[str, bytes, float | None], list[Decoded]]


class ManyMessages(NamedTuple):
    """Of one route. Each field has an entry for each message."""

    streams: Sequence[str]  # as their topics name them
    signals: Sequence[str]  # likewise, or empty text
    payloads: Sequence[bytes]
    received: Floats  # nan if it is not known


# The columns have an entry for each message, and the flags say which entries are all that `Decode` would give.
# That is then given the other messages, so this refuses nothing.
DecodeMany: TypeAlias = Callable[[ManyMessages], tuple[Columns, Bools]]


class Route(NamedTuple):
    topic: str  # a pattern, as in the configuration
    decode: Decode
    stream: str | None = None  # if the topic has no say in it
    subscribed: bool = True  # False for another spelling of a topic, which only a broker makes
    for_signal: Callable[[str], Decode] | None = None  # in place of `decode`, if the topic names a signal
    decode_many: DecodeMany | None = None


class Decoder(ABC):
    """Turns one monitor's messages into inputs. What it remembers between them is committed with the streams."""

    def __init__(self, monitor: str, source: SourceSettings, limits: LimitSettings) -> None:
        self.monitor, self.source, self.limits = monitor, source, limits

    @abstractmethod
    def decode(self, stream: str, payload: bytes, received: float | None) -> list[Decoded]:
        """`stream` is the one that the topic names. Raises `RefusalError` for a message that it cannot read."""

    def routes(self) -> Iterator[Route]:
        """The topics that it reads. Of those that match a message, the first takes it."""
        yield Route(self.source.topic, self.decode)

    def advance(self, now: float) -> list[Decoded]:
        """What follows from time alone."""
        return []

    def births_awaited(self) -> tuple[str, ...]:
        """The senders that must declare themselves again before they can be read with certainty."""
        return ()

    def take_commands(self) -> list[Command]:
        """What to ask of the senders since the last call. It is asked again if it is lost."""
        return []

    def interrupt(self) -> None:
        """Messages may have been missed here."""
        return

    def forget(self, stream: str) -> None:
        """The engine no longer holds this stream, though it may speak again."""
        return

    def take_changes(self) -> dict[str, bytes | None]:
        """What to store since the last call, by stream or sender. None deletes a key."""
        return {}

    def snapshot(self) -> dict[str, bytes]:
        return {}

    def restore(self, key: str, stored: bytes) -> bool:
        """False if this is of no use under the present settings, so that it is deleted."""
        return False
