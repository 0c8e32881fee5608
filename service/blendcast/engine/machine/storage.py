"""Creation, look-up and removal of streams, rounds and stored outcomes. No rule for rounds is here."""

from blendcast.engine.machine.blocks import (
    allocate_round_block,
    get_member,
    release_result_block,
    release_round_block,
    scan_reporters,
)
from blendcast.engine.machine.containers import (
    OUTCOME_BY_KEY,
    ROUND_BY_KEY,
    add_to_index,
    allocate_row,
    clear_list,
    find_indexed_row,
    free_row,
    insert_row,
    remove_from_index,
    unlink_row,
)
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.records import (
    LOWEST_KEY,
    NEVER,
    NONE,
    LinkedList,
    OutcomeKind,
    Round,
    Series,
    StoredOutcome,
    Stream,
)
from blendcast.engine.machine.state import EngineState
from blendcast.learning.jit import compiled as inlined  # also callable from Python


@compiled
def get_or_create_stream(state: EngineState, stream_index: int) -> Stream:
    """Return the stream whose name has the valid symbol `stream_index`, created blank if necessary."""
    stream = state.streams[stream_index]
    if stream.exists:
        return stream
    stream.exists = True
    stream.index = stream_index
    stream.group = state.stream_names[stream_index].key
    stream.timer_time = NEVER
    stream.settled.highest_key = LOWEST_KEY
    stream.settled.keys_address = NONE
    clear_list(stream.series)
    clear_list(stream.provisional_outcomes)
    clear_list(stream.unmatched_outcomes)
    clear_list(stream.backfill_outcomes)
    state.registers.stream_count += 1
    state.registers.stream_row_count = max(state.registers.stream_row_count, stream_index + 1)
    return stream


@inlined
def is_blank(stream: Stream) -> bool:
    """Return whether `stream` holds nothing, so that it is equivalent to one that does not exist."""
    return (
        stream.series.length + stream.settled.length + stream.unmatched_outcomes.length + stream.muted_count
        == 0
    )


@compiled
def mark_dirty(state: EngineState, stream: Stream) -> None:
    """Note that `stream` differs from its last snapshot."""
    if not stream.is_dirty:
        stream.is_dirty = True
        stream.dirty_marker = state.registers.dirty_marker
        insert_row(state.dirty_streams, state.dirty_links, stream.index, NONE)


@compiled
def reject(state: EngineState, problem: int, entry_index: int, detail: int) -> None:
    """Reject the entry `entry_index` of the current event, or the whole event if that is NONE."""
    rejection = state.rejections[state.registers.rejection_count]
    rejection.event_index = state.registers.event_index
    rejection.entry_index = entry_index
    rejection.problem = problem
    rejection.detail = detail
    state.registers.rejection_count += 1


@compiled
def get_entry_start(state: EngineState) -> int:
    """Return the index of the first entry of the current event."""
    event_index = state.registers.event_index
    return state.events[event_index - 1].entry_end if event_index else 0


@compiled
def find_round(state: EngineState, series: Series, key: int) -> int:
    """Return the index of the pending round of `series` with `key`, or NONE."""
    if series.rounds.length == 0:
        return NONE
    if state.rounds[series.rounds.last].key == key:
        return series.rounds.last
    return find_indexed_row(state, ROUND_BY_KEY, series.index, key)


@compiled
def add_round(state: EngineState, series: Series, key: int, label: int, tag: int) -> Round:
    """Return a new round with `key`, `label` and `tag`. It has no block and is in no list yet."""
    round_index = allocate_row(state.registers.round_rows, state.round_links)
    round_ = state.rounds[round_index]
    round_.index = round_index
    round_.series = series.index
    round_.key = key
    round_.label = label
    round_.tag = tag
    round_.revision = -1
    round_.held_address = NONE
    round_.reported_count = 0
    round_.awake_count = 0
    add_to_index(state, ROUND_BY_KEY, series.index, key, round_index)
    state.streams[series.stream].round_count += 1
    return round_


