"""Keeps the offset out of rounds in which every expert predicts a known value, such as 0 on closed days.

A round is *anchored* if its predictions are much closer to the anchor than predictions usually are. The
anchor starts at 0, and moves to any value that several experts predict unanimously and exactly.
"""

import math

from blendcast.learning.jit import Floats, compiled
from blendcast.learning.rule import RoundContext
from blendcast.learning.rules.auto import cells

ANCHOR_RADIUS = 0.03  # in usual distances from the anchor
DISTANCE_RATE = 0.05
NEGLIGIBLE_ERROR = 0.1  # in mean errors


@compiled
def _is_anchored(shared: Floats, median: float, spread: float) -> bool:
    return bool(abs(median - shared[cells.ANCHOR]) + spread <= ANCHOR_RADIUS * shared[cells.ANCHOR_DISTANCE])


@compiled
def get_max_offset(shared: Floats, median: float, spread: float) -> float:
    """Return the limit on the absolute offset of a round whose predictions have `median` and `spread`."""
    return 2 * shared[cells.ANCHOR_ERROR] if _is_anchored(shared, median, spread) else math.inf


@compiled
def update_anchor(admitted: RoundContext, error: float, spread: float) -> bool:
    """Learn the median's `error`. Return whether the round is anchored and says nothing about the others."""
    shared = admitted.shared
    median = admitted.saved[cells.MEDIAN_CANDIDATE]
    if error == 0 and spread == 0 and len(admitted.awake) > 1:
        shared[cells.ANCHOR] = median
    is_anchored = _is_anchored(shared, median, spread)
    distance = cells.apply_decay(shared[cells.ANCHOR_DISTANCE], 1 - DISTANCE_RATE)
    shared[cells.ANCHOR_DISTANCE] = distance + DISTANCE_RATE * abs(median - shared[cells.ANCHOR])
    if is_anchored:
        shared[cells.ANCHOR_ERROR] = error
    return is_anchored and error <= NEGLIGIBLE_ERROR * shared[cells.ERROR_SCALE]
