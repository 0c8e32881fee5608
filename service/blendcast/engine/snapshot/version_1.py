"""Migrates a stream from state format 1, which release 0.1.0 wrote, to the images of the present format."""

import logging
import math
from functools import cache
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from blendcast.engine.labels import LOCAL_TIME, format_key, hash_text, iterate_period_keys
from blendcast.engine.limits import MAX_EXPERTS, MAX_LEVELS
from blendcast.engine.machine.records import LOWEST_KEY, MAX_MISSED_ROUNDS, POINT_LEVEL, OutcomeKind, Phase
from blendcast.engine.snapshot.format import (
    Count,
    Head,
    HeldImage,
    Key,
    Name,
    OutcomeImage,
    RoundImage,
    SeriesImage,
    SettledImage,
    SmallInteger,
    StreamImage,
)
from blendcast.engine.snapshot.writer import create_settled_image
from blendcast.learning import layout
from blendcast.learning.jit import Floats
from blendcast.learning.learner import Learner
from blendcast.learning.migration import migrate_model, migrate_round

log = logging.getLogger(__name__)

_Mask = int | bytes  # bit n stands for expert n; little-endian bytes past 64 bits
_SETTLED_ENTRY = np.dtype([("key", "<i8"), ("checksum", "<u4")])


class _Blend(Struct):
    """For quantiles, each field is a dict by level."""

    value: float | dict[float, float]
    weights: dict[Any, float | dict[Name, float]]
    offset: float | dict[float, float] | None = None
    clip: tuple[float, float] | dict[float, tuple[float, float]] | None = None


class _Round(Struct, array_like=True):
    key: Key
    label: int | Name
    expert_count: Count
    block: bytes
    serial: Count
    open_time: Count
    reported: _Mask
    sleeping: _Mask
    phase: SmallInteger
    revision: SmallInteger
    held: _Blend | None


class _Series(Struct, array_like=True):
    horizon: int | Name | None
    experts: list[Name]
    levels: list[float]
    model: bytes
    last_round_serial: Count
    highest_key: Key | None
    is_new: bool
    expected: _Mask
    missed_once: _Mask
    missed_twice: _Mask
    rounds: list[_Round]


class _Outcome(Struct, array_like=True):
    key: Key
    value: float
    arrival_time: Count
    serial: Count


class _Stream(Struct, array_like=True):
    settled: bytes  # with a stride, only the checksums
    highest_settled_key: Key | None
    stride: Key
    has_rising_integers: bool | None
    muted: list[Name]
    active_time: Count
    series: list[_Series]
    outcomes: list[_Outcome]


class _Head(Struct, array_like=True):
    snapshot_offset: int
    image: _Stream | None
    part_count: Count


_decode_head = msgspec.msgpack.Decoder(_Head).decode


def migrate_head(payload: bytes, stream_name: str, learner: Learner) -> Head:
    """Return the head in `payload` of the stream `stream_name`, whose group has `learner`."""
    head = _decode_head(payload)
    return Head(
        head.snapshot_offset,
        _migrate_stream(head.image, stream_name, learner) if head.image else None,
        head.part_count,
    )


def migrate_parts(contents: dict[str, bytes], stream_name: str, learner: Learner) -> StreamImage:
    """Return the image of a stream from the `contents` of its parts by name, and empty `contents`."""

    def decode_parts[T](kind: str, content_type: type[T]) -> list[tuple[list[int], T]]:
        names = [name for name in contents if name.partition(".")[0] == kind]
        positions = sorted(([int(number) for number in name.split(".")[1:]], name) for name in names)
        return [
            (numbers, msgspec.msgpack.decode(contents.pop(name), type=content_type))
            for numbers, name in positions
        ]

    [(_, stream)] = decode_parts("stream", _Stream)
    stream.series = [series for _, series in decode_parts("track", _Series)]
    for (series_position, _), rounds in decode_parts("rounds", list[_Round]):
        stream.series[series_position].rounds += rounds
    stream.outcomes = [outcome for _, page in decode_parts("answers", list[_Outcome]) for outcome in page]
    return _migrate_stream(stream, stream_name, learner)


