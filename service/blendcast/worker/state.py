"""A partition's state in memory: its engine, its uncommitted output and its checkpoint."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence

from msgspec.structs import replace

from blendcast.engine import Policy, dump_policies
from blendcast.kafka.checkpoint import SettingsChange
from blendcast.kafka.client.protocol import TopicPartition
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.kafka.client.writer import EncodedBatch
from blendcast.kafka.restorer import RestoredState
from blendcast.kafka.topics import Topics
from blendcast.settings import Kafka
from blendcast.util.time_slice import TimeSlice, yield_to_event_loop
from blendcast.worker.collector import BatchGroup, RecordCollector, Transaction
from blendcast.worker.snapshots import SnapshotScheduler

type Send = Callable[[dict[TopicPartition, list[EncodedBatch]]], Awaitable[None]]


class PartitionState:
    """Continues `partition` from `restored`."""

    def __init__(self, restored: RestoredState, config: Kafka, topics: Topics, partition: int) -> None:
        self.engine = restored.engine
        self.checkpoint = restored.checkpoint  # of the last sealed transaction
        self.next_offset = restored.checkpoint.next_offset
        self.last_seal_time = time.monotonic()
        self.is_mid_operation = False  # then the engine reflects no single input offset
        self.collector = RecordCollector(self.engine, config, topics, partition)
        self.snapshots = SnapshotScheduler(self.engine, self.collector, restored.deleted_streams)

    @property
    def has_unsealed_input(self) -> bool:
        return self.is_mid_operation or self.next_offset > self.checkpoint.next_offset

    async def run_operation(self, steps: Iterator[None], send: Send) -> None:
        """Run `steps` to their end, and let the event loop run after each time slice.

        If they fill the collector, `send` adds its records to the open transaction, which bounds memory.
        """
        self.is_mid_operation = True
        time_slice = TimeSlice()
        for _ in steps:
            if self.collector.is_overfull:
                await send(self.collector.take_batches())
            await time_slice.yield_if_expired()
        self.is_mid_operation = False

    async def process_group(self, group: BatchGroup, send: Send) -> None:
        """Process `group` as `run_operation` does, and advance `next_offset` past it."""
        self.snapshots.mark_input(self.next_offset)
        await self.run_operation(self.collector.process_group(group), send)
        self.next_offset = group.batches[-1].end_offset

    def has_policies(self, policies: Sequence[Policy]) -> bool:
        """Return whether the engine runs under `policies`."""
        return dump_policies(self.engine.policies) == dump_policies(policies)

    async def change_policies(
        self, policies: Sequence[Policy], *, relearn: bool = False, after_gap: bool = False
    ) -> None:
        """Switch to `policies`, and record a SettingsChange with `relearn` and `after_gap`.

        Every stream is dirty afterwards, and `send_all` must write them all in one transaction.
        """
        change = SettingsChange(
            number=self.checkpoint.settings_number + 1,
            offset=self.next_offset,
            policies=dump_policies(policies),
            relearn=relearn,
            after_gap=after_gap,
        )
        self.snapshots.mark_input(self.next_offset)
        time_slice = TimeSlice()
        for _ in self.engine.reconfigure(policies, relearn=relearn):
            await time_slice.yield_if_expired()
        self.collector.collect_output()
        self.checkpoint = replace(self.checkpoint, settings_number=change.number)
        self.collector.add_state_records([change.to_record()])

    def seal(self) -> Transaction:
        """Return all collected records, followed by the checkpoint that corresponds to them."""
        marker = self.snapshots.get_oldest_marker()
        self.checkpoint = replace(
            self.checkpoint,
            next_offset=self.next_offset,
            clock_ms=self.engine.clock,
            replay_start_offset=marker.offset if marker else self.next_offset,
            replay_start_clock_ms=marker.clock_ms if marker else self.engine.clock,
        )
        tombstones = self.snapshots.take_tombstones(self.checkpoint.replay_start_offset)
        self.collector.add_state_records([*tombstones, self.checkpoint.to_record()])
        self.last_seal_time = time.monotonic()
        return self.collector.take_transaction()

    async def send_sealed(self, producer: TransactionalProducer) -> None:
        """Seal, and add the records to the open transaction of `producer`."""
        await producer.send(self.seal().buffer.get_batches())

    async def send_all(self, producer: TransactionalProducer) -> None:
        """Like `send_sealed`, with a snapshot of every dirty stream, however many there are."""
        while self.snapshots.has_dirty_streams:
            await self.run_operation(self.snapshots.write_oldest_snapshots(self.next_offset), producer.send)
            if self.collector.is_full:
                await self.send_sealed(producer)
            await yield_to_event_loop()
        await self.send_sealed(producer)
