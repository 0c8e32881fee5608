"""After a move, every stream goes on exactly as if there had been none."""

import json
from collections import defaultdict
from contextlib import aclosing

import msgspec
import pytest

from blendcast.admin import repartition
from blendcast.engine import Engine, Policy, parse_state_key
from blendcast.errors import BlendcastError, RetriableKafkaError
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.kafka.partitioning import get_partition
from blendcast.kafka.service import open_service
from blendcast.kafka.takeover import take_over
from blendcast.worker.recovery import WorkerOptions, recover_partition
from tests.admin.commands import ODD, expire
from tests.kafka.deployment import DeploymentFixture, outcome, prediction, rounds

STREAMS = [ODD, *(f"load/{number}" for number in range(8))]
SETTINGS = {"rule": "mlpol", "wait": "1h"}
NOW = ("--yes", "--wait", "0s")


def by_stream(blends):
    found = defaultdict(list)
    for blend in blends:
        found[blend["stream"]].append(blend)
    return found


async def assert_blends_match_one_engine(deployment, *chunks):
    engine = Engine([Policy(**SETTINGS)])
    engine.process_records([json.dumps(event).encode() for chunk in chunks for event in chunk])
    expected = json.loads(msgspec.json.encode(engine.take_output(encode=True).decode_blends()))
    assert by_stream(await deployment.read("blends")) == by_stream(expected)


async def test_weights_open_rounds_and_mutes_move_with_their_streams(deployment, shell):
    large = [prediction(n, name, a=1.0, b=2.0) for name in STREAMS[:3] for n in range(100, 300)]
    incomplete = [prediction(5, name, a=5.0) for name in STREAMS]
    before = [*rounds(range(5), STREAMS), *large, *incomplete, {"type": "mute", "stream": ODD, "expert": "c"}]
    after = [
        *(prediction(5, name, b=7.0, c=1.0) for name in STREAMS),
        *(outcome(150, 1.0, name) for name in STREAMS[:3]),
        *rounds(range(6, 9), STREAMS),
    ]
    await deployment.process_events(before, **SETTINGS)
    assert "Moved 9 streams" in await shell("repartition", "--partitions", 3, *NOW)
    for partition in range(3):
        owners = {key.stream_name for key in map(parse_state_key, await deployment.state(partition)) if key}
        assert owners == {name for name in STREAMS if get_partition(name, 3, "murmur2") == partition}
    await shell("record", "--out", "0.jsonl", "--live")
    await deployment.process_events(after, **SETTINGS)

    await assert_blends_match_one_engine(deployment, before, after)
    assert await deployment.read("rejected") == []
    assert (await shell.json("doctor"))["ok"]
    assert "already lie in 3" in await shell("repartition")
    await shell("record", "--out", "1.jsonl", "--after", "0.jsonl")
    assert "the 36 live blends" in await shell("replay", "1.jsonl", "--verify")
    assert "came from `repartition`" in await shell("record", "--out", "across.jsonl")


async def test_a_topic_that_grew_under_its_producers_loses_nothing(broker, shell):
    deployment = shell.deployment = DeploymentFixture(broker.bootstrap, partitions=2)
    chunks = [rounds(range(first, first + 2), STREAMS) for first in (0, 2, 4, 6, 8)]
    await deployment.process_events(chunks[0], **SETTINGS)
    await deployment.send(chunks[1])
    await repartition.add_partitions(deployment.kafka, 5)
    await deployment.send(chunks[2])
    for event in chunks[3]:  # from a producer that has not yet noticed
        await deployment.produce(
            "input", json.dumps(event).encode(), partition=get_partition(event["stream"], 2, "murmur2")
        )
    await deployment.produce(
        "input", b"not JSON", json.dumps(prediction(0, ODD, a=1.0)).encode(), partition=4
    )
    with pytest.raises(BlendcastError, match="blendcast repartition"):
        await deployment.serve(**SETTINGS)
    assert "run: blendcast repartition" in (await shell.run("doctor")).output

    assert "processed 110 unread records" in await shell("repartition", *NOW)
    await deployment.process_events(chunks[4], **SETTINGS)
    await assert_blends_match_one_engine(deployment, *chunks)
    rejected = [(one["reason"], one["partition"]) for one in await deployment.read("rejected")]
    assert rejected == [("bad_json", 4), ("after_outcome", 4)]


