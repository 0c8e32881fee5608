"""Advances time on an idle partition by appending a tick, which the worker then reads like any event.

The log therefore contains every input, and restore and replay need no other record of time.
"""

import asyncio
import logging
import time
from collections.abc import Sequence

import msgspec

from blendcast.engine import Engine, Tick
from blendcast.errors import RetriableKafkaError, TopicError
from blendcast.kafka.client.batches import RecordBatch
from blendcast.kafka.client.producer import Producer
from blendcast.kafka.client.protocol import TopicPartition
from blendcast.kafka.client.writer import RecordBatchWriter

_GRACE_MS = 5  # on a busy partition another event arrives by then, and no tick is needed
_LOOK_AHEAD_MS = 1000
_MIN_INTERVAL_SECONDS = 0.02
_TIMEOUT_SECONDS = 1.0
_TICK = msgspec.json.encode(Tick())

logger = logging.getLogger(__name__)


class Ticker:
    """Sends the ticks of the input partition `destination` with `producer`."""

    def __init__(self, producer: Producer, destination: TopicPartition) -> None:
        self._producer = producer
        self._destination = destination
        self._skew_ms = 0.0  # the broker's clock minus the local clock
        self._unread_offset: int | None = None  # of the last tick, until it is read
        self._acknowledged_ms = 0.0  # on the local clock
        self._earliest_time = 0.0

    @property
    def broker_time_ms(self) -> float:
        """An estimate of the broker's clock."""
        return time.time() * 1000 + self._skew_ms

    def observe(self, batches: Sequence[RecordBatch]) -> None:
        """Update the clock skew from fetched `batches`. Some brokers return no append time to a producer."""
        if self._unread_offset is not None and self._unread_offset < batches[-1].end_offset:
            tick_batch = next(batch for batch in batches if self._unread_offset < batch.end_offset)
            if not tick_batch.timestamp_ms:
                raise TopicError(
                    f"{self._destination.topic} no longer has message.timestamp.type=LogAppendTime",
                    "set it again, and restart the worker",
                )
            self._skew_ms = tick_batch.timestamp_ms - self._acknowledged_ms
            self._unread_offset = None
        self._skew_ms = max(self._skew_ms, batches[-1].timestamp_ms - time.time() * 1000)

    def get_due_time(self, engine: Engine) -> float | None:
        """Return the monotonic time at which to ask again. If it has passed, `engine` needs a tick."""
        if self._unread_offset is not None:
            return None
        now_ms = self.broker_time_ms
        timer_ms = engine.get_next_timer(int(now_ms) + _LOOK_AHEAD_MS)
        if timer_ms is None:
            return None
        return max(self._earliest_time, time.monotonic() + (timer_ms + _GRACE_MS - now_ms) / 1000)

    async def send_tick(self) -> None:
        """Append a tick outside any transaction. A redundant tick changes nothing."""
        writer = RecordBatchWriter(len(_TICK), compression="none", transactional=False)
        writer.append_records([(None, _TICK)])
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                self._unread_offset = await self._producer.send_batch(
                    self._destination, *writer.get_batches()
                )
        except (RetriableKafkaError, TimeoutError) as error:
            logger.warning(
                "a tick failed", extra={"partition": self._destination.partition, "cause": repr(error)}
            )
            self._earliest_time = time.monotonic() + _TIMEOUT_SECONDS
            return
        self._acknowledged_ms = time.time() * 1000
        self._earliest_time = time.monotonic() + _MIN_INTERVAL_SECONDS
