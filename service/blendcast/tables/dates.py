"""Columns of rounds and times: integers, dates and periods, as int64 keys that sort in time order."""

from dataclasses import dataclass, replace
from enum import Enum
from functools import partial

import numpy as np
import polars as pl

from blendcast.tables.date_formats import DAY_US, Reject, parse_dates
from blendcast.tables.labels import MISSING, convert_to_text, encode_column
from blendcast.tables.numbers import MISSING_MARKERS
from blendcast.tables.options import Fix, TableError, TableOptions
from blendcast.tables.ordering import Integers, Mask, group_rows
from blendcast.tables.periods import parse_periods, rank_numbered_labels, split_ranges
from blendcast.tables.source import Source

_SAMPLE_SIZE = 10_000


class TimeKind(Enum):
    INTEGER = "integers"
    LOCAL_TIME = "times without an offset"
    INSTANT = "times with an offset"
    ORDERED = "ordered labels"
    TEXT = "text"

    @property
    def is_dated(self) -> bool:
        return self in (TimeKind.LOCAL_TIME, TimeKind.INSTANT)


@dataclass(frozen=True, kw_only=True)
class TimeColumn:
    """A dictionary-encoded column. All arrays but `codes` have one entry for each distinct time, in order."""

    kind: TimeKind
    codes: Integers
    """For each row, the index of its time, or `MISSING`."""
    keys: Integers
    """Microseconds since 1970 if `kind.is_dated`. Text is numbered in order of appearance."""
    end_keys: Integers | None = None
    """For periods, the time at which each ends."""
    labels: pl.Series
    """For events, after `convert_to_text`: as in the file, except that dates are in ISO 8601."""
    spellings: pl.Series
    """For output, after `convert_to_text`: as in the file."""

    def get_row_keys(self) -> Integers:
        """Return each row's key. The value for an empty cell is arbitrary."""
        return self.keys[self.codes]


def read_times(source: Source, name: str, options: TableOptions, allows_missing: bool = False) -> TimeColumn:
    """Read the column `name`. With `allows_missing`, markers such as `NA` count as empty cells."""
    cells = source.get_column(name)
    if _is_mostly_distinct(cells):
        codes: Integers = np.arange(len(cells), dtype=np.int32)  # `sort_times` merges equal cells
    else:
        cells, codes = encode_column(cells)
    if cells.dtype not in (pl.Date, pl.Datetime, pl.Int32, pl.Int64):
        cells = convert_to_text(cells)
    is_present = cells.is_not_null()
    if allows_missing and cells.dtype == pl.String:
        is_present &= ~cells.str.to_lowercase().is_in(MISSING_MARKERS)
    if not is_present.all():
        codes = np.where(is_present, is_present.cum_sum().to_numpy().astype(np.int32) - 1, MISSING)[codes]
        cells = cells.filter(is_present)

    def reject(is_invalid: pl.Series, problem: str, *fixes: Fix) -> None:
        if is_invalid.any():
            source.reject_cells(name, np.append(is_invalid.to_numpy(), False)[codes], problem, *fixes)

    return sort_times(_parse_cells(cells, codes, reject, options.date_format))


def _is_mostly_distinct(cells: pl.Series) -> bool:
    """Return whether a random sample of `cells` has so few repeats that deduplication would not pay."""
    if len(cells) < 10 * _SAMPLE_SIZE:
        return False
    sample = cells.gather(np.random.default_rng(0).integers(len(cells), size=_SAMPLE_SIZE))
    return sample.n_unique() > 0.98 * _SAMPLE_SIZE


