"""A worker's running and peak resident memory during a snapshot, a restore and `retire` (Linux).

    python -m benchmarks.memory

Running memory is the resident size of an idle worker that holds the state: for a restore, of the one that
wrote it. The exit status is 1 if a peak exceeds `MAX_PEAK_RATIO` times that.
"""

import asyncio
import re
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from blendcast.engine import Prediction, Retire, Value
from blendcast.kafka.event_producer import open_event_producer
from blendcast.kafka.service import open_service
from blendcast.kafka.state_topic import read_last_checkpoint
from blendcast.local.broker import Broker
from blendcast.local.worker import WorkerProcess
from blendcast.settings import Kafka
from blendcast.util.waiting import wait_until

MAX_PEAK_RATIO = 1.2
_TIMEOUT_SECONDS = 600
_EVENTS_PER_SEND = 1000


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """Streams whose rounds get no outcome. With a `level_count` of 0, predictions are numbers."""

    name: str
    stream_count: int
    pending_count: int
    expert_count: int
    level_count: int

    def generate_events(self) -> Iterator[Prediction]:
        """Yield every prediction. The values are random, so that the state does not compress."""
        rng = np.random.default_rng(0)
        levels = [round((index + 1) / (self.level_count + 1), 2) for index in range(self.level_count)]
        for number in range(self.pending_count):
            shape = (self.stream_count, self.expert_count, max(1, self.level_count))
            for stream_index, rows in enumerate(np.sort(rng.normal(size=shape)).round(3).tolist()):
                values: dict[str, Value] = {
                    f"e{index}": dict(zip(levels, row, strict=True)) if levels else row[0]
                    for index, row in enumerate(rows)
                }
                yield Prediction(stream=f"s{stream_index}", round=number, values=values, history=True)


SCENARIOS = (
    Scenario(name="quantiles", stream_count=1, pending_count=30_000, expert_count=30, level_count=23),
    Scenario(name="points", stream_count=13, pending_count=90_000, expert_count=10, level_count=0),
)


def read_memory_mb(worker: WorkerProcess, field_name: str = "VmRSS") -> int:
    """Return the resident memory of `worker`, or its peak for the `field_name` VmHWM."""
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return int(re.findall(rf"{field_name}:\s*(\d+)", status)[0]) // 1024


def reset_peak(worker: WorkerProcess) -> None:
    """Set the peak resident memory of `worker` to the present one."""
    Path(f"/proc/{worker.process.pid}/clear_refs").write_text("5")


@asynccontextmanager
async def run_worker(config: Kafka, settings: str = "") -> AsyncIterator[WorkerProcess]:
    """Yield a ready worker for `config`, whose settings file also holds the TOML `settings`."""
    fields = config.model_dump(exclude_unset=True)
    variables = {f"BLENDCAST_{name.upper()}": value for name, value in fields.items()}
    with TemporaryDirectory() as directory:
        path = Path(directory, "blendcast.toml")
        path.write_text(settings)
        with WorkerProcess(config.bootstrap, "--config", str(path), variables=variables) as worker:
            await wait_for_log(worker, "running")
            yield worker
            await asyncio.to_thread(worker.stop)


async def wait_for_log(worker: WorkerProcess, message: str, count: int = 1) -> None:
    """Wait until `worker` has logged `message` `count` times."""

    async def has_logged() -> bool:
        worker.check()
        return len(worker.logged(message)) >= count

    await wait_until(has_logged, _TIMEOUT_SECONDS)


async def process_events(config: Kafka, events: Iterator[Prediction | Retire]) -> None:
    """Send `events`, and wait until the snapshots reflect them."""
    async with open_event_producer(config) as producer:
        for chunk in batched(events, _EVENTS_PER_SEND, strict=False):
            await producer.send((event.stream, msgspec.json.encode(event)) for event in chunk)
    async with open_service(config) as service:
        end_offset = await service.get_input_reader(0).get_end_offset()

        async def is_saved() -> bool:
            checkpoint = await read_last_checkpoint(service.get_state_reader(0))
            await asyncio.sleep(0.5)
            return checkpoint is not None and checkpoint.replay_start_offset >= end_offset

        await wait_until(is_saved, _TIMEOUT_SECONDS)


async def measure_scenario(bootstrap: str, scenario: Scenario) -> bool:
    """Print a line for each operation in `scenario`. Return whether all peaks meet the target."""
    topics = {f"{kind}_topic": f"{scenario.name}.{kind}" for kind in ("input", "blends", "rejected", "state")}
    config = Kafka.model_validate({"bootstrap": bootstrap, "group": scenario.name, **topics})
    ratios = []

    def report(operation: str, worker: WorkerProcess, running_mb: int) -> None:
        peak_mb = read_memory_mb(worker, "VmHWM")
        ratios.append(peak_mb / running_mb)
        print(
            f"{scenario.name:10} {operation:22} running {running_mb:5} MB, peak {peak_mb:5} MB, "
            f"ratio {ratios[-1]:.2f}, afterwards {read_memory_mb(worker):5} MB",
            flush=True,
        )
        reset_peak(worker)

    async with run_worker(config) as worker:
        reset_peak(worker)  # it may have compiled
        await process_events(config, scenario.generate_events())
        running_mb = read_memory_mb(worker)
        report("input and snapshots", worker, running_mb)
    async with run_worker(config) as worker:
        report("restore", worker, running_mb)
        running_mb = read_memory_mb(worker)
        streams = range(scenario.stream_count)
        await process_events(config, (Retire(stream=f"s{index}", expert="e0") for index in streams))
        report("retire", worker, running_mb)
    # The state fits this limit, but pauses the worker.
    limit_mb = int(running_mb * 1.05)
    settings = f"[defaults]\nmax_stream_mb = 1\n[worker]\nmemory_limit_mb = {limit_mb}"
    async with run_worker(config, settings) as worker:
        await wait_for_log(worker, "reading goes on")
        await wait_for_log(worker, "running", count=2)
        report("lower max_stream_mb", worker, running_mb)
    return max(ratios) <= MAX_PEAK_RATIO


if __name__ == "__main__":
    with Broker() as broker:
        results = [asyncio.run(measure_scenario(broker.bootstrap, scenario)) for scenario in SCENARIOS]
    sys.exit(not all(results))
