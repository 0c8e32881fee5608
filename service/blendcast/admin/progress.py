"""How far the workers have got, as their topics show it."""

from blendcast.kafka.checkpoint import StateMetadata
from blendcast.kafka.client.reader import PartitionReader
from blendcast.kafka.service import Service
from blendcast.kafka.state_topic import read_last_checkpoint, read_state_index
from blendcast.util.waiting import wait_until

# Output records have the workers' timestamps, and their clocks may be behind the broker's.
MAX_CLOCK_SKEW_MS = 300_000


async def read_metadata(service: Service, partition: int) -> StateMetadata | None:
    """Return the checkpoint and settings history of `partition`, or None if no worker has run it."""
    index = await read_state_index(service.get_state_reader(partition))
    return index.metadata if index else None


async def wait_until_processed(service: Service, end_offsets: dict[int, int], timeout_seconds: float) -> bool:
    """Return whether workers commit the input before `end_offsets`, by partition, in `timeout_seconds`."""
    pending = dict(end_offsets)

    async def is_processed() -> bool:
        for partition, end_offset in list(pending.items()):
            checkpoint = await read_last_checkpoint(service.get_state_reader(partition))
            reader = service.get_input_reader(partition)
            if not checkpoint or await has_records(reader, checkpoint.next_offset, end_offset):
                return False
            del pending[partition]
        return True

    try:
        return await wait_until(is_processed, timeout_seconds)
    except TimeoutError:
        return False


async def has_records(reader: PartitionReader, start_offset: int, end_offset: int) -> bool:
    """Return whether `reader` has a record in this range. Transaction markers also occupy offsets."""
    start_offset = max(start_offset, await reader.get_start_offset())
    return await anext(reader.read(start_offset, end_offset), None) is not None
