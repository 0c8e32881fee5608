"""CRC-32, as `zlib.crc32` computes it, and decimal text. Stored state depends on both."""

import numpy as np

from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.state import Bytes, EngineState

_POLYNOMIAL = 0xEDB88320
_ALL_BITS = 0xFFFFFFFF
_ZERO = ord("0")
_MINUS = ord("-")


def _build_table() -> np.ndarray:
    table = np.arange(256)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * _POLYNOMIAL
    return table


_TABLE = _build_table()


@compiled
def compute_float_checksum(value: float) -> int:
    """Return the CRC-32 of the little-endian bytes of `value`, with -0.0 taken as 0.0."""
    bits = np.float64(value + 0.0).view(np.int64)
    checksum = _ALL_BITS
    for shift in range(0, 64, 8):
        checksum = _add_byte(checksum, int(bits >> shift))
    return checksum ^ _ALL_BITS


@compiled
def compute_decimal_checksum(state: EngineState, value: int) -> int:
    """Return the CRC-32 of the decimal text of `value`."""
    checksum = _ALL_BITS
    for digit in format_integer(state, value):
        checksum = _add_byte(checksum, digit)
    return checksum ^ _ALL_BITS


@compiled
def format_integer(state: EngineState, value: int) -> Bytes:
    """Return the decimal text of `value`, which is valid until the next call."""
    start = len(state.digits)
    remainder = -value if value > 0 else value  # the lowest int64 has no positive counterpart
    while remainder or start == len(state.digits):
        digit = (10 - remainder % 10) % 10
        remainder = (remainder + digit) // 10
        start -= 1
        state.digits[start] = _ZERO + digit
    if value < 0:
        start -= 1
        state.digits[start] = _MINUS
    return state.digits[start:]


@compiled
def _add_byte(checksum: int, byte: int) -> int:
    return int(_TABLE[(checksum ^ int(byte)) & 0xFF] ^ (checksum >> 8))
