"""The header layout and the compression codecs of Kafka's record batch format, version 2."""

import mmap
import struct
import threading
from collections.abc import Buffer
from enum import IntEnum

import cramjam

MAX_DECOMPRESSED_BYTES = 32 * 1024 * 1024

# Base offset, length, leader epoch, magic, CRC, attributes, last offset delta, first timestamp,
# max timestamp, producer id, producer epoch, base sequence, record count.
BATCH_HEADER = struct.Struct(">qiibIhiqqqhii")
MAGIC = 2
LENGTH_PREFIX_BYTES = 12  # the header fields that its length excludes
CRC_OFFSET = 17
ATTRIBUTES_OFFSET = 21
PRODUCER_ID_OFFSET = 43

CODEC_MASK = 0x07
LOG_APPEND_TIME_FLAG = 0x08
TRANSACTIONAL_FLAG = 0x10
CONTROL_FLAG = 0x20

_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER_BYTES = 16


class Codec(IntEnum):
    """The values are those of the batch attributes."""

    NONE = 0
    GZIP = 1
    SNAPPY = 2
    LZ4 = 3
    ZSTD = 4


class DecompressionError(Exception):
    """The data is corrupt, or decompresses to more than MAX_DECOMPRESSED_BYTES."""


class _ScratchBuffer(threading.local):
    """An anonymous mapping uses memory only for the pages that have been written."""

    def __init__(self) -> None:
        self.view = memoryview(mmap.mmap(-1, MAX_DECOMPRESSED_BYTES, access=mmap.ACCESS_COPY))


_scratch = _ScratchBuffer()


def compress(codec: Codec, data: Buffer) -> Buffer:
    """Compress `data` at the fastest level of `codec`. On blends, zstd level 1 takes half the time of 3."""
    match codec:
        case Codec.ZSTD:
            return cramjam.zstd.compress(data, level=1)
        case Codec.GZIP:
            return cramjam.gzip.compress(data, level=1)
        case Codec.LZ4:
            # Brokers reject linked blocks (KIP-57).
            compressor = cramjam.lz4.Compressor(level=1, content_checksum=False, block_linked=False)
            compressor.compress(bytes(data))
            return compressor.finish()
    raise ValueError(f"cannot compress with {codec!r}")


def decompress(codec: Codec, data: memoryview) -> memoryview:
    """Decompress `data`, or raise DecompressionError. The result is valid until this thread's next call."""
    output = _scratch.view
    try:
        match codec:
            case Codec.NONE:
                return data
            case Codec.ZSTD:
                size = cramjam.zstd.decompress_into(data, output)
            case Codec.GZIP:
                size = cramjam.gzip.decompress_into(data, output)
            case Codec.LZ4:
                size = cramjam.lz4.decompress_into(data, output)
            case Codec.SNAPPY:
                size = _decompress_snappy(data, output)
    except cramjam.DecompressionError as error:
        raise DecompressionError(str(error)) from None
    return output[:size]


def _decompress_snappy(data: memoryview, output: memoryview) -> int:
    """librdkafka writes one raw block. The Java client writes length-prefixed blocks (xerial framing)."""
    if data[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        return cramjam.snappy.decompress_raw_into(data, output)
    position = _XERIAL_HEADER_BYTES
    size = 0
    while position < len(data):
        block_start = position + 4
        position = block_start + int.from_bytes(data[position:block_start])
        size += cramjam.snappy.decompress_raw_into(data[block_start:position], output[size:])
    return size
