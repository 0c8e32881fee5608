"""Takes the examples out of the manual, and points them at a test's own broker and topics."""

import asyncio
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.kafka.deployment import TOPICS

ROOT = Path(__file__).parents[2]


def blocks(page, language, deployment, section=""):
    text = (ROOT / "docs" / page).read_text()
    if section:
        text = text.split(f"\n## {section}")[1].split("\n## ")[0]
    text = text.replace("127.0.0.1:9092", deployment.kafka.bootstrap)
    for topic, standard in zip(TOPICS, ("events", "blends", "rejected", "state"), strict=True):
        text = text.replace(f'"blendcast.{standard}"', f'"{deployment.name(topic)}"')
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


async def python(deployment, *words):
    """What it prints."""
    done = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, *words],
        env=os.environ | deployment.variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


async def run_line(shell, line):
    command, _, target = line.partition(" > ")
    program, *words = shlex.split(command, comments=True)
    output = await {"blendcast": shell, "python": lambda *words: python(shell.deployment, *words)}[program](
        *words
    )
    if target:
        Path(target).write_text(output)
    return output
