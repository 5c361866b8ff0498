import gzip
import json
import shutil
import tracemalloc
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.config.loading import load_config
from monitor.engine.ordering import Orderer
from monitor.ingest.decoded import REASONS, Refusal
from monitor.ingest.decoders.sparkplug_payload import Payload
from monitor.ingest.router import Router
from monitor.model.events import Gap
from monitor.model.inputs import Retire
from tests.support.belts import wait_for_events
from tests.support.broker import Mosquitto
from tests.support.daemon import Daemon
from tests.support.environment import ROOT, eventually
from tests.support.forked import ForkedDaemon
from tests.support.routing import router_of

CONFIG = load_config(ROOT / "config/sparkplug/config.yaml")
PUMP = "Waterworks/plc/pump"
# Encoded by Eclipse Tahu's generated classes, with timestamps and properties. The birth (seq 1) has Flow = 1.5 as
# alias 6 and State = Stopped as alias 7; the data (seq 2) has alias 7 = Starting.
TAHU_BIRTH = bytes.fromhex(
    "0880d095ffbc3112160a04466c6f7710061880d095ffbc312009650000c03f122d0a05537461746510071880d095ffbc31200c4a100a07"
    "5175616c6974791205080318c0017a0753746f707065641801"
)
TAHU_DATA = bytes.fromhex("08e8d795ffbc311213100718e8d795ffbc317a085374617274696e671802")


def state(value, **fields):
    return {"alias": 7, "string_value": value.encode(), **fields}


def session(number):
    return {"name": b"bdSeq", "long_value": number}


class Host:
    """The router and the orderer, as the daemon joins them."""

    def __init__(self):
        self.router, self.orderer = (
            Router(CONFIG),
            Orderer(CONFIG.monitor().ordering, CONFIG.monitor().suppress_repeats),
        )

    def hear(self, kind, seq, *metrics, device="pump", raw=None):
        topic = f"spBv1.0/Waterworks/{kind}/plc" + f"/{device}" * (kind[0] == "D")
        payload = raw or Payload(seq=seq, metrics=metrics).SerializeToString()
        out = []
        for _, item in self.router.decode(topic, payload, 0.0):
            if isinstance(item, Refusal | Retire):
                out.append(getattr(item, "reason", "retired"))
            else:
                out += self.orderer.push(item, None)
        out += self.orderer.flush()
        return [shown for item in out if (shown := item if isinstance(item, str | Gap) else item.symbol)]


@pytest.fixture
def host():
    host = Host()
    assert host.hear("NBIRTH", 0, session(1)) == []
    assert host.hear("DBIRTH", 1, raw=TAHU_BIRTH) == ["Stopped"]
    return host


def test_the_metric_is_found_by_its_alias_or_its_name(host):
    assert host.hear("DDATA", 2, raw=TAHU_DATA) == ["Starting"]
    assert host.hear("DDATA", 3, {"alias": 6, "float_value": 2}) == []
    assert host.hear("DDATA", 4, {"name": b"State", "string_value": b"Running"}, state("Stopped")) == [
        "Running",
        "Stopped",
    ]


def test_historical_values_nulls_and_commands_are_no_events(host):
    assert host.hear("DDATA", 2, state("Running", is_historical=True), {"alias": 7, "is_null": True}) == []
    assert host.hear("DCMD", None, state("Running")) == []
    assert host.router.decode("spBv1.0/Waterworks", b"{}", 0) == []


@pytest.mark.parametrize(
    ("datatype", "value", "symbol"),
    [
        (1, {"int_value": 255}, "-1"),
        (3, {"int_value": 2**32 - 2}, "-2"),
        (7, {"int_value": 2**32 - 2}, "4294967294"),
        (4, {"long_value": 2**64 - 3}, "-3"),
        (9, {"float_value": 0.1}, "0.1"),
        (11, {"boolean_value": False}, "false"),
    ],
)
def test_values_become_text_by_the_type_that_the_birth_declared(host, datatype, value, symbol):
    host.hear("DBIRTH", 2, {"name": b"State", "alias": 9, "datatype": datatype, "is_null": True}, device="valve")
    assert host.hear("DDATA", 3, {"alias": 9, **value}, device="valve") == [symbol]


