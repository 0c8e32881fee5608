"""The Python API against river's EWARegressor, one round at a time. Needs `pip install -e '.[peers]'`."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from river import base, ensemble

from benchmarks.tables import print_table
from blendcast import Blender
from blendcast.learning.rules import DEFAULT_RULE

Rounds = list[tuple[dict[str, Any], float]]
DELAY = 24


class Column(base.Regressor):
    """The cheapest expert that river can have: it looks its prediction up."""

    def __init__(self, name: str) -> None:
        self.name = name

    def learn_one(self, x: dict[str, float], y: float) -> None:
        pass

    def predict_one(self, x: dict[str, float]) -> float:
        return x[self.name]


def make_rounds(count: int, experts: int) -> Rounds:
    random = np.random.default_rng(0)
    outcomes = random.normal(size=count)
    values = outcomes[:, None] + random.normal(size=(count, experts)) * np.linspace(0.2, 1, experts)
    names = [f"model{number}" for number in range(experts)]
    return list(
        zip((dict(zip(names, row, strict=True)) for row in values.tolist()), outcomes.tolist(), strict=True)
    )


def run_river(rounds: Rounds) -> None:
    model = ensemble.EWARegressor([Column(name) for name in rounds[0][0]], learning_rate=0.1)
    for values, outcome in rounds:
        model.predict_one(values)
        model.learn_one(values, outcome)


def run_blender(settings: dict[str, Any], rounds: Rounds) -> None:
    blender = Blender(**settings)
    for values, outcome in rounds:
        blender.predict(values)
        blender.learn(outcome)


def run_delayed(rounds: Rounds) -> None:
    blender = Blender()
    for number, (values, _) in enumerate(rounds):
        blender.predict(values, number)
        if number >= DELAY:
            blender.learn(rounds[number - DELAY][1], number - DELAY)


def put_experts_to_sleep(rounds: Rounds) -> Rounds:
    """Return `rounds` with None for a different fifth of the experts in each."""
    return [
        (
            {name: None if (index + number) % 5 == 0 else values[name] for index, name in enumerate(values)},
            outcome,
        )
        for number, (values, outcome) in enumerate(rounds)
    ]


def add_departed_expert(rounds: Rounds) -> Rounds:
    """Return `rounds` with one more expert, which predicts only in the first."""
    first_values, first_outcome = rounds[0]
    return [({"departed": 0.0} | first_values, first_outcome), *rounds[1:]]


# Each has a function that prepares its input, and one that is timed. River has no sleeping experts.
CONTENDERS: dict[str, tuple[Callable[[Rounds], Rounds], Callable[[Rounds], None]]] = {
    "river EWARegressor": (list, run_river),
    "Blender, ewa with river's fixed rate": (list, partial(run_blender, {"rule": "ewa", "eta": 0.1})),
    f"Blender, {DEFAULT_RULE} (the default)": (list, partial(run_blender, {})),
    "the same, a fifth asleep": (put_experts_to_sleep, partial(run_blender, {})),
    "the same, after one has left": (add_departed_expert, partial(run_blender, {})),
    f"the same, named rounds, outcomes {DELAY} late": (list, run_delayed),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--values", type=int, default=200_000, help="rounds times experts in each run")
    parser.add_argument("--repeats", type=int, default=5, help="the best run counts")
    options = parser.parse_args()
    rows = []
    for experts in (10, 100):
        rounds = make_rounds(options.values // experts, experts)
        best = dict.fromkeys(CONTENDERS, float("inf"))
        for _ in range(options.repeats):
            for name, (prepare, run) in CONTENDERS.items():
                prepared_rounds = prepare(rounds)
                run(rounds[:50])  # compiles, or loads from disk
                began = time.thread_time()
                run(prepared_rounds)
                best[name] = min(best[name], time.thread_time() - began)
        peer = next(iter(best.values()))
        rows += [
            [str(experts), name, f"{len(rounds) / seconds:,.0f}", f"{peer / seconds:.1f}"]
            for name, seconds in best.items()
        ]
    print_table(["experts", "predict and learn", "rounds a CPU second", "times river"], rows)


if __name__ == "__main__":
    main()
