"""The state that a replay starts from, and the state that it saves."""

import json
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from blendcast.engine import Engine, Policy, load_engine, parse_policies, save_engine
from blendcast.errors import BlendcastError
from blendcast.recording import frames
from blendcast.recording.reader import InitialState, is_recording, read_entries


class EngineFactory:
    """Creates engines from the state file or recording at `state_path`, or empty ones if that is None."""

    def __init__(self, state_path: Path | None, *, relearn: bool) -> None:
        # The file is read once, because saving may replace it before a later pass.
        self.state = _read_state(state_path) if state_path else None
        self._relearn = relearn
        self._loaded_engine: Engine | None = None

    def get_loaded_engine(self) -> Engine | None:
        """Return the state under its own settings, for reading only. The next `create_engine` reuses it."""
        if self.state is not None and self._loaded_engine is None:
            self._loaded_engine = load_engine(self.state)
        return self._loaded_engine

    def create_engine(self, policies: Sequence[Policy]) -> Engine:
        """Return a new engine with `policies`."""
        engine = self.get_loaded_engine() or Engine(policies)
        self._loaded_engine = None
        if engine.policies != list(policies):
            deque(engine.reconfigure(policies, relearn=self._relearn), maxlen=0)
        return engine


def merge_engines(engines: Sequence[Engine]) -> Engine:
    """Return an engine with the streams of all `engines`, which must have equal settings."""
    if len(engines) == 1:
        return engines[0]
    merged = Engine(engines[0].policies)
    # Advancing any stream's clock would close its rounds too early.
    clock = min((engine.clock for engine in engines if engine.clock), default=0)
    records = (record for engine in engines for record in engine.export_streams(engine.list_stream_names()))
    merged.import_streams(records, clock)
    return merged


def read_recorded_policies(path: Path) -> list[Policy] | None:
    """Return the settings at the start of the recording `path`. None for a pipe or any other file."""
    for entry in read_entries(path) if path.is_file() and is_recording(path) else ():
        if isinstance(entry, frames.Settings):
            return parse_policies(json.dumps(entry.policies))
    return None


def _read_state(path: Path) -> bytes:
    if engines := _load_initial_states(path) if path.is_file() and is_recording(path) else []:
        if any(engine.policies != engines[0].policies for engine in engines):
            raise BlendcastError(f"the partitions in {path} start under different settings; record only one")
        return save_engine(merge_engines(engines))
    try:
        return path.read_bytes()
    except OSError as error:
        raise BlendcastError(f"cannot read the state in {path}: {error.strerror}") from None


def _load_initial_states(path: Path) -> list[Engine]:
    """Return an engine for each partition of the recording `path`, or none if it has no frames."""
    engines = []
    partition_count = 0
    for entry in read_entries(path):
        if isinstance(entry, frames.Header):
            for partition_range in entry.ranges:
                if partition_range.unverifiable_reason:
                    raise BlendcastError(f"{path} holds no state: {partition_range.unverifiable_reason}")
            partition_count = len(entry.ranges)
        elif isinstance(entry, InitialState):
            engines.append(load_engine(entry.state))
            if len(engines) == partition_count:
                return engines
    if partition_count:
        raise BlendcastError(f"{path} is truncated")
    return []
