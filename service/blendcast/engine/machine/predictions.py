"""What a prediction does. Everything before `_apply_entries` may be repeated without effect."""

import math

from blendcast.engine.limits import MAX_EXPERTS, MAX_HORIZONS
from blendcast.engine.machine.admission import (
    SKIPPED,
    assign_newcomers,
    get_merged_levels,
    is_duplicate,
    is_final,
    is_sleeping,
    locate_level,
    validate_entries,
)
from blendcast.engine.machine.attendance import set_missed_count
from blendcast.engine.machine.blocks import (
    align_round,
    get_group,
    get_kernel_address,
    get_level_address,
    get_levels,
    get_member,
    get_reporters,
    get_round_cost,
    get_series_cost,
    reallocate_round_block,
)
from blendcast.engine.machine.capacity import has_capacity
from blendcast.engine.machine.controls import prepare_layout_change, remove_retiring_experts
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.limiting import count_series_cells, evict_for_max_pending, evict_for_stream_size
from blendcast.engine.machine.membership import (
    add_listed_experts,
    add_series,
    change_layout,
    find_series,
    remove_series,
)
from blendcast.engine.machine.outcomes import claim_early_outcome, learn_next_backfill
from blendcast.engine.machine.records import (
    NONE,
    Entry,
    Event,
    OutcomeKind,
    Phase,
    Problem,
    Round,
    Series,
    Status,
    Stream,
)
from blendcast.engine.machine.requests import check_request, finish_request
from blendcast.engine.machine.settled import NO_BOUNDARY, find_boundary_above, find_settled
from blendcast.engine.machine.state import EngineState
from blendcast.engine.machine.steps import has_queued_steps
from blendcast.engine.machine.storage import find_round, find_stored_outcome, get_entry_start, reject
from blendcast.engine.machine.timers import set_round_timer
from blendcast.engine.machine.transitions import apply_new_predictions, make_round_live, start_round


@compiled
def handle_prediction(state: EngineState, stream: Stream, event: Event) -> Status:
    """Apply the prediction `event` to its series of `stream`."""
    if not event.is_history and learn_next_backfill(state, stream):
        return Status.REPEAT
    if event.horizon != NONE and not state.labels[event.horizon].is_valid:
        reject(state, Problem.INVALID_HORIZON, NONE, 0)
        return Status.DONE
    series_index = find_series(state, stream, event.horizon)
    if series_index != NONE:
        return _predict_in_series(state, stream, state.series[series_index], event)

    horizon_count = stream.series.length - (find_series(state, stream, NONE) != NONE)
    if event.horizon != NONE and horizon_count >= MAX_HORIZONS:
        reject(state, Problem.TOO_MANY_HORIZONS, NONE, 0)
        return Status.DONE
    series = add_series(state, stream, event.horizon)
    add_listed_experts(state, series)
    status = _predict_in_series(state, stream, series, event)
    if series.last_round_serial == 0:  # a series exists only from its first round on
        remove_series(state, stream, series)
    return status


@compiled
def _predict_in_series(state: EngineState, stream: Stream, series: Series, event: Event) -> Status:
    round_index = find_round(state, series, event.key)
    if not _check_round(state, stream, event, round_index) or not _check_entry_count(state, event):
        return Status.DONE
    validate_entries(state, stream, series, event)
    if state.registers.is_synchronous and not check_request(state, series, event, round_index):
        return Status.DONE
    admission = state.admission
    if admission.accepted_count and not _check_stream_size(state, stream, series, round_index):
        return Status.DONE
    if admission.newcomer_count:
        status = _retire_silent_experts(state, series)
        if status != Status.DONE:
            return status
        assign_newcomers(state, series, event)
        if state.registers.is_synchronous and state.registers.rejection_count:
            return Status.DONE
    if admission.accepted_count:
        status = _make_room(state, stream, series, round_index)
        if status != Status.DONE:
            return status
        round_index = _apply_entries(state, stream, series, event, round_index)
    state.counters.muted += admission.muted_count
    if state.registers.is_synchronous:
        finish_request(state, series, state.rounds[round_index])
    return Status.DONE


