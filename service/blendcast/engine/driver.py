"""Runs the state machine, and does the rare work for which it returns to Python."""

from collections.abc import Sequence

import numpy as np

from blendcast.engine.events import Rejection
from blendcast.engine.groups import Groups, Placement
from blendcast.engine.machine.blocks import MEMBER_SIZE
from blendcast.engine.machine.capacity import MAX_INDEX_INSERTIONS, MAX_REJECTIONS
from blendcast.engine.machine.containers import rehash_index
from blendcast.engine.machine.dispatch import run_machine
from blendcast.engine.machine.output import collect_output
from blendcast.engine.machine.records import Event, Series, Status
from blendcast.engine.machine.state import REGISTER_INDEXES, EngineState
from blendcast.engine.messages import describe_rejection
from blendcast.engine.policy import Policy
from blendcast.engine.reading import StateReader
from blendcast.engine.symbols import Symbols
from blendcast.learning.layout import STEP_SIZE
from blendcast.learning.scores import read_scorecard

_STEP_COUNT = REGISTER_INDEXES["step_count"]
_STEP_EPOCH = REGISTER_INDEXES["step_epoch"]
_USED_CELL_COUNT = REGISTER_INDEXES["used_cell_count"]
_ROW_TABLES = {
    "series_rows": ("series", "series_links"),
    "round_rows": ("rounds", "round_links", "open_links"),
    "outcome_rows": ("outcomes", "outcome_links"),
}
_OUTPUT_TABLES = {
    "blends": "blend_count",
    "blend_levels": "level_count",
    "blend_intervals": "interval_count",
    "weights": "weight_count",
    "weight_experts": "weight_count",
    "missing_experts": "missing_count",
}


