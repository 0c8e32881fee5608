"""The series of a stream, with their experts and levels, and the models that are laid out for those.

A function here that changes a layout needs the open rounds held and no step queued for the series.
"""

from blendcast.engine.machine.attendance import apply_expert_settings
from blendcast.engine.machine.blocks import (
    DROPPED,
    MEMBER_SIZE,
    get_group,
    get_levels,
    get_member,
    get_model_block_size,
    get_series_cost,
    map_levels,
)
from blendcast.engine.machine.containers import (
    SERIES_BY_HORIZON,
    add_to_index,
    allocate_row,
    clear_list,
    find_indexed_row,
    free_row,
    insert_row,
    remove_from_index,
    unlink_row,
)
from blendcast.engine.machine.eviction import discard_eviction_queue
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.pool import allocate_block, free_block, release_block
from blendcast.engine.machine.records import LOWEST_KEY, MAX_MISSED_ROUNDS, NONE, Group, Series, Stream
from blendcast.engine.machine.state import EngineState, Floats
from blendcast.learning.layout import copy_model, initialize_model


@compiled
def find_series(state: EngineState, stream: Stream, horizon: int) -> int:
    """Return the index of the series of `stream` with the label symbol `horizon` (or NONE), or NONE."""
    if horizon != NONE:
        return find_indexed_row(state, SERIES_BY_HORIZON, stream.index, state.labels[horizon].key)
    first = stream.series.first
    return first if first != NONE and state.series[first].horizon == NONE else NONE


@compiled
def add_series(state: EngineState, stream: Stream, horizon: int) -> Series:
    """Return a new series of `stream` for `horizon`, with no experts and no levels."""
    series_index = allocate_row(state.registers.series_rows, state.series_links)
    series = state.series[series_index]
    series.index = series_index
    series.stream = stream.index
    series.horizon = horizon
    series.expert_count = 0
    series.level_count = 0
    series.expected_count = 0
    series.is_new = True
    series.last_expert_serial = 0
    series.layout_version = 0
    series.expiry_cursor = NONE
    series.layout_address = allocate_block(state, 0)
    series.model_address = NONE
    series.last_round_serial = 0
    series.highest_key = LOWEST_KEY
    series.step_epoch = NONE
    series.eviction_queue.address = NONE
    clear_list(series.rounds)
    clear_list(series.open_rounds)
    insert_row(
        stream.series, state.series_links, series_index, stream.series.first if horizon == NONE else NONE
    )
    if horizon != NONE:
        add_to_index(state, SERIES_BY_HORIZON, stream.index, state.labels[horizon].key, series_index)
    stream.cell_count += get_series_cost(state.groups[stream.group], 0, 0)
    return series


@compiled
def remove_series(state: EngineState, stream: Stream, series: Series) -> None:
    """Remove `series`, which must have no pending round."""
    discard_model(state, series)
    discard_eviction_queue(state, series)
    free_block(state, series.layout_address, MEMBER_SIZE * series.expert_count + series.level_count)
    stream.cell_count -= get_series_cost(state.groups[stream.group], series.expert_count, series.level_count)
    if series.horizon != NONE:
        remove_from_index(state, SERIES_BY_HORIZON, stream.index, state.labels[series.horizon].key)
    unlink_row(stream.series, state.series_links, series.index)
    free_row(state.registers.series_rows, state.series_links, series.index)
    series.stream = NONE


@compiled
def find_expert(state: EngineState, series: Series, symbol: int, start_index: int) -> int:
    """Return the index of the expert `symbol` in `series`, or NONE. The search begins at `start_index`."""
    for expert_index in range(start_index, series.expert_count):
        if get_member(state, series, expert_index).symbol == symbol:
            return expert_index
    for expert_index in range(start_index):
        if get_member(state, series, expert_index).symbol == symbol:
            return expert_index
    return NONE


@compiled
def add_listed_experts(state: EngineState, series: Series) -> None:
    """Make members of the experts that the `experts` setting lists, and expect exactly those."""
    group = get_group(state, series)
    newcomer_count = 0
    for expert_index in range(series.expert_count):
        get_member(state, series, expert_index).is_listed = False
    for row in range(group.first_named_expert, group.first_named_expert + group.listed_count):
        symbol = state.named_experts[row].symbol
        expert_index = find_expert(state, series, symbol, 0)
        if expert_index == NONE:
            state.newcomers[newcomer_count] = symbol
            newcomer_count += 1
        else:
            get_member(state, series, expert_index).is_listed = True
    if newcomer_count:
        change_layout(state, series, newcomer_count, get_levels(state, series))
    apply_expert_settings(state, series)


