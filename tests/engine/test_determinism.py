"""Batch boundaries, snapshots, ticks, reads and the input's form change no output and no state."""

import json
import math
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings

from blendcast.engine import (
    BLEND_REASON_NAMES,
    Engine,
    EventBatch,
    Policy,
    decode_records,
    load_engine,
    save_engine,
)
from blendcast.engine.snapshot import writer
from tests.engine.driver import START_MS, encode_record
from tests.engine.event_logs import POLICIES, SEEDS, StateTopic, create_events, create_log
from tests.engine.invariants import check_invariants

few_examples = settings(max_examples=15)


class Observer:
    """Collects the blends as bytes, the rejections and the counts of an engine."""

    def __init__(self):
        self.blends = []
        self.rejections = []
        self.counts = Counter()

    def add_output(self, engine, rejections, records):
        self.rejections += [(records[row.index], row.reason, row.message) for row in rejections]
        output = engine.take_output(encode=True)
        self.blends += output.records.list_values()
        self.counts.update(output.counts.to_dict())

    def get_result(self, engine):
        """Return all that was collected, with the final state and the blends of the open rounds."""
        check_invariants(engine)
        state = save_engine(engine)
        engine.preview_open_blends()
        self.add_output(engine, [], [])
        del self.counts["events_tick"]
        return {"blends": self.blends, "rejections": self.rejections, "counts": self.counts, "state": state}


def run_log(policy, log, after_record=lambda engine: engine):
    """Process each record of `log` in a call of its own. `after_record` returns the engine for the next."""
    engine = Engine([policy])
    observer = Observer()
    for time_ms, record in log:
        observer.add_output(engine, engine.process_records([record], time_ms), [record])
        engine = after_record(engine)
    return observer.get_result(engine)


@few_examples
@given(POLICIES, SEEDS)
def test_batch_boundaries_change_no_bit(policy, seed):
    log = create_log(seed)
    rng = random.Random(seed)
    engine = Engine([policy])
    observer = Observer()
    boundaries = sorted(rng.sample(range(1, len(log)), rng.choice([0, 3, 40])))
    for start, end in pairwise([0, *boundaries, len(log)]):
        timestamps, records = zip(*log[start:end], strict=True)
        observer.add_output(engine, engine.process_records(records, np.array(timestamps)), records)
    assert observer.get_result(engine) == run_log(policy, log)


@few_examples
@given(POLICIES, SEEDS)
def test_saving_and_loading_changes_no_bit(policy, seed):
    log = create_log(seed)
    rng = random.Random(seed)

    def reload_randomly(engine):
        return load_engine(save_engine(engine)) if rng.random() < 0.1 else engine

    assert run_log(policy, log, reload_randomly) == run_log(policy, log)


@few_examples
@given(POLICIES, SEEDS)
def test_incremental_snapshots_in_small_pieces_change_no_bit(policy, seed):
    log = create_log(seed)
    rng = random.Random(seed)
    topic = StateTopic()

    def restore_randomly(engine):
        if rng.random() < 0.3:
            topic.write_snapshots(engine)
            if rng.random() < 0.2:
                return topic.restore_engine(engine, rng)
        return engine

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "MAX_PAGE_LENGTH", 2)
        patch.setattr(writer, "MAX_PIECE_BYTES", rng.choice([200, 100_000]))
        assert run_log(policy, log, restore_randomly) == run_log(policy, log)


@few_examples
@given(POLICIES, SEEDS)
def test_additional_ticks_change_no_bit(policy, seed):
    log = create_log(seed)
    rng = random.Random(seed)
    ticks = [(rng.randint(log[0][0], log[-1][0]), b'{"type":"tick"}') for _ in range(100)]
    assert run_log(policy, sorted(log + ticks, key=lambda entry: entry[0])) == run_log(policy, log)


