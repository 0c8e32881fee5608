"""The verdict, its confidence intervals, WAPE and MASE."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

from blendcast.api import replay
from blendcast.learning.losses import SQUARE
from blendcast.replay import statistics
from blendcast.replay.scored_rounds import ScoredRounds
from blendcast.replay.summary import format_summary
from blendcast.replay.verdict import build_verdict
from tests.replay.samples import encode_as_events, make_frame

TRUE_RATIO = 0.8


def simulate_errors(rng, shape, autocorrelation, shared_fraction):
    """Return AR(1) errors by trial, series and round, with a part of their variance shared by the series."""
    trial_count, _, round_count = shape
    errors = np.sqrt(1 - shared_fraction) * rng.normal(size=shape)
    errors += np.sqrt(shared_fraction) * rng.normal(size=(trial_count, 1, round_count))
    for index in range(1, round_count):
        errors[..., index] *= np.sqrt(1 - autocorrelation**2)
        errors[..., index] += autocorrelation * errors[..., index - 1]
    return errors


def judge_errors(blend_errors, mean_errors):
    """Return the verdict for errors by series and round."""
    series_count, round_count = blend_errors.shape
    rounds = ScoredRounds(
        loss=SQUARE,
        time_count=round_count,
        expert_indices=np.zeros((series_count, 1), np.int32),
        series_indices=np.arange(series_count),
        row_starts=np.arange(series_count + 1) * round_count,
        level_counts=np.zeros(series_count, np.int64),
        values=mean_errors.reshape(-1, 1),
        outcomes=np.zeros(blend_errors.size),
        blends=blend_errors.ravel(),
        levels=np.zeros(blend_errors.size),
        time_indices=np.tile(np.arange(round_count), series_count),
    )
    sums = statistics.compute_statistics(rounds)
    margins = statistics.compute_margins([sums], series_count)
    return build_verdict((blend_errors**2).sum(axis=1), (mean_errors**2).sum(axis=1), margins)


@pytest.mark.parametrize(
    ("series_count", "round_count", "autocorrelation", "shared_fraction"),
    [(1, 20, 0, 0), (1, 100, 0.7, 0), (1, 2000, 0.95, 0), (30, 26, 0.5, 0), (30, 100, 0.7, 0.7)],
)
def test_intervals_cover_the_true_ratio_under_dependence(
    series_count, round_count, autocorrelation, shared_fraction
):
    rng = np.random.default_rng(0)
    shape = 1000, series_count, round_count
    mean_errors, noise = (simulate_errors(rng, shape, autocorrelation, shared_fraction) for _ in range(2))
    blend_errors = np.sqrt(TRUE_RATIO) * (0.8 * mean_errors + 0.6 * noise)
    scales = rng.lognormal(size=(series_count, 1))
    verdicts = list(map(judge_errors, scales * blend_errors, scales * mean_errors, strict=True))
    for estimates in ([verdict.total for verdict in verdicts], [verdict.typical for verdict in verdicts]):
        lows, highs = np.transpose([estimate.interval for estimate in estimates])
        assert 0.92 <= np.mean((lows <= TRUE_RATIO) & (highs >= TRUE_RATIO)) <= 0.98


def test_clear_gain_is_reported_with_its_interval():
    result = replay(make_frame(round_count=500))
    verdict = result.to_json()["verdict"]
    low, high = verdict["total"]["interval"]
    assert verdict["conclusion"] == "better"
    assert low < result.mean_loss("auto") / result.mean_loss("mean") < high < 1
    assert "Blending helped" in format_summary(result)
    assert f"95% confidence interval {low - 1:+.1%} to {high - 1:+.1%}" in format_summary(result)


@pytest.mark.parametrize("round_count", [3, 8])
def test_gain_in_few_rounds_is_called_noise(round_count):
    result = replay(make_frame(round_count=round_count), rule="mlpol")
    assert result.verdict.conclusion == "inconclusive"
    assert "could be noise" in format_summary(result)


def test_verdict_is_mixed_when_total_and_typical_disagree():
    rows = [(f"small{stream}", index, 0, 0, 0.02) for stream in range(3) for index in range(30)]
    rows += [("large", index, 0, 100 + 50 * (-1) ** index, -100 + 50 * (-1) ** index) for index in range(30)]
    frame = pl.DataFrame(rows, ["stream", "round", "outcome", "a", "b"], orient="row")
    result = replay(frame, rule="ewa", settings={"eta": 1e4})
    verdict = result.verdict
    assert verdict.typical.ratio < 1 < verdict.total.ratio
    assert (verdict.conclusion, verdict.win_count, verdict.loss_count) == ("mixed", 3, 1)
    assert "The result is mixed" in format_summary(result)


def test_verdict_is_mixed_when_most_streams_lose():
    verdict = build_verdict(np.array([0.1, 1.1, 1.1]), np.ones(3), statistics.Margins(0.01, 0.01))
    assert verdict.total.ratio < 1 and verdict.typical.ratio < 1
    assert verdict.conclusion == "mixed"


def test_wape_and_mase_follow_their_definitions_on_series_with_zeros():
    frames = [make_frame(seed).with_columns(pl.col("outcome").clip(0), stream=seed) for seed in (1, 2)]
    frames.append(make_frame(3).with_columns(outcome=0.0, stream=3))
    frame = pl.concat(frames)
    result = replay(frame, rule=["mlpol", "ewa"])
    forecasts = {rule: replay(frame, rule=rule).blends()["value"] for rule in result.rules}
    forecasts["mean"] = frame.select(*"abcd").mean_horizontal()
    forecasts["median"] = np.median(frame.select(*"abcd"), axis=1)
    outcomes = frame["outcome"].to_numpy().reshape(3, -1)
    for name, values in forecasts.items():
        errors = np.abs(np.reshape(np.asarray(values), (3, -1)) - outcomes)
        scores = result.to_json()["scores"][name]
        assert scores["wape"] == approx(errors.sum() / outcomes.sum())
        assert scores["mase"] == approx(np.mean(errors[:2].mean(1) / np.abs(np.diff(outcomes[:2])).mean(1)))


def test_mean_with_a_prior_is_scored_apart_from_the_plain_mean():
    frame = pl.DataFrame({"round": [1, 2], "outcome": 0, "a": 0, "b": 10})
    result = replay(frame, rule="mean", settings={"prior": {"a": 99, "b": 1}})
    assert (result.mean_loss("mean (rule)"), result.mean_loss("mean")) == approx((0.01, 25))
    assert replay(frame, rule="mean").rules == ["mean"]


def test_history_rounds_count_in_the_verdict_like_live_ones(tmp_path):
    events = encode_as_events(make_frame()).splitlines()
    events[:20] = [event[:-1] + b',"history":true}' for event in events[:20]]
    (tmp_path / "events.jsonl").write_bytes(b"\n".join(events))
    result = replay(tmp_path / "events.jsonl")
    assert result.rounds.tolist() == [60]
    (tmp_path / "live.jsonl").write_bytes(encode_as_events(make_frame()))
    assert result.verdict.total.interval is not None
    assert result.verdict == replay(tmp_path / "live.jsonl").verdict
