import numpy as np
import pytest

from monitor.config.loading import load_config
from monitor.model.errors import InputError
from monitor.model.events import Event
from monitor.model.machine import Machine
from monitor.model.monitor import Runs
from monitor.offline.learning.learn import learn
from monitor.offline.learning.output import write_learned
from tests.support.plant import CLAMP, LIFT, START, as_polls, as_symbols, as_tags, cycling, raised, reading, station


def groups(monitor):
    return {frozenset(part.signals) for part in monitor.parts if part.signals}


def named(alarms):
    return {(alarm.part, alarm.name) for alarm in alarms}


def stored(learned, folder):
    return load_config(write_learned(learned, folder)[-1]).monitor()


def sensor_early(cycle, steps):
    if cycle == 20:
        steps[0], steps[1] = (*steps[1][:2], steps[0][2]), (*steps[0][:2], steps[1][2])
    return steps


def slow_stroke(cycle, steps):
    return [
        (name, value, wait * (2 if (name, value) == ("extended", True) and cycle > 20 else 1))
        for name, value, wait in steps
    ]


@pytest.fixture(scope="module")
def learned_station(tmp_path_factory):
    return stored(learn(as_tags(station(800, 1))), tmp_path_factory.mktemp("station"))


def test_signals_that_follow_each_other_form_a_part(learned_station):
    assert groups(learned_station) == {frozenset({"valve", "retracted", "extended"}), frozenset({"drive", "top"})}
    assert "valve=true retracted=false extended=true" in learned_station.part("valve").hypotheses[0].model.states


def test_a_healthy_station_raises_nothing(learned_station):
    assert not raised(learned_station, as_tags(station(2000, 2)))


def test_lost_messages_are_not_held_against_a_part(learned_station):
    random = np.random.default_rng(0)
    changes = [change for change in station(1500, 2) if change[1] != "power" and random.random() > 0.1]
    assert not raised(learned_station, as_tags(changes))


@pytest.mark.parametrize("signals", [("valve", "retracted", "extended"), ("drive", "top")])
def test_two_lost_messages_in_a_row_are_not_out_of_order(learned_station, signals):
    changes = [change for change in station(220, 2) if change[1] in signals]
    for at in range(150, 156):
        assert not raised(learned_station, as_tags(changes[:at] + changes[at + 2 :]))


def test_a_sensor_that_fires_before_its_valve_once_alarms(learned_station):
    assert ("valve", "out_of_order") in named(raised(learned_station, as_tags(station(150, 3, clamp=sensor_early))))


def test_a_slow_step_names_its_part(learned_station):
    assert named(raised(learned_station, as_tags(station(200, 3, clamp=slow_stroke)))) == {("valve", "slow")}


def test_a_reading_is_judged_by_the_state_that_sets_it(learned_station):
    (alarm,) = raised(learned_station, as_tags(station(30, 3, lifting=4.5)))  # which is within its whole range
    assert (alarm.signal, alarm.name) == ("power", "out_of_range")
    assert "drive=up" in alarm.explanation.reason.text


def test_polled_signals_form_the_same_parts_and_ties_raise_nothing(learned_station):
    monitor = learn(as_polls(station(800, 1), 0.25)).monitor
    assert groups(monitor) == groups(learned_station)
    assert not raised(monitor, as_polls(station(400, 2), 0.25))


def test_two_strokes_that_race_are_two_parts_with_a_handover():
    random, changes = np.random.default_rng(0), [(0.0, name, False) for name in ("valve", "a", "b")]
    for cycle in range(120):
        for value, begins in ((True, 6.0 * cycle + 1), (False, 6.0 * cycle + 3)):
            changes += [(begins, "valve", value), *((begins + random.uniform(0.4, 0.6), name, value) for name in "ab")]
    assert groups(learn(as_tags(changes)).monitor) >= {frozenset({"valve", "a"}), frozenset({"valve", "b"})}


