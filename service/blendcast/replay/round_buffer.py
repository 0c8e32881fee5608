"""Keeps the rounds that an engine learned, for the scores that need all of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from blendcast.engine import OutputBatch
from blendcast.learning.jit import Floats, Ints, compile_entry_point
from blendcast.learning.losses import LOSS_CODES, PINBALL
from blendcast.replay.numbering import NameNumbering, SeriesNumbering
from blendcast.replay.scored_rounds import ScoredRounds
from blendcast.replay.series_scores import ROUND_COUNT, SeriesScores
from blendcast.replay.sources import EventSource

type _Int32s = NDArray[np.int32]

_NO_COLUMN = -1


class _Rows(NamedTuple):
    """One entry for each level of each learned round, in the order of learning."""

    series_codes: Ints
    starts_round: NDArray[np.bool_]
    levels: Floats
    outcomes: Floats
    blends: Floats
    time_indices: Ints
    value_ends: Ints


class BufferedRounds(NamedTuple):
    """The content of a `RoundBuffer`, for the series of a `SeriesScores`."""

    absolute_errors: Floats
    """By series: the blend's total absolute error, or NaN unless all its scored rounds were kept."""
    batches: Iterator[ScoredRounds]
    """The rounds of those series, if the buffer keeps predictions."""


class RoundBuffer:
    """Collects learned rounds. It discards all of them once they exceed the limits of `source`."""

    def __init__(self, source: EventSource, *, keeps_predictions: bool) -> None:
        self.is_full = False
        self.experts = NameNumbering()
        self._indexer = source.create_round_indexer()
        self._series = SeriesNumbering()
        self._chunks: list[_Rows] = []
        self._value_count = 0
        self._blend_count = 0
        self._limits = source.buffer_limits
        self._keeps_predictions = keeps_predictions
        # The pages of these arrays take no memory until they are written.
        self._predictions = np.empty(self._limits.value_count * keeps_predictions)
        self._expert_numbers = np.empty(self._limits.value_count * keeps_predictions, np.int32)

    def add_output(self, output: OutputBatch) -> None:
        """Keep the learned rounds of `output`."""
        rows = output.learned_rows
        start = self._value_count
        self._value_count += len(output.learned_predictions)
        self._blend_count += len(rows)
        if self._value_count > self._limits.value_count or self._blend_count > self._limits.blend_count:
            self.is_full = True
            self._chunks.clear()
        if self.is_full or not len(rows):
            return
        if self._keeps_predictions:
            self._predictions[start : self._value_count] = output.learned_predictions
            expert_numbers = self.experts.number_column(output.learned_experts, output.expert_names)
            self._expert_numbers[start : self._value_count] = expert_numbers
        self._chunks.append(
            _Rows(
                series_codes=self._series.encode_rows(output, rows),
                starts_round=rows["starts_round"].copy(),
                levels=rows["level"].copy(),
                outcomes=rows["outcome"].copy(),
                blends=rows["blend"].copy(),
                time_indices=self._indexer.get_indices(output, rows).clip(0),
                value_ends=start + rows["value_end"],
            )
        )

    def take_rounds(self, scores: SeriesScores) -> BufferedRounds:
        """Empty the buffer. A series whose round count differs from that in `scores` is left out."""
        round_counts = scores.totals[:, ROUND_COUNT]
        series_count = len(round_counts)
        if not (self._chunks and series_count):
            return BufferedRounds(np.where(round_counts > 0, np.nan, 0.0), iter(()))
        rows = _Rows(*map(np.concatenate, zip(*self._chunks, strict=True)))
        self._chunks.clear()
        codes = np.array(list(map(self._series.get_code, scores.series)))
        row_series = _find_codes(rows.series_codes, codes)
        is_complete = np.bincount(row_series, rows.starts_round, series_count + 1)[:-1] == round_counts
        is_central = (rows.levels == 0) | (rows.levels == 0.5)
        with np.errstate(over="ignore"):
            errors = np.where(is_central, np.abs(rows.blends - rows.outcomes), 0)
        absolute_errors = np.where(
            is_complete, np.bincount(row_series, errors, series_count + 1)[:-1], np.nan
        )
        is_selected = is_complete & (round_counts > 0) & self._keeps_predictions
        return BufferedRounds(absolute_errors, self._build_batches(rows, row_series, is_selected, scores))

    def _build_batches(
        self,
        rows: _Rows,
        row_series: Ints,
        is_selected: NDArray[np.bool_],
        scores: SeriesScores,
    ) -> Iterator[ScoredRounds]:
        if not is_selected.any():
            return
        series_count = len(is_selected)
        # For integers of up to 16 bits, numpy's stable sort is a radix sort.
        row_order = np.argsort(row_series.astype(np.min_scalar_type(series_count)), kind="stable")
        row_counts = np.bincount(row_series, minlength=series_count)[:series_count]
        row_starts = np.cumulative_sum(row_counts, include_initial=True)
        value_starts = np.append(0, rows.value_ends)
        columns = _Columns(
            expert_starts=np.zeros(series_count + 1, np.int64),
            experts=np.empty(self._value_count, np.int32),
            by_expert=np.full(len(self.experts.names), _NO_COLUMN, np.int32),
        )
        _assign_columns(row_order, row_starts, value_starts, self._expert_numbers, columns)

        is_quantile = np.bincount(row_series, rows.levels, series_count)[:series_count] > 0
        level_counts = np.where(is_quantile, np.maximum(scores.level_counts, 1), 0)
        point_losses = np.array([LOSS_CODES[name] for name in scores.get_policy_values("loss")])
        losses = np.where(is_quantile, PINBALL, point_losses)
        point_levels = scores.get_policy_values("quantile")
        widths = np.diff(columns.expert_starts)
        for loss, width in sorted(
            set(zip(losses[is_selected].tolist(), widths[is_selected].tolist(), strict=True))
        ):
            is_member = is_selected & (losses == loss) & (widths == width)
            members = np.flatnonzero(is_member)
            member_rows = row_order[: row_starts[-1]][np.repeat(is_member, row_counts)]
            values = np.empty((len(member_rows), width))
            _fill_matrix(member_rows, value_starts, self._expert_numbers, self._predictions, values)
            levels = rows.levels[member_rows]
            yield ScoredRounds(
                loss=loss,
                time_count=max(self._indexer.round_count, 1),
                series_indices=members,
                row_starts=np.cumulative_sum(row_counts[members], include_initial=True),
                level_counts=level_counts[members],
                expert_indices=columns.experts[columns.expert_starts[members, None] + np.arange(width)],
                values=values,
                outcomes=rows.outcomes[member_rows],
                blends=rows.blends[member_rows],
                levels=np.where(levels > 0, levels, np.repeat(point_levels[members], row_counts[members])),
                time_indices=rows.time_indices[member_rows],
            )


