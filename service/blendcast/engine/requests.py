"""`RequestHandler`: one event at a time, for a caller that waits for each blend. See `machine.requests`."""

import math
import struct
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from blendcast.engine.batch import begin_batch, write_entries
from blendcast.engine.driver import Driver
from blendcast.engine.events import Label, Rejection, Value
from blendcast.engine.labels import TEXT
from blendcast.engine.limits import MAX_EXPERTS
from blendcast.engine.machine.dispatch import run_machine
from blendcast.engine.machine.records import NONE, EventType, Status
from blendcast.engine.machine.state import REGISTER_INDEXES
from blendcast.learning.intervals import read_intervals
from blendcast.learning.layout import get_round_level_size

UNNAMED_LABEL = "unnamed round "  # stored; release 0.1.0 also appended a number to it

_WORK_BETWEEN_FLUSHES = 20_000  # bounds the blocks that await reuse
_PREDICTION = EventType.PREDICTION.value
_OUTCOME = EventType.OUTCOME.value
_DONE = Status.DONE.value
_NO_EXPERT = struct.pack("i", NONE)
_HAS_REQUEST = REGISTER_INDEXES["has_request"]
_REJECTION_COUNT = REGISTER_INDEXES["rejection_count"]
_LAST_VALUE_ADDRESS = REGISTER_INDEXES["last_value_address"]
_WORK = REGISTER_INDEXES["work"]


class RequestRejectedError(Exception):
    """The engine rejected a request, which changed nothing."""

    def __init__(self, rejection: Rejection) -> None:
        self.message = rejection.message


