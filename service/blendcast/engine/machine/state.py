"""`EngineState`: the tables that the state machine works on, and their growth."""

import contextlib
import secrets
import struct
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Protocol, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from blendcast.engine.limits import MAX_EXPERTS, MAX_LEVELS
from blendcast.engine.machine import records
from blendcast.engine.machine.records import NONE, Record, get_dtype

MAX_CLOSING_ROUNDS = 1024  # closed in one call of a handler
SIZE_CLASS_COUNT = 512
REQUEST_HEADER_SIZE = 6
_MOVE_CHUNK_BYTES = 8 * 2**20

Floats = Annotated[NDArray[np.float64], np.float64]
Ints = Annotated[NDArray[np.int64], np.int64]
Int32s = Annotated[NDArray[np.int32], np.int32]
UInt32s = Annotated[NDArray[np.uint32], np.uint32]
Bytes = Annotated[NDArray[np.uint8], np.uint8]
Flags = Annotated[NDArray[np.bool_], np.bool_]


class Table[T](Protocol):
    """A numpy record array, as compiled code uses it."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> T: ...


class EngineState:
    """All state of one engine. Compiled code receives it as a pointer to `directory`; see `jit`.

    An attribute annotated with a record type is a single record. The others are arrays, which `reserve`
    replaces when it grows them, so Python code must not keep one across a call into the engine.
    """

    registers: records.Registers
    counters: records.Counters
    admission: records.Admission
    event_counts: Ints  # by EventType

    # One buffer of blocks, with a view for each element type; see `pool`.
    cells: Floats
    key_cells: Ints
    checksum_cells: UInt32s
    member_cells: Table[records.Member]
    free_lists: Ints  # by size class

    stream_names: Table[records.Symbol]
    labels: Table[records.Symbol]
    expert_names: Table[records.Symbol]
    symbol_text: Bytes

    groups: Table[records.Group]
    named_experts: Table[records.NamedExpert]
    streams: Table[records.Stream]
    dirty_streams: records.LinkedList  # with the longest dirty first
    dirty_links: Table[records.Link]
    timer_queue: Floats
    series: Table[records.Series]
    series_links: Table[records.Link]
    rounds: Table[records.Round]
    round_links: Table[records.Link]
    open_links: Table[records.Link]
    outcomes: Table[records.StoredOutcome]
    outcome_links: Table[records.Link]
    index_slots: Table[records.IndexSlot]

    # The input batch.
    events: Table[records.Event]
    entries: Table[records.Entry]
    quantiles: Table[records.Quantile]
    request: Ints  # one event in a compact form; see `requests`
    rejections: Table[records.RejectedEvent]

    # Queues, which Python flushes between calls.
    steps: Ints
    step_groups: Int32s
    queued_blends: Table[records.QueuedBlend]
    released_blocks: Table[records.ReleasedBlock]

    # The output batch.
    blends: Table[records.BlendRow]
    blend_levels: Table[records.LevelRow]
    blend_intervals: Table[records.IntervalRow]
    weights: Floats
    weight_experts: Int32s
    missing_experts: Int32s
    learned_rows: Table[records.LearnedRow]
    learned_predictions: Floats
    learned_experts: Int32s

    # The JSON of the output batch, without its numbers; see `encoding`.
    json_cursor: records.JsonCursor
    json_template: Bytes
    json_numbers: Floats
    json_number_positions: Ints

    # Scratch space.
    merged_levels: Floats
    level_map: Ints
    expert_map: Ints
    newcomers: Int32s
    priors: Floats
    is_reported: Flags
    closing_rounds: Int32s
    digits: Bytes

    def __init__(self) -> None:
        self.directory = np.zeros((len(ATTRIBUTE_DTYPES), 2), np.int64)  # each array's address and length
        self.address = self.directory.ctypes.data
        self.arrays: dict[str, NDArray[Any]] = {}
        self.buffers: dict[str, memoryview] = {}  # the arrays as bytes, for `struct`
        for name in ATTRIBUTE_DTYPES:
            if name not in _POOL_VIEWS:
                self.replace(name, self.create_array(name, _FIXED_LENGTHS.get(name, _INITIAL_LENGTH)))
        self.register_values = self.buffers["registers"].cast("q")
        self.free_lists[:] = NONE
        registers = self.registers
        registers.hash_seed = secrets.randbits(63)
        registers.mismatch_stream = NONE
        self.dirty_streams.first = NONE
        self.dirty_streams.last = NONE
        for allocator in (registers.series_rows, registers.round_rows, registers.outcome_rows):
            allocator.first_free = NONE

    def read_register(self, name: str) -> int:
        """Return the integer register `name`, ten times faster than numpy's attribute access."""
        return self.register_values[REGISTER_INDEXES[name]]

    def write_register(self, name: str, value: int) -> None:
        """Set the integer register `name` to `value`."""
        self.register_values[REGISTER_INDEXES[name]] = value

    def read_row[T: Record](self, name: str, record_type: type[T], index: int) -> T:
        """Return a copy of row `index` of the table `name`, whose rows are of `record_type`."""
        return _get_row_reader(record_type)(self.buffers[name], index)  # type: ignore[no-any-return]

    def reserve(self, name: str, length: int) -> None:
        """Grow the array `name`, if necessary, to at least `length` elements. New elements are zero."""
        capacity = len(self.arrays[name])
        if length <= capacity:
            return
        target = self.create_array(name, 2 * max(capacity, (length + 1) // 2))
        _move_array(self._detach(name), target)
        self.replace(name, target)

    def create_array(self, name: str, length: int) -> NDArray[Any]:
        """Return a zeroed array for the attribute `name`. Its pages take no memory until they are written."""
        return np.zeros(length, _to_python_dtype(ATTRIBUTE_DTYPES[name]))

    def replace(self, name: str, array: NDArray[Any]) -> None:
        """Make `array` the attribute `name`, for Python and for compiled code."""
        self.arrays[name] = array
        self.buffers[name] = array.view(np.uint8).data
        self.directory[DIRECTORY_INDEXES[name]] = array.ctypes.data, len(array)
        setattr(self, name, array[0] if name in SINGLE_RECORDS else array)
        if name == "cells":
            for view_name in _POOL_VIEWS:
                self.replace(view_name, array.view(_to_python_dtype(ATTRIBUTE_DTYPES[view_name])))

    def _detach(self, name: str) -> list[NDArray[Any]]:
        """Drop every reference to the array `name` but the one in the returned list."""
        array = self.arrays[name]
        for attribute in (name, *_POOL_VIEWS) if name == "cells" else (name,):
            delattr(self, attribute)
            del self.arrays[attribute], self.buffers[attribute]
        return [array]


def _move_array(holder: list[NDArray[Any]], target: NDArray[Any]) -> None:
    """Copy the array in `holder` to `target` from its end, and shrink it meanwhile to bound peak memory."""
    source = holder.pop()
    chunk_length = _MOVE_CHUNK_BYTES // source.itemsize
    for start in reversed(range(0, len(source), chunk_length)):
        end = min(start + chunk_length, len(source))
        source_bytes = source[start:end].view(np.uint8)
        if source_bytes.any():  # an unwritten page must stay unwritten
            target[start:end].view(np.uint8)[:] = source_bytes
        del source_bytes
        with contextlib.suppress(ValueError):  # raised if a view is alive, and then the array stays whole
            source.resize(start)


@cache
def _get_row_reader(record_type: type[Record]) -> Callable[[memoryview, int], Any]:
    """Return a function that copies a row out of a table's buffer, three times faster than `ndarray.item`."""
    dtype = get_dtype(record_type)
    row_format = struct.Struct("=" + _get_struct_format(dtype))
    nested_ranges: list[tuple[slice, Any]] = []  # of each nested record among the values
    position = 0
    for annotation in get_type_hints(record_type).values():
        field_count = len(getattr(annotation, "__struct_fields__", ()))
        if field_count:
            nested_ranges.insert(0, (slice(position, position + field_count), annotation))
        position += field_count or 1

    def read_row(buffer: memoryview, index: int) -> Any:
        values: Any = row_format.unpack_from(buffer, int(index) * row_format.size)
        if nested_ranges:
            values = list(values)
            for field_range, nested_type in nested_ranges:
                values[field_range] = (nested_type(*values[field_range]),)
        return record_type(*values)

    return read_row


def _get_struct_format(dtype: np.dtype[Any]) -> str:
    if dtype.fields is None:
        return "q" if dtype == np.int64 else dtype.char
    codes = ""
    end = 0
    for field_dtype, offset, *_ in dtype.fields.values():
        codes += f"{offset - end}x{_get_struct_format(field_dtype)}"
        end = offset + field_dtype.itemsize
    return f"{codes}{dtype.itemsize - end}x"


def _to_python_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """With `np.record`, interpreted code can access fields as attributes, as compiled code does."""
    return np.dtype((np.record, dtype)) if dtype.names else dtype


def _get_attribute_dtype(annotation: Any) -> np.dtype[Any]:
    if get_origin(annotation) is Annotated:
        dtype: np.dtype[Any] = np.dtype(get_args(annotation)[1])
        return dtype
    return get_dtype(get_args(annotation)[0] if get_origin(annotation) is Table else annotation)


_ANNOTATIONS = get_type_hints(EngineState, include_extras=True)
ATTRIBUTE_DTYPES = {name: _get_attribute_dtype(annotation) for name, annotation in _ANNOTATIONS.items()}
DIRECTORY_INDEXES = {name: index for index, name in enumerate(_ANNOTATIONS)}
SINGLE_RECORDS = frozenset(name for name, annotation in _ANNOTATIONS.items() if not get_origin(annotation))
REGISTER_INDEXES = {name: index for index, name in enumerate(records.Registers.__struct_fields__)}

_POOL_VIEWS = ("key_cells", "checksum_cells", "member_cells")
_INITIAL_LENGTH = 16
_FIXED_LENGTHS = dict.fromkeys(SINGLE_RECORDS, 1) | {
    "event_counts": len(records.EventType),
    "free_lists": SIZE_CLASS_COUNT,
    "merged_levels": MAX_LEVELS,
    "level_map": MAX_LEVELS,
    "expert_map": MAX_EXPERTS,
    "request": REQUEST_HEADER_SIZE + 2 * MAX_EXPERTS,
    "newcomers": MAX_EXPERTS,
    "priors": MAX_EXPERTS,
    "is_reported": MAX_EXPERTS,
    "closing_rounds": MAX_CLOSING_ROUNDS,
    "digits": len(str(records.LOWEST_KEY)),
}
