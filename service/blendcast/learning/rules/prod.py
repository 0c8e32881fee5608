"""Prod (Cesa-Bianchi, Mansour and Stoltz 2007).

With `eta`, each round multiplies a weight by 1 - eta * l, where l = min(loss / loss_bound, 1), and a
sleeper is charged the weighted mean l of the awake. Regret against an expert is at most
loss_bound * (ln N / eta + eta * sum of its l^2), plus the measured cost of late outcomes (see ewa.py).

Without, it is Adapt-ML-Prod (Gaillard, Stoltz and van Erven 2014) with the largest regret seen in place
of a known range, which frees it of units. No theorem covers that change, so it exports no bound.
"""

import math

from blendcast.learning.jit import Floats, compiled
from blendcast.learning.rule import (
    EPSILON,
    Blend,
    Hyperparameters,
    RoundContext,
    RoundLosses,
    Rule,
    average_initialized,
    compute_initial_score,
    compute_softmax_mean,
    count_initialized,
    is_initialized,
)
lazy from blendcast.learning.spec import Learning

SETTINGS = ("eta", "gradient", "half_life", "prior")

LOG_WEIGHT, SQUARES, RATE = range(3)
DELAY_COST = RANGE = 0


@compiled
def compute_blend(context: RoundContext) -> Blend:
    return compute_softmax_mean(context, context.state[LOG_WEIGHT], 1.0)


@compiled
def initialize_fixed_expert(context: RoundContext, expert: int) -> None:
    context.state[LOG_WEIGHT, expert] = compute_initial_score(context, context.state[LOG_WEIGHT], 1.0)


@compiled
def compute_scaled_loss(context: RoundContext, losses: RoundLosses, expert: int) -> float:
    loss = -losses.regrets[expert] if context.parameters.gradient else losses.expert_losses[expert]
    return float(min(max(loss / context.parameters.loss_bound, -1.0), 1.0))


@compiled
def update_fixed_state(context: RoundContext, losses: RoundLosses) -> None:
    compute_blend(context)
    mean = 0.0
    for expert in context.awake:
        mean += context.weights[expert] * compute_scaled_loss(context, losses, expert)
    for expert in range(len(context.predictions)):
        if is_initialized(context, expert):
            loss = (
                mean
                if math.isnan(context.predictions[expert])
                else compute_scaled_loss(context, losses, expert)
            )
            context.state[LOG_WEIGHT, expert] *= context.parameters.discount
            context.state[LOG_WEIGHT, expert] += math.log1p(-context.parameters.eta * loss)
            context.state[SQUARES, expert] += loss * loss
    excess = losses.blend_loss - context.parameters.loss_bound * mean
    context.shared[DELAY_COST] = max(0.0, context.shared[DELAY_COST] + excess)


def compute_fixed_bound(
    parameters: Hyperparameters, shared: Floats, expert_state: Floats, share: float
) -> float:
    undelayed_bound = -math.log(share) / parameters.eta + parameters.eta * expert_state[SQUARES]
    return float(parameters.loss_bound * undelayed_bound + shared[DELAY_COST])


@compiled
def initialize_tuned_expert(context: RoundContext, expert: int) -> None:
    initialize_fixed_expert(context, expert)
    context.state[SQUARES, expert] = average_initialized(context, context.state[SQUARES])
    context.state[RATE, expert] = average_initialized(context, context.state[RATE])
    if context.state[RATE, expert] == 0 and context.shared[RANGE]:  # alone replace_awake strangers
        context.state[RATE, expert] = 0.5 / context.shared[RANGE]
        context.state[LOG_WEIGHT, expert] = math.log(context.state[RATE, expert])


@compiled
def update_tuned_state(context: RoundContext, losses: RoundLosses) -> None:
    discount = context.parameters.discount
    context.shared[RANGE] *= discount
    for expert in context.awake:
        context.shared[RANGE] = max(context.shared[RANGE], abs(losses.regrets[expert]))
    max_regret = context.shared[RANGE]
    if max_regret * max_regret < EPSILON:
        context.shared[RANGE] = 0.0
        return
    complexity = math.log(max(count_initialized(context), 2))
    for expert in range(len(context.predictions)):
        if is_initialized(context, expert):
            regret, previous_rate = losses.regrets[expert], context.state[RATE, expert]
            context.state[SQUARES, expert] = discount**2 * context.state[SQUARES, expert] + regret * regret
            rate = min(
                0.5 / max_regret,
                math.sqrt(complexity / (max_regret * max_regret + context.state[SQUARES, expert])),
            )
            gain = (
                (context.state[LOG_WEIGHT, expert] - math.log(previous_rate)) * rate / previous_rate
                if previous_rate
                else 0.0
            )
            context.state[LOG_WEIGHT, expert] = discount * gain + math.log1p(rate * regret) + math.log(rate)
            context.state[RATE, expert] = rate


FIXED = Rule(
    "prod",
    compute_blend,
    initialize_fixed_expert,
    update_fixed_state,
    shared_cell_count=1,
    row_count=2,
    compute_bound=compute_fixed_bound,
)
ADAPT_ML_PROD = Rule(
    "adapt_ml_prod",
    compute_blend,
    initialize_tuned_expert,
    update_tuned_state,
    shared_cell_count=1,
    row_count=3,
)


def select_rule(learning: Learning) -> Rule:
    if learning.eta is None:
        return ADAPT_ML_PROD
    if learning.loss_bound is None:
        raise ValueError("prod with a fixed eta needs loss_bound, the largest loss that you expect")
    if learning.eta > 0.5:
        raise ValueError(f"prod needs an eta of at most 0.5, not {learning.eta}")
    return FIXED
