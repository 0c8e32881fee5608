"""What an operator's control events do."""

from blendcast.engine.limits import MAX_EXPERTS
from blendcast.engine.machine.attendance import apply_expert_settings, find_muted
from blendcast.engine.machine.blocks import get_levels, get_member
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.membership import (
    change_layout,
    create_model,
    discard_model,
    find_expert,
    remove_series,
)
from blendcast.engine.machine.outcomes import learn_next_backfill
from blendcast.engine.machine.pool import allocate_block, free_block
from blendcast.engine.machine.records import (
    LOWEST_KEY,
    NEVER,
    NONE,
    Event,
    EventType,
    Problem,
    Series,
    Status,
    Stream,
)
from blendcast.engine.machine.settled import clear_settled
from blendcast.engine.machine.state import EngineState
from blendcast.engine.machine.steps import has_queued_steps
from blendcast.engine.machine.storage import get_entry_start, is_blank, reject, remove_stored_outcome
from blendcast.engine.machine.transitions import (
    close_rounds_opened_by,
    drop_round,
    hold_open_rounds,
    publish_complete_rounds,
    settle_stored_outcome,
)


@compiled
def handle_control(state: EngineState, stream: Stream, event: Event) -> Status:
    """Apply the control `event` to `stream`."""
    if learn_next_backfill(state, stream):
        return Status.REPEAT
    stream.active_time = state.registers.clock
    entry_index = get_entry_start(state)
    if event.type == EventType.MUTE:
        _mute_expert(state, stream, entry_index)
    elif event.type == EventType.UNMUTE:
        _unmute_expert(state, stream, entry_index)
    elif is_blank(stream):
        reject(state, Problem.UNKNOWN_STREAM, NONE, 0)
    elif event.type == EventType.RETIRE:
        return _retire_expert(state, stream, entry_index)
    elif event.type == EventType.RESET:
        _reset_stream(state, stream)
    else:
        return delete_stream(state, stream)
    return Status.DONE


@compiled
def prepare_layout_change(state: EngineState, series: Series) -> Status:
    """Hold the open rounds of `series`. Return DONE if its layout may change now, and else NEEDS_STEPS."""
    hold_open_rounds(state, series)
    return Status.NEEDS_STEPS if has_queued_steps(state, series) else Status.DONE


@compiled
def remove_retiring_experts(state: EngineState, series: Series) -> Status:
    """Remove the members of `series` that Python has flagged. Return DONE if there are none."""
    retiring_count = 0
    for expert_index in range(series.expert_count):
        retiring_count += get_member(state, series, expert_index).is_retiring
    if retiring_count == 0:
        return Status.DONE
    if prepare_layout_change(state, series) != Status.DONE:
        return Status.NEEDS_STEPS
    change_layout(state, series, 0, get_levels(state, series))
    state.counters.retired += retiring_count
    return Status.REPEAT


@compiled
def delete_stream(state: EngineState, stream: Stream) -> Status:
    """Learn the provisional outcomes of `stream`, publish its open rounds, and leave it blank."""
    if stream.provisional_outcomes.length:
        settle_stored_outcome(state, stream, state.outcomes[stream.provisional_outcomes.first])
        return Status.REPEAT
    series_index = stream.series.first
    while series_index != NONE:
        if close_rounds_opened_by(state, state.series[series_index], NEVER):
            return Status.REPEAT
        series_index = state.series_links[series_index].next
    while stream.series.length:
        series = state.series[stream.series.first]
        while series.rounds.length:
            drop_round(state, series, state.rounds[series.rounds.first])
            state.counters.dropped_deleted += 1
        remove_series(state, stream, series)
    while stream.unmatched_outcomes.length:
        remove_stored_outcome(state, stream, state.outcomes[stream.unmatched_outcomes.first])
    resize_muted_block(state, stream, 0)
    clear_settled(state, stream.settled)
    stream.has_unordered_integers = False
    return Status.DONE


