"""Labels that have a time order but are not dates: quarters, months, weeks and ranges."""

import re
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import polars as pl

from blendcast.tables.date_formats import Reject
from blendcast.tables.ordering import Integers, group_rows

_SAMPLE_SIZE = 100
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTHS_PER_UNIT = {"m": 1, "q": 3, "h": 6, "s": 6}
_SEPARATOR = r"[-/ _:.,']{0,2}"
_YEAR = r"(?:fy ?)?(?P<year>\d{4}|\d\d)"
_NUMBERED_PART = r"(?P<unit>[qmhs]|w|wk|week|ew|cw|kw)[- ]?(?P<number>\d\d?)"
_PERIOD_PATTERNS = [
    re.compile(pattern, re.ASCII | re.IGNORECASE)
    for pattern in (
        r"(?:fy ?)?(?P<year>\d{4}|\d\d(?=[- ]?q))"
        + _SEPARATOR
        + _NUMBERED_PART
        + r"(?:-(?P<weekday>[1-7]))?",
        _NUMBERED_PART + r"[-/ _:.,']{1,2}" + _YEAR,
        r"(?P<number>\d)(?P<unit>[qh])" + _SEPARATOR + _YEAR,
        r"(?P<month>[a-z]{3,9})" + _SEPARATOR + _YEAR,
        r"(?P<year>\d{4})" + _SEPARATOR + r"(?P<month>[a-z]{3,9})",
        r"(?P<number>0?[1-9]|1[0-2])[-/.](?P<year>\d{4})",
    )
]
_MONTH_AND_TWO_DIGITS = r"^[A-Za-z]{3,9}[-/ .]?[0-9]{2}$"
_RANGE_SEPARATORS = (" - ", " to ", ", ", "--", "\u2013", "..", "_", "/", "-")


@dataclass(frozen=True)
class Periods:
    """Microseconds since 1970. Each period includes its start and excludes its end."""

    starts: Integers
    ends: Integers


def parse_periods(cells: pl.Series, reject: Reject) -> Periods | None:
    """Parse labels such as `2026Q1`, `Jan 2026` and `2026-W07`. Return None if `cells` are not periods."""
    sample = cells.head(_SAMPLE_SIZE)
    if 2 * sum(_parse_period(cell) is not None for cell in sample) <= len(sample):
        return None
    periods = [_parse_period(cell) for cell in cells]
    if None in periods and rank_numbered_labels(cells) is not None:
        return None  # for example weeks that are not ISO weeks, with a week 0
    reject(
        pl.Series([period is None for period in periods]),
        "is not a period like the others. Correct it, or remove the row.",
    )
    bounds = np.array(periods, "datetime64[us]").astype(np.int64)
    if cells.str.contains(_MONTH_AND_TWO_DIGITS).all() and not _is_monthly_series(cells, bounds):
        return None
    return Periods(bounds[:, 0], bounds[:, 1])


def _is_monthly_series(cells: pl.Series, bounds: Integers) -> bool:
    """Return whether labels such as `Jan-26` are months of years, and not days of months."""
    covered_us = (bounds[:, 1] - bounds[:, 0]).sum()
    max_number = cells.str.tail(2).cast(pl.Int8).to_numpy().max()
    is_daily = cells.str.tail(2).n_unique() >= 28 and max_number <= 31
    return bool(2 * covered_us >= np.ptp(bounds)) and not is_daily


def _parse_period(label: str) -> tuple[date, date] | None:
    match = next(filter(None, (pattern.fullmatch(label.lower()) for pattern in _PERIOD_PATTERNS)), None)
    if match is None:
        return None
    fields = match.groupdict()
    year = int(fields["year"])
    if len(fields["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # as in strptime's %y
    unit = fields.get("unit", "m")
    if "month" in fields:
        number = next((index for index, name in enumerate(_MONTHS, 1) if name.startswith(fields["month"])), 0)
    else:
        number = int(fields["number"])
    try:
        if unit not in _MONTHS_PER_UNIT:
            start = date.fromisocalendar(year, number, int(fields.get("weekday") or 1))
            return start, start + timedelta(days=1 if fields.get("weekday") else 7)
        if fields.get("weekday"):
            return None
        last_month = number * _MONTHS_PER_UNIT[unit]
        start = date(year, last_month - _MONTHS_PER_UNIT[unit] + 1, 1)
        return start, date(year + last_month // 12, last_month % 12 + 1, 1)
    except ValueError, OverflowError:
        return None


def split_ranges(cells: pl.Series) -> pl.Series | None:
    """Return the starts and then the ends of ranges such as `2026-01-05/2026-01-11`, or None."""
    cells = cells.str.replace_all(r" ?\([A-Z/]{3,9}\)", "").str.strip_chars("()[]")
    for separator in _RANGE_SEPARATORS:
        # The separator may also occur within both dates, equally often.
        count = cells[0].count(separator)
        if count % 2 == 1 and (cells.str.count_matches(separator, literal=True) == count).all():
            parts = cells.str.split(separator)
            halves = [parts.list.head(count // 2 + 1), parts.list.tail(count // 2 + 1)]
            bounds = pl.concat(halves).list.join(separator).str.strip_chars()
            shapes = bounds.gather([0, len(cells)]).str.replace_all(r"\w+", "0")
            if shapes.n_unique() == 1:
                return bounds
    return None


def rank_numbered_labels(cells: pl.Series) -> Integers | None:
    """Rank decimal numbers, or labels with a year and one number such as `2026-52` and `2025/26`.

    Return None if `cells` are neither, or if both readings apply and give different orders.
    """
    readings = []
    numbers = cells.cast(pl.Float64, strict=False)
    if cells.str.contains(r"^-?[0-9]{1,15}(\.[0-9]+)?$").all() and numbers.n_unique() == len(cells):
        readings.append(group_rows(numbers.to_numpy())[0])
    parts = cells.str.extract_groups(r"^((?:19|20)[0-9]{2})([^0-9]{1,6})([0-9]{1,4})$").struct.unnest()
    if not parts["1"].has_nulls() and parts["2"].n_unique() == 1:
        part_numbers = parts["3"].cast(pl.Int64).to_numpy()
        is_fraction = parts["2"][0] == "." and part_numbers.max() > 53
        ranks, first_rows = group_rows(parts["1"].cast(pl.Int64).to_numpy(), part_numbers)
        if not is_fraction and len(first_rows) == len(cells):
            readings.append(ranks)
    if not readings or not np.array_equal(readings[0], readings[-1]):
        return None
    return readings[0].astype(np.int64)
