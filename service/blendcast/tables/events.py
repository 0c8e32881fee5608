"""A table as the events that it stands for, in the order in which they occur."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from blendcast.engine import Outcome, Prediction
from blendcast.tables.ordering import Floats, Integers, Mask, expand_ranges, get_sort_order
from blendcast.tables.table import NO_INDEX, Table

# The order of a stream's events that have the same time.
_OUTCOME_PHASE = np.int8(0)
_PREDICTION_PHASE = np.int8(1)
_POSTPONED_OUTCOME_PHASE = np.int8(2)


@dataclass(frozen=True, kw_only=True)
class EventColumns:
    """Consecutive events. Arrays have one entry for each event, except the last four."""

    is_outcome: Mask
    """False for a prediction."""
    stream_indices: Integers
    """Into `Table.stream_names`."""
    label_indices: Integers
    """Into `Table.round_labels.labels`."""
    horizon_indices: Integers
    """Into `Table.horizons`. `NO_INDEX` for an outcome, and in a table without horizons."""
    timestamps_ms: Integers
    """Since 1970, so negative for earlier dates. 0 unless `Table.has_timestamps`."""
    is_history: Mask
    round_indices: Integers
    """Into `Table.rounds`."""
    forecast_indices: Integers
    """Into `Table.forecasts`. `NO_INDEX` for an outcome. Several predictions may have the same forecast."""
    source_rows: Integers
    """For `Table.source.locate_row`."""

    value_offsets: Integers
    """Event `i` owns `[value_offsets[i], value_offsets[i + 1])` of the arrays below. Starts at 0."""
    expert_indices: Integers
    """Into `Table.expert_names`, ascending within an event. An outcome has one entry, `NO_INDEX`."""
    levels: Floats
    """Ascending for each expert. 0 for a point prediction or an outcome."""
    values: Floats
    """NaN for an expert that sleeps."""

    def __len__(self) -> int:
        return len(self.is_outcome)


def iterate_event_columns(
    table: Table,
    *,
    streams: range | None = None,
    merge_streams: bool = True,
    history: bool = False,
    chunk_size: int = 500_000,
) -> Iterator[EventColumns]:
    """Yield the events of `table` in order, in chunks of about `chunk_size` values.

    With timestamps, the events of all streams are merged by time, as one engine's clock requires.
    Without them, or if `merge_streams` is false, one stream follows another.
    An outcome precedes the predictions that are issued at the time when it becomes available. If a
    prediction of its own round is issued then or later, the outcome follows the last such time instead.

    `streams` selects a range of `table.stream_names`, so that parts of a table can run on separate engines.
    `history` sets the flag of every event.
    """
    streams = range(len(table.stream_names)) if streams is None else streams
    entries, is_outcome, times = _sort_events(table, streams, merge_streams and table.has_timestamps)
    value_counts = np.ones(len(entries), np.int32)
    value_counts[~is_outcome] = table.predictions.value_counts[entries[~is_outcome]]
    value_ends = np.cumsum(value_counts)
    chunk_starts = np.searchsorted(value_ends, np.arange(0, value_counts.sum(), chunk_size), side="right")
    del value_ends
    for start, end in pairwise([*np.unique(chunk_starts), len(entries)]):
        chunk = slice(start, end)
        yield _gather_chunk(table, entries[chunk], is_outcome[chunk], times[chunk], history)


def _sort_events(table: Table, streams: range, is_merged: bool) -> tuple[Integers, Mask, Integers]:
    """Return each event's index in `table.predictions` or `table.outcomes`, which of them, and its time."""
    stream_bounds = np.array([streams.start, streams.stop], np.int32)
    series_bounds = np.searchsorted(table.series_stream_indices, stream_bounds).astype(np.int32)
    forecast_bounds = np.searchsorted(table.forecasts.series_indices, series_bounds).astype(np.int32)
    predictions = slice(*np.searchsorted(table.predictions.forecast_indices, forecast_bounds))
    round_bounds = np.searchsorted(table.rounds.stream_indices, stream_bounds).astype(np.int32)
    outcomes = slice(*np.searchsorted(table.outcomes.round_indices, round_bounds))

    prediction_rounds = table.forecasts.round_indices[table.predictions.forecast_indices[predictions]]
    outcome_rounds = table.outcomes.round_indices[outcomes]
    available = table.outcomes.available[outcomes]
    last_issued = table.rounds.last_issued[outcome_rounds]
    outcome_phases = np.where(available > last_issued, _OUTCOME_PHASE, _POSTPONED_OUTCOME_PHASE)

    prediction_count = len(prediction_rounds)
    round_indices = np.concatenate([prediction_rounds, outcome_rounds])
    stream_indices = table.rounds.stream_indices[round_indices]
    times = np.concatenate([table.predictions.issued[predictions], np.maximum(available, last_issued)])
    phases = np.concatenate([np.full(prediction_count, _PREDICTION_PHASE), outcome_phases])
    major_keys = (times, stream_indices) if is_merged else (stream_indices, times)
    first_rounds = np.searchsorted(
        table.rounds.stream_indices, np.arange(streams.start, streams.stop, dtype=np.int32)
    )
    order = get_sort_order(
        *major_keys, phases, round_indices - first_rounds.astype(np.int32)[stream_indices - streams.start]
    )

    is_outcome = order >= prediction_count
    entries = order + np.where(is_outcome, outcomes.start - prediction_count, predictions.start)
    return entries.astype(np.int32), is_outcome, times[order]


