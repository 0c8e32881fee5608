"""Online gradient descent (Zinkevich 2003), in the form that R's opera gives it.

    weights -= d / (B * t^alpha),  then projected on the simplex

d is the loss's gradient in the weights, B its largest norm so far, and t counts rounds. With alpha = 1/2,
regret against the best fixed mix grows as B times the square root of t. A sleeper counts as having
predicted the mean of the awake.
"""

import math

from blendcast.learning.jit import compiled
from blendcast.learning.layout import PRIOR
from blendcast.learning.losses import compute_gradient, compute_loss, saturate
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
    sort_prefix,
)
lazy from blendcast.learning.spec import Learning

SETTINGS = ("alpha", "gradient", "half_life", "prior", "simplex")
DEFAULT_ALPHA = 0.5

WEIGHT = 0
TOTAL, ROUNDS, MAX_GRADIENT_NORM, NEW_EXPERT_WEIGHT = range(4)


@compiled
def compute_blend(context: RoundContext) -> Blend:
    return compute_linear_blend(context, context.state[WEIGHT], context.shared[TOTAL])


@compiled
def initialize_expert(context: RoundContext, expert: int) -> None:
    count = count_initialized(context)
    context.state[WEIGHT, expert] = 1 / count if count else context.statistics[PRIOR, expert]
    context.shared[NEW_EXPERT_WEIGHT] += context.state[WEIGHT, expert]


@compiled
def apply_gradient_step(context: RoundContext, losses: RoundLosses) -> None:
    weights, direction = context.state[WEIGHT], context.weights
    slope, mean = (
        compute_gradient(context.loss, context.level, losses.blend, losses.outcome),
        compute_mean(context),
    )
    norm = 0.0
    for expert in range(len(weights)):
        prediction = mean if math.isnan(context.predictions[expert]) else context.predictions[expert]
        if not is_initialized(context, expert):
            direction[expert] = 0.0
        elif context.parameters.gradient:
            direction[expert] = saturate(slope * saturate(prediction))
        else:
            direction[expert] = compute_loss(context.loss, context.level, prediction, losses.outcome)
        norm += direction[expert] ** 2
    shared, discount = context.shared, context.parameters.discount
    if shared[NEW_EXPERT_WEIGHT]:
        # Renormalize, so that the weights sum to 1 with those of the new experts.
        shrink = 1 / (shared[NEW_EXPERT_WEIGHT] + (shared[ROUNDS] > 0))
        for expert in range(len(weights)):
            weights[expert] *= shrink
        shared[NEW_EXPERT_WEIGHT] = 0.0
    shared[ROUNDS] = discount * shared[ROUNDS] + 1
    shared[MAX_GRADIENT_NORM] = max(discount * shared[MAX_GRADIENT_NORM], math.sqrt(norm), math.sqrt(EPSILON))
    alpha = DEFAULT_ALPHA if math.isnan(context.parameters.alpha) else context.parameters.alpha
    step = shared[ROUNDS] ** -alpha / shared[MAX_GRADIENT_NORM]
    shared[TOTAL] = 0.0
    for expert in range(len(weights)):
        weights[expert] -= step * direction[expert]
        shared[TOTAL] += weights[expert]


@compiled
def apply_projected_step(context: RoundContext, losses: RoundLosses) -> None:
    apply_gradient_step(context, losses)
    weights, sorted_values, count = context.state[WEIGHT], context.weights, 0
    for expert in range(len(weights)):
        if is_initialized(context, expert):
            sorted_values[count] = weights[expert]
            count += 1
    sort_prefix(sorted_values, count)
    total, threshold = 0.0, -math.inf
    for support_size in range(1, count + 1):
        total += sorted_values[count - support_size]
        threshold = max(threshold, (total - 1) / support_size)
    for expert in range(len(weights)):
        weights[expert] = max(weights[expert] - threshold, 0.0) * is_initialized(context, expert)
    context.shared[TOTAL] = 1.0


ON_SIMPLEX = Rule(
    "ogd", compute_blend, initialize_expert, apply_projected_step, shared_cell_count=4, row_count=1
)
FREE = Rule(
    "free_ogd", compute_blend, initialize_expert, apply_gradient_step, shared_cell_count=4, row_count=1
)


def select_rule(learning: Learning) -> Rule:
    return FREE if learning.simplex is False else ON_SIMPLEX
