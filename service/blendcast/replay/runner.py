"""The entry point of a replay."""

from os import PathLike
from pathlib import Path
from typing import Any

from blendcast.recording.reader import is_recording
from blendcast.replay.job import Job
from blendcast.replay.recording_replay import replay_recording
from blendcast.replay.result import Result
lazy from blendcast.replay.table_replay import replay_table


def run_replay(data: str | PathLike[str] | Any, job: Job) -> Result:
    """Replay `data`: the path of a recording, a table or a hub, or a pandas or polars frame."""
    path = Path(data) if isinstance(data, str | PathLike) else None
    job.check(path)
    return replay_recording(path, job) if path and is_recording(path) else replay_table(data, job)
