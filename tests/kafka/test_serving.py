"""A worker on real Kafka, when nothing goes wrong but the input."""

import asyncio
import base64
import json
import random
import time
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from blendcast.errors import BlendcastError
from blendcast.kafka import topics
from blendcast.kafka.checkpoint import parse_metadata
from blendcast.kafka.client.admin import open_admin
from blendcast.kafka.partitioning import get_partition
from blendcast.util.waiting import wait_until
from blendcast.worker import snapshots, ticker
from tests.kafka.audit import read_all
from tests.kafka.deployment import DeploymentFixture, outcome, prediction, rounds

STREAMS = [f"stream/{number}" for number in range(40)]


async def test_an_ordinary_consumer_reads_the_blends_keyed_by_stream(deployment):
    await deployment.process_events(rounds(range(20)))

    async with AIOKafkaConsumer(
        deployment.name("blends"),
        bootstrap_servers=deployment.kafka.bootstrap,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
    ) as consumer:
        records = [await asyncio.wait_for(consumer.getone(), 30) for _ in range(20)]
    blends = [json.loads(record.value) for record in records]
    assert {record.key for record in records} == {b"s"}
    assert [blend["round"] for blend in blends] == list(range(20))
    assert blends[-1]["weights"]["a"] > 0.9


@pytest.mark.parametrize("skew", [0, 3600], ids=["same clock", "our clock an hour ahead"])
async def test_a_deadline_passes_on_an_idle_topic(deployment, monkeypatch, skew):
    class Clock:
        monotonic = staticmethod(time.monotonic)
        time = staticmethod(lambda: time.time() + skew)

    monkeypatch.setattr(ticker, "time", Clock)
    async with deployment.worker(wait="700ms", experts=["a", "b"]):
        await deployment.send([prediction(1, a=4.0)])
        [blend] = await deployment.read("blends", at_least=1)

    assert (blend["reason"], blend["value"], blend["missing"]) == ("deadline", 4.0, ["b"])
    assert 1 <= len(await deployment.read("input")) - 1 <= 3  # the ticks
    await deployment.audit()


async def test_a_producers_clock_closes_no_round(deployment):
    async with deployment.worker(wait="1h", experts=["a", "b"]):
        await deployment.send([prediction(1, a=4.0)])
        next_year = int(time.time() + 3e7) * 1000
        await deployment.produce(
            "input", json.dumps(prediction(1, "other", a=1.0)).encode(), timestamp_ms=next_year
        )
        await deployment.wait_until_caught_up()
    assert await deployment.read("blends") == []


async def test_bad_records_are_rejected_with_their_bytes_and_stop_nothing(deployment):
    oversized = b'{"type":"outcome","pad":"' + b"x" * 5_000_000 + b'"}'
    bad = [b"{broken", b"\xff\xfe", b'{"type":"outcome","stream":"s","round":1,"value":"high"}', oversized]
    partly = b'{"type":"prediction","stream":"s","round":1,"values":{"a":NaN,"b":2.0}}'
    async with deployment.worker():
        await deployment.produce(
            "input", *bad, partly, b'{"type":"outcome","stream":"\\ud800","round":1,"value":1}'
        )
        await deployment.produce("input", None, key=b"only a key")
        await deployment.send([outcome(1, 2.0)])
        await deployment.wait_until_caught_up()

    rejected = await deployment.read("rejected")
    reasons = ["bad_json", "bad_json", "bad_value", "limit", "bad_value", "bad_event", "bad_json"]
    assert [message["reason"] for message in rejected] == reasons
    assert [message["offset"] for message in rejected] == list(range(7))
    assert [base64.b64decode(m["record"]) for m in rejected[:5]] == [r[: 256 * 1024] for r in [*bad, partly]]
    assert rejected[3]["length"] == len(oversized)
    assert [blend["value"] for blend in await deployment.read("blends")] == [2.0]


