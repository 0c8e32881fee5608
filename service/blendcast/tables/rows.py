"""The parsed columns of a source, with one entry for each of its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from blendcast.tables.dates import TimeColumn, TimeKind, apply_timezone, find_repeated_times, read_times
from blendcast.tables.keys import read_round_key
from blendcast.tables.labels import MISSING, LabelColumn, read_labels
from blendcast.tables.nixtla import LEVEL_DECIMALS
from blendcast.tables.numbers import read_numbers
from blendcast.tables.options import TableError, TableOptions, format_option
from blendcast.tables.ordering import Floats, Integers, Mask, group_rows
from blendcast.tables.roles import Roles, select_experts
from blendcast.tables.source import Source, format_count, format_names

DEFAULT_STREAM = "default"
_SUMMARY_LABEL = r"(?i)^(grand )?(totals?|sum|average|mean):?$"


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Arrays have one entry for each row of `source`, unless their description says otherwise."""

    source: Source
    roles: Roles
    streams: LabelColumn
    horizons: LabelColumn | None
    rounds: TimeColumn
    round_indices: Integers
    """Numbers the pairs of stream and round, by stream and then in the stream's round order."""
    round_ranks: Integers
    """A small key that sorts the rounds of one stream in the same order."""
    round_first_rows: Integers
    """The first row of each pair of stream and round."""
    issued: TimeColumn | None
    available: TimeColumn | None
    outcomes: Floats
    levels: Floats | None
    expert_names: list[str]
    expert_codes: Integers | None
    """In a long table. `MISSING` if the row has no expert, or one that is not selected."""
    values: pl.DataFrame
    """The expert columns of a wide table, or the value column of a long one."""
    has_prediction: Mask
    """Whether the row has a number from a selected expert."""


def parse_rows(source: Source, roles: Roles, options: TableOptions, notes: list[str]) -> Rows:
    """Parse the columns that have `roles`, and append what the user should know to `notes`."""
    columns = roles.columns
    if roles.is_long:
        values = read_numbers(source, columns["value"]).to_frame()
        has_value = values.to_series().is_not_null().to_numpy()
        experts = _read_experts(source, columns["expert"], has_value, options, notes)
        expert_names = experts.names
        expert_codes = experts.codes
        has_prediction = has_value & (expert_codes != MISSING)
    else:
        values = pl.DataFrame([read_numbers(source, name) for name in roles.experts])
        expert_names = list(dict.fromkeys(roles.get_column_experts()))
        expert_codes = None
        has_prediction = np.zeros(source.frame.height, np.bool_)
        for column in values:
            has_prediction |= column.is_not_null().to_numpy()

    outcomes = np.broadcast_to(np.nan, source.frame.height)
    if "outcome" in columns:
        outcomes = read_numbers(source, columns["outcome"]).to_numpy()
    streams = _read_streams(source, roles, options)
    horizons = None
    if "horizon" in columns:
        horizons = read_labels(source, columns["horizon"], has_prediction, suffix=".0")
    levels = _read_levels(source, columns["quantile"], has_prediction) if "quantile" in columns else None
    issued = _read_event_times(source, columns.get("issued"), has_prediction, options)
    available = _read_event_times(source, columns.get("available"), ~np.isnan(outcomes), options)
    rounds = _read_rounds(source, roles, options)
    if zone := options.timezone:
        # An ambiguous time gets the reading that cannot reveal an outcome early.
        if issued and issued.kind is TimeKind.LOCAL_TIME:
            issued = apply_timezone(source, columns["issued"], issued, zone, is_later=False)
        if available and available.kind is TimeKind.LOCAL_TIME:
            available = apply_timezone(source, columns["available"], available, zone, is_later=True)
        if rounds.kind is TimeKind.LOCAL_TIME:
            horizon_codes = horizons.codes if horizons else None
            other_keys: list[NDArray[Any] | None] = [
                streams.codes,
                horizon_codes,
                expert_codes,
                levels,
                has_prediction,
            ]
            is_later = _mark_second_occurrences(
                rounds, zone, [key for key in other_keys if key is not None], issued
            )
            rounds = apply_timezone(source, columns["round"], rounds, zone, is_later)

    round_indices, first_rows = group_rows(streams.codes, rounds.codes)
    round_ranks = rounds.codes
    if rounds.kind is TimeKind.TEXT:
        notes.append("The rounds have no time order, so they are taken in file order.")
        round_ranks = first_rows[round_indices]
        round_indices, first_rows = group_rows(streams.codes, round_ranks)
    return Rows(
        source=source,
        roles=roles,
        streams=streams,
        horizons=horizons,
        rounds=rounds,
        round_indices=round_indices,
        round_ranks=round_ranks,
        round_first_rows=first_rows,
        issued=issued,
        available=available,
        outcomes=outcomes,
        levels=levels,
        expert_names=expert_names,
        expert_codes=expert_codes,
        values=values,
        has_prediction=has_prediction,
    )


