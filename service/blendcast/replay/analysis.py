"""Combines the baselines and statistics of several `ScoredRounds` into arrays over all series."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from blendcast.learning.jit import Floats, Ints
from blendcast.replay.baselines import compute_baselines
from blendcast.replay.scored_rounds import ScoredRounds
from blendcast.replay.statistics import (
    ERROR_COLUMN_COUNT,
    RoundStatistics,
    compute_statistics,
)

_EXPERT_SCHEMA = pl.Schema(
    {"series": pl.Int64, "expert": pl.String, "loss": pl.Float64, "mix_weight": pl.Float64}
)


class AnalyzedRounds(NamedTuple):
    """The results for one `ScoredRounds`, which need not stay in memory."""

    series_indices: Ints
    experts: pl.DataFrame
    mix_losses: Floats
    statistics: RoundStatistics

    def renumber_series(self, indices: Ints) -> AnalyzedRounds:
        """Return a copy in which each series index `i` is replaced by `indices[i]`."""
        experts = self.experts.with_columns(series=pl.Series(indices).gather(self.experts["series"]))
        return self._replace(series_indices=indices[self.series_indices], experts=experts)


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """What needs every scored round of a series. The arrays are NaN for a series that lacks some."""

    experts: pl.DataFrame
    """Columns `series`, `expert`, `loss` (its total in the series) and `mix_weight` (in the best mix)."""
    mix_losses: Floats
    """By series: the total loss of the best fixed mix."""
    errors: Floats
    """By series: `RoundStatistics.errors`."""
    statistics: list[RoundStatistics]


def analyze_rounds(rounds: ScoredRounds, expert_names: Sequence[str]) -> AnalyzedRounds:
    """Analyze `rounds`, whose expert indices refer to `expert_names`."""
    baselines = compute_baselines(rounds)
    rows, columns = np.nonzero(~np.isnan(baselines.expert_losses))
    experts = {
        "series": rounds.series_indices[rows],
        "expert": pl.Series(expert_names, dtype=pl.String).gather(rounds.expert_indices[rows, columns]),
        "loss": baselines.expert_losses[rows, columns],
        "mix_weight": baselines.mix_weights[rows, columns],
    }
    return AnalyzedRounds(
        series_indices=rounds.series_indices,
        experts=pl.DataFrame(experts, schema=_EXPERT_SCHEMA),
        mix_losses=baselines.mix_losses,
        statistics=compute_statistics(rounds),
    )


def merge_analyses(parts: Sequence[AnalyzedRounds], round_counts: Floats) -> Analysis:
    """Merge `parts`. `round_counts` has the number of scored rounds of every series."""
    mix_losses = np.where(round_counts > 0, np.nan, 0.0)
    errors = np.repeat(mix_losses[:, None], ERROR_COLUMN_COUNT, axis=1)
    for part in parts:
        mix_losses[part.series_indices] = part.mix_losses
        errors[part.series_indices] = part.statistics.errors
    return Analysis(
        experts=pl.concat([pl.DataFrame(schema=_EXPERT_SCHEMA), *(part.experts for part in parts)]),
        mix_losses=mix_losses,
        errors=errors,
        statistics=[part.statistics for part in parts],
    )
