import math
import pickle
import subprocess
import sys
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blendcast import BlendcastError, Blender
from blendcast.engine import Engine, Outcome, Policy, Prediction
from blendcast.learning.rules import RULES

NUMBER = st.floats(-100, 100)
EVERYONE = st.fixed_dictionaries(dict.fromkeys("abc", NUMBER))
SOME = st.dictionaries(st.sampled_from("abcd"), NUMBER, min_size=1)
ROUNDS = st.lists(st.tuples(st.one_of(EVERYONE, EVERYONE, SOME), NUMBER), min_size=1, max_size=30)


def service_blends(rounds, delay=0, **settings):
    """What the engine publishes for the same rounds as events, and its scores."""
    engine = Engine([Policy(**settings)])
    for number, (values, _) in enumerate(rounds):
        engine.process_events([Prediction(stream="default", round=number, values=values)])
        if number >= delay:
            engine.process_events(
                [Outcome(stream="default", round=number - delay, value=rounds[number - delay][1])]
            )
    engine.preview_open_blends()
    blends = {blend.round: blend.value for blend in engine.take_output(encode=True).decode_blends()}
    return [blends[number] for number in range(len(rounds))], engine.get_scorecard("default")


def in_turn(blender, rounds):
    blends = []
    for values, outcome in rounds:
        blends.append(blender.predict(values))
        blender.learn(outcome)
    return blends


def noisy_rounds(count):
    random = np.random.default_rng(0)
    return [
        ({name: outcome + size * random.normal() for size, name in enumerate("abc", 1)}, outcome)
        for outcome in random.normal(size=count).tolist()
    ]


@given(ROUNDS)
def test_unnamed_rounds_give_the_services_numbers(rounds):
    blender = Blender()
    assert (in_turn(blender, rounds), blender.scorecard()) == service_blends(rounds)


@given(ROUNDS, st.integers(0, 5))
def test_late_outcomes_give_the_services_numbers(rounds, delay):
    blender, blends = Blender(), []
    for number, (values, _) in enumerate(rounds):
        blends.append(blender.predict(values, number))
        if number >= delay:
            blender.learn(rounds[number - delay][1], number - delay)
    assert (blends, blender.scorecard()) == service_blends(rounds, delay)


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_gives_the_services_numbers_over_a_long_run(rule):
    rounds = noisy_rounds(700)
    assert in_turn(Blender(rule=rule), rounds) == service_blends(rounds, rule=rule)[0]


@given(ROUNDS, st.data())
def test_pickling_between_a_prediction_and_its_outcome_changes_nothing(rounds, data):
    blender, blends, cut = Blender(), [], data.draw(st.integers(0, len(rounds) - 1))
    for number, (values, outcome) in enumerate(rounds):
        blends.append(blender.predict(values))
        if number == cut:
            blender = pickle.loads(pickle.dumps(blender))
        blender.learn(outcome)
    assert blends == service_blends(rounds)[0]


def test_a_saved_blender_keeps_its_settings_and_its_waiting_rounds(tmp_path):
    blender = Blender(rule="ewa", eta=1.0, loss="absolute")
    blender.predict({"a": 0.0, "b": 2.0}, date(2027, 1, 3))
    blender.save(tmp_path / "state")
    loaded = Blender.load(tmp_path / "state")
    loaded.learn(2, "2027-01-03T00:00")
    assert loaded.weights()["b"] == pytest.approx(1 / (1 + math.exp(-2)))


def test_memory_does_not_grow_with_rounds_answered_or_not():
    blender = Blender()
    cell_counts = []
    for _ in range(10):
        for values, outcome in noisy_rounds(300):
            blender.predict(values)
            blender.predict(values)
            blender.learn(outcome)
        cell_counts.append(blender._engine._state.read_register("used_cell_count"))
    assert cell_counts[-1] == cell_counts[3]
    assert blender.scorecard().rounds == 3000


def test_streams_and_horizons_have_their_own_weights():
    blender = Blender(rule="ewa", eta=1.0)
    blender.predict({"a": 0, "b": 1}, 1, stream="x", horizon=1)
    blender.predict({"a": 1, "b": 0}, 1, stream="x", horizon=2)
    blender.predict({"a": 0, "b": 1}, 1, stream="y")
    blender.learn(0, 1, stream="x")
    assert blender.weights("x", 1)["a"] == blender.weights("x", 2)["b"] > 0.7
    assert blender.weights("y") == {"a": 0.5, "b": 0.5}
    assert blender.streams == ["x", "y"]


def test_quantiles_are_blended_level_by_level():
    blend = Blender(rule="mean").predict({"a": {0.1: 1, 0.9: 5}, "b": {0.1: 3, 0.9: 7}, "c": None})
    assert blend == {0.1: 2.0, 0.9: 6.0}


def test_predicting_a_round_again_revises_it():
    blender = Blender(rule="mean")
    assert blender.predict({"a": 1.0}, "r") == blender.predict({"a": 1.0}, "r") == 1.0
    assert blender.predict({"b": 3.0}, "r") == 2.0
    blender.learn(2.0, "r")
    blender.learn(2.0, "r")  # an exact repeat has no effect
    assert (blender.scorecard().rounds, blender.scorecard().blend_loss) == (1, 0.0)


def test_it_takes_what_numpy_and_pandas_hand_out(tmp_path):
    blender = Blender(rule="mean")
    frame = pd.DataFrame({"a": [1, 2, 3], "b": np.float32([3, 4, np.nan])}, pd.date_range("2027", periods=3))
    assert [blender.predict(row, when) for when, row in frame.iterrows()] == [2.0, 3.0, 3.0]
    blender.learn(np.float32(1), datetime(2027, 1, 1))
    blender.learn(np.int64(1), np.datetime64("2027-01-02T00:00:00.000000000"))
    blender.predict({"a": 1.0, "b": 2.0}, np.int64(7))
    blender.save(tmp_path / "state")
    assert Blender.load(tmp_path / "state").scorecard().rounds == 2


