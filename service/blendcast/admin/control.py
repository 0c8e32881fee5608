"""`blendcast control`: sends an operator's events through the input topic, like any others."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from blendcast.admin.progress import wait_until_processed
from blendcast.admin.rejected import read_rejected
from blendcast.admin.streams import restore_stream, restore_streams, suggest_name
from blendcast.engine import Control, Engine, Mute, StreamInfo
from blendcast.errors import BlendcastError
from blendcast.kafka.event_producer import open_event_producer
from blendcast.kafka.partitioning import get_partition
from blendcast.kafka.service import open_service
from blendcast.settings import Kafka
from blendcast.util.patterns import NameFilter

_APPLY_SECONDS = 5.0


class DeliveryResult(NamedTuple):
    is_processed: bool
    rejection_messages: list[str]


async def plan_events(
    config: Kafka, make_event: Callable[[str], Control], name: str, *, is_pattern: bool
) -> list[Control]:
    """Return `make_event` of each stream that `name` selects, if a copy of that stream accepts the event."""
    async with open_service(config) as service:
        if is_pattern:
            copies = await restore_streams(service, NameFilter([name]).matches)
        else:
            copies = [await restore_stream(service, name)]
    events = []
    errors = []
    for copy in copies:
        for stream in copy.describe_streams():
            event = make_event(stream.name)
            if error := _validate_event(copy.engine, stream, event):
                errors.append(BlendcastError(f"in stream {stream.name!r}: {error.message}", error.hint))
            else:
                events.append(event)
    if not events:
        raise errors[0] if errors else BlendcastError(f"no stream matches {name!r}")
    return events


async def send_events(config: Kafka, events: Sequence[Control], annotations: Mapping[str, str]) -> set[bytes]:
    """Send `events` with the extra fields `annotations`, which workers ignore. Returns the record values."""
    records = [
        (event.stream, msgspec.json.encode(msgspec.to_builtins(event) | annotations)) for event in events
    ]
    async with open_event_producer(config) as producer:
        await producer.send(records)
    return {value for _, value in records}


async def deliver_events(
    config: Kafka, events: Sequence[Control], annotations: Mapping[str, str]
) -> DeliveryResult:
    """Like `send_events`, and wait up to 5 s for the workers to process or reject them."""
    async with open_service(config) as service:
        topics = service.topics
        readers = [
            service.get_reader(topics.rejected.name, number)
            for number in range(topics.rejected.partition_count)
        ]
        start_offsets = [await reader.get_end_offset() for reader in readers]
        values = await send_events(config, events, annotations)
        partitions = {
            get_partition(event.stream, topics.input.partition_count, config.partitioner) for event in events
        }
        end_offsets = {
            partition: await service.get_input_reader(partition).get_end_offset(committed=False)
            for partition in partitions
        }
        is_processed = await wait_until_processed(service, end_offsets, _APPLY_SECONDS)
        try:
            messages = [
                f"in stream {rejected.stream!r}: {rejected.message}"
                for reader, start_offset in zip(readers, start_offsets, strict=True)
                async for rejected in read_rejected(reader, start_offset)
                if rejected.record in values
            ]
        except BlendcastError as error:
            message = f"it was sent, but whether it was rejected is unknown: {error.message}"
            raise BlendcastError(message, error.hint) from None
    return DeliveryResult(is_processed, messages)


def _validate_event(engine: Engine, stream: StreamInfo, event: Control) -> BlendcastError | None:
    experts = set(stream.muted).union(*(series.experts for series in stream.series))
    expert = getattr(event, "expert", None)
    if expert is not None and expert not in experts:
        hint = "--unchecked mutes one that is yet to come" if isinstance(event, Mute) else None
        return BlendcastError(f"there is no expert {expert!r}", suggest_name(expert, experts) or hint)
    rejections = engine.process_events([event])
    engine.take_output()
    return BlendcastError(rejections[0].message) if rejections else None
