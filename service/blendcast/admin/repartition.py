"""`blendcast repartition`: moves each stream's state to the partition that its events will use from now on.

Unread input is processed during the move, in timestamp order across partitions, since producers switch
one by one. One transaction holds everything, so a failed run can be repeated.
"""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from operator import attrgetter

from msgspec.structs import replace

from blendcast.engine import LearningChangedError, Policy, Tick, decode_records, dump_policies
from blendcast.errors import BlendcastError, RetriableKafkaError
from blendcast.kafka.client.admin import AdminClient, open_admin
from blendcast.kafka.client.batches import RecordBatch
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.kafka.compatibility import (
    InputGapError,
    LayoutMismatchError,
    OwnerMismatchError,
    check_checkpoint,
)
from blendcast.kafka.partitioning import get_partition
from blendcast.kafka.restorer import RestoredState, StateRestorer, create_engine
from blendcast.kafka.service import Service, open_service
from blendcast.kafka.state_topic import read_last_checkpoint, read_state_index
from blendcast.kafka.takeover import take_over
from blendcast.kafka.topics import describe_unchecked
from blendcast.settings import Kafka
from blendcast.util.waiting import wait_until
from blendcast.worker.recovery import create_checkpoint
from blendcast.worker.state import PartitionState

type ProgressCallback = Callable[[str, float], None]


@dataclass(frozen=True)
class Layout:
    partition_count: int
    partitioner: str

    def __str__(self) -> str:
        return f"{self.partition_count} partition{'s' * (self.partition_count > 1)} under {self.partitioner}"


@dataclass
class MoveResult:
    stream_count: int = 0
    record_count: int = 0  # of unread input


async def plan_move(
    config: Kafka, partition_count: int | None, partitioner: str | None
) -> tuple[Layout, Layout]:
    """Return the current layout, and the one with `partition_count` and `partitioner`. Changes nothing."""
    async with open_admin(config) as admin:
        topics = await describe_unchecked(admin, config)
        counts = topics.input.partition_count, topics.state.partition_count
        if partition_count and partition_count < max(counts):
            raise BlendcastError(f"there are {max(counts)} partitions, and Kafka cannot take any away")
        await _require_no_workers(admin, config)
    target = Layout(partition_count or max(counts), partitioner or config.partitioner)
    async with open_service(config, topics) as service:
        checkpoint = await read_last_checkpoint(service.get_state_reader(0))
    if checkpoint is None:
        return Layout(min(counts), target.partitioner), target
    for error in check_checkpoint(service, 0, checkpoint):
        if isinstance(error, OwnerMismatchError):
            raise OwnerMismatchError(error.message, "use the workers' settings")
    if not partitioner and checkpoint.partitioner != config.partitioner:
        raise BlendcastError(
            f"the workers had partitioner = {checkpoint.partitioner!r}, and these settings have "
            f"{config.partitioner!r}",
            "choose one with --partitioner",
        )
    return Layout(checkpoint.partition_count, checkpoint.partitioner), target


async def add_partitions(config: Kafka, partition_count: int) -> None:
    """Grow the state and input topics to `partition_count`.

    The blends topic is unchanged, so that each stream's blends stay in one partition and in order.
    """

    async def is_listed() -> bool:
        topics = await describe_unchecked(admin, config)
        return min(topics.state.partition_count, topics.input.partition_count) >= partition_count

    async with open_admin(config) as admin:
        topics = await describe_unchecked(admin, config)
        for topic in (topics.state, topics.input):
            if topic.partition_count < partition_count:
                await admin.add_partitions(topic.name, partition_count)
        try:
            await wait_until(is_listed, config.timeout_seconds)
        except TimeoutError:
            raise RetriableKafkaError(
                "Kafka added partitions, but does not list them", "run this again"
            ) from None


