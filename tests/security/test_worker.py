"""The real worker on a locked cluster, with the topics and rights that docs/security.md lists."""

import asyncio
import json
import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.protocol.admin import CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest

from blendcast.admin.doctor import run_checks
from blendcast.errors import BlendcastError
from blendcast.kafka import topics
from blendcast.kafka.client.admin import open_admin
from blendcast.kafka.client.connection import get_client_options
from blendcast.local.worker import WorkerProcess
from blendcast.settings import Kafka
from blendcast.util.waiting import wait_until
from tests.deploy.programs import ROOT, kafka_tool, run
from tests.kafka.deployment import TOPICS, DeploymentFixture, outcome, prediction, rounds
from tests.security.cluster import CLIENT_SECRET, PASSWORD

WRONG = "wrong-secret-0b8a"
STANDARD = {key: getattr(Kafka(), key) for key in ("group", *(f"{topic}_topic" for topic in TOPICS))}
# Kafka's protocol, since aiokafka's admin client has no calls for ACLs.
CODES = {"topic": 2, "group": 3, "transactional id": 5, "literal": 3, "prefixed": 4, "allow": 3}
CODES |= {"Read": 3, "Write": 4, "DescribeConfigs": 10}


@pytest.fixture(scope="module")
def administrator(cluster):
    """Has run the page's commands."""
    bootstrap = cluster.kafka("PLAINTEXT").bootstrap
    page = (ROOT / "docs" / "security.md").read_text().replace("\\\n", "")
    commands = [
        [*kafka_tool(script), "--bootstrap-server", bootstrap, *flags]
        for script, *flags in map(shlex.split, re.findall(r"^kafka-\w+\.sh .*", page, re.MULTILINE))
    ]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda command: run(*command), commands))
    return DeploymentFixture(bootstrap, **STANDARD)


def user(cluster, name, **changes):
    login = {"sasl_mechanism": "SCRAM-SHA-512", "sasl_username": name, "sasl_password": PASSWORD}
    fields = {**STANDARD, **login, "ssl_ca_file": cluster.folder / "ca.pem", **changes}
    return DeploymentFixture(cluster.kafka("LOGIN").bootstrap, **fields)


def serve(deployment):
    variables = deployment.variables | {"BLENDCAST_LOG_LEVEL": "debug", "BLENDCAST_WAIT": "100ms"}
    return WorkerProcess(deployment.kafka.bootstrap, "--rule", "ewa", variables=variables)


async def test_documented_topics_match_those_that_a_worker_creates(administrator):
    found = await topics.prepare_topics(administrator.kafka, create=False)
    for topic in vars(found).values():
        assert topics.get_topic_configs(administrator.kafka)[topic.name].items() <= topic.config.items()


