"""`record` on a real broker, and `replay --verify` on what it wrote."""

import asyncio
import gzip
import json
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from blendcast.api import replay
from blendcast.recording.frames import FORMAT_VERSION
from tests.admin.commands import ODD, expire
from tests.kafka.deployment import DeploymentFixture, outcome, prediction, rounds


def lines_of(name):
    return [json.loads(line) for line in Path(name).read_bytes().splitlines()]


def recorded(name, kind):
    return [line for line in lines_of(name) if line.get("type") == kind]


async def verified(shell, name):
    """The number of blends, which were all the same."""
    verdict = await shell.json("replay", name, "--verify")
    assert verdict["verified"], verdict
    return sum(verdict["blends"].values())


async def test_blends_of_every_reason_are_reproduced(deployment, shell):
    async with deployment.worker(rule="auto", wait="50ms"):
        await deployment.send([*rounds(range(5), ["s", ODD]), prediction(5, a=5.1)])
        await deployment.read("blends", at_least=11)
        await deployment.send([prediction(5, b=7.0), prediction(6, a=6.1), outcome(6, 6.0)])
        await deployment.wait_until_caught_up()
        assert "13 live blends" in await shell("record", "--out", "day.jsonl.gz")

    verdict = await shell.json("replay", "day.jsonl.gz", "--verify", "--out", "blends.jsonl")
    assert verdict["blends"] == {"complete": 8, "outcome": 3, "deadline": 1, "revised": 1}
    assert lines_of("blends.jsonl") == await deployment.read("blends")
    assert gzip.decompress(Path("day.jsonl.gz").read_bytes()).startswith(b'{"blendcast":"recording"')
    assert "13 live blends, bit for bit" in await shell("replay", "day.jsonl.gz", "--verify")


async def test_valid_and_invalid_records_are_replayed_unchanged(deployment, shell):
    block = [prediction(n, a=1.0, b=2.0) for n in range(3)]
    odd = [
        json.dumps(block, indent=2).encode(),
        json.dumps(
            [prediction(3, a=1.0, b=float("nan")), prediction(4, a=1.0, b=3.0) | {"time": 4e12}]
        ).encode(),
        json.dumps(outcome(0, 1.0) | {"time": 4e12}).encode(),
        b'{"blendcast":"end",' + json.dumps(outcome(1, 1.0)).encode()[1:],
        b'{"type":"blend","stream":"s"}',
        b"\xff\xfe not JSON\n",
        b"",
        b"[]",
        json.dumps(outcome(3, 1.0)).encode() + b"\r\n",
        json.dumps(prediction(5, a=1.0, b=2.0)).encode(),
    ]
    async with deployment.worker():
        await deployment.produce("input", *odd)
        await deployment.wait_until_caught_up()
    await shell("record", "--out", "day.jsonl")
    assert await verified(shell, "day.jsonl") == len(await deployment.read("blends")) == 6
    await shell("replay", "day.jsonl", "--rule", "ewa", "--out", "plain.jsonl")
    assert lines_of("plain.jsonl") == await deployment.read("blends")


async def test_the_first_difference_is_named(deployment, shell):
    await deployment.process_events(rounds(range(6)))
    await shell("record", "--out", "day.jsonl")
    text = Path("day.jsonl").read_text()
    lines = text.splitlines(keepends=True)
    blends = [number for number, line in enumerate(lines) if line.startswith('{"type":"blend"')]

    async def error_with(content):
        Path("changed.jsonl").write_text(content)
        return await shell.error("replay", "changed.jsonl", "--verify")

    changed = await error_with(text.replace('"a": 3.1', '"a": 3.1000000000001'))
    assert f"after 3 equal blends, changed.jsonl differs at line {blends[3] + 1}" in changed
    assert "stream 's', round 3, revision 0: value was" in changed
    assert (await shell.json("replay", "changed.jsonl", "--verify"))["difference"]["live"]["round"] == 3
    assert "the next live blend is none" in await error_with(text.replace(lines[blends[-1]], ""))
    assert "the replay's is none" in await error_with(text.replace(lines[blends[-1]], 2 * lines[blends[-1]]))
    assert "truncated" in await error_with("".join(lines[:-1]))
    assert "format version 200" in await error_with(
        text.replace(f'"version":{FORMAT_VERSION}', '"version":200')
    )
    assert "only a file from `blendcast record`" in await error_with(json.dumps(outcome(1, 1.0)))


