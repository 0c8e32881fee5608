"""Makes a producer the only writer of a partition. docs/guarantees.md argues why these steps suffice."""

from collections.abc import Collection
from contextlib import aclosing

from blendcast.kafka.checkpoint import BARRIER_KEY
from blendcast.kafka.client.protocol import TopicPartition
from blendcast.kafka.client.transactions import TransactionalProducer, TransactionStatus
from blendcast.kafka.topics import Topics
from blendcast.kafka.transaction_buffer import TransactionBuffer
from blendcast.settings import Kafka

# A fence erases the outcome of the last transaction, but the coordinator stores the new producer's
# transaction timeout. A repair producer records the outcome in that timeout's millisecond remainder, where
# the next owner finds it after a crash. Other producers use whole seconds.
_COMMIT_REMAINDER_MS = 999
_ABORT_REMAINDER_MS = 998
_REPAIR_OUTCOMES = {_COMMIT_REMAINDER_MS: True, _ABORT_REMAINDER_MS: False}
_STATE_OUTCOMES = {
    "PrepareCommit": True,
    "CompleteCommit": True,
    "Ongoing": False,  # the fence aborts it
    "PrepareEpochFence": False,
    "PrepareAbort": False,
    "CompleteAbort": False,
}


async def take_over(producer: TransactionalProducer, config: Kafka, topics: Topics, partition: int) -> int:
    """Fence the previous owner of the input `partition` with the new `producer`.

    Returns an offset of the state partition before which lies everything that earlier owners committed.
    """
    outputs = [
        TopicPartition(topic.name, number)
        for topic in (topics.blends, topics.rejected, topics.state)
        for number in topics.get_output_partitions(topic, partition)
    ]
    await producer.connect()
    if unstable := await producer.find_unstable_partitions(outputs):
        await _repair_markers(producer, config, partition, unstable)
    await producer.fence()
    await producer.wait_until_stable(await producer.find_unstable_partitions(outputs))
    return await _write_barrier(producer, config, topics, partition)


async def _repair_markers(
    producer: TransactionalProducer, config: Kafka, partition: int, unstable: dict[TopicPartition, int]
) -> None:
    """End an empty transaction as the last one ended, which writes any marker that the broker has lost."""
    status = await producer.describe_transaction()
    if status is None or (commit := _get_outcome(status)) is None:
        return
    if status.state == "Ongoing" and status.timeout_ms % 1000 in _REPAIR_OUTCOMES:
        await producer.end_transaction_of(status, commit=commit)  # a fence would abort that repair
    timeout_ms = config.transaction_timeout - 1000 + (_COMMIT_REMAINDER_MS if commit else _ABORT_REMAINDER_MS)
    async with aclosing(TransactionalProducer(config, partition, timeout_ms)) as repair_producer:
        await repair_producer.fence()
        await _write_markers(repair_producer, unstable, commit=commit)
    await producer.wait_until_stable(unstable)


async def _write_markers(
    producer: TransactionalProducer, partitions: Collection[TopicPartition], *, commit: bool
) -> None:
    await producer.begin(partitions)
    await (producer.commit() if commit else producer.abort())


def _get_outcome(status: TransactionStatus) -> bool | None:
    """Return whether the last transaction with records committed, or None if that is unknown."""
    return _REPAIR_OUTCOMES.get(status.timeout_ms % 1000, _STATE_OUTCOMES.get(status.state))


async def _write_barrier(
    producer: TransactionalProducer, config: Kafka, topics: Topics, partition: int
) -> int:
    """A deposed leader can report a stale end offset, but it cannot acknowledge a write."""
    buffer = TransactionBuffer(config.compression)
    buffer.append(topics.state, partition, [(BARRIER_KEY, None)])
    await producer.send(buffer.get_batches())
    await producer.commit()
    return producer.end_offsets[TopicPartition(topics.state.name, partition)]
