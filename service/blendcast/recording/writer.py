"""Encodes the lines of a recording, and writes them to a file."""

import gzip
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from io import BufferedWriter
from pathlib import Path
from typing import IO

import msgspec

from blendcast.recording import frames
from blendcast.util.files import replace_atomically

_STATE_PIECE_BYTES = 768 * 1024
_BUFFER_BYTES = 256 * 1024
_GZIP_LEVEL = 1  # higher levels take longer than all other work, for little gain


def encode_frame(frame: frames.Frame) -> bytes:
    """Return `frame` as a line."""
    return msgspec.json.encode(frame) + b"\n"


def encode_state(state: bytes, final_frame: frames.Start | frames.Checkpoint) -> Iterator[bytes]:
    """Yield the lines of the state file `state`, and then `final_frame`, which says where it applies."""
    for start in range(0, len(state), _STATE_PIECE_BYTES):
        yield encode_frame(frames.StatePiece(state[start : start + _STATE_PIECE_BYTES]))
    yield encode_frame(final_frame)


def encode_tick(timestamp_ms: int) -> bytes:
    """Return the line of a tick event at `timestamp_ms`."""
    return b'{"type":"tick","time":%d}\n' % timestamp_ms


class RecordingWriter:
    """Writes the lines between a recording's header and its end to `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._partition: int | None = None

    def write_lines(self, partition: int, lines: bytes) -> None:
        """Write `lines`, which belong to `partition`."""
        if lines and partition != self._partition:
            self._file.write(encode_frame(frames.PartitionSwitch(partition)))
            self._partition = partition
        self._file.write(lines)


@contextmanager
def create_recording(
    path: Path,
    *,
    topic: str,
    partition_count: int,
    partitioner: str,
    ranges: Sequence[frames.PartitionRange],
    stream_patterns: Sequence[str],
) -> Iterator[RecordingWriter]:
    """Yield a writer for `path`, which appears only on a normal exit. The keywords are `Header` fields."""
    header = frames.Header(
        version=frames.FORMAT_VERSION,
        topic=topic,
        partition_count=partition_count,
        partitioner=partitioner,
        ranges=list(ranges),
        stream_patterns=list(stream_patterns),
        release=version("blendcast"),
    )
    with replace_atomically(path) as raw_file, _open_compressor(raw_file, path) as file:
        file.write(encode_frame(header))
        yield RecordingWriter(file)
        file.write(encode_frame(frames.End()))


def _open_compressor(raw_file: IO[bytes], path: Path) -> nullcontext[IO[bytes]] | BufferedWriter:
    if path.suffix.lower() != ".gz":
        return nullcontext(raw_file)
    return BufferedWriter(gzip.GzipFile("", "wb", _GZIP_LEVEL, raw_file, mtime=0), _BUFFER_BYTES)
