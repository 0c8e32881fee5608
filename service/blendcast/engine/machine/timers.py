"""What the passing of time does. Timers fire in order of time, and then of stream name.

So it makes no difference whether the clock reaches a time in one step or in many.
"""

from blendcast.engine.machine.capacity import has_capacity
from blendcast.engine.machine.containers import PRIORITY, ROW, pop_heap
from blendcast.engine.machine.controls import delete_stream
from blendcast.engine.machine.jit import compiled, entry_point
from blendcast.engine.machine.outcomes import learn_next_backfill
from blendcast.engine.machine.records import NEVER, NONE, Group, Phase, Round, Series, Status, Stream
from blendcast.engine.machine.state import EngineState
from blendcast.engine.machine.storage import is_blank, mark_dirty
from blendcast.engine.machine.timer_queue import set_timer
from blendcast.engine.machine.transitions import (
    close_rounds_opened_by,
    drop_round,
    is_unpublished,
    settle_stored_outcome,
)

_MAX_EARLY_TIMERS = 4096  # reset in one call
_EARLY_TIMER_WORK = 64
_MAX_SWEPT_STREAMS = 65536  # examined in one call


@compiled
def advance_clock(state: EngineState, timestamp: int) -> Status:
    """Do a bounded part of what is due by `timestamp`. When none is left, `completed_time` is `timestamp`."""
    registers = state.registers
    if registers.clock == 0:
        _start_clock(state, timestamp)
    sweep_time = _find_sweep_time(state, timestamp)
    limit = min(sweep_time, timestamp)
    if registers.timer_count and state.timer_queue[PRIORITY] <= limit:
        if not _check_first_timer(state):
            return Status.REPEAT
        stream = state.streams[int(state.timer_queue[ROW])]
        if not has_capacity(state, stream, 0):
            return Status.NEEDS_CAPACITY
        registers.clock = max(registers.clock, stream.timer_time)
        mark_dirty(state, stream)
        fire_timer(state, stream)
        return Status.REPEAT
    registers.clock = limit
    if limit == sweep_time:
        status = _forget_inactive_streams(state)
        if status != Status.DONE:
            return status
    registers.completed_time = limit
    return Status.REPEAT


@entry_point
def find_next_timer(state: EngineState, horizon_time: int) -> int:
    """Return when the first timer is due, or NEVER. An answer after `horizon_time` may be too early."""
    for _ in range(_MAX_EARLY_TIMERS):
        if state.registers.timer_count == 0 or state.timer_queue[PRIORITY] > horizon_time:
            break
        if _check_first_timer(state):
            break
    return int(state.timer_queue[PRIORITY]) if state.registers.timer_count else NEVER


@compiled
def set_round_timer(state: EngineState, stream: Stream, round_: Round) -> None:
    """Set the timer of `stream` for `round_`, which has just arrived."""
    group = state.groups[stream.group]
    if is_unpublished(round_):
        set_timer(state, stream, round_.open_time + group.wait_ms)
    if group.expire_ms:
        set_timer(state, stream, round_.open_time + group.expire_ms)


@compiled
def compute_due_time(state: EngineState, stream: Stream) -> int:
    """Return when the first deadline of `stream` is due, or NEVER."""
    group = state.groups[stream.group]
    due_time = min(_get_settle_time(state, stream), _get_backfill_time(state, stream))
    series_index = stream.series.first
    while series_index != NONE:
        series = state.series[series_index]
        if series.open_rounds.length:
            due_time = min(due_time, state.rounds[series.open_rounds.first].open_time + group.wait_ms)
        due_time = min(due_time, _get_expiry_time(state, group, series))
        series_index = state.series_links[series_index].next
    state.registers.work += stream.series.length
    return due_time


@compiled
def fire_timer(state: EngineState, stream: Stream) -> None:
    """Do the first thing that is due in `stream`: publish, then learn, then expire."""
    group = state.groups[stream.group]
    clock = state.registers.clock
    series_index = stream.series.first
    while series_index != NONE:
        if close_rounds_opened_by(state, state.series[series_index], clock - group.wait_ms):
            return
        series_index = state.series_links[series_index].next
    if _get_settle_time(state, stream) <= clock:
        settle_stored_outcome(state, stream, state.outcomes[stream.provisional_outcomes.first])
        return
    is_backfill_due = _get_backfill_time(state, stream) <= clock
    series_index = stream.series.first
    while series_index != NONE and _get_expiry_time(state, group, state.series[series_index]) > clock:
        series_index = state.series_links[series_index].next
    if (is_backfill_due or series_index != NONE) and learn_next_backfill(state, stream):
        return
    series = state.series[series_index]
    if not close_rounds_opened_by(state, series, clock - group.expire_ms):
        drop_round(state, series, state.rounds[series.expiry_cursor])
        state.counters.dropped_expired += 1


