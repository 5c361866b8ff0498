"""Notices the short stalls, ours or the broker's, that make messages arrive later than they were sent."""

import asyncio
import math

_BEAT_SECONDS = 0.05
_LATE_SECONDS = 0.05
_DRAINING_SECONDS = 0.1  # what a stall held up has arrived within this time


class Punctuality:
    """It beats until `ended` is done."""

    def __init__(self, ended: "asyncio.Future[OSError]") -> None:
        self._loop, self._ended = ended.get_loop(), ended
        self._next_beat = self._round_trip = math.inf
        self._doubted_until = -math.inf
        self._beat()

    def note_round_trip(self, seconds: float) -> bool:
        """Returns whether it was slow."""
        if slow := self._is_slow(seconds):
            self._doubted_until = self._loop.time() + _DRAINING_SECONDS
        # The usual one is the shortest, but a link may become slower for good.
        self._round_trip = min(max(seconds, 0.0), self._round_trip * 1.05 + 0.001)
        return slow

    def beyond_usual(self, seconds: float) -> float:
        return seconds - self._round_trip

    def held_up(self, unanswered: float) -> bool:
        """Of what is read now. The oldest ping has been `unanswered` for so many seconds."""
        now = self._loop.time()
        return now < self._doubted_until or now > self._next_beat + _LATE_SECONDS or self._is_slow(unanswered)

    def _is_slow(self, seconds: float) -> bool:
        return seconds > 2 * (self._round_trip + _LATE_SECONDS)

    def _beat(self) -> None:
        now = self._loop.time()
        if now > self._next_beat + _LATE_SECONDS:
            self._doubted_until = now + _DRAINING_SECONDS
        if not self._ended.done():
            self._next_beat = now + _BEAT_SECONDS
            self._loop.call_at(self._next_beat, self._beat)
