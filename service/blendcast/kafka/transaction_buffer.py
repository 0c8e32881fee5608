"""The records of one transaction, before they are sent."""

from collections.abc import Iterable

from blendcast.kafka.client.admin import Topic
from blendcast.kafka.client.protocol import TopicPartition
from blendcast.kafka.client.writer import EncodedBatch, KeyValue, RecordBatchWriter


class TransactionBuffer:
    """One RecordBatchWriter for each destination, compressing as the `compression` setting says."""

    def __init__(self, compression: str) -> None:
        self._compression = compression
        self._writers: dict[TopicPartition, RecordBatchWriter] = {}

    @property
    def topic_names(self) -> set[str]:
        return {destination.topic for destination in self._writers}

    @property
    def batch_count(self) -> int:
        return sum(writer.batch_count for writer in self._writers.values())

    def get_writer(self, topic: Topic, partition: int) -> RecordBatchWriter:
        """Return the writer for `partition` of `topic`, creating it on first use."""
        destination = TopicPartition(topic.name, partition)
        if destination not in self._writers:
            self._writers[destination] = RecordBatchWriter(
                topic.max_batch_bytes, compression=self._compression, transactional=True
            )
        return self._writers[destination]

    def append(self, topic: Topic, partition: int, records: Iterable[KeyValue]) -> None:
        """Append `records` for `partition` of `topic`."""
        self.get_writer(topic, partition).append_records(records)

    def get_batches(self) -> dict[TopicPartition, list[EncodedBatch]]:
        """Return the batches of each destination, as TransactionalProducer.send takes them."""
        return {destination: writer.get_batches() for destination, writer in self._writers.items()}
