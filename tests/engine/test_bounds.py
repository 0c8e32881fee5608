"""Memory and work for each call stay bounded under floods, churn and input past the limits."""

import subprocess
import sys

import pytest

from blendcast.engine import limits, save_engine
from tests.engine.driver import EngineDriver, create_outcome, create_prediction, create_rounds, encode_record
from tests.engine.invariants import check_invariants

OVERSIZED_INPUT_SCRIPT = """
import json, resource
import psutil
from blendcast.engine import Engine, Policy

def encode_prediction(**fields):
    return json.dumps({"type": "prediction", "stream": "s", "round": 1, **fields}).encode()

records = [
    b'"' + b"x" * 50_000_000 + b'"',
    b"[" * 4_000_000,
    encode_prediction(stream="s" * 4_000_000, expert="a", value=1),
    encode_prediction(values={f"e{index}": 1 for index in range(250_000)}),
    encode_prediction(stream="q", expert="a", value={index / 200_000: 1 for index in range(1, 200_000)}),
]
engine = Engine([Policy(rule="mlpol")])
engine.process_records([encode_prediction(stream="warm-up", expert="a", value=1)])
limit = psutil.Process().memory_info().vms + 200 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for record in records:
    print(*{rejection.reason for rejection in engine.process_records([record])})
"""
MEGABYTE = 2**20


def create_values(expert_count):
    return {f"e{index}": index for index in range(expert_count)}


def get_pool_bytes(engine):
    return 8 * engine._state.read_register("used_cell_count")


def count_pending_rounds(driver, stream="s"):
    return sum(series.pending_count for series in driver.engine.describe_stream(stream).series)


def test_input_far_past_each_limit_is_rejected_under_a_memory_limit():
    result = subprocess.run([sys.executable, "-c", OVERSIZED_INPUT_SCRIPT], capture_output=True, text=True)
    assert result.stdout.split() == ["limit"] * 5, result.stderr


def test_stream_with_450_mostly_absent_experts_blends_the_reported_ones():
    driver = EngineDriver(rule="auto")
    for label in range(45):
        driver.send_round(label, 0, **{f"e{10 * label + index}": index for index in range(10)})
    [blend] = driver.send_round(45, 0, e0=0, e449=9)
    assert (driver.rejections, list(blend.weights)) == ([], ["e0", "e449"])


@pytest.mark.parametrize("settings", [{"max_pending": 100}, {"max_stream_mb": 1}])
def test_flood_drops_only_rounds_of_its_own_stream(settings):
    driver = EngineDriver(experts=["a"], **settings)
    driver.send_prediction(1, a=1)
    driver.send_record([create_prediction(label, {"a": 1}, stream="flood") for label in range(9000)])
    driver.send_outcome(1, 1)
    assert driver.get_scorecard().rounds == 1
    [setting] = settings
    assert 100 <= count_pending_rounds(driver, "flood") == 9000 - driver.counts[f"dropped_{setting}"] < 4500


@pytest.mark.parametrize("churn", ["experts", "streams"])
def test_state_and_pool_do_not_grow_under_churn(churn):
    driver = EngineDriver(rule="mlpol", retire_after=30, forget_after="30d", remember=8)
    sizes = []
    for day in range(1, 601):
        stream, expert = (f"s{day}", "b") if churn == "streams" else ("s", f"e{day // 3}")
        driver.time_ms += 86_400_000
        prediction = create_prediction(day, {"a": 1, expert: 2}, stream=stream)
        driver.send_record([prediction, create_outcome(day, 1, stream=stream)])
        if day % 300 == 0:
            sizes.append((len(save_engine(driver.engine)), get_pool_bytes(driver.engine)))
    assert sizes[1][0] < 1.2 * sizes[0][0]
    assert sizes[1][1] < 1.2 * sizes[0][1]


@pytest.mark.parametrize("churn", ["labels", "expert_names", "stream_names", "invalid labels"])
def test_unused_symbols_are_freed_and_used_ones_keep_their_names(churn):
    driver = EngineDriver(retire_after=2)
    driver.send_control("mute", stream="kept", expert="muted")
    driver.send_prediction("pending", stream="kept", horizon="horizon", first=1, retired=3)
    driver.send_control("retire", stream="kept", expert="retired")  # only the held blend still names it
    for start in range(0, 12_000, 500):
        events = []
        for index in range(start, start + 500):
            name = f"{index:x>250}"
            if churn == "stream_names":
                events.append({"type": "delete", "stream": name})
            elif churn == "expert_names":
                events += [create_prediction(index, {name: 1}), create_outcome(index, 1)]
            else:
                events += create_rounds([name if churn == "labels" else 2 * name])
        driver.send_record(events)
        for stream_name, _ in driver.engine.list_dirty_streams(1000):
            list(driver.engine.write_snapshot(stream_name, 0))
    assert len(getattr(driver.last_output, churn.removeprefix("invalid "))) < 5000
    check_invariants(driver.engine)
    [blend] = driver.advance_clock("10s")
    assert (blend.stream, blend.round, blend.horizon) == ("kept", "pending", "horizon")
    assert blend.weights == {"first": 0.5, "retired": 0.5}
    assert driver.engine.describe_stream("kept").muted == ["muted"]


