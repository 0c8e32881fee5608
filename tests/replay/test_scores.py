"""The scores, against R's opera and against plain arithmetic on the blends."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from blendcast.api import replay
from blendcast.replay import baselines
from blendcast.replay.summary import format_summary
from tests.replay.samples import make_frame
from tests.tables.hubs import make_hub

REFERENCE = Path(__file__).parents[1] / "learning" / "reference"
# Mean losses of opera 1.2.2's oracles: the best expert, and the best convex mix. Pinball loss is at 0.9.
# On dense.csv, the mixes for losses with a kink come from a linear program, which is exact.
ORACLES = [
    ("dense", "square", 1.30742866585, 0.1545479475412121),
    ("dense", "absolute", 0.927324, 0.3092557243780572),
    ("dense", "percentage", 0.045820514009026134, 0.01487191605696126),
    ("dense", "pinball", 0.1383024, 0.06378819708495388),
    ("sleeping", "square", 1.1357220118454863, 0.29860024754940223),
    ("sleeping", "absolute", 0.874154125, 0.42087066924469063),
    ("sleeping", "percentage", 0.04227568604446458, 0.020242530370176665),
    ("sleeping", "pinball", 0.13401991666666674, 0.07360656422461853),
]


@pytest.mark.parametrize(("table", "loss", "expert", "mix"), ORACLES)
def test_hindsight_baselines_match_opera(table, loss, expert, mix):
    result = replay(REFERENCE / f"{table}.csv", loss=loss, settings={"quantile": 0.9})
    assert result.mean_loss("best_expert") == approx(expert, rel=1e-9)
    assert result.mean_loss("best_mix") == approx(mix, rel=1e-8 if loss == "square" else 3e-4)


@given(st.integers(0, 999), st.sampled_from([1e-9, 1, 1e9]), st.sampled_from(["square", "absolute"]))
def test_best_mix_has_the_stated_loss_and_is_minimal(seed, scale, loss):
    frame = make_frame(seed, scale=scale)
    result = replay(frame, loss=loss)
    other_weights = np.random.default_rng(seed).dirichlet(np.full(4, 0.5), 500)
    mixes = (
        frame.select(*"abcd").to_numpy() @ np.vstack([result.analysis.experts["mix_weight"], other_weights]).T
    )
    losses = (np.abs(mixes - frame.select("outcome").to_numpy()) ** (2 if loss == "square" else 1)).mean(0)
    assert result.mean_loss("best_mix") == approx(losses[0], rel=1e-9, abs=0)
    assert losses[0] <= losses.min() * 1.0003


def test_sampled_fit_of_a_long_series_finds_the_exact_mix():
    frame = make_frame(round_count=3 * baselines.SAMPLE_ROW_COUNT)
    errors = frame.select(pl.col(*"abcd") - pl.col("outcome")).to_numpy()
    exact = 1 / np.linalg.inv(errors.T @ errors / len(errors)).sum()
    assert replay(frame).mean_loss("best_mix") == approx(exact, rel=1e-8)


def test_several_rules_are_scored_with_the_baselines():
    frame = make_frame()
    result, values, outcomes = replay(frame, rule="mlpol,ewa"), frame.select(*"abcd"), frame["outcome"]
    assert list(result.losses) == ["mlpol", "ewa", "mean", "median", "best_expert", "best_mix"]
    blends = {rule: replay(frame, rule=rule).blends()["value"] for rule in result.rules}
    blends |= {"mean": values.mean_horizontal(), "median": pl.Series(np.median(values, axis=1))}
    for name, blend in blends.items():
        assert result.mean_loss(name) == approx(((blend - outcomes) ** 2).mean())


def test_typical_ratio_is_independent_of_stream_scale():
    small, large = make_frame(1), make_frame(2, scale=1e6)
    both = pl.concat([small.with_columns(stream=pl.lit("s")), large.with_columns(stream=pl.lit("l"))])
    ratios = [replay(frame).relative("auto") for frame in (small, large)]
    assert replay(both).relative("auto") == approx(np.sqrt(np.prod(ratios)))


def test_dropping_an_expert_is_a_replay_without_it():
    result = replay(make_frame(), drop_each=True)
    for expert in "abcd":
        loss_without = replay(make_frame(), ignore=expert).mean_loss("auto")
        assert result.dropped[expert] == approx(loss_without / result.mean_loss("auto") - 1)


def test_hourly_rounds_are_also_scored_with_outcomes_a_day_late():
    frame = make_frame(round_count=100).with_columns(
        round=datetime(2026, 1, 1) + pl.col("round") * timedelta(hours=1)
    )
    result = replay(frame)
    late = result.to_json()["scores"]["auto"]["to_mean_a_day_late"]
    assert late == approx(replay(frame, delay="24h").relative("auto"))
    assert late != approx(result.relative("auto"))
    assert "a day late" in format_summary(result) and "If not, give --delay" in format_summary(result)
    assert not replay(frame.gather_every(24)).day_late_losses


def test_the_interval_score_and_coverage_follow_their_definitions(tmp_path):
    result = replay(make_hub(tmp_path))
    truth = pl.read_csv(tmp_path / "target-data/admissions.csv", infer_schema=False)
    truth = truth.select(stream="location", round="date", outcome=pl.col("value").cast(pl.Float64))
    wide = result.blends().pivot("quantile", values="value").join(truth, ["stream", "round"])
    outcome, alphas = wide["outcome"], {0.05: ("0.025", "0.975"), 0.2: ("0.1", "0.9"), 0.5: ("0.25", "0.75")}
    total, coverage = (outcome - wide["0.5"]).abs() / 2, {}
    for alpha, (low, high) in alphas.items():
        distances = (wide[low] - outcome).clip(0) + (outcome - wide[high]).clip(0)
        total += alpha / 2 * (wide[high] - wide[low] + 2 / alpha * distances)
        coverage[str(1 - alpha)] = (distances == 0).mean()
    score = result.to_json()["scores"]["auto"]
    assert score["weighted_interval_score"] == approx(total.mean() / (len(alphas) + 0.5))
    assert score["coverage"] == approx(coverage)
    assert (
        "WIS" in format_summary(result)
        and "in 80%" in format_summary(result)
        and "US at horizon 1" in format_summary(result)
    )


def test_note_says_when_no_outcome_precedes_a_prediction():
    assert "No outcome was known" in format_summary(replay(make_frame(), delay=60))
    assert "No outcome was known" not in format_summary(replay(make_frame(), delay=59))


def test_unscorable_value_is_rejected_with_its_line(tmp_path):
    (tmp_path / "p.csv").write_text("round,outcome,a,b\n1,1,0.9,0.4\n2,0,1.2,0.3\n")
    result = replay(tmp_path / "p.csv", rule="mean", loss="log")
    assert result.blends()["value"][1] == approx(0.3)
    assert "Rejected as unscorable: 1." in format_summary(result) and "p.csv, line 3" in format_summary(
        result
    )
