"""The general transport: paho-mqtt, driven by the event loop. It speaks 3.1.1 and 5, and websockets."""

import asyncio
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

from paho.mqtt.client import Client, ConnectFlags, DisconnectFlags, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from monitor.model.messages import Command, Message, Publication
from monitor.mqtt.client import ANSWER_SECONDS, configure
from monitor.mqtt.connection import (
    FIRST_FAILURE_CODE,
    LAST_PACKET_ID,
    TOO_LARGE,
    TOO_LARGE_CODE,
    WILL_REFUSALS,
    WINDOW,
    BrokerRefusedError,
    ConnAck,
    Connection,
    ConnectOptions,
    PacketListener,
    Publishing,
    UnreadablePacketError,
    WillRefusedError,
    WrongVersionError,
    ask_for_more,
)

_READS_PER_TURN = 500


class _PingingClient(Client):
    """paho keeps pings to itself. To us, an answer proves that the broker has dealt with all that went before."""

    on_ping_answer: Callable[[], None]
    too_large = False  # what the latest PUBACK really said

    def ping(self) -> None:
        self._send_pingreq()

    def _handle_pingresp(self) -> MQTTErrorCode:
        self.on_ping_answer()
        return super()._handle_pingresp()

    def _handle_pubackcomp(self, cmd: Literal["PUBACK", "PUBCOMP"]) -> MQTTErrorCode:
        packet = self._in_packet["packet"]
        self.too_large = len(packet) > 2 and packet[2] == TOO_LARGE_CODE
        if self.too_large:
            packet[2] = FIRST_FAILURE_CODE
        return super()._handle_pubackcomp(cmd)