def test_outcomes_are_learned_at_once_whatever_settle_says(tmp_path):
    (tmp_path / "settings.toml").write_text('[[groups]]\nmatch = "p/*"\nloss = "percentage"\nsettle = "48h"')
    blender = Blender(config=tmp_path / "settings.toml", rule="mean")
    for _ in range(3):
        blender.predict({"a": 1.0, "b": 5.0}, stream="p/1")
        blender.learn(2.0, stream="p/1")
    assert blender.scorecard("p/1").blend_loss == 1.5


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b: b.predict({"a": math.inf, "b": 0.5}), "the value of 'a' is inf"),
        (lambda b: b.predict({"a": "0.5", "b": 0.5}), "the value of 'a' is '0.5'"),
        (lambda b: b.predict({"a": 2.0, "b": 0.5}, "new"), "probabilities from 0 to 1"),
        (lambda b: b.predict([0.5, 0.5]), "a dict from expert to value"),
        (lambda b: b.predict({1: 0.5}), "must be text"),
        (lambda b: b.predict({}), "prediction needs"),
        (lambda b: b.predict({"a": None, "b": math.nan}), "every expert sleeps"),
        (lambda b: b.predict({"a": {0.5: 1.0}}), "sent quantiles"),
        (lambda b: b.predict({"a": 0.5, "b": 0.5}, "done"), "outcome is already known"),
        (lambda b: b.predict({"a": 0.5, "b": 0.5}, 1.5), "use an integer"),
        (lambda b: b.predict({"a": 0.5, "b": 0.5}, ""), "the round is empty"),
        (lambda b: b.predict({"a": 0.5}, horizon=1), "must name its round"),
        (lambda b: b.learn(1.0), "no unnamed prediction"),
        (lambda b: b.learn(1.0, "new"), "check its spelling"),
        (lambda b: b.learn(1.0, "open", stream="other"), "check its spelling"),
        (lambda b: b.learn(0.0, "done"), "already settled"),
        (lambda b: b.learn(math.nan, "open"), "the outcome is nan"),
        (lambda b: b.learn(2.0, "open"), "probabilities from 0 to 1"),
        (lambda b: b.weights("other"), "no blend yet"),
        (lambda b: b.load(__file__), "not a Blendcast state file"),
        (lambda b: Blender(rulle="ewa"), "did you mean rule"),
    ],
)
def test_a_mistake_is_named_and_changes_no_later_blend(mistake, message):
    def story(interlude):
        blender = Blender(rule="ewa", loss="log")
        blender.predict({"a": 0.2, "b": 0.9}, "done")
        blender.learn(1.0, "done")
        blender.predict({"a": 0.3, "b": 0.6}, "open")
        interlude(blender)
        blender.learn(0.0, "open")
        return blender.predict({"a": 0.1}, "new"), blender.predict({"a": 0.1, "b": 0.8})

    def err(blender):
        with pytest.raises(BlendcastError, match=message):
            mistake(blender)

    assert story(err) == story(lambda blender: None)


def test_importing_the_package_loads_nothing_heavy():
    check = (
        "import sys, blendcast.cli; sys.exit(sorted({'numba', 'numpy', 'polars'} & set(sys.modules)) or 0)"
    )
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stderr == ""


INVALID_PREDICTIONS = {
    "unscorable value": {"a": 2.0, "b": 0.0},
    "infinite value": {"a": 0.1, "b": math.inf},
    "quantiles for numbers": {"new": 0.5, "a": {0.5: 0.5}},
    "empty name": {"a": 0.1, "": 0.5},
    "name that is not text": {"a": 0.1, 7: 0.5},
    "no name": {"a": 0.1, None: 0.5},
    "all sleeping": {"a": None, "b": math.nan, "new": None},
    "too many experts": {f"e{index}": 0.5 for index in range(1001)},
    "no room for newcomers": {f"e{index}": 0.5 for index in range(999)},
}


@pytest.mark.parametrize("round_label", ["pending", "new", None])
@pytest.mark.parametrize("values", INVALID_PREDICTIONS.values(), ids=INVALID_PREDICTIONS)
def test_predict_that_raises_changes_no_state(values, round_label):
    blender = Blender(rule="mlpol", loss="log")
    blender.predict({"a": 0.2, "b": 0.8}, "pending")
    blender.predict({"a": 0.3, "b": 0.7})
    state = pickle.dumps(blender)
    with pytest.raises(BlendcastError):
        blender.predict(values, round_label)
    assert pickle.dumps(blender) == state


def test_learn_that_raises_changes_no_state():
    blender = Blender(rule="mlpol", loss="log")
    blender.predict({"a": 0.2, "b": 0.8})
    state = pickle.dumps(blender)
    for arguments, keywords in [((1.5,), {}), ((1.0, "unknown"), {}), ((1.0, 1), {"stream": "other"})]:
        with pytest.raises(BlendcastError):
            blender.learn(*arguments, **keywords)
    assert pickle.dumps(blender) == state
    blender.learn(1.0)
    assert blender.scorecard().rounds == 1


def test_no_round_is_too_old():
    blender = Blender(rule="mlpol", remember=4)
    for request_id in range(5000, 5010):
        blender.predict({"a": 1.0, "b": 3.0}, request_id)
        blender.learn(1.0, request_id)
    assert blender.predict({"a": 1.0, "b": 3.0}, 17) == 1.0
