"""The state topic's records other than stream snapshots. docs/state.md has the format."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from blendcast.engine import StateError, open_sealed, seal

CHECKPOINT_KEY = b"position"
BARRIER_KEY = b"barrier"  # only ever written as a tombstone
_SETTINGS_KEY = b"settings/%d"


class Checkpoint(Struct, frozen=True):
    """A partition's committed progress, written in every transaction. The `name`s are the stored keys."""

    next_offset: int = field(name="next")  # the first input offset whose results are not committed
    clock_ms: int = field(name="clock")  # the engine's clock at `next_offset`
    replay_start_offset: int = field(name="reread")  # the first offset that some snapshot does not reflect
    replay_start_clock_ms: int = field(name="reread_clock")
    settings_number: int = field(name="settings")  # of the SettingsChange in effect
    group: str = field(name="group")
    input_topic: str = field(name="input_topic")
    partition_count: int = field(name="partitions")
    partitioner: str = field(name="partitioner")

    def to_record(self) -> tuple[bytes, bytes]:
        return CHECKPOINT_KEY, seal(msgspec.msgpack.encode(self))


class SettingsChange(Struct, frozen=True):
    """Settings that took effect just before the input offset `offset`. The `name`s are the stored keys."""

    number: int = field(name="number")  # from 0
    offset: int = field(name="offset")
    policies: str = field(name="policies")  # from dump_policies
    relearn: bool = field(name="relearn", default=False)
    after_gap: bool = field(name="after_gap", default=False)  # the state does not follow from earlier input

    def to_record(self) -> tuple[bytes, bytes]:
        return _SETTINGS_KEY % self.number, seal(msgspec.msgpack.encode(self))


class StateMetadata(NamedTuple):
    checkpoint: Checkpoint
    history: list[SettingsChange]  # oldest first


def parse_checkpoint(records: Mapping[bytes, bytes]) -> Checkpoint:
    """Return the checkpoint among `records`. Raises StateError if it is missing or corrupt."""
    return _parse_record(records, CHECKPOINT_KEY, Checkpoint)


def parse_metadata(records: Mapping[bytes, bytes]) -> StateMetadata:
    """Return the checkpoint and all settings changes among `records`, or raise StateError."""
    checkpoint = parse_checkpoint(records)
    numbers = range(checkpoint.settings_number + 1)
    history = [_parse_record(records, _SETTINGS_KEY % number, SettingsChange) for number in numbers]
    return StateMetadata(checkpoint, history)


def _parse_record[T](records: Mapping[bytes, bytes], key: bytes, record_type: type[T]) -> T:
    if key not in records:
        raise StateError(f"the stored state is corrupt: its {key.decode()} record is missing")
    return open_sealed(records[key], record_type)
