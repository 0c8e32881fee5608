"""Large streams: long batches, snapshots and restores in pieces, and a worker that is paused for memory."""

import asyncio
import json
import time
import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest

from blendcast.engine import Engine, SnapshotLoader
from blendcast.errors import RetriableKafkaError
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.kafka.state_topic import read_state
from blendcast.util.waiting import wait_until
from tests.kafka.deployment import DeploymentFixture, outcome, prediction, rounds

MB = 2**20
MAX_BUFFERED_BATCHES = 16
EXPERTS = [f"e{number}" for number in range(400)]
FORECAST = {level / 10: float(level) for level in range(1, 10)}
PENDING_COUNT = 1500
MIN_STREAM_BYTES = 8 * PENDING_COUNT * len(EXPERTS) * len(FORECAST)  # 41 MB


def create_large_stream():
    """Return small events for a large stream, since a pending round has room for every known expert."""
    events = [
        prediction(0, "large", **dict.fromkeys(EXPERTS, FORECAST)),
        *(prediction(number, "large", e0=FORECAST, e1=FORECAST) for number in range(1, PENDING_COUNT)),
    ]
    return [event | {"history": True} for event in events]


@contextmanager
def trace_allocations():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


def list_log_records(caplog, message):
    return [record for record in caplog.records if record.msg.startswith(message)]


async def describe_large_series(deployment):
    [series] = (await deployment.restored()).engine.describe_stream("large").series
    return series


async def test_one_batch_that_outlasts_the_session_timeout_causes_no_rebalance(broker, monkeypatch, caplog):
    session_timeout_seconds = 3
    slice_seconds = 0.125
    slice_count = 0
    process_in_slices = Engine.process_records_in_slices

    def process_slowly(*arguments):
        nonlocal slice_count
        for rejections in process_in_slices(*arguments):
            slice_count += 1
            time.sleep(slice_seconds)
            yield rejections

    deployment = DeploymentFixture(broker.bootstrap, session_timeout=f"{session_timeout_seconds}s")
    caplog.set_level("INFO", "blendcast")
    events = [
        prediction(0, **dict.fromkeys(map(str, range(950)), 1.0)),
        *(prediction(number, **{"0": 1.0}) for number in range(1, 2000)),
    ]
    newcomers = [prediction(number, **{f"new {number}": 1.0}) for number in range(2000, 2030)]
    outcomes = [outcome(number, 1.0) for number in range(2000)]
    async with deployment.worker(wait="1h"):
        await deployment.send(events)
        await deployment.wait_until_caught_up()
        with monkeypatch.context() as patch:
            patch.setattr(Engine, "process_records_in_slices", process_slowly)
            await deployment.produce("input", json.dumps(newcomers + outcomes).encode())
            await deployment.wait_until_caught_up()
        await deployment.send(rounds([0], ["next"]))
        await deployment.wait_until_caught_up()

    assert slice_count * slice_seconds > session_timeout_seconds + 1
    assert len(list_log_records(caplog, "assigned")) == len(list_log_records(caplog, "running")) == 1
    assert (await deployment.audit()).rejected == 0


async def test_a_snapshot_is_sent_in_pieces_of_one_transaction(deployment, monkeypatch):
    send = TransactionalProducer.send
    batch_counts = []
    has_failed = False

    async def send_and_fail_once(producer, batches):
        nonlocal has_failed
        await send(producer, batches)
        batch_counts.append(sum(map(len, batches.values())))
        if batch_counts[-1] >= MAX_BUFFERED_BATCHES and not has_failed:
            has_failed = True
            raise RetriableKafkaError("injected after the first piece of a snapshot")

    async def has_snapshot():
        return has_failed and (await deployment.restored()).checkpoint.replay_start_offset >= PENDING_COUNT

    monkeypatch.setattr(TransactionalProducer, "send", send_and_fail_once)
    await deployment.send(create_large_stream())
    async with deployment.worker():
        await wait_until(has_snapshot, 60)

    assert max(batch_counts) <= MAX_BUFFERED_BATCHES + 1 < sum(batch_counts) / 2
    assert (await describe_large_series(deployment)).pending_count == PENDING_COUNT
    await deployment.audit()


async def test_retire_rewrites_no_pending_round(deployment):
    await deployment.process_events(create_large_stream())
    [start_offset] = await deployment.state_ends()
    await deployment.process_events([{"type": "retire", "stream": "large", "expert": "e0"}])

    async with deployment.logs("state") as [reader]:
        rewritten_keys = list(await read_state(reader, start_offset=start_offset))
    assert b"s/large" in rewritten_keys
    assert not [key for key in rewritten_keys if key.startswith(b"p/rounds.")]
    series = await describe_large_series(deployment)
    assert (series.experts, series.pending_count) == (EXPERTS[1:], PENDING_COUNT)
    await deployment.audit()


async def test_restore_holds_few_snapshot_records_at_once(deployment, monkeypatch):
    add_record = SnapshotLoader.add_record
    heap_sizes = []

    def measure_and_add(loader, key, value):
        if key == b"s/large":  # written after all its parts
            python_heap = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, 0)])
            heap_sizes.append(sum(trace.size for trace in python_heap.traces))
        return add_record(loader, key, value)

    await deployment.process_events(create_large_stream())
    monkeypatch.setattr(SnapshotLoader, "add_record", measure_and_add)
    with trace_allocations():
        series = await describe_large_series(deployment)

    assert series.pending_count == PENDING_COUNT
    assert max(heap_sizes) < MIN_STREAM_BYTES / 5


@pytest.mark.parametrize(
    "lower_limit", [{"max_stream_mb": 2}, {"max_pending": 50}, {"expire": "1ms"}], ids=min
)
async def test_a_lower_stream_limit_frees_a_paused_worker(deployment, monkeypatch, caplog, lower_limit):
    """Traced allocations stand in for resident memory, which in this process depends on earlier tests."""

    async def has_logged(message):
        return list_log_records(caplog, message)

    def get_memory_info(_):
        return SimpleNamespace(rss=tracemalloc.get_traced_memory()[0])

    caplog.set_level("INFO", "blendcast")
    async with deployment.worker():
        await deployment.send(create_large_stream())
        await asyncio.sleep(0.01)  # so that the next batch has a later timestamp
        await deployment.send(rounds([0]))
        await deployment.wait_until_caught_up()
    monkeypatch.setattr(psutil.Process, "memory_info", get_memory_info)
    with trace_allocations():
        async with deployment.worker(worker={"memory_limit_mb": MIN_STREAM_BYTES // MB}, **lower_limit):
            await wait_until(lambda: has_logged("reading is paused"), 60)
            await wait_until(lambda: has_logged("reading goes on"), 60)
            await deployment.send(rounds([1]))
            await deployment.wait_until_caught_up()

    engine = (await deployment.restored()).engine
    assert engine.get_scorecard("s").rounds == 2
    assert len(list(engine.iterate_rounds("large"))) < PENDING_COUNT / 10
    await deployment.audit()
