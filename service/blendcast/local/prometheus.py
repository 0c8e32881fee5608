"""A private Prometheus, listening on 127.0.0.1."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from blendcast.errors import BlendcastError
from blendcast.local.broker import free_port
from blendcast.local.tools import program

START_SECONDS = 60

_open = build_opener(ProxyHandler({})).open


def scraping(ports: Sequence[int], rule_files: Sequence[Path] = ()) -> dict[str, Any]:
    """A configuration that scrapes workers on these local ports every second."""
    targets = [f"127.0.0.1:{port}" for port in ports]
    return {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(file.resolve()) for file in rule_files],
        "scrape_configs": [{"job_name": "blendcast", "static_configs": [{"targets": targets}]}],
    }


class Prometheus:
    """`with Prometheus(scraping([port])) as prometheus:` starts it, and afterwards removes its data.

    It looks for its targets every five seconds, so the first scrape takes about that long.
    """

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self._config = config

    def __enter__(self) -> Self:
        binary = program("prometheus")
        self._folder = Path(tempfile.mkdtemp(prefix="blendcast-prometheus-"))
        (self._folder / "prometheus.yml").write_text(json.dumps(self._config))
        flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={self.address}",
        ]
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen([binary, *flags], cwd=self._folder, stdout=log, stderr=log)
        try:
            self._wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def ask(self, endpoint: str, **parameters: object) -> Any:
        """The data that the HTTP API answers with."""
        try:
            with _open(
                f"http://{self.address}/api/v1/{endpoint}?{urlencode(parameters)}", timeout=30
            ) as answer:
                return json.load(answer)["data"]
        except HTTPError as error:
            raise BlendcastError(f"Prometheus refused {parameters}: {error.read().decode()}") from None

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        """The labels and present value of each series."""
        found = self.ask("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def wait_for(self, expression: str, seconds: float = 60) -> list[tuple[dict[str, str], float]]:
        """Like `query`, once there is any series."""
        deadline = time.monotonic() + seconds
        while not (found := self.query(expression)):
            if time.monotonic() > deadline:
                raise BlendcastError(f"Prometheus had nothing for {expression} within {seconds} s")
            time.sleep(0.2)
        return found

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                _open(f"http://{self.address}/-/ready", timeout=5).close()
                return
            except OSError:
                time.sleep(0.05)
        last_line = (self._folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
        raise BlendcastError(f"the local Prometheus did not start: {last_line}")
