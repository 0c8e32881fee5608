"""The loop of a running partition: fetch, process, commit."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from blendcast.kafka.client.protocol import TopicPartition
from blendcast.kafka.client.reader import FetchResult, PartitionReader
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.kafka.client.writer import EncodedBatch
from blendcast.metrics.monitor import PartitionMonitor
from blendcast.metrics.survey import Survey
from blendcast.util.time_slice import TimeSlice, yield_to_event_loop
from blendcast.worker.collector import Transaction, group_batches
from blendcast.worker.recovery import CommittedState
from blendcast.worker.ticker import Ticker

MAX_TRANSACTIONS_PER_SECOND = 600  # for a whole worker
MIN_FETCH_INTERVAL_SECONDS = 0.004
BACKLOG_COMMIT_SECONDS = 1.0
CHECKPOINT_COMMIT_SECONDS = 0.25  # for a transaction with only state, for which no consumer waits
_LONG_POLL_SECONDS = 5.0
_PAUSED_POLL_SECONDS = 1.0
_UNMATCHED_LOG_INTERVAL_SECONDS = 60.0

logger = logging.getLogger(__name__)


@dataclass
class FlowControl:
    """Set by the TaskManager for all its partitions."""

    active_partition_count: int = 1
    is_paused: bool = False

    @property
    def fetch_interval_seconds(self) -> float:
        """The time between two fetches of a partition that has no lag."""
        return max(MIN_FETCH_INTERVAL_SECONDS, self.active_partition_count / MAX_TRANSACTIONS_PER_SECOND)


class _RenewProducerError(Exception):
    """The producer must not begin another transaction."""


class PartitionProcessor:
    """Runs one partition for the lifetime of one producer.

    `committed` is None while the outcome of a transaction is unknown, in which case `state` is invalid for
    the next producer.
    """

    def __init__(
        self,
        committed: CommittedState,
        *,
        producer: TransactionalProducer,
        input_reader: PartitionReader,
        state_partition: TopicPartition,
        ticker: Ticker,
        flow_control: FlowControl,
        monitor: PartitionMonitor,
    ) -> None:
        self.committed: CommittedState | None = committed
        self.state = committed.state
        self.committed_offset = committed.state.checkpoint.next_offset
        self.needs_compaction = False  # set it to have the partition restored into a new engine
        self._producer = producer
        self._input_reader = input_reader
        self._state_partition = state_partition
        self._ticker = ticker
        self._flow_control = flow_control
        self._monitor = monitor
        self._fetch_task: asyncio.Task[FetchResult] | None = None
        self._commit_task: asyncio.Task[None] | None = None
        self._lag = 0
        self._next_unmatched_log_time = 0.0

    async def run(self, stop: asyncio.Future[None]) -> None:
        """Process input until `stop` is done, then write all state. Returns early to renew or to compact."""
        try:
            with suppress(_RenewProducerError):
                while not (stop.done() or self.needs_compaction):
                    await self._run_iteration(stop)
                await self._flush_state()
                if self.needs_compaction:
                    self.committed = None
        finally:
            tasks: list[asyncio.Task[Any]] = [task for task in (self._fetch_task, self._commit_task) if task]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def refresh_metrics(self) -> None:
        """Publish the engine's metrics, unless they would include uncommitted input."""
        if self.committed and not self.state.has_unsealed_input:
            self._monitor.publish(self._monitor.survey(self.state.engine))

    @property
    def _needs_commit(self) -> bool:
        began_early = self._producer.in_transaction and not self._commit_task
        return self.state.has_unsealed_input or self.state.collector.has_records or began_early

    async def _run_iteration(self, stop: asyncio.Future[None]) -> None:
        state = self.state
        fetched = await self._wait_for_input(stop)
        start_time = time.monotonic()
        if fetched:
            await self._process(fetched)
        await self._write_due_snapshots()
        if self._lag:
            if state.collector.is_full or start_time >= state.last_seal_time + BACKLOG_COMMIT_SECONDS:
                await self._start_commit()
            return
        has_output = state.collector.has_output
        committed_recently = start_time < state.last_seal_time + CHECKPOINT_COMMIT_SECONDS
        if has_output or state.collector.is_full or (self._needs_commit and not committed_recently):
            await self._start_commit(with_metrics=False)
        await self._finish_commit()
        if fetched and fetched.batches:
            self.refresh_metrics()  # after the commit, so that it delays no blend of this partition
            next_fetch_time = start_time + self._flow_control.fetch_interval_seconds
            if has_output and not self._producer.needs_renewal:
                # Prepare the next transaction while no blend waits. Markers arrive within half the interval.
                await asyncio.sleep((next_fetch_time - time.monotonic()) / 2)
                await self._producer.wait_for_markers()
                if committed_recently:
                    await self._producer.begin_early()
            await asyncio.sleep(next_fetch_time - time.monotonic())

    async def _wait_for_input(self, stop: asyncio.Future[None]) -> FetchResult | None:
        """Return None if a commit, a snapshot or a tick becomes due first."""
        state = self.state
        now = time.monotonic()
        due_times = [now + _LONG_POLL_SECONDS, state.snapshots.get_due_time()]
        if self._needs_commit:
            is_urgent = state.collector.has_output and not self._lag
            due_times.append(now if is_urgent else state.last_seal_time + CHECKPOINT_COMMIT_SECONDS)
        if not self._fetch_task and not self._flow_control.is_paused:
            self._fetch_task = asyncio.create_task(
                self._input_reader.fetch(state.next_offset, _LONG_POLL_SECONDS)
            )
        fetch_task = self._fetch_task
        if not fetch_task:
            self._lag = 0
            self._monitor.lag = await self._input_reader.get_end_offset() - state.next_offset
            due_times.append(now + _PAUSED_POLL_SECONDS)
        elif not self._lag and (tick_time := self._ticker.get_due_time(state.engine)) is not None:
            if tick_time <= time.monotonic() and not fetch_task.done():
                await self._ticker.send_tick()
            due_times.append(tick_time)
        if self._lag:
            # This fetch returns at once, unless a quota throttles it. The output must not wait for that.
            commit_time = state.last_seal_time + BACKLOG_COMMIT_SECONDS
            due_times = [commit_time if self._needs_commit else now + _LONG_POLL_SECONDS]
        timeout_seconds = max(0.0, min(filter(None, due_times)) - time.monotonic())
        futures: list[asyncio.Future[Any]] = [stop, fetch_task] if fetch_task else [stop]
        await asyncio.wait(futures, timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED)
        if not (fetch_task and fetch_task.done()):
            return None
        self._fetch_task = None
        return fetch_task.result()

    async def _process(self, fetched: FetchResult) -> None:
        state = self.state
        self._lag = self._monitor.lag = fetched.lag
        if fetched.lag:
            if not self._flow_control.is_paused:
                self._fetch_task = asyncio.create_task(self._input_reader.fetch(fetched.next_offset))
            await yield_to_event_loop()
        if fetched.batches:
            self._ticker.observe(fetched.batches)
        time_slice = TimeSlice()
        for group in group_batches(fetched.batches):
            if time_slice.is_expired:
                await self._write_due_snapshots()
                if state.collector.is_full:
                    await self._start_commit()
                await time_slice.yield_if_expired()
            await state.process_group(group, self._send_early)
        state.next_offset = fetched.next_offset

    async def _write_due_snapshots(self) -> None:
        state = self.state
        await state.run_operation(state.snapshots.write_due_snapshots(state.next_offset), self._send_early)

    async def _flush_state(self) -> None:
        """Snapshot every dirty stream, so that the next owner has no input to replay."""
        snapshots = self.state.snapshots
        while self._needs_commit or snapshots.has_dirty_streams or snapshots.has_pending_tombstones:
            await self.state.run_operation(
                snapshots.write_oldest_snapshots(self.state.next_offset), self._send_early
            )
            if self.state.collector.is_full or not snapshots.has_dirty_streams:
                await self._start_commit()
            await yield_to_event_loop()
        await self._finish_commit()

    async def _prepare_to_send(self) -> None:
        await self._finish_commit()
        if self._producer.needs_renewal:
            raise _RenewProducerError
        self.committed = None

    async def _send_early(self, batches: dict[TopicPartition, list[EncodedBatch]]) -> None:
        """Add `batches` to the transaction that the next `_start_commit` seals."""
        await self._prepare_to_send()
        await self._producer.send(batches)

    async def _start_commit(self, *, with_metrics: bool = True) -> None:
        """Commit in a task, so that the next records are processed meanwhile."""
        await self._prepare_to_send()
        transaction = self.state.seal()
        metrics = self._monitor.survey(self.state.engine) if with_metrics else None
        self._commit_task = asyncio.create_task(self._commit(transaction, self.state.next_offset, metrics))

    async def _finish_commit(self) -> None:
        if self._commit_task:
            await self._commit_task
            self._commit_task = None

    async def _commit(self, transaction: Transaction, next_offset: int, metrics: Survey | None) -> None:
        start_time = time.monotonic()
        await self._producer.send(transaction.buffer.get_batches())
        await self._producer.commit()
        self.committed = CommittedState(self.state, self._producer.end_offsets[self._state_partition])
        self.committed_offset = next_offset

        now = time.monotonic()
        broker_time_ms = self._ticker.broker_time_ms
        latencies = [
            ((broker_time_ms - arrival_ms) / 1000, count) for arrival_ms, count in transaction.arrivals
        ]
        self._monitor.committed(transaction.counts, now - start_time, latencies)
        self._monitor.publish(metrics)
        if transaction.unmatched_outcome and now >= self._next_unmatched_log_time:
            self._next_unmatched_log_time = now + _UNMATCHED_LOG_INTERVAL_SECONDS
            logger.warning(
                "an outcome matches no prediction; check how its round is spelled",
                extra=dict(
                    zip(("stream", "round", "open_round"), transaction.unmatched_outcome, strict=True)
                ),
            )
