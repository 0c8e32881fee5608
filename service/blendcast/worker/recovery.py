"""Builds a partition's state after a takeover: from memory, from the state topic, or empty."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from blendcast.errors import StateMismatchError
from blendcast.kafka.checkpoint import Checkpoint
from blendcast.kafka.client.protocol import TopicPartition
from blendcast.kafka.client.reader import PartitionReader
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.kafka.compatibility import (
    BlendsTopicInUseError,
    InputGapError,
    OwnerMismatchError,
    StateMissingError,
    check_compatibility,
)
from blendcast.kafka.restorer import RestoredState, StateRestorer, create_engine
from blendcast.kafka.service import Service
from blendcast.kafka.state_topic import read_state
from blendcast.settings import Kafka, Settings
from blendcast.worker.state import PartitionState

_OVERRIDDEN_BY_FORCE = (OwnerMismatchError, InputGapError, StateMissingError, BlendsTopicInUseError)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    """The settings and flags of `blendcast serve`."""

    settings: Settings
    relearn: bool = False
    force_resume: bool = False

    @property
    def ignored_mismatches(self) -> tuple[type[StateMismatchError], ...]:
        return _OVERRIDDEN_BY_FORCE if self.force_resume else ()


class CommittedState(NamedTuple):
    """A state whose sealed transactions are all known to have committed."""

    state: PartitionState
    state_end_offset: int  # just past its last checkpoint in the state topic

    async def is_current(self, reader: PartitionReader, barrier_offset: int) -> bool:
        """Return whether no other owner has committed before `barrier_offset` in `reader`.

        Rebalances are eager, so a partition often returns to the same worker unchanged.
        """
        if self.state.is_mid_operation:
            return False
        if not await reader.get_start_offset() < self.state_end_offset < barrier_offset:
            return False
        return not await read_state(reader, start_offset=self.state_end_offset, min_end_offset=barrier_offset)


async def recover_partition(
    options: WorkerOptions,
    service: Service,
    partition: int,
    producer: TransactionalProducer,
    barrier_offset: int,
) -> CommittedState:
    """Restore `partition`, apply the settings in `options`, and commit a checkpoint with `producer`.

    `barrier_offset` is the result of `take_over`.
    """
    config = service.config
    topics = service.topics
    policies = options.settings.policies
    restorer = StateRestorer(service, partition)
    restored = await restorer.restore(min_end_offset=barrier_offset, ignored=options.ignored_mismatches)
    restored = restored or await _create_empty_state(options, service, partition)
    restored.checkpoint = replace(
        restored.checkpoint,
        group=config.group,
        input_topic=config.input_topic,
        partitioner=config.partitioner,
    )
    state = PartitionState(restored, config, topics, partition)
    is_new = not restored.history
    if is_new or restored.after_gap or not state.has_policies(policies):
        await state.change_policies(policies, relearn=options.relearn, after_gap=restored.after_gap)
        # One transaction, or a crash would leave snapshots under two sets of settings.
        await state.send_all(producer)
        if not is_new:
            logger.info(
                "new settings are in force", extra={"partition": partition, "offset": state.next_offset}
            )
    else:
        await state.send_sealed(producer)
    await producer.commit()
    if is_new:
        # A marker makes the blends topic non-empty, so that no other new service accepts it.
        numbers = topics.get_output_partitions(topics.blends, partition)
        await producer.begin([TopicPartition(topics.blends.name, number) for number in numbers])
        await producer.commit()
    return CommittedState(state, producer.end_offsets[TopicPartition(topics.state.name, partition)])


def create_checkpoint(config: Kafka, partition_count: int, offset: int, clock_ms: int = 0) -> Checkpoint:
    """Return the checkpoint of a partition that starts at `offset` and `clock_ms`, before any settings."""
    return Checkpoint(
        next_offset=offset,
        clock_ms=clock_ms,
        replay_start_offset=offset,
        replay_start_clock_ms=clock_ms,
        settings_number=-1,
        group=config.group,
        input_topic=config.input_topic,
        partition_count=partition_count,
        partitioner=config.partitioner,
    )


async def _create_empty_state(options: WorkerOptions, service: Service, partition: int) -> RestoredState:
    committed_offset = 0
    for error in await check_compatibility(service, partition, None):
        if not isinstance(error, options.ignored_mismatches):
            raise error
        if isinstance(error, StateMissingError):
            committed_offset = error.committed_offset
    reader = service.get_input_reader(partition)
    start_offset = await reader.get_start_offset()
    if start_offset < committed_offset <= await reader.get_verified_end_offset():
        start_offset = committed_offset
    checkpoint = create_checkpoint(service.config, service.topics.input.partition_count, start_offset)
    engine = create_engine(options.settings.policies, partition, checkpoint)
    return RestoredState(engine=engine, checkpoint=checkpoint, after_gap=bool(committed_offset))
