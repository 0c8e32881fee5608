"""From the send of a round's last prediction until a read_committed reader has its blend."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np
import polars as pl

from benchmarks.contenders import Contender
from benchmarks.rig import Published, Rig, open_rig
from benchmarks.workloads import BATCH_BYTES, FIRST_ROUND, SINGLE
from blendcast.kafka.client.batches import RecordBatch
from blendcast.kafka.client.producer import open_producer
from blendcast.kafka.client.reader import PartitionReader, open_readers
from blendcast.kafka.client.writer import RecordBatchWriter
from blendcast.local.broker import Broker

WORKLOAD = replace(SINGLE, streams=1000)
RATES = (5000, 50_000, 100)  # records a second
SETTLING_SECONDS = 2  # in each turn, before the measured ones
SEND_EVERY = 0.005
_BROKER_WARM_UP_SECONDS = 60


@dataclass
class Latency:
    contender: Contender
    rate: int
    delays: list[float] = field(default_factory=list)
    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0

    def percentile(self, rank: float) -> float:
        return float(np.percentile(self.delays, rank))

    @property
    def cores(self) -> float:
        return self.cpu_seconds / self.wall_seconds


async def warm_up_broker(broker: Broker, contender: Contender) -> None:
    """Its JVM needs thousands of small transactions to compile their code, on the contenders' cores."""
    rounds = range(FIRST_ROUND, FIRST_ROUND + WORKLOAD.rounds_for(RATES[0] * _BROKER_WARM_UP_SECONDS))
    async with open_rig(broker, contender, WORKLOAD) as rig:
        rig.launch()
        await _take_turn(rig, Latency(contender, RATES[0]), _stream_by_stream(rounds))


async def measure(
    broker: Broker, contenders: Sequence[Contender], seconds: float, turns: int
) -> list[Latency]:
    """At each rate, and last with no input. They take turns, and percentiles are over all of them."""
    found, first = [], FIRST_ROUND
    async with AsyncExitStack() as stack:
        rigs = [await stack.enter_async_context(open_rig(broker, who, WORKLOAD)) for who in contenders]
        for rig in rigs:
            rig.launch()
            await rig.feed(range(first - WORKLOAD.rounds_for(rig.contender.warm_up // 3), first))
        for rate in RATES:
            found += (results := [Latency(who, rate) for who in contenders])
            count = int(rate * (SETTLING_SECONDS + seconds))
            count -= count % (WORKLOAD.experts + 1)  # no round is left incomplete
            for _ in range(turns):
                rounds = range(first, first := first + WORKLOAD.rounds_for(count) + 1)
                records = _stream_by_stream(rounds).head(count)
                for rig, result in zip(rigs, results, strict=True):
                    await _take_turn(rig, result, records)
                    await rig.await_state()
        return found + await asyncio.gather(*(_idle(rig, seconds * turns) for rig in rigs))


async def _idle(rig: Rig, seconds: float) -> Latency:
    await asyncio.sleep(SETTLING_SECONDS)
    cpu = sum(rig.cpu_seconds())
    await asyncio.sleep(seconds)
    return Latency(rig.contender, 0, [], sum(rig.cpu_seconds()) - cpu, seconds)


def _stream_by_stream(rounds: range) -> pl.DataFrame:
    """A stream's records of one round go together, so that blends are due at a steady rate."""
    records, a_round = pl.concat(WORKLOAD.sweeps(rounds)), WORKLOAD.records(range(1))
    row = pl.int_range(len(records))
    return records.with_columns(
        round=rounds.start + row // a_round,
        completes=row % a_round // WORKLOAD.streams == WORKLOAD.experts - 1,
    ).sort("round", "key", maintain_order=True)


async def _take_turn(rig: Rig, result: Latency, records: pl.DataFrame) -> None:
    rate, due = result.rate, records.with_row_index().filter("completes")
    async with _watching(rig) as arrivals:
        cpu, began = sum(rig.cpu_seconds()), time.monotonic()
        sent = await _send_paced(rig, rate, records)
        result.cpu_seconds += sum(rig.cpu_seconds()) - cpu
        result.wall_seconds += time.monotonic() - began

        async def have_come() -> bool:
            return sum(batch.end_offset - batch.start_offset for _, batch in arrivals) >= len(due)

        await rig.until(have_come, f"{len(due):,} blends")
    decode = msgspec.json.Decoder(Published).decode
    seen = {(b.stream, b.round): at for at, batch in arrivals for b in map(decode, batch.get_values())}
    measured = due.filter(pl.col("index") >= rate * SETTLING_SECONDS).select("index", "key", "round")
    result.delays += [seen[key.decode(), round_] - sent[index] for index, key, round_ in measured.iter_rows()]


async def _send_paced(rig: Rig, rate: int, records: pl.DataFrame) -> list[float]:
    """Returns when each record was handed to the producer. A slow contender does not slow the sending."""
    partitions, keys, values = (records[name].to_list() for name in ("partition", "key", "value"))
    sent: list[float] = []
    async with open_producer(rig.kafka, enable_idempotence=True) as wrapper:
        producer = wrapper.aiokafka_producer
        await producer.partitions_for(rig.kafka.input_topic)
        began, receipts = time.monotonic(), []
        while len(sent) < len(keys):
            await asyncio.sleep(SEND_EVERY)
            rows = range(len(sent), min(len(keys), int((time.monotonic() - began) * rate)))
            packers = {}
            for partition in set(partitions[rows.start : rows.stop]):
                packers[partition] = RecordBatchWriter(BATCH_BYTES, compression="zstd", transactional=False)
                packers[partition].append_records(
                    (keys[row], values[row]) for row in rows if partitions[row] == partition
                )
            sent += [time.monotonic()] * len(rows)
            for partition, packer in packers.items():
                for batch in packer.get_batches():
                    receipts.append(
                        await producer.send_batch(batch, rig.kafka.input_topic, partition=partition)
                    )
        await asyncio.gather(*receipts)
    return sent


@asynccontextmanager
async def _watching(rig: Rig) -> AsyncIterator[list[tuple[float, RecordBatch]]]:
    """Notes when each batch of blends arrives. Decoding waits until the clock no longer matters."""
    arrivals: list[tuple[float, RecordBatch]] = []

    async def watch(log: PartitionReader, offset: int) -> None:
        while True:
            batches, offset, _ = await log.fetch(offset, max_wait_seconds=1.0)
            arrivals.extend((time.monotonic(), batch) for batch in batches)

    async with AsyncExitStack() as stack:
        gc.disable()  # a collection here would count as the contender's delay
        stack.callback(gc.enable)
        for partition in range(WORKLOAD.partitions):
            log = (await stack.enter_async_context(open_readers(rig.kafka)))(
                rig.kafka.blends_topic, partition
            )
            stack.callback(asyncio.create_task(watch(log, await log.get_end_offset())).cancel)
        yield arrivals
