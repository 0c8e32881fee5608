"""What an outcome does."""

from blendcast.engine.machine.blocks import get_levels
from blendcast.engine.machine.checksums import compute_float_checksum
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.records import (
    NONE,
    POINT_LEVEL,
    BlendReason,
    Event,
    OutcomeKind,
    Phase,
    Problem,
    Status,
    StoredOutcome,
    Stream,
)
from blendcast.engine.machine.settled import (
    NO_BOUNDARY,
    find_boundary_above,
    find_settled,
    get_settled_checksum,
)
from blendcast.engine.machine.state import EngineState
from blendcast.engine.machine.storage import (
    find_round,
    find_stored_outcome,
    get_entry_start,
    reject,
    remove_stored_outcome,
    store_outcome,
)
from blendcast.engine.machine.timer_queue import set_timer
from blendcast.engine.machine.transitions import (
    await_revisions,
    close_round,
    settle_round,
    settle_stored_outcome,
)

_UNMATCHED_BURST_MS = 3_600_000


@compiled
def handle_outcome(state: EngineState, stream: Stream, event: Event) -> Status:
    """Apply the outcome `event` to its round in every series of `stream`."""
    value = state.entries[get_entry_start(state)].value
    if event.horizon != NONE:
        reject(state, Problem.OUTCOME_WITH_HORIZON, NONE, 0)
        return Status.DONE
    if not _can_score(state, stream, value):
        reject(state, Problem.UNSCORABLE_OUTCOME, get_entry_start(state), 0)
        return Status.DONE
    outcome_index = find_stored_outcome(state, stream, event.key)
    is_unmatched = outcome_index != NONE and state.outcomes[outcome_index].kind == OutcomeKind.UNMATCHED
    if outcome_index != NONE and not (is_unmatched and state.registers.is_synchronous):
        _revise_outcome(state, stream, state.outcomes[outcome_index], value, event.is_history)
    elif not _has_pending_round(state, stream, event.key):
        _handle_unmatched_outcome(state, stream, event, value)
    elif learn_next_backfill(state, stream):
        return Status.REPEAT
    else:
        _handle_matched_outcome(state, stream, event, value)
    return Status.DONE


@compiled
def claim_early_outcome(state: EngineState, stream: Stream, event: Event) -> None:
    """Resolve the unmatched outcome, if any, of the round that the prediction `event` has started.

    A live prediction may have seen it, so it is dropped. History learns from it, but only when the backfill
    has ended, since the other experts' predictions may still follow.
    """
    outcome_index = find_stored_outcome(state, stream, event.key)
    if outcome_index == NONE or state.outcomes[outcome_index].kind != OutcomeKind.UNMATCHED:
        return
    outcome = state.outcomes[outcome_index]
    remove_stored_outcome(state, stream, outcome)
    if event.is_history:
        store_outcome(state, stream, OutcomeKind.BACKFILL, outcome.key, outcome.value)
        stream.backfill_time = state.registers.clock
        set_timer(state, stream, stream.backfill_time + state.groups[stream.group].wait_ms)
    else:
        state.counters.dropped_early_outcome += 1


@compiled
def learn_next_backfill(state: EngineState, stream: Stream) -> bool:
    """Learn from the oldest backfill outcome of `stream`. Return whether there was one."""
    if stream.backfill_outcomes.length == 0:
        return False
    settle_stored_outcome(state, stream, state.outcomes[stream.backfill_outcomes.first])
    return True


@compiled
def _can_score(state: EngineState, stream: Stream, value: float) -> bool:
    """Quantiles are scored by pinball loss, which takes any outcome, whatever the group's loss is."""
    group = state.groups[stream.group]
    if group.min_outcome <= value <= group.max_outcome:
        return True
    has_quantiles = False
    series_index = stream.series.first
    while series_index != NONE:
        levels = get_levels(state, state.series[series_index])
        if len(levels) and levels[0] == POINT_LEVEL:
            return False
        has_quantiles |= len(levels) > 0
        series_index = state.series_links[series_index].next
    return has_quantiles


