"""The kinds of fault. Each function takes a `Campaign`, and returns only after its fault has occurred."""

import asyncio
import signal
from contextlib import suppress
from functools import partial

from blendcast.util.waiting import wait_until
from tests.faults import admin_requests
from tests.faults.fault_injection import COMMIT_STEPS, RESTORE_STEPS, STEPS
from tests.faults.peer_network import Listener
from tests.faults.proxy import ADD_PARTITIONS, END_TXN, FETCH, PRODUCE, RequestFault

# Exceeds the workers' `session_timeout` and `timeout`, and equals the brokers' session timeout.
PAUSE_SECONDS = 4.0
DEFAULT_MAX_MESSAGE_BYTES = 1_048_588


async def kill_worker(campaign):
    await asyncio.sleep(campaign.rng.random() / 4)
    await campaign.stop_workers([campaign.rng.choice(campaign.workers)], signal.SIGKILL)


async def pause_worker(campaign):
    campaign.send_signal(signal.SIGSTOP, [campaign.rng.choice(campaign.workers)])
    await _resume_workers_after_pause(campaign)


async def signal_worker_at_step(step, signal_number, campaign):
    async def has_triggered():
        await campaign.replace_exited_workers()
        return not campaign.trigger.step_index

    campaign.trigger.signal_number = signal_number
    campaign.trigger.step_index = STEPS.index(step)
    while step in RESTORE_STEPS and not await has_triggered():
        # A new worker makes the others hand partitions over, and restores those that it gets.
        await campaign.add_worker()
        campaign.send_signal(signal.SIGTERM, campaign.workers[:1])
        for _ in range(100):
            if campaign.trigger.step_index:
                await asyncio.sleep(0.03)
    await wait_until(has_triggered)
    await (_resume_workers_after_pause(campaign) if signal_number == signal.SIGSTOP else asyncio.sleep(0.05))


async def add_worker(campaign):
    await campaign.add_worker()
    await campaign.wait_for_recovery()
    surplus_count = len(campaign.workers) - campaign.worker_count
    await campaign.stop_workers(campaign.rng.sample(campaign.workers, surplus_count))


async def remove_worker(campaign):
    await campaign.stop_workers([campaign.rng.choice(campaign.workers)])
    await asyncio.sleep(campaign.rng.random())


async def start_four_workers(campaign):
    await campaign.stop_workers(campaign.workers, campaign.rng.choice([signal.SIGTERM, signal.SIGKILL]))
    campaign.workers = []
    for _ in range(4):
        await campaign.add_worker()
    await campaign.wait_for_recovery()
    await campaign.stop_workers(campaign.workers[campaign.worker_count :])


async def restart_broker(campaign):
    await _wait_for_full_replication(campaign)
    async with campaign.cluster.stop_broker(campaign.rng.choice(campaign.cluster.brokers)):
        pass
    await campaign.wait_for_recovery()


async def lose_broker(campaign):
    """Kill a broker, and restart it only after the workers have caught up without it."""
    await _wait_for_full_replication(campaign)
    async with campaign.cluster.stop_broker(campaign.rng.choice(campaign.cluster.brokers)):
        await asyncio.sleep(PAUSE_SECONDS)
        await campaign.wait_for_recovery()


async def isolate_broker(listeners, campaign):
    """Cut `listeners` between the leader of a state partition and the other nodes. Clients still reach it.

    Cut off from the controller, it goes on answering as the leader after it is deposed. The workers then
    commit to the new leader, and are restarted so that they restore.
    """
    cluster = campaign.cluster
    state_topic = campaign.deployment.name("state")
    partitions = await _wait_for_full_replication(campaign)
    state_partitions = [partition for partition in partitions if partition.topic == state_topic]
    node_id = campaign.rng.choice(state_partitions).leader
    led_partitions = [partition for partition in state_partitions if partition.leader == node_id]
    observer = cluster.brokers[node_id - 1]

    async def has_lost_replicas():
        return any(
            partition.topic == state_topic and len(partition.in_sync_replicas) < len(partition.replicas)
            for partition in await admin_requests.describe_partitions(observer.port)
        )

    cluster.network.isolate_node(node_id, listeners)
    try:
        await wait_until(has_lost_replicas)
        campaign.traffic.reconnect(observer.bootstrap)  # or the input would wait for the isolated broker
        if Listener.CONTROLLER in listeners:
            for _ in range(3):
                await _restart_workers(campaign)
                await _wait_for_commits(campaign, led_partitions, isolated_broker=cluster.brokers[node_id])
        else:
            await _restart_workers(campaign)
            await asyncio.sleep(PAUSE_SECONDS)
    finally:
        cluster.network.reconnect_nodes()
    await campaign.wait_for_recovery()