def _migrate_stream(stream: _Stream, stream_name: str, learner: Learner) -> StreamImage:
    if not all(np.isfinite(np.frombuffer(series.model)).all() for series in stream.series):
        log.warning("stored weights held NaN or infinity, and were repaired", extra={"stream": stream_name})
    pending_keys = {round_.key for series in stream.series for round_ in series.rounds}
    outcomes = [
        OutcomeImage(
            kind=OutcomeKind.PROVISIONAL.value
            if outcome.key in pending_keys
            else OutcomeKind.UNMATCHED.value,
            key=_migrate_key(outcome.key),
            value=outcome.value,
            arrival_time=outcome.arrival_time,
            serial=outcome.serial,
        )
        for outcome in stream.outcomes
    ]
    return StreamImage(
        settled=_migrate_settled(stream),
        has_unordered_integers=stream.has_rising_integers is False,
        muted=stream.muted,
        active_time=stream.active_time,
        backfill_time=0,
        series=[_migrate_series(series, learner) for series in stream.series if series.last_round_serial],
        outcomes=outcomes,
    )


def _migrate_settled(stream: _Stream) -> SettledImage:
    if stream.stride:
        checksums = np.frombuffer(stream.settled, "<u4")
        keys = (stream.highest_settled_key or 0) - stream.stride * np.arange(len(checksums))[::-1]
    else:
        entries = np.frombuffer(stream.settled, _SETTLED_ENTRY)
        checksums = entries["checksum"]
        keys = entries["key"].copy()
    if len(keys) and keys.min() < LOCAL_TIME:
        old_keys = keys
        keys = np.array(list(map(_migrate_key, old_keys.tolist())))
        order = np.arange(len(keys))
        periods = np.flatnonzero(keys != old_keys)
        order[periods] = periods[np.argsort(keys[periods])]  # ordered labels are forgotten lowest first
        keys = keys[order]
        checksums = checksums[order]
    return create_settled_image(keys, checksums.tobytes(), 0)


def _migrate_key(key: int) -> int:
    """Format 1 hashed months, weeks and quarters like any other text."""
    return _map_period_hashes().get(key, key) if key < LOCAL_TIME else key


@cache
def _map_period_hashes() -> dict[int, int]:
    return {hash_text(str(format_key(key))): key for key in iterate_period_keys()}


def _migrate_series(series: _Series, learner: Learner) -> SeriesImage:
    expert_count = len(series.experts)
    if expert_count > MAX_EXPERTS or len(series.levels) > MAX_LEVELS:
        raise ValueError("it has too many experts or levels")
    missed_counts = _unpack_mask(series.missed_once, expert_count) + 2 * _unpack_mask(
        series.missed_twice, expert_count
    )
    missed_counts[_unpack_mask(series.expected, expert_count) == 0] = MAX_MISSED_ROUNDS
    rounds = []
    has_open_round = False
    series.rounds.reverse()
    while series.rounds:  # each old round is freed as soon as it is converted
        round_ = _migrate_round(series.rounds.pop(), series, learner)
        if round_.phase == Phase.HELD and (has_open_round or not _is_finite(round_.held)):
            round_.phase = Phase.OPEN.value  # it will be blended again with the repaired weights
            round_.held = None
        has_open_round |= round_.phase == Phase.OPEN
        rounds.append(round_)
    return SeriesImage(
        horizon=series.horizon,
        experts=series.experts,
        expert_serials=np.arange(1, expert_count + 1, dtype=np.int32).tobytes(),
        missed_counts=missed_counts.tobytes(),
        levels=np.array(series.levels, np.float64).tobytes(),
        model=_migrate_model(series, learner).tobytes() if series.model else b"",
        is_new=series.is_new,
        last_expert_serial=expert_count,
        last_round_serial=series.last_round_serial,
        highest_key=LOWEST_KEY if series.highest_key is None else series.highest_key,
        rounds=rounds,
    )


