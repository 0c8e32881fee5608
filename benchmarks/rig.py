"""One contender at work on topics of its own: feeding it, waiting for it, and reading its costs (Linux)."""

import asyncio
import itertools
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl
from aiokafka import AIOKafkaProducer

from benchmarks.contenders import Contender
from benchmarks.workloads import BATCH_BYTES, Workload
from blendcast.kafka import topics
from blendcast.kafka.client.admin import open_admin
from blendcast.kafka.client.producer import open_producer
from blendcast.kafka.client.reader import PartitionReader, open_readers
from blendcast.kafka.client.writer import RecordBatchWriter
from blendcast.kafka.state_topic import read_last_checkpoint
from blendcast.local.broker import Broker
from blendcast.settings import Kafka

PATIENCE_SECONDS = 600
_RECORDS_AT_ONCE = 100_000  # packing more could hold the loop past the producer's time-out
_numbers = itertools.count()


def new_broker() -> Broker:
    """With the JVM options of Kafka's own start script: its collector's pauses set the tail of latency."""
    collector = ["-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"]
    # Compaction would take bytes out of the count, and the broker's time away from whoever runs then.
    properties = {"log.cleaner.backoff.ms": 3_600_000, "log.segment.delete.delay.ms": 0}
    return Broker(properties, jvm_options=["-Xms1g", "-Xmx1g", *collector])


class Published(msgspec.Struct, gc=False):
    stream: str
    round: int
    value: float
    weights: dict[str, float]


