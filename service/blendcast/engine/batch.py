"""Loads events into the input tables of the state machine, from objects or from columns."""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any, get_args

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from blendcast.engine.events import (
    Event,
    Label,
    Outcome,
    Prediction,
)
from blendcast.engine.machine.records import INVALID_LEVEL, NONE, POINT_LEVEL, EventType
from blendcast.engine.machine.state import EngineState
from blendcast.engine.symbols import Symbols, SymbolTable, TupleCache

type Integers = NDArray[np.integer[Any]]
type Timestamps = int | Integers

_EVENT_TYPES = {event_class: EventType[event_class.__name__.upper()].value for event_class in get_args(Event)}
_NO_QUANTILES: dict[float, float] = {}
_LEVEL_DECIMALS = 9  # so that 0.1 + 0.2 and 0.3 are one level


@dataclass(frozen=True, kw_only=True)
class EventBatch:
    """Predictions and outcomes as columns. An index into a list of names is negative for "none".

    Event `i` owns the range `value_offsets[i] : value_offsets[i + 1]` of the last three arrays. An outcome
    has one value, with no expert. In a prediction, the values of one expert are adjacent.
    """

    stream_names: Sequence[str]
    round_labels: Sequence[Label]
    horizons: Sequence[Label]
    expert_names: Sequence[str]

    is_outcome: NDArray[np.bool_]
    stream_indices: Integers
    label_indices: Integers
    horizon_indices: Integers
    timestamps_ms: Timestamps = 0  # no time passes at a timestamp that is not above all earlier ones and 0
    is_history: NDArray[np.bool_] | bool = False
    tags: Timestamps = NONE  # int32; the output of a round carries the tag of the event that opened it

    value_offsets: Integers
    expert_indices: Integers
    levels: NDArray[np.float64]  # 0 for a point value, an outcome or a sleeping expert
    values: NDArray[np.float64]  # finite, or NaN for a sleeping expert


def _normalize_levels(levels: Iterable[float]) -> bytes:
    """Return `levels` as float64: rounded, or INVALID_LEVEL."""
    rounded = [round(level, _LEVEL_DECIMALS) for level in levels]
    return _to_array([level if 0 < level < 1 else INVALID_LEVEL for level in rounded], "d").tobytes()


_LEVEL_LISTS = TupleCache(_normalize_levels)


def load_events(
    state: EngineState, symbols: Symbols, events: Sequence[Event], timestamps_ms: Timestamps
) -> None:
    """Make `events`, which came at `timestamps_ms`, the input batch of `state`.

    It works a column at a time, because a comprehension over one field is the fastest loop that Python has.
    """
    rows = begin_batch(state, len(events))
    rows["timestamp"] = timestamps_ms
    event_classes = list(map(type, events))
    columns: Sequence[Any] = events
    if event_classes.count(Prediction) == len(events):
        rows["type"] = EventType.PREDICTION
    else:
        rows["type"] = _look_up(_EVENT_TYPES, event_classes)
        if (rows["type"] > EventType.OUTCOME).any():
            columns = list(map(_add_missing_fields, events))
    rows["stream"] = _look_up(symbols.streams, [event.stream for event in columns])
    round_labels = [event.round for event in columns]
    symbols.labels.add_labels(dict.fromkeys(round_labels))
    rows["label"] = _look_up(symbols.labels, round_labels)
    rows["horizon"] = _look_up(symbols.labels, [event.horizon for event in columns])
    rows["is_history"] = np.frombuffer(bytes([event.history for event in columns]), np.uint8)

    experts = [event.expert for event in columns]
    value_dicts = [event.values for event in columns]
    values = [event.value for event in columns]
    if value_dicts.count(None) == len(events):
        rows["entry_end"] = np.arange(1, len(events) + 1)
        write_entries(state, _look_up(symbols.experts, experts), values)
        return
    if experts.count(None) < len(events) or values.count(UNSET) < len(events):
        value_dicts = [
            by_expert
            if expert is None and value is UNSET and by_expert
            else _merge_values(expert, value, by_expert)
            for expert, value, by_expert in zip(experts, values, value_dicts, strict=True)
        ]
    expert_symbols = list(
        map(symbols.expert_lists.__getitem__, map(tuple, [keys or () for keys in value_dicts]))
    )
    rows["entry_end"] = np.cumsum(_to_array(list(map(len, expert_symbols)), "i")) // np.int32().itemsize
    values = list(chain.from_iterable(map(dict.values, filter(None, value_dicts))))
    write_entries(state, np.frombuffer(b"".join(expert_symbols), np.int32), values)


def write_entries(state: EngineState, expert_symbols: Integers, values: list[Any]) -> None:
    """Fill the entries of `state`. Each of `values` is a number, None, UNSET or a dict by level."""
    entries = _begin_entries(state, len(values))
    entries["expert"] = expert_symbols
    try:
        entries["value"] = _to_floats(values)
    except struct.error:
        entries["expert"][[value is UNSET for value in values]] = NONE
        by_level = [value if type(value) is dict else _NO_QUANTILES for value in values]
        entries["value"] = _to_floats(
            [None if value is UNSET or type(value) is dict else value for value in values]
        )
        levels = np.frombuffer(b"".join(map(_LEVEL_LISTS.__getitem__, map(tuple, by_level))))
        numbers = _to_floats(list(chain.from_iterable(map(dict.values, by_level))))
        owners = np.repeat(np.arange(len(values)), _to_array(list(map(len, by_level)), "i"))
        _write_quantiles(state, entries, owners, levels, numbers)


