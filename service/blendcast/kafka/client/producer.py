"""A producer with deadlines, which observes quotas and can always be closed."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaProducer, errors
from aiokafka.protocol.produce import ProduceRequest

from blendcast.errors import AuthorizationError, BlendcastError, RetriableKafkaError
from blendcast.kafka.client.connection import connect, get_client_options
from blendcast.kafka.client.diagnosis import get_root_cause
from blendcast.kafka.client.protocol import TopicPartition
from blendcast.kafka.client.writer import EncodedBatch
from blendcast.settings import Kafka

# UNSUPPORTED_FOR_MESSAGE_FORMAT and UNSUPPORTED_COMPRESSION_TYPE. aiokafka does not know the second.
_COMPRESSION_ERROR_CODES = frozenset({43, 76})


class _CompressionRefusedError(errors.KafkaError):  # type: ignore[misc]
    pass


class RecordTooLargeError(RetriableKafkaError):
    """A batch exceeds the topic's max.message.bytes, which an operator can raise."""


class Producer:
    """Sends with acks=all. `options` are passed to aiokafka's producer."""

    def __init__(self, config: Kafka, **options: object) -> None:
        self.aiokafka_producer = AIOKafkaProducer(**get_client_options(config), acks="all", **options)
        self._config = config
        self._client = self.aiokafka_producer.client
        self._throttled_until: dict[int, float] = {}  # by node id
        self._timeouts: set[asyncio.Timeout] = set()
        self._send_unwrapped = self._client.send
        self._client.send = self._send_request

    async def send_batch(self, destination: TopicPartition, batch: EncodedBatch) -> int:
        """Send `batch` to `destination`, and return its first offset once it is acknowledged."""
        async with self._guard(f"send to {destination.topic}"):
            receipt = await (await self._enqueue(destination, batch))
        return int(receipt.offset)

    async def aclose(self) -> None:
        """Close without flushing. aiokafka's `stop` would hang while the broker is unreachable."""
        self.aiokafka_producer._closed = True
        sender_task = self.aiokafka_producer._sender.sender_task
        # A cancelled sender awaits each of its requests, and each of those waits must be cancelled too.
        while sender_task and not sender_task.done():
            sender_task.cancel()
            await asyncio.sleep(0)
        self._client.send = _cancel_request  # requests that outlive the sender must not reconnect
        await self._client.close()

    async def _enqueue(self, destination: TopicPartition, batch: EncodedBatch) -> Any:
        """Return a future of the receipt."""
        return await self.aiokafka_producer.send_batch(
            batch, destination.topic, partition=destination.partition
        )

    async def _send_request(self, node: int, request: Any, **options: Any) -> Any:
        """A throttling broker does not read the connection, so wait instead of timing out and resending."""
        if "group" not in options and (delay := self._throttled_until.get(node, 0.0) - time.monotonic()) > 0:
            for timeout in self._timeouts:
                if not timeout.expired():
                    earliest = asyncio.get_running_loop().time() + delay + 2 * self._config.timeout_seconds
                    timeout.reschedule(max(timeout.when() or 0.0, earliest))
            await asyncio.sleep(delay)
        response = await self._send_unwrapped(node, request, **options)
        if isinstance(request, ProduceRequest):
            self._throttled_until[node] = time.monotonic() + response.throttle_time_ms / 1000
            if any(
                result[1] in _COMPRESSION_ERROR_CODES for _, results in response.topics for result in results
            ):
                raise _CompressionRefusedError
        return response

    @asynccontextmanager
    async def _guard(self, action: str) -> AsyncIterator[None]:
        """aiokafka retries without limit, and once fenced it may raise anything, even an AssertionError."""
        try:
            async with asyncio.timeout(2 * self._config.timeout_seconds) as timeout:
                self._timeouts.add(timeout)
                try:
                    yield
                finally:
                    self._timeouts.remove(timeout)
        except BlendcastError:
            raise
        except Exception as error:
            raise self._translate_error(action, get_root_cause(error)) from error

    def _translate_error(self, action: str, error: BaseException) -> BlendcastError:
        if isinstance(error, errors.TopicAuthorizationFailedError):
            return AuthorizationError(f"{action} ({error})")
        if isinstance(error, _CompressionRefusedError):
            message = f"the brokers refuse record batches with {self._config.compression} compression"
            return BlendcastError(message, 'set compression to "gzip" or "none"')
        message = f"could not {action}: {error!r}"
        if isinstance(error, errors.MessageSizeTooLargeError):
            return RecordTooLargeError(message, "raise max.message.bytes on the topic")
        return RetriableKafkaError(message)


@asynccontextmanager
async def open_producer(config: Kafka, **options: object) -> AsyncIterator[Producer]:
    """Open a Producer. Leaving the block does not flush it."""
    async with aclosing(Producer(config, **options)) as producer:
        await connect(config, producer.aiokafka_producer.start)
        yield producer


async def _cancel_request(*_: object, **__: object) -> None:
    raise asyncio.CancelledError
