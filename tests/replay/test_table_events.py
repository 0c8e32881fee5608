"""A table gives what the engine gives for the same data as JSON events."""

import json
import random
from collections import defaultdict

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from blendcast.api import replay
from blendcast.engine import Engine, Policy
from blendcast.replay import table_source
from tests.replay.samples import make_frame

EXPERTS = ["a", "b", "c", "d", "e"]
LEVELS = (0.1, 0.5, 0.9)


def make_rows(seed, *, has_horizons=False, has_quantiles=False):
    """Return shuffled rows with sleeping and new experts, blocks of rounds, and missing or late outcomes."""
    rng = random.Random(seed)
    rows = []
    for stream in ("x", "y"):
        first_rounds = {expert: rng.choice([0, 0, 4, 9]) for expert in EXPERTS}
        block_size = rng.choice([1, 3])
        for round_ in range(rng.randint(8, 25)):
            truth = rng.gauss(10, 3)
            labels = {"stream": stream, "round": round_, "available": round_ + rng.choice([0, 0, 0, 1, 4])}
            labels["outcome"] = None if rng.random() < 0.15 else truth
            for horizon in (1, 2, 3) if has_horizons else (0,):
                labels["issued"] = round_ // block_size * block_size - horizon
                labels |= {"horizon": horizon} if has_horizons else {}
                awake = [name for name in EXPERTS if round_ >= first_rounds[name] and rng.random() >= 0.25]
                for level in LEVELS if has_quantiles else (0,):
                    row = labels | dict.fromkeys(EXPERTS) | ({"quantile": level} if has_quantiles else {})
                    present = [name for name in awake if not has_quantiles or rng.random() >= 0.08]
                    rows.append(
                        row | {name: rng.gauss(truth + level, 1 + EXPERTS.index(name)) for name in present}
                    )
    rng.shuffle(rows)
    return rows


def encode_rows(rows):
    """Return `rows` as JSON records in the order that docs/tables.md specifies, without the table reader."""
    predictions = defaultdict(lambda: defaultdict(dict))
    last_issued = defaultdict(lambda: -99)
    for row in rows:
        key = row["stream"], row["round"]
        for expert in (name for name in EXPERTS if row[name] is not None):
            last_issued[key] = max(last_issued[key], row["issued"])
            predictions[row["issued"], *key, row.get("horizon")][expert][row.get("quantile")] = row[expert]
    events = {}
    for (issued, stream, round_, horizon), experts in predictions.items():
        values = {name: experts[name].get(None, experts[name]) for name in sorted(experts)}
        event = {
            "type": "prediction",
            "stream": stream,
            "round": round_,
            "horizon": horizon,
            "values": values,
        }
        events[issued, 1, stream, round_, horizon or 0] = event
    for row in (row for row in rows if row["outcome"] is not None):
        key = row["stream"], row["round"]
        order = (row["available"], 0) if row["available"] > last_issued[key] else (last_issued[key], 2)
        events[*order, *key, 0] = {
            "type": "outcome",
            "stream": key[0],
            "round": key[1],
            "value": row["outcome"],
        }
    return [json.dumps(events[order]).encode() for order in sorted(events)]


def assert_table_equals_events(rows, settings):
    frame = pl.DataFrame(rows, schema_overrides=dict.fromkeys([*EXPERTS, "outcome"], pl.Float64))
    result = replay(frame, settings=settings)
    actual = {
        (row["stream"], row["round"], row.get("horizon", "None"), row.get("quantile")): row["value"]
        for row in result.blends().iter_rows(named=True)
    }

    engine = Engine([Policy(**settings)])
    assert not engine.process_records(encode_rows(rows))
    engine.preview_open_blends()
    expected = {}
    for blend in engine.take_output(encode=True).decode_blends():
        values = blend.value if isinstance(blend.value, dict) else {None: blend.value}
        expected |= {
            (blend.stream, str(blend.round), str(blend.horizon), level): values[level] for level in values
        }
    assert len(actual) > 5
    assert actual == expected
    for index, series in enumerate(result.series):
        assert result.scorecard(index) == engine.get_scorecard(*series)


@given(st.integers(0, 2**32), st.booleans(), st.booleans(), st.sampled_from([None, tuple("edcbaz")]))
def test_default_rule_agrees_bit_for_bit(seed, has_horizons, has_quantiles, experts):
    rows = make_rows(seed, has_horizons=has_horizons, has_quantiles=has_quantiles)
    assert_table_equals_events(rows, {"experts": experts})


