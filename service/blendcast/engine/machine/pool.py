"""Allocation of blocks in `state.cells`, with a free list for each size class.

Every block has an even address and size, so that it can hold `Member` records. `dispatch` ensures enough
unused cells before each handler runs.
"""

from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.records import NONE
from blendcast.engine.machine.state import EngineState

_LARGEST_EXACT_SIZE = 128
_CLASSES_PER_DOUBLING = 8


@compiled
def allocate_block(state: EngineState, cell_count: int) -> int:
    """Return the address of a block of at least `cell_count` cells, with arbitrary contents."""
    registers = state.registers
    size_class, capacity = _get_size_class(cell_count)
    registers.work += capacity
    address = int(state.free_lists[size_class])
    if address == NONE:
        address = registers.used_cell_count
        registers.used_cell_count += capacity
    else:
        state.free_lists[size_class] = state.key_cells[address]
        registers.free_cell_count -= capacity
    return address


@compiled
def free_block(state: EngineState, address: int, cell_count: int) -> None:
    """Make the block at `address`, which was allocated with `cell_count`, available at once."""
    size_class, capacity = _get_size_class(cell_count)
    state.key_cells[address] = state.free_lists[size_class]
    state.free_lists[size_class] = address
    state.registers.free_cell_count += capacity


@compiled
def release_block(state: EngineState, address: int, cell_count: int) -> None:
    """Free the block at `address` after the queued steps have run, because they may refer to it."""
    released = state.released_blocks[state.registers.released_count]
    released.address = address
    released.cell_count = cell_count
    state.registers.released_count += 1


@compiled
def free_released_blocks(state: EngineState) -> None:
    """Free the blocks of `release_block`. No step may be queued."""
    for index in range(state.registers.released_count):
        released = state.released_blocks[index]
        free_block(state, released.address, released.cell_count)
    state.registers.released_count = 0


@compiled
def _get_size_class(cell_count: int) -> tuple[int, int]:
    """Return the class and the capacity of a block. Large sizes are rounded up, so that blocks are reused."""
    if cell_count <= _LARGEST_EXACT_SIZE:
        size_class = max(1, (cell_count + 1) // 2)
        return size_class, 2 * size_class
    first_class = _LARGEST_EXACT_SIZE // 2 - _CLASSES_PER_DOUBLING
    granularity = _LARGEST_EXACT_SIZE // _CLASSES_PER_DOUBLING
    while cell_count > 2 * _CLASSES_PER_DOUBLING * granularity:
        first_class += _CLASSES_PER_DOUBLING
        granularity *= 2
    unit_count = (cell_count + granularity - 1) // granularity
    return first_class + unit_count, unit_count * granularity
