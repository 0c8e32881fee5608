"""Exponential weights with a learning rate for each expert, as in R's opera.

    weight ~ prior * exp(R * sqrt(ln N / V))

R sums an expert's regrets and V their squares. It follows Gaillard, Stoltz and van Erven (2014) in spirit,
but their theorems do not cover this form.
"""

import math

from blendcast.learning.jit import compiled
from blendcast.learning.rule import (
    EPSILON,
    Blend,
    RoundContext,
    RoundLosses,
    Rule,
    average_initialized,
    compute_initial_score,
    compute_softmax_mean,
    count_initialized,
)
lazy from blendcast.learning.spec import Learning

SETTINGS = ("gradient", "half_life", "prior")

REGRET, SQUARES = range(2)


@compiled
def compute_scores(context: RoundContext) -> float:
    """Write each expert's score to `context.weights`, and return the temperature."""
    for expert in context.awake:
        context.weights[expert] = context.state[REGRET, expert] / math.sqrt(
            context.state[SQUARES, expert] + EPSILON
        )
    return 1 / math.sqrt(math.log(max(count_initialized(context), 2)))


@compiled
def compute_blend(context: RoundContext) -> Blend:
    return compute_softmax_mean(context, context.weights, compute_scores(context))


@compiled
def initialize_expert(context: RoundContext, expert: int) -> None:
    squares = context.state[SQUARES, expert] = average_initialized(context, context.state[SQUARES])
    context.state[REGRET, expert] = compute_initial_score(
        context, context.weights, compute_scores(context)
    ) * math.sqrt(squares)


@compiled
def update_state(context: RoundContext, losses: RoundLosses) -> None:
    discount = context.parameters.discount
    for expert in range(len(context.predictions)):
        regret = losses.regrets[expert]
        context.state[REGRET, expert] = discount * context.state[REGRET, expert] + regret
        context.state[SQUARES, expert] = discount**2 * context.state[SQUARES, expert] + regret * regret


MLEWA = Rule("mlewa", compute_blend, initialize_expert, update_state, row_count=2)


def select_rule(learning: Learning) -> Rule:
    return MLEWA
