import pytest
from prometheus_client.parser import text_string_to_metric_families

from monitor.engine.building import engine_for
from monitor.model.events import Event
from monitor.service.fleet import MonitorView
from monitor.service.health import Health
from monitor.service.metrics import Scrape
from tests.support.press import load_press

COUNT = 30


@pytest.mark.parametrize(
    ("keys", "labels"),
    [
        ("hypotheses: [{name: ok, model: long.yaml}]", {}),
        (
            "parts: [{name: a, hypotheses: [{name: ok, model: healthy.yaml}]}, "
            "{name: b, hypotheses: [{name: ok, model: long.yaml}]}]",
            {"part": "b"},
        ),
    ],
)
def test_a_stream_with_many_steps_exports_those_that_differ_most(tmp_path, keys, labels):
    lines = [f"- {{from: s{at}, to: s{(at + 1) % COUNT}, output: e{at}, duration: 1s}}\n" for at in range(COUNT)]
    (tmp_path / "long.yaml").write_text("transitions:\n" + "".join(lines))
    engine, now = engine_for(load_press(tmp_path, keys).monitor()), 0.0
    for at in list(range(COUNT)) * 3:
        now += 1.25 if at == 27 else 1.001
        engine.apply([Event("s", f"e{at}", time=now)])
    view = MonitorView(engine.monitor, [engine.overview], now, {}, {"bytes": 0})
    families = text_string_to_metric_families(
        Scrape(Health(), ["press"], {"press": view}, [], None, "", now, now).render().decode()
    )
    (recent,) = (family.samples for family in families if family.name == "fsm_step_recent_seconds")
    assert len(recent) == 12
    assert recent[0].labels == {"monitor": "press", "stream": "s", "step": "e27", **labels}
    assert recent[0].value == pytest.approx(1.25, rel=0.01)
