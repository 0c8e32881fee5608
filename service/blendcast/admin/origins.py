"""The states from which an exact replay can start: initial, live, or final in an earlier recording."""

from dataclasses import dataclass
from pathlib import Path

from blendcast.admin.live_blends import get_blend_end_offsets
from blendcast.engine import Engine, Placement, load_engine, parse_policies
from blendcast.errors import BlendcastError
from blendcast.kafka.checkpoint import StateMetadata
from blendcast.kafka.compatibility import OwnerMismatchError
from blendcast.kafka.partitioning import make_partition_check
from blendcast.kafka.restorer import StateRestorer
from blendcast.kafka.service import Service
from blendcast.recording import frames
from blendcast.recording.frames import BlendPosition
from blendcast.recording.reader import FinalState, read_entries

CHAIN_HINT = "begin with `blendcast record --live`, and give each later recording the last as --after"


@dataclass
class Origin:
    engine: Engine
    offset: int
    settings: int  # the number of the change in force
    blends: dict[int, BlendPosition]


def get_initial_origin(service: Service, partition: int, progress: StateMetadata) -> Origin:
    first = progress.history[0]
    engine = Engine(parse_policies(first.policies), _make_partition_check(service, partition))
    numbers = service.topics.get_output_partitions(service.topics.blends, partition)
    cursor_offsets = {number: BlendPosition(0, is_exact=True) for number in numbers}
    return Origin(engine, first.offset, -1 if first.after_gap else 0, cursor_offsets)


async def restore_live_origin(service: Service, partition: int) -> Origin:
    ends = await get_blend_end_offsets(service, partition)
    restored = await StateRestorer(service, partition).restore(ignored=(OwnerMismatchError,))
    if restored is None:
        raise BlendcastError(
            f"no worker has run {service.get_input_reader(partition)} yet, so it has no live state"
        )
    cursor_offsets = {number: BlendPosition(offset, is_exact=False) for number, offset in ends.items()}
    return Origin(
        restored.engine, restored.checkpoint.next_offset, restored.checkpoint.settings_number, cursor_offsets
    )


def load_final_origins(service: Service, path: Path) -> tuple[frames.Header, dict[int, Origin]]:
    """Where each partition of a recording ends."""
    header = None
    origins: dict[int, Origin] = {}
    for entry in read_entries(path):
        match entry:
            case frames.Header():
                header = entry
                origins = {}
            case FinalState(partition, state, frames.Checkpoint(offset, settings, blends)):
                engine = load_engine(state)
                engine.set_placement(_make_partition_check(service, partition))
                origins[partition] = Origin(engine, offset, settings, blends)
    if header is None:
        raise BlendcastError(f"--after needs a file from `blendcast record`, and {path} is none")
    topic = service.topics.input
    if (header.topic, header.partition_count) != (topic.name, topic.partition_count):
        raise BlendcastError(
            f"{path} is of {header.topic} with {header.partition_count} partitions, not of {topic.name} with "
            f"{topic.partition_count}; {CHAIN_HINT}"
        )
    if any(span.partition not in origins for span in header.ranges):
        raise BlendcastError(f"{path} does not end with a state; {CHAIN_HINT}")
    return header, origins


def find_obstacle(
    origin: Origin, progress: StateMetadata, start_offset: int, start: int, end: int
) -> str | None:
    """Why this origin does not lead to what the workers did between these offsets, if it does not."""
    position, history = progress
    if origin.offset > position.next_offset or origin.settings > position.settings_number:
        return f"the service is behind the earlier recording, so it is another one; {CHAIN_HINT}"
    if origin.offset < start_offset:
        return (
            f"the input from offset {origin.offset} to {start_offset} has expired, and no later state "
            f"was saved; {CHAIN_HINT}"
        )
    for change in history[origin.settings + 1 :]:
        if change.after_gap and (change.offset < end or change.offset <= start):
            return (
                f"the state at offset {change.offset} came from `repartition` or --force-resume, not from "
                f"the input before it; {CHAIN_HINT}"
            )
    if start > position.next_offset:
        return f"no worker has read as far as offset {start}"
    return None


def _make_partition_check(service: Service, partition: int) -> Placement:
    return make_partition_check(partition, service.topics.input.partition_count, service.config.partitioner)
