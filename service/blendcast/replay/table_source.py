"""A table as a source of events for the engine."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from blendcast.engine import Engine, EventBatch, OutputBatch, Rejection, Reset
from blendcast.learning.jit import Ints
from blendcast.replay.sources import BufferLimits
from blendcast.tables.events import EventColumns, iterate_event_columns
from blendcast.tables.ordering import Mask
from blendcast.tables.table import Table

CHUNK_VALUE_COUNT = 100_000  # the engine's input and output for a chunk should fit the CPU's cache
PART_VALUE_COUNT = 2_000_000


@dataclass(frozen=True, kw_only=True)
class TableSource:
    """The events of `table`. The engine's tag of a round is its index in `table.forecasts`."""

    table: Table
    stream_range: range
    end_timestamp_ms: int
    """The time of the last event of all streams, or 0 if no time passes."""
    reset_streams: Sequence[str] = ()
    """Streams to reset before the first event."""
    is_history_round: Mask | None = None
    """By entry of `table.rounds`."""
    excluded_expert: str | None = None
    chunk_value_count: int

    @classmethod
    def from_table(cls, table: Table, *, has_clock: bool = True) -> Self:
        """Return the source of all streams of `table`. Without `has_clock`, no time passes."""
        end_us = 0
        if has_clock and table.has_timestamps:
            end_us = int(
                max(table.predictions.issued.max(initial=0), table.outcomes.available.max(initial=0))
            )
        return cls(
            table=table,
            stream_range=range(len(table.stream_names)),
            end_timestamp_ms=end_us // 1000,
            chunk_value_count=CHUNK_VALUE_COUNT,
        )

    @property
    def buffer_limits(self) -> BufferLimits:
        return BufferLimits(value_count=len(self.table.values.values), blend_count=sys.maxsize)

    def iterate_chunks(self) -> Iterator[TableChunk]:
        columns = iterate_event_columns(
            self.table, streams=self.stream_range, chunk_size=self.chunk_value_count
        )
        total_count = max(self._count_events(), 1)
        event_count = 0
        for chunk in columns:
            is_first = not event_count
            event_count += len(chunk)
            yield TableChunk(
                source=self,
                batch=self._build_batch(chunk),
                source_rows=chunk.source_rows,
                is_first=is_first,
                progress=event_count / total_count,
            )

    def create_round_indexer(self) -> _TableRoundIndexer:
        return _TableRoundIndexer(self.table)

    def split_streams(self) -> list[Self]:
        value_starts = self._count_values_before_streams()
        part_numbers = value_starts[:-1] // PART_VALUE_COUNT
        bounds = [*np.unique(part_numbers, return_index=True)[1].tolist(), len(part_numbers)]
        return [replace(self, stream_range=range(start, stop)) for start, stop in pairwise(bounds)]

    def select_streams(self, chunk_round_counts: Mapping[str, int]) -> list[Self]:
        value_counts = np.diff(self._count_values_before_streams())
        round_counts = np.bincount(self.table.rounds.stream_indices, minlength=len(value_counts))
        sources = []
        for index, name in enumerate(self.table.stream_names):
            if name in chunk_round_counts:
                values_per_round = value_counts[index] // max(round_counts[index], 1) + 1
                chunk_value_count = min(int(values_per_round * chunk_round_counts[name]), CHUNK_VALUE_COUNT)
                sources.append(
                    replace(self, stream_range=range(index, index + 1), chunk_value_count=chunk_value_count)
                )
        return sources

    def exclude_expert(self, expert: str) -> Self:
        return replace(self, excluded_expert=expert)

    def _count_events(self) -> int:
        prediction_starts, outcome_starts = self._find_stream_starts(
            np.array([self.stream_range.start, self.stream_range.stop])
        )
        return int(np.diff(prediction_starts + outcome_starts)[0])

    def _count_values_before_streams(self) -> Ints:
        """Return the number of predicted values before each stream, followed by their total."""
        prediction_starts, _ = self._find_stream_starts(np.arange(len(self.table.stream_names) + 1))
        value_counts = self.table.predictions.value_counts
        return np.cumulative_sum(value_counts, dtype=np.int64, include_initial=True)[prediction_starts]

    def _find_stream_starts(self, stream_indices: Ints) -> tuple[Ints, Ints]:
        """Return where each of `stream_indices` starts in `table.predictions` and `table.outcomes`."""

        def search(column: NDArray[Any], values: NDArray[Any]) -> Ints:
            return np.searchsorted(column, values.astype(column.dtype))  # another dtype would copy `column`

        table = self.table
        series_starts = search(table.series_stream_indices, stream_indices)
        forecast_starts = search(table.forecasts.series_indices, series_starts)
        round_starts = search(table.rounds.stream_indices, stream_indices)
        return search(table.predictions.forecast_indices, forecast_starts), search(
            table.outcomes.round_indices, round_starts
        )

    def _build_batch(self, chunk: EventColumns) -> EventBatch:
        table = self.table
        if self.excluded_expert in table.expert_names:
            chunk = _remove_expert(chunk, table.expert_names.index(self.excluded_expert))
        # Without a clock, `settle` would hold an outcome forever. A history outcome is learned at once.
        timestamps_ms = chunk.timestamps_ms if self.end_timestamp_ms else np.zeros(len(chunk), np.int64)
        is_history = chunk.is_outcome & (timestamps_ms <= 0)
        if self.is_history_round is not None:
            is_history |= self.is_history_round[chunk.round_indices]
        label_indices, label_positions = np.unique(chunk.label_indices, return_inverse=True)
        return EventBatch(
            stream_names=table.stream_names,
            round_labels=table.round_labels.labels.gather(label_indices).to_list(),
            horizons=table.horizons,
            expert_names=table.expert_names,
            is_outcome=chunk.is_outcome,
            stream_indices=chunk.stream_indices,
            label_indices=label_positions,
            horizon_indices=chunk.horizon_indices,
            timestamps_ms=timestamps_ms,
            is_history=is_history,
            tags=chunk.forecast_indices,
            value_offsets=chunk.value_offsets,
            expert_indices=chunk.expert_indices,
            levels=chunk.levels,
            values=chunk.values,
        )


