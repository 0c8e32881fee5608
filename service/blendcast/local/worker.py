"""`blendcast serve` as a child process, with its metrics on 127.0.0.1."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Self

from blendcast.errors import BlendcastError
from blendcast.local.broker import free_port

START_SECONDS, STOP_SECONDS = 180, 30


class WorkerProcess:
    """It starts at once. Of the BLENDCAST_* variables it gets only those in `variables`."""

    def __init__(
        self,
        bootstrap: str,
        *flags: str,
        metrics_port: int | None = None,
        variables: Mapping[str, str] | None = None,
        program: Sequence[str] = ("-m", "blendcast"),
    ) -> None:
        self.port = metrics_port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._folder = tempfile.TemporaryDirectory(prefix="blendcast-worker-")
        self._log = Path(self._folder.name, "worker.log")
        inherited = {name: text for name, text in os.environ.items() if not name.startswith("BLENDCAST_")}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    *program,
                    "serve",
                    "--bootstrap",
                    bootstrap,
                    "--metrics-port",
                    str(self.port),
                    *flags,
                ],
                env={**inherited, **(variables or {})},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._folder.cleanup()

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def logged(self, message: str) -> list[dict[str, Any]]:
        """The log's entries whose message starts like this."""
        entries = (json.loads(line) for line in self.output.split("\n")[:-1] if line.startswith("{"))
        return [entry for entry in entries if entry["message"].startswith(message)]

    def get(self, path: str) -> str:
        """Raises OSError unless the answer is 200."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=10)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            body = response.read().decode()
        finally:
            connection.close()
        if response.status != 200:
            raise OSError(f"{response.status} {body}")
        return body

    def check(self) -> None:
        if self.process.poll() is not None:
            last_line = self.output.strip().rpartition("\n")[2]
            raise BlendcastError(f"the worker exited: {last_line.removeprefix('blendcast: ')}")

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.check()
            with suppress(OSError):
                self.get("/readyz")
                return
            time.sleep(0.05)
        raise BlendcastError(f"the worker was not ready within {START_SECONDS} s")

    def stop(self) -> int:
        """Asks it to hand over and exit, and returns its exit status."""
        self.process.terminate()
        return self.process.wait(STOP_SECONDS)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
