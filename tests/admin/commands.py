"""Runs `blendcast` commands against a deployment, in a thread, so that its workers go on meanwhile."""

import asyncio
import json

from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete
from typer.testing import CliRunner

from blendcast.cli import app
from blendcast.errors import BlendcastError
from blendcast.kafka.client.admin import open_admin

ODD = 'l\'été "東京"\n\x1b[31m$(x) [b]*'


class Shell:
    def __init__(self, deployment):
        self.deployment = deployment

    async def run(self, *words, typed=None):
        invoke = CliRunner(env=self.deployment.variables).invoke
        result = await asyncio.to_thread(invoke, app, list(map(str, words)), input=typed)
        if not isinstance(result.exception, BlendcastError | SystemExit | None):
            raise result.exception
        return result

    async def __call__(self, *words, typed=None):
        """What a command that succeeds prints."""
        result = await self.run(*words, typed=typed)
        assert result.exit_code == 0, f"{result.exception}\n{result.output}"
        return result.output

    async def json(self, *words):
        return json.loads((await self.run(*words, "--json")).stdout)

    async def error(self, *words):
        result = await self.run(*words)
        assert isinstance(result.exception, BlendcastError), result.output
        return str(result.exception)


async def expire(deployment, topic, partitions=(0,)):
    """Deletes all records, as retention would in time."""
    async with deployment.logs(topic) as logs, open_admin(deployment.kafka) as admin:
        ends = {
            TopicPartition(deployment.name(topic), n): RecordsToDelete(await logs[n].get_end_offset())
            for n in partitions
        }
        await admin.aiokafka_admin.delete_records(ends)


def is_text(output):
    """Whether nothing in it could steer a terminal."""
    return output.replace("\n", "").isprintable()
