"""The engine's blocks in the pool. The kernel's parts of them are described in `learning.layout`.

    layout block:  members | levels
    round block:   levels | reporters | the kernel's round block
    result block:  EXPERT_COUNT LEVEL_COUNT CELL_COUNT | levels | expert symbols | the kernel's result block

A *reporter* cell holds the serial of the member that reported in that column, negated if it sleeps, and NaN
if none has. So a round block describes its own layout, and a change of membership rewrites no pending round.
A round is *aligned* if its levels are those of its series and every reporter is at its member's index. It
may still have fewer columns than the series has experts.
"""

import math

from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.pool import allocate_block, release_block
from blendcast.engine.machine.records import NONE, Group, Member, Round, Series
from blendcast.engine.machine.state import EngineState, Flags, Floats
from blendcast.learning.layout import (
    copy_round,
    get_model_size,
    get_result_size,
    get_round_level_size,
    get_round_size,
)

RESULT_EXPERT_COUNT, RESULT_LEVEL_COUNT, RESULT_CELL_COUNT, RESULT_PREFIX_SIZE = range(4)
MEMBER_SIZE = 2
DROPPED = -1  # in an expert map or a level map
_ROW_COST = 24  # the cells that a series or a round takes in tables and indexes


@compiled
def get_group(state: EngineState, series: Series) -> Group:
    """Return the settings of the stream that `series` belongs to."""
    return state.groups[state.streams[series.stream].group]


