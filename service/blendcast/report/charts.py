"""Selects the series to chart, and computes the data of their charts."""

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from blendcast.learning.jit import Floats
from blendcast.replay.formatting import format_series
from blendcast.replay.result import History, Result
from blendcast.util.patterns import NameFilter

MAX_CHART_COUNT = 24
MAX_CHART_ROUND_COUNT = 500
_MAX_EXPERT_COUNT = 9  # the size of the color palette
_PREFERRED_COVERAGES = (0.95, 0.8, 0.5)
_MAX_LABEL_LENGTH = 40
_MAX_GAP_RATIO = 8  # of the longest gap between rounds to the median gap
_VALUE_DIGITS = 8


def select_series(result: Result, patterns: Sequence[str]) -> list[int]:
    """Return the indices of the series to chart, worst first, among the streams that match `patterns`.

    Past MAX_CHART_COUNT, a third are the worst, and the others are evenly spaced over the remaining ranks.
    """
    stream_filter = NameFilter(patterns)
    ranking = [
        index for index in result.rank_series().tolist() if stream_filter.matches(result.series[index].stream)
    ]
    if len(ranking) <= MAX_CHART_COUNT:
        return ranking
    worst_count = MAX_CHART_COUNT // 3
    ranks = np.linspace(worst_count, len(ranking) - 1, MAX_CHART_COUNT - worst_count).round().astype(int)
    return [ranking[rank] for rank in (*range(worst_count), *ranks)]


def build_chart(result: Result, index: int, history: History) -> dict[str, Any]:
    """Return the data that page.js draws for `result.series[index]`, whose rounds are in `history`."""
    scorecards = list(history.scorecards.values())
    final_scorecard = result.scorecard(index)
    best_expert = result.best_experts.get(index, "")
    excess_losses = compute_excess_losses(history, best_expert)
    return {
        "name": format_series(history.series),
        "ratio": result.get_ratios()[index].item(),
        "roundCount": int(result.rounds[index]),
        "axis": build_axis(history.rounds),
        "outcomes": _round_significant(history.outcomes, _VALUE_DIGITS),
        **_build_blend_bands(history),
        "weights": build_weight_curves(history),
        "scoredIndices": list(history.scorecards),
        "excessLosses": {name: _round_significant(losses) for name, losses in excess_losses.items()},
        "finalExcessLosses": {
            name: float(result.losses[name][index] - result.losses["mean"][index])
            for name in (*result.rules[1:], "best_mix")
        },
        "bestExpert": best_expert,
        "bestExpertSleeps": final_scorecard.expert_rounds.get(best_expert, 0) < final_scorecard.rounds,
        "regret": _round_significant(scorecard.accepted.regret for scorecard in scorecards),
        "bound": _round_significant(
            math.nan if scorecard.regret_bound is None else scorecard.regret_bound for scorecard in scorecards
        ),
        "rejectedCount": final_scorecard.rejected_outcomes,
        "coverage": sorted(final_scorecard.coverage.items()),
    }


def compute_excess_losses(history: History, expert: str) -> dict[str, list[float]]:
    """Return the cumulative losses of the blend, the median and `expert`, each minus the mean's."""
    scorecards = history.scorecards.values()
    return {
        "blend": [scores.blend_loss - scores.mean_loss for scores in scorecards],
        "median": [scores.median_loss - scores.mean_loss for scores in scorecards],
        "expert": [
            scores.blend_loss - scores.expert_regret.get(expert, 0) - scores.mean_loss
            for scores in scorecards
        ],
    }


def build_axis(labels: list[str]) -> dict[str, Any]:
    """Return a Plotly axis type with the values for `labels`.

    The axis is numeric or temporal if the labels increase with no long gap, and otherwise categorical,
    because a line across a long gap, such as a flu hub's summer, would suggest rounds that do not exist.
    """
    for axis_type, parse in (("linear", int), ("date", _parse_timestamp_ms)):
        try:
            positions = np.array(list(map(parse, labels)), np.float64)
        except ValueError:
            continue
        gaps = np.diff(positions)
        if len(gaps) and gaps.min() > 0 and gaps.max() <= _MAX_GAP_RATIO * np.median(gaps):
            return {"type": axis_type, "values": positions.tolist()}
    return {"type": "category", "values": [label[:_MAX_LABEL_LENGTH] for label in labels]}


def _parse_timestamp_ms(label: str) -> int:
    time = datetime.fromisoformat(label)
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)


def _build_blend_bands(history: History) -> dict[str, Any]:
    """Return the blend or its middle level, and the central intervals nearest to the preferred ones."""
    levels = history.levels or (0.5,)
    columns = {
        level: _round_significant(column, _VALUE_DIGITS)
        for level, column in zip(levels, history.blends.T, strict=True)
    }
    intervals = {
        round(1 - 2 * level, 9): (columns[level], columns[round(1 - level, 9)])
        for level in levels
        if level < 0.5 and round(1 - level, 9) in columns
    }
    for percent, limits in history.intervals.items():
        low, high = (_round_significant(column, _VALUE_DIGITS) for column in limits.T)
        intervals[percent / 100] = (low, high)
    coverages = {
        min(intervals, key=lambda coverage: abs(coverage - preferred))
        for preferred in (_PREFERRED_COVERAGES if intervals else ())
    }
    middle_level = min(levels, key=lambda level: abs(level - 0.5))
    return {
        "blend": columns[middle_level],
        "level": middle_level if history.levels else None,
        "bands": [[coverage, *intervals[coverage]] for coverage in sorted(coverages, reverse=True)],
    }


def build_weight_curves(history: History) -> dict[str, Any]:
    """Return the weights of the experts with the largest weights, and the sum of the others' weights."""
    weights = np.nan_to_num(history.weights)
    ranking = np.argsort(-np.abs(weights).sum(axis=0), kind="stable")
    shown = sorted(ranking[:_MAX_EXPERT_COUNT])
    others = ranking[_MAX_EXPERT_COUNT:]
    return {
        "experts": [[history.experts[index], weights[:, index].round(3).tolist()] for index in shown],
        "others": [len(others), weights[:, others].sum(axis=1).round(3).tolist()] if len(others) else None,
        "areNonNegative": bool((weights >= 0).all()),
    }


def _round_significant(numbers: Floats | Iterable[float], digit_count: int = 5) -> list[float]:
    return [float(f"{number:.{digit_count}g}") for number in numbers]
