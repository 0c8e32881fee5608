"""Columns as text, and as dictionary-encoded labels."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress

import numpy as np
import polars as pl

from blendcast.tables.ordering import Integers, Mask
from blendcast.tables.source import Source

MISSING = -1
"""The code of an empty cell."""


@dataclass(frozen=True)
class LabelColumn:
    """The distinct labels of a column in order of first appearance, and each row's index among them."""

    names: list[str]
    codes: Integers


def convert_to_text(column: pl.Series) -> pl.Series:
    """Return `column` as trimmed text, with null for an empty cell."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
        if (column == column.round()).all():  # pandas converts integers to floats if any is missing
            return column.cast(pl.String).str.strip_suffix(".0")
    if isinstance(column.dtype, pl.Datetime):
        if column.dtype.time_zone:
            return column.dt.to_string("%FT%T%.f%:z")
        is_midnight = column == column.dt.truncate("1d")
        return column.dt.to_string("%F" if is_midnight.all() else "%FT%T%.f")
    if column.dtype.is_integer():
        return column.cast(pl.String)
    trimmed = column.cast(pl.String).str.strip_chars()
    return trimmed.replace("", None) if (trimmed == "").any() else trimmed


def convert_to_labels(column: pl.Series) -> pl.Series:
    """Return `convert_to_text(column)` with ordinary spaces and in Unicode normal form C."""
    return convert_to_text(column).str.replace_all("\xa0", " ", literal=True).str.normalize("NFC")


def encode_column(column: pl.Series) -> tuple[pl.Series, Integers]:
    """Return the distinct cells of `column`, null included, and each row's index among them.

    Callers parse only the distinct cells, so a long column of few labels is cheap.
    """
    if column.dtype == pl.String:
        column = column.cast(pl.Categorical(pl.Categories.random()))
    cells = column.to_physical()
    if cells.dtype in (pl.Int32, pl.Int64, pl.UInt32) and not cells.has_nulls() and len(cells):
        offsets = cells.to_numpy()
        minimum = int(offsets.min())
        span = int(offsets.max()) - minimum + 1
        if span <= len(cells):  # a lookup array is several times faster than a hash join
            offsets = offsets - minimum if minimum else offsets
            first_rows = np.full(span, len(cells), np.int32)
            np.minimum.at(first_rows, offsets, np.arange(len(cells), dtype=np.int32))
            first_rows = np.sort(first_rows[first_rows < len(cells)])
            lookup = np.empty(span, np.int32)
            lookup[offsets[first_rows]] = np.arange(len(first_rows))
            return column.gather(first_rows), lookup[offsets]
    distinct = column.unique(maintain_order=True)
    index = distinct.to_physical().to_frame("cell").with_columns(code=pl.int_range(pl.len(), dtype=pl.Int32))
    joined = cells.to_frame("cell").join(index, "cell", how="left", nulls_equal=True, maintain_order="left")
    return distinct, joined["code"].to_numpy()


def read_labels(source: Source, name: str, is_required: Mask | bool = True, suffix: str = "") -> LabelColumn:
    """Read the column `name` as labels, without a trailing `suffix`.

    An empty cell is an error in rows where `is_required` is true. A label that occurs in no such row has
    the code `MISSING`.
    """
    distinct, codes = encode_column(source.get_column(name))
    labels = [label and (label.removesuffix(suffix) or label) for label in convert_to_labels(distinct)]
    is_used = np.full(len(labels), np.all(is_required))
    if not is_used.all():
        is_used[codes[is_required]] = True
    names = dict.fromkeys(filter(None, compress(labels, is_used)))
    indices = {label: index for index, label in enumerate(names)}
    if len(indices) < len(labels):
        codes = np.array([indices.get(label, MISSING) for label in labels], np.int32)[codes]
        is_empty = (codes == MISSING) & is_required
        source.reject_cells(name, is_empty, "leaves the row without a label. Fill it in.")
    return LabelColumn(list(indices), codes)


def find_similar_names(names: Iterable[str]) -> tuple[str, str] | None:
    """Return two of `names` that differ only in case, spacing, a final period or character width."""
    first_names: dict[str, str] = {}
    for name in names:
        key = "".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if first_names.setdefault(key, name) != name:
            return first_names[key], name
    return None
