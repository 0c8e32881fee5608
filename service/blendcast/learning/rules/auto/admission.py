"""Decides which predictions enter the blend. No prediction is ever changed.

A prediction is an *outlier* if it is far from the consensus, *plausible* if it is near the range of the
accepted outcomes, and *admitted* if it is within a radius of the center. The center is the consensus,
unless an expert that has been right as an outlier before predicts a plausible outlier.
"""

import math

from blendcast.learning.jit import Floats, compiled
from blendcast.learning.layout import PRIOR
from blendcast.learning.losses import LOG, PINBALL, clamp, saturate
from blendcast.learning.rule import RoundContext, compute_median, replace_awake
from blendcast.learning.rules.auto import cells

OUTLIER_FACTOR = 20  # in mean errors, median absolute deviations or magnitudes
USUAL_DEVIATION = 4  # in mean errors
PLAUSIBLE_MARGIN = 2  # in ranges of the accepted outcomes
SPLIT_RATIO = 500  # without any reference, the smaller of two values this far apart is the consensus
TRUST_THRESHOLD = 2
MAX_TRUST = 5
TRUST_PENALTY = 2
ERROR_RATIO = 3  # an outlier is right if the median's error is this many times its own
STRONG_PRIOR_RATIO = 3  # to the mean prior of the other awake experts
STRONG_PRIOR_ROUNDS = 10  # accepted rounds in which a strong prior admits an outlier


@compiled
def get_outlier_distance(shared: Floats) -> float:
    """Return the distance from the consensus beyond which a prediction is an outlier."""
    return float(max(OUTLIER_FACTOR * shared[cells.ERROR_SCALE], shared[cells.MAX_ERROR]))


@compiled
def is_admitted(saved: Floats, prediction: float) -> bool:
    """Return whether the round with the context `saved` admits `prediction`."""
    return bool(abs(prediction - saved[cells.CENTER]) <= saved[cells.RADIUS])


@compiled
def is_plausible(saved: Floats, prediction: float) -> bool:
    """Return whether `prediction` was plausible when the round with the context `saved` was blended."""
    return bool(saved[cells.MIN_PLAUSIBLE] <= prediction <= saved[cells.MAX_PLAUSIBLE])


