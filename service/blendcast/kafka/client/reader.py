"""Reads the committed record batches of a partition. The caller keeps the offset.

aiokafka's consumer copies each record, and loses other records when it cannot parse one. So this module
sends the Fetch requests itself.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache, partial
from typing import Any, NamedTuple

from aiokafka import AIOKafkaClient, errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from blendcast.errors import AuthorizationError, OffsetOutOfRangeError, RetriableKafkaError
from blendcast.kafka.client.batches import RecordBatch, parse_committed_batches
from blendcast.kafka.client.connection import open_client
from blendcast.kafka.client.protocol import EARLIEST, LATEST, OPEN_TRANSACTION_HINT, raise_for_code
from blendcast.settings import Kafka

MAX_FETCH_BYTES = 1024 * 1024
# Longer than any quota window, which is 11 s by default.
MAX_THROTTLE_SECONDS = 60.0
_MIN_FETCH_BYTES = 16 * 1024
_MIN_BATCHES_PER_FETCH = 16
_LEADER_CHECK_INTERVAL_SECONDS = 2.0
_LEADER_CHECK_TIMEOUT_SECONDS = 1.0
_MAX_BACKOFF_SECONDS = 0.25
_CONSUMER_REPLICA_ID = -1
_READ_COMMITTED = 1

type ReaderFactory = Callable[[str, int], PartitionReader]


class FetchResult(NamedTuple):
    batches: list[RecordBatch]
    next_offset: int  # markers and aborted batches leave gaps between batches
    lag: int  # the readable offsets from `next_offset` on


class _ThrottledError(Exception):
    def __init__(self, delay_seconds: float) -> None:
        self.delay_seconds = delay_seconds


class _FetchSize:
    """Adapts the size of fetches to a quota, under which the broker refuses a response that exceeds it."""

    def __init__(self) -> None:
        self._limit = MAX_FETCH_BYTES
        self._batch_bytes = 0

    @property
    def max_bytes(self) -> int:
        # A truncated last batch counts against the quota too. With a size of 1 the broker sends one batch.
        is_throttled = self._limit < MAX_FETCH_BYTES
        return 1 if is_throttled and self._limit < _MIN_BATCHES_PER_FETCH * self._batch_bytes else self._limit

    def decrease(self) -> None:
        self._limit = max(_MIN_FETCH_BYTES, self._limit // 2)

    def increase(self, last_batch: RecordBatch) -> None:
        self._limit = min(MAX_FETCH_BYTES, self._limit + self._limit // 16)
        self._batch_bytes = len(last_batch.data)


class PartitionReader:
    """Reads one partition. A failed request is retried until `timeout`, then raises RetriableKafkaError."""

    def __init__(self, client: AIOKafkaClient, config: Kafka, topic: str, partition: int) -> None:
        self.topic = topic
        self.partition = partition
        self._client = client
        self._timeout_seconds = config.timeout_seconds
        self._fetch_size = _FetchSize()
        self._leader: int | None = None
        self._next_leader_check = 0.0
        client.add_topic(topic)

    def __str__(self) -> str:
        return f"partition {self.partition} of {self.topic}"

    async def get_start_offset(self) -> int:
        """Return the oldest offset that the partition retains."""
        return await self._retry(partial(self._list_offset, EARLIEST, False))

    async def get_end_offset(self, *, committed: bool = True) -> int:
        """Return the last stable offset or, if not `committed`, the high watermark.

        The last stable offset can lag behind a commit that has been acknowledged.
        """
        return await self._retry(partial(self._list_offset, LATEST, committed))

    async def get_verified_end_offset(self) -> int:
        """Return the high watermark after every in-sync replica has answered, so never a deposed leader's."""

        async def verify(_: int) -> int:
            return await self._list_offset(LATEST, False, await self._find_leader(require_all=True))

        return await self._retry(verify)

    async def find_offset(self, timestamp_ms: int) -> int:
        """Return the first offset at or after `timestamp_ms`, or else the end offset."""
        offset = await self._retry(partial(self._list_offset, timestamp_ms, True))
        return offset if offset >= 0 else await self.get_end_offset()

    async def fetch(
        self, offset: int, max_wait_seconds: float = 0.0, *, single_batch: bool = False
    ) -> FetchResult:
        """Return the batches from `offset` on, as soon as there are any or after `max_wait_seconds`.

        With `single_batch`, it returns at most one.
        It waits while a quota throttles the client: an empty result always means that there is no data.
        """
        max_wait_ms = int(1000 * min(max_wait_seconds, self._timeout_seconds / 2))
        throttled_seconds = 0.0
        while throttled_seconds < MAX_THROTTLE_SECONDS:
            max_bytes = 1 if single_batch else self._fetch_size.max_bytes
            try:
                return await self._retry(partial(self._fetch_from, offset, max_wait_ms, max_bytes))
            except _ThrottledError as error:
                self._fetch_size.decrease()
                throttled_seconds += error.delay_seconds
                await asyncio.sleep(error.delay_seconds)
        raise RetriableKafkaError(
            f"a quota has refused offset {offset} of {self} for {throttled_seconds:.0f} s",
            "raise consumer_byte_rate to at least a tenth of the largest record batch",
        )

    async def fetch_next(self, offset: int) -> FetchResult:
        """Fetch from an `offset` that is known to exist, waiting until its transaction has ended."""
        result = await self.fetch(offset)
        deadline = time.monotonic() + self._timeout_seconds
        while result.next_offset == offset:
            if time.monotonic() > deadline:
                message = f"an unfinished transaction holds {self} back at offset {offset}"
                raise RetriableKafkaError(message, OPEN_TRANSACTION_HINT)
            result = await self.fetch(offset, max_wait_seconds=0.05)
        return result

    async def read(self, start_offset: int, end_offset: int) -> AsyncIterator[RecordBatch]:
        """Yield the batches from `start_offset` up to `end_offset`. The last one may extend past it."""
        while start_offset < end_offset:
            batches, start_offset, _ = await self.fetch_next(start_offset)
            for batch in batches:
                if batch.start_offset < end_offset:
                    yield batch

    async def _fetch_from(self, offset: int, max_wait_ms: int, max_bytes: int, node: int) -> FetchResult:
        topics = [(self.topic, [(self.partition, offset, max_bytes)])]
        response = await self._client.send(
            node, FetchRequest(max_wait_ms, 1, max_bytes, _READ_COMMITTED, topics)
        )
        if not response.topics and response.throttle_time_ms:
            raise _ThrottledError(response.throttle_time_ms / 1000)
        try:
            fields = _get_partition_fields(response)
        except errors.OffsetOutOfRangeError:
            if await self._find_leader() != node:
                raise errors.NotLeaderForPartitionError from None
            raise OffsetOutOfRangeError(f"{self} does not hold offset {offset}") from None
        last_stable_offset = fields[1]
        aborted_transactions = fields[-3 if response.API_VERSION >= 11 else -2] or []
        data = memoryview(fields[-1] or b"")
        batches, next_offset = parse_committed_batches(data, offset, aborted_transactions)
        if batches:
            self._fetch_size.increase(batches[-1])
            self._next_leader_check = time.monotonic() + _LEADER_CHECK_INTERVAL_SECONDS
        return FetchResult(batches, next_offset, max(0, last_stable_offset - next_offset))

    async def _list_offset(self, timestamp_ms: int, committed: bool, node: int) -> int:
        topics = [(self.topic, [(self.partition, timestamp_ms)])]
        response = await self._client.send(node, OffsetRequest(_CONSUMER_REPLICA_ID, int(committed), topics))
        return int(_get_partition_fields(response)[1])

    async def _retry[T](self, send_request: Callable[[int], Awaitable[T]]) -> T:
        """Call `send_request` with the leader's node id until it succeeds."""
        deadline = time.monotonic() + self._timeout_seconds
        backoff_seconds = 0.005
        while True:
            try:
                if self._leader is None or time.monotonic() > self._next_leader_check:
                    self._leader = await self._find_leader()
                    self._next_leader_check = time.monotonic() + _LEADER_CHECK_INTERVAL_SECONDS
                return await send_request(self._leader)
            except errors.TopicAuthorizationFailedError:
                raise AuthorizationError(f"read {self.topic}") from None
            except errors.KafkaError as error:
                self._leader = None
                if time.monotonic() > deadline:
                    raise RetriableKafkaError(f"cannot read {self}: {error!r}") from None
            self._client.force_metadata_update()
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)
            await asyncio.sleep(backoff_seconds)

    async def _find_leader(self, *, require_all: bool = False) -> int:
        """Return the replica that answers as leader with the highest end offset.

        A leader that is cut off from the controller keeps answering, and keeps naming itself in metadata.
        Its successor is one of the replicas that it lists as in sync. With `require_all`, each of those must
        answer.
        """
        cluster = self._client.cluster
        if self.topic in cluster.unauthorized_topics:
            raise errors.TopicAuthorizationFailedError
        metadata = cluster._partitions.get(self.topic, {}).get(self.partition)
        if metadata is None:
            raise errors.UnknownTopicOrPartitionError
        if metadata.leader < 0:
            raise errors.LeaderNotAvailableError
        if len(metadata.replicas) == 1:
            return int(metadata.leader)

        async def get_end_offset(node: int) -> int:
            try:
                async with asyncio.timeout(None if require_all else _LEADER_CHECK_TIMEOUT_SECONDS):
                    return await self._list_offset(LATEST, False, node)
            except errors.NotLeaderForPartitionError:
                return -1

        nodes = list(dict.fromkeys([metadata.leader, *(metadata.isr if require_all else metadata.replicas)]))
        results = await asyncio.gather(*map(get_end_offset, nodes), return_exceptions=True)
        end_offsets = {}
        for node, result in zip(nodes, results, strict=True):
            if isinstance(result, int):
                end_offsets[node] = result
            elif require_all:
                raise result
            else:
                end_offsets[node] = -1
        return int(max(end_offsets, key=end_offsets.__getitem__))


@asynccontextmanager
async def open_readers(config: Kafka) -> AsyncIterator[ReaderFactory]:
    """Connect, and yield a function from topic and partition to its reader.

    The readers share one connection per broker, so a waiting fetch delays the other readers' requests.
    """
    async with open_client(config) as client:
        yield cache(partial(PartitionReader, client, config))


def _get_partition_fields(response: Any) -> list[Any]:
    """Return the fields after the error code, from the response to a request for one partition."""
    if not response.topics:
        raise_for_code(getattr(response, "error_code", 0))
        raise errors.KafkaError("the response has no partition")
    [(_, [(_, error_code, *fields)])] = response.topics
    raise_for_code(error_code)
    return list(fields)
