"""Whether the main rule did better than the plain mean, and how certain that is."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from blendcast.learning.jit import Floats
from blendcast.replay.statistics import MIN_RATIO, Margins

TIE_TOLERANCE = 1e-9
"""Equal weights and the mean differ by rounding, so a relative difference up to this is a tie."""
MIN_REPORTED_CHANGE = 0.0005
"""A smaller relative change is printed as 0.0%, and counts as no change."""

_MAX_LOG_RATIO = 700.0  # math.exp overflows above 709


class Conclusion(StrEnum):
    """The values of `verdict.conclusion` in `--json`."""

    NO_SCORES = "no_scores"
    NO_DIFFERENCE = "no_difference"
    MIXED = "mixed"
    """The total, the typical series and the win count disagree."""
    INCONCLUSIVE = "inconclusive"
    """They agree, but the confidence interval of the total includes no change, or is unknown."""
    BETTER = "better"
    WORSE = "worse"


@dataclass(frozen=True)
class Estimate:
    """The blend's loss divided by the mean's, with the margin of its logarithm."""

    ratio: float
    margin: float

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval, or None if there is none."""
        if not math.isfinite(self.margin):
            return None
        factor = math.exp(min(self.margin, _MAX_LOG_RATIO))
        return self.ratio / factor, self.ratio * factor

    @property
    def sign(self) -> int:
        """-1 for less loss than the mean, 1 for more, and 0 for no change or no ratio."""
        return (self.ratio > 1 + MIN_REPORTED_CHANGE) - (self.ratio < 1 - MIN_REPORTED_CHANGE)

    @property
    def is_significant(self) -> bool:
        """Whether the confidence interval excludes 1."""
        interval = self.interval
        return interval is not None and not interval[0] <= 1 <= interval[1]


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The comparison of one rule with the plain mean. The counts are of series with a scored round."""

    total: Estimate
    """Of the losses summed over all series."""
    typical: Estimate
    """The geometric mean over the series."""
    win_count: int
    tie_count: int
    loss_count: int

    @property
    def series_count(self) -> int:
        return self.win_count + self.tie_count + self.loss_count

    @property
    def conclusion(self) -> Conclusion:
        if not self.series_count:
            return Conclusion.NO_SCORES
        if not (self.total.sign or self.typical.sign):
            return Conclusion.NO_DIFFERENCE
        signs = {self.total.sign, self.typical.sign, int(np.sign(self.loss_count - self.win_count))}
        if {-1, 1} <= signs or not self.total.sign:
            return Conclusion.MIXED
        if not self.total.is_significant:
            return Conclusion.INCONCLUSIVE
        return Conclusion.BETTER if self.total.sign < 0 else Conclusion.WORSE

    def to_json(self) -> dict[str, Any]:
        """Return the `verdict` object of `--json`."""
        return {
            "conclusion": self.conclusion.value,
            "total": {"to_mean": self.total.ratio, "interval": self.total.interval},
            "typical": {"to_mean": self.typical.ratio, "interval": self.typical.interval},
            "wins": self.win_count,
            "ties": self.tie_count,
            "losses": self.loss_count,
        }


def build_verdict(blend_losses: Floats, mean_losses: Floats, margins: Margins) -> Verdict:
    """Compare `blend_losses` with `mean_losses`, which hold the totals of the series that have scores."""
    win_count = int(np.count_nonzero(blend_losses < mean_losses * (1 - TIE_TOLERANCE)))
    loss_count = int(np.count_nonzero(blend_losses > mean_losses * (1 + TIE_TOLERANCE)))
    return Verdict(
        total=Estimate(compute_total_ratio(blend_losses, mean_losses), margins.total),
        typical=Estimate(compute_typical_ratio(blend_losses, mean_losses), margins.typical),
        win_count=win_count,
        tie_count=len(blend_losses) - win_count - loss_count,
        loss_count=loss_count,
    )


def compute_total_ratio(losses: Floats, baseline_losses: Floats) -> float:
    """Return the sum of `losses` over the sum of `baseline_losses`. It is NaN if both are zero."""
    with np.errstate(all="ignore"):
        return float(losses.sum() / baseline_losses.sum())


def compute_typical_ratio(losses: Floats, baseline_losses: Floats) -> float:
    """Return the geometric mean of `losses / baseline_losses`, over the series where that is defined."""
    is_defined = (baseline_losses > 0) & ~np.isnan(losses)
    with np.errstate(over="ignore"):
        ratios = losses[is_defined] / baseline_losses[is_defined]
    if len(ratios) < 2:
        return float(ratios[0]) if len(ratios) else math.nan
    return float(np.exp(np.log(np.maximum(ratios, MIN_RATIO)).mean()))
