"""Kafka admin requests, each sent to one chosen broker. Client libraries lack some, and choose the broker."""

import asyncio
import struct
from contextlib import closing
from io import BytesIO
from typing import NamedTuple

from aiokafka.protocol.admin import AlterPartitionReassignmentsRequest_v0
from aiokafka.protocol.metadata import MetadataResponse_v1
from aiokafka.protocol.offset import OffsetRequest_v1
from aiokafka.protocol.types import Array, Boolean, Float64, Int32, Schema, String

LIST_OFFSETS = 2
METADATA = 3
ELECT_LEADERS = 43
ALTER_PARTITION_REASSIGNMENTS = 45
ALTER_CLIENT_QUOTAS = 49
TIMEOUT_MS = 30_000

_TEXT = String("utf-8")
_QUOTAS_REQUEST = Schema(
    (
        "entries",
        Array(
            ("entity", Array(("type", _TEXT), ("name", _TEXT))),
            ("operations", Array(("key", _TEXT), ("value", Float64), ("remove", Boolean))),
        ),
    ),
    ("validate_only", Boolean),
)


class PartitionInfo(NamedTuple):
    topic: str
    index: int
    leader: int  # a node id, or -1
    replicas: list[int]
    in_sync_replicas: list[int]


async def send_request(port, api_key, api_version, body):
    """Send a request to the broker on local `port`, and return the response after its correlation id."""
    request = struct.pack(">hhi", api_key, api_version, 0) + _TEXT.encode("test-admin") + body
    async with asyncio.timeout(2 * TIMEOUT_MS / 1000):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            writer.write(len(request).to_bytes(4) + request)
            response = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
    return response[4:]


async def describe_partitions(port):
    """Return every partition as the broker on `port` knows it, those of internal topics included."""
    all_topics = Int32.encode(-1)
    response = MetadataResponse_v1.decode(BytesIO(await send_request(port, METADATA, 1, all_topics)))
    return [
        PartitionInfo(topic, *fields)
        for _, topic, _, partitions in response.topics
        for _, *fields in partitions
    ]


async def fetch_end_offset(port, partition):
    """Return the high watermark of `partition`, or -1 if the broker on `port` is not its leader."""
    consumer_replica_id = latest_timestamp = -1
    topics = [(partition.topic, [(partition.index, latest_timestamp)])]
    request = OffsetRequest_v1.SCHEMA.encode((consumer_replica_id, topics))
    return int.from_bytes((await send_request(port, LIST_OFFSETS, 1, request))[-8:], signed=True)


async def set_default_quotas(port, quotas):
    """Set the quotas of every client id. `quotas` maps each name to a rate, or to None to remove it."""
    operations = [(name, rate or 0, rate is None) for name, rate in quotas.items()]
    request = _QUOTAS_REQUEST.encode(([([("client-id", None)], operations)], False))
    response = await send_request(port, ALTER_CLIENT_QUOTAS, 0, request)
    (error_code,) = struct.unpack_from(">h", response, 8)
    assert error_code == 0, f"AlterClientQuotas failed: {response!r}"


async def set_replica_order(port, partition, replicas):
    """Make `replicas` the replica list of `partition`. Its first node is then the preferred leader."""
    topics = [(partition.topic, [(partition.index, replicas)])]
    request = AlterPartitionReassignmentsRequest_v0.SCHEMA.encode((TIMEOUT_MS, topics))
    no_header_tags = b"\0"
    await send_request(port, ALTER_PARTITION_REASSIGNMENTS, 0, no_header_tags + request)


async def elect_preferred_leaders(port):
    all_partitions = Int32.encode(-1)
    await send_request(port, ELECT_LEADERS, 0, all_partitions + Int32.encode(TIMEOUT_MS))
