"""Operators' events, and changes of settings."""

import math

import pytest

from blendcast.engine import LearningChangedError, Policy, parse_state_key
from tests.engine.driver import EngineDriver, create_outcome, create_prediction, create_rounds
from tests.engine.invariants import check_invariants


@pytest.fixture
def driver():
    """Expert a has a higher weight than b."""
    driver = EngineDriver()
    driver.send_round(0, 0, a=0, b=1)
    return driver


def test_muted_expert_is_ignored_and_not_expected_and_keeps_its_weight(driver):
    driver.send_prediction(1, b=5)
    assert [blend.reason for blend in driver.send_control("mute", expert="a")] == ["complete"]
    assert driver.send_prediction(2, a=0, b=5)[0].weights == {"b": 1}
    driver.send_control("unmute", expert="a")
    assert driver.send_prediction(3, a=0, b=5)[0].weights["a"] > 0.7
    assert driver.counts["muted"] == 1


def test_retired_expert_returns_as_a_newcomer(driver):
    driver.send_prediction(1, a=0, b=1)
    driver.send_control("retire", expert="a")
    driver.send_outcome(1, 0)
    assert list(driver.get_scorecard().expert_regret) == ["b"]
    assert driver.send_prediction(2, a=0, b=1)[0].value == 0.5


def test_reset_forgets_the_weights_and_keeps_the_rounds(driver):
    driver.send_prediction(1, a=0, b=1)
    driver.send_control("reset")
    assert driver.send_prediction(2, a=0, b=1)[0].value == 0.5
    driver.send_outcome(1, 0)
    assert driver.get_scorecard().rounds == 1


def test_delete_publishes_open_rounds_and_forgets_everything(driver):
    driver.send_prediction(1, a=3)
    assert [blend.value for blend in driver.send_control("delete")] == [3]
    assert [blend.value for blend in driver.send_round(0, 0, a=0, b=1)] == [0.5]
    assert driver.counts["dropped_deleted"] == 1


def test_control_for_an_unknown_expert_or_stream_is_rejected(driver):
    driver.send_control("retire", expert="z")
    driver.send_control("unmute", expert="a")
    driver.send_control("reset", stream="z")
    assert driver.rejection_reasons == ["unknown_expert", "unknown_expert", "bad_event"]


def test_new_timing_applies_at_once_and_keeps_the_weights(driver):
    driver.send_prediction(1, a=3)
    driver.advance_clock("2s")
    list(driver.engine.reconfigure([Policy(rule="ewa", eta=1, wait="1s", experts=["b", "a", "c"])]))
    assert [blend.reason for blend in driver.advance_clock("0s")] == ["deadline"]
    weights = driver.send_prediction(2, a=0, b=0, c=0)[0].weights
    assert weights["a"] > weights["c"] > weights["b"]


def test_changed_loss_raises_an_error_that_names_it(driver):
    with pytest.raises(
        LearningChangedError, match=r"loss from 'square' to 'absolute' for stream 's'.*--relearn"
    ):
        list(driver.engine.reconfigure([Policy(rule="ewa", eta=1, loss="absolute")]))


def test_relearn_discards_weights_and_still_scores_published_blends(driver):
    [published] = driver.send_prediction(1, a=0, b=1)
    list(driver.engine.reconfigure([Policy(rule="mlpol", loss="absolute")], relearn=True))
    driver.send_outcome(1, 0)
    assert (driver.get_scorecard().rounds, driver.get_scorecard().blend_loss) == (1, published.value)


@pytest.mark.parametrize(
    "labels", [range(300), [f"{2000 + index // 12}-{index % 12 + 1:02}" for index in range(300)]]
)
@pytest.mark.parametrize("remember", [3, 128, 1000])
def test_history_after_reset_retrains_on_settled_rounds(labels, remember):
    retrained = EngineDriver(rule="mlpol", remember=remember)
    retrained.send_record(
        [event | {"value": 3} if "value" in event else event for event in create_rounds(labels)]
    )
    retrained.send_control("reset")
    assert retrained.engine.describe_stream("s").too_old_boundaries == []
    fresh = EngineDriver(rule="mlpol", remember=remember)
    for driver in (retrained, fresh):
        assert driver.send_record(create_rounds(labels, history=True)) == []
    assert retrained.rejections == []
    assert retrained.get_scorecard() == fresh.get_scorecard()
    assert retrained.get_scorecard().rounds == 300