@dataclass
class Rig:
    broker: Broker
    kafka: Kafka
    contender: Contender
    workload: Workload
    folder: Path
    producer: AIOKafkaProducer
    open_log: Callable[[str, int], PartitionReader]
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)
    blends_seen: int = 0
    _read_to: dict[int, int] = field(default_factory=dict)

    def launch(self) -> None:
        command = self.contender.command(self.kafka, self.workload, self.folder)
        with (self.folder / "log").open("ab") as log:
            self.processes.append(subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log))

    def stop(self) -> None:
        for process in self.processes:
            process.terminate()
            process.wait()
        self.processes.clear()

    def kill(self) -> None:
        while self.processes:
            process = self.processes.pop()
            process.kill()
            process.wait()

    def logs(self, topic: str) -> list[PartitionReader]:
        return [self.open_log(topic, partition) for partition in range(self.workload.partitions)]

    async def stage(self, sweeps: Iterable[pl.DataFrame], topic: str | None = None) -> None:
        """Writes records in an open transaction, so that `release` can show them all at one instant."""
        await self.producer.begin_transaction()
        for sweep in sweeps:
            for records in sweep.iter_slices(_RECORDS_AT_ONCE):
                await _send(self.producer, topic or self.kafka.input_topic, records)

    async def release(self) -> None:
        await self.producer.commit_transaction()

    async def feed(self, rounds: range) -> None:
        await self.stage(self.workload.sweeps(rounds))
        await self.release()
        await self.await_blends(self.workload.blends(rounds))

    async def await_blends(self, more: int) -> None:
        """Until a read_committed reader can see that many more."""
        wanted, logs = self.blends_seen + more, self.logs(self.kafka.blends_topic)

        async def have_come() -> bool:
            for log in logs:
                lag = 1
                while lag:
                    batches, self._read_to[log.partition], lag = await log.fetch(
                        self._read_to.get(log.partition, 0)
                    )
                    self.blends_seen += sum(batch.end_offset - batch.start_offset for batch in batches)
            return self.blends_seen >= wanted

        await self.until(have_come, f"{wanted:,} blends")

    async def await_state(self) -> None:
        """Blendcast writes state behind. Waiting for the last of it puts that work on its bill."""

        async def is_written(events: PartitionReader, state: PartitionReader) -> bool:
            position = await read_last_checkpoint(state)
            return position is not None and position.replay_start_offset >= await events.get_end_offset() - 1

        for logs in zip(self.logs(self.kafka.input_topic), self.logs(self.kafka.state_topic), strict=True):
            if self.contender.is_ours:
                await self.until(lambda logs=logs: is_written(*logs), "all state")  # type: ignore[misc]

    async def check_blends(self, rounds: range) -> None:
        """Each round has exactly one blend, that of textbook EWA, with every expert's weight."""
        expected = self.workload.expected_blends(rounds)
        seats = {name: seat for seat, name in enumerate(self.workload.names)}
        found, times = np.zeros_like(expected), np.zeros(expected.shape, int)
        decode, roster = msgspec.json.Decoder(Published).decode, self.workload.roster
        for log in self.logs(self.kafka.blends_topic):
            async for batch in log.read(0, await log.get_end_offset()):
                blends = list(map(decode, batch.get_values()))
                if any(list(blend.weights) != roster for blend in blends):
                    raise SystemExit(f"{self.contender.name} left out weights")
                places = [b.round - rounds.start for b in blends], [seats[b.stream] for b in blends]
                found[places] = [blend.value for blend in blends]
                np.add.at(times, places, 1)
        # Another rule must still come closer to EWA than a typical expert does.
        errors = np.abs(found - expected)
        if (times != 1).any() or (errors.max() > 1e-9 if self.contender.is_ewa else errors.mean() > 0.3):
            raise SystemExit(f"{self.contender.name} published wrong, missing or doubled blends")

    def cpu_seconds(self) -> list[float]:
        """For each process: user and system time, of all its threads."""
        fields = [self._proc(process, "stat").rpartition(")")[2].split() for process in self.processes]
        return [(int(own[11]) + int(own[12])) / os.sysconf("SC_CLK_TCK") for own in fields]

    def memory(self, kind: str = "VmHWM") -> int:
        """Resident bytes: the peak, or with "VmRSS" the present."""
        statuses = "".join(self._proc(process, "status") for process in self.processes)
        return 1024 * sum(map(int, re.findall(rf"{kind}:\s*(\d+)", statuses)))

    def bytes_read(self) -> int:
        return self._bytes_in(self.kafka.input_topic)

    def bytes_written(self) -> int:
        """To the contender's own topics: blends, and state or changelog."""
        return self._bytes_in(f"{self.kafka.group}*") - self.bytes_read()

    def logged(self, message: str) -> list[dict[str, Any]]:
        """Blendcast's log entries with this message."""
        lines = (self.folder / "log").read_text().split("\n")[:-1]
        entries = (json.loads(line) for line in lines if line.startswith("{"))
        return [entry for entry in entries if entry["message"] == message]

    def _bytes_in(self, topics: str) -> int:
        return sum(s.stat().st_size for s in (self.broker.folder / "data").glob(f"*{topics}-*/*.log"))

    @staticmethod
    def _proc(process: subprocess.Popen[bytes], file: str) -> str:
        return Path(f"/proc/{process.pid}/{file}").read_text()

    async def until(self, is_done: Callable[[], Awaitable[bool]], what: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not await is_done():
            if time.monotonic() > deadline or any(process.poll() is not None for process in self.processes):
                log = (self.folder / "log").read_text()[-3000:]
                raise SystemExit(f"{self.contender.name} did not write {what}. Its log ends:\n{log}")
            await asyncio.sleep(0.05)


async def _send(producer: AIOKafkaProducer, topic: str, records: pl.DataFrame) -> None:
    """In compressed batches, as `blendcast send` does."""

    async def to_partition(partition: int, own: pl.DataFrame) -> None:
        packer = RecordBatchWriter(BATCH_BYTES, compression="zstd", transactional=True)
        packer.append_records(zip(own["key"].to_list(), own["value"].to_list(), strict=True))
        await asyncio.gather(
            *[await producer.send_batch(batch, topic, partition=partition) for batch in packer.get_batches()]
        )

    parts = records.partition_by("partition", as_dict=True)
    await asyncio.gather(*(to_partition(partition, own) for (partition,), own in parts.items()))


@asynccontextmanager
async def open_rig(broker: Broker, contender: Contender, workload: Workload) -> AsyncIterator[Rig]:
    """Nothing is launched yet. Afterwards the processes are killed and the topics deleted."""
    name = f"run{next(_numbers):03}"
    names: dict[str, Any] = {
        f"{kind}_topic": f"{name}.{kind}" for kind in ("input", "blends", "rejected", "state")
    }
    kafka = Kafka(bootstrap=broker.bootstrap, group=name, partitions=workload.partitions, **names)
    await topics.prepare_topics(kafka)
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="blendcast-benchmark-")))
        sender = open_producer(kafka, transactional_id=name, transaction_timeout_ms=900_000)
        producer = (await stack.enter_async_context(sender)).aiokafka_producer
        (folder / "log").touch()
        open_log = await stack.enter_async_context(open_readers(kafka))
        rig = Rig(broker, kafka, contender, workload, folder, producer, open_log)
        stack.callback(rig.kill)
        yield rig
    async with open_admin(kafka) as admin:
        await admin.aiokafka_admin.delete_topics(
            [topic for topic in await admin.aiokafka_admin.list_topics() if name in topic]
        )
