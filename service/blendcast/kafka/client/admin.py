"""Topic and group administration."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiokafka import TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from blendcast.errors import AuthorizationError, BlendcastError, RetriableKafkaError, TopicError
from blendcast.kafka.client.connection import connect, get_client_options
from blendcast.settings import Kafka

_MAX_BATCH_BYTES = 1_000_000
_BATCH_OVERHEAD_BYTES = 8 * 1024  # the header, a key, and what compression adds to incompressible data
_CONFIG_ERRORS = (errors.PolicyViolationError, errors.InvalidConfigurationError, errors.InvalidRequestError)


class TopicConfigRefusedError(TopicError):
    """The cluster's policy does not allow a topic setting."""


@dataclass(frozen=True)
class Topic:
    name: str
    partition_count: int
    replication_factor: int
    config: Mapping[str, str]

    @property
    def max_record_bytes(self) -> int:
        """The largest record value that the broker is certain to accept."""
        return int(self.config["max.message.bytes"]) - _BATCH_OVERHEAD_BYTES

    @property
    def max_batch_bytes(self) -> int:
        return min(self.max_record_bytes, _MAX_BATCH_BYTES)


class AdminClient:
    """aiokafka's admin client returns most errors as codes. This one raises them."""

    def __init__(self, config: Kafka) -> None:
        self.aiokafka_admin = AIOKafkaAdminClient(**get_client_options(config))
        self._config = config

    async def count_brokers(self) -> int:
        return len((await self.aiokafka_admin.describe_cluster())["brokers"])

    async def describe_topics(self, names: Collection[str]) -> dict[str, Topic]:
        """Return those of `names` that exist. It lists all topics, since a request by name may create one."""
        partitions = {
            topic["topic"]: topic["partitions"] for topic in await self.aiokafka_admin.describe_topics()
        }
        resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names if partitions.get(name)]
        topics = {}
        for response in await self.aiokafka_admin.describe_configs(resources):
            for error_code, _, _, name, entries in response.resources:
                error_type = errors.for_code(error_code)
                if error_type is errors.NoError:
                    topics[name] = Topic(
                        name=name,
                        partition_count=len(partitions[name]),
                        replication_factor=min(len(partition["replicas"]) for partition in partitions[name]),
                        config={entry[0]: entry[1] for entry in entries},
                    )
                elif error_type is errors.TopicAuthorizationFailedError:
                    raise AuthorizationError(f"read the settings of {name}")
                elif error_type is not errors.UnknownTopicOrPartitionError:
                    raise error_type
        return topics

    async def create_topic(self, name: str, partition_count: int, config: Mapping[str, str]) -> None:
        """Create the topic `name` with the cluster's default replication factor, unless it exists."""
        # NewTopic accepts a replication factor of -1 only together with empty assignments.
        topic = NewTopic(name, partition_count, -1, replica_assignments={}, topic_configs=dict(config))
        [(_, error_code, reason)] = (await self.aiokafka_admin.create_topics([topic])).topic_errors
        error_type = errors.for_code(error_code)
        if error_type not in (errors.NoError, errors.TopicAlreadyExistsError):
            raise (TopicConfigRefusedError if error_type in _CONFIG_ERRORS else TopicError)(
                f"{name} is missing or hidden from this user, and Kafka would not create it "
                f"({reason or error_type.__name__})",
                "docs/security.md lists the topics and the ACLs",
            )

    async def add_partitions(self, name: str, partition_count: int) -> None:
        """Increase the partitions of the topic `name` to `partition_count`."""
        try:
            await self.aiokafka_admin.create_partitions({name: NewPartitions(partition_count)})
        except errors.KafkaError as error:
            raise BlendcastError(
                f"Kafka would not add partitions to {name} ({error!r})",
                "that needs the Alter ACL, or an administrator who adds them to the state and input topics",
            ) from None

    async def count_group_members(self) -> int:
        """Return the number of workers in the consumer group."""
        try:
            [response] = await self.aiokafka_admin.describe_consumer_groups([self._config.group])
        except errors.GroupCoordinatorNotAvailableError:  # as on a cluster that has never had a group
            return 0
        return len(response.groups[0][5])

    async def get_committed_offset(self, partition: int) -> int:
        """Return the consumer group's offset in `partition` of the input topic, or 0 if it has none."""
        key = TopicPartition(self._config.input_topic, partition)
        deadline = time.monotonic() + self._config.timeout_seconds
        while True:
            try:
                offsets = await self.aiokafka_admin.list_consumer_group_offsets(
                    self._config.group, partitions=[key]
                )
                return max(0, int(offsets[key].offset)) if key in offsets else 0
            except errors.KafkaError as error:
                if not error.retriable or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.1)


@asynccontextmanager
async def open_admin(config: Kafka) -> AsyncIterator[AdminClient]:
    """Open an AdminClient. aiokafka's errors leave the block as BlendcastError."""
    admin = AdminClient(config)
    try:
        await connect(config, admin.aiokafka_admin.start)
        yield admin
    except errors.GroupAuthorizationFailedError:
        raise AuthorizationError(f"describe the group {config.group}") from None
    except errors.KafkaError as error:
        raise RetriableKafkaError(f"Kafka at {config.bootstrap} failed a request: {error!r}") from None
    finally:
        await admin.aiokafka_admin.close()
