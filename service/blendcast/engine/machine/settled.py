"""A stream's memory of its last `remember` settled rounds, and the `too_old` boundary that follows from it.

The memory is a ring buffer of round keys and outcome checksums, with the next to be forgotten first. Ordered
labels are forgotten lowest first, and others in order of arrival. While the keys are evenly spaced they are
not stored. After a reset the old entries are *stale*: they still identify resent live events, but they set
no boundary and do not stop history.
"""

from blendcast.engine.labels import INTEGER, LOCAL_TIME, get_key_kind
from blendcast.engine.machine.checksums import compute_float_checksum
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.pool import allocate_block, free_block
from blendcast.engine.machine.records import LOWEST_KEY, NONE, Series, SettledRounds, Stream
from blendcast.engine.machine.state import EngineState

MAX_STRIDE = 2**48
NO_BOUNDARY = LOWEST_KEY
_FIRST_CAPACITY = 4
_DISORDER_MARGIN = 16


@compiled
def get_settled_key(state: EngineState, settled: SettledRounds, position: int) -> int:
    """Return the round key at `position`, where 0 is the next to be forgotten."""
    if settled.keys_address == NONE:
        return settled.first_key + settled.stride * position
    return int(state.key_cells[settled.keys_address + _get_slot(settled, position)])


@compiled
def get_settled_checksum(state: EngineState, settled: SettledRounds, position: int) -> int:
    """Return the checksum of the outcome at `position`."""
    return int(state.checksum_cells[2 * settled.checksums_address + _get_slot(settled, position)])


@compiled
def find_settled(state: EngineState, settled: SettledRounds, key: int, is_history: bool) -> int:
    """Return the position of the round `key`, or NONE. For `is_history`, stale entries do not count."""
    if key > settled.highest_key:
        return NONE
    first_position = settled.stale_count if is_history else 0
    for position in range(settled.length - 1, first_position - 1, -1):
        if get_settled_key(state, settled, position) == key:
            return position
    return NONE


@compiled
def find_boundary_above(state: EngineState, stream: Stream, key: int) -> int:
    """Return the lowest remembered key of the kind of `key` if `key` is too old, and otherwise NO_BOUNDARY.

    Below all that a full memory holds, a round may have been learned already.
    """
    settled = stream.settled
    is_full = settled.length - settled.stale_count >= state.groups[stream.group].remember
    if key >= settled.highest_key or not is_full or not _is_ordered(state, stream, key):
        return NO_BOUNDARY
    boundary = NO_BOUNDARY
    for position in range(settled.length):
        other_key = get_settled_key(state, settled, position)
        if get_key_kind(other_key) == get_key_kind(key):
            if other_key <= key:
                return NO_BOUNDARY
            boundary = other_key if boundary == NO_BOUNDARY else min(boundary, other_key)
    return boundary


