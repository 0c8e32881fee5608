import asyncio
import subprocess

from blendcast.admin import control
from tests.admin.commands import ODD, is_text
from tests.kafka.deployment import DeploymentFixture, outcome, prediction, rounds


async def last_weights(deployment):
    await deployment.wait_until_caught_up()
    return (await deployment.read("blends"))[-1]["weights"]


async def test_each_control_takes_effect_is_audited_and_replays_exactly(deployment, shell, monkeypatch):
    monkeypatch.setenv("LOGNAME", "on-call")
    async with deployment.worker():
        await deployment.send(rounds(range(5)))
        await deployment.wait_until_caught_up()
        assert "Done: mute 'a' in stream 's'" in await shell(
            "control", "mute", "s", "a", "--note", "bad feed"
        )
        await deployment.send(rounds([5]))
        assert await last_weights(deployment) == {"b": 1.0}
        assert (await shell.json("inspect", "s"))["horizons"][0]["experts"]["a"]["status"] == "muted"

        await shell("control", "unmute", "s", "a")
        await deployment.send(rounds([6]))
        assert (await last_weights(deployment))["a"] > 0.9

        await shell("control", "reset", "s", "--yes")
        await deployment.send(rounds([7]))
        assert await last_weights(deployment) == {"a": 0.5, "b": 0.5}

        await shell("control", "retire", "s", "b", typed="y\n")
        assert list((await shell.json("inspect", "s"))["horizons"][0]["experts"]) == ["a"]
        await shell("control", "delete", "s", "--yes")
        assert "no stream 's'" in await shell.error("inspect", "s")

    mute = {"type": "mute", "stream": "s", "expert": "a", "note": "bad feed", "by": "on-call"}
    assert mute in await deployment.read("input")
    await shell("record", "--out", "day.jsonl")
    assert "the 8 live blends" in await shell("replay", "day.jsonl", "--verify")


async def test_control_with_invalid_arguments_sends_no_event(deployment, shell):
    await deployment.process_events([prediction(0, "load", gbm=1.0), outcome(0, 1.0, "load")])
    for words, cause in [
        (["mute", "laod", "gbm"], "did you mean 'load'"),
        (["mute", "load", "gmb"], "did you mean 'gbm'"),
        (["unmute", "load", "gbm"], "is not muted"),
        (["mute", "load"], "takes a stream and an expert"),
        (["reset", "load", "gbm"], "takes a stream and no expert"),
        (["delete", "*", "--yes"], "no stream '*'"),
        (["delete", "price*", "--match"], "no stream matches"),
    ]:
        assert cause in await shell.error("control", *words)
    for answer in ("n\n", ""):
        assert (await shell.run("control", "delete", "load", typed=answer)).exit_code == 1
    assert len(await deployment.read("input")) == 2


async def test_a_pattern_reaches_the_streams_that_have_the_expert_on_every_partition(broker, shell):
    deployment = shell.deployment = DeploymentFixture(broker.bootstrap, partitions=3, partitioner="crc32")
    names = [f"load/{number}" for number in range(6)]
    async with deployment.worker():
        await deployment.send([*rounds([0], [*names, "price"]), prediction(0, "load/x", c=1.0)])
        await deployment.wait_until_caught_up()
        assert "and 5 more" in await shell("control", "mute", "load/*", "a", "--match")
    engines = [(await deployment.restored(partition)).engine for partition in range(3)]
    assert (
        sorted(
            name
            for engine in engines
            for name in engine.list_stream_names()
            if engine.describe_stream(name).muted
        )
        == names
    )


async def test_the_printed_command_works_in_a_shell_whatever_the_names(deployment, shell):
    async with deployment.worker():
        await deployment.send([prediction(0, ODD, **{"-a!": 1.0})])
        await deployment.wait_until_caught_up()
        text = await shell("control", "mute", "--", ODD, "-a!")
        assert is_text(text)
        script = text.partition("To undo: ")[2].replace("blendcast", r"printf '%s\0'", 1)
        words = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
        assert "Done: unmute" in await shell(*words.decode().split("\0")[:-1])


async def test_without_a_worker_the_event_waits_in_the_log(deployment, shell, monkeypatch):
    monkeypatch.setattr(control, "_APPLY_SECONDS", 0)
    await deployment.process_events(rounds([0]))
    assert "when a worker reads it" in await shell("control", "mute", "s", "a")
    assert "when a worker reads it" in await shell("control", "mute", "s", "new", "--unchecked")
    await deployment.process_events([prediction(1, a=1.0, b=2.0, new=3.0)])
    assert await last_weights(deployment) == {"b": 1.0}


async def test_control_event_rejected_by_the_worker_is_an_error(deployment, shell, monkeypatch):
    monkeypatch.setattr(
        control, "_validate_event", lambda *_: None
    )  # as if another operator had been quicker
    async with deployment.worker():
        await deployment.send(rounds([0]))
        await deployment.wait_until_caught_up()
        assert "rejected 1 of 1" in await shell.error("control", "unmute", "s", "a")


async def test_control_times_out_behind_an_open_input_transaction(deployment, shell, monkeypatch):
    monkeypatch.setattr(control, "_APPLY_SECONDS", 0.5)
    await deployment.process_events(rounds([0]))
    async with deployment.open_aiokafka_producer(
        transactional_id=f"{deployment.kafka.group}-input"
    ) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(deployment.name("input"), b"{}")
        assert "Sent: mute" in await asyncio.wait_for(shell("control", "mute", "s", "a"), 30)
