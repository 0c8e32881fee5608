"""The live service on a private Apache Kafka, beside its peers. Prints the tables of docs/performance.md."""

import argparse
import asyncio
import math
import platform
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks import chart, latency, restoring, sending, throughput
from benchmarks.contenders import (
    OURS,
    OURS_BY_DEFAULT,
    OURS_WITH_AUTO,
    OURS_WITH_INTERVALS,
    kafka_streams,
    plain_loop,
    quix_streams,
)
from benchmarks.rig import new_broker
from benchmarks.tables import print_table
from benchmarks.throughput import Throughput
from benchmarks.workloads import QUANTILES, SINGLE, VARIANTS, WIDE, WORKLOADS
from blendcast.local.broker import Broker

PROJECTED_RATE = 10_000_000
PROJECTED_LOAD = 0.7  # of a worker's core, which leaves room to catch up
LATENCY_SECONDS = 8  # of a turn
TURNS = 3


@dataclass
class Bench:
    broker: Broker
    scale: float
    chart_file: Path | None
    targets: list[list[str]] = field(default_factory=list)

    def throughput(self, *entries: throughput.Entry, turns: int = TURNS) -> list[Throughput]:
        scaled = [(who, workload.scaled(self.scale * who.share), n) for who, workload, n in entries]
        return asyncio.run(throughput.measure(self.broker, scaled, turns))

    def at_least(self, what: str, found: float, target: float) -> None:
        self.targets.append(
            [what, f"at least {target:g}", f"{found:,.2f}", "yes" if found >= target else "no"]
        )

    def at_most(self, what: str, found: float, target: float) -> None:
        self.targets.append(
            [what, f"at most {target:g}", f"{found:,.2f}", "yes" if found <= target else "no"]
        )


def peers(bench: Bench) -> None:
    everything = []
    for workload in (SINGLE, WIDE):
        contenders = (
            OURS,
            OURS_WITH_AUTO,
            OURS_WITH_INTERVALS,
            OURS_BY_DEFAULT,
            kafka_streams(),
            quix_streams(),
            plain_loop(),
        )
        everything += (results := bench.throughput(*((who, workload, 1) for who in contenders)))
        header = [workload.name, "records a CPU second", "a wall second", "peak MB", "bytes written a record"]
        rows = [
            [
                result.contender.name,
                _thousands(result.per_cpu_second),
                _thousands(result.per_wall_second),
                f"{result.peak_bytes / 1e6:,.0f}",
                f"{result.bytes_written / result.records:.0f}",
            ]
            for result in results
        ]
        print_table(header, rows)
        ewa, auto, intervals, _, *peer_rates = (result.per_cpu_second for result in results)
        bench.at_least(f"{workload.name}: EWA, times the fastest peer", ewa / max(peer_rates), 2)
        bench.at_least(f"{workload.name}: auto, times the fastest peer", auto / max(peer_rates), 1.7)
        bench.at_most(f"{workload.name}: cost of intervals, times auto", auto / intervals, 1.15)
    if bench.chart_file:
        bench.chart_file.write_text(chart.draw(everything))


def workloads(bench: Bench) -> None:
    results = bench.throughput(*((OURS, workload, 1) for workload in WORKLOADS.values()), turns=2)
    ratios = [result.cpu_a_value / results[0].cpu_a_value for result in results]
    rows = [
        [
            result.workload.name,
            f"{result.per_cpu_second:,.0f}",
            f"{result.cpu_a_value * 1e9:,.0f}",
            f"{ratio:.2f}",
            f"{result.peak_bytes / 1e6:,.0f}",
        ]
        for result, ratio in zip(results, ratios, strict=True)
    ]
    print_table(["workload", "records a CPU second", "ns a predicted value", "times single", "peak MB"], rows)
    bench.at_most("cost of a value on the worst workload, times single", max(ratios), 2)


def variants(bench: Bench) -> None:
    entries = [(OURS, workload.scaled(0.5), 1) for workload in (WIDE, QUANTILES, *VARIANTS)]
    results = {result.workload.name: result for result in bench.throughput(*entries, turns=2)}
    rows = []
    for name, result in results.items():
        ratio = result.cpu_a_value / results[result.workload.counterpart or name].cpu_a_value
        rows.append([name, f"{result.cpu_a_value * 1e9:,.0f}", f"{ratio:.2f}"])
        if result.workload.counterpart:
            bench.at_most(f"{name}: cost of a value, times {result.workload.counterpart}", ratio, 1.3)
    print_table(["variant", "ns a value", "times its counterpart"], rows)


