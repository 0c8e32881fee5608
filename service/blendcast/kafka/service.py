"""Read access to the four topics of one service."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from blendcast.kafka.client.reader import PartitionReader, ReaderFactory, open_readers
from blendcast.kafka.topics import Topics, prepare_topics
from blendcast.settings import Kafka


@dataclass(frozen=True)
class Service:
    """Reading through it does not disturb the workers."""

    config: Kafka
    topics: Topics
    get_reader: ReaderFactory

    def get_input_reader(self, partition: int) -> PartitionReader:
        return self.get_reader(self.topics.input.name, partition)

    def get_state_reader(self, partition: int) -> PartitionReader:
        return self.get_reader(self.topics.state.name, partition)


@asynccontextmanager
async def open_service(config: Kafka, topics: Topics | None = None) -> AsyncIterator[Service]:
    """Connect to the service of `config`. Unless `topics` are given, they must exist and pass the checks."""
    topics = topics or await prepare_topics(config, create=False)
    async with open_readers(config) as get_reader:
        yield Service(config, topics, get_reader)