@compiled
def get_member(state: EngineState, series: Series, expert_index: int) -> Member:
    """Return the member of `series` at `expert_index`."""
    return state.member_cells[series.layout_address // MEMBER_SIZE + expert_index]


@compiled
def get_levels(state: EngineState, series: Series) -> Floats:
    """Return the ascending levels of `series`. It has none until an expert sends a value."""
    address = series.layout_address + MEMBER_SIZE * series.expert_count
    return state.cells[address : address + series.level_count]


@compiled
def get_reporters(state: EngineState, round_: Round) -> Floats:
    """Return the reporter cells of `round_`."""
    address = round_.block_address + round_.level_count
    return state.cells[address : address + round_.expert_count]


@compiled
def get_kernel_address(round_: Round) -> int:
    """Return the address of the kernel's part of the block of `round_`."""
    return round_.block_address + round_.level_count + round_.expert_count


@compiled
def get_level_address(group: Group, round_: Round, level_index: int) -> int:
    """Return the address of the predictions of `round_` at `level_index`. The published value follows."""
    return get_kernel_address(round_) + level_index * get_round_level_size(group.layout, round_.expert_count)


@compiled
def get_round_block_size(group: Group, expert_count: int, level_count: int) -> int:
    """Return the cell count of a round block."""
    return level_count + expert_count + get_round_size(group.layout, expert_count, level_count)


@compiled
def get_result_block_size(group: Group, expert_count: int, level_count: int) -> int:
    """Return the cell count of a result block."""
    kernel_size = get_result_size(group.layout, expert_count, level_count)
    return RESULT_PREFIX_SIZE + level_count + expert_count + kernel_size


@compiled
def get_model_block_size(group: Group, expert_count: int, level_count: int) -> int:
    """Return the cell count of a model block."""
    return get_model_size(group.layout, expert_count, level_count)


@compiled
def get_round_cost(group: Group, expert_count: int, level_count: int) -> int:
    """Return the cells that a round counts towards `max_stream_mb`, with room for a held result."""
    block_size = get_round_block_size(group, expert_count, level_count)
    return _ROW_COST + block_size + get_result_block_size(group, expert_count, level_count)


@compiled
def get_series_cost(group: Group, expert_count: int, level_count: int) -> int:
    """Return the cells that a series counts towards `max_stream_mb`, apart from its rounds."""
    layout_size = MEMBER_SIZE * expert_count + level_count
    return _ROW_COST + layout_size + get_model_block_size(group, expert_count, level_count)


@compiled
def find_level(levels: Floats, level: float) -> int:
    """Return the index of the first of the ascending `levels` that is not below `level`."""
    low = 0
    high = len(levels)
    while low < high:
        middle = (low + high) // 2
        if levels[middle] < level:
            low = middle + 1
        else:
            high = middle
    return low


@compiled
def map_levels(state: EngineState, old_levels: Floats, new_levels: Floats) -> None:
    """Fill `state.level_map` with the index in `new_levels` of each of `old_levels`, or DROPPED."""
    for old_index in range(len(old_levels)):
        new_index = find_level(new_levels, old_levels[old_index])
        is_present = new_index < len(new_levels) and new_levels[new_index] == old_levels[old_index]
        state.level_map[old_index] = new_index if is_present else DROPPED


@compiled
def scan_reporters(state: EngineState, series: Series, round_: Round) -> Flags:
    """Return, by expert index, whether each member of `series` has reported to `round_`.

    The result is valid until the next call. The call also fills `state.expert_map` with the expert index of
    each column of the round, and recounts the round's reporters without those that have been retired.
    """
    is_reported = state.is_reported[: series.expert_count]
    for expert_index in range(series.expert_count):
        is_reported[expert_index] = False
    reporters = get_reporters(state, round_)
    reported_count = 0
    awake_count = 0
    expert_index = 0
    for column in range(len(reporters)):
        state.expert_map[column] = DROPPED
        serial = abs(reporters[column])  # NaN fails both comparisons
        while expert_index < series.expert_count and get_member(state, series, expert_index).serial < serial:
            expert_index += 1
        if expert_index < series.expert_count and get_member(state, series, expert_index).serial == serial:
            state.expert_map[column] = expert_index
            is_reported[expert_index] = True
            reported_count += 1
            awake_count += reporters[column] > 0
    round_.reported_count = reported_count
    round_.awake_count = awake_count
    return is_reported


@compiled
def allocate_round_block(state: EngineState, series: Series, round_: Round) -> None:
    """Give `round_` an empty block in the current layout of `series`."""
    group = get_group(state, series)
    cell_count = get_round_block_size(group, series.expert_count, series.level_count)
    round_.block_address = allocate_block(state, cell_count)
    round_.expert_count = series.expert_count
    round_.level_count = series.level_count
    round_.layout_version = series.layout_version
    round_.is_saved = False
    block = state.cells[round_.block_address : round_.block_address + cell_count]
    for cell in range(cell_count):
        block[cell] = math.nan
    levels = get_levels(state, series)
    for level_index in range(len(levels)):
        block[level_index] = levels[level_index]
    state.streams[series.stream].cell_count += get_round_cost(group, series.expert_count, series.level_count)


@compiled
def release_round_block(state: EngineState, series: Series, round_: Round) -> None:
    """Release the block of `round_`. Its contents stay readable until the queued steps have run."""
    group = get_group(state, series)
    cell_count = get_round_block_size(group, round_.expert_count, round_.level_count)
    release_block(state, round_.block_address, cell_count)
    state.streams[series.stream].cell_count -= get_round_cost(group, round_.expert_count, round_.level_count)


@compiled
def release_result_block(state: EngineState, address: int) -> None:
    """Release the result block at `address`, unless that is NONE."""
    if address != NONE:
        release_block(state, address, int(state.cells[address + RESULT_CELL_COUNT]))


@compiled
def align_round(state: EngineState, series: Series, round_: Round) -> None:
    """Reallocate the block of `round_`, with its saved context, unless it is aligned with `series`.

    No queued step refers to a round that is not aligned, because the steps run before a layout changes.
    """
    if round_.layout_version == series.layout_version:
        return
    scan_reporters(state, series, round_)
    is_aligned = round_.expert_count <= series.expert_count and round_.level_count == series.level_count
    reporters = get_reporters(state, round_)
    for column in range(len(reporters)):
        is_aligned &= math.isnan(reporters[column]) or state.expert_map[column] == column
    levels = get_levels(state, series)
    for level_index in range(min(round_.level_count, series.level_count)):
        is_aligned &= state.cells[round_.block_address + level_index] == levels[level_index]
    if is_aligned:
        round_.layout_version = series.layout_version
    else:
        reallocate_round_block(state, series, round_, True)


@compiled
def reallocate_round_block(state: EngineState, series: Series, round_: Round, keeps_context: bool) -> None:
    """Copy the predictions of `round_` into a new block in the current layout of `series`.

    With `keeps_context`, the published values and the saved context are copied too.
    """
    group = get_group(state, series)
    scan_reporters(state, series, round_)
    old_reporters = get_reporters(state, round_)
    old_levels = state.cells[round_.block_address : round_.block_address + round_.level_count]
    old_address = get_kernel_address(round_)
    map_levels(state, old_levels, get_levels(state, series))
    level_map = state.level_map[: len(old_levels)]
    release_round_block(state, series, round_)
    allocate_round_block(state, series, round_)

    new_reporters = get_reporters(state, round_)
    old_level_size = get_round_level_size(group.layout, len(old_reporters))
    for column in range(len(old_reporters)):
        expert_index = state.expert_map[column]
        if expert_index == DROPPED:
            continue
        new_reporters[expert_index] = old_reporters[column]
        for old_index in range(len(level_map)):
            if level_map[old_index] != DROPPED:
                prediction = state.cells[old_address + old_index * old_level_size + column]
                state.cells[get_level_address(group, round_, level_map[old_index]) + expert_index] = (
                    prediction
                )
    if keeps_context:
        source = state.cells[old_address:]
        target_size = get_round_size(group.layout, len(new_reporters), series.level_count)
        target = state.cells[get_kernel_address(round_) :][:target_size]
        copy_round(
            group.layout,
            source,
            len(old_reporters),
            target,
            len(new_reporters),
            series.level_count,
            state.expert_map,
            level_map,
        )
