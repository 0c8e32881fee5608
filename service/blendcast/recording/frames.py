"""The frames of a recording.

A recording is JSON Lines of events. Its other lines are the live blends, as published, and these frames,
whose first key is "blendcast". Tags and `field(name=...)` values are stored in files and must not change.
"""

from typing import Any

from msgspec import Struct, field

FORMAT_VERSION = 2
"""Version 2 adds `Header.release`, and embeds states of format version 2."""

FRAME_PREFIX = b'{"blendcast":'
HEADER_PREFIX = FRAME_PREFIX + b'"recording",'
BLEND_PREFIX = b'{"type":"blend",'
NON_EVENT_PREFIXES = (FRAME_PREFIX, BLEND_PREFIX)


class PartitionRange(Struct, omit_defaults=True):
    """The offsets that a recording holds of one partition. `end_offset` is exclusive."""

    partition: int = field(name="partition")
    start_offset: int = field(name="start")
    end_offset: int = field(name="end")
    unverifiable_reason: str | None = field(name="obstacle", default=None)


class BlendPosition(Struct):
    """The offset of the next blend in a partition of the blends topic, or a lower bound of it."""

    offset: int = field(name="offset")
    is_exact: bool = field(name="is_exact")


class _Frame(Struct, tag_field="blendcast", omit_defaults=True):
    pass


class Header(_Frame, tag="recording"):
    """The first line. Recordings can be concatenated, so a file may hold several."""

    version: int = field(name="version")
    topic: str = field(name="topic")
    partition_count: int = field(name="partitions")
    partitioner: str = field(name="partitioner")
    ranges: list[PartitionRange] = field(name="spans")
    stream_patterns: list[str] = field(name="streams", default_factory=list)  # empty selects all
    release: str = field(name="release", default="0.1.0")  # the only release that did not write it


class PartitionSwitch(_Frame, tag="partition"):
    """The following lines belong to `partition`."""

    partition: int = field(name="partition")


class Settings(_Frame, tag="settings"):
    """The settings from `offset` on. The first of a partition are those at its start."""

    offset: int = field(name="offset")
    policies: list[dict[str, Any]] = field(name="policies")
    relearn: bool = field(name="relearn", default=False)


class StatePiece(_Frame, tag="state"):
    """A piece of a state file. `Start` or `Checkpoint` follows the last piece."""

    data: bytes = field(name="data")


class Start(_Frame, tag="start"):
    """The preceding state is the one before the partition's first event."""


class RawRecord(_Frame, tag="raw"):
    """An input record that was not entirely valid."""

    offset: int = field(name="offset")
    timestamp_ms: int = field(name="time")
    value: bytes = field(name="record")


class Checkpoint(_Frame, tag="checkpoint"):
    """The preceding state is the one at `offset`. No worker had read the events that follow."""

    offset: int = field(name="offset")
    settings_number: int = field(name="settings")
    blend_positions: dict[int, BlendPosition] = field(name="blends")


class End(_Frame, tag="end"):
    """The last line. A recording without it is truncated."""


Frame = Header | PartitionSwitch | Settings | StatePiece | Start | RawRecord | Checkpoint | End
