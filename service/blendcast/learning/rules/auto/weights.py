"""Four candidate sets of weights, and their mixture.

Two follow each expert's loss relative to the round's mean loss, with slow and fast decay. One is ML-Poly,
which finds experts whose errors cancel. One is the median. They start with fixed shares, and exponential
weights move the shares as the candidates' own regrets accumulate.
"""

import math

from blendcast.learning.jit import Floats, compiled
from blendcast.learning.layout import PRIOR
from blendcast.learning.losses import LOG, SQUARE, saturate
from blendcast.learning.rule import EPSILON, RoundContext, RoundLosses, is_initialized
from blendcast.learning.rules.auto import cells
from blendcast.learning.rules.auto.cells import LONG_DECAY, apply_decay

PSEUDO_ROUNDS = 2  # rounds of average loss that are added to every expert's record
MEDIAN_SHARE = 0.5  # initially, where each other candidate has 1
RAMP_ROUNDS = 30  # rounds after which the candidates' regrets have half their effect
MIN_REGRET = 1e-6  # scaled; candidates that agree must not be ranked by their rounding errors
POOLED_SHARE = 0.8  # of a quantile level's evidence, which goes to all levels


@compiled
def _compute_skill(context: RoundContext, round_count: float, excess_loss: float) -> float:
    """Return (mean loss / expert's loss) to the power that gives the sixth power of the ratio of errors."""
    ratio = (round_count + PSEUDO_ROUNDS) / max(round_count + PSEUDO_ROUNDS + excess_loss, 1.0)
    cube = ratio * ratio * ratio
    return cube if context.loss == SQUARE or context.loss == LOG else cube * cube


@compiled
def _compute_raw_weights(context: RoundContext, expert: int) -> tuple[float, float, float]:
    state = context.state
    shared = context.shared
    prior = context.statistics[PRIOR, expert]
    squares = state[cells.LINEAR_REGRET_SQUARES, expert] + shared[cells.MAX_SQUARED_REGRET] + 1e-100
    return (
        prior * _compute_skill(context, shared[cells.SLOW_COUNT], state[cells.SLOW_EXCESS_LOSS, expert]),
        prior * _compute_skill(context, shared[cells.FAST_COUNT], state[cells.FAST_EXCESS_LOSS, expert]),
        prior * (max(state[cells.LINEAR_REGRET, expert], 0.0) / squares + 1e-100),
    )


@compiled
def _compute_shares(shared: Floats, median_prior: float) -> tuple[float, float, float, float]:
    regrets = shared[cells.CANDIDATE_REGRETS :]
    ramp = shared[cells.LONG_COUNT] / (shared[cells.LONG_COUNT] + RAMP_ROUNDS)
    rate = ramp / math.sqrt(shared[cells.CANDIDATE_REGRET_SQUARES] + MIN_REGRET**2)
    max_regret = max(regrets[0], regrets[1], regrets[2], regrets[3])
    slow = math.exp(rate * (regrets[cells.SLOW_CANDIDATE] - max_regret))
    fast = math.exp(rate * (regrets[cells.FAST_CANDIDATE] - max_regret))
    regret = math.exp(rate * (regrets[cells.REGRET_CANDIDATE] - max_regret))
    median = math.exp(rate * (regrets[cells.MEDIAN_CANDIDATE] - max_regret)) * MEDIAN_SHARE * median_prior
    total = slow + fast + regret + median
    return slow / total, fast / total, regret / total, median / total


