"""One test for each rule in docs/timing.md."""

import math

import numpy as np
import pytest

from tests.engine.driver import EngineDriver, create_warm_driver


def test_round_is_published_once_every_expected_expert_has_reported():
    driver = EngineDriver(experts=["a", "b"])
    assert driver.send_prediction(1, a=1) == []
    [blend] = driver.send_prediction(1, b=3)
    assert (blend.value, blend.reason, blend.revision, blend.missing) == (2, "complete", 0, None)
    assert blend.weights == {"a": 0.5, "b": 0.5}


def test_null_counts_as_a_report_and_gets_no_weight():
    [blend] = EngineDriver(experts=["a", "b"]).send_prediction(1, a=1, b=None)
    assert (blend.reason, blend.weights, blend.missing) == ("complete", {"a": 1}, None)


def test_round_with_only_nulls_is_neither_published_nor_learned():
    driver = create_warm_driver()
    assert driver.send_round(1, 5, a=None, b=None) == []
    assert (driver.counts["empty"], driver.get_scorecard().rounds) == (1, 1)


def test_no_round_of_a_new_stream_is_complete_until_one_has_closed():
    driver = EngineDriver()
    assert driver.send_prediction(1, a=1, b=3) + driver.send_prediction(2, a=1, b=3) == []
    assert [(blend.round, blend.reason) for blend in driver.send_outcome(1, 2)] == [
        (1, "outcome"),
        (2, "complete"),
    ]


def test_expert_is_expected_until_three_rounds_in_a_row_close_without_it():
    driver = create_warm_driver()
    assert [driver.send_round(label, 0, a=1)[0].missing for label in (1, 2, 3)] == [["b"]] * 3
    assert driver.send_prediction(4, a=1)[0].reason == "complete"


def test_prediction_rejected_as_late_keeps_its_expert_expected():
    driver = create_warm_driver(late="ignore")
    for label in range(1, 7):
        assert driver.send_prediction(label, a=1) == []
        driver.advance_clock("10s")
        driver.send_prediction(label, b=1)
    assert driver.rejection_reasons == ["late"] * 6


def test_deadline_publishes_with_the_reported_experts():
    driver = create_warm_driver()
    driver.advance_clock("1h")
    driver.send_prediction(1, a=7)
    assert driver.advance_clock("9999ms") == []
    [blend] = driver.advance_clock("1ms")
    assert (blend.value, blend.reason, blend.missing) == (7, "deadline", ["b"])


def test_rounds_with_one_deadline_all_name_the_missing_expert():
    driver = create_warm_driver()
    for hour in range(1, 25):
        driver.send_prediction(hour, a=1)
    assert [(blend.reason, blend.missing) for blend in driver.advance_clock("10s")] == [
        ("deadline", ["b"])
    ] * 24


def test_outcome_publishes_an_open_round_before_it_is_learned():
    driver = EngineDriver(experts=["a", "b", "c"])
    driver.send_prediction(1, a=0, b=1)
    [blend] = driver.send_outcome(1, 0)
    assert (blend.value, blend.reason, blend.missing) == (0.5, "outcome", ["c"])
    assert driver.get_scorecard().blend_loss == 0.25


def test_blend_uses_the_weights_at_its_latest_prediction_not_at_its_deadline():
    driver = EngineDriver(experts=["a", "b", "c"])
    driver.send_prediction(1, a=0, b=1, c=1)
    driver.send_prediction(2, a=0, b=1)
    driver.send_prediction(3, a=0)
    driver.send_outcome(1, 0)
    driver.send_prediction(3, b=1)
    before_learning, after_learning = driver.advance_clock("10s")
    assert before_learning.value == 0.5
    assert after_learning.value == pytest.approx(1 / (1 + math.e))


