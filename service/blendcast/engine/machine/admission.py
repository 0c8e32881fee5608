"""Validation of a prediction's entries. It changes no stream, and one bad entry never costs the others."""

import math

from blendcast.engine.limits import MAX_EXPERTS, MAX_LEVELS
from blendcast.engine.machine.attendance import find_muted
from blendcast.engine.machine.blocks import (
    find_level,
    get_group,
    get_level_address,
    get_levels,
    get_member,
    get_reporters,
)
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.membership import find_expert
from blendcast.engine.machine.records import (
    INVALID_LEVEL,
    NONE,
    POINT_LEVEL,
    Entry,
    Event,
    Group,
    Phase,
    Problem,
    Round,
    Series,
    Stream,
)
from blendcast.engine.machine.state import EngineState, Floats
from blendcast.engine.machine.storage import get_entry_start, reject

# The `expert_index` of an entry that has none.
SKIPPED = -1
NEWCOMER = -2

_NO_PROBLEM = -1
_MAX_EXPERT_SERIAL = 2**31 - 1


@compiled
def validate_entries(state: EngineState, stream: Stream, series: Series, event: Event) -> None:
    """Set the `expert_index` of each entry of `event`, reject the bad ones, and fill in `state.admission`."""
    admission = state.admission
    admission.accepted_count = 0
    admission.muted_count = 0
    admission.newcomer_count = 0
    admission.level_count = series.level_count
    levels = get_levels(state, series)
    for level_index in range(len(levels)):
        state.merged_levels[level_index] = levels[level_index]

    group = state.groups[stream.group]
    search_start = 0  # entries mostly come in the order of the members
    for entry_index in range(get_entry_start(state), event.entry_end):
        entry = state.entries[entry_index]
        entry.expert_index = SKIPPED
        if stream.muted_count and find_muted(state, stream, entry.expert) != NONE:
            admission.muted_count += 1
            continue
        expert_index = find_expert(state, series, entry.expert, search_start)
        if group.listed_count and (
            expert_index == NONE or not get_member(state, series, expert_index).is_listed
        ):
            reject(state, Problem.UNLISTED_EXPERT, entry_index, 0)
        elif expert_index == NONE and not state.expert_names[entry.expert].is_valid:
            reject(state, Problem.INVALID_EXPERT, entry_index, 0)
        elif not _merge_value(state, group, entry_index):
            continue
        elif expert_index == NONE:
            entry.expert_index = NEWCOMER
            admission.newcomer_count += 1
            admission.accepted_count += 1
        else:
            entry.expert_index = expert_index
            search_start = expert_index + 1
            admission.accepted_count += 1


@compiled
def assign_newcomers(state: EngineState, series: Series, event: Event) -> None:
    """Give the newcomers of `event` the next expert indexes, and put them in `state.newcomers`.

    Those that would exceed MAX_EXPERTS are skipped, with one rejection.
    """
    admission = state.admission
    free_count = min(MAX_EXPERTS - series.expert_count, _MAX_EXPERT_SERIAL - series.last_expert_serial)
    position = 0
    for entry_index in range(get_entry_start(state), event.entry_end):
        entry = state.entries[entry_index]
        if entry.expert_index != NEWCOMER:
            continue
        if position < free_count:
            entry.expert_index = series.expert_count + position
            state.newcomers[position] = entry.expert
        else:
            entry.expert_index = SKIPPED
            admission.accepted_count -= 1
            if position == free_count:
                reject(state, Problem.TOO_MANY_EXPERTS, entry_index, 0)
        position += 1
    admission.newcomer_count = min(position, free_count)


@compiled
def get_merged_levels(state: EngineState) -> Floats:
    """Return the levels of the series together with those of the accepted entries, in ascending order."""
    return state.merged_levels[: state.admission.level_count]


@compiled
def is_sleeping(entry: Entry) -> bool:
    """Return whether `entry` has no value at any level."""
    return entry.quantile_count == 0 and math.isnan(entry.value)


