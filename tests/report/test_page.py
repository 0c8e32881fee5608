"""The report in Chromium. The figures checked are those that Plotly was given to draw."""

import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx

from blendcast.api import replay
from blendcast.replay.summary import format_summary
from tests.replay.samples import EXAMPLE_PATH, encode_as_events, make_frame
from tests.tables.hubs import make_hub


def get_traces(page, chart):
    """Return the y values of each trace in `chart`, by name."""
    assert page.locator(f"#{chart} .trace").count()
    return dict(page.evaluate(f"document.getElementById('{chart}').data.map(({{name, y}}) => [name, y])"))


def test_page_starts_with_the_verdict_and_charts_the_scores(open_report):
    result = replay(EXAMPLE_PATH, rule="auto,mlpol", drop_each=True)
    page = open_report(result)
    assert page.inner_text("h1") in format_summary(result).splitlines()
    assert f"interval {result.verdict.total.interval[0] - 1:+.1%} to" in page.inner_text("header")
    assert f"{1 - result.get_total_ratio('auto'):.1%} less" in page.inner_text("h1")
    assert "beats the mean in 4 of 4 streams" in page.inner_text("header")
    assert page.locator("#experts tbody tr").count() == 4

    page.click("#streams >> text=north")
    index = result.series.index(("north", None))
    assert get_traces(page, "values")["blend"] == approx(
        result.blends().filter(stream="north")["value"].to_list()
    )
    assert np.sum(list(get_traces(page, "weights").values()), axis=0) == approx(1, abs=0.003)
    assert get_traces(page, "regret")["regret"][-1] == approx(result.scorecard(index).regret, rel=1e-4)
    losses = get_traces(page, "losses")
    for name in ("auto", "mlpol", "median"):
        assert losses[name][-1] == approx(result.losses[name][index] - result.losses["mean"][index], rel=1e-4)

    page.set_viewport_size({"width": 400, "height": 800})
    # The page's security policy forbids the eval with which wait_for_function polls.
    deadline = time.monotonic() + 30
    while page.evaluate("document.documentElement.scrollWidth") > 400:
        assert time.monotonic() < deadline
        page.wait_for_timeout(50)


def test_regret_is_drawn_under_its_bound(open_report):
    curves = get_traces(
        open_report(replay(make_frame(scale=0.01), rule="ewa", settings={"eta": 0.5})), "regret"
    )
    assert len(curves["bound"]) > 50
    assert all(
        regret <= bound for regret, bound in zip(curves["regret"], curves["bound"], strict=True) if bound
    )


def test_quantiles_get_fans_and_coverage(open_report, tmp_path):
    result = replay(make_hub(tmp_path / "hub"))
    page = open_report(result, ["US"])
    assert all(name.startswith("US at horizon") for name in page.locator("option").all_inner_texts())
    assert list(get_traces(page, "values")) == [
        "95% interval",
        "80% interval",
        "50% interval",
        "0.5 quantile",
        "outcome",
    ]
    assert get_traces(page, "coverage")["all streams"] == approx(list(result.get_coverage().values()))
    assert f"{2 * result.mean_loss('auto'):#.5g}" in page.inner_text("#losses-table")


def test_a_recording_is_charted_as_its_table_is(open_report, tmp_path):
    (tmp_path / "events.jsonl").write_bytes(encode_as_events(EXAMPLE_PATH))
    charts = []
    for source in (EXAMPLE_PATH, tmp_path / "events.jsonl"):
        page = open_report(replay(source), ["north"])
        charts.append(
            [
                get_traces(page, "values"),
                get_traces(page, "weights"),
                get_traces(page, "regret")["regret"][-1],
            ]
        )
    assert charts[0] == charts[1]


def test_ten_thousand_streams_stay_small_and_searchable(open_report):
    frame = make_frame(round_count=50_000).with_columns(
        stream=pl.format("meter/{}", pl.col("round") % 10_000)
    )
    result = replay(frame)
    page = open_report(result)
    worst = result.series[np.argmax(result.get_ratios())].stream
    assert f"It did worst in {worst} (" in page.inner_text("header")
    assert page.inner_text("#streams td") == worst
    assert page.locator("#streams tr").count() < 50
    page.fill("#search", "meter/9999")
    assert page.locator("#streams td:first-child").all_inner_texts() == ["meter/9999"]


def test_a_million_rounds_are_downsampled(open_report):
    result = replay(make_frame(round_count=1_000_000), rule="mlpol")
    blends = get_traces(open_report(result), "values")["blend"]
    assert len(blends) == 500
    assert blends[-1] == approx(result.blends()["value"][-1])


def test_names_stay_text(open_report):
    name = "</script><b id=x>&amp;"
    frame = (
        make_frame(round_count=8)
        .rename({"a": name})
        .with_columns(pl.format(name + "{}", "round").alias("round"))
    )
    page = open_report(replay(pl.concat(frame.with_columns(stream=pl.lit(s)) for s in (name, "{{ 7 * 7 }}"))))
    assert page.locator("#x").count() == 0
    assert page.locator("#streams td:first-child").all_inner_texts() == [name, "{{ 7 * 7 }}"]
    for chart in ("weights", "histogram", "values"):
        assert name in page.text_content(f"#{chart}")


@pytest.mark.parametrize(
    ("rows", "headline"),
    [("1,,4,6", "no scores"), ("1,5,5,5", "nothing to gain"), ("1,5,4,7\n2,5,1e300,6", "Blending")],
)
def test_a_table_with_degenerate_scores_still_gets_a_page(open_report, tmp_path, rows, headline):
    Path(tmp_path / "t.csv").write_text(f"round,outcome,a,b\n{rows}\n")
    assert headline in open_report(replay(tmp_path / "t.csv")).inner_text("h1")
