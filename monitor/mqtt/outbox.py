"""The part of a stored outbox that is in memory. An alarm message stays stored until the broker accepts it."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from monitor.logs import LimitedLog
from monitor.model.messages import Publication

Numbered: TypeAlias = tuple[int, Publication]

_LOAD_BELOW = 700  # a storm's last slice is still here when the next commit is asked for
_RETRY_SECONDS = 10.0


class OutboxRequest(NamedTuple):
    """What the next commit is to do with the stored outbox."""

    delete: Sequence[int] = ()
    load_after: int | None = None  # None while enough is loaded
    in_hand: range = range(0)  # covers the numbers of all that is in flight, or loaded and waiting


class Outbox:
    """Its owner passes `take_request()` to each commit, and gives `load` what that returns. A `Publisher` sends it."""

    def __init__(self, may_send: Callable[[], bool] = lambda: True) -> None:
        self._may_send = may_send
        self._waiting: deque[Numbered] = deque()
        self._flying: set[int] = set()
        self.accepted: list[int] = []  # by the broker, and still stored
        self._loaded = 0  # the number of the last message taken from the store
        self._refused: set[str] = set()  # topics whose messages wait, in order, for the next try
        self._retry_at = 0.0
        self._limited = LimitedLog(burst=1)

    @property
    def in_flight(self) -> int:
        return len(self._flying)

    @property
    def sendable(self) -> bool:
        return bool(self._waiting) and self._may_send()

    def take_request(self) -> OutboxRequest:
        if self._refused and not self.in_flight and time.monotonic() >= self._retry_at:
            self._refused.clear()
            self._waiting.clear()
            self._loaded = 0
        accepted, self.accepted = self.accepted, []
        lowest = min(self._flying, default=self._waiting[0][0] if self._waiting else self._loaded + 1)
        load_after = self._loaded if len(self._waiting) < _LOAD_BELOW else None
        return OutboxRequest(accepted, load_after, range(lowest, self._loaded + 1))

    def load(self, messages: Sequence[Numbered]) -> None:
        if messages:
            self._loaded = messages[-1][0]
            self._waiting.extend(messages)

    def take_next(self) -> Numbered | None:
        """The message is in flight until it is `answered` or `put_back`."""
        while self._waiting:
            message = self._waiting.popleft()
            if message[1].topic not in self._refused:
                self._flying.add(message[0])
                return message
        return None

    def answered(self, message: Numbered, refusal: str | None) -> None:
        number, (topic, _) = message
        self._flying.remove(number)
        if refusal:
            if not self._refused:
                self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._refused.add(topic)
            event = "the broker refuses an alarm message, which is kept"
            self._limited.warning(refusal, event, topic=topic, cause=refusal)
        elif topic not in self._refused:
            self.accepted.append(number)

    def put_back(self, message: Numbered) -> None:
        self._flying.remove(message[0])
        self._waiting.appendleft(message)

    def retry_refused(self) -> None:
        self._retry_at = 0.0