def test_preview_outputs_open_rounds_and_leaves_them_open():
    driver = create_warm_driver()
    driver.send_prediction(1, a=4)
    driver.engine.preview_open_blends()
    [blend] = driver.take_blends()
    assert (blend.value, blend.missing) == (4, ["b"])
    assert [(blend.value, blend.revision) for blend in driver.send_prediction(1, b=6)] == [(5, 0)]


def test_late_prediction_revises_the_blend_and_the_last_revision_is_scored():
    driver = create_warm_driver()
    driver.send_prediction(1, a=0, b=2)
    assert [(blend.value, blend.revision, blend.reason) for blend in driver.send_prediction(1, b=4)] == [
        (2, 1, "revised")
    ]
    assert [(blend.value, blend.revision) for blend in driver.send_prediction(1, c=5)] == [(3, 2)]
    driver.send_outcome(1, 0)
    assert driver.get_scorecard().blend_loss == 9


def test_with_late_ignore_the_first_blend_is_final():
    driver = create_warm_driver(late="ignore")
    driver.send_prediction(1, a=0, b=2)
    assert driver.send_prediction(1, b=4) == []
    driver.send_outcome(1, 0)
    assert (driver.rejection_reasons, driver.get_scorecard().blend_loss) == (["late"], 1)


def test_exact_duplicates_are_counted_and_do_nothing():
    driver = create_warm_driver()
    driver.send_prediction(1, a=0, b=2)
    assert (
        driver.send_prediction(1, b=2)
        + driver.send_prediction(1, a=0, b=2)
        + driver.send_outcome(1, 3)
        + driver.send_outcome(1, 3)
        == []
    )
    assert (driver.counts["duplicates"], driver.rejection_reasons, driver.get_scorecard().rounds) == (
        3,
        [],
        2,
    )


@pytest.mark.parametrize("format_label", [int, lambda day: f"2027-01-{day:02}"])
def test_ordered_rounds_below_the_memory_are_too_old(format_label):
    driver = EngineDriver(remember=3)
    for day in range(1, 8):
        driver.send_prediction(format_label(day), a=1)
    for day in (7, 6, 5, 3, 2, 1):  # the highest are kept, not the latest
        driver.send_outcome(format_label(day), 1)
    driver.send_prediction(format_label(1), a=1)
    driver.send_prediction(format_label(5), a=1)
    driver.send_outcome(format_label(2), 1)
    driver.send_outcome(format_label(4), 1)  # a pending round is never too old
    assert (driver.rejection_reasons, driver.get_scorecard().rounds) == (
        ["too_old", "after_outcome", "too_old"],
        7,
    )


@pytest.mark.parametrize("labels", [["d", "c", "b", "a", "e"], [90, 40, 70, 80, 60]])
def test_most_recent_unordered_rounds_are_remembered(labels):
    driver = EngineDriver(remember=3)
    for label in labels:
        driver.send_round(label, 1, a=1)
    driver.send_prediction(labels[2], a=1)
    assert len(driver.send_prediction(labels[1], a=1)) == 1
    assert driver.rejection_reasons == ["after_outcome"]


def test_outcomes_are_learned_years_late_and_out_of_order():
    driver = create_warm_driver()
    for label in (1, 2, 3):
        driver.send_prediction(label, a=1, b=2)
    driver.advance_clock("3650d")
    driver.send_outcome(3, 1)
    driver.send_outcome(1, 1)
    assert (driver.get_scorecard().rounds, driver.rejection_reasons) == (3, [])


