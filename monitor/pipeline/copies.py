"""Knows a message that has come before by its timestamp, as when a bridge sends its retained messages again.

Such a copy is a new message to the broker, so its packet id and flags say nothing. A message that is later than its
sender's last is new, as nearly all are. The rest are compared with that last message, and with the latest of all.
A sender is a monitor's stream on one topic.
"""

import math
import struct
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import count, repeat
from typing import NamedTuple
from zlib import crc32

import numpy as np
import orjson

from monitor.model.arrays import Bools, Floats, Ints

_RECENT, _MOST_SENDERS = 32_768, 100_000
_DAY = 86_400_000
_TICKS = (_DAY, 3_600_000, 60_000, 1000, 100)  # milliseconds; any finer clock is taken to tell events apart
_JITTER_SECONDS = 0.5
_STALL_SECONDS = 3.0  # on a poor link. With a second and the jitter, it is less than a bridge's 5 s between tries
_LATE_SECONDS = 2.0  # a message that takes this much longer than others was held up on its way
_DISORDER_SECONDS = 10.0
_WEAR = 0.9  # of a span or an age, so that what an outage adds does not last
_CLOCK, _CLOCK_SAVED_SECONDS = "clock", 61.0  # after the last message. An idle daemon then writes no more
_NEVER = -1.0
_KNOWN_NAMES, _LONGEST_KNOWN_NAME = 50_000, 256


class _Stamp(NamedTuple):
    sender: int  # its complement stands for its last old message, which a bridge sends again at every connection
    digest: int
    occurred: float
    arrived: float  # of the first message with this time; 0 if that is unknown
    lag: float  # the least time that the sender's messages have taken, which includes its clock's error
    grain: int = _DAY  # the most milliseconds that divide a day, this time and the one before
    span: float = _NEVER  # how far apart the sender's events have arrived that had one time
    age: float = 0.0  # and how late they were then


_PACKED = struct.Struct("<qIdddIff")
_RECORD = np.dtype([(name, f"<{code}") for name, code in zip(_Stamp._fields, _PACKED.format[1:], strict=True)])
_PAGE = 64  # stamps in a stored row


class CopyVerdict(Enum):
    COPY = auto()  # it is dropped
    LIKELY = auto()  # it is dropped, and leaves a gap
    UNSURE = auto()  # it counts, between gaps, and is reported


class _Checksums(dict[str, int]):
    def __missing__(self, name: str) -> int:
        checksum = crc32(name.encode("utf-8", "replace"))
        if len(self) >= _KNOWN_NAMES:
            self.clear()
        if len(name) <= _LONGEST_KNOWN_NAME:
            self[name] = checksum
        return checksum


