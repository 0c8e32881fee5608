"""Cells as numbers, with a decimal point or a decimal comma."""

from collections.abc import Iterable

import polars as pl

from blendcast.tables.labels import convert_to_text
from blendcast.tables.options import Fix
from blendcast.tables.source import DecimalMark, Source, is_text_column

MISSING_MARKERS = (
    *("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"),
    *("-", "--", "\u2013", "\u2014", "."),
)
"""How programs and people write an empty cell, in lower case."""

SAMPLE_ROW_COUNT = 200
_NUMBER_SHAPE = r"^[-+\u2212(\p{Sc} ]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[-)%\p{Sc} ]*$"
_AMBIGUOUS_NUMBER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def infer_decimal_mark(cells: Iterable[str | None], decimal_comma: bool | None) -> DecimalMark:
    """Return the mark that `decimal_comma` selects, or else the one that `cells` require, or None."""
    if decimal_comma is not None:
        return "," if decimal_comma else "."
    sample = convert_to_text(pl.Series(list(cells), dtype=pl.String))
    unambiguous = sample.filter(sample.str.contains(r"[.,]") & ~sample.str.contains(_AMBIGUOUS_NUMBER))
    if _parse(unambiguous, ".").count():
        return "."
    return "," if _parse(unambiguous, ",").count() else None


def find_ambiguous_number(cells: Iterable[str]) -> str | None:
    """Return the first of `cells` that is a number under both decimal marks, such as `1.234`."""
    sample = pl.Series(list(cells), dtype=pl.String).str.strip_chars()
    return next(iter(sample.filter(sample.str.contains(_AMBIGUOUS_NUMBER))), None)


def contains_numbers(column: pl.Series) -> bool:
    """Return whether any cell is or resembles a number. Such a column is never skipped as text."""
    if column.dtype.is_numeric():
        return bool(column.cast(pl.Float64).is_not_nan().any())
    if not is_text_column(column):
        return False
    cells = convert_to_text(column.unique())
    is_number = cells.cast(pl.Float64, strict=False).is_finite()
    return bool(is_number.any() or cells.str.contains(_NUMBER_SHAPE).any())


def is_empty_column(column: pl.Series) -> bool:
    """Return whether every cell of `column` is empty or one of `MISSING_MARKERS`."""
    if not (column.dtype.is_numeric() or is_text_column(column)):
        return not column.count()
    return bool(convert_to_text(column.unique()).str.to_lowercase().is_in(MISSING_MARKERS).all())


def read_numbers(source: Source, name: str, *fixes: Fix) -> pl.Series:
    """Read the column `name` as finite floats, with null for an empty cell.

    `fixes` are suggested if a cell is not a number.
    """
    column = source.get_column(name)
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        numbers = column.cast(pl.Float64)
    else:
        cells = convert_to_text(column)
        numbers = _parse(cells, source.decimal_mark)
        if numbers.null_count() > cells.null_count():
            is_present = ~cells.str.to_lowercase().is_in(MISSING_MARKERS).fill_null(True)
            is_invalid = numbers.is_null() & is_present
            if source.decimal_mark is None:
                _reject_unknown_mark(source, name, cells.filter(is_present), is_invalid)
            style = " with a decimal comma, as the others are" if source.decimal_mark == "," else ""
            source.reject_cells(name, is_invalid, f"is not a number{style}. Correct or empty it.", *fixes)
    source.reject_cells(name, numbers.is_infinite(), "is not a finite number. Correct or empty it.")
    return numbers.fill_nan(None) if numbers.is_nan().any() else numbers


def _reject_unknown_mark(source: Source, name: str, cells: pl.Series, is_invalid: pl.Series) -> None:
    """Suggest each decimal mark under which all `cells` are numbers."""
    readings = {
        "a thousands separator": (_parse(cells, "."), {"decimal_comma": False}),
        "a decimal comma": (_parse(cells, ","), {"decimal_comma": True}),
    }
    if fixes := {text: fix for text, (numbers, fix) in readings.items() if not numbers.has_nulls()}:
        source.reject_cells(name, is_invalid, f"has {' or '.join(fixes)}.", *fixes.values())


def _parse(cells: pl.Series, mark: DecimalMark) -> pl.Series:
    """Return floats, or null where a cell is not a number. Thousands separators require a known `mark`."""
    if mark != ",":
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() == cells.null_count():
            return numbers
    cells = cells.str.replace("\u2212", "-", literal=True)
    separator = {".": r"[,'\s]", ",": r"[.'\s]", None: r"['\s]"}[mark]
    is_grouped = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{mark or '.'}]\d*)?$")
    cells = cells.str.replace_all(separator, "").zip_with(is_grouped, cells)
    if mark == ",":  # a remaining point must make the cell invalid, because 1.5 has no valid reading
        cells = cells.str.replace_many({".": "?", ",": "."})
    return cells.cast(pl.Float64, strict=False)
