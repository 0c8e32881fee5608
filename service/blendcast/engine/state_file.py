"""A whole engine as one block of bytes, for files. It holds the same records as the state topic."""

import msgspec

from blendcast.engine.engine import Engine
from blendcast.engine.snapshot.format import Count, StateError, open_sealed, seal
from blendcast.engine.snapshot.policies import dump_policies, parse_policies

STATE_FILE_MAGIC = b"blendcast state\n"


class _StateFile(msgspec.Struct):
    """The field names are stored."""

    policies: str
    clock: Count
    records: dict[bytes, bytes]
    metadata: dict[str, str] = {}


def save_engine(engine: Engine) -> bytes:
    """Return the state, the settings and the `metadata` of `engine`."""
    records = dict(engine.export_streams(engine.list_stream_names()))
    state_file = _StateFile(dump_policies(engine.policies), engine.clock, records, engine.metadata)
    return STATE_FILE_MAGIC + seal(msgspec.msgpack.encode(state_file))


def load_engine(data: bytes) -> Engine:
    """Return the engine saved in `data`, under the settings that it had. `reconfigure` gives it others."""
    if not data.startswith(STATE_FILE_MAGIC):
        raise StateError("this is not a Blendcast state file")
    state_file = open_sealed(data.removeprefix(STATE_FILE_MAGIC), _StateFile)
    engine = Engine(parse_policies(state_file.policies))
    engine.metadata = state_file.metadata
    engine.import_streams(state_file.records.items(), state_file.clock)
    return engine
