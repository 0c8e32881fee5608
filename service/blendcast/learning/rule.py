"""The interface of a rule, and the arithmetic that rules share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from blendcast.learning.jit import Floats, Indices, compiled
from blendcast.learning.layout import LAST_ROUND, PRIOR
from blendcast.learning.losses import LOG, compute_gradient, compute_loss, saturate

# Added to a divisor that may be 0. It is too small to change any other divisor.
EPSILON = 1e-300


class Hyperparameters(NamedTuple):
    """A group's learning settings as floats. NaN means unset."""

    loss: float
    quantile: float
    gradient: float
    eta: float
    loss_bound: float
    discount: float
    alpha: float
    penalty: float
    fixed_roster: float


class RoundContext(NamedTuple):
    """One round at one quantile level. Arrays are indexed by expert index, and the rule's cells from 0."""

    parameters: Hyperparameters
    loss: int
    level: float
    shared: Floats  # the rule's cells that belong to no expert
    state: Floats  # the rule's rows: state[row, expert]
    statistics: Floats  # the rows that every rule has; see layout.py
    saved: Floats  # saved context: written by the blend step, and read by the learn step
    predictions: Floats
    awake: Indices  # indices of the experts with a prediction; never empty
    weights: Floats  # output of `compute_blend` for the awake experts; scratch for `update_state`
    pooled: Floats  # rows like `state`; increments here are averaged over levels and added to each level
    median_offset: float  # offset of this round's blend at level 0.5, which is computed first, or NaN


class RoundLosses(NamedTuple):
    """The outcome of a round, and the losses at one level."""

    outcome: float
    blend: float  # the published value, which may come from older weights
    blend_loss: float
    mean_loss: float
    median_loss: float
    expert_losses: Floats  # valid for the awake experts
    regrets: Floats  # blend loss minus expert loss, linearized if `gradient` is set; 0 for sleeping experts


type Blend = tuple[float, float]  # the value, and the offset that it includes


@compiled
def skip_seeding(shared: Floats, sibling_shared: Floats) -> None:
    """The `seed_state` of rules that take nothing from other horizons."""


@dataclass(frozen=True)
class Rule:
    """An aggregation rule. All its functions but `compute_bound` are compiled into the kernel.

    `compute_blend` may write only `context.weights` and `context.saved`. `initialize_expert` sets the
    state of a new expert just before its first learned round. `update_state` returns True if it rejects the
    outcome. `seed_state` receives the shared cells of a model and those of another horizon of its stream.
    `compute_bound` returns the bound on the regret against one expert, given the hyperparameters, the
    rule's shared cells, that expert's cells and its share of the prior.
    """

    name: str
    compute_blend: Callable[[RoundContext], Blend]
    initialize_expert: Callable[[RoundContext, int], None]
    update_state: Callable[[RoundContext, RoundLosses], bool | None]
    seed_state: Callable[[Floats, Floats], None] = skip_seeding
    shared_cell_count: int = 0
    row_count: int = 0
    context_cell_count: int = 0
    is_pairwise: bool = False  # whether it has one more row for each expert
    pooled_row_count: int = 0  # the leading rows that `update_state` adds to through `context.pooled`
    compute_bound: Callable[[Hyperparameters, Floats, Floats, float], float] | None = None


@compiled
def keep_initial_state(context: RoundContext, expert: int) -> None:
    """The `initialize_expert` of rules whose new experts start with zeroed state."""


@compiled
def skip_update(context: RoundContext, losses: RoundLosses) -> None:
    """The `update_state` of the baselines."""


@compiled
def is_initialized(context: RoundContext, expert: int) -> bool:
    """Return whether the rule has state for `expert`."""
    return bool(context.statistics[LAST_ROUND, expert] != 0)


@compiled
def replace_awake(context: RoundContext, awake: Indices) -> RoundContext:
    """Return `context` with another `awake`. Numba does not support `_replace`."""
    return RoundContext(
        parameters=context.parameters,
        loss=context.loss,
        level=context.level,
        shared=context.shared,
        state=context.state,
        statistics=context.statistics,
        saved=context.saved,
        predictions=context.predictions,
        awake=awake,
        weights=context.weights,
        pooled=context.pooled,
        median_offset=context.median_offset,
    )


@compiled
def count_initialized(context: RoundContext) -> int:
    """Return the number of initialized experts in `context`, awake or sleeping."""
    count = 0
    for expert in range(len(context.predictions)):
        count += is_initialized(context, expert)
    return count


@compiled
def average_initialized(context: RoundContext, values: Floats) -> float:
    """Return the prior-weighted mean of `values` over the initialized awake experts, or 0 if none is."""
    total = 0.0
    prior_sum = 0.0
    for expert in context.awake:
        if is_initialized(context, expert):
            total += context.statistics[PRIOR, expert] * values[expert]
            prior_sum += context.statistics[PRIOR, expert]
    return total / prior_sum if prior_sum else 0.0


@compiled
def compute_weighted_mean(context: RoundContext) -> Blend:
    """Blend by `context.weights` times the priors. An uninitialized expert gets the mean weight."""
    weights = context.weights
    mean_weight = average_initialized(context, weights)
    total = 0.0
    for expert in context.awake:
        if mean_weight < EPSILON:
            weights[expert] = 1.0
        elif not is_initialized(context, expert):
            weights[expert] = mean_weight
        weights[expert] *= context.statistics[PRIOR, expert]
        total += weights[expert]
    value = 0.0
    minimum = math.inf
    maximum = -math.inf
    for expert in context.awake:
        weights[expert] /= total
        value += weights[expert] * context.predictions[expert]
        minimum = min(minimum, context.predictions[expert])
        maximum = max(maximum, context.predictions[expert])
    # Rounding errors must not move the mean outside the range of the predictions.
    return min(max(value, minimum), maximum), 0.0


