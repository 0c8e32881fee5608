"""Excel workbooks."""

import warnings
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import polars as pl

from blendcast.tables.headers import HEADER_SEARCH_ROW_COUNT, count_required_names, find_header_row
from blendcast.tables.numbers import SAMPLE_ROW_COUNT, infer_decimal_mark
from blendcast.tables.options import TableError, TableOptions
from blendcast.tables.source import DecimalMark, Source, clean_column_names, format_names

MAX_CELL_COUNT = 20_000_000


def open_workbook(path: Path, options: TableOptions) -> Source:
    """Open the sheet of the workbook at `path` that `options.sheet` names, or the only one with a table."""
    # openpyxl warns about styles that it does not support.
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        try:
            sheet = _select_sheet(openpyxl.load_workbook(file, read_only=True, data_only=True), path, options)
            sample = (
                cell
                for row in islice(sheet.values, SAMPLE_ROW_COUNT)
                for cell in row
                if isinstance(cell, str)
            )
            decimal_mark = infer_decimal_mark(sample, options.decimal_comma)
            rows = _read_rows(sheet, path, decimal_mark)
        except (LookupError, ValueError, TypeError, SyntaxError) as error:  # openpyxl has no exception class
            raise TableError(f"{path} is damaged, or not an Excel workbook: {error}") from None
    name = f"{path}, sheet {sheet.title!r}"
    header_index = options.skip_rows + find_header_row(rows[options.skip_rows :], name, options)
    column_count = max(map(len, rows))
    header, *body = (row + [None] * (column_count - len(row)) for row in rows[header_index:])
    frame = pl.DataFrame(body, dict.fromkeys(clean_column_names(header, name), pl.String), orient="row")
    return Source.from_frame(name, frame, header_index + 2, decimal_mark)


def _read_rows(sheet: Any, path: Path, decimal_mark: DecimalMark) -> list[list[str | None]]:
    rows = []
    column_count = 1
    for row in sheet.iter_rows():
        rows.append([_format_cell(cell, decimal_mark) for cell in row])
        column_count = max(column_count, len(row))
        if column_count * len(rows) > MAX_CELL_COUNT:
            raise TableError(f"{path} has over {MAX_CELL_COUNT:,} cells. Save it as .csv or .parquet.")
    return rows


def _select_sheet(workbook: Any, path: Path, options: TableOptions) -> Any:
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some writers store a wrong size
    if options.sheet in (sheet.title for sheet in workbook.worksheets):
        return workbook[options.sheet]
    first_rows = {
        sheet.title: [
            [str(cell) for cell in row if cell is not None]
            for row in islice(sheet.values, options.skip_rows + HEADER_SEARCH_ROW_COUNT)
        ]
        for sheet in workbook.worksheets
        if sheet.sheet_state == "visible"
    }
    titles = [title for title, rows in first_rows.items() if any(rows)]
    if not titles:
        raise TableError(f"{path} is empty.")
    with_header = [
        title for title in titles if any(count_required_names(row, options) for row in first_rows[title])
    ]
    candidates = with_header or titles
    if options.sheet or len(candidates) > 1:
        fixes = [{"sheet": title} for title in candidates[:8]]
        raise TableError(f"{path}: choose one of the sheets {format_names(titles)}.", *fixes)
    return workbook[candidates[0]]


def _format_cell(cell: Any, decimal_mark: DecimalMark) -> str | None:
    """Return the text that Excel displays for `cell`, but without rounding."""
    if cell.value is None:
        return None
    if cell.is_date:
        return str(cell.value).removesuffix("" if "h" in cell.number_format.lower() else " 00:00:00")
    if isinstance(cell.value, int) and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    if isinstance(cell.value, float):
        return str(cell.value).replace(".", decimal_mark or ".")
    return str(cell.value)
