"""Copying blocks when experts or levels change, and the compile cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blendcast
from benchmarks.kernel_driver import KernelDriver
from blendcast.learning import layout
from blendcast.learning.jit import compile_entry_point
from blendcast.learning.learner import POINT, Learner
from blendcast.learning.scores import read_scorecard
from blendcast.learning.spec import Learning
from tests.learning.helpers import EVERY_RULE, generate_forecasts

VALUES = [0.0, 1.0, 10.0, 11.0, 50.0, -1e80, 1e200]


def execute_step(learner, action, model, round_block, expert_count):
    """Execute one step, update `model` and `round_block` in place, and return the result by level."""
    level_count = int(model[layout.LEVEL_COUNT])
    result = np.zeros(layout.get_result_size(learner.layout, expert_count, level_count))
    cells = np.concatenate([model, round_block, result])
    result_address = len(model) + len(round_block)
    learner.run(cells, np.array([[action, 0, len(model), expert_count, result_address]]))
    model[:] = cells[: len(model)]
    round_block[:] = cells[len(model) : result_address]
    return cells[result_address:].reshape(level_count, -1)


@pytest.mark.parametrize("name", EVERY_RULE)
@given(seed=st.integers(0, 2**32), levels=st.sampled_from([POINT, (0.1, 0.5)]))
def test_blends_stay_finite_when_experts_are_replaced_before_the_outcome(name, seed, levels):
    random = np.random.default_rng(seed)
    learner = Learner(Learning(**EVERY_RULE[name]))
    values = random.choice(VALUES, 4)
    model = learner.create_model("abc", levels)
    level_map = np.arange(len(levels))
    for _ in range(12):
        round_block = np.full(learner.get_round_size(3, len(levels)), np.nan)
        predictions = round_block[:-1].reshape(len(levels), -1)[:, :3]
        predictions[:] = random.choice(values, predictions.shape)
        result = execute_step(learner, layout.BLEND, model, round_block, 3)
        assert np.isfinite(result[:, [layout.VALUE, layout.OFFSET]]).all()
        assert np.isfinite(result[:, layout.RESULT_HEADER_SIZE :]).all()

        expert_map = np.where(random.random(3) < 0.3, -1, random.permutation(3))
        new_model = learner.create_model("abc", levels)
        layout.copy_model(learner.layout, model, new_model, expert_map, level_map)
        new_round = np.full_like(round_block, np.nan)
        layout.copy_round(learner.layout, round_block, 3, new_round, 3, len(levels), expert_map, level_map)
        new_round[-1] = random.choice(values)
        model = new_model
        execute_step(learner, layout.LEARN, model, new_round, 3)
        assert np.isfinite(model).all()


@pytest.mark.parametrize("name", EVERY_RULE)
def test_copied_model_blends_as_the_original(name):
    predictions, outcomes = generate_forecasts(60, noises=(0.3, 1, 2))
    original = KernelDriver(3, **EVERY_RULE[name])
    original.run_rounds(predictions[:50], outcomes[:50])
    copy = KernelDriver(4, **EVERY_RULE[name])
    layout.copy_model(copy.learner.layout, original.model, copy.model, np.array([3, 0, 1]), np.array([0]))
    moved = np.insert(predictions[50:, [1, 2, 0]], 2, np.nan, axis=1)
    expected = original.run_rounds(predictions[50:], outcomes[50:]).values
    np.testing.assert_allclose(copy.run_rounds(moved, outcomes[50:]).values, expected)


def test_compiled_copy_round_moves_predictions_and_saved_context():
    block_layout = np.array([(0, 0, 0, 1, 0)], dtype=layout.BLOCK_LAYOUT)[0]
    source = np.array([1.0, 2.0, 3.0, 4.0, 5.0])
    target = np.full(layout.get_round_size(block_layout, 3, 2), np.nan)
    copy_round = compile_entry_point(layout.copy_round)
    copy_round(block_layout, source, 2, target, 3, 2, np.array([-1, 2]), np.array([1]))
    expected = [np.nan] * 7 + [2.0, 3.0, 4.0, np.nan]
    np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize("fixed_roster", [False, True])
def test_silent_rounds_ignore_a_level_that_the_expert_never_predicted(fixed_roster):
    predictions = np.ones((30, 2, 2))
    predictions[10:, :, 1] = np.nan
    predictions[:28, 1] = np.nan
    driver = KernelDriver(2, levels=(0.5, 0.9), fixed_roster=fixed_roster)
    driver.run_rounds(predictions, np.zeros(30))
    assert read_scorecard(driver.learner, driver.model, "ab").silent_rounds == {"a": 0, "b": 20}


def test_silent_rounds_count_after_the_only_expert_of_a_level_stops():
    predictions = np.ones((30, 2, 2))
    predictions[:, 1, 0] = np.nan
    predictions[3:, :, 1] = np.nan
    driver = KernelDriver(2, levels=(0.5, 0.9))
    driver.run_rounds(predictions, np.zeros(30))
    assert driver.get_scorecard().silent_rounds == {"e1": 0, "e2": 27}


CALLER = """
from blendcast.learning.jit import compile_entry_point
from blendcast.learning.losses import saturate

@compile_entry_point
def call_saturate(value):
    return saturate(value)

print(call_saturate(1e300), len(call_saturate.stats.cache_hits))
"""


def test_cache_is_invalidated_by_a_callee_and_is_optional(tmp_path):
    package = tmp_path / "blendcast"
    shutil.copytree(Path(blendcast.__file__).parent / "learning", package / "learning")
    (package / "__init__.py").touch()
    (tmp_path / "caller.py").write_text(CALLER)

    def run_caller(**variables):
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache"), **variables}
        return subprocess.check_output([sys.executable, tmp_path / "caller.py"], env=environment, text=True)

    assert run_caller() == "1e+140 0\n"
    assert run_caller() == "1e+140 1\n"
    losses = package / "learning" / "losses.py"
    losses.write_text(losses.read_text().replace("1e140", "1.0e99"))
    assert run_caller() == "1e+99 0\n"
    (tmp_path / "__pycache__").touch()  # a file, so that no directory can be created below it
    blocked = str(tmp_path / "__pycache__" / "cache")
    assert run_caller(NUMBA_CACHE_DIR=blocked, XDG_CACHE_HOME=blocked) == "1e+99 0\n"
