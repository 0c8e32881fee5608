"""The programs that do the job, and how each is installed and started."""

import json
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.workloads import ETA, EWA, Workload
from blendcast.local.tools import KAFKA_VERSION, cache_folder, jars, java
from blendcast.settings import Kafka

PEERS = Path(__file__).parent / "peers"
QUIX_VERSION = "3.28.1"
QUIX_PYTHON = "python3.14"  # some of its dependencies have no wheels for 3.15
STREAMS_ARTIFACTS = (
    f"org.apache.kafka:kafka-streams:{KAFKA_VERSION}",
    "com.fasterxml.jackson.core:jackson-core:2.21.2",
    "org.slf4j:slf4j-api:2.0.17",
    "org.slf4j:slf4j-simple:2.0.17",
)


@dataclass(frozen=True)
class Contender:
    name: str
    command: Callable[[Kafka, Workload, Path], list[str]]  # the path is its working folder
    warm_up: int = 100_000  # records before the measured ones
    share: float = 1.0  # of a workload's rounds, so that the slow ones finish in time
    is_ours: bool = False
    is_ewa: bool = True


def blendcast(name: str, learning: Mapping[str, object], **kafka_settings: str) -> Contender:
    """With default settings, but for the experts, `learning` and `kafka_settings`."""

    def command(kafka: Kafka, workload: Workload, folder: Path) -> list[str]:
        sections = {
            "kafka": kafka.model_dump(exclude_defaults=True) | kafka_settings,
            "defaults": {**workload.settings, **learning},
            "metrics": {"port": 0},
        }
        lines = [
            f"{section}.{key} = {json.dumps(value)}\n"
            for section, settings in sections.items()
            for key, value in settings.items()
        ]
        (folder / "blendcast.toml").write_text("".join(lines))
        return [sys.executable, "-m", "blendcast", "serve", "--config", "blendcast.toml"]

    return Contender(name, command, is_ours=True, is_ewa=learning == EWA)


def kafka_streams(commit_ms: int = 1000) -> Contender:
    def program() -> list[str]:
        classpath = jars(f"kafka-streams-{KAFKA_VERSION}", STREAMS_ARTIFACTS)
        options = ["-Xmx1g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        return [str(java()), *options, "-cp", classpath, str(PEERS / "Blender.java")]

    # The JVM's compilers need some millions of records.
    return Contender("Kafka Streams", partial(_peer, program, commit_ms), warm_up=3_000_000)


def quix_streams(commit_ms: int = 1000) -> Contender:
    def program() -> list[str]:
        return [str(_quix_python()), str(PEERS / "quix_streams.py")]

    return Contender("Quix Streams", partial(_peer, program, commit_ms), share=0.3)


def plain_loop() -> Contender:
    def program() -> list[str]:
        return [sys.executable, str(PEERS / "plain_loop.py")]

    return Contender("plain loop", partial(_peer, program, 0), share=0.3)


def _peer(
    program: Callable[[], list[str]], commit_ms: int, kafka: Kafka, workload: Workload, _: Path
) -> list[str]:
    places = [kafka.bootstrap, kafka.group, kafka.input_topic, kafka.blends_topic]
    return [*program(), *places, str(commit_ms), str(ETA), *workload.roster]


def _quix_python() -> Path:
    folder = cache_folder() / f"quixstreams-{QUIX_VERSION}"
    python, installed = folder / "bin" / "python", folder / "installed"
    if not installed.exists():
        print(f"Installing Quix Streams into {folder} (once)", file=sys.stderr, flush=True)
        subprocess.run([QUIX_PYTHON, "-m", "venv", "--clear", folder], check=True)
        install = ["install", "--quiet", "--disable-pip-version-check", f"quixstreams=={QUIX_VERSION}"]
        subprocess.run([python, "-m", "pip", *install], check=True)
        installed.touch()
    return python


# The peers do not compress their output, so these two are the like-for-like comparison.
OURS = blendcast("Blendcast, EWA", EWA, compression="none")
OURS_WITH_AUTO = blendcast("Blendcast, auto", {}, compression="none")
OURS_WITH_INTERVALS = blendcast("Blendcast, auto, intervals", {"intervals": [80, 95]}, compression="none")
OURS_BY_DEFAULT = blendcast("Blendcast, defaults", {})
