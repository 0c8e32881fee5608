"""Fixed share (Herbster and Warmuth 1998): exponential weights with a lower bound on every weight.

    u ~ weight * exp(eta * regret / loss_bound),  weight = (1 - alpha) * u + alpha / N

Against the best sequence of experts with m switches, regret grows as the square root of m * n * ln N, given
a suitable eta and an alpha near m / n. Without `eta`, the rate is AdaHedge's (see ewa.py) over about the
last 1 / alpha rounds.
"""

import math

from blendcast.learning.jit import compiled
from blendcast.learning.layout import PRIOR
from blendcast.learning.losses import saturate
from blendcast.learning.rule import (
    EPSILON,
    Blend,
    RoundContext,
    RoundLosses,
    Rule,
    compute_initial_score,
    compute_softmax_mean,
    count_initialized,
    is_initialized,
)
lazy from blendcast.learning.spec import Learning

SETTINGS = ("alpha", "eta", "gradient", "prior")
DEFAULT_ALPHA = 0.01

LOG_WEIGHT = 0  # without the prior
GAP = 0


@compiled
def compute_blend(context: RoundContext) -> Blend:
    return compute_softmax_mean(context, context.state[LOG_WEIGHT], 1.0)


@compiled
def initialize_expert(context: RoundContext, expert: int) -> None:
    context.state[LOG_WEIGHT, expert] = compute_initial_score(context, context.state[LOG_WEIGHT], 1.0)


@compiled
def normalize_weights(context: RoundContext) -> float:
    """Scale the weights of initialized experts to sum to 1, and return the log of their previous sum."""
    logs, max_score, total = context.state[LOG_WEIGHT], -math.inf, 0.0
    for expert in range(len(logs)):
        if is_initialized(context, expert):
            max_score = max(max_score, logs[expert])
    for expert in range(len(logs)):
        context.weights[expert] = (
            context.statistics[PRIOR, expert] * math.exp(logs[expert] - max_score)
            if is_initialized(context, expert)
            else 0
        )
        total += context.weights[expert]
    shift = max_score + math.log(total)
    for expert in range(len(logs)):
        context.weights[expert] /= total
        logs[expert] -= shift * is_initialized(context, expert)
    return shift


@compiled
def update_state(context: RoundContext, losses: RoundLosses) -> None:
    logs, count = context.state[LOG_WEIGHT], count_initialized(context)
    alpha = DEFAULT_ALPHA if math.isnan(context.parameters.alpha) else context.parameters.alpha
    normalize_weights(context)
    mean, max_regret = 0.0, 0.0
    for expert in context.awake:
        mean += context.weights[expert] * losses.regrets[expert]
        max_regret = max(max_regret, abs(losses.regrets[expert]))
    temperature = context.parameters.loss_bound / context.parameters.eta
    if math.isnan(temperature):
        temperature = max(context.shared[GAP] / math.log(max(count, 2)), max_regret, EPSILON)
    for expert in context.awake:
        logs[expert] += saturate(losses.regrets[expert] / temperature)
    context.shared[GAP] = (1 - alpha) * context.shared[GAP] + max(
        0.0, saturate(temperature * normalize_weights(context)) - mean
    )
    for expert in range(len(logs)):
        if alpha and is_initialized(context, expert):
            weight = (1 - alpha) * context.weights[expert] + alpha / count
            logs[expert] = math.log(max(weight, EPSILON) / context.statistics[PRIOR, expert])


FIXED_SHARE = Rule(
    "fixed_share", compute_blend, initialize_expert, update_state, shared_cell_count=1, row_count=1
)


def select_rule(learning: Learning) -> Rule:
    return FIXED_SHARE
