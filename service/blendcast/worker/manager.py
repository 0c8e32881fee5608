"""One worker: a member of the consumer group, with a task for each assigned partition."""

import asyncio
import logging
import time
from contextlib import aclosing

from blendcast.errors import StateMismatchError
from blendcast.kafka.client.group import GroupMember
from blendcast.kafka.client.producer import open_producer
from blendcast.kafka.restorer import compile_worker_code
from blendcast.kafka.topics import prepare_topics
from blendcast.metrics import Monitor, serving
from blendcast.settings import Settings
from blendcast.worker.memory import MemoryLimiter
from blendcast.worker.processor import FlowControl
from blendcast.worker.recovery import CommittedState, WorkerOptions
from blendcast.worker.task import PartitionTask, TaskContext

HANDOVER_TIMEOUT_SECONDS = 10.0  # for writing snapshots at a rebalance or shutdown
_COMPACTION_BYTES = 32 * 1024 * 1024  # of unused memory over all partitions, which a paused worker reclaims
_SUPERVISION_INTERVAL_SECONDS = 0.5

logger = logging.getLogger(__name__)


async def serve(
    settings: Settings, stop: asyncio.Event, *, relearn: bool = False, force_resume: bool = False
) -> None:
    """Run a worker under `settings` until `stop` is set, then hand its partitions over.

    `relearn` and `force_resume` are the flags of `blendcast serve`.
    """
    config = settings.kafka
    monitor = Monitor(settings)
    with serving(monitor, settings.metrics) as metrics_port:
        topics = await prepare_topics(config)
        await asyncio.to_thread(compile_worker_code, settings.policies)
        async with open_producer(config) as tick_producer, aclosing(GroupMember(config)) as group:
            context = TaskContext(
                options=WorkerOptions(settings=settings, relearn=relearn, force_resume=force_resume),
                topics=topics,
                group=group,
                tick_producer=tick_producer,
                flow_control=FlowControl(),
                monitor=monitor,
            )
            async with aclosing(TaskManager(context)) as manager:
                await group.join(manager.start_tasks, manager.close_tasks)
                fields = {
                    "bootstrap": config.bootstrap,
                    "group": config.group,
                    "metrics_port": metrics_port,
                    "partitions": topics.input.partition_count,
                }
                logger.info("started", extra=fields)
                await manager.run(stop)
    logger.info("stopped")


class TaskManager:
    """Starts and closes PartitionTasks as the group rebalances, and supervises them."""

    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._tasks: dict[int, PartitionTask] = {}
        self._revoked_states: dict[int, CommittedState | None] = {}  # kept until the next assignment
        self._group_offsets: dict[int, int] = {}  # as last committed to the group
        self._handover_lock = asyncio.Lock()
        self._is_closed = False

    async def run(self, stop: asyncio.Event) -> None:
        """Return when `stop` is set. Raises if every task has halted, or if the group refuses this worker."""
        loops = [asyncio.create_task(loop) for loop in (stop.wait(), self._supervise(), self._poll_group())]
        try:
            done, _ = await asyncio.wait(loops, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for loop in loops:
                loop.cancel()
            await asyncio.gather(*loops, return_exceptions=True)

    def start_tasks(self, partitions: list[int]) -> None:
        """Start a task for each of `partitions`. It must not block, since no heartbeat is sent meanwhile."""
        context = self._context
        if not self._is_closed:
            partitions = [number for number in partitions if number < context.topics.input.partition_count]
            logger.info("assigned", extra={"partitions": partitions})
            self._tasks = {
                number: PartitionTask(context, number, self._revoked_states.get(number))
                for number in partitions
            }
            context.monitor.joined = True
        self._revoked_states = {}

    async def close_tasks(self) -> None:
        """Close every task, and keep its state in case the partition is assigned again."""
        self._context.monitor.joined = False
        async with self._handover_lock:
            tasks = self._tasks
            states = await asyncio.gather(*(task.close(HANDOVER_TIMEOUT_SECONDS) for task in tasks.values()))
            self._revoked_states |= zip(tasks, states, strict=True)
            await self._commit_group_offsets()
            self._tasks = {}
            self._group_offsets = {}

    async def aclose(self) -> None:
        self._is_closed = True
        await self.close_tasks()

    async def _supervise(self) -> None:
        limiter = MemoryLimiter(self._context.options.settings.worker.memory_limit_mb)
        while True:
            self._context.monitor.beat()
            limiter.update()
            self._context.flow_control.is_paused = self._context.monitor.memory_paused = limiter.is_paused
            self._update_processors()
            self._raise_fatal_error()
            await asyncio.sleep(_SUPERVISION_INTERVAL_SECONDS)

    def _update_processors(self) -> None:
        processors = [task.processor for task in self._tasks.values() if task.processor]
        active_since = time.monotonic() - _SUPERVISION_INTERVAL_SECONDS
        self._context.flow_control.active_partition_count = sum(
            processor.state.snapshots.last_input_time > active_since for processor in processors
        )
        for processor in processors:
            processor.refresh_metrics()
            is_sparse = processor.state.engine.free_bytes > _COMPACTION_BYTES / len(processors)
            if self._context.flow_control.is_paused and is_sparse:
                processor.needs_compaction = True

    def _raise_fatal_error(self) -> None:
        errors = [task.error for task in self._tasks.values() if task.error]
        if errors and len(errors) == len(self._tasks):
            raise errors[0]
        topic = self._context.topics.input
        partition_count = self._context.group.input_partition_count
        if partition_count > topic.partition_count:
            raise StateMismatchError(
                f"{topic.name} went from {topic.partition_count} to {partition_count} partitions, which "
                "separates streams from their weights",
                "`blendcast repartition` moves them",
            )

    async def _poll_group(self) -> None:
        while True:
            await self._context.group.poll()
            await self._commit_group_offsets()

    async def _commit_group_offsets(self) -> None:
        """The group's offsets only serve lag monitoring, so a failed commit is ignored."""
        offsets = {
            partition: offset
            for partition, task in self._tasks.items()
            if (offset := task.committed_offset) is not None and offset != self._group_offsets.get(partition)
        }
        if offsets and await self._context.group.commit_offsets(offsets):
            self._group_offsets |= offsets
