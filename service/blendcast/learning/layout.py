"""The layout of blocks in the pooled float64 array. Saved state holds these blocks byte for byte.

A *model block* is the learned state of one series: a header, then one level block for each quantile
level (a single one for point predictions). Each expert is one column of every row.

    model:        EXPERT_COUNT LEVEL_COUNT | level block | level block ... | interval cells
    level block:  scores | the rule's shared cells | statistics rows | the rule's rows

A *round block* is one round. NaN marks a sleeping expert. It may be narrower than its model: experts
past its expert count are sleeping.

    round:        level block | level block ... | interval cells | outcome
    level block:  predictions | published value | saved context

A *result block* is the output of a blend step, level by level. NaN is the weight of a sleeping expert,
and the value of a level at which no expert is awake.

    result:       level block | level block ... | PERCENT LOW HIGH of each interval
    level block:  VALUE OFFSET AWAKE_COUNT | weights

Interval cells exist only in blocks of one level, and only if the group has `intervals`.
The functions here take a `layout`, which is a record of dtype `BLOCK_LAYOUT`. None allocates.
"""

from typing import Any

import numpy as np

from blendcast.learning.jit import Floats, Ints, compiled

BLOCK_LAYOUT = np.dtype(
    [
        ("shared_cell_count", np.int64),  # the rule's cells in a model level block
        ("row_count", np.int64),  # the rule's rows in a model level block
        ("is_pairwise", np.int64),  # 1 if the rule has one more row for each expert
        ("context_cell_count", np.int64),  # saved context in a round level block
        ("interval_count", np.int64),
    ]
)
type BlockLayout = Any  # a record of dtype BLOCK_LAYOUT

EXPERT_COUNT, LEVEL_COUNT, MODEL_HEADER_SIZE = range(3)

(
    LEVEL,  # the quantile level, or 0 for point predictions
    ROUND_COUNT,  # learned rounds
    BLEND_LOSS,
    MEAN_LOSS,
    MEDIAN_LOSS,
    OUTCOMES_BELOW,  # outcomes below the blend
    OUTCOMES_TIED,
    OVER_BOUND,  # rounds with a loss above loss_bound
    IS_BOUND_INVALID,  # 1 once an assumption of the rule's theorem has failed
    SCORE_CELL_COUNT,
) = range(10)

(
    LAST_ROUND,  # 1 + the last learned round in which the expert was awake; 0 if it is uninitialized
    AWAKE_ROUNDS,  # learned rounds in which it was awake
    REGRET,
    PRIOR,
    STATISTICS_ROW_COUNT,
) = range(5)

VALUE, OFFSET, AWAKE_COUNT, RESULT_HEADER_SIZE = range(4)
PERCENT, LOW, HIGH, RESULT_INTERVAL_SIZE = range(4)  # the limits are NaN while an interval is absent

# intervals.py names these cells.
INTERVAL_HEADER_SIZE = 7  # in a model block
INTERVAL_STATE_SIZE = 3  # in a model block, for each interval
INTERVAL_CONTEXT_HEADER_SIZE = 4  # in a round block

# A step is five integers: action, model address, round address, the round's expert count, result address.
# A SEED step has the model address of another horizon of the stream in place of the round address.
BLEND, LEARN, SEED = range(3)
STEP_SIZE = 5


@compiled
def get_interval_state_size(interval_count: int, level_count: int) -> int:
    """Return the number of interval cells in a model block with `level_count` levels."""
    has_cells = interval_count > 0 and level_count == 1
    return INTERVAL_HEADER_SIZE + INTERVAL_STATE_SIZE * interval_count if has_cells else 0


@compiled
def get_interval_context_size(interval_count: int, level_count: int) -> int:
    """Return the number of interval cells in a round block with `level_count` levels."""
    has_cells = interval_count > 0 and level_count == 1
    return INTERVAL_CONTEXT_HEADER_SIZE + 2 * interval_count if has_cells else 0


@compiled
def get_model_level_size(layout: BlockLayout, expert_count: int) -> int:
    """Return the cell count of one level block in a model of `expert_count` experts."""
    row_count = STATISTICS_ROW_COUNT + layout["row_count"] + layout["is_pairwise"] * expert_count
    return int(SCORE_CELL_COUNT + layout["shared_cell_count"] + row_count * expert_count)


@compiled
def get_model_size(layout: BlockLayout, expert_count: int, level_count: int) -> int:
    """Return the cell count of a model block with `expert_count` experts and `level_count` levels."""
    interval_size = get_interval_state_size(int(layout["interval_count"]), level_count)
    return MODEL_HEADER_SIZE + level_count * get_model_level_size(layout, expert_count) + interval_size


@compiled
def get_round_level_size(layout: BlockLayout, expert_count: int) -> int:
    """Return the cell count of one level block in a round of `expert_count` experts."""
    return int(expert_count + 1 + layout["context_cell_count"])


