"""`blendcast doctor`: checks everything that a worker needs, and names each fix. It writes to no topic."""

import shlex
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Literal, Self

from msgspec import Struct

from blendcast.admin.progress import read_metadata
from blendcast.engine import Policy, Tick, decode_records, parse_policies
from blendcast.errors import AuthorizationError, BlendcastError
from blendcast.kafka.client.admin import AdminClient, Topic, open_admin
from blendcast.kafka.client.permissions import Acl, find_missing_acls
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.kafka.compatibility import check_compatibility
from blendcast.kafka.partitioning import get_partition, make_partition_check
from blendcast.kafka.service import Service, open_service
from blendcast.kafka.topics import Topics, find_topic_errors, format_create_command, get_topic_configs
from blendcast.settings import Kafka, Settings

_SAMPLE_OFFSETS = 1000  # from the end of each partition
_MAX_INPUT_AGE_MS = 60_000
_HOUR_MS = 3_600_000
_MIN_RETENTION_MS = 24 * _HOUR_MS


class Finding(Struct, frozen=True):
    """The field names are keys of `--json`."""

    check: str
    status: Literal["ok", "warning", "problem"]
    message: str
    fix: str | None = None

    @classmethod
    def from_error(cls, check: str, error: BlendcastError) -> Self:
        """Return the problem that `error` describes, found by `check`."""
        return cls(check, "problem", error.message, error.hint)


async def run_checks(settings: Settings) -> list[Finding]:
    """Check the service of `settings`, stopping where a problem makes the later checks impossible."""
    findings: list[Finding] = []
    try:
        async for finding in _generate_findings(settings):
            findings.append(finding)
    except BlendcastError as error:
        findings.append(Finding.from_error("kafka" if findings else "connection", error))
    return list(dict.fromkeys(findings))


async def _generate_findings(settings: Settings) -> AsyncIterator[Finding]:
    config = settings.kafka
    names = list(get_topic_configs(config))
    async with open_admin(config) as admin:
        broker_count = await admin.count_brokers()
        yield Finding(
            "connection", "ok", f"{config.bootstrap} answers over {config.protocol}; brokers: {broker_count}"
        )

        topics, missing_acls = await _describe_topics(admin, names)
        existing = {*topics, *(acl.name for acl in missing_acls)}
        missing_topics = [name for name in names if name not in existing]
        for finding in (
            *_check_topics(config, topics, missing_topics),
            *_check_durability(config, topics, broker_count),
        ):
            yield finding

        partition_count = topics[config.input_topic].partition_count if config.input_topic in topics else 1
        missing_acls += await find_missing_acls(config, names, partition_count)
        for acl in missing_acls:
            yield _describe_missing_acl(config, acl)
        if missing_acls or missing_topics:
            return
        yield Finding("permissions", "ok", "this user may do all that a worker does")
        worker_count = await admin.count_group_members()

    async for finding in _check_transactions(config):
        yield finding
    async with open_service(config, Topics(*(topics[name] for name in names))) as service:
        yield await _check_partitioning(service)
        async for finding in _check_state(service, settings.policies, worker_count):
            yield finding
        yield await _check_rejections(service)


async def _describe_topics(admin: AdminClient, names: Sequence[str]) -> tuple[dict[str, Topic], list[Acl]]:
    topics: dict[str, Topic] = {}
    missing_acls = []
    for name in names:
        try:
            topics |= await admin.describe_topics([name])
        except AuthorizationError:
            missing_acls.append(Acl("DescribeConfigs", "topic", name))
    return topics, missing_acls


def _check_topics(
    config: Kafka, topics: Mapping[str, Topic], missing_names: Sequence[str]
) -> Iterator[Finding]:
    problems = [Finding.from_error("topics", error) for error in find_topic_errors(config, topics)]
    yield from problems
    input_topic = topics.get(config.input_topic)
    partition_count = input_topic.partition_count if input_topic else config.partitions or 1
    for name in missing_names:
        command = format_create_command(config, name, partition_count)
        fix = f"`blendcast serve` creates it if it may; otherwise run: {command}"
        yield Finding("topics", "problem", f"{name} is missing, or hidden from this user", fix)
    if config.partitions not in (None, partition_count):
        message = f"partitions = {config.partitions} has no effect, since the topic has {partition_count}"
        yield Finding("topics", "warning", message, "remove the setting, or see `blendcast repartition`")
    if input_topic and not (problems or missing_names):
        yield Finding("topics", "ok", f"all four are there and set up; partitions: {partition_count}")


def _check_durability(config: Kafka, topics: Mapping[str, Topic], broker_count: int) -> Iterator[Finding]:
    unreplicated = [topic.name for topic in topics.values() if topic.replication_factor == 1]
    if broker_count > 1 and unreplicated:
        message = f"one lost broker would lose {', '.join(unreplicated)}: the replication factor is 1"
        yield Finding("topics", "warning", message, "add replicas with kafka-reassign-partitions.sh")
    if input_topic := topics.get(config.input_topic):
        retention_ms = int(input_topic.config["retention.ms"])
        if 0 <= retention_ms < _MIN_RETENTION_MS:
            message = (
                f"{input_topic.name} keeps records for {retention_ms / _HOUR_MS:.2g} hours, so a longer "
                "outage loses input"
            )
            yield Finding("topics", "warning", message, "raise its retention.ms")


def _describe_missing_acl(config: Kafka, acl: Acl) -> Finding:
    command = ["kafka-acls.sh", "--bootstrap-server", config.bootstrap, "--add"]
    command += ["--allow-principal", f"User:{config.sasl_username or 'NAME'}", "--operation", acl.operation]
    command += [f"--{acl.resource_type}", acl.name]
    message = f"this user lacks {acl.operation} on the {acl.resource_type} {acl.name}"
    if acl.is_prefix:
        command += ["--resource-pattern-type", "prefixed"]
        message += "*"
    return Finding("permissions", "problem", message, f"run: {shlex.join(command)}")