def load_columns(state: EngineState, symbols: Symbols, batch: EventBatch) -> None:
    """Make `batch` the input batch of `state`."""
    rows = begin_batch(state, len(batch.is_outcome))
    rows["type"] = np.where(batch.is_outcome, EventType.OUTCOME, EventType.PREDICTION)
    rows["stream"] = _intern_column(symbols.streams, batch.stream_names, batch.stream_indices)
    symbols.labels.add_labels(dict.fromkeys(batch.round_labels))
    rows["label"] = _intern_column(symbols.labels, batch.round_labels, batch.label_indices)
    rows["horizon"] = _intern_column(symbols.labels, batch.horizons, batch.horizon_indices)
    rows["is_history"] = batch.is_history
    rows["tag"] = batch.tags
    rows["timestamp"] = batch.timestamps_ms
    experts = _intern_column(symbols.experts, batch.expert_names, batch.expert_indices)
    is_quantile = batch.levels != POINT_LEVEL
    if not is_quantile.any():
        rows["entry_end"] = batch.value_offsets[1:]
        entries = _begin_entries(state, len(experts))
        entries["expert"] = experts
        entries["value"] = batch.values
        return

    starts_entry = np.ones(len(experts) + 1, np.bool_)
    starts_entry[1:-1] = experts[1:] != experts[:-1]
    starts_entry[batch.value_offsets] = True
    entry_indexes = np.cumsum(starts_entry) - 1
    rows["entry_end"] = entry_indexes[batch.value_offsets[1:]]
    entries = _begin_entries(state, entry_indexes[-1])
    entries["expert"] = experts[starts_entry[:-1]]
    entries["value"] = np.where(is_quantile, np.nan, batch.values)[starts_entry[:-1]]
    distinct_levels, positions = np.unique(batch.levels[is_quantile], return_inverse=True)
    levels = np.frombuffer(_normalize_levels(distinct_levels.tolist()))[positions]
    _write_quantiles(state, entries, entry_indexes[:-1][is_quantile], levels, batch.values[is_quantile])


def begin_batch(state: EngineState, event_count: int) -> NDArray[Any]:
    """Start an input batch of `event_count` events, and return their zeroed rows."""
    state.reserve("events", event_count)
    state.write_register("event_index", 0)
    state.write_register("event_count", event_count)
    rows = state.arrays["events"][:event_count]
    rows.view(np.uint8).fill(0)
    return rows


def _begin_entries(state: EngineState, entry_count: int) -> NDArray[Any]:
    state.reserve("entries", entry_count)
    entries = state.arrays["entries"][:entry_count]
    entries["quantile_count"] = 0
    return entries


def _write_quantiles(
    state: EngineState, entries: NDArray[Any], owners: Integers, levels: NDArray[Any], numbers: NDArray[Any]
) -> None:
    """`owners` holds the ascending entry index of each level and number. A NaN number is left out."""
    is_present = ~np.isnan(numbers)
    counts = np.bincount(owners[is_present], minlength=len(entries))
    entries["quantile_count"] = counts
    entries["quantile_start"] = np.cumsum(counts) - counts
    state.reserve("quantiles", len(numbers))
    quantiles = state.arrays["quantiles"][: np.count_nonzero(is_present)]
    quantiles["level"] = levels[is_present]
    quantiles["value"] = numbers[is_present]


def _add_missing_fields(event: Event) -> Prediction | Outcome:
    """Return a tick or a control event with the fields of a prediction, of which it uses at most two."""
    if isinstance(event, Prediction | Outcome):
        return event
    fields: Any = {
        "stream": getattr(event, "stream", None),
        "expert": getattr(event, "expert", None),
        "round": None,
    }
    return Prediction(**fields, value=0.0)


def _merge_values(expert: str | None, value: Any, by_expert: dict[Any, Any] | None) -> dict[Any, Any]:
    """Return `by_expert` with `expert` and `value` added, or nothing if only one of those two is given."""
    if by_expert is None:
        return {expert: value}  # the state machine rejects a prediction whose first entry has no expert
    return {} if expert is None or value is UNSET else {**by_expert, expert: value}


def _look_up(table: Mapping[Any, int], keys: list[Any]) -> NDArray[np.int32]:
    """Return the value in `table` of each of `keys`, or just one if all are equal."""
    if len(keys) > 1 and (keys[0] != keys[-1] or keys.count(keys[0]) < len(keys)):
        return _to_array(itemgetter(*keys)(table), "i")
    return _to_array([table[key] for key in keys[:1]], "i")


def _to_floats(numbers: list[Any]) -> NDArray[np.float64]:
    """None becomes NaN. Any other value that is not a number raises `struct.error`."""
    try:
        return _to_array(numbers, "d")
    except struct.error:
        return _to_array([math.nan if number is None else number for number in numbers], "d")


def _intern_column(table: SymbolTable, names: Sequence[Any], indices: Integers) -> NDArray[np.int32]:
    """Return the symbol for each of `indices` into `names`. Only the names that occur are interned."""
    positions = np.maximum(indices, -1)
    is_used = np.zeros(len(names) + 1, np.bool_)
    is_used[positions] = True
    used_positions = np.flatnonzero(is_used[:-1])
    symbols = np.full(len(names) + 1, NONE, np.int32)
    symbols[used_positions] = _look_up(table, list(map(names.__getitem__, used_positions.tolist())))
    return symbols[positions]


def _to_array(numbers: Sequence[float], type_code: str) -> NDArray[Any]:
    """Twice as fast as `numpy.array`, which first infers a shape and a type."""
    return np.frombuffer(struct.Struct(f"{len(numbers)}{type_code}").pack(*numbers), type_code)
