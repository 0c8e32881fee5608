"""`blendcast send` as a user runs it, start-up included."""

import resource
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.contenders import OURS
from benchmarks.rig import open_rig
from benchmarks.workloads import WIDE, Workload
from blendcast.local.broker import Broker

SMALL, LARGE = replace(WIDE, streams=10, rounds=10), replace(WIDE, rounds=50)


@dataclass(frozen=True)
class Sending:
    kind: str
    records: int
    cpu_seconds: float
    wall_seconds: float


async def measure(broker: Broker, kind: str, workload: Workload) -> Sending:
    async with open_rig(broker, OURS, workload) as rig:
        file = (_write_table if kind == "table" else _write_recording)(workload, rig.folder)
        command = [sys.executable, "-m", "blendcast", "send", str(file), "--bootstrap", broker.bootstrap]
        (config := rig.folder / "send.toml").write_text(f'kafka.input_topic = "{rig.kafka.input_topic}"')
        cpu, began = _children_cpu(), time.monotonic()
        subprocess.run([*command, "--config", str(config)], check=True, capture_output=True)
        spent, took = _children_cpu() - cpu, time.monotonic() - began
        records = sum([await log.get_end_offset() for log in rig.logs(rig.kafka.input_topic)])
        if records != workload.records(workload.measured):
            raise SystemExit(f"sending the {kind} gave {records:,} records")
        return Sending(kind, records, spent, took)


def _write_recording(workload: Workload, folder: Path) -> Path:
    with (path := folder / "events.jsonl").open("wb") as file:
        for sweep in workload.sweeps(workload.measured):
            file.write(b"\n".join([*sweep["value"].to_list(), b""]))
    return path


def _write_table(workload: Workload, folder: Path) -> Path:
    predictions, outcomes = workload.numbers(workload.measured)
    rounds, streams = np.divmod(np.arange(len(outcomes)), workload.streams)
    columns = {"stream": workload.names[streams], "round": rounds, "outcome": outcomes}
    pl.DataFrame(columns | dict(zip(workload.roster, predictions, strict=True))).write_csv(
        folder / "table.csv"
    )
    return folder / "table.csv"


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
