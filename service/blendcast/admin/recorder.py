"""`blendcast record`: decides what to read of each partition, and writes it all in order of time."""

import asyncio
import heapq
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from blendcast.admin import origins
from blendcast.admin.live_blends import LiveBlends, get_blend_end_offsets
from blendcast.admin.origins import Origin
from blendcast.admin.partition_recorder import PartitionRecorder, Replica
from blendcast.admin.progress import has_records, read_metadata, wait_until_processed
from blendcast.admin.timestamps import format_timestamp
from blendcast.errors import BlendcastError
from blendcast.kafka.service import Service, open_service
from blendcast.recording.frames import PartitionRange
from blendcast.recording.writer import create_recording
from blendcast.settings import Kafka
from blendcast.util.files import check_output_path
from blendcast.util.patterns import NameFilter

_CATCH_UP_SECONDS = 2.0


@dataclass(frozen=True, kw_only=True)
class Request:
    out: Path
    streams: Sequence[str] = ()
    partition: int | None = None
    since: int | None = None  # epoch milliseconds
    until: int | None = None
    from_offset: int | None = None
    to_offset: int | None = None
    live: bool = False
    seconds: float = 0.0
    after: Path | None = None
    events_only: bool = False


class Recorded(NamedTuple):
    spans: list[PartitionRange]
    counts: Counter[str]  # of events and blends
    unread: int  # offsets at the end that no worker had read


async def record(
    kafka: Kafka, request: Request, progress: Callable[[str, float], None] = lambda stage, share: None
) -> Recorded:
    _validate_request(request)
    async with open_service(kafka) as service:
        partitions, choice, starts = await _select_origins(service, request)
        await asyncio.sleep(request.seconds)
        ends = {
            partition: await service.get_input_reader(partition).get_end_offset() for partition in partitions
        }
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        recorders = [
            await _create_recorder(service, request, choice, partition, starts.get(partition), end, deadline)
            for partition, end in ends.items()
        ]
        spans, topic = [recorder.span for recorder in recorders], service.topics.input
        total = sum(recorder.span.end_offset - recorder.first_offset for recorder in recorders)
        with create_recording(
            request.out,
            topic=topic.name,
            partition_count=topic.partition_count,
            partitioner=kafka.partitioner,
            ranges=spans,
            stream_patterns=choice.patterns,
        ) as writer:
            count = 0
            async for partition, lines in _merge_by_timestamp(recorders):
                writer.write_lines(partition, lines)
                if (count := count + 1) % 64 == 0:
                    done = sum(max(0, recorder.offset - recorder.first_offset) for recorder in recorders)
                    progress("Recording", done / (total or 1))
    unread = sum(
        recorder.span.end_offset - recorder.replica.until for recorder in recorders if recorder.replica
    )
    return Recorded(spans, sum((recorder.counts for recorder in recorders), Counter()), unread)


def _validate_request(request: Request) -> None:
    exclusive_flags: list[dict[str, object]] = [
        {"--live": request.live or None, "--since": request.since, "--from-offset": request.from_offset},
        {"--until": request.until, "--to-offset": request.to_offset, "--seconds": request.seconds or None},
        {
            "--live": request.live or None,
            "--after": request.after,
            "--events-only": request.events_only or None,
        },
    ]
    for flags in exclusive_flags:
        if len(given := [flag for flag, value in flags.items() if value is not None]) > 1:
            raise BlendcastError(f"give either {given[0]} or {given[1]}")
    if request.since is not None and request.until is not None and request.since >= request.until:
        since, until = map(format_timestamp, (request.since, request.until))
        raise BlendcastError(f"--since ({since}) must be before --until ({until})")
    if (
        request.from_offset is not None
        and request.to_offset is not None
        and request.from_offset >= request.to_offset
    ):
        raise BlendcastError(
            f"--from-offset ({request.from_offset}) must be less than --to-offset ({request.to_offset})"
        )
    check_output_path(request.out, request.after)