@pytest.mark.parametrize("is_retrained", [False, True])
def test_resent_live_events_publish_nothing_after_reset(is_retrained):
    driver = EngineDriver()
    driver.send_record(create_rounds(range(50)))
    driver.send_control("reset")
    if is_retrained:
        driver.send_record(create_rounds(range(50), history=True))
    assert driver.send_record(create_rounds(range(50))) + driver.advance_clock("1h") == []
    assert driver.rejection_reasons == ["after_outcome"] * 50
    assert driver.get_scorecard().rounds == 50 * is_retrained


@pytest.mark.parametrize("has_pending_round", [False, True])
@pytest.mark.parametrize(
    ("old_value", "new_value"), [(1, {0.1: 2, 0.9: 4}), ({0.5: 1}, 3), ({0.5: 1}, {0.2: 2})]
)
def test_value_kind_may_change_after_the_last_expert_is_retired(old_value, new_value, has_pending_round):
    driver = EngineDriver()
    driver.send_round(0, 1, a=old_value)
    if has_pending_round:
        driver.send_prediction(1, a=old_value)
    driver.send_control("retire", expert="a")
    assert [blend.value for blend in driver.send_round(1, 3, b=new_value)] == [new_value]
    assert (driver.rejections, driver.get_scorecard().rounds) == ([], 1)


def test_value_kind_is_fixed_while_any_expert_remains(driver):
    driver.send_control("retire", expert="a")
    driver.send_prediction(1, c={0.5: 1})
    assert driver.rejection_reasons == ["bad_value"]


@pytest.mark.parametrize("rule", ["auto", "mlpol"])
def test_blend_is_finite_after_the_dominant_expert_is_retired(rule):
    driver = EngineDriver(rule=rule)
    driver.send_round(1, 10, old=10, new=11)
    driver.send_prediction(2, old=10, new=50)
    driver.send_control("retire", expert="old")
    driver.send_outcome(2, 12)
    [blend] = driver.send_prediction(3, new=50)
    assert math.isfinite(blend.value)
    assert blend.weights == {"new": 1}


def test_retire_and_new_experts_rewrite_no_pending_round():
    driver = EngineDriver()
    driver.send_record([create_prediction(label, {"a": 1, "b": 2, "c": 4}) for label in range(500)])
    driver.advance_clock("10s")
    list(driver.engine.write_snapshot("s", 0))
    driver.send_control("retire", expert="a")
    driver.send_prediction(499, d=1)
    part_names = [parse_state_key(key).part_name or "" for key, _ in driver.engine.write_snapshot("s", 1)]
    assert sum(name.startswith("rounds") for name in part_names) == 1  # the page of round 499
    driver.send_outcome(7, 2)
    regrets = driver.get_scorecard().expert_regret
    assert "a" not in regrets
    assert regrets["b"] - regrets["c"] == pytest.approx(4)


def test_intervals_stay_finite_when_a_round_from_before_a_reset_is_learned():
    driver = EngineDriver(rule="mlpol", intervals=[80])
    for label in range(5):
        driver.send_round(label, label, a=1, b=3)
    driver.send_prediction(5, a=1, b=3)
    driver.send_control("reset")
    driver.send_outcome(5, 4)
    [blend] = driver.send_prediction(6, a=1, b=3)
    low, high = blend.intervals[80]
    assert blend.value < high < 20
    assert -20 < low < blend.value


@pytest.mark.parametrize("intervals", [[80], [50, 95]])
@pytest.mark.parametrize("expert_count", [1, 2, 3, 5, 7])
@pytest.mark.parametrize("level_count", [2, 3, 4])
def test_intervals_do_not_change_what_is_learned_after_levels_are_added(intervals, expert_count, level_count):
    """For some counts, a block of several levels is as large as one of a single level with intervals."""

    def learn_rounds(**settings):
        driver = EngineDriver(rule="mlpol", **settings)
        driver.send_prediction(0, **{f"e{index}": {0.5: index} for index in range(expert_count)})
        driver.send_prediction(1, e0={(5 - index) / 10: -index for index in range(level_count)})
        driver.send_record([create_prediction(label, {"e0": {0.5: label}}) for label in range(2, 6)])
        driver.send_record([create_outcome(label, 1) for label in (3, 0, 1, 2)])
        check_invariants(driver.engine)
        return driver.engine.compute_weights("s"), driver.get_scorecard().blend_loss

    assert learn_rounds(intervals=intervals) == learn_rounds()
