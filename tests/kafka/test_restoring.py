"""Restarts: onto compacted, damaged or missing state, onto expired input, and under new settings."""

import asyncio

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewPartitions, RecordsToDelete

from blendcast.errors import BlendcastError
from blendcast.kafka import topics
from blendcast.kafka.checkpoint import parse_metadata
from blendcast.kafka.client.admin import open_admin
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.kafka.transaction_buffer import TransactionBuffer
from blendcast.util.waiting import wait_until
from blendcast.worker import snapshots
from blendcast.worker.processor import PartitionProcessor
from tests.kafka.audit import read_all
from tests.kafka.deployment import DeploymentFixture, outcome, prediction, rounds


@pytest.fixture
def no_handover(monkeypatch):
    """Workers leave their state unwritten, as one that is killed does."""

    async def finish_only(run):
        await run._finish_commit()

    monkeypatch.setattr(snapshots, "MAX_DIRTY_SECONDS", 1e6)
    monkeypatch.setattr(PartitionProcessor, "_flush_state", finish_only)


async def expire_input(deployment, before):
    async with open_admin(deployment.kafka) as admin:
        await admin.aiokafka_admin.delete_records(
            {TopicPartition(deployment.name("input"), 0): RecordsToDelete(before)}
        )


async def learned_rounds(deployment):
    engine = (await deployment.restored()).engine
    return engine.get_scorecard("s").rounds


async def test_dirty_streams_are_replayed_without_output(deployment, no_handover):
    await deployment.process_events(rounds(range(10)))
    await deployment.process_events(rounds(range(10, 20)))

    assert parse_metadata(await deployment.state())[0].replay_start_offset == 0
    assert (await deployment.audit()).blends == 20


async def test_a_large_stream_is_stored_in_parts_and_only_what_changed_is_written_again(deployment):
    await deployment.process_events([prediction(n, a=1.0, b=2.0) for n in range(3000)], experts=["a", "b"])
    [before] = await deployment.state_ends()
    await deployment.process_events([outcome(7, 1.0)], experts=["a", "b"])

    assert len(await deployment.state()) > 40
    assert (await deployment.state_ends())[0] - before < 15
    await deployment.audit()


async def test_a_deleted_stream_leaves_no_record(deployment):
    await deployment.process_events(rounds(range(3), ["s", "gone"]))
    await deployment.process_events([{"type": "delete", "stream": "gone"}])
    assert sorted(await deployment.state()) == [b"position", b"s/s", b"settings/0"]


async def test_restore_from_a_topic_that_the_broker_has_compacted(deployment):
    """Aborted and fenced transactions leave markers, which compaction empties and then removes."""
    eager = {"segment_ms": 1, "delete_retention_ms": 1, "min_cleanable_dirty_ratio": 0}
    await deployment.create("state", **eager)
    for number in range(3):
        await deployment.process_events(rounds([number]))
        crashed, transaction = TransactionalProducer(deployment.kafka, 0), TransactionBuffer("zstd")
        transaction.append(
            (await topics.prepare_topics(deployment.kafka)).state, 0, [(b"s/s", b"never committed")]
        )
        await crashed.fence()
        await crashed.send(transaction.get_batches())
        await crashed.aclose()

    async def is_compacted():
        await deployment.process_events()
        async with deployment.logs("state") as [log]:
            return sum(record.key == b"s/s" for record in await read_all(log)) == 1

    await wait_until(is_compacted)
    await deployment.process_events(rounds([3]))
    assert (await deployment.audit()).blends == await learned_rounds(deployment) == 4


def corrupt(value):
    return value[:-1] + bytes([value[-1] ^ 1])


def set_future_version(value):
    return bytes([200]) + value[1:]


@pytest.mark.parametrize(
    ("key", "damage", "message"),
    [
        (b"s/s", corrupt, "corrupt: a record fails its checksum"),
        (b"position", corrupt, "corrupt"),
        (b"position", lambda _: None, "its position record is missing"),
        (b"position", set_future_version, "format version 200.*upgrade Blendcast"),
    ],
)
async def test_state_that_cannot_be_opened_is_never_overwritten(deployment, key, damage, message):
    await deployment.process_events(rounds(range(3)))
    await deployment.produce("state", damage((await deployment.state())[key]), key=key)
    await deployment.send(rounds([3]))
    before = await deployment.state()

    with pytest.raises(BlendcastError, match=message):
        await deployment.serve(force_resume=True, relearn=True)
    assert await deployment.state() == before
    assert len(await deployment.read("blends")) == 3