@compiled
def create_round(state: EngineState, series: Series, key: int, label: int, tag: int) -> Round:
    """Like `add_round`, with an empty block."""
    round_ = add_round(state, series, key, label, tag)
    allocate_round_block(state, series, round_)
    return round_


@compiled
def append_round(state: EngineState, series: Series, round_: Round) -> None:
    """Put `round_` at the end of the pending rounds of `series`."""
    insert_row(series.rounds, state.round_links, round_.index, NONE)
    if series.expiry_cursor == NONE:
        series.expiry_cursor = round_.index


@compiled
def unlink_round(state: EngineState, series: Series, round_: Round) -> None:
    """Take `round_` out of the pending rounds of `series`."""
    if series.expiry_cursor == round_.index:
        series.expiry_cursor = state.round_links[round_.index].next
    unlink_row(series.rounds, state.round_links, round_.index)


@compiled
def count_pending_reports(state: EngineState, series: Series, round_: Round, change: int) -> None:
    """Add `change` to the `pending_count` of each member that has reported to `round_`."""
    is_reported = scan_reporters(state, series, round_)
    for expert_index in range(len(is_reported)):
        get_member(state, series, expert_index).pending_count += change * is_reported[expert_index]


@compiled
def remove_round(state: EngineState, series: Series, round_: Round) -> None:
    """Remove `round_`, which must not be in the list of open rounds."""
    count_pending_reports(state, series, round_, -1)
    release_round_block(state, series, round_)
    release_result_block(state, round_.held_address)
    remove_from_index(state, ROUND_BY_KEY, series.index, round_.key)
    unlink_round(state, series, round_)
    free_row(state.registers.round_rows, state.round_links, round_.index)
    round_.series = NONE
    stream = state.streams[series.stream]
    stream.round_count -= 1
    stream.active_time = state.registers.clock


@compiled
def get_outcome_list(stream: Stream, kind: int) -> LinkedList:
    """Return the list of the stored outcomes of `stream` that are of `kind`."""
    if kind == OutcomeKind.PROVISIONAL:
        return stream.provisional_outcomes
    if kind == OutcomeKind.UNMATCHED:
        return stream.unmatched_outcomes
    return stream.backfill_outcomes


@compiled
def find_stored_outcome(state: EngineState, stream: Stream, key: int) -> int:
    """Return the index of the stored outcome of the round `key`, or NONE."""
    if (
        stream.provisional_outcomes.length
        + stream.unmatched_outcomes.length
        + stream.backfill_outcomes.length
        == 0
    ):
        return NONE
    return find_indexed_row(state, OUTCOME_BY_KEY, stream.index, key)


@compiled
def store_outcome(state: EngineState, stream: Stream, kind: int, key: int, value: float) -> StoredOutcome:
    """Append the outcome `value` of the round `key` to the list for `kind`, and return it."""
    outcome_list = get_outcome_list(stream, kind)
    outcome_index = allocate_row(state.registers.outcome_rows, state.outcome_links)
    outcome = state.outcomes[outcome_index]
    outcome.index = outcome_index
    outcome.stream = stream.index
    outcome.kind = kind
    outcome.key = key
    outcome.value = value
    outcome.arrival_time = state.registers.clock
    outcome.serial = state.outcomes[outcome_list.last].serial + 1 if outcome_list.length else 0
    outcome.is_saved = False
    insert_row(outcome_list, state.outcome_links, outcome_index, NONE)
    add_to_index(state, OUTCOME_BY_KEY, stream.index, key, outcome_index)
    return outcome


@compiled
def remove_stored_outcome(state: EngineState, stream: Stream, outcome: StoredOutcome) -> None:
    """Remove `outcome`. Its fields stay readable until the next `store_outcome`."""
    unlink_row(get_outcome_list(stream, outcome.kind), state.outcome_links, outcome.index)
    remove_from_index(state, OUTCOME_BY_KEY, stream.index, outcome.key)
    free_row(state.registers.outcome_rows, state.outcome_links, outcome.index)
    outcome.stream = NONE
