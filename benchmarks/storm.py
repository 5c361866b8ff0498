"""Many streams fall silent together, or all jam with their next event.

The daemon has its default settings and a stock Mosquitto, whose queue holds 1,000 messages. Each stream has a full ring
of recent events, and the daemon has raised both kinds of alarm before, so that its code is loaded. The cost is its
processor time beyond what it spends at rest, and the growth of its resident set at the peak, from before the first
alarm until a second after the broker has the last. The rows take turns, so that a noisy spell hits them all. Loss is
counted in one more storm, during which another stream sends 1,000 events a second. With --against, another checkout
goes through the same silence.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.measuring import print_table, require_agreement
from monitor.config.loading import load_config
from monitor.engine.building import engine_for
from monitor.model.events import Event
from monitor.model.results import AlarmChange
from tests.support.belts import JAM, TRIP, belt_events, wait_for_events
from tests.support.broker import Mosquitto
from tests.support.daemon import Daemon
from tests.support.environment import ROOT, eventually, program

RATE, BURST, REST_SECONDS = 1000, 20, 4
HISTORIES, HEALTHY_EVENTS, PER_MESSAGE, STREAMS_AT_ONCE = 61, 35, 2000, 20_000
PAYLOAD = {"events": "@", "stream": "[0]", "symbol": "[1]"}


class Storm(NamedTuple):
    processor: float  # seconds, for all the alarms
    memory: float  # bytes an alarm
    sent: int
    lost: int


class BusyStream(threading.Thread):
    def __init__(self, broker: Mosquitto) -> None:
        super().__init__(daemon=True)
        self._port, self.sent, self.stopping = str(broker.port), 0, threading.Event()

    def run(self) -> None:
        command = [program("mosquitto_pub"), "-h", "127.0.0.1", "-p", self._port, "-q", "1", "-t", "busy/1", "-l"]
        symbols, began = cycle(TRIP), time.monotonic()
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, bufsize=1) as publisher:
            assert publisher.stdin
            while not self.stopping.wait(max(began + self.sent / RATE - time.monotonic(), 0)):
                publisher.stdin.write("\n".join(islice(symbols, BURST)) + "\n")
                self.sent += BURST


class Plant:
    """A stopped daemon, whose streams are about to fall silent, or to jam with their next event."""

    def __init__(self, folder: Path, checkout: Path, kind: str, streams: int) -> None:
        self._broker = broker = Mosquitto(folder, ())
        self._daemon = daemon = Daemon(folder, broker.url, mqtt={"queue_limit": 1000})
        daemon.environment |= {"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"}
        belts = daemon.settings["monitors"][0]
        daemon.settings["monitors"] += [
            {**belts, "name": "busy", "topic": "busy/{stream}"},
            {**belts, "name": "warm", "topic": "warm/{stream}", "silence": {"limit": 1}},
        ]
        belts |= {"topic": "plant", "payload": PAYLOAD}
        daemon.write()
        self._names, self._silent = [f"belt-{number}" for number in range(streams)], kind == "silence"
        self._histories = [_history(daemon, kind, seed) for seed in range(HISTORIES)]
        with broker, daemon:
            self._all_speak(slice(-1))
            if self._silent:
                self._all_speak(slice(-1, None))
            daemon.stop()
        belts |= {"silence": {"limit": 12 + streams / 8000}} if self._silent else {}
        daemon.write()
        self._prepared = shutil.copytree(daemon.directory, folder / "prepared")

    def storm(self, *, with_busy_stream: bool = False) -> Storm:
        """Each has a new daemon, or the alarms would fit in memory that has been freed."""
        broker, daemon = self._broker, self._daemon
        shutil.rmtree(daemon.directory)
        shutil.copytree(self._prepared, daemon.directory)
        with broker, daemon:
            process, busy = psutil.Process(daemon.process.pid), BusyStream(broker)
            broker.publish(("warm/up", symbol) for symbol in JAM * 2)
            eventually(lambda: len((daemon.stream("up", "warm") or {}).get("active", ())) == 2)
            if with_busy_stream:
                busy.start()
            resting, began = _processor(process), time.monotonic()
            time.sleep(REST_SECONDS)
            processor, memory = _processor(process), process.memory_info().rss
            at_rest, began = (processor - resting) / (time.monotonic() - began), time.monotonic()
            require_agreement(daemon.stream("belt-0")["alarm"], False, "alarms before the measurement")
            peak = self._set_off(process)
            processor = _processor(process) - processor - at_rest * (time.monotonic() - began)
            require_agreement(daemon.metric("fsm_alarms_total", monitor="conveyor"), len(self._names), "alarms raised")
            lost = self._lost(busy) if with_busy_stream else 0
        return Storm(processor, (peak - memory) / len(self._names), busy.sent, lost)

    def _set_off(self, process: psutil.Process) -> int:
        """Waits for the last stream's alarm. Returns the largest resident set meanwhile."""
        sizes = []
        with self._broker.listen(f"fsm-monitor/alarms/conveyor/{self._names[-1]}") as heard:
            if not self._silent:
                self._all_speak(slice(-1, None), wait=False)
            eventually(lambda: sizes.append(process.memory_info().rss) or heard, timeout=1800)
        time.sleep(1)
        return int(max(sizes))

    def _lost(self, busy: BusyStream) -> int:
        busy.stopping.set()
        busy.join()
        self._broker.publish([("busy/last", TRIP[0])])
        eventually(lambda: self._daemon.stream("last", "busy"))
        return int(busy.sent - self._daemon.stream("1", "busy")["events"])

    def _all_speak(self, part: slice, *, wait: bool = True) -> None:
        own = list(zip(self._names, cycle(self._histories), strict=False))
        # The broker drops what its queue cannot hold.
        at_once = STREAMS_AT_ONCE if len(own[0][1][part]) > 1 else len(own)
        for start in range(0, len(own), at_once):
            speaking = own[start : start + at_once]
            events = [(name, symbol) for name, history in speaking for symbol in history[part]]
            starts = range(0, len(events), PER_MESSAGE)
            self._broker.publish(("plant", json.dumps(events[at : at + PER_MESSAGE])) for at in starts)
            if wait:
                name, history = speaking[-1]
                wait_for_events(self._daemon, name, part.indices(len(history))[1])


