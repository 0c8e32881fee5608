"""A worker's memory, minute by minute, while streams and experts come and go.

python -m benchmarks.soak [MINUTES]
"""

import asyncio
import json
import random
import sys
import time
from collections import deque
from collections.abc import Iterator
from itertools import count
from typing import Any

import psutil

from blendcast.kafka.event_producer import open_event_producer
from blendcast.local.broker import Broker
from blendcast.local.worker import WorkerProcess
from blendcast.settings import Kafka

LASTING, PASSING = 1000, 1000  # streams at any moment
PASSING_SECONDS = 20  # a passing stream's life
# The defaults forget after years. These do the same within minutes.
SETTINGS = {"RETIRE_AFTER": "30", "FORGET_AFTER": "1m", "EXPIRE": "30s", "WAIT": "500ms", "PARTITIONS": "4"}


def seconds() -> Iterator[list[dict[str, Any]]]:
    """Each stream has a round a second, and a new expert every ten. Some outcomes never come."""
    rng, answers = random.Random(1), deque[list[dict[str, Any]]]([[], []])
    for second in count():
        first = second * PASSING // PASSING_SECONDS
        streams = [f"lasting/{n}" for n in range(LASTING)]
        streams += [f"passing/{n}" for n in range(first, first + PASSING)]
        events, outcomes = answers.popleft(), []
        for stream in streams:
            round_, newest = {"stream": stream, "round": second}, (second + hash(stream) % 10) // 10
            values = {f"model{n}": rng.random() for n in range(newest - 10, newest) if rng.random() < 0.95}
            events.append({"type": "prediction", **round_, "values": values})
            if rng.random() < 0.9:
                outcomes.append({"type": "outcome", **round_, "value": rng.random()})
        answers.append(outcomes)
        yield events


async def soak(kafka: Kafka, worker: WorkerProcess, minutes: int) -> None:
    started, process = time.monotonic(), psutil.Process(worker.process.pid)
    async with open_event_producer(kafka) as event_producer:
        for second, events in zip(range(1, 60 * minutes + 1), seconds(), strict=False):
            await event_producer.send((event["stream"], json.dumps(event).encode()) for event in events)
            await asyncio.sleep(started + second - time.monotonic())
            if second % 15 == 0:
                lines = worker.get("/metrics").splitlines()
            if second % 60 == 0:
                blends = sum(
                    float(line.split()[-1]) for line in lines if line.startswith("blendcast_blends_")
                )
                memory = process.memory_info().rss / 2**20
                print(f"minute {second // 60:2}: {memory:.1f} MB, {blends:,.0f} blends so far", flush=True)


def main(minutes: int = 20) -> None:
    variables = {f"BLENDCAST_{name}": value for name, value in SETTINGS.items()}
    with Broker() as broker, WorkerProcess(broker.bootstrap, variables=variables) as worker:
        worker.wait_until_ready()
        asyncio.run(soak(Kafka(bootstrap=broker.bootstrap), worker, minutes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