async def test_keys_and_header_names_need_not_be_utf8(deployment):
    events = [json.dumps(event).encode() for event in rounds(range(3))]
    async with deployment.worker(), deployment.open_aiokafka_producer() as producer:
        await deployment.produce("input", *events[:2], key=b"\xff not text")
        await deployment.produce("input", *events[2:4], key=None)
        batch = producer.create_batch()
        batch._builder = _DefaultRecordBatchBuilderPy(2, 0, False, -1, -1, -1, 10_000)  # it takes any name
        not_utf8 = SimpleNamespace(encode=lambda *_: b"\xff\xfe")
        batch.append(key=None, value=events[4], timestamp=None, headers=[(not_utf8, b"value")])
        batch.append(key=None, value=events[5], timestamp=None)
        await (await producer.send_batch(batch, deployment.name("input"), partition=0))
        await deployment.wait_until_caught_up()

    async with deployment.logs("input") as [log]:
        assert (await read_all(log))[4].headers == [("\ufffd\ufffd", b"value")]
    assert [blend["round"] for blend in await deployment.read("blends")] == [0, 1, 2]


async def test_input_that_its_producer_aborted_is_never_read(deployment):
    async with (
        deployment.worker(),
        deployment.open_aiokafka_producer(transactional_id=deployment.kafka.group + "x") as producer,
    ):
        for number, commits in enumerate([True, False, True, False]):
            await producer.begin_transaction()
            for event in rounds([number]):
                await producer.send_and_wait(deployment.name("input"), json.dumps(event).encode())
            await (producer.commit_transaction() if commits else producer.abort_transaction())
        await deployment.send(rounds([4]))
        blends = await deployment.read("blends", at_least=3)
    assert [blend["round"] for blend in blends] == [0, 2, 4]


@pytest.mark.parametrize("partitioner", ["murmur2", "crc32"])
async def test_a_stream_on_the_wrong_partition_is_rejected_with_the_fix(broker, partitioner):
    deployment = DeploymentFixture(broker.bootstrap, partitions=3, partitioner=partitioner)
    wrong = (get_partition("s", 3, partitioner) + 1) % 3
    async with deployment.worker():
        await deployment.send(rounds([1], STREAMS))
        await deployment.produce("input", json.dumps(prediction(1, a=1.0)).encode(), partition=wrong)
        await deployment.wait_until_caught_up()

    [message] = await deployment.read("rejected")
    assert (message["reason"], message["partition"]) == ("wrong_partition", wrong)
    assert (
        f"partitioner={'murmur2' if partitioner == 'murmur2' else 'consistent'}_random" in message["message"]
    )
    assert len(await deployment.read("blends")) == len(STREAMS)


async def test_blends_go_by_key_to_a_topic_with_other_partitions(deployment):
    await deployment.create("blends", partitions=3)
    await deployment.process_events(rounds(range(3), STREAMS))

    async with deployment.logs("blends") as logs:
        homes = {(record.key.decode(), log.partition) for log in logs for record in await read_all(log)}
    assert homes == {(stream, get_partition(stream, 3, "murmur2")) for stream in STREAMS}


async def test_oversized_blend_is_published_without_weights(deployment):
    levels = [level / 50 for level in range(1, 50)]
    values = {f"{seat:0>200}": dict.fromkeys(levels, 1.0) for seat in range(130)}
    await deployment.process_events([prediction(1, **values), outcome(1, 1.0), *rounds([1], ["next"])])

    large, following = await deployment.read("blends")
    assert (large["weights"], len(large["value"]), following["stream"]) == ({}, len(levels), "next")


async def test_workers_share_partitions_and_hand_them_over(broker, caplog):
    deployment = DeploymentFixture(broker.bootstrap, partitions=4)
    caplog.set_level("INFO", "blendcast")

    async def assigned(count):
        return any(len(record.partitions) == count for record in caplog.records if record.msg == "assigned")

    async with deployment.worker():
        await deployment.send(rounds(range(10), STREAMS))
        await deployment.wait_until_caught_up()
        async with deployment.worker():
            await wait_until(lambda: assigned(2))
            await deployment.send(rounds(range(10, 20), STREAMS))
            await deployment.wait_until_caught_up()
        await deployment.send(rounds(range(20, 30), STREAMS))
        await deployment.wait_until_caught_up()

    assert (await deployment.audit()).blends == 30 * len(STREAMS)
    kept = [record.from_memory for record in caplog.records if record.msg == "running"]
    assert kept.count(True) >= 2 and kept.count(False) >= 6


