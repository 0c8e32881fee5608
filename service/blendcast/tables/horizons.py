"""Horizons that are derived from forecast windows. A window is a stream's rounds with one `issued`."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from blendcast.tables.labels import MISSING, LabelColumn
from blendcast.tables.options import TableError, TableOptions, format_option
from blendcast.tables.ordering import (
    Integers,
    Mask,
    get_sort_order,
    group_rows,
    mark_run_starts,
    number_runs,
    select_rows,
)
from blendcast.tables.rows import Rows
from blendcast.tables.state import LoadedState


@dataclass(frozen=True)
class StepHorizons:
    """The horizons 1, 2, ... of all rows, and each step's distance from `issued` if that is constant."""

    column: LabelColumn
    lead_times: list[int]


def derive_horizons(rows: Rows, options: TableOptions, state: LoadedState) -> StepHorizons | None:
    """Number each window's rounds, if `options` or `state` requires it or else if windows overlap.

    Without an `issued` column, all predictions of a stream are one window.
    """
    if rows.horizons or options.derive_horizons is False or not rows.has_prediction.any():
        return None
    is_required = options.derive_horizons or state.has_step_horizons
    if not is_required and rows.issued is None:
        return None

    selected = rows.has_prediction
    steps = _rank_within_windows(rows, selected)
    if not is_required and not _has_overlap(rows, selected, steps):
        return None
    lead_times: list[int] = []
    if rows.issued is None:
        _check_single_window(rows, int(steps.max()) + 1, options, state)
    elif rows.issued.kind is rows.rounds.kind:
        # At a fixed frequency, the lead time identifies the step even if a window lacks some rows.
        row_leads = rows.rounds.get_row_keys()
        row_leads -= rows.issued.get_row_keys()
        row_leads = select_rows(row_leads, selected)
        distinct_leads = pl.Series(row_leads).unique().sort().to_list()
        if set(distinct_leads) <= set(state.lead_times):
            lead_times = state.lead_times
        elif len(distinct_leads) == steps.max() + 1:
            lead_times = distinct_leads
        if lead_times:
            steps = np.searchsorted(lead_times, row_leads)

    codes = np.full(len(rows.has_prediction), MISSING, np.int32)
    codes[selected] = steps
    return StepHorizons(LabelColumn([str(step + 1) for step in range(steps.max() + 1)], codes), lead_times)


def _rank_within_windows(rows: Rows, selected: Mask) -> Integers:
    """Return the position of each `selected` row's round in its window, from 0."""
    window_keys = [select_rows(rows.streams.codes, selected)]
    if rows.issued:
        window_keys.append(select_rows(rows.issued.codes, selected))
    round_ranks = select_rows(rows.round_ranks, selected)
    order = get_sort_order(*window_keys, round_ranks)
    is_window_start = mark_run_starts(*window_keys, order=order)
    ranks = number_runs(is_window_start | mark_run_starts(round_ranks, order=order))
    steps = np.empty_like(ranks)
    steps[order] = ranks - ranks[is_window_start][number_runs(is_window_start)]
    return steps


def _has_overlap(rows: Rows, selected: Mask, steps: Integers) -> bool:
    """Return whether an expert predicts a round at two steps. The same step twice is only a revision."""
    if not steps.any():
        return False
    groups = select_rows(rows.round_indices, selected)
    if rows.expert_codes is not None:
        groups, _ = group_rows(groups, select_rows(rows.expert_codes, selected))
    group_steps = np.empty(groups.max() + 1, steps.dtype)
    group_steps[groups] = steps
    return bool((group_steps[groups] != steps).any())


def _check_single_window(rows: Rows, step_count: int, options: TableOptions, state: LoadedState) -> None:
    known_count = len({horizon for _, horizon in state.series})
    if not options.derive_horizons and 0 < known_count < step_count:
        raise TableError(
            f"{rows.source.name} predicts {step_count:,} rounds of a stream, but the loaded weights are for "
            f"{known_count:,} steps after a cutoff. Predict fewer rounds, or name the column of cutoffs "
            f"with {format_option('issued')}."
        )
