import pytest

from tests.kafka.deployment import DeploymentFixture


@pytest.fixture
def deployment(broker):
    return DeploymentFixture(broker.bootstrap)