async def move_state(
    config: Kafka,
    layout: Layout,
    policies: Sequence[Policy],
    report_progress: ProgressCallback,
    *,
    force: bool,
) -> MoveResult:
    """Move all state to `layout`. With `force`, expired input is skipped.

    Streams keep their stored settings. `policies` apply only if the partitions disagree on those.
    """
    config = config.model_copy(update={"partitioner": layout.partitioner})
    async with open_admin(config) as admin, open_service(config) as service:
        await _require_no_workers(admin, config)

        async def fence_owner(partition: int) -> int:
            async with aclosing(TransactionalProducer(config, partition)) as fencing_producer:
                return await take_over(fencing_producer, config, service.topics, partition)

        async with aclosing(TransactionalProducer(config, 0)) as producer:
            # Concurrently, because each takeover waits for the others' transactions on shared partitions.
            barrier_offsets = await asyncio.gather(
                take_over(producer, config, service.topics, 0),
                *map(fence_owner, range(1, layout.partition_count)),
            )
            mover = _StateMover(service, producer, report_progress)
            if await mover.load_state(barrier_offsets, policies, force=force):
                await mover.process_unread_input()
                await mover.write_state()
                await _require_no_workers(admin, config)
                await producer.commit()
    return mover.result


class _StateMover:
    """The input topic and the settings of `service` have the target layout."""

    def __init__(
        self, service: Service, producer: TransactionalProducer, report_progress: ProgressCallback
    ) -> None:
        self.result = MoveResult()
        self._service = service
        self._producer = producer
        self._report_progress = report_progress
        self._partition_count = service.topics.input.partition_count
        self._targets: list[PartitionState] = []
        self._policies: Sequence[Policy] = ()
        self._clock_ms = 0

    async def load_state(
        self, barrier_offsets: Sequence[int], policies: Sequence[Policy], *, force: bool
    ) -> bool:
        """Distribute the streams to new engines, and delete their old records. False if there is no state."""
        sources = {}
        for partition, barrier_offset in enumerate(barrier_offsets):
            self._report_progress("Restoring", partition / self._partition_count)
            if source := await self._restore(partition, barrier_offset, force=force):
                sources[partition] = source
        if not sources:
            return False
        stored = {
            dump_policies(source.engine.policies): source.engine.policies for source in sources.values()
        }
        self._policies = stored.popitem()[1] if len(stored) == 1 else policies
        # No stream's clock may advance, or its rounds would close before their unread events.
        clocks_ms = [source.engine.clock for source in sources.values() if source.engine.clock] or [0]
        self._clock_ms = max(clocks_ms)
        for partition in range(self._partition_count):
            self._targets.append(await self._create_target(partition, sources.get(partition), min(clocks_ms)))
        while sources:
            await self._distribute_streams(*sources.popitem())
        return True

    async def process_unread_input(self) -> None:
        service = self._service
        start_offsets = [target.next_offset for target in self._targets]
        end_offsets = [
            await service.get_input_reader(number).get_end_offset() for number in range(self._partition_count)
        ]
        total = sum(end_offsets) - sum(start_offsets)
        async for partition, batch in _merge_by_timestamp(service, start_offsets, end_offsets):
            self._clock_ms = max(self._clock_ms, batch.timestamp_ms)
            await self._process_batch(partition, batch)
            self._report_progress("Processing unread input", self.result.record_count / total)
        for target, end_offset in zip(self._targets, end_offsets, strict=True):
            target.next_offset = max(target.next_offset, end_offset)

    async def write_state(self) -> None:
        for partition, target in enumerate(self._targets):
            self._report_progress("Writing", partition / self._partition_count)
            target.snapshots.mark_input(target.next_offset)
            target.engine.process_events([], self._clock_ms)
            await target.change_policies(self._policies, after_gap=True)
            await target.send_all(self._producer)
            self.result.stream_count += len(target.engine.list_stream_names())

    async def _restore(self, partition: int, barrier_offset: int, *, force: bool) -> RestoredState | None:
        ignored = (LayoutMismatchError, InputGapError) if force else (LayoutMismatchError,)
        try:
            return await StateRestorer(self._service, partition).restore(
                min_end_offset=barrier_offset, ignored=ignored
            )
        except InputGapError as error:
            hint = f"`blendcast repartition --force-resume` goes on from offset {error.resume_offset}"
            raise BlendcastError(error.message, hint) from None

    async def _create_target(
        self, partition: int, source: RestoredState | None, clock_ms: int
    ) -> PartitionState:
        service = self._service
        reader = service.get_input_reader(partition)
        offset = source.checkpoint.next_offset if source else await reader.get_start_offset()
        checkpoint = create_checkpoint(service.config, self._partition_count, offset, clock_ms)
        if source:
            checkpoint = replace(checkpoint, settings_number=source.checkpoint.settings_number)
        engine = create_engine(self._policies, partition, checkpoint)
        engine.process_events([], clock_ms)
        target = PartitionState(
            RestoredState(engine=engine, checkpoint=checkpoint), service.config, service.topics, partition
        )
        target.snapshots.mark_input(offset)
        return target

    async def _distribute_streams(self, partition: int, restored: RestoredState) -> None:
        service = self._service
        source = PartitionState(restored, service.config, service.topics, partition)
        if not source.has_policies(self._policies):
            try:
                await source.change_policies(self._policies)
            except LearningChangedError as error:
                raise BlendcastError(error.message, "give this command the workers' settings") from None
            target = self._targets[partition]
            target.checkpoint = replace(target.checkpoint, settings_number=source.checkpoint.settings_number)
        if index := await read_state_index(service.get_state_reader(partition)):
            source.collector.add_state_records((key, None) for key in index.snapshot_offsets)
        await source.send_sealed(self._producer)
        for name in source.engine.list_stream_names():
            self._get_target(name).engine.adopt_stream(source.engine, name)

    async def _process_batch(self, partition: int, batch: RecordBatch) -> None:
        values = batch.get_values()
        events, record_indexes, rejections = decode_records(values)
        event_indexes = defaultdict(list)
        for index, event in enumerate(events):
            if not isinstance(event, Tick):
                event_indexes[self._get_target(event.stream)].append(index)
        for target, indexes in event_indexes.items():
            for rejection in target.engine.process_events(
                [events[index] for index in indexes], batch.timestamp_ms
            ):
                rejections.append(replace(rejection, index=record_indexes[indexes[rejection.index]]))
            target.collector.collect_output()
        if rejections:
            owner = self._targets[partition]
            steps = owner.collector.add_rejections(batch, sorted(rejections, key=attrgetter("index")))
            await owner.run_operation(steps, self._producer.send)
        for target in (*event_indexes, self._targets[partition]):
            if target.collector.is_full:
                await target.send_sealed(self._producer)
        self.result.record_count += len(values)

    def _get_target(self, stream: str) -> PartitionState:
        return self._targets[get_partition(stream, self._partition_count, self._service.config.partitioner)]


async def _merge_by_timestamp(
    service: Service, start_offsets: Sequence[int], end_offsets: Sequence[int]
) -> AsyncIterator[tuple[int, RecordBatch]]:
    ranges = enumerate(zip(start_offsets, end_offsets, strict=True))
    sources = [service.get_input_reader(partition).read(*offsets) for partition, offsets in ranges]
    heap: list[tuple[int, int, RecordBatch]] = []

    async def push_next_batch(partition: int) -> None:
        if batch := await anext(sources[partition], None):
            heapq.heappush(heap, (batch.timestamp_ms, partition, batch))

    for partition in range(len(sources)):
        await push_next_batch(partition)
    while heap:
        _, partition, batch = heapq.heappop(heap)
        yield partition, batch
        await push_next_batch(partition)


async def _require_no_workers(admin: AdminClient, config: Kafka) -> None:
    if worker_count := await admin.count_group_members():
        message = f"the group {config.group} still has workers ({worker_count})"
        raise BlendcastError(message, "stop them all, and run this again")
