import pytest

from tests.faults.cluster import Cluster


@pytest.fixture(scope="package")
def cluster():
    with Cluster(1) as cluster:
        yield cluster
