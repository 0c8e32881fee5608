"""What migration from state format 1 repairs. Release 0.1.0 wrote the files in `version_1_states`."""

import math
from pathlib import Path

import pytest

from blendcast.engine import load_engine, save_engine
from tests.engine.driver import EngineDriver
from tests.engine.invariants import check_invariants

STATES_DIRECTORY = Path(__file__).parent / "version_1_states"


def load_driver(file_name):
    driver = EngineDriver()
    driver.engine = load_engine((STATES_DIRECTORY / file_name).read_bytes())
    check_invariants(driver.engine)
    return driver


def test_nan_in_stored_state_is_repaired_with_a_log_line(caplog):
    """Retiring an expert made the weights NaN. Round 4 was then published as NaN, and round 5 is held."""
    driver = load_driver("nan.state")
    [record] = caplog.records
    assert ("NaN" in record.message, record.stream) == (True, "s")
    assert driver.list_pending_labels() == [4, 5]
    blends = driver.advance_clock("10s") + driver.send_outcome(4, 51) + driver.send_outcome(5, 51)
    for label in range(6, 10):
        blends += driver.send_round(label, 51, new=50, b=52)
    assert [blend.round for blend in blends] == [5, 6, 7, 8, 9]
    assert all(45 < blend.value < 55 for blend in blends)
    assert math.isfinite(driver.get_scorecard().blend_loss)

    caplog.clear()
    load_engine(save_engine(driver.engine))
    assert caplog.records == []


@pytest.mark.parametrize(
    ("stream", "labels"),
    [
        ("months", [f"2026-{index + 1:02}" for index in range(8)]),
        ("weeks", [f"2026-W{index + 1:02}" for index in range(8)]),
        ("quarters", [f"{2026 + index // 4}Q{index % 4 + 1}" for index in range(8)]),
    ],
)
def test_hashed_period_labels_become_ordered(stream, labels):
    """With `remember = 3`, the rounds 0, 1, 2, 5, 3 and 4 were settled in that order. Round 6 is pending."""
    driver = load_driver("periods.state")
    assert driver.engine.describe_stream(stream).too_old_boundaries == [labels[3]]
    driver.send_prediction(labels[0], stream=stream, a=1)
    driver.send_prediction(labels[5], stream=stream, a=1)
    driver.send_outcome(labels[6], 1, stream=stream)
    assert driver.rejection_reasons == ["too_old", "after_outcome"]
    assert driver.engine.get_scorecard(stream).rounds == 7
    assert driver.engine.describe_stream(stream).too_old_boundaries == [labels[4]]