def test_the_node_s_counter_wraps_and_shows_loss(host):
    heard = [host.hear("DDATA", n % 256, state(str(n))) for n in range(2, 600)]
    assert heard == [[str(n)] for n in range(2, 600)]
    gap, _ = host.hear("DDATA", 603 % 256, state("Running"))
    assert (gap.stream, gap.missing) == (PUMP, 3)


def test_a_death_is_observed_and_the_next_birth_may_find_any_state(host):
    assert host.hear("DDEATH", 2) == ["Offline"]
    assert host.hear("DBIRTH", 3, state("Running", name=b"State")) == [Gap(PUMP, None), "Running"]


def test_a_node_s_death_is_its_devices_too_unless_the_will_is_stale(host):
    assert host.hear("NDEATH", None, session(0)) == []
    assert host.hear("NDEATH", None, session(1)) == ["Offline"]
    assert host.hear("NDEATH", None, session(1)) == []


def test_a_new_birth_replaces_the_aliases(host):
    host.hear("NBIRTH", 0, session(2))
    assert host.hear("DBIRTH", 1, state("Running", name=b"State", alias=8)) == [Gap(PUMP, None), "Running"]
    assert host.hear("DDATA", 2, state("other"), state("Stopped", alias=8)) == ["Stopped"]


def test_aliases_are_refused_until_a_birth_or_a_restore(host):
    restarted = Host()
    assert restarted.hear("DDATA", 2, raw=TAHU_DATA) == ["no_birth"]
    restarted.router.restore(host.router.take_changes().items())
    assert restarted.hear("DDATA", 2, raw=TAHU_DATA) == ["Starting"]
    assert host.router.take_changes() == {}
    assert restarted.router.snapshot() == host.router.snapshot()


def test_aliases_are_deleted_with_their_monitor(host, tmp_path):
    stored, router = host.router.snapshot(), router_of(tmp_path, {})
    router.restore(stored.items())
    assert router.take_changes() == dict.fromkeys(stored) != {}


def reconfigured(host, folder, **sparkplug):
    stored = host.router.snapshot()
    host.router = router_of(folder, {"name": "pumps", "topic": "spBv1.0/#", "sparkplug": sparkplug})
    host.router.restore(stored.items())


def test_aliases_outlive_a_misspelt_metric_and_its_correction(host, tmp_path):
    reconfigured(host, tmp_path, metric="Stat")
    assert host.hear("DDATA", 2, raw=TAHU_DATA) == ["no_birth"]
    reconfigured(host, tmp_path, metric="State")
    assert host.hear("DDATA", 2, raw=TAHU_DATA) == ["Starting"]


def test_a_further_metric_needs_a_rebirth_and_the_others_are_read_meanwhile(host, tmp_path):
    reconfigured(host, tmp_path, metric="State", metrics=["Flow"])
    assert host.hear("DDATA", 2, raw=TAHU_DATA) == ["Starting"]
    assert host.router.births_awaited() == {"pumps": ("Waterworks/plc",)}


@pytest.mark.parametrize(
    ("metric", "heard", "missed"),
    [
        (state("Starting"), [Gap(PUMP, None), "Starting"], False),
        ({"alias": 6, "int_value": 2}, [], False),
        ({"alias": 6, "is_null": True}, [], False),
        ({"alias": 7, "float_value": 2}, ["no_birth"], True),
        (state("Starting", alias=6), [], True),
        (state("Starting", alias=8), [], True),
    ],
)
def test_values_show_a_rebirth_that_came_without_a_death_while_we_were_away(host, metric, heard, missed):
    host.router.interrupt("pumps")
    restarted(host)
    assert host.hear("DDATA", 2, metric) == heard
    assert bool(host.router.births_awaited()) == missed