@compiled
def compute_weights(admitted: RoundContext, lower: float, upper: float) -> float:
    """Write the weights of the `admitted` experts and save the candidates' values. Return the weighted mean.

    `lower` and `upper` are the middle two predictions.
    """
    priors = admitted.statistics[PRIOR]
    slow_sum = fast_sum = regret_sum = 0.0
    prior_sum = initialized_prior_sum = middle_prior_sum = 0.0
    lower_count = upper_count = middle_count = 0
    for expert in admitted.awake:
        is_lower = admitted.predictions[expert] == lower
        is_upper = admitted.predictions[expert] == upper
        lower_count += is_lower
        upper_count += is_upper
        middle_count += is_lower | is_upper
        middle_prior_sum += (is_lower | is_upper) * priors[expert]
        prior_sum += priors[expert]
        if is_initialized(admitted, expert):
            slow, fast, regret = _compute_raw_weights(admitted, expert)
            slow_sum += slow
            fast_sum += fast
            regret_sum += regret
            initialized_prior_sum += priors[expert]
    initialized_share = initialized_prior_sum / prior_sum
    slow_factor = initialized_share / (slow_sum + EPSILON)
    fast_factor = initialized_share / (fast_sum + EPSILON)
    regret_factor = initialized_share / (regret_sum + EPSILON)
    # The median ignores priors, so its share shrinks when the middle experts have a low prior.
    median_prior = min(middle_prior_sum * len(admitted.awake) / (middle_count * prior_sum), 1.0)
    slow_share, fast_share, regret_share, median_share = _compute_shares(admitted.shared, median_prior)
    slow_value = fast_value = regret_value = weighted_mean = 0.0
    for expert in admitted.awake:
        if is_initialized(admitted, expert):
            slow, fast, regret = _compute_raw_weights(admitted, expert)
            slow *= slow_factor
            fast *= fast_factor
            regret *= regret_factor
        else:
            slow = fast = regret = priors[expert] / prior_sum
        prediction = admitted.predictions[expert]
        median = (prediction == lower) * (0.5 / lower_count) + (prediction == upper) * (0.5 / upper_count)
        weight = slow_share * slow + fast_share * fast + regret_share * regret + median_share * median
        admitted.weights[expert] = weight
        slow_value += slow * prediction
        fast_value += fast * prediction
        regret_value += regret * prediction
        weighted_mean += weight * prediction
    admitted.saved[cells.SLOW_CANDIDATE] = slow_value
    admitted.saved[cells.FAST_CANDIDATE] = fast_value
    admitted.saved[cells.REGRET_CANDIDATE] = regret_value
    return weighted_mean


@compiled
def update_experts(admitted: RoundContext, losses: RoundLosses, gradient: float, scale: float) -> None:
    """Add the `losses` of the `admitted` experts, and their regrets under `gradient`, divided by `scale`."""
    state = admitted.state
    for row, factor in (
        (cells.SLOW_EXCESS_LOSS, cells.SLOW_DECAY),
        (cells.FAST_EXCESS_LOSS, cells.FAST_DECAY),
        (cells.LINEAR_REGRET, LONG_DECAY),
        (cells.LINEAR_REGRET_SQUARES, LONG_DECAY * LONG_DECAY),
    ):
        for expert in range(len(admitted.predictions)):
            state[row, expert] = apply_decay(state[row, expert], factor)
    mean_loss = 0.0
    for expert in admitted.awake:
        mean_loss += losses.expert_losses[expert]
    mean_loss /= len(admitted.awake)
    max_squared_regret = apply_decay(admitted.shared[cells.MAX_SQUARED_REGRET], LONG_DECAY * LONG_DECAY)
    for expert in admitted.awake:
        excess_loss = (losses.expert_losses[expert] - mean_loss) / (mean_loss + EPSILON)
        regret = _compute_linear_regret(admitted, admitted.predictions[expert], gradient, scale)
        _add_evidence(admitted, cells.SLOW_EXCESS_LOSS, expert, excess_loss)
        _add_evidence(admitted, cells.FAST_EXCESS_LOSS, expert, excess_loss)
        _add_evidence(admitted, cells.LINEAR_REGRET, expert, regret)
        state[cells.LINEAR_REGRET_SQUARES, expert] += regret * regret
        max_squared_regret = max(max_squared_regret, regret * regret)
    admitted.shared[cells.MAX_SQUARED_REGRET] = max_squared_regret


@compiled
def _compute_linear_regret(context: RoundContext, value: float, gradient: float, scale: float) -> float:
    return saturate(gradient * saturate((context.saved[cells.WEIGHTED_MEAN] - value) / scale))


@compiled
def _add_evidence(context: RoundContext, row: int, expert: int, evidence: float) -> None:
    context.state[row, expert] += (1 - POOLED_SHARE) * evidence
    context.pooled[row, expert] += POOLED_SHARE * evidence


@compiled
def update_candidates(context: RoundContext, gradient: float, scale: float, overlap: float) -> None:
    """Add the candidates' regrets under `gradient`, divided by `scale`. `overlap` inflates their variance."""
    shared = context.shared
    squares = 0.0
    for candidate in range(cells.CANDIDATE_COUNT):
        regret = _compute_linear_regret(context, context.saved[candidate], gradient, scale)
        cell = cells.CANDIDATE_REGRETS + candidate
        shared[cell] = apply_decay(shared[cell], LONG_DECAY) + regret
        squares += regret * regret / cells.CANDIDATE_COUNT
    previous = apply_decay(shared[cells.CANDIDATE_REGRET_SQUARES], LONG_DECAY * LONG_DECAY)
    shared[cells.CANDIDATE_REGRET_SQUARES] = previous + overlap * squares
