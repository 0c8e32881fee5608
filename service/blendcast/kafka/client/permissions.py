"""Finds the ACLs that a worker would lack, without writing or fencing.

A broker authorizes a request before it validates it. A request with an invalid member or producer id
therefore always fails, and its error code shows whether it was authorized.
"""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from aiokafka import AIOKafkaClient, errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.group import HeartbeatRequest
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest

from blendcast.errors import RetriableKafkaError
from blendcast.kafka.client.connection import open_client
from blendcast.kafka.client.transactions import get_transactional_id
from blendcast.settings import Kafka

_INVALID_ID = -1
_INVALID_OFFSET = 2**62  # returns no data, so that no quota throttles the response


class Acl(NamedTuple):
    operation: str
    resource_type: str  # as kafka-acls.sh spells it
    name: str
    is_prefix: bool = False


async def find_missing_acls(config: Kafka, topics: Sequence[str], partition_count: int) -> list[Acl]:
    """Probe `topics` and `partition_count` transactional ids. Write on a topic shows once the ids pass."""
    async with open_client(config) as client:
        try:
            missing = [acl async for acl in _probe_acls(client, config, topics, partition_count)]
        except errors.KafkaError as error:
            raise RetriableKafkaError(f"cannot check the ACLs: {error!r}", "try again") from None
    return list(dict.fromkeys(missing))


async def _probe_acls(
    client: AIOKafkaClient, config: Kafka, topics: Sequence[str], partition_count: int
) -> AsyncIterator[Acl]:
    node = client.get_random_node()
    read_topics = (config.input_topic, config.state_topic)
    reads = [(name, [(0, _INVALID_OFFSET, 1)]) for name in topics if name in read_topics]
    for name, [(_, error_code, *_)] in (await client.send(node, FetchRequest(0, 1, 1, 0, reads))).topics:
        if error_code == errors.TopicAuthorizationFailedError.errno:
            yield Acl("Read", "topic", name)

    heartbeat = await client.send(node, HeartbeatRequest(config.group, _INVALID_ID, "invalid"))
    if heartbeat.error_code == errors.GroupAuthorizationFailedError.errno:
        yield Acl("Read", "group", config.group)

    writes = [(name, [0]) for name in topics]
    for partition in range(partition_count):
        transactional_id = get_transactional_id(config, partition)
        request = AddPartitionsToTxnRequest(transactional_id, _INVALID_ID, _INVALID_ID, writes)
        for name, [(_, error_code)] in (await client.send(node, request)).errors:
            if error_code == errors.TopicAuthorizationFailedError.errno:
                yield Acl("Write", "topic", name)
            elif error_code == errors.TransactionalIdAuthorizationFailed.errno:
                yield Acl("Write", "transactional-id", get_transactional_id(config, ""), is_prefix=True)