@compiled
def _check_first_timer(state: EngineState) -> bool:
    """Return whether the first entry of the queue is due at its time. Otherwise remove or postpone it."""
    registers = state.registers
    stream = state.streams[int(state.timer_queue[ROW])]
    is_current = stream.exists and stream.timer_time == state.timer_queue[PRIORITY]
    due_time = compute_due_time(state, stream) if is_current else NEVER
    if due_time <= max(stream.timer_time, registers.clock) and is_current:
        return True
    pop_heap(state, state.timer_queue, registers.timer_count)
    registers.timer_count -= 1
    registers.work += _EARLY_TIMER_WORK
    if is_current:
        stream.timer_time = NEVER
        set_timer(state, stream, due_time)
    return False


@compiled
def _get_settle_time(state: EngineState, stream: Stream) -> int:
    if stream.provisional_outcomes.length == 0:
        return NEVER
    return (
        state.outcomes[stream.provisional_outcomes.first].arrival_time + state.groups[stream.group].settle_ms
    )


@compiled
def _get_backfill_time(state: EngineState, stream: Stream) -> int:
    return (
        stream.backfill_time + state.groups[stream.group].wait_ms
        if stream.backfill_outcomes.length
        else NEVER
    )


@compiled
def _get_expiry_time(state: EngineState, group: Group, series: Series) -> int:
    if group.expire_ms == 0:
        return NEVER
    while series.expiry_cursor != NONE and state.rounds[series.expiry_cursor].phase == Phase.PROVISIONAL:
        series.expiry_cursor = state.round_links[series.expiry_cursor].next
    if series.expiry_cursor == NONE:
        return NEVER
    return state.rounds[series.expiry_cursor].open_time + group.expire_ms


@compiled
def _start_clock(state: EngineState, timestamp: int) -> None:
    """Count all that came before the first timestamp as having come at `timestamp`."""
    registers = state.registers
    registers.clock = timestamp
    registers.completed_time = timestamp - 1
    for round_index in range(registers.round_rows.used_count):
        round_ = state.rounds[round_index]
        if round_.series != NONE and round_.open_time == 0:
            round_.open_time = timestamp
            round_.is_saved = False
    for outcome_index in range(registers.outcome_rows.used_count):
        outcome = state.outcomes[outcome_index]
        if outcome.stream != NONE and outcome.arrival_time == 0:
            outcome.arrival_time = timestamp
            outcome.is_saved = False
    for stream_index in range(registers.stream_row_count):
        stream = state.streams[stream_index]
        if stream.exists and stream.active_time == 0:
            stream.active_time = timestamp
            stream.backfill_time = timestamp
            mark_dirty(state, stream)


@compiled
def _find_sweep_time(state: EngineState, timestamp: int) -> int:
    """Return the next time to look for inactive streams, or NEVER. Fixed times spare each stream a timer."""
    sweep_time = NEVER
    for group_index in range(state.registers.group_count):
        period = state.groups[group_index].sweep_period_ms
        if period and timestamp - timestamp % period > state.registers.completed_time:
            sweep_time = min(sweep_time, timestamp - timestamp % period)
    return sweep_time


@compiled
def _forget_inactive_streams(state: EngineState) -> Status:
    """Continue the sweep at the present clock. Return DONE when it has passed every stream."""
    registers = state.registers
    for _ in range(_MAX_SWEPT_STREAMS):
        if registers.sweep_cursor >= registers.stream_row_count:
            registers.sweep_cursor = 0
            return Status.DONE
        stream = state.streams[registers.sweep_cursor]
        if stream.exists and _is_inactive(state, stream):
            if not has_capacity(state, stream, 0):
                return Status.NEEDS_CAPACITY
            mark_dirty(state, stream)
            delete_stream(state, stream)
            state.counters.forgotten += 1
            return Status.REPEAT
        registers.sweep_cursor += 1
    registers.work += _MAX_SWEPT_STREAMS
    return Status.REPEAT


@compiled
def _is_inactive(state: EngineState, stream: Stream) -> bool:
    group = state.groups[stream.group]
    clock = state.registers.clock
    if group.sweep_period_ms == 0 or stream.active_time > clock - group.forget_after_ms:
        return False
    return clock % group.sweep_period_ms == 0 and stream.round_count == 0 and not is_blank(stream)
