"""Splits a fetch response into committed record batches, and parses their records."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from aiokafka.errors import KafkaError
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy

from blendcast.engine import MAX_RECORD_BYTES, RecordLines
from blendcast.errors import BlendcastError
from blendcast.kafka.client import codecs
from blendcast.kafka.client.codecs import BATCH_HEADER, CODEC_MASK, Codec, DecompressionError
from blendcast.kafka.client.records import MALFORMED, unpack_values

_CODEC_BYTE = codecs.ATTRIBUTES_OFFSET + 1


class Record(Protocol):
    offset: int
    key: bytes | None
    value: bytes | None


@dataclass
class OversizedBatchRecord:
    """The single record that replaces a batch over MAX_DECOMPRESSED_BYTES.

    Its value exceeds MAX_RECORD_BYTES, so serving, restoring and replaying all reject it in the same way.
    """

    offset: int
    key: bytes | None
    value: bytes | None


class RecordBatch(NamedTuple):
    """One batch as the broker stores it. Each method decompresses it again."""

    start_offset: int  # of the first requested record
    end_offset: int  # exclusive
    timestamp_ms: int  # the log append time; 0 if the producer set the timestamps
    data: memoryview  # header and compressed records
    is_complete: bool  # false if `data` also has records before `start_offset`

    @property
    def codec(self) -> Codec:
        return Codec(self.data[_CODEC_BYTE] & CODEC_MASK)

    def decompress(self) -> memoryview:
        """Return the encoded records without the header, valid until this thread's next decompression.

        Raises DecompressionError for a batch over MAX_DECOMPRESSED_BYTES.
        """
        return codecs.decompress(self.codec, self.data[BATCH_HEADER.size :])

    def get_values(self) -> list[bytes]:
        """Return each record's value, with empty bytes for null."""
        return [record.value or b"" for record in self.get_records()]

    def get_lines(self) -> RecordLines:
        """Like `get_values`, in one buffer."""
        if self.is_complete:
            with suppress(DecompressionError):
                records = np.frombuffer(self.decompress(), np.uint8)
                record_count = BATCH_HEADER.unpack_from(self.data)[-1]
                text = np.empty(len(records), np.uint8)
                offsets = np.zeros(min(max(record_count, 0), len(records)) + 1, np.int64)
                if (text_length := unpack_values(records, text, offsets[1:])) != MALFORMED:
                    return RecordLines(text[:text_length], offsets)
        values = self.get_values()
        text = np.frombuffer(b"\n".join([*values, b""]), np.uint8)
        return RecordLines(text, np.cumsum([0, *(len(value) + 1 for value in values)]))

    def get_records(self) -> list[Record]:
        """Return the records from `start_offset` on."""
        try:
            uncompressed = self._get_uncompressed_batch()
        except DecompressionError:
            return [OversizedBatchRecord(self.start_offset, None, _get_oversized_value())]
        try:
            records = list(DefaultRecordBatch(uncompressed))
        except UnicodeDecodeError:
            records = list(_parse_with_invalid_header_names(uncompressed))
        if self.is_complete:
            return records
        return [record for record in records if record.offset >= self.start_offset]

    def _get_uncompressed_batch(self) -> memoryview | bytearray:
        if not self.data[_CODEC_BYTE] & CODEC_MASK:
            return self.data
        batch = bytearray(self.data[: BATCH_HEADER.size])
        batch[_CODEC_BYTE] &= ~CODEC_MASK
        batch += self.decompress()
        return batch


def parse_committed_batches(
    data: memoryview, start_offset: int, aborted_transactions: list[tuple[int, int]]
) -> tuple[list[RecordBatch], int]:
    """Return the committed batches in `data` from `start_offset` on, and the next offset to fetch.

    `aborted_transactions` has the producer id and first offset of each aborted transaction.
    """
    pending_aborts = sorted(aborted_transactions, key=lambda transaction: -transaction[1])
    aborting_producers = set()
    batches = []
    end_offset = start_offset
    for header, batch_data in _split_batches(data):
        base_offset, _, _, _, _, attributes, last_delta, _, timestamp_ms, producer_id, _, _, count = header
        end_offset = max(end_offset, base_offset + last_delta + 1)
        while pending_aborts and pending_aborts[-1][1] <= base_offset:
            aborting_producers.add(pending_aborts.pop()[0])
        if attributes & codecs.CONTROL_FLAG:
            # Either kind of marker ends the transaction. Compaction may have removed the batch's record.
            aborting_producers.discard(producer_id)
            continue
        is_aborted = attributes & codecs.TRANSACTIONAL_FLAG and producer_id in aborting_producers
        if is_aborted or not count or end_offset <= start_offset:
            continue
        if not DefaultRecordBatch(batch_data).validate_crc():
            raise KafkaError(f"the batch at offset {base_offset} fails its checksum")
        batches.append(
            RecordBatch(
                max(base_offset, start_offset),
                end_offset,
                timestamp_ms if attributes & codecs.LOG_APPEND_TIME_FLAG else 0,
                batch_data,
                base_offset >= start_offset,
            )
        )
    return batches, end_offset


def _split_batches(data: memoryview) -> Iterator[tuple[tuple[int, ...], memoryview]]:
    """The broker truncates its response at the requested size, so a partial last batch is skipped."""
    position = 0
    while position + BATCH_HEADER.size <= len(data):
        header = BATCH_HEADER.unpack_from(data, position)
        base_offset, length, _, magic = header[:4]
        if magic != codecs.MAGIC:
            raise BlendcastError(f"offset {base_offset} is in a record format older than Kafka 0.11")
        end = position + codecs.LENGTH_PREFIX_BYTES + length
        if end > len(data):
            return
        yield header, data[position:end]
        position = end


@cache
def _get_oversized_value() -> bytes:
    return bytes(MAX_RECORD_BYTES + 1)


class _LenientBuffer(bytearray):
    """Decodes invalid UTF-8 with replacement characters, as do its slices."""

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBuffer(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def _parse_with_invalid_header_names(data: memoryview | bytearray) -> Any:
    """aiokafka's compiled parser raises on a header name that is not UTF-8."""
    records = iter(_DefaultRecordBatchPy(data))
    records._buffer = _LenientBuffer(records._buffer)
    return records
