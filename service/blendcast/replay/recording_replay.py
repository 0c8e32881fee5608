"""Replays a recording, in memory that does not grow with its length."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl

from blendcast.engine import OutputBatch
from blendcast.errors import BlendcastError
from blendcast.replay.job import Job
from blendcast.replay.output_frames import build_blend_frame, build_key_frame, build_weight_frame
from blendcast.replay.outputs import find_unused_columns, spool_frames
from blendcast.replay.passes import iterate_outputs
from blendcast.replay.recording_source import RecordingSource
from blendcast.replay.rejections import RejectionLog
from blendcast.replay.result import History, Result
from blendcast.replay.session import RERUN_NOTE, Session
from blendcast.replay.states import EngineFactory
from blendcast.tables.options import TableOptions
from blendcast.util.files import replace_atomically

_MAX_DEFAULT_DROP_COST = 200_000  # predictions times experts


class _DiscardOutput(Exception):
    """Leaves the output files as they were."""


def replay_recording(path: Path, job: Job) -> Result:
    """Replay the recording at `path`, and write the outputs that `job` names."""
    if job.table != TableOptions():
        raise BlendcastError(f"{path} is a recording, so the options for tables do not apply")
    source = RecordingSource(path)
    session = Session(str(path), source, job, EngineFactory(job.load_state, relearn=job.relearn))
    with suppress(_DiscardOutput), open_output_files(job.out, job.weights_out) as write_output:
        result = session.score(
            _RecordingReader(source, session),
            RejectionLog(job.strict),
            handle_output=write_output,
            encodes_output=is_json_lines(job.out),
        )
        if not (session.counts.events["prediction"] or session.counts.events["outcome"]):
            raise BlendcastError(f"{path} has no predictions or outcomes.{result.rejections.format_hint()}")
        final_state = session.take_final_state({})
        if session.is_rerun(final_state):
            result.notes.append(RERUN_NOTE)
            raise _DiscardOutput
    session.save_state(final_state)
    if not job.load_state and np.isnan(result.analysis.mix_losses).any():
        limits = source.buffer_limits
        result.notes.append(
            "The best mix needs all scored rounds in memory. It is left out past "
            f"{limits.value_count:,} predictions or {limits.blend_count:,} blends, and after a reset."
        )
    if path.is_file():
        prediction_count = session.counts.events["prediction"]
        session.drop_each_expert(
            result, is_small=lambda count: prediction_count * count <= _MAX_DEFAULT_DROP_COST
        )
    return result


def is_json_lines(path: Path | None) -> bool:
    """Return whether the blends for `path` are whole events, which need encoded output."""
    return path is not None and path.suffix.lower() == ".jsonl"


@contextmanager
def open_output_files(
    blends_path: Path | None, weights_path: Path | None
) -> Iterator[Callable[[OutputBatch], None]]:
    """Yield a function that takes output batches. On a normal exit, the files at the paths are replaced."""
    with ExitStack() as stack:
        json_file = None
        frame_writers = []
        if blends_path and is_json_lines(blends_path):
            json_file = stack.enter_context(replace_atomically(blends_path))
        elif blends_path:
            frame_writers.append((build_blend_frame, stack.enter_context(spool_frames(blends_path))))
        if weights_path:
            frame_writers.append((build_weight_frame, stack.enter_context(spool_frames(weights_path))))

        def write_output(output: OutputBatch) -> None:
            if json_file and output.records:
                json_file.write(b"\n".join([*output.records.list_values(), b""]))
            for build_frame, append_frame in frame_writers:
                append_frame(build_frame(output, build_key_frame(output)))

        yield write_output


class _RecordingReader:
    """The `RoundReader` of a recording. Each call reads the file again."""

    def __init__(self, source: RecordingSource, session: Session) -> None:
        self._source = source
        self._session = session

    def get_blends(self) -> pl.DataFrame:
        return self._collect_frames(build_blend_frame)

    def get_weights(self) -> pl.DataFrame:
        return self._collect_frames(build_weight_frame)

    def get_histories(self, series_indices: Sequence[int], max_round_count: int) -> list[History]:
        return self._session.get_histories(series_indices, max_round_count)

    def _collect_frames(
        self, build_frame: Callable[[OutputBatch, pl.DataFrame], pl.DataFrame]
    ) -> pl.DataFrame:
        self._source.check_repeatable()
        outputs = iterate_outputs(self._source, self._session.create_engine())
        frame = pl.concat([build_frame(output, build_key_frame(output)) for output in outputs])
        return frame.drop(find_unused_columns(frame))
