"""The default rule. It has no units and no tuning parameters.

    blend = sum of weight * prediction + offset

admission.py excludes outlying predictions, and acceptance.py rejects outlying outcomes. weights.py finds the
weights, offset.py the offset, and anchor.py the rounds that take none. guard.py bounds the regret.
"""

import math

from blendcast.learning.jit import Floats, compiled
from blendcast.learning.losses import (
    CEILING,
    LOG,
    PERCENTAGE,
    PINBALL,
    SQUARE,
    clamp,
    compute_gradient,
    saturate,
)
from blendcast.learning.rule import EPSILON, Blend, RoundContext, RoundLosses, Rule, keep_initial_state
from blendcast.learning.rules.auto import acceptance, admission, anchor, cells, guard, offset, weights
lazy from blendcast.learning.spec import Learning

SETTINGS = ("prior",)

MIN_SCALED_ERROR = 0.15  # where a loss with a kink is fitted as a reweighted square
ERROR_SCALE_RATE = 0.05


@compiled
def compute_blend(context: RoundContext) -> Blend:
    """Return the value and the offset of the round `context`, and write its weights and saved context."""
    shared = context.shared
    saved = context.saved
    minimum, lower, upper, maximum = admission.choose_admitted_range(context)
    median = clamp(lower / 2 + upper / 2, lower, upper)
    saved[cells.MEDIAN_CANDIDATE] = median
    saved[cells.ISSUE_UPDATE_COUNT] = shared[cells.UPDATE_COUNT]
    saved[cells.ISSUE_TOLERANCE] = shared[cells.TOLERANCE]

    admitted = admission.select_admitted(context)
    for expert in context.awake[len(admitted.awake) :]:
        context.weights[expert] = 0.0
    weighted_mean = clamp(weights.compute_weights(admitted, lower, upper), minimum, maximum)
    saved[cells.WEIGHTED_MEAN] = weighted_mean

    spread = admission.compute_spread(admitted)
    max_offset = anchor.get_max_offset(shared, median, spread)
    correction = offset.predict_error(context, weighted_mean) + offset.compute_stretch(context, spread)
    if shared[cells.ACCEPTED_COUNT]:
        minimum = min(minimum, shared[cells.MIN_OUTCOME])
        maximum = max(maximum, shared[cells.MAX_OUTCOME])
    value = clamp(weighted_mean + clamp(correction, -max_offset, max_offset), minimum, maximum)
    value, applied_offset = guard.apply_guard(context, value, value - weighted_mean)
    return value, applied_offset


@compiled
def update_state(context: RoundContext, losses: RoundLosses) -> bool:
    """Learn from the `losses` of the round `context`. Return True if its outcome is rejected instead."""
    shared = context.shared
    saved = context.saved
    outcome = losses.outcome
    median = saved[cells.MEDIAN_CANDIDATE]
    admitted = admission.select_admitted(context)
    for expert in context.awake[len(admitted.awake) :]:
        context.state[cells.EXCLUDED_COUNT, expert] += 1
    if not abs(median) + saved[cells.RADIUS] + abs(outcome) < CEILING:  # also true if the context is NaN
        shared[cells.REJECTED_COUNT] += 1
        return True

    error = abs(outcome - median)
    spread = admission.compute_spread(admitted)
    acceptance.discard_refuted_first_round(context, error, spread)
    outlier_distance = acceptance.find_outlier_distance(context, outcome)
    outlier_error = acceptance.find_best_outlier_error(context, outcome, outlier_distance)
    is_confirmed = admission.ERROR_RATIO * outlier_error < error
    if not (is_confirmed or acceptance.is_within_limit(context, outcome, error, spread)):
        acceptance.record_rejection(context, outcome)
        return True

    # A median that an outlier has refuted says nothing about the magnitude of the stream.
    acceptance.record_acceptance(shared, losses, 0.0 if is_confirmed else abs(median) + spread)
    blend = losses.blend if math.isnan(saved[cells.UNGUARDED_VALUE]) else saved[cells.UNGUARDED_VALUE]
    shared[cells.LAST_OFFSET] = saturate(blend - saved[cells.WEIGHTED_MEAN])
    guard.update_guard(context, losses, blend)
    if outlier_error < math.inf:
        admission.update_trust(context, outcome, outlier_distance)
    if not is_confirmed and anchor.update_anchor(admitted, error, spread):
        return False
    rate = max(ERROR_SCALE_RATE, 1 / (shared[cells.UPDATE_COUNT] + 1))
    best_error = min(abs(outcome - blend), error, outlier_error)
    shared[cells.ERROR_SCALE] = cells.apply_decay(shared[cells.ERROR_SCALE], 1 - rate) + rate * best_error
    # No expert is admitted if all that were have been retired since the blend.
    if not is_confirmed and len(admitted.awake):
        shared[cells.MAX_ERROR] = max(cells.apply_decay(shared[cells.MAX_ERROR], cells.LONG_DECAY), error)
        if max(shared[cells.MAX_ERROR], spread) >= EPSILON:
            _update_weights_and_offset(admitted, losses, blend, spread)
    return False


