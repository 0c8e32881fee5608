"""The indices of `auto`'s cells in model and round blocks, and its decay factors."""

from blendcast.learning.jit import compiled

# The factors by which a round's evidence is multiplied in each later round.
FAST_DECAY = 0.8
SLOW_DECAY = 0.99
LONG_DECAY = 0.999
ROUNDING_SHARE = 1e-13  # differences below this share of a value are rounding errors

SLOW_CANDIDATE, FAST_CANDIDATE, REGRET_CANDIDATE, MEDIAN_CANDIDATE, CANDIDATE_COUNT = range(5)
FEATURE_COUNT = 3  # of the offset's regression

# Rows, with a cell for each expert. The first POOLED_ROW_COUNT are shared between quantile levels.
(
    SLOW_EXCESS_LOSS,
    FAST_EXCESS_LOSS,
    LINEAR_REGRET,
    LINEAR_REGRET_SQUARES,
    TRUST,  # rises when the expert is right as an outlier, and falls when it is wrong
    COVERED_REGRET,  # the regret that the bound applies to
    COVERED_REGRET_SQUARES,
    EXCLUDED_COUNT,  # predictions that were not admitted
    ROW_COUNT,
) = range(9)
POOLED_ROW_COUNT = TRUST

# Shared cells of the weights and the offset.
(
    UPDATE_COUNT,  # rounds from which the weights were updated
    SLOW_COUNT,  # the same, with each of the decay factors
    FAST_COUNT,
    LONG_COUNT,
    MAX_ERROR,  # the median's largest absolute error, with LONG_DECAY
    TOLERANCE,  # the factor on the limit for outcomes, minus 1
    MIN_OUTCOME,  # of the accepted outcomes
    MAX_OUTCOME,
    LAST_OUTCOME,
    SLOW_BIAS,
    FAST_BIAS,
    RECENT_ERROR,
    NOISE,
    STRETCH,
    MAX_SQUARED_REGRET,
    CANDIDATE_REGRET_SQUARES,
    CANDIDATE_REGRETS,
) = range(17)
COEFFICIENTS = CANDIDATE_REGRETS + CANDIDATE_COUNT
MOMENTS = COEFFICIENTS + FEATURE_COUNT
GRAM = MOMENTS + FEATURE_COUNT  # the lower triangle of a symmetric matrix
_GRAM_END = GRAM + FEATURE_COUNT * (FEATURE_COUNT + 1) // 2

# Shared cells of the outlier tests, the guard and the scores.
(
    ERROR_SCALE,  # the recent mean absolute error
    MAGNITUDE,  # the largest absolute value of the accepted rounds, or of another horizon's
    LAST_REJECTED,  # the latest rejected outcome
    IS_REJECTING,  # 1 if the latest outcome was rejected
    ANCHOR,  # a value that experts predict exactly, such as 0 on closed days
    ANCHOR_DISTANCE,  # the median's recent mean distance from ANCHOR
    ANCHOR_ERROR,  # the median's absolute error in the latest anchored round
    UNGUARDED_REGRET,  # against the unguarded blend, floored at 0
    GUARD_SQUARES,
    GUARD_DELAY_COST,
    LAST_OFFSET,
    ACCEPTED_COUNT,
    ACCEPTED_BLEND_LOSS,
    ACCEPTED_MEAN_LOSS,
    ACCEPTED_MEDIAN_LOSS,
    REJECTED_COUNT,
    SHARED_CELL_COUNT,
) = range(_GRAM_END, _GRAM_END + 17)

# Saved context. It begins with the candidates' values, so MEDIAN_CANDIDATE is the admitted median.
(
    WEIGHTED_MEAN,  # of the admitted predictions
    RADIUS,  # predictions this close to CENTER are admitted
    ISSUE_UPDATE_COUNT,
    FEATURES,
) = range(CANDIDATE_COUNT, CANDIDATE_COUNT + 4)
(
    CENTER,
    CONSENSUS,  # the median before admission, from which outliers are measured
    MIN_PLAUSIBLE,
    MAX_PLAUSIBLE,
    ISSUE_TOLERANCE,
    UNGUARDED_VALUE,  # NaN if the guard did not change the blend
    CONTEXT_CELL_COUNT,
) = range(FEATURES + FEATURE_COUNT, FEATURES + FEATURE_COUNT + 7)


@compiled
def apply_decay(value: float, factor: float) -> float:
    """Return `value` * `factor`, flushed to 0 because arithmetic on subnormal numbers is slow."""
    return value * factor if abs(value) > 1e-250 else 0.0
