"""Fills numba's cache while the image is built, so that a new worker compiles nothing."""

from collections.abc import Iterator
from typing import Any

from blendcast.engine import Policy
from blendcast.kafka.restorer import compile_worker_code
from blendcast.learning.rules import RULES

# The settings for which a rule may have a kernel of its own.
VARIANTS: list[dict[str, Any]] = [{}, {"eta": 0.1}, {"simplex": False}]


def generate_policies() -> Iterator[Policy]:
    """Yield a policy for each variant that each rule accepts, without and with intervals."""
    for name, module in RULES.items():
        for variant in VARIANTS:
            if variant.keys() <= set(module.SETTINGS):
                loss_bound = 1.0 if "eta" in variant else None
                for intervals in ((), (80,)):
                    yield Policy(rule=name, loss_bound=loss_bound, intervals=intervals, **variant)


if __name__ == "__main__":
    compile_worker_code(list(generate_policies()))
