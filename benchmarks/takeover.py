"""How long blends stop when one of two workers is killed, or asked to stop. All settings are the defaults.

python -m benchmarks.takeover
"""

import asyncio
import json
import random
import signal
import time
from contextlib import ExitStack
from itertools import count

from blendcast.kafka import topics
from blendcast.kafka.client.reader import PartitionReader, open_readers
from blendcast.kafka.event_producer import open_event_producer
from blendcast.local.broker import Broker
from blendcast.local.worker import WorkerProcess
from blendcast.settings import Kafka

STREAMS, EXPERTS, PARTITIONS = 10_000, 10, 4
RECORDS_A_SECOND = 5000
TRIALS = 3
_LOT = 50  # streams


async def send_for_ever(kafka: Kafka) -> None:
    started, noise = time.monotonic(), random.Random(1).random
    async with open_event_producer(kafka) as event_producer:
        for lot in count():
            round_, first = divmod(lot * _LOT, STREAMS)
            events = []
            for stream in map(str, range(first, first + _LOT)):
                values = {f"model{expert}": noise() for expert in range(EXPERTS)}
                events.append({"type": "prediction", "stream": stream, "round": round_, "values": values})
                events.append({"type": "outcome", "stream": stream, "round": round_, "value": noise()})
            await event_producer.send((event["stream"], json.dumps(event).encode()) for event in events)
            await asyncio.sleep(started + lot * len(events) / RECORDS_A_SECOND - time.monotonic())


async def longest_silence(logs: list[PartitionReader], seconds: float) -> float:
    """On any one partition, as a read_committed reader sees it. It watches on until all are publishing."""
    started, longest = time.monotonic(), 0.0
    offsets, heard = [await log.get_end_offset() for log in logs], [started] * len(logs)
    while min(heard) < started + seconds:
        for log in logs:
            batches, offsets[log.partition], _ = await log.fetch(offsets[log.partition])
            if batches:
                longest = max(longest, time.monotonic() - heard[log.partition])
                heard[log.partition] = time.monotonic()
        await asyncio.sleep(0.02)
    return longest


async def main(broker: Broker) -> None:
    kafka = Kafka(bootstrap=broker.bootstrap, partitions=PARTITIONS)
    await topics.prepare_topics(kafka)
    with ExitStack() as stack:
        async with open_readers(kafka) as get_reader:
            logs = [get_reader(kafka.blends_topic, number) for number in range(PARTITIONS)]
            survivor = stack.enter_context(WorkerProcess(broker.bootstrap))
            await asyncio.to_thread(survivor.wait_until_ready)
            sending = asyncio.create_task(send_for_ever(kafka))
            for number in (signal.SIGKILL, signal.SIGTERM):
                silences = []
                for _ in range(TRIALS):
                    victim = stack.enter_context(WorkerProcess(broker.bootstrap))
                    await asyncio.to_thread(victim.wait_until_ready)
                    await longest_silence(logs, 8)  # so that there is unwritten state to lose
                    victim.process.send_signal(number)
                    silences.append(await longest_silence(logs, 3))
                print(f"{number.name}: blends stopped for", ", ".join(f"{s:.1f} s" for s in silences))
            sending.cancel()


if __name__ == "__main__":
    with Broker() as local:
        asyncio.run(main(local))
