"""One connection to the NATS servers, with nats-py's JetStream API on it."""

import asyncio
import random
from base64 import b64decode
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

import nats.errors
import orjson
from nats.js import JetStreamContext
from nats.js.api import Header
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError

from monitor.cluster.wire import RawClient, Sink
from monitor.config.credentials import read_password, tls_context
from monitor.config.settings.cluster import ClusterSettings
from monitor.model.errors import InputError

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

ANSWER_SECONDS = 2.0
_NO_MESSAGE, _DELETED_ALREADY = 10037, (10043, 10057)  # JetStream's error codes
_NOT_ANSWERING = "JetStream is not answering; is it on, and are most servers up?"


class UnavailableError(ConnectionError):
    """The servers did not do what was asked, or did not say that they had. It may work later."""


class StoredMessage(NamedTuple):
    sequence: int
    subject: str
    payload: bytes
    time: float
    headers: bytes | None


class JetStream:
    """It never waits for a connection: while there is none, every request raises `UnavailableError`."""

    def __init__(self, settings: ClusterSettings, directory: Path, servers: Sequence[str] = ()) -> None:
        self._settings, self._directory = settings, directory
        self._servers = list(servers or settings.servers)
        random.shuffle(self._servers)
        self._client = RawClient()
        self._cause = "not yet connected"
        self.connections = 0  # so far; a subscription ends with its connection
        self._login()

    @property
    def connected(self) -> bool:
        return self._client.is_connected

    @property
    def server(self) -> str:
        return self._servers[0]

    @property
    def version(self) -> tuple[int, int]:
        version = self._client.connected_server_version
        return version.major, version.minor

    @property
    def max_payload(self) -> int:
        return self._client.max_payload

    async def open(self) -> None:
        """Tries each server once, unless there is a connection already."""
        if self.connected:
            return
        await self.close()
        causes = []
        for _ in self._servers:
            self._servers.append(self._servers.pop(0))  # the one that has just failed goes last
            self._client = RawClient()
            try:
                await self._client.connect(
                    self._servers[0],
                    name="fsm-monitor",
                    error_cb=self._on_error,
                    # A reconnecting client would send what it had buffered, however stale.
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    connect_timeout=int(ANSWER_SECONDS),
                    ping_interval=1,
                    max_outstanding_pings=4,
                    **self._login(),
                )
            except (nats.errors.Error, OSError, InputError) as error:  # the last while a secret is being replaced
                await self._on_error(error)
                await self.close()
                causes.append(f"{self._servers[0]}: {self._cause}")
            else:
                self.connections += 1
                return
        raise UnavailableError(f"cannot connect to {'; '.join(sorted(causes))}")

    async def close(self) -> None:
        with suppress(nats.errors.Error, OSError):
            await asyncio.wait_for(self._client.close(), ANSWER_SECONDS)

    @contextmanager
    def api(self, timeout: float = ANSWER_SECONDS) -> Iterator[JetStreamContext]:
        """Any error of the library's that leaves the block becomes an `UnavailableError`."""
        try:
            yield self._client.jetstream(timeout=timeout)
        except (APIError, NoStreamResponseError) as error:
            said = getattr(error, "description", None)
            raise UnavailableError(f"NATS says: {said}" if said else _NOT_ANSWERING) from None
        except TimeoutError:
            raise UnavailableError("JetStream did not answer in time; are most servers up?") from None
        except (nats.errors.Error, OSError) as error:
            raise UnavailableError(f"not connected to NATS: {_words(error)}") from None

    async def send(self, subject: str, payload: bytes = b"", reply: str = "") -> None:
        with self.api():
            await self._client.publish(subject, payload, reply)

    async def listen(self, sink: Sink) -> tuple[str, Callable[[], Awaitable[None]]]:
        """An inbox under which the sink gets everything, and what ends that."""
        inbox = self._client.new_inbox()
        return inbox, await self.subscribe(f"{inbox}.*", sink)

    async def subscribe(self, subject: str, sink: Sink) -> Callable[[], Awaitable[None]]:
        with self.api():
            return await self._client.listen(subject, sink)

    async def store(self, subject: str, payload: bytes, *, after: int) -> int:
        """Stores the message if the subject's last has that sequence number, and returns its own."""
        with self.api() as api:
            return (
                await api.publish(subject, payload, headers={Header.EXPECTED_LAST_SUBJECT_SEQUENCE: str(after)})
            ).seq

    async def get(self, stream: str, sequence: int, subject: str | None = None) -> StoredMessage | None:
        """The message with that number or, given a subject, the first on it from that number on."""
        with self.api() as api:
            try:
                found: Any = await api.get_msg(stream, sequence, subject, next=bool(subject))
            except NotFoundError as error:
                if error.err_code == _NO_MESSAGE:  # a missing stream must not pass for an empty one
                    return None
                raise
        headers = b64decode(found.hdrs) if found.hdrs else None
        return StoredMessage(found.seq, found.subject, found.data or b"", found.time.timestamp(), headers)

    async def delete(self, stream: str, sequence: int) -> None:
        """The library's `delete_msg` has no `no_erase`, so the server would overwrite each message on its disk."""
        request = orjson.dumps({"seq": sequence, "no_erase": True})
        with self.api():
            reply = await self._client.request(f"$JS.API.STREAM.MSG.DELETE.{stream}", request, ANSWER_SECONDS)
            if (error := orjson.loads(reply.data).get("error")) and error.get("err_code") not in _DELETED_ALREADY:
                APIError.from_error(error)

    def _login(self) -> dict[str, Any]:
        password = read_password(self._settings, self._directory)
        return {
            "user": self._settings.username,
            "password": password and password.decode(errors="replace"),
            "tls": tls_context(self._settings, self._directory),
        }

    async def _on_error(self, error: Exception) -> None:
        if not isinstance(error, nats.errors.NoServersError):
            self._cause = _words(error)


async def with_retries(
    attempt: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments, seconds: float = 30.0
) -> T:
    """For commands: outlasts an election, and then gives up with the cause."""
    deadline = asyncio.get_running_loop().time() + seconds
    while True:
        try:
            return await attempt(*arguments)
        except UnavailableError as error:
            if asyncio.get_running_loop().time() > deadline:
                raise InputError(str(error)) from None
        await asyncio.sleep(0.25)


def _words(error: Exception) -> str:
    return str(error).removeprefix("nats: ") or "no answer"
