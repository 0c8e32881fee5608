"""Arbitrary bytes, as events or as stored state, give a result or an error message, and never a crash."""

import json
import math
import random
import struct
from collections import Counter
from contextlib import suppress
from functools import cache
from zlib import crc32

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blendcast.engine import Engine, Policy, StateError, load_engine, parse_state_key, save_engine, seal
from blendcast.engine.snapshot import writer
from blendcast.engine.snapshot.format import unseal
from blendcast.engine.state_file import STATE_FILE_MAGIC
from blendcast.kafka.checkpoint import Checkpoint, SettingsChange, parse_metadata
from tests.engine.driver import START_MS, create_outcome, create_prediction, create_warm_driver, encode_record
from tests.engine.event_logs import SEEDS, create_log
from tests.engine.invariants import check_invariants
from tests.formats.readers import SAMPLES_DIRECTORY, load_state_topic, read_state_records

ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)
NUMBERS = st.floats() | st.sampled_from([0, 1, 1e308, -1e308, 5e-324, None])
VALUES = NUMBERS | st.dictionaries(st.sampled_from(["0.1", ".5", "0.9", "1e-9", "1", "nan"]), NUMBERS)
EXPERTS = st.sampled_from(["a", "b", "c"])
VALID_EVENTS = st.fixed_dictionaries(
    {
        "type": st.sampled_from(["prediction"] * 5 + ["outcome"] * 3 + ["mute", "retire", "reset", "delete"]),
        "stream": st.just("noise"),
        "round": st.sampled_from([1, 2, 3, "2027-01-01", "9999-12-31T23:59-23:59"]),
        "expert": EXPERTS,
        "value": VALUES,
    },
    optional={"values": st.dictionaries(EXPERTS, VALUES), "horizon": st.none(), "history": st.booleans()},
)
FIELDS = st.sampled_from(
    ["type", "stream", "round", "expert", "value", "values", "horizon", "history", "time"]
)
ALTERED_EVENTS = st.builds(dict.__or__, VALID_EVENTS, st.dictionaries(FIELDS, ANY_JSON, max_size=1))
RECORDS = st.binary(max_size=20) | (ALTERED_EVENTS | st.lists(ALTERED_EVENTS, max_size=4) | ANY_JSON).map(
    lambda record: json.dumps(record).encode()
)


SNAPSHOT_KINDS = ["format 2", "format 2 in parts", "format 1", "format 1 in parts"]
ALTERED_CELLS = (math.nan, math.inf, -1.0, 0.0, 0.5, 1.0, 2.0, 1e9)


def corrupt_bytes(data, rng):
    """Return `data` with one byte changed, removed or repeated, or else truncated."""
    index = rng.randrange(len(data))
    head = data[:index]
    tail = data[index:]
    return rng.choice([head + rng.randbytes(1) + tail[1:], head + tail[1:], head + tail[:1] + tail, head])


def create_engine(seed):
    engine = Engine([Policy(settle="20s", intervals=[80])])
    for time_ms, record in create_log(seed, length=60):
        engine.process_records([record], time_ms)
    engine.take_output()
    return engine


def assert_finite_and_sorted(blends):
    for blend in blends:
        values = list(blend.value.values()) if isinstance(blend.value, dict) else [blend.value]
        assert all(map(math.isfinite, values))
        assert values == sorted(values)
        assert b"null" not in msgspec.json.encode([blend.weights, blend.offset or 0])


@settings(max_examples=200)
@given(st.lists(RECORDS, max_size=12))
def test_no_record_raises_or_changes_another_stream(records):
    driver = create_warm_driver(rule=Policy().rule)
    scorecard = driver.get_scorecard()
    for record in records:
        assert_finite_and_sorted(driver.send_record(record))
    assert_finite_and_sorted(driver.advance_clock("1h"))

    assert all(rejection.message for rejection in driver.rejections)
    assert driver.get_scorecard() == scorecard
    check_invariants(driver.engine)
    state = save_engine(driver.engine)
    assert save_engine(load_engine(state)) == state


@settings(max_examples=15)
@given(SEEDS)
def test_corrupt_events_are_processed_or_rejected(seed):
    engine = Engine()
    rng = random.Random(seed)
    for time_ms, record in create_log(seed):
        rejections = engine.process_records(
            [corrupt_bytes(record, rng) if rng.random() < 0.3 else record], time_ms
        )
        output = engine.take_output(encode=True)
        assert rejections or output.counts.events
        assert_finite_and_sorted(output.decode_blends())


@settings(max_examples=15)
@given(SEEDS)
def test_corrupt_state_file_is_refused(seed):
    state = save_engine(create_engine(seed))
    rng = random.Random(seed)
    for corrupt_state in {corrupt_bytes(state, rng) for _ in range(50)} - {state}:
        with pytest.raises(StateError):
            load_engine(corrupt_state)


@settings(max_examples=15)
@given(SEEDS)
def test_corrupt_settings_with_a_valid_checksum_load_or_are_refused(seed):
    rng = random.Random(seed)
    _, payload = unseal(save_engine(create_engine(seed)).removeprefix(STATE_FILE_MAGIC))
    for _ in range(10):
        with suppress(StateError):
            engine = load_engine(STATE_FILE_MAGIC + seal(corrupt_bytes(payload[:400], rng) + payload[400:]))
            assert engine.list_stream_names()


