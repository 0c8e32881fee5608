import ast
import asyncio
import doctest
import json
import logging
import re
from pathlib import Path
from urllib.request import urlopen

from typer.main import get_command

from blendcast.api import blender
from blendcast.cli import COMMANDS, app
from blendcast.util.waiting import wait_until
from tests.examples.pages import ROOT, blocks, python, run_line
from tests.kafka.deployment import DeploymentFixture, rounds


async def test_the_python_page(deployment, monkeypatch):
    monkeypatch.setenv("BLENDCAST_INPUT_TOPIC", deployment.name("input"))
    page = doctest.DocTestParser().get_doctest(
        "".join(blocks("python.md", "pycon", deployment)), {}, "", "", 0
    )
    failed, attempted = doctest.DocTestRunner().run(page)
    assert (failed, attempted > 20) == (0, True)
    assert [event["type"] for event in await deployment.read("input")] == ["prediction", "outcome"]
    assert doctest.testmod(blender).failed == 0


async def test_the_tutorial_from_each_producer_to_the_metrics(broker, shell, caplog):
    """With two partitions, the two clients' own hashes disagree on where sales/paris belongs."""

    async def weights_are_exported():
        with await asyncio.to_thread(urlopen, f"http://127.0.0.1:{port}/metrics") as response:
            return re.search(r'blendcast_expert_weight\{.*stream="sales/berlin"', response.read().decode())

    caplog.set_level(logging.INFO, "blendcast")
    deployment = shell.deployment = DeploymentFixture(broker.bootstrap, partitions=2)
    shop, *producers, first_reader, second_reader = blocks("tutorial.md", "python", deployment)
    Path("shop.py").write_text(shop)
    async with deployment.worker(rule="auto"):
        for script in producers:
            await python(deployment, "-c", script)
        for script in (first_reader, second_reader):
            weights = ast.literal_eval(await python(deployment, "-c", script))["weights"]
            assert weights["gbm"] > 0.5

        await deployment.wait_until_caught_up()
        lines = "".join(blocks("tutorial.md", "sh", deployment, "4.")).splitlines()
        inspected, _, rejected = [await run_line(shell, line) for line in lines]
        assert "Rounds learned: 200." in inspected
        assert "holds no records" in rejected
        [port] = [record.metrics_port for record in caplog.records if record.message == "started"]
        await wait_until(weights_are_exported)

    [(uid, variable)] = re.findall(r"/d/([\w-]+)\?var-(\w+)=", (ROOT / "docs/tutorial.md").read_text())
    dashboard = json.loads((ROOT / "deploy/grafana/dashboards/stream.json").read_text())
    assert dashboard["uid"] == uid
    assert variable in [one["name"] for one in dashboard["templating"]["list"]]


async def test_the_commands_on_the_recording_page(deployment, shell):
    await deployment.process_events(rounds(range(30), ["load/paris", "price/north"]))
    for line in "".join(blocks("recording.md", "sh", deployment)).splitlines():
        await run_line(shell, line)
    assert Path("hour.html").exists()


def test_the_commands_page_has_every_command_and_no_flag_that_is_gone():
    page = (ROOT / "docs" / "commands.md").read_text()
    assert sorted(re.findall(r"^\| \[?`(\w+)[^|]*\|[^|]*\|[^|]*\|$", page.split("\n## ")[0], re.M)) == sorted(
        COMMANDS
    )
    commands = get_command(app).commands.values()
    flags = {flag for command in commands for one in command.params for flag in one.opts}
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", page)) - {"--help"} <= flags
