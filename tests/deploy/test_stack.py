"""The demo's traffic through the compose file's services, under a real Prometheus."""

import asyncio
import json
import re
from urllib.request import urlopen

import pytest
import yaml

from blendcast.demo.traffic import SOURCES
from blendcast.kafka.event_producer import open_event_producer
from blendcast.settings import Kafka
from tests.deploy.programs import ROOT, promtool, run
from tests.deploy.viewer import BOARDS, Viewer
from tests.metrics.names import ODD_NAMES

ALERTS = {
    rule["alert"]: rule["expr"]
    for group in yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
    for rule in group["rules"]
}
OPTIONAL = {"Regret and its bound", "Interval coverage", "Weighted interval score", "Offset"}


@pytest.mark.parametrize("board", BOARDS)
def test_every_query_of_every_panel_has_data_as_a_board_opens(stack, board):
    # The stream board opens on a stream whose rule has no offset.
    assert Viewer(stack.prometheus, board).empty() == ([("Offset", "offset")] if board == "stream" else [])


def test_stream_under_auto_shows_its_offset_and_bound(stack):
    empty_panels = {title for title, _ in Viewer(stack.prometheus, "stream", stream="load/paris").empty()}
    assert not empty_panels & {"Offset", "Regret and its bound"}


def test_every_demo_stream_and_group_can_be_chosen(stack):
    streams = Viewer(stack.prometheus, "stream").offered["stream"]
    assert streams == sorted(source.stream for source in SOURCES)
    for stream in streams:
        empty = Viewer(stack.prometheus, "stream", stream=stream).empty()
        assert {title for title, legend in empty if legend == "regret" or title not in OPTIONAL} == set()
    for group in Viewer(stack.prometheus, "overview").offered["group"]:
        assert {title for title, _ in Viewer(stack.prometheus, "overview", group=group).empty()} <= OPTIONAL


def test_the_panels_add_up(stack):
    overview = Viewer(stack.prometheus, "overview", group="default").show()
    assert overview["Streams", ""] == [({}, 2)]
    assert sum(value for _, value in overview["Share of weight", "{{group}}: {{expert}}"]) == pytest.approx(1)
    assert {labels["stream"] for labels, _ in overview["Worst streams", ""]} == {"load/paris", "load/lyon"}
    assert Viewer(stack.prometheus, "health").show()["Workers ready", ""] == [({}, 1)]


@pytest.mark.parametrize("alert", ALERTS)
def test_every_alert_finds_and_joins_real_series(stack, alert):
    """A quiet alert returns nothing, and so would one with a wrong name or label.

    So it also runs with its days cut to seconds, and its comparisons giving 0 or 1 instead of filtering.
    """
    stack.prometheus.query(ALERTS[alert])
    for selector in re.findall(r"(?:blendcast_\w+|\bup)(?:\{.*?\})?", ALERTS[alert]):
        assert stack.prometheus.query(selector), selector
    brief = re.sub(r"\[\w+(:?)\w*\]", lambda at: "[10s:1s]" if at[1] else "[10s]", ALERTS[alert])
    brief = re.sub(r"offset \w+", "offset 2s", brief)
    assert stack.prometheus.query(re.sub(r"(==|>=|>)\s", r"\1 bool ", brief))


def test_prometheus_loads_the_alerts_and_no_critical_one_is_raised(stack):
    rules = [rule for group in stack.prometheus.ask("rules")["groups"] for rule in group["rules"]]
    assert {rule["name"] for rule in rules} == set(ALERTS)
    assert [rule["name"] for rule in rules if rule["health"] == "err"] == []
    assert stack.prometheus.query('ALERTS{severity="critical"}') == []


async def test_odd_names_and_horizons_reach_the_panels_as_text(stack):
    def events(stream, round_):
        for horizon, miss in ((1, 1.0), (stream, 2.0)):
            values = {stream: miss, "plain": 3 * miss}
            yield {"type": "prediction", "round": round_, "horizon": horizon, "values": values}
        yield {"type": "outcome", "round": round_, "value": 0}

    async with open_event_producer(Kafka(bootstrap=stack.bootstrap)) as event_producer:
        await event_producer.send(
            (name, json.dumps({"stream": name, **event}).encode())
            for name in ODD_NAMES
            for round_ in range(3)
            for event in events(name, round_)
        )
    everyone = f'count(blendcast_learned_rounds{{horizon!=""}} == 3) == {2 * len(ODD_NAMES)}'
    await asyncio.to_thread(stack.prometheus.wait_for, everyone)
    for name in ODD_NAMES:
        viewer = Viewer(stack.prometheus, "stream", stream=name, horizon=name)
        assert name in viewer.offered["stream"]
        assert set(viewer.offered["horizon"]) == {"1", name}
        shown = viewer.show()
        assert {labels["expert"] for labels, _ in shown["Weights", "{{expert}}"]} == {name, "plain"}
        assert ({"predictor": "mean"}, 3 * 4.0**2) in shown["Total loss", "{{predictor}}"]


def test_promtool_finds_no_fault_with_the_page(stack):
    with urlopen(stack.stage("http://blendcast:9464/metrics")) as page:
        assert run(promtool(), "check", "metrics", input=page.read().decode()) == ""


def test_the_services_stop_cleanly_and_the_alerts_notice(stack):
    for name in ("traffic", "blendcast"):
        stack.processes[name].terminate()
        assert stack.processes[name].wait(30) == 0, stack.log(name)
    assert {json.loads(line)["level"] for line in stack.log("blendcast").splitlines()} == {"info"}
    stack.prometheus.wait_for('ALERTS{alertname="BlendcastDown", job="blendcast"}')