def _migrate_model(series: _Series, learner: Learner) -> Floats:
    """In format 1 a model gained its new experts only at the next blend."""
    old_model = np.frombuffer(series.model)
    expert_count = old_model[layout.EXPERT_COUNT]
    if not 0 < expert_count <= len(series.experts) or old_model[layout.LEVEL_COUNT] != len(series.levels):
        raise ValueError("a model does not fit the experts and levels of its series")
    model = migrate_model(learner, old_model)
    if expert_count == len(series.experts):
        return model
    wider_model = learner.create_model(series.experts, series.levels)
    layout.copy_model(
        learner.layout, model, wider_model, np.arange(int(expert_count)), np.arange(len(series.levels))
    )
    return wider_model


def _migrate_round(round_: _Round, series: _Series, learner: Learner) -> RoundImage:
    expert_count = round_.expert_count
    if expert_count > len(series.experts):
        raise ValueError("a round has more experts than its series")
    signs = np.where(_unpack_mask(round_.sleeping, expert_count), -1.0, 1.0)
    reporters = np.where(
        _unpack_mask(round_.reported, expert_count), signs * np.arange(1, expert_count + 1), math.nan
    )
    kernel_block = np.frombuffer(round_.block)
    if series.levels:
        kernel_block = migrate_round(learner, kernel_block, expert_count, len(series.levels))
    return RoundImage(
        key=_migrate_key(round_.key),
        label=round_.label,
        serial=round_.serial,
        open_time=round_.open_time,
        phase=round_.phase,
        revision=round_.revision,
        expert_count=expert_count,
        level_count=len(series.levels),
        block=np.concatenate((series.levels, reporters, kernel_block)).tobytes(),
        held=_migrate_held_blend(round_.held, series, round_) if round_.held else None,
    )


def _migrate_held_blend(blend: _Blend, series: _Series, round_: _Round) -> HeldImage:
    """Format 1 clipped predictions. The effect of that becomes part of the offset."""
    is_point = not isinstance(blend.value, dict)

    def get_by_level(field: Any) -> dict[float, Any]:
        if field is None:
            return {}
        return {POINT_LEVEL: field} if is_point else dict(field)

    values = get_by_level(blend.value)
    weights = get_by_level(blend.weights)
    offsets = get_by_level(blend.offset)
    clips = get_by_level(blend.clip)
    experts = list(dict.fromkeys(expert for level in values for expert in weights[level]))
    if set(experts) <= set(series.experts):
        experts.sort(key=series.experts.index)
    result = np.empty((len(values), layout.RESULT_HEADER_SIZE + len(experts)))
    for cells, level in zip(result, values, strict=True):
        cells[layout.VALUE] = values[level]
        cells[layout.OFFSET] = offsets.get(level, 0.0)
        if level in clips:
            level_cells = np.frombuffer(round_.block)[:-1].reshape(len(series.levels), -1)
            predictions = level_cells[list(series.levels).index(level), : round_.expert_count]
            changes = (predictions.clip(*clips[level]) - predictions).tolist()
            for expert, change in zip(series.experts, changes, strict=False):
                if weight := weights[level].get(expert):
                    cells[layout.OFFSET] += weight * change
        cells[layout.AWAKE_COUNT] = len(weights[level])
        cells[layout.RESULT_HEADER_SIZE :] = [weights[level].get(expert, math.nan) for expert in experts]
    return HeldImage(experts, list(values), result.tobytes())


def _is_finite(held: HeldImage | None) -> bool:
    if held is None:
        return True
    level_results = np.frombuffer(held.result).reshape(len(held.levels), -1)
    return bool(np.isfinite(level_results[:, [layout.VALUE, layout.OFFSET]]).all())


def _unpack_mask(mask: _Mask, bit_count: int) -> np.ndarray:
    packed = mask.to_bytes(8, "little") if isinstance(mask, int) else mask
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=bit_count, bitorder="little")
