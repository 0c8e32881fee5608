"""The real worker in a process of its own, which can be made to kill or pause itself at a chosen step."""

import asyncio
import ctypes
import os
import signal
import sys
import uuid
from contextlib import suppress

from blendcast.errors import BlendcastError
from blendcast.kafka import restorer
from blendcast.kafka.client import transactions
from blendcast.kafka.client.transactions import TransactionalProducer
from blendcast.logs import start_logging
from blendcast.settings import Settings
from blendcast.worker import manager, snapshots
from blendcast.worker.processor import PartitionProcessor

STARTUP_FAILURE = 3  # exit status

_HOOKS = {
    "send": (TransactionalProducer, "send"),
    "receipts": (TransactionalProducer, "_check_receipts"),
    "commit": (TransactionalProducer, "commit"),
    "fence": (TransactionalProducer, "fence"),
    "loading": (restorer, "read_state_index"),
    "rereading": (restorer.StateRestorer, "_replay_input"),
    "handover": (PartitionProcessor, "_flush_state"),
}
COMMIT_STEPS = ("before send", "before receipts", "before commit", "after commit")
RESTORE_STEPS = ("before fence", "after fence", "after loading", "after rereading", "before handover")
STEPS = (None, *COMMIT_STEPS, *RESTORE_STEPS)


class Trigger(ctypes.Structure):
    """Shared by all workers. The first to reach `STEPS[step_index]` sends itself `signal_number`."""

    _fields_ = (("step_index", ctypes.c_int), ("signal_number", ctypes.c_int))


def disable_fencing():
    transactions.get_transactional_id = lambda *_: uuid.uuid4().hex


def disable_send_check():
    check_receipts = TransactionalProducer._check_receipts

    async def ignore_errors(producer, receipts):
        for receipt in receipts:
            with suppress(Exception):
                await check_receipts(producer, [receipt])

    TransactionalProducer._check_receipts = ignore_errors


def run_worker(settings, trigger, log_path, snapshot_delay_seconds, mutation):
    os.dup2(os.open(log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), sys.stderr.fileno())
    start_logging("info")
    snapshots.MAX_DIRTY_SECONDS = snapshot_delay_seconds
    if mutation:
        mutation()
    for name, (owner, attribute) in _HOOKS.items():
        setattr(owner, attribute, _add_trigger(trigger, name, getattr(owner, attribute)))

    async def serve():
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        await manager.serve(settings, stop)

    try:
        asyncio.run(serve())
    except BlendcastError as error:
        print(f"startup failed: {error}", file=sys.stderr)
        sys.exit(STARTUP_FAILURE)


def _add_trigger(trigger, name, function):
    def check_trigger(step):
        if STEPS[trigger.step_index] == step:
            trigger.step_index = 0
            signal.raise_signal(trigger.signal_number)

    async def call_with_trigger(*arguments, **options):
        check_trigger(f"before {name}")
        result = await function(*arguments, **options)
        check_trigger(f"after {name}")
        return result

    return call_with_trigger


# The fork server imports this module, so workers start with the kernels loaded.
restorer.compile_worker_code(Settings().policies)
