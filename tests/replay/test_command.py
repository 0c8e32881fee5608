"""`blendcast replay`, as it is typed."""

import gzip
import json
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from pytest import approx

from blendcast.replay import recording_source
from tests.replay.samples import EXAMPLE_PATH, encode_as_events
from tests.tables.hubs import make_hub
from tests.tables.samples import CLEAN


def write_file(name, text):
    Path(name).write_text(text)
    return name


def test_the_example_output_starts_with_the_roles_and_the_verdict(run_replay):
    lines = run_replay(EXAMPLE_PATH).splitlines()
    assert lines[0].endswith("load.csv: 1,460 rounds scored in 4 streams")
    assert lines[2].strip() == "Experts: calendar, weather, boosted, neural"
    assert lines[5].startswith("Blending helped: ")
    assert any(line.endswith("loss if dropped") for line in lines)


def test_eta_goes_to_the_rules_that_take_it(run_replay):
    both = json.loads(
        run_replay(EXAMPLE_PATH, "--rule", "mlpol, EWA", "--eta", 1e-5, "--loss-bound", 1e9, "--json")
    )
    alone = json.loads(
        run_replay(EXAMPLE_PATH, "--rule", "ewa", "--eta", 1e-5, "--loss-bound", 1e9, "--json")
    )
    assert both["rules"] == ["mlpol", "ewa"]
    assert both["scores"]["ewa"] == alone["scores"]["ewa"]
    with pytest.raises(SystemExit, match="takes no eta"):
        run_replay(EXAMPLE_PATH, "--rule", "mlpol,boa", "--eta", 0.1)


def test_json_has_each_streams_regret_and_bound(run_replay):
    table = write_file("t.csv", "round,outcome,a,b\n1,0,0,1\n2,0,0,1\n")
    [stream] = json.loads(run_replay(table, "--rule", "ewa", "--eta", 0.5, "--json"))["streams"]
    assert (stream["rounds"], stream["best_expert"]) == (2, "a")
    assert 0.25 < stream["regret"] < stream["regret_bound"]


def test_groups_give_streams_their_settings(run_replay):
    config = write_file("c.toml", '[[groups]]\nname = "n"\nmatch = "north"\nrule = "mean"\n')
    summary = json.loads(run_replay(EXAMPLE_PATH, "--config", config, "--rule", "mlpol,ewa", "--json"))
    plain = [s["stream"] for s in summary["streams"] if s["loss"]["mlpol"] == approx(s["loss"]["mean"])]
    assert plain == ["north"]
    assert summary["notes"] == ["Group 'n' sets its own rule, so its streams use mean throughout."]


def test_all_formats_hold_the_same_blends_with_labels_as_typed(run_replay):
    table = write_file("t.csv", CLEAN.replace("2026-01-13", "13.01.2026").replace("2026-01-14", "14.01.2026"))
    for name in ("b.csv", "b.parquet", "b.jsonl"):
        run_replay(table, "--out", name)
    rows = pl.read_parquet("b.parquet").rows()
    assert [row[:2] for row in rows] == [(s, f"{d}.01.2026") for s in ("06", "Zürich") for d in (13, 14)]
    assert pl.read_csv("b.csv", schema_overrides={"stream": pl.String}).rows() == rows
    events = map(json.loads, Path("b.jsonl").read_text().splitlines())
    assert sorted((event["stream"], event["round"], event["value"]) for event in events) == rows


def test_labels_stay_text_in_a_spreadsheet_and_on_a_terminal(run_replay):
    output = run_replay(
        write_file("t.csv", "stream,round,outcome,a\x1b[2J,b\n=1+1,-1,5,4,7\n"), "--out", "b.csv"
    )
    assert Path("b.csv").read_text().splitlines()[1].startswith("'=1+1,-1,")
    assert "\x1b" not in output


