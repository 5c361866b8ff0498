"""Machines of 20 signals in five parts all alarm together, and then all recover. There is no broker and no disk.

Messages go through a paced pipeline a thousand to a commit, with each machine's signals in one payload. A hold is the
processor time of one commit, during which nothing is read. Memory is what the alarms keep while they stand.
"""

import argparse
import gc
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson
import yaml

from benchmarks.measuring import print_table, use_one_core
from benchmarks.traffic import BIT_CYCLE, BITS, PARTS, TOPIC, bits_at_rest, write_parts
from monitor.config.loading import Config, load_config
from monitor.model.inputs import TimePasses
from monitor.model.messages import Message
from monitor.model.results import AlarmChange
from monitor.pipeline.pipeline import Pipeline
from monitor.pipeline.redo_log import Hurry

GROUP, HEALTHY_STEPS, MOST_STEPS, PAUSE = 1000, 32, 400, 600.0
KINDS = ("none", "silence", "stuck", "reading", "fault", "idle")


def configured(folder: Path, kind: str) -> Config:
    path = write_parts(folder, PARTS, {"topic": TOPIC, "payload": {"signals": "@"}})
    settings = yaml.safe_load(path.read_text())
    monitor = settings["monitors"][0]
    monitor["parts"][0]["readings"] = [{"signal": "power", "usually": [5, 7]}]
    monitor["signals"] = {"power": {"hold": "1s"}}
    monitor |= {"silence": {"silence": {"limit": 60}}, "idle": {"runs": {"idle": 60}}}.get(kind, {})
    for part in range(PARTS if kind == "stuck" else 0):
        model = orjson.loads((folder / f"{part}.json").read_bytes())
        model["transitions"] = [step | {"duration": "1s"} for step in model["transitions"]]
        (folder / f"{part}.json").write_bytes(orjson.dumps(model))
    chatter = [{"from": at, "to": 1 - at, "output": f"p0b0={value}"} for at, value in enumerate(("true", "false"))]
    healthy = orjson.loads((folder / "0.json").read_bytes())["transitions"]
    (folder / "chatter.json").write_bytes(orjson.dumps({"transitions": chatter + healthy[2:], "normalize": True}))
    monitor["parts"][0]["hypotheses"].append({"name": "chatter", "model": "chatter.json", "fault": True})
    path.write_text(yaml.safe_dump(settings))
    return load_config(path)


class Plant:
    def __init__(self, config: Config, machines: int) -> None:
        self.pipeline, self.now, self._steps = Pipeline(config, {}, 0.0, paced=True), 0.0, 0
        self._topics = [TOPIC.format(stream=f"plc-{number}") for number in range(machines)]
        self.values: dict[str, Any] = bits_at_rest(PARTS) | {"power": 6.0}
        self.holds: list[float] = []
        self.changes = self.standing = 0
        self.send()
        for _ in range(HEALTHY_STEPS):
            self.step()

    def step(self, parts: range = range(PARTS)) -> None:
        bit, value = BIT_CYCLE[self._steps % (2 * BITS)]
        self.values |= {f"p{part}b{bit}": value for part in parts}
        self._steps += 1
        self.send()

    def send(self) -> None:
        payload, began = orjson.dumps(self.values), self.now
        for at in range(0, len(self._topics), GROUP):
            self.now = began + 1 + at / len(self._topics) / 2
            behind = self._commit([Message(topic, payload, 1) for topic in self._topics[at : at + GROUP]])
        while behind:
            behind = self._commit([])
        self.now = began + 1

    def pause(self) -> None:
        self.now += PAUSE
        while self._commit([]):
            pass

    def _commit(self, messages: list[Message]) -> bool:
        pipeline, began, hurry = self.pipeline, time.process_time(), Hurry.BEHIND if messages else Hurry.NONE
        pipeline.receive(messages, self.now)
        pipeline.apply(None, TimePasses(self.now))
        behind = pipeline.catch_up(hurry)
        pipeline.pending(hurry)
        told = [notice.change for notice in pipeline.settle().notices if isinstance(notice, AlarmChange)]
        self.holds.append(time.process_time() - began)
        self.changes += len(told)
        self.standing += told.count("raised") - told.count("cleared") - told.count("closed")
        return behind

    def go_wrong(self, kind: str) -> None:
        if kind in ("silence", "stuck", "idle"):
            self.pause()
        elif kind == "fault":
            while not self.standing:
                self.values["p0b0"] = not self.values["p0b0"]
                self.send()
        else:
            self.values["power"] = 9.0 if kind == "reading" else 6.0
            self.step()

    def recover(self) -> None:
        self.values["power"] = 6.0
        for _ in range(MOST_STEPS):
            self.step()
            if not self.standing:
                return
        raise SystemExit("the alarms never cleared")


def rows(config: Config, kind: str, machines: int) -> Iterator[list[str]]:
    plant = Plant(config, machines)
    for name, work in ((kind, lambda: plant.go_wrong(kind)), ("and recovery", plant.recover)):
        plant.holds, plant.changes = [], 0
        work()
        yield [name, f"{machines:,}", f"{plant.changes:,}", f"{sum(plant.holds):.2f}", f"{max(plant.holds) * 1e3:.0f}"]


def memory(config: Config, kind: str) -> str:
    plant = Plant(config, GROUP // 2)
    tracemalloc.start()
    plant.go_wrong(kind)
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return f"{kept / plant.standing:,.0f}" if plant.standing else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--machines", type=int, nargs="+", default=[2000, 8000])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    args = parser.parse_args()
    use_one_core()
    gc.set_threshold(100_000)  # as the daemon does

    def all_rows() -> Iterator[list[str]]:
        for kind in args.kinds:
            with tempfile.TemporaryDirectory() as folder:
                config = configured(Path(folder), kind)
            list(rows(config, kind, 20))  # which loads the code
            kept = memory(config, kind)
            for machines in args.machines:
                yield from ([*row, own] for row, own in zip(rows(config, kind, machines), (kept, ""), strict=True))

    print_table(["storm", "machines", "alarm changes", "processor s", "longest hold, ms", "bytes an alarm"], all_rows())


if __name__ == "__main__":
    main()