async def test_a_blend_that_no_input_explains_is_a_difference(deployment, shell):
    await deployment.process_events(rounds(range(2)))
    stray = (await deployment.read("blends"))[-1] | {"round": 9}
    await deployment.produce("blends", json.dumps(stray, separators=(",", ":")).encode(), key=b"s")
    await shell("record", "--out", "day.jsonl")
    assert "round 9, revision 0, and the replay's is none" in await shell.error(
        "replay", "day.jsonl", "--verify"
    )


async def test_a_range_of_time_or_offsets_starts_from_the_state_that_it_had(deployment, shell):
    async def now():
        await asyncio.sleep(0.01)
        moment = datetime.fromtimestamp(time.time(), UTC).isoformat()
        await asyncio.sleep(0.01)
        return moment

    await deployment.send(rounds(range(4)))
    since = await now()
    await deployment.send(rounds(range(4, 7)))
    until = await now()
    await deployment.process_events(rounds(range(7, 9)))

    await shell("record", "--out", "times.jsonl", "--since", since, "--until", until)
    assert [blend["round"] for blend in recorded("times.jsonl", "blend")] == [4, 5, 6]
    assert await verified(shell, "times.jsonl") == 3
    await shell("record", "--out", "offsets.jsonl", "--from-offset", 3, "--to-offset", 11)
    assert [blend["round"] for blend in recorded("offsets.jsonl", "blend")] == [2, 3, 4, 5]
    assert await verified(shell, "offsets.jsonl") == 4


@pytest.mark.parametrize("blend_partitions", [3, 2])
async def test_chosen_streams_of_several_partitions(broker, shell, blend_partitions):
    deployment = shell.deployment = DeploymentFixture(broker.bootstrap, partitions=3)
    await deployment.create("blends", blend_partitions)
    streams = [f"{kind}/{number}" for kind in ("load", "price") for number in range(5)]
    async with deployment.worker(wait="30ms"):
        await deployment.send([*rounds(range(3), streams), *(prediction(3, name, a=1.0) for name in streams)])
        await deployment.read("blends", at_least=40)
    await shell("record", "--out", "all.jsonl")
    await shell("record", "--out", "some.jsonl", "--stream", "load/*", "--stream", "price/1")

    assert await verified(shell, "all.jsonl") == 40
    assert await verified(shell, "some.jsonl") == 24
    assert "price/2" not in Path("some.jsonl").read_text()
    assert "add --partition" in await shell.error("record", "--out", "x.jsonl", "--from-offset", 1)


async def test_a_change_of_settings_takes_effect_at_its_offset(deployment, shell):
    await deployment.process_events([*rounds(range(4)), prediction(4, a=4.0)], wait="1h")
    await deployment.process_events(rounds(range(5, 8)), rule="mlpol", experts=["a"], relearn=True)
    await shell("record", "--out", "day.jsonl")

    settings = [line for line in lines_of("day.jsonl") if line.get("blendcast") == "settings"]
    assert [one["policies"][0]["rule"] for one in settings] == ["ewa", "mlpol"]
    assert await verified(shell, "day.jsonl") == 8


async def test_recordings_chain_from_the_live_state_once_the_log_has_expired(deployment, shell):
    await deployment.process_events([*rounds(range(5)), prediction(5, a=5.0)], wait="1h")
    await expire(deployment, "input")
    await expire(deployment, "blends")
    assert "replayed but not verified" in await shell("record", "--out", "lone.jsonl")
    refusal = await shell.error("replay", "lone.jsonl", "--verify")
    assert "has expired" in refusal
    assert "record --live" in refusal

    await shell("record", "--out", "0.jsonl", "--live")
    await deployment.process_events([prediction(5, b=6.0), *rounds(range(6, 9))], wait="1h")
    await shell("record", "--out", "1.jsonl", "--after", "0.jsonl")
    await expire(deployment, "input")
    await deployment.process_events(rounds(range(9, 11)), wait="2h")
    await shell("record", "--out", "2.jsonl", "--after", "1.jsonl")

    assert [await verified(shell, f"{number}.jsonl") for number in range(3)] == [0, 4, 2]
    Path("all.jsonl").write_bytes(b"".join(Path(f"{number}.jsonl").read_bytes() for number in range(3)))
    assert await verified(shell, "all.jsonl") == 6
    assert "not verified" in await shell("record", "--out", "gap.jsonl", "--after", "0.jsonl")


