"""Snapshots of large streams are incremental, bounded in record size, and load in any order."""

import random

import pytest

from blendcast.engine import Engine, LoadedStream, StateError, load_engine, parse_state_key, save_engine
from blendcast.engine.snapshot.format import MAX_PIECE_BYTES
from tests.engine.driver import EngineDriver, create_outcome, create_prediction
from tests.engine.event_logs import StateTopic
from tests.engine.invariants import check_invariants


@pytest.fixture
def driver():
    """A stream with 4,000 pending rounds in two horizons, and 300 stored outcomes."""
    driver = EngineDriver(settle="1d")
    driver.send_record(
        [
            create_prediction(label, {"a": label, "b": 1}, horizon=lead)
            for label in range(2000)
            for lead in (1, 2)
        ]
    )
    driver.send_record([create_outcome(label, 1) for label in range(-150, 150)])
    return driver


def assert_restores_in_any_order(topic, engine):
    restored = topic.restore_engine(engine, random.Random(0))
    assert save_engine(restored) == save_engine(engine)
    return restored


@pytest.mark.parametrize(
    "event",
    [
        create_outcome(1000, 1),
        create_outcome(1000, 1, history=True),
        create_outcome(100, 2),
        create_outcome(-100, 2),
        create_prediction(1000, {"new": 1}, horizon=1),
        create_prediction(2000, {"a": 1}),
        {"type": "retire", "stream": "s", "expert": "a"},
        {"type": "reset", "stream": "s"},
    ],
    ids=["outcome", "history", "revision", "unmatched", "new expert", "new horizon", "retire", "reset"],
)
def test_one_event_rewrites_a_small_part_of_a_large_stream(driver, event):
    topic = StateTopic()
    total_bytes = topic.write_snapshots(driver.engine)
    driver.engine = topic.restore_engine(driver.engine, random.Random(0))
    driver.send_record(event)
    assert 0 < topic.write_snapshots(driver.engine) < total_bytes / 20
    assert_restores_in_any_order(topic, driver.engine)


def test_parts_are_deleted_when_their_stream_shrinks_or_is_deleted(driver):
    topic = StateTopic()
    topic.write_snapshots(driver.engine)
    driver.reconfigure(max_pending=5)
    topic.write_snapshots(driver.engine)
    assert list(topic.records) == [b"s/s"]
    assert_restores_in_any_order(topic, driver.engine)

    driver.send_control("delete")
    [(key, value)] = driver.engine.write_snapshot("s", 7)
    assert driver.engine.stream_count == 0
    assert Engine().begin_restore(0).add_record(key, value) == LoadedStream("s", 7, is_deleted=True)


def test_large_model_is_stored_in_pieces_of_bounded_size():
    driver = EngineDriver()
    quantiles = {level / 51: level for level in range(1, 51)}
    driver.send_round(0, 1, **{f"e{index}": quantiles for index in range(300)})
    driver.send_prediction(1, e299=quantiles)
    topic = StateTopic()
    topic.write_snapshots(driver.engine)
    assert max(parse_state_key(key).piece_number for key in topic.records) > 0
    assert max(map(len, topic.records.values())) < MAX_PIECE_BYTES + 100
    check_invariants(assert_restores_in_any_order(topic, driver.engine))


@pytest.mark.parametrize("part_name", ["stream", "series", "rounds", "outcomes"])
def test_missing_part_is_refused(driver, part_name):
    topic = StateTopic()
    topic.write_snapshots(driver.engine)
    del topic.records[next(key for key in topic.records if key.startswith(f"p/{part_name}".encode()))]
    with pytest.raises(StateError, match=r"stream 's' is corrupt: it has \d+ of its \d+ parts"):
        topic.restore_engine(driver.engine, random.Random(0))


def test_parts_without_a_head_are_ignored_and_leak_no_memory(driver):
    topic = StateTopic()
    topic.write_snapshots(driver.engine)
    del topic.records[b"s/s"]
    restored = topic.restore_engine(driver.engine, random.Random(0))
    assert restored.stream_count == 0
    check_invariants(restored)


def test_held_blend_keeps_its_intervals():
    driver = EngineDriver(rule="mlpol", intervals=[50, 80])
    for label in range(30):
        driver.send_round(label, label % 5, a=1, b=3)
    driver.send_prediction(31, a=1)
    driver.send_round(30, 9, a=1, b=3)
    restored = load_engine(save_engine(driver.engine))
    restored.preview_open_blends()
    [blend] = restored.take_output(encode=True).decode_blends()
    assert list(blend.intervals) == [50, 80]
    assert driver.advance_clock("10s") == [blend]


@pytest.mark.parametrize("name", ["a/b#1/c", "p/stream#0/s", "é😀", " "])
def test_stream_name_with_key_separators_is_restored(name):
    driver = EngineDriver()
    driver.send_record([create_prediction(label, {"a": 1}, stream=name) for label in range(100)])
    topic = StateTopic()
    topic.write_snapshots(driver.engine)
    assert assert_restores_in_any_order(topic, driver.engine).list_stream_names() == [name]


def test_dirty_streams_are_listed_oldest_first_with_the_marker_of_their_first_change():
    driver = EngineDriver()
    for marker, stream in enumerate("ztzs"):
        driver.engine.set_dirty_marker(marker)
        driver.send_prediction(marker, stream=stream, a=1)
    assert driver.engine.list_dirty_streams(2) == [("z", 0), ("t", 1)]
    list(driver.engine.write_snapshot("z", 0))
    driver.engine.set_dirty_marker(4)
    driver.send_prediction(4, stream="z", a=1)
    assert driver.engine.list_dirty_streams(9) == [("t", 1), ("s", 3), ("z", 4)]
