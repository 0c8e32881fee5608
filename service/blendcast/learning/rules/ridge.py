"""Online ridge regression of the outcome on the predictions (Azoury and Warmuth 2001).

    weights = (penalty * I + sum of x x')^-1 (penalty * prior + sum of y x)

Weights may be negative and need not sum to 1. Under square loss with bounded data, regret against the
best linear mix grows as N ln n. Other losses are fitted by reweighting each round's square. A sleeper
counts as having predicted the mean of the awake. State grows as N^2 and work as N^3.
"""

import math

from blendcast.learning.jit import compiled
from blendcast.learning.layout import PRIOR
from blendcast.learning.losses import SQUARE, compute_gradient, saturate
from blendcast.learning.rule import (
    EPSILON,
    Blend,
    RoundContext,
    RoundLosses,
    Rule,
    compute_linear_blend,
    compute_mean,
    count_initialized,
    is_initialized,
)
lazy from blendcast.learning.spec import Learning

SETTINGS = ("half_life", "penalty", "prior")
PENALTY_ROUNDS = 10  # without `penalty`, it is this many times the blend's mean loss
MAX_INPUT = 1e70  # values are read as at most this, so that their products stay finite
PRECISION = 1e-12  # a penalty below this share of an expert's sum of squares would be lost to rounding

WEIGHT, MOMENT, GRAM = range(3)
TOTAL, ROUNDS, LOSS, ERROR = range(4)


@compiled
def compute_blend(context: RoundContext) -> Blend:
    return compute_linear_blend(context, context.state[WEIGHT], context.shared[TOTAL])


@compiled
def initialize_expert(context: RoundContext, new_expert: int) -> None:
    """Initialize the sums of `new_expert` to the means of the others, as if it had been sleeping."""
    gram, moments = context.state[GRAM:], context.state[MOMENT]
    count, overall = max(count_initialized(context), 1), 0.0
    moments[new_expert] = 0.0
    for expert in range(len(moments)):
        if is_initialized(context, expert):
            mean = 0.0
            for other in range(len(moments)):
                mean += gram[expert, other] * is_initialized(context, other) / count
            gram[expert, new_expert] = gram[new_expert, expert] = mean
            moments[new_expert] += moments[expert] / count
            overall += mean / count
    for expert in range(len(moments)):
        if not is_initialized(context, expert):
            gram[expert, new_expert] = gram[new_expert, expert] = overall


@compiled
def compute_sample_weight(context: RoundContext, losses: RoundLosses) -> float:
    """The factor on the round's squared error that gives it the slope of the real loss."""
    if context.loss == SQUARE:
        return 1.0
    error = max(abs(losses.blend - losses.outcome), context.shared[ERROR] / context.shared[ROUNDS] / 4)
    slope = compute_gradient(context.loss, context.level, losses.blend, losses.outcome)
    return min(abs(slope) / (2 * error), MAX_INPUT) if error else 0.0


@compiled
def update_state(context: RoundContext, losses: RoundLosses) -> None:
    shared, discount = context.shared, context.parameters.discount
    shared[ROUNDS] = discount * shared[ROUNDS] + 1
    shared[LOSS] = discount * shared[LOSS] + losses.blend_loss
    shared[ERROR] = discount * shared[ERROR] + saturate(abs(losses.blend - losses.outcome))
    gram, moments, inputs = context.state[GRAM:], context.state[MOMENT], context.weights
    mean, factor = compute_mean(context), compute_sample_weight(context, losses)
    for expert in range(len(inputs)):
        prediction = mean if math.isnan(context.predictions[expert]) else context.predictions[expert]
        inputs[expert] = min(max(prediction, -MAX_INPUT), MAX_INPUT) * is_initialized(context, expert)
    outcome = min(max(losses.outcome, -MAX_INPUT), MAX_INPUT)
    for expert in range(len(inputs)):
        moments[expert] = discount * moments[expert] + factor * outcome * inputs[expert]
        for other in range(len(inputs)):
            gram[expert, other] = discount * gram[expert, other] + factor * (inputs[expert] * inputs[other])
    penalty = context.parameters.penalty
    solve_weights(context, PENALTY_ROUNDS * shared[LOSS] / shared[ROUNDS] if math.isnan(penalty) else penalty)


@compiled
def solve_weights(context: RoundContext, penalty: float) -> None:
    """Solve for the step from the prior by Cholesky. Uses the Gram matrix's lower half as scratch."""
    gram, steps, pivots = context.state[GRAM:], context.state[WEIGHT], context.weights
    priors, expert_count, prior_sum = context.statistics[PRIOR], len(steps), 0.0
    for expert in range(expert_count):
        prior_sum += priors[expert] * is_initialized(context, expert)
    for row in range(expert_count):
        steps[row] = 0.0
        if not is_initialized(context, row):
            continue
        min_pivot = max(penalty, PRECISION * gram[row, row], EPSILON)
        step, pivot = context.state[MOMENT, row], gram[row, row] + min_pivot
        for column in range(expert_count):
            step -= gram[row, column] * (priors[column] * is_initialized(context, column) / prior_sum)
        for column in range(row):
            entry = 0.0
            if is_initialized(context, column):
                entry = gram[row, column]
                for inner in range(column):
                    entry -= gram[row, inner] * gram[column, inner]
                entry /= pivots[column]
            gram[row, column] = entry
            pivot -= entry * entry
            step -= entry * steps[column]
        pivots[row] = math.sqrt(max(pivot, min_pivot))
        steps[row] = step / pivots[row]
    context.shared[TOTAL] = 0.0
    for row in range(expert_count - 1, -1, -1):
        if is_initialized(context, row):
            step = steps[row] / pivots[row]
            for column in range(row):
                steps[column] -= gram[row, column] * step
                gram[row, column] = gram[column, row]
            steps[row] = priors[row] / prior_sum + (step if abs(step) < MAX_INPUT else 0.0)
            context.shared[TOTAL] += steps[row]


RIDGE = Rule(
    "ridge",
    compute_blend,
    initialize_expert,
    update_state,
    shared_cell_count=4,
    row_count=2,
    is_pairwise=True,
)


def select_rule(learning: Learning) -> Rule:
    return RIDGE
