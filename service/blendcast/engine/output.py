"""`OutputBatch`: what an engine has published and counted, as plain data."""

from collections import Counter
from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from blendcast.engine.driver import Driver
from blendcast.engine.events import Blend, Label
from blendcast.engine.machine import encoding
from blendcast.engine.machine.records import NONE, BlendReason, Counters, EventType

_EVENT_TYPE_NAMES = [event_type.name.lower() for event_type in EventType if event_type <= EventType.DELETE]
BLEND_REASON_NAMES = [reason.name.lower() for reason in BlendReason]
_OUTPUT_REGISTERS = (
    "blend_count",
    "level_count",
    "interval_count",
    "weight_count",
    "missing_count",
    "learned_value_count",
    "learned_row_count",
    "completed_learned_count",
)
_decode_blend = msgspec.json.Decoder(Blend).decode


@dataclass
class Counts:
    """What happened in an engine. Only counts above 0 are present."""

    events: Counter[str] = field(default_factory=Counter)  # by type, with those that were rejected
    blends: Counter[str] = field(default_factory=Counter)  # by reason
    rejected: Counter[str] = field(default_factory=Counter)  # by reason
    dropped: Counter[str] = field(default_factory=Counter)  # rounds by cause, and `early_outcome`
    missing: Counter[str] = field(default_factory=Counter)  # blends without an expected expert, by its name
    # duplicates, unmatched, revised_outcomes, muted, empty, retired and forgotten
    other: Counter[str] = field(default_factory=Counter)

    def __iadd__(self, other: Counts) -> Self:
        for counter_field in fields(self):
            if counter := getattr(other, counter_field.name):
                getattr(self, counter_field.name).update(counter)
        return self

    def to_dict(self) -> dict[str, int]:
        """Return all counts but `missing` under flat names, such as `events_outcome` and `duplicates`."""
        prefixes = ("events", "blends", "rejected", "dropped")
        flat = {
            f"{prefix}_{name}": count for prefix in prefixes for name, count in getattr(self, prefix).items()
        }
        return flat | self.other


class Mismatch(NamedTuple):
    """An outcome that matched no prediction, beside a round that does await one."""

    stream: str
    round: Label
    open_round: Label


