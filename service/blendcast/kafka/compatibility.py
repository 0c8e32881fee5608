"""Decides whether a partition's stored state fits a service. Every command uses this one check."""

from blendcast.errors import StateMismatchError
from blendcast.kafka.checkpoint import Checkpoint
from blendcast.kafka.client.admin import open_admin
from blendcast.kafka.service import Service
from blendcast.kafka.state_topic import read_last_checkpoint

_RESUME_HINT = "`blendcast serve --force-resume` goes on with the stored weights"


class LayoutMismatchError(StateMismatchError):
    """The state was written for another partition count or partitioner."""


class OwnerMismatchError(StateMismatchError):
    """The state belongs to another consumer group or input topic."""


class InputGapError(StateMismatchError):
    """The input topic lacks records that the state needs.

    A forced restore replays from `replay_start_offset`, and then continues at `resume_offset`.
    """

    def __init__(self, message: str, *, replay_start_offset: int, resume_offset: int) -> None:
        super().__init__(message, f"{_RESUME_HINT}, from offset {resume_offset}")
        self.replay_start_offset = replay_start_offset
        self.resume_offset = resume_offset


class StateMissingError(StateMismatchError):
    """There is no state, although the consumer group has read up to `committed_offset`."""

    def __init__(self, message: str, *, committed_offset: int) -> None:
        hint = "check state_topic, or go on from there with fresh weights by `blendcast serve --force-resume`"
        super().__init__(message, hint)
        self.committed_offset = committed_offset


class BlendsTopicInUseError(StateMismatchError):
    """A new service would publish to a topic that another service has written to."""


async def check_compatibility(
    service: Service, partition: int, checkpoint: Checkpoint | None
) -> list[StateMismatchError]:
    """Return every reason why `service` must not continue `partition` from `checkpoint`.

    `checkpoint` is None if the partition has no state. The caller raises the errors that it cannot override.
    """
    if checkpoint:
        return [
            *check_checkpoint(service, partition, checkpoint),
            *await _check_input(service, partition, checkpoint),
        ]
    # A partition that was just added is empty, while the weights of its streams are in the others.
    first_checkpoint = await read_last_checkpoint(service.get_state_reader(0))
    errors = check_checkpoint(service, 0, first_checkpoint) if first_checkpoint else []
    return errors + (
        await _check_group_offset(service, partition) or await _check_blends_topic(service, partition)
    )


def check_checkpoint(service: Service, partition: int, checkpoint: Checkpoint) -> list[StateMismatchError]:
    """The part of `check_compatibility` that compares `checkpoint` with the settings, without I/O."""
    config = service.config
    partition_count = service.topics.input.partition_count
    errors: list[StateMismatchError] = []
    layout = (
        f"partition {partition} of {config.state_topic} was written for {checkpoint.partition_count} "
        f"partitions under {checkpoint.partitioner}"
    )
    if checkpoint.partition_count != partition_count:
        errors.append(
            LayoutMismatchError(f"{layout}, and there are {partition_count}", "run: blendcast repartition")
        )
    elif partition_count > 1 and checkpoint.partitioner != config.partitioner:
        hint = (
            f"set partitioner = {checkpoint.partitioner!r}, or run: blendcast repartition "
            f"--partitioner {config.partitioner}"
        )
        errors.append(LayoutMismatchError(f"{layout}, not {config.partitioner}", hint))
    if (checkpoint.group, checkpoint.input_topic) != (config.group, config.input_topic):
        errors.append(
            OwnerMismatchError(
                f"{config.state_topic} belongs to the group {checkpoint.group} "
                f"reading {checkpoint.input_topic}",
                "give this service its own state_topic and blends_topic or, if that one has stopped "
                f"permanently, {_RESUME_HINT}",
            )
        )
    return errors


async def _check_input(service: Service, partition: int, checkpoint: Checkpoint) -> list[StateMismatchError]:
    reader = service.get_input_reader(partition)
    start_offset = await reader.get_start_offset()
    end_offset = await reader.get_end_offset(committed=False)
    if end_offset < checkpoint.next_offset:
        end_offset = await reader.get_verified_end_offset()
    oldest_batches = (await reader.fetch(start_offset, single_batch=True)).batches
    is_recreated = any(
        batch.start_offset < checkpoint.next_offset and batch.timestamp_ms > checkpoint.clock_ms
        for batch in oldest_batches
    )
    if is_recreated or end_offset < checkpoint.next_offset:
        message = f"{reader} is not the log that the stored state was read from"
        return [
            InputGapError(message, replay_start_offset=checkpoint.next_offset, resume_offset=start_offset)
        ]
    if checkpoint.replay_start_offset < start_offset:
        message = (
            f"{reader} starts at offset {start_offset}, and the stored state needs it from "
            f"{checkpoint.replay_start_offset}"
        )
        resume_offset = max(start_offset, checkpoint.next_offset)
        return [InputGapError(message, replay_start_offset=start_offset, resume_offset=resume_offset)]
    return []


async def _check_group_offset(service: Service, partition: int) -> list[StateMismatchError]:
    config = service.config
    async with open_admin(config) as admin:
        committed_offset = await admin.get_committed_offset(partition)
    if not committed_offset:
        return []
    message = (
        f"the group {config.group} has read {service.get_input_reader(partition)} up to offset "
        f"{committed_offset}, but {config.state_topic} holds no state for it"
    )
    return [StateMissingError(message, committed_offset=committed_offset)]


async def _check_blends_topic(service: Service, partition: int) -> list[StateMismatchError]:
    """Uses offsets only, since a worker may not read the blends topic.

    A service commits a checkpoint before it writes there. So if the topic has records and the state topic,
    read afterwards, has no checkpoint, another service wrote them.
    """
    topics = service.topics
    readers = [
        service.get_reader(topics.blends.name, number)
        for number in topics.get_output_partitions(topics.blends, partition)
    ]
    if all(
        [
            await reader.get_start_offset() == await reader.get_end_offset(committed=False)
            for reader in readers
        ]
    ):
        return []
    for number in range(topics.state.partition_count):
        if await read_last_checkpoint(service.get_state_reader(number)):
            return []
    return [
        BlendsTopicInUseError(
            f"another service has written to {topics.blends.name}, so its readers could get each blend twice",
            "give this service its own blends_topic or, if the other one has stopped or has other streams, "
            "run `blendcast serve --force-resume` once",
        )
    ]
