"""Write-behind snapshots: a transaction takes only the streams that have been dirty the longest. No I/O."""

import time
from collections.abc import Iterator

from blendcast.engine import Engine, format_state_key
from blendcast.kafka.client.writer import KeyValue
from blendcast.kafka.restorer import DirtyMarker
from blendcast.util.time_slice import TimeSlice
from blendcast.worker.collector import RecordCollector

# How long a stream may stay dirty. It grows with the stream count, which bounds the time spent on snapshots.
MAX_DIRTY_SECONDS = 10.0
MAX_DIRTY_SECONDS_PER_STREAM = 100e-6
_IDLE_SPEEDUP = 5  # by which that time is divided once no input arrives
_SNAPSHOTS_PER_CALL = 16
_MAX_SNAPSHOTS_PER_SLICE = 2000


class SnapshotScheduler:
    """Decides which streams of `engine` to snapshot, and adds their records to `collector`.

    `deleted_streams` maps each deleted stream that still has a state record to its snapshot offset.
    """

    def __init__(self, engine: Engine, collector: RecordCollector, deleted_streams: dict[str, int]) -> None:
        self.last_input_time = time.monotonic()
        self._last_write_time = self.last_input_time
        self._engine = engine
        self._collector = collector
        self._deleted_streams = deleted_streams

    @property
    def has_dirty_streams(self) -> bool:
        return self._engine.dirty_count > 0

    @property
    def has_pending_tombstones(self) -> bool:
        return bool(self._deleted_streams)

    def mark_input(self, offset: int) -> None:
        """Note that the engine is about to process the input from `offset`."""
        self.last_input_time = time.monotonic()
        self._engine.set_dirty_marker(DirtyMarker(offset, self._engine.clock, self.last_input_time))

    def get_oldest_marker(self) -> DirtyMarker | None:
        """Return the marker of the stream that has been dirty the longest."""
        return next((marker for _, marker in self._engine.list_dirty_streams(1)), None)

    def get_due_time(self) -> float | None:
        """Return the monotonic time of the next snapshot, or None if no stream is dirty."""
        marker = self.get_oldest_marker()
        if marker is None:
            return None
        max_dirty_seconds = self._get_max_dirty_seconds()
        return min(
            marker.monotonic_time + max_dirty_seconds,
            self.last_input_time + max_dirty_seconds / _IDLE_SPEEDUP,
        )

    def write_due_snapshots(self, offset: int) -> Iterator[None]:
        """Spend about one time slice on the due snapshots, which reflect the input before `offset`.

        It yields after each record, since one large stream can take many time slices.
        """
        now = time.monotonic()
        due_time = self.get_due_time()
        if due_time is None or due_time > now:
            return
        max_dirty_seconds = self._get_max_dirty_seconds()
        if now >= self.last_input_time + max_dirty_seconds / _IDLE_SPEEDUP:
            yield from self.write_oldest_snapshots(offset)
            return
        # Streams that changed together are due together. Spreading them keeps each transaction short.
        fraction = _IDLE_SPEEDUP * (now - max(self._last_write_time, due_time)) / max_dirty_seconds
        max_count = _SNAPSHOTS_PER_CALL + int(fraction * self._engine.dirty_count)
        yield from self._write_snapshots(
            offset, now - max_dirty_seconds, min(max_count, _MAX_SNAPSHOTS_PER_SLICE)
        )

    def write_oldest_snapshots(self, offset: int) -> Iterator[None]:
        """Like `write_due_snapshots`, but every dirty stream counts as due."""
        return self._write_snapshots(offset, time.monotonic(), _MAX_SNAPSHOTS_PER_SLICE)

    def take_tombstones(self, replay_start_offset: int) -> Iterator[KeyValue]:
        """Yield a tombstone for each deleted stream that no replay from `replay_start_offset` revives."""
        for name, snapshot_offset in list(self._deleted_streams.items()):
            if snapshot_offset <= replay_start_offset:
                del self._deleted_streams[name]
                yield format_state_key(name), None

    def _write_snapshots(self, offset: int, dirty_before: float, max_count: int) -> Iterator[None]:
        engine = self._engine
        self._last_write_time = time.monotonic()
        time_slice = TimeSlice()
        for name, marker in engine.list_dirty_streams(max_count):
            if marker.monotonic_time > dirty_before or time_slice.is_expired:
                return
            stream_count = engine.stream_count
            for record in engine.write_snapshot(name, offset):
                self._collector.add_state_records([record])
                yield
            self._deleted_streams.pop(name, None)
            if engine.stream_count < stream_count:
                self._deleted_streams[name] = offset

    def _get_max_dirty_seconds(self) -> float:
        return MAX_DIRTY_SECONDS + MAX_DIRTY_SECONDS_PER_STREAM * self._engine.stream_count
