"""One deployment on a shared broker, with its own topics and with workers in this process."""

import asyncio
import json
import uuid
from contextlib import aclosing, asynccontextmanager

from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from blendcast.kafka import topics
from blendcast.kafka.client.admin import open_admin
from blendcast.kafka.client.producer import open_producer
from blendcast.kafka.client.reader import open_readers
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.kafka.event_producer import open_event_producer
from blendcast.kafka.restorer import StateRestorer
from blendcast.kafka.service import open_service
from blendcast.kafka.state_topic import read_last_checkpoint, read_state
from blendcast.settings import Kafka, Settings
from blendcast.util.waiting import wait_until
from blendcast.worker import manager
from tests.kafka.audit import audit, read_all

TOPICS = ("input", "blends", "rejected", "state")


def prediction(round_, stream="s", **values):
    return {"type": "prediction", "stream": stream, "round": round_, "values": values}


def outcome(round_, value, stream="s"):
    return {"type": "outcome", "stream": stream, "round": round_, "value": value}


def rounds(numbers, streams=("s",)):
    """Two experts, of which `a` is the better."""
    return [
        event
        for n in numbers
        for stream in streams
        for event in (prediction(n, stream, a=n + 0.1, b=n + 2.0 + n % 3), outcome(n, n, stream))
    ]


class DeploymentFixture:
    def __init__(self, bootstrap, **kafka):
        name = uuid.uuid4().hex[:8]
        own = {f"{topic}_topic": f"{name}.{topic}" for topic in TOPICS}
        self.fields = {"bootstrap": bootstrap, "group": name, **own, **kafka}

    @property
    def kafka(self):
        return Kafka(**self.fields)

    @property
    def variables(self):
        """For a worker or a command in a process of its own."""
        return {f"BLENDCAST_{key.upper()}": str(value) for key, value in self.fields.items()}

    def settings(self, kafka=(), worker=(), port=0, **defaults):
        sections = {"kafka": self.fields | dict(kafka), "worker": dict(worker), "metrics": {"port": port}}
        return Settings.model_validate({**sections, "defaults": {"rule": "ewa", **defaults}})

    async def serve(self, *, relearn=False, force_resume=False, stop=None, **settings):
        serving = manager.serve(
            self.settings(**settings), stop or asyncio.Event(), relearn=relearn, force_resume=force_resume
        )
        await (serving if stop else asyncio.wait_for(serving, 60))

    @asynccontextmanager
    async def worker(self, **settings):
        await topics.prepare_topics(self.kafka)
        stop = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.serve(stop=stop, **settings))
            try:
                yield
            finally:
                stop.set()

    async def process_events(self, events=(), **settings):
        """Sends the events, and runs a worker until it has read them."""
        await self.send(events)
        before = await self.state_ends()
        async with self.worker(**settings):
            await wait_until(lambda: self._has_written_since(before))
            await self.wait_until_caught_up()

    async def send(self, events):
        async with open_event_producer(self.kafka) as event_producer:
            await event_producer.send((event["stream"], json.dumps(event).encode()) for event in events)

    @asynccontextmanager
    async def open_aiokafka_producer(self, **options):
        async with open_producer(self.kafka, **options) as producer:
            yield producer.aiokafka_producer

    async def produce(self, topic, *values, partition=0, **fields):
        async with self.open_aiokafka_producer(max_request_size=2**23, compression_type="zstd") as producer:
            sent = [await producer.send(self.name(topic), v, partition=partition, **fields) for v in values]
            await asyncio.gather(*sent)

    def name(self, topic):
        return self.fields[f"{topic}_topic"]

    @asynccontextmanager
    async def logs(self, topic):
        async with open_admin(self.kafka) as admin:
            count = (await admin.describe_topics([self.name(topic)]))[self.name(topic)].partition_count
        async with open_readers(self.kafka) as get_reader:
            yield [get_reader(self.name(topic), number) for number in range(count)]

    async def read(self, topic, at_least=0):
        async def read_enough():
            found = [json.loads(record.value) for log in logs for record in await read_all(log)]
            return len(found) >= at_least and [found]

        async with self.logs(topic) as logs:
            return (await wait_until(read_enough))[0]

    async def state(self, partition=0):
        async with self.logs("state") as logs:
            return await read_state(logs[partition])

    async def state_ends(self):
        await topics.prepare_topics(self.kafka)
        async with self.logs("state") as logs:
            return [await log.get_end_offset() for log in logs]

    async def restored(self, partition=0):
        async with open_service(self.kafka) as service:
            return await StateRestorer(service, partition).restore()

    async def wait_until_caught_up(self, timeout_seconds=60):
        """Waits until the committed positions have passed all the input that there is now."""

        async def has_read(log, end):
            position = await read_last_checkpoint(log)
            return position and position.next_offset >= end

        async with self.logs("input") as events, self.logs("state") as state:
            for log, end in zip(state, [await log.get_end_offset() for log in events], strict=True):
                await wait_until(lambda: has_read(log, end), timeout_seconds)  # noqa: B023

    async def abort_open_transactions(self):
        """As the partitions' next owners would."""
        for number in range(len(await self.state_ends())):
            async with aclosing(TransactionalProducer(self.kafka, number)) as producer:
                await producer.fence()

    async def audit(self):
        async def is_stable():
            return all(
                [await log.get_end_offset() == await log.get_end_offset(committed=False) for log in logs]
            )

        for topic in TOPICS[1:]:
            async with self.logs(topic) as logs:
                await wait_until(is_stable)
        return await audit(self.kafka)

    async def create(self, topic, partitions=1, **config):
        """Underscores in the settings' names stand for dots."""
        async with open_admin(self.kafka) as admin:
            expected = NewTopic(self.name(topic), partitions, -1, {}, self._config(topic, config))
            assert (await admin.aiokafka_admin.create_topics([expected])).topic_errors[0][1] == 0
            await wait_until(lambda: admin.describe_topics([self.name(topic)]))

    async def ensure_partitions(self, topic, partition_count):
        """Create the topic, or grow it if the broker has created it on demand."""
        name = self.name(topic)
        async with open_admin(self.kafka) as admin:
            await admin.create_topic(name, partition_count, self._config(topic, {}))
            if (await wait_until(lambda: admin.describe_topics([name])))[
                name
            ].partition_count < partition_count:
                await admin.add_partitions(name, partition_count)

    async def alter(self, topic, **config):
        async def is_applied():
            found = (await admin.describe_topics([self.name(topic)]))[self.name(topic)]
            return expected.items() <= found.config.items()

        expected = self._config(topic, config)
        async with open_admin(self.kafka) as admin:
            await admin.aiokafka_admin.alter_configs(
                [ConfigResource(ConfigResourceType.TOPIC, self.name(topic), expected)]
            )
            await wait_until(is_applied)

    async def delete(self, topic):
        async def is_gone():
            return not await admin.describe_topics([self.name(topic)])

        async with open_admin(self.kafka) as admin:
            await admin.aiokafka_admin.delete_topics([self.name(topic)])
            await wait_until(is_gone)

    def _config(self, topic, config):
        given = {key.replace("_", "."): str(value) for key, value in config.items()}
        return topics.get_topic_configs(self.kafka)[self.name(topic)] | given

    async def _has_written_since(self, before):
        async with self.logs("state") as logs:
            return all(
                [await read_state(log, start_offset=end) for log, end in zip(logs, before, strict=True)]
            )