class EncodedRecords(NamedTuple):
    """Keys and values, alternating in `data`. `offsets` has the start of each, and the end of the last."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]

    def list_values(self) -> list[bytes]:
        """Return the value of each record."""
        return [value for _, value in self.list_pairs()]

    def list_pairs(self) -> list[tuple[bytes, bytes]]:
        """Return the key and the value of each record."""
        data = self.data.tobytes()
        fields = iter([data[start:end] for start, end in pairwise(self.offsets.tolist())])
        return list(zip(fields, fields, strict=True))


@dataclass(frozen=True, kw_only=True)
class OutputBatch:
    """The columns are record arrays; `machine.records` describes their fields.

    A field that names a stream, a round, a horizon or an expert is an index into `stream_names`, `labels` or
    `expert_names`, and is negative for none.
    """

    blends: NDArray[Any]  # of BlendRow; `reason` is an index into BLEND_REASON_NAMES
    levels: NDArray[Any]  # of LevelRow
    intervals: NDArray[Any]  # of IntervalRow
    interval_percents: list[int]  # those that any group in force asks for
    weights: NDArray[np.float64]
    weight_experts: NDArray[np.int32]
    missing_experts: NDArray[np.int32]
    learned_rows: NDArray[Any]  # of LearnedRow, after `Engine.collect_learned_values`
    learned_predictions: NDArray[np.float64]
    learned_experts: NDArray[np.int32]
    stream_names: list[str]
    labels: list[Label]
    expert_names: list[str]
    counts: Counts
    mismatch: Mismatch | None
    records: EncodedRecords | None  # each blend as JSON, keyed by its stream, if that was asked for

    def decode_blends(self) -> list[Blend]:
        """Return the blends as objects. The batch must have been taken with `encode=True`."""
        if self.records is None:
            raise ValueError("the output was taken without encode=True")
        blends = list(map(_decode_blend, self.records.list_values()))
        for blend in blends:
            if isinstance(blend.value, dict):  # the type of `weights` does not say that its keys are levels
                blend.weights = dict(zip(blend.value, blend.weights.values(), strict=True))
        return blends


def take_output(driver: Driver, rejection_counts: Counter[str], *, encode: bool) -> OutputBatch:
    """Move the output of `driver` into a batch, with `rejection_counts`. `encode` adds the JSON."""
    state = driver.state
    symbols = driver.symbols

    def copy_rows(table_name: str, register_name: str) -> NDArray[Any]:
        rows = state.arrays[table_name][: state.read_register(register_name)]
        return rows.view(np.uint8).copy().view(rows.dtype)  # numpy would copy records field by field

    blends = copy_rows("blends", "blend_count")
    missing_experts = copy_rows("missing_experts", "missing_count")
    counts = _take_counts(driver, blends, missing_experts)
    counts.rejected = rejection_counts
    active_policies = driver.groups.policies[driver.groups.first_active_index :]
    batch = OutputBatch(
        blends=blends,
        levels=copy_rows("blend_levels", "level_count"),
        intervals=copy_rows("blend_intervals", "interval_count"),
        interval_percents=sorted({percent for policy in active_policies for percent in policy.intervals}),
        weights=copy_rows("weights", "weight_count"),
        weight_experts=copy_rows("weight_experts", "weight_count"),
        missing_experts=missing_experts,
        learned_rows=copy_rows("learned_rows", "learned_row_count"),
        learned_predictions=copy_rows("learned_predictions", "learned_value_count"),
        learned_experts=copy_rows("learned_experts", "learned_value_count"),
        stream_names=symbols.streams.values_by_symbol,
        labels=symbols.labels.values_by_symbol,
        expert_names=symbols.experts.values_by_symbol,
        counts=counts,
        mismatch=_take_mismatch(driver),
        records=_encode_blends(driver) if encode else None,
    )
    for register_name in _OUTPUT_REGISTERS:
        state.write_register(register_name, 0)
    return batch


def has_output(driver: Driver) -> bool:
    """Return whether the output of `driver` refers to any symbol."""
    has_mismatch = driver.state.read_register("mismatch_stream") != NONE
    return has_mismatch or any(map(driver.state.read_register, _OUTPUT_REGISTERS))


def _take_counts(driver: Driver, blends: NDArray[Any], missing_experts: NDArray[np.int32]) -> Counts:
    state = driver.state
    counts = Counts()
    for name, count in zip(_EVENT_TYPE_NAMES, state.event_counts.tolist(), strict=False):
        if count:
            counts.events[name] = count
    for name, count in zip(BLEND_REASON_NAMES, np.bincount(blends["reason"]).tolist(), strict=False):
        if count:
            counts.blends[name] = count
    for name, count in zip(Counters.__struct_fields__, state.arrays["counters"].item(0), strict=True):
        if count:
            cause = name.removeprefix("dropped_")
            (counts.other if cause == name else counts.dropped)[cause] = count
    if len(missing_experts):
        expert_symbols, missing_counts = np.unique(missing_experts, return_counts=True)
        counts.missing.update(
            dict(zip(driver.reader.name_experts(expert_symbols), missing_counts.tolist(), strict=True))
        )
    state.event_counts.fill(0)
    state.arrays["counters"].view(np.uint8).fill(0)
    return counts


def _take_mismatch(driver: Driver) -> Mismatch | None:
    state = driver.state
    stream_index = state.read_register("mismatch_stream")
    if stream_index == NONE:
        return None
    state.write_register("mismatch_stream", NONE)
    return Mismatch(
        stream=driver.symbols.streams.values_by_symbol[stream_index],
        round=driver.reader.get_label(state.read_register("mismatch_label")),
        open_round=driver.reader.get_label(state.read_register("mismatch_pending_label")),
    )


def _encode_blends(driver: Driver) -> EncodedRecords:
    state = driver.state
    symbols = driver.symbols
    blend_count = state.read_register("blend_count")
    level_count = state.read_register("level_count")
    interval_count = state.read_register("interval_count")
    weight_count = state.read_register("weight_count")
    name_count = weight_count + state.read_register("missing_count")
    blend_name_bytes = 2 * (symbols.streams.max_text_length + symbols.labels.max_text_length)
    template_bytes = (
        blend_count * (encoding.MAX_BLEND_SYNTAX_BYTES + blend_name_bytes)
        + level_count * encoding.MAX_LEVEL_SYNTAX_BYTES
        + interval_count * encoding.MAX_INTERVAL_SYNTAX_BYTES
        + name_count * (encoding.MAX_NAME_SYNTAX_BYTES + symbols.experts.max_text_length)
    )
    state.reserve("json_template", template_bytes)
    for table_name in ("json_numbers", "json_number_positions"):
        state.reserve(
            table_name, weight_count + 2 * interval_count + level_count * encoding.MAX_LEVEL_NUMBERS
        )

    offsets = np.empty(2 * blend_count + 1, np.int64)
    number_count = encoding.write_template(state, offsets)
    number_array = np.frombuffer(msgspec.json.encode(state.json_numbers[:number_count].tolist()), np.uint8)
    text = np.empty(offsets[-1] + len(number_array), np.uint8)
    encoding.insert_numbers(state, number_array, text, offsets)
    return EncodedRecords(text[: offsets[-1]], offsets)
