"""Runs workers under continuous traffic, injects faults, and then audits what the workers committed."""

import argparse
import asyncio
import math
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import aclosing, asynccontextmanager, suppress
from itertools import islice
from pathlib import Path

from blendcast.errors import RetriableKafkaError
from blendcast.kafka import topics
from blendcast.settings import Settings
from blendcast.util.waiting import wait_until
from tests.faults import fault_injection
from tests.faults.cluster import Cluster
from tests.faults.faults import FAULTS, SLOW_FAULTS
from tests.faults.traffic import GROUPS, TrafficProducer
from tests.kafka.deployment import DeploymentFixture

RECOVERY_TIMEOUT_SECONDS = 120
SHORT_TIMEOUTS = {"session_timeout": "2s", "timeout": "3s"}

_process_context = multiprocessing.get_context("forkserver")
_process_context.set_forkserver_preload([fault_injection.__name__])


class Campaign:
    """A deployment on `cluster` whose `worker_count` workers connect through `proxy`.

    Each worker process first calls `mutation`, if given, which disables one of its guards.
    """

    def __init__(self, cluster, proxy, *, log_path, seed, worker_count, partition_count, mutation):
        self.cluster = cluster
        self.proxy = proxy
        self.log_path = log_path
        self.rng = random.Random(seed)
        self.deployment = DeploymentFixture(cluster.bootstrap, partitions=partition_count)
        self.trigger = _process_context.RawValue(fault_injection.Trigger)
        self.workers = []
        self.worker_count = worker_count
        self.traffic = None
        self.audit_totals = None
        self._mutation = mutation
        # Without the fence, only its timeout ends an abandoned transaction.
        timeouts = SHORT_TIMEOUTS | ({"transaction_timeout": "10s"} if mutation else {})
        self._settings = Settings.model_validate(
            {
                "kafka": self.deployment.fields | timeouts | {"bootstrap": cluster.proxy_bootstrap},
                "metrics": {"port": 0},
                "defaults": {"wait": "200ms"},
                "groups": GROUPS,
            }
        )

    async def add_worker(self):
        snapshot_delay_seconds = self.rng.choice([0.2, 2.0, 10.0])
        arguments = (self._settings, self.trigger, self.log_path, snapshot_delay_seconds, self._mutation)
        process = _process_context.Process(target=fault_injection.run_worker, args=arguments, daemon=True)
        self.workers.append(process)
        await asyncio.to_thread(process.start)

    def send_signal(self, signal_number, workers):
        for process in workers:
            if process.is_alive():
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal_number)

    async def stop_workers(self, workers, signal_number=signal.SIGTERM):
        async def have_exited():
            return not any(process.is_alive() for process in workers)

        self.send_signal(signal_number, workers)
        await wait_until(have_exited)

    async def replace_exited_workers(self):
        expected_codes = (None, 0, fault_injection.STARTUP_FAILURE, -signal.SIGKILL, -signal.SIGTERM)
        assert all(process.exitcode in expected_codes for process in self.workers), self.read_errors()
        self.workers = [process for process in self.workers if process.is_alive()]
        while len(self.workers) < self.worker_count:
            await self.add_worker()

    async def wait_for_recovery(self):
        """Wait until every partition has committed all the input that there is now."""

        async def has_caught_up():
            await self.replace_exited_workers()
            with suppress(RetriableKafkaError, TimeoutError):
                await asyncio.wait_for(self.deployment.wait_until_caught_up(), 10)
                return True
            assert not self.read_errors(), self.read_errors()[0]
            return False

        await wait_until(has_caught_up, RECOVERY_TIMEOUT_SECONDS)

    async def inject_fault(self, name):
        await FAULTS[name](self)
        await self.replace_exited_workers()

    def read_errors(self):
        """Return the log lines of halts and crashes. A failure at startup is expected during an outage."""
        lines = self.log_path.read_text().splitlines()
        return [line for line in lines if '"halted"' in line or not line.startswith(("{", "startup failed"))]


