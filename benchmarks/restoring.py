"""How long seasoned streams take to restore, and how much memory they need, under the default rule.

Seasoning a million streams live would take many minutes. So a thousand are seasoned in an engine, and
their snapshots are stored under all the names. The worker restores those, and then runs live rounds.
"""

import time
from dataclasses import dataclass, replace
from itertools import cycle, islice

import polars as pl

from benchmarks.contenders import OURS_BY_DEFAULT
from benchmarks.rig import Rig, open_rig
from benchmarks.workloads import FIRST_ROUND, WIDE, Workload
from blendcast.engine import Engine, Policy, format_state_key
from blendcast.local.broker import Broker

_SEASONED = 1000
_STORED_AT_ONCE = 50_000


@dataclass(frozen=True)
class Restoring:
    streams: int
    after_stop: float  # seconds
    after_kill: float
    bytes_a_stream: float
    peak_bytes: int


async def measure(broker: Broker, streams: int, live_rounds: int) -> Restoring:
    workload = replace(WIDE, streams=streams)
    async with open_rig(broker, OURS_BY_DEFAULT, workload) as rig:
        await _launch(rig)
        empty = rig.memory("VmRSS")
        rig.stop()
        await _store_seasoned_streams(rig)
        after_stop = await _launch(rig)

        # Two rounds are pending, and the last predictions make it three.
        last = FIRST_ROUND + live_rounds
        await rig.feed(range(FIRST_ROUND, last))
        await rig.stage(sweep.head(streams) for sweep in workload.sweeps(range(last, last + 1)))
        await rig.release()
        await rig.await_blends(streams)
        held, peak = rig.memory("VmRSS"), rig.memory()
        rig.kill()
        after_kill = await _launch(rig)
        return Restoring(streams, after_stop, after_kill, (held - empty) / streams, max(peak, rig.memory()))


async def _launch(rig: Rig) -> float:
    """The seconds from being given the partitions until all of them run."""
    before, count = len(rig.logged("running")), rig.workload.partitions

    async def are_running() -> bool:
        return len(rig.logged("running")) >= before + count

    rig.launch()
    await rig.until(are_running, "that it runs")
    return float(max(entry["restore_seconds"] for entry in rig.logged("running")[before:]))


async def _store_seasoned_streams(rig: Rig) -> None:
    snapshots = cycle(_seasoned(replace(rig.workload, streams=_SEASONED)))
    lots = (
        routes.with_columns(
            key=pl.lit(format_state_key("")) + pl.col("key"),
            value=pl.Series(list(islice(snapshots, len(routes)))),
        )
        for routes in rig.workload.routes.iter_slices(_STORED_AT_ONCE)
    )
    await rig.stage(lots, rig.kafka.state_topic)
    await rig.release()


def _seasoned(workload: Workload) -> list[bytes | None]:
    policy = Policy.model_validate(workload.settings)
    engine = Engine([policy])
    for sweep in workload.sweeps(range(FIRST_ROUND - policy.remember - 10, FIRST_ROUND)):
        engine.process_records(sweep["value"].to_list(), int(time.time() * 1000))
        engine.take_output()
    return [value for _, value in engine.export_streams(engine.list_stream_names())]
