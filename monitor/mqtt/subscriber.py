"""The daemon's connection: a persistent session that subscribes, acknowledges what is committed, and has a status."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

import orjson

from monitor.config.loading import Config
from monitor.config.settings.service import STATUS_TOPICS, MqttSettings
from monitor.logs import log
from monitor.model.messages import Message, Publication
from monitor.mqtt.connection import FIRST_FAILURE_CODE, SMALLEST_WINDOW, WINDOW, ConnAck, ConnectOptions
from monitor.mqtt.connector import Connector
from monitor.mqtt.grants import GRANTS_LESS
from monitor.mqtt.inbox import (
    STALL_SECONDS,
    Connected,
    Delivery,
    Inbox,
    PingAnswer,
    Receipt,
    Stalled,
    Subscribing,
    Unread,
)
from monitor.mqtt.publisher import Publisher
from monitor.mqtt.punctuality import Punctuality
from monitor.mqtt.saturation import Saturation
from monitor.mqtt.session import Session
from monitor.pipeline.alarm_messages import topic_level

_RESUBSCRIBE_SECONDS = 30.0
_LULL_SECONDS, _LONGEST_LULL_WAIT = 0.2, 3.0
_UNREAD_SECONDS = 1.0  # two pings have gone unanswered
_PROBE_EVERY_SECONDS, _LONGEST_PROBE_SECONDS = 5.0, 0.25


class Subscriptions(NamedTuple):
    wanted: Sequence[str]
    old: Sequence[str]
    controls: Sequence[str]  # those of the wanted that cover a control topic, whose retained messages count
    signals: Sequence[str] = ()  # and those whose retained messages are starting values, which are needed only once


class _Ping(NamedTuple):
    time: float
    acknowledged: int
    position: int


class Subscriber(Connector["SubscriberSession"]):
    def __init__(
        self,
        config: Config,
        default_client_id: str,
        subscriptions: Subscriptions,
        inbox: Inbox,
        publisher: Publisher,
        on_change: Callable[[], None],
    ) -> None:
        super().__init__(on_change)
        self._config, self._default_client_id, self._subscriptions = config, default_client_id, subscriptions
        self._inbox, self._publisher = inbox, publisher
        self._serials = count(1)

    @property
    def unready(self) -> str | None:
        return self.session.unready if self.session else self._problem

    async def reconfigure(self, config: Config, subscriptions: Subscriptions) -> None:
        reconnect = config.service.mqtt != self._config.service.mqtt
        # A retained choice of profile may concern a monitor or a profile that is new.
        resubscribe = subscriptions.controls or set(subscriptions.wanted) != set(self._subscriptions.wanted)
        self._config, self._subscriptions = config, subscriptions
        if reconnect:
            await self.leave()
        elif self.session and resubscribe:
            self.session.resubscribe()

    def _brokers(self) -> list[MqttSettings]:
        return [self._config.service.mqtt]

    def _wanted(self) -> bool:
        return not self._inbox.full

    def _options(self, settings: MqttSettings, version: str) -> ConnectOptions:
        client_id = settings.client_id or self._default_client_id
        will = _status(settings.status_topic or STATUS_TOPICS + topic_level(client_id), "offline", "connection lost")
        return ConnectOptions(settings, self._config.path.parent, client_id, version, will, persistent=True)

    def _new_session(self, options: ConnectOptions) -> "SubscriberSession":
        return SubscriberSession(
            options, self._publisher, next(self._serials), self._inbox, lambda: self._subscriptions, self._on_change
        )


class SubscriberSession(Session):
    def __init__(
        self,
        options: ConnectOptions,
        publisher: Publisher,
        serial: int,
        inbox: Inbox,
        subscriptions: Callable[[], Subscriptions],
        on_change: Callable[[], None],
    ) -> None:
        super().__init__(options, publisher)
        assert options.will
        self._status_topic = options.will.topic
        self._serial, self._inbox, self._subscriptions, self._on_change = serial, inbox, subscriptions, on_change
        self.unready: str | None = "not yet subscribed"
        self._subscribing: deque[Sequence[str]] = deque()
        self._refused: list[str] = []
        self._subscribed_at = 0.0
        self._pings: deque[_Ping] = deque()
        self._received = self._retained = self._acknowledged = self._position = 0
        self._catching_up = True
        self._saturation = Saturation()
        self._punctuality = Punctuality(self.connection.ended)
        self._withheld: list[Receipt] | None = None  # during a probe
        self._next_probe = 0.0
        self._read_at = self._marked_at = time.time()
        self._paused = False

    def resubscribe(self) -> None:
        subscriptions = self._subscriptions()
        # In this order, since overlapping filters would each deliver a message.
        if subscriptions.old:
            self.connection.unsubscribe(subscriptions.old)
        self._subscribe(subscriptions.wanted)

    def acknowledge(self, receipt: Receipt, waited: float) -> None:
        if receipt.connection != self._serial or not receipt.packet_ids or self.connection.ended.done():
            return
        if waited > STALL_SECONDS:
            self._inbox.put(Stalled(time.time()))
        if self._withheld is not None:
            self._withheld.append(receipt)
            return
        self._acknowledge(receipt)
        if self._catching_up and not self._pings:
            self._ping()

    def stop_receiving(self) -> None:
        """What arrives from now on is left for the broker to send again."""
        self.leaving = True
        self._end_probe()
        self.connection.set_reading(True)

    async def leave(self) -> None:
        self.stop_receiving()
        self.connection.publish(_status(self._status_topic, "offline", "stopped"))
        await super().leave()

    def on_connack(self, connack: ConnAck) -> None:
        if not self.connack.done():
            broker = connack.session_present, self.options.version, connack.is_mosquitto
            self._inbox.put(Connected(time.time(), self._serial, *broker))
        super().on_connack(connack)

    def on_messages(self, messages: list[Message]) -> None:
        if not self.leaving:
            self._note_reading()
            self._received += sum([1 for message in messages if message[2]])
            self._saturation.note(self._received - self._acknowledged, self._loop.time())
            if not self._subscribed_at:
                self._retained += sum(message.retained for message in messages)
            now = time.time()
            held_up = self._punctuality.held_up(now - self._pings[0].time if self._pings else 0.0)
            self._inbox.put(Delivery(now, messages, held_up))
            if self._inbox.full:
                self._paused = True
                self.connection.set_reading(False)

    def on_ping_answer(self) -> None:
        super().on_ping_answer()
        if not self._pings:
            return
        ping = self._pings.popleft()
        slow = self._punctuality.note_round_trip(time.time() - ping.time)
        unacknowledged = self._received - ping.acknowledged
        self._catching_up = unacknowledged >= SMALLEST_WINDOW
        if not self.leaving:
            self._note_reading()
            full_window = self._saturation.full_window(self._loop.time())
            unacknowledged = max(unacknowledged, full_window)
            self._inbox.put(PingAnswer(time.time(), ping.time, ping.position, unacknowledged, slow))
            if 0 < unacknowledged < WINDOW and self._loop.time() >= self._next_probe:
                self._begin_probe(_LONGEST_PROBE_SECONDS if full_window else time.time() - ping.time)

    def on_subscribed(self, granted: Sequence[int]) -> None:
        asked = self._subscribing.popleft()
        codes = dict(zip(asked, granted, strict=False))
        self._refused = [pattern for pattern, code in codes.items() if code >= FIRST_FAILURE_CODE]
        if unqueued := [pattern for pattern, code in codes.items() if code == 0]:
            cost = "events are lost while we are away or slow"
            log.warning(GRANTS_LESS, granted="subscriptions at QoS 0 only", cost=cost, filters=unqueued)
        if self._refused:
            self.unready = f"the broker refuses a subscription to {', '.join(self._refused)}"
            log.error("the broker refuses a subscription", filters=self._refused)
        else:
            self.unready = None
            log.info("subscribed", filters=list(asked))
        self._on_change()

    def _begin(self) -> None:
        if self.options.version != "5" and self.connack.result().session_present:
            self._subscribe_after_queue(None, self._loop.time() + _LONGEST_LULL_WAIT)
        else:
            self.resubscribe()
        self._ping()
        self._publisher.attach(self.connection, self.connack.result(), _status(self._status_topic, "online"))

    def _subscribe_after_queue(self, before: tuple[int, int] | None, deadline: float) -> None:
        """On 3.1.1 a subscription replays retained messages, and aedes's queued ones look just like those.

        The session still has its subscriptions, so we can wait for a lull. Under steady traffic there may be none.
        """
        if self.connection.ended.done() or self.leaving or self._subscribed_at:
            return
        counts = self._received, self._retained
        overdue = before is not None and before[1] == self._retained and self._loop.time() > deadline
        if (before == counts or overdue) and not self._paused:
            self.resubscribe()
        else:
            self._loop.call_later(_LULL_SECONDS, self._subscribe_after_queue, counts, deadline)

    def _keep_alive(self) -> None:
        now = self._loop.time()
        if self._inbox.full:
            self.connection.heard = now  # we are the ones not listening
        super()._keep_alive()
        if self._refused and now - self._subscribed_at > _RESUBSCRIBE_SECONDS:
            self._subscribe(self._refused)

    def _note_reading(self) -> None:
        before, self._read_at = self._read_at, time.time()
        # On a link that is too narrow, we read all the time and fall behind all the same.
        asked = self._pings[0].time if self._pings else self._read_at
        lagging = asked > self._marked_at and self._punctuality.beyond_usual(self._read_at - asked) > _UNREAD_SECONDS
        if self._read_at - before > _UNREAD_SECONDS or lagging or (self._paused and not self._inbox.full):
            self._paused, self._marked_at = False, self._read_at
            self._inbox.put(Unread(self._read_at))
            self._ping()

    def _acknowledge(self, receipt: Receipt) -> None:
        self.connection.acknowledge(receipt.packet_ids)
        self._acknowledged += len(receipt.packet_ids)
        self._position = receipt.position

    def _begin_probe(self, seconds: float) -> None:
        """Steady traffic to a distant broker keeps a steady number of messages in flight, just as a full window does.

        While acknowledgements pause, that number grows only if the window has room.
        """
        self._withheld, self._next_probe = [], self._loop.time() + _PROBE_EVERY_SECONDS
        self._loop.call_later(min(seconds, _LONGEST_PROBE_SECONDS), self._end_probe)

    def _end_probe(self) -> None:
        receipts, self._withheld = self._withheld, None
        if receipts is not None and not self.connection.ended.done():
            self._ping()
            for receipt in receipts:
                self._acknowledge(receipt)

    def _subscribe(self, filters: Sequence[str]) -> None:
        self._subscribing.append(filters)
        subscriptions = self._subscriptions()
        self._inbox.put(Subscribing(time.time(), subscriptions.wanted))
        self._subscribed_at = self._loop.time()
        self.connection.subscribe(filters, subscriptions.controls, subscriptions.signals)

    def _ping(self) -> None:
        self._pings.append(_Ping(time.time(), self._acknowledged, self._position))
        super()._ping()


def _status(topic: str, status: str, cause: str | None = None) -> Publication:
    return Publication(topic, orjson.dumps({"status": status, **({"cause": cause} if cause else {})}))
