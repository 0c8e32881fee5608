"""`serve`, `send` and `demo`, run as a user runs them."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from blendcast.kafka.checkpoint import parse_metadata
from blendcast.local.broker import free_port
from blendcast.local.worker import WorkerProcess
from tests.kafka.deployment import DeploymentFixture, prediction, rounds

BLENDCAST = [sys.executable, "-m", "blendcast"]
TABLE = "stream,round,outcome,a,b\n" + "".join(
    f"s{stream},{n},{n % 5},{n % 5 + 0.1 * stream},{n % 7}\n" for n in range(50) for stream in range(6)
)


def run(*arguments, variables=()):
    command = [*BLENDCAST, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | dict(variables), capture_output=True, text=True)


def final_values(blends):
    return {(blend["stream"], str(blend["round"])): blend["value"] for blend in blends}


async def test_a_table_that_is_sent_gets_the_blends_of_its_replay(broker, tmp_path):
    deployment, table, out = (
        DeploymentFixture(broker.bootstrap, partitions=3),
        tmp_path / "t.csv.gz",
        tmp_path / "out.jsonl",
    )
    table.write_bytes(gzip.compress(TABLE.encode()))

    with WorkerProcess(broker.bootstrap, "--loss", "absolute", variables=deployment.variables) as worker:
        worker.wait_until_ready()
        for _ in range(2):
            assert "Sent 600 records" in run("send", table, variables=deployment.variables).stdout
        await deployment.wait_until_caught_up()
        assert worker.stop() == 0
        assert all(json.loads(line)["level"] != "error" for line in worker.output.splitlines())

    run("replay", table, "--loss", "absolute", "--out", out)
    blends = await deployment.read("blends")
    assert len(blends) == 300
    assert final_values(blends) == final_values(map(json.loads, out.read_text().splitlines()))
    position, _ = parse_metadata(await deployment.state())
    assert position.replay_start_offset == position.next_offset  # SIGTERM wrote all state


async def test_history_trains_the_service_and_publishes_nothing(deployment, tmp_path):
    (table := tmp_path / "t.csv").write_text(TABLE)
    assert run("send", table, "--history", variables=deployment.variables).returncode == 0
    await deployment.process_events([prediction(50, "s1", a=1.0, b=2.0)])

    [blend] = await deployment.read("blends")
    assert blend["weights"]["a"] > 0.9


async def test_invalid_recording_line_is_reported_and_still_sent(deployment, tmp_path):
    lines = [json.dumps(event) for event in rounds([1])]
    (recording := tmp_path / "r.jsonl").write_text("\n".join([lines[0], "{broken", "", lines[1]]))
    assert "r.jsonl, line 2" in run("send", recording, variables=deployment.variables).stderr
    await deployment.process_events()
    assert (len(await deployment.read("blends")), len(await deployment.read("rejected"))) == (1, 1)


def test_a_table_without_streams_needs_a_name(tmp_path):
    (table := tmp_path / "t.csv").write_text("round,outcome,a,b\n1,1,1,2\n")
    assert "--stream NAME" in run("send", table).stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--rule", "best"], "bad setting"), ([], "127.0.0.1:{port}")],
    ids=["bad setting", "no broker"],
)
def test_a_failure_to_start_is_one_line_that_names_the_cause(flags, cause):
    port = free_port()
    variables = {"BLENDCAST_TIMEOUT": "200ms", "BLENDCAST_BOOTSTRAP": f"127.0.0.1:{port}"}
    result = run("serve", "--metrics-port", 0, *flags, variables=variables)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert cause.format(port=port) in line


def test_the_demo_shows_weights_and_cleans_up_on_ctrl_c(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    with (output := tmp_path / "output").open("w") as file:
        variables = os.environ | {"TMPDIR": str(temporary), "PYTHONUNBUFFERED": "1"}
        demo = subprocess.Popen([*BLENDCAST, "demo", "--seconds", "120"], env=variables, stdout=file)
    while demo.poll() is None and "regret" not in output.read_text().lower():
        time.sleep(0.1)
    children = psutil.Process(demo.pid).children(recursive=True)
    demo.send_signal(signal.SIGINT)

    assert demo.wait(60) == 0
    assert len(children) >= 2
    assert not any(child.is_running() for child in children)
    assert not list(temporary.iterdir())
