"""Every layout and kind of file gives the same table."""

import gzip
import io
from datetime import date

import openpyxl
import pandas as pd
import polars as pl
import pytest

from blendcast.tables.options import TableError, TableOptions
from blendcast.tables.reading import read_table
from tests.tables.samples import CLEAN, CLEAN_CONTENTS, format_event_order, get_contents, read_text

FRAME = pl.read_csv(CLEAN.encode(), schema_overrides={"stream": pl.String, "round": pl.Date})
LONG = FRAME.unpivot(index=["stream", "round", "outcome"], variable_name="expert")


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "frame", [FRAME, LONG, LONG.drop_nulls("value").reverse()], ids=["wide", "long", "sparse"]
)
def test_files_and_frames_agree(tmp_path, frame):
    frame.write_parquet(tmp_path / "table.parquet")
    as_pandas = pd.read_csv(io.StringIO(frame.write_csv()), dtype={"stream": str}, parse_dates=["round"])
    tables = {
        "csv": read_text(tmp_path, frame.write_csv()),
        "gzip": read_text(tmp_path, gzip.compress(frame.write_csv().encode()), "table.csv.gz"),
        "parquet": read_table(tmp_path / "table.parquet"),
        "xlsx": read_table(write_workbook(tmp_path / "table.xlsx", only=[frame.columns, *frame.rows()])),
        "polars": read_table(frame),
        "lazy": read_table(frame.lazy()),
        "pandas": read_table(as_pandas),
        "pandas index": read_table(as_pandas.set_index(["stream", "round"])),
    }
    assert {kind: get_contents(table) for kind, table in tables.items()} == dict.fromkeys(
        tables, CLEAN_CONTENTS
    )


def test_flags_map_columns_and_choose_experts(tmp_path):
    text = "site,day,load,m1,m2,other\nx,1,5,4,6,7\n"
    options = {"stream_column": "site", "round": "day", "outcome": "load"}
    table = read_text(tmp_path, text, experts=["m*"], ignore=["m2"], **options)
    assert get_contents(table) == {("x", "1", None, None): (5, {"m1": 4})}
    assert table.roles.skipped == {"m2": "not chosen", "other": "not chosen"}
    with pytest.raises(TableError, match=r"no expert matches 'gbm'. There are: m1, m2, other"):
        read_text(tmp_path, text, experts=["gbm"], **options)


def test_missing_columns_are_suggested(tmp_path):
    with pytest.raises(TableError, match="no column is called 'round' or 'outcome'") as error:
        read_text(tmp_path, "Date,Actual load,a\n2026-01-01,1,2\n")
    assert error.value.fixes == ({"round": "Date", "outcome": "Actual load"},)


def test_unnamed_and_text_columns_are_skipped_by_name(tmp_path):
    table = read_text(tmp_path, ",round,outcome,a,comment\n0,1,5,4,fine\n1,2,6,5,\n")
    assert table.expert_names == ["a"]
    assert table.roles.skipped == {"(column 1)": "unnamed", "comment": "no numbers"}


def test_implausible_experts_get_a_note(tmp_path):
    rows = "".join(f"{n},{n},{n + 1},{n - 2},2026,{n}\n" for n in range(30))
    year, copy = read_text(tmp_path, "round,outcome,a,b,year,copy\n" + rows).notes
    assert year.startswith("'year' errs") and year.endswith("add --ignore year.")
    assert copy.startswith("'copy' always equals the outcome")


def test_a_saved_index_is_the_round_as_in_epftoolbox(tmp_path):
    table = read_text(tmp_path, ",Real price,DNN 1\n2016-01-04 00:00:00,13.78,14.2\n")
    assert get_contents(table) == {("default", "2016-01-04 00:00:00", None, None): (13.78, {"DNN 1": 14.2})}


def test_quantile_rows_make_one_forecast(tmp_path):
    text = "round,quantile,outcome,a,b\n1,0.9,5,7,8\n1,0.15000000000000002,,3,\n"
    assert get_contents(read_text(tmp_path, text, stream="flu")) == {
        ("flu", "1", None, 0.15): (5, {"a": 3}),
        ("flu", "1", None, 0.9): (5, {"a": 7, "b": 8}),
    }


def test_workbook_cells_are_read_as_displayed(tmp_path):
    rows = [["Backtest"], [], ["stream", "round", "outcome", "a"], [6, date(2026, 1, 2), 1.5, 0.1 + 0.7]]
    book = openpyxl.load_workbook(path := write_workbook(tmp_path / "b.xlsx", notes=[["Read me"]], data=rows))
    book["data"]["A4"].number_format = "00"
    book.save(path)
    assert get_contents(read_table(path)) == {("06", "2026-01-02", None, None): (1.5, {"a": 0.1 + 0.7})}


