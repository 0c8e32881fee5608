"""Prediction intervals in blends, and seeding of a new horizon, through the engine."""

import json

import numpy as np
import pytest
from pydantic import ValidationError

from blendcast.engine import Engine, Policy, load_engine, save_engine


def send_events(engine, *events):
    assert not engine.process_records([json.dumps({"stream": "s", **event}).encode() for event in events])
    return [json.loads(value) for value in engine.take_output(encode=True).records.list_values()]


def make_prediction(round_label, values, **fields):
    return {"type": "prediction", "round": round_label, "values": values, **fields}


def make_outcome(round_label, value):
    return {"type": "outcome", "round": round_label, "value": value}


def make_rounds(start, end):
    events = []
    for index in range(start, end):
        first, second, outcome = np.random.default_rng(index).normal(50, 1, 3).tolist()
        events += [make_prediction(index, {"a": first, "b": second}), make_outcome(index, outcome)]
    return events


def test_blends_have_nested_intervals_once_an_error_is_known():
    engine = Engine([Policy(experts=("a", "b"), intervals=(95, 80))])
    first, *later = send_events(engine, *make_rounds(0, 50))
    assert "intervals" not in first
    assert len(later) == 49
    for blend in later:
        inner, outer = blend["intervals"]["80"], blend["intervals"]["95"]
        assert outer[0] <= inner[0] < blend["value"] < inner[1] <= outer[1]
    assert list(engine.get_scorecard("s").coverage) == [0.8, 0.95]


@pytest.mark.parametrize(("before", "after"), [((), (80,)), ((80,), ()), ((50, 80), (80, 95, 99))])
def test_changing_intervals_keeps_weights_pending_rounds_and_remaining_intervals(before, after):
    events = make_rounds(0, 40)
    changed = Engine([Policy(experts=("a", "b"), intervals=before)])
    unchanged = Engine([Policy(experts=("a", "b"), intervals=before)])
    send_events(changed, *events[:41])
    send_events(unchanged, *events[:41])
    list(changed.reconfigure([Policy(experts=("a", "b"), intervals=after)]))
    blends = send_events(load_engine(save_engine(changed)), *events[41:])
    expected = send_events(unchanged, *events[41:])
    assert [blend["value"] for blend in blends] == [blend["value"] for blend in expected]
    assert list(blends[-1].get("intervals", {})) == list(map(str, after))
    for percent in map(str, set(before) & set(after)):
        assert blends[-1]["intervals"][percent] == pytest.approx(expected[-1]["intervals"][percent], abs=0.1)


def test_pending_interval_is_scored_after_an_expert_is_retired():
    engine = Engine([Policy(intervals=(80,))])
    send_events(engine, *make_rounds(0, 1), make_prediction(1, {"a": 50, "b": 50}))
    send_events(engine, {"type": "retire", "expert": "a"}, make_outcome(1, 50))
    assert engine.get_scorecard("s").coverage == {0.8: 1.0}


@pytest.mark.parametrize("intervals", [(0,), (100,), (0.8,)])
def test_coverage_must_be_a_whole_percentage(intervals):
    with pytest.raises(ValidationError, match="intervals"):
        Policy(intervals=intervals)


@pytest.mark.parametrize("is_one_batch", [False, True])
def test_other_horizon_excludes_an_extreme_majority_from_the_first_blend(is_one_batch):
    engine = Engine([Policy(experts=("a", "b", "c"))])
    events = [
        make_prediction(1, {"a": 20, "b": 22, "c": 21}, horizon=0),
        make_outcome(1, 21),
        make_prediction(3, {"a": 21, "b": 6e15, "c": 7e15}, horizon=2),
    ]
    batches = [events] if is_one_batch else [[event] for event in events]
    blends = [blend for batch in batches for blend in send_events(engine, *batch)]
    assert (blends[-1]["value"], blends[-1]["weights"]) == (21, {"a": 1, "b": 0, "c": 0})
