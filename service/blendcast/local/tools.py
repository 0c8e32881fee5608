"""Finds or fetches the programs that a local cluster needs, in a per-user cache."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from blendcast.errors import BlendcastError

KAFKA_VERSION = "4.3.1"
LOGGING_ARTIFACTS = ("org.slf4j:slf4j-api:2.0.17", "org.slf4j:slf4j-simple:2.0.17")
OLDEST_JAVA = 17


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "blendcast"


def program(name: str, package: str | None = None) -> Path:
    """The program on PATH, or else conda-forge's build of it."""
    found = shutil.which(name)
    return Path(found) if found else _conda_package(package or name) / "bin" / name


@cache
def java() -> Path:
    if found := shutil.which("java"):
        banner = subprocess.run([found, "-version"], capture_output=True, text=True).stderr
        version = re.search(r'version "(\d+)', banner)
        if version and int(version[1]) >= OLDEST_JAVA:
            return Path(found)
    return _conda_package("openjdk=25") / "lib" / "jvm" / "bin" / "java"


def kafka_classpath() -> str:
    """Return the broker's class path. The variable LOCAL_KAFKA_VERSION overrides `KAFKA_VERSION`."""
    version = os.environ.get("LOCAL_KAFKA_VERSION", KAFKA_VERSION)
    return jars(f"kafka-{version}", [f"org.apache.kafka:kafka_2.13:{version}", *LOGGING_ARTIFACTS])


def jars(name: str, artifacts: Sequence[str]) -> str:
    """A Java class path with these Maven artifacts (group:name:version) and all that they need."""

    def fetch(folder: Path) -> None:
        dependencies = "".join(
            "<dependency><groupId>{}</groupId><artifactId>{}</artifactId>"
            "<version>{}</version></dependency>".format(*artifact.split(":"))
            for artifact in artifacts
        )
        (folder / "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>blendcast</groupId>"
            f"<artifactId>jars</artifactId><version>1</version><dependencies>{dependencies}"
            "</dependencies></project>"
        )
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        environment = {k: v for k, v in os.environ.items() if k != "JAVA_HOME"}
        environment["PATH"] = f"{java().parent}{os.pathsep}{os.environ['PATH']}"
        maven = subprocess.run(
            [program("mvn", "maven"), "-B", "-q", goal, "-DincludeScope=runtime", "-DoutputDirectory=."],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
        )
        if maven.returncode:
            # The second line has the cause, such as an untrusted certificate.
            cause = " ".join((maven.stdout + maven.stderr).strip().splitlines()[:2])
            raise BlendcastError(f"Maven could not fetch {name}: {cause}")

    return str(_cached(name, f"the {name} jars with Maven", fetch) / "*")


def _conda_package(spec: str) -> Path:
    prefix = cache_folder() / spec.replace("=", "-")

    async def install(folder: Path) -> None:
        import rattler

        records = await rattler.solve(
            ["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, folder, alternative_target_prefix=prefix, show_progress=False)

    def fetch(folder: Path) -> None:
        # Its own thread, because the caller may be inside an event loop.
        with ThreadPoolExecutor(1) as thread:
            if error := thread.submit(asyncio.run, install(folder)).exception():
                raise BlendcastError(f"could not fetch {spec} from conda-forge: {error}")

    return _cached(prefix.name, f"{spec} from conda-forge", fetch)


def _cached(name: str, description: str, fetch: Callable[[Path], None]) -> Path:
    """Return the cache directory `name`, calling `fetch` to fill it if it is missing.

    The directory is renamed into position, so an interrupted fetch leaves no partial result. A file lock
    makes concurrent processes fetch only once.
    """
    target = cache_folder() / name
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.with_name(f"{name}.lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not target.exists():
            print(f"Fetching {description} into {target} (once)", file=sys.stderr, flush=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                directory = Path(scratch, name)
                directory.mkdir()
                fetch(directory)
                directory.rename(target)
    return target