@compiled
def observe_round_order(state: EngineState, stream: Stream, series: Series, key: int) -> None:
    """Note the first prediction of the round `key`. Integers that come far out of order are identifiers.

    Disorder is bounded if `key` is within `remember` of the highest key, or if few known rounds are above
    it. Random identifiers exceed the second limit before the memory is full, so none is rejected as too old.
    """
    if key > series.highest_key:
        series.highest_key = key
        return
    remember = state.groups[stream.group].remember
    if key < INTEGER or stream.has_unordered_integers or key >= series.highest_key - remember:
        return
    higher_count = 0
    for position in range(stream.settled.stale_count, stream.settled.length):
        higher_count += get_settled_key(state, stream.settled, position) > key
    round_index = series.rounds.last
    for _ in range(min(remember, series.rounds.length)):
        higher_count += state.rounds[round_index].key > key
        round_index = state.round_links[round_index].previous
    stream.has_unordered_integers = higher_count > max(0, remember // 2 - _DISORDER_MARGIN)


@compiled
def remember_round(state: EngineState, stream: Stream, key: int, outcome: float) -> None:
    """Add the round `key` with its `outcome`, and forget one round if the memory is full."""
    settled = stream.settled
    remember = state.groups[stream.group].remember
    position = _find_insertion_position(state, stream, key)
    if settled.length >= remember:
        if position == 0:
            return
        trim_settled(settled, remember - 1)
        position -= 1
    insert_settled(state, settled, position, key, compute_float_checksum(outcome), remember)


@compiled
def insert_settled(
    state: EngineState, settled: SettledRounds, position: int, key: int, checksum: int, max_length: int
) -> None:
    """Insert `key` and `checksum` at `position`. The memory must have fewer than `max_length` entries."""
    needs_keys = settled.keys_address != NONE
    if not needs_keys:
        if settled.length == 0:
            settled.first_key = key
        elif settled.length == 1 and key > settled.first_key and 0 < key - settled.first_key < MAX_STRIDE:
            settled.stride = key - settled.first_key
        needs_keys = position < settled.length or key != get_settled_key(state, settled, position)
    if settled.length == settled.capacity:
        _reallocate(state, settled, min(max(2 * settled.capacity, _FIRST_CAPACITY), max_length), needs_keys)
    elif needs_keys and settled.keys_address == NONE:
        _reallocate(state, settled, settled.capacity, needs_keys)
    for source in range(settled.length - 1, position - 1, -1):
        source_key = get_settled_key(state, settled, source)
        _write_entry(state, settled, source + 1, source_key, get_settled_checksum(state, settled, source))
    _write_entry(state, settled, position, key, checksum)
    settled.length += 1
    settled.highest_key = max(settled.highest_key, key)


@compiled
def trim_settled(settled: SettledRounds, max_length: int) -> None:
    """Forget rounds until at most `max_length` remain."""
    excess = settled.length - max_length
    if excess > 0:
        settled.start = _get_slot(settled, excess)
        settled.first_key += settled.stride * excess
        settled.length -= excess
        settled.stale_count = max(0, settled.stale_count - excess)


@compiled
def clear_settled(state: EngineState, settled: SettledRounds) -> None:
    """Forget all rounds, and free the blocks."""
    _free_blocks(state, settled)
    settled.keys_address = NONE
    settled.highest_key = LOWEST_KEY
    settled.stride = 0
    settled.capacity = 0
    settled.start = 0
    settled.length = 0
    settled.stale_count = 0


@compiled
def _is_ordered(state: EngineState, stream: Stream, key: int) -> bool:
    if not state.groups[stream.group].has_round_order:
        return False
    return not stream.has_unordered_integers if key >= INTEGER else key >= LOCAL_TIME


@compiled
def _find_insertion_position(state: EngineState, stream: Stream, key: int) -> int:
    settled = stream.settled
    if key < settled.highest_key and _is_ordered(state, stream, key):
        for position in range(settled.stale_count, settled.length):
            other_key = get_settled_key(state, settled, position)
            if other_key > key and get_key_kind(other_key) == get_key_kind(key):
                return position
    return settled.length


@compiled
def _get_slot(settled: SettledRounds, position: int) -> int:
    slot = settled.start + position
    return slot if slot < settled.capacity else slot - settled.capacity


@compiled
def _write_entry(state: EngineState, settled: SettledRounds, position: int, key: int, checksum: int) -> None:
    slot = _get_slot(settled, position)
    state.checksum_cells[2 * settled.checksums_address + slot] = checksum
    if settled.keys_address != NONE:
        state.key_cells[settled.keys_address + slot] = key


@compiled
def _reallocate(state: EngineState, settled: SettledRounds, capacity: int, needs_keys: bool) -> None:
    checksums_address = allocate_block(state, (capacity + 1) // 2)
    keys_address = allocate_block(state, capacity) if needs_keys else NONE
    for position in range(settled.length):
        state.checksum_cells[2 * checksums_address + position] = get_settled_checksum(
            state, settled, position
        )
        if needs_keys:
            state.key_cells[keys_address + position] = get_settled_key(state, settled, position)
    _free_blocks(state, settled)
    settled.checksums_address = checksums_address
    settled.keys_address = keys_address
    settled.capacity = capacity
    settled.start = 0


@compiled
def _free_blocks(state: EngineState, settled: SettledRounds) -> None:
    if settled.capacity:
        free_block(state, settled.checksums_address, (settled.capacity + 1) // 2)
    if settled.keys_address != NONE:
        free_block(state, settled.keys_address, settled.capacity)
