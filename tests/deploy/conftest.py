import pytest

from tests.deploy.compose import staging, up
from tests.deploy.stage import borrowed_image


@pytest.fixture(scope="module")
def stage():
    with staging() as made:
        yield made


@pytest.fixture(scope="module")
def image():
    return borrowed_image()


@pytest.fixture(scope="module")
def stack(stage, image):
    with up(stage, image) as running:
        # Long enough for every rate and window to hold several samples.
        running.prometheus.wait_for('count_over_time(blendcast_regret{stream="flu/06"}[1m]) >= 5', 180)
        yield running
