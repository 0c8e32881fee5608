"""Rebuilds a partition's engine from its snapshots and from the input that they do not reflect.

Nothing here writes or fences, so commands can restore a partition that a worker owns.
"""

import asyncio
import time
from array import array
from bisect import bisect_left
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from blendcast.engine import Engine, LoadedStream, Policy, compile_engine, parse_policies, parse_state_key
from blendcast.errors import RetriableKafkaError, StateMismatchError
from blendcast.kafka.checkpoint import Checkpoint, SettingsChange
from blendcast.kafka.client.batches import Record
from blendcast.kafka.client.records import compile_record_functions
from blendcast.kafka.compatibility import InputGapError, check_compatibility
from blendcast.kafka.partitioning import make_partition_check
from blendcast.kafka.service import Service
from blendcast.kafka.state_topic import read_state_index
from blendcast.util.time_slice import TimeSlice


class DirtyMarker(NamedTuple):
    """When a stream first changed after its snapshot, which is where a replay must start for it."""

    offset: int
    clock_ms: int
    monotonic_time: float


@dataclass(kw_only=True)
class RestoredState:
    engine: Engine  # as it was at `checkpoint.next_offset`
    checkpoint: Checkpoint
    history: list[SettingsChange] = field(default_factory=list)
    deleted_streams: dict[str, int] = field(default_factory=dict)  # each with its snapshot offset
    after_gap: bool = False


class StateRestorer:
    """Restores `partition` of `service`: all its streams, or those that `stream_filter` accepts."""

    def __init__(
        self, service: Service, partition: int, stream_filter: Callable[[str], bool] | None = None
    ) -> None:
        self._service = service
        self._partition = partition
        self._stream_filter = stream_filter
        self._state_reader = service.get_state_reader(partition)

    async def restore(
        self, *, min_end_offset: int = 0, ignored: tuple[type[StateMismatchError], ...] = ()
    ) -> RestoredState | None:
        """Return the committed state, or None if there is none.

        The state partition is read at least up to `min_end_offset`. Raises the first error of
        `check_compatibility` whose type is not in `ignored`.
        """
        index = await read_state_index(self._state_reader, min_end_offset)
        if index is None:
            return None
        checkpoint, history = index.metadata
        policies = parse_policies(history[-1].policies)
        gap = None
        for error in await check_compatibility(self._service, self._partition, checkpoint):
            if not isinstance(error, ignored):
                raise error
            if isinstance(error, InputGapError):
                gap = error
        await asyncio.to_thread(compile_worker_code, policies)

        engine = create_engine(policies, self._partition, checkpoint)
        state = RestoredState(engine=engine, checkpoint=checkpoint, history=history)
        snapshot_offsets = await self._load_snapshots(state, index.snapshot_offsets)
        start_offset = gap.replay_start_offset if gap else checkpoint.replay_start_offset
        await self._replay_input(state, start_offset, snapshot_offsets)
        if gap:
            state.checkpoint = replace(
                checkpoint, next_offset=gap.resume_offset, replay_start_offset=start_offset
            )
            state.deleted_streams = dict.fromkeys(state.deleted_streams, 0)
            state.after_gap = True
        return state

    async def _load_snapshots(self, state: RestoredState, record_offsets: dict[bytes, int]) -> dict[str, int]:
        """Return the snapshot offset of each stream whose snapshot is newer than the replay start."""
        offsets = array("q")
        time_slice = TimeSlice()
        while record_offsets:
            key, offset = record_offsets.popitem()
            if self._stream_filter is None or (
                (fields := parse_state_key(key)) and self._stream_filter(fields.stream_name)
            ):
                offsets.append(offset)
            await time_slice.yield_if_expired()
        record_offsets.clear()

        snapshot_offsets = {}

        def note_loaded(stream: LoadedStream) -> None:
            if stream.snapshot_offset > state.checkpoint.replay_start_offset:
                snapshot_offsets[stream.name] = stream.snapshot_offset
            if stream.is_deleted:
                state.deleted_streams[stream.name] = stream.snapshot_offset

        loader = state.engine.begin_restore(state.checkpoint.replay_start_clock_ms)
        async for records in self._fetch_records(array("q", sorted(offsets))):
            for record in records:
                if stream := loader.add_record(record.key or b"", record.value or b""):
                    note_loaded(stream)
            await time_slice.yield_if_expired()
        while stream := loader.finish():
            note_loaded(stream)
            await time_slice.yield_if_expired()
        return snapshot_offsets

    async def _fetch_records(self, offsets: Sequence[int]) -> AsyncIterator[list[Record]]:
        """Yield the state records at the sorted `offsets`, one batch at a time."""
        if not offsets:
            return
        missing_count = len(offsets)
        async for batch in self._state_reader.read(offsets[0], offsets[-1] + 1):
            first = bisect_left(offsets, batch.start_offset)
            if selected := set(offsets[first : bisect_left(offsets, batch.end_offset)]):
                records = [record for record in batch.get_records() if record.offset in selected]
                missing_count -= len(records)
                yield records
        if missing_count:  # possible only without a fence
            message = f"{self._state_reader} was rewritten and compacted while it was read"
            raise RetriableKafkaError(message, "try again")

    async def _replay_input(
        self, state: RestoredState, start_offset: int, snapshot_offsets: dict[str, int]
    ) -> None:
        """Process the input up to the checkpoint, discarding output and the events that snapshots reflect."""
        engine = state.engine
        checkpoint = state.checkpoint
        newest_snapshot_offset = max(snapshot_offsets.values(), default=0)

        def needs_replay(offset: int, stream_name: str) -> bool:
            is_selected = self._stream_filter is None or self._stream_filter(stream_name)
            return is_selected and snapshot_offsets.get(stream_name, 0) <= offset

        time_slice = TimeSlice()
        reader = self._service.get_input_reader(self._partition)
        async for batch in reader.read(start_offset, checkpoint.next_offset):
            needs_filter = self._stream_filter or batch.start_offset < newest_snapshot_offset
            stream_filter = partial(needs_replay, batch.start_offset) if needs_filter else None
            engine.set_dirty_marker(DirtyMarker(batch.start_offset, engine.clock, time.monotonic()))
            for _ in engine.process_records_in_slices(batch.get_lines(), batch.timestamp_ms, stream_filter):
                if time_slice.is_expired:
                    engine.take_output()
                    await time_slice.yield_if_expired()
        engine.set_dirty_marker(DirtyMarker(checkpoint.replay_start_offset, engine.clock, time.monotonic()))
        engine.process_events([], checkpoint.clock_ms)  # has an effect only if input is missing
        engine.take_output()


def create_engine(policies: Sequence[Policy], partition: int, checkpoint: Checkpoint) -> Engine:
    """Return an empty engine under `policies` for `partition` of the layout that `checkpoint` names."""
    return Engine(
        policies, make_partition_check(partition, checkpoint.partition_count, checkpoint.partitioner)
    )


def compile_worker_code(policies: Sequence[Policy]) -> None:
    """Compile all that a worker under `policies` runs. That can be slow, so call it in a thread."""
    compile_engine(policies)
    compile_record_functions()
