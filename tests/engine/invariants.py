"""Checks the engine's internal tables against each other. It must be called between batches."""

from collections import Counter

import numpy as np

from blendcast.engine import Phase
from blendcast.engine.machine import blocks, pool
from blendcast.engine.machine.containers import (
    HEAP_ENTRY_SIZE,
    OUTCOME_BY_KEY,
    ROUND_BY_KEY,
    SERIES_BY_HORIZON,
)
from blendcast.engine.machine.records import MAX_MISSED_ROUNDS, NONE, OutcomeKind
from blendcast.learning import layout

ROW_COST = blocks._ROW_COST
# The interpreted forms of compiled functions.
get_size_class = getattr(pool._get_size_class, "py_func", pool._get_size_class)
CAPACITIES = dict(
    get_size_class(cell_count)
    for cell_count in [*range(129), *np.geomspace(128, 2**30, 4000).astype(int).tolist()]
)


def check_invariants(engine):
    """Assert that the counts, lists, index and pool of `engine` agree with its streams."""
    _InvariantChecker(engine).check_engine()


class _InvariantChecker:
    def __init__(self, engine):
        self.driver = engine._driver
        self.state = self.driver.state
        self.reader = self.driver.reader
        self.used_blocks = []  # (address, cell count)
        self.index_entries = set()  # (owner, key, row)
        self.row_counts = Counter()

    def check_engine(self):
        state = self.state
        streams = list(map(self.reader.get_stream, np.flatnonzero(state.arrays["streams"]["exists"])))
        assert len(streams) == state.read_register("stream_count")
        dirty_indexes = self.list_linked_rows("dirty_links", state.dirty_streams)
        assert sorted(dirty_indexes) == [stream.index for stream in streams if stream.is_dirty]
        for stream in streams:
            self.check_stream(stream)
        self.check_index()
        self.check_pool()
        for name in ("series", "round", "outcome"):
            allocator = getattr(state.registers, f"{name}_rows")
            free_rows = follow_chain(allocator.first_free, state.arrays[f"{name}_links"]["next"])
            assert self.row_counts[name] + len(free_rows) == allocator.used_count, f"{name} rows leaked"

    def list_linked_rows(self, links_name, linked_list):
        links = self.state.arrays[links_name]
        rows = follow_chain(linked_list.first, links["next"])
        assert len(rows) == linked_list.length
        assert follow_chain(linked_list.last, links["previous"]) == rows[::-1]
        return rows

    def check_stream(self, stream):
        policy = self.driver.groups.policies[stream.group]
        all_series = list(map(self.reader.get_series, self.list_linked_rows("series_links", stream.series)))
        self.row_counts["series"] += len(all_series)
        outcome_kinds = self.check_outcomes(stream)
        assert stream.cell_count == sum(
            self.check_series(stream, series, outcome_kinds) for series in all_series
        )
        assert stream.round_count == sum(series.rounds.length for series in all_series)
        assert stream.round_count == 0 or 8 * stream.cell_count <= policy.max_stream_mb * 2**20
        assert all(series.rounds.length <= policy.max_pending for series in all_series)
        assert stream.unmatched_outcomes.length <= policy.max_pending
        settled = stream.settled
        assert 0 <= settled.stale_count <= settled.length <= min(settled.capacity, policy.remember)
        if settled.capacity:
            self.used_blocks.append((settled.checksums_address, (settled.capacity + 1) // 2))
        if settled.keys_address != NONE:
            self.used_blocks.append((settled.keys_address, settled.capacity))
        if stream.muted_count:
            self.used_blocks.append((stream.muted_address, stream.muted_count))

    def check_outcomes(self, stream):
        """Return the kind of each stored outcome by round key."""
        kinds = {}
        outcome_lists = (stream.provisional_outcomes, stream.unmatched_outcomes, stream.backfill_outcomes)
        for kind, outcome_list in zip(OutcomeKind, outcome_lists, strict=True):
            for row in self.list_linked_rows("outcome_links", outcome_list):
                outcome = self.state.outcomes[row]
                assert (outcome.kind, outcome.stream) == (kind, stream.index)
                kinds[int(outcome.key)] = kind
                self.index_entries.add((4 * stream.index + OUTCOME_BY_KEY, int(outcome.key), row))
                self.row_counts["outcome"] += 1
        return kinds

    def check_series(self, stream, series, outcome_kinds):
        """Return the cells that `series` and its rounds count towards `max_stream_mb`."""
        learner = self.driver.groups.learners[stream.group]
        members = self.reader.get_members(series)
        assert (np.diff(members["serial"]) > 0).all()
        assert not members["is_retiring"].any()
        assert series.expected_count == np.count_nonzero(members["missed_count"] < MAX_MISSED_ROUNDS)
        if series.horizon != NONE:
            horizon_key = int(self.state.labels[series.horizon].key)
            self.index_entries.add((4 * stream.index + SERIES_BY_HORIZON, horizon_key, series.index))
        layout_size = blocks.MEMBER_SIZE * series.expert_count + series.level_count
        model_size = learner.get_model_size(series.expert_count, series.level_count)
        self.used_blocks.append((series.layout_address, layout_size))
        if series.model_address != NONE:
            self.used_blocks.append((series.model_address, model_size))
        if series.eviction_queue.address != NONE:
            queue = series.eviction_queue
            self.used_blocks.append((queue.address, queue.capacity * HEAP_ENTRY_SIZE))

        rounds = list(map(self.reader.get_round, self.list_linked_rows("round_links", series.rounds)))
        self.row_counts["round"] += len(rounds)
        serials = [round_.serial for round_ in rounds]
        assert serials == sorted(set(serials))
        assert max(serials, default=1) <= series.last_round_serial
        open_rounds = [round_ for round_ in rounds if round_.phase in (Phase.OPEN, Phase.HELD)]
        assert self.list_linked_rows("open_links", series.open_rounds) == [
            round_.index for round_ in open_rounds
        ]
        open_phases = [round_.phase for round_ in open_rounds]
        assert open_phases == sorted(open_phases, reverse=True), "a HELD round follows an OPEN one"
        if open_rounds:
            assert stream.timer_time <= open_rounds[0].open_time + self.state.groups[stream.group].wait_ms

        report_counts = Counter()
        cell_count = ROW_COST + layout_size + model_size
        for round_ in rounds:
            assert round_.series == series.index
            assert (round_.phase == Phase.PROVISIONAL) == (
                outcome_kinds.get(round_.key) == OutcomeKind.PROVISIONAL
            )
            assert outcome_kinds.get(round_.key) != OutcomeKind.UNMATCHED
            reporters = self.reader.get_cells(round_.block_address + round_.level_count, round_.expert_count)
            report_counts.update(abs(reporters).tolist())
            cell_count += self.check_round(round_, learner)
        assert members["pending_count"].tolist() == [
            report_counts[serial] for serial in members["serial"].tolist()
        ]
        return cell_count

    def check_round(self, round_, learner):
        """Return the cells that `round_` counts towards `max_stream_mb`."""
        self.index_entries.add((4 * round_.series + ROUND_BY_KEY, round_.key, round_.index))
        block_size = len(self.reader.get_round_block(round_, learner))
        self.used_blocks.append((round_.block_address, block_size))
        if round_.held_address != NONE:
            assert round_.phase == Phase.HELD
            held_size = int(self.state.cells[round_.held_address + blocks.RESULT_CELL_COUNT])
            self.used_blocks.append((round_.held_address, held_size))
        result_size = blocks.RESULT_PREFIX_SIZE + round_.level_count + round_.expert_count
        result_size += layout.get_result_size(learner.layout, round_.expert_count, round_.level_count)
        return ROW_COST + block_size + result_size

    def check_index(self):
        slots = self.state.arrays["index_slots"]
        entries = [(owner, key, row) for key, owner, row in slots[slots["owner"] != 0].tolist()]
        assert len(entries) == self.state.read_register("index_count") <= len(slots) // 2
        assert sorted(entries) == sorted(self.index_entries)

    def check_pool(self):
        """The used and the free blocks must cover the pool exactly once."""
        state = self.state
        free_blocks = [
            (address, CAPACITIES[size_class])
            for size_class in np.flatnonzero(state.free_lists != NONE).tolist()
            for address in follow_chain(state.free_lists[size_class], state.key_cells)
        ]
        assert sum(capacity for _, capacity in free_blocks) == state.read_register("free_cell_count")
        used_blocks = [(address, get_size_class(cell_count)[1]) for address, cell_count in self.used_blocks]
        end = 0
        for address, capacity in sorted(free_blocks + used_blocks):
            assert address == end, (
                f"cell {min(address, end)} is {'leaked' if address > end else 'used twice'}"
            )
            end += capacity
        assert end == state.read_register("used_cell_count") <= len(state.cells)


def follow_chain(first_index, successors):
    """Return the indexes from `first_index` until `successors` holds NONE."""
    indexes = []
    index = int(first_index)
    while index != NONE:
        indexes.append(index)
        assert len(indexes) <= len(successors), "the chain has a cycle"
        index = int(successors[index])
    return indexes
