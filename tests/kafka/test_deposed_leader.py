"""A broker that is cut off from the controller keeps answering as the leader of the state partition."""

import asyncio
from contextlib import ExitStack, aclosing, closing

import pytest
from aiokafka.admin import NewTopic
from confluent_kafka.admin import AdminClient

from blendcast.kafka.client.admin import open_admin
from blendcast.kafka.client.reader import PartitionReader, open_readers
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.kafka.state_topic import read_last_checkpoint
from blendcast.kafka.topics import get_topic_configs
from blendcast.local.broker import Broker, free_port
from blendcast.local.worker import WorkerProcess
from blendcast.util.waiting import wait_until
from tests.faults.peer_network import Listener, PeerNetwork
from tests.kafka.deployment import DeploymentFixture, rounds

HEALTHY_NODE = 1
DEPOSED_NODE = 2


def create_broker(node, proxy_port, **options):
    """The healthy node is also the controller, which both nodes reach through `proxy_port`."""
    port = free_port()
    listener = f"PLAINTEXT://127.0.0.1:{port}"
    properties = {
        "node.id": node,
        "controller.quorum.bootstrap.servers": "",
        "controller.quorum.voters": f"{HEALTHY_NODE}@127.0.0.1:{proxy_port}",
        "broker.heartbeat.interval.ms": 300,
        "broker.session.timeout.ms": 3000,
    }
    if node == HEALTHY_NODE:
        properties["advertised.listeners"] = f"{listener},CONTROLLER://127.0.0.1:{proxy_port}"
    else:
        properties |= {"process.roles": "broker", "listeners": listener}
    return Broker(properties, format_options=(), port=port, **options)


async def create_internal_topics(config):
    """While only the healthy node runs, so that it coordinates every group and transaction."""
    async with aclosing(TransactionalProducer(config, "setup")) as producer, open_admin(config) as admin:
        await producer.fence()
        await admin.get_committed_offset(0)


async def create_topics(config):
    topics = [
        NewTopic(
            name,
            -1,
            -1,
            {0: [DEPOSED_NODE, HEALTHY_NODE] if name == config.state_topic else [HEALTHY_NODE]},
            settings,
        )
        for name, settings in get_topic_configs(config).items()
    ]
    async with open_admin(config) as admin:
        response = await admin.aiokafka_admin.create_topics(topics)
    assert not any(error_code for _, error_code, _ in response.topic_errors)


async def wait_for_leader(broker, topic, node):
    async def is_leader():
        metadata = await asyncio.to_thread(AdminClient({"bootstrap.servers": broker.bootstrap}).list_topics)
        return topic in metadata.topics and metadata.topics[topic].partitions[0].leader == node

    await wait_until(is_leader)


@pytest.fixture
async def deployment():
    """Ten rounds are committed on both nodes. Then node 2 loses the controller, and node 1 takes over."""
    proxy_port = free_port()
    with ExitStack() as stack:
        network = stack.enter_context(closing(PeerNetwork()))
        healthy = create_broker(HEALTHY_NODE, proxy_port)
        network.add_route(HEALTHY_NODE, Listener.CONTROLLER, proxy_port, healthy.controller_port)
        stack.enter_context(healthy)
        deployment = DeploymentFixture(healthy.bootstrap)
        await create_internal_topics(DeploymentFixture(healthy.bootstrap).kafka)
        deposed = stack.enter_context(create_broker(DEPOSED_NODE, proxy_port, cluster_id=healthy.cluster_id))
        await create_topics(deployment.kafka)
        await wait_for_leader(deposed, deployment.name("state"), DEPOSED_NODE)
        await deployment.process_events(rounds(range(10)))

        network.isolate_node(DEPOSED_NODE, [Listener.CONTROLLER])
        await wait_for_leader(healthy, deployment.name("state"), HEALTHY_NODE)
        await deployment.process_events(rounds(range(10, 20)))
        await wait_for_leader(deposed, deployment.name("state"), DEPOSED_NODE)  # its metadata is stale
        deployment.deposed_bootstrap = deposed.bootstrap
        yield deployment


async def test_deposed_leader_never_causes_duplicate_blends(deployment, monkeypatch, caplog):
    """One test, because the cluster takes long to start."""
    stale_config = {"bootstrap": deployment.deposed_bootstrap, "timeout": "1s"}

    # New clients take their metadata from either node at random.
    variables = deployment.variables | {"BLENDCAST_TIMEOUT": "1s"}
    for _ in range(4):
        with WorkerProcess(deployment.deposed_bootstrap, "--rule", "ewa", variables=variables) as worker:
            await asyncio.to_thread(worker.wait_until_ready)
            await deployment.wait_until_caught_up()
            await asyncio.to_thread(worker.stop)
        assert len(await deployment.read("blends")) == 20

    async with deployment.logs("state") as [reader]:
        end_offset = await reader.get_end_offset()

    # Commands, which write no barrier, find the new leader among the replicas.
    for _ in range(10):
        config = deployment.settings(kafka={"bootstrap": deployment.deposed_bootstrap}).kafka
        async with open_readers(config) as get_reader:
            reader = get_reader(config.state_topic, 0)
            assert (await read_last_checkpoint(reader)).next_offset == 40
            assert await reader.get_verified_end_offset() >= end_offset

    # A reader that reaches only the deposed leader fails to restore.
    find_leader = PartitionReader._find_leader

    async def find_deposed_leader(reader, **options):
        leader = await find_leader(reader, **options)
        return DEPOSED_NODE if reader.topic == deployment.name("state") else leader

    async def has_failed_to_read():
        causes = [getattr(record, "cause", "") for record in caplog.records]
        return any(f"partition 0 of {deployment.name('state')}" in cause for cause in causes)

    with monkeypatch.context() as patch:
        patch.setattr(PartitionReader, "_find_leader", find_deposed_leader)
        caplog.set_level("INFO", "blendcast")
        async with deployment.worker(kafka=stale_config):
            await wait_until(has_failed_to_read)
    assert "running" not in caplog.messages
    assert (await deployment.audit()).blends == 20
