"""Made-up delivery estimates, one round a request: `python traffic.py [SECONDS]`.

Three models answer 3,000 requests a second, and `net` misses one in a hundred. One request in fifty gets
its outcome, a second later.
"""

import random
import sys
import time
import uuid
from collections import deque

from blendcast import Sender

STREAM = "eta/delivery"
ERRORS = {"gbm": 2.0, "net": 4.0, "baseline": 9.0}
RATE, STEPS_A_SECOND = 3000, 20


def main(seconds: float) -> None:
    luck, began = random.Random(0), time.monotonic()
    deliveries: deque[list[tuple[str, float]]] = deque([] for _ in range(STEPS_A_SECOND))
    with Sender() as sender:
        for step in range(round((seconds + 1) * STEPS_A_SECOND)):
            time.sleep(max(0.0, began + step / STEPS_A_SECOND - time.monotonic()))
            deliveries.append([])
            for _ in range(RATE // STEPS_A_SECOND if step < seconds * STEPS_A_SECOND else 0):
                request, minutes = uuid.uuid4().hex, luck.uniform(20, 60)
                answers = {model: luck.gauss(minutes, error) for model, error in ERRORS.items()}
                if luck.random() < 0.01:
                    del answers["net"]
                sender.prediction(STREAM, request, answers)
                if luck.random() < 0.02:
                    deliveries[-1].append((request, minutes))
            for request, minutes in deliveries.popleft():
                sender.outcome(STREAM, request, minutes)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 10.0)
