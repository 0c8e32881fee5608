"""Outcomes that match no prediction, backfills, and outcomes with a horizon."""

import random
from datetime import datetime, timedelta

import pytest

from tests.engine.driver import EngineDriver, create_outcome, create_prediction, create_rounds


def create_hour_labels(year, count):
    return [(datetime(year, 1, 1) + timedelta(hours=index)).isoformat() for index in range(count)]


@pytest.mark.parametrize(
    ("labels", "misdated_labels"),
    [
        (create_hour_labels(2027, 300), create_hour_labels(2072, 192)),
        (range(300), range(10**6, 10**6 + 192)),
        (range(300), [f"id-{index}" for index in range(192)]),
    ],
    ids=["times", "integers", "text"],
)
def test_unmatched_outcomes_change_no_blend_and_no_boundary(labels, misdated_labels):
    driver = EngineDriver(rule="mlpol")
    blends = driver.send_record(create_rounds(labels[:200]))
    boundaries = driver.engine.describe_stream("s").too_old_boundaries
    driver.send_record([create_outcome(label, 1) for label in misdated_labels])
    assert driver.engine.describe_stream("s").too_old_boundaries == boundaries == [labels[200 - 128]]
    blends += driver.send_record(create_rounds(labels[200:]))
    assert blends == EngineDriver(rule="mlpol").send_record(create_rounds(labels))
    assert (driver.rejections, driver.counts["unmatched"]) == ([], 192)


@pytest.mark.parametrize(("interval", "expected_count"), [("1h", 8), ("5m", 12), ("1s", 50)])
def test_steady_feed_without_predictions_keeps_about_an_hour_of_outcomes(interval, expected_count):
    driver = EngineDriver(remember=8)
    for label in range(50):
        driver.send_outcome(label, 1)
        driver.advance_clock(interval)
    assert driver.engine.describe_stream("s").unmatched_outcome_count == expected_count


def test_oldest_unmatched_outcomes_are_dropped_beyond_max_pending():
    driver = EngineDriver(max_pending=3)
    driver.send_record([create_outcome(label, 1) for label in "vwxyz"])
    assert driver.engine.describe_stream("s").unmatched_outcome_count == 3
    driver.send_prediction("w", a=1)
    assert driver.counts["dropped_early_outcome"] == 0
    driver.send_prediction("x", a=1)
    assert driver.counts["dropped_early_outcome"] == 1


@pytest.mark.parametrize("is_history", [False, True])
@pytest.mark.parametrize("horizons", [[None], [1, 2]])
def test_live_prediction_drops_an_early_outcome_and_takes_the_next(is_history, horizons):
    driver = EngineDriver(experts=["a"])
    driver.send_outcome("x", 100, history=is_history)
    for horizon in horizons:
        assert [blend.value for blend in driver.send_prediction("x", horizon=horizon, a=1)] == [1]
    driver.advance_clock("1h")
    assert driver.get_scorecard(horizons[0]).rounds == 0
    driver.send_outcome("x", 3)
    assert [driver.get_scorecard(horizon).blend_loss for horizon in horizons] == [4] * len(horizons)
    assert (driver.rejections, driver.counts["dropped_early_outcome"]) == ([], 1)


def create_history(horizons):
    """Return 200 outcomes, and for each a list of predictions with one expert each."""
    rng = random.Random(1)
    outcomes = [create_outcome(label, rng.gauss(0, 1), history=True) for label in range(200)]
    predictions = [
        [
            create_prediction(label, {expert: rng.gauss(bias, 1)}, history=True, horizon=horizon)
            for horizon in horizons
            for bias, expert in enumerate("abc")
        ]
        for label in range(200)
    ]
    return outcomes, predictions


@pytest.mark.parametrize("horizons", [[None], [1, 2]])
@pytest.mark.parametrize("order", ["by round", "by expert"])
@pytest.mark.parametrize("trigger", ["wait", "live prediction", "finish_backfills"])
def test_backfill_with_outcomes_first_learns_the_same_as_in_chronological_order(horizons, order, trigger):
    outcomes, predictions = create_history(horizons)
    reference = EngineDriver(rule="mlpol")
    reference.send_record([event for label in range(200) for event in (*predictions[label], outcomes[label])])

    driver = EngineDriver(rule="mlpol")
    rows = predictions if order == "by round" else zip(*predictions, strict=True)
    assert driver.send_record(outcomes + [event for row in rows for event in row]) == []
    if trigger == "wait":
        driver.advance_clock("10s")
    elif trigger == "live prediction":
        driver.send_prediction(200, horizon=horizons[0], a=1)
    else:
        driver.engine.finish_backfills()
    assert driver.rejections == []
    for horizon in horizons:
        assert driver.get_scorecard(horizon) == reference.get_scorecard(horizon)
        assert driver.get_scorecard(horizon).rounds == 200


def test_backfill_with_predictions_first_learns_every_round():
    outcomes, predictions = create_history([None])
    driver = EngineDriver(rule="mlpol")
    assert driver.send_record([event for row in predictions for event in row] + outcomes) == []
    assert (driver.rejections, driver.get_scorecard().rounds) == ([], 200)


def test_backfill_beyond_max_pending_learns_rounds_instead_of_dropping_them():
    driver = EngineDriver(max_pending=5)
    for first_label in range(0, 20, 5):
        events = create_rounds(range(first_label, first_label + 5), history=True)
        driver.send_record(events[1::2] + events[::2])
    driver.advance_clock("10s")
    assert (driver.get_scorecard().rounds, driver.counts["dropped_max_pending"]) == (20, 0)


@pytest.mark.parametrize("horizon", [1, "2", 0, 99, ""])
@pytest.mark.parametrize("is_history", [False, True])
def test_outcome_with_horizon_is_rejected_and_settles_nothing(horizon, is_history):
    driver = EngineDriver(experts=["a"])
    driver.send_record([create_prediction(1, {"a": 10}, horizon=lead) for lead in (1, 2)])
    driver.send_outcome(1, 10, horizon=horizon, history=is_history)
    [rejection] = driver.rejections
    assert rejection.reason == "bad_event"
    assert "`horizon`" in rejection.message
    assert [driver.list_pending_labels(horizon=lead) for lead in (1, 2)] == [[1], [1]]
    driver.send_outcome(1, 10, horizon=None)
    assert [driver.get_scorecard(lead).rounds for lead in (1, 2)] == [1, 1]
