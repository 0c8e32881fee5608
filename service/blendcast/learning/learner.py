"""A rule bound to one group's learning settings."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from blendcast.learning import layout
from blendcast.learning.jit import Floats, Ints, specialize
from blendcast.learning.kernel import POOLED, get_kernel
from blendcast.learning.losses import LOSS_CODES
from blendcast.learning.rule import Hyperparameters
from blendcast.learning.rules import select_rule
from blendcast.learning.rules.auto import AUTO
from blendcast.learning.spec import Learning

MAX_EXPERTS = 1000
MAX_LEVELS = 200
POINT = (0.0,)  # the levels of a model for point predictions
_CACHED_SIZE_COUNT = 1024


class _Scratch(threading.local):
    """The kernels' temporary arrays. Kernels release the GIL, so each thread has its own."""

    def __init__(self) -> None:
        self.floats = np.empty((POOLED + AUTO.pooled_row_count, MAX_EXPERTS))  # only `auto` pools its rows
        self.indices = np.empty(MAX_EXPERTS, dtype=np.uint32)


_SCRATCH = _Scratch()


class Learner:
    """Executes blend and learn steps under the settings `learning`.

    With `fixed_roster`, every expert of a model is initialized in its first round. Otherwise each is
    initialized at its first prediction. `intervals` are the coverages of prediction intervals, in ascending
    percent. `block_layout` holds the fields of `BLOCK_LAYOUT` as a tuple, and
    `layout` holds them as a record.
    """

    def __init__(
        self, learning: Learning, *, fixed_roster: bool = False, intervals: Sequence[int] = ()
    ) -> None:
        self.learning = learning
        self.coverages = tuple(percent / 100 for percent in intervals)
        self.rule = select_rule(learning)
        has_fixed_rate = learning.eta is not None
        self.parameters = Hyperparameters(
            loss=LOSS_CODES[learning.loss],
            quantile=learning.quantile,
            gradient=not has_fixed_rate if learning.gradient is None else learning.gradient,
            eta=learning.eta or math.nan,
            loss_bound=learning.loss_bound or (1.0 if has_fixed_rate else math.nan),
            discount=0.5 ** (1 / learning.half_life) if learning.half_life else 1.0,
            alpha=math.nan if learning.alpha is None else learning.alpha,
            penalty=learning.penalty or math.nan,
            fixed_roster=fixed_roster,
        )
        self.block_layout = (
            self.rule.shared_cell_count,
            self.rule.row_count,
            int(self.rule.is_pairwise),
            self.rule.context_cell_count,
            len(intervals),
        )
        self.layout: layout.BlockLayout = np.array([self.block_layout], dtype=layout.BLOCK_LAYOUT)[0]
        self._mean_prior = sum(learning.prior.values()) / len(learning.prior) if learning.prior else 1.0
        self._settings = np.array([*self.parameters, *self.coverages], dtype=np.float64)
        self._kernel = get_kernel(self.rule, bool(intervals))
        self._is_compiled = False
        # Snapshots ask for these sizes for every block, and the layout functions are slow when interpreted.
        self.get_round_size = lru_cache(_CACHED_SIZE_COUNT)(
            partial(_get_size, layout.get_round_size, self.layout)
        )
        self.get_model_size = lru_cache(_CACHED_SIZE_COUNT)(
            partial(_get_size, layout.get_model_size, self.layout)
        )

    def run(self, cells: Floats, steps: Ints) -> None:
        """Execute `steps`, a contiguous int64 array of shape (step count, `STEP_SIZE`), in order.

        Addresses are indices into `cells` and are not checked.
        """
        if not self._is_compiled:
            self.warm_up()
        self._kernel(cells, steps, self._settings, _SCRATCH.floats, _SCRATCH.indices)

    def warm_up(self) -> None:
        """Compile the kernel or load it from the disk cache, so that the first batch is not delayed."""
        if not self._is_compiled:
            no_steps = np.empty((0, layout.STEP_SIZE), dtype=np.int64)
            arguments = (np.empty(0), no_steps, self._settings, _SCRATCH.floats, _SCRATCH.indices)
            self._kernel = specialize(self._kernel, arguments)
            self._is_compiled = True

    def get_prior(self, expert_name: str) -> float:
        """Return the prior of `expert_name` relative to the mean prior. An unlisted expert has 1."""
        return self.learning.prior.get(expert_name, self._mean_prior) / self._mean_prior

    def create_model(self, expert_names: Sequence[str], levels: Sequence[float]) -> Floats:
        """Return an untrained model block for `expert_names` and the quantile `levels`."""
        model = np.empty(self.get_model_size(len(expert_names), len(levels)))
        priors = np.array([self.get_prior(name) for name in expert_names])
        layout.initialize_model(self.layout, model, np.array(levels), priors)
        return model


def _get_size(
    size_function: Callable[..., int], block_layout: layout.BlockLayout, expert_count: int, level_count: int
) -> int:
    return int(size_function(block_layout, int(expert_count), int(level_count)))
