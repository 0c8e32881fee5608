"""`Engine`: events in, blends and rejections out. It has no I/O and no clock of its own."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec.structs import replace

from blendcast.engine import inspection
from blendcast.engine.batch import EventBatch, Timestamps, begin_batch, load_columns, load_events
from blendcast.engine.decoding import count_bytes, decode_records
from blendcast.engine.driver import Driver
from blendcast.engine.events import Event, Label, Rejection, Tick
from blendcast.engine.groups import Placement
from blendcast.engine.labels import compute_key
from blendcast.engine.machine.access import mark_unsaved
from blendcast.engine.machine.records import NEVER, NONE, EventType, LinkedList, Series
from blendcast.engine.machine.timers import find_next_timer
from blendcast.engine.output import OutputBatch, has_output, take_output
from blendcast.engine.policy import Policy
from blendcast.engine.regrouping import regroup_streams
from blendcast.engine.requests import RequestHandler
from blendcast.engine.snapshot.format import StateRecord
from blendcast.engine.snapshot.loader import SnapshotLoader
from blendcast.engine.snapshot.writer import SnapshotWriter
from blendcast.learning.scores import Scorecard

# Records are decoded in chunks, so that their objects stay in the CPU's cache.
_MAX_CHUNK_RECORDS = 4096
_MAX_CHUNK_BYTES = 512 * 1024


class Engine:
    """Holds the streams of one partition. No result depends on how events are divided among calls.

    A stream takes the first of `policies` whose pattern matches it, or else the last. `placement` rejects the
    streams of other partitions. Timestamps are epoch milliseconds, given for all events or for each. One that
    is not above the clock, such as 0, lets no time pass.
    """

    def __init__(self, policies: Sequence[Policy] = (), placement: Placement | None = None) -> None:
        self.metadata: dict[str, str] = {}  # the caller's own; a state file keeps it
        self._driver = Driver(policies or [Policy()], placement)
        self._state = self._driver.state
        self._reader = self._driver.reader
        self._writer = SnapshotWriter(self._driver)
        self._rejection_counts: Counter[str] = Counter()
        self._dirty_markers: deque[Any] = deque([None])  # the last one's number is in a register

    @property
    def clock(self) -> int:
        """The latest timestamp so far."""
        return self._state.read_register("clock")

    @property
    def policies(self) -> list[Policy]:
        """The settings in force."""
        return self._driver.groups.policies[self._driver.groups.first_active_index :]

    @property
    def stream_count(self) -> int:
        """The number of streams, with the deleted ones that still await a snapshot."""
        return self._state.read_register("stream_count")

    @property
    def free_bytes(self) -> int:
        """The memory that the engine holds for reuse. Only a new engine gives it back."""
        return 8 * self._state.read_register("free_cell_count")

    def set_placement(self, placement: Placement | None) -> None:
        """Check the names of new streams with `placement` from now on. No output may be waiting."""
        self._driver.groups.placement = placement
        self._driver.symbols.collect_garbage()

    def collect_learned_values(self, is_enabled: bool) -> None:
        """Choose whether the output lists the predictions and the outcome of each learned round."""
        self._state.write_register("collects_learned", is_enabled)

    # Input

    def process_records(self, records: Sequence[bytes], timestamps_ms: Timestamps = 0) -> list[Rejection]:
        """Process JSON `records`, each of which holds an event or an array of events."""
        return list(chain.from_iterable(self.process_records_in_slices(records, timestamps_ms)))

    def process_records_in_slices(
        self,
        records: Sequence[bytes],
        timestamps_ms: Timestamps = 0,
        stream_filter: Callable[[str], bool] | None = None,
    ) -> Iterator[list[Rejection]]:
        """Like `process_records`, but yields after each bounded slice of the work, with further rejections.

        Between slices the engine may be read, and its output taken. No output follows the last slice.
        With `stream_filter`, the events of the
        streams that it refuses are skipped.
        """
        start = 0
        while start < len(records):
            chunk = records[start : start + _MAX_CHUNK_RECORDS]
            while len(chunk) > 1 and count_bytes(chunk) > _MAX_CHUNK_BYTES:
                chunk = chunk[: len(chunk) // 4 + 1]
            events, record_indexes, rejections = decode_records(chunk)
            self._rejection_counts.update(rejection.reason.value for rejection in rejections)
            if stream_filter:
                is_selected = [isinstance(event, Tick) or stream_filter(event.stream) for event in events]
                events = list(compress(events, is_selected))
                record_indexes = list(compress(record_indexes, is_selected))
            if isinstance(timestamps_ms, int):
                self._load_events(events, timestamps_ms)
            else:
                chunk_timestamps = np.maximum.accumulate(timestamps_ms[start : start + len(chunk)])
                is_one_to_one = isinstance(record_indexes, range)
                self._load_events(
                    events, chunk_timestamps if is_one_to_one else chunk_timestamps[record_indexes]
                )
            del events
            while not self._driver.run_slice():
                yield []
            rejections += [replace(row, index=record_indexes[row.index]) for row in self._take_rejections()]
            yield [
                replace(row, index=start + row.index) for row in sorted(rejections, key=attrgetter("index"))
            ]
            start += len(chunk)
            if not isinstance(timestamps_ms, int):  # a record that holds no event moves the clock too
                yield from self._advance_in_slices(int(chunk_timestamps[-1]))
        if isinstance(timestamps_ms, int):
            yield from self._advance_in_slices(timestamps_ms)

    def process_events(self, events: Sequence[Event], timestamps_ms: Timestamps = 0) -> list[Rejection]:
        """Process `events`, whose numbers must be finite, as those of decoded events are."""
        self._load_events(events, timestamps_ms)
        self._driver.run_batch()
        rejections = self._take_rejections()
        if isinstance(timestamps_ms, int):
            deque(self._advance_in_slices(timestamps_ms), maxlen=0)
        return rejections

    def process_columns(self, batch: EventBatch) -> list[Rejection]:
        """Process the events of `batch`."""
        self._collect_garbage()
        load_columns(self._state, self._driver.symbols, batch)
        self._driver.run_batch()
        return self._take_rejections()

    def finish_backfills(self) -> None:
        """Learn the history whose outcomes came first, without waiting for more, as at the end of a file."""
        stream_indexes = np.flatnonzero(self._state.arrays["streams"]["backfill_outcomes"]["length"])
        rows = begin_batch(self._state, len(stream_indexes))
        rows["type"] = EventType.LEARN_BACKFILL
        rows["stream"] = stream_indexes
        self._driver.run_batch()

    def get_next_timer(self, horizon_ms: int) -> int | None:
        """Return when a tick is next needed. An answer after `horizon_ms` may be too early."""
        due_time = find_next_timer(self._state, horizon_ms)
        return None if due_time == NEVER else due_time

    def reconfigure(self, policies: Sequence[Policy], *, relearn: bool = False) -> Iterator[None]:
        """Switch to `policies` while it is iterated. Only with `relearn` may that discard weights."""
        return regroup_streams(self._driver, policies, relearn=relearn)

    def create_request_handler(self) -> RequestHandler:
        """Return a handler for single events whose caller waits. All later input must go through it."""
        return RequestHandler(self._driver)

    # Output

    def take_output(self, *, encode: bool = False) -> OutputBatch:
        """Return what was published and counted since the last call, and with `encode` also as JSON.

        Memory grows until it is called.
        """
        rejection_counts = self._rejection_counts
        self._rejection_counts = Counter()
        return take_output(self._driver, rejection_counts, encode=encode)

    def preview_open_blends(self) -> None:
        """Add to the output the blends that the open rounds would get at their deadlines. They stay open."""
        table = self._state.arrays["series"][: self._state.registers.series_rows.used_count]
        stream_indexes = np.unique(table["stream"][table["open_rounds"]["length"] > 0]).tolist()
        stream_indexes.sort(key=self._driver.symbols.streams.values_by_symbol.__getitem__)
        streams = map(self._reader.get_stream, stream_indexes)
        all_series = [series for stream in streams for series in self._reader.list_series(stream)]
        open_series = [series for series in all_series if series.open_rounds.length]
        del table
        rows = begin_batch(self._state, len(open_series))
        rows["type"] = EventType.PREVIEW_BLENDS
        rows["stream"] = [series.stream for series in open_series]
        rows["horizon"] = [series.horizon for series in open_series]
        rows["key"] = NONE
        self._driver.run_batch()

    # Reads

    def list_stream_names(self) -> list[str]:
        """Return the names of the streams, sorted."""
        names = self._driver.symbols.streams.values_by_symbol
        return sorted(map(names.__getitem__, self._reader.list_stream_indexes().tolist()))

    def describe_stream(self, stream_name: str) -> inspection.StreamInfo | None:
        """Return the description of the stream `stream_name`, or None if there is none."""
        stream = self._reader.find_stream(stream_name)
        return inspection.describe_stream(self._driver, stream_name, stream) if stream else None

    def iterate_rounds(
        self, stream_name: str, horizon: Label | None = None
    ) -> Iterator[inspection.RoundInfo]:
        """Yield the pending rounds of `stream_name` at `horizon`, oldest first."""
        series = self._find_series(stream_name, horizon)
        return inspection.iterate_rounds(self._driver, series) if series else iter(())

    def find_settled(self, stream_name: str, labels: Iterable[Label]) -> list[bool]:
        """Return for each of `labels` whether the stream `stream_name` remembers that round as settled."""
        stream = self._reader.find_stream(stream_name)
        keys = set(self._reader.get_settled_keys(stream.settled).tolist()) if stream else set()
        return [compute_key(label) in keys for label in labels]

    def read_series(self, stream_name: str, horizon: Label | None = None) -> inspection.SeriesBatch | None:
        """Return the series of `stream_name` at `horizon` as a batch of one, or None if there is none."""
        series = self._find_series(stream_name, horizon)
        return inspection.read_series_batch(self._driver, np.array([series.index])) if series else None

    def iterate_series(self) -> Iterator[inspection.SeriesBatch]:
        """Yield all series, in batches of bounded size. The engine may process events between any two."""
        return inspection.iterate_series_batches(self._driver)

    def get_scorecard(self, stream_name: str, horizon: Label | None = None) -> Scorecard | None:
        """Return the scores of `stream_name` at `horizon`, or None before its first blend."""
        batch = self.read_series(stream_name, horizon)
        return batch.scores.get_scorecard(0, batch.get_expert_names(0)) if batch and batch.scores else None

    def compute_weights(self, stream_name: str, horizon: Label | None = None) -> dict[str, float]:
        """Return the weights in force among the expected experts of `stream_name` at `horizon`."""
        batch = self.read_series(stream_name, horizon)
        if not (batch and batch.scores):
            return {}
        weights = batch.scores.compute_weights(batch.is_expected)[0]
        return dict(zip(batch.get_expert_names(0), weights.tolist(), strict=True))

    # Snapshots

    def set_dirty_marker(self, marker: Any) -> None:
        """Associate `marker` with the streams that first differ from their snapshots from now on."""
        oldest = self._get_dirty_streams().first
        number = self._state.read_register("dirty_marker") + 1
        oldest_number = number if oldest == NONE else self._state.arrays["streams"]["dirty_marker"][oldest]
        self._dirty_markers.append(marker)
        while len(self._dirty_markers) > number - oldest_number + 1:
            self._dirty_markers.popleft()
        self._state.write_register("dirty_marker", number)

    @property
    def dirty_count(self) -> int:
        """The number of streams that differ from their snapshots."""
        return self._get_dirty_streams().length

    def list_dirty_streams(self, max_count: int) -> list[tuple[str, Any]]:
        """Return the name and marker of up to `max_count` such streams, with the longest dirty first."""
        dirty_streams = self._get_dirty_streams()
        dirty_streams.length = min(dirty_streams.length, max_count)
        indexes = self._reader.list_rows("dirty_links", dirty_streams)
        ages = (
            self._state.read_register("dirty_marker") - self._state.arrays["streams"]["dirty_marker"][indexes]
        )
        names = self._driver.symbols.streams.values_by_symbol
        return [
            (names[index], self._dirty_markers[-1 - age])
            for index, age in zip(indexes.tolist(), ages.tolist(), strict=True)
        ]

    def write_snapshot(self, stream_name: str, snapshot_offset: int) -> Iterator[StateRecord]:
        """Yield the records that update the stored snapshot of the dirty stream `stream_name`.

        `snapshot_offset` is the first input offset that it does not reflect. No event may be processed until
        the last record is taken. A deleted stream then ceases to exist.
        """
        return self._writer.write_changes(stream_name, snapshot_offset)

    def has_stream(self, stream_name: str) -> bool:
        """Return whether the stream `stream_name` exists and is not deleted."""
        return self._reader.find_stream(stream_name) is not None

    def export_streams(self, stream_names: Iterable[str]) -> Iterator[tuple[bytes, bytes]]:
        """Yield all snapshot records of the streams `stream_names`."""
        for name in stream_names:
            if stream := self._reader.find_stream(name):
                yield from self._writer.export(name, stream)

    def begin_restore(self, clock: int) -> SnapshotLoader:
        """Set the clock to `clock`, and return a loader for snapshots made under the present settings."""
        self._state.write_register("clock", clock)
        self._state.write_register("completed_time", clock)
        return SnapshotLoader(self._driver, self._writer)

    def adopt_stream(self, source: Engine, stream_name: str) -> None:
        """Copy the stream `stream_name` from `source`, which has the same settings, as a dirty stream."""
        self.import_streams(source.export_streams([stream_name]), self.clock)
        if stream := self._reader.find_stream(stream_name):
            self._writer.saved_parts.pop(stream_name, None)
            mark_unsaved(self._state, stream.index)

    def import_streams(self, records: Iterable[tuple[bytes, bytes]], clock: int) -> None:
        """Load the snapshot `records` at once, as `begin_restore(clock)` would."""
        loader = self.begin_restore(clock)
        for key, value in records:
            loader.add_record(key, value)
        while loader.finish():
            pass

    def _get_dirty_streams(self) -> LinkedList:
        return self._state.read_row("dirty_streams", LinkedList, 0)

    def _load_events(self, events: Sequence[Event], timestamps_ms: Timestamps) -> None:
        self._collect_garbage()
        load_events(self._state, self._driver.symbols, events, timestamps_ms)

    def _advance_in_slices(self, timestamp_ms: int) -> Iterator[list[Rejection]]:
        if timestamp_ms > self.clock:
            rows = begin_batch(self._state, 1)
            rows["type"] = EventType.ADVANCE_CLOCK
            rows["timestamp"] = timestamp_ms
            while not self._driver.run_slice():
                yield []
            yield []

    def _collect_garbage(self) -> None:
        if self._driver.symbols.needs_collection and not has_output(self._driver):
            self._driver.symbols.collect_garbage()

    def _take_rejections(self) -> list[Rejection]:
        rejections = self._driver.rejections
        self._driver.rejections = []
        self._rejection_counts.update(rejection.reason.value for rejection in rejections)
        return rejections

    def _find_series(self, stream_name: str, horizon: Label | None) -> Series | None:
        stream = self._reader.find_stream(stream_name)
        return self._reader.find_series(stream, horizon) if stream else None
