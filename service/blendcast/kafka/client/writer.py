"""Builds record batches, at a tenth of the cost per record of aiokafka's `send`."""

import struct
import time
from collections.abc import Iterable

import numpy as np
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c
from numpy.typing import NDArray

from blendcast.kafka.client import codecs
from blendcast.kafka.client.codecs import BATCH_HEADER, Codec
from blendcast.kafka.client.records import MAX_RECORD_OVERHEAD, pack_records

type KeyValue = tuple[bytes | None, bytes | None]

_MIN_COMPRESSED_BYTES = 2048
_NO_HEADERS: list[tuple[str, bytes]] = []
_UNSET = -1


class EncodedBatch:
    """A header and compressed records. It has the methods that aiokafka's producer calls on a batch.

    `records` has `record_count` records in Kafka's encoding, with offset deltas from 0 and timestamp deltas
    of 0. They are copied, so the caller may reuse the buffer.
    """

    def __init__(
        self, records: memoryview, record_count: int, *, codec: Codec, transactional: bool, timestamp_ms: int
    ) -> None:
        if len(records) < _MIN_COMPRESSED_BYTES:
            codec = Codec.NONE
        self._record_count = record_count
        self._buffer = bytearray(BATCH_HEADER.size)
        self._buffer += codecs.compress(codec, records) if codec else records
        length = len(self._buffer) - codecs.LENGTH_PREFIX_BYTES
        attributes = codec | (codecs.TRANSACTIONAL_FLAG if transactional else 0)
        BATCH_HEADER.pack_into(
            self._buffer,
            0,
            *(0, length, _UNSET, codecs.MAGIC, 0, attributes, record_count - 1),
            *(timestamp_ms, timestamp_ms, _UNSET, _UNSET, _UNSET, record_count),
        )

    def record_count(self) -> int:
        return self._record_count

    def size(self) -> int:
        return len(self._buffer)

    def close(self) -> None:
        pass

    def closed(self) -> bool:
        return True

    def _set_producer_state(self, producer_id: int, epoch: int, sequence: int) -> None:
        struct.pack_into(">qhi", self._buffer, codecs.PRODUCER_ID_OFFSET, producer_id, epoch, sequence)

    def _build(self) -> bytearray:
        checksum = calc_crc32c(memoryview(self._buffer)[codecs.ATTRIBUTES_OFFSET :])
        struct.pack_into(">I", self._buffer, codecs.CRC_OFFSET, checksum)
        return self._buffer


class RecordBatchWriter:
    """Packs one partition's records into batches of at most `max_batch_bytes` before compression.

    `compression` is the setting of that name.
    """

    def __init__(self, max_batch_bytes: int, *, compression: str, transactional: bool) -> None:
        self.max_batch_bytes = max_batch_bytes
        self._codec = Codec[compression.upper()]
        self._transactional = transactional
        self._batches: list[EncodedBatch] = []
        self._builder = self._create_builder()
        self._packed_records = bytearray()  # the open batch, if `append_columns` began it
        self._open_record_count = 0
        self._timestamp_ms = 0

    @property
    def batch_count(self) -> int:
        return len(self._batches) + bool(self._open_record_count)

    def append_records(self, records: Iterable[KeyValue]) -> None:
        """Append `records`. One that exceeds `max_batch_bytes` gets a batch of its own."""
        if self._packed_records:
            self._close_batch()
        if not self._open_record_count:
            self._timestamp_ms = int(time.time() * 1000)
        append = self._builder.append
        count = self._open_record_count
        for key, value in records:
            if append(count, 0, key, value, _NO_HEADERS) is None:
                self._open_record_count = count
                self._close_batch()  # now, while its records are in the CPU cache
                append = self._builder.append
                count = 0
                append(count, 0, key, value, _NO_HEADERS)
            count += 1
        self._open_record_count = count

    def append_columns(self, data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> None:
        """Append the keys and values in `data`, which `offsets` delimits as for `pack_records`."""
        if self._builder.size() > BATCH_HEADER.size:
            self._close_batch()
        records = np.empty(len(data) + len(offsets) // 2 * MAX_RECORD_OVERHEAD, np.uint8)
        while len(offsets) > 1:
            if not self._open_record_count:
                self._timestamp_ms = int(time.time() * 1000)
            free_bytes = self.max_batch_bytes - BATCH_HEADER.size - len(self._packed_records)
            record_count, byte_count = pack_records(
                data, offsets, self._open_record_count, free_bytes, records
            )
            self._packed_records += records[:byte_count].data
            self._open_record_count += record_count
            offsets = offsets[2 * record_count :]
            if len(offsets) > 1:
                self._close_batch()

    def get_batches(self) -> list[EncodedBatch]:
        """Close the open batch and return all batches in order."""
        self._close_batch()
        return self._batches

    def _close_batch(self) -> None:
        if self._open_record_count:
            records = (
                memoryview(self._packed_records) or memoryview(self._builder.build())[BATCH_HEADER.size :]
            )
            self._add_batch(records, self._open_record_count)
            self._packed_records = bytearray()
            self._builder = self._create_builder()
            self._open_record_count = 0

    def _add_batch(self, records: memoryview, record_count: int) -> None:
        batch = EncodedBatch(
            records,
            record_count,
            codec=self._codec,
            transactional=self._transactional,
            timestamp_ms=self._timestamp_ms,
        )
        self._batches.append(batch)

    def _create_builder(self) -> DefaultRecordBatchBuilder:
        return DefaultRecordBatchBuilder(
            codecs.MAGIC, Codec.NONE, False, _UNSET, _UNSET, _UNSET, self.max_batch_bytes
        )
