"""Protocol constants, and the DescribeTransactions request (KIP-664), which aiokafka lacks."""

from typing import NamedTuple

from aiokafka.errors import for_code
from aiokafka.partitioner import murmur2
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import CompactArray, CompactString, Int16, Int32, Int64, Schema

LATEST = -1
EARLIEST = -2
OPEN_TRANSACTION_HINT = "if it does not end by itself, see lost markers in docs/guarantees.md"

_DESCRIBE_TRANSACTIONS = 65
_STRING = CompactString("utf-8")


class TopicPartition(NamedTuple):
    """Equal to aiokafka's tuple of the same name."""

    topic: str
    partition: int


def hash_murmur2(key: bytes) -> int:
    """Return the non-negative hash of `key` that the Java client's partitioner uses."""
    return int(murmur2(key)) & 0x7FFFFFFF


def raise_for_code(error_code: int) -> None:
    """Raise aiokafka's exception for a non-zero `error_code`."""
    if error_code:
        raise for_code(error_code)()


class _DescribeTransactionsResponse(Response):  # type: ignore[misc]
    API_KEY = _DESCRIBE_TRANSACTIONS
    API_VERSION = 0
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "transactions",
            CompactArray(
                ("error_code", Int16),
                ("transactional_id", _STRING),
                ("state", _STRING),
                ("timeout_ms", Int32),
                ("start_time_ms", Int64),
                ("producer_id", Int64),
                ("producer_epoch", Int16),
                (
                    "topics",
                    CompactArray(("topic", _STRING), ("partitions", CompactArray(Int32)), tagged_fields=()),
                ),
                tagged_fields=(),
            ),
        ),
        tagged_fields=(),
    )


class _DescribeTransactionsStruct(RequestStruct):  # type: ignore[misc]
    API_KEY = _DESCRIBE_TRANSACTIONS
    API_VERSION = 0
    RESPONSE_TYPE = _DescribeTransactionsResponse
    SCHEMA = Schema(("transactional_ids", CompactArray(_STRING)), tagged_fields=())


class DescribeTransactionsRequest(Request[_DescribeTransactionsStruct]):  # type: ignore[misc]
    API_KEY = _DESCRIBE_TRANSACTIONS

    def __init__(self, transactional_id: str) -> None:
        self._transactional_id = transactional_id

    def build(self, request_struct_class: type[_DescribeTransactionsStruct]) -> _DescribeTransactionsStruct:
        return request_struct_class([self._transactional_id])
