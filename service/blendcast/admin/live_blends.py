"""Finds the live blends that go with an offset range of one input partition.

A blend does not say which input offset caused it. So the recorder replays the input as it goes, and takes
as many live blends, in their order, as the replay makes.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache

import msgspec

from blendcast.engine import Blend, Label
from blendcast.kafka.client.reader import PartitionReader
from blendcast.kafka.partitioning import get_partition
from blendcast.kafka.service import Service
from blendcast.recording.frames import BLEND_PREFIX, BlendPosition
from blendcast.util.patterns import NameFilter
from blendcast.util.waiting import wait_until

_MARKER_SECONDS = 2.0


class _BlendKey(msgspec.Struct):
    stream: str
    round: Label
    revision: int
    horizon: Label | None = None


_decode_blend_key = msgspec.json.Decoder(_BlendKey).decode


async def get_blend_end_offsets(service: Service, partition: int) -> dict[int, int]:
    """Return the end offset of each blends partition that the input `partition` writes to.

    A checkpoint that is read after this call accounts for all blends before those offsets.
    """
    topic = service.topics.blends
    end_offsets = {
        number: await service.get_reader(topic.name, number).get_end_offset()
        for number in service.topics.get_output_partitions(topic, partition)
    }
    # A commit reaches its partitions one by one. A transaction that stays open has no visible blends.
    state_reader = service.get_state_reader(partition)
    high_watermark = await state_reader.get_end_offset(committed=False)

    async def is_stable() -> bool:
        return await state_reader.get_end_offset() >= high_watermark

    with suppress(TimeoutError):
        await wait_until(is_stable, _MARKER_SECONDS)
    return end_offsets


class LiveBlends:
    def __init__(
        self,
        service: Service,
        partition: int,
        choice: NameFilter,
        cursor_offsets: Mapping[int, BlendPosition],
    ) -> None:
        topics, partitioner = service.topics, service.config.partitioner
        numbers = topics.get_output_partitions(topics.blends, partition)

        @lru_cache(maxsize=200_000)
        def is_selected(key: bytes | None) -> bool:
            stream = (key or b"").decode(errors="replace")
            is_here = topics.blends.partition_count == topics.input.partition_count or (
                get_partition(stream, topics.input.partition_count, partitioner) == partition
            )
            return is_here and choice.matches(stream)

        self._route = lru_cache(maxsize=200_000)(
            lambda stream: numbers[get_partition(stream, len(numbers), partitioner)]
        )
        self._cursors = {
            number: _Cursor(
                service.get_reader(topics.blends.name, number),
                cursor_offsets.get(number, BlendPosition(0, is_exact=False)),
                is_selected,
            )
            for number in numbers
        }

    async def open(self) -> None:
        """Call once the position that ends the recording has been read."""
        for cursor in self._cursors.values():
            await cursor.open()

    async def skip(self, replayed: Iterable[Blend]) -> None:
        """Passes the blends from before the recording, where their offset is known."""
        for blend in replayed:
            cursor = self._cursors[self._route(blend.stream)]
            if cursor.is_exact and (cursor.buffered or await cursor.fill()):
                cursor.buffered.popleft()

    async def seek_to_timestamp(self, timestamp_ms: int) -> None:
        """Where the offset is unknown, skip the blends from before `timestamp_ms`."""
        for cursor in self._cursors.values():
            if not cursor.is_exact:
                cursor.offset = max(cursor.offset, await cursor.reader.find_offset(max(0, timestamp_ms)))

    async def take(self, replayed: Iterable[Blend]) -> list[bytes]:
        lines = []
        for blend in replayed:
            cursor = self._cursors[self._route(blend.stream)]
            if not cursor.is_exact:
                await cursor.find(blend)
            if cursor.buffered or await cursor.fill():
                lines.append(cursor.buffered.popleft()[1])
        return lines

    async def find_unexpected(self, ends: Mapping[int, int]) -> list[bytes]:
        """A blend before these offsets that the replay did not make. There should be none."""
        for number, cursor in self._cursors.items():
            if cursor.is_exact and (cursor.buffered or await cursor.fill(ends[number])):
                offset, line = cursor.buffered[0]
                if offset < ends[number]:
                    return [line]
        return []

    def get_positions(self) -> dict[int, BlendPosition]:
        return {
            number: BlendPosition(
                cursor.buffered[0][0] if cursor.buffered else cursor.offset, cursor.is_exact
            )
            for number, cursor in self._cursors.items()
        }


class _Cursor:
    def __init__(
        self,
        reader: PartitionReader,
        position: BlendPosition,
        is_selected: Callable[[bytes | None], bool],
    ) -> None:
        self.reader = reader
        self.offset = position.offset
        self.is_exact = position.is_exact
        self.buffered: deque[tuple[int, bytes]] = deque()  # fetched blends, with their offsets
        self._is_selected = is_selected
        self._end = 0

    async def open(self) -> None:
        start = await self.reader.get_start_offset()
        self._end = await self.reader.get_end_offset(committed=False)
        if not start <= self.offset <= self._end:
            self.offset, self.is_exact = start, False

    async def fill(self, end: int | None = None) -> bool:
        """Fetches until a blend is buffered. False if there is none before the end."""
        while not self.buffered and self.offset < (self._end if end is None else end):
            batches, self.offset, _ = await self.reader.fetch_next(self.offset)
            self.buffered.extend(
                (record.offset, record.value)
                for batch in batches
                for record in batch.get_records()
                if record.value and record.value.startswith(BLEND_PREFIX) and self._is_selected(record.key)
            )
        return bool(self.buffered)

    async def find(self, blend: Blend) -> None:
        """Advance to the live blend that matches `blend`. Without one, stay, and `--verify` reports it."""
        expected, start = _BlendKey(blend.stream, blend.round, blend.revision, blend.horizon), self.offset
        self.is_exact = True
        while self.buffered or await self.fill():
            with suppress(msgspec.MsgspecError):
                if _decode_blend_key(self.buffered[0][1]) == expected:
                    return
            self.buffered.popleft()
        self.offset = start
