"""Prediction intervals around the blends of point streams, under any rule.

    scale = E * exp(b * x) * ((F / E + 0.1) / 1.1) ** 0.2,  x = ln((spread / S + 0.1) / 1.1)
    half width = scale * initial multiplier * exp(m)

E and F are the slow and the fast mean of the blend's absolute error, and S is the slow mean of the experts'
spread. The exponent b is fitted online. Each interval has its own m, which rises after a miss and falls
after a hit, until the interval has its nominal coverage.
"""

import math
from collections.abc import Sequence

from blendcast.learning.jit import Floats, compiled
from blendcast.learning.layout import (
    HIGH,
    INTERVAL_CONTEXT_HEADER_SIZE,
    INTERVAL_HEADER_SIZE,
    INTERVAL_STATE_SIZE,
    LOW,
    PERCENT,
    RESULT_INTERVAL_SIZE,
)
from blendcast.learning.losses import LOG, clamp, saturate
from blendcast.learning.rule import EPSILON, RoundContext, compute_median

# The header of the interval cells in a model block. All start at 0.
(
    ERROR_COUNT,
    SLOW_ERROR,
    FAST_ERROR,
    MEAN_SPREAD,
    EXPONENT_CHANGE,  # b minus INITIAL_EXPONENT
    EXPONENT_CURVATURE,
    HAS_NEGATIVE_OUTCOME,
) = range(INTERVAL_HEADER_SIZE)
# The cells of each interval in a model block.
LOG_MULTIPLIER, SCORED_COUNT, COVERED_COUNT = range(INTERVAL_STATE_SIZE)
# The header of the interval cells in a round block. The low and high limit of each interval follow it.
SPREAD, SPREAD_FEATURE, SCALE, ISSUE_ERROR_COUNT = range(INTERVAL_CONTEXT_HEADER_SIZE)

SLOW_RATE = 0.01
FAST_RATE = 0.2
INITIAL_EXPONENT = 0.4
MAX_RATIO = 20  # limits the effect of one outlying error or prediction
MAX_LIMIT = 1.7e308


def read_intervals(coverages: Sequence[float], round_block: Floats) -> dict[int, tuple[float, float]]:
    """Return the limits in the blended point `round_block` by percent, for its learner's `coverages`."""
    limits = round_block[len(round_block) - 1 - 2 * len(coverages) : -1].reshape(-1, 2).tolist()
    return {
        round(100 * coverage): (low, high)
        for coverage, (low, high) in zip(coverages, limits, strict=True)
        if not math.isnan(low)
    }


@compiled
def compute_intervals(
    context: RoundContext, value: float, coverages: Floats, state: Floats, saved: Floats, result: Floats
) -> None:
    """Write an interval around `value` to `result` for each of the ascending `coverages`.

    `state` and `saved` are the interval cells of the model and of the round. The limits are NaN if `value`
    is, and until the model has learned an error. This overwrites `context.weights`.
    """
    for cell in range(len(saved)):
        saved[cell] = math.nan
    if not math.isnan(value):
        saved[SPREAD] = _compute_spread(context)
    if not math.isnan(value) and state[ERROR_COUNT]:
        spread_ratio = min((saved[SPREAD] + EPSILON) / (state[MEAN_SPREAD] + EPSILON), MAX_RATIO)
        error_ratio = (state[FAST_ERROR] + EPSILON) / (state[SLOW_ERROR] + EPSILON)
        feature = math.log((spread_ratio + 0.1) / 1.1)
        exponent = INITIAL_EXPONENT + state[EXPONENT_CHANGE]
        scale = state[SLOW_ERROR] * math.exp(exponent * feature + 0.2 * math.log((error_ratio + 0.1) / 1.1))
        saved[SPREAD_FEATURE] = feature
        saved[SCALE] = scale
        saved[ISSUE_ERROR_COUNT] = state[ERROR_COUNT]
        minimum = 0.0 if value >= 0 and not state[HAS_NEGATIVE_OUTCOME] else -MAX_LIMIT
        maximum = 1.0 if context.loss == LOG else MAX_LIMIT
        half_width = 0.0
        for index in range(len(coverages)):
            multiplier = _get_initial_multiplier(coverages[index], state[ERROR_COUNT])
            multiplier *= math.exp(state[INTERVAL_HEADER_SIZE + index * INTERVAL_STATE_SIZE + LOG_MULTIPLIER])
            half_width = max(half_width, scale * multiplier)  # so that the intervals nest
            saved[INTERVAL_CONTEXT_HEADER_SIZE + 2 * index] = min(max(value - half_width, minimum), value)
            saved[INTERVAL_CONTEXT_HEADER_SIZE + 2 * index + 1] = max(min(value + half_width, maximum), value)
    for index in range(len(coverages)):
        interval = result[index * RESULT_INTERVAL_SIZE :]
        interval[PERCENT] = round(100 * coverages[index])
        interval[LOW] = saved[INTERVAL_CONTEXT_HEADER_SIZE + 2 * index]
        interval[HIGH] = saved[INTERVAL_CONTEXT_HEADER_SIZE + 2 * index + 1]