def _read_streams(source: Source, roles: Roles, options: TableOptions) -> LabelColumn:
    name = roles.columns.get("stream")
    if name is None:
        return LabelColumn([options.stream or DEFAULT_STREAM], np.zeros(source.frame.height, np.int32))
    if options.stream:
        raise TableError(
            f"{source.name} names its streams in the column {name!r}. Remove {format_option('stream')}."
        )
    return read_labels(source, name)


def _read_experts(
    source: Source, name: str, has_value: Mask, options: TableOptions, notes: list[str]
) -> LabelColumn:
    """Return the selected experts that have a value in any row."""
    experts = read_labels(source, name, has_value)
    selected_names = select_experts(experts.names, source.name, options)
    excluded_names = [expert for expert in experts.names if expert not in selected_names]
    if not excluded_names:
        return experts
    if not selected_names:
        raise TableError(f"{source.name}: {format_option('ignore')} excludes every expert.")
    is_selected = np.array([*(expert in selected_names for expert in experts.names), False])
    codes = np.where(is_selected, np.cumsum(is_selected, dtype=np.int32) - 1, MISSING)[experts.codes]
    row_count = format_count(int(np.count_nonzero(has_value & (codes == MISSING))), "row")
    notes.append(f"Skipped {row_count} of experts that are not selected: {format_names(excluded_names)}.")
    return LabelColumn([expert for expert in experts.names if expert in selected_names], codes)


def _read_levels(source: Source, name: str, is_required: Mask) -> Floats:
    levels = read_numbers(source, name).to_numpy().round(LEVEL_DECIMALS)
    source.reject_cells(name, ~((levels > 0) & (levels < 1)) & is_required, "is not a level between 0 and 1.")
    return levels


def _read_rounds(source: Source, roles: Roles, options: TableOptions) -> TimeColumn:
    name = roles.columns["round"]
    rounds = read_round_key(source, roles, options)
    source.reject_cells(
        name, rounds.codes == MISSING, "leaves the row without a round. Fill it in or remove the row."
    )
    if rounds.kind is TimeKind.TEXT:
        is_summary = rounds.spellings.str.contains(_SUMMARY_LABEL).to_numpy()
        source.reject_cells(name, is_summary[rounds.codes], "is a summary, not a round. Remove the row.")
    return rounds


def _mark_second_occurrences(
    rounds: TimeColumn, timezone: str, other_keys: list[NDArray[Any]], issued: TimeColumn | None
) -> Mask:
    """Return whether each row is the later of two rows that share a repeated local time and `other_keys`."""
    rows = np.flatnonzero(find_repeated_times(rounds, timezone)[rounds.codes])
    is_later = np.zeros(len(rounds.codes), np.bool_)
    if not len(rows):
        return is_later
    is_newest_first = np.sign(np.diff(rounds.codes)).sum() < 0
    rows = rows[::-1] if is_newest_first else rows
    groups, first_rows = group_rows(rounds.codes[rows], *(key[rows] for key in other_keys))
    if issued and np.bincount(groups).max() > 2:  # several forecast windows contain the repeated hour
        groups, first_rows = group_rows(groups, issued.codes[rows])
    is_later[np.delete(rows, first_rows)] = True
    return is_later


def _read_event_times(
    source: Source, name: str | None, is_required: Mask, options: TableOptions
) -> TimeColumn | None:
    """Read the `issued` or `available` column. Return None if it is absent, or empty and not needed."""
    if name is None:
        return None
    times = read_times(source, name, options, allows_missing=True)
    source.reject_cells(
        name, (times.codes == MISSING) & is_required, "gives no time for this row. Fill it in."
    )
    if not len(times.keys):
        return None
    if times.kind is TimeKind.TEXT:
        is_text = times.spellings.cast(pl.Int64, strict=False).is_null().to_numpy()
        problem = f"is neither a date nor an integer. If it is a date, set {format_option('date_format')}."
        source.reject_cells(name, is_text[times.codes] & (times.codes != MISSING), problem)
    return times
