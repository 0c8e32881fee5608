"""Reads scores and current weights from model blocks. No other module interprets their cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from blendcast.learning import intervals, layout
from blendcast.learning.jit import Floats
from blendcast.learning.learner import Learner
from blendcast.learning.rules.auto import AUTO
from blendcast.learning.rules.auto import cells as auto_cells


@dataclass(frozen=True)
class Totals:
    """Sums over a set of rounds. For quantiles, a round's loss is its mean pinball loss over levels."""

    rounds: int
    blend_loss: float
    mean_loss: float
    median_loss: float
    expert_regret: dict[str, float]  # for the experts that took part in one of the rounds

    @property
    def regret(self) -> float:
        """The largest regret against any expert."""
        return max(self.expert_regret.values(), default=0.0)

    @property
    def best_expert_loss(self) -> float:
        """The loss of the best expert, which is charged the blend's loss in rounds that it slept."""
        return self.blend_loss - self.regret


@dataclass(frozen=True)
class Scorecard(Totals):
    """The totals over every round that has an outcome, and the other scores of one series.

    `accepted` leaves out the outcomes that the rule rejected, and each expert's regret there leaves out its
    implausible predictions. Only `auto` does either. `regret_bound` applies to `accepted.regret`.
    """

    regret_bound: float | None
    over_bound: int
    expert_rounds: dict[str, int]
    silent_rounds: dict[str, int]  # rounds learned since the expert was last awake
    coverage: dict[float, float]  # a central interval's nominal coverage, to the share of outcomes inside
    accepted: Totals
    rejected_outcomes: int
    excluded_predictions: dict[str, int]  # for the experts that have any
    offset: float | None  # before the regret guard, in the last accepted round; None if the rule has none