async def test_a_chain_misses_and_repeats_nothing_while_the_service_is_busy(deployment, shell):
    async def traffic():
        while not done.is_set():
            await deployment.send(rounds([len(sent)], ["s", "t"]))
            sent.append(True)

    done, sent = asyncio.Event(), []
    async with deployment.worker(), asyncio.TaskGroup() as tasks:
        sending = tasks.create_task(traffic())
        try:
            await deployment.read("blends", at_least=4)
            await shell("record", "--out", "0.jsonl", "--live", "--seconds", 0.2)
            await shell("record", "--out", "1.jsonl", "--after", "0.jsonl", "--seconds", 0.1)
        finally:
            done.set()
        await sending
        await deployment.wait_until_caught_up()
    await shell("record", "--out", "2.jsonl", "--after", "1.jsonl")

    chained = [blend for number in range(3) for blend in recorded(f"{number}.jsonl", "blend")]
    assert chained == (await deployment.read("blends"))[-len(chained) :]
    assert sum([await verified(shell, f"{number}.jsonl") for number in range(3)]) == len(chained) > 0


async def test_input_that_no_worker_has_read_is_left_out_of_the_comparison(deployment, shell, monkeypatch):
    monkeypatch.setattr("blendcast.admin.recorder._CATCH_UP_SECONDS", 0)
    await deployment.process_events(rounds(range(2)))
    await deployment.send(rounds(range(2, 5)))
    assert "No worker had read the last 6" in await shell("record", "--out", "day.jsonl")
    verdict = await shell.json("replay", "day.jsonl", "--verify")
    assert (verdict["verified"], verdict["events"], verdict["unread"]) == (True, 4, 6)


async def test_a_plain_replay_takes_the_recorded_settings_and_if_asked_the_live_weights(broker, shell):
    def values(blends):
        return sorted((blend["stream"], blend["round"], blend["value"]) for blend in blends)

    deployment = shell.deployment = DeploymentFixture(broker.bootstrap, partitions=2)
    streams, settings = [f"s{number}" for number in range(4)], {"loss": "absolute", "eta": 0.05}
    await deployment.process_events(rounds(range(3), streams), **settings)
    await shell("record", "--out", "0.jsonl")
    await deployment.process_events(rounds(range(3, 6), streams), **settings)
    await shell("record", "--out", "1.jsonl", "--after", "0.jsonl")

    await shell("replay", "0.jsonl", "--out", "cold.jsonl")
    await shell("replay", "1.jsonl", "--load-state", "1.jsonl", "--out", "warm.jsonl")
    assert values(lines_of("cold.jsonl") + lines_of("warm.jsonl")) == values(await deployment.read("blends"))
    compared = replay("1.jsonl", rule="mlpol,mean")
    assert (compared.rules, compared.loss) == (["mlpol", "mean"], "absolute")


async def test_a_recording_can_be_sent_to_another_service(broker, deployment, shell):
    await deployment.process_events(rounds(range(4)))
    await shell("record", "--out", "day.jsonl", "--events-only")
    assert "--events-only left out" in await shell.error("replay", "day.jsonl", "--verify")

    other = shell.deployment = DeploymentFixture(broker.bootstrap)
    await shell("send", "day.jsonl")
    await other.process_events()
    assert await other.read("blends") == await deployment.read("blends")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--since", "yesterday"], "--since takes a time"),
        (["--since", "1h", "--until", "2h"], "must be"),
        (["--since", "1h", "--live"], "either --live or --since"),
        ([], "there is no topic"),
    ],
)
async def test_invalid_arguments_are_reported_and_create_no_file(shell, flags, cause):
    assert cause in await shell.error("record", "--out", "day.jsonl", *flags)
    assert not list(Path().iterdir())
