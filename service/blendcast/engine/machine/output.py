"""Turns computed result blocks into the rows of the output batch."""

import math

from blendcast.engine.machine.blocks import (
    RESULT_CELL_COUNT,
    RESULT_EXPERT_COUNT,
    RESULT_LEVEL_COUNT,
    RESULT_PREFIX_SIZE,
)
from blendcast.engine.machine.jit import compiled, entry_point
from blendcast.engine.machine.pool import free_released_blocks
from blendcast.engine.machine.records import QueuedBlend
from blendcast.engine.machine.state import EngineState, Floats
from blendcast.learning.layout import (
    AWAKE_COUNT,
    HIGH,
    LOW,
    OFFSET,
    PERCENT,
    RESULT_HEADER_SIZE,
    RESULT_INTERVAL_SIZE,
    VALUE,
)


@entry_point
def collect_output(state: EngineState) -> None:
    """Append the queued blends to the output tables, and free the released blocks.

    The steps must have run, and each output table must have room for `registers.queued_output_cells` rows.
    """
    registers = state.registers
    for queued_index in range(registers.queued_blend_count):
        _append_blend(state, state.queued_blends[queued_index])
    for row_index in range(registers.completed_learned_count, registers.learned_row_count):
        row = state.learned_rows[row_index]
        row.blend = state.cells[row.blend_address]
    registers.completed_learned_count = registers.learned_row_count
    registers.queued_blend_count = 0
    registers.queued_output_cells = 0
    registers.work = 0
    free_released_blocks(state)


@compiled
def _append_blend(state: EngineState, queued: QueuedBlend) -> None:
    registers = state.registers
    _append_levels(state, queued.result_address)
    for position in range(queued.missing_count):
        state.missing_experts[registers.missing_count] = state.key_cells[queued.missing_address + position]
        registers.missing_count += 1
    blend = state.blends[registers.blend_count]
    blend.stream = queued.stream
    blend.horizon = queued.horizon
    blend.label = queued.label
    blend.tag = queued.tag
    blend.revision = queued.revision
    blend.reason = queued.reason
    blend.level_end = registers.level_count
    blend.interval_end = registers.interval_count
    blend.missing_end = registers.missing_count
    registers.blend_count += 1


@compiled
def _append_levels(state: EngineState, result_address: int) -> None:
    """Append the levels at which some expert is awake, each with their weights, and then the intervals."""
    registers = state.registers
    expert_count = int(state.cells[result_address + RESULT_EXPERT_COUNT])
    level_count = int(state.cells[result_address + RESULT_LEVEL_COUNT])
    levels = state.cells[result_address + RESULT_PREFIX_SIZE :]
    symbols = levels[level_count:]
    weight_count = registers.weight_count
    for level_index in range(level_count):
        result = symbols[expert_count + level_index * (RESULT_HEADER_SIZE + expert_count) :]
        if result[AWAKE_COUNT] == 0:
            continue
        for expert_index in range(expert_count):
            if not math.isnan(result[RESULT_HEADER_SIZE + expert_index]):
                state.weights[weight_count] = result[RESULT_HEADER_SIZE + expert_index]
                state.weight_experts[weight_count] = symbols[expert_index]
                weight_count += 1
        row = state.blend_levels[registers.level_count]
        row.level = levels[level_index]
        row.value = result[VALUE]
        row.offset = result[OFFSET]
        row.weight_end = weight_count
        registers.level_count += 1
    registers.weight_count = weight_count
    levels_size = level_count + expert_count + level_count * (RESULT_HEADER_SIZE + expert_count)
    end = result_address + int(state.cells[result_address + RESULT_CELL_COUNT])
    _append_intervals(state, state.cells[result_address + RESULT_PREFIX_SIZE + levels_size : end])


@compiled
def _append_intervals(state: EngineState, cells: Floats) -> None:
    """Append the intervals in `cells`, the end of a result block, apart from the absent ones."""
    for index in range(len(cells) // RESULT_INTERVAL_SIZE):
        interval = cells[index * RESULT_INTERVAL_SIZE :]
        if not math.isnan(interval[LOW]):
            row = state.blend_intervals[state.registers.interval_count]
            row.percent = int(interval[PERCENT])
            row.low = interval[LOW]
            row.high = interval[HIGH]
            state.registers.interval_count += 1