@compiled
def get_round_size(layout: BlockLayout, expert_count: int, level_count: int) -> int:
    """Return the cell count of a round block with `expert_count` experts and `level_count` levels."""
    interval_size = get_interval_context_size(int(layout["interval_count"]), level_count)
    return level_count * get_round_level_size(layout, expert_count) + interval_size + 1


@compiled
def get_result_size(layout: BlockLayout, expert_count: int, level_count: int) -> int:
    """Return the cell count of a result block with `expert_count` experts and `level_count` levels."""
    interval_size = RESULT_INTERVAL_SIZE * int(layout["interval_count"]) if level_count == 1 else 0
    return level_count * (RESULT_HEADER_SIZE + expert_count) + interval_size


@compiled
def is_untrained(model: Floats) -> bool:
    """Return whether the first level of `model` has learned no round. Only then does a SEED step apply."""
    return bool(model[MODEL_HEADER_SIZE + ROUND_COUNT] == 0)


@compiled
def initialize_model(layout: BlockLayout, model: Floats, levels: Floats, priors: Floats) -> None:
    """Overwrite `model` with an untrained model of these `levels`, with one expert for each of `priors`."""
    expert_count = len(priors)
    for cell in range(get_model_size(layout, expert_count, len(levels))):
        model[cell] = 0.0
    model[EXPERT_COUNT] = expert_count
    model[LEVEL_COUNT] = len(levels)
    for level_index in range(len(levels)):
        start = MODEL_HEADER_SIZE + level_index * get_model_level_size(layout, expert_count)
        model[start + LEVEL] = levels[level_index]
        prior_row = start + SCORE_CELL_COUNT + layout["shared_cell_count"] + PRIOR * expert_count
        for expert in range(expert_count):
            model[prior_row + expert] = priors[expert]


@compiled
def copy_model(
    layout: BlockLayout, source: Floats, target: Floats, expert_map: Ints, level_map: Ints
) -> None:
    """Copy the learned state of the model `source` into the initialized model `target`.

    `expert_map` and `level_map` give the target index for each source index, or -1 to drop it.
    """
    source_count = int(source[EXPERT_COUNT])
    target_count = int(target[EXPERT_COUNT])
    source_level_size = get_model_level_size(layout, source_count)
    target_level_size = get_model_level_size(layout, target_count)
    rows_start = SCORE_CELL_COUNT + layout["shared_cell_count"]
    row_count = STATISTICS_ROW_COUNT + layout["row_count"]
    for level_index in range(int(source[LEVEL_COUNT])):
        if level_map[level_index] < 0:
            continue
        source_level = source[MODEL_HEADER_SIZE + level_index * source_level_size :]
        target_level = target[MODEL_HEADER_SIZE + level_map[level_index] * target_level_size :]
        for cell in range(rows_start):
            target_level[cell] = source_level[cell]
        for row in range(row_count + layout["is_pairwise"] * source_count):
            if row >= row_count and expert_map[row - row_count] < 0:
                continue
            target_row = row if row < row_count else row_count + expert_map[row - row_count]
            _copy_row(
                source_level[rows_start + row * source_count :][:source_count],
                target_level[rows_start + target_row * target_count :],
                expert_map,
            )
    if target[LEVEL_COUNT] == 1:
        for cell in range(get_interval_state_size(layout["interval_count"], int(source[LEVEL_COUNT]))):
            target[MODEL_HEADER_SIZE + target_level_size + cell] = source[
                MODEL_HEADER_SIZE + source_level_size + cell
            ]
    for expert in range(source_count):
        if expert_map[expert] < 0:
            for level_index in range(int(target[LEVEL_COUNT])):
                target[MODEL_HEADER_SIZE + level_index * target_level_size + IS_BOUND_INVALID] = 1.0


@compiled
def copy_round(
    layout: BlockLayout,
    source: Floats,
    source_expert_count: int,
    target: Floats,
    target_expert_count: int,
    target_level_count: int,
    expert_map: Ints,
    level_map: Ints,
) -> None:
    """Copy the predictions, published values and saved context of the round `source` into `target`.

    `target` must be exactly one block, all NaN. The outcome is not copied. `expert_map` and `level_map`
    give the target index for each source index, or -1 to drop it. `level_map` has exactly one entry for
    each source level.
    """
    source_level_size = get_round_level_size(layout, source_expert_count)
    target_level_size = get_round_level_size(layout, target_expert_count)
    cell_count = source_level_size - source_expert_count
    if target_level_count == 1:
        cell_count += get_interval_context_size(layout["interval_count"], len(level_map))
    for level_index in range(len(level_map)):
        if level_map[level_index] < 0:
            continue
        source_level = source[level_index * source_level_size :]
        target_level = target[level_map[level_index] * target_level_size :]
        _copy_row(source_level[:source_expert_count], target_level, expert_map)
        for cell in range(cell_count):
            target_level[target_expert_count + cell] = source_level[source_expert_count + cell]


@compiled
def _copy_row(source: Floats, target: Floats, expert_map: Ints) -> None:
    for expert in range(len(source)):
        if expert_map[expert] >= 0:
            target[expert_map[expert]] = source[expert]
