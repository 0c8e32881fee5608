"""Each way in which aiokafka alone would lose data or hang, and the guard against it."""

import asyncio
import json
import time
from contextlib import aclosing, suppress

import pytest

from blendcast.errors import RetriableKafkaError
from blendcast.kafka import topics
from blendcast.kafka.client import transactions
from blendcast.kafka.client.batches import parse_committed_batches
from blendcast.kafka.client.codecs import BATCH_HEADER, CONTROL_FLAG, TRANSACTIONAL_FLAG
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.kafka.transaction_buffer import TransactionBuffer
from blendcast.local.broker import free_port
from blendcast.metrics import monitor
from blendcast.settings import Kafka
from blendcast.util.waiting import wait_until
from tests.faults.proxy import END_TXN, FETCH, RequestFault
from tests.kafka.deployment import DeploymentFixture, rounds


@pytest.fixture
async def deployment(cluster):
    deployment = DeploymentFixture(cluster.bootstrap)
    await topics.prepare_topics(deployment.kafka)
    return deployment


@pytest.fixture
async def proxy(cluster):
    async with cluster.start_proxy() as proxy:
        yield proxy


@pytest.fixture
def proxy_settings(cluster):
    return {"bootstrap": cluster.proxy_bootstrap, "timeout": "1s"}


async def create_blend_batches(deployment, *values):
    transaction = TransactionBuffer("zstd")
    records = [(b"s", json.dumps(value).encode()) for value in values]
    transaction.append((await topics.prepare_topics(deployment.kafka)).blends, 0, records)
    return transaction.get_batches()


async def test_rejected_send_prevents_commit(deployment):
    transaction = await create_blend_batches(deployment, list(range(1000)))
    await deployment.alter("blends", max_message_bytes=100)
    async with aclosing(TransactionalProducer(deployment.kafka, 0)) as producer:
        await producer.fence()
        with pytest.raises(RetriableKafkaError, match="MessageSizeTooLarge"):
            await producer.send(transaction)


@pytest.mark.parametrize("is_open", [False, True], ids=["between transactions", "within one"])
async def test_fenced_producer_commits_nothing(deployment, is_open):
    async with (
        aclosing(TransactionalProducer(deployment.kafka, 0)) as old,
        aclosing(TransactionalProducer(deployment.kafka, 0)) as new,
    ):
        await old.fence()
        if is_open:
            await old.send(await create_blend_batches(deployment, "old"))
        await new.fence()
        with pytest.raises(RetriableKafkaError):
            await old.send(await create_blend_batches(deployment, "old"))
            await old.commit()
        await new.send(await create_blend_batches(deployment, "new"))
        await new.commit()
    assert await deployment.read("blends", at_least=1) == ["new"]


async def test_delayed_commit_cannot_end_the_next_transaction(deployment, proxy, proxy_settings):
    async with deployment.worker(kafka=proxy_settings):
        await deployment.send(rounds([0]))
        await deployment.wait_until_caught_up()
        interception = proxy.intercept_next(END_TXN, RequestFault.DELAY_REQUEST)
        for number in (1, 2):
            await deployment.send(rounds([number]))
            await deployment.wait_until_caught_up()
        await interception.completed.wait()

    assert interception.error_code in (47, 90)  # INVALID_PRODUCER_EPOCH or PRODUCER_FENCED
    assert (await deployment.audit()).blends == 3


async def test_commit_that_times_out_can_still_take_effect(deployment, proxy, proxy_settings):
    async with aclosing(TransactionalProducer(Kafka(**deployment.fields | proxy_settings), 0)) as producer:
        await producer.fence()
        await producer.send(await create_blend_batches(deployment, "in doubt"))
        proxy.forwarding.clear()
        with pytest.raises(RetriableKafkaError, match="could not commit"):
            await producer.commit()
    proxy.forwarding.set()
    assert await deployment.read("blends", at_least=1) == ["in doubt"]


