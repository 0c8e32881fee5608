"""Blocks of format version 1. The sample was written by release 0.1.0, after 100 rounds of `auto`."""

import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks.kernel_driver import KernelDriver
from blendcast.learning import layout
from blendcast.learning.migration import migrate_model, migrate_round
from tests.learning.helpers import compute_mse, generate_forecasts

SAMPLE = json.loads((Path(__file__).parent / "reference" / "auto-version-1.json").read_text())
BLEND_LOSS_CELL = layout.MODEL_HEADER_SIZE + layout.BLEND_LOSS


def load_model(block, **settings):
    driver = KernelDriver(3, **settings)
    driver.model = migrate_model(driver.learner, np.array(block))
    return driver


@pytest.mark.parametrize("intervals", [(), (80,)])
def test_auto_keeps_its_weights_and_learns_its_pending_round(intervals):
    driver = load_model(SAMPLE["model"], intervals=intervals)
    np.testing.assert_array_equal(driver.compute_weights(), SAMPLE["weights"])
    model_size = len(driver.model)
    cells = np.concatenate(
        [driver.model, migrate_round(driver.learner, np.array(SAMPLE["pending_round"]), 3, 1)]
    )
    driver.learner.run(cells, np.array([[layout.LEARN, 0, model_size, 3, 0]]))
    driver.model = cells[:model_size]
    card = driver.get_scorecard()
    assert (card.accepted.rounds, card.accepted.blend_loss) == (101, card.blend_loss)
    assert card.accepted.expert_regret == card.expert_regret
    assert card.accepted.regret <= card.regret_bound
    assert driver.run_rounds(SAMPLE["next_predictions"], [0]).values[0] == pytest.approx(SAMPLE["next_blend"])


def test_totals_that_an_extreme_outcome_saturated_start_again():
    block = np.array(SAMPLE["model"])
    block[BLEND_LOSS_CELL] = 1e24
    card = load_model(block).get_scorecard()
    assert (card.blend_loss, card.accepted.blend_loss) == (1e24, 0)


@pytest.mark.parametrize("rule", ["auto", "mlpol", "ewa", "ridge", "ogd"])
def test_stored_nan_is_repaired(rule):
    predictions, outcomes = generate_forecasts(400, noises=(0.3, 1, 2))
    trained = KernelDriver(3, rule=rule)
    trained.run_rounds(predictions[:100], outcomes[:100])
    block = np.array(SAMPLE["model"]) if rule == "auto" else trained.model
    block[BLEND_LOSS_CELL] = np.nan
    block[-2:] = np.nan
    driver = load_model(block, rule=rule)
    values = driver.run_rounds(predictions[100:], outcomes[100:]).values
    assert np.isfinite(driver.model).all()
    assert driver.get_scorecard().rounds == 400
    assert compute_mse(values[100:], outcomes[200:]) < compute_mse(predictions.mean(axis=1), outcomes)
