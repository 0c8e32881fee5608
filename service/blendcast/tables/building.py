"""Builds a `Table` from a source whose columns have roles."""

import re
from dataclasses import replace

import numpy as np

from blendcast.tables.horizons import StepHorizons, derive_horizons
from blendcast.tables.labels import MISSING
from blendcast.tables.options import TableOptions
from blendcast.tables.ordering import (
    Integers,
    Mask,
    get_sort_order,
    mark_run_starts,
    number_runs,
    select_rows,
)
from blendcast.tables.rows import Rows
from blendcast.tables.source import format_count
from blendcast.tables.state import HORIZONS_KEY, LEAD_TIMES_KEY, OUTCOME_COLUMN_KEY, LoadedState
from blendcast.tables.table import (
    NO_INDEX,
    Forecasts,
    Outcomes,
    Predictions,
    RoundLabels,
    Rounds,
    Series,
    Table,
)
from blendcast.tables.timing import Timing, compute_timing
from blendcast.tables.values import collect_values, drop_repeated_rows

_TIME_RANGE = np.iinfo(np.int64)


def build_table(rows: Rows, options: TableOptions, state: LoadedState, notes: list[str]) -> Table:
    """Group `rows` into predictions and outcomes. The table's notes start with `notes`."""
    steps = derive_horizons(rows, options, state)
    timing = compute_timing(rows, options, has_step_horizons=steps is not None)
    metadata = _build_metadata(rows, steps)
    if steps:
        notes.append("Each step of a forecast window is a horizon with its own weights.")
        rows = replace(rows, horizons=steps.column)

    horizon_codes = (
        rows.horizons.codes if rows.horizons else np.broadcast_to(np.int32(NO_INDEX), len(rows.outcomes))
    )
    series_keys = (rows.streams.codes, horizon_codes)
    forecast_keys = (*series_keys, rows.round_ranks)
    prediction_keys = (*forecast_keys, rows.issued.codes) if rows.issued else forecast_keys
    entry_keys = tuple(key for key in (rows.expert_codes, rows.levels) if key is not None)
    all_rows = get_sort_order(*prediction_keys, *entry_keys)

    # A row of a long table that names an expert but has no value states that the expert sleeps.
    is_used = rows.has_prediction if rows.expert_codes is None else rows.expert_codes != MISSING
    order = select_rows(all_rows, is_used[all_rows])
    is_distinct = mark_run_starts(*prediction_keys, *entry_keys, order=order)
    order = drop_repeated_rows(rows, order, is_distinct, notes)
    outcomes = _collect_outcomes(rows, timing, notes)
    is_start = mark_run_starts(*prediction_keys, order=order)
    prediction_rows = select_rows(order, is_start)

    has_number = np.ones(len(prediction_rows), np.bool_)
    if rows.roles.is_long:
        has_number = np.logical_or.reduceat(rows.has_prediction[order], np.flatnonzero(is_start))
    is_after_outcome = has_number & _mark_after_outcome(rows, timing, outcomes, prediction_rows)
    after_outcome_rows = prediction_rows[is_after_outcome]
    if len(after_outcome_rows):
        count = format_count(len(after_outcome_rows), "prediction")
        notes.append(f"Skipped {count} issued after the round's outcome was available.")
    if not (is_kept := has_number & ~is_after_outcome).all():
        prediction_rows = prediction_rows[is_kept]
        is_row_kept = is_kept[number_runs(is_start)]
        order = order[is_row_kept]
        is_start = is_start[is_row_kept]

    is_forecast_start = mark_run_starts(*forecast_keys, order=prediction_rows)
    forecast_rows = select_rows(prediction_rows, is_forecast_start)
    is_series_start = mark_run_starts(*series_keys, order=forecast_rows)
    series_rows = forecast_rows[is_series_start]
    forecasts = Forecasts(
        series_indices=number_runs(is_series_start),
        round_indices=rows.round_indices[forecast_rows],
        source_rows=forecast_rows,
    )
    forecast_indices = number_runs(is_forecast_start)
    values, value_counts = collect_values(rows, order, is_start, forecasts.series_indices[forecast_indices])
    predictions = Predictions(
        forecast_indices=forecast_indices,
        issued=timing.issued[prediction_rows],
        value_starts=np.cumulative_sum(value_counts, dtype=np.int64, include_initial=True)[:-1],
        value_counts=value_counts,
        source_rows=prediction_rows,
    )
    if later_count := len(prediction_rows) - len(forecast_rows):
        notes.append(
            f"{format_count(later_count, 'prediction')} added to or revised an earlier one of a round."
        )

    horizons = [_parse_horizon(name) for name in rows.horizons.names] if rows.horizons else []
    series_streams = rows.streams.codes[series_rows]
    series_horizons = horizon_codes[series_rows]
    return Table(
        stream_names=rows.streams.names,
        expert_names=rows.expert_names,
        horizons=horizons,
        round_labels=RoundLabels(
            rows.rounds.kind, rows.rounds.keys, rows.rounds.labels, rows.rounds.spellings
        ),
        series=[
            Series(rows.streams.names[stream], horizons[horizon] if horizons else None)
            for stream, horizon in zip(series_streams.tolist(), series_horizons.tolist(), strict=True)
        ],
        series_stream_indices=series_streams,
        series_horizon_indices=series_horizons,
        rounds=_collect_rounds(rows, predictions),
        forecasts=forecasts,
        predictions=predictions,
        values=values,
        outcomes=outcomes,
        source=rows.source.with_frame(rows.source.frame.drop(rows.roles.experts)),
        row_forecast_indices=_map_rows_to_forecasts(all_rows, forecast_keys, forecast_rows),
        row_levels=rows.levels,
        after_outcome_rows=after_outcome_rows,
        roles=rows.roles,
        has_timestamps=timing.has_timestamps,
        timing=timing.description,
        timing_is_assumed=timing.is_assumed,
        metadata=metadata,
        notes=notes,
    )


