"""The engine alone, without a broker: records in, encoded blends out. The quickest guide for tuning."""

import argparse
import gc
import time
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.tables import print_table
from benchmarks.workloads import BATCH_BYTES, EWA, VARIANTS, WORKLOADS, Workload
from blendcast.engine import Engine, Policy, RecordLines, compile_engine

START = 1_800_000_000_000
BATCHES_PER_CALL = 3
ALL_WORKLOADS = WORKLOADS | {workload.name: workload for workload in VARIANTS}


def iterate_batches(workload: Workload) -> Iterator[tuple[int, RecordLines]]:
    """Yield a partition and the values of a few record batches, in the order in which a worker reads them."""
    for sweep in workload.sweeps(workload.measured):
        record_count = max(
            1, int(BATCHES_PER_CALL * BATCH_BYTES / sweep["value"].bin.size().to_numpy().mean())
        )
        for (partition,), records in sweep.partition_by("partition", as_dict=True).items():
            for batch in records.iter_slices(record_count):
                values = batch["value"].to_list()
                text = np.frombuffer(b"\n".join([*values, b""]), np.uint8)
                yield partition, RecordLines(text, np.cumsum([0, *(len(value) + 1 for value in values)]))


def measure_stages(workload: Workload, learning: dict[str, Any]) -> Counter[str]:
    """Return the CPU nanoseconds of each stage of `workload` under the settings `learning`."""
    policy = Policy.model_validate(learning | workload.settings)
    compile_engine([policy])
    engines = [Engine([policy]) for _ in range(workload.partitions)]
    nanoseconds: Counter[str] = Counter()
    blend_count = 0
    for batch_index, (partition, records) in enumerate(iterate_batches(workload)):
        start_time = time.thread_time_ns()
        if rejections := engines[partition].process_records(records, START + batch_index // 10):
            raise SystemExit(f"{workload.name}: {rejections[0]}")
        processed_time = time.thread_time_ns()
        blend_count += len(engines[partition].take_output(encode=True).blends)
        nanoseconds.update(process=processed_time - start_time, encode=time.thread_time_ns() - processed_time)
    start_time = time.thread_time_ns()
    for engine in engines:
        for name, _ in engine.list_dirty_streams(workload.streams):
            deque(engine.write_snapshot(name, 0), maxlen=0)
    nanoseconds["snapshot"] = time.thread_time_ns() - start_time
    for engine in engines:
        engine.preview_open_blends()
        blend_count += len(engine.take_output().blends)
    if blend_count != workload.blends(workload.measured):
        raise SystemExit(
            f"{workload.name}: {blend_count} blends, expected {workload.blends(workload.measured)}"
        )
    return nanoseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(ALL_WORKLOADS))
    parser.add_argument("--default-rule", action="store_true", help="instead of fixed-eta EWA")
    parser.add_argument("--scale", type=float, default=0.5, help="the share of each workload's rounds")
    options = parser.parse_args()
    gc.disable()  # the worker makes collections rare
    rows = []
    for name in options.workloads or ALL_WORKLOADS:
        workload = ALL_WORKLOADS[name].scaled(options.scale)
        spent = measure_stages(workload, {} if options.default_rule else EWA)
        stages = [
            f"{cost / workload.records(workload.measured):,.0f}" for cost in (*spent.values(), spent.total())
        ]
        rows.append([name, *stages, f"{spent.total() / workload.values(workload.measured):,.0f}"])
    print_table(["workload", "process", "encode", "snapshot", "ns a record", "ns a value"], rows)


if __name__ == "__main__":
    main()
