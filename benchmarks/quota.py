"""The share of a 100 KB/s client quota that a worker with a backlog uses.

python -m benchmarks.quota

The rate is the bytes read (or written), less the burst of one quota window, divided by the time from the
worker's readiness to its last blend.
"""

import asyncio
import json
import random
import subprocess
import time

from confluent_kafka import Consumer

from blendcast.kafka.event_producer import open_event_producer
from blendcast.local.broker import Broker
from blendcast.local.tools import java, kafka_classpath
from blendcast.local.worker import WorkerProcess
from blendcast.settings import Kafka

QUOTA_BYTES_PER_SECOND = 100_000
BURST_BYTES = 10 * QUOTA_BYTES_PER_SECOND  # the default window is 10 full samples of 1 s
ROUND_COUNT = 50_000
EXPERT_COUNT = 10
TIMEOUT_SECONDS = 300


def set_quota(broker: Broker, quotas: list[str], bytes_per_second: int) -> None:
    """Set `quotas`, such as consumer_byte_rate, to `bytes_per_second` for our client id on `broker`."""
    command = [str(java()), "-cp", kafka_classpath(), "kafka.admin.ConfigCommand"]
    command += ["--bootstrap-server", broker.bootstrap, "--alter", "--client", "blendcast"]
    command += ["--add-config", ",".join(f"{quota}={bytes_per_second}" for quota in quotas)]
    subprocess.run(command, check=True, capture_output=True)


async def send_backlog(config: Kafka) -> None:
    noise = random.Random(1).random
    events = []
    for number in range(ROUND_COUNT):
        fields = {"stream": f"stream/{number % 10}", "round": number // 10}
        values = {f"expert{index}": noise() for index in range(EXPERT_COUNT)}
        events.append({"type": "prediction", **fields, "values": values})
        events.append({"type": "outcome", **fields, "value": noise()})
    async with open_event_producer(config) as producer:
        await producer.send((event["stream"], json.dumps(event).encode()) for event in events)


def time_blends(config: Kafka, worker: WorkerProcess) -> float:
    """Return the seconds until the last blend is read by a client without a quota."""
    options = {"bootstrap.servers": config.bootstrap, "group.id": "observer", "auto.offset.reset": "earliest"}
    blend_count = 0
    start_time = time.monotonic()
    with Consumer(options) as consumer:
        consumer.subscribe([config.blends_topic])
        while blend_count < ROUND_COUNT:
            worker.check()
            if time.monotonic() > start_time + TIMEOUT_SECONDS:
                raise SystemExit(f"only {blend_count:,} blends arrived in {TIMEOUT_SECONDS} s")
            blend_count += len(consumer.consume(10_000, timeout=0.1))
        return time.monotonic() - start_time


def count_log_bytes(broker: Broker, topics: list[str]) -> int:
    return sum(
        path.stat().st_size for topic in topics for path in broker.folder.glob(f"data/{topic}-*/*.log")
    )


def measure_rate(quota: str) -> float:
    """Return the bytes per second that a worker achieves under `quota`."""
    with Broker() as broker:
        config = Kafka(bootstrap=broker.bootstrap)
        asyncio.run(send_backlog(config))
        set_quota(broker, [quota], QUOTA_BYTES_PER_SECOND)
        with WorkerProcess(broker.bootstrap) as worker:
            worker.wait_until_ready()
            seconds = time_blends(config, worker)
        is_read_quota = quota == "consumer_byte_rate"
        topics = [config.input_topic] if is_read_quota else [config.blends_topic, config.state_topic]
        return (count_log_bytes(broker, topics) - BURST_BYTES) / seconds


def main() -> None:
    for quota in ("consumer_byte_rate", "producer_byte_rate"):
        rate = measure_rate(quota)
        print(
            f"{quota}: {rate / 1000:.0f} KB/s, {rate / QUOTA_BYTES_PER_SECOND:.0%} of the quota", flush=True
        )


if __name__ == "__main__":
    main()
