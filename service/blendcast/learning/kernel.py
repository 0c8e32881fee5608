"""The compiled loop that executes a batch of blend and learn steps, for any models under one rule."""

import math
import sys
from collections.abc import Callable
from functools import cache

from blendcast.learning import intervals, layout
from blendcast.learning.jit import Floats, Indices, Ints, compile_entry_point, compiled
from blendcast.learning.losses import PINBALL
from blendcast.learning.rule import (
    EPSILON,
    Blend,
    Hyperparameters,
    RoundContext,
    RoundLosses,
    Rule,
    compute_losses,
    is_initialized,
    sort_prefix,
)

type Kernel = Callable[[Floats, Ints, Floats, Floats, Indices], None]

PREDICTIONS, WEIGHTS, LOSSES, REGRETS, POOLED = range(5)  # rows of the scratch array
PARAMETER_COUNT = len(Hyperparameters._fields)  # in the settings array, before the intervals' coverages
MAX_FLOAT = sys.float_info.max


@cache
def get_kernel(rule: Rule, has_intervals: bool) -> Kernel:
    """Return the kernel of `rule`, which computes prediction intervals if `has_intervals`.

    It is compiled, or loaded from the disk cache, on its first call.
    """
    compute_blend = rule.compute_blend
    initialize_expert = rule.initialize_expert
    update_state = rule.update_state
    seed_state = rule.seed_state
    # Numba compiles these closure variables as constants.
    shared_cell_count = rule.shared_cell_count
    rows_start = layout.SCORE_CELL_COUNT + shared_cell_count
    fixed_row_count = rule.row_count
    context_cell_count = rule.context_cell_count
    is_pairwise = rule.is_pairwise
    pooled_row_count = rule.pooled_row_count

    def execute_steps(cells: Floats, steps: Ints, settings: Floats, scratch: Floats, awake: Indices) -> None:
        parameters = _unpack_parameters(settings)
        coverages = settings[PARAMETER_COUNT:]
        for step in range(len(steps)):
            is_blend = steps[step, 0] == layout.BLEND
            model = cells[steps[step, 1] :]
            round_block = cells[steps[step, 2] :]
            round_expert_count = steps[step, 3]
            result = cells[steps[step, 4] :]
            expert_count = int(model[layout.EXPERT_COUNT])
            level_count = int(model[layout.LEVEL_COUNT])
            row_count = layout.STATISTICS_ROW_COUNT + fixed_row_count + is_pairwise * expert_count
            model_level_size = rows_start + row_count * expert_count
            round_level_size = round_expert_count + 1 + context_cell_count
            result_level_size = layout.RESULT_HEADER_SIZE + round_expert_count
            model_levels = model[layout.MODEL_HEADER_SIZE :][: level_count * model_level_size]
            if steps[step, 0] == layout.SEED:
                if layout.is_untrained(model):
                    sibling = cells[steps[step, 2] :]
                    last_level = _find_last_level(sibling, rows_start, fixed_row_count, is_pairwise)
                    for start in range(layout.SCORE_CELL_COUNT, len(model_levels), model_level_size):
                        seed_state(model_levels[start:], sibling[last_level + layout.SCORE_CELL_COUNT :])
                continue
            interval_state = model[layout.MODEL_HEADER_SIZE + len(model_levels) :]
            interval_context_size = layout.get_interval_context_size(len(coverages), level_count)
            interval_context = round_block[level_count * round_level_size :][:interval_context_size]
            is_pooling = pooled_row_count > 0 and level_count > 1
            pooled = scratch[POOLED:].reshape(-1)[: pooled_row_count * expert_count * is_pooling]
            for cell in range(len(pooled)):
                pooled[cell] = 0.0
            median_index = _find_median_level(model_levels, level_count)
            median_offset = math.nan
            learned_level_count = 0
            for position in range(median_index, median_index + level_count):
                level_index = position if position < level_count else position - level_count
                model_level = model_levels[level_index * model_level_size :][:model_level_size]
                round_level = round_block[level_index * round_level_size :][:round_level_size]
                context = _create_context(
                    parameters,
                    model_level,
                    shared_cell_count,
                    row_count,
                    expert_count,
                    round_level,
                    round_expert_count,
                    scratch,
                    awake,
                    pooled,
                    median_offset,
                )
                if is_blend:
                    blend = (math.nan, 0.0)
                    if len(context.awake):
                        blend = compute_blend(context)
                        if model_level[layout.LEVEL] == 0.5:
                            median_offset = blend[1]
                    round_level[round_expert_count] = blend[0]
                    _write_result(
                        context, blend, result[level_index * result_level_size :][:result_level_size]
                    )
                    if has_intervals and level_count == 1:
                        is_point = model_level[layout.LEVEL] == 0
                        intervals.compute_intervals(
                            context,
                            blend[0] if is_point else math.nan,
                            coverages,
                            interval_state,
                            interval_context,
                            result[result_level_size:],
                        )
                elif len(context.awake) and not math.isnan(round_level[round_expert_count]):
                    for expert in range(expert_count):
                        if _needs_initialization(context, expert):
                            initialize_expert(context, expert)
                    losses = compute_losses(
                        context,
                        round_level[round_expert_count],
                        round_block[level_count * round_level_size + interval_context_size],
                        scratch[LOSSES][:expert_count],
                        scratch[REGRETS][:expert_count],
                    )
                    _update_scores(context, losses, model_level)
                    is_rejected = bool(update_state(context, losses))
                    if has_intervals and model_level[layout.LEVEL] == 0:
                        intervals.update_intervals(
                            losses.blend,
                            losses.outcome,
                            is_rejected,
                            coverages,
                            interval_state,
                            interval_context,
                        )
                    learned_level_count += 1
                elif level_count > 1:
                    _count_unpredicted_round(context)
            if level_count > 1 and is_blend:
                _sort_quantiles(
                    result, round_block, level_count, round_expert_count, round_level_size, scratch[WEIGHTS]
                )
            elif is_pooling and learned_level_count:
                state_start = rows_start + layout.STATISTICS_ROW_COUNT * expert_count
                for start in range(state_start, len(model_levels), model_level_size):
                    for cell in range(len(pooled)):
                        model_levels[start + cell] += pooled[cell] / learned_level_count

    # One cache file for each rule, so that processes that compile different rules do not share an index.
    execute_steps.__qualname__ = f"execute_{rule.name}_steps" + "_with_intervals" * has_intervals
    return compile_entry_point(execute_steps)


