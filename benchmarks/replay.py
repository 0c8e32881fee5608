"""`blendcast replay` as a whole process, file reading included, against river with its data in memory.

river is needed: `pip install '.[peers]'`, here or in another environment whose Python is given as --peer.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.tables import print_table
from benchmarks.workloads import EWA, SINGLE, WIDE, Workload

EXPERT_COUNT = 10
STREAM_COUNT = 10_000
TARGET_RATIOS = {"mlpol": 10, "auto": 8}
PANEL_HORIZON_COUNT = 8
PANEL_CUTOFF_COUNT = 26
PANEL_MODEL_COUNT = 5
LONG_WORKLOAD = Workload("100 streams", streams=100, experts=10, rounds=15_000, together=True)
COST_TITLES = ["seconds", "CPU seconds", "peak MB"]

# The experts only return numbers that exist already, so the time is that of the aggregation.
_RIVER_SCRIPT = """
import random, sys, time
from river import base, ensemble

class Column(base.Regressor):
    def __init__(self, name): self.name = name
    def predict_one(self, x): return x[self.name]
    def learn_one(self, x, y): pass

names = [f"model{expert}" for expert in range(int(sys.argv[1]))]
outcomes = [random.uniform(20, 80) for _ in range(100_000)]
rounds = [({name: y + random.gauss(0, 0.1) for name in names}, y) for y in outcomes]
model = ensemble.EWARegressor([Column(name) for name in names], learning_rate=0.5)
start = time.process_time()
for x, y in rounds:
    model.predict_one(x)
    model.learn_one(x, y)
print(len(rounds) / (time.process_time() - start))
"""

# A child's peak memory starts at its parent's, so a small intermediate process runs the command.
_MEASURE_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print([time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss])
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    max_rss: int

    def format_cells(self) -> list[str]:
        megabytes = self.max_rss / (2**20 if sys.platform == "darwin" else 2**10)
        return [f"{self.seconds:.2f}", f"{self.cpu_seconds:.2f}", f"{megabytes:,.0f}"]


def measure_command(*arguments: object, **environment: str) -> Cost:
    """Run `blendcast` with `arguments` and the additional `environment` variables."""
    command = [sys.executable, "-c", _MEASURE_SCRIPT, sys.executable, "-m", "blendcast", *map(str, arguments)]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(process.stderr)
    return Cost(*json.loads(process.stdout))


def measure_river(python: str, expert_count: int) -> float:
    """Return river's rounds per CPU second with `expert_count` experts: the best of three runs."""
    command = [python, "-c", _RIVER_SCRIPT, str(expert_count)]
    processes = [subprocess.run(command, capture_output=True, text=True) for _ in range(3)]
    if processes[0].returncode:
        raise SystemExit(f"{processes[0].stderr.splitlines()[-1]}\n{__doc__.splitlines()[-1]}")
    return max(float(process.stdout) for process in processes)


def make_predictions(outcomes: np.ndarray, expert_count: int) -> dict[str, np.ndarray]:
    """Return a column for each expert: `outcomes` with errors of increasing size."""
    rng = np.random.default_rng(1)
    return {
        f"model{index}": (outcomes + rng.normal(0, deviation, len(outcomes))).round(3)
        for index, deviation in enumerate(np.linspace(0.2, 1.0, expert_count))
    }


