"""The fast transport: the mqtt5 codec on an asyncio Protocol, reading and acknowledging in bulk."""

import asyncio
import re
from collections.abc import Sequence
from functools import cache
from itertools import cycle
from typing import cast

import mqtt5

from monitor.config.credentials import read_password, tls_context
from monitor.model.messages import Command, Message, Publication
from monitor.mqtt.client import ANSWER_SECONDS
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

_QOS = mqtt5.QoS.AT_MOST_ONCE, mqtt5.QoS.AT_LEAST_ONCE
_REST_SECONDS = 0.001
_TOO_LARGE_ANSWER = re.compile(b"(?s)\x40(?:\3(..)%c|\4(..)%c\0)" % (TOO_LARGE_CODE, TOO_LARGE_CODE))


@cache
def _acknowledgement(packet_id: int) -> bytes:
    return mqtt5.PubAckPacket(packet_id).write()


def _describe(reason: mqtt5.ConnAckReasonCode | mqtt5.PubAckReasonCode | mqtt5.DisconnectReasonCode) -> str:
    return reason.name.replace("_", " ").capitalize()


class CodecConnection(Connection, asyncio.Protocol):
    def __init__(self, options: ConnectOptions, listener: PacketListener) -> None:
        super().__init__(options, listener)
        self._transport: asyncio.Transport | None = None
        self._unread = bytearray()
        self._unsent: list[bytes] = []  # what is published in one turn of the loop goes in one write
        self._packet_ids = cycle(range(1, LAST_PACKET_ID + 1))
        self._reading = True  # as we were asked
        self._rest: asyncio.TimerHandle | None = None

    async def open(self) -> None:
        options = self._options
        settings, directory, will = options.settings, options.directory, options.will
        retain, qos = self.publishing.retain, _QOS[self.publishing.qos]
        connect = mqtt5.ConnectPacket(
            options.client_id,
            username=settings.user,
            password=read_password(settings, directory),
            clean_start=not options.persistent,
            will=mqtt5.Will(will.topic, payload=will.payload, qos=qos, retain=retain) if will else None,
            keep_alive=int(settings.keepalive),
            session_expiry_interval=int(settings.session_expiry) if options.persistent else 0,
            receive_max=WINDOW,
        )
        address, tls = settings.address, tls_context(settings, directory)
        async with asyncio.timeout(ANSWER_SECONDS):
            await self._loop.create_connection(lambda: self, address.host, address.port, ssl=tls)
        self._send(connect.write())

    def subscribe(self, filters: Sequence[str], with_retained: Sequence[str], once: Sequence[str] = ()) -> None:
        always, never = mqtt5.RetainHandling.SEND_ALWAYS, mqtt5.RetainHandling.SEND_NEVER
        if_new = mqtt5.RetainHandling.SEND_IF_SUBSCRIPTION_NOT_EXISTS
        wanted = [
            mqtt5.TopicFilter(
                pattern,
                max_qos=_QOS[1],
                no_local=True,
                retain_as_published=False,
                retain_handling=always if pattern in with_retained else if_new if pattern in once else never,
            )
            for pattern in filters
        ]
        self._send(mqtt5.SubscribePacket(next(self._packet_ids), wanted).write())

    def unsubscribe(self, filters: Sequence[str]) -> None:
        self._send(mqtt5.UnsubscribePacket(next(self._packet_ids), list(filters)).write())

    def publish(self, publication: Publication) -> int:
        packet_id = next(self._packet_ids)
        retain, qos = self.publishing
        packet = mqtt5.PublishPacket(*publication, qos=_QOS[qos], retain=retain, packet_id=packet_id if qos else None)
        if not self._unsent:
            self._loop.call_soon(self._send, b"")
            self._end_rest()  # the next alarm may be waiting for this one's answer
        self._unsent.append(packet.write())
        return packet_id

    def send_command(self, command: Command) -> None:
        self._send(mqtt5.PublishPacket(*command).write())

    def acknowledge(self, packet_ids: Sequence[int]) -> None:
        self._send(b"".join(map(_acknowledgement, packet_ids)))
        self._end_rest()  # a small window is refilled at once

    def ping(self) -> None:
        self._send(mqtt5.PingReqPacket().write())

    def set_reading(self, reading: bool) -> None:
        self._reading = reading
        if self._transport and not self._rest:
            (self._transport.resume_reading if reading else self._transport.pause_reading)()

    def disconnect(self) -> None:
        self._send(mqtt5.DisconnectPacket().write())
        if self._transport:
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        self.abort(error if isinstance(error, OSError) else ConnectionError("the broker closed the connection"))

    def data_received(self, data: bytes) -> None:
        before, self.heard = self.heard, self._loop.time()
        dense = self.heard - before < 3 * _REST_SECONDS
        self._unread += data
        if self._transport:
            ask_for_more(self._transport.get_extra_info("socket"))
        while not self.ended.done():
            messages, other = self._read_messages()
            if messages:
                self._listener.on_messages(messages)
                if dense:
                    self._begin_rest()
            if other is None:
                return
            if not isinstance(other, ValueError):
                self._dispatch(other)
            elif answer := _TOO_LARGE_ANSWER.match(bytes(self._unread[:6])):
                del self._unread[: answer.end()]
                self._listener.on_published(int.from_bytes(answer[1] or answer[2]), TOO_LARGE)
            else:
                self.abort(UnreadablePacketError(f"the mqtt5 codec cannot read a packet: {other}"))

    def _begin_rest(self) -> None:
        """A broker writes each message by itself, and every read takes the interpreter from the engines' thread."""
        if self._transport and not self._rest:
            self._transport.pause_reading()
            self._rest = self._loop.call_later(_REST_SECONDS, self._end_rest)

    def _end_rest(self) -> None:
        if self._rest:
            self._rest.cancel()
            self._rest = None
            self.set_reading(self._reading)

    def _read_messages(self) -> "tuple[list[Message], mqtt5.Packet | ValueError | None]":
        """The messages that come next, and what stands after them: None if it has not all arrived."""
        messages: list[Message] = []
        read, make, offset = mqtt5.read, tuple.__new__, 0
        other: mqtt5.Packet | ValueError | None
        with memoryview(self._unread) as unread:
            try:
                while True:
                    other, size = read(unread[offset:])
                    offset += size
                    if type(other) is not mqtt5.PublishPacket:
                        break
                    fields = other.topic, other.payload, other.packet_id or 0, other.retain, other.duplicate
                    messages.append(make(Message, fields))  # twice as quick as the named tuple's own constructor
            except IndexError:
                other = None
            except ValueError as error:
                other = error
        del self._unread[:offset]
        return messages, other

    def _dispatch(self, packet: "mqtt5.Packet") -> None:
        match packet:
            case mqtt5.PubAckPacket():
                refused = packet.reason_code.value >= FIRST_FAILURE_CODE
                self._listener.on_published(packet.packet_id, _describe(packet.reason_code) if refused else None)
            case mqtt5.PingRespPacket():
                self._listener.on_ping_answer()
            case mqtt5.SubAckPacket():
                self._listener.on_subscribed([reason.value for reason in packet.reason_codes])
            case mqtt5.ConnAckPacket(reason_code=mqtt5.ConnAckReasonCode.SUCCESS):
                self._listener.on_connack(
                    ConnAck(
                        packet.session_present,
                        packet.receive_max,
                        packet.max_packet_size,
                        packet.server_keep_alive,
                        packet.session_expiry_interval,
                        Publishing(packet.retain_available, min(packet.max_qos.value, 1)),
                        packet.topic_alias_max,
                    )
                )
            case mqtt5.ConnAckPacket(reason_code=mqtt5.ConnAckReasonCode.UNSUPPORTED_PROTOCOL_VERSION):
                self.abort(WrongVersionError("the broker does not speak MQTT 5"))
            case mqtt5.ConnAckPacket(reason_code=refusal) if refusal.value in WILL_REFUSALS:
                self.abort(WillRefusedError(f"the broker says: {_describe(refusal)}"))
            case mqtt5.ConnAckPacket() | mqtt5.DisconnectPacket():
                self.abort(BrokerRefusedError(f"the broker says: {_describe(packet.reason_code)}"))

    def _send(self, data: bytes) -> None:
        data, self._unsent = b"".join([*self._unsent, data]), []
        if self._transport and not self._transport.is_closing():
            self._transport.write(data)

    def _drop_socket(self) -> None:
        transport, self._transport = self._transport, None
        if transport:
            transport.abort()
