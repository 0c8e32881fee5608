"""Broker limits, broker variants and operator mistakes: the worker copes, or names the cause and the fix."""

import asyncio
import urllib.request
from urllib.error import HTTPError

import pytest
from aiokafka import AIOKafkaClient
from aiokafka.producer.message_accumulator import MessageBatch
from aiokafka.protocol.produce import ProduceRequest

from blendcast.admin.doctor import run_checks
from blendcast.errors import BlendcastError, TopicError
from blendcast.kafka import topics
from blendcast.kafka.compatibility import BlendsTopicInUseError, StateMissingError
from blendcast.local.broker import free_port
from blendcast.util.waiting import wait_until
from tests.kafka.deployment import DeploymentFixture, prediction, rounds


async def get_problems(deployment):
    findings = await run_checks(deployment.settings())
    return [f"{finding.message}; {finding.fix}" for finding in findings if finding.status == "problem"]


async def get_health_error(port):
    try:
        await asyncio.to_thread(urllib.request.urlopen, f"http://127.0.0.1:{port}/healthz")
    except HTTPError as error:
        return error.read().decode()
    return None


async def test_transaction_timeout_over_the_broker_limit_stops_the_worker_with_the_fix(broker):
    deployment = DeploymentFixture(broker.bootstrap, transaction_timeout="16m")
    with pytest.raises(
        BlendcastError, match=r"\(960s\) exceeds .*transaction.max.timeout.ms; lower"
    ) as caught:
        await deployment.serve()
    assert await get_problems(deployment) == [str(caught.value)]

    deployment.fields["transaction_timeout"] = "15m"
    await deployment.process_events(rounds([0]))
    assert await get_problems(deployment) == []


async def test_deleted_blends_topic_is_named_in_log_and_health_until_it_is_back(broker, caplog):
    """The broker recreates it on demand, with one partition."""
    deployment = DeploymentFixture(broker.bootstrap, partitions=2, timeout="1s")
    streams = [f"s{number}" for number in range(10)]
    port = free_port()
    async with deployment.worker(port=port):
        await deployment.send(rounds([0], streams))
        await deployment.wait_until_caught_up()
        await deployment.delete("blends")
        await deployment.send(rounds([1], streams))
        assert deployment.name("blends") in await wait_until(lambda: get_health_error(port))
        assert any(
            deployment.name("blends") in record.cause for record in caplog.records if record.msg == "blocked"
        )

        await deployment.ensure_partitions("blends", 2)
        await deployment.wait_until_caught_up()
        assert await get_health_error(port) is None
    assert sorted(blend["stream"] for blend in await deployment.read("blends")) == streams


async def test_second_service_refuses_a_blends_topic_in_use(broker, deployment):
    await deployment.process_events()  # it publishes no blend
    shared = {key: deployment.fields[key] for key in ("input_topic", "blends_topic")}
    second = DeploymentFixture(broker.bootstrap, **shared)
    with pytest.raises(BlendsTopicInUseError, match="its own blends_topic") as caught:
        await second.serve()
    assert await get_problems(second) == [str(caught.value)]

    await second.process_events(force_resume=True)
    assert await get_problems(second) == []


async def test_doctor_and_serve_agree_on_a_recreated_state_topic(deployment):
    await deployment.process_events(rounds([0]))
    await deployment.delete("state")
    with pytest.raises(StateMissingError) as caught:
        await deployment.serve()
    assert await get_problems(deployment) == [str(caught.value)]


async def test_refused_tuning_setting_falls_back_to_the_essential_ones(deployment, monkeypatch):
    monkeypatch.setitem(topics.STATE_TOPIC_TUNING, "segment.bytes", "1")  # below every broker's minimum
    state_topic = (await topics.prepare_topics(deployment.kafka)).state
    assert state_topic.config["cleanup.policy"] == "compact"
    assert state_topic.config["segment.bytes"] != "1"


async def test_refused_compression_names_the_setting(deployment, monkeypatch):
    """Apache Kafka accepts every codec, so this puts UNSUPPORTED_COMPRESSION_TYPE in its response."""
    send = AIOKafkaClient.send

    async def refuse_produce(client, node, request, **options):
        response = await send(client, node, request, **options)
        if isinstance(request, ProduceRequest):
            response.topics = [(topic, [(0, 76, *result[2:])]) for topic, [result] in response.topics]
        return response

    monkeypatch.setattr(AIOKafkaClient, "send", refuse_produce)
    with pytest.raises(BlendcastError, match='with zstd compression; set compression to "gzip"'):
        await deployment.serve()


async def test_ticks_need_no_append_time_in_the_produce_response(deployment, monkeypatch):
    """Older Redpanda releases return -1."""
    complete = MessageBatch.done
    monkeypatch.setattr(
        MessageBatch, "done", lambda batch, offset, _, start: complete(batch, offset, -1, start)
    )
    async with deployment.worker(wait="100ms", experts=["a", "b"]):
        for count in (1, 2):
            await deployment.send([prediction(count, a=1.0)])
            blends = await deployment.read("blends", at_least=count)
    assert [blend["reason"] for blend in blends] == ["deadline", "deadline"]


async def test_input_topic_that_loses_append_time_halts_at_the_next_tick(deployment):
    await deployment.send([prediction(1, a=1.0)])
    await deployment.process_events(wait="1h", experts=["a", "b"])
    described = await topics.prepare_topics(deployment.kafka)
    await deployment.alter("input", message_timestamp_type="CreateTime")

    async def skip_check(_):
        return described

    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(TopicError, match="no longer has message"),
    ):
        patch.setattr(
            "blendcast.worker.manager.prepare_topics", skip_check
        )  # as if it had changed after the start
        await deployment.serve(wait="2s", experts=["a", "b"])
