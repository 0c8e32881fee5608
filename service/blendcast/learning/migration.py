"""Converts stored blocks: from format version 1, and between two values of the `intervals` setting."""

import math

import numpy as np

from blendcast.learning import layout
from blendcast.learning.jit import Floats
from blendcast.learning.learner import Learner
from blendcast.learning.losses import CEILING, LOSS_CODES, PINBALL, compute_loss
from blendcast.learning.rules.auto import AUTO, cells, guard

# The cells of `auto` in version 1 are the leading ones of today, apart from the conversions below.
VERSION_1_AUTO_LAYOUT = (32, 4, 0, 11, 0)
VERSION_1_ADMISSION_FACTOR = 20  # version 1 admitted predictions within this many saved radii
NEGLIGIBLE_SHARE = 1e-9


def get_version_1_layout(learner: Learner) -> layout.BlockLayout:
    """Return the layout that the blocks of `learner` had in format version 1."""
    fields = VERSION_1_AUTO_LAYOUT if learner.rule is AUTO else (*learner.block_layout[:-1], 0)
    return np.array([fields], dtype=layout.BLOCK_LAYOUT)[0]


def migrate_model(learner: Learner, version_1_block: Floats) -> Floats:
    """Return the model `version_1_block` in the layout of `learner`, with non-finite state repaired."""
    expert_count = int(version_1_block[layout.EXPERT_COUNT])
    level_count = int(version_1_block[layout.LEVEL_COUNT])
    source_cells, source_rows = _split_model(get_version_1_layout(learner), version_1_block)
    model = np.zeros(learner.get_model_size(expert_count, level_count))
    model[: layout.MODEL_HEADER_SIZE] = version_1_block[: layout.MODEL_HEADER_SIZE]
    level_cells, level_rows = _split_model(learner.layout, model)
    level_cells[:, : source_cells.shape[1]] = source_cells
    level_rows[:, : source_rows.shape[1]] = source_rows
    for scores, rows in zip(level_cells, level_rows, strict=True):
        _repair_level(learner, scores, rows)
        if learner.rule is AUTO:
            _migrate_auto_level(learner, scores, rows)
    return model


def _split_model(block_layout: layout.BlockLayout, model: Floats) -> tuple[Floats, Floats]:
    """Return views of `model`: scores and shared cells [level, cell], and rows [level, row, expert]."""
    expert_count = int(model[layout.EXPERT_COUNT])
    level_count = int(model[layout.LEVEL_COUNT])
    level_size = layout.get_model_level_size(block_layout, expert_count)
    levels = model[layout.MODEL_HEADER_SIZE :][: level_count * level_size].reshape(level_count, level_size)
    rows_start = layout.SCORE_CELL_COUNT + block_layout["shared_cell_count"]
    row_count = (
        layout.STATISTICS_ROW_COUNT + block_layout["row_count"] + block_layout["is_pairwise"] * expert_count
    )
    return levels[:, :rows_start], levels[:, rows_start:].reshape(level_count, row_count, expert_count)


def _repair_level(learner: Learner, scores: Floats, rows: Floats) -> None:
    """Replace the non-finite cells of one level, and those that are meaningless without them, by zeros."""
    shared = scores[layout.SCORE_CELL_COUNT :]
    state = rows[layout.STATISTICS_ROW_COUNT :]
    if np.isfinite(scores).all() and np.isfinite(rows).all():
        return
    if learner.rule is not AUTO and not (np.isfinite(shared).all() and np.isfinite(state).all()):
        shared[:] = 0
        state[:] = 0
        rows[layout.LAST_ROUND] = 0  # every expert is initialized again at its next round
    if not np.isfinite(scores[: layout.SCORE_CELL_COUNT]).all():
        scores[layout.BLEND_LOSS : layout.MEDIAN_LOSS + 1] = 0
        rows[layout.REGRET] = 0
    scores[layout.IS_BOUND_INVALID] = 1
    scores[~np.isfinite(scores)] = 0
    rows[~np.isfinite(rows)] = 0


