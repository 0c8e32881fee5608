"""The baselines that need all outcomes in advance: each single expert, and the best fixed convex mix.

Both follow R's opera for sleeping experts. A single expert's missing predictions are replaced by the mean
of the awake experts. A mix has its weights renormalized over the awake experts, which makes the problem
non-convex, so the search then finds a local optimum.

The mix is fitted by damped Newton steps, each a small quadratic program on the simplex. A loss that is not
differentiable is approximated by sqrt(error^2 + smoothing^2), and `smoothing` decreases in stages.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from blendcast.learning.jit import OPTIONS, Floats, compile_entry_point, compiled
from blendcast.learning.losses import (
    LOG,
    MIN_PROBABILITY,
    PERCENTAGE,
    PINBALL,
    SQUARE,
    compute_gradient,
    compute_loss,
)
from blendcast.replay.scored_rounds import ScoredRounds

SAMPLE_ROW_COUNT = 20_000
"""A longer series is fitted on about this many rows first."""

_BLOCK_ROW_COUNT = 128  # rows whose outer products are added to the Hessian together
_INITIAL_SMOOTHING = 0.3  # as a fraction of the mean loss
_SMOOTHING_DIVISOR = 5.0
_SMOOTHING_STAGE_COUNT = 4
_MAX_NEWTON_STEPS = 40
_MIN_STEP_SIZE = 1e-4

type _RowRange = tuple[int, int, int]  # start, stop and step


class Baselines(NamedTuple):
    """Total losses by series. For quantiles, they are means over the levels."""

    expert_losses: Floats
    """By series and expert. NaN for an expert with no scored prediction in the series."""
    mix_weights: Floats
    """By series and expert."""
    mix_losses: Floats


class _Workspace(NamedTuple):
    gradient: Floats
    hessian: Floats
    block: Floats
    trial_weights: Floats
    target_weights: Floats


def compute_baselines(rounds: ScoredRounds) -> Baselines:
    """Return each expert's loss and the best fixed mix, for every series in `rounds`."""
    expert_losses = _compute_expert_losses(rounds)
    mix_weights, mix_losses = _fit_mixes(rounds, expert_losses)
    level_counts = np.maximum(rounds.level_counts, 1)
    return Baselines(expert_losses / level_counts[:, None], mix_weights, mix_losses / level_counts)


def _compute_expert_losses(rounds: ScoredRounds) -> Floats:
    """Return the total losses in `rounds` by series and expert, summed over levels."""
    losses = np.zeros((len(rounds.series_indices), rounds.values.shape[1]))
    row_counts = np.zeros_like(losses)
    _add_expert_losses(rounds, losses, row_counts)
    return np.where(row_counts > 0, losses, np.nan)


def _fit_mixes(rounds: ScoredRounds, expert_losses: Floats) -> tuple[Floats, Floats]:
    """Return the best weights of each series, and their total loss."""
    is_present = ~np.isnan(expert_losses)
    weights = is_present / np.maximum(is_present.sum(axis=1, keepdims=True), 1)
    series_count, expert_count = weights.shape
    losses = np.zeros(series_count)
    workspace = _Workspace(
        gradient=np.zeros(expert_count),
        hessian=np.zeros((expert_count, expert_count)),
        block=np.zeros((expert_count, _BLOCK_ROW_COUNT)),
        trial_weights=np.zeros(expert_count),
        target_weights=np.zeros(expert_count),
    )
    _fit_each_series(rounds, weights, losses, workspace)

    # A single expert is also a mix, and with extreme outliers it can beat the fitted one.
    best_experts = np.where(is_present, expert_losses, np.inf).argmin(axis=1)
    best_expert_losses = expert_losses[np.arange(series_count), best_experts]
    is_expert_better = best_expert_losses < losses
    weights[is_expert_better] = np.arange(expert_count) == best_experts[is_expert_better, None]
    losses[is_expert_better] = best_expert_losses[is_expert_better]
    return weights, losses


