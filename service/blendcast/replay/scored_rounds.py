"""The learned rounds of a replay as columns: the input of the baselines and of the statistics."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from blendcast.learning.jit import Floats, Ints


class ScoredRounds(NamedTuple):
    """All learned rounds of some series that share a loss function.

    A row is one quantile level of one round. The rows of a series are adjacent, in the order of learning.
    Kernels skip a row whose outcome is NaN or whose predictions are all NaN.
    """

    loss: int
    """The code of the loss function."""
    time_count: int
    """An upper bound on `time_indices`."""

    # One entry per series.
    series_indices: Ints
    """The caller's index of each series."""
    row_starts: Ints
    """The first row of each series, followed by the row count."""
    level_counts: Ints
    """The number of quantile levels, or 0 for point predictions."""
    expert_indices: NDArray[np.int32]
    """By series and column of `values`: the caller's index of the expert."""

    # One entry per row.
    values: Floats
    """Predictions by row and column. NaN marks a sleeping expert."""
    outcomes: Floats
    blends: Floats
    levels: Floats
    """The level of pinball loss."""
    time_indices: Ints
    """Increases with time. Rounds of different series with equal indices count as simultaneous."""