@dataclass(frozen=True, kw_only=True)
class TableChunk:
    source: TableSource
    batch: EventBatch
    source_rows: NDArray[Any]
    is_first: bool
    progress: float

    def feed_engine(self, engine: Engine) -> list[Rejection]:
        if self.is_first and self.source.reset_streams:
            engine.process_events([Reset(stream=name) for name in self.source.reset_streams])
        rejections = engine.process_columns(self.batch)
        if self.progress == 1 and self.source.end_timestamp_ms > engine.clock:
            engine.process_events(
                [], self.source.end_timestamp_ms
            )  # other streams' events move the clock too
        return rejections

    def locate_rejection(self, rejection: Rejection) -> str:
        return self.source.table.source.locate_row(self.source_rows[rejection.index])


@dataclass(frozen=True)
class _TableRoundIndexer:
    table: Table

    @property
    def round_count(self) -> int:
        return len(self.table.round_labels.keys)

    def get_indices(self, output: OutputBatch, rows: NDArray[Any]) -> Ints:
        tags = rows["tag"]
        has_tag = tags >= 0  # a round from a loaded state has none
        indices = np.full(len(tags), -1)
        indices[has_tag] = self.table.rounds.label_indices[self.table.forecasts.round_indices[tags[has_tag]]]
        return indices

    def get_label(self, index: int) -> str:
        return str(self.table.round_labels.labels[index])


def _remove_expert(chunk: EventColumns, expert_index: int) -> EventColumns:
    """Return `chunk` without the values of `expert_index`. The engine rejects a prediction left empty."""
    is_kept = chunk.expert_indices != expert_index
    return replace(
        chunk,
        value_offsets=np.cumulative_sum(is_kept, dtype=np.int64, include_initial=True)[chunk.value_offsets],
        expert_indices=chunk.expert_indices[is_kept],
        levels=chunk.levels[is_kept],
        values=chunk.values[is_kept],
    )
