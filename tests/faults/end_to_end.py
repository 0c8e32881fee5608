"""Sends a table through a worker, over TLS and under quotas, and compares every blend with `replay`."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import Consumer, TopicPartition

from blendcast.local.worker import WorkerProcess
from tests.faults.admin_requests import set_default_quotas
from tests.security.cluster import secure_cluster

IDLE_TIMEOUT_SECONDS = 120
QUOTA_NAMES = ("consumer_byte_rate", "producer_byte_rate")


def run_command(*arguments, variables=None):
    command = [sys.executable, "-m", "blendcast", *arguments]
    subprocess.run(command, env=os.environ | (variables or {}), check=True, stdout=subprocess.DEVNULL)


def index_blends(lines):
    """Return the blends in `lines` by stream, round, horizon and revision. A duplicate is an error.

    `reason` and `missing` are left out, since they depend on when the records reach the broker.
    """
    blends = {}
    for line in lines:
        blend = json.loads(line)
        key = (blend["stream"], blend["round"], blend.get("horizon"), blend["revision"])
        assert key not in blends, f"the blend {key} occurs twice"
        blends[key] = {field: value for field, value in blend.items() if field not in ("reason", "missing")}
    return blends


def list_partitions(consumer, topic):
    return [TopicPartition(topic, index) for index in consumer.list_topics(topic).topics[topic].partitions]


def wait_until_processed(consumer, worker):
    """Wait until the worker's group has committed the end of the input topic, and print its progress."""
    partitions = list_partitions(consumer, "blendcast.events")
    record_count = sum(consumer.get_watermark_offsets(partition)[1] for partition in partitions)
    processed_count = 0
    progress_time = time.monotonic()
    while processed_count < record_count:
        time.sleep(2)
        worker.check()
        committed_count = sum(max(partition.offset, 0) for partition in consumer.committed(partitions))
        if committed_count > processed_count:
            processed_count = committed_count
            progress_time = time.monotonic()
            print(f"{processed_count:,} of {record_count:,} input records processed", flush=True)
        assert time.monotonic() - progress_time < IDLE_TIMEOUT_SECONDS, worker.output[-3000:]


def read_blends(consumer, expected_count):
    """Return every committed blend, after waiting for `expected_count` of them."""
    consumer.assign(list_partitions(consumer, "blendcast.blends"))
    lines = []
    while message := consumer.poll(IDLE_TIMEOUT_SECONDS if len(lines) < expected_count else 2):
        assert not message.error(), message.error()
        lines.append(message.value())
    return lines


def compare_with_replay(table_path, byte_rate, directory):
    replay_path = directory / "replay.jsonl"
    run_command("replay", table_path, "--out", replay_path, "--no-drop-each")
    expected = index_blends(replay_path.read_text().splitlines())

    with secure_cluster(directory) as cluster:
        plaintext_port = cluster.ports["PLAINTEXT"]
        tls_bootstrap = f"127.0.0.1:{cluster.ports['TLS']}"
        variables = {"BLENDCAST_SECURITY_PROTOCOL": "SSL", "BLENDCAST_SSL_CA_FILE": str(directory / "ca.pem")}
        options = {
            "bootstrap.servers": f"127.0.0.1:{plaintext_port}",
            "group.id": "blendcast",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "isolation.level": "read_committed",
        }
        asyncio.run(set_default_quotas(plaintext_port, dict.fromkeys(QUOTA_NAMES, byte_rate)))
        with (
            WorkerProcess(tls_bootstrap, variables=variables) as worker,
            closing(Consumer(options)) as consumer,
        ):
            worker.wait_until_ready()
            start_time = time.monotonic()
            run_command("send", table_path, "--bootstrap", tls_bootstrap, variables=variables)
            wait_until_processed(consumer, worker)
            elapsed_seconds = time.monotonic() - start_time
            asyncio.run(set_default_quotas(plaintext_port, dict.fromkeys(QUOTA_NAMES)))
            actual = index_blends(read_blends(consumer, len(expected)))

    differing_keys = [key for key in expected | actual if actual.get(key) != expected.get(key)]
    for key in differing_keys[:3]:
        print(f"{key}\n  live:   {actual.get(key)}\n  replay: {expected.get(key)}")
    assert not differing_keys, (
        f"{len(differing_keys):,} blends differ; {len(actual):,} live, {len(expected):,} replayed"
    )
    print(
        f"All {len(actual):,} blends equal those of replay, after {elapsed_seconds:.0f} s under the quotas."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.faults.end_to_end", description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument(
        "--byte-rate", type=int, default=300_000, help="each client's quota, in each direction"
    )
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        compare_with_replay(arguments.table, arguments.byte_rate, Path(temporary_directory))