class ScoreTable:
    """The scores of many models of one `learner`, all with the same expert count and level count.

    `models` has one model block in each row. Every array returned is indexed by model first.
    """

    def __init__(self, learner: Learner, models: Floats) -> None:
        self.learner = learner
        self._models = models
        self._expert_count = int(models[0, layout.EXPERT_COUNT])
        self._level_count = int(models[0, layout.LEVEL_COUNT])
        level_size = layout.get_model_level_size(learner.layout, self._expert_count)
        level_cells = models[:, layout.MODEL_HEADER_SIZE :][:, : self._level_count * level_size]
        levels = level_cells.reshape(len(models), self._level_count, level_size)
        rows_start = layout.SCORE_CELL_COUNT + learner.rule.shared_cell_count
        row_count = layout.STATISTICS_ROW_COUNT + learner.rule.row_count
        rows = levels[:, :, rows_start : rows_start + row_count * self._expert_count]
        self._cells = levels[:, :, :rows_start]  # [model, level, cell]
        self._rows = rows.reshape(len(models), self._level_count, row_count, self._expert_count)
        self._is_auto = learner.rule is AUTO
        self._shared = self._cells[:, :, layout.SCORE_CELL_COUNT :]
        self._state = self._rows[:, :, layout.STATISTICS_ROW_COUNT :]
        self._interval_cells = models[:, layout.MODEL_HEADER_SIZE + level_cells.shape[1] :]

    @classmethod
    def read(cls, learner: Learner, cells: Floats, model_addresses: Sequence[int] | np.ndarray) -> Self:
        """Copy the models at `model_addresses` out of `cells`. There must be at least one."""
        first = cells[model_addresses[0] :]
        size = learner.get_model_size(int(first[layout.EXPERT_COUNT]), int(first[layout.LEVEL_COUNT]))
        return cls(learner, sliding_window_view(cells, size)[np.asarray(model_addresses)])

    @cached_property
    def round_counts(self) -> Floats:
        """Learned rounds."""
        return np.asarray(self._cells[:, :, layout.ROUND_COUNT].max(axis=1))

    @cached_property
    def over_bound_counts(self) -> Floats:
        """Rounds with a loss above `loss_bound`."""
        return np.asarray(self._cells[:, :, layout.OVER_BOUND].max(axis=1))

    @cached_property
    def losses(self) -> Floats:
        """Total losses of the blend, the mean and the median, as three columns."""
        return np.asarray(self._cells[:, :, layout.BLEND_LOSS : layout.MEDIAN_LOSS + 1].mean(axis=1))

    @cached_property
    def expert_round_counts(self) -> Floats:
        """Learned rounds in which each expert was awake."""
        return np.asarray(self._rows[:, :, layout.AWAKE_ROUNDS].max(axis=1))

    @cached_property
    def expert_regrets(self) -> Floats:
        """The regret against each expert, or -inf for one that was never awake."""
        return np.where(self.expert_round_counts > 0, self._rows[:, :, layout.REGRET].mean(axis=1), -np.inf)

    @cached_property
    def rejected_counts(self) -> Floats:
        """Rejected outcomes. For quantiles, the largest count of any level."""
        if not self._is_auto:
            return np.zeros(len(self._models))
        return np.asarray(self._shared[:, :, auto_cells.REJECTED_COUNT].max(axis=1))

    @cached_property
    def excluded_counts(self) -> Floats:
        """Each expert's excluded predictions. For quantiles, the largest count of any level."""
        if not self._is_auto:
            return np.zeros((len(self._models), self._expert_count))
        return np.asarray(self._state[:, :, auto_cells.EXCLUDED_COUNT].max(axis=1))

    @cached_property
    def accepted_losses(self) -> Floats:
        """`losses` without the rounds whose outcome was rejected."""
        if not self._is_auto:
            return self.losses
        losses = self._shared[:, :, auto_cells.ACCEPTED_BLEND_LOSS : auto_cells.ACCEPTED_MEDIAN_LOSS + 1]
        return np.asarray(losses.mean(axis=1))

    @cached_property
    def accepted_expert_regrets(self) -> Floats:
        """`expert_regrets` over the rounds that the regret bound covers, or -inf if there is none."""
        if not self._is_auto:
            return self.expert_regrets
        is_covered = (self._state[:, :, auto_cells.COVERED_REGRET_SQUARES] > 0).any(axis=1)
        was_admitted = self.expert_round_counts > self.excluded_counts
        regrets = self._state[:, :, auto_cells.COVERED_REGRET].mean(axis=1)
        return np.where(is_covered | was_admitted, regrets, -np.inf)

    @cached_property
    def accepted_regrets(self) -> Floats:
        """The largest of `accepted_expert_regrets`, or 0 before the first round."""
        largest = self.accepted_expert_regrets.max(axis=1, initial=-np.inf)
        return np.where(largest > -np.inf, largest, 0.0)

    @cached_property
    def silent_round_counts(self) -> Floats:
        """Rounds learned since each expert was last awake, or 0 for one that was never awake."""
        elapsed = self._cells[:, :, layout.ROUND_COUNT, None] + 1 - self._rows[:, :, layout.LAST_ROUND]
        # A level that an expert never predicted says nothing about its last round.
        elapsed = np.where(self._rows[:, :, layout.AWAKE_ROUNDS] > 0, elapsed, np.inf).min(axis=1)
        return np.where(self.expert_round_counts > 0, elapsed, 0.0)

    def count_coverage(self, nominal: float) -> tuple[Floats, Floats]:
        """Return how many central intervals of coverage `nominal` were scored, and how many held the outcome.

        An outcome on a limit is inside.
        """
        if self._level_count == 1 and nominal in self.learner.coverages:
            start = (
                layout.INTERVAL_HEADER_SIZE
                + self.learner.coverages.index(nominal) * layout.INTERVAL_STATE_SIZE
            )
            cells = self._interval_cells[:, start:]
            return cells[:, intervals.SCORED_COUNT], cells[:, intervals.COVERED_COUNT]
        levels = self._cells[:, :, layout.LEVEL]
        round_counts = self._cells[:, :, layout.ROUND_COUNT]
        below = self._cells[:, :, layout.OUTCOMES_BELOW]
        at_most = below + self._cells[:, :, layout.OUTCOMES_TIED]
        is_lower = abs(levels - (0.5 - nominal / 2)) < 1e-9
        is_upper = abs(levels - (0.5 + nominal / 2)) < 1e-9
        scored = np.minimum((round_counts * is_lower).sum(axis=1), (round_counts * is_upper).sum(axis=1))
        shares = (at_most * is_upper - below * is_lower) / np.maximum(round_counts, 1)
        return scored, scored * shares.sum(axis=1).clip(0)

    def compute_weights(self, awake: ArrayLike) -> Floats:
        """Return the weights, averaged over levels, if the `awake` experts all predicted the same."""
        block_layout = self.learner.layout
        model_count, model_size = self._models.shape
        round_level_size = layout.get_round_level_size(block_layout, self._expert_count)
        result_start = model_size + self.learner.get_round_size(self._expert_count, self._level_count)
        result_size = layout.get_result_size(block_layout, self._expert_count, self._level_count)
        blocks = np.full((model_count, result_start + result_size), math.nan)
        blocks[:, :model_size] = self._models
        level_indices = np.arange(self._level_count)[:, None]
        experts = np.arange(self._expert_count)
        predictions = np.where(awake, 0.5, math.nan)
        blocks[:, model_size + level_indices * round_level_size + experts] = predictions[..., None, :]
        starts = np.arange(model_count) * blocks.shape[1]
        steps = np.broadcast_arrays(
            layout.BLEND, starts, starts + model_size, self._expert_count, starts + result_start
        )
        self.learner.run(blocks.reshape(-1), np.column_stack(steps))
        result_levels = result_start + level_indices * (layout.RESULT_HEADER_SIZE + self._expert_count)
        weights = blocks[:, result_levels + layout.RESULT_HEADER_SIZE + experts]
        return np.asarray(np.where(np.isnan(weights), 0.0, weights).mean(axis=1))

    def get_scorecard(self, model_index: int, expert_names: Sequence[str]) -> Scorecard:
        """Return the scores of the model at `model_index`, whose experts are `expert_names`."""
        round_counts = self.expert_round_counts[model_index].tolist()
        regrets = self.expert_regrets[model_index].tolist()
        silent_counts = self.silent_round_counts[model_index].tolist()
        experts = {name: index for index, name in enumerate(expert_names) if round_counts[index]}
        accepted_regrets = self.accepted_expert_regrets[model_index].tolist()
        excluded_counts = self.excluded_counts[model_index].tolist()
        covered = {name: index for name, index in experts.items() if accepted_regrets[index] > -math.inf}
        best_expert = max(covered.values(), key=accepted_regrets.__getitem__, default=None)
        accepted_blend_loss, accepted_mean_loss, accepted_median_loss = self.accepted_losses[
            model_index
        ].tolist()
        accepted = Totals(
            rounds=int(self.round_counts[model_index] - self.rejected_counts[model_index]),
            blend_loss=accepted_blend_loss,
            mean_loss=accepted_mean_loss,
            median_loss=accepted_median_loss,
            expert_regret={name: accepted_regrets[index] for name, index in covered.items()},
        )
        blend_loss, mean_loss, median_loss = self.losses[model_index].tolist()
        return Scorecard(
            rounds=int(self.round_counts[model_index]),
            blend_loss=blend_loss,
            mean_loss=mean_loss,
            median_loss=median_loss,
            regret_bound=None if best_expert is None else self._compute_bound(model_index, best_expert),
            over_bound=int(self.over_bound_counts[model_index]),
            expert_regret={name: regrets[index] for name, index in experts.items()},
            expert_rounds={name: int(round_counts[index]) for name, index in experts.items()},
            silent_rounds={name: int(silent_counts[index]) for name, index in experts.items()},
            coverage=self._compute_coverage(model_index),
            accepted=accepted,
            rejected_outcomes=int(self.rejected_counts[model_index]),
            excluded_predictions={
                name: int(excluded_counts[index]) for name, index in experts.items() if excluded_counts[index]
            },
            offset=float(self._shared[model_index, :, auto_cells.LAST_OFFSET].mean())
            if self._is_auto
            else None,
        )

    def _compute_bound(self, model_index: int, expert: int) -> float | None:
        compute_bound = self.learner.rule.compute_bound
        parameters = self.learner.parameters
        levels = self._cells[model_index]
        # The theorems on gradients need a bound on them, and none covers discounting.
        is_unproven = parameters.discount < 1 or (parameters.gradient and self.learner.learning.eta)
        # The bound of `auto` assumes nothing about the set of experts or the size of the losses.
        is_invalid = not self._is_auto and levels[:, layout.IS_BOUND_INVALID].any()
        if compute_bound is None or is_unproven or is_invalid:
            return None
        total = 0.0
        for cells, rows in zip(levels, self._rows[model_index], strict=True):
            if cells[layout.ROUND_COUNT]:
                prior_sum = rows[layout.PRIOR, rows[layout.LAST_ROUND] != 0].sum()
                share = rows[layout.PRIOR, expert] / max(prior_sum, rows[layout.PRIOR, expert])
                expert_state = rows[layout.STATISTICS_ROW_COUNT :, expert]
                total += compute_bound(parameters, cells[layout.SCORE_CELL_COUNT :], expert_state, share)
        return total / len(levels)

    def _compute_coverage(self, model_index: int) -> dict[float, float]:
        levels = {
            round(cells[layout.LEVEL], 9): cells
            for cells in self._cells[model_index].tolist()
            if cells[layout.ROUND_COUNT]
        }
        coverage = {}
        for nominal in self.learner.coverages if self._level_count == 1 else ():
            scored_counts, covered_counts = self.count_coverage(nominal)
            if scored_counts[model_index]:
                coverage[nominal] = float(covered_counts[model_index] / scored_counts[model_index])
        for level, lower in levels.items():
            if level < 0.5 and (upper := levels.get(round(1 - level, 9))):
                at_most = upper[layout.OUTCOMES_BELOW] + upper[layout.OUTCOMES_TIED]
                share_below = lower[layout.OUTCOMES_BELOW] / lower[layout.ROUND_COUNT]
                coverage[round(1 - 2 * level, 9)] = max(
                    0.0, at_most / upper[layout.ROUND_COUNT] - share_below
                )
        return coverage


def read_scorecard(learner: Learner, model: Floats, expert_names: Sequence[str]) -> Scorecard:
    """Return the scores in the block `model` of `learner`, whose experts are `expert_names`."""
    return ScoreTable(learner, model[None]).get_scorecard(0, expert_names)


def compute_current_weights(learner: Learner, model: Floats, awake: Sequence[bool]) -> Floats:
    """Return the weights of `model`, averaged over levels, if the `awake` experts all predicted the same."""
    return np.asarray(ScoreTable(learner, model[None]).compute_weights(awake)[0])
