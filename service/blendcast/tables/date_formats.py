"""Dates and times in text. A column is read only if it has exactly one valid reading."""

import re
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from blendcast.tables.options import Fix, format_option
from blendcast.tables.ordering import Integers

DAY_US = 86_400_000_000

_SAMPLE_SIZE = 100
_ISO_DATE = r"^\d{4}-\d\d-\d\d"
_YEAR_AND_NUMBER = r"^[0-9]{4}[-/.]([0-9]{1,2})$"
_OFFSET = r"[T ]\d\d?.*(?:[Zz]|UTC|[-+]\d\d(?::?\d\d)?)$"
_END_OF_DAY = r"([T ])24((?::00){1,2}(?:\.0+)?)($|[^\d:.])"
_WEEKDAY = r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DATE_SHAPE = (
    r"^(\d{4}[-/.]\d\d?([-/.]\d\d?)?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4})"
    r"([T ]\d\d?(:[\d:.]+)? ?([AaPp][Mm]|[Zz]|UTC|[-+][\d:]+)?)?$"
)
_TIME_FORMATS = ("T%H:%M:%S%.f", " %H:%M:%S%.f", "T%H:%M", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
_ISO_TIME_FORMATS = tuple(f"%Y-%m-%d{time_format}" for time_format in _TIME_FORMATS[:4])


class Reject(Protocol):
    """Raises a `TableError` for the first cell where `is_invalid` is true, if any."""

    def __call__(self, is_invalid: pl.Series, problem: str, *fixes: Fix) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Dates:
    keys: Integers
    """Microseconds since 1970."""
    has_offset: bool
    is_iso: bool = False
    """Whether the text is ISO 8601 that the engine reads as a date."""
    is_month: bool = False


def parse_dates(cells: pl.Series, reject: Reject, date_format: str | None) -> Dates | None:
    """Parse `cells`, which are text without nulls. Return None if most of them are not dates."""
    is_end_of_day = cells.str.contains(_END_OF_DAY)
    extra_days = is_end_of_day.to_numpy() * DAY_US
    cells = cells.str.replace(_END_OF_DAY, "${1}00${2}${3}")
    if date_format and _parse(cells.head(_SAMPLE_SIZE), [date_format]).is_not_null().any():
        times = _parse(cells, [date_format])
        reject(times.is_null(), f"is not a date like {date_format}.")
        return Dates(keys=times.to_numpy() + extra_days, has_offset="z" in date_format)

    cells = cells.str.replace(_WEEKDAY, "")
    sample = cells.head(_SAMPLE_SIZE)
    sample = sample.filter(sample.str.contains(_DATE_SHAPE))
    if sample.is_empty() or 2 * len(sample) < min(len(cells), _SAMPLE_SIZE):
        return None
    is_month = bool(sample.str.contains(_YEAR_AND_NUMBER).all())
    if is_month and not cells.str.extract(_YEAR_AND_NUMBER).cast(pl.Int8).is_between(1, 12).all():
        return None  # weeks or fractions of a year

    has_offset = bool(re.search(_OFFSET, sample[0]))
    is_iso = bool(sample.str.contains(_ISO_DATE).any()) and not sample.str.contains("(?i)[ap]m$").any()
    if is_iso:
        formats = ["%Y-%m-%d", *_ISO_TIME_FORMATS]
        if has_offset:
            formats = [f"{time_format}{space}%#z" for time_format in _ISO_TIME_FORMATS for space in ("", " ")]
        formats.sort(key=lambda candidate: _parse(sample, [candidate]).null_count())
        times = _parse(cells.str.replace(" ?UTC$", "Z"), formats)
    else:
        if date_format:
            reject(cells == sample[0], f"is not a date like {date_format}.")
        times = _parse_regional_dates(cells, sample, has_offset, reject)
    if times.has_nulls():
        is_mixed = (cells.str.contains(_OFFSET) != has_offset) & cells.str.contains(_DATE_SHAPE)
        reject(is_mixed, "mixes times with and without an offset. Give all of them one, or none.")
        reject(times.is_null(), "is not a date like the others. Correct it, or remove the row.")
    return Dates(
        keys=times.to_numpy() + extra_days,
        has_offset=has_offset,
        is_iso=is_iso and not is_end_of_day.any(),
        is_month=is_month,
    )


def _parse_regional_dates(cells: pl.Series, sample: pl.Series, has_offset: bool, reject: Reject) -> pl.Series:
    """Try each order of day, month and year, and return the reading that fits the most cells."""
    readings = {}
    for day_format in _list_day_formats(sample[0]):
        formats = [day_format, *(day_format + time + "%#z" * has_offset for time in _TIME_FORMATS)]
        if matching := [candidate for candidate in formats if _parse(sample, [candidate]).count()]:
            readings[matching[0]] = _parse(cells, matching + formats)
    if not readings:
        reject(cells == sample[0], f"is not a date in a known format. Set {format_option('date_format')}.")
    best = min(readings, key=lambda candidate: readings[candidate].null_count())
    rivals = [
        candidate
        for candidate, times in readings.items()
        if times.null_count() == readings[best].null_count() and (times != readings[best]).any()
    ]
    if rivals:
        reject(
            (readings[best] != readings[rivals[0]]).fill_null(False),
            f"is an ambiguous date: it fits {' and '.join([best, *rivals])}.",
            *({"date_format": candidate} for candidate in (best, *rivals)),
        )
    return readings[best]


def _list_day_formats(example: str) -> list[str]:
    separator = next(character for character in example if character in "-/. ")
    if re.match(r"\d{4}", example):
        return [separator.join(order) for order in (("%Y", "%m", "%d"), ("%Y", "%m"))]
    if example[0].isalpha():
        return ["%B %d, %Y", "%B %d %Y"]
    year = "%Y" if re.search(r"\d{4}", example) else "%y"
    orders = [("%d", "%m", year), ("%m", "%d", year), ("%d", "%b", year), ("%d", "%B", year)]
    if year == "%y" and separator == "-":
        orders.append(("%y", "%m", "%d"))
    return [separator.join(order) for order in orders]


def _parse(cells: pl.Series, formats: list[str]) -> pl.Series:
    """Return microseconds since 1970 by the first of `formats` that fits each cell, or null."""
    times = pl.repeat(None, len(cells), dtype=pl.Int64, eager=True)
    for date_format in formats:
        if times.has_nulls():
            times = times.fill_null(cells.str.to_datetime(date_format, strict=False).dt.epoch("us"))
    return times