def _parse_cells(cells: pl.Series, codes: Integers, reject: Reject, date_format: str | None) -> TimeColumn:
    make_column = partial(TimeColumn, codes=codes, labels=cells, spellings=cells)
    if cells.dtype in (pl.Date, pl.Datetime):
        has_zone = isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone
        kind = TimeKind.INSTANT if has_zone else TimeKind.LOCAL_TIME
        return make_column(kind=kind, keys=cells.dt.epoch("us").to_numpy())
    integers = cells.cast(pl.Int64, strict=False)
    if not date_format and not integers.has_nulls():
        return make_column(kind=TimeKind.INTEGER, keys=integers.to_numpy())

    spellings = cells.cast(pl.String)
    if dates := parse_dates(spellings, reject, date_format):
        kind = TimeKind.INSTANT if dates.has_offset else TimeKind.LOCAL_TIME
        times = pl.Series(dates.keys).cast(pl.Datetime("us", "UTC" if dates.has_offset else None))
        return make_column(
            kind=kind,
            keys=dates.keys,
            end_keys=times.dt.offset_by("1mo").dt.epoch("us").to_numpy() if dates.is_month else None,
            labels=cells if dates.is_iso else times,
        )
    if not integers.has_nulls():
        return make_column(kind=TimeKind.INTEGER, keys=integers.to_numpy())
    if periods := parse_periods(spellings, reject):
        return make_column(kind=TimeKind.LOCAL_TIME, keys=periods.starts, end_keys=periods.ends)

    def reject_bounds(is_invalid: pl.Series, problem: str, *fixes: Fix) -> None:
        reject(is_invalid.head(len(cells)) | is_invalid.tail(len(cells)), problem, *fixes)

    bounds = split_ranges(spellings)
    if bounds is not None and (dates := parse_dates(bounds, reject_bounds, date_format)):
        starts, ends = np.split(dates.keys, 2)
        includes_last_day = not bounds.str.contains(":").any()
        kind = TimeKind.INSTANT if dates.has_offset else TimeKind.LOCAL_TIME
        return make_column(kind=kind, keys=starts, end_keys=ends + DAY_US * includes_last_day)
    if (ranks := rank_numbered_labels(spellings)) is not None:
        return make_column(kind=TimeKind.ORDERED, keys=ranks)
    return make_column(kind=TimeKind.TEXT, keys=encode_column(spellings)[1].astype(np.int64))


def sort_times(column: TimeColumn) -> TimeColumn:
    """Sort the distinct times of `column` by key, and merge different spellings of the same time."""
    if (column.keys[1:] > column.keys[:-1]).all():
        return column
    end_keys = column.end_keys
    new_codes, kept = group_rows(column.keys, *([] if end_keys is None else [end_keys]))
    return replace(
        column,
        codes=np.append(new_codes, np.int32(MISSING))[column.codes],
        keys=column.keys[kept],
        end_keys=None if end_keys is None else end_keys[kept],
        labels=column.labels.gather(kept),
        spellings=column.spellings.gather(kept),
    )


def find_repeated_times(column: TimeColumn, timezone: str) -> Mask:
    """Return whether each distinct local time of `column` occurs twice in `timezone`."""
    earlier = _localize(column.keys, timezone, is_later=False)
    return (earlier != _localize(column.keys, timezone, is_later=True)).fill_null(False).to_numpy()


def apply_timezone(
    source: Source, name: str, column: TimeColumn, timezone: str, is_later: Mask | bool
) -> TimeColumn:
    """Convert the local times of `column`, read from the column `name`, to instants in `timezone`.

    `is_later` selects, for each row, the second occurrence of a time that the clocks repeat.
    """
    row_codes = np.where(column.codes == MISSING, MISSING, 2 * column.codes + is_later)
    used_codes = np.unique(row_codes[row_codes != MISSING])
    old_codes, is_second = np.divmod(used_codes, 2)
    codes = np.where(row_codes == MISSING, MISSING, np.searchsorted(used_codes, row_codes))
    times = _localize(column.keys[old_codes], timezone, is_second.astype(np.bool_))
    is_skipped = np.append(times.is_null().to_numpy(), False)[codes]
    source.reject_cells(name, is_skipped, f"does not exist in {timezone}, because the clocks went forward.")

    keys = times.dt.epoch("us").to_numpy()
    end_keys = None if column.end_keys is None else keys + (column.end_keys - column.keys)[old_codes]
    # Output keeps the file's spelling, unless two rounds would then have the same label.
    is_repeated = pl.Series(find_repeated_times(column, timezone)[old_codes])
    spellings = times if is_repeated.any() else column.spellings.gather(old_codes)
    keeps_labels = end_keys is not None and not is_repeated.any()  # of periods, such as 2026Q1
    labels = column.labels.gather(old_codes) if keeps_labels else times
    localized = TimeColumn(
        kind=TimeKind.INSTANT, codes=codes, keys=keys, end_keys=end_keys, labels=labels, spellings=spellings
    )
    return sort_times(localized)


def _localize(keys: Integers, timezone: str, is_later: Mask | bool) -> pl.Series:
    occurrences = pl.Series(["earliest", "latest"]).gather(
        np.broadcast_to(is_later, len(keys)).astype(np.int8)
    )
    times = pl.Series(keys).cast(pl.Datetime("us"))
    try:
        return times.dt.replace_time_zone(timezone, ambiguous=occurrences, non_existent="null")
    except pl.exceptions.ComputeError:
        raise TableError(
            f"{timezone!r} is not a time zone. Use an IANA name such as Europe/Berlin."
        ) from None
