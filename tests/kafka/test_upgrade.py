"""A worker of release 0.1.0 stops, and this one continues from its state topic."""

import asyncio
import io
import itertools
import subprocess
import tarfile
from pathlib import Path

import pytest

from blendcast.engine import FORMAT_VERSION
from blendcast.kafka.checkpoint import parse_metadata
from blendcast.local.worker import WorkerProcess
from tests.kafka.deployment import DeploymentFixture, outcome, prediction, rounds

RELEASE_COMMIT = "b0d8d3e"
SETTINGS = {"rule": "ewa", "wait": "1h"}
SMALL_STREAMS = [f"small/{number}" for number in range(5)]
LARGE_PENDING_COUNT = 1000


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    """The release's source and a settings file. It needs a clone with the project's history."""
    directory = tmp_path_factory.mktemp("release")
    command = ["git", "archive", RELEASE_COMMIT, "service"]
    archive = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory)
    lines = ["[defaults]", *(f'{key} = "{value}"' for key, value in SETTINGS.items())]
    (directory / "blendcast.toml").write_text("\n".join(lines))
    return directory


async def run_release(deployment, directory, events, *, kill=False):
    """Have the release process `events`, then stop it. With `kill`, it gets SIGKILL while input arrives."""

    async def send_continuously():
        for number in itertools.count():
            await deployment.send(rounds([number], ["busy"]))
            has_sent.set()

    has_sent = asyncio.Event()
    variables = deployment.variables | {"PYTHONPATH": str(directory / "service")}
    flags = ("--config", str(directory / "blendcast.toml"))
    with WorkerProcess(deployment.kafka.bootstrap, *flags, variables=variables) as worker:
        await asyncio.to_thread(worker.wait_until_ready)
        await deployment.send(events)
        if kill:
            sender = asyncio.create_task(send_continuously())
            await has_sent.wait()
            await deployment.wait_until_caught_up()
            worker.kill()
            sender.cancel()
            await asyncio.wait([sender])
        else:
            await deployment.wait_until_caught_up()
            assert await asyncio.to_thread(worker.stop) == 0


def get_format_versions(records):
    return {value[0] for key, value in records.items() if key.startswith((b"s/", b"p/"))}


@pytest.mark.parametrize("kill", [False, True], ids=["SIGTERM", "SIGKILL"])
async def test_upgrade_keeps_weights_and_pending_rounds(broker, release_directory, kill):
    deployment = DeploymentFixture(broker.bootstrap, session_timeout="3s")
    all_streams = [*SMALL_STREAMS, "large"]
    pending_rounds = range(20, 20 + LARGE_PENDING_COUNT)
    events = [
        *rounds(range(20), [*all_streams, "idle"]),
        *(prediction(20, stream, a=20.5, b=23.0) for stream in SMALL_STREAMS),
        *(prediction(21, stream, a=21.5) for stream in SMALL_STREAMS),  # open until `b` reports
        *(prediction(number, "large", a=number + 0.5, b=number - 2.0) for number in pending_rounds),
    ]
    await run_release(deployment, release_directory, events)
    first_outcomes = [outcome(20, 20.0, stream) for stream in all_streams]
    if kill:
        await run_release(deployment, release_directory, first_outcomes, kill=True)
    else:
        await deployment.send(first_outcomes)
    records = await deployment.state()
    checkpoint, _ = parse_metadata(records)
    assert get_format_versions(records) == {1}
    assert any(key.startswith(b"p/") and key.endswith(b"/large") for key in records)
    assert (checkpoint.replay_start_offset < checkpoint.next_offset) == kill

    events = [
        *(prediction(21, stream, b=24.0) for stream in SMALL_STREAMS),
        *(outcome(21, 21.0, stream) for stream in all_streams),
        *rounds([5000], all_streams),
    ]
    await deployment.process_events(events, **SETTINGS)

    # The idle stream is not rewritten, so this restore reads both versions.
    assert get_format_versions(await deployment.state()) == {1, FORMAT_VERSION}
    engine = (await deployment.restored()).engine
    assert [engine.get_scorecard(stream).rounds for stream in all_streams] == [23] * len(all_streams)
    assert engine.get_scorecard("idle").rounds == 20
    assert [round_.label for round_ in engine.iterate_rounds("large")] == list(pending_rounds[2:])
    assert (await deployment.audit()).rejected == 0