def test_unmatched_outcome_is_counted_and_shown_beside_a_pending_round():
    driver = EngineDriver(remember=2)
    driver.send_prediction("2027-01-03T10:00", a=1)
    for day in (3, 4, 5):
        driver.send_outcome(f"2027-01-0{day}T10:00Z", 1)
    assert driver.counts["unmatched"] == 3
    assert driver.last_output.mismatch == ("s", "2027-01-05T10:00Z", "2027-01-03T10:00")
    driver.send_prediction("2027-01-04T10:00", a=1)
    assert driver.rejection_reasons == []


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (7, "7"),
        ("2027-01-03", "2027-01-03 00:00:00.000"),
        ("2027-01-03T10:00Z", "2027-01-03 11:00:00+01:00"),
        ("20270103T100000Z", "2027-01-03t10:00:00.000000000z"),
    ],
)
def test_equivalent_labels_are_one_round_with_the_first_spelling(first, second):
    driver = EngineDriver(experts=["a", "b"])
    driver.send_prediction(first, a=1)
    assert [blend.round for blend in driver.send_prediction(second, b=1)] == [first]


@pytest.mark.parametrize(
    ("first", "second"),
    [(6, "06"), ("2027-01-03", "2027-01-03T00:00Z"), ("2027-01-03T10:00:00.0000001", "2027-01-03T10:00:00")],
)
def test_similar_labels_with_different_values_are_different_rounds(first, second):
    driver = EngineDriver(experts=["a", "b"])
    assert driver.send_prediction(first, a=1) + driver.send_prediction(second, b=1) == []


def test_different_outcome_for_a_settled_round_is_rejected():
    driver = create_warm_driver()
    driver.send_round(1, -1, a=1, b=2)
    driver.send_outcome(1, -2)
    assert (driver.rejection_reasons, driver.get_scorecard().rounds) == (["outcome_revised"], 2)


def test_with_settle_learning_waits_and_takes_the_latest_outcome():
    driver = EngineDriver(experts=["a", "b"], settle="48h", expire="1h")
    driver.send_prediction(1, a=1)
    assert driver.send_outcome(1, 10)[0].reason == "outcome"
    driver.advance_clock("47h")
    driver.send_outcome(1, 3)
    driver.send_prediction(1, b=1)
    assert driver.get_scorecard().rounds == 0
    driver.advance_clock("1h")
    driver.send_outcome(1, 4)
    assert (driver.get_scorecard().blend_loss, driver.rejection_reasons) == (
        4,
        ["after_outcome", "outcome_revised"],
    )


def test_expired_round_is_published_if_open_then_dropped_and_never_scored():
    driver = EngineDriver(experts=["a", "b"], wait="2h", expire="1h")
    driver.send_prediction(1, a=1)
    assert [blend.value for blend in driver.advance_clock("1h")] == [1]
    driver.send_outcome(1, 5)
    assert (driver.counts["dropped_expired"], driver.counts["unmatched"], driver.get_scorecard().rounds) == (
        1,
        1,
        0,
    )


def test_max_pending_keeps_a_sample_of_old_rounds_and_all_recent_ones():
    driver = EngineDriver(experts=["a", "b"], max_pending=400)
    blends = [blend for label in range(4000) for blend in driver.send_prediction(f"id-{label}", a=1)]
    kept = [int(label.removeprefix("id-")) for label in driver.list_pending_labels()]
    assert len(kept) == 400
    assert len(blends) == driver.counts["dropped_max_pending"] == 3600
    by_age = [sum(start <= label < start + 1000 for label in kept) for start in (0, 1000, 2000, 3000)]
    assert 5 < by_age[0] < by_age[2] < by_age[3]
    assert kept[-50:] == list(range(3950, 4000))


def test_newcomer_starts_with_the_mean_weight_of_the_others():
    driver = EngineDriver()
    driver.send_round(1, 0, a=0, b=2)
    [blend] = driver.send_round(2, 0, a=0, b=0, c=0)
    assert blend.weights["c"] == pytest.approx(1 / 3)
    assert driver.send_prediction(3, a=0, b=0, c=0)[0].weights == pytest.approx(blend.weights)


