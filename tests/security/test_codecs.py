import json

import pytest
from aiokafka.record.default_records import DefaultRecordBatch

from tests.kafka.deployment import DeploymentFixture, rounds

CODECS = {"uncompressed": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


@pytest.mark.parametrize("compressor", ["producer", "broker"])
async def test_input_in_every_codec_is_read(cluster, compressor):
    """The broker compresses with the Java client's code, whose framing may differ from Python's."""
    deployment = DeploymentFixture(cluster.kafka("PLAINTEXT").bootstrap)
    await deployment.create("input")
    for codec, number in CODECS.items():
        if compressor == "broker":
            await deployment.alter("input", compression_type=codec)
        own = codec if number and compressor == "producer" else None
        async with deployment.open_aiokafka_producer(compression_type=own) as producer:
            # Past one block of snappy or lz4.
            record = [event | {"padding": "x" * 20_000} for event in rounds(range(3), [codec])]
            await producer.send_and_wait(deployment.name("input"), json.dumps(record).encode())
    await deployment.process_events()

    async with deployment.logs("input") as [log]:
        stored = [DefaultRecordBatch(batch.data).compression_type async for batch in log.read(0, len(CODECS))]
    assert stored == list(CODECS.values())
    assert [blend["stream"] for blend in await deployment.read("blends")] == [
        c for c in CODECS for _ in range(3)
    ]