@compiled
def _update_weights_and_offset(
    admitted: RoundContext, losses: RoundLosses, blend: float, spread: float
) -> None:
    shared = admitted.shared
    outcome = losses.outcome
    weighted_mean = admitted.saved[cells.WEIGHTED_MEAN]
    scale = offset.compute_scale(admitted, spread)
    # Rounds that were blended before one another's outcomes have correlated errors, so they count for less.
    overlap = 1 + max(shared[cells.UPDATE_COUNT] - admitted.saved[cells.ISSUE_UPDATE_COUNT], 0.0)
    shared[cells.LAST_OUTCOME] = outcome
    shared[cells.UPDATE_COUNT] += 1
    shared[cells.SLOW_COUNT] = cells.SLOW_DECAY * shared[cells.SLOW_COUNT] + 1
    shared[cells.FAST_COUNT] = cells.FAST_DECAY * shared[cells.FAST_COUNT] + 1
    shared[cells.LONG_COUNT] = cells.LONG_DECAY * shared[cells.LONG_COUNT] + 1

    gradient = _compute_scaled_gradient(admitted, weighted_mean, outcome, scale)
    weights.update_experts(admitted, losses, gradient, scale)
    weights.update_candidates(admitted, gradient, scale, overlap)

    gradient = _compute_scaled_gradient(admitted, blend, outcome, scale)
    error = clamp((outcome - blend) / scale, -1e3, 1e3)
    sample_weight = 1.0
    if admitted.loss != SQUARE and admitted.loss != LOG:
        sample_weight = (abs(gradient) if gradient else 1.0) / max(abs(error), MIN_SCALED_ERROR)
    target = saturate((outcome - weighted_mean) / scale)
    offset.update_regression(admitted, target, overlap * error * error, sample_weight, scale)
    offset.update_bias(shared, outcome - weighted_mean)
    if admitted.loss == PINBALL:
        offset.update_stretch(admitted, gradient)


@compiled
def _compute_scaled_gradient(context: RoundContext, value: float, outcome: float, scale: float) -> float:
    """Return the loss's derivative at `value`, up to a constant factor and free of units."""
    if context.loss == SQUARE or context.loss == LOG:
        return saturate((value - outcome) / scale)
    gradient = compute_gradient(context.loss, context.level, value, outcome)
    return clamp(gradient * abs(value), -10.0, 10.0) if context.loss == PERCENTAGE else gradient


@compiled
def seed_state(shared: Floats, sibling_shared: Floats) -> None:
    """Let the untrained `shared` cells judge their first values by the magnitude in `sibling_shared`."""
    shared[cells.MAGNITUDE] = max(shared[cells.MAGNITUDE], sibling_shared[cells.MAGNITUDE])


AUTO = Rule(
    "auto",
    compute_blend,
    keep_initial_state,
    update_state,
    seed_state=seed_state,
    shared_cell_count=cells.SHARED_CELL_COUNT,
    row_count=cells.ROW_COUNT,
    pooled_row_count=cells.POOLED_ROW_COUNT,
    context_cell_count=cells.CONTEXT_CELL_COUNT,
    compute_bound=guard.compute_bound,
)


def select_rule(learning: Learning) -> Rule:
    return AUTO
