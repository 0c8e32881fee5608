"""ML-Poly (Gaillard, Stoltz and van Erven 2014), in the form that R's opera gives it.

    weight ~ max(R, 0) / (V + B)

R sums an expert's regrets, V their squares, and B is the largest squared regret of any expert. If no R is
positive, the weights are equal. Regret grows as the square root of V, and of the number of experts.
"""

from blendcast.learning.jit import compiled
from blendcast.learning.losses import saturate
from blendcast.learning.rule import (
    EPSILON,
    Blend,
    RoundContext,
    RoundLosses,
    Rule,
    average_initialized,
    compute_weighted_mean,
)
lazy from blendcast.learning.spec import Learning

SETTINGS = ("gradient", "half_life")

REGRET, SQUARES = range(2)
MAX_SQUARED_REGRET = 0


@compiled
def compute_weights(context: RoundContext) -> None:
    for expert in context.awake:
        spread = context.state[SQUARES, expert] + context.shared[MAX_SQUARED_REGRET] + EPSILON
        context.weights[expert] = max(context.state[REGRET, expert], 0.0) / spread


@compiled
def compute_blend(context: RoundContext) -> Blend:
    compute_weights(context)
    return compute_weighted_mean(context)


@compiled
def initialize_expert(context: RoundContext, expert: int) -> None:
    compute_weights(context)
    squares = context.state[SQUARES, expert] = average_initialized(context, context.state[SQUARES])
    context.state[REGRET, expert] = saturate(
        average_initialized(context, context.weights) * (squares + context.shared[MAX_SQUARED_REGRET])
    )


@compiled
def update_state(context: RoundContext, losses: RoundLosses) -> None:
    discount = context.parameters.discount
    context.shared[MAX_SQUARED_REGRET] *= discount**2
    for expert in range(len(context.predictions)):
        regret = losses.regrets[expert]
        context.state[REGRET, expert] = discount * context.state[REGRET, expert] + regret
        context.state[SQUARES, expert] = discount**2 * context.state[SQUARES, expert] + regret * regret
        context.shared[MAX_SQUARED_REGRET] = max(context.shared[MAX_SQUARED_REGRET], regret * regret)


MLPOL = Rule("mlpol", compute_blend, initialize_expert, update_state, shared_cell_count=1, row_count=2)


def select_rule(learning: Learning) -> Rule:
    return MLPOL
