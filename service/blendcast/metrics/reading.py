"""Reads the scores and weights of many models at once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from blendcast.learning.jit import Floats
from blendcast.learning.scores import ScoreTable
from blendcast.metrics.catalogue import INTERVALS, SILENT_AFTER

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Reading:
    """Indexed by series, and then by expert, predictor or interval."""

    rounds: Floats
    rejected_counts: Floats
    over_bound: Floats
    losses: Floats
    relative_regret: Floats
    weights: Floats
    turns: Floats
    excluded_counts: Floats
    is_silent: Flags
    intervals: Floats
    covered: Floats


def read_models(table: ScoreTable, expected: Flags) -> Reading:
    """Read the models of `table`, whose series wait for the `expected` experts."""
    blend, mean, median = table.accepted_losses.T
    intervals, covered = np.stack([table.count_coverage(nominal) for nominal in INTERVALS], axis=-1)
    return Reading(
        rounds=table.round_counts,
        rejected_counts=table.rejected_counts,
        over_bound=table.over_bound_counts,
        losses=np.column_stack([blend, blend - table.accepted_regrets, mean, median]),
        relative_regret=np.nan_to_num(table.accepted_regrets / blend, posinf=1.0, neginf=-1.0),
        weights=table.compute_weights(expected),
        turns=table.expert_round_counts,
        excluded_counts=table.excluded_counts,
        is_silent=~expected | (table.silent_round_counts >= SILENT_AFTER),
        intervals=intervals,
        covered=covered,
    )