def test_each_horizon_has_its_own_weights_and_one_outcome_settles_them_all():
    driver = EngineDriver(experts=["a", "b"])
    driver.send_prediction(1, horizon=1, a=0, b=1)
    driver.send_prediction(1, horizon=2, a=1, b=0)
    driver.send_outcome(1, 0)
    [near] = driver.send_prediction(2, horizon="1", a=0, b=1)
    [far] = driver.send_prediction(2, horizon=2, a=0, b=1)
    assert (near.horizon, far.horizon) == (1, 2)
    assert near.weights["a"] == far.weights["b"] > 0.7


def test_quantiles_are_blended_by_level_and_never_cross():
    driver = EngineDriver(experts=["a", "b"])
    driver.send_prediction(1, a={"0.1": 10, "0.9": 12})
    [blend] = driver.send_prediction(1, b={"0.5": 20, "0.9": 14})
    assert blend.value == {0.1: 10, 0.5: 13, 0.9: 20}
    assert blend.weights == {0.1: {"a": 1}, 0.5: {"b": 1}, 0.9: {"a": 0.5, "b": 0.5}}
    assert blend.offset == {0.5: -7, 0.9: 7}
    driver.send_outcome(1, 15)
    assert driver.get_scorecard().coverage == {0.8: 1}


def test_history_is_learned_at_once_and_publishes_nothing():
    driver = EngineDriver(settle="48h")
    driver.send_prediction(1, a=0, b=1, history=True)
    assert driver.advance_clock("1h") + driver.send_outcome(1, 0, history=True) == []
    [blend] = driver.send_prediction(2, a=0, b=1)
    assert (blend.reason, blend.value) == ("complete", pytest.approx(1 / (1 + math.e)))


def test_live_prediction_makes_an_unsettled_history_round_live():
    driver = EngineDriver(experts=["a", "b"])
    driver.send_prediction(1, a=0, b=1, history=True)
    assert [(blend.value, blend.revision) for blend in driver.send_prediction(1, a=0)] == [(0.5, 0)]
    driver.send_prediction(1, a=9, history=True)
    assert driver.rejection_reasons == ["late"]


def test_stream_without_pending_rounds_is_deleted_after_forget_after():
    driver = create_warm_driver(forget_after="8d")
    driver.send_prediction(1, stream="waiting", a=1)
    driver.advance_clock("7d")
    assert driver.get_scorecard().rounds == 1
    driver.advance_clock("2d")
    assert (driver.get_scorecard(), driver.counts["forgotten"]) == (None, 1)
    assert driver.list_pending_labels("waiting") == [1]


def test_first_timestamp_fires_no_timer():
    driver = EngineDriver(expire="1h")
    driver.time_ms = 0
    driver.send_round(0, 0, a=0, b=0)
    driver.send_prediction(1, a=1)
    assert driver.advance_clock("20000d") == []
    assert (len(driver.advance_clock("10s")), driver.get_scorecard().rounds) == (1, 1)


def test_expert_silent_for_retire_after_is_retired_when_another_joins():
    driver = create_warm_driver(retire_after=3)
    for label in (1, 2):
        driver.send_round(label, 0, a=1)
    driver.send_round(3, 0, a=1, c=1)
    assert list(driver.get_scorecard().expert_regret) == ["a", "b", "c"]
    driver.send_round(4, 0, a=1, d=1)
    assert list(driver.get_scorecard().expert_regret) == ["a", "c", "d"]


@pytest.mark.parametrize("records", [[], [b"not JSON"], [b"[]"], [b'{"type":"tick"}', b"not JSON"]])
@pytest.mark.parametrize("has_record_times", [False, True])
def test_deadline_that_a_record_without_events_causes_is_in_the_output_of_a_slice(records, has_record_times):
    driver = EngineDriver(wait="1s")
    driver.send_prediction(1, a=1)
    engine = driver.engine
    timestamps = engine.clock + 1000
    if has_record_times and records:
        timestamps = np.array([engine.clock] * (len(records) - 1) + [timestamps])
    slices = engine.process_records_in_slices(records, timestamps)
    assert sum(len(engine.take_output().blends) for _ in slices) == 1
