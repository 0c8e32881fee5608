"""The loop over the events of a batch."""

from blendcast.engine.machine.capacity import MAX_REJECTIONS, has_capacity
from blendcast.engine.machine.commands import handle_command
from blendcast.engine.machine.controls import handle_control
from blendcast.engine.machine.jit import compiled, entry_point
from blendcast.engine.machine.outcomes import handle_outcome
from blendcast.engine.machine.predictions import handle_prediction
from blendcast.engine.machine.records import NONE, Event, EventType, Problem, Status
from blendcast.engine.machine.requests import load_request
from blendcast.engine.machine.state import EngineState
from blendcast.engine.machine.storage import get_or_create_stream, is_blank, mark_dirty, reject
from blendcast.engine.machine.timers import advance_clock

# A few milliseconds, with the steps that it queues. One handler may exceed it, but only by an amount that
# `max_stream_mb` bounds.
WORK_LIMIT = 250_000
_HANDLER_WORK = 16


@entry_point
def run_machine(state: EngineState) -> int:
    """Process events from `registers.event_index` on. Return the `Status` that ended the call."""
    registers = state.registers
    if registers.has_request and not load_request(state):
        return Status.INVALID_REQUEST.value
    while registers.event_index < registers.event_count:
        if registers.work >= WORK_LIMIT or registers.rejection_count + MAX_REJECTIONS > len(state.rejections):
            return Status.WORK_LIMIT.value
        registers.work += _HANDLER_WORK
        event = state.events[registers.event_index]
        rejection_count = registers.rejection_count
        if event.timestamp > registers.completed_time:
            status = advance_clock(state, event.timestamp)
        else:
            status = _handle_event(state, event)
        if status == Status.DONE:
            state.event_counts[event.type] += 1
            registers.event_index += 1
            registers.has_checked_retirement = 0
            continue
        registers.rejection_count = rejection_count  # the event will be validated again
        if status != Status.REPEAT:
            return status.value
    return Status.DONE.value


@compiled
def _handle_event(state: EngineState, event: Event) -> Status:
    if event.type == EventType.TICK or event.type == EventType.ADVANCE_CLOCK:
        return Status.DONE
    if not state.streams[event.stream].exists and not state.stream_names[event.stream].is_valid:
        reject(state, Problem.INVALID_STREAM, NONE, 0)
        return Status.DONE
    stream = get_or_create_stream(state, event.stream)
    if not has_capacity(state, stream, 0):
        return Status.NEEDS_CAPACITY
    if is_blank(stream):
        stream.active_time = state.registers.clock
    mark_dirty(state, stream)
    if event.type >= EventType.DROP_ROUND:
        return handle_command(state, stream, event)
    if event.type > EventType.TICK:
        return handle_control(state, stream, event)
    if not event.has_key:
        if not state.labels[event.label].is_valid:
            reject(state, Problem.INVALID_ROUND, NONE, 0)
            return Status.DONE
        event.key = state.labels[event.label].key
    if event.type == EventType.PREDICTION:
        return handle_prediction(state, stream, event)
    return handle_outcome(state, stream, event)
