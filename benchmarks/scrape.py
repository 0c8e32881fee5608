"""What the metrics cost: a scrape's time and size, and the survey's share of a worker's time.

python -m benchmarks.scrape [live] [STREAMSxEXPERTS ...]

`live` scrapes a real worker with 100,000 streams on a real broker. A size measures the metrics' own code.
"""

import asyncio
import gc
import statistics
import sys
import time
from collections.abc import Iterator
from urllib.request import urlopen

import msgspec
import numpy as np

from blendcast.engine import Engine, Event, Outcome, Prediction
from blendcast.kafka.event_producer import open_event_producer
from blendcast.local.broker import Broker
from blendcast.local.worker import WorkerProcess
from blendcast.metrics import Monitor, serving
from blendcast.settings import Kafka, Metrics, Settings

SIZES = ("100x5", "100000x5", "10000x50")
LIVE_STREAMS, LIVE_EXPERTS, BACKLOG_ROUNDS = 100_000, 10, 2
CALLS_A_SECOND = 100
SIMULATED_SECONDS = 120
COLUMNS = (
    "streams",
    "experts",
    "series",
    "scrape, median (ms)",
    "scrape, slowest (ms)",
    "survey, busy",
    "longest slice (ms)",
    "group metrics renew every (s)",
    "call when idle (µs)",
)


class SimulatedClock:
    """The survey pays in real CPU time, and earns by this clock, so two minutes pass in seconds."""

    now = 0.0

    def __call__(self) -> float:
        return self.now


def trained(streams: int, experts: int) -> Engine:
    """In the second round a third of the experts say nothing, which makes for the most series."""
    engine, random = Engine(), np.random.default_rng(0)
    names = [f"model-{seat}" for seat in range(experts)]
    for first in range(0, streams, 1000):
        lot = [f"site/{number}" for number in range(first, min(streams, first + 1000))]
        for round_, present in enumerate((names, names[experts // 3 :])):
            events: list[Event] = []
            for stream, row in zip(lot, random.normal(size=(len(lot), len(present))).tolist(), strict=True):
                events.append(Prediction(stream, round_, values=dict(zip(present, row, strict=True))))
                events.append(Outcome(stream, round_, 0.0))
            engine.process_events(events)
        engine.take_output()
    return engine


def measure(streams: int, experts: int) -> list[str]:
    engine, clock = trained(streams, experts), SimulatedClock()
    monitor = Monitor(Settings(), clock)
    part = monitor.claim(0)
    part.restored()

    slices, renewals, groups = [], 0, None
    while clock.now < SIMULATED_SECONDS or renewals < 2:
        clock.now += 1 / CALLS_A_SECOND
        started = time.thread_time()
        survey = part.survey(engine)
        slices.append(time.thread_time() - started)
        part.committed({"events_prediction": 1}, 0.005, [])
        part.publish(survey)
        if survey and survey.groups is not groups:
            renewals, groups = renewals + 1, survey.groups
    busy_seconds = clock.now

    idle = []
    for _ in range(2000):
        clock.now += 0.5
        started = time.thread_time()
        part.publish(part.survey(engine))
        idle.append(time.thread_time() - started)

    scrapes = []
    with serving(monitor, Metrics(port=0)) as port:
        for _ in range(15):
            started = time.perf_counter()
            with urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
                page = answer.read()
            scrapes.append(time.perf_counter() - started)
    return [
        f"{streams:,}",
        f"{experts}",
        f"{sum(not line.startswith(b'#') for line in page.splitlines()):,}",
        f"{1000 * statistics.median(scrapes):.0f}",
        f"{1000 * max(scrapes):.0f}",
        f"{sum(slices) / busy_seconds:.1%}",
        f"{1000 * max(slices):.0f}",
        f"{busy_seconds / renewals:.1f}",
        f"{1e6 * statistics.mean(idle[-100:]):.0f}",
    ]


def live_round(round_: int) -> Iterator[tuple[str, bytes]]:
    """After the first round the last expert says nothing, which makes for more series."""
    names = [f"model-{seat}" for seat in range(LIVE_EXPERTS - bool(round_))]
    rows = np.random.default_rng(round_).normal(size=(LIVE_STREAMS, len(names))).round(3).tolist()
    for number, row in enumerate(rows):
        stream, values = f"site/{number}", dict(zip(names, row, strict=True))
        yield (
            stream,
            msgspec.json.encode([Prediction(stream, round_, values=values), Outcome(stream, round_, 0.0)]),
        )


async def send(bootstrap: str, rounds: range) -> None:
    async with open_event_producer(Kafka(bootstrap=bootstrap)) as event_producer:
        for round_ in rounds:
            await event_producer.send(live_round(round_))


def scrape_until(worker: WorkerProcess, *lines: str) -> Iterator[tuple[float, str]]:
    """The seconds and the page of each scrape, up to the first page with all these lines."""
    deadline = time.monotonic() + 600
    while time.monotonic() < deadline:
        started = time.perf_counter()
        page = worker.get("/metrics")
        yield time.perf_counter() - started, page
        if all(f"\n{line}\n" in page for line in lines):
            return
        time.sleep(0.2)
    raise TimeoutError(f"the worker never showed {lines}")


def measure_live() -> None:
    def row(state: str, scrapes: list[tuple[float, str]]) -> None:
        times = [1000 * seconds for seconds, _ in scrapes]
        series = max(sum(not line.startswith("#") for line in page.splitlines()) for _, page in scrapes)
        print(f"| {state} | {series:,} | {len(times)} | {statistics.median(times):.0f} | {max(times):.0f} |")

    def outcomes(rounds: int) -> str:
        return f'blendcast_events_total{{type="outcome"}} {float(rounds * LIVE_STREAMS)}'

    print("| worker with 100,000 streams | series | scrapes | median (ms) | slowest (ms) |")
    print(f"| --- |{' ---: |' * 4}")
    with Broker() as broker, WorkerProcess(broker.bootstrap) as worker:
        worker.wait_until_ready()
        asyncio.run(send(broker.bootstrap, range(2)))
        list(scrape_until(worker, outcomes(2), "blendcast_scores_age_seconds 0.0"))
        row("idle", [next(scrape_until(worker)) for _ in range(20)])
        asyncio.run(send(broker.bootstrap, range(2, 2 + BACKLOG_ROUNDS)))
        row("working off a backlog", list(scrape_until(worker, outcomes(2 + BACKLOG_ROUNDS))))


def main() -> None:
    wanted = sys.argv[1:] or ["live", *SIZES]
    if "live" in wanted:
        measure_live()
        print()
    gc.set_threshold(100_000, 50, 1000)  # as in a worker
    if sizes := [size for size in wanted if size != "live"]:
        print(f"| {' | '.join(COLUMNS)} |\n|{' ---: |' * len(COLUMNS)}")
    for size in sizes:
        streams, experts = map(int, size.split("x"))
        print(f"| {' | '.join(measure(streams, experts))} |", flush=True)


if __name__ == "__main__":
    main()