@compiled
def _unpack_parameters(settings: Floats) -> Hyperparameters:
    return Hyperparameters(
        loss=settings[0],
        quantile=settings[1],
        gradient=settings[2],
        eta=settings[3],
        loss_bound=settings[4],
        discount=settings[5],
        alpha=settings[6],
        penalty=settings[7],
        fixed_roster=settings[8],
    )


@compiled
def _create_context(
    parameters: Hyperparameters,
    model_level: Floats,
    shared_cell_count: int,
    row_count: int,
    expert_count: int,
    round_level: Floats,
    round_expert_count: int,
    scratch: Floats,
    awake: Indices,
    pooled: Floats,
    median_offset: float,
) -> RoundContext:
    predictions = scratch[PREDICTIONS][:expert_count]
    awake_count = 0
    for expert in range(expert_count):
        predictions[expert] = round_level[expert] if expert < round_expert_count else math.nan
        if not math.isnan(predictions[expert]):
            awake[awake_count] = expert
            awake_count += 1
    rows_start = layout.SCORE_CELL_COUNT + shared_cell_count
    rows = model_level[rows_start:].reshape((row_count, expert_count))
    state = rows[layout.STATISTICS_ROW_COUNT :]
    level = model_level[layout.LEVEL]
    return RoundContext(
        parameters=parameters,
        loss=PINBALL if level else int(parameters.loss),
        level=level if level else parameters.quantile,
        shared=model_level[layout.SCORE_CELL_COUNT : rows_start],
        state=state,
        statistics=rows[: layout.STATISTICS_ROW_COUNT],
        saved=round_level[round_expert_count + 1 :],
        predictions=predictions,
        awake=awake[:awake_count],
        weights=scratch[WEIGHTS][:expert_count],
        pooled=pooled.reshape((len(pooled) // expert_count, expert_count)) if len(pooled) else state,
        median_offset=median_offset,
    )


@compiled
def _find_median_level(model_levels: Floats, level_count: int) -> int:
    """Return the index of level 0.5, or 0 if the model has no such level."""
    for level_index in range(1, level_count):
        if model_levels[level_index * (len(model_levels) // level_count) + layout.LEVEL] == 0.5:
            return level_index
    return 0


@compiled
def _find_last_level(model: Floats, rows_start: int, fixed_row_count: int, is_pairwise: bool) -> int:
    """Return the index in `model` of its last level block, which has the largest values."""
    expert_count = int(model[layout.EXPERT_COUNT])
    row_count = layout.STATISTICS_ROW_COUNT + fixed_row_count + is_pairwise * expert_count
    level_size = rows_start + row_count * expert_count
    return layout.MODEL_HEADER_SIZE + (int(model[layout.LEVEL_COUNT]) - 1) * level_size


@compiled
def _count_unpredicted_round(context: RoundContext) -> None:
    """Age `LAST_ROUND` at a level that no expert predicted, where `ROUND_COUNT` does not advance."""
    last_rounds = context.statistics[layout.LAST_ROUND]
    for expert in range(len(last_rounds)):
        if is_initialized(context, expert):
            last_rounds[expert] = EPSILON if last_rounds[expert] == 1 else last_rounds[expert] - 1  # never 0


@compiled
def _write_result(context: RoundContext, blend: Blend, result: Floats) -> None:
    result[layout.VALUE], result[layout.OFFSET] = blend
    result[layout.AWAKE_COUNT] = len(context.awake)
    for cell in range(layout.RESULT_HEADER_SIZE, len(result)):
        result[cell] = math.nan
    for expert in context.awake:
        result[layout.RESULT_HEADER_SIZE + expert] = context.weights[expert]


@compiled
def _sort_quantiles(
    result: Floats,
    round_block: Floats,
    level_count: int,
    expert_count: int,
    round_level_size: int,
    scratch: Floats,
) -> None:
    """Sort the quantiles, which never raises their total pinball loss, and add each change to the offset."""
    result_level_size = layout.RESULT_HEADER_SIZE + expert_count
    count = 0
    for level_index in range(level_count):
        result_level = result[level_index * result_level_size :]
        if result_level[layout.AWAKE_COUNT]:
            scratch[count] = result_level[layout.VALUE]
            count += 1
    sort_prefix(scratch, count)
    count = 0
    for level_index in range(level_count):
        result_level = result[level_index * result_level_size :]
        if result_level[layout.AWAKE_COUNT]:
            offset = result_level[layout.OFFSET] + (scratch[count] - result_level[layout.VALUE])
            result_level[layout.OFFSET] = min(max(offset, -MAX_FLOAT), MAX_FLOAT)
            result_level[layout.VALUE] = scratch[count]
            round_block[level_index * round_level_size + expert_count] = scratch[count]
            count += 1


@compiled
def _needs_initialization(context: RoundContext, expert: int) -> bool:
    return not is_initialized(context, expert) and (
        context.parameters.fixed_roster > 0 or not math.isnan(context.predictions[expert])
    )


@compiled
def _update_scores(context: RoundContext, losses: RoundLosses, scores: Floats) -> None:
    """Update the scores that every rule has, and mark new experts as initialized."""
    statistics = context.statistics
    for expert in range(len(context.predictions)):
        if _needs_initialization(context, expert):
            statistics[layout.LAST_ROUND, expert] = scores[layout.ROUND_COUNT] + 1
            if scores[layout.ROUND_COUNT]:
                scores[layout.IS_BOUND_INVALID] = 1.0
    scores[layout.ROUND_COUNT] += 1
    max_loss = losses.blend_loss
    for expert in context.awake:
        statistics[layout.LAST_ROUND, expert] = scores[layout.ROUND_COUNT] + 1
        statistics[layout.AWAKE_ROUNDS, expert] += 1
        statistics[layout.REGRET, expert] += losses.blend_loss - losses.expert_losses[expert]
        max_loss = max(max_loss, losses.expert_losses[expert])
    scores[layout.BLEND_LOSS] += losses.blend_loss
    scores[layout.MEAN_LOSS] += losses.mean_loss
    scores[layout.MEDIAN_LOSS] += losses.median_loss
    scores[layout.OUTCOMES_BELOW] += losses.outcome < losses.blend
    scores[layout.OUTCOMES_TIED] += losses.outcome == losses.blend
    if max_loss > context.parameters.loss_bound:
        scores[layout.OVER_BOUND] += 1
        scores[layout.IS_BOUND_INVALID] = 1.0
