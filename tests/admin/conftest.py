import pytest

from tests.admin.commands import Shell
from tests.kafka.deployment import DeploymentFixture


@pytest.fixture
def deployment(broker):
    return DeploymentFixture(broker.bootstrap)


@pytest.fixture
def shell(deployment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell(deployment)
