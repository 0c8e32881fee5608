"""Checks of a complete table: the engine's limits, and signs that a column has the wrong role."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from blendcast.engine.limits import MAX_EXPERTS, MAX_HORIZONS, MAX_LEVELS, MAX_NAME_LENGTH
from blendcast.tables.dates import TimeKind
from blendcast.tables.labels import find_similar_names
from blendcast.tables.options import TableError, format_option
from blendcast.tables.ordering import expand_ranges
from blendcast.tables.source import format_names, normalize_name
from blendcast.tables.suggestions import find_candidates
from blendcast.tables.table import Table

_SAMPLE_VALUE_COUNT = 100_000
_SAMPLE_PREDICTION_COUNT = 2000
_MAX_ERROR_RATIO = 10
_MIN_EQUAL_COUNT = 20
_MAX_EXPERT_WARNINGS = 5


def check_limits(table: Table) -> None:
    """Raise a `TableError` if a stream or a name exceeds a limit of the engine."""
    if len(table.expert_names) > MAX_EXPERTS:
        advice = f"Select at most {MAX_EXPERTS:,} with {format_option('experts')}."
        _check_distinct_count(table, pl.Series(table.values.expert_indices), MAX_EXPERTS, "experts", advice)
    if table.values.levels is not None and len(np.unique_values(table.values.levels)) > MAX_LEVELS:
        advice = f"Use at most {MAX_LEVELS:,}."
        _check_distinct_count(table, pl.Series(table.values.levels), MAX_LEVELS, "quantile levels", advice)
    horizon_counts = np.bincount(table.series_stream_indices, minlength=1)
    if horizon_counts.max() > MAX_HORIZONS:
        stream = table.stream_names[horizon_counts.argmax()]
        raise TableError(f"{table.name}: the stream {stream!r:.60} has over {MAX_HORIZONS:,} horizons.")

    names = [*table.expert_names, *table.stream_names, *map(str, table.horizons)]
    if table.round_labels.kind in (TimeKind.TEXT, TimeKind.ORDERED):
        labels = table.round_labels.labels
        names.append(labels[labels.str.len_chars().arg_max() or 0])
    longest_name = max(names, key=len)
    if len(longest_name) > MAX_NAME_LENGTH:
        problem = f"the name {longest_name[:60]!r} is longer than {MAX_NAME_LENGTH} characters"
        raise TableError(f"{table.name}: {problem}. Shorten it.")


def _check_distinct_count(table: Table, column: pl.Series, max_count: int, noun: str, advice: str) -> None:
    """Check how many distinct entries of `column`, which is aligned with `table.values`, each stream has."""
    series_indices = table.forecasts.series_indices[table.predictions.forecast_indices]
    streams = np.repeat(table.series_stream_indices[series_indices], table.predictions.value_counts)
    pairs = pl.DataFrame({"stream": pl.Series(streams).set_sorted(), "entry": column})
    counts = pairs.group_by("stream").agg(pl.col("entry").n_unique()).filter(pl.col("entry") > max_count)
    if not counts.is_empty():
        stream_index, count = counts.sort("stream").row(0)
        stream = table.stream_names[stream_index]
        raise TableError(f"{table.name}: the stream {stream!r:.60} has {count:,} {noun}. {advice}")


def find_warnings(table: Table) -> Iterator[str]:
    """Yield a note for each sign that `table` is not read as its author intends."""
    for noun, names in (("streams", table.stream_names), ("experts", table.expert_names)):
        if pair := find_similar_names(names):
            yield f"{pair[0]!r} and {pair[1]!r} are taken as two {noun}."
    if "issued" not in table.roles.columns:
        unused_columns = [name for name, reason in table.roles.skipped.items() if reason != "not chosen"]
        for name in find_candidates(table.source, "issued", unused_columns):
            yield f"If {name!r} says when predictions were made, add {format_option('issued', name)}."
    if "horizon" not in table.roles.columns:
        for name in table.roles.experts:
            if normalize_name(name) in ("h", "step", "lead", "lead_time"):
                option = format_option("horizon", name)
                yield f"{name!r} is taken as an expert. If it is the horizon, add {option}."
    if "outcome" not in table.roles.columns:
        yield "The table has no outcome column, so nothing is learned from it."
    if len(table.outcomes.values):
        has_outcome = np.zeros(len(table.stream_names), np.bool_)
        has_outcome[table.rounds.stream_indices[table.outcomes.round_indices]] = True
        if streams := sorted(table.stream_names[index] for index in np.flatnonzero(~has_outcome)):
            yield f"These streams have no outcome at all: {format_names(streams)}."
        yield from _find_implausible_experts(table)


def _find_implausible_experts(table: Table) -> Iterator[str]:
    """Yield notes on experts that are probably not forecasts, such as a year or a copy of the outcome."""
    predictions = table.predictions
    if not len(predictions.issued):
        return
    max_count = min(_SAMPLE_PREDICTION_COUNT, _SAMPLE_VALUE_COUNT // int(predictions.value_counts.max()) + 1)
    sample = np.unique(np.linspace(0, len(predictions.issued) - 1, max_count).astype(np.int64))
    counts = predictions.value_counts[sample]
    value_indices = expand_ranges(predictions.value_starts[sample], counts)
    outcomes = table.get_round_outcomes()[table.forecasts.round_indices[predictions.forecast_indices[sample]]]
    with np.errstate(over="ignore"):
        errors = np.abs(table.values.values[value_indices] - np.repeat(outcomes, counts))
    cells = pl.DataFrame(
        {
            "prediction": np.repeat(sample, counts),
            "level": 0.0 if table.values.levels is None else table.values.levels[value_indices],
            "expert": table.values.expert_indices[value_indices],
            "error": errors,
        }
    ).drop_nans("error")
    median_error = pl.col("error").quantile(0.5, "lower").over("prediction", "level")
    # The upper quartile is compared, because most forecasts of a rare event are nearly perfect.
    experts = (
        cells.with_columns(median=median_error)
        .group_by("expert")
        .agg(
            is_copy=(pl.len() >= _MIN_EQUAL_COUNT) & (pl.col("error").max() == 0),
            error=pl.col("error").quantile(0.75, "higher"),
            median=pl.col("median").quantile(0.75, "higher"),
        )
        .filter(
            pl.col("is_copy")
            | ((pl.col("error") > _MAX_ERROR_RATIO * pl.col("median")) & (pl.col("median") > 0))
        )
    )
    for expert_index, is_copy, error, median in experts.sort("expert").head(_MAX_EXPERT_WARNINGS).rows():
        name = table.expert_names[expert_index]
        finding = (
            "always equals the outcome"
            if is_copy
            else f"errs {error / median:,.3g} times as much as the other experts"
        )
        yield f"{name!r} {finding}. If it is not a forecast, add {format_option('ignore', name)}."
