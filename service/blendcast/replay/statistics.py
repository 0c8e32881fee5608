"""Statistics that need every scored round: absolute errors, and confidence intervals for loss ratios.

The intervals use the delta method on the logarithm of a ratio. Each round's contribution to it is summed
over all series by period, so shocks that series share are accounted for. The long-run variance of those
sums is the equal-weighted cosine estimate, which accounts for serial dependence and is paired with a
Student t quantile (Lazarus, Lewis, Stock and Watson 2018, "HAR Inference: Recommendations for Practice").
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from blendcast.learning.jit import Floats, compile_entry_point, compiled
from blendcast.learning.losses import compute_loss
from blendcast.learning.rule import sort_prefix
from blendcast.replay.scored_rounds import ScoredRounds

MIN_RATIO = 0.01
"""The floor of one series' ratio in a geometric mean, which a perfect series would otherwise make zero."""

# Columns of `RoundStatistics.errors`. The first two are sums of absolute errors.
MEAN_ERROR, MEDIAN_ERROR, OUTCOME_SUM, NAIVE_ERROR, ERROR_COLUMN_COUNT = range(5)
# Columns of `RoundStatistics.periods`.
_ROW_COUNT, _BLEND_LOSS, _MEAN_LOSS, _LOG_RATIO_TERM, _PERIOD_COLUMN_COUNT = range(5)

_MIN_PERIOD_COUNT = 4
_MAX_PERIOD_COUNT = 256
# The 0.975 quantile of Student's t with 1, 2, ... degrees of freedom. More would narrow the interval by
# at most 12%, and would lower its coverage under persistent dependence.
_T_QUANTILES = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


class RoundStatistics(NamedTuple):
    """Sums over `ScoredRounds`. For quantiles, the errors are those of level 0.5."""

    errors: Floats
    """By series. OUTCOME_SUM adds absolute outcomes. NAIVE_ERROR is the mean absolute change between
    consecutive outcomes, times the round count."""
    periods: Floats
    """By period, summed over the series."""


class Margins(NamedTuple):
    """Half-widths of 95% confidence intervals, for the logarithm of the blend's loss over the mean's.

    Infinity means too few periods, and NaN that the rounds were not available.
    """

    total: float = math.nan
    typical: float = math.nan


def compute_statistics(rounds: ScoredRounds) -> RoundStatistics:
    """Sum `rounds` by series, and by at most 256 periods that divide `rounds.time_count` evenly."""
    statistics = RoundStatistics(
        errors=np.zeros((len(rounds.series_indices), ERROR_COLUMN_COUNT)),
        periods=np.zeros((min(rounds.time_count, _MAX_PERIOD_COUNT), _PERIOD_COLUMN_COUNT)),
    )
    scratch = np.empty(rounds.values.shape[1])
    _add_rounds(rounds, statistics, np.zeros_like(statistics.periods), scratch)
    return statistics


def compute_margins(parts: Sequence[RoundStatistics], series_count: int) -> Margins:
    """Return the margins for all `parts`. `series_count` is the number of ratios in the geometric mean."""
    periods = np.sum([part.periods for part in parts], axis=0)
    periods = periods[periods[:, _ROW_COUNT] > 0]
    blend_losses = periods[:, _BLEND_LOSS]
    mean_losses = periods[:, _MEAN_LOSS]
    if np.isnan(blend_losses).any():
        return Margins()
    if not (blend_losses.any() and mean_losses.any()):
        margin = _compute_margin(np.zeros(len(periods)))  # the ratio is constant: 0, infinite or undefined
        return Margins(total=margin, typical=margin)
    return Margins(
        total=_compute_margin(blend_losses / blend_losses.sum() - mean_losses / mean_losses.sum()),
        typical=_compute_margin(periods[:, _LOG_RATIO_TERM] / series_count),
    )


