"""Client quotas, under which a broker answers a fetch with no partitions and stops reading a connection."""

import asyncio
import json

import pytest
from confluent_kafka import Consumer, TopicPartition

from benchmarks.quota import set_quota
from blendcast.errors import RetriableKafkaError
from blendcast.kafka.client import reader
from blendcast.local.broker import Broker
from blendcast.local.worker import WorkerProcess
from tests.kafka.deployment import DeploymentFixture, rounds

BYTES_PER_SECOND = 20_000
ROUND_COUNT = 400  # about three quota windows of input


@pytest.fixture(scope="module")
def throttling_broker():
    """Its quota window is 1 s instead of 10 s."""
    with Broker({"quota.window.num": 2}) as broker:
        set_quota(broker, ["consumer_byte_rate", "producer_byte_rate"], BYTES_PER_SECOND)
        yield broker


def read_blends(deployment, worker):
    blends = []
    with Consumer({"bootstrap.servers": deployment.kafka.bootstrap, "group.id": "unused"}) as consumer:
        consumer.assign([TopicPartition(deployment.name("blends"), 0, 0)])
        for _ in range(600):
            worker.check()
            blends += [json.loads(message.value()) for message in consumer.consume(ROUND_COUNT, timeout=0.2)]
            if len(blends) >= ROUND_COUNT:
                break
    return blends


async def test_worker_processes_a_backlog_under_quotas(throttling_broker):
    deployment = DeploymentFixture(throttling_broker.bootstrap)
    events = [json.dumps(event).encode() for event in rounds(range(ROUND_COUNT))]
    await deployment.create("input")
    async with deployment.open_aiokafka_producer(max_batch_size=3000) as producer:
        await asyncio.gather(*[await producer.send(deployment.name("input"), event) for event in events])

    with WorkerProcess(
        throttling_broker.bootstrap, "--rule", "ewa", variables=deployment.variables
    ) as worker:
        worker.wait_until_ready()
        blends = read_blends(deployment, worker)
        assert worker.logged("starting over") == []
        assert worker.stop() == 0
    assert [blend["round"] for blend in blends] == list(range(ROUND_COUNT))


async def test_batch_larger_than_the_quota_window_names_the_quota(throttling_broker, monkeypatch):
    monkeypatch.setattr(reader, "MAX_THROTTLE_SECONDS", 1.0)
    deployment = DeploymentFixture(throttling_broker.bootstrap, compression="none")
    await deployment.send([event | {"padding": "x" * 30_000} for event in rounds([0])])
    async with deployment.logs("input") as [input_reader]:
        with pytest.raises(RetriableKafkaError, match="raise consumer_byte_rate"):
            await input_reader.fetch(0)
