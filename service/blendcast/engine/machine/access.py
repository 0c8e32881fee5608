"""Entry points through which Python reads the state, and does its maintenance between batches."""

from blendcast.engine.machine.blocks import (
    RESULT_EXPERT_COUNT,
    RESULT_LEVEL_COUNT,
    RESULT_PREFIX_SIZE,
    get_member,
)
from blendcast.engine.machine.containers import HEAP_ENTRY_SIZE, ROW, find_indexed_row, unlink_row
from blendcast.engine.machine.jit import compiled, entry_point
from blendcast.engine.machine.pool import allocate_block, free_block
from blendcast.engine.machine.records import NONE, Link, Series, Symbol
from blendcast.engine.machine.state import Bytes, EngineState, Floats, Ints, Table
from blendcast.engine.machine.storage import is_blank, mark_dirty
from blendcast.learning.jit import copy_bytes


@entry_point
def list_rows(links: Table[Link], first_row: int, rows: Ints) -> None:
    """Fill `rows` with the leading row indexes of the linked list that begins at `first_row`."""
    row = first_row
    for position in range(len(rows)):
        rows[position] = row
        row = links[row].next


@entry_point
def look_up_row(state: EngineState, mapping: int, owner_index: int, key: int) -> int:
    """Return the row that the hash index holds for `owner_index` and `key` in `mapping`, or NONE."""
    return find_indexed_row(state, mapping, owner_index, key)


@entry_point
def store_block(state: EngineState, cells: Floats) -> int:
    """Return the address of a copy of `cells`. The pool must have room for twice as many."""
    address = allocate_block(state, len(cells))
    for cell in range(len(cells)):
        state.cells[address + cell] = cells[cell]
    return address


@entry_point
def discard_block(state: EngineState, address: int, cell_count: int) -> None:
    """Free the block at `address`. No step may be queued."""
    free_block(state, address, cell_count)


@entry_point
def mark_saved(state: EngineState, stream_index: int) -> None:
    """Note that a snapshot reflects the stream `stream_index`. If it is blank, it ceases to exist."""
    stream = state.streams[stream_index]
    if stream.is_dirty:
        stream.is_dirty = False
        unlink_row(state.dirty_streams, state.dirty_links, stream_index)
    if is_blank(stream):
        stream.exists = False
        state.registers.stream_count -= 1


@entry_point
def mark_unsaved(state: EngineState, stream_index: int) -> None:
    """Note that no snapshot reflects the stream `stream_index`."""
    mark_dirty(state, state.streams[stream_index])


@entry_point
def mark_used_symbols(state: EngineState) -> None:
    """Set `is_marked` on every symbol that the state refers to. The queues and the output must be empty."""
    registers = state.registers
    for group_index in range(registers.group_count):
        group = state.groups[group_index]
        for row in range(group.first_named_expert, group.first_named_expert + group.named_count):
            state.expert_names[state.named_experts[row].symbol].is_marked = True
    for position in range(registers.timer_count):  # even obsolete entries are ordered by name
        state.stream_names[int(state.timer_queue[position * HEAP_ENTRY_SIZE + ROW])].is_marked = True
    for stream_index in range(registers.stream_row_count):
        stream = state.streams[stream_index]
        if stream.exists:
            state.stream_names[stream_index].is_marked = True
            for position in range(stream.muted_count):
                state.expert_names[state.key_cells[stream.muted_address + position]].is_marked = True
    for series_index in range(registers.series_rows.used_count):
        if state.series[series_index].stream != NONE:
            _mark_series_symbols(state, state.series[series_index])
    for round_index in range(registers.round_rows.used_count):
        round_ = state.rounds[round_index]
        if round_.series != NONE:
            state.labels[round_.label].is_marked = True
            if round_.held_address != NONE:
                _mark_result_symbols(state, state.cells[round_.held_address :])


@entry_point
def move_marked_text(state: EngineState, symbols: Table[Symbol], old_text: Bytes, start: int) -> int:
    """Copy the text of the marked `symbols` from `old_text` to `start`, and unmark them. Return its end."""
    for index in range(len(symbols)):
        symbol = symbols[index]
        if symbol.is_marked:
            length = symbol.text_length + symbol.utf8_length
            copy_bytes(state.symbol_text, start, old_text, symbol.text_start, length)
            symbol.text_start = start
            symbol.is_marked = False
            start += int(length)
    return start


@compiled
def _mark_series_symbols(state: EngineState, series: Series) -> None:
    if series.horizon != NONE:
        state.labels[series.horizon].is_marked = True
    for expert_index in range(series.expert_count):
        state.expert_names[get_member(state, series, expert_index).symbol].is_marked = True


@compiled
def _mark_result_symbols(state: EngineState, result: Floats) -> None:
    start = RESULT_PREFIX_SIZE + int(result[RESULT_LEVEL_COUNT])
    for symbol in result[start : start + int(result[RESULT_EXPERT_COUNT])]:
        state.expert_names[int(symbol)].is_marked = True