def growth(bench: Bench) -> None:
    small = replace(SINGLE, rounds=SINGLE.rounds // 10)
    cases = {"base": small, "ten times the rounds": SINGLE}
    cases["ten times the streams"] = replace(small, streams=10 * small.streams)
    results = dict(zip(cases, bench.throughput(*((OURS, case, 1) for case in cases.values())), strict=True))
    rows = [
        [name, f"{result.workload.streams:,}", result.workload.rounds, f"{result.cpu_seconds / TURNS:.2f}"]
        for name, result in results.items()
    ]
    print_table(["growth", "streams", "rounds", "CPU seconds a turn"], rows)
    base = results.pop("base")
    for name, result in results.items():
        bench.at_most(f"{name}, times the CPU", 10 * result.cpu_a_value / base.cpu_a_value, 12)


def scaling(bench: Bench) -> None:
    one, two = bench.throughput((OURS, SINGLE, 1), (OURS, SINGLE, 2))
    rows = [
        [n, f"{1e9 / r.per_cpu_second:,.0f}", _thousands(r.per_wall_second)] for n, r in ((1, one), (2, two))
    ]
    print_table(["workers", "CPU ns a record", "records a wall second"], rows)
    bench.at_most("two workers: CPU a record, times one", one.per_cpu_second / two.per_cpu_second, 1.15)

    rows = []
    for result in bench.throughput((OURS_BY_DEFAULT, SINGLE, 1), (OURS_BY_DEFAULT, WIDE, 1), turns=1):
        workers = math.ceil(PROJECTED_RATE / (PROJECTED_LOAD * result.per_cpu_second))
        traffic = (
            PROJECTED_RATE * size / result.records for size in (result.bytes_read, result.bytes_written)
        )
        rows.append([result.workload.name, workers, 4 * workers, *(f"{size / 1e6:,.0f}" for size in traffic)])
    print_table(["projection", "workers", "partitions", "MB/s of events", "MB/s of blends and state"], rows)


def delays(bench: Bench) -> None:
    contenders = OURS_BY_DEFAULT, kafka_streams(commit_ms=10), quix_streams(commit_ms=10)
    seconds = LATENCY_SECONDS * bench.scale
    asyncio.run(latency.warm_up_broker(bench.broker, contenders[0]))
    results = asyncio.run(latency.measure(bench.broker, contenders, seconds, TURNS))
    rows = [
        [
            result.contender.name,
            f"{result.rate:,}",
            *(f"{1000 * result.percentile(rank):,.1f}" if result.rate else "" for rank in (50, 99)),
            f"{result.cores:.1%}",
        ]
        for result in sorted(results, key=lambda result: result.rate)
    ]
    print_table(["latency", "records a second", "p50 ms", "p99 ms", "share of a core"], rows)
    ours, *others = (result.percentile(99) for result in results if result.rate == 5000)
    bench.at_most("p99 at 5,000 a second, times the best peer's", ours / min(others), 0.5)
    ours, streams, _ = (result.percentile(99) for result in results if result.rate == 50_000)
    bench.at_most("p99 at 50,000 a second, times that of Kafka Streams", ours / streams, 1)
    bench.at_most("idle, per cent of a core", 100 * next(r.cores for r in results if not r.rate), 1)


def restore(bench: Bench) -> None:
    many, million = (
        asyncio.run(restoring.measure(bench.broker, max(10_000, int(streams * bench.scale)), live_rounds))
        for streams, live_rounds in ((100_000, 8), (1_000_000, 1))
    )
    rows = [
        [
            f"{result.streams:,}",
            f"{result.after_stop:.1f}",
            f"{result.after_kill:.1f}",
            f"{result.bytes_a_stream:,.0f}",
            f"{result.peak_bytes / 1e6:,.0f}",
        ]
        for result in (many, million)
    ]
    print_table(["streams", "seconds to restore", "after kill -9", "bytes a stream", "peak MB"], rows)
    bench.at_most(f"seconds to restore {many.streams:,} streams", many.after_stop, 5)
    bench.at_most(f"seconds to restore {million.streams:,} streams", million.after_stop, 60)
    bench.at_most("KiB a stream", many.bytes_a_stream / 2**10, 4)
    bench.at_most(f"peak GiB with {million.streams:,} streams", million.peak_bytes / 2**30, 4)


def send(bench: Bench) -> None:
    results = [
        asyncio.run(sending.measure(bench.broker, kind, workload))
        for kind in ("recording", "table")
        for workload in (sending.SMALL, sending.LARGE.scaled(bench.scale))
    ]
    rows = [[r.kind, f"{r.records:,}", f"{r.cpu_seconds:.2f}", f"{r.wall_seconds:.2f}"] for r in results]
    print_table(["send", "records", "CPU seconds", "wall seconds"], rows)


def _thousands(number: float) -> str:
    return f"{round(number, -3):,.0f}"


PARTS: dict[str, Callable[[Bench], None]] = {
    "peers": peers,
    "latency": delays,
    "workloads": workloads,
    "variants": variants,
    "growth": growth,
    "scaling": scaling,
    "restore": restore,
    "send": send,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--scale", type=float, default=1.0, help="below 1 for a quicker, rougher run")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="where `peers` draws its chart")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}")
    print(f"Python {platform.python_version()}, {platform.machine()}\n")
    with new_broker() as broker:
        bench = Bench(broker, options.scale, options.chart)
        for part in options.parts or PARTS:
            PARTS[part](bench)
    if bench.targets:
        print_table(["target", "expected", "measured", "met"], bench.targets)


if __name__ == "__main__":
    main()
