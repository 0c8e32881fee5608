"""Prediction intervals and outlier counts, in replay and in `Blender`."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from blendcast.api import Blender, replay


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    predictions, outcomes = random.normal(50, 1, (3, 200)), random.normal(52, 1, 200)
    outcomes[100] = 1e12
    predictions[0, 150] = 1e9
    return pl.DataFrame(
        {"round": range(200), "outcome": outcomes, **dict(zip("abc", predictions, strict=True))}
    )


def test_replay_and_blender_give_the_same_intervals(table):
    blender = Blender(intervals=[80, 95])
    expected = []
    for row in table.iter_rows(named=True):
        blender.predict({name: row[name] for name in "abc"})
        blender.learn(row["outcome"])
        expected.append([limit for limits in blender.get_intervals().values() for limit in limits])
    limits = (
        replay(table, settings={"intervals": [80, 95]}).blends().select("lo_80", "hi_80", "lo_95", "hi_95")
    )
    assert (expected[0], limits.row(0)) == ([], (None,) * 4)
    np.testing.assert_array_equal(limits[1:].to_numpy(), expected[1:])


def test_command_reports_coverage_outliers_offset_and_bound(table, tmp_path):
    table.write_csv(tmp_path / "table.csv")
    flags = ["--intervals", "80", "--json", "--out", "blends.csv", "--report", "report.html"]
    command = [sys.executable, "-m", "blendcast", "replay", "table.csv", *flags]
    summary = json.loads(subprocess.check_output(command, cwd=tmp_path))
    rows = pl.read_csv(tmp_path / "blends.csv").with_columns(table["outcome"])
    coverage = rows.select(pl.col("outcome").is_between("lo_80", "hi_80").mean()).item()
    assert summary["scores"]["auto"]["coverage"] == pytest.approx({"0.8": coverage})
    assert summary["scores"]["auto"]["loss"] == pytest.approx(1e24 / 200)
    [stream] = summary["streams"]
    assert (stream["rejected_outcomes"], stream["excluded_predictions"]) == (1, {"a": 1})
    assert stream["offset"] == pytest.approx(2, abs=0.7)
    assert stream["regret"] <= stream["regret_bound"] < 1000
    report = (tmp_path / "report.html").read_text()
    assert "rejected 1 outcome and excluded 1 prediction" in report
    assert '"bands":[[0.8,' in report
