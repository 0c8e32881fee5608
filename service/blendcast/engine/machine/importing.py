"""Entry points that add the contents of a snapshot to the state.

Kernels and handlers check no address. So these check every size, count and phase that those rely on, and
return NONE for an inconsistent one. The caller reserves the capacity.
"""

import math

from blendcast.engine.limits import MAX_EXPERTS, MAX_HORIZONS, MAX_LEVELS
from blendcast.engine.machine.attendance import set_missed_count
from blendcast.engine.machine.blocks import (
    find_level,
    get_group,
    get_level_address,
    get_levels,
    get_member,
    get_model_block_size,
    get_reporters,
    get_round_block_size,
    get_round_cost,
)
from blendcast.engine.machine.controls import resize_muted_block
from blendcast.engine.machine.jit import compiled, entry_point
from blendcast.engine.machine.membership import add_series, change_layout, find_series
from blendcast.engine.machine.pool import allocate_block
from blendcast.engine.machine.records import (
    MAX_MISSED_ROUNDS,
    NONE,
    POINT_LEVEL,
    OutcomeKind,
    Phase,
    Round,
    Series,
)
from blendcast.engine.machine.settled import insert_settled
from blendcast.engine.machine.state import Bytes, EngineState, Floats, Int32s, Ints, UInt32s
from blendcast.engine.machine.storage import (
    add_round,
    count_pending_reports,
    find_round,
    find_stored_outcome,
    get_or_create_stream,
    store_outcome,
)
from blendcast.engine.machine.timer_queue import set_timer
from blendcast.engine.machine.timers import compute_due_time
from blendcast.engine.machine.transitions import enter_phase
from blendcast.learning.layout import EXPERT_COUNT, LEVEL_COUNT

_UNCHECKED_LAYOUT = -1


@entry_point
def import_stream(
    state: EngineState,
    stream_index: int,
    active_time: int,
    backfill_time: int,
    has_unordered_integers: bool,
    muted_symbols: Int32s,
    first_settled_key: int,
    settled_stride: int,
    settled_keys: Ints,
    settled_checksums: UInt32s,
    stale_count: int,
) -> int:
    """Create the stream `stream_index`, and return that index. `settled_keys` is empty if evenly spaced."""
    if state.streams[stream_index].exists or len(muted_symbols) > MAX_EXPERTS:
        return NONE
    stream = get_or_create_stream(state, stream_index)
    settled_count = len(settled_checksums)
    if not 0 <= stale_count <= settled_count <= state.groups[stream.group].remember:
        return NONE
    if len(settled_keys) not in (0, settled_count):
        return NONE
    stream.active_time = active_time
    stream.backfill_time = backfill_time
    stream.has_unordered_integers = has_unordered_integers
    resize_muted_block(state, stream, len(muted_symbols))
    for position in range(len(muted_symbols)):
        state.key_cells[stream.muted_address + position] = muted_symbols[position]
    for position in range(settled_count):
        key = settled_keys[position] if len(settled_keys) else first_settled_key + position * settled_stride
        insert_settled(state, stream.settled, position, key, settled_checksums[position], settled_count)
    stream.settled.stale_count = stale_count
    return stream_index


@entry_point
def import_outcome(
    state: EngineState, stream_index: int, kind: int, key: int, value: float, arrival_time: int, serial: int
) -> int:
    """Append a stored outcome to the stream `stream_index`, and return its index."""
    stream = state.streams[stream_index]
    if not 0 <= kind <= OutcomeKind.BACKFILL or not math.isfinite(value):
        return NONE
    if find_stored_outcome(state, stream, key) != NONE:
        return NONE
    outcome = store_outcome(state, stream, kind, key, value)
    outcome.arrival_time = arrival_time
    outcome.serial = serial
    outcome.is_saved = True
    return outcome.index


@entry_point
def import_series(
    state: EngineState,
    stream_index: int,
    horizon: int,
    expert_symbols: Int32s,
    expert_serials: Int32s,
    missed_counts: Bytes,
    levels: Floats,
    model: Floats,
    is_new: bool,
    last_expert_serial: int,
    last_round_serial: int,
    highest_key: int,
) -> int:
    """Add a series to the stream `stream_index`, and return its index. `model` may be empty."""
    stream = state.streams[stream_index]
    expert_count = len(expert_symbols)
    if not expert_count == len(expert_serials) == len(missed_counts) <= MAX_EXPERTS or not _are_valid(levels):
        return NONE
    if (
        stream.series.length > MAX_HORIZONS
        or find_series(state, stream, horizon) != NONE
        or last_round_serial < 1
    ):
        return NONE
    series = add_series(state, stream, horizon)
    for expert_index in range(expert_count):
        state.newcomers[expert_index] = expert_symbols[expert_index]
    change_layout(state, series, expert_count, levels)
    previous_serial = 0
    for expert_index in range(expert_count):
        member = get_member(state, series, expert_index)
        member.serial = expert_serials[expert_index]
        member.is_listed = _is_listed(state, series, member.symbol, expert_index)
        set_missed_count(series, member, min(missed_counts[expert_index], MAX_MISSED_ROUNDS))
        if not previous_serial < member.serial <= last_expert_serial:
            return NONE
        previous_serial = member.serial
    series.is_new = is_new
    series.last_expert_serial = last_expert_serial
    series.last_round_serial = last_round_serial
    series.highest_key = highest_key
    return series.index if len(model) == 0 or _import_model(state, series, model) else NONE


