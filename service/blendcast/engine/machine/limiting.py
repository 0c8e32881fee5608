"""Keeps a stream within `max_pending` and `max_stream_mb`, by evicting one pending round at a time."""

from blendcast.engine.machine.blocks import get_round_cost, get_series_cost
from blendcast.engine.machine.eviction import choose_round_to_evict
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.records import NONE, Phase, Series, Stream
from blendcast.engine.machine.state import EngineState
from blendcast.engine.machine.storage import find_stored_outcome
from blendcast.engine.machine.transitions import drop_round, settle_stored_outcome


@compiled
def count_series_cells(state: EngineState, stream: Stream) -> int:
    """Return the cells that `stream` would count towards `max_stream_mb` if it had no pending round."""
    cell_count = 0
    series_index = stream.series.first
    while series_index != NONE:
        series = state.series[series_index]
        cell_count += get_series_cost(state.groups[stream.group], series.expert_count, series.level_count)
        series_index = state.series_links[series_index].next
    return cell_count


@compiled
def evict_for_max_pending(state: EngineState, stream: Stream, series: Series) -> None:
    """Remove one round of `series`, which has at least `max_pending`."""
    if _evict_round(state, stream, series, state.groups[stream.group].max_pending):
        state.counters.dropped_max_pending += 1


@compiled
def evict_for_stream_size(state: EngineState, stream: Stream) -> None:
    """Remove one round of the series of `stream` that has the most. The stream must have a pending round."""
    series = state.series[stream.series.first]
    series_index = series.index
    while series_index != NONE:
        if state.series[series_index].rounds.length > series.rounds.length:
            series = state.series[series_index]
        series_index = state.series_links[series_index].next
    group = state.groups[stream.group]
    round_cost = get_round_cost(group, series.expert_count, series.level_count)
    fitting_count = group.max_stream_cells // (round_cost * stream.series.length)
    scale = 1  # a power of two, so that it seldom changes and the eviction queue is seldom rebuilt
    while 2 * scale <= fitting_count:
        scale *= 2
    if _evict_round(state, stream, series, min(scale, group.max_pending)):
        state.counters.dropped_max_stream_mb += 1


@compiled
def _evict_round(state: EngineState, stream: Stream, series: Series, scale: int) -> bool:
    """Return whether a round was dropped. One whose outcome is known is learned instead."""
    if stream.backfill_outcomes.length:
        settle_stored_outcome(state, stream, state.outcomes[stream.backfill_outcomes.first])
        return False
    round_ = choose_round_to_evict(state, series, scale)
    if round_.phase == Phase.PROVISIONAL:
        settle_stored_outcome(state, stream, state.outcomes[find_stored_outcome(state, stream, round_.key)])
        return False
    drop_round(state, series, round_)
    return True
