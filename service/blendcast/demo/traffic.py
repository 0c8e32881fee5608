"""Generated forecasts. In each cycle the best expert changes, one expert drops out and another joins."""

import asyncio
import json
import math
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

from blendcast.kafka.event_producer import open_event_producer
from blendcast.settings import Kafka

ROUND_SECONDS = 0.2
CYCLE = 300  # rounds
OUTCOME_DELAY, STRAGGLER_DELAY = 5, 4
LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
STORY = {
    0: "The first expert of each stream is the most accurate.",
    50: "A fourth expert has joined.",
    100: "The first expert has got worse, and the second is now the best.",
    175: "The third expert has dropped out.",
    225: "The newcomer is now the best.",
}

Record = tuple[str, bytes]


@dataclass(frozen=True)
class Source:
    stream: str
    level: float
    experts: tuple[str, str, str, str]
    has_quantiles: bool = False


SOURCES = (
    Source("load/paris", 52.0, ("gam", "gbm", "arima", "net")),
    Source("load/lyon", 18.0, ("gbm", "gam", "arima", "net")),
    Source("price/de", 90.0, ("lasso", "dnn", "naive", "forest")),
    Source("wind/north-sea", 7.5, ("physics", "gbm", "naive", "net")),
    Source("flu/06", 400.0, ("seir", "trend", "baseline", "ensemble"), has_quantiles=True),
)


def story(step: int) -> str:
    return STORY[max(start for start in STORY if start <= step % CYCLE)]


def _errors(step: int) -> tuple[float | None, ...]:
    """Each expert's typical error, as a share of the level. None for one who is away."""
    age = step % CYCLE
    return (
        0.02 if age < 100 else 0.09,
        0.06 if age < 100 else 0.02 if age < 225 else 0.06,
        0.08 if age < 175 else None,
        None if age < 50 else 0.05 if age < 225 else 0.015,
    )


class Traffic:
    def __init__(self, first_round: int, seed: int = 0) -> None:
        self._first_round, self._random = first_round, random.Random(seed)
        self._queued: defaultdict[int, list[Record]] = defaultdict(list)

    def records(self, step: int) -> list[Record]:
        """What is sent at this step. Steps must be asked for in order."""
        for source in SOURCES:
            for delay, fields in self._round(source, step):
                event = {"stream": source.stream, "round": self._first_round + step, **fields}
                self._queued[step + delay].append((source.stream, json.dumps(event).encode()))
        return self._queued.pop(step)

    def _round(self, source: Source, step: int) -> Iterator[tuple[int, dict[str, object]]]:
        noise = self._random.gauss
        expected = source.level * (1 + 0.25 * math.sin(step / 8) + noise(0, 0.05))
        for seat, (expert, error) in enumerate(zip(source.experts, _errors(step), strict=True)):
            if error is None:
                continue
            spread = error * source.level
            centre = noise(expected, spread)
            value: object = round(centre, 2)
            if source.has_quantiles:
                belief = NormalDist(centre, math.hypot(spread, 0.01 * source.level))
                value = {level: round(belief.inv_cdf(level), 1) for level in LEVELS}
            # The third expert is unreliable too: now and then it is late, or sends NaN.
            mishap = self._random.random() if seat == 2 else 1.0
            delay = STRAGGLER_DELAY if mishap < 0.1 else 0
            yield (
                delay,
                {"type": "prediction", "expert": expert, "value": math.nan if mishap < 0.02 else value},
            )
        yield OUTCOME_DELAY, {"type": "outcome", "value": round(noise(expected, 0.01 * source.level), 2)}


class Feed:
    """Sends the traffic in real time."""

    def __init__(self, kafka: Kafka) -> None:
        self.step = 0
        self._kafka = kafka

    async def run(self) -> None:
        async with open_event_producer(self._kafka) as event_producer:
            # Rounds are numbered by the clock, so that a restarted feed does not repeat old ones.
            started, traffic = time.monotonic(), Traffic(int(time.time() / ROUND_SECONDS))
            while True:
                await event_producer.send(traffic.records(self.step))
                self.step += 1
                await asyncio.sleep(started + self.step * ROUND_SECONDS - time.monotonic())
