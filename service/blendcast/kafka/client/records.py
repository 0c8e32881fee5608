"""Reads and writes the records inside a batch in bulk, without a Python object for each.

A record is: length, attributes, timestamp delta, offset delta, key length, key, value length, value, headers.
The attributes are one byte, and every number is a zigzag varint.
"""

import numpy as np
from numpy.typing import NDArray

from blendcast.learning.jit import Ints, compile_entry_point, compiled, copy_bytes

type Bytes = NDArray[np.uint8]

MALFORMED = -1
MAX_RECORD_OVERHEAD = 24  # the bytes that `pack_records` adds to a key and a value
_MAX_VARINT_BYTES = 10
_NEWLINE = ord("\n")


@compile_entry_point
def unpack_values(records: Bytes, text: Bytes, ends: Ints) -> int:
    """Copy the value of each of `records` to `text`, followed by a newline. A null value counts as empty.

    `ends` receives the position in `text` after each newline. Return the last, or MALFORMED unless there are
    exactly `len(ends)` records. `text` must be as long as `records`.
    """
    position = 0
    text_length = 0
    for record_index in range(len(ends)):
        record_length, position = _read_varint(records, position)
        record_end = position + record_length
        if not 0 < record_length <= len(records) - position:
            return MALFORMED
        _, position = _read_varint(records, position + 1)
        _, position = _read_varint(records, position)
        key_length, position = _read_varint(records, position)
        if key_length > record_end - position:
            return MALFORMED
        value_length, position = _read_varint(records, position + max(key_length, 0))
        value_length = max(value_length, 0)
        if value_length > record_end - position:
            return MALFORMED
        copy_bytes(text, text_length, records, position, value_length)
        text[text_length + value_length] = _NEWLINE
        text_length += value_length + 1
        ends[record_index] = text_length
        position = record_end
    return text_length if position == len(records) else MALFORMED


@compile_entry_point
def pack_records(
    data: Bytes, offsets: Ints, first_offset_delta: int, max_bytes: int, records: Bytes
) -> tuple[int, int]:
    """Encode the leading keys and values of `data` into `records`, while they fit in `max_bytes`.

    `offsets` has the start of each key and value, and the end of the last. The first record of a batch always
    fits. Return the number of records and their bytes.
    """
    position = 0
    record_count = (len(offsets) - 1) // 2
    for record_index in range(record_count):
        key_start = offsets[2 * record_index]
        value_start = offsets[2 * record_index + 1]
        key_length = value_start - key_start
        value_length = offsets[2 * record_index + 2] - value_start
        offset_delta = first_offset_delta + record_index
        if offset_delta and position + key_length + value_length + MAX_RECORD_OVERHEAD > max_bytes:
            return record_index, position
        varint_bytes = (
            _measure_varint(offset_delta) + _measure_varint(key_length) + _measure_varint(value_length)
        )
        position = _write_varint(records, position, 3 + varint_bytes + key_length + value_length)
        position = _write_varint(records, position, 0)  # attributes
        position = _write_varint(records, position, 0)  # timestamp delta
        position = _write_varint(records, position, offset_delta)
        position = _write_varint(records, position, key_length)
        copy_bytes(records, position, data, key_start, key_length)
        position = _write_varint(records, position + key_length, value_length)
        copy_bytes(records, position, data, value_start, value_length)
        position = _write_varint(records, position + value_length, 0)  # header count
    return record_count, position


def compile_record_functions() -> None:
    """Compile this module, or load it from the cache. Without a cache that takes seconds."""
    no_bytes = np.empty(0, np.uint8)
    unpack_values(no_bytes, no_bytes, np.empty(0, np.int64))
    unpack_values(np.frombuffer(b"", np.uint8), no_bytes, np.empty(0, np.int64))  # read-only input
    pack_records(no_bytes, np.zeros(1, np.int64), 0, 0, no_bytes)


@compiled
def _read_varint(data: Bytes, position: int) -> tuple[int, int]:
    """Return the number at `position` and the position after it, which is past the end if it is truncated."""
    encoded = 0
    for byte_index in range(min(_MAX_VARINT_BYTES, len(data) - position)):
        byte = int(np.int64(data[position + byte_index]))
        encoded |= (byte & 0x7F) << (7 * byte_index)
        if byte < 0x80:
            return (encoded >> 1) ^ -(encoded & 1), position + byte_index + 1
    return 0, len(data) + 1


@compiled
def _write_varint(data: Bytes, position: int, number: int) -> int:
    """Write the non-negative `number` at `position`, and return the position after it."""
    encoded = number << 1
    while encoded >= 0x80:
        data[position] = encoded & 0x7F | 0x80
        encoded >>= 7
        position += 1
    data[position] = encoded
    return position + 1


@compiled
def _measure_varint(number: int) -> int:
    byte_count = 1
    while (number << 1) >> (7 * byte_count):
        byte_count += 1
    return byte_count
