"""`replay` and its result, as a notebook uses them."""

import runpy

import pandas as pd
import polars as pl
import pytest
from pytest import approx

from blendcast.api import BlendcastError, Blender, replay
from tests.replay.samples import EXAMPLE_PATH, NIXTLA_DIRECTORY, make_frame


def test_repr_is_the_short_summary():
    frame = make_frame(round_count=5000).with_columns(stream=pl.format("<b id=x>{}", pl.col("round") % 500))
    result = replay(frame.with_columns(pl.when(pl.col("round") % 500 > 0).then("outcome")))
    assert len(repr(result)) < 2000
    assert "Typical stream" in repr(result)
    assert "<table" in result._repr_html_()
    assert "&lt;b id=x&gt;0" in result._repr_html_()


def test_summary_is_a_frame_of_the_input_kind():
    frame = make_frame()
    summary = replay(pd.DataFrame(frame.to_dict(as_series=False)), rule="mlpol").get_summary()
    assert isinstance(summary, pd.DataFrame)
    assert summary["kind"].tolist() == ["rule", *["baseline"] * 4, *["expert"] * 4]
    assert summary.set_index("name")["loss"]["b"] == approx(((frame["b"] - frame["outcome"]) ** 2).mean())
    assert replay(frame, rule="mlpol").get_summary()["loss"].to_list() == summary["loss"].tolist()


def test_named_variants_score_as_separate_runs_do():
    variants = {"fast": {"rule": "ewa", "eta": 1.0}, "slow": {"rule": "ewa", "eta": 0.001}, "default": {}}
    result = replay(make_frame(), rule=variants, loss="absolute")
    assert result.rules == list(variants)
    for name, settings in variants.items():
        alone = replay(make_frame(), settings=settings, loss="absolute")
        assert result.mean_loss(name) == alone.mean_loss(alone.main_rule)


def test_shared_setting_goes_to_the_rules_that_take_it():
    both = replay(make_frame(), rule=["ewa", "mean"], settings={"eta": 0.1})
    assert both.mean_loss("ewa") == replay(make_frame(), rule="ewa", settings={"eta": 0.1}).mean_loss("ewa")


@pytest.mark.parametrize(
    ("variants", "message"),
    [({"a": {"loss": "absolute"}, "b": {}}, "differ in `loss`"), ({"a": "ewa"}, "a dict of settings")],
)
def test_invalid_variants_are_refused(variants, message):
    with pytest.raises(BlendcastError, match=message):
        replay(make_frame(), rule=variants)


def test_figures_show_the_chosen_stream(tmp_path):
    result = replay(EXAMPLE_PATH, rule="mlpol")
    index = result.series.index(("north", None))
    weights = result.plot_weights("north").data
    assert {trace.name for trace in weights} == set(result.table.expert_names)
    assert sum(trace.y[-1] for trace in weights) == approx(1, abs=0.003)
    excess_loss = result.losses["mlpol"][index] - result.losses["mean"][index]
    assert result.plot_loss("north").data[0].y[-1] == approx(excess_loss)
    with pytest.raises(BlendcastError, match="no series has stream='nowhere'"):
        result.plot_loss("nowhere")
    result.to_html(tmp_path / "report.html")
    assert "95% confidence interval" in (tmp_path / "report.html").read_text()


def read_cross_validation():
    return pd.read_csv(NIXTLA_DIRECTORY / "cross_validation.csv", parse_dates=["ds", "cutoff"])


def test_weights_merge_back_and_reproduce_the_blends():
    frame = read_cross_validation().sample(frac=1, random_state=0).astype({"unique_id": "category"})
    result = replay(frame, rule="mlpol")
    blended = result.to_frame()
    assert blended.drop(columns="blend").equals(frame)

    keys = ["unique_id", "ds", "horizon"]
    weights = result.get_weights()
    assert weights.dtypes[keys[:2]].equals(frame.dtypes[keys[:2]])
    blended["horizon"] = (blended["ds"] - blended["cutoff"]).dt.days
    rows = blended.melt([*keys, "blend"], result.table.expert_names, "expert").merge(weights)
    sums = (rows["value"] * rows["weight"]).groupby([rows[key] for key in keys]).transform("sum")
    assert len(rows) == 4 * len(frame)
    assert sums.tolist() == approx(rows["blend"].tolist())


def test_to_frame_blends_each_quantile_of_a_polars_frame():
    frame = pl.DataFrame({"round": 1, "quantile": [0.9, 0.1], "outcome": 5, "a": [8, 2], "b": [10, 4]})
    assert (
        replay(frame.lazy(), rule="mean").to_frame().equals(frame.with_columns(blend=pl.Series([9.0, 3.0])))
    )


def test_errors_name_keywords():
    with pytest.raises(BlendcastError, match="Try: outcome='actual'"):
        replay(make_frame().rename({"outcome": "actual"}))


def test_nightly_frames_give_the_blends_of_one_backtest(tmp_path):
    frame = read_cross_validation()
    expected = replay(frame).to_frame()
    cutoffs = frame["cutoff"].unique()[-3:]
    known = frame.assign(y=frame["y"].where(frame["ds"] <= cutoffs[0]))
    Blender().learn_frame(known[known["cutoff"] < cutoffs[0]]).save(tmp_path / "state")
    for cutoff in cutoffs:
        blender = Blender.load(tmp_path / "state")
        blender.learn_frame(frame.loc[frame["ds"] <= cutoff, ["unique_id", "ds", "y"]].drop_duplicates())
        forecast = frame[frame["cutoff"] == cutoff].drop(columns=["cutoff", "y"])
        for _ in range(2):
            assert blender.predict_frame(forecast)["blend"].equals(expected["blend"][forecast.index])
        blender.save(tmp_path / "state")


def test_failed_predict_frame_changes_nothing():
    frame = make_frame()
    blender = Blender().learn_frame(frame)
    state = blender.__getstate__()
    with pytest.raises(BlendcastError, match="already has a column 'blend'"):
        blender.predict_frame(
            frame.drop("outcome").with_columns(pl.col("round") + 60, blend=0), ignore="blend"
        )
    assert blender.__getstate__() == state


def test_learn_frame_warns_about_a_changed_outcome():
    frame = make_frame()
    blender = Blender().learn_frame(frame)
    with pytest.warns(UserWarning, match="not learned: 1. For example, frame, row 50"):
        blender.learn_frame(frame.with_columns(frame["outcome"].clone().scatter(50, 7)))
    assert blender.scorecard().rounds == 60


def test_example_on_statsforecast_output_beats_the_mean():
    variables = runpy.run_path(NIXTLA_DIRECTORY / "backtest.py")
    forecast = variables["blended_forecast"]
    assert variables["result"].verdict.conclusion == "better"
    assert variables["backtest"]["blend"].notna().all()
    distances = (forecast[["AutoETS", "HistoricAverage"]].sub(forecast["blend"], axis=0)).abs().sum()
    assert distances["AutoETS"] < distances["HistoricAverage"] / 2