def test_a_reading_gets_levels_and_noise_at_a_threshold_is_no_change():
    random = np.random.default_rng(0)
    moves = cycling(LIFT, 600, random)
    power = reading("power", moves, "drive", {"up": 9.0, "down": 5.0, "stop": 0.0}, 600, random, noise=0.4)
    learned = learn(as_tags([change for change in power if change[0]]))
    assert learned.monitor.signals["power"].levels == pytest.approx((2.5, 7.0), abs=0.3)
    assert learned.events == pytest.approx(4 * 600 / 6.9, rel=0.03)


def test_counters_clocks_and_ids_are_set_aside_and_a_constant_may_not_change(tmp_path):
    def log(first):
        random, events = np.random.default_rng(first), []
        for number, event in enumerate(as_tags(cycling(CLAMP, 400, random)), first):
            extra = {"model": "X1", "count": number, "wraps": number % 256, "now": round(event.time * 1000)}
            extra |= {"job": f"{random.integers(2**40):x}x", "warm": round(random.normal(40, 1), 2)}
            events.append(event._replace(values=event.values | extra))
        return events

    learned = learn(log(0))
    monitor, said = stored(learned, tmp_path), " ".join(learned.found)
    for words in ("alarm: model.", "count, wraps (counter)", "now (clock)", "job (id)"):
        assert words in said
    assert monitor.readings == {"warm"}
    later = log(10_000)
    assert not raised(monitor, later)
    assert not raised(monitor, [event._replace(values=event.values | {"model": "X2"}) for event in later])
    later[-5].values["model"] = "X2"
    assert [(alarm.part, alarm.signal) for alarm in raised(monitor, later)] == [("constants", "model")]


@pytest.mark.parametrize("heard_at_rest", [True, False])
def test_ranges_are_learned_from_the_working_hours(tmp_path, heard_at_rest):
    monday = 1_699_833_600.0

    def days(first, last, seed, working=6.0):
        random, events = np.random.default_rng(seed), []
        for step, time in enumerate(np.arange(first * 86400, last * 86400, 120.0).tolist()):
            at_work = time // 86400 % 7 < 5 and 6 <= time % 86400 / 3600 < 9
            values = {"valve": at_work and step % 2 == 1, "air": round(working * at_work + random.normal(0, 0.05), 2)}
            events += [Event("s", None, time=monday + time, values=values)] * at_work
            events += [Event("s", None, time=monday + time, values=values)] * (not at_work and step % 10 == 0)
        return events

    log = [event for event in days(0, 14, 1) if heard_at_rest or event.values["air"] > 1]
    monitor = stored(learn(log), tmp_path)

    def out_of_range(events):
        return [alarm.since % 86400 / 3600 for alarm in raised(monitor, events) if alarm.kind == "reading"]

    assert not out_of_range(days(14, 16, 2))
    assert [6 <= hour < 9 for hour in out_of_range(days(14, 15, 3, working=3.0))] == [True]
    at_night = Event("s", None, time=monday + 14 * 86400, values={"valve": False, "air": 30.0})
    assert bool(out_of_range([at_night])) == heard_at_rest


def test_a_value_never_seen_alarms(learned_station):
    assert ("drive", "novelty") in named(raised(learned_station, as_tags([*station(30, 3), (31, "drive", "tripped")])))


def cycles(count, seed, dip=False):
    """Runs in which a force rises and falls."""
    random, events = np.random.default_rng(seed), []
    for run in range(count):
        for tick in range(40):
            force = 100 * np.sin(tick / 13) * (0.5 if dip and tick == 20 else 1) + random.normal(0, 1)
            time = START + 60 * run + tick / 10
            events.append(
                Event(f"{seed}-{run}", None, time=time, occurred=time, values={"force": force}, end=tick == 39)
            )
    return events


def test_a_reading_in_a_run_is_judged_by_the_moment(tmp_path):
    monitor = stored(learn(cycles(40, 1)), tmp_path)
    assert len(raised(monitor, cycles(40, 2))) <= 2
    assert len({alarm.incident for alarm in raised(monitor, cycles(5, 3, dip=True)) if alarm.kind == "reading"}) == 5


def test_a_change_can_mark_runs(tmp_path):
    learned = learn(
        as_tags(cycling(CLAMP, 300, np.random.default_rng(0))), runs=Runs(end_on=frozenset({"retracted=true"}))
    )
    monitor = stored(learned, tmp_path)
    assert learned.runs == pytest.approx(60, abs=2)
    assert not raised(monitor, as_tags(cycling(CLAMP, 100, np.random.default_rng(1))))
    assert raised(monitor, as_tags(cycling(CLAMP, 150, np.random.default_rng(1), alter=sensor_early)))


