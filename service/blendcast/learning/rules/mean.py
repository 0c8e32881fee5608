"""The plain mean of the experts awake, or their mean by `prior`. A baseline: it learns nothing."""

from blendcast.learning.jit import compiled
from blendcast.learning.rule import (
    Blend,
    RoundContext,
    Rule,
    compute_weighted_mean,
    keep_initial_state,
    skip_update,
)
lazy from blendcast.learning.spec import Learning

SETTINGS = ("prior",)


@compiled
def compute_blend(context: RoundContext) -> Blend:
    for expert in context.awake:
        context.weights[expert] = 1.0
    return compute_weighted_mean(context)


MEAN = Rule("mean", compute_blend, keep_initial_state, skip_update)


def select_rule(learning: Learning) -> Rule:
    return MEAN
