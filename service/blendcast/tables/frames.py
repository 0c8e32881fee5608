"""pandas and polars frames, and the index and types that pandas stores in Parquet and Arrow files."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from blendcast.tables.labels import convert_to_text
from blendcast.tables.numbers import SAMPLE_ROW_COUNT, infer_decimal_mark
from blendcast.tables.options import TableError, TableOptions
from blendcast.tables.ordering import Integers
from blendcast.tables.source import ROW_INDEX, Source, clean_column_names
from blendcast.tables.table import Table

_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_NUMPY_UNITS = {"M": "M", "D": "D", "h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "S": "s"}


def open_frame(frame: Any, options: TableOptions, name: str = "frame", first_row: int = 0) -> Source:
    """Open a polars or pandas `frame`. Messages number its rows from `first_row`."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, pl.DataFrame):
        names = clean_column_names(frame.columns, name)
        columns = [_convert_extension_column(column) for column in frame]
    elif hasattr(frame, "itertuples"):
        pandas_columns = _list_pandas_columns(frame)
        names = clean_column_names((column.name for column in pandas_columns), name)
        columns = [_convert_pandas_column(column) for column in pandas_columns]
    else:
        raise TableError(f"A table is a path, or a pandas or polars frame, not {type(frame).__name__}.")
    text_cells = (
        cell for column in columns if column.dtype == pl.String for cell in column.head(SAMPLE_ROW_COUNT)
    )
    decimal_mark = infer_decimal_mark(text_cells, options.decimal_comma)
    return Source.from_frame(
        name, pl.DataFrame(dict(zip(names, columns, strict=True))), first_row, decimal_mark
    )


def select_key_columns(frame: Any, table: Table, forecast_indices: Integers) -> Any:
    """Return the stream, round and horizon columns of `frame` for `forecast_indices` of `table`.

    `table` must have been read from `frame`. The result is a pandas or polars frame, like `frame`, with its
    column names and dtypes. Derived horizons and a default stream have no column.
    """
    rows = table.source.frame[ROW_INDEX].gather(table.forecasts.source_rows[forecast_indices]).to_numpy()
    key_names = [
        name for role in ("stream", "round", "horizon") for name in table.roles.get_key_columns(role)
    ]
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        frame = frame.lazy().collect()
        names = clean_column_names(frame.columns, table.name)
        return frame[rows, [names.index(name) for name in key_names]]
    columns = _list_pandas_columns(frame)
    names = clean_column_names((column.name for column in columns), table.name)
    key_columns = {name: columns[names.index(name)] for name in key_names}
    return type(frame)({column.name or name: column.array.take(rows) for name, column in key_columns.items()})


def restore_pandas_index(frame: pl.DataFrame, metadata: str | None) -> pl.DataFrame:
    """Move the index that pandas' Parquet `metadata` describes to the first columns of `frame`."""
    index_columns = []
    for level in json.loads(metadata or "{}").get("index_columns", []):
        if isinstance(level, str):
            index_columns += [frame[level]] if level in frame.columns else []
            continue
        labels = range(level["start"], level["stop"], level["step"])  # a RangeIndex is stored only here
        if len(labels) == frame.height and _is_key_level(level["name"], labels, frame.columns):
            index_columns.append(pl.Series(level["name"] or "__index_level_0__", labels))
    names = {column.name for column in index_columns}
    return pl.DataFrame([*index_columns, *(column for column in frame if column.name not in names)])


def _is_key_level(name: object, labels: Any, columns: Any) -> bool:
    """Return whether an index level adds information: it neither repeats a column nor numbers rows from 0."""
    if name is not None:
        return name not in columns
    return getattr(labels, "start", None) != 0


def _list_pandas_columns(frame: Any) -> list[Any]:
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    key_levels = [level for level in levels if _is_key_level(level.name, level, frame.columns)]
    return [*key_levels, *(column for _, column in frame.items())]


def _convert_pandas_column(column: Any) -> pl.Series:
    # `pl.from_pandas` requires pyarrow, and rejects columns that mix numbers and text.
    if column.dtype.kind in "biuf" or isinstance(column.dtype, np.dtypes.DateTime64DType):
        cells = column.to_numpy()
        if cells.dtype.kind != "O":
            return pl.Series(cells.astype("M8[us]") if cells.dtype.kind == "M" else cells, nan_to_null=True)
    try:
        codes, distinct = column.factorize()
    except TypeError:  # cells such as lists
        return pl.Series(list(column), dtype=pl.Object)
    return pl.Series([*map(str, distinct), None], dtype=pl.String).gather(codes)


def _convert_extension_column(column: pl.Series) -> pl.Series:
    """Return pandas' periods and intervals as text. Other columns are unchanged."""
    if not isinstance(column.dtype, pl.Extension):
        return column
    storage = column.ext.storage()
    if column.dtype.ext_name() == "pandas.interval":
        return (
            convert_to_text(storage.struct.field("left"))
            + "/"
            + convert_to_text(storage.struct.field("right"))
        )
    if column.dtype.ext_name() != "pandas.period":
        return storage
    ordinals = storage.drop_nulls().unique()
    format_period = _get_period_formatter(
        json.loads(column.dtype.ext_metadata() or "{}").get("freq", ""), column.name
    )
    return storage.replace_strict(
        ordinals, [format_period(ordinal) for ordinal in ordinals], return_dtype=pl.String
    )


def _get_period_formatter(frequency: str, name: str) -> Callable[[int], str]:
    """Return a function from a period's ordinal, counted from 1970, to its label."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    if unit in ("Y", "A"):
        return lambda ordinal: str(1970 + ordinal)
    if unit == "Q":
        return lambda ordinal: f"{1970 + ordinal // 4}Q{ordinal % 4 + 1}"
    if unit == "W" and anchor in _WEEKDAYS:
        last_day = _WEEKDAYS.index(anchor) - 4  # of week 0, in days since 1970
        return lambda ordinal: "/".join(
            str(np.datetime64(7 * ordinal + last_day + day, "D")) for day in (-6, 0)
        )
    if unit == "B":
        return lambda ordinal: str(np.busday_offset(np.datetime64("1970-01-01"), ordinal))
    if unit not in _NUMPY_UNITS:
        raise TableError(
            f"The column {name!r} holds periods of frequency {frequency!r}. Convert them to times."
        )
    dtype = f"M8[{_NUMPY_UNITS[unit]}]"
    suffix = ":00" if _NUMPY_UNITS[unit] == "h" else ""
    return lambda ordinal: str(np.int64(ordinal).astype(dtype)).replace("T", " ") + suffix
