"""Fixed-eta EWA as one would first write it. Nothing is durable: a restart loses the weights.

Arguments: BOOTSTRAP GROUP INPUT OUTPUT COMMIT_MS ETA EXPERT...
"""

import asyncio
import json
import sys
from collections import defaultdict

import numpy as np
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from numpy.typing import NDArray
from pydantic import BaseModel

BOOTSTRAP, GROUP, INPUT, OUTPUT, _, ETA, *EXPERTS = sys.argv[1:]


class Event(BaseModel):
    type: str
    stream: str
    round: int
    expert: str = ""
    value: float = 0.0
    values: dict[str, float] | None = None


class Stream:
    def __init__(self) -> None:
        self.scores = np.zeros(len(EXPERTS))
        self.open: dict[int, dict[str, float]] = {}
        self.blended: dict[int, NDArray[np.float64]] = {}

    def predict(self, event: Event) -> dict[str, object] | None:
        heard = self.open.setdefault(event.round, {})
        heard.update(event.values or {event.expert: event.value})
        if len(heard) < len(EXPERTS):
            return None
        del self.open[event.round]
        predictions = self.blended[event.round] = np.array([heard[expert] for expert in EXPERTS])
        weights = np.exp(self.scores - self.scores.max())
        weights /= weights.sum()
        return {
            "type": "blend",
            "stream": event.stream,
            "round": event.round,
            "value": float(weights @ predictions),
            "revision": 0,
            "reason": "complete",
            "weights": dict(zip(EXPERTS, weights.tolist(), strict=True)),
        }

    def learn(self, event: Event, eta: float) -> None:
        if (predictions := self.blended.pop(event.round, None)) is not None:
            self.scores -= eta * (predictions - event.value) ** 2


async def main() -> None:
    streams: defaultdict[str, Stream] = defaultdict(Stream)
    eta = float(ETA)
    consumer = AIOKafkaConsumer(
        INPUT,
        bootstrap_servers=BOOTSTRAP,
        group_id=GROUP,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
    )
    producer = AIOKafkaProducer(bootstrap_servers=BOOTSTRAP, max_batch_size=256 * 1024, linger_ms=5)
    async with consumer, producer:
        while True:
            for place, records in (await consumer.getmany(timeout_ms=1000)).items():
                for record in records:
                    event = Event.model_validate_json(record.value)
                    if event.type == "outcome":
                        streams[event.stream].learn(event, eta)
                    elif blend := streams[event.stream].predict(event):
                        await producer.send(OUTPUT, json.dumps(blend).encode(), record.key, place.partition)


if __name__ == "__main__":
    asyncio.run(main())
