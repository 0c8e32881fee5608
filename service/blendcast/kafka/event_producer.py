"""Sends events to the input topic, keyed by stream, each once and in order."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import lru_cache

from blendcast.errors import BlendcastError, RetriableKafkaError
from blendcast.kafka.client.admin import Topic
from blendcast.kafka.client.producer import Producer, RecordTooLargeError, open_producer
from blendcast.kafka.client.protocol import TopicPartition
from blendcast.kafka.client.writer import EncodedBatch, KeyValue, RecordBatchWriter
from blendcast.kafka.partitioning import get_partition
from blendcast.kafka.topics import prepare_input_topic
from blendcast.settings import Kafka

# A worker processes a batch without yielding, so batches stay well below the broker's limit.
_MAX_BATCH_BYTES = 256 * 1024


class EventProducer:
    """Packs the next records while the previous ones are in flight."""

    def __init__(self, config: Kafka, producer: Producer, topic: Topic) -> None:
        self.topic = topic
        self.acknowledged_count = 0
        self._config = config
        self._producer = producer
        self._route = lru_cache(maxsize=2**20)(self._get_key_and_partition)
        self._send_task: asyncio.Task[None] | None = None

    async def send(self, records: Iterable[tuple[str | None, bytes]]) -> None:
        """Start sending `records`, pairs of stream and JSON, once those of the last call are acknowledged."""
        by_partition: defaultdict[int, list[KeyValue]] = defaultdict(list)
        for stream, value in records:
            key, partition = self._route(stream)
            by_partition[partition].append((key, value))
        max_batch_bytes = min(_MAX_BATCH_BYTES, self.topic.max_batch_bytes)
        batches = {}
        for partition, partition_records in by_partition.items():
            writer = RecordBatchWriter(
                max_batch_bytes, compression=self._config.compression, transactional=False
            )
            writer.append_records(partition_records)
            batches[partition] = writer.get_batches()
        await self.flush()
        self._send_task = asyncio.create_task(self._send_batches(batches))
        await asyncio.sleep(0)

    async def flush(self) -> None:
        """Wait until all records are acknowledged."""
        if send_task := self._send_task:
            self._send_task = None
            await send_task

    def _get_key_and_partition(self, stream: str | None) -> tuple[bytes | None, int]:
        if not stream:
            return None, 0
        return stream.encode(), get_partition(stream, self.topic.partition_count, self._config.partitioner)

    async def _send_batches(self, batches: dict[int, list[EncodedBatch]]) -> None:
        async def send_in_order(partition: int) -> None:
            for batch in batches[partition]:
                await self._producer.send_batch(TopicPartition(self.topic.name, partition), batch)
                self.acknowledged_count += batch.record_count()

        try:
            await asyncio.gather(*map(send_in_order, batches))
        except RecordTooLargeError:
            raise BlendcastError(
                f"a record is over max.message.bytes of {self.topic.name}",
                f"split it, or raise that limit ({self.acknowledged_count:,} records were sent)",
            ) from None
        except RetriableKafkaError as error:
            message = f"sending failed after {self.acknowledged_count:,} records: {error.message}"
            raise RetriableKafkaError(message, error.hint) from None


@asynccontextmanager
async def open_event_producer(config: Kafka) -> AsyncIterator[EventProducer]:
    """Open an EventProducer, creating the input topic if it is missing. Leaving the block flushes it."""
    topic = await prepare_input_topic(config)
    async with open_producer(config, enable_idempotence=True) as producer:
        event_producer = EventProducer(config, producer, topic)
        yield event_producer
        await event_producer.flush()