async def change_leaders(campaign):
    """Give half of all partitions another leader, which also moves group and transaction coordinators."""
    partitions = await _wait_for_full_replication(campaign)
    port = campaign.cluster.brokers[0].port
    expected_leaders = {}
    for partition in campaign.rng.sample(partitions, len(partitions) // 2):
        followers = [node_id for node_id in partition.replicas if node_id != partition.leader]
        campaign.rng.shuffle(followers)
        await admin_requests.set_replica_order(port, partition, [*followers, partition.leader])
        expected_leaders[partition.topic, partition.index] = followers[0]

    async def have_leaders_changed():
        await admin_requests.elect_preferred_leaders(port)
        partitions = await admin_requests.describe_partitions(port)
        leaders = {(partition.topic, partition.index): partition.leader for partition in partitions}
        return expected_leaders.items() <= leaders.items()

    await wait_until(have_leaders_changed)


async def apply_quota(quota_name, api_key, campaign):
    """Lower `quota_name` until a request with `api_key` is throttled, and then make a worker hand over."""
    port = campaign.cluster.brokers[0].port
    throttled_counts = campaign.proxy.throttled_counts
    throttled_counts.clear()
    byte_rate = 2**15

    async def is_throttled():
        nonlocal byte_rate
        if throttled_counts[api_key]:
            return True
        byte_rate = max(byte_rate // 2, 2**9)
        await admin_requests.set_default_quotas(port, {quota_name: byte_rate})
        await campaign.replace_exited_workers()
        await asyncio.sleep(0.5)
        return False

    await wait_until(is_throttled)
    campaign.send_signal(signal.SIGTERM, [campaign.rng.choice(campaign.workers)])
    await asyncio.sleep(campaign.rng.uniform(1, 3))
    await admin_requests.set_default_quotas(port, {quota_name: None})


async def close_connections(campaign):
    probability = campaign.rng.choice([0.3, 1.0])
    campaign.proxy.close_connections(lambda: campaign.rng.random() < probability)


async def stall_connections(campaign):
    """Hold all requests and responses back. Some time out, and reach the brokers afterwards."""
    campaign.proxy.forwarding.clear()
    await asyncio.sleep(campaign.rng.choice([1.0, 3.5, 7.0]))
    campaign.proxy.forwarding.set()


async def intercept_request(api_key, fault, campaign):
    await asyncio.wait_for(campaign.proxy.intercept_next(api_key, fault).completed.wait(), 120)


async def reject_sends(topic, campaign):
    """Lower the size limit of `topic` below the one that the workers have read, so their sends fail."""
    await campaign.wait_for_recovery()
    await campaign.deployment.alter(topic, max_message_bytes=80)
    await asyncio.sleep(1.5)
    await campaign.deployment.alter(topic, max_message_bytes=DEFAULT_MAX_MESSAGE_BYTES)


async def _resume_workers_after_pause(campaign):
    await asyncio.sleep(PAUSE_SECONDS)
    campaign.send_signal(signal.SIGCONT, campaign.workers)


async def _restart_workers(campaign):
    await campaign.stop_workers(campaign.workers, signal.SIGKILL)
    await campaign.replace_exited_workers()


async def _wait_for_commits(campaign, partitions, isolated_broker):
    """Wait until the workers have written several transactions to the new leaders of `partitions`.

    The wait is bounded, because a worker whose metadata comes from `isolated_broker` may write none.
    """
    ports = [broker.port for broker in campaign.cluster.brokers if broker is not isolated_broker]

    async def count_records():
        end_offsets = [
            max([await admin_requests.fetch_end_offset(port, partition) for port in ports])
            for partition in partitions
        ]
        return sum(end_offsets)

    with suppress(TimeoutError):
        async with asyncio.timeout(4 * PAUSE_SECONDS):
            await asyncio.sleep(1)  # for the new leaders to report their offsets
            target_count = await count_records() + 20 * len(partitions)
            while await count_records() < target_count:
                await campaign.replace_exited_workers()
                await asyncio.sleep(0.2)


async def _wait_for_full_replication(campaign):
    """Wait until every replica is in sync, and return all partitions."""

    async def get_replicated_partitions():
        for broker in campaign.cluster.brokers:
            partitions = await admin_requests.describe_partitions(broker.port)
            if any(len(partition.in_sync_replicas) < len(partition.replicas) for partition in partitions):
                return None
        return sorted(partitions)

    return await wait_until(get_replicated_partitions)


# Each of these takes ten seconds or more, so the campaign injects them half as often as the others.
SLOW_FAULTS = {
    "restart a broker": restart_broker,
    "lose one broker of three": lose_broker,
    "isolate a broker from the controller": partial(isolate_broker, {Listener.CONTROLLER}),
    "isolate a broker from the other brokers": partial(isolate_broker, {Listener.INTERNAL}),
    "isolate a broker from all nodes": partial(isolate_broker, set(Listener)),
}
FAULTS = {
    "kill": kill_worker,
    **{
        f"kill {step}": partial(signal_worker_at_step, step, signal.SIGKILL)
        for step in COMMIT_STEPS + RESTORE_STEPS
    },
    "pause": pause_worker,
    **{
        f"pause {step}": partial(signal_worker_at_step, step, signal.SIGSTOP)
        for step in ("before send", "before commit", "before fence", "after loading")
    },
    "add a worker": add_worker,
    "remove a worker": remove_worker,
    "start four workers": start_four_workers,
    "close connections": close_connections,
    "stall connections": stall_connections,
    "drop a commit": partial(intercept_request, END_TXN, RequestFault.DROP_REQUEST),
    "drop a commit's response": partial(intercept_request, END_TXN, RequestFault.DROP_RESPONSE),
    "delay a commit": partial(intercept_request, END_TXN, RequestFault.DELAY_REQUEST),
    "drop a send's response": partial(intercept_request, PRODUCE, RequestFault.DROP_RESPONSE),
    "delay a send": partial(intercept_request, PRODUCE, RequestFault.DELAY_REQUEST),
    "drop an AddPartitionsToTxn response": partial(
        intercept_request, ADD_PARTITIONS, RequestFault.DROP_RESPONSE
    ),
    **{f"reject sends to {topic}": partial(reject_sends, topic) for topic in ("blends", "rejected", "state")},
    "change leaders": change_leaders,
    "throttle fetches": partial(apply_quota, "consumer_byte_rate", FETCH),
    "throttle sends": partial(apply_quota, "producer_byte_rate", PRODUCE),
    **SLOW_FAULTS,
}
