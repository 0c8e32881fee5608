"""The queue of blend and learn steps. Python runs it through each group's kernel between calls."""

import math

from blendcast.engine.machine.blocks import (
    RESULT_CELL_COUNT,
    RESULT_EXPERT_COUNT,
    RESULT_LEVEL_COUNT,
    RESULT_PREFIX_SIZE,
    get_group,
    get_kernel_address,
    get_level_address,
    get_levels,
    get_member,
    get_model_block_size,
    get_result_block_size,
    get_round_block_size,
)
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.membership import create_model
from blendcast.engine.machine.pool import allocate_block
from blendcast.engine.machine.records import NONE, Round, Series
from blendcast.engine.machine.state import EngineState
from blendcast.learning.layout import BLEND, LEARN, SEED, STEP_SIZE, is_untrained


@compiled
def enqueue_blend(state: EngineState, series: Series, round_: Round) -> int:
    """Queue the blend of the aligned `round_`. Return its result's address, or NONE if all sleep."""
    if round_.awake_count == 0:
        return NONE
    if series.model_address == NONE:
        create_model(state, series)
    if state.streams[series.stream].series.length > 1 and is_untrained(state.cells[series.model_address :]):
        _enqueue_seed(state, series, round_)
    cell_count = get_result_block_size(get_group(state, series), round_.expert_count, round_.level_count)
    address = allocate_block(state, cell_count)
    state.cells[address + RESULT_EXPERT_COUNT] = round_.expert_count
    state.cells[address + RESULT_LEVEL_COUNT] = round_.level_count
    state.cells[address + RESULT_CELL_COUNT] = cell_count
    levels = get_levels(state, series)
    levels_address = address + RESULT_PREFIX_SIZE
    for level_index in range(len(levels)):
        state.cells[levels_address + level_index] = levels[level_index]
    symbols_address = levels_address + len(levels)
    for expert_index in range(round_.expert_count):
        state.cells[symbols_address + expert_index] = get_member(state, series, expert_index).symbol
    _enqueue_step(state, series, round_, BLEND, symbols_address + round_.expert_count)
    return address


@compiled
def enqueue_update(state: EngineState, series: Series, round_: Round, outcome: float) -> None:
    """Queue the step that learns `outcome` from the aligned and blended `round_`."""
    cell_count = get_round_block_size(get_group(state, series), round_.expert_count, round_.level_count)
    state.cells[round_.block_address + cell_count - 1] = outcome
    if series.model_address == NONE:
        create_model(state, series)
    _enqueue_step(state, series, round_, LEARN, 0)
    if state.registers.collects_learned:
        _collect_learned_values(state, series, round_, outcome)


@compiled
def has_queued_steps(state: EngineState, series: Series) -> bool:
    """Return whether a queued step refers to the model of `series`."""
    return series.step_epoch == state.registers.step_epoch


@compiled
def _enqueue_seed(state: EngineState, series: Series, round_: Round) -> None:
    """Queue the step that seeds the model of `series` from the first other model of its stream."""
    sibling_index = state.streams[series.stream].series.first
    while sibling_index != NONE:
        sibling = state.series[sibling_index]
        if sibling_index != series.index and sibling.model_address != NONE:
            _enqueue_step(state, series, round_, SEED, 0)
            state.steps[(state.registers.step_count - 1) * STEP_SIZE + 2] = sibling.model_address
            sibling.step_epoch = state.registers.step_epoch
            return
        sibling_index = state.series_links[sibling_index].next


@compiled
def _enqueue_step(
    state: EngineState, series: Series, round_: Round, action: int, result_address: int
) -> None:
    registers = state.registers
    step = state.steps[registers.step_count * STEP_SIZE :]
    step[0] = action
    step[1] = series.model_address
    step[2] = get_kernel_address(round_)
    step[3] = round_.expert_count
    step[4] = result_address
    state.step_groups[registers.step_count] = state.streams[series.stream].group
    registers.step_count += 1
    registers.work += get_model_block_size(get_group(state, series), series.expert_count, series.level_count)
    series.step_epoch = registers.step_epoch
    round_.is_saved = False


@compiled
def _collect_learned_values(state: EngineState, series: Series, round_: Round, outcome: float) -> None:
    registers = state.registers
    first_row_index = registers.learned_row_count
    levels = get_levels(state, series)
    for level_index in range(len(levels)):
        predictions_address = get_level_address(get_group(state, series), round_, level_index)
        value_end = registers.learned_value_count
        for expert_index in range(round_.expert_count):
            prediction = state.cells[predictions_address + expert_index]
            if not math.isnan(prediction):
                state.learned_predictions[value_end] = prediction
                state.learned_experts[value_end] = get_member(state, series, expert_index).symbol
                value_end += 1
        if value_end == registers.learned_value_count:
            continue
        row = state.learned_rows[registers.learned_row_count]
        row.stream = series.stream
        row.horizon = series.horizon
        row.label = round_.label
        row.tag = round_.tag
        row.starts_round = registers.learned_row_count == first_row_index
        row.level = levels[level_index]
        row.outcome = outcome
        row.blend_address = predictions_address + round_.expert_count
        row.value_end = value_end
        registers.learned_value_count = value_end
        registers.learned_row_count += 1
