import numpy as np
import pandas as pd
import polars as pl
import pytest

from blendcast.api import BlendcastError, Blender, replay


def columns(rounds=50):
    random = np.random.default_rng(1)
    outcomes = random.normal(size=rounds)
    noise = {name: outcomes + size * random.normal(size=rounds) for size, name in enumerate("abc", 1)}
    return {"round": np.arange(rounds), "y": outcomes, **noise}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_gives_the_same_blends_as_a_blender(frame):
    blender, blends = Blender(), []
    for _, row in pd.DataFrame(columns()).iterrows():
        blends.append(blender.predict(row[["a", "b", "c"]]))
        blender.learn(row["y"])
    result = replay(frame(columns()), outcome="y")
    assert result.blends()["value"].to_list() == blends
    assert result.scorecard(0).blend_loss == blender.scorecard().blend_loss


def test_rules_settings_and_table_options_are_passed_on():
    result = replay(pl.DataFrame(columns()), rule=["ewa", "mean"], loss="absolute", outcome="y", ignore="c")
    data = columns()
    assert result.rules == ["ewa", "mean"]
    assert result.mean_loss("mean") == pytest.approx(np.abs((data["a"] + data["b"]) / 2 - data["y"]).mean())
    slow, quick = (
        replay(pl.DataFrame(data), rule="ewa", settings={"eta": e}, outcome="y") for e in (1e-9, 1)
    )
    assert slow.relative("ewa") == pytest.approx(1)
    assert quick.relative("ewa") < 0.9


def test_a_blender_goes_on_from_a_backtest(tmp_path):
    whole = pl.DataFrame(columns())
    replay(whole.head(49), outcome="y", stream="load", save_state=tmp_path / "state")
    last = whole.select("a", "b", "c").row(49, named=True)
    blend = Blender.load(tmp_path / "state").predict(last, stream="load")
    assert blend == replay(whole, outcome="y").blends()["value"][49]


def test_a_setting_in_the_wrong_place_is_named():
    with pytest.raises(BlendcastError, match="no option 'eta'; a setting goes in settings="):
        replay(pl.DataFrame(columns()), eta=1.0)
