import pytest

from tests.admin.conftest import deployment as deployment
from tests.admin.conftest import shell as shell
from tests.examples.pages import ROOT


@pytest.fixture(autouse=True)
def as_in_a_clone(shell, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
