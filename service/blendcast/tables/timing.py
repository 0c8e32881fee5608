"""When each row's predictions were issued, and when its outcome became available."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from blendcast.engine.policy import format_duration, parse_duration
from blendcast.tables.dates import TimeColumn, TimeKind
from blendcast.tables.options import TableError, TableOptions, format_option
from blendcast.tables.ordering import Integers
from blendcast.tables.rows import Rows
from blendcast.tables.source import format_count

_MAX_DELAY_MS = 2**50  # a longer delay would overflow, and order events in the same way
_COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d$"
_MAX_TIME = np.iinfo(np.int64).max


@dataclass(frozen=True)
class RowTimes:
    """A time for each row, dictionary-encoded to save memory."""

    times: Integers
    codes: Integers

    def __getitem__(self, rows: Integers) -> Integers:
        return self.times[self.codes[rows]]


@dataclass(frozen=True, kw_only=True)
class Timing:
    """The times of each row. They are microseconds since 1970 if `has_timestamps`."""

    issued: RowTimes
    available: RowTimes
    has_timestamps: bool
    description: str
    is_assumed: bool = False


@dataclass(frozen=True)
class Delay:
    size: int
    is_duration: bool
    """Whether `size` is in microseconds rather than rounds."""


def parse_delay(delay: str | int | None) -> Delay:
    """Parse the option `delay`. None is a delay of 0 rounds."""
    text = str(delay or 0).strip()
    if re.fullmatch(r"\d{1,9}", text):
        return Delay(int(text), is_duration=False)
    try:
        return Delay(min(parse_duration(text), _MAX_DELAY_MS) * 1000, is_duration=True)
    except ValueError:
        problem = f"The delay {delay!r} is neither a number of rounds nor a duration such as 90m or 2d."
        raise TableError(problem) from None


def compute_timing(rows: Rows, options: TableOptions, has_step_horizons: bool) -> Timing:
    """Return the times of `rows`, from its columns and `options.delay`."""
    if rows.issued and rows.available:
        return _use_both_columns(rows, rows.issued, rows.available, options)
    has_outcomes = not np.isnan(rows.outcomes).all()
    if rows.horizons and options.delay is None and has_outcomes and rows.has_prediction.any():
        raise _explain_missing_delay(rows)
    delay = parse_delay(options.delay)
    if delay.is_duration and not rows.rounds.kind.is_dated:
        is_compact_date = (
            rows.rounds.kind is TimeKind.INTEGER
            and rows.rounds.spellings.cast(pl.String).str.contains(_COMPACT_DATE).all()
        )
        raise TableError(
            f"{rows.source.name}: the rounds are not dates, so {format_option('delay', options.delay)} "
            "cannot be applied. Give the delay as the number of rounds in that time.",
            *([{"date_format": "%Y%m%d"}] if is_compact_date else []),
        )
    if stated := rows.issued or rows.available:
        return _use_one_column(rows, stated, delay, options, has_outcomes)
    return _use_rounds(rows, delay, options, has_step_horizons)


def _use_both_columns(rows: Rows, issued: TimeColumn, available: TimeColumn, options: TableOptions) -> Timing:
    issued_name = rows.roles.columns["issued"]
    available_name = rows.roles.columns["available"]
    if options.delay is not None:
        raise TableError(
            f"{rows.source.name} states its own delays in {issued_name!r} and {available_name!r}. "
            f"Remove {format_option('delay')}."
        )
    if issued.kind is not available.kind:
        raise TableError(
            f"{rows.source.name}: {issued_name!r} holds {issued.kind.value} and {available_name!r} holds "
            f"{available.kind.value}, which cannot be compared.{_suggest_timezone(issued, available)}"
        )
    return Timing(
        issued=RowTimes(issued.keys, issued.codes),
        available=RowTimes(available.keys, available.codes),
        has_timestamps=issued.kind.is_dated,
        description=f"An outcome is learned before a prediction when {available_name} <= {issued_name}.",
    )


def _use_one_column(
    rows: Rows, stated: TimeColumn, delay: Delay, options: TableOptions, has_outcomes: bool
) -> Timing:
    """The round's own time substitutes for the missing column."""
    rounds = rows.rounds
    name = rows.roles.columns["issued" if rows.issued else "available"]
    if stated.kind is not rounds.kind and (has_outcomes or not rows.issued):
        missing_role = "available" if rows.issued else "issued"
        raise TableError(
            f"{rows.source.name}: {name!r} holds {stated.kind.value}, which cannot be compared with the "
            f"rounds.{_suggest_timezone(stated, rounds)} Add a column {missing_role!r}."
        )
    if delay.size and rounds.kind.is_dated and not delay.is_duration:
        problem = f"{rows.source.name}: with {name!r}, the delay must be a duration, such as 36h or 7d."
        spacings = np.unique(np.diff(rounds.keys))
        fixes = (
            [{"delay": format_duration(delay.size * int(spacings[0]) // 1000)}] if len(spacings) == 1 else []
        )
        raise TableError(problem, *fixes)

    if not rows.issued:
        return Timing(
            issued=RowTimes(rounds.keys - delay.size, rounds.codes),
            available=RowTimes(stated.keys, stated.codes),
            has_timestamps=stated.kind.is_dated,
            description=(
                f"Predictions are issued {f'{options.delay} before' if delay.size else 'at'} "
                "the time of their round."
            ),
        )
    # A quarter's outcome cannot be known on a day within that quarter.
    end_keys = rounds.end_keys if stated.end_keys is None else None
    return Timing(
        issued=RowTimes(stated.keys, stated.codes),
        available=RowTimes((rounds.keys if end_keys is None else end_keys) + delay.size, rounds.codes),
        has_timestamps=stated.kind.is_dated,
        description=(
            f"Each outcome is known {f'{options.delay} after' if delay.size else 'at'} "
            f"the {'time' if end_keys is None else 'end'} of its round."
        ),
    )


def _use_rounds(rows: Rows, delay: Delay, options: TableOptions, has_step_horizons: bool) -> Timing:
    first_rows = rows.round_first_rows
    is_dated = rows.rounds.kind.is_dated
    times = rows.rounds.keys[rows.rounds.codes[first_rows]] if is_dated else np.arange(len(first_rows))

    issued = RowTimes(times, rows.round_indices)
    if not delay.size:
        available = times
    elif delay.is_duration:
        available = times + delay.size
    else:
        stream_indices = rows.streams.codes[first_rows]
        last_rounds = np.searchsorted(stream_indices, stream_indices, side="right") - 1
        later_rounds = np.arange(len(times)) + delay.size
        available = times[np.minimum(later_rounds, last_rounds)] + (later_rounds > last_rounds)
    if has_step_horizons:  # each stream is one window, issued at its first predicted round
        window_starts = np.full(len(rows.streams.names), _MAX_TIME)
        np.minimum.at(
            window_starts,
            rows.streams.codes[rows.has_prediction],
            issued[np.flatnonzero(rows.has_prediction)],
        )
        issued = RowTimes(window_starts, rows.streams.codes)

    if options.delay is None:
        description = "Each outcome is assumed to be known before the next round of its stream."
    else:
        delay_text = options.delay if delay.is_duration else format_count(delay.size, "round")
        description = f"Each outcome is known {delay_text} after its round."
        if rows.horizons and not delay.is_duration and max(delay.size, 1) < _get_max_horizon(rows):
            description += " Horizons longer than that learn from outcomes that came after they were issued."
    return Timing(
        issued=issued,
        available=RowTimes(available, rows.round_indices),
        has_timestamps=is_dated,
        description=description,
        is_assumed=options.delay is None,
    )


def _explain_missing_delay(rows: Rows) -> TableError:
    problem = f"{rows.source.name} has horizons, so it must say when outcomes were known."
    if rows.issued:
        advice = "Add a column available, or say how long after its round each is known: 0 means at once."
        return TableError(f"{problem} {advice}", {"delay": 0})
    advice = "Add the columns issued and available, or give a delay of at least the longest horizon"
    labels = rows.horizons.names if rows.horizons else []
    if all(re.fullmatch(r"(?i)([ht]\+?)?-?\d{1,9}", label) for label in labels):
        return TableError(
            f"{problem} {advice}, in rounds if horizons count rounds.", {"delay": _get_max_horizon(rows)}
        )
    if rows.rounds.kind.is_dated and all(re.fullmatch(r"\d{1,6}[hdw]", label) for label in labels):
        return TableError(f"{problem} {advice}.", {"delay": max(labels, key=parse_duration)})
    return TableError(f"{problem} {advice} with {format_option('delay')}.")


def _get_max_horizon(rows: Rows) -> int:
    """Return the longest horizon in rounds, as far as the labels show it."""
    labels = pl.Series(rows.horizons.names if rows.horizons else [], dtype=pl.String)
    numbers = labels.str.extract(r"([0-9]{1,9})").cast(pl.Int64).drop_nulls()
    return max([len(labels), *numbers.to_list()])


def _suggest_timezone(first: TimeColumn, second: TimeColumn) -> str:
    if {first.kind, second.kind} == {TimeKind.LOCAL_TIME, TimeKind.INSTANT}:
        return f" Name the zone of the times without an offset with {format_option('timezone')}."
    return ""
