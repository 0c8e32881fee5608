"""`blendcast rejected`: the rejected topic, summarized by reason.

The field names of these structs are the keys of `--json`.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection

import msgspec
from msgspec import Struct

from blendcast.admin.progress import MAX_CLOCK_SKEW_MS
from blendcast.admin.timestamps import format_timestamp
from blendcast.engine import Reason
from blendcast.kafka.client.reader import PartitionReader
from blendcast.kafka.rejections import Rejected
from blendcast.kafka.service import open_service
from blendcast.settings import Kafka
from blendcast.util.patterns import NameFilter

_TOP_STREAMS = 5
_decode = msgspec.json.Decoder(Rejected).decode


class Example(Struct):
    time: str
    partition: int
    offset: int
    stream: str | None
    message: str
    length: int
    text: str  # the record, with any bytes that are not UTF-8 spelled out


class ReasonSummary(Struct):
    reason: Reason
    count: int
    streams: dict[str, int]  # those with the most
    latest: list[Example]


async def read_rejected(reader: PartitionReader, start: int) -> AsyncIterator[Rejected]:
    async for batch in reader.read(start, await reader.get_end_offset()):
        for value in batch.get_values():
            try:
                yield _decode(value)
            except msgspec.MsgspecError:
                continue  # written by another program


async def summarize_rejections(
    kafka: Kafka, *, since: int | None, streams: NameFilter, reasons: Collection[Reason], examples: int
) -> list[ReasonSummary]:
    """Count the rejections of `streams` from the timestamp `since`, most frequent of `reasons` first.

    Each summary has the latest `examples` records. A record with several reasons counts under each.
    """
    counts: defaultdict[Reason, Counter[str | None]] = defaultdict(Counter)
    latest: defaultdict[Reason, list[tuple[int, int, int, int, Rejected]]] = defaultdict(list)
    sequence_number = 0
    async with open_service(kafka) as service:
        for partition in range(service.topics.rejected.partition_count):
            reader = service.get_reader(kafka.rejected_topic, partition)
            start = (
                await reader.find_offset(max(0, since - MAX_CLOCK_SKEW_MS))
                if since
                else await reader.get_start_offset()
            )
            async for rejected in read_rejected(reader, start):
                if rejected.time < (since or 0) or not streams.matches(rejected.stream or ""):
                    continue
                sequence_number += 1
                for reason in {problem.reason for problem in rejected.problems}:
                    counts[reason][rejected.stream] += 1
                    keep = heapq.heappush if len(latest[reason]) < examples else heapq.heappushpop
                    keep(
                        latest[reason],
                        (rejected.time, rejected.partition, rejected.offset, sequence_number, rejected),
                    )
    summaries = [
        ReasonSummary(
            reason,
            by_stream.total(),
            dict([(name, count) for name, count in by_stream.most_common() if name][:_TOP_STREAMS]),
            [_make_example(rejected, reason) for *_, rejected in sorted(latest[reason], reverse=True)],
        )
        for reason, by_stream in counts.items()
        if not reasons or reason in reasons
    ]
    return sorted(summaries, key=lambda summary: (-summary.count, summary.reason))


def _make_example(rejected: Rejected, reason: Reason) -> Example:
    message = next(problem.message for problem in rejected.problems if problem.reason == reason)
    text = rejected.record.decode(errors="backslashreplace")
    return Example(
        format_timestamp(rejected.time),
        rejected.partition,
        rejected.offset,
        rejected.stream,
        message,
        rejected.length,
        text,
    )
