"""Regret never exceeds an exported bound, and a bound whose assumptions fail is withdrawn."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.kernel_driver import KernelDriver
from tests.learning.helpers import EVERY_RULE, generate_forecasts

PROVEN = st.one_of(
    st.fixed_dictionaries({"rule": st.just("ewa"), "eta": st.floats(0.01, 8), "loss_bound": st.just(1)}),
    st.fixed_dictionaries({"rule": st.just("prod"), "eta": st.floats(0.01, 0.5), "loss_bound": st.just(1)}),
    st.fixed_dictionaries({"rule": st.just("ewa"), "gradient": st.booleans()}),
    st.just({"rule": "auto"}),
)
LOSSES = st.sampled_from(["square", "absolute", "pinball"])
PRIORS = st.sampled_from([{}, {"e1": 0.01, "e2": 5}])


def assert_within_bound(driver):
    card = driver.get_scorecard()
    assert card.regret_bound is not None
    assert card.accepted.regret <= card.regret_bound * (1 + 1e-9) + 1e-9


@given(settings=PROVEN, loss=LOSSES, prior=PRIORS, experts=st.integers(2, 6), seed=st.integers(0, 1000))
def test_bound_holds_against_an_adversary_who_sees_the_weights(settings, loss, prior, experts, seed):
    random = np.random.default_rng(seed)
    driver = KernelDriver(experts, loss=loss, prior=prior, **settings)
    for _ in range(60):
        predictions = random.permutation(np.arange(experts) % 2).astype(float)
        driver.run_rounds(predictions, [float(driver.compute_weights() @ predictions < 0.5)])
        assert_within_bound(driver)


@pytest.mark.parametrize("asleep", [0, 0.4])
@given(
    settings=PROVEN,
    loss=LOSSES,
    prior=PRIORS,
    period=st.integers(1, 30),
    delay=st.integers(0, 30),
    rounds=st.integers(1, 400),
)
def test_bound_holds_when_the_leader_keeps_failing_and_outcomes_are_late(
    asleep, settings, loss, prior, period, delay, rounds
):
    predictions = np.tile([0.0, 1.0, 0.9], (rounds, 1))
    predictions[:, 1:][np.random.default_rng(rounds).random((rounds, 2)) < asleep] = np.nan
    driver = KernelDriver(3, loss=loss, prior=prior, fixed_roster=True, **settings)
    driver.run_rounds(predictions, (np.arange(rounds) + period // 2) // period % 2, delay)
    assert_within_bound(driver)


@given(settings=PROVEN, loss=LOSSES, seed=st.integers(0, 1000), delay=st.integers(0, 5))
def test_bound_holds_on_random_streams_with_sleepers(settings, loss, seed, delay):
    random = np.random.default_rng(seed)
    predictions = random.random((200, 5)) ** random.uniform(0.1, 8, 5)
    predictions[:, 1:][random.random((200, 4)) < random.random(4)] = np.nan
    driver = KernelDriver(5, loss=loss, fixed_roster=True, **settings)
    driver.run_rounds(predictions, random.random(200) < random.random(), delay)
    assert_within_bound(driver)


@given(
    seed=st.integers(0, 2**32),
    loss=st.sampled_from(["square", "absolute", "percentage", "pinball"]),
    levels=st.sampled_from([(0.0,), (0.1, 0.5, 0.9)]),
    delay=st.integers(0, 30),
)
def test_auto_bound_holds_with_heavy_tails_delays_sleepers_and_newcomers(seed, loss, levels, delay):
    random = np.random.default_rng(seed)
    shape = (400, len(levels), 5)
    outcomes = np.exp(random.standard_t(3, 400) / 2)
    predictions = outcomes[:, None, None] + random.standard_cauchy(shape) * random.lognormal(0, 2, 5)
    predictions[random.random(shape) < random.random(5)] = np.nan
    predictions[:200, :, 4] = np.nan
    driver = KernelDriver(5, loss=loss, levels=levels)
    for start in range(0, 400, 40):
        driver.run_rounds(predictions[start : start + 40], outcomes[start : start + 40], delay)
        assert_within_bound(driver)


def test_auto_regret_grows_sublinearly_against_an_expert_that_its_weights_underrate():
    """The first expert is a little worse in most rounds, and far better in the few that decide the loss."""
    random = np.random.default_rng(0)
    is_hard = random.random(20_000) < 0.1
    outcomes = np.where(is_hard, random.choice([-3.0, 3.0], 20_000), 0)
    predictions = np.column_stack([outcomes + random.normal(0, 0.1, 20_000), np.zeros((20_000, 3))])
    driver = KernelDriver(4)
    driver.run_rounds(predictions, outcomes)
    card = driver.get_scorecard()
    assert card.regret <= card.regret_bound < 0.05 * card.mean_loss


def test_bounds_are_the_textbook_ones_when_outcomes_are_prompt():
    predictions, outcomes = np.tile([0.1, 0.9], (100, 1)), np.zeros(100)
    ewa, prod = (
        KernelDriver(2, rule=rule, eta=0.5, loss_bound=1, loss="absolute") for rule in ("ewa", "prod")
    )
    for driver in (ewa, prod):
        driver.run_rounds(predictions, outcomes)
    assert ewa.get_scorecard().regret_bound == pytest.approx(math.log(2) / 0.5 + 0.5 * 100 / 8)
    assert prod.get_scorecard().regret_bound == pytest.approx(math.log(2) / 0.5 + 0.5 * 100 * 0.1**2)
    assert prod.get_scorecard().regret > 0.5 * prod.get_scorecard().regret_bound


@pytest.mark.parametrize("rule", ["ewa", "prod"])
def test_loss_above_the_bound_is_counted_and_withdraws_it(rule):
    driver = KernelDriver(2, rule=rule, eta=0.5, loss_bound=1)
    driver.run_rounds([[0, 1], [0, 3], [0, 1]], [0, 0, 0])
    assert (driver.get_scorecard().over_bound, driver.get_scorecard().regret_bound) == (1, None)


def test_newcomer_withdraws_the_bound():
    driver = KernelDriver(2, rule="ewa")
    driver.run_rounds([[0, np.nan], [0, 1]], [0, 0])
    assert driver.get_scorecard().regret_bound is None


@pytest.mark.parametrize(
    "settings",
    [
        {"rule": "ewa", "half_life": 50},
        {"rule": "ewa", "eta": 0.01, "loss_bound": 1000, "gradient": True},
        *(
            EVERY_RULE[name]
            for name in EVERY_RULE
            if name not in ("auto", "adahedge", "fixed ewa", "fixed prod")
        ),
    ],
    ids=str,
)
def test_no_bound_is_exported_without_a_theorem(settings):
    driver = KernelDriver(5, **settings)
    driver.run_rounds(*generate_forecasts(20))
    assert driver.get_scorecard().regret_bound is None
