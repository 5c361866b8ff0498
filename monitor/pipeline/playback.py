"""Plays the messages of a capture through the dispatcher, as if a broker had sent them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from monitor.config.loading import Config
from monitor.ingest.decoded import NOT_SELECTED, Refusal, RefusalTally, excerpt
from monitor.ingest.files.event_file import Captured
from monitor.model.inputs import Input
from monitor.model.messages import Message
from monitor.pipeline.copies import CopyVerdict
from monitor.pipeline.dispatch import Dispatcher, Follower, Received
from monitor.wording import counted

_MOST_UNREAD_BYTES = 1 << 20


class Playback(Dispatcher):
    def __init__(self, config: Config, followers: Mapping[str, Follower]) -> None:
        super().__init__(config, followers, self._tally)
        self.refusals: defaultdict[str, RefusalTally] = defaultdict(RefusalTally)  # by monitor
        self._messages = self._ignored = self._unmatched = 0
        self._first_unmatched = ""
        self._not_selected: Counter[str] = Counter()  # by monitor
        self._dropped: Counter[str] = Counter()  # copies, likewise
        self.on_copy = lambda monitor, verdict, _: self._dropped.update([monitor] * (verdict is not CopyVerdict.UNSURE))
        self._unread, self._unread_bytes = Received(), 0
        self._places: list[tuple[str, int]] = [("", 0)]  # the file and line of the last that was read, and of the rest

    def play(self, message: Captured, file_name: str) -> None:
        """It is decoded by the next `apply` or `flush`, together with those that follow."""
        self._places.append((file_name, message.line))
        self._unread.add([Message(message.topic, message.payload, 1, message.retained)], message.time, message.delayed)
        self._unread_bytes += len(message.topic) + len(message.payload)
        if self._unread_bytes > _MOST_UNREAD_BYTES:
            self._read()
        self._messages += 1
        if message.retained or self.is_own(message.topic):
            self._ignored += 1
        elif not self.router.monitors_of(message.topic):
            self._unmatched += 1
            if self._unmatched == 1:
                self._first_unmatched = f"{file_name}, line {message.line}: {excerpt(message.topic, 200)}"

    def apply(self, monitor: str | None, item: Input) -> None:
        self._read()
        super().apply(monitor, item)

    def flush(self) -> None:
        self._read()
        super().flush()

    def unmatched(self) -> Iterator[str]:
        """Says which messages reached no monitor."""
        if self._messages and self._ignored + self._unmatched == self._messages:
            yield "every message is retained, or on a topic that no monitor has"
        if self._unmatched:
            messages = counted(self._unmatched, "message")
            yield f"{messages} matched no monitor's topic; the first: {self._first_unmatched}"

    def skipped(self, monitor: str, *, observed: bool) -> Iterator[str]:
        """Says what a monitor could not use. What `where` leaves out matters only if nothing was `observed`."""
        yield from self.refusals[monitor].lines(routine=True)
        yield from self.dropped(monitor)
        if not observed and (count := self._not_selected[monitor]):
            yield f"`where` does not hold for {counted(count, 'message')}"

    def dropped(self, monitor: str) -> Iterator[str]:
        if count := self._dropped[monitor]:
            yield f"{counted(count, 'message')} dropped, each as a copy of an earlier one with the same timestamp"

    def _read(self) -> None:
        if self._unread.messages:
            unread, self._unread, self._unread_bytes = self._unread, Received(), 0
            self.receive_all(unread)
            del self._places[:-1]

    def _tally(self, monitor: str, refusal: Refusal, _topic: str) -> None:
        if refusal is NOT_SELECTED:
            self._not_selected[monitor] += 1
            return
        file_name, line = self._places[0 if self.decoding is None else 1 + self.decoding]
        self.refusals[monitor].add(refusal.reason, f"{file_name}, line {line}: {refusal.detail}")