@compiled
def _has_pending_round(state: EngineState, stream: Stream, key: int) -> bool:
    series_index = stream.series.first
    while series_index != NONE and find_round(state, state.series[series_index], key) == NONE:
        series_index = state.series_links[series_index].next
    return series_index != NONE


@compiled
def _handle_matched_outcome(state: EngineState, stream: Stream, event: Event, value: float) -> None:
    series_index = stream.series.first
    while series_index != NONE:
        series = state.series[series_index]
        round_index = find_round(state, series, event.key)
        if round_index != NONE and state.rounds[round_index].phase != Phase.CLOSED:
            close_round(state, series, state.rounds[round_index], BlendReason.OUTCOME)
        series_index = state.series_links[series_index].next
    group = state.groups[stream.group]
    if group.settle_ms == 0 or event.is_history:
        settle_round(state, stream, event.key, value)
        return
    await_revisions(state, stream, event.key, value)
    set_timer(state, stream, state.registers.clock + group.settle_ms)
    if stream.provisional_outcomes.length > group.max_pending:
        settle_stored_outcome(state, stream, state.outcomes[stream.provisional_outcomes.first])


@compiled
def _handle_unmatched_outcome(state: EngineState, stream: Stream, event: Event, value: float) -> None:
    """Count a repeat of a settled round's outcome, or store the outcome of an unknown round."""
    registers = state.registers
    position = find_settled(
        state, stream.settled, event.key, event.is_history and not registers.is_synchronous
    )
    boundary = find_boundary_above(state, stream, event.key)
    if position != NONE:
        if get_settled_checksum(state, stream.settled, position) == compute_float_checksum(value):
            state.counters.duplicates += 1
        else:
            reject(state, Problem.OUTCOME_REVISED, NONE, 0)
    elif registers.is_synchronous:
        reject(state, Problem.NO_PENDING_ROUND, NONE, 0)
    elif boundary != NO_BOUNDARY:
        reject(state, Problem.TOO_OLD, NONE, boundary)
    else:
        if _is_unmatched_list_full(state, stream, event):
            remove_stored_outcome(state, stream, state.outcomes[stream.unmatched_outcomes.first])
        store_outcome(state, stream, OutcomeKind.UNMATCHED, event.key, value)
        stream.active_time = registers.clock
        state.counters.unmatched += 1
        _note_mismatch(state, stream, event)


@compiled
def _is_unmatched_list_full(state: EngineState, stream: Stream, event: Event) -> bool:
    """A burst, such as a backfill, may fill `max_pending`. A steady feed that nobody predicts must not."""
    group = state.groups[stream.group]
    outcomes = stream.unmatched_outcomes
    if outcomes.length >= group.max_pending:
        return True
    if event.is_history or outcomes.length < group.remember:
        return False
    return state.outcomes[outcomes.first].arrival_time + _UNMATCHED_BURST_MS <= state.registers.clock


@compiled
def _note_mismatch(state: EngineState, stream: Stream, event: Event) -> None:
    """Keep the label of `event` beside that of a pending round, since their spelling is the usual cause."""
    series_index = stream.series.last
    while series_index != NONE and state.series[series_index].rounds.length == 0:
        series_index = state.series_links[series_index].previous
    if series_index != NONE:
        state.registers.mismatch_stream = stream.index
        state.registers.mismatch_label = event.label
        state.registers.mismatch_pending_label = state.rounds[state.series[series_index].rounds.last].label


@compiled
def _revise_outcome(
    state: EngineState, stream: Stream, outcome: StoredOutcome, value: float, is_history: bool
) -> None:
    if outcome.value == value:
        state.counters.duplicates += 1
    else:
        state.counters.revised_outcomes += 1
    outcome.value = value
    outcome.is_saved = False
    if outcome.kind == OutcomeKind.PROVISIONAL and is_history:
        settle_stored_outcome(state, stream, outcome)