def _migrate_auto_level(learner: Learner, scores: Floats, rows: Floats) -> None:
    shared = scores[layout.SCORE_CELL_COUNT :]
    state = rows[layout.STATISTICS_ROW_COUNT :]
    shared[cells.TOLERANCE] = 0  # an absolute limit in version 1
    shared[cells.ACCEPTED_COUNT] = shared[cells.UPDATE_COUNT]
    shared[cells.ERROR_SCALE] = min(shared[cells.RECENT_ERROR], shared[cells.MAX_ERROR])
    shared[cells.MAGNITUDE] = max(abs(shared[cells.MIN_OUTCOME]), abs(shared[cells.MAX_OUTCOME]))
    level = scores[layout.LEVEL]
    loss = PINBALL if level else LOSS_CODES[learner.learning.loss]
    outcome = shared[cells.LAST_OUTCOME] or 1.0
    large_loss = compute_loss(
        loss, level or learner.learning.quantile, outcome + shared[cells.MAX_ERROR], outcome
    )
    # The totals continue, unless an outcome that is now rejected has made further losses invisible in them.
    if large_loss >= NEGLIGIBLE_SHARE * scores[layout.BLEND_LOSS]:
        totals = scores[layout.BLEND_LOSS : layout.MEDIAN_LOSS + 1]
        shared[cells.ACCEPTED_BLEND_LOSS : cells.ACCEPTED_MEDIAN_LOSS + 1] = totals
        # The regret of version 1 was not bounded, so it is added to the bound as well.
        state[cells.COVERED_REGRET] = rows[layout.REGRET]
        state[cells.COVERED_REGRET_SQUARES] = (rows[layout.REGRET].clip(0, CEILING) / guard.ALLOWANCE) ** 2


def migrate_round(learner: Learner, version_1_block: Floats, expert_count: int, level_count: int) -> Floats:
    """Return the round `version_1_block`, of `expert_count` and `level_count`, in the layout of `learner`."""
    source = version_1_block[:-1].reshape(level_count, -1)
    block = np.full(learner.get_round_size(expert_count, level_count), math.nan)
    level_size = layout.get_round_level_size(learner.layout, expert_count)
    levels = block[: level_count * level_size].reshape(level_count, level_size)
    levels[:, : source.shape[1]] = source
    block[-1] = version_1_block[-1]
    if learner.rule is AUTO:
        saved = levels[:, expert_count + 1 :].T
        saved[cells.RADIUS] = VERSION_1_ADMISSION_FACTOR * saved[cells.RADIUS].clip(max=CEILING)
        saved[cells.CENTER] = saved[cells.MEDIAN_CANDIDATE]
        saved[cells.CONSENSUS] = saved[cells.MEDIAN_CANDIDATE]
        saved[cells.ISSUE_TOLERANCE] = 0
        levels[np.isnan(saved[cells.WEIGHTED_MEAN]), expert_count] = math.nan  # such a level is not learned
    return block


def convert_model_intervals(source: Learner, target: Learner, model: Floats) -> Floats:
    """Return the `model` of `source` for `target`, which differs only in its intervals."""
    level_count = int(model[layout.LEVEL_COUNT])
    cells_start = len(model) - layout.get_interval_state_size(len(source.coverages), level_count)
    interval_cells = np.zeros(layout.get_interval_state_size(len(target.coverages), level_count))
    _copy_interval_cells(source, target, model[cells_start:], interval_cells, layout.INTERVAL_HEADER_SIZE)
    return np.concatenate((model[:cells_start], interval_cells))


def convert_round_intervals(source: Learner, target: Learner, block: Floats, level_count: int) -> Floats:
    """Return the round `block` of `source`, with `level_count` levels, for `target`, as for a model."""
    cells_start = len(block) - 1 - layout.get_interval_context_size(len(source.coverages), level_count)
    interval_cells = np.full(layout.get_interval_context_size(len(target.coverages), level_count), math.nan)
    header_size = layout.INTERVAL_CONTEXT_HEADER_SIZE
    _copy_interval_cells(source, target, block[cells_start:-1], interval_cells, header_size)
    return np.concatenate((block[:cells_start], interval_cells, block[-1:]))


def _copy_interval_cells(
    source: Learner, target: Learner, source_cells: Floats, target_cells: Floats, header_size: int
) -> None:
    """Copy the header, and the cells of each coverage that both learners have."""
    if not (len(source_cells) and len(target_cells)):
        return
    target_cells[:header_size] = source_cells[:header_size]
    source_rows = source_cells[header_size:].reshape(len(source.coverages), -1)
    target_rows = target_cells[header_size:].reshape(len(target.coverages), -1)
    for coverage, target_row in zip(target.coverages, target_rows, strict=True):
        if coverage in source.coverages:
            target_row[:] = source_rows[source.coverages.index(coverage)]
