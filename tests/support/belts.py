"""Traffic for the conveyor example, and what the daemon must make of it."""

import json
import random
from collections import Counter

import pytest

from monitor.cli import main
from tests.support.environment import eventually, eventually_passes

TRIP = ["start", "tick", "tick", "arrive", "release"]
JAM = ["start", "tick", "abort"] * 8


def belt_events(count, streams=20, seed=0, jams=0.004):
    """Interleaved (stream, symbol) pairs. Now and then a belt jams, and later recovers."""
    chance = random.Random(seed)

    def belt():
        while True:
            yield from JAM if chance.random() < jams else ["start", *["tick"] * chance.randrange(4), *TRIP[-2:]]

    belts = {f"belt-{number}": belt() for number in range(streams)}
    return [(name, next(belts[name])) for name in chance.choices(list(belts), k=count)]


def as_messages(events):
    return [(f"plant/{stream}/events", symbol) for stream, symbol in events]


def say(broker, stream, symbols, **options):
    broker.publish(as_messages((stream, symbol) for symbol in symbols), **options)


def wait_for_events(daemon, stream, count, monitor="conveyor"):
    """The stream's result, once it has had at least that many."""

    def reached():
        result = daemon.stream(stream, monitor)
        return result if result and result["events"] >= count else None

    return eventually(reached, timeout=300, what=f"{count} events of {stream}")


def wait_until_drained(broker, daemon):
    """The broker keeps order, so a last message shows that everything before it has been dealt with."""
    stream = f"last-{random.getrandbits(32)}"
    say(broker, stream, ["start"])
    wait_for_events(daemon, stream, 1)


def assert_same(result, expected):
    """But for rounding in the last digit."""
    for key in ("events", "alarm", "alarms", "first_alarm", "decision"):
        assert result[key] == expected[key], (expected["stream"], key)
    for key in ("posterior", "log_evidence"):
        assert result[key] == pytest.approx(expected[key], rel=1e-12, abs=0), (expected["stream"], key)


def assert_ends_as_scored(daemon, events, capsys):
    """Returns the results of `score`, by stream."""
    path = daemon.directory / "events.csv"
    path.write_text("stream,symbol\n" + "".join(f"{stream},{symbol}\n" for stream, symbol in events))
    capsys.readouterr()
    assert main(["score", str(daemon.config), str(path), "--format", "jsonl"]) == 0
    scored = {result["stream"]: result for result in map(json.loads, capsys.readouterr().out.splitlines())}

    @eventually_passes  # a worker that takes over reads again what was not committed
    def live():
        results = {stream: result for stream in scored if (result := daemon.stream(stream))}
        assert {stream: result["events"] for stream, result in results.items()} == Counter(name for name, _ in events)
        return results

    for stream, expected in scored.items():
        assert_same(live[stream], expected)
    return scored


def printed(capsys, *arguments):
    """A command's JSON Lines."""
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 0
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def assert_export_scores_as_daemon(daemon, capsys):
    """Returns the export's lines and the incidents."""
    exported, path = printed(capsys, "export", daemon.config), daemon.directory / "export.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in exported))
    latest = {
        (r["monitor"], r["stream"]): r for r in printed(capsys, "score", daemon.config, path, "--format", "jsonl")
    }
    for (monitor, stream), result in latest.items():
        assert_same(daemon.stream(stream, monitor), result)

    def story(incident):
        return [incident[key] for key in ("id", "stream", "name", "raised", "ended", "outcome", "changes", "reason")]

    incidents = json.loads(daemon.request("/api/incidents?limit=1000")[1])["incidents"]
    scored = printed(capsys, "score", daemon.config, path, "--incidents", "--format", "jsonl")
    assert sorted(map(story, incidents)) == sorted(map(story, scored))
    return exported, incidents


def assert_history_is_exact(daemon, events, capsys):
    """Returns the number of incidents."""
    exported, incidents = assert_export_scores_as_daemon(daemon, capsys)
    observed = [(line["stream"], line["symbol"]) for line in exported if line["kind"] == "observe"]
    assert [event for event in observed if not event[0].startswith("last-")] == events
    return len(incidents)


# For the fixtures of format 3: two messages that they have had, and a new one.
FORMAT_3_AGAIN = [
    ("orders/o", '{"event": "release", "seq": 5}'),
    ("stamped/s", '{"event": "release", "at": 1789999995.148}'),
    ("stamped/s", '{"event": "start", "at": 1790000050.123}'),
]
