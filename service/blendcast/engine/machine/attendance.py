"""Which experts a round waits for.

With the `experts` setting, those that it lists. Otherwise an expert is expected from any prediction until
MAX_MISSED_ROUNDS consecutive rounds close without it, and no round of a new series is complete until one has
closed. A muted expert is never expected.
"""

from blendcast.engine.machine.blocks import get_group, get_member
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.records import MAX_MISSED_ROUNDS, NONE, Member, Series, Stream
from blendcast.engine.machine.state import EngineState, Flags


@compiled
def is_expected(member: Member) -> bool:
    """Return whether rounds wait for `member`."""
    return member.missed_count < MAX_MISSED_ROUNDS


@compiled
def set_missed_count(series: Series, member: Member, missed_count: int) -> None:
    """Set the consecutive rounds that `member` has missed. 0 makes it expected."""
    series.expected_count -= is_expected(member)
    member.missed_count = missed_count
    series.expected_count += is_expected(member)


@compiled
def find_muted(state: EngineState, stream: Stream, symbol: int) -> int:
    """Return the position of the expert `symbol` among the muted experts of `stream`, or NONE."""
    for position in range(stream.muted_count):
        if state.key_cells[stream.muted_address + position] == symbol:
            return position
    return NONE


@compiled
def apply_expert_settings(state: EngineState, series: Series) -> None:
    """Apply the `experts` setting and the mutes to `series`."""
    has_list = get_group(state, series).listed_count > 0
    if has_list:
        series.is_new = False
    for expert_index in range(series.expert_count):
        member = get_member(state, series, expert_index)
        is_muted = find_muted(state, state.streams[series.stream], member.symbol) != NONE
        if is_muted or (has_list and not member.is_listed):
            set_missed_count(series, member, MAX_MISSED_ROUNDS)
        elif has_list:
            set_missed_count(series, member, 0)


@compiled
def count_missing(state: EngineState, series: Series, is_reported: Flags) -> int:
    """Return the number of expected members of `series` for which `is_reported` is false."""
    missing_count = 0
    for expert_index in range(len(is_reported)):
        if not is_reported[expert_index]:
            missing_count += is_expected(get_member(state, series, expert_index))
    return missing_count


@compiled
def record_attendance(state: EngineState, series: Series, is_reported: Flags) -> bool:
    """Count a closed round against those absent from it. Return whether open rounds may now be complete."""
    if get_group(state, series).listed_count:
        return False
    was_new = series.is_new
    previous_count = series.expected_count
    series.is_new = False
    for expert_index in range(len(is_reported)):
        member = get_member(state, series, expert_index)
        if is_expected(member):
            set_missed_count(series, member, 0 if is_reported[expert_index] else member.missed_count + 1)
    return was_new or series.expected_count < previous_count
