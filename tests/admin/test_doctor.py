import json

from blendcast.kafka import topics
from blendcast.kafka.partitioning import get_partition
from blendcast.local.broker import free_port
from tests.admin.commands import ODD, expire, is_text
from tests.kafka.deployment import DeploymentFixture, prediction, rounds


async def findings(shell, status="problem"):
    """Each as one line with its fix."""
    checks = (await shell.json("doctor"))["checks"]
    return [f"{one['check']}: {one['message']}; {one['fix']}" for one in checks if one["status"] == status]


async def test_healthy_service_passes_and_no_worker_is_fenced(deployment, shell, caplog, monkeypatch):
    monkeypatch.setenv("BLENDCAST_RULE", "ewa")
    async with deployment.worker():
        await deployment.send(rounds([0]))
        await deployment.wait_until_caught_up()
        report = await shell.json("doctor")
        await deployment.send(rounds([1]))
        await deployment.wait_until_caught_up()
    assert [(one["check"], one["status"]) for one in report["checks"]] == [
        (check, "ok")
        for check in ("connection", "topics", "permissions", "partitioning", "state", "workers", "rejections")
    ]
    assert "starting over" not in caplog.text
    assert "start `blendcast serve`" in await shell("doctor")


async def test_unreachable_broker_and_invalid_setting_are_findings(shell):
    shell.deployment = DeploymentFixture(f"127.0.0.1:{free_port()}", timeout="100ms")
    assert "nothing listens there" in (await findings(shell))[0]
    assert (await shell.run("doctor")).exit_code == 1
    shell.deployment.fields["partitioner"] = "md5"
    assert (await findings(shell))[0].startswith("settings: bad setting: kafka.partitioner")


async def test_each_topic_error_is_reported_with_its_fix_command(deployment, shell):
    await deployment.create("input", 2, message_timestamp_type="CreateTime", retention_ms=60_000)
    await deployment.create("state", 1, cleanup_policy="delete")
    stamps, cleanup, counts, blends, rejected = await findings(shell)
    assert stamps.endswith("--add-config message.timestamp.type=LogAppendTime")
    assert cleanup.endswith("--add-config cleanup.policy=compact")
    assert "has 2 partitions and" in counts
    assert blends.endswith(f"--create --topic {deployment.name('blends')} --partitions 2")
    assert deployment.name("rejected") in rejected
    assert "retention.ms" in (await findings(shell, "warning"))[0]
    assert len(await findings(shell)) == 5  # it created nothing


async def test_a_producer_with_the_other_hash_is_found(broker, shell):
    deployment = shell.deployment = DeploymentFixture(broker.bootstrap, partitions=2)
    await topics.prepare_topics(deployment.kafka)
    for name in (f"{ODD}{number}" for number in range(6)):
        event = json.dumps(prediction(0, name, a=1.0)).encode()
        await deployment.produce("input", event, partition=get_partition(name, 2, "crc32"))
    [finding] = await findings(shell)
    assert "where crc32 would put them" in finding
    assert "partitioner=murmur2_random" in finding
    assert is_text((await shell.run("doctor")).output)


async def test_expired_input_and_changed_rule_are_reported(deployment, shell):
    await deployment.process_events([*rounds([0]), prediction(0, a=1.0)])
    await deployment.send(rounds([1]))
    await expire(deployment, "input")
    [finding] = await findings(shell)
    assert "--force-resume" in finding
    settings, _, rejections = await findings(shell, "warning")
    assert "learned under another rule" in settings
    assert "blendcast rejected --since 1h" in rejections