@settings(max_examples=6)
@given(POLICIES, SEEDS)
def test_reads_and_garbage_collection_change_no_bit(policy, seed):
    log = create_log(seed)
    rng = random.Random(seed)

    def read_randomly(engine):
        if rng.random() < 0.8:
            return engine
        dirty_count = engine.dirty_count
        for name in [*engine.list_stream_names(), "unknown"]:
            engine.describe_stream(name)
            engine.find_settled(name, [1, "unknown"])
            for horizon in (None, 1, "unknown"):
                engine.get_scorecard(name, horizon)
                engine.compute_weights(name, horizon)
                list(engine.iterate_rounds(name, horizon))
        list(engine.iterate_series())
        save_engine(engine)
        engine.get_next_timer(engine.clock + 60_000)
        engine.set_placement(None)  # collects the unused symbols
        assert engine.dirty_count == dirty_count
        return engine

    assert run_log(policy, log, read_randomly) == run_log(policy, log)


@few_examples
@given(SEEDS)
def test_sending_speed_changes_no_final_blend(seed):
    def get_final_blends(log):
        blends = map(json.loads, run_log(Policy(), log)["blends"])
        return {
            (blend["stream"], blend.get("horizon"), blend["round"]): (blend["value"], blend["weights"])
            for blend in blends
        }

    # A null can retract a round's only value, which only a slow sender will have seen published.
    log = create_log(seed, has_controls=False, has_history=False, null_probability=0)
    assert get_final_blends(log) == get_final_blends([(START_MS, record) for _, record in log])


def convert_to_columns(timed_events):
    timestamps, events = zip(*timed_events, strict=True)
    expert_names = list("abcde")
    rows = []  # (expert index, level, value)
    value_offsets = [0]
    for event in events:
        for expert, value in event.get("values", {event.get("expert"): event.get("value")}).items():
            for level, number in (value if isinstance(value, dict) else {0: value}).items():
                expert_index = expert_names.index(expert) if expert else -1
                rows.append((expert_index, float(level), math.nan if number is None else float(number)))
        value_offsets.append(len(rows))
    expert_indices, levels, values = map(np.array, zip(*rows, strict=True))
    return EventBatch(
        stream_names=[event["stream"] for event in events],
        round_labels=[event["round"] for event in events],
        horizons=[0, 1, 2],
        expert_names=expert_names,
        is_outcome=np.array([event["type"] == "outcome" for event in events]),
        stream_indices=np.arange(len(events)),
        label_indices=np.arange(len(events)),
        horizon_indices=np.array([event.get("horizon") or -1 for event in events]),
        timestamps_ms=np.array(timestamps),
        is_history=np.array([event.get("history", False) for event in events]),
        value_offsets=np.array(value_offsets),
        expert_indices=expert_indices,
        levels=levels,
        values=values,
    )


@pytest.mark.parametrize("input_form", ["columns", "point columns", "events"])
@settings(max_examples=8)
@given(POLICIES, SEEDS)
def test_columns_and_events_give_the_same_result_as_records(input_form, policy, seed):
    timed_events = create_events(seed, has_controls=input_form == "events")
    if input_form == "point columns":
        timed_events = [(time_ms, event) for time_ms, event in timed_events if event["stream"] != "quantiles"]
    log = [(time_ms, encode_record(event)) for time_ms, event in timed_events]
    timestamps, records = zip(*log, strict=True)
    engine = Engine([policy])
    if input_form == "events":
        rejections = engine.process_events(decode_records(records).events, np.array(timestamps))
    else:
        rejections = engine.process_columns(convert_to_columns(timed_events))
    observer = Observer()
    observer.add_output(engine, rejections, records)
    assert observer.get_result(engine) == run_log(policy, log)


@pytest.mark.parametrize(
    "settings", [{}, {"max_pending": 2, "remember": 2, "retire_after": 2, "settle": "20s"}]
)
def test_one_log_keeps_the_invariants_across_restores(settings):
    """Short enough to run without the JIT too."""
    rng = random.Random(0)

    def check_and_reload(engine):
        check_invariants(engine)
        return load_engine(save_engine(engine)) if rng.random() < 0.05 else engine

    result = run_log(Policy(rule="mlpol", expire="50s", **settings), create_log(0), check_and_reload)
    assert set(BLEND_REASON_NAMES) == {json.loads(blend)["reason"] for blend in result["blends"]}
