import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest

from blendcast import BlendcastError, Sender
from blendcast.admin.repartition import add_partitions
from blendcast.api import sender as sender_module
from blendcast.errors import RetriableKafkaError
from blendcast.kafka import event_producer, topics
from blendcast.local.broker import free_port
from tests.kafka.deployment import DeploymentFixture, outcome, prediction


@pytest.fixture
def site(broker):
    return DeploymentFixture(broker.bootstrap)


@pytest.mark.parametrize("partitioner", ["murmur2", "crc32"])
async def test_events_from_several_threads_reach_their_partitions_in_order(broker, partitioner):
    def play(stream):
        for number in range(50):
            sender.prediction(stream, number, {"a": np.float32(1), "b": 2, "c": float("nan")})
            sender.outcome(stream, np.int64(number), 1)

    site = DeploymentFixture(broker.bootstrap, partitions=3, partitioner=partitioner)
    with Sender(**site.fields) as sender, ThreadPoolExecutor(3) as threads:
        list(threads.map(play, [f"東京/{number}" for number in range(6)]))
    await site.process_events()
    assert len(await site.read("blends")) == 300
    assert await site.read("rejected") == []


async def test_times_quantiles_horizons_and_history(site):
    with Sender(**site.fields) as sender:
        sender.prediction("s", datetime(2027, 1, 3, tzinfo=UTC), {"a": {0.1: 1.0}}, horizon=2, history=True)
    expected = prediction("2027-01-03T00:00:00+00:00", a={"0.1": 1.0}) | {"horizon": 2, "history": True}
    assert await site.read("input") == [expected]


async def test_a_mistake_raises_at_once_and_costs_no_other_event(site):
    with Sender(**site.fields) as sender:
        for mistake, cause in [
            (lambda: sender.outcome("s", 1, float("nan")), "finite"),
            (lambda: sender.outcome("", 1, 1.0), "stream is empty"),
            (lambda: sender.outcome(7, 1, 1.0), "must be text"),
            (lambda: sender.outcome("\ud800", 1, 1.0), "not valid Unicode"),
            (lambda: sender.prediction("s", 1.5, {"a": 1.0}), "the round is 1.5"),
            (lambda: sender.prediction("s", 1, {}), "at least one"),
            (lambda: sender.prediction("s", 1, {f"{n:0200}": 1.0 for n in range(6000)}), "fewer experts"),
        ]:
            with pytest.raises(BlendcastError, match=cause):
                mistake()
        sender.outcome("s", 1, 1.0)
    with pytest.raises(BlendcastError, match="closed"):
        sender.outcome("s", 2, 1.0)
    assert await site.read("input") == [outcome(1, 1.0)]


def test_a_broker_that_is_away_is_an_error_from_the_start():
    with pytest.raises(BlendcastError, match="nothing listens there"):
        Sender(f"127.0.0.1:{free_port()}", timeout="100ms")


async def test_events_outlast_a_failure(site, monkeypatch):
    async def fail(*_):
        raise RetriableKafkaError("the broker went away")

    monkeypatch.setattr(sender_module, "_RETRY_SECONDS", 0.01)
    with Sender(**site.fields) as sender:
        with monkeypatch.context() as patch:
            patch.setattr(event_producer.EventProducer, "send", fail)
            sender.outcome("s", 1, 1.0)
            with pytest.raises(BlendcastError, match="1 events may not have arrived: the broker went away"):
                sender.flush()
            sender.outcome("s", 2, 1.0)
        assert await site.read("input", at_least=2) == [outcome(1, 1.0), outcome(2, 1.0)]


async def test_added_partitions_are_noticed(site, monkeypatch):
    monkeypatch.setattr(sender_module, "_CONNECTION_SECONDS", 0.1)
    await topics.prepare_topics(site.kafka)
    with Sender(**site.fields) as sender:
        await add_partitions(site.kafka, 2)
        await asyncio.sleep(0.2)
        for number in range(10):
            sender.outcome(f"s{number}", 1, 1.0)
    async with site.logs("input") as logs:
        assert await logs[1].get_end_offset() > 0


async def test_a_script_that_forgets_to_close_loses_nothing(site):
    """Not even if it must look up a host name and connect again while Python exits."""
    script = f"""
import time, blendcast.api.sender as module
module._CONNECTION_SECONDS = 0.05
sender = module.Sender("{site.kafka.bootstrap.replace("127.0.0.1", "localhost")}")
time.sleep(0.2)
sender.outcome("s", 1, 1.0)
"""
    subprocess.run([sys.executable, "-c", script], env=site.variables, check=True, timeout=60)
    assert await site.read("input") == [outcome(1, 1.0)]
