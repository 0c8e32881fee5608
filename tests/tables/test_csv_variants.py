"""Each variant of a CSV file gives the clean file's table, or an error with its location and cause."""

import re

import polars as pl
import pytest

from blendcast.tables.options import TableError
from blendcast.tables.reading import read_table
from tests.tables.samples import CLEAN, CLEAN_CONTENTS, format_event_order, get_contents, read_text

HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def replace_dates(spelling):
    return re.sub(r"(\d{4})-(\d\d)-(\d\d)", spelling, CLEAN)


EQUIVALENT_VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "points between thousands": GERMAN.replace("1250,5", "1.250,5").replace("1310", "1.310"),
    "commas between thousands": CLEAN.replace("1250.5", '"1,250.5"').replace("1310", '"1,310"'),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "a title": "Load backtest, January\n\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\nZ", "\n\n,,,,\nZ") + "\n\n",
    "a line of spaces": CLEAN.replace("\nZ", "\n   \nZ", 1),
    "padding": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "a trailing separator": CLEAN.replace("\n", ",\n"),
    "capitals": CLEAN.replace("stream,round,outcome", "Stream,ROUND, Outcome"),
    "a title of two lines": '"Load,\nJanuary"\n' + CLEAN,
    "a line break in the header": CLEAN.replace("gam", '"gam\n"'),
    "R's missing values": CLEAN.replace(",,", ",NA,"),
    "dashes for missing values": CLEAN.replace(",,", ",-,", 1).replace(",,", ", \u2013 ,"),
    "other missing values": CLEAN.replace(",,", ",#N/A,", 1).replace(",,", ",nan,"),
    "a typeset minus": CLEAN.replace(",-", ",\u2212"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1),
    "a repeated row": CLEAN + BODY.split("\n")[0],
    "rows in any order": "\n".join([HEADER, *reversed(BODY.split())]),
    "day first": replace_dates(r"\3.\2.\1"),
    "month first": replace_dates(r"\2/\3/\1"),
    "a weekday": replace_dates(r"Mon \3 Jan \1"),
    "a month's name": replace_dates(r"\3-Jan-\1"),
}


@pytest.mark.parametrize("kind", EQUIVALENT_VARIANTS)
def test_equivalent_variant_gives_the_same_table(tmp_path, kind):
    assert get_contents(read_text(tmp_path, EQUIVALENT_VARIANTS[kind])) == CLEAN_CONTENTS


INVALID_VARIANTS = [
    (CLEAN.replace("1290.75", "12o9"), "table.csv, line 3, column 'net': '12o9' is not a number"),
    ("Title\n\n" + CLEAN.replace("\nZ", "\n\nZ").replace("1.5\n", "?\n"), "line 9, column 'net': '?' is not"),
    (CLEAN.replace("-3.5", "#DIV/0!"), "line 4, column 'outcome': '#DIV/0!' is not a number"),
    (CLEAN.replace("1310", "inf"), "line 2, column 'net': 'inf' is not a finite number"),
    (GERMAN.replace("0,5;1,5", "0,5;1.5"), "is not a number"),
    ("round,outcome,a,b\n1,5,4,$6\n", "line 2, column 'b': '$6' is not a number"),
    ("round;outcome;a\n1;1.234;1.250\n", "Try: --decimal-comma"),
    ('round,outcome,a\n1,"1,234",7\n', "line 2, column 'outcome': '1,234' has a thousands separator or"),
    ("round,outcome,a\n01/02/2026,1,2\n01/03/2026,1,2\n", "line 2, column 'round': '01/02/2026' is an ambig"),
    (CLEAN.replace("06,2026-01-14", "06,2026-02-30"), "line 3, column 'round': '2026-02-30' is not a date"),
    ("round,outcome,a\n2026-01-01T00:00Z,1,2\n2026-01-01T01:00,1,2\n", "with and without an offset"),
    (CLEAN.replace("06,2026-01-14", "06,"), "line 3, column 'round': an empty cell leaves the row without"),
    (CLEAN.replace("06,2026-01-14", ",2026-01-14"), "line 3, column 'stream': an empty cell"),
    ("round,outcome,a\nx,1,2\ny,1,2\nTotal,2,4\n", "line 4, column 'round': 'Total' is a summary"),
    (CLEAN.replace("1290.75", "1,290.75"), "line 3: 6 cells, but the header has 5"),
    (CLEAN.replace("06,2026-01-14", "06,2026-01-13"), "line 3 predicts the same round as"),
    ("round,outcome,expert,value\n1,5,a,4\n1,6,b,4\n", "line 3, column 'outcome': '6.0' differs from 5"),
    ("round,quantile,outcome,a\n1,50,5,4\n", "line 2, column 'quantile': '50.0' is not a level"),
    (
        'round,outcome,a,note\n1,5,4,ok\n2,5,4,"so so\n3,5,4,ok\n',
        "line 3: a quote is never closed",
    ),
    ('round,outcome,a\n1,5,4\n2,5,"\n', "line 3: a quote is never closed"),
    (CLEAN.replace("gam", "^g.*$"), "a column cannot be called"),
    (CLEAN.replace("gam", "net"), "2 columns are called 'net'"),
    (CLEAN.replace("Zürich", "z" * 300), "is longer than 256 characters"),
    ("round,outcome," + ",".join(f"e{n}" for n in range(1001)) + "\n" + "1," * 1002 + "1", "1,001 experts"),
    ("round,outcome,note\n1,2,fine\n", "no column of numbers"),
    (HEADER, "has a header but no rows"),
    ("\n\n", "is empty"),
    (CLEAN.encode("cp1252"), "Try: --encoding cp1252"),
]


