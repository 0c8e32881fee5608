"""`make rehearse`: the stack's tests again, on what the Dockerfile's own commands build. It takes minutes."""

import os
from pathlib import Path

import pytest

from tests.deploy.stage import build_image, launch
from tests.deploy.test_stack import *  # noqa: F403


@pytest.fixture(scope="module")
def image(stage):
    return build_image(stage)


def test_the_worker_needs_no_root_and_compiles_nothing(stack, stage, image):
    def kernels(folder):
        return {file.name: file.read_bytes() for file in Path(stage(folder)).rglob("*.nb?")}

    assert kernels("/tmp/kernels") == kernels("/opt/blendcast/kernels") != {}
    assert Path(stage("/tmp/kernels")).stat().st_uid == (os.geteuid() or image.user)


def test_other_commands_run_in_the_image(stage, image):
    stage.copy(Path(__file__).parents[2] / "examples" / "load.csv", "/etc/load.csv")
    log = stage.root / "replay.log"
    assert launch(stage, image, ["replay", "/etc/load.csv", "--json"], {}, log).wait(300) == 0, (
        log.read_text()
    )
