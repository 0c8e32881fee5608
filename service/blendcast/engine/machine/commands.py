"""The commands that `Engine` itself sends through the event loop of the state machine."""

from blendcast.engine.machine.blocks import get_round_cost, scan_reporters
from blendcast.engine.machine.capacity import has_capacity
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.limiting import count_series_cells, evict_for_max_pending, evict_for_stream_size
from blendcast.engine.machine.membership import add_listed_experts, find_series
from blendcast.engine.machine.outcomes import learn_next_backfill
from blendcast.engine.machine.records import NONE, BlendReason, Event, EventType, Phase, Status, Stream
from blendcast.engine.machine.settled import trim_settled
from blendcast.engine.machine.state import MAX_CLOSING_ROUNDS, EngineState
from blendcast.engine.machine.storage import find_round, remove_stored_outcome
from blendcast.engine.machine.timer_queue import set_timer
from blendcast.engine.machine.timers import compute_due_time, fire_timer
from blendcast.engine.machine.transitions import (
    drop_round,
    enqueue_output,
    hold_open_rounds,
    publish_complete_rounds,
)


@compiled
def handle_command(state: EngineState, stream: Stream, event: Event) -> Status:
    """Apply the command `event` to `stream`."""
    if event.type == EventType.LEARN_BACKFILL:
        return Status.REPEAT if learn_next_backfill(state, stream) else Status.DONE
    if event.type == EventType.APPLY_SETTINGS:
        return _apply_settings(state, stream, event)
    if event.type == EventType.PREVIEW_BLENDS:
        return _preview_blends(state, stream, event)
    series_index = find_series(state, stream, event.horizon)
    round_index = NONE if series_index == NONE else find_round(state, state.series[series_index], event.key)
    if round_index != NONE and state.rounds[round_index].phase != Phase.PROVISIONAL:
        drop_round(state, state.series[series_index], state.rounds[round_index])
        state.counters.dropped_unanswered += 1
    return Status.DONE


@compiled
def _preview_blends(state: EngineState, stream: Stream, event: Event) -> Status:
    """Output the blends that the open rounds of a series would get at their deadlines. They stay open.

    `event.key` is the index of the next round, or NONE at the start.
    """
    series = state.series[find_series(state, stream, event.horizon)]
    hold_open_rounds(state, series)
    round_index = series.open_rounds.first if event.key == NONE else event.key
    for _ in range(MAX_CLOSING_ROUNDS):
        round_ = state.rounds[round_index]
        if round_.held_address != NONE:
            is_reported = scan_reporters(state, series, round_)
            enqueue_output(state, series, round_, round_.held_address, BlendReason.DEADLINE, is_reported)
        round_index = state.open_links[round_index].next
        if round_index == NONE:
            return Status.DONE
    event.key = round_index
    return Status.REPEAT


@compiled
def _apply_settings(state: EngineState, stream: Stream, event: Event) -> Status:
    """Move `stream` to the group `event.key`, whose layout its blocks have, and enforce the new settings."""
    group = state.groups[event.key]
    if stream.group != event.key:
        return _change_group(state, stream, event)
    due_time = compute_due_time(state, stream)
    if due_time <= state.registers.clock:
        fire_timer(state, stream)
        return Status.REPEAT
    series_index = stream.series.first
    while series_index != NONE:
        if state.series[series_index].rounds.length > group.max_pending:
            evict_for_max_pending(state, stream, state.series[series_index])
            return Status.REPEAT
        series_index = state.series_links[series_index].next
    if stream.round_count and stream.cell_count > group.max_stream_cells:
        evict_for_stream_size(state, stream)
        return Status.REPEAT
    while stream.unmatched_outcomes.length > group.max_pending:
        remove_stored_outcome(state, stream, state.outcomes[stream.unmatched_outcomes.first])
    set_timer(state, stream, due_time)
    return Status.DONE


@compiled
def _change_group(state: EngineState, stream: Stream, event: Event) -> Status:
    """`event.tag` bounds the cells that the listed experts and the new layout add."""
    if not has_capacity(state, stream, event.tag):
        return Status.NEEDS_CAPACITY
    stream.group = event.key
    group = state.groups[stream.group]
    trim_settled(stream.settled, group.remember)
    stream.cell_count = count_series_cells(state, stream)
    series_index = stream.series.first
    while series_index != NONE:
        series = state.series[series_index]
        round_index = series.rounds.first
        while round_index != NONE:
            round_ = state.rounds[round_index]
            stream.cell_count += get_round_cost(group, round_.expert_count, round_.level_count)
            round_index = state.round_links[round_index].next
        add_listed_experts(state, series)
        publish_complete_rounds(state, series)
        series_index = state.series_links[series_index].next
    return Status.REPEAT
