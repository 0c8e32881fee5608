"""Settings and generated data that the tests of the rules share."""

import numpy as np

# One for each kernel.
EVERY_RULE = {
    "auto": {"rule": "auto"},
    "adahedge": {"rule": "ewa"},
    "fixed ewa": {"rule": "ewa", "eta": 0.3},
    "adapt-ml-prod": {"rule": "prod"},
    "fixed prod": {"rule": "prod", "eta": 0.5, "loss_bound": 10},
    "mlpol": {"rule": "mlpol"},
    "mlewa": {"rule": "mlewa"},
    "boa": {"rule": "boa"},
    "fixed-share": {"rule": "fixed-share"},
    "ridge": {"rule": "ridge"},
    "ogd": {"rule": "ogd"},
    "free ogd": {"rule": "ogd", "simplex": False},
    "mean": {"rule": "mean"},
    "median": {"rule": "median"},
}


def generate_forecasts(rounds=300, noises=(0.3, 0.6, 1.0, 1.5, 2.0), asleep=0.0, seed=0):
    """Predictions of a daily cycle around 20, each expert with its own noise. The first never sleeps."""
    random = np.random.default_rng(seed)
    truth = 20 + 5 * np.sin(np.arange(rounds) / 4)
    predictions = truth[:, None] + random.normal(size=(rounds, len(noises))) * noises
    predictions[:, 1:][random.random((rounds, len(noises) - 1)) < asleep] = np.nan
    return predictions, truth + random.normal(0, 0.3, rounds)


def recompute_values(blends, predictions):
    """Return the values that a consumer would compute from the published weights and offset."""
    return np.nansum(blends.weights * predictions, axis=-1) + blends.offsets


def compute_mse(values, outcomes):
    return np.mean((values - outcomes) ** 2)
