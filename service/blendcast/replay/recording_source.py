"""A recording as a source of events for the engine."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from blendcast.engine import (
    Engine,
    Event,
    Outcome,
    OutputBatch,
    Prediction,
    Reason,
    Rejection,
    decode_records,
)
from blendcast.errors import BlendcastError
from blendcast.learning.jit import Ints
from blendcast.recording.reader import LineChunk, read_records
from blendcast.replay.numbering import NameNumbering
from blendcast.replay.sources import BufferLimits

BUFFER_LIMITS = BufferLimits(value_count=4_000_000, blend_count=1_000_000)
"""Beyond this no rounds are kept, so that a recording of any length replays in bounded memory."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_END_TIMESTAMP_MS = 253_402_300_800_000  # the year 10000
_INVALID_TIMESTAMP = -1


@dataclass(frozen=True, kw_only=True)
class RecordingChunk:
    """The `index` of its rejections is a line number."""

    path: Path
    events: Sequence[Event]
    timestamps_ms: Ints
    line_numbers: Sequence[int]
    decoding_rejections: Sequence[Rejection] = ()
    end_timestamp_ms: int = 0
    """The clock after events that were filtered out."""
    progress: float

    def feed_engine(self, engine: Engine) -> list[Rejection]:
        rejections = [
            msgspec.structs.replace(rejection, index=self.line_numbers[rejection.index])
            for rejection in engine.process_events(self.events, self.timestamps_ms)
        ]
        if self.end_timestamp_ms > engine.clock:
            engine.process_events([], self.end_timestamp_ms)
        return sorted([*self.decoding_rejections, *rejections], key=attrgetter("index"))

    def locate_rejection(self, rejection: Rejection) -> str:
        return f"{self.path}, line {rejection.index}"

    def select_events(self, indices: list[int]) -> Self:
        """Return a chunk with the events at `indices`."""
        return replace(
            self,
            events=[self.events[index] for index in indices],
            timestamps_ms=self.timestamps_ms[indices],
            line_numbers=[self.line_numbers[index] for index in indices],
        )


@dataclass(frozen=True)
class RecordingSource:
    """The events in the JSON Lines file at `path`, each at its `time`."""

    path: Path
    chunk_round_counts: Mapping[str, int] | None = None
    excluded_expert: str | None = None

    @property
    def buffer_limits(self) -> BufferLimits:
        return BUFFER_LIMITS

    def iterate_chunks(self) -> Iterator[RecordingChunk]:
        chunks = (decode_chunk(self.path, lines) for lines in read_records(self.path))
        if (expert := self.excluded_expert) is not None:
            chunks = (
                replace(chunk, events=[_put_to_sleep(event, expert) for event in chunk.events])
                for chunk in chunks
            )
        return chunks if self.chunk_round_counts is None else _filter_streams(chunks, self.chunk_round_counts)

    def create_round_indexer(self) -> _RecordingRoundIndexer:
        return _RecordingRoundIndexer()

    def split_streams(self) -> list[Self]:
        return [self]

    def select_streams(self, chunk_round_counts: Mapping[str, int]) -> list[Self]:
        self.check_repeatable()
        return [replace(self, chunk_round_counts=chunk_round_counts)]

    def exclude_expert(self, expert: str) -> Self:
        return replace(self, excluded_expert=expert)

    def check_repeatable(self) -> None:
        """Raise `BlendcastError` if `path` is a pipe."""
        if not self.path.is_file():
            raise BlendcastError(f"{self.path} can be read only once. Save it as a file first.")


@dataclass(frozen=True)
class _RecordingRoundIndexer:
    """Takes the order in which labels first occur in the output as their order in time."""

    labels: NameNumbering = field(default_factory=NameNumbering)

    @property
    def round_count(self) -> int:
        return len(self.labels.names)

    def get_indices(self, output: OutputBatch, rows: NDArray[Any]) -> Ints:
        return self.labels.number_in_order(rows["label"], output.labels)

    def get_label(self, index: int) -> str:
        return str(self.labels.names[index])


def decode_chunk(path: Path, lines: LineChunk) -> RecordingChunk:
    """Decode the records in `lines`, which were read from `path`."""
    events, record_indices, record_rejections = decode_records(lines.lines)
    line_numbers = lines.line_numbers
    rejections = [
        msgspec.structs.replace(rejection, index=line_numbers[rejection.index])
        for rejection in record_rejections
    ]
    if not isinstance(record_indices, range):
        line_numbers = [line_numbers[index] for index in record_indices]
    times = list(map(attrgetter("time"), events))
    if lines.raw_timestamps_ms:
        times = list(map(lines.raw_timestamps_ms.get, record_indices, times, strict=True))
    chunk = RecordingChunk(
        path=path,
        events=events,
        timestamps_ms=_parse_times(times),
        line_numbers=line_numbers,
        decoding_rejections=rejections,
        progress=lines.progress,
    )
    is_invalid = chunk.timestamps_ms == _INVALID_TIMESTAMP
    for index in np.flatnonzero(is_invalid).tolist():
        message = f"the time {times[index]!r:.60} is neither ISO 8601 nor epoch milliseconds"
        rejections.append(Rejection(line_numbers[index], Reason.BAD_EVENT, message))
    return chunk.select_events(np.flatnonzero(~is_invalid).tolist()) if is_invalid.any() else chunk


def _parse_times(times: list[Any]) -> Ints:
    """Return epoch milliseconds: 0 for None, and _INVALID_TIMESTAMP for what is no time."""
    time_types = set(map(type, times))
    if time_types <= {type(None)}:
        return np.zeros(len(times), np.int64)
    if time_types == {int} and min(times) >= 0 and max(times) < _END_TIMESTAMP_MS:
        return np.array(times, np.int64)
    return np.array(list(map(_parse_iso_time if time_types == {str} else _parse_time, times)), np.int64)


def _parse_time(time: Any) -> int:
    if time is None:
        return 0
    if isinstance(time, str):
        return _parse_iso_time(time)
    is_valid = type(time) in (int, float) and 0 <= time < _END_TIMESTAMP_MS
    return int(time) if is_valid else _INVALID_TIMESTAMP


@lru_cache(maxsize=16)
def _parse_iso_time(text: str) -> int:
    """A time without an offset is in UTC."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return _INVALID_TIMESTAMP
    return _parse_time((time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1))


def _put_to_sleep(event: Event, expert: str) -> Event:
    """Return `event` with null as the value of `expert`."""
    if isinstance(event, Prediction) and event.expert == expert:
        event = msgspec.structs.replace(event, value=None)
    if isinstance(event, Prediction) and event.values and expert in event.values:
        event = msgspec.structs.replace(event, values=event.values | {expert: None})
    return event


def _filter_streams(
    chunks: Iterator[RecordingChunk], round_counts: Mapping[str, int]
) -> Iterator[RecordingChunk]:
    """Keep the streams in `round_counts`, and end a chunk whenever one has had that many outcomes."""
    outcome_counts: Counter[str] = Counter()
    for chunk in chunks:
        chunk = replace(chunk, timestamps_ms=np.maximum.accumulate(chunk.timestamps_ms))
        indices = []
        for index, event in enumerate(chunk.events):
            if getattr(event, "stream", None) not in round_counts:
                continue
            indices.append(index)
            if isinstance(event, Outcome):
                outcome_counts[event.stream] += 1
                if outcome_counts[event.stream] % round_counts[event.stream] == 0:
                    yield chunk.select_events(indices)
                    indices = []
        yield replace(chunk.select_events(indices), end_timestamp_ms=int(chunk.timestamps_ms.max(initial=0)))
