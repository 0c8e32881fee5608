"""Every rule on one very long stream: nothing may overflow, and a long-beaten expert must be able to return.

One expert is best for the first 30% of the rounds, and another for the rest.
"""

import argparse
import time
from typing import Any, NamedTuple

import numpy as np

from benchmarks.tables import print_table
from blendcast.learning import layout as at
from blendcast.learning.learner import POINT, Learner
from blendcast.learning.rules import RULES
from blendcast.learning.scores import read_scorecard
from blendcast.learning.spec import Learning

EXPERTS = ("early", "late", "never")
BLOCK = 10_000  # rounds in one call. Each phase repeats one block, or drawing numbers would take longest.
CHANGE = 0.3
BASELINES = ("mean", "median")
VARIANTS: dict[str, dict[str, Any]] = {
    **{name: {"rule": name} for name in RULES},
    "ewa, eta 0.5": {"rule": "ewa", "eta": 0.5},
    "prod, eta 0.5": {"rule": "prod", "eta": 0.5, "loss_bound": 1e6},
    "ogd, no simplex": {"rule": "ogd", "simplex": False},
}


class Ending(NamedTuple):
    rounds: int
    is_finite: bool
    overtaken_after: int | None  # rounds from the change to the end of the first block that `late` led
    late_weight: float  # its mean over the last block
    microseconds: float  # of CPU for each round


def make_round_blocks(learner: Learner, best: int) -> np.ndarray:
    random = np.random.default_rng(best)
    truth = 1000 * np.sin(np.arange(BLOCK) / 4)
    noises = np.where(np.arange(len(EXPERTS)) == best, 20, 200)
    round_blocks = np.full((BLOCK, learner.get_round_size(len(EXPERTS), 1)), np.nan)
    round_blocks[:, : len(EXPERTS)] = truth[:, None] + noises * random.normal(size=(BLOCK, len(EXPERTS)))
    round_blocks[:, -1] = truth + random.normal(0, 20, BLOCK)
    return round_blocks


def endure(settings: dict[str, Any], rounds: int) -> Ending:
    learner = Learner(Learning(**settings))
    learner.warm_up()
    model, early, late = (
        learner.create_model(EXPERTS, POINT),
        make_round_blocks(learner, 0),
        make_round_blocks(learner, 1),
    )
    results_start = len(model) + early.size
    cells = np.concatenate([model, early.ravel(), np.empty(BLOCK * (at.RESULT_HEADER_SIZE + len(EXPERTS)))])
    results = cells[results_start:].reshape(BLOCK, -1)
    round_, action = np.divmod(np.arange(2 * BLOCK), 2)
    round_address, result = len(model) + round_ * early.shape[1], results_start + round_ * results.shape[1]
    steps = np.column_stack(np.broadcast_arrays(action, 0, round_address, len(EXPERTS), result))

    blocks, model = rounds // BLOCK, cells[: len(model)]
    change, overtaken, is_finite, started = int(CHANGE * blocks), None, True, time.process_time()
    for block in range(blocks):
        if block == change:
            cells[len(model) : results_start] = late.ravel()
        learner.run(cells, steps)
        weights = [
            results[:, at.RESULT_HEADER_SIZE + expert_index].mean() for expert_index in range(len(EXPERTS))
        ]
        is_finite &= bool(np.isfinite([*model, *weights, results[:, at.VALUE].sum()]).all())
        if block >= change and overtaken is None and weights[1] > 0.5:
            overtaken = (block + 1 - change) * BLOCK
    learned = read_scorecard(learner, model, EXPERTS).rounds
    return Ending(learned, is_finite, overtaken, weights[1], (time.process_time() - started) / learned * 1e6)


def has_endured(name: str, ending: Ending) -> bool:
    return ending.is_finite and (name in BASELINES or ending.late_weight > 0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10_000_000)
    rounds = max(parser.parse_args().rounds, 10 * BLOCK)
    endings = {name: endure(settings, rounds) for name, settings in VARIANTS.items()}
    print_table(
        ["rule", "rounds", "all finite", "new leader within", "its last weight", "µs a round"],
        [
            [
                name,
                f"{ending.rounds:,}",
                "yes" if ending.is_finite else "NO",
                f"{ending.overtaken_after:,}" if ending.overtaken_after else "-",
                f"{ending.late_weight:.3f}",
                f"{ending.microseconds:.2f}",
            ]
            for name, ending in endings.items()
        ],
    )
    if failed := [name for name, ending in endings.items() if not has_endured(name, ending)]:
        raise SystemExit(f"did not endure: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
