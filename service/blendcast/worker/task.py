"""The life cycle of one assigned partition."""

import asyncio
import logging
import random
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass
from enum import Enum, auto

from blendcast.errors import BlendcastError, OffsetOutOfRangeError, RetriableKafkaError, TopicError
from blendcast.kafka.client.group import GroupMember
from blendcast.kafka.client.producer import Producer
from blendcast.kafka.client.protocol import TopicPartition
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.kafka.service import open_service
from blendcast.kafka.takeover import take_over
from blendcast.kafka.topics import Topics, prepare_topics
from blendcast.metrics import Monitor
from blendcast.worker.processor import FlowControl, PartitionProcessor
from blendcast.worker.recovery import CommittedState, WorkerOptions, recover_partition
from blendcast.worker.ticker import Ticker

MIN_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 3.0
_BACKOFF_RESET_SECONDS = 10.0

logger = logging.getLogger(__name__)


class TaskState(Enum):
    RESTORING = auto()  # fences the previous owner with a new producer, and loads the state
    RUNNING = auto()  # processes input
    BACKING_OFF = auto()  # waits after a retriable error, until the group confirms the membership
    BLOCKED = auto()  # waits for an operator to fix a topic
    HALTED = auto()  # met an error that a retry cannot fix
    CLOSED = auto()  # the partition was revoked


# `close` also leads from any state to CLOSED.
TRANSITIONS = {
    TaskState.RESTORING: {TaskState.RUNNING, TaskState.BACKING_OFF, TaskState.HALTED},
    TaskState.RUNNING: {TaskState.RESTORING, TaskState.BACKING_OFF, TaskState.HALTED},
    TaskState.BACKING_OFF: {TaskState.RESTORING, TaskState.BLOCKED, TaskState.HALTED},
    TaskState.BLOCKED: {TaskState.BACKING_OFF, TaskState.HALTED},
}


@dataclass(frozen=True, kw_only=True)
class TaskContext:
    """What the tasks of one worker share."""

    options: WorkerOptions
    topics: Topics
    group: GroupMember
    tick_producer: Producer
    flow_control: FlowControl
    monitor: Monitor