async def _select_origins(
    service: Service, request: Request
) -> tuple[Sequence[int], NameFilter, dict[int, Origin]]:
    """The partitions and streams to record, and the state from which each partition starts, if known."""
    topic, choice = service.topics.input, NameFilter(request.streams)
    starts: dict[int, Origin] = {}
    partitions: Sequence[int] = range(topic.partition_count)
    if request.after:
        earlier, starts = origins.load_final_origins(service, request.after)
        if earlier.stream_patterns and not set(request.streams) <= set(earlier.stream_patterns):
            raise BlendcastError(
                f"{request.after} holds only the streams {', '.join(earlier.stream_patterns)}"
            )
        partitions, choice = sorted(starts), NameFilter(request.streams or earlier.stream_patterns)
    if request.partition is not None:
        if request.partition not in partitions:
            raise BlendcastError(f"{request.after or topic.name} has no partition {request.partition}")
        partitions = [request.partition]
    if len(partitions) > 1 and (request.from_offset is not None or request.to_offset is not None):
        raise BlendcastError(f"each partition of {topic.name} has its own offsets; add --partition N")
    if request.live:
        starts = {
            partition: await origins.restore_live_origin(service, partition) for partition in partitions
        }
    return partitions, choice, starts


async def _create_recorder(
    service: Service,
    request: Request,
    choice: NameFilter,
    partition: int,
    origin: Origin | None,
    end_offset: int,
    deadline: float,
) -> PartitionRecorder:
    reader = service.get_input_reader(partition)
    start_offset = await reader.get_start_offset()
    start = request.from_offset if request.since is None else await reader.find_offset(request.since)
    end = request.to_offset if request.until is None else await reader.find_offset(request.until)
    await wait_until_processed(
        service, {partition: min(end_offset, end_offset if end is None else end)}, deadline - time.monotonic()
    )
    blend_ends = await get_blend_end_offsets(service, partition)
    progress = await read_metadata(service, partition)
    if progress:
        end_offset = max(end_offset, min(progress.checkpoint.next_offset, await reader.get_end_offset()))
    if (
        origin
        and start is not None
        and start < origin.offset
        and await has_records(reader, start, origin.offset)
    ):
        raise BlendcastError(f"the range starts before {request.after} ends; give an earlier one as --after")
    start = min(max(start or 0, start_offset, origin.offset if origin else 0), end_offset)
    span = PartitionRange(partition, start, end_offset if end is None else min(max(end, start), end_offset))

    if progress is None:
        span.unverifiable_reason = "no worker has run yet"
        return PartitionRecorder(reader, span, choice, [], None)
    origin = origin or origins.get_initial_origin(service, partition, progress)
    if request.events_only:
        span.unverifiable_reason = "--events-only left out the state and the live blends"
    else:
        span.unverifiable_reason = origins.find_obstacle(
            origin, progress, start_offset, span.start_offset, span.end_offset
        )
    if span.unverifiable_reason:
        return PartitionRecorder(reader, span, choice, progress.history, None)
    position = progress.checkpoint.next_offset
    live = LiveBlends(service, partition, choice, origin.blends)
    replica = Replica(
        origin, live, min(span.end_offset, position), blend_ends if span.end_offset >= position else None
    )
    return PartitionRecorder(reader, span, choice, progress.history, replica)


async def _merge_by_timestamp(recorders: Sequence[PartitionRecorder]) -> AsyncIterator[tuple[int, bytes]]:
    """So that the file also makes sense to one engine, and to a person."""
    sources = {recorder.span.partition: recorder.pieces() for recorder in recorders}
    heads = [(0, partition, b"") for partition in sources]
    while heads:
        _, partition, lines = heads[0]
        yield partition, lines
        if piece := await anext(sources[partition], None):
            heapq.heapreplace(heads, (piece[0], partition, piece[1]))
        else:
            heapq.heappop(heads)
