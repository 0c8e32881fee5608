"""The scores that engines hold for their series."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from blendcast.engine import Engine, SeriesBatch
from blendcast.learning.jit import Floats, Ints
from blendcast.learning.scores import Scorecard
from blendcast.tables.table import Series

# Columns of `SeriesScores.totals`.
ROUND_COUNT, BLEND_LOSS, MEAN_LOSS, MEDIAN_LOSS, TOTAL_COLUMN_COUNT = range(5)


class SeriesScores:
    """A copy of the scores of the series in `batches`, which have models. `series` lists them.

    `level_counts` has each series' number of quantile levels, or 0 if its batch is of point predictions.
    """

    def __init__(self, batches: list[SeriesBatch], level_counts: Ints) -> None:
        self.batches = batches
        self.level_counts = level_counts
        self.series = [
            series
            for batch in self.batches
            for series in map(Series, batch.stream_names, batch.horizons, strict=True)
        ]
        self._batch_sizes = [len(batch.stream_names) for batch in self.batches]
        self._batch_starts = np.cumsum([0, *self._batch_sizes])
        tables = (batch.scores for batch in batches if batch.scores)
        totals = [np.column_stack([table.round_counts, table.losses]) for table in tables]
        self.totals: Floats = np.concatenate([np.empty((0, TOTAL_COLUMN_COUNT)), *totals])

    @classmethod
    def read(cls, engine: Engine) -> Self:
        """Return the scores of all series of `engine`."""
        batches = [batch for batch in engine.iterate_series() if batch.scores]
        level_counts = np.array([_count_levels(engine, batch) for batch in batches], np.int64)
        return cls(batches, level_counts.repeat([len(batch.stream_names) for batch in batches]))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the scores of all `parts`, of which there is at least one."""
        if len(parts) == 1:
            return parts[0]
        batches = [batch for part in parts for batch in part.batches]
        return cls(batches, np.concatenate([part.level_counts for part in parts]))

    def get_scorecard(self, index: int) -> Scorecard:
        """Return the scores of `series[index]`."""
        batch_index = int(np.searchsorted(self._batch_starts, index, side="right")) - 1
        batch = self.batches[batch_index]
        position = index - int(self._batch_starts[batch_index])
        assert batch.scores
        return batch.scores.get_scorecard(position, batch.get_expert_names(position))

    def list_expert_names(self) -> list[str]:
        """Return the distinct experts of all series."""
        names = (
            batch.expert_names[symbol] for batch in self.batches for symbol in np.unique(batch.expert_symbols)
        )
        return list(dict.fromkeys(names))

    def get_policy_values(self, name: str) -> np.ndarray:
        """Return the setting `name` of each series."""
        return np.repeat([getattr(batch.policy, name) for batch in self.batches], self._batch_sizes)


def _count_levels(engine: Engine, batch: SeriesBatch) -> int:
    stream = engine.describe_stream(batch.stream_names[0])
    assert stream
    levels = next(series.levels for series in stream.series if series.horizon == batch.horizons[0])
    return sum(level > 0 for level in levels)