def test_numbers_from_the_past_are_no_repeats_after_an_outage(host):
    def cycle(numbers, stamp):
        symbols = ["Running", "Stopped", "Starting"]
        return [heard for n in numbers for heard in host.hear("DDATA", n, state(symbols[n % 3], timestamp=stamp))]

    cycle(range(2, 30), 1)
    host.router.interrupt("pumps")
    restarted(host)
    assert cycle(range(7, 10), 2) == [Gap(PUMP, None), "Stopped", "Starting", "Running"]


def test_after_an_outage_a_rebirth_is_requested_where_allowed(host, tmp_path):
    reconfigured(host, tmp_path, metric="State", rebirth=True)
    host.router.interrupt("pumps")
    assert host.hear("DDATA", 2, raw=TAHU_DATA)[-1] == "Starting"
    host.router.advance(0)
    assert list(host.router.take_commands()) == ["spBv1.0/Waterworks/NCMD/plc"]


def test_a_node_that_began_to_count_again_while_the_daemon_was_down_is_still_seen_to_die(tmp_path):
    def publish(kind, payload):
        broker.publish([(f"spBv1.0/Waterworks/{kind}/plc" + "/pump" * (kind[0] == "D"), payload)], qos=0)

    with Mosquitto(tmp_path) as broker, ForkedDaemon(tmp_path, broker.url, CONFIG.path) as daemon:
        publish("NBIRTH", Payload(seq=0, metrics=[session(5)]).SerializeToString())
        publish("DBIRTH", TAHU_BIRTH)
        wait_for_events(daemon, PUMP, 1, "pumps")
        daemon.stop()
        daemon.start()
        publish("NDEATH", Payload(metrics=[session(0)]).SerializeToString())
        wait_for_events(daemon, PUMP, 2, "pumps")


def test_the_daemon_keeps_aliases_through_a_reload_and_a_kill(tmp_path):
    with Mosquitto(tmp_path) as broker, Daemon(tmp_path, broker.url, CONFIG.path) as daemon:

        def observed(number, kind, payload):
            broker.publish([(f"spBv1.0/Waterworks/{kind}/plc/pump", payload)])
            eventually(lambda: (daemon.stream(PUMP, "pumps") or {}).get("events") == number, what=f"event {number}")

        observed(1, "DBIRTH", TAHU_BIRTH)
        assert daemon.reload()
        observed(2, "DDATA", TAHU_DATA)
        daemon.kill()
        daemon.start()
        observed(3, "DDATA", Payload(seq=3, metrics=[state("Running")]).SerializeToString())


def restarted(host):
    host.router, stored = Router(CONFIG), host.router.take_changes()
    host.router.restore(stored.items())


def test_aliases_outlive_a_death_and_serve_until_the_missed_birth_is_repeated(host):
    assert host.hear("NDEATH", None, session(1)) == ["Offline"]
    restarted(host)
    assert host.hear("DDATA", 2, state("Running")) == [Gap(PUMP, None), "Running"]
    assert host.hear("DDATA", 3, state("Stopped")) == ["Stopped"]
    restarted(host)
    assert host.router.births_awaited() == {"pumps": ("Waterworks/plc",)}
    assert host.hear("NDEATH", None, session(2)) == ["Offline"]
    host.hear("NBIRTH", 0, session(3))
    host.hear("DBIRTH", 1, raw=TAHU_BIRTH)
    assert host.hear("DDATA", 2, raw=TAHU_DATA) == ["Starting"]
    assert host.router.births_awaited() == {}


def test_old_aliases_are_given_up_when_a_value_has_another_type(host):
    host.hear("DDEATH", 2)
    assert host.hear("DDATA", 3, {"alias": 7, "float_value": 2}) == ["no_birth"]
    assert host.hear("DDATA", 4, state("Running")) == ["no_birth"]