def _find_codes(codes: Ints, known_codes: Ints) -> Ints:
    """Return the index of each of `codes` in `known_codes`, or their count for one that is absent."""
    order = np.argsort(known_codes)
    indices = order[np.searchsorted(known_codes[order], codes).clip(max=len(order) - 1)]
    return np.where(known_codes[indices] == codes, indices, len(order))


class _Columns(NamedTuple):
    """Each series has a column for each of its own experts."""

    expert_starts: Ints
    """Each series' first index in `experts`, followed by the total."""
    experts: _Int32s
    by_expert: _Int32s
    """Scratch space: each expert's column in the current series."""


@compile_entry_point
def _assign_columns(
    row_order: Ints, row_starts: Ints, value_starts: Ints, experts: _Int32s, columns: _Columns
) -> None:
    """Replace each of `experts` by its column in its series, and fill `columns`."""
    for series in range(len(row_starts) - 1):
        start = columns.expert_starts[series]
        width = 0
        for position in range(row_starts[series], row_starts[series + 1]):
            row = row_order[position]
            for index in range(value_starts[row], value_starts[row + 1]):
                expert = experts[index]
                if columns.by_expert[expert] == _NO_COLUMN:
                    columns.by_expert[expert] = width
                    columns.experts[start + width] = expert
                    width += 1
                experts[index] = columns.by_expert[expert]
        for column in range(width):
            columns.by_expert[columns.experts[start + column]] = _NO_COLUMN
        columns.expert_starts[series + 1] = start + width


@compile_entry_point
def _fill_matrix(
    rows: Ints, value_starts: Ints, columns: _Int32s, predictions: Floats, matrix: Floats
) -> None:
    for position in range(len(rows)):
        for column in range(matrix.shape[1]):
            matrix[position, column] = np.nan
        for index in range(value_starts[rows[position]], value_starts[rows[position] + 1]):
            matrix[position, columns[index]] = predictions[index]
