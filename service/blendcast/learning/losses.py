"""Loss functions and their gradients. Every loss is convex in the prediction."""

import math
from typing import Literal, get_args

from blendcast.learning.jit import compiled

LossName = Literal["square", "absolute", "percentage", "pinball", "log"]
LOSS_CODES: dict[str, int] = {name: code for code, name in enumerate(get_args(LossName))}
SQUARE, ABSOLUTE, PERCENTAGE, PINBALL, LOG = LOSS_CODES.values()

# Losses and regrets saturate at this value, so that sums of their squares stay finite for any finite input.
CEILING = 1e140
# Log loss clamps a probability this far from 0 and 1, because real predictions include exactly 0 and 1.
MIN_PROBABILITY = 1e-6


@compiled
def clamp(value: float, minimum: float, maximum: float) -> float:
    """Return `value`, limited to the range from `minimum` to `maximum`."""
    return min(max(value, minimum), maximum)


@compiled
def saturate(value: float) -> float:
    """Return `value`, limited to an absolute value of `CEILING`."""
    return min(max(value, -CEILING), CEILING)


@compiled
def compute_loss(loss: int, level: float, prediction: float, outcome: float) -> float:
    error = prediction - outcome
    if loss == SQUARE:
        return saturate(error * error)
    if loss == ABSOLUTE:
        return saturate(abs(error))
    if loss == PERCENTAGE:
        return saturate(abs(error) / outcome)
    if loss == PINBALL:
        return saturate(((error > 0) - level) * error)
    probability = min(max(prediction, MIN_PROBABILITY), 1 - MIN_PROBABILITY)
    return -outcome * math.log(probability) - (1 - outcome) * math.log1p(-probability)


@compiled
def compute_gradient(loss: int, level: float, prediction: float, outcome: float) -> float:
    """Return the derivative of `loss` with respect to `prediction`."""
    error = prediction - outcome
    if loss == SQUARE:
        return saturate(2 * error)
    if loss == PINBALL:
        return (error > 0) - level
    if loss == LOG:
        probability = min(max(prediction, MIN_PROBABILITY), 1 - MIN_PROBABILITY)
        return (probability - outcome) / (probability * (1 - probability))
    sign = 1.0 * (error > 0) - (error < 0)
    return sign if loss == ABSOLUTE else saturate(sign / outcome)


def get_scorable_range(loss: LossName, *, is_outcome: bool) -> tuple[float, float]:
    """Return the lowest and the highest prediction, or outcome if `is_outcome`, that `loss` can score."""
    if loss == "log":
        return 0.0, 1.0
    return (math.ulp(0.0) if loss == "percentage" and is_outcome else -math.inf), math.inf


def get_domain_error(loss: LossName, value: float, *, is_outcome: bool) -> str | None:
    """Return the reason why `loss` is undefined for the finite `value`, or None."""
    lowest, highest = get_scorable_range(loss, is_outcome=is_outcome)
    if not (value < lowest or value > highest):
        return None
    if loss == "log":
        return f"log loss scores probabilities from 0 to 1, not {value!r}"
    return f"percentage loss needs outcomes above 0, not {value!r}; use absolute loss for such a stream"
