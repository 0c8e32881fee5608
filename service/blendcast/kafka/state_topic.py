"""Reads a partition of the state topic."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from blendcast.engine import parse_state_key
from blendcast.kafka.checkpoint import (
    CHECKPOINT_KEY,
    Checkpoint,
    StateMetadata,
    parse_checkpoint,
    parse_metadata,
)
from blendcast.kafka.client.batches import Record
from blendcast.kafka.client.reader import PartitionReader
from blendcast.util.time_slice import TimeSlice

_CHECKPOINT_SEARCH_FACTOR = 16


class StateIndex(NamedTuple):
    """A partition's state without the snapshot values, which would nearly double the memory of a restore."""

    metadata: StateMetadata
    snapshot_offsets: dict[bytes, int]  # of the latest record with each key


async def read_state(
    reader: PartitionReader, *, start_offset: int | None = None, min_end_offset: int = 0
) -> dict[bytes, bytes]:
    """Return each key's last committed value from `start_offset` to at least `min_end_offset`."""
    values: dict[bytes, bytes] = {}
    async for records in _scan(reader, start_offset, min_end_offset):
        for record in records:
            if record.value is None:
                values.pop(record.key or b"", None)
            else:
                values[record.key or b""] = record.value
    return values


async def read_state_index(reader: PartitionReader, min_end_offset: int = 0) -> StateIndex | None:
    """Index the committed state, reading at least to `min_end_offset`. None if the partition has no state."""
    values: dict[bytes, bytes] = {}
    offsets: dict[bytes, int] = {}
    async for records in _scan(reader, None, min_end_offset):
        for record in records:
            key = record.key or b""
            if record.value is None:
                values.pop(key, None)
                offsets.pop(key, None)
            elif parse_state_key(key) is None:
                values[key] = record.value
            else:
                offsets[key] = record.offset
    return StateIndex(parse_metadata(values), offsets) if values or offsets else None


async def read_last_checkpoint(reader: PartitionReader) -> Checkpoint | None:
    """Return the last committed checkpoint, searching backwards from the end of the partition."""
    start_offset = await reader.get_start_offset()
    end_offset = await reader.get_end_offset()
    window = _CHECKPOINT_SEARCH_FACTOR
    while True:
        values = await read_state(reader, start_offset=max(start_offset, end_offset - window))
        if CHECKPOINT_KEY in values:
            return parse_checkpoint(values)
        if end_offset - window <= start_offset:
            return None
        window *= _CHECKPOINT_SEARCH_FACTOR


async def _scan(
    reader: PartitionReader, start_offset: int | None, min_end_offset: int
) -> AsyncIterator[list[Record]]:
    offset = await reader.get_start_offset() if start_offset is None else start_offset
    time_slice = TimeSlice()
    while True:
        fetch = reader.fetch_next if offset < min_end_offset else reader.fetch
        batches, offset, lag = await fetch(offset)
        for batch in batches:
            yield batch.get_records()
            await time_slice.yield_if_expired()
        # Stopping before the end of a live topic could miss a key whose older value was just compacted.
        if not lag and offset >= min_end_offset:
            return
