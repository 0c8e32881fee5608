import pytest

from tests.security.cluster import secure_cluster, token_endpoint


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with secure_cluster(tmp_path_factory.mktemp("certificates")) as running:
        yield running


@pytest.fixture
def issuer(cluster):
    with token_endpoint(cluster.folder) as running:
        yield running