def test_an_error_prints_a_command_that_works(run_replay):
    table = write_file("my table.csv", "Day,Observed,a\n01/02/2026,5,4\n")
    arguments = [table]
    for expected in ("no column is called", "ambiguous date"):
        with pytest.raises(SystemExit, match=expected) as error:
            run_replay(*arguments)
        arguments = shlex.split(str(error.value).partition("Try: blendcast replay ")[2].partition(" or: ")[0])
    assert "1 round scored" in run_replay(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "t.csv"], "is the input"),
        (["--report", "t.csv"], "is the input"),
        (["--out", "b.txt"], "--out needs a name that ends in"),
        (["--out", "nowhere/b.csv"], "no such directory"),
        (["--out", "s.csv", "--save-state", "s.csv"], "both name s.csv"),
        (["--report", "x.html", "--save-state", "x.html"], "both name x.html"),
        (["--out", "s.csv", "--load-state", "s.csv"], "is the state"),
        (["--rule", "ewa,boa", "--save-state", "s"], "a state belongs to one rule"),
        (["--rule", "best"], "there is no rule 'best'"),
        (["--hub-out", "model"], "needs a hub's directory"),
        (["--load-state", "t.csv"], "not a Blendcast state file"),
    ],
)
def test_an_invalid_request_writes_nothing(run_replay, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run_replay(write_file("t.csv", CLEAN), *arguments)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("t.csv", CLEAN)]


def test_a_recording_scores_as_its_table_does(run_replay):
    Path("e.jsonl.gz").write_bytes(gzip.compress(encode_as_events(EXAMPLE_PATH)))
    table = json.loads(run_replay(EXAMPLE_PATH, "--json", "--out", "t.csv"))
    recording = json.loads(run_replay("e.jsonl.gz", "--json", "--out", "r.csv"))
    assert Path("r.csv").read_text() == Path("t.csv").read_text()
    for part in ("scores", "experts"):
        assert recording[part] == {name: approx(score, abs=1e-6) for name, score in table[part].items()}


def test_a_recording_of_quantiles_scores_as_its_hub_does(run_replay):
    hub = make_hub(Path("hub"))
    Path("e.jsonl").write_bytes(encode_as_events(hub))
    table, recording = (json.loads(run_replay(source, "--json")) for source in (hub, "e.jsonl"))
    assert recording["scores"]["auto"] == table["scores"]["auto"]
    assert [row["loss"] for row in recording["streams"]] == [
        approx(row["loss"], 1e-4) for row in table["streams"]
    ]


def test_a_long_recording_is_not_kept_in_memory(run_replay, monkeypatch):
    monkeypatch.setattr(recording_source, "BUFFER_LIMITS", recording_source.BufferLimits(1000, 1000))
    Path("e.jsonl").write_bytes(encode_as_events(EXAMPLE_PATH))
    summary = json.loads(run_replay("e.jsonl", "--json", "--no-drop-each"))
    assert summary["scores"]["best_mix"]["loss"] is None
    assert summary["scores"]["best_expert"]["loss"] > 0
    assert "The best mix needs all scored rounds in memory" in summary["notes"][0]


def test_a_recording_continues_after_invalid_lines_unless_strict(run_replay):
    prediction = '{"type":"prediction","stream":"s","round":1,"values":{"a":1,"b":2}}\n'
    events = write_file(
        "e.jsonl", prediction + '{oops\n\n{"type":"outcome","stream":"s","round":1,"value":1}\n' + prediction
    )
    output = run_replay(events)
    assert "1 round scored" in output
    assert "Rejected as bad_json: 1. e.jsonl, line 2" in output
    assert "Rejected as after_outcome: 1. e.jsonl, line 5" in output
    with pytest.raises(SystemExit, match=r"e.jsonl, line 2: .*\(bad_json\)"):
        run_replay(events, "--strict", "--out", "b.csv")
    assert [path.name for path in Path().iterdir()] == [events]


def test_help_imports_no_large_library():
    command = [sys.executable, "-X", "importtime", "-m", "blendcast", "replay", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "typer" in imports
    assert not {"numpy", "numba", "polars", "aiokafka"} & set(imports)
