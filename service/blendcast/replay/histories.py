"""The `History` of a few series, from another pass over their streams."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from blendcast.engine import Engine, OutputBatch
from blendcast.learning.jit import Ints
from blendcast.learning.scores import Scorecard
from blendcast.replay.numbering import SeriesNumbering
from blendcast.replay.passes import iterate_outputs
from blendcast.replay.result import History
from blendcast.replay.sources import EventSource, RoundIndexer
from blendcast.tables.table import Series

_MAX_SCORECARD_COUNT = 64


class _SampledBlend(NamedTuple):
    values: dict[float, float]
    """By level."""
    weights: dict[str, float]
    """By expert, averaged over the levels."""
    intervals: dict[int, tuple[float, float]]
    """By percent."""


def read_histories(
    source: EventSource,
    create_engine: Callable[[], Engine],
    round_counts: Mapping[Series, int],
    max_round_count: int,
) -> list[History]:
    """Return about `max_round_count` rounds of each series. `round_counts` counts their scored rounds."""
    samplers = {series: _Sampler(series, count, max_round_count) for series, count in round_counts.items()}
    chunk_round_counts = {
        series.stream: math.ceil(max(count, 1) / _MAX_SCORECARD_COUNT)
        for series, count in round_counts.items()
    }
    for part in source.select_streams(chunk_round_counts):
        engine = create_engine()
        engine.collect_learned_values(True)
        indexer = part.create_round_indexer()
        numbering = SeriesNumbering()
        samplers_by_code = {numbering.get_code(series): sampler for series, sampler in samplers.items()}
        for output in iterate_outputs(part, engine):
            blend_codes = numbering.encode_rows(output, output.blends)
            blend_rounds = indexer.get_indices(output, output.blends)
            for code in samplers_by_code.keys() & np.unique(blend_codes).tolist():
                rows = np.flatnonzero((blend_codes == code) & (blend_rounds >= 0))
                samplers_by_code[code].add_blends(output, rows, blend_rounds[rows], indexer)
            learned = output.learned_rows
            learned_codes = numbering.encode_rows(output, learned)
            learned_rounds = indexer.get_indices(output, learned)
            for code in samplers_by_code.keys() & np.unique(learned_codes).tolist():
                is_own = learned_codes == code
                samplers_by_code[code].add_outcomes(
                    learned_rounds[is_own], learned["outcome"][is_own], engine
                )
    return [sampler.build_history() for sampler in samplers.values()]


class _Sampler:
    """Keeps evenly spaced rounds of `series`: `max_round_count` of its first `round_count`, and so on."""

    def __init__(self, series: Series, round_count: int, max_round_count: int) -> None:
        self._series = series
        self._stride = max((round_count - 1) / max(max_round_count - 1, 1), 1.0)
        self._seen_count = 0
        self._labels: list[str] = []
        self._blends: dict[int, _SampledBlend] = {}  # by round index
        self._outcomes: dict[int, float] = {}
        self._scorecards: dict[int, Scorecard] = {}

    def add_blends(self, output: OutputBatch, rows: Ints, round_indices: Ints, indexer: RoundIndexer) -> None:
        is_first = output.blends["revision"][rows] == 0
        ordinals = self._seen_count + np.cumsum(is_first) - 1
        self._seen_count += int(is_first.sum())
        is_sampled = is_first & (np.round(np.round(ordinals / self._stride) * self._stride) == ordinals)
        for position in np.flatnonzero(is_sampled | ~is_first).tolist():
            round_index = int(round_indices[position])
            if round_index not in self._blends:
                if not is_first[position]:
                    continue
                self._labels.append(indexer.get_label(round_index))
            self._blends[round_index] = _read_blend(output, int(rows[position]))

    def add_outcomes(self, round_indices: Ints, outcomes: np.ndarray, engine: Engine) -> None:
        is_sampled = np.isin(round_indices, list(self._blends))
        self._outcomes.update(
            zip(round_indices[is_sampled].tolist(), outcomes[is_sampled].tolist(), strict=True)
        )
        if self._blends and (scorecard := engine.get_scorecard(*self._series)):
            self._scorecards[len(self._blends) - 1] = scorecard

    def build_history(self) -> History:
        blends = self._blends.values()
        levels = sorted({level for blend in blends for level in blend.values}) or [0.0]
        experts = list(dict.fromkeys(expert for blend in blends for expert in blend.weights))
        values = [[blend.values.get(level, np.nan) for level in levels] for blend in blends]
        weights = [[blend.weights.get(expert, np.nan) for expert in experts] for blend in blends]
        percents = sorted({percent for blend in blends for percent in blend.intervals})
        return History(
            series=self._series,
            rounds=self._labels,
            outcomes=np.array([self._outcomes.get(index, np.nan) for index in self._blends]),
            levels=tuple(filter(None, levels)),
            blends=np.reshape(values, (len(blends), len(levels))),
            intervals={
                percent: np.array([blend.intervals.get(percent, (np.nan, np.nan)) for blend in blends])
                for percent in percents
            },
            experts=experts,
            weights=np.reshape(weights, (len(blends), len(experts))),
            scorecards=self._scorecards,
        )


def _read_blend(output: OutputBatch, row: int) -> _SampledBlend:
    level_start = output.blends["level_end"][row - 1] if row else 0
    levels = output.levels[level_start : output.blends["level_end"][row]]
    weight_rows = slice(
        output.levels["weight_end"][level_start - 1] if level_start else 0, levels["weight_end"][-1]
    )
    weights: dict[str, float] = {}
    for symbol, weight in zip(
        output.weight_experts[weight_rows].tolist(), output.weights[weight_rows].tolist(), strict=True
    ):
        expert = output.expert_names[symbol]
        weights[expert] = weights.get(expert, 0.0) + weight / len(levels)
    interval_start = output.blends["interval_end"][row - 1] if row else 0
    intervals = output.intervals[interval_start : output.blends["interval_end"][row]].tolist()
    return _SampledBlend(
        values=dict(zip(levels["level"].tolist(), levels["value"].tolist(), strict=True)),
        weights=weights,
        intervals={percent: (low, high) for percent, low, high in intervals},
    )