def _processor(process: psutil.Process) -> float:
    return float(sum(process.cpu_times()[:2]))


def _history(daemon: Daemon, kind: str, seed: int) -> list[str]:
    """For a fault, up to the event that raises it."""
    healthy = [symbol for _, symbol in belt_events(2 * HEALTHY_EVENTS, 1, seed, jams=0)]
    if kind == "silence":
        return healthy[:HEALTHY_EVENTS]
    symbols = healthy[: healthy.index("start", HEALTHY_EVENTS - 10)] + JAM
    engine = engine_for(load_config(daemon.config).monitors[0])
    engine.apply(Event("belt", symbol) for symbol in symbols)
    return symbols[: next(notice.alarm.observation for notice in engine.drain() if isinstance(notice, AlarmChange))]


def _cells(storms: Sequence[Storm], first: Sequence[Storm]) -> list[str]:
    times = [storm.processor for storm in storms]
    typical = statistics.median(times)
    ratio = typical / statistics.median(storm.processor for storm in first)
    memory = statistics.median(storm.memory for storm in storms)
    return [f"{typical:.2f}", f"{min(times):.2f} to {max(times):.2f}", f"{ratio:.1f}x", f"{memory:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--kinds", nargs="+", choices=["silence", "fault"], default=["silence", "fault"])
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--skip-loss", action="store_true")
    args = parser.parse_args()
    first, *larger = args.streams
    rows = {f"{first:,} {kind}": (ROOT, kind, first) for kind in args.kinds}
    rows |= {f"{size:,} silence": (ROOT, "silence", size) for size in larger}
    rows |= {f"{first:,} silence, in the other checkout": (args.against, "silence", first)} if args.against else {}
    with tempfile.TemporaryDirectory() as folder:
        plants = [Plant(Path(folder, str(number)), *row) for number, row in enumerate(rows.values())]
        storms = list(zip(*([plant.storm() for plant in plants] for _ in range(args.rounds)), strict=True))
        table = []
        for name, plant, own in zip(rows, plants, storms, strict=True):
            busy = None if args.skip_loss else plant.storm(with_busy_stream=True)
            table.append([name, *_cells(own, storms[0]), f"{busy.lost:,} of {busy.sent:,}" if busy else "-"])
    header = ["alarms", "median processor seconds", "range", "of the first row", "bytes an alarm", "lost"]
    print_table(header, table)


if __name__ == "__main__":
    main()
