import json
import subprocess
import sys
from datetime import date

import polars as pl
import pytest

from blendcast.tables.hub_output import build_submissions
from blendcast.tables.options import TableError, TableOptions
from blendcast.tables.reading import read_table
from tests.tables.hubs import BIASES, LEVELS, WEEKS, make_hub
from tests.tables.samples import format_event_order, get_contents

HEADER = "reference_date,horizon,target_end_date,location,output_type,output_type_id,value\n"
TIME_SERIES = "date,location,observation\n2026-01-10,06,100\n2026-01-17,06,200\n"


@pytest.fixture
def hub(tmp_path):
    return make_hub(tmp_path)


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return directory


def write_submissions(directory, *rows):
    """Write rows of (model, file's day, reference day, horizon, target day, value), all in January."""
    files = {"target-data/time-series.csv": TIME_SERIES}
    for model, file_day, day, horizon, target_day, value in rows:
        name = f"model-output/{model}/2026-01-{file_day:02}-{model}.csv"
        row = f"2026-01-{day:02},{horizon},2026-01-{target_day:02},06,quantile,0.5,{value}\n"
        files[name] = files.get(name, HEADER) + row
    return write_files(directory, files)


def make_tasks(round_id, task_ids, value_range=None, **target):
    task = {
        "task_ids": {name: {"required": None} for name in task_ids},
        "output_type": {"median": {"value": value_range or {"type": "double"}}},
        "target_metadata": [{"target_id": "cases", "target_keys": None, **target}],
    }
    return {"rounds": [{"round_id_from_variable": True, "round_id": round_id, "model_tasks": [task]}]}


def build_mean_submissions(table):
    rows = [
        (stream, round_label, str(horizon), level, sum(values.values()) / len(values))
        for (stream, round_label, horizon, level), (_, values) in get_contents(table).items()
    ]
    blends = pl.DataFrame(rows, ["stream", "round", "horizon", "quantile", "value"], orient="row")
    return build_submissions(table, blends, "blend")


def test_submissions_are_joined_with_target_data(hub):
    table = read_table(hub)
    assert table.expert_names == list(BIASES)
    assert table.series == [("06", 0), ("06", 1), ("US", 0), ("US", 1)]
    contents = get_contents(table)
    assert len(contents) == 4 * 13 * len(LEVELS)
    outcome, values = contents["06", "2026-01-10", 1, 0.5]
    submitted = pl.read_csv(hub / "model-output/team-good/2026-01-03-team-good.csv", infer_schema=False)
    expected = submitted.filter(location="06", horizon="1", output_type_id="0.5")["value"].item()
    assert (outcome, values["team-good"]) == (110, float(expected))
    assert contents["US", str(WEEKS[-1]), 1, 0.5][0] is None


def test_outcome_is_not_known_to_forecasts_of_the_same_date(hub):
    def list_first_events(**options):
        return (
            format_event_order(read_table(hub, TableOptions(**options)), "06")
            .replace("2026-01-", "")
            .split()[:6]
        )

    assert list_first_events() == ["p03/0", "p10/1", "o03", "p10/0", "p17/1", "o10"]
    assert list_first_events(delay="8d") == ["p03/0", "p10/1", "p10/0", "p17/1", "o03", "p17/0"]


def test_every_skipped_file_model_and_row_is_counted(hub):
    header = HEADER.replace("horizon,", "target,horizon,")
    files = {
        "model-output/README.md": "",
        "model-output/team-good/2026-01-03-team-good.xlsx": "",
        "model-output/team-mean/2026-01-03-team-mean.csv": header
        + "2026-01-03,flu hosp,0,2026-01-03,06,mean,NA,5",
    }
    assert read_table(write_files(hub, files), TableOptions(ignore=["team-high"])).notes[:7] == [
        "Skipped 1 file in an unknown format or location: team-good/2026-01-03-team-good.xlsx.",
        "Skipped 1 model not selected: team-high.",
        "Skipped 104 rows of output type pmf.",
        "Skipped 26 rows without a target date.",
        "Skipped 1 row of output type mean.",
        "The quantile rows of flu hosp are blended.",
        "Skipped 1 model with no row to blend: team-mean.",
    ]


