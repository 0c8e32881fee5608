"""Flattens the value cells of sorted rows into `Values`."""

from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from blendcast.tables.options import TableError, format_option
from blendcast.tables.ordering import Floats, Integers, Mask, get_sort_order, mark_run_starts
from blendcast.tables.rows import Rows
from blendcast.tables.source import format_count
from blendcast.tables.table import Values

_BLOCK_CELL_COUNT = 250_000
_COPY_ROW_COUNT = 16_384


def drop_repeated_rows(rows: Rows, order: Integers, is_distinct: Mask, notes: list[str]) -> Integers:
    """Return `order` without rows that repeat the keys of their predecessor. Their values must be equal."""
    repeats = np.flatnonzero(~is_distinct)
    if not len(repeats):
        return order
    first_rows = order[repeats - 1]
    second_rows = order[repeats]
    is_equal = np.ones(len(repeats), np.bool_)
    for column in rows.values:
        is_equal &= column.gather(first_rows).eq_missing(column.gather(second_rows)).to_numpy()
    if not is_equal.all():
        conflict = is_equal.argmin()
        raise TableError(
            f"{rows.source.locate_row(second_rows[conflict])} predicts the same round as "
            f"{rows.source.locate_row(first_rows[conflict])}, with other values. Remove one, or distinguish "
            f"them with {format_option('stream_column')}, {format_option('horizon')} or "
            f"{format_option('issued')}. If the clocks went back, set {format_option('timezone')}."
        )
    notes.append(f"Skipped {format_count(len(repeats), 'duplicate row')}.")
    return order[is_distinct]


def collect_values(
    rows: Rows, order: Integers, is_prediction_start: Mask, series_indices: Integers
) -> tuple[Values, Integers]:
    """Return the values of the rows in `order`, and how many of them each prediction has.

    `is_prediction_start` marks each prediction's first row in `order`. `series_indices` has one entry for
    each prediction. Blocks of whole series are processed in turn, which bounds temporary memory.
    """
    column_count = rows.values.width
    all_values = _copy_rows(rows.values, order).ravel()
    has_levels = rows.levels is not None or bool(rows.roles.levels)
    all_levels = np.empty(len(all_values)) if has_levels else None
    expert_dtype: type[np.signedinteger[Any]] = np.int16 if len(rows.expert_names) < 2**15 else np.int32
    all_experts = np.empty(len(all_values), expert_dtype)
    value_counts = np.empty(len(series_indices), np.int32)
    prediction_starts = np.flatnonzero(np.append(is_prediction_start, True))
    series_starts = np.flatnonzero(mark_run_starts(series_indices))
    blocks = prediction_starts[series_starts] * column_count // _BLOCK_CELL_COUNT

    end = 0
    for first, stop in pairwise([*series_starts[mark_run_starts(blocks)], len(series_indices)]):
        row_bounds = prediction_starts[first : stop + 1]
        block_rows = order[row_bounds[0] : row_bounds[-1]]
        values = all_values[row_bounds[0] * column_count : row_bounds[-1] * column_count]
        experts = _get_cell_experts(rows, block_rows)
        levels = _get_cell_levels(rows, block_rows)
        counts = np.diff(row_bounds) * column_count
        cells: Integers | slice = slice(None)
        if levels is not None or np.isnan(values).any():
            predictions = np.repeat(np.arange(first, stop), counts)
            if levels is None:
                cells = _find_active_cells(series_indices[predictions], experts, values)
            else:
                numbers = np.flatnonzero(~np.isnan(values))
                cells = numbers[get_sort_order(predictions[numbers], experts[numbers], levels[numbers])]
            counts = np.bincount(predictions[cells] - first, minlength=stop - first)

        value_counts[first:stop] = counts
        start = end
        end += int(counts.sum())
        all_experts[start:end] = experts[cells]
        all_values[start:end] = values[cells]  # compacts in place
        if all_levels is not None and levels is not None:
            all_levels[start:end] = levels[cells]
    used_levels = None if all_levels is None else all_levels[:end]
    return Values(all_experts[:end], used_levels, all_values[:end]), value_counts


def _copy_rows(frame: pl.DataFrame, order: Integers) -> Floats:
    """Return `frame[order]` as a matrix. `frame` is read sequentially, which is faster than a gather."""
    matrix = np.empty((len(order) + 1, frame.width))
    targets = np.full(frame.height, len(order), np.int32)  # the extra row receives those not in `order`
    targets[order] = np.arange(len(order), dtype=np.int32)
    for start in range(0, frame.height, _COPY_ROW_COUNT):
        block = frame.slice(start, _COPY_ROW_COUNT).to_numpy(order="c")
        matrix[targets[start : start + _COPY_ROW_COUNT]] = block
    return matrix[:-1]


def _get_cell_experts(rows: Rows, block_rows: Integers) -> Integers:
    if rows.expert_codes is not None:
        return rows.expert_codes[block_rows]
    indices = {name: index for index, name in enumerate(rows.expert_names)}
    column_experts = np.array([indices[name] for name in rows.roles.get_column_experts()], np.int32)
    return np.tile(column_experts, len(block_rows))


def _get_cell_levels(rows: Rows, block_rows: Integers) -> Floats | None:
    if rows.levels is not None:
        return np.repeat(rows.levels[block_rows], rows.values.width)
    if rows.roles.levels:
        return np.tile([rows.roles.levels[column][1] for column in rows.roles.experts], len(block_rows))
    return None


def _find_active_cells(series: Integers, experts: Integers, values: Floats) -> Integers:
    """Return the indices of cells from each expert's first number in each series onwards."""
    cells = pl.DataFrame({"series": series, "expert": experts, "is_number": ~np.isnan(values)})
    is_kept = cells.select(pl.col("is_number").cum_max().over("series", "expert")).to_series()
    return np.flatnonzero(is_kept.to_numpy())