def test_prior_and_loss_apply():
    settings = {"rule": "ewa", "eta": 0.3, "loss": "absolute", "prior": {"c": 5, "a": 1}}
    assert_table_equals_events(make_rows(1), settings)


def test_max_pending_applies():
    assert_table_equals_events([dict(row, available=99) for row in make_rows(3)], {"max_pending": 4})


def test_chunks_and_threads_change_no_result(monkeypatch, tmp_path):
    frame = pl.DataFrame(make_rows(2, has_horizons=True), infer_schema_length=None)
    expected = replay(frame, save_state=tmp_path / "whole")
    monkeypatch.setattr(table_source, "PART_VALUE_COUNT", 40)
    monkeypatch.setattr(table_source, "CHUNK_VALUE_COUNT", 10)
    actual = replay(frame, save_state=tmp_path / "parts")
    assert actual.blends().equals(expected.blends())
    assert actual.get_summary()["loss"].to_list() == approx(expected.get_summary()["loss"].to_list())
    assert actual.verdict.total.interval == approx(expected.verdict.total.interval)
    assert (tmp_path / "parts").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize(("settle", "first_learned_index"), [("off", 1), ("60h", 3)])
def test_settle_delays_learning_by_the_rounds_own_times(settle, first_learned_index):
    frame = pl.DataFrame(
        {"round": [f"2026-01-0{day}" for day in range(1, 6)], "outcome": 10, "a": 10, "b": 30}
    )
    values = replay(frame, rule="mlpol", settings={"settle": settle}).blends()["value"]
    assert (values != 20).arg_max() == first_learned_index


def test_settle_without_times_has_no_effect_and_a_note():
    result = replay(make_frame(), settings={"settle": "7d"})
    assert result.blends().equals(replay(make_frame()).blends())
    assert "have no effect: `settle`" in result.notes[0]


@pytest.mark.parametrize(("late", "expected"), [("ignore", 120.0), ("revise", 110.0)])
def test_wait_and_late_apply_and_the_last_revision_is_written(tmp_path, late, expected):
    issued = [f"2026-01-12T{hour}:00" for hour in ("08", "09", "20")]
    columns = {"round": "2026-01-17", "issued": issued, "available": "2026-01-18T00:00", "outcome": 90}
    frame = pl.DataFrame(columns | {"expert": ["a", "b", "c"], "value": [110, 130, 90]})
    result = replay(frame, rule="mean", settings={"wait": "4h", "late": late}, out=tmp_path / "blends.jsonl")
    assert result.blends()["value"].to_list() == approx([expected])
    assert json.loads((tmp_path / "blends.jsonl").read_text())["value"] == approx(expected)


def test_prediction_issued_after_its_outcome_is_rejected():
    columns = {"round": 1, "issued": [1, 5], "available": 3, "outcome": 90}
    result = replay(pl.DataFrame(columns | {"expert": ["a", "b"], "value": [110, 90]}), rule="mean")
    assert result.blends()["value"].to_list() == [110]
    assert result.rejections.counts == {"after_outcome": 1}


def test_stream_that_ends_years_before_the_others_keeps_its_scores():
    rounds = ["1990-01-01", "1990-02-01", "2020-01-01", "2020-02-01"]
    frame = pl.DataFrame(
        {"stream": ["old", "old", "new", "new"], "round": rounds, "outcome": 1, "a": 1, "b": 2}
    )
    assert replay(frame).rounds.tolist() == [2, 2]


def test_streams_with_their_own_experts_get_their_own_baselines():
    frames = [
        make_frame(seed).with_columns(stream=seed).drop("d" * (seed % 2), strict=False) for seed in range(3)
    ]
    long_frames = [
        frame.unpivot(index=["stream", "round", "outcome"], variable_name="expert").with_columns(
            expert=pl.format("{}{}", "expert", "stream")
        )
        for frame in frames
    ]
    result = replay(pl.concat(long_frames))
    for index, frame in enumerate(frames):
        alone = replay(frame)
        assert result.best_experts[index] == f"{alone.best_experts[0]}{index}"
        assert result.losses["best_mix"][index] == approx(alone.losses["best_mix"][0])
