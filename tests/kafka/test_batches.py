"""Writing and parsing record batches, and the limit on decompression."""

import json
import tracemalloc

import cramjam
import numpy as np
import pytest
from aiokafka import codec as aiokafka_codecs
from aiokafka.record.default_records import DefaultRecordBatch
from confluent_kafka import Consumer, TopicPartition
from hypothesis import given
from hypothesis import strategies as st

from blendcast.engine import decode_records
from blendcast.kafka.client import codecs
from blendcast.kafka.client.batches import parse_committed_batches
from blendcast.kafka.client.codecs import MAX_DECOMPRESSED_BYTES, Codec, DecompressionError
from blendcast.kafka.client.records import MALFORMED, unpack_values
from blendcast.kafka.client.writer import RecordBatchWriter
from tests.kafka.deployment import DeploymentFixture, rounds

COMPRESSIONS = ["zstd", "lz4", "gzip", "none"]
ENCODERS = {
    "gzip": (Codec.GZIP, lambda data: codecs.compress(Codec.GZIP, data)),
    "lz4": (Codec.LZ4, lambda data: codecs.compress(Codec.LZ4, data)),
    "zstd": (Codec.ZSTD, lambda data: codecs.compress(Codec.ZSTD, data)),
    "raw snappy": (Codec.SNAPPY, cramjam.snappy.compress_raw),
    "xerial snappy": (Codec.SNAPPY, aiokafka_codecs.snappy_encode),
}


def create_records(count):
    return [(b"key %d" % number, b"value %d" % number if number else None) for number in range(count)]


@pytest.mark.parametrize(
    ("compression", "count", "expected_codec"),
    [("zstd", 3, Codec.NONE), *((name, 300, Codec[name.upper()]) for name in COMPRESSIONS)],
)
def test_written_batch_is_valid_for_another_parser(compression, count, expected_codec):
    writer = RecordBatchWriter(2**20, compression=compression, transactional=True)
    writer.append_records(create_records(count))
    [encoded] = writer.get_batches()
    encoded._set_producer_state(2**40, 7, 1000)
    data = bytes(encoded._build())
    assert encoded._build() == data  # as when it is resent

    batch = DefaultRecordBatch(data)
    assert (batch.producer_id, batch.producer_epoch, batch.base_sequence) == (2**40, 7, 1000)
    assert batch.validate_crc()
    assert (batch.compression_type, batch.is_transactional) == (expected_codec, True)
    assert [(record.key, record.value) for record in batch] == create_records(count)


def parse_batches(writer):
    return [
        parse_committed_batches(memoryview(batch._build()), 0, [])[0][0] for batch in writer.get_batches()
    ]


@given(
    records=st.lists(st.tuples(st.binary(max_size=70), st.binary(max_size=9000)), max_size=80),
    max_batch_bytes=st.sampled_from([100, 3000, 2**20]),
    compression=st.sampled_from(COMPRESSIONS),
)
def test_columns_are_packed_and_unpacked_as_aiokafka_reads_them(records, max_batch_bytes, compression):
    fields = [field for record in records for field in record]
    data = np.frombuffer(bytearray().join(fields), np.uint8)
    offsets = np.cumsum([0, *map(len, fields)])
    writer = RecordBatchWriter(max_batch_bytes, compression=compression, transactional=False)
    writer.append_records([(None, b"first")])
    writer.append_columns(data, offsets)
    writer.append_columns(data, offsets)
    writer.append_records([(b"last", None)])

    batches = parse_batches(writer)
    parsed = [(record.key, record.value) for batch in batches for record in batch.get_records()]
    assert parsed == [(None, b"first"), *records, *records, (b"last", None)]
    for batch in batches:
        assert [record.offset for record in batch.get_records()] == list(range(batch.end_offset))
        assert list(batch.get_lines()) == batch.get_values()
        assert len(batch.data) <= max_batch_bytes or batch.end_offset == 1


@given(data=st.binary(max_size=60), record_count=st.integers(0, 4))
def test_unpacking_arbitrary_bytes_stays_within_its_buffer(data, record_count):
    text = np.zeros(len(data) + 100, np.uint8)
    length = unpack_values(np.frombuffer(data, np.uint8), text, np.zeros(record_count, np.int64))
    assert length == MALFORMED or 0 <= length <= len(data)
    assert not text[len(data) :].any()


@pytest.mark.parametrize(
    "values",
    [
        [b'{"type":"tick"}', b'{"type":"tick"}'],
        [b'{"type":"tick"}{"type":"tick"}', b'{"type":"tick","x":[{}', b"{}]}"],
        [b'{"type":"tick"}\n{"type":"tick"}', b'{"type":"tick","x":"}', b'{"}'],
        [b'{"type":"tick"} {"type":"tick"}', b""],
        [b'[{"type":"tick"},{"type":"tick"}]', b' {"type":"tick"} '],
    ],
)
def test_no_event_spans_or_shares_a_record_when_values_are_decoded_together(values):
    writer = RecordBatchWriter(2**20, compression="none", transactional=False)
    writer.append_records((None, value) for value in values)
    [batch] = parse_batches(writer)
    assert decode_records(batch.get_lines()) == decode_records(values)


@pytest.mark.parametrize("name", ENCODERS)
def test_decompression_stops_at_the_limit(name):
    codec, encode = ENCODERS[name]
    assert (
        len(codecs.decompress(codec, memoryview(encode(bytes(MAX_DECOMPRESSED_BYTES)))))
        == MAX_DECOMPRESSED_BYTES
    )
    with pytest.raises(DecompressionError):
        codecs.decompress(codec, memoryview(encode(bytes(MAX_DECOMPRESSED_BYTES + 1))))


async def test_batch_over_the_limit_is_rejected_once_and_blocks_nothing(deployment):
    await deployment.send(rounds([0]))
    async with deployment.open_aiokafka_producer() as producer:
        writer = RecordBatchWriter(2**30, compression="zstd", transactional=False)
        writer.append_records([(b"s", bytes(4 * MAX_DECOMPRESSED_BYTES))])
        await (await producer.send_batch(*writer.get_batches(), deployment.name("input"), partition=0))
    async with deployment.logs("input") as [reader]:
        [batch] = (await reader.fetch(2)).batches
    tracemalloc.start()
    batch.get_values()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < MAX_DECOMPRESSED_BYTES

    await deployment.process_events(rounds([1]))
    [rejected] = await deployment.read("rejected")
    assert (rejected["reason"], rejected["offset"]) == ("limit", 2)
    assert f"does not decompress within {MAX_DECOMPRESSED_BYTES} bytes" in rejected["message"]
    assert (await deployment.audit()).blends == 2


@pytest.mark.parametrize("compression", COMPRESSIONS)
async def test_compression_setting_applies_to_events_and_blends(broker, compression):
    deployment = DeploymentFixture(broker.bootstrap, compression=compression)
    await deployment.process_events(rounds(range(100)))

    for topic in ("input", "blends"):
        async with deployment.logs(topic) as [reader]:
            assert {batch.codec for batch in (await reader.fetch(0)).batches} == {Codec[compression.upper()]}
    with Consumer({"bootstrap.servers": broker.bootstrap, "group.id": "unused"}) as consumer:
        consumer.assign([TopicPartition(deployment.name("blends"), 0, 0)])
        messages = consumer.consume(100, timeout=30)
    assert [json.loads(message.value())["round"] for message in messages] == list(range(100))
