"""Restores selected streams of a live service, which is much faster than restoring their partitions."""

import difflib
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from blendcast.engine import Engine, StreamInfo
from blendcast.errors import BlendcastError
from blendcast.kafka.checkpoint import Checkpoint
from blendcast.kafka.compatibility import OwnerMismatchError
from blendcast.kafka.partitioning import get_partition
from blendcast.kafka.restorer import StateRestorer
from blendcast.kafka.service import Service

_MAX_SUGGESTION_CANDIDATES = 20_000


class PartitionCopy(NamedTuple):
    partition: int
    engine: Engine  # with the selected streams, as they were at `checkpoint.next_offset`
    checkpoint: Checkpoint

    def describe_streams(self) -> Iterator[StreamInfo]:
        """Yield the description of each selected stream, in the order of their names."""
        return filter(None, map(self.engine.describe_stream, self.engine.list_stream_names()))


async def restore_streams(service: Service, stream_filter: Callable[[str], bool]) -> list[PartitionCopy]:
    """Restore the streams that `stream_filter` accepts, from every partition that has state."""
    partitions = range(service.topics.input.partition_count)
    return [copy for partition in partitions if (copy := await _restore(service, partition, stream_filter))]


async def restore_stream(service: Service, stream: str) -> PartitionCopy:
    """Restore `stream` alone. Raises BlendcastError if the service does not have it."""
    candidates: set[str] = set()

    def is_selected(name: str) -> bool:
        if len(candidates) < _MAX_SUGGESTION_CANDIDATES:
            candidates.add(name)
        return name == stream

    partition_count = service.topics.input.partition_count
    partition = get_partition(stream, partition_count, service.config.partitioner)
    copy = await _restore(service, partition, is_selected)
    if copy is None:
        raise BlendcastError(
            f"no worker has run on {service.config.input_topic} yet", "start `blendcast serve`"
        )
    if not copy.engine.has_stream(stream):
        if partition_count > 1:
            await restore_streams(service, is_selected)  # a misspelled name may hash to any partition
        hint = suggest_name(stream, candidates - {stream}) or "`blendcast inspect` lists the streams"
        raise BlendcastError(f"the service has no stream {stream!r}", hint)
    return copy


def suggest_name(name: str, candidates: Collection[str]) -> str | None:
    """Return a hint with the one of `candidates` that is closest to `name`, if any is close."""
    matches = difflib.get_close_matches(name, candidates, n=1)
    return f"did you mean {matches[0]!r}?" if matches else None


async def _restore(
    service: Service, partition: int, stream_filter: Callable[[str], bool]
) -> PartitionCopy | None:
    # Reading needs no `group` setting.
    restored = await StateRestorer(service, partition, stream_filter).restore(ignored=(OwnerMismatchError,))
    return PartitionCopy(partition, restored.engine, restored.checkpoint) if restored else None