@compile_entry_point
def _add_expert_losses(rounds: ScoredRounds, losses: Floats, row_counts: Floats) -> None:
    expert_count = rounds.values.shape[1]
    for series in range(len(rounds.series_indices)):
        for row in range(rounds.row_starts[series], rounds.row_starts[series + 1]):
            outcome = rounds.outcomes[row]
            level = rounds.levels[row]
            if math.isnan(outcome):
                continue
            value_sum = 0.0
            awake_count = 0
            for expert in range(expert_count):
                value = rounds.values[row, expert]
                if not math.isnan(value):
                    losses[series, expert] += compute_loss(rounds.loss, level, value, outcome)
                    row_counts[series, expert] += 1
                    value_sum += value
                    awake_count += 1
            if 0 < awake_count < expert_count:
                mean_loss = compute_loss(rounds.loss, level, value_sum / awake_count, outcome)
                for expert in range(expert_count):
                    if math.isnan(rounds.values[row, expert]):
                        losses[series, expert] += mean_loss


@compile_entry_point
def _fit_each_series(rounds: ScoredRounds, weights: Floats, losses: Floats, workspace: _Workspace) -> None:
    is_smooth = rounds.loss in (SQUARE, LOG)
    stage_count = 1 if is_smooth else _SMOOTHING_STAGE_COUNT
    for series in range(len(rounds.series_indices)):
        start = rounds.row_starts[series]
        stop = rounds.row_starts[series + 1]
        sample_step = (stop - start) // SAMPLE_ROW_COUNT | 1
        fraction = _INITIAL_SMOOTHING
        # Stage -1 only measures the loss, which scales `smoothing`. A sampled series ends on all rows.
        for stage in range(0 if is_smooth else -1, stage_count + (sample_step > 1)):
            smoothing = fraction * losses[series] * sample_step / (stop - start)
            if stage < 0:
                tolerance = math.inf
            elif is_smooth:
                tolerance = 1e-9
            else:
                tolerance = 0.03 * fraction if stage < stage_count - 1 else 1e-5
            rows = (start, stop, sample_step if stage < stage_count else 1)
            losses[series] = _run_newton_steps(rounds, rows, weights[series], smoothing, tolerance, workspace)
            if 0 <= stage < stage_count - 1:
                fraction /= _SMOOTHING_DIVISOR


@compiled
def _run_newton_steps(
    rounds: ScoredRounds,
    rows: _RowRange,
    weights: Floats,
    smoothing: float,
    tolerance: float,
    workspace: _Workspace,
) -> float:
    """Update `weights` until the predicted relative decrease is below `tolerance`. Return their loss."""
    trial_weights = workspace.trial_weights
    target_weights = workspace.target_weights
    loss = objective = math.inf
    step_size = 0.0
    for _ in range(_MAX_NEWTON_STEPS):
        for expert in range(len(weights)):
            trial_weights[expert] = weights[expert] + step_size * (target_weights[expert] - weights[expert])
        # The first step takes its curvature from the previous stage's smoothing, to avoid overshooting.
        hessian_smoothing = smoothing if step_size else smoothing * _SMOOTHING_DIVISOR
        trial_loss, trial_objective = _evaluate_mix(rounds, rows, smoothing, hessian_smoothing, workspace)
        if trial_objective < objective or not step_size:
            loss = trial_loss
            objective = trial_objective
            step_size = 1.0
            for expert in range(len(weights)):
                weights[expert] = target_weights[expert] = trial_weights[expert]
            if not _minimize_quadratic_model(workspace, tolerance * loss / 100) > tolerance * loss:
                break
        elif step_size < _MIN_STEP_SIZE:
            break
        else:
            step_size /= 3
    return loss


@compiled
def _evaluate_mix(
    rounds: ScoredRounds, rows: _RowRange, smoothing: float, hessian_smoothing: float, workspace: _Workspace
) -> tuple[float, float]:
    """Return the loss and the smoothed loss of `workspace.trial_weights`.

    The gradient and the Gauss-Newton Hessian of the smoothed loss are stored in `workspace`.
    """
    weights = workspace.trial_weights
    expert_count = len(weights)
    for expert in range(expert_count):
        workspace.gradient[expert] = 0.0
        for other in range(expert_count):
            workspace.hessian[expert, other] = 0.0
    total_loss = total_objective = 0.0
    block_size = np.int64(0)  # a literal 0 would compile `_add_outer_products` twice
    for row in range(rows[0], rows[1], rows[2]):
        outcome = rounds.outcomes[row]
        weighted_sum = weight_sum = value_sum = 0.0
        awake_count = 0
        for expert in range(expert_count):
            value = rounds.values[row, expert]
            if not math.isnan(value):
                weighted_sum += weights[expert] * value
                weight_sum += weights[expert]
                value_sum += value
                awake_count += 1
        if math.isnan(outcome) or not awake_count:
            continue
        mix = weighted_sum / weight_sum if weight_sum > 0 else value_sum / awake_count
        normalizer = 1 / weight_sum if weight_sum > 0 else 0.0
        loss, objective, slope, root_curvature = _compute_smoothed_loss(
            rounds.loss, rounds.levels[row], mix, outcome, smoothing, hessian_smoothing
        )
        total_loss += loss
        total_objective += objective
        for expert in range(expert_count):
            value = rounds.values[row, expert]
            mix_derivative = 0.0 if math.isnan(value) else (value - mix) * normalizer
            workspace.gradient[expert] += slope * mix_derivative
            workspace.block[expert, block_size] = root_curvature * mix_derivative
        block_size += 1
        if block_size == _BLOCK_ROW_COUNT:
            _add_outer_products(workspace.block, block_size, workspace.hessian)
            block_size -= _BLOCK_ROW_COUNT
    _add_outer_products(workspace.block, block_size, workspace.hessian)
    return total_loss, total_objective