class RequestHandler:
    """Switches the engine of `driver` to synchronous mode for good.

    A round is given by its label, or else it is *unnamed* and has a key from `create_unnamed_key`.
    """

    def __init__(self, driver: Driver) -> None:
        driver.state.write_register("is_synchronous", True)
        driver.state.reserve("entries", MAX_EXPERTS)
        self._driver = driver
        self._state = driver.state
        self._registers = driver.state.register_values
        self._buffer = driver.state.buffers["request"]
        self._streams = driver.symbols.streams
        self._labels = driver.symbols.labels
        self._expert_lists = driver.symbols.expert_lists
        self._pack_outcome = _get_request_struct(1).pack_into
        self._has_intervals = any(policy.intervals for policy in driver.groups.policies)
        self.last_intervals: dict[int, tuple[float, float]] = {}  # of the latest blend, by percent

    def predict_points(self, stream: str, label: Label, key: int | None, values: Any) -> float | None:
        """Like `predict`, for the commonest input: a dict of numbers by expert name.

        It returns None for any other input, and then nothing has happened.
        """
        try:
            numbers = [math.nan if number is None else number for number in values.values()]
            _get_request_struct(len(values)).pack_into(
                self._buffer,
                0,
                _PREDICTION,
                self._streams[stream],
                self._labels[label],
                key is not None,
                key or 0,
                len(values),
                self._expert_lists[tuple(values)],
                *numbers,
            )
        except struct.error, AttributeError, TypeError, ValueError, OverflowError:
            return None
        self._registers[_HAS_REQUEST] = True
        return self._get_blend() if self._run() else None  # type: ignore[return-value]

    def predict(
        self, stream: str, label: Label, key: int | None, horizon: Label | None, values: Mapping[str, Value]
    ) -> float | dict[float, float]:
        """Return the blend of the finite `values` for a round of `stream` at `horizon`.

        `key` is that of an unnamed round, or None to take it from `label`.
        """
        self._load_event(EventType.PREDICTION, stream, label, key, horizon, len(values))
        experts = self._driver.symbols.experts
        write_entries(
            self._state, np.array([experts[name] for name in values], np.int32), list(values.values())
        )
        self._run()
        return self._get_blend()

    def learn(self, stream: str, label: Label, key: int | None, outcome: float) -> None:
        """Learn the finite `outcome` of a round of `stream`. `label` and `key` are as for `predict`."""
        self._pack_outcome(
            self._buffer,
            0,
            _OUTCOME,
            self._streams[stream],
            self._labels[label],
            key is not None,
            key or 0,
            1,
            _NO_EXPERT,
            outcome,
        )
        self._registers[_HAS_REQUEST] = True
        self._run()

    def drop_round(self, stream: str, key: int) -> None:
        """Stop waiting for the outcome of the round `key` of `stream`."""
        self._load_event(EventType.DROP_ROUND, stream, UNNAMED_LABEL, key, None, 0)
        self._run()

    def flush(self) -> None:
        """Run the steps that `learn` has left queued, so that the engine can be read."""
        self._driver.flush()

    def create_unnamed_key(self, stream_name: str) -> int:
        """Return a key that no unnamed round of the stream `stream_name` has had. So are all above it."""
        reader = self._driver.reader
        stream = reader.find_stream(stream_name)
        series = reader.find_series(stream, None) if stream else None
        return TEXT + (series.last_round_serial if series else 0)

    def find_unnamed_rounds(self) -> dict[str, int]:
        """Return the key of the pending unnamed round of each stream that has one, by stream name."""
        reader = self._driver.reader
        rounds = self._state.arrays["rounds"][: self._state.registers.round_rows.used_count]
        stream_names = self._streams.values_by_symbol
        return {
            stream_names[reader.get_series(series_index).stream]: key
            for series_index, key, label in rounds[["series", "key", "label"]].tolist()
            if series_index != NONE and str(reader.get_label(label)).startswith(UNNAMED_LABEL)
        }

    def _load_event(
        self,
        event_type: EventType,
        stream: str,
        label: Label,
        key: int | None,
        horizon: Label | None,
        entry_count: int,
    ) -> None:
        symbols = (self._streams[stream], self._labels[label], self._labels[horizon])
        begin_batch(self._state, 1)[0] = (
            event_type,
            *symbols,
            False,
            entry_count,
            NONE,
            key is not None,
            key or 0,
            0,
        )

    def _run(self) -> bool:
        """Run the loaded event. Return False if it was a request with a value that is not valid."""
        registers = self._registers
        status = run_machine(self._state)
        if status == _DONE and not registers[_REJECTION_COUNT] and registers[_WORK] < _WORK_BETWEEN_FLUSHES:
            return True
        if status == Status.INVALID_REQUEST:
            return False
        if not self._driver.handle_status(status):
            self._driver.run_batch()
        rejections = self._driver.rejections
        self._driver.rejections = []
        if self._driver.symbols.needs_collection:
            self._driver.symbols.collect_garbage()
        if rejections:
            raise RequestRejectedError(rejections[0])
        return True

    def _get_blend(self) -> float | dict[float, float]:
        self._driver.run_steps()
        address = self._registers[_LAST_VALUE_ADDRESS]
        if address != NONE and not self._has_intervals:
            value: float = self._state.cells.item(address)
            return value
        reader = self._driver.reader
        round_ = reader.get_round(self._state.read_register("last_round"))
        learner = self._driver.groups.learners[
            reader.get_stream(reader.get_series(round_.series).stream).group
        ]
        block = reader.get_round_block(round_, learner)
        first_value_index = round_.level_count + 2 * round_.expert_count
        self.last_intervals = {} if address == NONE else read_intervals(learner.coverages, block)
        if address != NONE:
            return float(block[first_value_index])
        values = block[first_value_index :: get_round_level_size(learner.layout, round_.expert_count)]
        pairs = zip(block[: round_.level_count].tolist(), values.tolist(), strict=False)
        return {level: value for level, value in pairs if not math.isnan(value)}


@cache
def _get_request_struct(entry_count: int) -> struct.Struct:
    """Return the layout of `state.request`, which `machine.requests.load_request` reads."""
    if entry_count > MAX_EXPERTS:
        raise ValueError(f"entry_count ({entry_count}) exceeds {MAX_EXPERTS}")
    return struct.Struct(f"6q{8 * entry_count}s{entry_count}d")