def _gather_chunk(
    table: Table, entries: Integers, is_outcome: Mask, times: Integers, history: bool
) -> EventColumns:
    predictions = entries[~is_outcome]
    outcomes = entries[is_outcome]

    def merge(prediction_column: Any, outcome_column: Any, mask: Mask = is_outcome) -> Any:
        column = np.empty(len(mask), prediction_column.dtype)
        column[~mask] = prediction_column
        column[mask] = outcome_column
        return column

    forecast_indices = table.predictions.forecast_indices[predictions]
    series_indices = table.forecasts.series_indices[forecast_indices]
    round_indices = merge(
        table.forecasts.round_indices[forecast_indices], table.outcomes.round_indices[outcomes]
    )
    value_counts = merge(table.predictions.value_counts[predictions], 1)
    is_outcome_value = np.repeat(is_outcome, value_counts)
    value_indices = expand_ranges(table.predictions.value_starts[predictions], value_counts[~is_outcome])
    if table.values.levels is None:
        levels = np.zeros(len(is_outcome_value))
    else:
        levels = merge(table.values.levels[value_indices], 0, is_outcome_value)
    return EventColumns(
        is_outcome=is_outcome,
        stream_indices=table.rounds.stream_indices[round_indices],
        label_indices=table.rounds.label_indices[round_indices],
        horizon_indices=merge(table.series_horizon_indices[series_indices], NO_INDEX),
        timestamps_ms=times // 1000 if table.has_timestamps else np.zeros(len(times), np.int64),
        is_history=np.full(len(times), history),
        round_indices=round_indices,
        forecast_indices=merge(forecast_indices, NO_INDEX),
        source_rows=merge(table.predictions.source_rows[predictions], table.outcomes.source_rows[outcomes]),
        value_offsets=np.cumulative_sum(value_counts, dtype=np.int64, include_initial=True),
        expert_indices=merge(table.values.expert_indices[value_indices], NO_INDEX, is_outcome_value),
        levels=levels,
        values=merge(table.values.values[value_indices], table.outcomes.values[outcomes], is_outcome_value),
    )


def iterate_events(table: Table, *, history: bool = False) -> Iterator[Prediction | Outcome]:
    """Yield the events of `iterate_event_columns` as records without timestamps, one stream after another."""
    for chunk in iterate_event_columns(table, merge_streams=False, history=history, chunk_size=20_000):
        entries = list(
            zip(chunk.expert_indices.tolist(), chunk.levels.tolist(), chunk.values.tolist(), strict=True)
        )
        for is_outcome, stream_index, label, horizon_index, (start, end) in zip(
            chunk.is_outcome.tolist(),
            chunk.stream_indices.tolist(),
            table.round_labels.labels.gather(chunk.label_indices).to_list(),
            chunk.horizon_indices.tolist(),
            pairwise(chunk.value_offsets.tolist()),
            strict=True,
        ):
            stream = table.stream_names[stream_index]
            if is_outcome:
                _, _, outcome = entries[start]
                yield Outcome(stream=stream, round=label, value=outcome, history=history)
                continue
            values: dict[str, Any] = {}
            for expert_index, level, value in entries[start:end]:
                expert = table.expert_names[expert_index]
                if level:
                    values.setdefault(expert, {})[level] = value
                else:
                    values[expert] = None if math.isnan(value) else value
            horizon = None if horizon_index == NO_INDEX else table.horizons[horizon_index]
            yield Prediction(stream=stream, round=label, values=values, horizon=horizon, history=history)
