"""Endless seeded input that makes recovery hard: deadlines, revisions, large streams and bad records."""

import asyncio
import json
import random
from collections import defaultdict
from itertools import count

from blendcast.errors import RetriableKafkaError
from blendcast.kafka.event_producer import open_event_producer

GROUPS = [
    {"match": "settling/*", "settle": "1s"},
    {"match": "strict/*", "late": "ignore", "expire": "3s"},
    {"match": "unanswered/*", "max_pending": 200},
]
STREAM_KINDS = ("plain", "quantiles", "horizons", "settling", "strict", "unanswered")
STREAMS = [f"{kind}/{number}" for kind in STREAM_KINDS for number in range(8)]
CONTROL_TYPES = ("mute", "unmute", "unmute", "retire", "reset", "delete")
STEP_SECONDS = 0.05


def generate_steps(seed):
    """Yield each step's (stream, record) pairs. A round's events are spread over the steps from its first."""
    rng = random.Random(seed)
    scheduled_records = defaultdict(list)
    for step in count():
        for stream in rng.sample(STREAMS, 4):
            for delay_steps, fields in _generate_round(rng, stream.partition("/")[0]):
                record = json.dumps({"stream": stream, "round": step, **fields})
                scheduled_records[step + delay_steps].append((stream, record))
        if rng.random() < 0.2:
            scheduled_records[step].append((rng.choice(STREAMS), rng.choice(["{broken", '{"type":"guess"}'])))
        yield [(stream, record.encode()) for stream, record in scheduled_records.pop(step, [])]


def _generate_round(rng, stream_kind):
    """Yield the events of one round, each with its delay in steps."""
    outcome = rng.gauss(10, 3)
    for deviation, expert in enumerate("abc", start=1):
        for horizon in [1, 2] if stream_kind == "horizons" else [None]:
            value = rng.gauss(outcome, deviation) if rng.random() < 0.99 else float("nan")
            if stream_kind == "quantiles":
                value = {0.1: value - deviation, 0.5: value, 0.9: value + deviation}
            event = {"type": "prediction", "expert": expert, "horizon": horizon, "value": value}
            for _ in range(rng.choices([0, 1, 2], [1, 20, 1])[0]):
                yield rng.choices([0, 1, 8], [10, 5, 1])[0], event
    if stream_kind != "unanswered" or rng.random() < 0.1:
        yield rng.randrange(1, 30), {"type": "outcome", "value": outcome}
        if rng.random() < 0.1:
            yield rng.randrange(10, 40), {"type": "outcome", "value": outcome + 1}
    if rng.random() < 0.01:
        yield 0, {"type": rng.choice(CONTROL_TYPES), "expert": "c"}


class TrafficProducer:
    """Sends the steps for `seed` to the input topic of the settings `kafka`, until it is closed."""

    def __init__(self, kafka, seed):
        self.acknowledged_count = 0
        self._kafka = kafka
        self._steps = generate_steps(seed)
        self._tasks = []
        self.reconnect(kafka.bootstrap)

    def reconnect(self, bootstrap):
        """Continue on a new client that starts from `bootstrap`, without waiting for the previous client."""
        kafka = self._kafka.model_copy(update={"bootstrap": bootstrap})
        self._active_task = asyncio.create_task(self._send_steps(kafka))
        self._tasks.append(self._active_task)

    async def aclose(self):
        self._active_task = None
        await asyncio.gather(*self._tasks)

    async def _send_steps(self, kafka):
        task = asyncio.current_task()
        while self._active_task is task:
            try:
                async with open_event_producer(kafka) as producer:
                    while self._active_task is task:
                        await producer.send(records := next(self._steps))
                        await asyncio.gather(producer.flush(), asyncio.sleep(STEP_SECONDS))
                        self.acknowledged_count += len(records)
            except RetriableKafkaError:
                kafka = self._kafka
                await asyncio.sleep(0.5)