@compiled
def find_max_score(context: RoundContext, scores: Floats) -> float:
    """Return the maximum of `scores` over the initialized awake experts, or -inf."""
    max_score = -math.inf
    for expert in context.awake:
        if is_initialized(context, expert):
            max_score = max(max_score, scores[expert])
    return max_score


@compiled
def compute_softmax_mean(context: RoundContext, scores: Floats, temperature: float) -> Blend:
    """Blend with weights proportional to prior * exp(`scores` / `temperature`)."""
    max_score = find_max_score(context, scores)
    for expert in context.awake:
        context.weights[expert] = compute_relative_weight(scores[expert] - max_score, temperature)
    return compute_weighted_mean(context)


@compiled
def compute_relative_weight(gap: float, temperature: float) -> float:
    """Return exp(`gap` / `temperature`) for `gap` <= 0. At temperature 0, only a gap of 0 has weight."""
    return 1.0 if gap >= 0 else math.exp(gap / temperature)


@compiled
def compute_initial_score(context: RoundContext, scores: Floats, temperature: float) -> float:
    """Return the score that gives a new expert the mean softmax weight of the other awake experts."""
    max_score = find_max_score(context, scores)
    if max_score == -math.inf:
        return 0.0
    for expert in context.awake:
        context.weights[expert] = compute_relative_weight(scores[expert] - max_score, temperature)
    return max_score + temperature * math.log(average_initialized(context, context.weights))


@compiled
def compute_linear_blend(context: RoundContext, weights: Floats, total: float) -> Blend:
    """Blend by `weights` of any sign that sum to `total`. Awake experts split the sleeping ones' weight."""
    awake_weight = 0.0
    initialized_count = 0
    for expert in context.awake:
        if is_initialized(context, expert):
            awake_weight += weights[expert]
            initialized_count += 1
    if initialized_count == 0:
        return compute_weighted_mean(context)
    # Rounding errors must not make a weight negative.
    sleeping_weight = total - awake_weight if abs(total - awake_weight) > 1e-14 else 0.0
    value = 0.0
    for expert in context.awake:
        weight = total / initialized_count
        if is_initialized(context, expert):
            weight = weights[expert] + sleeping_weight / initialized_count
        context.weights[expert] = weight * initialized_count / len(context.awake)
        value += saturate(context.weights[expert] * context.predictions[expert])
    clamped = min(max(value, 0.0), 1.0) if context.loss == LOG else value
    return clamped, clamped - value


@compiled
def compute_mean(context: RoundContext) -> float:
    """Return the unweighted mean of the awake predictions in `context`."""
    mean = 0.0
    for expert in context.awake:
        mean += context.predictions[expert] / len(context.awake)
    return mean


@compiled
def compute_median(predictions: Floats, awake: Indices, scratch: Floats) -> float:
    """Return the median of `predictions[awake]`, and leave those values sorted at the start of `scratch`."""
    count = len(awake)
    for index in range(count):
        scratch[index] = predictions[awake[index]]
    sort_prefix(scratch, count)
    return float(scratch[(count - 1) // 2] / 2 + scratch[count // 2] / 2)


@compiled
def sort_prefix(values: Floats, count: int) -> None:
    """Sort `values[:count]` in place. This Shell sort compiles much faster than numba's sort."""
    if count <= 16:  # more comparisons, but no mispredicted branches
        for end in range(1, count):
            value = values[end]
            for index in range(end):
                smaller = min(values[index], value)
                value = max(values[index], value)
                values[index] = smaller
            values[end] = value
        return
    gap = 1
    while gap < count // 9:
        gap = 3 * gap + 1
    while gap:
        for end in range(gap, count):
            value = values[end]
            index = end
            while index >= gap and values[index - gap] > value:
                values[index] = values[index - gap]
                index -= gap
            values[index] = value
        gap //= 3


@compiled
def compute_losses(
    context: RoundContext, blend: float, outcome: float, expert_losses: Floats, regrets: Floats
) -> RoundLosses:
    """Score the published `blend` and the predictions on `outcome`, into `expert_losses` and `regrets`."""
    blend_loss = compute_loss(context.loss, context.level, blend, outcome)
    gradient = compute_gradient(context.loss, context.level, blend, outcome)
    for expert in range(len(regrets)):
        regrets[expert] = 0.0
    for expert in context.awake:
        prediction = context.predictions[expert]
        expert_losses[expert] = compute_loss(context.loss, context.level, prediction, outcome)
        if context.parameters.gradient:
            regrets[expert] = saturate(gradient * saturate(blend - prediction))
        else:
            regrets[expert] = blend_loss - expert_losses[expert]
    median = compute_median(context.predictions, context.awake, context.weights)
    return RoundLosses(
        outcome=outcome,
        blend=blend,
        blend_loss=blend_loss,
        mean_loss=compute_loss(context.loss, context.level, compute_mean(context), outcome),
        median_loss=compute_loss(context.loss, context.level, median, outcome),
        expert_losses=expert_losses,
        regrets=regrets,
    )
