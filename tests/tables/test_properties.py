"""Written tables are read back exactly, and corrupt input gives a table or a `TableError`."""

import csv
import gzip
import io
import random
from contextlib import suppress
from datetime import date, datetime

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blendcast.tables.events import iterate_events
from blendcast.tables.options import TableError, TableOptions
from blendcast.tables.ordering import get_sort_order
from blendcast.tables.reading import read_table
from tests.tables.hubs import make_hub
from tests.tables.samples import CLEAN, get_contents, read_text

NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
NAMES = st.text("06aé €,;\"'=\n/|", min_size=1, max_size=5).filter(lambda name: name == name.strip())
ROWS = st.dictionaries(
    st.tuples(NAMES, st.integers(-(2**62), 2**62).map(str), st.none(), st.none()),
    st.tuples(st.none() | NUMBERS, st.dictionaries(st.sampled_from("abc"), NUMBERS, min_size=1)),
    min_size=1,
    max_size=8,
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@settings(max_examples=80)
@given(ROWS, st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n"]), st.sampled_from(".,"), st.booleans())
def test_a_csv_file_is_read_back_exactly(directory, rows, separator, line_end, mark, is_long):
    def format_number(number):
        return "" if number is None else repr(number).replace(".", mark)

    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end)
    writer.writerow(["stream", "round", "outcome", *(("expert", "value") if is_long else "abc")])
    for (stream, round_, _, _), (outcome, values) in rows.items():
        value_cells = (
            [[e, format_number(v)] for e, v in values.items()]
            if is_long
            else [[format_number(values.get(e)) for e in "abc"]]
        )
        writer.writerows([stream, round_, format_number(outcome), *cells] for cells in value_cells)
    assert get_contents(read_text(directory, text.getvalue(), decimal_comma=mark == ",")) == rows


@given(
    st.lists(st.dates(date(1900, 1, 1)), min_size=1, max_size=6, unique=True),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y"]),
)
def test_date_is_read_correctly_or_rejected_as_ambiguous(directory, days, spelling):
    text = "round,outcome,a\n" + "".join(f"{day:{spelling}},1,{n}\n" for n, day in enumerate(days))
    if all(day.day <= 12 for day in days) and any(day.day != day.month for day in days):
        with pytest.raises(TableError, match="ambiguous"):
            read_text(directory, text)
    else:
        contents = get_contents(read_text(directory, text))
        assert {key[1]: values["a"] for key, (_, values) in contents.items()} == {
            str(day): n for n, day in enumerate(days)
        }


@given(st.lists(st.tuples(*[st.integers(-(2**63), 2**63 - 1) | st.integers(0, 3)] * 3), min_size=1))
def test_sort_order_is_stable(rows):
    assert get_sort_order(*np.array(rows).T).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


def read_or_reject(data, **options):
    with suppress(TableError):
        table = read_table(data, TableOptions(**options))
        assert not np.isinf(table.values.values).any() and not np.isinf(table.outcomes.values).any()
        assert all(event.stream and event.round for event in iterate_events(table))


COLUMNS = ["stream", "horizon", "quantile", "issued", "available", "expert", "value", "a", "b", "", "ds", "y"]
VALID_CELLS = ["1", "2", "0.5", "2026-01-01", "2026-01-02T10:00Z"]
UNUSUAL_CELLS = [
    "",
    " ",
    "x",
    "-0",
    "1e999",
    "nan",
    "1,5",
    "1.234",
    "01/02/03",
    "2026-13",
    "0000-00-00",
    "9" * 30,
    '"',
    "\0",
]
UNUSUAL_CELLS += [
    str(-(2**63)),
    "9999-12-31 23:59:60",
    "3 May 26",
    "2026-01-01 25:00+99",
    "\u0662\u0660\u0662\u0666-01-01",
]
DELAYS = st.sampled_from([None, None, 0, 2, "1d", "99999999w"])


@settings(max_examples=150)
@given(st.lists(st.sampled_from(COLUMNS), unique=True, max_size=5), st.randoms(use_true_random=False), DELAYS)
def test_any_cells_give_a_table_or_an_error(directory, extra_columns, rng, delay):
    header = ["round", "outcome", "c", *extra_columns]
    template = [rng.choice(VALID_CELLS[:3] if name in ("outcome", "c") else VALID_CELLS) for name in header]
    rows = [
        [rng.choice(UNUSUAL_CELLS + VALID_CELLS) if rng.random() > 0.85 else cell for cell in template]
        for _ in range(3)
    ]
    rows[1][0], rows[2][0] = (
        rng.sample([*VALID_CELLS, *UNUSUAL_CELLS], 2) if rng.random() > 0.7 else ("1", "2")
    )
    (directory / "cells.csv").write_text("\n".join(map(",".join, [header, *rows[: rng.randint(1, 3)]])))
    read_or_reject(directory / "cells.csv", delay=delay)


TYPED_COLUMNS = [
    pl.Series([1, 2]),
    pl.Series([0.5, float("nan")]),
    pl.Series([2**64 - 1, 0], dtype=pl.UInt64),
    pl.Series([-128, 127], dtype=pl.Int8),
    pl.Series([1, 2]).cast(pl.Decimal(10, 2)),
    pl.Series([True, None]),
    pl.Series([None, None]),
    pl.Series(["1", "x"], dtype=pl.Categorical),
    pl.Series([date.min, date.max]),
    pl.Series([datetime(2026, 1, 1), None]).dt.replace_time_zone("Europe/Paris"),
    *(pl.Series([1, 2]).cast(kind) for kind in (pl.Time, pl.Duration, pl.Datetime("ns"))),
    pl.Series([[1], [2]]),
    pl.Series([b"\xff", b"1"]),
]


@settings(max_examples=150)
@given(
    st.dictionaries(
        st.sampled_from(["round", "outcome", *COLUMNS]), st.sampled_from(TYPED_COLUMNS), max_size=3
    ),
    DELAYS,
)
def test_any_types_give_a_table_or_an_error(columns, delay):
    read_or_reject(pl.DataFrame({"round": [1, 2], "outcome": [1, 2], "c": [2, 3]} | columns), delay=delay)


def corrupt_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(data) + 1)
        data[index : index + rng.choice([0, 1, 1, 1, 8, 10**6])] = rng.choice(
            [rng.randbytes(1), b'"', b",", b"\n", b""]
        )
    return bytes(data)


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".parquet", ".xlsx"])
def test_corrupt_file_gives_a_table_or_an_error(directory, suffix):
    original = io.BytesIO()
    rng = random.Random(suffix)
    if suffix == ".parquet":
        pl.read_csv(CLEAN.encode()).write_parquet(original)
    elif suffix == ".xlsx":
        book = openpyxl.Workbook()
        for line in CLEAN.split():
            book.active.append(line.split(","))
        book.save(original)
    else:
        original.write(CLEAN.encode() if suffix == ".csv" else gzip.compress(CLEAN.encode(), mtime=0))
    for _ in range(150):
        (directory / f"corrupt{suffix}").write_bytes(corrupt_bytes(original.getvalue(), rng))
        read_or_reject(directory / f"corrupt{suffix}")


def test_corrupt_hub_gives_a_table_or_an_error(tmp_path):
    hub = make_hub(tmp_path)
    rng = random.Random(0)
    paths = [hub / "target-data/admissions.csv", hub / "model-output/team-good/2026-01-03-team-good.csv"]
    for path in set(hub.rglob("*.*")) - set(paths):
        path.unlink()
    for path in paths * 40:
        original = path.read_bytes()
        path.write_bytes(corrupt_bytes(original[:300], rng) + original[300:])
        read_or_reject(hub)
        path.write_bytes(original)
