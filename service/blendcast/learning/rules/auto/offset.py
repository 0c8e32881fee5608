"""Corrects the error that all experts share.

A ridge regression predicts the weighted mean's error from three features: its slow mean, its fast mean,
and the distance to the last outcome. The penalty grows with the noise, so weak evidence has little effect.
Quantiles are also stretched, until outcomes fall below them as often as their level says.
"""

import math

from blendcast.learning.jit import Floats, compiled
from blendcast.learning.losses import LOG, PINBALL, clamp, saturate
from blendcast.learning.rule import EPSILON, RoundContext
from blendcast.learning.rules.auto import cells
from blendcast.learning.rules.auto.cells import LONG_DECAY, apply_decay

PENALTY = 8  # in rounds of noise
MAX_LEVERAGE = 25  # a round whose scaled features have a larger squared norm is down-weighted to this
MAX_OUTCOME_DISTANCE = 1.0  # in admission radii
# A mean of quantiles hides the disagreement between experts, so this share of their spread is added back.
DISAGREEMENT = 0.3
STRETCH_RATE = 0.4
MAX_STRETCH_SCALE = 5  # in mean errors
MAX_ERROR_SHARE = 0.2


@compiled
def compute_scale(context: RoundContext, spread: float) -> float:
    """Return the divisor of errors, given the round's `spread`, so that large values do not dominate."""
    shared = context.shared
    share = MAX_ERROR_SHARE + 1 / (shared[cells.UPDATE_COUNT] + 1)  # a maximum of few errors is too low
    rounding_error = cells.ROUNDING_SHARE * abs(context.saved[cells.MEDIAN_CANDIDATE])
    return float(spread + share * shared[cells.MAX_ERROR] + rounding_error)


@compiled
def predict_error(context: RoundContext, weighted_mean: float) -> float:
    """Return the regression's correction to `weighted_mean`, and save its features."""
    shared = context.shared
    features = context.saved[cells.FEATURES :]
    if not math.isnan(context.median_offset):
        features[0] = math.nan  # this level takes the median's correction, and fits no regression
        return context.median_offset
    limit = (
        saturate(MAX_OUTCOME_DISTANCE * context.saved[cells.RADIUS]) if shared[cells.UPDATE_COUNT] else 0.0
    )
    features[0] = shared[cells.SLOW_BIAS]
    features[1] = shared[cells.FAST_BIAS]
    features[2] = clamp(shared[cells.LAST_OUTCOME] - weighted_mean, -limit, limit)
    correction = 0.0
    for feature in range(cells.FEATURE_COUNT):
        correction += shared[cells.COEFFICIENTS + feature] * features[feature]
    if context.loss == LOG:  # the loss is unbounded at 0 and 1
        return clamp(correction, -weighted_mean / 2, (1 - weighted_mean) / 2)
    return correction


@compiled
def compute_stretch(context: RoundContext, spread: float) -> float:
    """Return the correction that moves a quantile away from the median, given the round's `spread`."""
    if context.loss != PINBALL:
        return 0.0
    # MAX_ERROR stays high long after a run of faulty outcomes was accepted, while ERROR_SCALE recovers.
    max_scale = spread + MAX_STRETCH_SCALE * context.shared[cells.ERROR_SCALE]
    learned = context.shared[cells.STRETCH] * min(compute_scale(context, spread), max_scale)
    return float((2 * context.level - 1) * (DISAGREEMENT * spread + learned))


@compiled
def update_stretch(context: RoundContext, gradient: float) -> None:
    """Take one step against `gradient`, the derivative of the pinball loss at the blend."""
    step = STRETCH_RATE / math.sqrt(context.shared[cells.LONG_COUNT] + 10)
    stretch = context.shared[cells.STRETCH] - math.copysign(step, context.level - 0.5) * gradient
    # While a quantile is clamped to the range of values, the stretch would grow without limit.
    context.shared[cells.STRETCH] = clamp(stretch, -10.0, 10.0)


@compiled
def update_bias(shared: Floats, error: float) -> None:
    """Add the weighted mean's signed `error` to the mean errors in `shared`."""
    for cell, value in ((cells.RECENT_ERROR, abs(error)), (cells.FAST_BIAS, error)):
        shared[cell] = apply_decay(shared[cell] + (value - shared[cell]) / shared[cells.FAST_COUNT], 1.0)
    bias = shared[cells.SLOW_BIAS] + (error - shared[cells.SLOW_BIAS]) / shared[cells.SLOW_COUNT]
    # A bias far above the recent errors has ended.
    shared[cells.SLOW_BIAS] = clamp(bias, -3 * shared[cells.RECENT_ERROR], 3 * shared[cells.RECENT_ERROR])


@compiled
def _get_gram_cell(row: int, column: int) -> int:
    larger = max(row, column)
    return cells.GRAM + larger * (larger + 1) // 2 + min(row, column)


@compiled
def update_regression(
    context: RoundContext, target: float, noise: float, sample_weight: float, scale: float
) -> None:
    """Add a round with this `target`, `noise` and `sample_weight`, and take one Gauss-Seidel sweep.

    The saved features are divided by `scale`, as `target` already is.
    """
    shared = context.shared
    coefficients = shared[cells.COEFFICIENTS :]
    saved = context.saved[cells.FEATURES :]
    features = (saved[0] / scale, saved[1] / scale, saved[2] / scale)
    leverage = (features[0] ** 2 + features[1] ** 2 + features[2] ** 2) / MAX_LEVERAGE
    if not 0 < leverage < 100:  # no features yet, a level that follows the median, or a discarded first round
        return
    sample_weight /= max(leverage, 1.0)
    shared[cells.NOISE] = apply_decay(shared[cells.NOISE], LONG_DECAY) + sample_weight * noise
    penalty = PENALTY * shared[cells.NOISE] / shared[cells.LONG_COUNT]
    for row in range(cells.FEATURE_COUNT):
        weighted = sample_weight * features[row]
        shared[cells.MOMENTS + row] = apply_decay(shared[cells.MOMENTS + row], LONG_DECAY) + weighted * target
        for column in range(row + 1):
            cell = _get_gram_cell(row, column)
            shared[cell] = apply_decay(shared[cell], LONG_DECAY) + weighted * features[column]
    for row in range(cells.FEATURE_COUNT):
        residual = shared[cells.MOMENTS + row]
        for column in range(cells.FEATURE_COUNT):
            if column != row:
                residual -= shared[_get_gram_cell(row, column)] * coefficients[column]
        # Experts that underreact to changes need a step away from the last outcome.
        minimum = -1.0 if row == cells.FEATURE_COUNT - 1 else 0.0
        diagonal = shared[_get_gram_cell(row, row)] + penalty + EPSILON
        coefficients[row] = clamp(residual / diagonal, minimum, 1.0)