class CopyJudge:
    """For all of a pipeline's monitors. What it remembers is a log of stamps, which is stored in pages."""

    def __init__(self, stored: Iterable[tuple[str, bytes]] = ()) -> None:
        rows = dict(stored)
        # What was published before `heard` has arrived. The log has all that has arrived since `whole_since`.
        self._heard, self._whole_since, self._newest = orjson.loads(rows.pop(_CLOCK, b"[0.0, 0.0, 0.0]"))
        self._log = bytearray(b"".join(rows[page] for page in sorted(rows, key=int)))
        self._start = min(map(int, rows), default=0)  # a row is named by the position of its first stamp
        self._last = dict(zip(np.frombuffer(self._log, _RECORD)["sender"].tolist(), count(self._start)))
        self._saved_start, self._saved_end, self._saved_heard = self._start, self._end, self._heard
        self._checksum = _Checksums().__getitem__

    def time_passes(self, now: float) -> None:
        self._heard = now

    def sender(self, monitor: str, topic: str, stream: str) -> int:
        return self._checksum(topic) << 31 ^ self._checksum(stream) ^ self._checksum(monitor)

    def senders(self, monitor: str, topics: Iterable[str], streams: Sequence[str], stream: Ints) -> Ints:
        """As `sender` for each topic, with the stream at that place."""
        of_topics, of_streams = (np.fromiter(map(self._checksum, names), np.int64) for names in (topics, streams))
        return of_topics << 31 ^ of_streams.take(stream) ^ self._checksum(monitor)

    def judge(
        self, sender: int, digest: int, occurred: float, arrived: float, waited: bool, polled: bool
    ) -> CopyVerdict | None:
        """None for a new message. It does no harm to hear a `polled` state twice running."""
        stamp = _Stamp(sender, digest, occurred, arrived, arrived - occurred)
        last, verdict = self._last_of(sender), None
        if last and occurred < last.occurred:
            verdict = self._from_the_past(stamp, last)
            if verdict or occurred < last.occurred - _DISORDER_SECONDS:
                self._write([~sender], _PACKED.pack(~sender, *stamp[1:]), arrived)
        elif last and (occurred, digest) == (last.occurred, last.digest):
            if polled:
                return None
            verdict = self._twice_running(stamp, last, waited)
            if last.span == _NEVER and not _tick(last):
                return verdict  # what may be a copy is no proof that a fine clock gives two events one time
        if verdict in (None, CopyVerdict.UNSURE):
            self._write([sender], _PACKED.pack(*_following(stamp, last or stamp, first=not last)), arrived)
        return verdict

    def judge_all(
        self, senders: Ints, digests: Ints, occurred: Floats, arrived: Floats, waited: Bools, polled: Bools
    ) -> dict[int, CopyVerdict]:
        """As `judge` for each, by position. Senders whose times only rise are dealt with all at once."""
        order = senders.argsort(kind="stable")
        stamps = np.zeros(len(order), _RECORD)
        stamps["span"], stamps["lag"] = _NEVER, math.inf
        places = np.fromiter(map(self._last.get, senders[order].tolist(), repeat(-1)), np.int64, len(order))
        stamps[places >= 0] = np.frombuffer(self._log, _RECORD)[places[places >= 0] - self._start]
        before = stamps["occurred"].copy()
        for name, cells in zip(_Stamp._fields, (senders, digests, occurred, arrived), strict=False):
            stamps[name] = cells[order]
        first = np.append(True, stamps["sender"][1:] != stamps["sender"][:-1])
        before[~first] = stamps["occurred"][:-1][~first[1:]]
        lags = np.minimum.reduceat(stamps["arrived"] - stamps["occurred"], np.flatnonzero(first))
        stamps["lag"] = np.minimum(stamps["lag"], lags.take(first.cumsum() - 1))
        stamps["grain"] = np.gcd(np.gcd(_milliseconds(stamps["occurred"]), _DAY), _milliseconds(before))
        odd = np.zeros(0, np.int64)
        if (not_later := stamps["occurred"] <= before).any():
            in_doubt = np.isin(stamps["sender"], stamps["sender"][not_later])
            odd, stamps = np.sort(order[in_doubt]), stamps[~in_doubt]
        self._write(stamps["sender"].tolist(), stamps.tobytes(), arrived.max().item())
        verdicts = map(
            self.judge, *(cells[odd].tolist() for cells in (senders, digests, occurred, arrived, waited, polled))
        )
        return {at: verdict for at, verdict in zip(odd.tolist(), verdicts, strict=True) if verdict}

    def take_changes(self) -> dict[str, bytes | None]:
        """What to store since the last call. None deletes a key."""
        unsettled = self._log and self._saved_heard < self._newest + _CLOCK_SAVED_SECONDS
        if self._saved_end == self._end and not (unsettled and abs(self._heard - self._saved_heard) >= _JITTER_SECONDS):
            return {}
        gone = dict.fromkeys(map(str, range(self._saved_start, min(self._start, self._saved_end), _PAGE)))
        changes = gone | self._rows(max(self._saved_end, self._start))
        self._saved_start, self._saved_end, self._saved_heard = self._start, self._end, self._heard
        return changes

    def snapshot(self) -> dict[str, bytes]:
        return self._rows(self._start) if self._log else {}

    @property
    def _end(self) -> int:
        return self._start + len(self._log) // _PACKED.size

    def _last_of(self, sender: int) -> _Stamp | None:
        at = self._last.get(sender)
        return None if at is None else _Stamp._make(_PACKED.unpack_from(self._log, (at - self._start) * _PACKED.size))

    def _twice_running(self, stamp: _Stamp, first: _Stamp, waited: bool) -> CopyVerdict | None:
        """Two events that are alike have one time only if they happen within a tick of their clock."""
        tick, coarsest = _tick(first), first.grain / 1000
        stall = _STALL_SECONDS if tick else 0.0  # on a fine clock, one seldom falls between two such events
        apart = (self._heard if waited else stamp.arrived) - first.arrived - _JITTER_SECONDS
        # A bridge that has been away sends what it has queued, and at once the last of that again.
        age = first.arrived - first.occurred - first.lag
        if first.span != _NEVER:
            if apart > max(coarsest + stall, 2 * first.span):
                return CopyVerdict.LIKELY
            return CopyVerdict.UNSURE if not waited and age > 2 * first.age + coarsest + _LATE_SECONDS else None
        if not tick:
            if apart > 0 or not stamp.arrived:
                return CopyVerdict.COPY
            return CopyVerdict.LIKELY if age > _LATE_SECONDS else CopyVerdict.UNSURE  # a burst may have two in a tick
        if apart > tick:
            return CopyVerdict.UNSURE if apart + age < coarsest + stall else CopyVerdict.COPY
        return CopyVerdict.UNSURE if age > tick + _LATE_SECONDS else None

    def _from_the_past(self, stamp: _Stamp, last: _Stamp) -> CopyVerdict | None:
        old = self._last_of(~stamp.sender)
        if old and (old.digest, old.occurred) == (stamp.digest, stamp.occurred):
            return CopyVerdict.COPY
        records = np.frombuffer(self._log, _RECORD)
        alike = records[np.flatnonzero(records["digest"] == stamp.digest)]
        if ((alike["sender"] == stamp.sender) & (alike["occurred"] == stamp.occurred)).any():
            # Copies come all at once. A coarse clock that was set back goes through its old times at its own pace.
            running = old and old.arrived >= last.arrived and _tick(last)
            paced = old and _JITTER_SECONDS < stamp.occurred - old.occurred < 2 * (stamp.arrived - old.arrived)
            return CopyVerdict.UNSURE if running and paced else CopyVerdict.COPY
        if old and abs(stamp.lag - old.lag) < _DISORDER_SECONDS:
            return None  # a second clock, which keeps its own time
        behind = last.occurred - stamp.occurred
        return CopyVerdict.UNSURE if behind > _DISORDER_SECONDS and last.arrived - behind < self._whole_since else None

    def _write(self, senders: list[int], stamps: bytes, now: float) -> None:
        self._whole_since, self._newest = self._whole_since or now, now
        self._last.update(zip(senders, count(self._end)))
        self._log += stamps
        if self._end - self._start > 2 * (_RECENT + len(self._last)) or len(self._last) > _MOST_SENDERS + _RECENT:
            self._shorten()

    def _shorten(self) -> None:
        """Keeps the recent stamps, and after them the last of each sender that has none among those."""
        records, cut = np.frombuffer(self._log, _RECORD), (self._end - self._start - _RECENT) // _PAGE * _PAGE
        lasts = np.fromiter(self._last.values(), np.int64) - self._start
        quiet = records[lasts[lasts < cut]]
        forgotten, kept = np.split(quiet[quiet["arrived"].argsort()], [max(len(lasts) - _MOST_SENDERS, 0)])
        for sender in forgotten["sender"].tolist():
            del self._last[sender]
        self._last.update(zip(kept["sender"].tolist(), count(self._end)))
        self._whole_since = max(self._whole_since, records["arrived"][:cut].max().item())
        self._log, self._start = self._log[cut * _PACKED.size :] + kept.tobytes(), self._start + cut

    def _rows(self, position: int) -> dict[str, bytes]:
        """The clock, and the pages from that stamp's on."""
        rows = {_CLOCK: orjson.dumps([self._heard, self._whole_since, self._newest])}
        for first in range(position - position % _PAGE, self._end, _PAGE) if position < self._end else ():
            at = (first - self._start) * _PACKED.size
            rows[str(first)] = bytes(self._log[at : at + _PAGE * _PACKED.size])
        return rows


def _following(stamp: _Stamp, last: _Stamp, *, first: bool) -> _Stamp:
    """With what it shows of its sender's clock, which may be read seldom, or stand still."""
    lag = min(stamp.lag, last.lag)
    if first or stamp.occurred != last.occurred:
        grain = math.gcd(round(stamp.occurred * 1000), round(last.occurred * 1000), _DAY)
        return _Stamp(*stamp[:4], lag, grain, last.span, last.age)
    age, usual = last.arrived - last.occurred - lag, last.age * _WEAR
    # Only a message that was judged may raise the usual age, or a backlog would excuse the copy at its end.
    age = max(age, usual) if stamp.digest == last.digest or last.span == _NEVER else max(min(age, last.age), usual)
    span = max(stamp.arrived - last.arrived, last.span * _WEAR, 0.0)
    return _Stamp(*stamp[:3], last.arrived, lag, last.grain, span, age)


def _tick(stamp: _Stamp) -> float:
    """The likely one of its clock, in seconds. It is 0 for a fine clock."""
    return next((tick / 1000 for tick in _TICKS if not stamp.grain % tick), 0.0)


def _milliseconds(times: Floats) -> Ints:
    return np.rint(times * 1000).astype(np.int64)
