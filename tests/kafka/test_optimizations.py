"""What the worker does only to save time or memory."""

import asyncio

import pytest

from blendcast.errors import RetriableKafkaError
from blendcast.kafka import restorer
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.util.waiting import wait_until
from tests.kafka.deployment import rounds


async def test_transaction_begun_early_is_committed_when_no_output_follows(deployment, monkeypatch):
    opened, begin_early = [], TransactionalProducer.begin_early

    async def watched(producer):
        await begin_early(producer)
        opened.append(producer)

    async def is_closed():
        return not opened[0].in_transaction

    monkeypatch.setattr(TransactionalProducer, "begin_early", watched)
    monkeypatch.setattr("blendcast.worker.processor.CHECKPOINT_COMMIT_SECONDS", 1.5)
    monkeypatch.setattr("blendcast.worker.snapshots.MAX_DIRTY_SECONDS", 1000)
    async with deployment.worker(experts=["a", "b"]):
        for sent in range(1, 50):
            await deployment.send(rounds([sent]))
            await deployment.read("blends", at_least=sent)
            await asyncio.sleep(0.1)
            if opened:
                break
        await wait_until(is_closed, timeout_seconds=10)
    assert (await deployment.audit()).blends == sent


async def test_snapshot_compacted_between_the_two_reads_fails_the_restore(deployment, monkeypatch):
    await deployment.process_events(rounds(range(3)), experts=["a", "b"])
    read_state_index = restorer.read_state_index

    async def read_with_missing_snapshot(reader, min_end_offset):
        index = await read_state_index(reader, min_end_offset)
        index.snapshot_offsets[b"s/compacted"] = await reader.get_end_offset() - 1  # a transaction marker
        return index

    monkeypatch.setattr(restorer, "read_state_index", read_with_missing_snapshot)
    with pytest.raises(RetriableKafkaError, match="compacted while it was read"):
        await deployment.restored()
