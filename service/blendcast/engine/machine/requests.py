"""The additional rules for a *synchronous* engine, whose caller waits for each blend, as `Blender` does.

A prediction is then applied whole or not at all, its round is published at once, and no round is too old.
An outcome that matches no round is rejected.
"""

import math

import numpy as np

from blendcast.engine.machine.admission import SKIPPED, is_duplicate, is_final, is_sleeping
from blendcast.engine.machine.blocks import (
    align_round,
    get_kernel_address,
    get_levels,
    get_reporters,
    scan_reporters,
)
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.records import (
    NONE,
    POINT_LEVEL,
    BlendReason,
    Event,
    EventType,
    Problem,
    Round,
    Series,
)
from blendcast.engine.machine.state import REQUEST_HEADER_SIZE, EngineState
from blendcast.engine.machine.storage import get_entry_start, reject
from blendcast.engine.machine.transitions import close_round, is_unpublished


@compiled
def load_request(state: EngineState) -> bool:
    """Make `state.request` the input batch. Return False if it has an infinite value or no expert name.

    It holds the event's type, stream, label, `has_key`, key and entry count, then the expert symbols as
    int32 in a field of one element each, then the values as float64. Python writes that in one call, which
    matters when a batch is one event.
    """
    request = state.request
    event = state.events[0]
    event.type = request[0]
    event.stream = request[1]
    event.label = request[2]
    event.has_key = request[3] != 0
    event.key = request[4]
    event.entry_end = request[5]
    event.horizon = NONE
    event.is_history = event.type == EventType.OUTCOME  # it is learned at once, whatever `settle` says
    event.tag = NONE
    event.timestamp = 0
    experts = request[REQUEST_HEADER_SIZE:].view(np.int32)
    values = request[REQUEST_HEADER_SIZE + event.entry_end :].view(np.float64)
    is_valid = True
    for entry_index in range(event.entry_end):
        entry = state.entries[entry_index]
        entry.expert = experts[entry_index]
        entry.value = values[entry_index]
        entry.quantile_count = 0
        is_valid &= not math.isinf(entry.value) and (entry.expert != NONE or event.type == EventType.OUTCOME)
    state.registers.has_request = False
    state.registers.event_index = 0
    state.registers.event_count = is_valid
    return is_valid


@compiled
def check_request(state: EngineState, series: Series, event: Event, round_index: int) -> bool:
    """Return whether all of the validated `event` can be applied and gives a blend. Otherwise reject it."""
    if state.registers.rejection_count:
        return False
    awake_count = 0
    if round_index != NONE:
        align_round(state, series, state.rounds[round_index])
        scan_reporters(state, series, state.rounds[round_index])
        awake_count = state.rounds[round_index].awake_count
    for entry_index in range(get_entry_start(state), event.entry_end):
        entry = state.entries[entry_index]
        if entry.expert_index == SKIPPED:
            continue
        awake_count += not is_sleeping(entry)
        if round_index == NONE:
            continue
        round_ = state.rounds[round_index]
        if is_final(state, series, round_) and not is_duplicate(state, series, round_, entry):
            reject(state, Problem.BLEND_IS_FINAL, NONE, 0)
            return False
        if 0 <= entry.expert_index < round_.expert_count:  # the entry replaces what the round holds
            awake_count -= get_reporters(state, round_)[entry.expert_index] > 0
    if awake_count == 0:
        reject(state, Problem.ALL_SLEEPING, NONE, 0)
    return awake_count > 0


@compiled
def finish_request(state: EngineState, series: Series, round_: Round) -> None:
    """Publish `round_` if it is still open, and leave its location in the registers."""
    if is_unpublished(round_):
        close_round(state, series, round_, BlendReason.DEADLINE)
    is_point = get_levels(state, series)[0] == POINT_LEVEL
    state.registers.last_round = round_.index
    state.registers.last_value_address = (
        get_kernel_address(round_) + round_.expert_count if is_point else NONE
    )
