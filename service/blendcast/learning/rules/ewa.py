"""Exponentially weighted average.

With `eta`, each round multiplies a weight by exp(-eta * loss / loss_bound), and a sleeper is charged the
blend's loss. After n rounds, regret is at most loss_bound * (ln N / eta + eta * n / 8).

Without, it is AdaHedge (de Rooij, van Erven, Grünwald and Koolen 2014): eta = ln N / gap, where gap
sums each round's mixability gap. Regret is at most 2 * gap.

Both theorems speak of the blend that the latest weights would give. With late outcomes the published
blend used older ones, so both bounds add what that was measured to cost. With a prior, ln N in a bound
becomes -ln of the expert's share of it.
"""

import math

from blendcast.learning.jit import Floats, compiled
from blendcast.learning.layout import PRIOR
from blendcast.learning.rule import (
    Blend,
    Hyperparameters,
    RoundContext,
    RoundLosses,
    Rule,
    compute_initial_score,
    compute_relative_weight,
    compute_softmax_mean,
    count_initialized,
    is_initialized,
)
lazy from blendcast.learning.spec import Learning

SETTINGS = ("eta", "gradient", "half_life", "prior")

SCORE = 0
DELAY_COST, EXPERTS, ROUNDS, GAP = range(4)


@compiled
def get_fixed_temperature(context: RoundContext) -> float:
    return context.parameters.loss_bound / context.parameters.eta


@compiled
def get_tuned_temperature(context: RoundContext) -> float:
    return float(context.shared[GAP] / math.log(max(context.shared[EXPERTS], 2.0)))


@compiled
def compute_mean_regret(context: RoundContext, losses: RoundLosses, temperature: float) -> float:
    """Compute weights for all experts, sleeping ones included, and return the weighted mean regret."""
    max_score, total, mean = -math.inf, 0.0, 0.0
    scores = context.state[SCORE]
    for expert in range(len(scores)):
        if is_initialized(context, expert):
            max_score = max(max_score, scores[expert])
    for expert in range(len(scores)):
        scores[expert] = (
            (scores[expert] - max_score) * context.parameters.discount
            if is_initialized(context, expert)
            else 0.0
        )
        prior = context.statistics[PRIOR, expert] * is_initialized(context, expert)
        context.weights[expert] = prior * compute_relative_weight(scores[expert], temperature)
        total += context.weights[expert]
    for expert in range(len(scores)):
        context.weights[expert] /= total
        mean += context.weights[expert] * losses.regrets[expert]
    context.shared[DELAY_COST] = max(0.0, context.shared[DELAY_COST] + mean)
    context.shared[EXPERTS] = count_initialized(context)
    return mean


@compiled
def compute_fixed_blend(context: RoundContext) -> Blend:
    return compute_softmax_mean(context, context.state[SCORE], get_fixed_temperature(context))


@compiled
def initialize_fixed_expert(context: RoundContext, expert: int) -> None:
    context.state[SCORE, expert] = compute_initial_score(
        context, context.state[SCORE], get_fixed_temperature(context)
    )


@compiled
def update_fixed_state(context: RoundContext, losses: RoundLosses) -> None:
    compute_mean_regret(context, losses, get_fixed_temperature(context))
    context.shared[ROUNDS] += 1
    for expert in range(len(context.predictions)):
        if context.parameters.gradient:
            context.state[SCORE, expert] += losses.regrets[expert]
        else:
            asleep = math.isnan(context.predictions[expert])
            context.state[SCORE, expert] -= losses.blend_loss if asleep else losses.expert_losses[expert]


def compute_fixed_bound(
    parameters: Hyperparameters, shared: Floats, expert_state: Floats, share: float
) -> float:
    undelayed_bound = -math.log(share) / parameters.eta + parameters.eta * shared[ROUNDS] / 8
    return float(parameters.loss_bound * undelayed_bound + shared[DELAY_COST])


@compiled
def compute_tuned_blend(context: RoundContext) -> Blend:
    return compute_softmax_mean(context, context.state[SCORE], get_tuned_temperature(context))


@compiled
def initialize_tuned_expert(context: RoundContext, expert: int) -> None:
    context.state[SCORE, expert] = compute_initial_score(
        context, context.state[SCORE], get_tuned_temperature(context)
    )


@compiled
def update_tuned_state(context: RoundContext, losses: RoundLosses) -> None:
    context.shared[GAP] *= context.parameters.discount
    temperature = get_tuned_temperature(context)
    mean = compute_mean_regret(context, losses, temperature)
    scores = context.state[SCORE]
    max_score, before, after = -math.inf, 0.0, 0.0
    for expert in range(len(scores)):
        if is_initialized(context, expert):
            before += context.statistics[PRIOR, expert] * compute_relative_weight(scores[expert], temperature)
            scores[expert] += losses.regrets[expert]
            max_score = max(max_score, scores[expert])
    for expert in range(len(scores)):
        if is_initialized(context, expert):
            after += context.statistics[PRIOR, expert] * compute_relative_weight(
                scores[expert] - max_score, temperature
            )
    context.shared[GAP] += max(0.0, max_score + temperature * math.log(after / before) - mean)


def compute_tuned_bound(
    parameters: Hyperparameters, shared: Floats, expert_state: Floats, share: float
) -> float:
    return float((1 - math.log(share) / math.log(max(shared[EXPERTS], 2))) * shared[GAP] + shared[DELAY_COST])


FIXED = Rule(
    "ewa",
    compute_fixed_blend,
    initialize_fixed_expert,
    update_fixed_state,
    shared_cell_count=3,
    row_count=1,
    compute_bound=compute_fixed_bound,
)
ADAHEDGE = Rule(
    "adahedge",
    compute_tuned_blend,
    initialize_tuned_expert,
    update_tuned_state,
    shared_cell_count=4,
    row_count=1,
    compute_bound=compute_tuned_bound,
)


def select_rule(learning: Learning) -> Rule:
    return ADAHEDGE if learning.eta is None else FIXED