class PartitionTask:
    """Runs `partition` from its creation until `close`.

    `committed` is this worker's state of the partition from before a rebalance, reused if still current.
    """

    def __init__(self, context: TaskContext, partition: int, committed: CommittedState | None) -> None:
        self.partition = partition
        self.state = TaskState.RESTORING
        self.processor: PartitionProcessor | None = None  # while RUNNING
        self.error: BlendcastError | None = None  # once HALTED
        self._context = context
        self._config = context.options.settings.kafka
        self._committed = committed
        self._committed_offset: int | None = None
        self._monitor = context.monitor.claim(partition)
        self._stop = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._run_until_halted())

    @property
    def committed_offset(self) -> int | None:
        """The next input offset of the last commit, or None before the first restore."""
        return self.processor.committed_offset if self.processor else self._committed_offset

    async def close(self, timeout_seconds: float) -> CommittedState | None:
        """Stop, spending up to `timeout_seconds` on snapshots. Returns the state if it is reusable."""
        self._stop.set_result(None)
        if self.state is TaskState.RUNNING:
            await asyncio.wait([self._task], timeout=timeout_seconds)
        self._task.cancel()
        await asyncio.wait([self._task])
        self.state = TaskState.CLOSED
        self._context.monitor.release(self.partition)
        return self._committed

    def _transition(self, state: TaskState) -> None:
        assert state is self.state or state in TRANSITIONS[self.state], f"{self.state} to {state}"
        self.state = state

    async def _run_until_halted(self) -> None:
        try:
            await self._run_with_retries()
        except Exception as error:
            self._transition(TaskState.HALTED)
            self.error = error if isinstance(error, BlendcastError) else BlendcastError(repr(error))
            self._committed = None
            self._monitor.halted(str(self.error))
            fields = {"partition": self.partition, "cause": str(self.error)}
            logger.error("halted", extra=fields, exc_info=self.error is not error)

    async def _run_with_retries(self) -> None:
        backoff_seconds = MIN_BACKOFF_SECONDS
        while not self._stop.done():
            start_time = time.monotonic()
            try:
                await self._restore_and_run()
            except (RetriableKafkaError, OffsetOutOfRangeError) as error:
                self._transition(TaskState.BACKING_OFF)
                if isinstance(error, OffsetOutOfRangeError):
                    self._committed = None  # the restore then reports what is missing
                self._monitor.failed(str(error))
                logger.warning("starting over", extra={"partition": self.partition, "cause": str(error)})
                if time.monotonic() > start_time + _BACKOFF_RESET_SECONDS:
                    backoff_seconds = MIN_BACKOFF_SECONDS
                else:
                    backoff_seconds = min(2 * backoff_seconds, MAX_BACKOFF_SECONDS)
                await self._wait_for_valid_topics()
                await self._wait_for_membership(backoff_seconds)

    async def _restore_and_run(self) -> None:
        self._transition(TaskState.RESTORING)
        self._monitor.restoring()
        start_time = time.monotonic()
        context = self._context
        partition = self.partition
        async with (
            open_service(self._config, context.topics) as service,
            aclosing(TransactionalProducer(self._config, partition)) as producer,
        ):
            barrier_offset = await take_over(producer, self._config, context.topics, partition)
            state_reader = service.get_state_reader(partition)
            if self._committed and not await self._committed.is_current(state_reader, barrier_offset):
                self._committed = None
            from_memory = self._committed is not None
            self._committed = self._committed or await recover_partition(
                context.options, service, partition, producer, barrier_offset
            )
            processor = self.processor = PartitionProcessor(
                self._committed,
                producer=producer,
                input_reader=service.get_input_reader(partition),
                state_partition=TopicPartition(self._config.state_topic, partition),
                ticker=Ticker(context.tick_producer, TopicPartition(self._config.input_topic, partition)),
                flow_control=context.flow_control,
                monitor=self._monitor,
            )
            self._transition(TaskState.RUNNING)
            self._monitor.restored()
            fields = {
                "partition": partition,
                "offset": processor.state.next_offset,
                "streams": processor.state.engine.stream_count,
                "restore_seconds": round(time.monotonic() - start_time, 3),
                "from_memory": from_memory,
            }
            logger.info("running", extra=fields)
            try:
                await processor.run(self._stop)
            finally:
                self.processor = None
                self._committed = processor.committed
                self._committed_offset = processor.committed_offset

    async def _wait_for_valid_topics(self) -> None:
        """A deleted or altered topic surfaces as a timeout, so look for that cause after each failure."""
        while not self._stop.done() and (error := await self._find_topic_error()):
            if self.state is not TaskState.BLOCKED:
                self._transition(TaskState.BLOCKED)
                logger.error("blocked", extra={"partition": self.partition, "cause": str(error)})
            self._monitor.halted(str(error))
            await asyncio.wait([self._stop], timeout=MAX_BACKOFF_SECONDS)
        self._transition(TaskState.BACKING_OFF)

    async def _find_topic_error(self) -> TopicError | None:
        with suppress(RetriableKafkaError, TimeoutError):
            try:
                async with asyncio.timeout(MAX_BACKOFF_SECONDS):
                    topics = await prepare_topics(self._config, create=False)
            except TopicError as error:
                return error
            for topic, at_start in zip(
                vars(topics).values(), vars(self._context.topics).values(), strict=True
            ):
                if topic.partition_count < at_start.partition_count:
                    return TopicError(
                        f"{topic.name} was recreated with {topic.partition_count} of its "
                        f"{at_start.partition_count} partitions",
                        "add the others, or restart the workers",
                    )
        return None

    async def _wait_for_membership(self, backoff_seconds: float) -> None:
        """A worker that was suspended or disconnected must not fence the partition's new owner."""
        while True:
            await asyncio.wait([self._stop], timeout=backoff_seconds * random.uniform(0.5, 1.0))
            if self._stop.done() or await self._context.group.confirm_membership():
                return