def make_table(round_count: int, stream_count: int) -> pl.DataFrame:
    """Return a table in time order, like a log, so that the rows of a stream are not adjacent."""
    rows = np.arange(round_count)
    outcomes = np.random.default_rng(0).uniform(20, 80, round_count)
    names = "load/" + pl.int_range(stream_count, eager=True).cast(pl.String)
    labels = {"stream": names.gather(rows % stream_count), "round": rows // stream_count}
    return pl.DataFrame(labels | {"outcome": outcomes.round(3)} | make_predictions(outcomes, EXPERT_COUNT))


def make_panel(series_count: int) -> pl.DataFrame:
    """Return weekly sales in the layout of Nixtla's cross-validation output, with overlapping windows."""
    shape = series_count, PANEL_CUTOFF_COUNT, PANEL_HORIZON_COUNT
    series, cutoffs, steps = (indices.ravel() for indices in np.indices(shape))
    weeks = cutoffs + steps + 1
    sales = np.random.default_rng(0).poisson(5, (series_count, weeks.max() + 1)).astype(float)
    dates = pl.Series(np.datetime64(date(2026, 1, 5)) + 7 * np.arange(weeks.max() + 1))
    names = "item" + pl.int_range(series_count, eager=True).cast(pl.String)
    columns = {"unique_id": names.gather(series), "ds": dates.gather(weeks), "cutoff": dates.gather(cutoffs)}
    outcomes = sales[series, weeks]
    return pl.DataFrame(columns | {"y": outcomes} | make_predictions(outcomes, PANEL_MODEL_COUNT))


def compile_kernels(directory: Path) -> None:
    """Fill numba's cache, so that no measured run compiles."""
    make_table(100, 1).write_csv(directory / "small.csv")
    measure_command("replay", directory / "small.csv", "--rule", ",".join(TARGET_RATIOS))


def run_tables(directory: Path, options: argparse.Namespace) -> None:
    """Replay large tables with each rule, and then again with --save-state."""
    river_rate = measure_river(options.peer, EXPERT_COUNT)
    compile_kernels(directory)
    rows = []
    for stream_count in (1, STREAM_COUNT):
        frame = make_table(options.rounds, stream_count)
        frame.write_parquet(directory / "table.parquet")
        frame.write_csv(directory / "table.csv")
        del frame
        for suffix in ("parquet", "csv"):
            for rule, target in TARGET_RATIOS.items():
                command = "replay", directory / f"table.{suffix}", "--rule", rule
                cost = measure_command(*command)
                saving_cost = measure_command(*command, "--save-state", directory / "state")
                ratio = options.rounds / cost.seconds / river_rate
                figures = f"{ratio:.1f}", target, f"{saving_cost.seconds / cost.seconds:.2f}"
                rows.append([suffix, f"{stream_count:,}", rule, *cost.format_cells(), *figures])
    print(f"{options.rounds:,} rounds of {EXPERT_COUNT} experts. river does {river_rate:,.0f} per second.\n")
    titles = ["times river", "target", "slowdown with --save-state"]
    print_table(["table", "streams", "rule", *COST_TITLES, *titles], rows)


def run_panel(directory: Path, options: argparse.Namespace) -> None:
    """Replay a retail panel with the default rule, at a tenth of its size and at full size."""
    river_rate = measure_river(options.peer, PANEL_MODEL_COUNT)
    compile_kernels(directory)
    rows = []
    for series_count in (options.series // 10, options.series):
        make_panel(series_count).write_parquet(directory / "panel.parquet")
        cost = measure_command("replay", directory / "panel.parquet")
        round_count = series_count * PANEL_CUTOFF_COUNT * PANEL_HORIZON_COUNT
        ratio = round_count / cost.seconds / river_rate
        rows.append([f"{series_count:,}", f"{round_count:,}", *cost.format_cells(), f"{ratio:.1f}"])
    print(f"{PANEL_MODEL_COUNT} experts. river does {river_rate:,.0f} rounds per second.\n")
    print_table(["panel: series", "rounds", *COST_TITLES, "times river"], rows)


def run_recordings(directory: Path, options: argparse.Namespace) -> None:
    """Replay the live benchmark's workloads, and then one workload at two lengths to compare memory."""
    path = directory / "events.jsonl"
    config = directory / "settings.toml"
    rows: list[list[str]] = []
    for workload in (SINGLE, WIDE, LONG_WORKLOAD.scaled(0.1), LONG_WORKLOAD):
        settings = (f"{key} = {json.dumps(value)}\n" for key, value in (EWA | workload.settings).items())
        config.write_text("[defaults]\n" + "".join(settings))
        with path.open("wb") as file:
            for sweep in workload.sweeps(workload.measured):
                file.write(b"\n".join([*sweep["value"], b""]))
        run_count = 1 if rows else 2  # the first run may compile
        cost = min(measure_command("replay", path, "--config", config) for _ in range(run_count))
        event_count = workload.records(workload.measured)
        rate = event_count / cost.cpu_seconds
        rows.append([workload.name, f"{event_count:,}", *cost.format_cells(), f"{rate:,.0f}"])
    print_table(["recording", "events", *COST_TITLES, "events per CPU second"], rows)


def run_start(directory: Path, options: argparse.Namespace) -> None:
    """Measure short runs, with an empty and with a filled compilation cache."""
    path = directory / "small.csv"
    environment = {"NUMBA_CACHE_DIR": str(directory / "cache")}
    make_table(100, 1).write_csv(path)
    costs = {
        "100 rows, compiling": measure_command("replay", path, **environment),
        "100 rows": min(measure_command("replay", path, **environment) for _ in range(3)),
        "--help": min(measure_command("--help") for _ in range(3)),
    }
    print_table(["command", *COST_TITLES], [[name, *cost.format_cells()] for name, cost in costs.items()])


def run_report(directory: Path, options: argparse.Namespace) -> None:
    """Measure the report on a million rounds."""
    path = directory / "table.parquet"
    page = directory / "report.html"
    compile_kernels(directory)
    rows = []
    for stream_count in (1, STREAM_COUNT):
        make_table(1_000_000, stream_count).write_parquet(path)
        plain_cost = measure_command("replay", path)
        cost = measure_command("replay", path, "--report", page)
        figures = f"{plain_cost.seconds:.2f}", f"{page.stat().st_size / 1e6:.1f}"
        rows.append([f"{stream_count:,}", *cost.format_cells(), *figures])
    print_table(["report of a million rounds: streams", *COST_TITLES, "seconds without it", "page MB"], rows)


PARTS = {
    "tables": run_tables,
    "panel": run_panel,
    "recordings": run_recordings,
    "start": run_start,
    "report": run_report,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=5_000_000, help="in the large tables")
    parser.add_argument("--series", type=int, default=30_000, help="in the panel")
    parser.add_argument("--peer", default=sys.executable, metavar="PYTHON", help="a Python that has river")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for part in options.parts or PARTS:
            PARTS[part](Path(directory), options)


if __name__ == "__main__":
    main()