@compiled
def change_layout(state: EngineState, series: Series, newcomer_count: int, levels: Floats) -> None:
    """Give `series` these `levels`, remove retiring members, and add the first `newcomer_count` newcomers.

    The model keeps what it has learned about the remaining experts and levels. Pending rounds are untouched.
    """
    group = get_group(state, series)
    old_count = int(series.expert_count)
    old_levels = get_levels(state, series)
    kept_count = 0
    for old_index in range(old_count):
        is_retiring = get_member(state, series, old_index).is_retiring
        state.expert_map[old_index] = DROPPED if is_retiring else kept_count
        kept_count += not is_retiring
    if kept_count == 0:
        discard_model(state, series)
    if kept_count < old_count or len(levels) != len(old_levels):
        series.layout_version += 1
    map_levels(state, old_levels, levels)

    old_address = series.layout_address
    _write_layout_block(state, series, kept_count, newcomer_count, levels)
    free_block(state, old_address, MEMBER_SIZE * old_count + len(old_levels))
    stream = state.streams[series.stream]
    stream.cell_count -= get_series_cost(group, old_count, len(old_levels))
    stream.cell_count += get_series_cost(group, series.expert_count, series.level_count)

    old_model_address = series.model_address
    if old_model_address != NONE:
        create_model(state, series)
        old_model = state.cells[old_model_address:]
        copy_model(
            group.layout, old_model, state.cells[series.model_address :], state.expert_map, state.level_map
        )
        free_block(state, old_model_address, get_model_block_size(group, old_count, len(old_levels)))


@compiled
def _write_layout_block(
    state: EngineState, series: Series, kept_count: int, newcomer_count: int, levels: Floats
) -> None:
    expert_count = kept_count + newcomer_count
    address = allocate_block(state, MEMBER_SIZE * expert_count + len(levels))
    for old_index in range(series.expert_count):
        new_index = state.expert_map[old_index]
        if new_index == DROPPED:
            series.expected_count -= get_member(state, series, old_index).missed_count < MAX_MISSED_ROUNDS
            continue
        for cell in range(MEMBER_SIZE):
            old_cell = state.key_cells[series.layout_address + MEMBER_SIZE * old_index + cell]
            state.key_cells[address + MEMBER_SIZE * new_index + cell] = old_cell
    for level_index in range(len(levels)):
        state.cells[address + MEMBER_SIZE * expert_count + level_index] = levels[level_index]
    series.layout_address = address
    series.expert_count = expert_count
    series.level_count = len(levels)
    for newcomer_index in range(newcomer_count):
        series.last_expert_serial += 1
        member = get_member(state, series, kept_count + newcomer_index)
        member.symbol = state.newcomers[newcomer_index]
        member.serial = series.last_expert_serial
        member.pending_count = 0
        member.missed_count = MAX_MISSED_ROUNDS
        member.is_listed = get_group(state, series).listed_count > 0
        member.is_retiring = False


@compiled
def create_model(state: EngineState, series: Series) -> None:
    """Give `series` an untrained model for its current experts and levels."""
    group = get_group(state, series)
    priors = state.priors[: series.expert_count]
    for expert_index in range(len(priors)):
        priors[expert_index] = _get_prior(state, group, get_member(state, series, expert_index).symbol)
    cell_count = get_model_block_size(group, series.expert_count, series.level_count)
    series.model_address = allocate_block(state, cell_count)
    model = state.cells[series.model_address : series.model_address + cell_count]
    initialize_model(group.layout, model, get_levels(state, series), priors)


@compiled
def discard_model(state: EngineState, series: Series) -> None:
    """Release the model of `series`, if it has one."""
    if series.model_address != NONE:
        cell_count = get_model_block_size(get_group(state, series), series.expert_count, series.level_count)
        release_block(state, series.model_address, cell_count)
        series.model_address = NONE


@compiled
def _get_prior(state: EngineState, group: Group, symbol: int) -> float:
    if group.has_priors:
        for row in range(group.first_named_expert, group.first_named_expert + group.named_count):
            if state.named_experts[row].symbol == symbol:
                return state.named_experts[row].prior
    return 1.0
