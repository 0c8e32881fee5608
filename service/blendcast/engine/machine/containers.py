"""The data structures under the state machine: linked lists, row allocation, a hash index and a heap."""

import numpy as np

from blendcast.engine.machine.jit import compiled, entry_point
from blendcast.engine.machine.records import NONE, IndexSlot, Link, LinkedList, RowAllocator
from blendcast.engine.machine.state import EngineState, Floats, Table

# What the hash index maps: (series, round key) to a round, and (stream, key) to a series or an outcome.
ROUND_BY_KEY = 1
SERIES_BY_HORIZON = 2
OUTCOME_BY_KEY = 3
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D

# A heap is an array of floats, with these cells for each entry.
PRIORITY, TIEBREAKER, ROW, HEAP_ENTRY_SIZE = range(4)
BY_STREAM_NAME = -1  # a TIEBREAKER that orders equal priorities by the name of the stream in ROW


@compiled
def clear_list(linked_list: LinkedList) -> None:
    """Make `linked_list` empty."""
    linked_list.first = NONE
    linked_list.last = NONE
    linked_list.length = 0


@compiled
def insert_row(linked_list: LinkedList, links: Table[Link], row: int, successor: int) -> None:
    """Insert `row` before `successor`, or at the end of `linked_list` if `successor` is NONE."""
    if successor == NONE:
        predecessor = linked_list.last
        linked_list.last = row
    else:
        predecessor = links[successor].previous
        links[successor].previous = row
    if predecessor == NONE:
        linked_list.first = row
    else:
        links[predecessor].next = row
    links[row].previous = predecessor
    links[row].next = successor
    linked_list.length += 1


@compiled
def unlink_row(linked_list: LinkedList, links: Table[Link], row: int) -> None:
    """Remove `row` from `linked_list`."""
    link = links[row]
    if link.previous == NONE:
        linked_list.first = link.next
    else:
        links[link.previous].next = link.next
    if link.next == NONE:
        linked_list.last = link.previous
    else:
        links[link.next].previous = link.previous
    linked_list.length -= 1


@compiled
def allocate_row(allocator: RowAllocator, links: Table[Link]) -> int:
    """Return the index of an unused row. `links` chains the free rows."""
    row = allocator.first_free
    if row == NONE:
        row = allocator.used_count
        allocator.used_count += 1
    else:
        allocator.first_free = links[row].next
    return row


@compiled
def free_row(allocator: RowAllocator, links: Table[Link], row: int) -> None:
    """Return `row`, which must be in no list, to `allocator`."""
    links[row].next = allocator.first_free
    allocator.first_free = row


@compiled
def find_indexed_row(state: EngineState, mapping: int, owner_index: int, key: int) -> int:
    """Return the row that `mapping` holds for `owner_index` and `key`, or NONE."""
    slot = state.index_slots[_find_slot(state, 4 * owner_index + mapping, key)]
    return slot.row if slot.owner else NONE


@compiled
def add_to_index(state: EngineState, mapping: int, owner_index: int, key: int, row: int) -> None:
    """Map `owner_index` and `key`, which must be absent from `mapping`, to `row`."""
    owner = 4 * owner_index + mapping
    _fill_slot(state.index_slots[_find_slot(state, owner, key)], owner, key, row)
    state.registers.index_count += 1


@compiled
def remove_from_index(state: EngineState, mapping: int, owner_index: int, key: int) -> None:
    """Remove `owner_index` and `key` from `mapping`, and close the gap in the probe sequence."""
    slots = state.index_slots
    mask = len(slots) - 1
    gap = _find_slot(state, 4 * owner_index + mapping, key)
    position = (gap + 1) & mask
    while slots[position].owner:
        slot = slots[position]
        probe_distance = (position - _hash_key(state, slot.owner, slot.key)) & mask
        if probe_distance >= (position - gap) & mask:
            _fill_slot(slots[gap], slot.owner, slot.key, slot.row)
            gap = position
        position = (position + 1) & mask
    slots[gap].owner = 0
    state.registers.index_count -= 1


