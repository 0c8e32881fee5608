"""Runs one series of arrays directly through a rule's kernel, for benchmarks and tests."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from blendcast.learning import layout
from blendcast.learning.jit import Floats
from blendcast.learning.learner import POINT, Learner
from blendcast.learning.scores import Scorecard, compute_current_weights, read_scorecard
from blendcast.learning.spec import Learning


class Blends(NamedTuple):
    """Arrays indexed by round, and then by level for quantiles."""

    values: Floats
    offsets: Floats
    weights: Floats
    limits: Floats  # [round, interval, low or high]


class KernelDriver:
    """A model of `expert_count` experts named e1, e2 and so on, under the learning `settings`."""

    def __init__(
        self,
        expert_count: int,
        *,
        levels: tuple[float, ...] = POINT,
        fixed_roster: bool = False,
        intervals: tuple[int, ...] = (),
        **settings: Any,
    ) -> None:
        self.learner = Learner(Learning(**settings), fixed_roster=fixed_roster, intervals=intervals)
        self.expert_names = [f"e{index + 1}" for index in range(expert_count)]
        self.levels = levels
        self.model = self.learner.create_model(self.expert_names, levels)

    def run_rounds(
        self, predictions: ArrayLike, outcomes: ArrayLike, delay: int = 0, block_size: int = 1
    ) -> Blends:
        """Blend `predictions`, indexed [round, expert] or [round, level, expert], and learn `outcomes`.

        Blocks of `block_size` rounds are blended together, and their outcomes arrive `delay` blocks late.
        """
        round_count = np.size(outcomes)
        expert_count = len(self.expert_names)
        level_count = len(self.levels)
        block_layout = self.learner.layout
        rounds = np.full((round_count, self.learner.get_round_size(expert_count, level_count)), np.nan)
        level_starts = np.arange(level_count) * layout.get_round_level_size(block_layout, expert_count)
        prediction_cells = level_starts[:, None] + np.arange(expert_count)
        rounds[:, prediction_cells] = np.reshape(predictions, (round_count, level_count, expert_count))
        rounds[:, -1] = outcomes
        results = np.empty((round_count, layout.get_result_size(block_layout, expert_count, level_count)))
        cells = np.concatenate([self.model, rounds.ravel(), results.ravel()])
        results_start = len(self.model) + rounds.size

        issue_times = np.arange(round_count) // block_size
        order = np.argsort(np.concatenate([issue_times, issue_times + delay + 0.5]), kind="stable")
        round_indices = order % round_count
        steps = np.broadcast_arrays(
            np.where(order < round_count, layout.BLEND, layout.LEARN),
            0,
            len(self.model) + round_indices * rounds.shape[1],
            expert_count,
            results_start + round_indices * results.shape[1],
        )
        self.learner.run(cells, np.column_stack(steps))

        self.model = cells[: len(self.model)].copy()
        results = cells[results_start:].reshape(results.shape)
        limits_start = level_count * (layout.RESULT_HEADER_SIZE + expert_count)
        intervals = results[:, limits_start:].reshape(round_count, -1, layout.RESULT_INTERVAL_SIZE)
        by_level = results[:, :limits_start]
        if self.levels != POINT:
            by_level = by_level.reshape(round_count, level_count, -1)
        return Blends(
            values=by_level[..., layout.VALUE],
            offsets=by_level[..., layout.OFFSET],
            weights=by_level[..., layout.RESULT_HEADER_SIZE :],
            limits=intervals[..., [layout.LOW, layout.HIGH]],
        )

    def get_scorecard(self) -> Scorecard:
        """Return the model's scores."""
        return read_scorecard(self.learner, self.model, self.expert_names)

    def compute_weights(self, awake: list[bool] | None = None) -> Floats:
        """Return the current weights of the `awake` experts, by default all."""
        awake = [True] * len(self.expert_names) if awake is None else awake
        return compute_current_weights(self.learner, self.model, awake)


def blend_rounds(
    predictions: ArrayLike, outcomes: ArrayLike, delay: int = 0, block_size: int = 1, **settings: Any
) -> Blends:
    """Return `KernelDriver.run_rounds` for a new model with these `settings`."""
    driver = KernelDriver(np.shape(predictions)[-1], **settings)
    return driver.run_rounds(predictions, outcomes, delay, block_size)
