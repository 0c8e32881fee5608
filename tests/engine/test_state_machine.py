"""Arbitrary sequences of events, settings and restores keep the engine's invariants."""

import math
import random

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from blendcast.engine import save_engine
from tests.engine.driver import EngineDriver, create_outcome, create_prediction
from tests.engine.event_logs import CONTROL_TYPES, SEEDS, SETTINGS, StateTopic
from tests.engine.invariants import check_invariants

STREAMS = st.sampled_from(["s", "s", "s", "t"])
LABELS = st.integers(0, 4)
EXPERTS = st.sampled_from("abcd")
NUMBERS = st.integers(0, 3)
VALUES = st.none() | NUMBERS | NUMBERS.map(float) | st.dictionaries(st.sampled_from([0.1, 0.5, 0.9]), NUMBERS)
IS_HISTORY = st.sampled_from([False, False, True])
PREDICTIONS = st.builds(
    create_prediction,
    LABELS,
    st.dictionaries(EXPERTS, VALUES, min_size=1, max_size=3),
    stream=STREAMS,
    horizon=st.sampled_from([None, None, 1]),
    history=IS_HISTORY,
)
OUTCOMES = st.builds(create_outcome, LABELS, NUMBERS, stream=STREAMS, history=IS_HISTORY)


class EngineMachine(RuleBasedStateMachine):
    """Runs two engines on the same input. Only the second is ever restored from its snapshots."""

    @initialize(initial_settings=SETTINGS, rule_name=st.sampled_from(["mlpol", "auto"]))
    def create_engines(self, initial_settings, rule_name):
        self.reference = EngineDriver(rule=rule_name, **initial_settings)
        self.restored = EngineDriver(rule=rule_name, **initial_settings)
        self.topic = StateTopic()
        self.last_revisions = {}

    def apply_to_both(self, action):
        blends = action(self.reference)
        assert action(self.restored) == blends
        assert self.restored.rejections == self.reference.rejections
        assert self.restored.counts == self.reference.counts
        for blend in blends:
            self.check_blend(blend)

    def check_blend(self, blend):
        values = list(blend.value.values()) if isinstance(blend.value, dict) else [blend.value]
        assert all(map(math.isfinite, values))
        assert values == sorted(values)
        for weights in blend.weights.values() if isinstance(blend.value, dict) else [blend.weights]:
            assert math.isclose(sum(weights.values()), 1)
        key = (blend.stream, blend.horizon, blend.round)
        assert blend.revision in (0, self.last_revisions.get(key, -1) + 1)
        assert (blend.reason == "revised") == (blend.revision > 0)
        self.last_revisions[key] = blend.revision

    @rule(events=st.lists(PREDICTIONS, min_size=1, max_size=4))
    def send_predictions(self, events):
        self.apply_to_both(lambda driver: driver.send_record(events))

    @rule(events=st.lists(PREDICTIONS | OUTCOMES, min_size=1, max_size=6))
    def send_predictions_and_outcomes(self, events):
        self.apply_to_both(lambda driver: driver.send_record(events))

    @rule(control_type=st.sampled_from(["retire", *CONTROL_TYPES]), stream=STREAMS, expert=EXPERTS)
    def send_control(self, control_type, stream, expert):
        self.apply_to_both(lambda driver: driver.send_control(control_type, stream=stream, expert=expert))

    @rule(duration=st.sampled_from(["1s", "6s", "30s"]))
    def advance_clock(self, duration):
        self.apply_to_both(lambda driver: driver.advance_clock(duration))

    @rule(changes=SETTINGS, rule_name=st.sampled_from(["mlpol", "auto"]))
    def change_settings(self, changes, rule_name):
        self.apply_to_both(lambda driver: driver.reconfigure(relearn=True, rule=rule_name, **changes))

    @rule(seed=st.none() | SEEDS)
    def write_snapshots_and_restore(self, seed):
        self.topic.write_snapshots(self.restored.engine)
        if seed is not None:
            self.restored.engine = self.topic.restore_engine(self.restored.engine, random.Random(seed))

    @invariant()
    def check_engines(self):
        assert save_engine(self.restored.engine) == save_engine(self.reference.engine)
        check_invariants(self.reference.engine)
        check_invariants(self.restored.engine)


TestEngineMachine = EngineMachine.TestCase
TestEngineMachine.settings = settings(max_examples=30, stateful_step_count=30)
