"""Scores rules on generated streams with the faults of real feeds. docs/accuracy.md has the method."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from benchmarks.kernel_driver import blend_rounds
from benchmarks.tables import print_table
from blendcast.learning.jit import Floats

ROUND_COUNT = 2400
FAULT_START = 960
ROUNDS = np.arange(ROUND_COUNT)


@dataclass
class Feed:
    """An hourly series near 100 with six experts. A scenario modifies it in place."""

    random: Generator
    truth: Floats
    outcomes: Floats  # as reported
    predictions: Floats  # [round, expert]
    reference: Floats  # the forecast that the blend is compared with; by default the mean without faults
    is_scored: np.ndarray
    block_size: int = 1

    def change_truth(self, truth: Floats, informed_count: int) -> None:
        """Replace the true values, and let the first `informed_count` experts and the reference follow."""
        change = truth - self.truth
        self.predictions[:, :informed_count] += change[:, None]
        if informed_count:
            self.reference += change
        self.truth = truth
        self.outcomes = truth.copy()


def generate_feed(seed: int) -> Feed:
    random = np.random.default_rng(seed)
    expected = 100 + 25 * np.cos(ROUNDS * np.pi / 12)
    predictions = expected[:, None] + random.normal(0, np.linspace(1.5, 5, 6), (ROUND_COUNT, 6))
    truth = expected + random.normal(0, 1.5, ROUND_COUNT)
    return Feed(random, truth, truth.copy(), predictions, predictions.mean(axis=1), ROUNDS >= FAULT_START)


def replace_outcome_share(feed: Feed, share: float, factor: float = 0, addend: float = 0) -> None:
    is_faulty = feed.random.random(ROUND_COUNT) < share
    feed.outcomes[is_faulty] = feed.outcomes[is_faulty] * factor + addend


def replace_outcome_run(
    feed: Feed, length: int, factor: float = 0, addend: float = 0, block_size: int = 1
) -> None:
    run = slice(FAULT_START, FAULT_START + length)
    feed.outcomes[run] = feed.outcomes[run] * factor + addend
    feed.is_scored &= FAULT_START + length + 200 > ROUNDS
    feed.block_size = block_size


def corrupt_first_outcomes(feed: Feed) -> None:
    replace_outcome_share(feed, 0.2, addend=-9999)
    feed.outcomes[:2] = -9999


def score_after_long_fault(feed: Feed) -> None:
    feed.outcomes[FAULT_START : FAULT_START + 200] *= 100
    feed.is_scored = ROUNDS >= FAULT_START + 400


def scale_truth(feed: Feed, factor: float, informed_count: int = 0) -> None:
    feed.change_truth(feed.truth * np.where(ROUNDS >= FAULT_START, factor, 1), informed_count)
    feed.is_scored &= ROUNDS < FAULT_START + 200


def add_daily_surge(feed: Feed) -> None:
    feed.change_truth(feed.truth + 100 * (ROUNDS % 24 >= 20), informed_count=0)


def add_foreseen_peaks(feed: Feed) -> None:
    feed.change_truth(feed.truth + 400 * (ROUNDS % 150 == 149), informed_count=1)


def scale_experts(
    feed: Feed,
    count: int,
    factor: float,
    start: int = FAULT_START,
    sleep_share: float = 0,
    expert_count: int = 6,
) -> None:
    feed.predictions = feed.predictions[:, :expert_count]
    feed.predictions[start:, :count] *= factor
    feed.predictions[:, :-1][feed.random.random((ROUND_COUNT, expert_count - 1)) < sleep_share] = np.nan
    feed.reference = np.nanmean(feed.predictions[:, count:], axis=1)
    feed.is_scored = (start <= ROUNDS) & (start + 500 > ROUNDS)


def zero_predictions(feed: Feed) -> None:
    feed.predictions[feed.random.random(feed.predictions.shape) < 0.02] = 0


def close_weekly(feed: Feed, value: float, noise: float = 0) -> None:
    is_closed = ROUNDS % 7 == 0
    feed.predictions *= 0.85
    feed.change_truth(np.where(is_closed, value, feed.truth), informed_count=0)
    feed.predictions[is_closed] = value + noise * feed.random.random((is_closed.sum(), 6))
    feed.reference = feed.truth + 1
    feed.is_scored &= is_closed


# Each scenario with the score that the tests allow for `auto`.
SCENARIOS: dict[str, tuple[Callable[[Feed], None], float]] = {
    "No fault": (lambda feed: None, 1.0),
    "3% of outcomes are 0": (partial(replace_outcome_share, share=0.03), 1.0),
    "10% of outcomes are in cents": (partial(replace_outcome_share, share=0.1, factor=100), 1.0),
    "20% of outcomes are -9999, the first two included": (corrupt_first_outcomes, 1.0),
    "24 outcomes in a row are 0": (partial(replace_outcome_run, length=24), 1.1),
    "96 outcomes in a row are -9999": (partial(replace_outcome_run, length=96, addend=-9999), 1.1),
    "Three day-ahead blocks are in cents": (
        partial(replace_outcome_run, length=72, factor=100, block_size=24),
        1.1,
    ),
    "200 rounds after 200 outcomes in cents": (score_after_long_fault, 1.1),
    "Outcomes really rise by half": (partial(scale_truth, factor=1.5), 0.4),
    "Outcomes really rise tenfold": (partial(scale_truth, factor=10), 0.5),
    "A real surge for 4 hours a day": (add_daily_surge, 0.8),
    "One expert foresees rare peaks": (add_foreseen_peaks, 1.1),
    "2% of predictions are 0": (zero_predictions, 1.0),
    "4 of 6 experts change units": (partial(scale_experts, count=4, factor=1000), 1.1),
    "2 of 6 change units, and 30% sleep": (
        partial(scale_experts, count=2, factor=1000, sleep_share=0.3),
        1.1,
    ),
    "3 of 6 experts double": (partial(scale_experts, count=3, factor=2), 1.1),
    "3 of 6 experts are stuck at 0": (partial(scale_experts, count=3, factor=0), 1.1),
    "3 of 6 are in wrong units from the start": (partial(scale_experts, count=3, factor=1000, start=0), 1.1),
    "1 of 2 is in wrong units from the start": (
        partial(scale_experts, count=1, factor=1e6, start=0, expert_count=2),
        1.1,
    ),
    "Closed days, predicted as 0": (partial(close_weekly, value=0), 0.01),
    "Closed days, predicted as nearly 0": (partial(close_weekly, value=0, noise=0.5), 1.0),
    "Days at a known fixed value": (partial(close_weekly, value=40), 0.01),
}


def score_scenario(name: str, seed_count: int, **settings: str) -> float:
    """Return the worst ratio, over `seed_count` seeds, of the blend's RMSE to the reference's."""
    scores = []
    for seed in range(seed_count):
        feed = generate_feed(seed)
        SCENARIOS[name][0](feed)
        values = blend_rounds(feed.predictions, feed.outcomes, block_size=feed.block_size, **settings).values
        error = np.linalg.norm((values - feed.truth)[feed.is_scored])
        scores.append(error / np.linalg.norm((feed.reference - feed.truth)[feed.is_scored]))
    return float(max(scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", nargs="+", default=["auto", "mlpol", "median"])
    parser.add_argument("--loss", default="square")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    rows = [
        [
            name,
            *(
                f"{score_scenario(name, options.seeds, rule=rule, loss=options.loss):,.2f}"
                for rule in options.rules
            ),
        ]
        for name in SCENARIOS
    ]
    print_table(["scenario", *options.rules], rows)


if __name__ == "__main__":
    main()
