"""Publishes a status, and then the outboxes' alarm messages: each outbox in order, each message at least once."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from operator import attrgetter

from monitor.logs import LimitedLog, log
from monitor.model.messages import Publication
from monitor.mqtt.client import ANSWER_SECONDS
from monitor.mqtt.connection import TOO_LARGE, ConnAck, Connection
from monitor.mqtt.grants import GRANTS_LESS, shortened
from monitor.mqtt.outbox import Numbered, Outbox

_MOST_IN_FLIGHT = 20
_MOST_IN_FLIGHT_AT_QOS_0 = 500  # for which the answer to the next ping stands in for acknowledgements
_HANG_UP_SECONDS = 1.0
_COINCIDENCES = 3
_LONGEST_WAIT = 600.0


class _HangUpBackoff:
    """Some brokers hang up on a client that may not publish. Trying at once on each connection would stop all input."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._hang_ups = 0
        self._tried_at: float | None = None  # the first try that the connection has yet to outlast
        self.not_before = 0.0

    @property
    def active(self) -> bool:
        return self._hang_ups >= _COINCIDENCES

    def connected(self) -> None:
        wait = min(2.0 ** (self._hang_ups - _COINCIDENCES), _LONGEST_WAIT) if self.active else 0
        self.not_before = time.monotonic() + wait
        if wait:
            log.warning(f"the broker hangs up when we publish {self._what}; is that allowed?", next_try_in=wait)

    def tried(self) -> None:
        self._tried_at = self._tried_at or time.monotonic()

    def excuse(self) -> None:
        """The broker has said what was wrong, and we have mended that."""
        self._tried_at = None

    def still_connected(self) -> None:
        """An acknowledgement proves nothing: on 3.1.1 there is one even for a message that was refused."""
        if self._tried_at is not None and time.monotonic() - self._tried_at >= _HANG_UP_SECONDS:
            self._hang_ups, self._tried_at = 0, None

    def disconnected(self) -> None:
        if self._tried_at is not None:
            self._hang_ups = min(self._hang_ups + 1, 20)
        self._tried_at = None