@asynccontextmanager
async def run_campaign(cluster, seed, *, worker_count=3, partition_count=8, mutation=None):
    """Yield a running `Campaign`. Leaving the block audits it, and sets its `audit_totals`."""
    log_path = Path(tempfile.mkstemp(prefix="blendcast-campaign-", suffix=".log")[1])
    async with cluster.start_proxy() as proxy:
        campaign = Campaign(
            cluster,
            proxy,
            log_path=log_path,
            seed=seed,
            worker_count=worker_count,
            partition_count=partition_count,
            mutation=mutation,
        )
        deployment = campaign.deployment
        # Short segments, so that the broker compacts the state while workers restore from it.
        await deployment.create("state", partition_count, segment_ms=5000, min_cleanable_dirty_ratio=0.01)
        await topics.prepare_topics(deployment.kafka)
        try:
            async with aclosing(TrafficProducer(deployment.kafka, seed)) as campaign.traffic:
                await campaign.wait_for_recovery()
                yield campaign
                await campaign.wait_for_recovery()
            await campaign.wait_for_recovery()
            await campaign.stop_workers(campaign.workers)
            await deployment.abort_open_transactions()
            campaign.audit_totals = await deployment.audit()
            assert campaign.audit_totals.records >= campaign.traffic.acknowledged_count > 0
            assert not campaign.read_errors()
        except BaseException:
            print(f"The workers' log is {log_path}", file=sys.stderr)
            raise
        finally:
            await campaign.stop_workers(campaign.workers, signal.SIGKILL)
    await asyncio.to_thread(_verify_recording, deployment)
    log_path.unlink()


def _verify_recording(deployment):
    with tempfile.TemporaryDirectory() as directory:
        for arguments in (["record", "--out", "all.jsonl"], ["replay", "all.jsonl", "--verify"]):
            command = [sys.executable, "-m", "blendcast", *arguments]
            subprocess.run(command, cwd=directory, env=os.environ | deployment.variables, check=True)


def generate_schedule(rng, names):
    """Yield the fault `names` endlessly, in shuffled cycles that hold each of them."""
    cycle = [name for name in names for _ in range(1 if name in SLOW_FAULTS else 2)]
    while True:
        yield from rng.sample(cycle, len(cycle))


async def main(options):
    start_time = time.monotonic()
    rng = random.Random(options.seed)
    durations = defaultdict(list)
    with Cluster(3) as cluster:
        async with run_campaign(cluster, options.seed) as campaign:
            names = [name for name in FAULTS if any(word in name for word in options.only)]
            for number, name in enumerate(islice(generate_schedule(rng, names), options.fault_count), 1):
                fault_time = time.monotonic()
                if fault_time - start_time > 60 * options.max_minutes:
                    break
                print(
                    f"{fault_time - start_time:5.0f} s  {number:4}/{options.fault_count}  {name}", flush=True
                )
                await campaign.inject_fault(name)
                # In half of the cases, the next fault comes while the workers still recover from this one.
                await (campaign.wait_for_recovery() if rng.random() < 0.5 else asyncio.sleep(rng.random()))
                durations[name].append(time.monotonic() - fault_time)
            print("Auditing", flush=True)
    print("count  mean s  fault")
    for name, seconds in sorted(durations.items()):
        print(f"{len(seconds):5}  {sum(seconds) / len(seconds):6.1f}  {name}")
    fault_count = sum(map(len, durations.values()))
    elapsed_seconds = time.monotonic() - start_time
    print(f"{fault_count} faults in {elapsed_seconds:.0f} s. The audit passed: {campaign.audit_totals}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.faults.campaign", description=__doc__)
    parser.add_argument("fault_count", type=int, nargs="?", default=500)
    parser.add_argument("seed", type=int, nargs="?", default=1)
    parser.add_argument(
        "--max-minutes", type=float, default=math.inf, help="stop injecting after this, and audit"
    )
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="faults whose names contain any TEXT"
    )
    asyncio.run(main(parser.parse_args()))
