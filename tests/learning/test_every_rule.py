"""The checks that every rule passes. A new rule inherits them through helpers.EVERY_RULE."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from benchmarks.kernel_driver import KernelDriver, blend_rounds
from blendcast.learning.learner import POINT
from blendcast.learning.losses import LOSS_CODES
from blendcast.learning.rules import RULES
from tests.learning.helpers import EVERY_RULE, compute_mse, generate_forecasts, recompute_values

LINEAR = {"ridge", "free ogd"}  # their weights may be negative, and need not sum to 1
BASELINES = {"mean", "median"}
WITH_UNITS = {"fixed ewa", "fixed prod"}
LEVELS = (0.1, 0.5, 0.9)


def rules(*, without=(), taking=None):
    names = [name for name in EVERY_RULE if name not in without]
    names = [name for name in names if not taking or taking in RULES[EVERY_RULE[name]["rule"]].SETTINGS]
    return pytest.mark.parametrize("name", names)


@st.composite
def streams(draw):
    """Settings, predictions, outcomes and a delay. Values lie between 0 and 1, so that any loss fits."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    rounds, experts = draw(st.integers(2, 40)), draw(st.integers(1, 20))
    levels = draw(st.sampled_from([POINT, POINT, LEVELS]))
    shape = (rounds, experts) if levels == POINT else (rounds, len(levels), experts)
    predictions = random.uniform(0.05, 0.95, shape)
    predictions[..., 1:][random.random(shape)[..., 1:] < draw(st.sampled_from([0, 0.3, 0.8]))] = np.nan
    settings = {"loss": draw(st.sampled_from(list(LOSS_CODES))), "quantile": 0.7, "levels": levels}
    settings["fixed_roster"] = draw(st.booleans())
    return settings, predictions, random.uniform(0.05, 0.95, rounds), draw(st.integers(0, 3))


def test_every_registered_rule_is_checked():
    assert {settings["rule"] for settings in EVERY_RULE.values()} == set(RULES)


@rules()
@given(stream=streams())
def test_sleepers_get_no_weight_and_the_rest_explain_the_blend(name, stream):
    settings, predictions, outcomes, delay = stream
    blends = blend_rounds(predictions, outcomes, delay, **settings, **EVERY_RULE[name])
    np.testing.assert_array_equal(np.isnan(blends.weights), np.isnan(predictions))
    np.testing.assert_allclose(recompute_values(blends, predictions), blends.values, atol=1e-12)
    if name not in LINEAR:
        assert np.nanmin(blends.weights) >= 0
        np.testing.assert_allclose(np.nansum(blends.weights, axis=-1), 1, atol=1e-12)


@rules()
@given(stream=streams(), seed=st.integers(0, 100))
def test_order_of_experts_is_irrelevant(name, stream, seed):
    settings, predictions, outcomes, delay = stream
    order = np.random.default_rng(seed).permutation(predictions.shape[-1])
    first, second = (
        blend_rounds(table, outcomes, delay, **settings, **EVERY_RULE[name])
        for table in (predictions, predictions[..., order])
    )
    np.testing.assert_allclose(second.values, first.values, atol=1e-7)


@rules()
@given(stream=streams())
def test_expert_who_never_speaks_changes_nothing(name, stream):
    settings, predictions, outcomes, delay = stream
    settings = {**settings, **EVERY_RULE[name], "fixed_roster": False}
    padded = np.insert(predictions, 0, np.nan, axis=-1)
    np.testing.assert_allclose(
        blend_rounds(padded, outcomes, delay, **settings).values,
        blend_rounds(predictions, outcomes, delay, **settings).values,
        atol=1e-12,
    )


@rules()
@pytest.mark.parametrize("copies", [1, 2, 5])
def test_one_expert_or_identical_ones_are_followed(name, copies):
    predictions, outcomes = generate_forecasts(noises=(0.1,))
    blends = blend_rounds(predictions.repeat(copies, axis=1), outcomes, **EVERY_RULE[name])
    np.testing.assert_allclose(blends.weights, blends.weights[:, :1].repeat(copies, axis=1), atol=1e-6)
    if name in LINEAR:
        assert compute_mse(blends.values[200:], predictions[200:, 0]) < 1
    else:
        np.testing.assert_allclose(blends.values - blends.offsets, predictions[:, 0], atol=1e-12)
        assert compute_mse(blends.values, outcomes) < 1.05 * compute_mse(predictions[:, 0], outcomes)


EXTREMES = st.sampled_from([0.0, 5e-324, 1e-200, 1e-80, 1.0, 2.0, 1e80, 1e139, 1e200, 1.7e308])
ANY_SIZE = EXTREMES | EXTREMES.map(lambda value: -value) | st.floats(-1e3, 1e3)
CHANCES = st.sampled_from([0.0, 1.0, 5e-324, 1 - 1e-16]) | st.floats(0, 1)


@rules()
@pytest.mark.parametrize("loss", LOSS_CODES)
@given(data=st.data())
def test_no_finite_input_makes_anything_infinite(name, loss, data):
    values = CHANCES if loss == "log" else ANY_SIZE
    random = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    palette = data.draw(arrays(float, data.draw(st.integers(1, 5)), elements=values, fill=st.nothing()))
    experts, levels = random.integers(1, 6), LEVELS if loss == "pinball" else POINT
    predictions, outcomes = random.choice(palette, (60, len(levels), experts)), random.choice(palette, 60)
    predictions[..., 1:][random.random(predictions.shape)[..., 1:] < 0.2] = np.nan
    if loss == "percentage":
        outcomes = np.maximum(abs(outcomes), 5e-324)
    driver = KernelDriver(experts, loss=loss, levels=levels, **EVERY_RULE[name])
    blends = driver.run_rounds(predictions, outcomes, delay=random.integers(3))
    assert np.isfinite(driver.model).all()
    assert np.isfinite(blends.values).all()
    assert np.isfinite(blends.offsets).all()
    assert np.isfinite(blends.weights).sum() == np.isfinite(predictions).sum()