@given(SEEDS)
def test_corrupt_checkpoint_is_refused(seed):
    checkpoint = Checkpoint(9, START_MS, 4, START_MS, 0, "group", "events", 1, "murmur2")
    records = dict([checkpoint.to_record(), SettingsChange(0, 0, "[]").to_record()])
    rng = random.Random(seed)
    assert parse_metadata(records).checkpoint == checkpoint
    for key, value in records.items():
        for corrupt_value in {corrupt_bytes(value, rng) for _ in range(20)} - {value}:
            with pytest.raises(StateError):
                parse_metadata(records | {key: corrupt_value})


@cache
def create_snapshots(kind):
    """Return an engine, and the records of each of its streams that is stored as `kind`."""
    is_in_parts = kind.endswith("parts")
    if kind.startswith("format 1"):
        sample = SAMPLES_DIRECTORY / ("version-1" if is_in_parts else "version-1-extended")
        engine = load_state_topic(sample)
        records = read_state_records(sample)
    else:
        engine = create_engine(3)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(writer, "MAX_PAGE_LENGTH", 2 if is_in_parts else 64)
            records = dict(engine.export_streams(engine.list_stream_names()))
    snapshots = {name: {} for name in engine.list_stream_names()}
    for key, value in records.items():
        if (state_key := parse_state_key(key)) and state_key.stream_name in snapshots:
            snapshots[state_key.stream_name][key] = value
    return engine, [
        snapshot
        for name, snapshot in snapshots.items()
        if (len(snapshot) > 1) == is_in_parts
        and engine.describe_stream(name).policy.rule in ("auto", "mlpol")  # each costs a compilation
    ]


def alter_field(value, rng):
    """Return the decoded MessagePack `value` with one field, size or cell changed."""
    if isinstance(value, list) and value:
        index = rng.choices(range(len(value)), [1 + math.log(len(repr(item))) ** 2 for item in value])[0]
        replacement = (
            [alter_field(value[index], rng)] if rng.random() < 0.9 else rng.choice([0, 2]) * [value[index]]
        )
        return value[:index] + replacement + value[index + 1 :]
    if isinstance(value, dict) and value:
        key = rng.choice(list(value))
        return value | {key: alter_field(value[key], rng)}
    if isinstance(value, bytes) and len(value) >= 8:
        start = 8 * min(int(rng.expovariate(rng.choice([0.3, 0.02]))), len(value) // 8 - 1)
        cell = struct.pack("<d", rng.choice(ALTERED_CELLS))
        return value[:start] + rng.choice([cell] * 6 + [b"", 2 * cell]) + value[start + 8 :]
    if isinstance(value, int):
        return rng.choice([value + 1, value - 1, 0, 1, -1, 1001, 2**15, 2**31 - 1, 2**53, 2**63 - 1])
    return rng.choice([None, 1, math.nan, "a", b"", b"\xff" * 8, [], {}])


def alter_payload(payload, rng, *, is_piece):
    if rng.random() < 0.1:
        return corrupt_bytes(payload, rng)
    try:
        value = msgspec.msgpack.decode(payload)
    except msgspec.DecodeError:  # one of several pieces of a format 1 part
        return corrupt_bytes(payload, rng)
    if is_piece and rng.random() < 0.9:
        return msgspec.msgpack.encode([value[0], alter_payload(value[1], rng, is_piece=False)])
    return msgspec.msgpack.encode(alter_field(value, rng))


def exercise_streams(engine):
    """Read, publish, revise, learn, save and delete every stream of `engine`."""
    for name in engine.list_stream_names():
        events = []
        for series in engine.describe_stream(name).series:
            value = dict.fromkeys(series.levels, 0.5) if any(series.levels) else 0.5
            for round_ in list(engine.iterate_rounds(name, series.horizon))[-4:]:
                events.append(
                    create_prediction(round_.label, {"new": value}, stream=name, horizon=series.horizon)
                )
                events.append(create_outcome(round_.label, 1, stream=name))
        engine.preview_open_blends()
        engine.process_records([encode_record(events[1::4] + events)], engine.clock + 1)
        check_invariants(engine)
        save_engine(engine)
        engine.process_records([encode_record({"type": "delete", "stream": name})], engine.clock + 60_000)
    for value in engine.take_output(encode=True).records.list_values():
        assert json.loads(value)["type"] == "blend"
    check_invariants(engine)


def load_altered_snapshots(kind, seeds):
    """Alter one field for each of `seeds`, under a valid checksum. Count the loaded and the refused."""
    original, snapshots = create_snapshots(kind)
    results = Counter()
    for seed in seeds:
        rng = random.Random(seed)
        records = dict(rng.choice(snapshots))
        key = rng.choice(sorted(records))
        version, payload = unseal(records[key])
        payload = alter_payload(payload, rng, is_piece=version == 2 and key.startswith(b"p/"))
        records[key] = struct.pack("<BI", version, crc32(payload)) + payload
        engine = Engine(original.policies)
        try:
            engine.import_streams(records.items(), original.clock)
        except StateError:
            results["refused"] += 1
            continue
        results["loaded"] += 1
        # An altered weight can be a divisor of 0, for which only interpreted code raises.
        with np.errstate(all="ignore"), suppress(ZeroDivisionError):
            exercise_streams(engine)
    return results


@pytest.mark.parametrize("kind", SNAPSHOT_KINDS)
def test_altered_fields_are_refused_or_keep_the_invariants(kind):
    assert load_altered_snapshots(kind, range(150)).keys() == {"loaded", "refused"}


@pytest.mark.parametrize("kind", ["format 2", "format 1"])
def test_sample_of_altered_fields_is_refused_or_safe_to_run(kind):
    """Short enough to run without the JIT too."""
    assert load_altered_snapshots(kind, range(1000, 1030)).keys() == {"loaded", "refused"}