@entry_point
def import_round(
    state: EngineState,
    series_index: int,
    key: int,
    label: int,
    serial: int,
    open_time: int,
    phase: int,
    revision: int,
    expert_count: int,
    level_count: int,
    block_address: int,
    block_size: int,
    held_address: int,
) -> int:
    """Append a round, whose blocks are in the pool, to the series `series_index`. Return its index."""
    series = state.series[series_index]
    group = get_group(state, series)
    if not (0 <= expert_count <= MAX_EXPERTS and 0 <= level_count <= MAX_LEVELS and revision >= -1):
        return NONE
    if block_size != get_round_block_size(group, expert_count, level_count):
        return NONE
    if find_round(state, series, key) != NONE or not _is_valid_phase(state, series, key, phase):
        return NONE
    previous_serial = state.rounds[series.rounds.last].serial if series.rounds.length else 0
    if not previous_serial < serial <= series.last_round_serial:
        return NONE
    round_ = add_round(state, series, key, label, NONE)
    round_.serial = serial
    round_.open_time = open_time
    round_.revision = revision
    round_.expert_count = expert_count
    round_.level_count = level_count
    round_.block_address = block_address
    round_.held_address = held_address
    round_.layout_version = series.layout_version if phase == Phase.OPEN else _UNCHECKED_LAYOUT
    round_.is_saved = True
    enter_phase(state, series, round_, phase)
    count_pending_reports(state, series, round_, 1)
    state.streams[series.stream].cell_count += get_round_cost(group, expert_count, level_count)
    if not _has_valid_reporters(state, series, round_) or not _has_valid_levels(state, series, round_):
        return NONE
    return round_.index if phase != Phase.OPEN or _fits_layout(state, series, round_) else NONE


@entry_point
def finish_import(state: EngineState, stream_index: int) -> int:
    """Set the timer of the stream `stream_index`, once all of it is imported. Return that index."""
    stream = state.streams[stream_index]
    if stream.round_count == 0 and stream.provisional_outcomes.length + stream.backfill_outcomes.length:
        return NONE
    set_timer(state, stream, compute_due_time(state, stream))
    return stream_index


@compiled
def _are_valid(levels: Floats) -> bool:
    if len(levels) == 1 and levels[0] == POINT_LEVEL:
        return True
    previous_level = 0.0
    for level in levels:
        if not previous_level < level < 1:
            return False
        previous_level = level
    return len(levels) <= MAX_LEVELS


@compiled
def _is_listed(state: EngineState, series: Series, symbol: int, likely_position: int) -> bool:
    group = get_group(state, series)
    for offset in range(group.listed_count):
        row = group.first_named_expert + (likely_position + offset) % group.listed_count
        if state.named_experts[row].symbol == symbol:
            return True
    return False


@compiled
def _import_model(state: EngineState, series: Series, model: Floats) -> bool:
    if series.expert_count == 0 or series.level_count == 0:
        return False
    if len(model) != get_model_block_size(get_group(state, series), series.expert_count, series.level_count):
        return False
    series.model_address = allocate_block(state, len(model))
    for cell in range(len(model)):
        state.cells[series.model_address + cell] = model[cell]
    return bool(model[EXPERT_COUNT] == series.expert_count and model[LEVEL_COUNT] == series.level_count)


@compiled
def _is_valid_phase(state: EngineState, series: Series, key: int, phase: int) -> bool:
    """HELD rounds precede OPEN ones, and a round's phase agrees with its stored outcome."""
    if (
        phase == Phase.HELD
        and series.open_rounds.length
        and state.rounds[series.open_rounds.last].phase == Phase.OPEN
    ):
        return False
    outcome_index = find_stored_outcome(state, state.streams[series.stream], key)
    if outcome_index == NONE:
        return 0 <= phase < Phase.PROVISIONAL
    if state.outcomes[outcome_index].kind == OutcomeKind.PROVISIONAL:
        return phase == Phase.PROVISIONAL
    return phase == Phase.HISTORY and state.outcomes[outcome_index].kind == OutcomeKind.BACKFILL


@compiled
def _has_valid_reporters(state: EngineState, series: Series, round_: Round) -> bool:
    """The serials ascend, and exactly the awake experts have predictions. A blend needs at least one."""
    reporters = get_reporters(state, round_)
    previous_serial = 0.0
    for column in range(len(reporters)):
        has_prediction = False
        for level_index in range(round_.level_count):
            prediction = state.cells[
                get_level_address(get_group(state, series), round_, level_index) + column
            ]
            if math.isinf(prediction):
                return False
            has_prediction |= not math.isnan(prediction)
        if has_prediction != (reporters[column] > 0):
            return False
        if not math.isnan(reporters[column]):
            if not previous_serial < abs(reporters[column]) <= series.last_expert_serial:
                return False
            previous_serial = abs(reporters[column])
    return True


@compiled
def _has_valid_levels(state: EngineState, series: Series, round_: Round) -> bool:
    """A series loses levels only with its last expert, so a round with an awake member has no others."""
    round_levels = state.cells[round_.block_address : round_.block_address + round_.level_count]
    levels = get_levels(state, series)
    for level in round_levels[: round_.level_count if round_.awake_count else 0]:
        level_index = find_level(levels, level)
        if level_index == len(levels) or levels[level_index] != level:
            return False
    return _are_valid(round_levels)


@compiled
def _fits_layout(state: EngineState, series: Series, round_: Round) -> bool:
    """An OPEN round is blended without being aligned first."""
    reporters = get_reporters(state, round_)
    if len(reporters) > series.expert_count or round_.level_count != series.level_count:
        return False
    for column in range(len(reporters)):
        serial = get_member(state, series, column).serial
        if not math.isnan(reporters[column]) and abs(reporters[column]) != serial:
            return False
    return True
