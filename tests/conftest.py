import logging

import pytest
from hypothesis import settings

from blendcast.local.broker import Broker
from blendcast.logs import is_not_aiokafka_error

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

logging.getLogger("asyncio").addFilter(is_not_aiokafka_error)  # as in the worker


@pytest.fixture(scope="session")
def broker():
    """Real Apache Kafka. Tests share it, each with topics of its own."""
    with Broker({"log.cleaner.backoff.ms": 200}) as running:
        yield running