def test_the_death_of_a_session_whose_birth_was_missed_is_no_stale_will(host):
    assert host.hear("NDEATH", None, session(2)) == ["Offline"]


def test_the_will_from_before_a_node_s_counter_began_again_is_stale(host):
    host.hear("NBIRTH", 0, session(0))
    assert host.hear("NDEATH", None, session(1)) == []


@pytest.mark.parametrize(("kind", "seq"), [("DDEATH", 6), ("NDEATH", None)])
def test_a_death_is_observed_with_no_birth_seen(kind, seq):
    host = Host()
    assert host.hear("DDATA", 5, {"name": b"State", "string_value": b"Running"}) == ["Running"]
    assert host.router.births_awaited() == {}
    assert host.hear(kind, seq) == ["Offline"]


def test_a_stranger_s_death_is_observed_until_a_birth_shows_that_it_lacks_the_metric():
    host = Host()
    assert host.hear("DDEATH", 5, device="meter") == ["Offline"]
    assert host.hear("DBIRTH", 6, {"name": b"Flow", "float_value": 1}, device="meter") == ["retired"]
    assert host.hear("DDEATH", 7, device="meter") == []


def test_aliases_of_format_1_are_read():
    host = Host()
    host.router.restore([("pumps\tWaterworks/plc", b'["State",1,{"Waterworks/plc":null,"%b":[7,12]}]' % PUMP.encode())])
    assert host.hear("DDATA", 2, raw=TAHU_DATA) == ["Starting"]
    assert host.router.births_awaited() == {}


def wrapped(body):
    return Payload(uuid=b"SPBV1.0_COMPRESSED", body=body, seq=2).SerializeToString()


@pytest.mark.parametrize(
    ("body", "heard"),
    [
        (zlib.compress(TAHU_DATA), "Starting"),
        (gzip.compress(TAHU_DATA, mtime=0), "Starting"),
        (zlib.compress(TAHU_DATA)[:-5], "not_sparkplug"),
        (TAHU_DATA, "not_sparkplug"),
        (zlib.compress(wrapped(zlib.compress(TAHU_DATA))), "not_sparkplug"),
    ],
    ids=["deflate", "gzip", "cut short", "not compressed", "twice"],
)
def test_compressed_payloads(host, body, heard):
    assert host.hear("DDATA", 2, raw=wrapped(body)) == [heard]


def test_a_payload_is_inflated_no_further_than_the_limit(host):
    payload = wrapped(zlib.compress(bytes(30 << 20), 1))
    tracemalloc.start()
    heard, (_, peak) = host.hear("DDATA", 2, raw=payload), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (heard, peak < 5 << 20) == (["too_large"], True)


@pytest.mark.parametrize(("own", "outer", "occurred"), [(1500, 9000, 1.5), (0, 9000, 9.0), (2**64 - 1, 0, None)])
def test_an_event_occurred_when_its_metric_or_else_its_payload_says(host, own, outer, occurred):
    payload = Payload(timestamp=outer, metrics=[state("Running", timestamp=own)]).SerializeToString()
    [(_, event)] = host.router.decode("spBv1.0/Waterworks/DDATA/plc/pump", payload, 50.0)
    assert (event.occurred, event.time) == (occurred, 50.0)


def test_topics_are_read_as_rabbitmq_rewrites_them(tmp_path):
    router = router_of(tmp_path, {"name": "pumps", "topic": "spBv1.0/site.a/#", "sparkplug": {"metric": "State"}})

    def first(topic):
        _, item = router.decode(topic.replace(".", "/"), TAHU_BIRTH, 0.0)[0]
        return item.reason if isinstance(item, Refusal) else item.stream

    assert router.filters == ("spBv1.0/site.a/#",)
    assert first("spBv1.0/site.a/DBIRTH/plc/pump") == "site.a/plc/pump"
    assert first("spBv1.0/site.a/DBIRTH/plc.2/pump") == "site.a/plc/2.pump"
    assert first("spBv1.0/site.a/DBIRTH/rtu.1/pump") == "no_stream"
    assert first("spBv1.0/site.a/NBIRTH/rtu.1") == "site.a/rtu.1"
    assert first("spBv1.0/site.a/DBIRTH/rtu.1/pump") == "site.a/rtu.1/pump"


