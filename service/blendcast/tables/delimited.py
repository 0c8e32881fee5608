"""CSV files, plain or gzipped.

polars reads a regular file. The `csv` module reads those that polars cannot: with padded quotes, rows of
different lengths or another encoding. It also supplies the line numbers in error messages.
"""

import csv
import gzip
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, chain, islice
from pathlib import Path
from typing import IO, Any

import polars as pl

from blendcast.tables.headers import (
    HEADER_SEARCH_ROW_COUNT,
    count_required_names,
    find_header_row,
    get_label_keys,
)
from blendcast.tables.numbers import SAMPLE_ROW_COUNT, find_ambiguous_number, infer_decimal_mark
from blendcast.tables.options import TableError, TableOptions
from blendcast.tables.source import ROW_INDEX, Source, clean_column_names, is_unnamed, normalize_name

_SEPARATORS = (",", ";", "\t", "|")
_BATCH_ROW_COUNT = 20_000
_SENTINEL = "\0end"  # appended as a last line, which becomes part of a cell only if a quote is unclosed


def open_csv(path: Path, options: TableOptions, as_text: bool) -> Source:
    """Open the CSV file at `path`. With `as_text`, no column is parsed as numbers."""
    with _open_text(path, options.encoding) as text:
        head = list(islice(text, options.skip_rows + SAMPLE_ROW_COUNT))
    lines = head[options.skip_rows :]
    separator = max(_SEPARATORS, key=lambda candidate: _score_separator(lines, candidate, options))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    numbered_rows = [(reader.line_num, row) for row in reader]
    rows = [row for _, row in numbered_rows]
    header_index = find_header_row(rows, str(path), options)
    file = _CsvFile(
        path=path,
        encoding=options.encoding,
        separator=separator,
        header_line_count=options.skip_rows + numbered_rows[header_index][0],
        names=clean_column_names(rows[header_index], str(path)),
    )
    sample_rows = rows[header_index + 1 :]
    decimal_mark = infer_decimal_mark(chain.from_iterable(sample_rows), options.decimal_comma)
    # Spreadsheets write semicolons in locales where a point separates thousands.
    if decimal_mark is None and separator == ";" and (cell := find_ambiguous_number(chain(*sample_rows))):
        problem = f"{path} has semicolons and numbers like {cell}, which may have decimals or thousands."
        raise TableError(problem, {"decimal_comma": True}, {"decimal_comma": False})

    frame = None
    has_padded_quotes = any(f'{separator} "' in line for line in lines)
    if (
        options.encoding == "utf-8"
        and not has_padded_quotes
        and not any(line.endswith("\r") for line in head)
    ):
        if not as_text:
            frame = file.read_with_polars(
                _infer_schema(file.names, sample_rows, decimal_mark == ",", options)
            )
        if frame is None:
            frame = file.read_with_polars(dict.fromkeys(file.names, pl.String()))
    if frame is None:
        frame = file.read_with_csv_module()
    return Source(
        str(path), frame.with_row_index(ROW_INDEX), frame.height, file.format_location, decimal_mark
    )


def _score_separator(lines: list[str], separator: str, options: TableOptions) -> tuple[int, int]:
    """The true separator splits the header into known names, and occurs in the most lines."""
    rows = (line.replace('"', "").split(separator) for line in lines[:HEADER_SEARCH_ROW_COUNT])
    name_count = max((count_required_names(row, options) for row in rows), default=0)
    return name_count, sum(separator in line for line in lines)


def _infer_schema(
    names: list[str], sample_rows: list[list[str]], has_decimal_comma: bool, options: TableOptions
) -> dict[str, pl.DataType]:
    """Labels are never parsed as numbers, so `06` keeps its zero. Categoricals save memory."""
    label_keys = get_label_keys(options)
    schema: dict[str, pl.DataType] = {}
    for index, name in enumerate(names):
        cells = pl.Series([row[index].strip() for row in sample_rows if index < len(row)], dtype=pl.String)
        is_number = cells.cast(pl.Float64, strict=False).is_not_null() | cells.is_in(["", "NA"])
        if normalize_name(name) in label_keys:
            has_repeats = cells.n_unique() < len(cells)
            schema[name] = pl.Categorical(pl.Categories.random()) if has_repeats else pl.String()
        elif is_number.all() and not has_decimal_comma and not is_unnamed(name):
            schema[name] = pl.Float64()
        else:
            schema[name] = pl.String()
    return schema


@dataclass(frozen=True, kw_only=True)
class _CsvFile:
    path: Path
    encoding: str
    separator: str
    header_line_count: int
    """The number of lines up to and including the header."""
    names: list[str]

    def read_with_polars(self, schema: dict[str, pl.DataType]) -> pl.DataFrame | None:
        """Return None if the file does not fit `schema`, or is irregular."""
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):  # an unclosed quote panics
            return pl.read_csv(
                self.path,
                schema=schema,
                null_values={name: "NA" for name, dtype in schema.items() if dtype == pl.Float64} or None,
                has_header=False,
                skip_lines=self.header_line_count,
                separator=self.separator,
                glob=False,
            )
        return None

    def read_with_csv_module(self) -> pl.DataFrame:
        schema = dict.fromkeys(self.names, pl.String)
        rows = (self._pad_row(line, cells) for line, cells in self._iterate_rows())
        batches = batched(rows, _BATCH_ROW_COUNT, strict=False)
        return pl.concat(
            [pl.DataFrame(schema=schema), *(pl.DataFrame(batch, schema, orient="row") for batch in batches)]
        )

    def format_location(self, row: int) -> str:
        line, _ = next(islice(self._iterate_rows(), row, None), (self.header_line_count + row + 1, None))
        return f"{self.path}, line {line}"

    def _iterate_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line number and the cells of each row below the header."""
        with _open_text(self.path, self.encoding) as text:
            body = islice(text, self.header_line_count, None)
            reader = csv.reader(chain(body, [_SENTINEL]), delimiter=self.separator, skipinitialspace=True)
            line = self.header_line_count + 1
            with suppress(csv.Error):  # a cell exceeds csv.field_size_limit()
                for cells in reader:
                    if cells == [_SENTINEL]:
                        return
                    if cells and cells[-1].endswith(_SENTINEL):
                        break
                    yield line, cells
                    line = self.header_line_count + reader.line_num + 1
            raise TableError(f"{self.path}, line {line}: a quote is never closed, or a cell exceeds 128 KB.")

    def _pad_row(self, line: int, cells: list[str]) -> list[str | None]:
        column_count = len(self.names)
        if any(cells[column_count:]):
            raise TableError(
                f"{self.path}, line {line}: {len(cells)} cells, but the header has {column_count}. "
                f"Put quotes around any cell that contains {self.separator!r}."
            )
        return [cell or None for cell in cells[:column_count]] + [None] * (column_count - len(cells))


def _open_text(path: Path, encoding: str) -> IO[str]:
    open_function: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        text: IO[str] = open_function(
            path, "rt", encoding="utf-8-sig" if encoding == "utf-8" else encoding, newline=""
        )
    except LookupError:
        raise TableError(f"{encoding!r} is not the name of an encoding, such as cp1252 or utf-16.") from None
    return text
