"""A daily job with --load-state and --save-state gives the blends of one long replay."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from tests.replay.samples import NIXTLA_DIRECTORY, make_frame

STATE = "--load-state", "state", "--save-state", "state"


def write_daily_table(frame, today, first_row=0):
    """The table as it stands before today's outcome is known."""
    outcome = pl.when(pl.int_range(pl.len()) < today).then("outcome")
    frame.with_columns(outcome=outcome)[first_row : today + 1].write_csv("today.csv")
    return "today.csv"


def replay_blends(run_replay, *arguments):
    run_replay(*arguments, "--out", "blends.csv", "--no-drop-each")
    return pl.read_csv("blends.csv").rows()


@pytest.mark.parametrize("label", ["{}", "request {}"])
@pytest.mark.parametrize("repeated_count", [1, 3, 1000], ids=["yesterday", "a window", "all the past"])
def test_daily_runs_equal_a_single_replay(run_replay, label, repeated_count):
    frame = make_frame(round_count=143).with_columns(round=pl.format(label, "round"))
    whole = replay_blends(run_replay, write_daily_table(frame, 142))
    daily = replay_blends(run_replay, write_daily_table(frame, 139), "--save-state", "state")
    for today in (140, 141, 142):
        daily += replay_blends(
            run_replay, write_daily_table(frame, today, max(today - repeated_count, 0)), *STATE, "--strict"
        )
    assert daily == whole


def test_the_same_file_again_learns_no_round(run_replay):
    table = write_daily_table(make_frame(round_count=200), 199)
    first = json.loads(run_replay(table, "--save-state", "state", "--json"))
    again = json.loads(run_replay(table, *STATE, "--json"))
    assert (again["rounds"], again["scores"]["auto"]["loss"]) == (199, first["scores"]["auto"]["loss"])
    assert "The state is already past 199 of these forecasts" in again["notes"][0]


@pytest.mark.parametrize("today", [2, 150])
def test_a_rerun_keeps_the_blends_that_the_first_run_wrote(run_replay, today):
    frame = make_frame(round_count=200)
    run_replay(write_daily_table(frame, today - 1), "--save-state", "state")
    first = replay_blends(run_replay, write_daily_table(frame, today), *STATE)
    assert replay_blends(run_replay, "today.csv", *STATE) == first != []


def test_a_very_late_outcome_is_learned_and_a_changed_one_is_named(run_replay):
    frame = make_frame(round_count=200)
    run_replay(
        write_daily_table(frame.with_columns(frame["outcome"].clone().scatter(0, None)), 199),
        "--save-state",
        "state",
    )
    summary = json.loads(
        run_replay(
            write_daily_table(frame.with_columns(frame["outcome"].scatter(190, 7)), 199), *STATE, "--json"
        )
    )
    assert summary["rounds"] == 199
    assert {reason: entry["count"] for reason, entry in summary["rejections"].items()} == {
        "outcome_revised": 1
    }


def test_a_round_that_is_open_at_the_end_is_written_and_stays_open(run_replay):
    def write_prediction(expert, value):
        event = {"type": "prediction", "stream": "s", "round": 1, "expert": expert, "value": value}
        Path("events.jsonl").write_text(json.dumps(event))
        return "events.jsonl"

    assert replay_blends(run_replay, write_prediction("a", 1), "--save-state", "state") == [("s", 1, 1.0)]
    assert replay_blends(run_replay, write_prediction("b", 3), *STATE) == [("s", 1, 2.0)]


def test_another_rule_needs_relearn(run_replay):
    run_replay(write_daily_table(make_frame(), 10), "--save-state", "state")
    with pytest.raises(SystemExit, match="--relearn"):
        run_replay(write_daily_table(make_frame(), 20, 11), *STATE, "--rule", "mlpol")
    assert "9 rounds scored" in run_replay("today.csv", *STATE, "--rule", "mlpol", "--relearn")


def test_a_failed_save_leaves_the_old_state(run_replay, monkeypatch):
    run_replay(write_daily_table(make_frame(), 10), "--save-state", "state")
    saved = Path("state").read_bytes()

    def fail_fsync(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(SystemExit, match="cannot write state: No space left"):
        run_replay(write_daily_table(make_frame(), 20), *STATE)
    assert Path("state").read_bytes() == saved
    assert sorted(path.name for path in Path().iterdir()) == ["state", "today.csv"]


@pytest.mark.parametrize("length", [0, 40])
def test_a_state_that_is_truncated_is_refused_and_kept(run_replay, length):
    run_replay(write_daily_table(make_frame(), 10), "--save-state", "state")
    Path("state").write_bytes(part := Path("state").read_bytes()[:length])
    with pytest.raises(SystemExit, match="state"):
        run_replay("today.csv", *STATE)
    assert Path("state").read_bytes() == part


@pytest.mark.parametrize("label", ["{}", "request {}"])
def test_relearn_trains_on_a_repeated_history(run_replay, label):
    frame = make_frame(round_count=300).with_columns(round=pl.format(label, "round"))
    expected = replay_blends(run_replay, write_daily_table(frame, 299), "--rule", "mlpol")
    frame[:290].write_csv("history.csv")
    run_replay("history.csv", "--save-state", "state", "--no-drop-each")
    flags = "--rule", "mlpol", "--relearn", "--strict"
    assert replay_blends(run_replay, write_daily_table(frame, 299), *STATE, *flags) == expected[290:]


def test_forecast_without_cutoff_uses_the_horizons_of_the_state(run_replay):
    run_replay(NIXTLA_DIRECTORY / "cross_validation.csv", "--save-state", "state", "--no-drop-each")
    run_replay(NIXTLA_DIRECTORY / "forecast.csv", *STATE, "--weights-out", "weights.csv")
    weights = pl.read_csv("weights.csv")
    assert weights.columns == ["stream", "round", "horizon", "expert", "weight"]
    assert weights["horizon"].unique().sort().to_list() == [1, 2, 3]
    assert weights.filter(expert="HistoricAverage")["weight"].mean() < 0.1


def test_special_file_is_not_replaced(run_replay):
    os.mkfifo("pipe.csv")
    with pytest.raises(SystemExit, match="not a regular file"):
        run_replay(write_daily_table(make_frame(), 10), "--out", "pipe.csv")
    assert Path("pipe.csv").is_fifo()


def test_sigterm_leaves_no_temporary_file(tmp_path):
    os.mkfifo(tmp_path / "events.jsonl")
    command = [sys.executable, "-m", "blendcast", "replay", "events.jsonl", "--out", "blends.csv"]
    # Opening the pipe blocks until the replay, which has opened its output by then, reads from it.
    with subprocess.Popen(command, cwd=tmp_path) as process, (tmp_path / "events.jsonl").open("wb"):
        assert len(list(tmp_path.iterdir())) == 2
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert [path.name for path in tmp_path.iterdir()] == ["events.jsonl"]