class PahoConnection(Connection):
    def __init__(self, options: ConnectOptions, listener: PacketListener) -> None:
        super().__init__(options, listener)
        self._mqtt5 = options.version == "5"
        self._descriptor: int | None = None  # while the loop watches the socket
        self._reading = True
        self._messages: list[Message] = []
        self._client = client = _PingingClient(
            CallbackAPIVersion.VERSION2,
            options.client_id,
            clean_session=None if self._mqtt5 else not options.persistent,
            protocol=MQTTProtocolVersion.MQTTv5 if self._mqtt5 else MQTTProtocolVersion.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.connect_timeout = ANSWER_SECONDS
        client.max_inflight_messages = 0  # the publisher keeps its own window
        if options.will:
            client.will_set(*options.will, qos=self.publishing.qos, retain=self.publishing.retain)
        client.on_connect = self._on_connect
        client.on_message = self._on_message
        client.on_ping_answer = lambda: self._in_order().on_ping_answer()
        client.on_subscribe = self._on_subscribe
        client.on_publish = self._on_publish
        client.on_disconnect = self._on_disconnect

    async def open(self) -> None:
        client = self._client
        configure(client, self._options.settings, self._options.directory)
        # With these callbacks set, paho leaves all writing to us, so the thread only makes the connection.
        client.on_socket_register_write = lambda *_: self._set_writing(True)
        client.on_socket_unregister_write = lambda *_: self._set_writing(False)
        client.on_socket_close = lambda *_: self._stop_watching()
        await asyncio.to_thread(self._connect)
        stream = client.socket()
        assert stream is not None
        self._descriptor = descriptor = stream.fileno()
        with socket.socket(fileno=socket.dup(descriptor)) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._set_writing(True)
        self._loop.add_reader(descriptor, self._read)

    def subscribe(self, filters: Sequence[str], with_retained: Sequence[str], once: Sequence[str] = ()) -> None:
        if self._mqtt5:
            always = SubscribeOptions(1, noLocal=True, retainHandling=SubscribeOptions.RETAIN_SEND_ON_SUBSCRIBE)
            never = SubscribeOptions(1, noLocal=True, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
            if_new = SubscribeOptions(1, noLocal=True, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
            options = dict.fromkeys(once, if_new) | dict.fromkeys(with_retained, always)
            self._client.subscribe([(pattern, options.get(pattern, never)) for pattern in filters])
        else:
            self._client.subscribe([(pattern, 1) for pattern in filters])

    def unsubscribe(self, filters: Sequence[str]) -> None:
        self._client.unsubscribe(list(filters))

    def publish(self, publication: Publication) -> int:
        return self._client.publish(*publication, qos=self.publishing.qos, retain=self.publishing.retain).mid

    def send_command(self, command: Command) -> None:
        self._client.publish(*command)

    def acknowledge(self, packet_ids: Sequence[int]) -> None:
        for packet_id in packet_ids:
            self._client.ack(packet_id, 1)

    def ping(self) -> None:
        self._client.ping()

    def set_reading(self, reading: bool) -> None:
        if self._descriptor is None or reading == self._reading:
            return
        self._reading = reading
        if reading:
            self._loop.add_reader(self._descriptor, self._read)
            self._read_what_tls_holds()
        else:
            self._loop.remove_reader(self._descriptor)

    def disconnect(self) -> None:
        self._client.disconnect()

    def _connect(self) -> None:
        settings = self._options.settings
        host, port, keepalive = settings.address.host, settings.address.port, int(settings.keepalive)
        if not self._mqtt5:
            self._client.connect(host, port, keepalive)
            return
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        persistent = self._options.persistent
        properties.SessionExpiryInterval = int(settings.session_expiry) if persistent else 0
        properties.ReceiveMaximum = WINDOW
        self._client.connect(host, port, keepalive, clean_start=not persistent, properties=properties)

    def _read(self) -> None:
        """paho reads about one packet a call. Those of a turn are handed over together."""
        if self._descriptor is None or not self._reading:
            return
        self.heard = self._loop.time()
        try:
            for _ in range(_READS_PER_TURN):
                before = len(self._messages)
                status = self._client.loop_read()
                if status == MQTTErrorCode.MQTT_ERR_PROTOCOL:
                    self._end(UnreadablePacketError("paho cannot read a packet"))
                if status or len(self._messages) <= before:
                    break
        finally:
            self._in_order()
        if self._descriptor is not None:
            with suppress(OSError), socket.socket(fileno=socket.dup(self._descriptor)) as plain:
                ask_for_more(plain)
        self._read_what_tls_holds()

    def _read_what_tls_holds(self) -> None:
        """Bytes that are already decrypted don't make the socket readable."""
        stream: Any = self._client.socket()
        if self._descriptor is not None and self._options.settings.address.tls and stream.pending():
            self._loop.call_soon(self._read)

    def _in_order(self) -> PacketListener:
        """The listener, once it has had the messages read so far."""
        if self._messages:
            messages, self._messages = self._messages, []
            self._listener.on_messages(messages)
        return self._listener

    def _on_connect(
        self, _client: Client, _data: object, flags: ConnectFlags, reason: ReasonCode, offer: Properties | None
    ) -> None:
        if reason == "Unsupported protocol version":
            self._end(WrongVersionError(f"the broker does not speak MQTT {self._options.version}"))
        elif reason.value in WILL_REFUSALS:
            self._end(WillRefusedError(f"the broker says: {reason}"))
        elif reason.is_failure:
            self._end(BrokerRefusedError(f"the broker says: {reason}"))
        else:
            self._listener.on_connack(
                ConnAck(
                    flags.session_present,
                    getattr(offer, "ReceiveMaximum", LAST_PACKET_ID),
                    getattr(offer, "MaximumPacketSize", None),
                    getattr(offer, "ServerKeepAlive", None),
                    getattr(offer, "SessionExpiryInterval", None),
                    Publishing(bool(getattr(offer, "RetainAvailable", True)), min(getattr(offer, "MaximumQoS", 1), 1)),
                    getattr(offer, "TopicAliasMaximum", 0),
                )
            )

    def _on_message(self, _client: Client, _data: object, message: MQTTMessage) -> None:
        try:
            topic = message.topic
        except UnicodeDecodeError as error:
            topic = error.object.decode(errors="surrogateescape")
        packet_id = message.mid if message.qos else 0
        self._messages.append(Message(topic, bytes(message.payload), packet_id, message.retain, message.dup))

    def _on_subscribe(self, _client: Client, _data: object, _id: int, reasons: list[ReasonCode], _more: object) -> None:
        self._in_order().on_subscribed([reason.value for reason in reasons])

    def _on_publish(self, _client: Client, _data: object, packet_id: int, reason: ReasonCode, _more: object) -> None:
        if self.publishing.qos:  # otherwise paho tells only of having written it
            refusal = TOO_LARGE if self._client.too_large else str(reason)
            self._listener.on_published(packet_id, refusal if reason.is_failure else None)

    def _on_disconnect(
        self, _client: Client, _data: object, flags: DisconnectFlags, reason: ReasonCode, _more: object
    ) -> None:
        cause = ConnectionError("the connection was closed")
        if flags.is_disconnect_packet_from_server:
            cause = BrokerRefusedError(f"the broker says: {reason}")
        self._loop.call_soon(self._end, cause)  # by then, `_read` may know more

    def _end(self, cause: OSError) -> None:
        """For use inside paho's callbacks, after which it closes the socket itself."""
        self._in_order()
        if not self.ended.done():
            self.ended.set_result(cause)

    def _set_writing(self, writing: bool) -> None:
        if self._descriptor is not None and writing:
            self._loop.add_writer(self._descriptor, self._client.loop_write)
        elif self._descriptor is not None:
            self._loop.remove_writer(self._descriptor)

    def _stop_watching(self) -> None:
        if self._descriptor is not None:
            self._loop.remove_reader(self._descriptor)
            self._loop.remove_writer(self._descriptor)
            self._descriptor = None

    def _drop_socket(self) -> None:
        self._stop_watching()
        if stream := self._client.socket():
            with suppress(OSError):
                stream.close()
