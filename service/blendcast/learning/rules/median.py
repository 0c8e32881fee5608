"""The median of the experts awake. A baseline: it learns nothing.

The middle prediction has all the weight, or each of the middle two has half. Equal predictions share theirs.
"""

from blendcast.learning.jit import compiled
from blendcast.learning.rule import Blend, RoundContext, Rule, compute_median, keep_initial_state, skip_update
lazy from blendcast.learning.spec import Learning

SETTINGS = ()


@compiled
def compute_blend(context: RoundContext) -> Blend:
    median, count = compute_median(context.predictions, context.awake, context.weights), len(context.awake)
    lower, upper = context.weights[(count - 1) // 2], context.weights[count // 2]
    lower_count = upper_count = 0
    for expert in context.awake:
        lower_count += context.predictions[expert] == lower
        upper_count += context.predictions[expert] == upper
    for expert in context.awake:
        prediction = context.predictions[expert]
        context.weights[expert] = (
            (prediction == lower) / lower_count + (prediction == upper) / upper_count
        ) / 2
    return median, 0.0


MEDIAN = Rule("median", compute_blend, keep_initial_state, skip_update)


def select_rule(learning: Learning) -> Rule:
    return MEDIAN