@compiled
def _compute_smoothed_loss(
    loss: int, level: float, mix: float, outcome: float, smoothing: float, hessian_smoothing: float
) -> tuple[float, float, float, float]:
    """Return the exact loss, the smoothed loss, its derivative, and the square root of its curvature."""
    exact_loss = compute_loss(loss, level, mix, outcome)
    if loss == SQUARE:
        return exact_loss, exact_loss, compute_gradient(loss, level, mix, outcome), math.sqrt(2.0)
    if loss == LOG:
        probability = min(max(mix, MIN_PROBABILITY), 1 - MIN_PROBABILITY)
        complement = 1 - probability
        curvature = outcome / (probability * probability) + (1 - outcome) / (complement * complement)
        return exact_loss, exact_loss, compute_gradient(loss, level, mix, outcome), math.sqrt(curvature)
    scale = 0.5 if loss == PINBALL else 1 / outcome if loss == PERCENTAGE else 1.0
    linear_term = 0.5 - level if loss == PINBALL else 0.0
    error = scale * (mix - outcome)
    norm = math.sqrt(error * error + smoothing * smoothing)
    hessian_norm = math.sqrt(error * error + hessian_smoothing * hessian_smoothing)
    root_curvature = scale * hessian_smoothing / (hessian_norm * math.sqrt(hessian_norm))
    smoothed_loss = norm + linear_term * (mix - outcome)
    return exact_loss, smoothed_loss, scale * error / norm + linear_term, root_curvature


@numba.njit(fastmath={"reassoc", "contract"}, no_cpython_wrapper=True, **OPTIONS)  # type: ignore[untyped-decorator]
def _add_outer_products(block: Floats, column_count: int, hessian: Floats) -> None:
    for expert in range(len(block)):
        for other in range(expert + 1):
            product = 0.0
            for column in range(column_count):
                product += block[expert, column] * block[other, column]
            hessian[expert, other] += product
            hessian[other, expert] = hessian[expert, other]


@compiled
def _minimize_quadratic_model(workspace: _Workspace, min_decrease: float) -> float:
    """Move `workspace.target_weights` to the model's minimum on the simplex. Return the decrease.

    Each iteration moves weight to the expert with the lowest gradient, from the expert that gives the
    largest decrease. It stops after a decrease of at most `min_decrease`.
    """
    weights = workspace.target_weights
    gradient = workspace.gradient
    hessian = workspace.hessian
    total_decrease = 0.0
    for _ in range(100 * len(weights)):
        destination = 0
        for expert in range(len(weights)):
            if gradient[expert] < gradient[destination]:
                destination = expert
        source = 0
        amount = decrease = 0.0
        for expert in range(len(weights)):
            gap = gradient[expert] - gradient[destination]
            if weights[expert] > 0 and gap > 0:
                curvature = hessian[expert, expert] + hessian[destination, destination]
                curvature -= 2 * hessian[destination, expert]
                shift = gap / curvature if gap < curvature * weights[expert] else weights[expert]
                if shift * (gap - curvature * shift / 2) > decrease:
                    source = expert
                    amount = shift
                    decrease = shift * (gap - curvature * shift / 2)
        weights[source] -= amount
        weights[destination] += amount
        total_decrease += decrease
        if not decrease > min_decrease:
            break
        for expert in range(len(weights)):
            gradient[expert] += amount * (hessian[destination, expert] - hessian[source, expert])
    return total_decrease
