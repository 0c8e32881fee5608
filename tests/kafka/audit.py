"""Checks what a service committed against one plain pass of the engine over its input."""

import json
from collections import defaultdict
from dataclasses import dataclass

from blendcast.engine import Engine, parse_policies
from blendcast.kafka import topics
from blendcast.kafka.client.reader import open_readers
from blendcast.kafka.partitioning import make_partition_check
from blendcast.kafka.restorer import StateRestorer
from blendcast.kafka.service import Service


@dataclass
class Audited:
    records: int = 0
    blends: int = 0
    rejected: int = 0


async def read_all(log):
    return [
        record
        async for batch in log.read(await log.get_start_offset(), await log.get_end_offset())
        for record in batch.get_records()
    ]


async def audit(kafka):
    """The workers must have stopped. Raises AssertionError at the first difference."""
    found, totals = await topics.prepare_topics(kafka, create=False), Audited()
    async with open_readers(kafka) as get_reader:
        published, rejected = defaultdict(list), defaultdict(list)
        for number in range(found.blends.partition_count):
            for record in await read_all(get_reader(kafka.blends_topic, number)):
                published[record.key.decode()].append(record.value)
        for number in range(found.rejected.partition_count):
            for record in await read_all(get_reader(kafka.rejected_topic, number)):
                message = json.loads(record.value)
                rejected[message["partition"]].append((message["offset"], message["reason"]))

        for number in range(found.input.partition_count):
            events = get_reader(kafka.input_topic, number)
            stored = await StateRestorer(Service(kafka, found, get_reader), number).restore()
            engine, blends, rejections = await _replay(events, stored, totals)
            for stream, expected in blends.items():
                _compare(f"blends of {stream}", published.pop(stream, []), expected)
            _compare(f"rejections of partition {number}", rejected[number], rejections)
            _compare(f"state of partition {number}", _learned(stored.engine), _learned(engine))
            unread = [
                r.value
                async for b in events.read(stored.checkpoint.next_offset, await events.get_end_offset())
                for r in b.get_records()
            ]
            assert set(unread) <= {b'{"type":"tick"}'}, f"partition {number} has input that was never read"
    assert not published, f"blends that no input explains, of {sorted(published)}"
    return totals


async def _replay(events, stored, totals):
    position, changes = stored.checkpoint, list(stored.history)
    misplaced = make_partition_check(events.partition, position.partition_count, position.partitioner)
    engine = Engine(parse_policies(changes.pop(0).policies), misplaced)
    blends, rejections = defaultdict(list), []

    def change_settings(offset):
        while changes and changes[0].offset <= offset:
            change = changes.pop(0)
            list(engine.reconfigure(parse_policies(change.policies), relearn=change.relearn))

    async for batch in events.read(0, position.next_offset):
        change_settings(batch.start_offset)
        for record in batch.get_records():
            totals.records += 1
            if found := engine.process_records([record.value or b""], batch.timestamp_ms):
                rejections.append((record.offset, found[0].reason))
    change_settings(position.next_offset)
    for key, value in engine.take_output(encode=True).records.list_pairs():
        blends[key.decode()].append(value)
        totals.blends += 1
    totals.rejected += len(rejections)
    return engine, blends, rejections


def _learned(engine):
    """Every bit of every stream, as its snapshot would hold it."""
    return sorted(engine.export_streams(engine.list_stream_names()))


def _compare(what, found, expected):
    if found != expected:
        at = next((i for i, (a, b) in enumerate(zip(found, expected, strict=False)) if a != b), None)
        at = min(len(found), len(expected)) if at is None else at
        raise AssertionError(
            f"the {what} differ: {len(found)} found and {len(expected)} expected; number {at} is "
            f"{str(found[at : at + 1])[:600]} and should be {str(expected[at : at + 1])[:600]}"
        )