def test_workbook_with_two_tables_requires_a_sheet(tmp_path):
    header = ["round", "outcome", "a"]
    path = write_workbook(
        tmp_path / "b.xlsx", old=[header, [1, 2, 3]], new=[header, [1, 2, "soon"], [2, 2, 4]]
    )
    with pytest.raises(TableError, match="choose one of the sheets old, new"):
        read_table(path)
    assert read_table(path, TableOptions(sheet="old")).values.values.tolist() == [3]
    with pytest.raises(TableError, match="sheet 'new', row 2, column 'a': 'soon' is not a number"):
        read_table(path, TableOptions(sheet="new"))


def save_and_read(frame, path, **options):
    {".csv": frame.to_csv, ".parquet": frame.to_parquet}[path.suffix](path)
    return read_table(path, TableOptions(**options))


INDEXES = {
    "dates": (pd.date_range("2026-01-30", periods=2), ["2026-01-30", "2026-01-31"]),
    "range": (pd.RangeIndex(2025, 2027), ["2025", "2026"]),
    "integers": (pd.Index([3, 10]), ["3", "10"]),
    "years": (pd.period_range("2025", periods=2, freq="Y"), ["2025", "2026"]),
    "quarters": (pd.period_range("1969Q4", periods=2, freq="Q"), ["1969Q4", "1970Q1"]),
    "months": (pd.period_range("2025-12", periods=2, freq="M"), ["2025-12-01", "2026-01-01"]),
    "weeks": (
        pd.period_range("2026-01-05", periods=2, freq="W-TUE"),
        ["2025-12-31/2026-01-06", "2026-01-07/2026-01-13"],
    ),
    "days": (pd.period_range("2026-01-31", periods=2, freq="D"), ["2026-01-31", "2026-02-01"]),
    "hours": (
        pd.period_range("2026-01-31 23:00", periods=2, freq="h"),
        ["2026-01-31 23:00", "2026-02-01 00:00"],
    ),
}


@pytest.mark.parametrize("name", ["round", None])
@pytest.mark.parametrize("kind", INDEXES)
def test_pandas_index_is_the_round_in_every_format(tmp_path, kind, name):
    index, (first, second) = INDEXES[kind]
    frame = pd.DataFrame({"outcome": [1, 2], "a": [3, 4]}, index).rename_axis(name).iloc[::-1]
    tables = [read_table(frame), *(save_and_read(frame, tmp_path / file) for file in ("a.csv", "a.parquet"))]
    assert [format_event_order(table) for table in tables] == [f"p{first} o{first} p{second} o{second}"] * 3


@pytest.mark.parametrize("file", ["a.csv", "a.parquet"])
def test_interval_index_is_ordered_by_start(tmp_path, file):
    frame = pd.DataFrame(
        {"outcome": [1, 2], "a": [3, 4]}, pd.interval_range(pd.Timestamp("2026-01-31"), periods=2)
    )
    assert save_and_read(frame.iloc[::-1], tmp_path / file).values.values.tolist() == [3, 4]


@pytest.mark.parametrize("file", ["a.csv", "a.parquet"])
def test_unnamed_multi_index_gives_stream_and_round(tmp_path, file):
    frame = FRAME.to_pandas().set_index(["stream", "round"]).rename_axis([None, None])
    assert get_contents(save_and_read(frame, tmp_path / file)) == CLEAN_CONTENTS


def test_row_numbers_are_neither_rounds_nor_experts(tmp_path):
    frame = LONG.to_pandas().rename(columns={"round": "date"})
    with pytest.raises(TableError) as error:
        save_and_read(frame, tmp_path / "a.csv")
    assert error.value.fixes == ({"round": "date"},)
    assert get_contents(read_table(FRAME.to_pandas().reset_index())) == CLEAN_CONTENTS


def test_arrow_file_is_read(tmp_path):
    FRAME.write_ipc(tmp_path / "table.arrow")
    assert get_contents(read_table(tmp_path / "table.arrow")) == CLEAN_CONTENTS


def test_stream_key_may_have_several_columns(tmp_path):
    text = "store,item,round,outcome,a\n01,7,1,3,2\n01,8,1,7,6\n"
    for columns in ("store,item", ["store", "item"]):
        table = read_text(tmp_path, text, stream_column=columns)
        assert (table.stream_names, table.expert_names) == (["01/7", "01/8"], ["a"])
    with pytest.raises(TableError, match="stands for two different streams"):
        read_text(tmp_path, "s,i,round,outcome,a\nx/y,z,1,3,2\nx,y/z,2,7,6\n", stream_column="s,i")


