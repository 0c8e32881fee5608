"""Fixed-eta EWA on Quix Streams, exactly once. It runs in an environment of its own.

Arguments: BOOTSTRAP GROUP INPUT OUTPUT COMMIT_MS ETA EXPERT...
For so few experts, lists are quicker than numpy, and one state key is quicker than one for each round.
"""

import math
import operator
import sys
from typing import Any

from quixstreams import Application, State

BOOTSTRAP, GROUP, INPUT, OUTPUT, COMMIT_MS, _ETA, *EXPERTS = sys.argv[1:]
ETA = float(_ETA)
SEATS = {expert: seat for seat, expert in enumerate(EXPERTS)}


def handle(event: dict[str, Any], state: State) -> list[dict[str, Any]]:
    stored = state.get("stream") or ([0.0] * len(EXPERTS), {})
    scores, rounds = stored
    label, blends = str(event["round"]), []
    if event["type"] == "outcome":
        for seat, prediction in enumerate(rounds.pop(label, ())):
            scores[seat] -= ETA * (prediction - event["value"]) ** 2
    else:
        predictions = rounds.setdefault(label, [None] * len(EXPERTS))
        for expert, value in (event.get("values") or {event["expert"]: event["value"]}).items():
            predictions[SEATS[expert]] = value
        if None not in predictions:
            blends.append(blend(event, scores, predictions))
    state.set("stream", stored)
    return blends


def blend(event: dict[str, Any], scores: list[float], predictions: list[float]) -> dict[str, Any]:
    top = max(scores)
    masses = [math.exp(score - top) for score in scores]
    total = sum(masses)
    weights = [mass / total for mass in masses]
    return {
        "type": "blend",
        "stream": event["stream"],
        "round": event["round"],
        "value": sum(map(operator.mul, weights, predictions, strict=False)),
        "revision": 0,
        "reason": "complete",
        "weights": dict(zip(EXPERTS, weights, strict=True)),
    }


def main() -> None:
    interval = int(COMMIT_MS) / 1000
    app = Application(
        BOOTSTRAP,
        consumer_group=GROUP,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=interval,
        consumer_poll_timeout=min(interval, 0.1),  # it only commits between polls
        # By default, a full queue stops fetching for a second.
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        producer_extra_config={"linger.ms": int(COMMIT_MS) // 10, "retry.backoff.ms": 10},
        loglevel="WARNING",
    )
    app.dataframe(app.topic(INPUT)).apply(handle, stateful=True, expand=True).to_topic(app.topic(OUTPUT))
    app.run()


if __name__ == "__main__":
    main()