@compiled
def choose_admitted_range(context: RoundContext) -> tuple[float, float, float, float]:
    """Write the admission cells of `context.saved`, so that at least one prediction is admitted.

    Return the smallest, the middle two and the largest admitted prediction. This overwrites the weights.
    """
    shared = context.shared
    saved = context.saved
    compute_median(context.predictions, context.awake, context.weights)
    values = context.weights[: len(context.awake)]
    max_magnitude = OUTLIER_FACTOR * shared[cells.MAGNITUDE] if shared[cells.MAGNITUDE] else math.inf
    start, end = _find_within(values, 0.0, max_magnitude)
    voters = values[start:end] if start < end else values
    distance = get_outlier_distance(shared)
    consensus = _find_consensus(context, voters, distance)
    margin = PLAUSIBLE_MARGIN * (shared[cells.MAX_OUTCOME] - shared[cells.MIN_OUTCOME])
    has_outcome = shared[cells.ACCEPTED_COUNT] > 0
    saved[cells.MIN_PLAUSIBLE] = shared[cells.MIN_OUTCOME] - margin if has_outcome else math.nan
    saved[cells.MAX_PLAUSIBLE] = shared[cells.MAX_OUTCOME] + margin if has_outcome else math.nan
    saved[cells.CONSENSUS] = consensus
    saved[cells.CENTER] = consensus
    saved[cells.RADIUS] = distance
    if max(consensus - values[0], values[-1] - consensus) > distance:
        trusted_expert = _find_trusted_outlier(context, distance)
        if trusted_expert >= 0:
            saved[cells.CENTER] = context.predictions[trusted_expert]
        else:
            rounding_error = cells.ROUNDING_SHARE * abs(consensus)
            radius = max(distance, rounding_error, _compute_disagreement_radius(context, voters, distance))
            saved[cells.RADIUS] = max(radius, _get_strong_prior_distance(context, max_magnitude))
    start, end = _find_within(values, saved[cells.CENTER], saved[cells.RADIUS])
    return values[start], values[(start + end - 1) // 2], values[(start + end) // 2], values[end - 1]


@compiled
def _find_within(values: Floats, center: float, radius: float) -> tuple[int, int]:
    """Return the start and end of the sorted `values` that are within `radius` of `center`."""
    start = 0
    end = len(values)
    while start < end and abs(values[start] - center) > radius:
        start += 1
    while start < end and abs(values[end - 1] - center) > radius:
        end -= 1
    return start, end


@compiled
def _find_consensus(context: RoundContext, values: Floats, outlier_distance: float) -> float:
    """Return the median of the sorted `values`, or one of the middle two if they are far apart."""
    shared = context.shared
    lower = float(values[(len(values) - 1) // 2])
    upper = float(values[len(values) // 2])
    if shared[cells.ACCEPTED_COUNT]:
        if upper - lower > outlier_distance:
            reference = shared[cells.LAST_OUTCOME if shared[cells.UPDATE_COUNT] else cells.MAX_OUTCOME]
            return lower if abs(lower - reference) <= abs(upper - reference) else upper
    elif context.loss != LOG:
        # If the smaller value is the wrong one, the error is about the outcome. The mean's can be any size.
        if 0 < SPLIT_RATIO * abs(lower) < abs(upper):
            return lower
        if 0 < SPLIT_RATIO * abs(upper) < abs(lower):
            return upper
    return clamp(lower / 2 + upper / 2, lower, upper)


@compiled
def _compute_disagreement_radius(context: RoundContext, values: Floats, outlier_distance: float) -> float:
    """Return a radius that grows with the median absolute deviation of the sorted `values`."""
    consensus = context.saved[cells.CONSENSUS]
    first = 0
    last = len(values) - 1
    for _ in range(len(values) // 2):
        if consensus - values[first] > values[last] - consensus:
            first += 1
        else:
            last -= 1
    deviation = float(max(abs(consensus - values[first]), abs(values[last] - consensus)))
    if not context.shared[cells.ACCEPTED_COUNT]:
        return OUTLIER_FACTOR * deviation
    if context.loss != PINBALL:  # sound quantile forecasts differ widely in the tails
        deviation -= USUAL_DEVIATION * context.shared[cells.ERROR_SCALE]
    radius = OUTLIER_FACTOR * deviation
    gap = float(values[len(values) // 2] - values[(len(values) - 1) // 2])
    return min(radius, gap / 2) if gap > outlier_distance else radius  # an even split admits one half


@compiled
def _find_trusted_outlier(context: RoundContext, outlier_distance: float) -> int:
    """Return the most trusted expert with a plausible outlier, or -1. A tie goes to the nearer outlier."""
    best_expert = -1
    best_trust = float(TRUST_THRESHOLD)
    best_distance = math.inf
    for expert in context.awake:
        prediction = context.predictions[expert]
        distance = abs(prediction - context.saved[cells.CONSENSUS])
        trust = context.state[cells.TRUST, expert]
        is_better = trust > best_trust or (trust == best_trust and distance < best_distance)
        if is_better and distance > outlier_distance and is_plausible(context.saved, prediction):
            best_expert = expert
            best_trust = trust
            best_distance = distance
    return best_expert


@compiled
def _get_strong_prior_distance(context: RoundContext, max_magnitude: float) -> float:
    """Return the radius that admits the experts with a strong prior, in the first rounds."""
    radius = 0.0
    if context.shared[cells.ACCEPTED_COUNT] < STRONG_PRIOR_ROUNDS:
        priors = context.statistics[PRIOR]
        prior_sum = 0.0
        for expert in context.awake:
            prior_sum += priors[expert]
        for expert in context.awake:
            prediction = context.predictions[expert]
            other_priors = prior_sum - priors[expert]
            is_strong = priors[expert] * (len(context.awake) - 1) > STRONG_PRIOR_RATIO * other_priors
            if is_strong and abs(prediction) <= max_magnitude:
                radius = max(radius, abs(prediction - context.saved[cells.CONSENSUS]))
    return radius


@compiled
def select_admitted(context: RoundContext) -> RoundContext:
    """Return `context` with only the admitted experts awake. They are moved first in `context.awake`."""
    awake = context.awake
    count = 0
    for index in range(len(awake)):
        expert = awake[index]
        if is_admitted(context.saved, context.predictions[expert]):
            awake[index] = awake[count]
            awake[count] = expert
            count += 1
    return replace_awake(context, awake[:count])


@compiled
def compute_spread(admitted: RoundContext) -> float:
    """Return the mean distance of the `admitted` predictions from their median."""
    total = 0.0
    for expert in admitted.awake:
        total += abs(admitted.predictions[expert] - admitted.saved[cells.MEDIAN_CANDIDATE])
    return saturate(total) / max(len(admitted.awake), 1)


@compiled
def update_trust(context: RoundContext, outcome: float, outlier_distance: float) -> None:
    """Raise the trust of each outlier that was much closer to `outcome` than the consensus, or lower it."""
    consensus = context.saved[cells.CONSENSUS]
    for expert in context.awake:
        prediction = context.predictions[expert]
        if abs(prediction - consensus) > outlier_distance:
            is_right = ERROR_RATIO * abs(prediction - outcome) < abs(consensus - outcome)
            trust = context.state[cells.TRUST, expert] + (1 if is_right else -TRUST_PENALTY)
            context.state[cells.TRUST, expert] = clamp(trust, 0.0, MAX_TRUST)