def test_invalid_submission_is_located_and_can_be_ignored(hub):
    path = hub / "model-output/team-high/2026-01-10-team-high.csv"
    path.write_text(path.read_text() + "2026-01-10,flu hosp,0,2026-01-10,06,quantile,0.3,many\n")
    with pytest.raises(TableError, match=r"team-high.csv, line 35, column 'value': 'many'") as error:
        read_table(hub)
    assert error.value.fixes == ({"ignore": "team-high"},)
    assert read_table(hub, TableOptions(ignore=["team-high"])).expert_names == ["team-good", "team-low"]


def test_arrow_submissions_and_partitioned_target_data_are_read(hub):
    expected = get_contents(read_table(hub))
    for path in hub.glob("model-output/team-low/*.parquet"):
        pl.read_parquet(path).write_ipc(path.with_suffix(".arrow"))
        path.unlink()
    outcomes = pl.read_csv(hub / "target-data/admissions.csv", try_parse_dates=True).rename(
        {"value": "observation"}
    )
    for target, factor in (("flu%20hosp", 1), ("flu%20deaths", 2)):
        for (location,), part in outcomes.partition_by("location", as_dict=True, include_key=False).items():
            path = hub / f"target-data/time-series/target={target}/location={location}/part-0.parquet"
            part.with_columns(pl.col("observation") * factor).write_parquet(path, mkdir=True)
    assert get_contents(read_table(hub)) == expected


@pytest.mark.parametrize(
    "files",
    [
        {
            "target-data/oracle-output.csv": "location,target_end_date,horizon,"
            "output_type,output_type_id,oracle_value\n"
            "06,2026-01-10,0,quantile,NA,100\n06,2026-01-10,1,mean,NA,100\n06,2026-01-10,1,pmf,high,1\n"
        },
        {"target-data/oracle-output.csv": "location,week_ending,oracle_value\n06,2026-01-10,100\n"},
        {
            "target-data/time-series.csv": "as_of,time,location,observation\n"
            "2026-01-21,2026-01-10,06,100\n2026-01-14,2026-01-10,06,80\n"
        },
        {
            "hub-config/target-data.json": {"date_col": "week"},
            "target-data/time-series.csv": "reported,week,location,value\n2026-01-14,2026-01-10,06,100\n",
        },
    ],
    ids=["oracle output", "other date column", "versions", "configured date column"],
)
def test_target_data_variants_give_the_outcome(tmp_path, files):
    write_submissions(tmp_path, ("a", 3, 3, 1, 10, 90))
    (tmp_path / "target-data/time-series.csv").unlink()
    assert get_contents(read_table(write_files(tmp_path, files))) == {
        ("06", "2026-01-10", 1, 0.5): (100, {"a": 90})
    }


def test_target_data_that_is_unmatched_or_ambiguous_is_rejected(hub):
    (hub / "target-data/admissions.csv").write_text("date,location,value\n2026-01-03,California,5\n")
    with pytest.raises(TableError, match=r"has no outcome for any forecast. Compare its dates and location"):
        read_table(hub)
    (hub / "target-data/visits.csv").touch()
    with pytest.raises(TableError, match=r"holds admissions.csv, visits.csv. Name the file") as error:
        read_table(hub)
    assert len(error.value.fixes) == 2
    with pytest.raises(TableError, match="is a directory, but not a hub"):
        read_table(hub / "target-data")


@pytest.mark.parametrize(
    ("unit", "name", "target_date"),
    [("1d", "day", "01-05"), ("1w", "week", "01-17"), ("1mo", "month", "03-03")],
)
def test_target_date_is_derived_from_the_horizon(tmp_path, unit, name, target_date):
    files = {
        "model-output/a/2026-01-03-a.csv": "origin_date,horizon,output_type,output_type_id,value\n"
        "2026-01-03,2,median,NA,9",
        "target-data/time-series.csv": f"date,observation\n2026-01-03,1\n2026-{target_date},10\n",
    }
    expected = {("default", f"2026-{target_date}", 2, None): (10, {"a": 9})}
    with pytest.raises(TableError, match=r"Try: --horizon-unit 1w or --horizon-unit 1d$"):
        read_table(write_files(tmp_path, files))
    assert get_contents(read_table(tmp_path, TableOptions(horizon_unit=unit))) == expected
    write_files(
        tmp_path,
        {"hub-config/tasks.json": make_tasks("origin_date", ["origin_date", "horizon"], time_unit=name)},
    )
    assert get_contents(read_table(tmp_path)) == expected


