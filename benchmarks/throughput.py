"""How fast a contender works through a backlog, once it is warm."""

import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from benchmarks.contenders import Contender
from benchmarks.rig import Rig, open_rig
from benchmarks.workloads import FIRST_ROUND, Workload
from blendcast.local.broker import Broker


@dataclass
class Throughput:
    contender: Contender
    workload: Workload  # of one turn
    turns: int = 0
    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0
    peak_bytes: int = 0
    bytes_read: int = 0
    bytes_written: int = 0

    @property
    def rounds(self) -> range:
        return range(FIRST_ROUND, FIRST_ROUND + self.turns * self.workload.rounds)

    @property
    def records(self) -> int:
        return self.workload.records(self.rounds)

    @property
    def per_cpu_second(self) -> float:
        return self.records / self.cpu_seconds

    @property
    def per_wall_second(self) -> float:
        return self.records / self.wall_seconds

    @property
    def cpu_a_value(self) -> float:
        return self.cpu_seconds / self.workload.values(self.rounds)


Entry = tuple[Contender, Workload, int]  # the last is the number of workers


async def measure(broker: Broker, entries: Sequence[Entry], turns: int) -> list[Throughput]:
    """The entries take turns, so that a slow spell of the machine is not one entry's alone."""
    results = [Throughput(contender, workload) for contender, workload, _ in entries]
    async with AsyncExitStack() as stack:
        rigs = []
        for contender, workload, workers in entries:
            rigs.append(rig := await stack.enter_async_context(open_rig(broker, contender, workload)))
            await _warm_up(rig, workers)
        for _ in range(turns):
            for rig, result in zip(rigs, results, strict=True):
                await _take_turn(rig, result)
        for rig, result in zip(rigs, results, strict=True):
            result.peak_bytes = rig.memory()
            rig.kill()
            if rig.workload.is_checked:
                await rig.check_blends(range(_warming_rounds(rig).start, result.rounds.stop))
    return results


def _warming_rounds(rig: Rig) -> range:
    return range(FIRST_ROUND - rig.workload.rounds_for(rig.contender.warm_up), FIRST_ROUND)


async def _warm_up(rig: Rig, workers: int) -> None:
    for _ in range(workers):
        rig.launch()
    await rig.feed(_warming_rounds(rig))
    await rig.await_state()
    if workers > 1:
        await _until_shared(rig)


async def _take_turn(rig: Rig, result: Throughput) -> None:
    """The wall clock stops at the last blend, and the CPU clock once all state is written too."""
    rounds, read = range(result.rounds.stop, result.rounds.stop + rig.workload.rounds), rig.bytes_read()
    await rig.stage(rig.workload.sweeps(rounds))
    cpu, written, began = rig.cpu_seconds(), rig.bytes_written(), time.monotonic()
    await rig.release()
    await rig.await_blends(rig.workload.blends(rounds))
    result.wall_seconds += time.monotonic() - began
    await rig.await_state()
    spent = [after - before for before, after in zip(cpu, rig.cpu_seconds(), strict=True)]
    if min(spent) < max(spent) / 2:
        raise SystemExit("the workers did not share the partitions")
    result.turns += 1
    result.cpu_seconds += sum(spent)
    result.bytes_read += rig.bytes_read() - read
    result.bytes_written += rig.bytes_written() - written


async def _until_shared(rig: Rig) -> None:
    async def is_shared() -> bool:
        workers, assigned = len(rig.processes), rig.logged("assigned")
        shares = [len(entry["partitions"]) for entry in assigned]
        is_even = shares[-workers:] == [rig.workload.partitions // workers] * workers
        since = [
            entry
            for entry in rig.logged("running")
            if is_even and entry["time"] >= assigned[-workers]["time"]
        ]
        return len(since) >= rig.workload.partitions

    await rig.until(is_shared, "that the partitions are shared")