@rules()
@given(stream=streams(), cut=st.floats(0.1, 0.9))
def test_restoring_changes_no_bit(name, stream, cut):
    settings, predictions, outcomes, _ = stream
    whole, before, after = (
        KernelDriver(predictions.shape[-1], **settings, **EVERY_RULE[name]) for _ in range(3)
    )
    cut = max(1, int(cut * len(outcomes)))
    expected = whole.run_rounds(predictions, outcomes)
    before.run_rounds(predictions[:cut], outcomes[:cut])
    after.model = np.frombuffer(before.model.tobytes())
    for restored, original in zip(after.run_rounds(predictions[cut:], outcomes[cut:]), expected, strict=True):
        np.testing.assert_array_equal(restored, original[cut:])
    assert after.model.tobytes() == whole.model.tobytes()


@rules()
@given(stream=streams())
def test_blend_does_not_depend_on_its_own_outcome_or_later_ones(name, stream):
    settings, predictions, outcomes, delay = stream
    cut = len(outcomes) // 2
    changed = np.concatenate([outcomes[:cut], 1 - outcomes[cut:]])
    first, second = (
        blend_rounds(predictions, y, delay, **settings, **EVERY_RULE[name]) for y in (outcomes, changed)
    )
    np.testing.assert_array_equal(first.values[: cut + 1 + delay], second.values[: cut + 1 + delay])


@rules(without=WITH_UNITS)
@given(stream=streams(), scale=st.sampled_from([1e-6, 1e6]))
def test_self_tuned_rules_have_no_units(name, stream, scale):
    settings, predictions, outcomes, delay = stream
    settings = {**settings, **EVERY_RULE[name], "loss": settings["loss"].replace("log", "square")}
    scaled = blend_rounds(predictions * scale, outcomes * scale, delay, **settings)
    np.testing.assert_allclose(
        scaled.values / scale, blend_rounds(predictions, outcomes, delay, **settings).values, atol=1e-7
    )


@rules()
@given(stream=streams())
def test_published_quantiles_never_cross(name, stream):
    _, predictions, outcomes, delay = stream
    crossing = np.random.default_rng(0).normal(size=(len(outcomes), 3, predictions.shape[-1]))
    blends = blend_rounds(crossing, outcomes, delay, levels=LEVELS, **EVERY_RULE[name])
    assert (np.diff(blends.values) >= 0).all()


# Without the simplex, OGD's steps also move the weights' sum, which costs much on data far from 0.
@rules(without={*BASELINES, "free ogd"})
@pytest.mark.parametrize("loss", ["square", "absolute", "percentage", "pinball"])
def test_learning_beats_the_mean_when_one_expert_is_best(name, loss):
    predictions, outcomes = generate_forecasts(3000, noises=(0.2, 3, 3, 3, 3), asleep=0.1)
    driver = KernelDriver(5, loss=loss, **EVERY_RULE[name])
    driver.run_rounds(predictions, outcomes, delay=2)
    assert driver.compute_weights().argmax() == 0
    assert driver.get_scorecard().blend_loss < 0.75 * driver.get_scorecard().mean_loss


@rules(without=BASELINES)
def test_newcomer_starts_level_and_can_take_the_lead(name):
    predictions, outcomes = generate_forecasts(3000, noises=(1, 2, 3, 0.05))
    predictions[:100, 3] = np.nan
    weights = blend_rounds(predictions, outcomes, **EVERY_RULE[name]).weights
    assert weights[100, 3] == pytest.approx(0.25, abs=0.1)
    assert weights[-200:].mean(axis=0).argmax() == 3


@rules(without=BASELINES)
def test_each_quantile_level_finds_its_own_expert(name):
    random = np.random.default_rng(0)
    astray = abs(random.normal(0, 3, (2000, 1)))
    true = np.array([-1.28, 0, 1.28])
    predictions = np.stack([true + astray * [0, 1, 2], true - astray * [2, 1, 0]], axis=-1)
    blends = blend_rounds(predictions, random.normal(size=2000), levels=LEVELS, **EVERY_RULE[name])
    low, _, high = blends.weights[-200:].mean(axis=0)
    assert low[0] > low[1]
    assert high[1] > high[0]


@rules(taking="prior")
def test_prior_sets_the_first_weights(name):
    predictions, outcomes = generate_forecasts(1, noises=(1, 1))
    weights = blend_rounds(predictions, outcomes, prior={"e1": 3, "e2": 1}, **EVERY_RULE[name]).weights[0]
    assert weights[0] == pytest.approx(0.75, abs=0.04 if name == "auto" else 1e-12)  # a median has no prior


@rules(taking="half_life", without={"free ogd"})
def test_half_life_follows_a_change_of_best_expert(name):
    before, outcomes = generate_forecasts(4000, noises=(0.1, 3, 3))
    predictions = np.concatenate([before[:3600], before[3600:, ::-1]])
    weights = blend_rounds(predictions, outcomes, half_life=30, **EVERY_RULE[name]).weights
    assert weights[3500:3600].mean(axis=0).argmax() == 0
    assert weights[-100:].mean(axis=0).argmax() == 2
