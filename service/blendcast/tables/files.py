"""Opens CSV, Parquet, Arrow and xlsx files as a `Source`."""

import csv
import zipfile
import zlib
from pathlib import Path

import polars as pl

from blendcast.tables.delimited import open_csv
from blendcast.tables.frames import open_frame, restore_pandas_index
from blendcast.tables.headers import get_label_keys
from blendcast.tables.options import TableError, TableOptions
from blendcast.tables.source import Source, normalize_name
lazy from blendcast.tables.workbooks import open_workbook

PARQUET_SUFFIXES = (".parquet", ".pq")
ARROW_SUFFIXES = (".arrow", ".feather", ".ipc")
_READ_ERRORS = (
    *(OSError, EOFError, zlib.error, zipfile.BadZipFile, NotImplementedError, csv.Error),
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException),
)


def open_file(path: Path, options: TableOptions, as_text: bool = False) -> Source:
    """Open the table at `path`. `as_text` keeps all cells of a CSV file as text."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise TableError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}.")
    if suffix in (".xls", ".ods", ".numbers", ".zip"):
        raise TableError(f"{path}: {suffix} files are not read. Save the table as .csv, .xlsx or .parquet.")
    try:
        if suffix in PARQUET_SUFFIXES:
            return open_frame(_read_parquet(path, options), options, str(path), first_row=1)
        if suffix in ARROW_SUFFIXES:
            return open_frame(pl.read_ipc(path.read_bytes()), options, str(path), first_row=1)
        if suffix in (".xlsx", ".xlsm"):
            return open_workbook(path, options)
        return open_csv(path, options, as_text)
    except UnicodeError:
        raise TableError(
            f"{path} is not {options.encoding} text. Save it as UTF-8, or name its encoding: Excel writes "
            "cp1252 for CSV in Western Europe and the Americas, and utf-16 for Unicode text.",
            {"encoding": "cp1252"},
            {"encoding": "utf-16"},
        ) from None
    except _READ_ERRORS as error:
        cause = str(error).partition("\n")[0] or "it is damaged"
        raise TableError(f"{path} cannot be read: {cause}") from None


def _read_parquet(path: Path, options: TableOptions) -> pl.DataFrame:
    with path.open("rb") as file:
        metadata = pl.read_parquet_metadata(file).get("pandas")
    frame = pl.scan_parquet(path, glob=False)
    name_keys = get_label_keys(options, ("stream", "expert", "horizon"))
    categoricals = [
        pl.nth(index).cast(pl.Categorical(pl.Categories.random()))  # a quarter of the memory of text
        for index, (name, dtype) in enumerate(frame.collect_schema().items())
        if dtype == pl.String and normalize_name(name) in name_keys
    ]
    return restore_pandas_index(frame.with_columns(categoricals).collect(engine="streaming"), metadata)
