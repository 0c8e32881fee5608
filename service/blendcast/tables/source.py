"""A frame of cells that keeps each row's original position, for error messages."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from blendcast.tables.options import Fix, TableError

ROW_INDEX = "\0row"
"""The column that holds each row's original position. No header can contain this name."""
_UNNAMED_PREFIX = "(column "

type DecimalMark = Literal[".", ","] | None


@dataclass(frozen=True)
class Source:
    """The cells of a file or data frame, before they have roles."""

    name: str
    frame: pl.DataFrame
    original_row_count: int
    """The number of rows before any were dropped."""
    format_location: Callable[[int], str]
    """Maps a `ROW_INDEX` value to text such as `prices.csv, line 7`."""
    decimal_mark: DecimalMark = None
    """The decimal mark of numbers that are stored as text, or None if it is unknown."""

    @classmethod
    def from_frame(cls, name: str, frame: pl.DataFrame, first_row: int, decimal_mark: DecimalMark) -> Self:
        """Return a source whose messages number the rows of `frame` from `first_row`."""
        indexed = frame.with_row_index(ROW_INDEX)
        return cls(name, indexed, frame.height, lambda row: f"{name}, row {row + first_row}", decimal_mark)

    @property
    def columns(self) -> list[str]:
        return [column for column in self.frame.columns if column != ROW_INDEX]

    def get_column(self, name: str) -> pl.Series:
        """Return the column `name`, which must hold numbers, times or text."""
        column = self.frame[name]
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object, pl.Duration):
            dtype = column.dtype.base_type()
            raise TableError(f"{self.name}, column {name!r}: {dtype} cells are not read. Convert them.")
        return column

    def locate_row(self, row: int) -> str:
        """Return the file and line of the `row`th row of `frame`."""
        return self.format_location(self.frame[ROW_INDEX][int(row)])

    def with_frame(self, frame: pl.DataFrame) -> Self:
        """Return a copy that holds `frame`, which must include the `ROW_INDEX` column."""
        return replace(self, frame=frame)

    def drop_blank_rows(self) -> Self:
        """Return a copy without the rows in which every cell is empty."""
        blank_rows = self.frame
        for name in sorted(self.columns, key=lambda name: not self.frame.schema[name].is_numeric()):
            is_blank = pl.col("cell").is_null()
            if is_text_column(self.frame[name]):
                is_blank |= pl.col("cell").cast(pl.String).str.strip_chars() == ""
            blank_rows = blank_rows.filter(blank_rows[name].to_frame("cell").select(is_blank).to_series())
            if blank_rows.is_empty():
                return self
        return self.with_frame(self.frame.join(blank_rows, ROW_INDEX, how="anti", maintain_order="left"))

    def reject_cells(
        self, column: str, is_invalid: pl.Series | NDArray[np.bool_], problem: str, *fixes: Fix
    ) -> None:
        """Raise a `TableError` for the first cell of `column` where `is_invalid` is true, if any."""
        if is_invalid.any():
            row = pl.Series(is_invalid).arg_true()[0]
            cell = self.frame[column][row]
            cell_text = "an empty cell" if cell is None else repr(str(cell)[:60])
            raise TableError(f"{self.locate_row(row)}, column {column!r}: {cell_text} {problem}", *fixes)


def concatenate_sources(name: str, sources: Sequence[Source]) -> Source:
    """Return the rows of all `sources`, with null for absent columns. The first gives the decimal mark."""
    starts = list(accumulate((source.original_row_count for source in sources), initial=0))
    formatters = [source.format_location for source in sources]

    def format_location(row: int) -> str:
        index = bisect_right(starts, row) - 1
        return formatters[index](row - starts[index])

    frames = [
        source.frame.with_columns(source.frame[ROW_INDEX] + start)
        for source, start in zip(sources, starts, strict=False)
    ]
    frame = pl.concat(frames, how="diagonal_relaxed")
    return Source(name, frame, starts[-1], format_location, sources[0].decimal_mark)


def clean_column_names(header: Iterable[object], source_name: str) -> list[str]:
    """Return the names in `header`, trimmed and on one line, with a placeholder for each empty name."""
    names = []
    for number, cell in enumerate(header, 1):
        name = "" if cell is None else " ".join(str(cell).split())
        # pandas gives these names to an index that has none.
        is_placeholder = not name or name.startswith(("Unnamed: ", "__index_level_"))
        names.append(f"{_UNNAMED_PREFIX}{number})" if is_placeholder else name)
    for name, count in Counter(names).items():
        if name == "*" or (name.startswith("^") and name.endswith("$")):  # polars reads these as patterns
            raise TableError(f"{source_name}: a column cannot be called {name!r}. Rename it.")
        if count > 1:
            raise TableError(f"{source_name}: {count} columns are called {name!r}. Rename all but one.")
    return names


def normalize_name(name: str) -> str:
    """Return a key that is equal for names such as `unique_id` and `Unique ID`."""
    return "_".join(name.casefold().replace("-", " ").replace("_", " ").split())


def is_text_column(column: pl.Series) -> bool:
    """Return whether `column` holds text, which may be dictionary-encoded."""
    return isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum)


def is_unnamed(column: str) -> bool:
    """Return whether `column` is a placeholder from `clean_column_names`."""
    return column.startswith(_UNNAMED_PREFIX)


def format_names(names: Sequence[object], max_count: int = 8) -> str:
    """Return the first `max_count` of `names` and the number of others, for a message."""
    text = ", ".join(map(str, names[:max_count]))
    return text if len(names) <= max_count else f"{text} and {len(names) - max_count:,} more"


def format_count(count: int, noun: str) -> str:
    """Return text such as `1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
