"""Bernstein Online Aggregation (Wintenberger 2017), in the form of R's opera 1.2.2.

    weight ~ prior * eta * exp(eta * Q),  eta = 1 / sqrt(2.2 * V)

V sums an expert's squared regrets r^2, and Q sums r - eta * r^2. An expert whose V is still 0 keeps its
prior. The paper bounds regret by about the square root of V, for a capped eta that opera drops.
"""

import math

from blendcast.learning.jit import compiled
from blendcast.learning.layout import PRIOR
from blendcast.learning.rule import (
    EPSILON,
    Blend,
    RoundContext,
    RoundLosses,
    Rule,
    average_initialized,
    compute_weighted_mean,
    is_initialized,
)
lazy from blendcast.learning.spec import Learning

SETTINGS = ("gradient", "half_life", "prior")

GAIN, SQUARES = range(2)


@compiled
def compute_rate(squares: float) -> float:
    return 1 / math.sqrt(2.2 * squares)


@compiled
def compute_weights(context: RoundContext) -> float:
    """Set weights with mean 1, and return the logarithm of the normalizer of eta * exp(eta * Q)."""
    gains, squares = context.state[GAIN], context.state[SQUARES]
    max_score, total, prior_sum = -math.inf, 0.0, 0.0
    for expert in context.awake:
        context.weights[expert] = 1.0
        if squares[expert] > EPSILON and is_initialized(context, expert):
            rate = compute_rate(squares[expert])
            context.weights[expert] = math.log(rate) + rate * gains[expert]
            max_score = max(max_score, context.weights[expert])
    for expert in context.awake:
        if squares[expert] > EPSILON and is_initialized(context, expert):
            context.weights[expert] = math.exp(context.weights[expert] - max_score)
            total += context.statistics[PRIOR, expert] * context.weights[expert]
            prior_sum += context.statistics[PRIOR, expert]
    for expert in context.awake:
        if squares[expert] > EPSILON and is_initialized(context, expert):
            context.weights[expert] *= prior_sum / total
    return max_score + math.log(total / prior_sum) if prior_sum else 0.0


@compiled
def compute_blend(context: RoundContext) -> Blend:
    compute_weights(context)
    return compute_weighted_mean(context)


@compiled
def initialize_expert(context: RoundContext, expert: int) -> None:
    squares = average_initialized(context, context.state[SQUARES])
    if squares > EPSILON:
        rate = compute_rate(squares)
        context.state[GAIN, expert], context.state[SQUARES, expert] = (
            (compute_weights(context) - math.log(rate)) / rate,
            squares,
        )


@compiled
def update_state(context: RoundContext, losses: RoundLosses) -> None:
    discount = context.parameters.discount
    for expert in range(len(context.predictions)):
        regret = losses.regrets[expert]
        squares = context.state[SQUARES, expert] = (
            discount**2 * context.state[SQUARES, expert] + regret * regret
        )
        gain = discount * context.state[GAIN, expert] + regret
        context.state[GAIN, expert] = (
            gain - compute_rate(squares) * regret * regret if squares > EPSILON else 0.0
        )


BOA = Rule("boa", compute_blend, initialize_expert, update_state, row_count=2)


def select_rule(learning: Learning) -> Rule:
    return BOA