def test_rows_with_only_an_outcome_need_no_other_cell(tmp_path):
    text = "round,horizon,quantile,issued,outcome,expert,value\n"
    text += "1,NA,NA,NA,90,NA,NA\n1,1,0.5,0,,a,95\n2,,,-,7,,\n"
    table = read_text(tmp_path, text, delay=0)
    assert (format_event_order(table), table.horizons, table.expert_names) == ("p1/1 o1 o2", [1], ["a"])


@pytest.mark.parametrize(
    "outcomes",
    [
        "stream,round,outcome\n06,2026-01-13,1250.5\n06,2026-01-14,1261.5\nZürich,2026-01-13,-3.5\nBern,2026-01-13,1",
        "Round;load;Stream\n13.01.2026;1250,5;06\n14.01.2026;1261,5;06\n13.01.2026;-3,5;Zürich\n13.01.2026;1;Bern",
    ],
)
@pytest.mark.parametrize("frame", [FRAME, LONG], ids=["wide", "long"])
def test_outcomes_are_read_from_a_second_file(tmp_path, frame, outcomes):
    (tmp_path / "actuals.csv").write_text(outcomes)
    table = read_table(frame.drop("outcome"), TableOptions(outcomes=tmp_path / "actuals.csv"))
    assert get_contents(table) == CLEAN_CONTENTS
    assert "No forecast in frame matches 1 outcome." in table.notes
    assert len(table.map_input_rows(frame.height)[0]) == frame.height


def test_second_table_may_have_a_composite_key_and_availability():
    keys = {"year": [2025, 2026, 2026], "part": [2, 1, 2], "s": "x", "i": 1}
    forecasts = pl.DataFrame(keys | {"issued": [1, 2, 3], "a": 1.0})
    outcomes = pd.DataFrame(keys | {"available": [3, 4, 5], "outcome": 2.0})
    table = read_table(forecasts, TableOptions(round="year,part", stream_column="s,i", outcomes=outcomes))
    assert format_event_order(table) == "p2025_2 p2026_1 o2025_2 p2026_2 o2026_1 o2026_2"


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        ("round,outcome\n2026-01-13,1", "must have the same stream column"),
        ("stream,round,outcome\n6,2026-01-13,1", "has no outcome for any forecast"),
        ("stream,round,outcome\n06,2026-01-13,1\n06,2026-01-13,2", "actuals.csv, line 3, column 'outcome'"),
    ],
)
def test_second_file_that_does_not_match_is_rejected(tmp_path, outcomes, message):
    (tmp_path / "actuals.csv").write_text(outcomes)
    with pytest.raises(TableError, match=message):
        read_table(FRAME.drop("outcome"), TableOptions(outcomes=tmp_path / "actuals.csv"))


def test_table_without_outcomes_is_read_only_if_no_column_could_be_the_outcome(tmp_path):
    assert format_event_order(read_text(tmp_path, "unique_id,ds,ETS\nA,1,5\n")) == "p1"
    assert format_event_order(read_text(tmp_path, "round,a,b\n1,5,6\n", no_outcome=True)) == "p1"
    backtest = "unique_id,ds,cutoff,sales,ETS\nA,1,0,5,6\nA,2,1,5,6\n"
    for text in (backtest, "round,load,a\n1,5,6\n", "unique_id,ds,actual,ETS\nA,1,5,6\n"):
        with pytest.raises(TableError, match=r"no column is called 'outcome'.*--no-outcome"):
            read_text(tmp_path, text)


def test_skipped_rows_are_counted(tmp_path):
    text = "round,outcome,expert,value\n1,5,a,4\n1,5,a,4\n1,5,b,4\n2,5,b,4\n"
    assert read_text(tmp_path, text, ignore=["b"]).notes == [
        "Skipped 2 rows of experts that are not selected: b.",
        "Skipped 1 duplicate row.",
    ]


def test_expert_limit_applies_to_each_stream():
    frame = pl.DataFrame({"expert": [f"e{index}" for index in range(1500)]})
    frame = frame.with_columns(stream=pl.int_range(1500) // 5, round=1, outcome=1.0, value=2.0)
    table = read_table(frame)
    assert (len(table.expert_names), len(table.values.values)) == (1500, 1500)
    with pytest.raises(TableError, match="the stream '0' has 1,001 experts"):
        read_table(frame.with_columns(stream=pl.int_range(1500) // 1001))