@compiled
def _check_round(state: EngineState, stream: Stream, event: Event, round_index: int) -> bool:
    """Return whether the round of `event` still takes predictions. Otherwise reject the event."""
    phase = NONE if round_index == NONE else state.rounds[round_index].phase
    if phase == Phase.OPEN or phase == Phase.HELD or phase == Phase.CLOSED:
        return True
    outcome_index = find_stored_outcome(state, stream, event.key)
    is_provisional = outcome_index != NONE and state.outcomes[outcome_index].kind == OutcomeKind.PROVISIONAL
    if is_provisional or find_settled(state, stream.settled, event.key, event.is_history) != NONE:
        reject(state, Problem.AFTER_OUTCOME, NONE, 0)
        return False
    if round_index == NONE and not state.registers.is_synchronous:
        boundary = find_boundary_above(state, stream, event.key)
        if boundary != NO_BOUNDARY:
            reject(state, Problem.TOO_OLD, NONE, boundary)
            return False
    return True


@compiled
def _check_entry_count(state: EngineState, event: Event) -> bool:
    entry_count = event.entry_end - get_entry_start(state)
    if entry_count == 0 or state.entries[get_entry_start(state)].expert == NONE:
        reject(state, Problem.NO_VALUES, NONE, 0)
        return False
    if entry_count > MAX_EXPERTS:
        reject(state, Problem.TOO_MANY_ENTRIES, NONE, entry_count)
    return entry_count <= MAX_EXPERTS


@compiled
def _count_added_cells(state: EngineState, series: Series, round_index: int) -> int:
    """Return the growth of `series`, and of the round `round_index` or a new one, by the accepted entries."""
    group = get_group(state, series)
    expert_count = min(series.expert_count + state.admission.newcomer_count, MAX_EXPERTS)
    level_count = state.admission.level_count
    cell_count = 0
    if expert_count != series.expert_count or level_count != series.level_count:
        cell_count += get_series_cost(group, expert_count, level_count)
        cell_count -= get_series_cost(group, series.expert_count, series.level_count)
    if round_index == NONE:
        return cell_count + get_round_cost(group, expert_count, level_count)
    round_ = state.rounds[round_index]
    if expert_count != round_.expert_count or level_count != round_.level_count:
        cell_count += get_round_cost(group, expert_count, level_count)
        cell_count -= get_round_cost(group, round_.expert_count, round_.level_count)
    return cell_count


@compiled
def _check_stream_size(state: EngineState, stream: Stream, series: Series, round_index: int) -> bool:
    """Return whether the round would fit in `max_stream_mb` as the only one. Otherwise reject the event."""
    state.admission.added_cell_count = _count_added_cells(state, series, round_index)
    limit = state.groups[stream.group].max_stream_cells
    if stream.cell_count + state.admission.added_cell_count <= limit:
        return True
    cell_count = count_series_cells(state, stream) + _count_added_cells(state, series, NONE)
    if cell_count > limit:
        reject(state, Problem.STREAM_TOO_LARGE, NONE, cell_count)
    return cell_count <= limit


@compiled
def _retire_silent_experts(state: EngineState, series: Series) -> Status:
    """Before newcomers join, have Python flag the experts that have been silent too long, and remove them."""
    registers = state.registers
    if registers.has_checked_retirement:
        return remove_retiring_experts(state, series)
    shortfall = series.expert_count + state.admission.newcomer_count - MAX_EXPERTS
    may_have_silent_experts = series.last_round_serial >= get_group(state, series).retire_after
    if series.model_address == NONE or not (shortfall > 0 or may_have_silent_experts):
        return Status.DONE
    registers.retirement_series = series.index
    registers.retirement_shortfall = shortfall
    return Status.NEEDS_RETIREMENT


@compiled
def _make_room(state: EngineState, stream: Stream, series: Series, round_index: int) -> Status:
    """Return DONE once the accepted entries can be applied."""
    group = state.groups[stream.group]
    admission = state.admission
    if round_index == NONE and series.rounds.length >= group.max_pending:
        evict_for_max_pending(state, stream, series)
        return Status.REPEAT
    if stream.cell_count + admission.added_cell_count > group.max_stream_cells:
        evict_for_stream_size(state, stream)
        return Status.REPEAT
    if admission.added_cell_count > 0 and not has_capacity(state, stream, admission.added_cell_count):
        return Status.NEEDS_CAPACITY
    if admission.level_count != series.level_count:
        return prepare_layout_change(state, series)
    return Status.NEEDS_STEPS if admission.newcomer_count and has_queued_steps(state, series) else Status.DONE