def test_a_labelled_fault_gets_a_model_in_the_part_that_shows_it(tmp_path):
    def faulty(seed):
        return as_tags(station(400, seed, clamp=lambda _, steps: slow_stroke(99, steps)), "bad")

    monitor = stored(learn(as_tags(station(600, 1)) + faulty(2), labels={"bad": "worn seal"}), tmp_path)
    assert "worn seal" in monitor.part("valve").names and "worn seal" not in monitor.part("drive").names
    assert ("valve", "worn seal") in named(raised(monitor, faulty(3)))


def test_signals_that_never_change_are_refused():
    with pytest.raises(InputError, match=r"a \(constant\)"):
        learn([Event("s", None, time=START + n, values={"a": 1}) for n in range(50)])


def senders(seconds, seed):
    random = np.random.default_rng(seed)
    return as_symbols([c for steps in (CLAMP, LIFT, [("beat", 1, 1.0)]) for c in cycling(steps, seconds, random)])


def test_independent_senders_in_one_column_become_parts(tmp_path):
    monitor = stored(learn(senders(800, 0)), tmp_path)
    assert sorted(len(part.monitor.alphabet) for part in monitor.parts if not part.takes_rest) == [1, 5, 6]
    assert not raised(monitor, senders(800, 1))
    assert raised(monitor, [*senders(20, 1), Event("s", "intruder", time=START + 21)])


def timers(seconds, seed, extra=()):
    random = np.random.default_rng(seed)
    periods = {"a": 0.1, "b": 0.1, "c": 0.1, "d": 0.25, "e": 1.0}
    frames = [
        (time + at * 0.003 + random.normal(0, 0.002), name, 0)
        for at, (name, period) in enumerate(periods.items())
        for time in np.arange(1, seconds, period)
    ]
    return as_symbols([*frames, *extra])


def test_timers_are_each_timed_alone_and_a_rare_symbol_may_not_flood(tmp_path):
    monitor = stored(learn(timers(60, 0, [(30.0, "boot", 0)])), tmp_path)
    assert len(monitor.parts) == 6
    assert not raised(monitor, timers(30, 1, [(9.0, "boot", 0)]))
    assert named(raised(monitor, timers(10, 1, [(5.05, "b", 0)]))) == {("b_0", "fast")}
    assert named(raised(monitor, timers(10, 1, [(5 + n / 1000, "boot", 0) for n in range(20)]))) == {("others", "fast")}


@pytest.mark.parametrize("steps", [CLAMP, LIFT, [("a", 0, 1.0), *[("tick", 0, 0.3)] * 5, ("b", 0, 0.3), ("c", 0, 2.0)]])
def test_one_tidy_sequence_stays_one_model(steps):
    events = as_symbols(cycling(steps, 300, np.random.default_rng(0)))
    assert not isinstance(learn(events, durations=False).monitor, Machine)


def test_a_status_that_is_sent_on_change_is_not_taken_for_a_poll():
    steps = [("step", name, wait) for name, wait in (("a", 0.4), ("b", 0.3), ("c", 0.2), ("d", 0.2))]
    events = as_tags(cycling(steps, 100, np.random.default_rng(0)))
    monitor = learn([event._replace(values=event.values | {"site": "north"}) for event in events]).monitor
    assert sorted(step.usual for step in monitor.part().timed_steps) == pytest.approx([0.2, 0.2, 0.3, 0.4], rel=0.05)


def test_a_temperature_that_creeps_up_and_down_in_tenths_is_a_reading():
    random, events, degrees, cooling = np.random.default_rng(0), [], 5.0, False
    for at in range(600):
        degrees += 0.06 - 0.25 * cooling + random.normal(0, 0.02)
        cooling = degrees > (3 if cooling else 6)
        events.append(Event("s", None, time=START + 10 * at, values={"degrees": round(degrees, 1)}))
    assert learn(events).monitor.readings == {"degrees"}
