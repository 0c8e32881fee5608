"""Moves the blend towards any expert that beats it by more than chance explains, which bounds the regret.

An expert is *covered* in a round if its prediction is admitted or plausible. R sums its regrets r over the
accepted rounds in which it is covered, V sums their squares, and its excess is u = R - 4 sqrt(V). Q is
the regret against the unguarded blend, floored at 0. The published value is the mean of the unguarded
blend, with weight Q, and of the covered predictions, each with weight max(u, 0).

Proof of the bound. Let P = Q^2 + sum of max(u, 0)^2. A round raises u by at most r, so it raises P by at
most 2 S + D. S is the sum of weight times regret, and D sums r^2 over the terms of P that are positive
before or after. GUARD_SQUARES sums D, and GUARD_DELAY_COST is at least the sum of 2 S. So for every expert

    R <= 4 sqrt(V) + sqrt(P) <= 4 sqrt(V) + sqrt(GUARD_SQUARES + GUARD_DELAY_COST).

If the published value used the current weights, the loss's convexity gives S <= 0, and the delay cost is 0.
"""

import math

from blendcast.learning.jit import Floats, compiled
from blendcast.learning.losses import clamp, compute_loss
from blendcast.learning.rule import Hyperparameters, RoundContext, RoundLosses
from blendcast.learning.rules.auto import cells
from blendcast.learning.rules.auto.admission import is_admitted, is_plausible

ALLOWANCE = 4  # in square roots of V


@compiled
def _is_covered(context: RoundContext, expert: int) -> bool:
    prediction = context.predictions[expert]
    return is_admitted(context.saved, prediction) or is_plausible(context.saved, prediction)


@compiled
def _compute_excess(regret: float, squares: float) -> float:
    if regret * abs(regret) <= ALLOWANCE * ALLOWANCE * squares:  # the usual case needs no square root
        return 0.0
    return max(regret - ALLOWANCE * math.sqrt(squares), 0.0)


@compiled
def _get_guard_weight(context: RoundContext, expert: int) -> float:
    state = context.state
    excess = _compute_excess(state[cells.COVERED_REGRET, expert], state[cells.COVERED_REGRET_SQUARES, expert])
    return excess if excess and _is_covered(context, expert) else 0.0


@compiled
def apply_guard(context: RoundContext, value: float, offset: float) -> tuple[float, float]:
    """Return the value and offset to publish for the unguarded `value` and `offset`, and set the weights."""
    total = 0.0
    for expert in context.awake:
        total += _get_guard_weight(context, expert)
    context.saved[cells.UNGUARDED_VALUE] = value if total else math.nan
    if not total:
        return value, offset
    total += context.shared[cells.UNGUARDED_REGRET]
    unguarded_share = context.shared[cells.UNGUARDED_REGRET] / total
    guarded = unguarded_share * value
    minimum = value
    maximum = value
    for expert in context.awake:
        share = _get_guard_weight(context, expert) / total
        context.weights[expert] = unguarded_share * context.weights[expert] + share
        if share:
            guarded += share * context.predictions[expert]
            minimum = min(minimum, context.predictions[expert])
            maximum = max(maximum, context.predictions[expert])
    return clamp(guarded, minimum, maximum), unguarded_share * offset


@compiled
def update_guard(context: RoundContext, losses: RoundLosses, unguarded_value: float) -> None:
    """Add the `losses` of an accepted round, whose blend before the guard was `unguarded_value`."""
    shared = context.shared
    state = context.state
    regret = losses.blend_loss - compute_loss(context.loss, context.level, unguarded_value, losses.outcome)
    weighted_regret = shared[cells.UNGUARDED_REGRET] * regret
    shared[cells.GUARD_SQUARES] += regret * regret
    shared[cells.UNGUARDED_REGRET] = max(shared[cells.UNGUARDED_REGRET] + regret, 0.0)
    for expert in context.awake:
        if _is_covered(context, expert):
            regret = losses.blend_loss - losses.expert_losses[expert]
            total = state[cells.COVERED_REGRET, expert]
            squares = state[cells.COVERED_REGRET_SQUARES, expert]
            if _compute_excess(total + max(regret, 0.0), squares):
                weighted_regret += _compute_excess(total, squares) * regret
                shared[cells.GUARD_SQUARES] += regret * regret
            state[cells.COVERED_REGRET, expert] = total + regret
            state[cells.COVERED_REGRET_SQUARES, expert] = squares + regret * regret
    shared[cells.GUARD_DELAY_COST] = max(shared[cells.GUARD_DELAY_COST] + 2 * weighted_regret, 0.0)


def compute_bound(parameters: Hyperparameters, shared: Floats, expert_state: Floats, share: float) -> float:
    """Return the bound on the covered regret against the expert whose cells are `expert_state`."""
    potential = shared[cells.GUARD_SQUARES] + shared[cells.GUARD_DELAY_COST]
    return ALLOWANCE * math.sqrt(expert_state[cells.COVERED_REGRET_SQUARES]) + math.sqrt(potential)