@compiled
def _apply_entries(state: EngineState, stream: Stream, series: Series, event: Event, round_index: int) -> int:
    """Write the accepted entries to the round `round_index`, or to a new one. Return the round's index."""
    if state.admission.newcomer_count or state.admission.level_count != series.level_count:
        change_layout(state, series, state.admission.newcomer_count, get_merged_levels(state))
    if event.is_history and stream.backfill_outcomes.length:
        stream.backfill_time = state.registers.clock
    if round_index == NONE:
        round_ = start_round(state, stream, series, event)
        claim_early_outcome(state, stream, event)
        needs_timer = True
    else:
        round_ = state.rounds[round_index]
        align_round(state, series, round_)
        needs_timer = round_.phase == Phase.HISTORY and not event.is_history
        if not needs_timer and not _accept_changes(state, series, round_, event):
            return round_index
        if round_.phase != Phase.OPEN or round_.expert_count != series.expert_count:
            reallocate_round_block(state, series, round_, False)  # a queued step may read the old block
        if needs_timer:
            make_round_live(state, series, round_)

    for entry_index in range(get_entry_start(state), event.entry_end):
        if state.entries[entry_index].expert_index != SKIPPED:
            _write_entry(state, series, round_, state.entries[entry_index])
    apply_new_predictions(state, series, round_)
    if needs_timer:
        set_round_timer(state, stream, round_)
    return round_.index


@compiled
def _accept_changes(state: EngineState, series: Series, round_: Round, event: Event) -> bool:
    """Skip the entries that `round_` holds already. Return whether any are left that it may take."""
    change_count = 0
    for entry_index in range(get_entry_start(state), event.entry_end):
        entry = state.entries[entry_index]
        if entry.expert_index != SKIPPED and is_duplicate(state, series, round_, entry):
            entry.expert_index = SKIPPED
        change_count += entry.expert_index != SKIPPED
    if change_count == 0:
        state.counters.duplicates += 1
        return False
    if event.is_history and round_.phase != Phase.HISTORY:
        reject(state, Problem.HISTORY_FOR_LIVE_ROUND, NONE, 0)
        return False
    if not is_final(state, series, round_):
        return True
    for entry_index in range(get_entry_start(state), event.entry_end):  # late experts are still expected
        if state.entries[entry_index].expert_index != SKIPPED:
            set_missed_count(series, get_member(state, series, state.entries[entry_index].expert_index), 0)
    reject(state, Problem.BLEND_IS_FINAL, NONE, 0)
    return False


@compiled
def _write_entry(state: EngineState, series: Series, round_: Round, entry: Entry) -> None:
    member = get_member(state, series, entry.expert_index)
    set_missed_count(series, member, 0)
    reporters = get_reporters(state, round_)
    if math.isnan(reporters[entry.expert_index]):
        round_.reported_count += 1
        member.pending_count += 1
    else:
        round_.awake_count -= reporters[entry.expert_index] > 0
        for level_index in range(round_.level_count):
            level_address = get_level_address(get_group(state, series), round_, level_index)
            state.cells[level_address + entry.expert_index] = math.nan
    round_.is_saved = False
    if is_sleeping(entry):
        reporters[entry.expert_index] = -member.serial
        return
    reporters[entry.expert_index] = member.serial
    round_.awake_count += 1
    if entry.quantile_count == 0:
        state.cells[get_kernel_address(round_) + entry.expert_index] = entry.value
    for position in range(entry.quantile_count):
        quantile = state.quantiles[entry.quantile_start + position]
        level_index = locate_level(get_levels(state, series), quantile.level, position)
        level_address = get_level_address(get_group(state, series), round_, level_index)
        state.cells[level_address + entry.expert_index] = quantile.value
