"""The check that lets a handler run to its end without allocating memory."""

from blendcast.engine.limits import MAX_EXPERTS
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.records import RowAllocator, Stream
from blendcast.engine.machine.state import MAX_CLOSING_ROUNDS, EngineState

MAX_INDEX_INSERTIONS = 3  # of one handler: a series, a round and an outcome
MAX_REJECTIONS = MAX_EXPERTS + 1  # of one event
_QUEUE_ROWS_PER_OBJECT = 6  # the steps, blends or released blocks that one round or series can cause
_COST_MULTIPLIER = 3  # a handler may reallocate everything once, and size classes round up
_FIXED_CELLS = 8 * MAX_EXPERTS  # for the muted experts and the members of a new series


@compiled
def has_capacity(state: EngineState, stream: Stream, added_cell_count: int) -> bool:
    """Return whether the tables have room for any one handler on `stream` that adds `added_cell_count` cells.

    The bounds are generous, because unwritten pages take no memory. They are left in the registers.
    """
    registers = state.registers
    cell_count = stream.cell_count + added_cell_count
    missing_list_cells = 2 * MAX_EXPERTS * min(stream.round_count, MAX_CLOSING_ROUNDS)
    settled_cells = 4 * state.groups[stream.group].remember
    registers.required_cells = (
        _COST_MULTIPLIER * cell_count + missing_list_cells + settled_cells + _FIXED_CELLS
    )
    registers.required_queue_rows = _QUEUE_ROWS_PER_OBJECT * (stream.round_count + stream.series.length + 2)
    queue_length = max(registers.step_count, registers.queued_blend_count, registers.released_count)
    learned_count = registers.learned_value_count + registers.collects_learned * cell_count
    return (
        registers.used_cell_count + registers.required_cells <= len(state.cells)
        and queue_length + registers.required_queue_rows <= len(state.step_groups)
        and learned_count <= len(state.learned_predictions)
        and 2 * (registers.index_count + MAX_INDEX_INSERTIONS) <= len(state.index_slots)
        and _has_free_row(registers.series_rows, len(state.series))
        and _has_free_row(registers.round_rows, len(state.rounds))
        and _has_free_row(registers.outcome_rows, len(state.outcomes))
    )


@compiled
def _has_free_row(allocator: RowAllocator, capacity: int) -> bool:
    return allocator.used_count < capacity
