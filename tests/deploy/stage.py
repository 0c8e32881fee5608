"""Stands in for containers: a folder for their paths, and free local ports for their addresses."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from blendcast.local.broker import free_port
from blendcast.local.tools import _conda_package
from tests.deploy.programs import ROOT, run

_PATHS = re.compile(r"(?<![\w./-])/(?=opt/|etc/|var/|tmp\b)")
_ADDRESSES = re.compile(r"\b(?:0\.0\.0\.0|127\.0\.0\.1|kafka|blendcast|prometheus):(\d{4,5})\b")


class Stage:
    def __init__(self, root):
        self.root = root
        self.ports = defaultdict(free_port)

    def __call__(self, text):
        """The text as it must read outside a container."""
        text = _PATHS.sub(f"{self.root}/", str(text))
        return _ADDRESSES.sub(lambda found: f"127.0.0.1:{self.ports[found[1]]}", text)

    def variables(self, given):
        moved = {name: self(value) for name, value in given.items()}
        if "BLENDCAST_METRICS_HOST" in given:
            assert given["BLENDCAST_METRICS_HOST"] == "0.0.0.0", "other containers could not reach it"
            port = self.ports[given["BLENDCAST_METRICS_PORT"]]
            moved |= {"BLENDCAST_METRICS_HOST": "127.0.0.1", "BLENDCAST_METRICS_PORT": str(port)}
        inherited = {name: text for name, text in os.environ.items() if not name.startswith("BLENDCAST_")}
        # Added after the moves, since this environment may itself lie under /tmp or /opt.
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        return inherited | {name: text.replace("$PATH", path) for name, text in moved.items()}

    def copy(self, source, target):
        target = Path(self(target)) if isinstance(target, str) else target
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(source, target)


@dataclass
class Image:
    variables: dict = field(default_factory=dict)
    entrypoint: list = field(default_factory=list)
    command: list = field(default_factory=list)
    healthcheck: list = field(default_factory=list)
    user: int | None = None


def instructions():
    text = (ROOT / "deploy" / "Dockerfile").read_text().replace("\\\n", " ")
    return [line.split(maxsplit=1) for line in text.splitlines() if line and not line.startswith("#")]


def read_image():
    """What the Dockerfile says about running."""
    image = Image()
    for word, rest in instructions():
        if word == "ENV":
            image.variables |= _assignments(rest)
        elif word == "USER":
            image.user = int(rest.partition(":")[0])
        elif name := {"ENTRYPOINT": "entrypoint", "CMD": "command", "HEALTHCHECK": "healthcheck"}.get(word):
            setattr(image, name, json.loads(rest[rest.index("[") :]))
    return image


def borrowed_image():
    """The image's settings on this environment's Blendcast, which saves minutes of building."""
    image = read_image()
    image.variables = {name: text for name, text in image.variables.items() if "NUMBA" not in name}
    image.entrypoint, image.user = ["blendcast"], None
    return image


def build_image(stage):
    """Carries out the Dockerfile's COPY and RUN, with the base image's minor version of Python."""
    variables, folder = {}, stage.root
    for word, rest in instructions():
        if word == "FROM" and (version := re.match(r"python:(\d+\.\d+)", rest)):
            # A copy, because the image's user may not enter the cache.
            shutil.copytree(_conda_package(f"python={version[1]}"), stage("/opt/python"), symlinks=True)
        elif word == "ENV":
            variables |= _assignments(rest.replace("$PATH", "/opt/python/bin:$PATH"))
        elif word == "WORKDIR":
            folder = Path(stage(rest))
        elif word == "RUN":
            run("sh", "-c", stage(rest), cwd=folder, env=stage.variables(variables))
        elif word == "COPY" and rest.startswith("--from"):
            shutil.rmtree(folder)  # the build stage's sources do not come along
        elif word == "COPY":
            *sources, target = (part for part in shlex.split(rest) if not part.startswith("--"))
            for source in map(ROOT.joinpath, sources):
                stage.copy(source, folder / stage(target) / ("" if source.is_dir() else source.name))
    return read_image()


def is_sent_to_docker(path):
    """The last matching line of .dockerignore decides."""
    lines = (ROOT / ".dockerignore").read_text().split()
    matching = [line for line in lines if fnmatch(path, line.removeprefix("!"))]
    return not matching or matching[-1].startswith("!")


def launch(stage, image, arguments, variables, log):
    """Starts what `docker run` would, as the image's user if we may become it."""
    user = image.user if os.geteuid() == 0 else None
    with log.open("ab") as output:
        return subprocess.Popen(
            [*map(stage, image.entrypoint), *map(stage, arguments or image.command)],
            env=stage.variables(image.variables | variables) | ({"HOME": "/"} if image.user else {}),
            cwd=stage.root,
            user=user,
            group=user,
            stdout=output,
            stderr=output,
        )


def _assignments(text):
    return dict(pair.split("=", 1) for pair in shlex.split(text))
