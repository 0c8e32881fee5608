"""Runs docker-compose.yml's services as local processes, with its own commands, variables and files."""

import json
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from blendcast.local.prometheus import Prometheus
from blendcast.local.tools import java, kafka_classpath, program
from tests.deploy.programs import ROOT, kafka_tool, run
from tests.deploy.stage import Image, Stage, launch


@cache
def services():
    """As Compose itself understands the file."""
    return json.loads(run(program("docker-compose"), "config", "--format", "json", cwd=ROOT))["services"]


@dataclass
class Stack:
    stage: Stage
    image: Image
    prometheus: Prometheus
    processes: dict[str, subprocess.Popen]

    @property
    def bootstrap(self):
        """The address that the file publishes for the host."""
        [port] = services()["kafka"]["ports"]
        return self.stage(f"{port['host_ip']}:{port['target']}")

    def log(self, service):
        return (self.stage.root / f"{service}.log").read_text()


@contextmanager
def staging():
    with tempfile.TemporaryDirectory(prefix="blendcast-stage-") as folder:
        Path(folder).chmod(0o755)
        Path(folder, "tmp").mkdir()
        Path(folder, "tmp").chmod(0o1777)
        yield Stage(Path(folder))


@contextmanager
def up(stage, image):
    """Each service starts once the one before it passes its health check. Grafana is left out."""
    for service in services().values():
        for volume in service.get("volumes", ()):
            if volume["type"] == "bind":
                stage.copy(Path(volume["source"]), volume["target"])
    with ExitStack() as exits:
        stack = Stack(stage, image, exits.enter_context(Prometheus(_prometheus_config(stage))), {})

        def keep(name, process):
            stack.processes[name] = process
            exits.callback(process.wait)
            exits.callback(process.kill)

        keep("kafka", _start_kafka(stage))
        _, script, *flags = services()["kafka"]["healthcheck"]["test"]
        _await_health(stack, "kafka", [*kafka_tool(script), *map(stage, flags)])
        for name in ("blendcast", "traffic"):
            service, log = services()[name], stage.root / f"{name}.log"
            keep(name, launch(stage, image, service["command"], service["environment"], log))
            if not service.get("healthcheck", {}).get("disable"):
                _await_health(stack, name, image.healthcheck, env=stage.variables(image.variables))
        yield stack


def _prometheus_config(stage):
    """It scrapes every second here, so that the test need not wait for samples."""
    file = Path(stage("/etc/prometheus/prometheus.yml"))
    config = yaml.safe_load(stage(file.read_text()))
    config["rule_files"] = [str(file.parent / name) for name in config["rule_files"]]
    return config | {"global": dict.fromkeys(config["global"], "1s")}


def _start_kafka(stage):
    """The image's own steps: a class in Kafka's jar turns variables into settings, and formats the disk."""
    folders = {name: stage.root / f"kafka-{name}" for name in ("default", "mounted", "final")}
    for folder in folders.values():
        folder.mkdir()
    for name in ("log4j2.yaml", "tools-log4j2.yaml"):
        (folders["default"] / name).write_text(
            "Configuration: {Loggers: {Root: {level: INFO}, Logger: []}}\n"
        )
    variables = stage.variables(services()["kafka"]["environment"])
    jvm = [java(), "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", kafka_classpath()]
    flags = [f"--{name}-configs-dir={folder}" for name, folder in folders.items()]
    run(*jvm, "kafka.docker.KafkaDockerWrapper", "setup", *flags, env=variables)
    with (stage.root / "kafka.log").open("wb") as log:
        command = [*jvm, "kafka.Kafka", folders["final"] / "server.properties"]
        return subprocess.Popen(command, stdout=log, stderr=log)


def _await_health(stack, service, check, **options):
    deadline = time.monotonic() + 120
    while subprocess.run(check, capture_output=True, **options).returncode:
        assert stack.processes[service].poll() is None and time.monotonic() < deadline, stack.log(service)
        time.sleep(0.3)
