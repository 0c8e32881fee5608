"""The messages of the rejected topic: one for each input record with at least one invalid event."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from operator import attrgetter

import msgspec
from msgspec import Struct

from blendcast.engine import MAX_NAME_LENGTH, Reason, Rejection
from blendcast.kafka.client.batches import OversizedBatchRecord, RecordBatch
from blendcast.kafka.client.codecs import MAX_DECOMPRESSED_BYTES
from blendcast.kafka.client.writer import KeyValue

MAX_COPIED_BYTES = 256 * 1024
_MAX_PROBLEMS = 20
_MAX_MESSAGE_LENGTH = 600

_encode = msgspec.json.Encoder().encode


class Problem(Struct):
    reason: Reason
    message: str


class Rejected(Struct, tag_field="type", tag="rejected"):
    """`reason`, `message` and `stream` are those of the first problem. Valid events were still used."""

    reason: Reason
    message: str
    stream: str | None
    topic: str
    partition: int
    offset: int
    time: int
    length: int
    record: bytes  # its first MAX_COPIED_BYTES, which JSON holds as base64
    problems: list[Problem]


def encode_rejections(
    topic: str, partition: int, batch: RecordBatch, rejections: Sequence[Rejection]
) -> Iterator[KeyValue]:
    """Yield the records for `rejections`, which are sorted by their index in `batch`."""
    records = batch.get_records()
    for index, group in groupby(rejections, attrgetter("index")):
        record = records[index]
        value = record.value or b""
        record_rejections = list(islice(group, _MAX_PROBLEMS))
        problems = [
            Problem(rejection.reason, _sanitize(rejection.message)) for rejection in record_rejections
        ]
        if isinstance(record, OversizedBatchRecord):
            value = batch.data.tobytes()
            message = (
                f"the batch of offsets {batch.start_offset} to {batch.end_offset - 1} does not decompress "
                f"within {MAX_DECOMPRESSED_BYTES} bytes, so none of it was used; send smaller batches"
            )
            problems = [Problem(Reason.LIMIT, message)]
        stream = record_rejections[0].stream
        rejected = Rejected(
            reason=problems[0].reason,
            message=problems[0].message,
            stream=stream and stream[:MAX_NAME_LENGTH],
            topic=topic,
            partition=partition,
            offset=record.offset,
            time=batch.timestamp_ms,
            length=len(value),
            record=value[:MAX_COPIED_BYTES],
            problems=problems,
        )
        yield rejected.stream.encode() if rejected.stream else None, _encode(rejected)


def _sanitize(message: str) -> str:
    """A message may quote a lone surrogate, which UTF-8 cannot encode."""
    return message[:_MAX_MESSAGE_LENGTH].encode(errors="backslashreplace").decode()
