"""A private Apache Kafka, run from its own jars and listening on 127.0.0.1."""

import asyncio
import base64
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

from blendcast.errors import BlendcastError, RetriableKafkaError
from blendcast.kafka.client.admin import open_admin
from blendcast.local.tools import java, kafka_classpath
from blendcast.settings import Kafka

START_SECONDS = 120
SMALL_JVM = ("-Xmx1g", "-XX:+UseSerialGC")  # quick to start and light, at the price of long pauses


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Broker:
    """One node. `with Broker() as broker:` starts it, and afterwards removes it with its data.

    `properties` override server.properties, and `format_options` go to Kafka's storage tool.
    """

    def __init__(
        self,
        properties: Mapping[str, object] | None = None,
        format_options: Sequence[str] = ("--standalone",),
        *,
        port: int | None = None,
        controller_port: int | None = None,
        cluster_id: str | None = None,
        jvm_options: Sequence[str] = SMALL_JVM,
    ) -> None:
        self.port = port or free_port()
        self.controller_port = controller_port or free_port()
        self.bootstrap = f"127.0.0.1:{self.port}"
        # Kafka's storage tool would read an id that starts with a dash as a flag.
        self.cluster_id = cluster_id or base64.urlsafe_b64encode(b"B" + uuid.uuid4().bytes[1:]).decode()[:22]
        self.folder = Path(tempfile.mkdtemp(prefix="blendcast-kafka-"))
        self.log = self.folder / "broker.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._format_options, self._jvm_options = format_options, jvm_options
        self._config = self.folder / "server.properties"
        merged = {**self._default_properties(), **(properties or {})}
        self._config.write_text("".join(f"{key}={value}\n" for key, value in merged.items()))

    def __enter__(self) -> Self:
        try:
            self.start()
            self.wait_until_ready()
        except BaseException:
            self.remove()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def start(self) -> None:
        """Launches the node, on its old data if it ran before."""
        command = [str(java()), *self._jvm_options, "-cp", kafka_classpath()]
        with self.log.open("ab") as log:
            if not (self.folder / "data").exists():
                tool = ["kafka.tools.StorageTool", "format", "-t", self.cluster_id, "-c", str(self._config)]
                if subprocess.run(
                    [*command, *tool, *self._format_options], stdout=log, stderr=log
                ).returncode:
                    raise self._failure("could not format its storage")
            # Its own session, so that Ctrl-C reaches us first and clients can leave in order.
            self.process = subprocess.Popen(
                [*command, "kafka.Kafka", str(self._config)], stdout=log, stderr=log, start_new_session=True
            )

    def wait_until_ready(self) -> None:
        # Its own thread, because the caller may be inside an event loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, self._await_metadata()).result()

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def remove(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    async def _await_metadata(self) -> None:
        """The port opens before the node can serve, so wait until it lists itself."""
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            if self.process is None or self.process.poll() is not None:
                raise self._failure("exited while starting")
            with socket.socket() as probe:
                listening = probe.connect_ex(("127.0.0.1", self.port)) == 0
            if listening and await self._lists_brokers():
                return
            await asyncio.sleep(0.1)
        raise self._failure(f"did not start within {START_SECONDS} s")

    async def _lists_brokers(self) -> bool:
        with suppress(RetriableKafkaError):
            async with open_admin(Kafka(bootstrap=self.bootstrap)) as admin:
                return bool(await admin.count_brokers())
        return False

    def _failure(self, what: str) -> BlendcastError:
        lines = self.log.read_text(errors="replace").splitlines()
        causes = [line for line in lines if "Exception" in line or "ERROR" in line] or lines[-1:]
        return BlendcastError(f"the local Kafka {what}: {' '.join(causes[:2])}")

    def _default_properties(self) -> dict[str, object]:
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"PLAINTEXT://{self.bootstrap},CONTROLLER://127.0.0.1:{self.controller_port}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.bootstrap.servers": f"127.0.0.1:{self.controller_port}",
            "log.dirs": (self.folder / "data").as_posix(),
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
        }