def _compute_margin(terms: Floats) -> float:
    """Return the 95% margin of a statistic whose error is the sum of the serially dependent `terms`."""
    period_count = len(terms)
    if period_count < _MIN_PERIOD_COUNT:
        return math.inf
    # The paper's factor of 0.4 covers too rarely for squared errors, which are skewed.
    cosine_count = min(round(0.25 * period_count ** (2 / 3)), len(_T_QUANTILES))
    angles = np.outer(np.arange(1, cosine_count + 1), np.arange(period_count) + 0.5) * np.pi / period_count
    projections = math.sqrt(2) * (np.cos(angles) * terms).sum(axis=1)
    return _T_QUANTILES[cosine_count - 1] * math.sqrt(np.mean(projections**2))


@compile_entry_point
def _add_rounds(
    rounds: ScoredRounds,
    statistics: RoundStatistics,
    series_periods: Floats,
    scratch: Floats,
) -> None:
    for series in range(len(rounds.series_indices)):
        errors = statistics.errors[series]
        level_count = rounds.level_counts[series]
        previous_outcome = math.nan
        round_count = 0
        for row in range(rounds.row_starts[series], rounds.row_starts[series + 1]):
            outcome = rounds.outcomes[row]
            level = rounds.levels[row]
            blend = rounds.blends[row]
            mean, median = _compute_mean_and_median(rounds.values[row], scratch)
            if math.isnan(outcome) or math.isnan(mean):
                continue
            period = rounds.time_indices[row] * len(series_periods) // rounds.time_count
            series_periods[period, _ROW_COUNT] += 1
            series_periods[period, _BLEND_LOSS] += compute_loss(rounds.loss, level, blend, outcome)
            series_periods[period, _MEAN_LOSS] += compute_loss(rounds.loss, level, mean, outcome)
            if level_count == 0 or level == 0.5:
                errors[MEAN_ERROR] += abs(mean - outcome)
                errors[MEDIAN_ERROR] += abs(median - outcome)
                errors[OUTCOME_SUM] += abs(outcome)
                errors[NAIVE_ERROR] += abs(outcome - previous_outcome) if round_count else 0.0
                previous_outcome = outcome
                round_count += 1
        errors[NAIVE_ERROR] *= round_count / max(round_count - 1, 1)
        _move_periods(series_periods, statistics.periods, max(level_count, 1))


@compiled
def _compute_mean_and_median(values: Floats, scratch: Floats) -> tuple[float, float]:
    count = 0
    total = 0.0
    for value in values:
        if not math.isnan(value):
            scratch[count] = value
            total += value
            count += 1
    if not count:
        return math.nan, math.nan
    sort_prefix(scratch, count)
    return total / count, scratch[(count - 1) // 2] / 2 + scratch[count // 2] / 2


@compiled
def _move_periods(series_periods: Floats, periods: Floats, level_count: int) -> None:
    """Add one series' sums to `periods`, and clear `series_periods`."""
    blend_total = mean_total = 0.0
    for period in range(len(periods)):
        blend_total += series_periods[period, _BLEND_LOSS]
        mean_total += series_periods[period, _MEAN_LOSS]
    has_ratio = mean_total > 0 and blend_total > MIN_RATIO * mean_total
    for period in range(len(periods)):
        sums = series_periods[period]
        if not sums[_ROW_COUNT]:
            continue
        periods[period, _ROW_COUNT] += sums[_ROW_COUNT]
        periods[period, _BLEND_LOSS] += sums[_BLEND_LOSS] / level_count
        periods[period, _MEAN_LOSS] += sums[_MEAN_LOSS] / level_count
        if has_ratio:
            periods[period, _LOG_RATIO_TERM] += (
                sums[_BLEND_LOSS] / blend_total - sums[_MEAN_LOSS] / mean_total
            )
        sums[_ROW_COUNT] = sums[_BLEND_LOSS] = sums[_MEAN_LOSS] = 0.0