@pytest.mark.parametrize(
    ("text", "message"), INVALID_VARIANTS, ids=[message[-30:] for _, message in INVALID_VARIANTS]
)
def test_invalid_variant_is_rejected_with_its_cause(tmp_path, text, message):
    with pytest.raises(TableError, match=re.escape(message)):
        read_text(tmp_path, text)


def test_options_resolve_ambiguous_cells(tmp_path):
    dates = "round,outcome,a\n01/02/2026,1,2\n02/01/2026,1,2\n"
    assert format_event_order(read_text(tmp_path, dates, date_format="%d/%m/%Y")).startswith(
        "p2026-01-02 o2026-01-02"
    )
    numbers = "round;outcome;a\n1;1.234;1,250\n"
    assert read_text(tmp_path, numbers, decimal_comma=True).values.values.tolist() == [1.25]
    assert read_text(tmp_path, numbers, decimal_comma=False).values.values.tolist() == [1250]
    assert get_contents(read_text(tmp_path, CLEAN.encode("cp1252"), encoding="cp1252")) == CLEAN_CONTENTS


def test_invalid_cell_beyond_the_sample_is_located(tmp_path):
    rows = "".join(f"{n},1.5,{'oops' if n == 2500 else 2}\n" for n in range(3000))
    with pytest.raises(TableError, match="line 2502, column 'a': 'oops'"):
        read_text(tmp_path, "round,outcome,a\n" + rows)


@pytest.mark.parametrize("label", ["CALENDAR", "calendar.", "\uff43alendar"])
def test_similar_names_get_a_note(tmp_path, label):
    table = read_text(tmp_path, f"round,outcome,expert,value\n1,5,calendar,4\n2,5,{label},4\n")
    assert table.notes == [f"'calendar' and {label!r} are taken as two experts."]


def test_float_horizon_equals_integer_horizon(tmp_path):
    table = read_text(tmp_path, "round,horizon,outcome,a\n1,1.0,5,4\n2,1,5,4\n", delay=1)
    assert table.series == [("default", 1)]


@pytest.mark.parametrize("name", ["table.parquet", "table.xlsx", "table.csv.gz", "table.xls"])
def test_file_with_wrong_suffix_is_rejected(tmp_path, name):
    with pytest.raises(TableError, match=f"{name}.* (cannot be read|are not read)"):
        read_text(tmp_path, CLEAN, name)


def test_list_cells_are_rejected():
    with pytest.raises(TableError, match="column 'outcome': List cells are not read"):
        read_table(pl.DataFrame({"round": [1], "outcome": [[1.0]], "a": [1.0]}))
