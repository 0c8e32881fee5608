"""The `too_old` boundary."""

import random

import pytest

from tests.engine.driver import EngineDriver, create_outcome, create_prediction, create_rounds


def shuffle_blocks(labels, block_length):
    rng = random.Random(0)
    blocks = [labels[start : start + block_length] for start in range(0, len(labels), block_length)]
    return [label for block in blocks for label in rng.sample(block, len(block))]


ORDERED_LABELS = {
    "integers": list(range(300)),
    "one swapped pair": [0, 2, 1, *range(3, 300)],
    "shuffled blocks": shuffle_blocks(range(300), 100),
    "shuffled epoch seconds": shuffle_blocks(range(1_800_000_000, 1_801_080_000, 3600), 24),
    "instants": [f"2027-01-01T{index // 60:02}:{index % 60:02}:00Z" for index in range(300)],
    "months": [f"{2000 + index // 12}-{index % 12 + 1:02}" for index in range(300)],
    "weeks": [f"{2020 + index // 52}-W{index % 52 + 1:02}" for index in range(300)],
    "compact weeks": [f"{2020 + index // 52}W{index % 52 + 1:02}" for index in range(300)],
    "quarters": [f"{1960 + index // 4}-Q{index % 4 + 1}" for index in range(300)],
    "compact quarters": [f"{1960 + index // 4}Q{index % 4 + 1}" for index in range(300)],
}


@pytest.mark.parametrize("labels", ORDERED_LABELS.values(), ids=ORDERED_LABELS)
def test_resent_log_publishes_and_learns_nothing(labels):
    driver = EngineDriver(rule="mlpol")
    assert len(driver.send_record(create_rounds(labels))) == 300
    assert driver.rejections == []
    scorecard = driver.get_scorecard()
    assert driver.send_record(create_rounds(labels)) + driver.advance_clock("1h") == []
    assert driver.get_scorecard() == scorecard

    boundary = sorted(labels)[-128]
    assert driver.engine.describe_stream("s").too_old_boundaries == [boundary]
    assert driver.rejections[0].reason == "too_old"
    assert f"before {boundary}," in driver.rejections[0].message


def test_resent_prediction_of_a_pending_round_is_a_duplicate():
    driver = EngineDriver(rule="mlpol")
    events = [*create_rounds(range(300)), create_prediction(300, {"a": 1, "b": 2})]
    assert len(driver.send_record(events)) == 301
    assert driver.send_record(events) == []


@pytest.mark.parametrize("remember", [32, 128, 500])
@pytest.mark.parametrize("id_count", [10**5, 2**62])
@pytest.mark.parametrize("seed", range(3))
def test_random_integer_ids_are_never_too_old(remember, id_count, seed):
    driver = EngineDriver(remember=remember)
    assert len(driver.send_record(create_rounds(random.Random(seed).sample(range(id_count), 700)))) == 700
    assert driver.engine.describe_stream("s").too_old_boundaries == []


@pytest.mark.parametrize("kind", ["integers", "instants", "months"])
def test_round_order_none_accepts_rounds_below_the_memory(kind):
    labels = ORDERED_LABELS[kind]
    driver = EngineDriver(round_order="none")
    assert len(driver.send_record(create_rounds(labels[100:] + labels[:100]))) == 300
    assert driver.engine.describe_stream("s").too_old_boundaries == []
    driver.send_prediction(labels[99], a=1)
    assert driver.rejection_reasons == ["after_outcome"]


def test_rounds_without_an_outcome_do_not_move_the_boundary():
    driver = EngineDriver(remember=3, expire="1h")
    driver.send_record(create_rounds(range(10)))
    driver.send_record([create_prediction(label, {"a": 1}) for label in range(1000, 1010)])
    driver.advance_clock("2h")
    driver.send_record([create_outcome(label, 1) for label in range(1000, 1010)])
    assert driver.engine.describe_stream("s").too_old_boundaries == [7]


def test_boundary_applies_only_to_labels_of_its_kind():
    driver = EngineDriver(remember=3)
    driver.send_record(create_rounds(ORDERED_LABELS["weeks"][:10]))
    assert len(driver.send_record(create_rounds(["1999-01", "1999-01-01", -5, "id"]))) == 4
