"""Feeds arrivals to the pipeline: each message once, gaps where they lie, and only the time that we could hear."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Protocol

from monitor.config.loading import Config
from monitor.config.topics import overlap
from monitor.model.inputs import Resume, TimePasses
from monitor.model.messages import Message
from monitor.mqtt.connection import SMALLEST_WINDOW, WINDOW
from monitor.mqtt.inbox import (
    MOST_BYTES,
    MOST_MESSAGES,
    STALL_SECONDS,
    Arrival,
    Connected,
    Delivery,
    PingAnswer,
    Receipt,
    Stalled,
    Subscribing,
    Unread,
)
from monitor.mqtt.ledger import Ledger
from monitor.mqtt.numbering import Break
from monitor.mqtt.overtaking import Overtaking
from monitor.pipeline.overflow import QUEUE_FULL

_STRAY_SECONDS = 600.0  # into a connection, no broker still resends what it sent on an earlier one
_IN_FLIGHT_AT_A_STALL = 32  # EMQX's window: it drops what comes after these
_PROOF_SECONDS = 1.0
_REPLACING_SECONDS = 5.0  # aedes may drop the connection over a replaced filter, and then resend in disorder
_TICK_SECONDS = 0.1  # under load each commit has a ping, and a tick for each would cut every batch in two


class Sink(Protocol):
    """A pipeline, or what passes its inputs on to the pipelines of a cluster."""

    @property
    def config(self) -> Config: ...
    def receive(self, messages: Sequence[Message], time: float, *, delayed: bool = False) -> None: ...
    def apply(self, monitor: None, item: Resume | TimePasses) -> None: ...
    def interrupt(self, cause: str | None, *, qos0_only: bool = False, quiet: bool = False) -> None: ...
    def expect_gaps(self, *, qos0_only: bool) -> None: ...
    def restate(self) -> None: ...


class Intake:
    def __init__(
        self, pipeline: Sink, ledger: Ledger, *, had_session: bool, restored: bool, filters: Sequence[str] = ()
    ) -> None:
        self._pipeline, self._ledger, self._spool = pipeline, ledger, ledger.spool
        self.had_session = had_session
        self.restored = restored  # from a backup, and not yet connected
        self.filters = list(filters)  # that the session last subscribed to
        self._replaced_at: float | None = None  # when one was replaced, until all that was queued by then has come
        self._connection = 0
        self._connected_at = self._heard = self._time_passed = 0.0
        self._packet_ids: list[int] = []
        self._overtaking = Overtaking(ledger.numbering, 0.0, possible=False)
        self._before_subscribing = False
        self._behind, self._fell_behind = True, 0.0
        self._held_time: float | None = None  # while behind, a batch takes no time
        self._window = 0  # the most messages that the broker has had in flight
        self._recovering = False  # from an outage or a stall
        self._room: int | None = None  # then, messages to come before the backlog is as long as the queue
        self._spooling = False  # until we know whether it is
        self._numbers_dropped = False
        # On a broker that does that, after a backlog as long as its queue:
        self._unproven = 0  # messages yet to come with no id skipped, before we know that it dropped none
        self._proof_due: float | None = None  # set once the backlog is gone
        self._in_flight_before = 0  # how many of the backlog may be older than what a full queue dropped
        self._marks: deque[float] = deque()  # when pings went out whose answers mark where QoS 0 may have been dropped
        self._unqueued = 0  # messages at QoS 0 since the first of those
        self._dropping = False  # so many came that the broker's queue was full, and it may be still
        self._just_missed = False
        self._held_up = False  # the delivery in hand was, if only for a moment

    @property
    def behind(self) -> bool:
        """Whether messages may have waited in the broker, so that their arrival says nothing of when they were sent.

        It holds from an outage or a stall until the backlog is gone. Meanwhile each batch follows a `Resume`, and no
        `TimePasses` is applied.
        """
        return self._behind

    def process(self, arrivals: Iterable[Arrival]) -> None:
        self._held_time = None
        for arrival in arrivals:
            if isinstance(arrival, Connected):
                self._connected(arrival)
            elif isinstance(arrival, Stalled) or abs(arrival.time - self._heard) > STALL_SECONDS:
                self._stalled(arrival.time)
            self._heard = arrival.time
            self._held_up = isinstance(arrival, Delivery) and arrival.held_up
            if isinstance(arrival, Delivery):
                self._deliver(self._overtaking.arrange(arrival.messages, arrival.time))
            elif isinstance(arrival, PingAnswer):
                self._ping_answered(arrival)
            elif isinstance(arrival, Subscribing):
                self._subscribing(arrival)
            elif isinstance(arrival, Unread):
                self._marks.append(arrival.time)

    def take_receipt(self) -> Receipt:
        packet_ids, self._packet_ids = self._packet_ids, []
        return Receipt(self._connection, packet_ids, self._ledger.position)

    @property
    def _queue_limit(self) -> int:
        return self._pipeline.config.service.mqtt.queue_limit

    @property
    def _ids_show_loss(self) -> bool:
        return self._numbers_dropped and self._ledger.numbering.counts

    def _connected(self, arrival: Connected) -> None:
        # An id means nothing on another connection: the broker sends those messages again.
        self._connection, self._packet_ids = arrival.connection, []
        self._connected_at = self._fell_behind = self._heard = arrival.time
        self._behind, self._held_time, self._room, self._window = True, None, None, 0
        self._hold_time()
        carries_on = arrival.session_present and not self.restored
        if not carries_on or not all(message.packet_id for message in self._spool.messages):
            self._release()
        self._marks.clear()
        self._unqueued, self._dropping, self._spooling, self._before_subscribing = 0, False, False, True
        self._numbers_dropped = arrival.numbers_dropped
        by_timer = carries_on and arrival.version != "5"
        self._ledger.connected(
            arrival.session_present, restored=self.restored, by_timer=by_timer, is_mosquitto=arrival.numbers_dropped
        )
        self._overtaking = Overtaking(self._ledger.numbering, arrival.time, possible=by_timer)
        if self.restored:
            self._pipeline.interrupt("the state comes from a backup or a copy")
        elif self.had_session:
            self._pipeline.interrupt(None if arrival.session_present else "the broker has lost our session")
        if arrival.session_present:
            self._expect_backlog(in_flight=0)
        else:
            self.filters = []
        if not carries_on:
            self._pipeline.restate()
        self.had_session, self.restored = True, False

    def _subscribing(self, arrival: Subscribing) -> None:
        """A filter is given up before the one that replaces it begins, and nothing is queued for us in between."""
        before, self.filters, self._before_subscribing = self.filters, list(arrival.filters), False
        if any(overlap(old, new) for old in set(before).difference(self.filters) for new in self.filters):
            self._replaced_at = arrival.time
            self._pipeline.interrupt("a topic filter was replaced by one that overlaps it")

    def _stalled(self, now: float) -> None:
        if not self._recovering:
            self._expect_backlog(_IN_FLIGHT_AT_A_STALL)
        self._behind, self._fell_behind, self._held_time = True, now, None

    def _expect_backlog(self, in_flight: int) -> None:
        self._recovering, self._in_flight_before = True, in_flight
        self._room = max(self._queue_limit - len(self._spool.messages), 1) if self._queue_limit else None
        self._spooling = 0 < self._queue_limit <= MOST_MESSAGES and not self._ids_show_loss

    def _deliver(self, messages: Sequence[Message]) -> None:
        self._packet_ids += [message[2] for message in messages if message[2]]
        if self._marks:
            self._unqueued += sum([1 for message in messages if not message[2] and not message[3]])
            self._dropping |= 0 < self._queue_limit <= self._unqueued
        for cause, stretch in self._ledger.admit(messages):
            if cause:
                self._break(cause)
            if self._before_subscribing and self._ledger.numbering.origin == "random":
                # aedes leaves the retain flag on what it queues. Elsewhere the flag always marks a replay.
                stretch[:] = [message._replace(retained=False) for message in stretch]
            if self._unproven and (new := sum(map(_was_queued, stretch))):
                self._unproven = max(self._unproven - new, 0) if self._proof_due is None else 0
            end = self._end_of_queue(stretch)
            if end is not None:
                self._handle(stretch[:end])
                self._queue_was_full(beyond=sum(map(_was_queued, stretch[end:])))
            self._handle(stretch[end:])

    def _break(self, cause: Break) -> None:
        self._release()
        if cause is Break.SKIPPED:
            self._room, self._spooling, self._unproven = None, False, 0
        self._missed(cause.value)
        if cause is Break.NOT_FOLLOWING:
            self._pipeline.restate()

    def _end_of_queue(self, messages: Sequence[Message]) -> int | None:
        if self._room is not None:
            for count, message in enumerate(messages, 1):
                self._room -= _was_queued(message)
                if not self._room:
                    self._room = None
                    return count
        return None

    def _queue_was_full(self, beyond: int) -> None:
        """Mosquitto then drops the newest messages and EMQX the oldest, so the gap may be at either end."""
        if self._ids_show_loss:
            # At a stall, a window of messages was in flight besides those in the queue.
            self._unproven, self._proof_due = max(1 + WINDOW * bool(self._in_flight_before) - beyond, 0), None
            self._spooling = False
            return
        backlog, self._spooling = self._spool.take(), False
        if backlog:
            self._receive_among_gaps(backlog[: self._in_flight_before])
            self._receive(backlog[self._in_flight_before :])
        self._missed(QUEUE_FULL)

    def _handle(self, messages: Sequence[Message]) -> None:
        spool = self._spool
        if self._spooling and not spool.messages:
            resent = next((count for count, message in enumerate(messages) if _was_queued(message)), len(messages))
            self._receive(messages[:resent])
            messages = messages[resent:]
        if not self._spooling:
            self._release()
            self._receive(messages)
            return
        spool.add(messages)
        if spool.bytes > MOST_BYTES or len(spool.messages) > MOST_MESSAGES:
            self._spooling = False
            self._release()

    def _release(self) -> None:
        if self._spool.messages:
            self._receive(self._spool.take(), spooled=True)

    def _receive(self, messages: Sequence[Message], *, spooled: bool = False) -> None:
        if messages:
            self._just_missed = False
            time = self._hold_time() if self._behind else self._heard
            if self._dropping or self._replaced_at is not None:
                self._pipeline.expect_gaps(qos0_only=self._replaced_at is None)
            self._pipeline.receive(messages, time, delayed=self._behind or self._held_up or self._dropping or spooled)

    def _receive_among_gaps(self, messages: Sequence[Message]) -> None:
        """A gap lies somewhere among these, so there is one before, after and between any two of a topic."""
        start = 0
        topics: set[str | None] = set()
        self._pipeline.interrupt("a gap is near", quiet=True)
        for end, message in enumerate([*messages, None]):
            if messages and (message is None or message.topic in topics):
                self._receive(messages[start:end], spooled=True)
                self._pipeline.interrupt("a gap is near", quiet=True)
                start, topics = end, set()
            topics.add(message.topic if message else None)

    def _missed(self, cause: str) -> None:
        if not self._just_missed:
            self._pipeline.interrupt(cause)
        self._just_missed = True

    def _ping_answered(self, answer: PingAnswer) -> None:
        self._deliver(self._overtaking.arrange([], answer.time))
        self._ledger.confirm(answer.confirmed)
        if doubt := self._ledger.take_doubt():
            self._break(doubt)
        if answer.time - self._connected_at > _STRAY_SECONDS:
            self._ledger.forget_strays()
        if self._marks and answer.asked >= self._marks[0]:
            self._reach_mark(answer.asked)
        elif self._dropping and not self._marks and not answer.slow:
            self._release()
            self._dropping = False
        self._window = min(max(self._window, answer.unacknowledged), WINDOW)
        window_full = answer.unacknowledged >= max(1 if self._recovering else SMALLEST_WINDOW, 0.9 * self._window)
        stale = self._behind and answer.asked < self._fell_behind <= answer.time
        behind = window_full or stale or self._overtaking.pending or self._dropping
        if not behind:
            self._recovering, self._room, self._spooling = False, None, False
            self._release()
            self._await_proof(answer.time)
            if self._replaced_at is not None and answer.asked > self._replaced_at + _REPLACING_SECONDS:
                self._replaced_at = None
        if behind or self._behind:
            self._hold_time()
        elif abs(answer.asked - self._time_passed) >= _TICK_SECONDS:
            self._time_passed = answer.asked
            self._pipeline.apply(None, TimePasses(answer.asked))
        self._behind = behind
        if not behind:
            self._held_time = None

    def _await_proof(self, now: float) -> None:
        """The next id will tell whether anything was dropped, but there may be no next message for long."""
        if self._unproven and self._proof_due is None:
            self._proof_due = now + _PROOF_SECONDS
        elif self._unproven and self._proof_due is not None and now >= self._proof_due:
            self._unproven = 0
            self._missed(QUEUE_FULL)

    def _reach_mark(self, asked: float) -> None:
        """A broker drops QoS 0 messages without a trace once the socket is full and so is its queue for us.

        It lets some in whenever there is room, so gaps may lie anywhere behind the first queueful, and behind the mark.
        """
        while self._marks and self._marks[0] <= asked:
            self._marks.popleft()
        if 0 < self._queue_limit <= self._unqueued:
            self._release()
            cause = "a backlog at QoS 0 reached mqtt.queue_limit, past which the broker drops messages"
            self._pipeline.interrupt(cause, qos0_only=True)
        if not self._marks:
            self._unqueued = 0

    def _hold_time(self) -> float:
        """A stream whose messages wait in the broker is not silent."""
        if self._held_time is None:
            self._held_time = self._heard
            self._pipeline.apply(None, Resume(self._heard))
        return self._held_time


def _was_queued(message: Message) -> bool:
    return bool(message.packet_id) and not message.retained and not message.duplicate
