"""Stream and round keys that consist of several columns."""

from dataclasses import replace

import numpy as np
import polars as pl

from blendcast.tables.dates import TimeColumn, TimeKind, read_times, sort_times
from blendcast.tables.labels import MISSING, convert_to_text, read_labels
from blendcast.tables.options import TableOptions
from blendcast.tables.ordering import group_rows
from blendcast.tables.roles import Roles
from blendcast.tables.source import Source, normalize_name

STREAM_SEPARATOR = "/"
# For a set of column names, the label that they form. `read_times` parses it as a date or a period.
_CALENDAR_TEMPLATES = {
    ("year", "quarter"): "{}Q{}",
    ("year", "week"): "{}-W{}",
    ("year", "month"): "{}-{}",
    ("year", "month", "day"): "{}-{}-{}",
    ("year", "month", "day", "hour"): "{}-{}-{} {}:00",
    ("year", "month", "day", "hour", "minute"): "{}-{}-{} {}:{}",
    ("date", "hour"): "{} {}:00",
}


def add_key_columns(source: Source, roles: Roles) -> Source:
    """Add a text column for each key in `roles.key_parts`, under its name in `roles.columns`."""
    for role, names in roles.key_parts.items():
        parts = [read_labels(source, name) for name in names]
        codes, first_rows = group_rows(*(part.codes for part in parts))
        distinct = pl.DataFrame(
            pl.Series(name, part.names).gather(part.codes[first_rows])
            for name, part in zip(names, parts, strict=True)
        )
        labels = _format_rounds(distinct) if role == "round" else _join_columns(distinct, STREAM_SEPARATOR)
        source = source.with_frame(source.frame.with_columns(labels.gather(codes).alias(roles.columns[role])))
        if role == "stream":
            problem = f"stands for two different streams, because a label contains {STREAM_SEPARATOR!r}."
            source.reject_cells(roles.columns[role], labels.is_duplicated().to_numpy()[codes], problem)
    return source


def _join_columns(frame: pl.DataFrame, separator: str) -> pl.Series:
    return frame.select(pl.concat_str(pl.all(), separator=separator)).to_series()


def _format_rounds(parts: pl.DataFrame) -> pl.Series:
    if parts[:, -1].str.contains(":").all():  # a date and a time of day
        return _join_columns(parts, " ")
    columns = {normalize_name(column.name): column for column in parts}
    for names, template in _CALENDAR_TEMPLATES.items():
        if set(names) == columns.keys():
            fields = [
                columns[name].str.strip_chars_start("QqWw").str.zfill(1 if name == "quarter" else 2)
                for name in names
            ]
            return pl.select(pl.format(template, *fields)).to_series()
    return _join_columns(parts, "_")


def read_round_key(source: Source, roles: Roles, options: TableOptions) -> TimeColumn:
    """Read the rounds. A key of several columns that is not a date is ordered by those columns in turn."""
    rounds = read_times(source, roles.columns["round"], options)
    if rounds.kind is not TimeKind.TEXT or "round" not in roles.key_parts:
        return rounds
    parts = [read_times(source, name, options) for name in roles.key_parts["round"]]
    if any(part.kind is TimeKind.TEXT for part in parts):
        return rounds
    row_ranks, _ = group_rows(*(part.codes for part in parts))
    keys = np.empty_like(rounds.keys)
    keys[rounds.codes] = row_ranks
    return sort_times(replace(rounds, kind=TimeKind.ORDERED, keys=keys))


def normalize_times(source: Source, name: str, options: TableOptions) -> pl.Series:
    """Return the column `name` as text, with dates in ISO 8601, to be combined with another file's."""
    times = read_times(source, name, options, allows_missing=True)
    if not times.kind.is_dated:
        return convert_to_text(source.frame[name])
    return convert_to_text(times.labels).gather(pl.Series(times.codes).replace(MISSING, None)).alias(name)
