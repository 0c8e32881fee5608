"""A transaction that the coordinator has ended, but whose marker never reaches the blends partition.

The tests cause that by writing to a partition without adding it to the transaction.
"""

import asyncio
import re
import shlex
from contextlib import aclosing, contextmanager

import pytest
from aiokafka.producer.transaction_manager import TransactionManager
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from blendcast.errors import RetriableKafkaError
from blendcast.kafka import takeover
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.kafka.topics import prepare_topics
from blendcast.kafka.transaction_buffer import TransactionBuffer
from blendcast.util.waiting import wait_until
from tests.deploy.programs import ROOT, kafka_tool, run
from tests.kafka.deployment import rounds

VERIFICATION = "transaction.partition.verification.enable"
SHORT_TIMEOUT = {"timeout": "1s"}


@pytest.fixture(scope="module", autouse=True)
def disable_partition_verification(broker):
    def set_verification(value):
        entry = ConfigEntry(VERIFICATION, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("broker", "1", incremental_configs=[entry])
        admin.incremental_alter_configs([resource])[resource].result()

        async def is_applied():
            return admin.describe_configs([resource])[resource].result()[VERIFICATION].value == value

        asyncio.run(wait_until(is_applied))

    admin = AdminClient({"bootstrap.servers": broker.bootstrap})
    set_verification("false")
    yield
    set_verification("true")


@contextmanager
def lose_markers(topic):
    add_partition = TransactionManager.maybe_add_partition_to_txn

    def add_other_partitions(manager, partition):
        if partition.topic != topic:
            add_partition(manager, partition)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TransactionManager, "maybe_add_partition_to_txn", add_other_partitions)
        yield


async def write_without_marker(deployment, ending):
    """Write one record to the blends topic, and then `commit`, `abort` or leave the transaction `open`."""
    topics = await prepare_topics(deployment.kafka)
    buffer = TransactionBuffer("none")
    buffer.append(topics.blends, 0, [(b"s", b'"unmarked"')])
    buffer.append(topics.state, 0, [(b"unused", None)])
    async with aclosing(TransactionalProducer(deployment.kafka, 0)) as producer:
        await producer.fence()
        with lose_markers(topics.blends.name):
            await producer.send(buffer.get_batches())
        if ending != "open":
            await getattr(producer, ending)()
    return topics


async def take_over(deployment, topics):
    async with aclosing(TransactionalProducer(deployment.kafka, 0)) as producer:
        await takeover.take_over(producer, deployment.kafka, topics, 0)


async def test_aborted_transaction_does_not_take_the_records_of_an_unmarked_commit(deployment, monkeypatch):
    commit = TransactionalProducer.commit
    crashes = []

    async def crash_before_first_commit_of_blends(producer):
        if not crashes and (deployment.name("blends"), 0) in producer._unconfirmed_offsets:
            crashes.append(producer)
            raise RetriableKafkaError("simulated crash")
        await commit(producer)

    async with deployment.worker(kafka=SHORT_TIMEOUT, experts=["a", "b"]):
        await deployment.send(rounds([0]))
        await deployment.wait_until_caught_up()
        with lose_markers(deployment.name("blends")):
            await deployment.send(rounds([1]))
            await deployment.wait_until_caught_up()
        monkeypatch.setattr(TransactionalProducer, "commit", crash_before_first_commit_of_blends)
        await deployment.send(rounds([2]))
        await deployment.wait_until_caught_up()

    assert crashes
    assert (await deployment.audit()).blends == 3


@pytest.mark.parametrize("ending", ["commit", "abort", "open"])
@pytest.mark.parametrize("crash_point", ["after the fence", "before the markers"])
async def test_repair_that_crashes_is_finished_by_the_next_owner(
    deployment, monkeypatch, ending, crash_point
):
    async def crash(producer, partitions, *, commit):
        async def is_ongoing():
            return (await producer.describe_transaction()).state == "Ongoing"

        if crash_point == "before the markers":
            await producer.begin(partitions)
            await wait_until(is_ongoing)
        raise RetriableKafkaError("simulated crash")

    topics = await write_without_marker(deployment, ending)
    with monkeypatch.context() as patch, pytest.raises(RetriableKafkaError, match="simulated crash"):
        patch.setattr(takeover, "_write_markers", crash)
        await take_over(deployment, topics)
    await take_over(deployment, topics)

    async with deployment.logs("blends") as [reader]:
        assert await reader.get_end_offset() == await reader.get_end_offset(committed=False)
    assert await deployment.read("blends") == (["unmarked"] if ending == "commit" else [])


async def test_documented_recovery_unblocks_a_transaction_with_unknown_outcome(deployment, caplog):
    async def is_blocked():
        return any("see lost markers" in getattr(record, "cause", "") for record in caplog.records)

    async def run_documented_command(command, start_offset=""):
        script, *arguments = shlex.split(command)
        values = {
            "BROKER": deployment.kafka.bootstrap,
            "TOPIC": deployment.name("blends"),
            "N": "0",
            "OFFSET": start_offset,
        }
        return await asyncio.to_thread(
            run, *kafka_tool(script), *(values.get(word, word) for word in arguments)
        )

    page = (ROOT / "docs" / "guarantees.md").read_text()
    describe_command, abort_command = re.findall(r"^kafka-transactions\.sh .*", page, re.MULTILINE)
    await deployment.process_events(rounds([0]))
    await write_without_marker(deployment, "abort")
    await deployment.abort_open_transactions()  # this fence erases the outcome
    await deployment.send(rounds([1]))

    async with deployment.worker(kafka=SHORT_TIMEOUT):
        await wait_until(is_blocked)
        header, row = (await run_documented_command(describe_command)).splitlines()
        start_offset = row.split()[header.split().index("CurrentTransactionStartOffset")]
        await run_documented_command(abort_command, start_offset)
        await deployment.wait_until_caught_up()
    assert (await deployment.audit()).blends == 2
