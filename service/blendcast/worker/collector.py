"""Passes input batches to the engine, and collects its output for the next transaction. No I/O."""

import logging
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, batched, groupby
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from blendcast.engine import Blend, Counts, EncodedRecords, Engine, Mismatch, RecordLines, Rejection
from blendcast.kafka.client.admin import Topic
from blendcast.kafka.client.batches import RecordBatch
from blendcast.kafka.client.protocol import TopicPartition
from blendcast.kafka.client.writer import EncodedBatch, KeyValue
from blendcast.kafka.partitioning import get_partition
from blendcast.kafka.rejections import encode_rejections
from blendcast.kafka.topics import Topics
from blendcast.kafka.transaction_buffer import TransactionBuffer
from blendcast.settings import Kafka

_MAX_BUFFERED_BATCHES = 8
_MIN_GROUP_BYTES = 160 * 1024  # of record values; small batches share one call of the engine
_REJECTIONS_PER_STEP = 256

logger = logging.getLogger(__name__)


class BatchGroup(NamedTuple):
    """Consecutive input batches, each with the values of its records."""

    batches: list[RecordBatch]
    values: list[RecordLines]


def group_batches(batches: Iterable[RecordBatch]) -> Iterator[BatchGroup]:
    """Yield `batches` in groups that are large enough to amortize a call of the engine."""
    group = BatchGroup([], [])
    byte_count = 0
    for batch in batches:
        group.batches.append(batch)
        group.values.append(batch.get_lines())
        byte_count += len(group.values[-1].text)
        if byte_count >= _MIN_GROUP_BYTES:
            yield group
            group = BatchGroup([], [])
            byte_count = 0
    if group.batches:
        yield group


@dataclass
class Transaction:
    """The records of one transaction, and what the metrics learn once it has committed."""

    buffer: TransactionBuffer
    counts: Counts = field(default_factory=Counts)
    arrivals: list[tuple[int, int]] = field(default_factory=list)  # log append time, and blend count
    unmatched_outcome: Mismatch | None = None


class RecordCollector:
    """Encodes the blends and rejections of the input `partition`."""

    def __init__(self, engine: Engine, config: Kafka, topics: Topics, partition: int) -> None:
        self._engine = engine
        self._config = config
        self._topics = topics
        self._partition = partition
        self._transaction = self._create_transaction()

    @property
    def has_records(self) -> bool:
        return bool(self._transaction.buffer.topic_names)

    @property
    def has_output(self) -> bool:
        """Whether there are blends or rejections, for which consumers wait, and not only snapshots."""
        return bool(self._transaction.buffer.topic_names - {self._topics.state.name})

    @property
    def is_full(self) -> bool:
        return self._transaction.buffer.batch_count >= _MAX_BUFFERED_BATCHES

    @property
    def is_overfull(self) -> bool:
        """Whether the buffer should be sent now, although the transaction cannot be sealed yet."""
        return self._transaction.buffer.batch_count >= 2 * _MAX_BUFFERED_BATCHES

    def process_group(self, group: BatchGroup) -> Iterator[None]:
        """Process the records of `group`, and yield after each bounded step."""
        timestamps_ms = [batch.timestamp_ms for batch in group.batches]
        record_counts = list(map(len, group.values))
        record_times = (
            timestamps_ms[0] if len(set(timestamps_ms)) == 1 else np.repeat(timestamps_ms, record_counts)
        )
        rejections = []
        for slice_rejections in self._engine.process_records_in_slices(
            RecordLines.concatenate(group.values), record_times
        ):
            rejections += slice_rejections
            self.collect_output(timestamps_ms[0])
            yield
        starts = [0, *accumulate(record_counts)]
        for position, rows in groupby(
            rejections, lambda rejection: bisect_right(starts, rejection.index) - 1
        ):
            batch_rejections = [replace(row, index=row.index - starts[position]) for row in rows]
            yield from self.add_rejections(group.batches[position], batch_rejections)

    def collect_output(self, arrival_ms: int = 0) -> None:
        """Take the engine's output. `arrival_ms` is the log append time of the input that caused it, or 0."""
        output = self._engine.take_output(encode=True)
        transaction = self._transaction
        transaction.counts += output.counts
        transaction.unmatched_outcome = output.mismatch or transaction.unmatched_outcome
        if output.records and len(output.blends):
            self._add_blends(output.records)
            if arrival_ms:
                transaction.arrivals.append((arrival_ms, len(output.blends)))

    def add_rejections(self, batch: RecordBatch, rejections: Sequence[Rejection]) -> Iterator[None]:
        """Add `rejections`, which are sorted by their index in `batch`, and yield after each bounded step."""
        topic = self._topics.rejected
        [partition] = self._topics.get_output_partitions(topic, self._partition)
        records = encode_rejections(self._topics.input.name, self._partition, batch, rejections)
        for step_records in batched(records, _REJECTIONS_PER_STEP, strict=False):
            self._transaction.buffer.append(topic, partition, step_records)
            yield

    def add_state_records(self, records: Iterable[KeyValue]) -> None:
        """Add `records` for this partition of the state topic."""
        self._transaction.buffer.append(self._topics.state, self._partition, records)

    def take_batches(self) -> dict[TopicPartition, list[EncodedBatch]]:
        """Return the records collected so far, to be sent ahead of the rest of their transaction."""
        buffer = self._transaction.buffer
        self._transaction.buffer = TransactionBuffer(self._config.compression)
        return buffer.get_batches()

    def take_transaction(self) -> Transaction:
        """Return everything collected so far, and start an empty transaction."""
        transaction = self._transaction
        self._transaction = self._create_transaction()
        return transaction

    def _create_transaction(self) -> Transaction:
        return Transaction(TransactionBuffer(self._config.compression))

    def _add_blends(self, records: EncodedRecords) -> None:
        topic = self._topics.blends
        partitions = self._topics.get_output_partitions(topic, self._partition)
        if len(partitions) == 1 and np.diff(records.offsets).max() <= topic.max_record_bytes:
            self._transaction.buffer.get_writer(topic, partitions[0]).append_columns(*records)
            return
        by_partition = defaultdict(list)
        for key, value in records.list_pairs():
            position = get_partition(key.decode(), len(partitions), self._config.partitioner)
            by_partition[partitions[position]].append((key, _fit_blend(value, topic)))
        for partition, partition_pairs in by_partition.items():
            self._transaction.buffer.append(topic, partition, partition_pairs)


def _fit_blend(value: bytes, topic: Topic) -> bytes:
    """A record that the broker refuses would block the partition, so an oversized blend drops its weights."""
    if len(value) <= topic.max_record_bytes:
        return value
    blend = msgspec.json.decode(value, type=Blend)
    logger.warning(
        "a blend is published without its weights; raise max.message.bytes on the topic",
        extra={"stream": blend.stream, "bytes": len(value), "topic": topic.name},
    )
    return msgspec.json.encode(replace(blend, weights={}, missing=None))
