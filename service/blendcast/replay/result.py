"""The scores of a replay."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl

from blendcast.learning.jit import Floats, Ints
from blendcast.learning.scores import Scorecard
from blendcast.replay import statistics
from blendcast.replay.analysis import Analysis
from blendcast.replay.rejections import RejectionLog
from blendcast.replay.series_scores import BLEND_LOSS, MEAN_LOSS, MEDIAN_LOSS, ROUND_COUNT
from blendcast.replay.verdict import (
    TIE_TOLERANCE,
    Verdict,
    build_verdict,
    compute_total_ratio,
    compute_typical_ratio,
)
from blendcast.tables.table import Series, Table

BASELINES = ("mean", "median", "best_expert", "best_mix")
JSON_VERSION = 1


class RuleScores(NamedTuple):
    """The scores of one rule or variant."""

    totals: Floats
    """By series: the round count, and the total losses of the blend, the mean and the median."""
    absolute_errors: Floats
    """By series: the total absolute error of the blend, or NaN if it is unknown."""
    get_scorecard: Callable[[int], Scorecard]
    """Takes an index into `Result.series`."""


@dataclass(frozen=True, kw_only=True)
class History:
    """Evenly spaced rounds of one series."""

    series: Series
    rounds: list[str]
    """The labels. Dates are in ISO 8601."""
    outcomes: Floats
    levels: tuple[float, ...]
    """Empty for point predictions."""
    blends: Floats
    """By round and level. Point predictions have one column."""
    intervals: dict[int, Floats]
    """By percent: the low and high limit of the prediction interval in each round, or NaN."""
    experts: list[str]
    weights: Floats
    """By round and expert, averaged over levels. NaN marks a sleeping expert."""
    scorecards: dict[int, Scorecard]
    """From an index into `rounds` to the cumulative scores at about that round."""


class RoundReader(Protocol):
    """Gives the main rule's output by round. A call may replay the input again."""

    def get_blends(self) -> pl.DataFrame:
        """Return the blends, in the columns of `--out`."""

    def get_weights(self) -> pl.DataFrame:
        """Return the weights, in the columns of `--weights-out`."""

    def get_histories(self, series_indices: Sequence[int], max_round_count: int) -> list[History]:
        """Return at most `max_round_count` rounds of each series in `series_indices`."""


