"""One model's daily job, for made-up electricity prices: `python job.py MODEL DAY`.

MODEL is auction, weather or network, or `actual` to send what the prices really were.
"""

import math
import random
import sys
from datetime import UTC, date, datetime

from blendcast import Sender

STREAM = "price/north"
ERRORS = {"auction": 9.0, "weather": 6.0, "network": 3.0, "actual": 0.0}


def prices(model: str, day: date) -> dict[datetime, float]:
    """By hour of delivery."""
    level, noise = random.Random(str(day)).gauss(80, 10), random.Random(f"{model} {day}")
    return {
        datetime(day.year, day.month, day.day, hour, tzinfo=UTC): round(
            level - 25 * math.cos(hour * math.pi / 12) + noise.gauss(0, ERRORS[model]), 2
        )
        for hour in range(24)
    }


def main(model: str, day: str) -> None:
    with Sender() as sender:
        for hour, price in prices(model, date.fromisoformat(day)).items():
            if model == "actual":
                sender.outcome(STREAM, hour, price)
            else:
                sender.prediction(STREAM, hour, {model: price})


if __name__ == "__main__":
    main(*sys.argv[1:])
