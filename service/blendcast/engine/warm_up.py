"""Compiles the engine ahead of its first use."""

from collections import deque
from collections.abc import Sequence

from blendcast.engine.engine import Engine
from blendcast.engine.events import Outcome, Prediction
from blendcast.engine.policy import Policy
from blendcast.engine.state_file import load_engine, save_engine


def compile_engine(policies: Sequence[Policy]) -> None:
    """Compile, or load from the cache, all the code that an engine under `policies` can need.

    Without a cache that takes tens of seconds, so a program with an event loop calls this in a thread.
    """
    for policy in policies:
        engine = Engine([policy])
        values = dict.fromkeys(policy.experts or ["a"], 0.5)
        predictions = [
            Prediction(stream="s", round=label, values={**values}, horizon=1) for label in range(8)
        ]
        engine.process_events(
            [*predictions, *(Outcome(stream="s", round=label, value=1.0) for label in (0, -1))], 1
        )
        engine.take_output(encode=True)
    engine.get_next_timer(0)
    engine.get_scorecard("s", 1)
    engine.set_placement(None)
    deque(engine.write_snapshot("s", 0), maxlen=0)
    deque(load_engine(save_engine(engine)).reconfigure([policy]), maxlen=0)