@dataclass(kw_only=True, repr=False)
class Result:
    """Arrays have one entry per series. For quantiles, a round's loss is its mean pinball loss."""

    name: str
    loss: str
    series: list[Series]
    runs: dict[str, RuleScores]
    """By rule or variant. Blends, weights and the verdict come from the first."""
    analysis: Analysis
    round_reader: RoundReader
    has_quantiles: bool
    has_intervals: bool = False
    """Whether the main rule's settings ask for prediction intervals."""
    rejected_outcome_count: int = 0
    """The outcomes that the main rule did not learn from. The losses include them."""
    excluded_prediction_count: int = 0
    rejections: RejectionLog
    notes: list[str]
    table: Table | None = None
    dropped: dict[str, float] = field(default_factory=dict)
    """By expert: the relative change in the main rule's loss without it."""
    day_late_losses: dict[str, Floats] = field(default_factory=dict)
    """By rule: total losses with every outcome a day late, if the table's timing is assumed."""
    counts: dict[str, int] = field(default_factory=dict)
    """The engine's counters."""

    def __post_init__(self) -> None:
        names = {name: _disambiguate_name(name, run) for name, run in self.runs.items()}
        self.runs = {names[name]: run for name, run in self.runs.items()}
        self.day_late_losses = {names[name]: losses for name, losses in self.day_late_losses.items()}

    @property
    def rules(self) -> list[str]:
        return list(self.runs)

    @property
    def main_rule(self) -> str:
        return next(iter(self.runs))

    @property
    def has_coverage(self) -> bool:
        return self.has_quantiles or self.has_intervals

    @cached_property
    def rounds(self) -> Ints:
        """The number of scored rounds."""
        return self.runs[self.main_rule].totals[:, ROUND_COUNT].astype(np.int64)

    @cached_property
    def losses(self) -> dict[str, Floats]:
        """Total losses, by rule and baseline."""
        totals = self.runs[self.main_rule].totals
        return {rule: run.totals[:, BLEND_LOSS] for rule, run in self.runs.items()} | {
            "mean": totals[:, MEAN_LOSS],
            "median": totals[:, MEDIAN_LOSS],
            "best_expert": self._best_expert_scores[1],
            "best_mix": self.analysis.mix_losses,
        }

    @property
    def best_experts(self) -> dict[int, str]:
        """From the index of a series to the name of its best expert."""
        return self._best_expert_scores[0]

    @cached_property
    def verdict(self) -> Verdict:
        """The comparison of the main rule with the plain mean."""
        is_scored = self.rounds > 0
        mean_losses = self.losses["mean"][is_scored]
        margins = statistics.Margins()
        if is_scored.any() and not np.isnan(self.analysis.mix_losses).any():
            margins = statistics.compute_margins(self.analysis.statistics, int(np.count_nonzero(mean_losses)))
        return build_verdict(self.losses[self.main_rule][is_scored], mean_losses, margins)

    def blends(self) -> pl.DataFrame:
        """Return the main rule's blends, in the columns of `--out`."""
        return self.round_reader.get_blends()

    def scorecard(self, series: int, rule: str | None = None) -> Scorecard:
        """Return the scores of `self.series[series]` under `rule`, by default the main rule."""
        return self.runs[rule or self.main_rule].get_scorecard(series)

    def mean_loss(self, name: str) -> float:
        """Return the loss per round of the rule or baseline `name`, over all series."""
        is_scored = self.rounds > 0
        return float(self.losses[name][is_scored].sum() / self.rounds.sum()) if is_scored.any() else math.nan

    def relative(self, name: str, baseline: str = "mean") -> float:
        """Return the geometric mean over series of the loss of `name` divided by that of `baseline`."""
        return compute_typical_ratio(self.losses[name], self.losses[baseline])

    def get_total_ratio(self, name: str, baseline: str = "mean") -> float:
        """Return the total loss of `name` divided by that of `baseline`."""
        return compute_total_ratio(self.losses[name], self.losses[baseline])

    def get_day_late_ratio(self, rule: str) -> float:
        """Return `relative(rule)` with every outcome a day late, or NaN if that was not replayed."""
        if rule not in self.day_late_losses:
            return math.nan
        return compute_typical_ratio(self.day_late_losses[rule], self.losses["mean"])

    def get_ratios(self, baseline: str = "mean") -> Floats:
        """Return the main rule's loss over that of `baseline`, by series. NaN if the latter is 0."""
        baseline_losses = self.losses[baseline]
        with np.errstate(over="ignore"):
            return self.losses[self.main_rule] / np.where(baseline_losses > 0, baseline_losses, np.nan)

    def rank_series(self) -> Ints:
        """Return the indices of the scored series, from the highest ratio to the mean to the lowest."""
        scored = np.flatnonzero(self.rounds)
        return scored[np.argsort(-self.get_ratios()[scored], kind="stable")]

    def get_wape(self, name: str) -> float:
        """Return the total absolute error of `name` divided by the sum of the absolute outcomes."""
        outcome_sum = self.analysis.errors[:, statistics.OUTCOME_SUM].sum()
        return float(self._get_absolute_errors(name).sum() / outcome_sum) if outcome_sum > 0 else math.nan

    def get_mase(self, name: str) -> float:
        """Return the mean absolute scaled error of `name`, over the series whose outcomes vary."""
        scales = self.analysis.errors[:, statistics.NAIVE_ERROR]
        has_scale = scales != 0
        with np.errstate(all="ignore"):
            scaled_errors = self._get_absolute_errors(name)[has_scale] / scales[has_scale]
            return float(scaled_errors.sum() / len(scaled_errors))

    def get_coverage(self, rule: str | None = None) -> dict[float, float]:
        """Return the fraction of outcomes inside each central interval, by its nominal coverage."""
        inside_counts: defaultdict[float, float] = defaultdict(float)
        round_counts: defaultdict[float, int] = defaultdict(int)
        for series in range(len(self.series)) if self.has_coverage else ():
            scorecard = self.scorecard(series, rule)
            for nominal, fraction in scorecard.coverage.items():
                inside_counts[nominal] += fraction * scorecard.rounds
                round_counts[nominal] += scorecard.rounds
        return {nominal: inside_counts[nominal] / round_counts[nominal] for nominal in sorted(round_counts)}

    def get_expert_scores(self) -> dict[str, dict[str, float]]:
        """Return `to_mean`, `mix_weight` and `change_if_dropped` by expert, best first."""
        scores: defaultdict[str, dict[str, float]] = defaultdict(dict)
        scored_count = int(np.count_nonzero(self.rounds))
        for (expert,), rows in self.analysis.experts.group_by("expert", maintain_order=True):
            series = rows["series"].to_numpy()
            losses = rows["loss"].to_numpy()
            scores[expert] = {
                "loss": float(losses.sum() / self.rounds[series].sum()),
                "total_to_mean": compute_total_ratio(losses, self.losses["mean"][series]),
                "to_mean": compute_typical_ratio(losses, self.losses["mean"][series]),
                "mix_weight": float(rows["mix_weight"].sum()) / scored_count,
            }
        for expert, change in self.dropped.items():
            scores[expert]["change_if_dropped"] = change
        return dict(sorted(scores.items(), key=lambda item: item[1].get("to_mean", math.inf)))

    def get_scores(self, name: str) -> dict[str, Any]:
        """Return the scores of the rule or baseline `name`, under their keys in `--json`."""
        scores: dict[str, Any] = {
            "loss": self.mean_loss(name),
            "total_to_mean": self.get_total_ratio(name),
            "to_mean": self.relative(name),
            "wape": self.get_wape(name),
            "mase": self.get_mase(name),
        }
        if self.has_quantiles:
            scores["weighted_interval_score"] = 2 * scores["loss"]
        if self.has_coverage and name in self.runs:
            scores["coverage"] = {str(nominal): value for nominal, value in self.get_coverage(name).items()}
        if name in self.day_late_losses:
            scores["to_mean_a_day_late"] = self.get_day_late_ratio(name)
        return scores

    def to_json(self) -> dict[str, Any]:
        """Return all that `--json` prints. An unknown number is NaN, which is written as null."""
        return {
            "version": JSON_VERSION,
            "source": self.name,
            "loss": self.loss,
            "rules": self.rules,
            "rounds": int(self.rounds.sum()),
            "verdict": self.verdict.to_json(),
            "scores": {name: self.get_scores(name) for name in self.losses},
            "experts": self.get_expert_scores(),
            "streams": [self._get_series_json(index) for index in range(len(self.series))],
            "table": self.table and vars(self.table.roles),
            "timing": self.table and self.table.timing,
            "notes": self.notes,
            "counts": self.counts,
            "rejections": self.rejections.to_json(),
        }

    @cached_property
    def _best_expert_scores(self) -> tuple[dict[int, str], Floats]:
        is_best = pl.col("loss") == pl.col("loss").min().over("series")
        best = self.analysis.experts.filter(is_best).unique("series", keep="first")
        names = dict(zip(best["series"], best["expert"], strict=True))
        losses = np.where(self.rounds > 0, np.nan, 0.0)
        losses[best["series"].to_numpy()] = best["loss"].to_numpy()
        for series in np.flatnonzero(np.isnan(losses)).tolist():  # its rounds were not buffered
            scorecard = self.scorecard(series)
            losses[series] = scorecard.best_expert_loss
            if scorecard.expert_regret:
                names[series] = max(scorecard.expert_regret, key=scorecard.expert_regret.__getitem__)
        return names, losses

    def _get_absolute_errors(self, name: str) -> Floats:
        if name in self.runs:
            return self.runs[name].absolute_errors
        column = {"mean": statistics.MEAN_ERROR, "median": statistics.MEDIAN_ERROR}.get(name)
        return np.full(len(self.series), np.nan) if column is None else self.analysis.errors[:, column]

    def _get_series_json(self, index: int) -> dict[str, Any]:
        stream, horizon = self.series[index]
        round_count = int(self.rounds[index])
        scorecard = self.scorecard(index)
        divisor = round_count or math.nan
        return {
            "stream": stream,
            **({} if horizon is None else {"horizon": horizon}),
            "rounds": round_count,
            "loss": {name: float(losses[index]) / divisor for name, losses in self.losses.items()},
            "best_expert": self.best_experts.get(index),
            "regret": scorecard.accepted.regret,
            "regret_bound": None if scorecard.regret_bound is None else float(scorecard.regret_bound),
            "rejected_outcomes": scorecard.rejected_outcomes,
            "excluded_predictions": scorecard.excluded_predictions,
            "offset": scorecard.offset,
        }


def _disambiguate_name(name: str, run: RuleScores) -> str:
    """Rename a rule that has a baseline's name but other losses, such as `mean` with a `prior`."""
    if name not in BASELINES:
        return name
    column = {"mean": MEAN_LOSS, "median": MEDIAN_LOSS}.get(name)
    blend_losses = run.totals[:, BLEND_LOSS]
    if column and np.allclose(blend_losses, run.totals[:, column], rtol=TIE_TOLERANCE, atol=0):
        return name
    return f"{name} (rule)"
