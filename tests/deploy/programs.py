"""The programs that check a deployment, fetched when they are missing."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

from blendcast.local.tools import KAFKA_VERSION, _cached, jars, java

ROOT = Path(__file__).parents[2]
_KAFKA_TOOLS = {
    "kafka-topics.sh": "TopicCommand",
    "kafka-acls.sh": "AclCommand",
    "kafka-transactions.sh": "TransactionsCommand",
}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def kafka_tool(script):
    """The command that a script in Kafka's bin folder runs."""
    artifacts = [f"org.apache.kafka:kafka-tools:{KAFKA_VERSION}", "org.slf4j:slf4j-nop:2.0.17"]
    classpath = jars(f"kafka-tools-{KAFKA_VERSION}", artifacts)
    main = f"org.apache.kafka.tools.{_KAFKA_TOOLS[Path(script).name]}"
    return [java(), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classpath, main]


@cache
def promtool():
    """conda-forge's Prometheus comes without it."""
    if found := shutil.which("promtool"):
        return found
    assert shutil.which("apt-get"), "these tests need promtool on PATH; it comes with Prometheus"
    return _cached("promtool", "Debian's promtool", _unpack_from_debian) / "usr" / "bin" / "promtool"


def _unpack_from_debian(folder):
    """With package lists of its own, so that it needs no root and installs nothing."""
    lists = folder / "lists"
    (lists / "partial").mkdir(parents=True)
    private = ["-o", f"Dir::State::Lists={lists}", "-o", f"Dir::Cache={lists}"]
    run("apt-get", *private, "update")
    # It has had a package of its own since Debian 13.
    package = (
        "promtool" if run("apt-cache", *private, "search", "--names-only", "^promtool$") else "prometheus"
    )
    run("apt-get", *private, "download", package, cwd=folder)
    [archive] = folder.glob("*.deb")
    run("dpkg-deb", "--extract", archive, folder)
    archive.unlink()
    shutil.rmtree(lists)