class Driver:
    """Owns an engine's state, symbols and groups. The engine's modules share it; no other package sees it."""

    def __init__(self, policies: Sequence[Policy], placement: Placement | None) -> None:
        self.state = EngineState()
        self.groups = Groups(self.state, placement)
        self.symbols = Symbols(self.state, self.groups.admit_stream)
        self.reader = StateReader(self.state, self.symbols)
        self.rejections: list[Rejection] = []  # of the current batch, by event index
        self.groups.activate(policies, self.symbols.experts)
        self.state.reserve("rejections", 2 * MAX_REJECTIONS)
        self._reserve_queues(0)

    def run_slice(self) -> bool:
        """Do a bounded part of the loaded batch, and flush the queues. Return whether it is finished."""
        return self.handle_status(run_machine(self.state))

    def run_batch(self) -> None:
        """Finish the loaded batch."""
        while not self.run_slice():
            pass

    def handle_status(self, status: int) -> bool:
        """Do what `run_machine` returned `status` for. Return whether the batch is finished."""
        if status == Status.NEEDS_CAPACITY:
            self._grow_tables()
        self.flush()
        if status == Status.NEEDS_RETIREMENT:
            self._flag_silent_experts()
        return status == Status.DONE

    def flush(self) -> None:
        """Run the queued steps, and collect the blends and rejections that are waiting."""
        state = self.state
        self.run_steps()
        if added_count := state.read_register("queued_output_cells"):
            for table_name, register_name in _OUTPUT_TABLES.items():
                state.reserve(table_name, state.read_register(register_name) + added_count)
        collect_output(state)
        for row_index in range(state.read_register("rejection_count")):
            self.rejections.append(describe_rejection(state, self.symbols, self.groups, row_index))
        state.write_register("rejection_count", 0)

    def run_steps(self) -> None:
        """Run the queued steps in order, with one kernel call for each group."""
        state = self.state
        registers = state.register_values
        step_count = registers[_STEP_COUNT]
        if not step_count:
            return
        steps = self._step_rows[:step_count]
        learners = self.groups.learners
        if len(learners) == 1:
            learners[0].run(state.cells, steps)
        else:
            step_groups = state.step_groups[:step_count]
            for group_index in np.flatnonzero(np.bincount(step_groups)).tolist():
                learners[group_index].run(state.cells, steps[step_groups == group_index])
        registers[_STEP_COUNT] = 0
        registers[_STEP_EPOCH] += 1

    def reserve_cells(self, cell_count: int) -> None:
        """Ensure that the pool has `cell_count` unused cells."""
        required_count = self.state.register_values[_USED_CELL_COUNT] + cell_count + MEMBER_SIZE
        if required_count > len(self.state.cells):
            self.state.reserve("cells", required_count)

    def reserve_rows(self, row_count: int) -> None:
        """Ensure room for `row_count` more series, rounds and stored outcomes each."""
        state = self.state
        for allocator_name, table_names in _ROW_TABLES.items():
            used_count = int(getattr(state.registers, allocator_name).used_count)
            state.reserve(table_names[0], used_count + row_count)
            for links_name in table_names[1:]:
                state.reserve(links_name, len(state.arrays[table_names[0]]))
        slot_count = 2 * (state.read_register("index_count") + MAX_INDEX_INSERTIONS * row_count)
        if slot_count > len(state.index_slots):
            old_slots = state.arrays["index_slots"]
            state.replace(
                "index_slots", state.create_array("index_slots", 1 << (slot_count - 1).bit_length())
            )
            rehash_index(state, old_slots)

    def _grow_tables(self) -> None:
        state = self.state
        required_cells = state.read_register("required_cells")
        self.reserve_cells(required_cells)
        self.reserve_rows(2)  # a new series takes its row before the handler checks the capacity again
        if state.read_register("collects_learned"):
            state.reserve("learned_predictions", state.read_register("learned_value_count") + required_cells)
            state.reserve("learned_experts", len(state.learned_predictions))
            state.reserve("learned_rows", len(state.learned_predictions))
        queue_lengths = map(state.read_register, ("step_count", "queued_blend_count", "released_count"))
        self._reserve_queues(max(queue_lengths) + state.read_register("required_queue_rows"))

    def _reserve_queues(self, row_count: int) -> None:
        state = self.state
        state.reserve("step_groups", row_count)
        capacity = len(state.step_groups)
        state.reserve("steps", capacity * STEP_SIZE)
        state.reserve("queued_blends", capacity)
        state.reserve("released_blocks", capacity)
        self._step_rows = state.steps[: capacity * STEP_SIZE].reshape(capacity, STEP_SIZE)

    def _flag_silent_experts(self) -> None:
        """Flag the experts silent for `retire_after` rounds, then the longest silent if room is short.

        An expert stays if it is in the current event, or has a prediction that awaits its outcome.
        """
        state = self.state
        state.write_register("has_checked_retirement", True)
        series = state.read_row("series", Series, state.read_register("retirement_series"))
        group_index = self.reader.get_stream(series.stream).group
        learner = self.groups.learners[group_index]
        names = self.reader.get_expert_names(series)
        scorecard = read_scorecard(learner, self.reader.get_model(series, learner), names)
        silent_counts = np.array([scorecard.silent_rounds.get(name, scorecard.rounds) for name in names])

        event_index = state.read_register("event_index")
        entry_start = state.read_row("events", Event, event_index - 1).entry_end if event_index else 0
        entry_end = state.read_row("events", Event, event_index).entry_end
        members = self.reader.get_members(series)
        is_present = np.isin(members["symbol"], state.arrays["entries"]["expert"][entry_start:entry_end])
        candidates = np.flatnonzero(~is_present & (members["pending_count"] == 0) & ~members["is_listed"])
        shortfall = state.read_register("retirement_shortfall")
        if state.read_register("is_synchronous") and len(candidates) < shortfall:
            return  # the request will be rejected, and must change nothing
        overdue_count = np.count_nonzero(
            silent_counts[candidates] >= self.groups.policies[group_index].retire_after
        )
        longest_silent = candidates[np.argsort(-silent_counts[candidates], kind="stable")]
        members["is_retiring"][longest_silent[: max(overdue_count, shortfall)]] = True
