import json
import subprocess
import sys

PROGRAM = """
import asyncio
from aiokafka.errors import KafkaConnectionError
from blendcast.logs import start_logging

async def fail():
    raise ValueError("a bug")

async def main():
    asyncio.get_running_loop().create_future().set_exception(KafkaConnectionError())
    asyncio.create_task(fail())
    await asyncio.sleep(0)

start_logging("info")
asyncio.run(main())
"""


def test_lost_task_exception_is_logged_unless_it_is_aiokafkas():
    stderr = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True).stderr
    [entry] = map(json.loads, stderr.splitlines())
    assert "ValueError: a bug" in entry["traceback"]
