"""Chooses the pending round to drop when a series has too many.

A hash of its key gives each round a lifetime of 1 to 256 times `scale / 8` arrivals, where `scale` is the
number of rounds that fit. The round whose lifetime ends first is dropped. The share that survives to a given
age then falls as 1 / age, so slow outcomes still meet a fair sample. The choice follows from the rounds
alone: the queue is a cache, built at the first eviction and never saved.
"""

import numpy as np

from blendcast.engine.machine.checksums import compute_decimal_checksum
from blendcast.engine.machine.containers import HEAP_ENTRY_SIZE, ROW, TIEBREAKER, pop_heap, push_heap
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.pool import allocate_block, free_block
from blendcast.engine.machine.records import NONE, Round, Series
from blendcast.engine.machine.state import EngineState

_HASH_MULTIPLIER = 2654435761
_LONGEST_LIFETIME = 256


@compiled
def choose_round_to_evict(state: EngineState, series: Series, scale: int) -> Round:
    """Return the round of `series` whose lifetime ends first. The caller must remove it."""
    queue = series.eviction_queue
    if queue.address == NONE or queue.scale != scale:
        _build_queue(state, series, scale)
    heap = state.cells[queue.address :]
    while True:
        round_ = state.rounds[int(heap[ROW])]
        is_current = round_.series == series.index and round_.serial == heap[TIEBREAKER]
        pop_heap(state, heap, queue.length)
        queue.length -= 1
        if is_current:
            return round_


@compiled
def add_eviction_candidate(state: EngineState, series: Series, round_: Round) -> None:
    """Add `round_`, which has just been given its serial, to the queue of `series`, if there is one."""
    queue = series.eviction_queue
    if queue.address == NONE:
        return
    if queue.length == queue.capacity:  # most entries are then of rounds that have been removed
        discard_eviction_queue(state, series)
        return
    scrambled = np.int64(compute_decimal_checksum(state, round_.key)) * _HASH_MULTIPLIER & 0xFFFFFFFF
    uniform_draw = max(scrambled / 2**32, 1 / _LONGEST_LIFETIME)
    end_of_life = round_.serial + queue.scale / 8 / uniform_draw
    push_heap(state, state.cells[queue.address :], queue.length, end_of_life, round_.serial, round_.index)
    queue.length += 1


@compiled
def discard_eviction_queue(state: EngineState, series: Series) -> None:
    """Free the queue of `series`, if it has one."""
    queue = series.eviction_queue
    if queue.address != NONE:
        free_block(state, queue.address, queue.capacity * HEAP_ENTRY_SIZE)
        queue.address = NONE


@compiled
def _build_queue(state: EngineState, series: Series, scale: int) -> None:
    discard_eviction_queue(state, series)
    queue = series.eviction_queue
    queue.scale = scale
    queue.length = 0
    queue.capacity = 2 * series.rounds.length + 2
    queue.address = allocate_block(state, queue.capacity * HEAP_ENTRY_SIZE)
    round_index = series.rounds.first
    while round_index != NONE:
        add_eviction_candidate(state, series, state.rounds[round_index])
        round_index = state.round_links[round_index].next
