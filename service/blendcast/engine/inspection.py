"""Descriptions of streams as plain data, for tools, reports and metrics. Reading them changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blendcast.engine.driver import Driver
from blendcast.engine.events import Label
from blendcast.engine.labels import INTEGER, LOCAL_TIME, format_key, get_key_kind
from blendcast.engine.machine.blocks import MEMBER_SIZE
from blendcast.engine.machine.records import MAX_MISSED_ROUNDS, NONE, POINT_LEVEL, Phase, Series, Stream
from blendcast.engine.policy import Policy
from blendcast.learning.scores import ScoreTable

_SERIES_PER_STEP = 1500
_CELLS_PER_BATCH = 200_000


@dataclass(frozen=True, kw_only=True)
class SeriesInfo:
    horizon: Label | None
    experts: list[str]
    expected_experts: list[str]
    levels: list[float]  # [0.0] for point predictions
    pending_count: int
    open_count: int  # of the pending rounds, those that are not yet published
    has_model: bool


@dataclass(frozen=True, kw_only=True)
class StreamInfo:
    name: str
    policy: Policy
    muted: list[str]
    series: list[SeriesInfo]
    unmatched_outcome_count: int
    too_old_boundaries: list[Label]  # for each kind of ordered label, the earliest round that is not too old


@dataclass(frozen=True, kw_only=True)
class RoundInfo:
    label: Label
    phase: Phase
    open_time: int
    reported: list[str]
    missing: list[str]


@dataclass(frozen=True, kw_only=True)
class SeriesBatch:
    """Series of one group that have equally many experts and levels. Arrays are indexed by series first."""

    policy: Policy
    stream_names: list[str]
    horizons: list[Label | None]
    pending_counts: NDArray[np.int32]
    has_quantiles: NDArray[np.bool_]
    scores: ScoreTable | None  # None for series that have no model yet; it holds a copy of the models
    expert_symbols: NDArray[np.int32]  # indexes into `expert_names`
    expert_names: list[str]
    is_expected: NDArray[np.bool_]
    is_muted: NDArray[np.bool_]

    def get_expert_names(self, series_position: int) -> list[str]:
        """Return the experts of the series at `series_position`."""
        return [self.expert_names[symbol] for symbol in self.expert_symbols[series_position].tolist()]


def describe_stream(driver: Driver, name: str, stream: Stream) -> StreamInfo:
    """Return the description of `stream`, which is named `name`."""
    return StreamInfo(
        name=name,
        policy=driver.groups.policies[stream.group],
        muted=driver.reader.get_muted_names(stream),
        series=[_describe_series(driver, series) for series in driver.reader.list_series(stream)],
        unmatched_outcome_count=stream.unmatched_outcomes.length,
        too_old_boundaries=_list_boundaries(driver, stream),
    )


def iterate_rounds(driver: Driver, series: Series) -> Iterator[RoundInfo]:
    """Yield the pending rounds of `series`, oldest first."""
    reader = driver.reader
    members = reader.get_members(series).copy()
    names = np.array(reader.get_expert_names(series), object)
    for round_ in map(reader.get_round, reader.list_rows("round_links", series.rounds).tolist()):
        serials = abs(reader.get_cells(round_.block_address + round_.level_count, round_.expert_count))
        is_reported = np.isin(members["serial"], serials)
        yield RoundInfo(
            label=reader.get_label(round_.label),
            phase=Phase(round_.phase),
            open_time=round_.open_time,
            reported=names[is_reported].tolist(),
            missing=names[_is_expected(members) & ~is_reported].tolist(),
        )


def iterate_series_batches(driver: Driver) -> Iterator[SeriesBatch]:
    """Yield all series in batches of bounded size. The engine may run between any two."""
    for start in range(0, driver.state.registers.series_rows.used_count, _SERIES_PER_STEP):
        remaining = np.arange(
            start, min(start + _SERIES_PER_STEP, driver.state.registers.series_rows.used_count)
        )
        while len(remaining := remaining[driver.state.arrays["series"]["stream"][remaining] != NONE]):
            positions = _select_batch(driver, remaining)
            series_indexes = remaining[positions]
            remaining = np.delete(remaining, positions)
            yield read_series_batch(driver, series_indexes)


def read_series_batch(driver: Driver, series_indexes: NDArray[np.int64]) -> SeriesBatch:
    """Return the series `series_indexes`, which must agree in group, sizes and having a model."""
    state = driver.state
    rows = state.arrays["series"][series_indexes]
    first = driver.reader.get_series(int(series_indexes[0]))
    group_index = driver.reader.get_stream(first.stream).group
    member_indexes = rows["layout_address"][:, None] // MEMBER_SIZE + np.arange(first.expert_count)
    expert_symbols = state.arrays["member_cells"]["symbol"][member_indexes]
    is_muted = np.zeros(expert_symbols.shape, np.bool_)
    for position in np.flatnonzero(state.arrays["streams"]["muted_count"][rows["stream"]]).tolist():
        stream = driver.reader.get_stream(int(rows["stream"][position]))
        muted_symbols = state.key_cells[stream.muted_address :][: stream.muted_count]
        is_muted[position] = np.isin(expert_symbols[position], muted_symbols)
    learner = driver.groups.learners[group_index]
    first_level_addresses = rows["layout_address"] + MEMBER_SIZE * first.expert_count
    return SeriesBatch(
        policy=driver.groups.policies[group_index],
        stream_names=list(map(driver.symbols.streams.values_by_symbol.__getitem__, rows["stream"].tolist())),
        horizons=list(map(driver.reader.get_label, rows["horizon"].tolist())),
        pending_counts=rows["rounds"]["length"],
        has_quantiles=(first.level_count > 0) & (state.cells[first_level_addresses] != POINT_LEVEL),
        scores=None
        if first.model_address == NONE
        else ScoreTable.read(learner, state.cells, rows["model_address"]),
        expert_symbols=expert_symbols,
        expert_names=driver.symbols.experts.values_by_symbol,
        is_expected=state.arrays["member_cells"]["missed_count"][member_indexes] < MAX_MISSED_ROUNDS,
        is_muted=is_muted,
    )


def _select_batch(driver: Driver, series_indexes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the positions in `series_indexes` of a bounded number of series that are like the first."""
    table = driver.state.arrays["series"]
    groups = driver.state.arrays["streams"]["group"][table["stream"][series_indexes]]
    expert_counts = table["expert_count"][series_indexes]
    level_counts = table["level_count"][series_indexes]
    columns = (groups, expert_counts, level_counts, table["model_address"][series_indexes] == NONE)
    positions = np.flatnonzero(np.logical_and.reduce([column == column[0] for column in columns]))
    model_size = driver.groups.learners[groups[0]].get_model_size(int(expert_counts[0]), int(level_counts[0]))
    return positions[: max(1, _CELLS_PER_BATCH // model_size)]


def _describe_series(driver: Driver, series: Series) -> SeriesInfo:
    members = driver.reader.get_members(series)
    return SeriesInfo(
        horizon=driver.reader.get_label(series.horizon),
        experts=driver.reader.name_experts(members["symbol"]),
        expected_experts=driver.reader.name_experts(members["symbol"][_is_expected(members)]),
        levels=driver.reader.get_levels(series).tolist(),
        pending_count=series.rounds.length,
        open_count=series.open_rounds.length,
        has_model=series.model_address != NONE,
    )


def _list_boundaries(driver: Driver, stream: Stream) -> list[Label]:
    policy = driver.groups.policies[stream.group]
    if policy.round_order == "none" or stream.settled.length - stream.settled.stale_count < policy.remember:
        return []
    descending_keys = sorted(driver.reader.get_settled_keys(stream.settled).tolist(), reverse=True)
    lowest_keys = {get_key_kind(key): key for key in descending_keys if key >= LOCAL_TIME}
    if stream.has_unordered_integers:
        lowest_keys.pop(INTEGER, None)
    return list(map(format_key, lowest_keys.values()))


def _is_expected(members: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(members["missed_count"] < MAX_MISSED_ROUNDS)