@pytest.mark.parametrize("horizon_count", [1, 24])
@pytest.mark.parametrize("values", [create_values(40), {"a": {level / 20: level for level in range(1, 20)}}])
def test_max_stream_mb_thins_pending_rounds_over_all_horizons(horizon_count, values):
    driver = EngineDriver(max_stream_mb=1)
    for first_index in range(0, 3000, 100):
        indexes = range(first_index, first_index + 100)
        driver.send_record(
            [
                create_prediction(index // horizon_count, values, horizon=index % horizon_count)
                for index in indexes
            ]
        )
    assert driver.rejections == []
    assert count_pending_rounds(driver) == 3000 - driver.counts["dropped_max_stream_mb"] < 1500
    assert driver.counts["blends_deadline"] + driver.counts["blends_complete"] >= 1500
    assert get_pool_bytes(driver.engine) < 1.3 * MEGABYTE
    last_label = 3000 // horizon_count - 1
    assert all(last_label in driver.list_pending_labels(horizon=horizon) for horizon in range(horizon_count))
    check_invariants(driver.engine)


@pytest.mark.parametrize(
    "event",
    [
        create_prediction(
            2, {name: {level / 100: 1 for level in range(1, 100)} for name in create_values(300)}
        ),
        create_prediction(
            1, {name: {0.5: 1, index / 200 + 0.001: 2} for name, index in create_values(150).items()}
        ),
    ],
    ids=["new round", "pending round"],
)
def test_prediction_that_cannot_fit_max_stream_mb_is_rejected_and_changes_nothing(event):
    driver = EngineDriver(max_stream_mb=1)
    driver.send_prediction(1, a={0.5: 1})
    state = save_engine(driver.engine)
    assert driver.send_record(event) == []
    [rejection] = driver.rejections
    assert rejection.reason == "limit"
    assert "`max_stream_mb` is 1" in rejection.message
    assert save_engine(driver.engine) == state


def test_models_of_all_horizons_count_towards_max_stream_mb():
    driver = EngineDriver(max_stream_mb=1)
    driver.send_record([create_prediction(1, create_values(1000), horizon=horizon) for horizon in range(40)])
    horizon_count = len(driver.engine.describe_stream("s").series)
    assert 5 < horizon_count < 40
    assert driver.rejection_reasons == ["limit"] * (40 - horizon_count)
    check_invariants(driver.engine)


def test_lowering_max_stream_mb_thins_at_once_and_publishes_the_dropped_rounds():
    driver = EngineDriver()
    driver.send_record([create_prediction(label, create_values(40)) for label in range(2000)])
    blends = driver.reconfigure(max_stream_mb=1)
    assert 500 < count_pending_rounds(driver) == 2000 - driver.counts["dropped_max_stream_mb"] < 1000
    assert {blend.round for blend in blends} >= set(range(2000)) - set(driver.list_pending_labels())
    check_invariants(driver.engine)


def test_lowering_max_stream_mb_below_the_models_keeps_them_and_rejects_predictions():
    driver = EngineDriver()
    driver.send_record([create_prediction(1, create_values(1000), horizon=horizon) for horizon in range(40)])
    driver.send_outcome(1, 0)
    weights = driver.engine.compute_weights("s", 39)
    driver.reconfigure(max_stream_mb=1)
    driver.send_prediction(2, horizon=39, e0=1)
    assert driver.rejection_reasons == ["limit"]
    assert driver.engine.compute_weights("s", 39) == weights


def test_max_stream_mb_learns_provisional_rounds_instead_of_dropping_them():
    driver = EngineDriver(max_stream_mb=1, settle="1d")
    for label in range(0, 2000, 100):
        driver.send_record(
            [
                event
                for index in range(label, label + 100)
                for event in (create_prediction(index, create_values(40)), create_outcome(index, 1))
            ]
        )
    assert driver.get_scorecard().rounds == 2000 - count_pending_rounds(driver) > 1000


def count_blends_by_slice(driver, record):
    slices = driver.engine.process_records_in_slices([encode_record(record)], driver.time_ms)
    return [len(driver.engine.take_output().blends) for _ in slices]


@pytest.mark.parametrize("event", [{"type": "tick"}, {"type": "delete", "stream": "s"}], ids=str)
def test_closing_many_rounds_is_divided_into_slices(event):
    driver = EngineDriver(experts=list(create_values(21)))
    driver.send_record([create_prediction(label, create_values(20)) for label in range(10_000)])
    driver.time_ms += 10_000 * (event["type"] == "tick")
    blend_counts = count_blends_by_slice(driver, event)
    assert sum(blend_counts) == 10_000
    assert max(blend_counts) <= 2500


def test_one_large_record_is_divided_into_slices():
    driver = EngineDriver(experts=["a", "b"])
    driver.send_record(create_rounds(range(20_000)))  # so that no slice ends merely to grow a table
    blend_counts = count_blends_by_slice(driver, create_rounds(range(20_000, 40_000)))
    assert sum(blend_counts) == 20_000
    assert max(blend_counts) <= 5000


def test_new_expert_allocates_nothing_for_pending_rounds():
    driver = EngineDriver()
    driver.send_round(0, 1, **create_values(limits.MAX_EXPERTS))
    driver.send_record([create_prediction(label, {"e0": 1}) for label in range(1, 301)])
    driver.advance_clock("10s")
    pool_bytes = get_pool_bytes(driver.engine)
    driver.send_record([create_prediction(301, {f"new{index}": 1}) for index in range(30)])
    assert (driver.rejections, driver.counts["retired"]) == ([], 30)
    assert get_pool_bytes(driver.engine) < 1.1 * pool_bytes
