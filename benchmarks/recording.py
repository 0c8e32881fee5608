"""`blendcast record`, `replay --verify` and `inspect` as whole processes, beside the worker's own cost."""

import argparse
import asyncio
import os
import subprocess
import sys
from dataclasses import replace

from benchmarks.contenders import OURS_BY_DEFAULT
from benchmarks.rig import Rig, open_rig
from benchmarks.tables import print_table
from benchmarks.workloads import SINGLE, Workload
from blendcast.local.broker import Broker


def measure_command(rig: Rig, command: str) -> tuple[float, int]:
    """Return the CPU seconds and the peak megabytes of `blendcast` with the arguments in `command`."""
    environment = os.environ | {"BLENDCAST_CONFIG": str(rig.folder / "blendcast.toml")}
    arguments = [sys.executable, "-m", "blendcast", *command.split()]
    with subprocess.Popen(arguments, cwd=rig.folder, env=environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"blendcast {command} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024


async def measure_workload(broker: Broker, workload: Workload) -> list[list[str]]:
    event_count = workload.records(workload.measured)
    commands = {
        "record": "record --out day.jsonl",
        "record, gzipped": "record --out day.jsonl.gz",
        "record --events-only": "record --out events.jsonl --events-only",
        "replay --verify": "replay day.jsonl --verify",
        "replay --verify, gzipped": "replay day.jsonl.gz --verify",
        "inspect STREAM": f"inspect {workload.names[0]}",
    }
    async with open_rig(broker, OURS_BY_DEFAULT, workload) as rig:
        rig.launch()
        await rig.feed(workload.measured)
        await rig.await_state()
        costs = {"serve": (sum(rig.cpu_seconds()), rig.memory() // 2**20)}
        rig.kill()
        costs |= {name: measure_command(rig, command) for name, command in commands.items()}
    return [
        [name, f"{event_count:,}", f"{seconds:.2f}", f"{event_count / seconds:,.0f}", f"{megabytes:,}"]
        for name, (seconds, megabytes) in costs.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=25, help="for each of 10,000 streams")
    workloads = replace(SINGLE, streams=4, rounds=4), replace(SINGLE, rounds=parser.parse_args().rounds)
    with Broker() as broker:
        rows = [row for workload in workloads for row in asyncio.run(measure_workload(broker, workload))]
    print_table(["command", "events", "CPU seconds", "events per CPU second", "peak MB"], rows)


if __name__ == "__main__":
    main()