@pytest.mark.parametrize(("allowed", "times"), [({}, []), ({"rebirth": True}, [0, 5, 15, 35])])
def test_a_rebirth_is_requested_only_where_allowed_and_ever_more_rarely(tmp_path, allowed, times):
    router = router_of(tmp_path, {"topic": "spBv1.0/#", "sparkplug": {"metric": "State", **allowed}})
    router.decode("spBv1.0/Waterworks/DDATA/plc/pump", TAHU_DATA, 0.0)
    assert [now for now in range(60) if router.advance(now) or router.take_commands()] == times


def test_a_sender_that_is_left_out_is_neither_rejected_nor_commanded(tmp_path):
    sparkplug = {"metric": "State", "rebirth": True}
    router = router_of(tmp_path, {"topic": "spBv1.0/#", "sparkplug": sparkplug, "streams": [PUMP]})
    other = router.decode("spBv1.0/Waterworks/DDATA/other/pump", TAHU_DATA, 0.0)
    assert not any(isinstance(item, Refusal) for _, item in other)
    router.decode("spBv1.0/Waterworks/DDATA/plc/pump", TAHU_DATA, 0.0)
    router.advance(0)
    assert list(router.take_commands()) == ["spBv1.0/Waterworks/NCMD/plc"]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_the_daemon_says_that_a_rebirth_is_needed_and_asks_for_it(tmp_path, protocol):
    config = shutil.copytree(CONFIG.path.parent, tmp_path / "given") / "config.yaml"
    config.write_text(config.read_text().replace("Offline}", "Offline, rebirth: true}"))
    with Mosquitto(tmp_path) as broker, Daemon(tmp_path, broker.url, config, mqtt={"protocol": protocol}) as daemon:
        with broker.listen("spBv1.0/Waterworks/NCMD/#") as heard:
            broker.publish([("spBv1.0/Waterworks/DDATA/plc/pump", TAHU_DATA)])
            command = eventually(lambda: heard)[0]
        request = Payload.FromString(command.payload)
        assert (command.topic, command.qos, request.HasField("seq")) == ("spBv1.0/Waterworks/NCMD/plc", 0, False)
        assert [(m.name, m.datatype, m.boolean_value) for m in request.metrics] == [(b"Node Control/Rebirth", 11, True)]
        assert json.loads(daemon.request("/api/streams")[1])["status"]["rebirths_needed"] == [
            {"monitor": "pumps", "count": 1, "nodes": ["Waterworks/plc"], "requested": True}
        ]
        broker.publish([("spBv1.0/Waterworks/DBIRTH/plc/pump", TAHU_BIRTH)])
        eventually(lambda: daemon.stream(PUMP, "pumps") and not daemon.metric("fsm_sparkplug_rebirths_needed"))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    kind=st.sampled_from(["NBIRTH", "NDATA", "NDEATH", "DBIRTH", "DDATA", "DDEATH"]),
    at=st.integers(0, len(TAHU_BIRTH)),
    noise=st.binary(min_size=1, max_size=4),
)
def test_a_damaged_payload_is_read_or_refused(kind, at, noise):
    damaged = TAHU_BIRTH[:at] + noise + TAHU_BIRTH[at + len(noise) :]
    router = Router(CONFIG)
    for _, item in router.decode(f"spBv1.0/Waterworks/{kind}/plc" + "/pump" * (kind[0] == "D"), damaged, 0):
        assert item.reason in REASONS if isinstance(item, Refusal) else item.stream.startswith("Waterworks/plc")