def _build_metadata(rows: Rows, steps: StepHorizons | None) -> dict[str, str]:
    metadata = {}
    if "outcome" in rows.roles.columns:
        metadata[OUTCOME_COLUMN_KEY] = rows.roles.columns["outcome"]
    if rows.has_prediction.any():
        metadata[HORIZONS_KEY] = "steps" if steps else "column" if rows.horizons else "none"
    if steps and steps.lead_times:
        metadata[LEAD_TIMES_KEY] = ",".join(map(str, steps.lead_times))
    return metadata


def _parse_horizon(label: str) -> int | str:
    return int(label) if re.fullmatch(r"0|-?[1-9]\d{0,8}", label) else label


def _collect_outcomes(rows: Rows, timing: Timing, notes: list[str]) -> Outcomes:
    """Return each round's first outcome, and every later value that differs from its predecessor."""
    all_rows = np.arange(len(rows.outcomes), dtype=np.int32)
    is_candidate = ~np.isnan(rows.outcomes)
    if not rows.available:  # most rows repeat the outcome in their round's first row, and need no sorting
        is_candidate &= rows.outcomes != rows.outcomes[rows.round_first_rows][rows.round_indices]
        is_candidate[rows.round_first_rows] = ~np.isnan(rows.outcomes[rows.round_first_rows])
    known_rows = select_rows(all_rows, is_candidate)
    time_keys = [rows.available.codes[known_rows]] if rows.available else []
    order = known_rows[get_sort_order(rows.round_indices[known_rows], *time_keys)]
    is_round_start = mark_run_starts(rows.round_indices, order=order)
    is_new_value = mark_run_starts(rows.outcomes, order=order)
    revisions = np.flatnonzero(is_new_value & ~is_round_start)
    conflicts = revisions[timing.available[order[revisions]] == timing.available[order[revisions - 1]]]
    if len(conflicts):
        other_value = rows.outcomes[order[conflicts[0] - 1]]
        rows.source.reject_cells(
            rows.roles.columns["outcome"],
            np.arange(len(rows.outcomes)) == order[conflicts[0]],
            f"differs from {other_value:.15g}, the outcome that another row gives this round.",
        )
    if len(revisions):
        notes.append(f"The table has {format_count(len(revisions), 'revision')} of an earlier outcome.")
    order = select_rows(order, is_round_start | is_new_value)
    return Outcomes(
        round_indices=rows.round_indices[order],
        available=timing.available[order],
        values=rows.outcomes[order],
        source_rows=order,
    )


def _mark_after_outcome(rows: Rows, timing: Timing, outcomes: Outcomes, prediction_rows: Integers) -> Mask:
    """Return whether each of `prediction_rows` states an `issued` after its round's stated `available`."""
    if not (rows.issued and rows.available):
        return np.zeros(len(prediction_rows), np.bool_)
    first_available = np.full(len(rows.round_first_rows), _TIME_RANGE.max)
    np.minimum.at(first_available, outcomes.round_indices, outcomes.available)
    return timing.issued[prediction_rows] > first_available[rows.round_indices[prediction_rows]]


def _collect_rounds(rows: Rows, predictions: Predictions) -> Rounds:
    last_issued = np.full(len(rows.round_first_rows), _TIME_RANGE.min)
    np.maximum.at(last_issued, rows.round_indices[predictions.source_rows], predictions.issued)
    return Rounds(
        stream_indices=rows.streams.codes[rows.round_first_rows],
        label_indices=rows.rounds.codes[rows.round_first_rows],
        last_issued=last_issued,
    )


def _map_rows_to_forecasts(order: Integers, keys: tuple[Integers, ...], forecast_rows: Integers) -> Integers:
    """Return, for each row, the forecast whose row has the same `keys`. `order` sorts all rows by `keys`."""
    row_groups = np.empty_like(order)
    if len(forecast_rows) == len(order):
        row_groups[forecast_rows] = np.arange(len(order), dtype=np.int32)
        return row_groups
    row_groups[order] = number_runs(mark_run_starts(*keys, order=order))
    group_forecasts = np.full(row_groups.max() + 1, NO_INDEX, np.int32)
    group_forecasts[row_groups[forecast_rows]] = np.arange(len(forecast_rows))
    return group_forecasts[row_groups]