async def test_a_run_that_fails_can_be_repeated(deployment, shell, monkeypatch):
    write_state = repartition._StateMover.write_state

    async def write_state_then_fail(mover):
        await write_state(mover)
        raise RetriableKafkaError("the broker went away")

    chunks = [rounds(range(first, first + 2), STREAMS) for first in (0, 2, 4)]
    await deployment.process_events(chunks[0], **SETTINGS)
    await deployment.send(chunks[1])
    with monkeypatch.context() as patch:
        patch.setattr(repartition._StateMover, "write_state", write_state_then_fail)
        assert "went away" in await shell.error("repartition", "--partitions", 2, *NOW)
    await shell("repartition", "--partitions", 2, *NOW)
    await deployment.process_events(chunks[2], **SETTINGS)
    await assert_blends_match_one_engine(deployment, *chunks)


async def test_the_partitioner_changes_only_when_asked(broker, shell):
    deployment = shell.deployment = DeploymentFixture(broker.bootstrap, partitions=3)
    await deployment.create("blends", 1)
    before, after = rounds(range(3), STREAMS), rounds(range(3, 5), STREAMS)
    await deployment.process_events(before, **SETTINGS)
    deployment.fields["partitioner"] = "crc32"
    assert "--partitioner" in await shell.error("repartition", *NOW)
    await shell("repartition", "--partitioner", "crc32", *NOW)
    await deployment.process_events(after, **SETTINGS)
    await assert_blends_match_one_engine(deployment, before, after)


async def test_rounds_close_by_the_times_in_the_log(broker, shell):
    """One partition's clock is far ahead of the other's, whose rounds must not close early for that."""
    deployment = shell.deployment = DeploymentFixture(broker.bootstrap, partitions=2)
    slow, other = ({get_partition(name, 2, "murmur2"): name for name in STREAMS}[n] for n in (0, 1))
    settings = {"experts": ["a", "b"], "late": "ignore"}
    await deployment.process_events(wait="300ms", **settings)
    await deployment.send(
        [prediction(0, slow, a=1.0), prediction(0, slow, b=2.0), prediction(1, slow, a=1.0)]
    )
    await shell("repartition", "--partitions", 3, "--yes", "--wait", "400ms")
    await deployment.send([prediction(0, other, a=1.0, b=1.0)])
    await shell("repartition", "--partitions", 4, *NOW)
    blends = by_stream(await deployment.read("blends"))[slow]
    assert [(blend["round"], blend["reason"]) for blend in blends] == [(0, "complete"), (1, "deadline")]


async def test_partitions_that_a_rolling_restart_left_under_different_settings(broker, shell, monkeypatch):
    deployment = shell.deployment = DeploymentFixture(broker.bootstrap, partitions=2)
    before, after = rounds(range(3), STREAMS), rounds(range(3, 5), STREAMS)
    await deployment.process_events(before, **SETTINGS)
    options = WorkerOptions(settings=deployment.settings(**SETTINGS | {"wait": "2h"}))
    async with (
        aclosing(TransactionalProducer(deployment.kafka, 1)) as producer,
        open_service(deployment.kafka) as service,
    ):
        barrier_offset = await take_over(producer, deployment.kafka, service.topics, 1)
        await recover_partition(options, service, 1, producer, barrier_offset)

    assert "change rule from 'mlpol'" in await shell.error("repartition", "--partitions", 3, *NOW)
    monkeypatch.setenv("BLENDCAST_RULE", "mlpol")
    monkeypatch.setenv("BLENDCAST_WAIT", "2h")
    await shell("repartition", *NOW)
    assert [(await deployment.restored(n)).engine.policies[0].wait for n in range(3)] == [7_200_000] * 3
    await deployment.process_events(after, **SETTINGS)
    await assert_blends_match_one_engine(deployment, before, after)


async def test_refusals_change_nothing(broker, shell):
    deployment = shell.deployment = DeploymentFixture(broker.bootstrap, partitions=2)
    async with deployment.worker():
        await deployment.send(rounds([0], STREAMS))
        await deployment.wait_until_caught_up()
        assert "stop them all" in await shell.error("repartition", "--partitions", 3, *NOW)
    assert "cannot take any away" in await shell.error("repartition", "--partitions", 1, *NOW)
    assert (await shell.run("repartition", "--partitions", 3, typed="n\n")).exit_code == 1
    deployment.fields["group"] = "another"
    assert "belongs to the group" in await shell.error("repartition", "--partitions", 3, *NOW)
    assert len(await deployment.state_ends()) == 2


async def test_expired_input_is_skipped_only_with_force_resume(deployment, shell):
    await deployment.process_events(rounds(range(2), STREAMS))
    await deployment.send(rounds([2], STREAMS))
    await expire(deployment, "input")
    assert "repartition --force-resume" in await shell.error("repartition", "--partitions", 2, *NOW)
    assert "Moved 9 streams" in await shell("repartition", "--force-resume", *NOW)