@compiled
def resize_muted_block(state: EngineState, stream: Stream, muted_count: int) -> None:
    """Give `stream` room for `muted_count` muted experts, and keep the leading ones."""
    address = allocate_block(state, muted_count) if muted_count else NONE
    for position in range(min(muted_count, stream.muted_count)):
        state.key_cells[address + position] = state.key_cells[stream.muted_address + position]
    if stream.muted_count:
        free_block(state, stream.muted_address, stream.muted_count)
    stream.muted_address = address
    stream.muted_count = muted_count


@compiled
def _mute_expert(state: EngineState, stream: Stream, entry_index: int) -> None:
    symbol = state.entries[entry_index].expert
    if not state.expert_names[symbol].is_valid:
        reject(state, Problem.INVALID_EXPERT, entry_index, 0)
    elif stream.muted_count >= MAX_EXPERTS:
        reject(state, Problem.TOO_MANY_MUTED, NONE, 0)
    else:
        if find_muted(state, stream, symbol) == NONE:
            resize_muted_block(state, stream, stream.muted_count + 1)
            state.key_cells[stream.muted_address + stream.muted_count - 1] = symbol
        _apply_mutes(state, stream)


@compiled
def _unmute_expert(state: EngineState, stream: Stream, entry_index: int) -> None:
    position = find_muted(state, stream, state.entries[entry_index].expert)
    if position == NONE:
        reject(state, Problem.NOT_MUTED, entry_index, 0)
        return
    last_symbol = state.key_cells[stream.muted_address + stream.muted_count - 1]
    state.key_cells[stream.muted_address + position] = last_symbol
    resize_muted_block(state, stream, stream.muted_count - 1)
    _apply_mutes(state, stream)


@compiled
def _apply_mutes(state: EngineState, stream: Stream) -> None:
    series_index = stream.series.first
    while series_index != NONE:
        apply_expert_settings(state, state.series[series_index])
        publish_complete_rounds(state, state.series[series_index])
        series_index = state.series_links[series_index].next


@compiled
def _retire_expert(state: EngineState, stream: Stream, entry_index: int) -> Status:
    symbol = state.entries[entry_index].expert
    group = state.groups[stream.group]
    for row in range(group.first_named_expert, group.first_named_expert + group.listed_count):
        if state.named_experts[row].symbol == symbol:
            reject(state, Problem.RETIRING_LISTED_EXPERT, entry_index, 0)
            return Status.DONE
    series_count = 0
    ready_count = 0
    series_index = stream.series.first
    while series_index != NONE:
        if find_expert(state, state.series[series_index], symbol, 0) != NONE:
            series_count += 1
            ready_count += prepare_layout_change(state, state.series[series_index]) == Status.DONE
        series_index = state.series_links[series_index].next
    if series_count == 0:
        reject(state, Problem.UNKNOWN_EXPERT, entry_index, 0)
    if ready_count < series_count:
        return Status.NEEDS_STEPS
    series_index = stream.series.first
    while series_index != NONE:
        _remove_expert(state, state.series[series_index], symbol)
        series_index = state.series_links[series_index].next
    return Status.DONE


@compiled
def _remove_expert(state: EngineState, series: Series, symbol: int) -> None:
    """The levels go with the last expert, so that the series may change between numbers and quantiles."""
    expert_index = find_expert(state, series, symbol, 0)
    if expert_index == NONE:
        return
    get_member(state, series, expert_index).is_retiring = True
    levels = get_levels(state, series)
    change_layout(state, series, 0, levels if series.expert_count > 1 else levels[:0])
    publish_complete_rounds(state, series)


@compiled
def _reset_stream(state: EngineState, stream: Stream) -> None:
    series_index = stream.series.first
    while series_index != NONE:
        series = state.series[series_index]
        hold_open_rounds(state, series)
        if series.model_address != NONE:
            discard_model(state, series)
            create_model(state, series)
        series.highest_key = LOWEST_KEY
        series_index = state.series_links[series_index].next
    stream.settled.stale_count = stream.settled.length
    stream.has_unordered_integers = False