@entry_point
def rehash_index(state: EngineState, old_slots: Table[IndexSlot]) -> None:
    """Copy `old_slots` into the empty `state.index_slots`, whose length must be a power of two."""
    for position in range(len(old_slots)):
        slot = old_slots[position]
        if slot.owner:
            target = state.index_slots[_find_slot(state, slot.owner, slot.key)]
            _fill_slot(target, slot.owner, slot.key, slot.row)


@compiled
def _find_slot(state: EngineState, owner: int, key: int) -> int:
    """Return the position that holds `owner` and `key`, or else the empty one that would."""
    slots = state.index_slots
    mask = len(slots) - 1
    position = _hash_key(state, owner, key) & mask
    while slots[position].owner and (slots[position].key != key or slots[position].owner != owner):
        position = (position + 1) & mask
    return position


@compiled
def _hash_key(state: EngineState, owner: int, key: int) -> int:
    """The seed is random, so that a producer cannot choose colliding keys. No result depends on it."""
    mixed = (np.int64(key) ^ state.registers.hash_seed) * _HASH_MULTIPLIER
    mixed = ((mixed ^ (mixed >> 32)) + owner) * _HASH_MULTIPLIER
    return int(mixed >> 32)


@compiled
def _fill_slot(slot: IndexSlot, owner: int, key: int, row: int) -> None:
    slot.owner = owner
    slot.key = key
    slot.row = row


@compiled
def push_heap(
    state: EngineState, heap: Floats, length: int, priority: float, tiebreaker: int, row: int
) -> None:
    """Add an entry to the min-heap `heap`, which has `length` entries before the call."""
    child = length
    heap[child * HEAP_ENTRY_SIZE + PRIORITY] = priority
    heap[child * HEAP_ENTRY_SIZE + TIEBREAKER] = tiebreaker
    heap[child * HEAP_ENTRY_SIZE + ROW] = row
    while child > 0 and _precedes(state, heap, child, (child - 1) // 2):
        _swap_entries(heap, child, (child - 1) // 2)
        child = (child - 1) // 2


@compiled
def pop_heap(state: EngineState, heap: Floats, length: int) -> None:
    """Remove the first entry of the min-heap `heap`, which has `length` entries before the call."""
    last = length - 1
    _swap_entries(heap, 0, last)
    parent = 0
    while 2 * parent + 1 < last:
        child = 2 * parent + 1
        if child + 1 < last and _precedes(state, heap, child + 1, child):
            child += 1
        if not _precedes(state, heap, child, parent):
            return
        _swap_entries(heap, child, parent)
        parent = child


@compiled
def _precedes(state: EngineState, heap: Floats, left: int, right: int) -> bool:
    left *= HEAP_ENTRY_SIZE
    right *= HEAP_ENTRY_SIZE
    if heap[left + PRIORITY] != heap[right + PRIORITY]:
        return bool(heap[left + PRIORITY] < heap[right + PRIORITY])
    if heap[left + TIEBREAKER] != BY_STREAM_NAME:
        return bool(heap[left + TIEBREAKER] < heap[right + TIEBREAKER])
    left_name = state.stream_names[int(heap[left + ROW])]
    right_name = state.stream_names[int(heap[right + ROW])]
    for offset in range(min(left_name.utf8_length, right_name.utf8_length)):
        left_byte = state.symbol_text[left_name.text_start + left_name.text_length + offset]
        right_byte = state.symbol_text[right_name.text_start + right_name.text_length + offset]
        if left_byte != right_byte:
            return bool(left_byte < right_byte)
    return left_name.utf8_length < right_name.utf8_length


@compiled
def _swap_entries(heap: Floats, left: int, right: int) -> None:
    for cell in range(HEAP_ENTRY_SIZE):
        left_value = heap[left * HEAP_ENTRY_SIZE + cell]
        heap[left * HEAP_ENTRY_SIZE + cell] = heap[right * HEAP_ENTRY_SIZE + cell]
        heap[right * HEAP_ENTRY_SIZE + cell] = left_value
