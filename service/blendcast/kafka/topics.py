"""Creates the topics that are missing, and checks those that exist."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from blendcast.errors import RetriableKafkaError, TopicError
from blendcast.kafka.client.admin import AdminClient, Topic, TopicConfigRefusedError, open_admin
from blendcast.settings import Kafka
from blendcast.util.waiting import wait_until

# Enough for a piece of a snapshot or a rejection.
MIN_MESSAGE_BYTES = 512 * 1024
# A restore reads the whole active segment and every transaction marker, so both are kept short.
STATE_TOPIC_TUNING = {"segment.bytes": str(32 * 1024 * 1024), "delete.retention.ms": str(60 * 60 * 1000)}


@dataclass(frozen=True)
class Topics:
    input: Topic
    blends: Topic
    rejected: Topic
    state: Topic

    def get_output_partitions(self, topic: Topic, input_partition: int) -> range:
        """Return the partitions of `topic` to which the owner of `input_partition` may write."""
        if topic is self.blends and topic.partition_count != self.input.partition_count:
            return range(topic.partition_count)
        partition = input_partition % topic.partition_count
        return range(partition, partition + 1)


def get_topic_configs(config: Kafka) -> dict[str, dict[str, str]]:
    """Return the settings with which each topic is created, by topic name in the order of Topics."""
    return {
        config.input_topic: {"message.timestamp.type": "LogAppendTime", "cleanup.policy": "delete"},
        config.blends_topic: {},
        config.rejected_topic: {},
        config.state_topic: {"cleanup.policy": "compact", **STATE_TOPIC_TUNING},
    }


async def prepare_topics(config: Kafka, *, create: bool = True) -> Topics:
    """Return the four topics, creating missing ones if `create`. Raises TopicError if one is unsafe."""
    names = list(get_topic_configs(config))
    topics = await _prepare(config, names, create=create)
    return Topics(*(topics[name] for name in names))


async def prepare_input_topic(config: Kafka) -> Topic:
    """Like `prepare_topics`, for a producer, which may have no ACLs on the other topics."""
    return (await _prepare(config, [config.input_topic], create=True))[config.input_topic]


async def describe_unchecked(admin: AdminClient, config: Kafka) -> Topics:
    """Return the four topics without checking their settings. Raises TopicError if one is missing."""
    names = list(get_topic_configs(config))
    topics = await admin.describe_topics(names)
    for name in names:
        if name not in topics:
            raise _make_missing_topic_error(config, name)
    return Topics(*(topics[name] for name in names))


def find_topic_errors(config: Kafka, topics: Mapping[str, Topic]) -> Iterator[TopicError]:
    """Yield an error for each setting of `topics` that would lose data or stop a worker."""

    def make_error(topic: Topic, cause: str, setting: str) -> TopicError:
        command = [
            "kafka-configs.sh",
            "--bootstrap-server",
            config.bootstrap,
            "--alter",
            "--topic",
            topic.name,
        ]
        return TopicError(f"{topic.name} {cause}", f"run: {shlex.join([*command, '--add-config', setting])}")

    input_topic = topics.get(config.input_topic)
    state_topic = topics.get(config.state_topic)
    if input_topic and input_topic.config["message.timestamp.type"] != "LogAppendTime":
        cause = "takes its times from producers, whose clocks could then close any stream's rounds"
        yield make_error(input_topic, cause, "message.timestamp.type=LogAppendTime")
    if input_topic and "compact" in input_topic.config["cleanup.policy"]:
        cause = "is compacted, which keeps only each stream's last event"
        yield make_error(input_topic, cause, "cleanup.policy=delete")
    if state_topic and state_topic.config["cleanup.policy"] != "compact":
        yield make_error(state_topic, "deletes old records, including the weights", "cleanup.policy=compact")
    if input_topic and state_topic and input_topic.partition_count != state_topic.partition_count:
        yield TopicError(
            f"{input_topic.name} has {input_topic.partition_count} partitions and {state_topic.name} has "
            f"{state_topic.partition_count}",
            "they must match, and `blendcast repartition` moves the weights to more partitions",
        )
    for topic in topics.values():
        if topic is not input_topic and int(topic.config["max.message.bytes"]) < MIN_MESSAGE_BYTES:
            cause = f"must accept records of {MIN_MESSAGE_BYTES} bytes"
            yield make_error(topic, cause, "max.message.bytes=1048588")


def format_create_command(config: Kafka, name: str, partition_count: int) -> str:
    """Return the kafka-topics.sh command that creates the topic `name`."""
    command = ["kafka-topics.sh", "--bootstrap-server", config.bootstrap, "--create", "--topic", name]
    command += ["--partitions", str(partition_count)]
    for key, value in get_topic_configs(config)[name].items():
        command += ["--config", f"{key}={value}"]
    return shlex.join(command)


async def _prepare(config: Kafka, names: Sequence[str], *, create: bool) -> dict[str, Topic]:
    async with open_admin(config) as admin:
        topics = await admin.describe_topics(names)
        for name in names:
            _raise_first_error(config, topics)
            if name in topics:
                continue
            if not create:
                raise _make_missing_topic_error(config, name)
            input_topic = topics.get(config.input_topic)
            partition_count = input_topic.partition_count if input_topic else config.partitions or 1
            topics[name] = await _create_topic(admin, config, name, partition_count)
    _raise_first_error(config, topics)
    return topics


async def _create_topic(admin: AdminClient, config: Kafka, name: str, partition_count: int) -> Topic:
    topic_config = get_topic_configs(config)[name]
    try:
        await admin.create_topic(name, partition_count, topic_config)
    except TopicConfigRefusedError:
        # Hosted clusters restrict the tuning settings, which only make restores faster.
        essential = {key: value for key, value in topic_config.items() if key not in STATE_TOPIC_TUNING}
        await admin.create_topic(name, partition_count, essential)
    try:
        return (await wait_until(lambda: admin.describe_topics([name]), config.timeout_seconds))[name]
    except TimeoutError:
        raise RetriableKafkaError(f"Kafka created {name}, but does not list it") from None


def _raise_first_error(config: Kafka, topics: Mapping[str, Topic]) -> None:
    for error in find_topic_errors(config, topics):
        raise error


def _make_missing_topic_error(config: Kafka, name: str) -> TopicError:
    return TopicError(
        f"there is no topic {name} at {config.bootstrap} that this user can see",
        "check the settings, or create it as `blendcast doctor` shows",
    )