async def test_corrupt_state_stops_only_its_own_partition(broker, caplog):
    deployment, streams = (
        DeploymentFixture(broker.bootstrap, partitions=2),
        [f"s{number}" for number in range(10)],
    )
    await deployment.process_events(rounds([0], streams))
    await deployment.produce("state", b"garbage", key=b"position", partition=1)

    async with deployment.worker():
        await deployment.send(rounds([1], streams))
        blends = await deployment.read("blends", at_least=11)
        await asyncio.sleep(0.6)
    assert len(blends) < 20
    assert [record.partition for record in caplog.records if record.levelname == "ERROR"] == [1]


async def test_expired_unread_input_halts_the_worker_until_force_resume(deployment):
    await deployment.process_events(rounds(range(3)))
    await deployment.send(rounds(range(3, 8)))
    await expire_input(deployment, before=10)

    with pytest.raises(BlendcastError, match=r"starts at offset 10.*needs it from 6.*--force-resume"):
        await deployment.serve()
    await deployment.process_events(force_resume=True)
    assert [blend["round"] for blend in await deployment.read("blends")] == [0, 1, 2, 5, 6, 7]
    assert await learned_rounds(deployment) == 6
    assert (await deployment.restored()).history[-1].after_gap


async def test_input_that_expired_before_its_state_was_written(deployment, no_handover):
    await deployment.process_events(rounds(range(5)))
    await expire_input(deployment, before=4)

    with pytest.raises(BlendcastError, match="--force-resume"):
        await deployment.serve()
    await deployment.process_events(rounds([5]), force_resume=True)
    assert [blend["round"] for blend in await deployment.read("blends")] == list(range(6))
    assert await learned_rounds(deployment) == 4


@pytest.mark.parametrize("count", [1, 9], ids=["shorter", "longer"])
async def test_recreated_input_topic_is_detected(deployment, count):
    await deployment.process_events(rounds(range(3)))
    await deployment.delete("input")
    await deployment.send(rounds(range(3, 3 + count)))

    with pytest.raises(BlendcastError, match="is not the log that the stored state was read from"):
        await deployment.serve()
    await deployment.process_events(force_resume=True)
    assert len(await deployment.read("blends")) == await learned_rounds(deployment) == 3 + count


async def test_lost_state_does_not_publish_everything_again(deployment):
    await deployment.process_events(rounds(range(3)))
    await deployment.delete("state")

    with pytest.raises(BlendcastError, match=r"up to offset 6, but .* holds no state"):
        await deployment.serve()
    await deployment.process_events(rounds([3]), force_resume=True)
    assert [blend["round"] for blend in await deployment.read("blends")] == [0, 1, 2, 3]


async def test_another_group_adopts_the_state_only_with_force_resume(deployment):
    await deployment.process_events(rounds(range(3)))
    deployment.fields["group"] += "-renamed"

    with pytest.raises(BlendcastError, match="belongs to the group"):
        await deployment.serve()
    await deployment.process_events(rounds([3]), force_resume=True)
    assert (await deployment.audit()).blends == 4


async def test_added_partitions_are_refused(deployment):
    await deployment.process_events(rounds(range(3)))
    async with open_admin(deployment.kafka) as admin:
        await admin.aiokafka_admin.create_partitions(
            {deployment.name(topic): NewPartitions(2) for topic in ("input", "state")}
        )

    async def has_two():
        return len(await deployment.state_ends()) == 2

    await asyncio.sleep(0.3)
    await wait_until(has_two)
    with pytest.raises(BlendcastError, match=r"written for 1 partitions.*blendcast repartition"):
        await deployment.serve()
    assert await deployment.state(1) == {}


async def test_a_shorter_wait_applies_to_rounds_that_are_open(deployment, no_handover):
    await deployment.process_events([*rounds(range(3)), prediction(3, a=1.0)], wait="1h")
    assert len(await deployment.read("blends")) == 3

    async with deployment.worker(wait="1ms"):
        assert (await deployment.read("blends", at_least=4))[-1]["reason"] == "deadline"
    assert [change.offset for change in (await deployment.restored()).history] == [0, 7]
    assert await learned_rounds(deployment) == 3
    await deployment.audit()


async def test_another_rule_or_loss_is_refused_until_relearning_is_asked_for(deployment):
    await deployment.process_events(rounds(range(5)))
    before = await deployment.state()

    with pytest.raises(BlendcastError, match=r"change loss from 'square' to 'absolute'.*--relearn"):
        await deployment.serve(loss="absolute")
    assert await deployment.state() == before

    await deployment.process_events(rounds([5]), loss="absolute", relearn=True)
    assert (await deployment.read("blends"))[-1]["weights"] == {"a": 0.5, "b": 0.5}
    assert await learned_rounds(deployment) == 1
    await deployment.audit()
