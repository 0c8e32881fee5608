"""What the default rule promises."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.kernel_driver import KernelDriver, blend_rounds
from benchmarks.robustness import SCENARIOS, score_scenario
from tests.learning.helpers import compute_mse, generate_forecasts, recompute_values

LOSSES = ["square", "absolute", "percentage", "pinball"]
NORMAL = {0.05: -1.645, 0.25: -0.674, 0.5: 0.0, 0.75: 0.674, 0.95: 1.645}


def generate_biased_forecasts(experts, seed=0):
    """Both the weights and the offset have work to do, so harm to either shows."""
    predictions, outcomes = generate_forecasts(400, noises=np.linspace(0.3, 2, experts), seed=seed)
    return predictions + 1, outcomes


def compute_mse_from(start, predictions, outcomes, delay, loss):
    return compute_mse(blend_rounds(predictions, outcomes, delay, loss=loss).values[start:], outcomes[start:])


def compute_loss_ratio(corrupt, start, experts, delay, loss):
    """Return the later loss with one value corrupted, over that without, summed over ten seeds."""
    clean = corrupted = 0
    for seed in range(10):
        predictions, outcomes = generate_biased_forecasts(experts, seed)
        clean += compute_mse_from(start, predictions, outcomes, delay, loss)
        corrupt(predictions, outcomes)
        corrupted += compute_mse_from(start, predictions, outcomes, delay, loss)
    return corrupted / clean


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("experts", [1, 2, 3, 10])
@pytest.mark.parametrize(("when", "delay"), [(0, 0), (1, 0), (2, 3), (10, 0), (200, 3)])
class TestOneExtremeValue:
    def test_prediction_costs_under_a_tenth(self, loss, experts, when, delay):
        for value in (1e80, -1e300, 99999):

            def corrupt(predictions, outcomes, value=value):
                predictions[when, 0] = value  # of the best expert

            assert compute_loss_ratio(corrupt, when + 1, experts, delay, loss) < 1.1

    def test_outcome_costs_under_a_tenth_from_50_rounds_on(self, loss, experts, when, delay):
        for value in (1e80, 1e300, 99999):

            def corrupt(predictions, outcomes, value=value):
                outcomes[when] = value

            assert compute_loss_ratio(corrupt, when + 50, experts, delay, loss) < 1.1


def test_outcome_near_zero_does_not_upset_percentage_loss():
    def corrupt(predictions, outcomes):
        outcomes[100] = 1e-80

    assert compute_loss_ratio(corrupt, 150, 3, 0, "percentage") < 1.1


@pytest.mark.parametrize("experts", [2, 3, 4, 10])
def test_extreme_prediction_gets_no_weight(experts):
    predictions, outcomes = generate_biased_forecasts(experts)
    predictions[200, 0] = 1e80
    blends = blend_rounds(predictions, outcomes)
    assert blends.weights[200, 0] == 0
    assert abs(blends.values[200] - outcomes[200]) < 5
    np.testing.assert_allclose(recompute_values(blends, predictions), blends.values)


def test_two_experts_one_rounding_step_apart_are_both_admitted():
    blends = blend_rounds([[1.0, np.nextafter(1.0, 2)]], [1.0])
    np.testing.assert_allclose(blends.weights, 0.5)


def test_expert_in_the_wrong_units_does_no_harm():
    predictions, outcomes = generate_forecasts(noises=(1, 1, 1))
    with_it = blend_rounds(predictions * [1, 1, 1000], outcomes).values
    assert compute_mse(with_it, outcomes) < 1.1 * compute_mse(predictions[:, :2].mean(axis=1), outcomes)


@pytest.mark.parametrize("length", [5, 30, 300])
@pytest.mark.parametrize("value", [-9999, 1e80])
def test_recovers_from_a_stuck_sensor(length, value):
    predictions, outcomes = generate_forecasts(3000)
    clean = compute_mse_from(2000, predictions, outcomes, 0, "square")
    outcomes[500 : 500 + length] = value
    assert compute_mse_from(2000, predictions, outcomes, 0, "square") < 1.3 * clean


def test_real_jump_that_every_expert_misses_is_soon_accepted():
    predictions, outcomes = generate_forecasts(400)
    outcomes[200:] += 1000
    assert np.median(abs(blend_rounds(predictions, outcomes).values - outcomes)[300:]) < 50


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("before", [200, 20_000])
def test_follows_a_change_of_best_expert_however_long_the_old_one_led(loss, before):
    predictions, outcomes = generate_forecasts(before + 150, noises=(0.2, 3, 3, 3))
    predictions[before:] = predictions[before:, ::-1]
    blends = blend_rounds(predictions, outcomes, loss=loss)
    assert blends.weights[before - 50 : before, 0].mean() > 0.8
    assert blends.weights[before + 50 :, 3].mean() > 0.7


def test_lone_good_expert_is_not_excluded_by_a_majority():
    predictions, outcomes = generate_forecasts(1000, noises=(0.1, 3))
    herd = predictions[:, 1:] + np.random.default_rng(1).normal(0, 0.1, (1000, 6))
    blends = blend_rounds(np.column_stack([predictions[:, 0], herd]), outcomes)
    assert compute_mse(blends.values[200:], outcomes[200:]) < 1.3 * compute_mse(predictions[:, 0], outcomes)


def test_finds_experts_whose_errors_cancel():
    predictions, outcomes = generate_forecasts(1500, noises=(0, 3, 1))
    truth, noisy, other = predictions.T
    blends = blend_rounds(np.column_stack([noisy, 2 * truth - noisy, other]), outcomes)
    assert compute_mse(blends.values[500:], outcomes[500:]) < 0.3 * compute_mse(other, outcomes)


def test_corrects_a_shared_bias_and_leaves_unbiased_experts_alone():
    predictions, outcomes = generate_forecasts(600)
    assert blend_rounds(predictions + 2, outcomes).offsets[100:].mean() == pytest.approx(-2, abs=0.1)
    blends = blend_rounds(predictions, outcomes)
    assert compute_mse(blends.values, outcomes) < 1.03 * compute_mse(blends.values - blends.offsets, outcomes)


@pytest.mark.parametrize("loss", ["square", "log"])
def test_expert_who_always_says_never_does_not_win_on_rare_events(loss):
    random = np.random.default_rng(0)
    chances = 1 / (1 + np.exp(random.normal(3.5, 1, 5000)))
    driver = KernelDriver(4, loss=loss)
    driver.run_rounds(
        np.column_stack([chances, 0 * chances, chances / 10, 0 * chances]), random.random(5000) < chances
    )
    card = driver.get_scorecard()
    assert card.blend_loss < 1.05 * card.best_expert_loss
    assert driver.compute_weights().argmax() == 0


@given(
    seed=st.integers(0, 2**32),
    experts=st.integers(1, 8),
    loss=st.sampled_from(["square", "absolute", "pinball", "log"]),
    delay=st.integers(0, 3),
)
def test_stays_within_the_values_that_the_stream_has_seen(seed, experts, loss, delay):
    random = np.random.default_rng(seed)
    outcomes = np.clip(np.cumsum(random.normal(0, 0.2, 200)) % 2 - 0.5, 0, 1)
    predictions = np.clip(outcomes[:, None] + random.normal(random.normal(0, 0.3), 0.1, (200, experts)), 0, 1)
    values = blend_rounds(predictions, outcomes, delay, loss=loss, quantile=0.9).values
    for round_, value in enumerate(values):
        seen = [*predictions[round_], *outcomes[: max(round_ - delay, 0)]]
        assert min(seen) <= value <= max(seen)


@pytest.mark.parametrize("width", [0.4, 2.0])
def test_intervals_reach_their_coverage_when_experts_are_too_sure_or_too_unsure(width):
    random = np.random.default_rng(0)
    centres = random.normal(0, 0.3, (3000, 1, 5))
    predictions = centres + width * np.array(list(NORMAL.values()))[:, None]
    outcomes = random.normal(size=3000)
    below = outcomes[:, None] < blend_rounds(predictions, outcomes, levels=tuple(NORMAL)).values
    np.testing.assert_allclose(below[1500:].mean(axis=0), list(NORMAL), atol=0.03)


def test_point_predictions_are_moved_to_the_level_of_pinball_loss():
    predictions, outcomes = generate_forecasts(3000)
    values = blend_rounds(predictions, outcomes, loss="pinball", quantile=0.9).values
    assert np.mean(outcomes[500:] < values[500:]) == pytest.approx(0.9, abs=0.03)


def test_bias_found_at_the_median_moves_every_quantile():
    predictions, outcomes = generate_forecasts(300)
    quantiles = predictions[:, None, :] + 0.4 * np.array(list(NORMAL.values()))[:, None]
    fair, biased = (
        blend_rounds(quantiles + bias, outcomes, levels=tuple(NORMAL)).values[100:] for bias in (0, 3)
    )
    assert (abs(biased - fair).mean(axis=0) < 1).all()


def test_level_that_nobody_has_sent_yet_inherits_from_the_others():
    predictions, outcomes = generate_forecasts(101, noises=(0.2, 3, 3))
    quantiles = predictions[:, None, :] + np.array([-0.5, 0, 0.5])[:, None]
    quantiles[:99, 2] = np.nan
    assert blend_rounds(quantiles, outcomes, levels=(0.1, 0.5, 0.9)).weights[100, 2, 0] > 0.7


@pytest.mark.parametrize("loss", ["square", "absolute"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_fault_scenario_is_within_its_limit(name, loss):
    assert score_scenario(name, seed_count=3, loss=loss) <= SCENARIOS[name][1]


def test_quantiles_recover_after_a_long_run_of_faulty_outcomes():
    predictions, outcomes = generate_forecasts(1000)
    quantiles = predictions[:, None, :] + np.array([-0.5, 0, 0.5])[:, None]
    reported = np.where(abs(np.arange(1000) - 400) < 100, 100 * outcomes, outcomes)
    values = blend_rounds(quantiles, reported, levels=(0.1, 0.5, 0.9)).values
    assert abs(values - outcomes[:, None])[700:].mean() < 1


def test_strong_prior_admits_an_outlier_until_it_has_earned_trust():
    predictions = np.tile([12.0, 0.0, 0.0, 0.0], (30, 1))
    outcomes = 12 + np.random.default_rng(0).normal(0, 0.1, 30)
    prior = {"e1": 100, "e2": 1, "e3": 1, "e4": 1}
    assert (blend_rounds(predictions, outcomes, prior=prior).values > 11).all()
    assert (blend_rounds(predictions, 0 * outcomes, prior=prior).values[10:] < 0.1).all()


def test_first_even_split_takes_the_smaller_magnitude():
    assert blend_rounds([[21.0, 6e15]], [20.0]).values[0] == 21
    assert blend_rounds([[-21.0, -6e15]], [20.0]).values[0] == -21
    assert blend_rounds([[21.0, 63.0]], [20.0]).values[0] == pytest.approx(42)


def test_rejected_outcome_is_counted_and_left_out_of_the_accepted_totals():
    predictions, outcomes = generate_forecasts()
    outcomes[100] = 1e12
    predictions[200, 1] = 1e9
    driver = KernelDriver(5)
    blends = driver.run_rounds(predictions + 2, outcomes)
    losses = (blends.values - outcomes) ** 2
    card = driver.get_scorecard()
    assert (card.rounds, card.rejected_outcomes, card.accepted.rounds) == (300, 1, 299)
    assert card.excluded_predictions == {"e2": 1}
    assert card.blend_loss == pytest.approx(losses.sum())
    assert card.accepted.blend_loss == pytest.approx(np.delete(losses, 100).sum())
    regrets = losses - (predictions[:, 1] + 2 - outcomes) ** 2
    assert card.accepted.expert_regret["e2"] == pytest.approx(np.delete(regrets, [100, 200]).sum())
    assert card.offset == pytest.approx(blends.offsets[-1])


def test_rare_events_are_accepted_under_square_loss():
    outcomes = (np.arange(12_000) % 3000 == 2999).astype(float)
    driver = KernelDriver(2)
    driver.run_rounds(np.tile([0.0002, 0.0005], (12_000, 1)), outcomes)
    assert driver.get_scorecard().rejected_outcomes == 0


def test_state_grows_linearly_with_the_experts():
    learner = KernelDriver(1).learner
    small, medium, large = (learner.get_model_size(experts, 1) for experts in (10, 110, 210))
    assert large - medium == medium - small
    assert 8 * small < 1536