async def _check_transactions(config: Kafka) -> AsyncIterator[Finding]:
    """Start a producer as a worker would, with a transactional id that fences no worker."""
    try:
        async with aclosing(TransactionalProducer(config, "doctor")) as producer:
            await producer.fence()
    except AuthorizationError:
        pass  # the ACLs name each worker's id, and not their prefix
    except BlendcastError as error:
        yield Finding.from_error("transactions", error)


async def _check_partitioning(service: Service) -> Finding:
    partition_count = service.topics.input.partition_count
    partitioner = service.config.partitioner
    if partition_count == 1:
        return Finding("partitioning", "ok", "there is one partition, so any key will do")
    event_counts: Counter[tuple[str, int]] = Counter()
    for partition in range(partition_count):
        async for stream in _sample_streams(service, partition):
            event_counts[stream, partition] += 1

    def is_correct(stream: str, partition: int, partitioner: str) -> bool:
        return get_partition(stream, partition_count, partitioner) == partition

    misplaced = [key for key in event_counts if not is_correct(*key, partitioner)]
    sample = f"the latest {event_counts.total():,} events"
    if not misplaced:
        return Finding("partitioning", "ok", f"{sample} are where {partitioner} puts them")
    message = f"{sum(event_counts[key] for key in misplaced):,} of {sample} are misplaced"
    other_partitioner = "crc32" if partitioner == "murmur2" else "murmur2"
    if all(is_correct(*key, other_partitioner) for key in misplaced):
        message += f", all of them where {other_partitioner} would put them"
    stream, partition = misplaced[0]
    fix = make_partition_check(partition, partition_count, partitioner)(stream)
    return Finding("partitioning", "problem", f"{message}, such as {stream!r}", fix)


async def _sample_streams(service: Service, partition: int) -> AsyncIterator[str]:
    """Yield the stream of each recent event of `partition`. Events before a repartition had other rules."""
    has_state = partition < service.topics.state.partition_count
    metadata = await read_metadata(service, partition) if has_state else None
    gap_offsets = [change.offset for change in metadata.history if change.after_gap] if metadata else []
    reader = service.get_input_reader(partition)
    end_offset = await reader.get_end_offset()
    start_offset = max(await reader.get_start_offset(), end_offset - _SAMPLE_OFFSETS, *gap_offsets)
    async for batch in reader.read(start_offset, end_offset):
        for event in decode_records(batch.get_values()).events:
            if not isinstance(event, Tick):
                yield event.stream


async def _check_state(
    service: Service, policies: Sequence[Policy], worker_count: int
) -> AsyncIterator[Finding]:
    topics = service.topics
    is_compatible = True
    lag = 0
    oldest_timestamps_ms = []
    for partition in range(min(topics.input.partition_count, topics.state.partition_count)):
        metadata = await read_metadata(service, partition)
        for error in await check_compatibility(service, partition, metadata.checkpoint if metadata else None):
            is_compatible = False
            yield Finding.from_error("state", error)
        reader = service.get_input_reader(partition)
        start_offset = await reader.get_start_offset()
        end_offset = await reader.get_end_offset()
        if metadata:
            for finding in _check_policy_changes(parse_policies(metadata.history[-1].policies), policies):
                yield finding
            start_offset = max(start_offset, metadata.checkpoint.next_offset)
        if batch := await anext(reader.read(start_offset, end_offset), None):
            lag += end_offset - start_offset
            oldest_timestamps_ms.append(batch.timestamp_ms)
    if is_compatible:
        yield Finding("state", "ok", f"{topics.state.name} fits the input")
    yield _check_workers(service.config, worker_count, lag, min(oldest_timestamps_ms, default=0))


def _check_workers(config: Kafka, worker_count: int, lag: int, oldest_unread_ms: int) -> Finding:
    message = f"{worker_count} in the group {config.group}; unread offsets: {lag:,}"
    if not worker_count:
        return Finding("workers", "warning", message, "start `blendcast serve`")
    if oldest_unread_ms and (age_ms := time.time() * 1000 - oldest_unread_ms) > _MAX_INPUT_AGE_MS:
        fix = "read the workers' logs; if they are merely busy, see docs/operations.md on scaling out"
        return Finding("workers", "warning", f"{message}, the oldest from {age_ms / 1000:,.0f} s ago", fix)
    return Finding("workers", "ok", message)


def _check_policy_changes(stored_policies: Sequence[Policy], policies: Sequence[Policy]) -> Iterator[Finding]:
    stored = {policy.name: policy for policy in stored_policies}
    for policy in policies:
        if policy.name in stored and (keys := stored[policy.name].learning_changes(policy)):
            message = f"the group {policy.name!r} has learned under another {' and '.join(keys)}"
            fix = "give doctor the workers' settings, or start such streams afresh with `serve --relearn`"
            yield Finding("settings", "warning", message, fix)


async def _check_rejections(service: Service) -> Finding:
    hour_ago_ms = round(time.time() * 1000) - _HOUR_MS
    for partition in range(service.topics.rejected.partition_count):
        reader = service.get_reader(service.topics.rejected.name, partition)
        # Offsets only, since a worker may not read this topic. A single offset is a transaction marker.
        if await reader.get_end_offset() - await reader.find_offset(hour_ago_ms) > 1:
            fix = "run: blendcast rejected --since 1h"
            return Finding("rejections", "warning", "records were rejected in the last hour", fix)
    return Finding("rejections", "ok", "none in the last hour")
