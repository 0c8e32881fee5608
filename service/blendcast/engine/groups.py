"""The groups of one engine: each policy with its learner, and its row in the state."""

import math
import re
from collections.abc import Callable, Sequence
from fnmatch import translate

from blendcast.engine.events import InvalidEventError, Reason
from blendcast.engine.limits import check_name
from blendcast.engine.machine.state import EngineState
from blendcast.engine.policy import Policy
from blendcast.engine.symbols import SymbolTable
from blendcast.learning.learner import Learner
from blendcast.learning.losses import get_scorable_range

type Placement = Callable[[str], str | None]
"""Given a stream's name, returns why it does not belong in this engine, or None."""

_SWEEPS_PER_PERIOD = 8  # how often within `forget_after` inactive streams are looked for
_CELLS_PER_MB = 2**20 // 8


class Groups:
    """Groups are never removed, since streams move to new ones one at a time when the settings change."""

    def __init__(self, state: EngineState, placement: Placement | None) -> None:
        self.placement = placement
        self.policies: list[Policy] = []  # by group index
        self.learners: list[Learner] = []
        self.first_active_index = 0
        self._state = state
        self._patterns: list[tuple[int, Callable[[str], object]]] = []
        self._named_expert_count = 0

    def activate(self, policies: Sequence[Policy], expert_symbols: SymbolTable) -> None:
        """Add a group for each of `policies`, and assign streams to those from now on."""
        self._state.arrays["groups"]["sweep_period_ms"] = 0
        self.first_active_index = len(self.policies)
        self._patterns = []
        for policy in policies:
            self._patterns.append((len(self.policies), re.compile(translate(policy.match)).match))
            self._add_group(policy, expert_symbols)
        del self._patterns[-1]
        self._state.write_register("group_count", len(self.policies))

    def find_group(self, stream_name: str) -> int:
        """Return the index of the first group whose pattern matches `stream_name`, or else of the last."""
        for group_index, matches in self._patterns:
            if matches(stream_name):
                return group_index
        return len(self.policies) - 1

    def admit_stream(self, stream_name: str) -> int:
        """Like `find_group`, but raises `InvalidEventError` for a name that this engine must not create."""
        check_name("stream", stream_name)
        if self.placement and (message := self.placement(stream_name)):
            raise InvalidEventError(Reason.WRONG_PARTITION, message)
        return self.find_group(stream_name)

    def _add_group(self, policy: Policy, expert_symbols: SymbolTable) -> None:
        state = self._state
        learner = Learner(policy, fixed_roster=policy.experts is not None, intervals=policy.intervals)
        names = list(dict.fromkeys((*(policy.experts or ()), *policy.prior)))
        state.reserve("named_experts", self._named_expert_count + len(names))
        for row, name in enumerate(names, self._named_expert_count):
            state.arrays["named_experts"][row] = expert_symbols[name], learner.get_prior(name)

        state.reserve("groups", len(self.policies) + 1)
        group = state.groups[len(self.policies)]
        group.layout = learner.block_layout
        group.wait_ms = policy.wait
        group.settle_ms = policy.settle or 0
        group.expire_ms = policy.expire or 0
        group.forget_after_ms = policy.forget_after or 0
        group.sweep_period_ms = math.ceil((policy.forget_after or 0) / _SWEEPS_PER_PERIOD)
        group.max_pending = min(policy.max_pending, 2**62)
        group.max_stream_cells = policy.max_stream_mb * _CELLS_PER_MB
        group.remember = policy.remember
        group.retire_after = min(policy.retire_after, 2**62)
        group.min_prediction, group.max_prediction = get_scorable_range(policy.loss, is_outcome=False)
        group.min_outcome, group.max_outcome = get_scorable_range(policy.loss, is_outcome=True)
        group.first_named_expert = self._named_expert_count
        group.listed_count = len(policy.experts or ())
        group.named_count = len(names)
        group.has_priors = bool(policy.prior)
        group.ignores_late = policy.late == "ignore"
        group.has_round_order = policy.round_order != "none"
        self._named_expert_count += len(names)
        self.policies.append(policy)
        self.learners.append(learner)
