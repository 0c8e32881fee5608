"""Moves streams to new settings. Timing and limits apply at once; what was learned is never reinterpreted."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import batched

import numpy as np

from blendcast.engine.batch import begin_batch
from blendcast.engine.driver import Driver
from blendcast.engine.limits import MAX_EXPERTS
from blendcast.engine.machine.access import discard_block, store_block
from blendcast.engine.machine.records import NONE, EventType, Phase, Round, Series, Stream
from blendcast.engine.policy import Policy
from blendcast.errors import BlendcastError
from blendcast.learning import layout
from blendcast.learning.jit import Floats
from blendcast.learning.learner import Learner
from blendcast.learning.migration import convert_model_intervals, convert_round_intervals

_STREAMS_PER_BATCH = 256
_MAX_TAG = 2**31 - 1


class LearningChangedError(BlendcastError):
    """New settings would discard what a stream has learned, and `relearn` was not given."""


def regroup_streams(driver: Driver, policies: Sequence[Policy], *, relearn: bool) -> Iterator[None]:
    """Put `policies` in force, and yield after each bounded step. After an error `driver` is unusable."""
    driver.groups.activate(policies, driver.symbols.experts)
    stream_symbols = driver.symbols.streams
    for names in batched(
        sorted(name for name in stream_symbols if name is not None), _STREAMS_PER_BATCH, strict=False
    ):
        commands = []
        for name in names:
            group_index = driver.groups.find_group(name)
            driver.state.stream_names[stream_symbols[name]].key = group_index
            stream = driver.reader.get_stream(stream_symbols[name])
            if stream.exists:
                yield from _convert_blocks(driver, name, stream, group_index, relearn=relearn)
                commands.append((stream.index, group_index, _bound_growth(driver, name, stream, group_index)))
        rows = begin_batch(driver.state, len(commands))
        rows["type"] = EventType.APPLY_SETTINGS
        rows["stream"], rows["key"], rows["tag"] = np.array(commands, np.int64).reshape(-1, 3).T
        while not driver.run_slice():
            yield
        yield


def _bound_growth(driver: Driver, name: str, stream: Stream, group_index: int) -> int:
    """Return an upper bound on the cells that the experts listed in the new group add to `stream`."""
    listed = driver.groups.policies[group_index].experts
    cell_count = 0
    for series in driver.reader.list_series(stream) if listed else ():
        expert_count = len({*driver.reader.get_expert_names(series), *(listed or ())})
        if expert_count > MAX_EXPERTS:
            raise BlendcastError(
                f"`experts` would take stream {name!r} past {MAX_EXPERTS} experts; retire some"
            )
        if expert_count > series.expert_count:
            cell_count += driver.groups.learners[group_index].get_model_size(
                expert_count, series.level_count + 1
            )
    return min(cell_count, _MAX_TAG)


def _convert_blocks(
    driver: Driver, name: str, stream: Stream, group_index: int, *, relearn: bool
) -> Iterator[None]:
    """Give the blocks of `stream` the new layout. New learning settings reset its models."""
    old_policy = driver.groups.policies[stream.group]
    new_policy = driver.groups.policies[group_index]
    changes = old_policy.learning_changes(new_policy)
    if not changes and old_policy.intervals == new_policy.intervals:
        return
    all_series = driver.reader.list_series(stream)
    if changes and not relearn and any(series.model_address != NONE for series in all_series):
        description = ", ".join(
            f"{key} from {getattr(old_policy, key)!r} to {getattr(new_policy, key)!r}" for key in changes
        )
        raise LearningChangedError(
            f"the new settings change {description} for stream {name!r}, whose weights were learned under "
            "the old ones; put them back, or pass --relearn to reinitialize such streams"
        )
    old_learner = driver.groups.learners[stream.group]
    new_learner = driver.groups.learners[group_index]
    for series in all_series:
        names = tuple(driver.reader.get_expert_names(series))
        if series.model_address != NONE:
            old_model = driver.reader.get_model(series, old_learner).copy()
            if changes:
                model = _create_model(new_learner, names, tuple(driver.reader.get_levels(series).tolist()))
            else:
                model = convert_model_intervals(old_learner, new_learner, old_model)
            address = _replace_block(driver, series.model_address, len(old_model), model)
            driver.state.series[series.index].model_address = address
        for round_index in driver.reader.list_rows("round_links", series.rounds).tolist():
            round_ = driver.reader.get_round(round_index)
            old_block = driver.reader.get_round_block(round_, old_learner).copy()
            if changes:
                block = _reblend_round(driver, series, round_, old_block, old_learner, new_learner)
            else:
                block = convert_round_intervals(old_learner, new_learner, old_block, round_.level_count)
            address = _replace_block(driver, round_.block_address, len(old_block), block)
            driver.state.rounds[round_index].block_address = address
            driver.state.rounds[round_index].is_saved = False
            yield


def _reblend_round(
    driver: Driver,
    series: Series,
    round_: Round,
    old_block: Floats,
    old_learner: Learner,
    new_learner: Learner,
) -> Floats:
    """Return `old_block` with the context that an untrained `new_learner` saves. Published values stay."""
    expert_count = round_.expert_count
    level_count = round_.level_count
    levels, reporters, old_cells = np.split(old_block, [level_count, level_count + expert_count])

    def get_level_rows(cells: Floats, learner: Learner) -> Floats:
        level_size = layout.get_round_level_size(learner.layout, expert_count)
        return cells[: level_count * level_size].reshape(level_count, level_size)

    old_rows = get_level_rows(old_cells, old_learner)
    cells = np.full(new_learner.get_round_size(expert_count, level_count), math.nan)
    get_level_rows(cells, new_learner)[:, :expert_count] = old_rows[:, :expert_count]
    if round_.phase != Phase.OPEN and (reporters > 0).any():
        members = driver.reader.get_members(series)
        names_by_serial = dict(
            zip(members["serial"].tolist(), driver.reader.get_expert_names(series), strict=True)
        )
        names = tuple(names_by_serial.get(abs(serial), "") for serial in reporters.tolist())
        model = _create_model(new_learner, names, tuple(levels.tolist()))
        result = np.empty(layout.get_result_size(new_learner.layout, expert_count, level_count))
        workspace = np.concatenate((cells, model, result))
        new_learner.run(
            workspace, np.array([[layout.BLEND, len(cells), 0, expert_count, len(cells) + len(model)]])
        )
        cells = workspace[: len(cells)]
        get_level_rows(cells, new_learner)[:, expert_count] = old_rows[:, expert_count]
    return np.concatenate((levels, reporters, cells))


@lru_cache(maxsize=4)
def _create_model(learner: Learner, expert_names: tuple[str, ...], levels: tuple[float, ...]) -> Floats:
    return learner.create_model(expert_names, levels)


def _replace_block(driver: Driver, old_address: int, old_size: int, cells: Floats) -> int:
    discard_block(driver.state, old_address, old_size)
    driver.reserve_cells(2 * len(cells))
    return store_block(driver.state, cells)
