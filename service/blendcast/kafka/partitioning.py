"""Maps streams to partitions. Kafka clients use two hash functions for keys, which mostly disagree."""

from collections.abc import Callable
from zlib import crc32

from blendcast.kafka.client.protocol import hash_murmur2

_CLIENT_SETTINGS = {
    "murmur2": "partitioner=murmur2_random in confluent-kafka and kcat; the default in Java and aiokafka",
    "crc32": "partitioner=consistent_random, the default in confluent-kafka and kcat",
}


def get_partition(stream: str, partition_count: int, partitioner: str) -> int:
    """Return the partition of `stream` among `partition_count` under `partitioner`."""
    if partition_count == 1:
        return 0
    hash_key = hash_murmur2 if partitioner == "murmur2" else crc32
    return hash_key(stream.encode()) % partition_count


def make_partition_check(
    partition: int, partition_count: int, partitioner: str
) -> Callable[[str], str | None]:
    """Return a function from a stream to a rejection message, or to None if it belongs on `partition`."""

    def check_partition(stream: str) -> str | None:
        expected = get_partition(stream, partition_count, partitioner)
        if expected == partition:
            return None
        return (
            f"the stream belongs on partition {expected}, not {partition}; use its name as the record's key, "
            f"hashed with {partitioner} ({_CLIENT_SETTINGS[partitioner]})"
        )

    return check_partition
