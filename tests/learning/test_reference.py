"""The rules against R's opera, and against their formulas written out."""

import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks.kernel_driver import KernelDriver, blend_rounds
from tests.learning.helpers import generate_forecasts

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
RUNS = [json.loads(line) for line in (REFERENCE_DIRECTORY / "runs.jsonl").read_text().splitlines()]


def read_table(name):
    table = np.genfromtxt(REFERENCE_DIRECTORY / f"{name}.csv", delimiter=",", skip_header=1)
    return table[:, 2:], table[:, 1]


def describe(run):
    return " ".join([run["table"], *(f"{key}={value}" for key, value in run["settings"].items())])


@pytest.mark.parametrize("reference", RUNS, ids=describe)
def test_rule_equals_opera(reference):
    predictions, outcomes = read_table(reference["table"])
    driver = KernelDriver(5, fixed_roster=True, **reference["settings"])
    np.testing.assert_allclose(
        driver.run_rounds(predictions, outcomes).values, reference["blends"], rtol=0, atol=1e-9
    )
    # Opera reports MLewa's final weights for the last round's experts only.
    awake = ~np.isnan(predictions[-1]) if reference["settings"]["rule"] == "mlewa" else None
    np.testing.assert_allclose(driver.compute_weights(awake), reference["final_weights"], rtol=0, atol=1e-9)


def test_unlisted_newcomer_gets_the_mean_weight_where_opera_starts_it_from_nothing():
    predictions, outcomes = read_table("sleeping")
    debut = 40
    assert np.isnan(predictions[:debut, 4]).all()
    like_opera = blend_rounds(predictions, outcomes, rule="mlpol", fixed_roster=True).weights[debut]
    ours = blend_rounds(predictions, outcomes, rule="mlpol").weights[debut]
    assert like_opera[4] == 0
    assert ours[4] == pytest.approx(np.nanmean(ours[:4]))


LOSSES = {
    "square": lambda x, y: (x - y) ** 2,
    "absolute": lambda x, y: abs(x - y),
    "percentage": lambda x, y: abs(x - y) / y,
    "pinball": lambda x, y: np.maximum(0.8 * (y - x), 0.2 * (x - y)),
}


def transcription(predictions, outcomes, loss, factor):
    weights, blends = np.ones(predictions.shape[1]), []
    for row, outcome in zip(predictions, outcomes, strict=True):
        blends.append((weights * row).sum() / weights.sum())
        weights = weights * factor(LOSSES[loss](row, outcome))
    return blends


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("eta", "bound"), [(0.05, None), (0.5, 4.0), (2.0, 30.0)])
def test_fixed_ewa_is_the_textbook_rule(loss, eta, bound):
    predictions, outcomes = generate_forecasts()
    blends = blend_rounds(
        predictions, outcomes, rule="ewa", loss=loss, quantile=0.8, eta=eta, loss_bound=bound
    )
    expected = transcription(predictions, outcomes, loss, lambda losses: np.exp(-eta * losses / (bound or 1)))
    np.testing.assert_allclose(blends.values, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("eta", "bound"), [(0.05, 1.0), (0.5, 4.0), (0.3, 100.0)])
def test_fixed_prod_is_the_textbook_rule(loss, eta, bound):
    predictions, outcomes = generate_forecasts()
    blends = blend_rounds(
        predictions, outcomes, rule="prod", loss=loss, quantile=0.8, eta=eta, loss_bound=bound
    )
    expected = transcription(
        predictions, outcomes, loss, lambda losses: 1 - eta * np.minimum(losses / bound, 1)
    )
    np.testing.assert_allclose(blends.values, expected, rtol=0, atol=1e-12)


def test_prod_charges_a_sleeper_so_that_it_keeps_its_share():
    predictions, outcomes = generate_forecasts(60)
    predictions[20:, 2] = np.nan
    driver = KernelDriver(5, rule="prod", eta=0.5, loss_bound=10)
    driver.run_rounds(predictions[:20], outcomes[:20])
    before = driver.compute_weights()
    driver.run_rounds(predictions[20:], outcomes[20:])
    assert driver.compute_weights()[2] == pytest.approx(before[2], abs=1e-12)
    assert driver.compute_weights()[0] > before[0] + 0.05


def test_adahedge_is_the_rule_of_the_paper():
    predictions, outcomes = generate_forecasts()
    totals, gap, expected = np.zeros(5), 0.0, []

    def weights_and_mix_loss(totals):
        if gap == 0:
            leaders = totals == totals.min()
            return leaders / leaders.sum(), totals.min()
        eta = np.log(5) / gap
        weights = np.exp(-eta * (totals - totals.min()))
        return weights / weights.sum(), totals.min() - np.log(weights.mean()) / eta

    for row, outcome in zip(predictions, outcomes, strict=True):
        weights, before = weights_and_mix_loss(totals)
        expected.append(weights @ row)
        losses = (row - outcome) ** 2
        totals = totals + losses
        gap += max(0, weights @ losses - (weights_and_mix_loss(totals)[1] - before))
    np.testing.assert_allclose(
        blend_rounds(predictions, outcomes, rule="ewa", gradient=False).values, expected, atol=1e-9
    )


@pytest.mark.parametrize(("rule", "function"), [("mean", np.nanmean), ("median", np.nanmedian)])
def test_baselines_equal_numpy(rule, function):
    predictions, outcomes = generate_forecasts(noises=np.ones(40), asleep=0.5)
    predictions = predictions.round(1)  # ties
    np.testing.assert_allclose(
        blend_rounds(predictions, outcomes, rule=rule).values, function(predictions, axis=1), atol=1e-12
    )
