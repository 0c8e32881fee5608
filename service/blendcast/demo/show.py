"""Starts and stops the demo's broker, worker and traffic."""

import asyncio
import signal
import threading
import time
import tomllib
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live

from blendcast.demo import traffic, view
from blendcast.kafka.restorer import compile_worker_code
from blendcast.local.broker import Broker
from blendcast.local.worker import WorkerProcess
from blendcast.settings import Kafka, Settings

SETTINGS = Path(__file__).with_name("settings.toml")
_REDRAW_INTERVAL_SECONDS = 0.5
_PRINT_INTERVAL_SECONDS = 5.0  # when the output is not a terminal


def run_demo(seconds: float | None, metrics_port: int | None) -> None:
    """Run a private broker and a worker on `metrics_port`, with traffic for `seconds` or until Ctrl-C."""
    console = Console(highlight=False, markup=False)
    # As on Ctrl-C, or a closed terminal would leave the broker running.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    console.print("Starting Kafka and a worker. The first run also compiles.")
    with suppress(KeyboardInterrupt), ExitStack() as processes:
        # Fill numba's cache for the worker while Kafka is fetched and started.
        policies = Settings.model_validate(tomllib.loads(SETTINGS.read_text())).policies
        compiler = threading.Thread(target=compile_worker_code, args=[policies], daemon=True)
        compiler.start()
        broker = processes.enter_context(Broker())
        compiler.join()
        worker = processes.enter_context(
            WorkerProcess(broker.bootstrap, "--config", str(SETTINGS), metrics_port=metrics_port)
        )
        worker.wait_until_ready()
        console.print(
            f"\nKafka    {broker.bootstrap}  (blendcast.events in, blendcast.blends out)\n"
            f"Metrics  {worker.url}/metrics\n"
            f"Try      blendcast inspect load/paris --bootstrap {broker.bootstrap}\n"
            f"         blendcast send FILE --bootstrap {broker.bootstrap}\n"
            "Ctrl-C stops everything and removes its data.\n",
            soft_wrap=True,
        )
        feed = traffic.Feed(Kafka(bootstrap=broker.bootstrap))
        asyncio.run(_run_concurrently(seconds, feed.run(), _display_metrics(console, worker, feed)))


def run_traffic(kafka: Kafka, seconds: float | None) -> None:
    """Send the demo's traffic to the cluster `kafka`, for `seconds` or until Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        asyncio.run(_run_concurrently(seconds, traffic.Feed(kafka).run()))


async def _run_concurrently(timeout_seconds: float | None, *coroutines: Coroutine[Any, Any, None]) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*coroutines), timeout_seconds)


async def _display_metrics(console: Console, worker: WorkerProcess, feed: traffic.Feed) -> None:
    def scrape_metrics() -> str:
        worker.check()
        return worker.get("/metrics")

    next_print_time = time.monotonic() + _PRINT_INTERVAL_SECONDS
    with Live(console=console, auto_refresh=False) as live:
        while True:
            await asyncio.sleep(_REDRAW_INTERVAL_SECONDS)
            table = view.draw(await asyncio.to_thread(scrape_metrics), traffic.story(feed.step))
            live.update(table, refresh=True)
            if not console.is_terminal and time.monotonic() >= next_print_time:
                next_print_time += _PRINT_INTERVAL_SECONDS
                console.print(table, "")