@compiled
def is_duplicate(state: EngineState, series: Series, round_: Round, entry: Entry) -> bool:
    """Return whether the aligned `round_` holds exactly the values of the accepted `entry` for its expert."""
    column = entry.expert_index
    if not 0 <= column < round_.expert_count or math.isnan(get_reporters(state, round_)[column]):
        return False
    group = get_group(state, series)
    levels = get_levels(state, series)
    stored_count = 0
    for level_index in range(len(levels)):
        stored_count += not math.isnan(state.cells[get_level_address(group, round_, level_index) + column])
    if entry.quantile_count == 0:
        if stored_count == 0 or is_sleeping(entry):
            return stored_count == 0 and is_sleeping(entry)
        return bool(state.cells[get_level_address(group, round_, 0) + column] == entry.value)
    for position in range(entry.quantile_count):
        quantile = state.quantiles[entry.quantile_start + position]
        if not _has_level(levels, quantile.level, position):
            return False
        level_address = get_level_address(group, round_, locate_level(levels, quantile.level, position))
        if state.cells[level_address + column] != quantile.value:
            return False
    return stored_count == entry.quantile_count


@compiled
def is_final(state: EngineState, series: Series, round_: Round) -> bool:
    """Return whether `round_` has a published blend that `late = "ignore"` forbids revising."""
    return round_.phase == Phase.CLOSED and round_.revision >= 0 and get_group(state, series).ignores_late


@compiled
def _merge_value(state: EngineState, group: Group, entry_index: int) -> bool:
    """Add the levels of the entry `entry_index` to the merged levels and return True, or else reject it."""
    entry = state.entries[entry_index]
    problem = _merge_quantiles(state, entry) if entry.quantile_count else _merge_point(state, group, entry)
    if problem != _NO_PROBLEM:
        reject(state, problem, entry_index, 0)
    return problem == _NO_PROBLEM


@compiled
def _merge_point(state: EngineState, group: Group, entry: Entry) -> int:
    if math.isnan(entry.value):
        return _NO_PROBLEM
    if not group.min_prediction <= entry.value <= group.max_prediction:
        return Problem.UNSCORABLE_PREDICTION.value
    if state.admission.level_count == 0:
        _insert_level(state, POINT_LEVEL)
    return _NO_PROBLEM if state.merged_levels[0] == POINT_LEVEL else Problem.MIXED_VALUE_KINDS.value


@compiled
def _merge_quantiles(state: EngineState, entry: Entry) -> int:
    quantile_end = entry.quantile_start + entry.quantile_count
    new_count = 0
    for quantile_index in range(entry.quantile_start, quantile_end):
        level = state.quantiles[quantile_index].level
        if level == INVALID_LEVEL:
            return Problem.INVALID_LEVEL.value
        new_count += not _has_level(get_merged_levels(state), level, quantile_index - entry.quantile_start)
    if state.admission.level_count and state.merged_levels[0] == POINT_LEVEL:
        return Problem.MIXED_VALUE_KINDS.value
    if state.admission.level_count + new_count > MAX_LEVELS:
        return Problem.TOO_MANY_LEVELS.value
    if new_count:
        for quantile_index in range(entry.quantile_start, quantile_end):
            if not _has_level(get_merged_levels(state), state.quantiles[quantile_index].level, 0):
                _insert_level(state, state.quantiles[quantile_index].level)
    return _NO_PROBLEM


@compiled
def locate_level(levels: Floats, level: float, likely_index: int) -> int:
    """Like `find_level`, but tries `likely_index` first: experts mostly send every level, in order."""
    if likely_index < len(levels) and levels[likely_index] == level:
        return likely_index
    return find_level(levels, level)


@compiled
def _has_level(levels: Floats, level: float, likely_index: int) -> bool:
    level_index = locate_level(levels, level, likely_index)
    return level_index < len(levels) and bool(levels[level_index] == level)


@compiled
def _insert_level(state: EngineState, level: float) -> None:
    position = state.admission.level_count
    while position > 0 and state.merged_levels[position - 1] > level:
        state.merged_levels[position] = state.merged_levels[position - 1]
        position -= 1
    state.merged_levels[position] = level
    state.admission.level_count += 1
