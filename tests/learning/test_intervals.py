"""Prediction intervals around point blends."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.kernel_driver import KernelDriver, blend_rounds
from blendcast.learning import layout
from tests.learning.helpers import generate_forecasts

PERCENTS = (50, 80, 95)
RULES = pytest.mark.parametrize("rule", ["auto", "mlpol"])


def check_coverage(limits, outcomes):
    return (limits[..., 0] <= outcomes[:, None]) & (outcomes[:, None] <= limits[..., 1])


@RULES
@pytest.mark.parametrize("delay", [0, 24])
@pytest.mark.parametrize("degrees_of_freedom", [2, 30])
def test_intervals_reach_their_nominal_coverage(rule, delay, degrees_of_freedom):
    predictions, outcomes = generate_forecasts(6000, asleep=0.2)
    outcomes += np.random.default_rng(1).standard_t(degrees_of_freedom, 6000)
    driver = KernelDriver(5, rule=rule, intervals=PERCENTS)
    limits = driver.run_rounds(predictions, outcomes, delay).limits
    assert np.isnan(limits[: delay + 1]).all()
    shares = check_coverage(limits, outcomes)[delay + 1 :].mean(axis=0)
    np.testing.assert_allclose(shares, [0.5, 0.8, 0.95], atol=0.015)
    assert driver.get_scorecard().coverage == pytest.approx(dict(zip([0.5, 0.8, 0.95], shares, strict=True)))


@RULES
@given(seed=st.integers(0, 2**32), loss=st.sampled_from(["square", "absolute", "pinball"]))
def test_intervals_are_finite_and_nested_and_change_no_blend(rule, seed, loss):
    random = np.random.default_rng(seed)
    values = random.choice([0.0, 1e-200, 1.0, -2.0, 3.0, 1e80, -1.7e308, 1.7e308], 4)
    predictions = random.choice(values, (60, random.integers(1, 6)))
    outcomes = random.choice(values, 60)
    driver = KernelDriver(predictions.shape[1], rule=rule, loss=loss, intervals=PERCENTS)
    blends = driver.run_rounds(predictions, outcomes, delay=1)
    np.testing.assert_array_equal(
        blends.values, blend_rounds(predictions, outcomes, 1, rule=rule, loss=loss).values
    )
    assert np.isfinite(driver.model).all()
    ordered = np.column_stack([blends.limits[:, ::-1, 0], blends.values, blends.limits[:, :, 1]])
    ordered = ordered[~np.isnan(blends.limits).all(axis=(1, 2))]
    assert np.isfinite(ordered).all()
    assert (ordered[:, :-1] <= ordered[:, 1:]).all()


@RULES
@pytest.mark.parametrize("index", [0, 300])
def test_width_recovers_from_an_extreme_outcome(rule, index):
    predictions, outcomes = generate_forecasts(700, noises=(1, 1, 1))
    outcomes[index] = 1e12
    limits = blend_rounds(predictions, outcomes, rule=rule, intervals=(80,)).limits
    assert np.diff(limits[index + 300 :]).max() < 8


def test_intervals_widen_when_experts_disagree():
    random = np.random.default_rng(0)
    scales = np.where(random.random(3000) < 0.2, 5.0, 1.0)
    predictions = scales[:, None] * random.normal(size=(3000, 8))
    widths = np.diff(blend_rounds(predictions, scales * random.normal(size=3000), intervals=(80,)).limits)[
        1000:
    ]
    assert widths[scales[1000:] > 1].mean() > 2.5 * widths[scales[1000:] == 1].mean()


def test_limits_stay_within_the_domain_of_probabilities():
    random = np.random.default_rng(0)
    predictions = random.random((200, 3))
    limits = blend_rounds(predictions, random.random(200) < 0.5, loss="log", intervals=(95,)).limits[1:]
    assert (limits.min(), limits.max()) == (0, 1)


def test_quantile_streams_have_no_intervals():
    predictions, outcomes = generate_forecasts(20)
    assert np.isnan(blend_rounds(predictions, outcomes, levels=(0.9,), intervals=(80,)).limits).all()
    quantiles = np.stack([predictions, predictions + 1], axis=1)
    assert blend_rounds(quantiles, outcomes, levels=(0.1, 0.9), intervals=(80,)).limits.size == 0


def test_interval_state_is_copied_when_an_expert_is_added():
    predictions, outcomes = generate_forecasts(60, noises=(1, 1))
    original = KernelDriver(2, intervals=PERCENTS)
    original.run_rounds(predictions[:50], outcomes[:50])
    copy = KernelDriver(3, intervals=PERCENTS)
    layout.copy_model(copy.learner.layout, original.model, copy.model, np.arange(2), np.arange(1))
    limits = copy.run_rounds(np.insert(predictions[50:], 2, np.nan, axis=1), outcomes[50:]).limits
    np.testing.assert_allclose(limits, original.run_rounds(predictions[50:], outcomes[50:]).limits)