def test_submission_date_is_rejected_as_the_round(hub):
    with pytest.raises(TableError, match="is the submission date"):
        read_table(hub, TableOptions(round="reference_date"))


def test_configuration_decides_what_is_read_and_written(tmp_path):
    files = {
        "hub-config/admin.json": {"model_output_dir": "forecasts", "file_format": ["parquet"]},
        "hub-config/tasks.json": make_tasks(
            "made", ["made", "week", "location"], {"type": "integer", "minimum": 0}
        ),
        "forecasts/a/a.csv": "made,week,location,note,output_type,output_type_id,value\n"
        "2026-01-03,2026-01-10,06,x,median,NA,-2\n2026-01-03,2026-01-17,06,y,median,NA,7.6\n",
        "target-data/time-series.csv": TIME_SERIES,
    }
    table = read_table(write_files(tmp_path, files))
    assert table.series == [("06", 1), ("06", 2)]
    output = build_mean_submissions(table)
    assert output.files["2026-01-03-blend.parquet"].rows() == [
        (date(2026, 1, 3), date(2026, 1, 10), "06", "median", None, 0),
        (date(2026, 1, 3), date(2026, 1, 17), "06", "median", None, 8),
    ]
    assert output.notes == ["Rounded or clipped 2 values as hub-config/tasks.json requires."]
    write_files(tmp_path, {"hub-config/admin.json": {"model_output_dir": 3}})
    with pytest.raises(TableError, match=r"admin.json cannot be read.*model_output_dir"):
        read_table(tmp_path)


def test_hub_out_writes_each_date_and_is_not_read_as_a_model(tmp_path):
    write_submissions(tmp_path, ("a", 3, 3, 1, 10, 100), ("b", 3, 3, 1, 10, 120), ("b", 10, 10, 0, 10, 300))
    output_directory = write_submissions(tmp_path, ("blend", 3, 3, 1, 10, 999)) / "model-output/blend"
    command = [sys.executable, "-m", "blendcast", "replay", tmp_path, "--rule", "mean"]
    subprocess.run([*command, "--hub-out", output_directory], check=True, capture_output=True)
    assert {path.name: path.read_text() for path in output_directory.iterdir()} == {
        "2026-01-03-blend.csv": HEADER + "2026-01-03,1,2026-01-10,06,quantile,0.5,110.0\n",
        "2026-01-10-blend.csv": HEADER + "2026-01-10,0,2026-01-10,06,quantile,0.5,300.0\n",
    }


def test_written_submissions_are_read_back_as_a_model(hub):
    table = read_table(hub, TableOptions(experts=["team-good"]))
    files = build_mean_submissions(table).files
    assert sorted(files) == [f"{day}-blend.csv" for day in WEEKS[:-1]]
    original = hub / "model-output/team-good/2026-01-03-team-good.csv"
    assert files["2026-01-03-blend.csv"].columns == pl.read_csv(original, infer_schema=False).columns
    write_files(hub, {f"model-output/blend/{name}": frame.write_csv() for name, frame in files.items()})
    contents = get_contents(read_table(hub, TableOptions(experts=["team-good", "blend"])))
    assert all(values["blend"] == values["team-good"] for _, values in contents.values())


@pytest.mark.parametrize(
    ("later_row", "expected", "note"),
    [
        (("b", 10, 10, 1, 10, 300), {"03": [100], "10": [200, 300]}, "Corrected the horizon of 1 row"),
        (
            ("b", 10, 3, 1, 10, 300),
            {"03": [100], "10": [200]},
            "Skipped 1 row whose reference_date is earlier",
        ),
        (("b", 4, 4, 1, 10, 300), {"04": [200], "10": [200]}, "omitted under 1 submission date"),
    ],
    ids=["wrong horizon", "backdated row", "a day later"],
)
def test_no_file_depends_on_a_later_submission(tmp_path, later_row, expected, note):
    table = read_table(
        write_submissions(tmp_path, ("a", 3, 3, 1, 10, 100), ("a", 10, 10, 1, 17, 200), later_row)
    )
    output = build_mean_submissions(table)
    assert {name[8:10]: sorted(frame["value"]) for name, frame in output.files.items()} == expected
    assert note in " ".join(table.notes + output.notes)
