"""Decides which outcomes are learned from.

An outcome is rejected if the median's error is far above its recent errors and no expert predicted it. A
run of rejections raises the limit, so that a real change is accepted after some rounds.
"""

import math

from blendcast.learning.jit import Floats, compiled
from blendcast.learning.losses import LOG
from blendcast.learning.rule import RoundContext, RoundLosses
from blendcast.learning.rules.auto import cells
from blendcast.learning.rules.auto.admission import OUTLIER_FACTOR, get_outlier_distance, is_admitted

MAX_ERROR_FACTOR = 3
FIRST_OUTCOME_FACTOR = 50  # in magnitudes of the predictions
FIRST_OUTLIER_FACTOR = 100  # in errors of the first round's best prediction
FIRST_ROUND_RATIO = 10
WARM_UP_ROUNDS = 5  # until then a few small errors may be chance, so the limit includes the spread
TOLERANCE_GROWTH = 1.2
REPEAT_TOLERANCE_GROWTH = 1.02  # an exact repeat is more often a placeholder or a stuck sensor
MAX_GROWTH_SINCE_ISSUE = 3  # a block of outcomes that arrive together is weak evidence of a change
MAX_RETAINED_TOLERANCE = 3.0


@compiled
def discard_refuted_first_round(context: RoundContext, error: float, spread: float) -> None:
    """Forget the only accepted round if its error is far above this round's `error` and `spread`."""
    shared = context.shared
    if shared[cells.ACCEPTED_COUNT] == 1 and shared[cells.MAX_ERROR] > FIRST_ROUND_RATIO * max(error, spread):
        for cell in range(cells.REJECTED_COUNT):
            shared[cell] = 0.0
        for row in range(cells.EXCLUDED_COUNT):
            for expert in range(len(context.predictions)):
                context.state[row, expert] = 0.0
        shared[cells.REJECTED_COUNT] += 1


@compiled
def find_outlier_distance(context: RoundContext, outcome: float) -> float:
    """Return the outlier distance for learning. In the first round, it is estimated from `outcome`."""
    if context.shared[cells.ACCEPTED_COUNT]:
        return get_outlier_distance(context.shared)
    min_error = math.inf
    for expert in context.awake:
        min_error = min(min_error, abs(context.predictions[expert] - outcome))
    return FIRST_OUTLIER_FACTOR * min_error


@compiled
def find_best_outlier_error(context: RoundContext, outcome: float, outlier_distance: float) -> float:
    """Return the smallest error on `outcome` of an outlier or an excluded prediction, or infinity."""
    min_error = math.inf
    for expert in context.awake:
        prediction = context.predictions[expert]
        is_outlier = abs(prediction - context.saved[cells.CONSENSUS]) > outlier_distance
        if is_outlier or not is_admitted(context.saved, prediction):
            min_error = min(min_error, abs(prediction - outcome))
    return min_error


@compiled
def is_within_limit(context: RoundContext, outcome: float, error: float, spread: float) -> bool:
    """Return whether `outcome` is acceptable, given the median's `error` and the predictions' `spread`."""
    shared = context.shared
    accepted_count = shared[cells.ACCEPTED_COUNT]
    is_constant = accepted_count > 1 and shared[cells.MIN_OUTCOME] == shared[cells.MAX_OUTCOME]
    is_binary = shared[cells.MIN_OUTCOME] == 0 and shared[cells.MAX_OUTCOME] == 1 and 0 <= outcome <= 1
    if context.loss == LOG or is_constant or is_binary:  # a rare event is not a fault
        return True
    limit = max(OUTLIER_FACTOR * shared[cells.ERROR_SCALE], MAX_ERROR_FACTOR * shared[cells.MAX_ERROR])
    if accepted_count == 0:
        magnitude = abs(context.saved[cells.MEDIAN_CANDIDATE]) + spread
        limit = FIRST_OUTCOME_FACTOR * max(magnitude, shared[cells.MAGNITUDE])
    elif accepted_count < WARM_UP_ROUNDS:
        limit = max(limit, OUTLIER_FACTOR * spread)
    return bool(limit == 0 or error <= (1 + shared[cells.TOLERANCE]) * limit)


@compiled
def record_rejection(context: RoundContext, outcome: float) -> None:
    """Count the rejected `outcome`, and raise the limit if the previous outcome was rejected too."""
    shared = context.shared
    if shared[cells.IS_REJECTING]:
        growth = REPEAT_TOLERANCE_GROWTH if outcome == shared[cells.LAST_REJECTED] else TOLERANCE_GROWTH
        max_factor = MAX_GROWTH_SINCE_ISSUE * (1 + context.saved[cells.ISSUE_TOLERANCE])
        factor = min(growth * (1 + shared[cells.TOLERANCE]), max_factor, 1e300)
        shared[cells.TOLERANCE] = max(shared[cells.TOLERANCE], factor - 1)
    shared[cells.IS_REJECTING] = 1.0
    shared[cells.LAST_REJECTED] = outcome
    shared[cells.REJECTED_COUNT] += 1


@compiled
def record_acceptance(shared: Floats, losses: RoundLosses, prediction_magnitude: float) -> None:
    """Add an accepted round, with its `losses` and `prediction_magnitude`, to the `shared` cells."""
    outcome = losses.outcome
    is_first = shared[cells.ACCEPTED_COUNT] == 0
    shared[cells.MIN_OUTCOME] = outcome if is_first else min(shared[cells.MIN_OUTCOME], outcome)
    shared[cells.MAX_OUTCOME] = outcome if is_first else max(shared[cells.MAX_OUTCOME], outcome)
    shared[cells.MAGNITUDE] = max(shared[cells.MAGNITUDE], abs(outcome), prediction_magnitude)
    # Some tolerance is retained, so that short runs of moderate errors are accepted if they keep recurring.
    factor = cells.SLOW_DECAY * (1 + shared[cells.TOLERANCE])
    shared[cells.TOLERANCE] = min(max(factor - 1, 0.0), MAX_RETAINED_TOLERANCE)
    shared[cells.IS_REJECTING] = 0.0
    shared[cells.ACCEPTED_COUNT] += 1
    shared[cells.ACCEPTED_BLEND_LOSS] += losses.blend_loss
    shared[cells.ACCEPTED_MEAN_LOSS] += losses.mean_loss
    shared[cells.ACCEPTED_MEDIAN_LOSS] += losses.median_loss
