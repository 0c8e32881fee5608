"""The keys, the envelope and the payloads of state format 2. The order of every Struct's fields is stored."""

import struct
from typing import Annotated, NamedTuple
from zlib import crc32

import msgspec
from msgspec import Meta, Struct

from blendcast.engine.limits import MAX_NAME_LENGTH
from blendcast.errors import BlendcastError

FORMAT_VERSION = 2
HEAD_PREFIX = b"s/"  # then the stream's name
PART_PREFIX = b"p/"  # then the part's name, "#", the piece's number, "/" and the stream's name
MAX_HEAD_BYTES = 64 * 1024
MAX_PIECE_BYTES = 256 * 1024
MAX_PAGE_LENGTH = 64  # rounds or outcomes in one part

type StateRecord = tuple[bytes, bytes | None]  # key and value; None deletes the key

Key = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Count = Annotated[int, Meta(ge=0, le=2**53)]  # also for times and serials, which pass through floats
SmallInteger = Annotated[int, Meta(ge=-1, le=2**31 - 1)]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]

_ENVELOPE = struct.Struct("<BI")


class StateError(BlendcastError):
    """Stored state that this release cannot open."""


class HeldImage(Struct, array_like=True, gc=False):
    experts: list[Name]
    levels: list[float]
    result: bytes  # the kernel's result block


class RoundImage(Struct, array_like=True, gc=False):
    key: Key
    label: int | Name
    serial: Count
    open_time: Count
    phase: SmallInteger
    revision: SmallInteger
    expert_count: SmallInteger
    level_count: SmallInteger
    block: bytes  # see `machine.blocks`
    held: HeldImage | None


class OutcomeImage(Struct, array_like=True, gc=False):
    kind: SmallInteger
    key: Key
    value: float
    arrival_time: Count
    serial: Count


class SeriesImage(Struct, array_like=True, gc=False):
    horizon: int | Name | None
    experts: list[Name]
    expert_serials: bytes  # int32
    missed_counts: bytes
    levels: bytes  # float64
    model: bytes  # empty before the first blend
    is_new: bool
    last_expert_serial: SmallInteger
    last_round_serial: Count
    highest_key: Key
    rounds: list[RoundImage]


class SettledImage(Struct, array_like=True, gc=False):
    first_key: Key
    stride: Count
    keys: bytes  # int64; empty if they follow from `first_key` and `stride`
    checksums: bytes  # uint32
    stale_count: SmallInteger


class StreamImage(Struct, array_like=True, gc=False):
    settled: SettledImage
    has_unordered_integers: bool
    muted: list[Name]
    active_time: Count
    backfill_time: Count
    series: list[SeriesImage]
    outcomes: list[OutcomeImage]


class Head(Struct, array_like=True, gc=False):
    """With neither an image nor parts, it says that the stream was deleted."""

    snapshot_offset: int  # the first input offset that the snapshot does not reflect
    image: StreamImage | None
    part_count: Count


class Piece(Struct, array_like=True, gc=False):
    piece_count: Count
    content: bytes


class StateKey(NamedTuple):
    stream_name: str
    part_name: str | None = None  # None for a head
    piece_number: int = 0


def parse_state_key(key: bytes) -> StateKey | None:
    """Return the fields of `key`, or None if it is not the key of a stream's record."""
    try:
        if key.startswith(HEAD_PREFIX):
            return StateKey(key.removeprefix(HEAD_PREFIX).decode())
        if not key.startswith(PART_PREFIX):
            return None
        piece_name, _, stream_name = key.removeprefix(PART_PREFIX).decode().partition("/")
        part_name, _, piece_number = piece_name.partition("#")
        return StateKey(stream_name, part_name, int(piece_number))
    except ValueError:
        raise StateError(f"the stored state is corrupt: {key!r:.80} is not a valid key") from None


def format_state_key(stream_name: str, part_name: str | None = None, piece_number: int = 0) -> bytes:
    """Return the key of a piece of the part `part_name` of `stream_name`, or without one, of its head."""
    if part_name is None:
        return HEAD_PREFIX + stream_name.encode()
    return PART_PREFIX + f"{part_name}#{piece_number}/{stream_name}".encode()


def seal(payload: bytes) -> bytes:
    """Return `payload` in an envelope with the format version and a checksum."""
    return _ENVELOPE.pack(FORMAT_VERSION, crc32(payload)) + payload


def unseal(value: bytes) -> tuple[int, bytes]:
    """Return the format version and the payload of the envelope `value`."""
    payload = value[_ENVELOPE.size :]
    if not payload or _ENVELOPE.unpack_from(value)[1] != crc32(payload):
        raise StateError("the stored state is corrupt: a record fails its checksum")
    if not 1 <= value[0] <= FORMAT_VERSION:
        raise StateError(
            f"the stored state has format version {value[0]}, and this release reads versions up to "
            f"{FORMAT_VERSION}; upgrade Blendcast"
        )
    return value[0], payload


def open_sealed[T](value: bytes, payload_type: type[T]) -> T:
    """Decode the envelope `value`, whose payload is a `payload_type` in every format version."""
    try:
        return msgspec.msgpack.decode(unseal(value)[1], type=payload_type)
    except (msgspec.MsgspecError, ValueError) as error:
        raise StateError(f"the stored state is corrupt: {error}") from None