async def test_worker_stops_while_broker_is_unresponsive(deployment, proxy, proxy_settings):
    async with asyncio.timeout(60), deployment.worker(kafka=proxy_settings):
        await deployment.send(rounds(range(3)))
        await deployment.wait_until_caught_up()
        proxy.forwarding.clear()
    proxy.forwarding.set()

    await deployment.process_events(rounds([3]), kafka={"session_timeout": "2s"})
    assert (await deployment.audit()).blends == 4


async def test_a_worker_waits_for_a_broker_that_is_still_starting(deployment, cluster):
    await deployment.send(rounds([0]))
    async with deployment.worker(kafka={"bootstrap": cluster.proxy_bootstrap}):
        await asyncio.sleep(1)
        async with cluster.start_proxy():
            assert await deployment.read("blends", at_least=1)


async def test_restore_times_out_behind_an_open_transaction(deployment, monkeypatch, caplog):
    """The previous owner fences the new one, opens a transaction, and crashes."""

    async def fence_and_get_fenced(producer):
        monkeypatch.undo()
        await producer.fence()
        async with aclosing(TransactionalProducer(deployment.kafka, 0)) as zombie:
            transaction = TransactionBuffer("zstd")
            transaction.append(
                (await topics.prepare_topics(deployment.kafka)).state, 0, [(b"s/s", b"never committed")]
            )
            await zombie.fence()
            await zombie.send(transaction.get_batches())

    monkeypatch.setattr(TransactionalProducer, "fence", fence_and_get_fenced)
    await deployment.process_events(rounds([0, 1]), kafka={"timeout": "1s"})

    assert any("unfinished transaction" in getattr(record, "cause", "") for record in caplog.records)
    assert (await deployment.audit()).blends == 2


async def test_failed_fetch_skips_no_record(deployment, proxy, proxy_settings):
    async with deployment.worker(kafka=proxy_settings):
        for number in range(3):
            interception = proxy.intercept_next(FETCH, RequestFault.DROP_RESPONSE)
            await deployment.send(rounds([number]))
            await interception.completed.wait()
        await deployment.wait_until_caught_up()
    assert (await deployment.audit()).blends == 3


async def test_a_producer_is_renewed_before_its_sequence_numbers_wrap(deployment, monkeypatch, caplog):
    monkeypatch.setattr(transactions, "MAX_RECORDS_PER_PRODUCER", 5)
    caplog.set_level("INFO", "blendcast")
    async with deployment.worker():
        for start in range(0, 40, 10):
            await deployment.send(rounds(range(start, start + 10)))
            await deployment.wait_until_caught_up()

    assert sum(record.msg == "running" for record in caplog.records) >= 4
    assert (await deployment.audit()).blends == 40


async def test_health_is_503_while_input_waits_without_a_commit(deployment, monkeypatch):
    async def has_health_status(status):
        with suppress(OSError):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"GET /healthz HTTP/1.0\r\n\r\n")
            response = await reader.read()
            writer.close()
            return int(response.split()[1]) == status and response

    monkeypatch.setattr(monitor, "STALL_SECONDS", 1.5)
    async with deployment.worker(port=(port := free_port())):
        await deployment.send(rounds([0]))
        await deployment.wait_until_caught_up()
        await deployment.alter("blends", max_message_bytes=80)
        await deployment.send(rounds([1]))
        await wait_until(lambda: has_health_status(503))
        await deployment.alter("blends", max_message_bytes=1048588)
        await deployment.wait_until_caught_up()
        await wait_until(lambda: has_health_status(200))
    assert (await deployment.audit()).blends == 2


def test_empty_control_batch_is_skipped():
    now = int(time.time() * 1000)
    empty = BATCH_HEADER.pack(
        7, BATCH_HEADER.size - 12, 0, 2, 0, CONTROL_FLAG | TRANSACTIONAL_FLAG, 0, now, now, 1, 0, -1, 0
    )
    assert parse_committed_batches(memoryview(empty), 7, [(1, 5)]) == ([], 8)