async def test_scram_over_tls_with_only_the_documented_acls(cluster, administrator, tmp_path):
    # A deadline on a quiet topic and a rejection, so that every topic is written to.
    events = [*rounds(range(3)), prediction(0, a=5.0), prediction(3, a=1.0)]
    (tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    deployment = user(cluster, "blendcast", sasl_password="", sasl_password_file=tmp_path / "password")
    with serve(deployment) as worker:
        sender = user(cluster, "sender").variables
        said = run(sys.executable, "-m", "blendcast", "send", tmp_path / "events.jsonl", env=sender)
        async with AIOKafkaConsumer(
            "blendcast.blends",
            **get_client_options(user(cluster, "reader").kafka),
            group_id="reader",
            isolation_level="read_committed",
            auto_offset_reset="earliest",
        ) as reader:
            blends = [json.loads((await asyncio.wait_for(reader.getone(), 120)).value) for _ in range(4)]
        said += worker.get("/metrics")
        assert worker.stop() == 0
        said += worker.output
    assert (blends[-1]["round"], blends[-1]["reason"]) == (3, "deadline")
    assert [found["reason"] for found in await administrator.read("rejected")] == ["after_outcome"]
    assert PASSWORD not in said
    assert not any(PASSWORD.encode() in file.read_bytes() for file in cluster.data.glob("blendcast.*/*.log"))

    await deployment.process_events([outcome(3, 1.0)], wait="100ms")
    assert (await administrator.audit()).blends == 4
    assert [one.message for one in await run_checks(deployment.settings()) if one.status == "problem"] == []


@asynccontextmanager
async def without(administrator, kind, name, operation):
    async def turn(request, *, is_held):
        async def is_applied():
            return (
                bool((await admin.aiokafka_admin._send_request(DescribeAclsRequest(*right))).resources)
                == is_held
            )

        assert not await is_applied()
        await admin.aiokafka_admin._send_request(request(*right))
        await wait_until(is_applied)

    pattern = CODES["prefixed" if kind == "transactional id" else "literal"]
    right = CODES[kind], name, pattern, "User:blendcast", "*", CODES[operation], CODES["allow"]
    async with open_admin(administrator.kafka) as admin:
        await turn(DeleteAclsRequest, is_held=False)
        try:
            yield
        finally:
            await turn(CreateAclsRequest, is_held=True)


@pytest.mark.parametrize(
    ("kind", "name", "operation"),
    [
        *(
            ("topic", STANDARD[f"{topic}_topic"], operation)
            for topic in TOPICS
            for operation in ("DescribeConfigs", "Write")
        ),
        ("topic", "blendcast.events", "Read"),
        ("topic", "blendcast.state", "Read"),
        ("group", "blendcast", "Read"),
        ("transactional id", "blendcast-blendcast.events-", "Write"),
    ],
)
async def test_each_acl_is_required_and_named_when_missing(cluster, administrator, kind, name, operation):
    stream = f"{kind}/{name}/{operation}"
    async with without(administrator, kind, name, operation):
        await administrator.send(
            [*rounds([0], [stream]), prediction(0, stream, a=1), prediction(1, stream, a=1)]
        )
        with pytest.raises(
            BlendcastError, match=f"(not allowed .*{name}|{name} is missing or hidden).*security.md"
        ):
            await user(cluster, "blendcast").serve(wait="100ms")
        findings = await run_checks(user(cluster, "blendcast").settings())
    assert any(f"lacks {operation} on the" in one.message and name in one.message for one in findings)


async def test_missing_acls_lost_or_duplicated_no_blend(cluster, administrator):
    await user(cluster, "blendcast").process_events(rounds(range(2), ["last"]), wait="100ms")
    assert (await administrator.audit()).blends >= 2


async def test_a_topic_that_is_missing_and_may_not_be_created(cluster, administrator):
    with pytest.raises(BlendcastError, match=r"other.state is missing or hidden.*docs/security.md"):
        await user(cluster, "blendcast", state_topic="other.state").serve()


@pytest.mark.parametrize("mistake", ["password", "CA"])
def test_a_wrong_password_or_certificate_ends_serve_with_one_line(cluster, mistake):
    change, cause = {
        "password": ({"sasl_password": WRONG}, "refused the SCRAM-SHA-512 login of 'blendcast'"),
        "CA": ({"ssl_ca_file": cluster.folder / "other-ca.pem"}, "its certificate is not trusted"),
    }[mistake]
    with serve(user(cluster, "blendcast", **change)) as worker:
        assert worker.process.wait(60) == 1
        [line] = [line for line in worker.output.splitlines() if not line.startswith("{")]
        assert cause in line
        assert WRONG not in worker.output and PASSWORD not in worker.output


async def test_a_worker_over_mutual_tls(cluster):
    identity = {"ssl_ca_file": cluster.folder / "ca.pem", **cluster.identity("client")}
    deployment = DeploymentFixture(cluster.kafka("MUTUAL").bootstrap, **identity)
    await deployment.process_events(rounds(range(5)))
    assert (await deployment.audit()).blends == 5


async def test_a_worker_outlives_its_tokens(cluster, issuer):
    issuer.lifetime = 1.5
    grant = {"oauth_token_url": issuer.url, "oauth_client_id": "admin", "oauth_client_secret": CLIENT_SECRET}
    deployment = DeploymentFixture(
        cluster.kafka("LOGIN").bootstrap, ssl_ca_file=cluster.folder / "ca.pem", **grant
    )
    observer = DeploymentFixture(
        **{key: deployment.fields[key] for key in STANDARD}, bootstrap=cluster.kafka("PLAINTEXT").bootstrap
    )
    async with deployment.worker():
        for number in range(8):
            await observer.send(rounds([number]))
            await asyncio.sleep(0.4)
        await observer.wait_until_caught_up()
    assert len(issuer.issued) >= 3
    assert (await observer.audit()).blends == 8


async def test_closing_a_tls_connection_does_not_wait_for_a_fetch(cluster):
    """Every handover and every restore closes one."""
    deployment = DeploymentFixture(
        cluster.kafka("TLS").bootstrap, ssl_ca_file=cluster.folder / "ca.pem", timeout="2m"
    )
    await deployment.create("input")
    async with asyncio.timeout(20), deployment.logs("input") as [log]:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(log.fetch(await log.get_end_offset(), max_wait_seconds=60), 0.3)
