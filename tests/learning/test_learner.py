"""Losses, settings, scores and compiling."""

import math

import numpy as np
import pytest
from pydantic import ValidationError

from benchmarks.kernel_driver import KernelDriver
from blendcast.learning.losses import LOSS_CODES, compute_gradient, compute_loss, get_domain_error
from blendcast.learning.spec import Learning
from tests.learning.helpers import generate_forecasts


@pytest.mark.parametrize(
    ("loss", "prediction", "outcome", "expected"),
    [
        ("square", 1, 4, 9),
        ("absolute", 1, 4, 3),
        ("percentage", 1, 4, 0.75),
        ("pinball", 1, 4, 2.7),
        ("pinball", 4, 1, 0.3),
        ("log", 0.25, 1, math.log(4)),
        ("log", 0, 1, math.log(1e6)),
        ("log", 1, 1, 1e-6),
    ],
)
def test_losses(loss, prediction, outcome, expected):
    assert compute_loss(LOSS_CODES[loss], 0.9, prediction, outcome) == pytest.approx(expected)


@pytest.mark.parametrize("code", LOSS_CODES.values(), ids=LOSS_CODES)
@pytest.mark.parametrize("prediction", [0.2, 0.8])
def test_slope_is_the_derivative_of_the_loss(code, prediction):
    rise = compute_loss(code, 0.9, prediction + 1e-6, 0.5) - compute_loss(code, 0.9, prediction - 1e-6, 0.5)
    assert compute_gradient(code, 0.9, prediction, 0.5) == pytest.approx(rise / 2e-6)


def test_value_that_a_loss_cannot_score_gets_a_reason():
    assert "from 0 to 1" in get_domain_error("log", 1.5, is_outcome=False)
    assert "above 0" in get_domain_error("percentage", 0, is_outcome=True)
    assert get_domain_error("percentage", 0, is_outcome=False) is None
    assert get_domain_error("log", 0, is_outcome=True) is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rule": "best"}, "choose from auto, ewa"),
        ({"eta": 0.1}, "rule auto takes no eta; drop it, or set rule to ewa or prod or fixed-share"),
        ({"rule": "prod", "eta": 0.1}, "needs loss_bound"),
        ({"rule": "prod", "eta": 0.6, "loss_bound": 1}, "at most 0.5"),
    ],
)
def test_settings_that_do_not_suit_the_rule_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        Learning(**settings)


def test_scores_are_those_of_the_published_blends():
    predictions, outcomes = generate_forecasts(asleep=0.3)
    driver = KernelDriver(5)
    losses = (driver.run_rounds(predictions, outcomes, delay=4).values - outcomes) ** 2
    regrets = np.nansum(losses[:, None] - (predictions - outcomes[:, None]) ** 2, axis=0)
    card = driver.get_scorecard()
    assert card.blend_loss == pytest.approx(losses.sum())
    assert card.mean_loss == pytest.approx(((np.nanmean(predictions, axis=1) - outcomes) ** 2).sum())
    assert card.median_loss == pytest.approx(((np.nanmedian(predictions, axis=1) - outcomes) ** 2).sum())
    assert list(card.expert_regret.values()) == pytest.approx(regrets)
    assert list(card.expert_rounds.values()) == np.isfinite(predictions).sum(axis=0).tolist()