async def test_the_groups_offsets_follow_for_lag_tools(deployment):
    await deployment.process_events(rounds(range(5)))
    async with open_admin(deployment.kafka) as admin:
        offsets = await admin.aiokafka_admin.list_consumer_group_offsets(deployment.kafka.group)
    assert offsets[TopicPartition(deployment.name("input"), 0)].offset == 10


async def test_state_is_written_behind_and_all_of_it_once_the_input_is_quiet(deployment, monkeypatch):
    async def heads():
        return sum(key.startswith(b"s/") for key in await deployment.state())

    monkeypatch.setattr(snapshots, "MAX_DIRTY_SECONDS", 1e6)
    async with deployment.worker():
        await deployment.send(rounds(range(3), STREAMS))
        await deployment.wait_until_caught_up()
        position, _ = parse_metadata(await deployment.state())
        assert (await heads(), position.replay_start_offset) == (0, 0)
        await deployment.audit()

        monkeypatch.setattr(snapshots, "MAX_DIRTY_SECONDS", 0.5)
        await deployment.send(rounds([3]))
        await wait_until(heads)
        position, _ = parse_metadata(await deployment.state())
    assert position.replay_start_offset > 0


async def test_a_backlog_of_many_fetches_and_batches(deployment):
    noise = random.Random(1).random
    events = [
        event
        for n in range(60)
        for stream in range(300)
        for event in (
            prediction(n, f"s{stream}", **{e: noise() for e in "abcdefgh"}),
            outcome(n, noise(), f"s{stream}"),
        )
    ]
    await deployment.process_events(events)
    assert (await deployment.audit()).blends == 18_000


async def test_near_its_memory_limit_a_worker_stops_reading_and_loses_nothing(deployment, caplog):
    async def has_started():
        return any(record.msg == "running" for record in caplog.records)

    caplog.set_level("INFO", "blendcast")
    await deployment.send(rounds(range(5)))
    async with deployment.worker(worker={"memory_limit_mb": 1}):
        await wait_until(has_started)
        await asyncio.sleep(0.5)
    assert "paused near the memory limit" in caplog.text
    assert await deployment.read("blends") == await deployment.read("rejected") == []

    await deployment.process_events()
    assert (await deployment.audit()).blends == 5


async def test_an_existing_input_topic_sets_the_others_partitions(deployment):
    await deployment.create("input", partitions=3)
    found = await topics.prepare_topics(deployment.kafka)
    assert (found.state.partition_count, found.blends.partition_count) == (3, 3)
    assert found.state.config["cleanup.policy"] == "compact"


@pytest.mark.parametrize(
    ("topic", "wrong", "advice"),
    [
        (
            "input",
            {"message_timestamp_type": "CreateTime"},
            "--add-config message.timestamp.type=LogAppendTime",
        ),
        ("input", {"cleanup_policy": "compact"}, "--add-config cleanup.policy=delete"),
        ("state", {"cleanup_policy": "compact,delete"}, "--add-config cleanup.policy=compact"),
        ("state", {"partitions": 2}, "has 1 partitions and .* has 2"),
        ("rejected", {"max_message_bytes": 1000}, "--add-config max.message.bytes="),
    ],
)
async def test_a_topic_that_would_lose_data_is_refused_with_the_fix(deployment, topic, wrong, advice):
    await deployment.create(topic, **wrong)
    with pytest.raises(BlendcastError, match=advice):
        await deployment.serve()


async def test_partition_with_a_backlog_does_not_starve_the_others(broker):
    deployment = DeploymentFixture(broker.bootstrap, partitions=2)
    flood, quiet = (next(s for s in STREAMS if get_partition(s, 2, "murmur2") == home) for home in (0, 1))
    await deployment.send(rounds(range(100_000), [flood]) + rounds([1], [quiet]))
    await deployment.process_events()

    async with deployment.logs("blends") as logs:
        flooded, [served] = [await read_all(log) for log in logs]
    assert served.timestamp < flooded[len(flooded) // 2].timestamp