@compiled
def _compute_spread(context: RoundContext) -> float:
    """Return the predictions' mean distance from their median, without the outliers."""
    count = len(context.awake)
    values = context.weights
    median = compute_median(context.predictions, context.awake, values)
    limit = MAX_RATIO * saturate(values[count - 1 - (count + 1) // 4] - values[(count + 1) // 4])
    total = 0.0
    for index in range(count):
        distance = abs(values[index] - median)
        total += distance if distance <= limit or limit == 0 else 0.0
    return saturate(total / count)


@compiled
def _get_initial_multiplier(coverage: float, error_count: float) -> float:
    """Return the half width of a logistic distribution with mean absolute value 1, widened for few errors."""
    multiplier = math.log((1 + coverage) / (1 - coverage)) / math.log(4.0)
    return multiplier * (1 + max(multiplier - 0.8, 0.0) / (error_count + 1))


@compiled
def update_intervals(
    value: float, outcome: float, is_rejected: bool, coverages: Floats, state: Floats, saved: Floats
) -> None:
    """Score the intervals in `saved` on `outcome`, and add the error of the blend `value` to `state`.

    If the rule `is_rejected` the outcome, it is scored and moves the multipliers, but not the scale.
    """
    overlap = max(1.0, 1 + state[ERROR_COUNT] - saved[ISSUE_ERROR_COUNT])  # a reset lowers ERROR_COUNT
    step = max(0.1 / math.sqrt(state[ERROR_COUNT] + 11), 0.01) / math.sqrt(overlap)
    for index in range(len(coverages)):
        low = saved[INTERVAL_CONTEXT_HEADER_SIZE + 2 * index]
        high = saved[INTERVAL_CONTEXT_HEADER_SIZE + 2 * index + 1]
        if not math.isnan(low):
            cells = state[INTERVAL_HEADER_SIZE + index * INTERVAL_STATE_SIZE :]
            is_covered = low <= outcome <= high
            coverage = coverages[index]
            cells[SCORED_COUNT] += 1
            cells[COVERED_COUNT] += is_covered
            if low < high and outcome != value:  # an exact blend is covered at any width
                change = step * (coverage - is_covered) / math.sqrt(coverage * (1 - coverage))
                cells[LOG_MULTIPLIER] = clamp(cells[LOG_MULTIPLIER] + change, -5.0, 5.0)
    if not is_rejected:
        _update_scale(saturate(abs(outcome - value)), state, saved)
        if outcome < 0:
            state[HAS_NEGATIVE_OUTCOME] = 1.0


@compiled
def _update_scale(error: float, state: Floats, saved: Floats) -> None:
    if saved[SCALE] > 0:
        feature = saved[SPREAD_FEATURE]
        state[EXPONENT_CURVATURE] = 0.999 * state[EXPONENT_CURVATURE] + feature * feature
        change = feature * (min(error / saved[SCALE], 6.0) - 1) / (state[EXPONENT_CURVATURE] + 20)
        state[EXPONENT_CHANGE] = clamp(
            state[EXPONENT_CHANGE] + change, -INITIAL_EXPONENT, 1 - INITIAL_EXPONENT
        )
    state[ERROR_COUNT] += 1
    slow_rate = max(SLOW_RATE, 1 / state[ERROR_COUNT])
    fast_rate = max(FAST_RATE, 1 / state[ERROR_COUNT])
    error = _limit_outlier(error, max(state[SLOW_ERROR], state[FAST_ERROR]))
    state[FAST_ERROR] += fast_rate * (error - state[FAST_ERROR])
    # An outlier among the first values is not limited, so a slow mean far above the fast one is cut.
    state[SLOW_ERROR] = _limit_outlier(
        state[SLOW_ERROR] + slow_rate * (error - state[SLOW_ERROR]), state[FAST_ERROR]
    )
    if not math.isnan(saved[SPREAD]):
        spread = _limit_outlier(saved[SPREAD], state[MEAN_SPREAD])
        state[MEAN_SPREAD] += slow_rate * (spread - state[MEAN_SPREAD])


@compiled
def _limit_outlier(value: float, reference: float) -> float:
    return min(value, MAX_RATIO * reference) if reference else value