class Publisher:
    def __init__(
        self,
        outboxes: Callable[[], Iterable[Outbox]],
        on_drained: Callable[[], None] = lambda: None,
        *,
        shares_connection: bool,
    ) -> None:
        """A connection that also brings events is spared. Any other is dropped if a message goes unanswered."""
        self._outboxes, self._on_drained, self._shares_connection = outboxes, on_drained, shares_connection
        self._connection: Connection | None = None
        self._granted = ConnAck(session_present=False)
        self._status: Publication | None = None  # until it is sent
        self._status_id: int | None = None  # until it is answered
        self._status_backoff, self._alarm_backoff = _HangUpBackoff("our status"), _HangUpBackoff("alarms")
        self._in_flight: dict[int, tuple[Outbox, Numbered, int]] = {}  # by packet id, with the payload's size as sent
        self._largest_payload = math.inf  # as far as refusals show
        self._window = _MOST_IN_FLIGHT
        self._unpinged: list[int] = []  # sent at QoS 0 since the last ping
        self._pinged: deque[list[int]] = deque()  # and before each ping that is under way
        self._answer_due = 0.0
        self._limited = LimitedLog(burst=1)

    @property
    def idle(self) -> bool:
        """Whether waiting would get nothing more published, or deleted from a store."""
        return not self._connection or not any(o.sendable or o.in_flight or o.accepted for o in self._outboxes())

    def attach(self, connection: Connection, granted: ConnAck, status: Publication | None = None) -> None:
        self._connection, self._granted, self._status, self._status_id = connection, granted, status, None
        if self._shares_connection:
            self._status_backoff.connected()
            self._alarm_backoff.connected()
        self.send()

    def detach(self) -> None:
        """What was in flight is sent again only if its outbox may still send."""
        self._connection, self._unpinged = None, []
        self._pinged.clear()
        self._status_backoff.disconnected()
        self._alarm_backoff.disconnected()
        while self._in_flight:
            _, (outbox, message, _) = self._in_flight.popitem()
            outbox.put_back(message)
        for outbox in self._outboxes():
            outbox.retry_refused()

    def send(self) -> None:
        """Publishes whatever is due."""
        connection, now = self._connection, time.monotonic()
        if not connection or connection.ended.done():
            return
        if not self._in_flight:
            self._answer_due = now + ANSWER_SECONDS
        elif now > self._answer_due and not self._shares_connection:
            connection.abort(TimeoutError("the broker did not accept an alarm message"))
            return
        self._status_backoff.still_connected()
        self._alarm_backoff.still_connected()
        if self._status and not self._in_flight and now >= self._status_backoff.not_before:
            self._status_id = self._publish(connection, self._status)
            self._status = None
            self._status_backoff.tried()
        if self._status_id is None and now >= self._alarm_backoff.not_before:
            self._fill_window(connection)

    def on_published(self, packet_id: int, refusal: str | None) -> None:
        if packet_id == self._status_id:
            self._on_status_published(refusal)
        elif sent := self._in_flight.pop(packet_id, None):
            sent[0].answered(sent[1], refusal)
            if refusal == TOO_LARGE:
                self._send_less_than(sent[2])
                sent[0].retry_refused()
            self._answer_due = time.monotonic() + ANSWER_SECONDS
            if len(self._in_flight) > self._window // 2:
                return
        self.send()
        if not self._in_flight:
            self._on_drained()

    def on_ping(self) -> None:
        self._pinged.append(self._unpinged)
        self._unpinged = []

    def on_ping_answer(self) -> None:
        for packet_id in self._pinged.popleft() if self._pinged else ():
            self.on_published(packet_id, None)

    def _publish(self, connection: Connection, publication: Publication) -> int:
        packet_id = connection.publish(publication)
        if not connection.publishing.qos:
            self._unpinged.append(packet_id)
        return packet_id

    def _fill_window(self, connection: Connection) -> None:
        largest, window = self._granted.largest_packet, min(self._granted.receive_maximum, _MOST_IN_FLIGHT)
        window = self._window = window if connection.publishing.qos else _MOST_IN_FLIGHT_AT_QOS_0
        if len(self._in_flight) > window // 2:  # so that a storm goes out many messages to a write
            return
        outboxes = [outbox for outbox in self._outboxes() if outbox.sendable]
        while outboxes and len(self._in_flight) < window:
            # The least busy goes next, so that a storm in one outbox does not hold up the others.
            outbox = min(outboxes, key=attrgetter("in_flight")) if len(outboxes) > 1 else outboxes[0]
            if (message := outbox.take_next()) is None:
                outboxes.remove(outbox)
                continue
            # Mosquitto hangs up after each refusal, so we keep well below the last where we can.
            publication = shortened(message[1], largest, 0.75 * self._largest_payload)
            publication = publication or shortened(message[1], largest, self._largest_payload)
            if publication is None:
                event = "an alarm message is dropped, since even its shortest form is too large for the broker"
                self._limited.warning("too large", event, topic=message[1].topic, largest_packet=largest)
                outbox.answered(message, None)
            else:
                self._in_flight[self._publish(connection, publication)] = outbox, message, len(publication.payload)
                self._alarm_backoff.tried()

    def _send_less_than(self, size: int) -> None:
        if self._largest_payload == math.inf:
            log.warning(GRANTS_LESS, granted=f"payloads under {size} bytes", cost="larger alarm messages are shortened")
        self._largest_payload = min(self._largest_payload, size - 1)
        self._alarm_backoff.excuse()

    def _on_status_published(self, refusal: str | None) -> None:
        self._status_id = None
        if refusal:
            self._limited.warning("status", "the broker refuses our status message", cause=refusal)
        if refusal or self._status_backoff.active:
            # If a hang-up follows, the alarms are not to blame.
            self._alarm_backoff.not_before = max(self._alarm_backoff.not_before, time.monotonic() + _HANG_UP_SECONDS)
