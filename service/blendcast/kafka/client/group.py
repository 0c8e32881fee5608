"""Consumer group membership. The consumer's partitions stay paused, since PartitionReader reads them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from blendcast.errors import AuthorizationError, BlendcastError
from blendcast.kafka.client.connection import connect, get_client_options
from blendcast.settings import Kafka

_REBALANCE_TIMEOUT_MS = 30_000
_MEMBERSHIP_TIMEOUT_SECONDS = 3.0
_COMMIT_TIMEOUT_SECONDS = 1.0
_LEAVE_TIMEOUT_SECONDS = 2.0

logger = logging.getLogger(__name__)


class GroupMember:
    """One worker's membership in the group that shares the input topic."""

    def __init__(self, config: Kafka) -> None:
        self._config = config
        overrides = {"request_timeout_ms": _REBALANCE_TIMEOUT_MS + 5000, "retry_backoff_ms": 50}
        self._consumer = AIOKafkaConsumer(
            **get_client_options(config) | overrides,
            group_id=config.group,
            enable_auto_commit=False,
            auto_offset_reset="none",
            session_timeout_ms=config.session_timeout,
            heartbeat_interval_ms=min(500, config.session_timeout // 4),
            rebalance_timeout_ms=_REBALANCE_TIMEOUT_MS,
            metadata_max_age_ms=30_000,
            consumer_timeout_ms=60_000,
        )

    @property
    def input_partition_count(self) -> int:
        """According to the latest metadata."""
        return len(self._consumer.partitions_for_topic(self._config.input_topic) or ())

    async def join(
        self, on_assigned: Callable[[list[int]], None], on_revoked: Callable[[], Awaitable[None]]
    ) -> None:
        """Connect and subscribe. Each rebalance calls `on_revoked` for all partitions, then `on_assigned`."""
        consumer = self._consumer

        class Listener(ConsumerRebalanceListener):  # type: ignore[misc]
            async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
                await on_revoked()

            def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
                consumer.pause(*assigned)
                on_assigned(sorted(key.partition for key in assigned))

        await connect(self._config, consumer.start)
        consumer.subscribe([self._config.input_topic], listener=Listener())

    async def poll(self) -> None:
        """Stay in the group for about a second. Raises the errors that a retry cannot fix."""
        try:
            await self._consumer.getmany(timeout_ms=1000)
        except errors.GroupAuthorizationFailedError:
            raise AuthorizationError(f"join the group {self._config.group}") from None
        except errors.InvalidSessionTimeoutError:
            raise BlendcastError("the brokers do not allow this session_timeout", "try 10s") from None
        except errors.KafkaError as error:
            logger.debug("the group reported an error", extra={"cause": repr(error)})
            await asyncio.sleep(0.1)

    async def confirm_membership(self) -> bool:
        """Ask the coordinator, since a process that was suspended still has its old assignment."""
        coordinator = self._consumer._coordinator
        with suppress(Exception):
            async with asyncio.timeout(_MEMBERSHIP_TIMEOUT_SECONDS):
                await coordinator.ensure_coordinator_known()
                return await coordinator._do_heartbeat() and not coordinator._rejoin_needed_fut.done()
        return False

    async def commit_offsets(self, offsets: Mapping[int, int]) -> bool:
        """Commit `offsets`, keyed by input partition. Returns whether that succeeded."""
        topic = self._config.input_topic
        with suppress(errors.KafkaError, TimeoutError):
            async with asyncio.timeout(_COMMIT_TIMEOUT_SECONDS):
                await self._consumer.commit({TopicPartition(topic, key): offsets[key] for key in offsets})
            return True
        return False

    async def aclose(self) -> None:
        """Leave the group. With the broker unreachable, aiokafka's `stop` hangs or raises CancelledError."""
        stop_task = asyncio.create_task(self._consumer.stop())
        await asyncio.wait([stop_task], timeout=_LEAVE_TIMEOUT_SECONDS)
        stop_task.cancel()
        with suppress(asyncio.CancelledError):
            await stop_task
        await self._consumer._client.close()
