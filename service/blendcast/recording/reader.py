"""Reads a recording, plain or gzipped, in chunks of lines."""

import codecs
import gzip
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import compress
from operator import methodcaller
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from blendcast.engine.limits import MAX_RECORD_BYTES
from blendcast.errors import BlendcastError
from blendcast.recording import frames

_SUFFIXES = {".jsonl", ".ndjson", ".json"}
_BLOCK_BYTES = 256 * 1024
_MAX_LINE_BYTES = 2 * MAX_RECORD_BYTES  # a record just over the limit must still fit as base64

_decode_frame = msgspec.json.Decoder(frames.Frame).decode


class LineChunk(NamedTuple):
    """Consecutive lines that are not blank."""

    line_numbers: Sequence[int]
    lines: list[bytes]
    progress: float
    """The fraction of the file that has been read."""
    raw_timestamps_ms: Mapping[int, int] = {}
    """By index into `lines`: the timestamps of the records from `RawRecord` frames."""


class InitialState(NamedTuple):
    """The state file of `partition` before its first event."""

    partition: int
    state: bytes


class FinalState(NamedTuple):
    """The state file of `partition` at `checkpoint`."""

    partition: int
    state: bytes
    checkpoint: frames.Checkpoint


type Entry = frames.Header | frames.Settings | frames.RawRecord | frames.End | InitialState | FinalState


class _VersionField(msgspec.Struct):
    version: int


class FrameDecoder:
    """Decodes the frames of the file at `path` in order. It tracks the partition and joins state pieces."""

    def __init__(self, path: Path) -> None:
        self.partition = 0
        self._path = path
        self._state_pieces: defaultdict[int, list[bytes]] = defaultdict(list)

    def decode(self, line_number: int, line: bytes) -> Entry | None:
        """Return the entry that `line` completes, if any."""
        match frame := self._parse_frame(line_number, line):
            case frames.PartitionSwitch():
                self.partition = frame.partition
            case frames.StatePiece():
                self._state_pieces[self.partition].append(frame.data)
            case frames.Start():
                return InitialState(self.partition, self._pop_state())
            case frames.Checkpoint():
                return FinalState(self.partition, self._pop_state(), frame)
            case _:
                return frame
        return None

    def _pop_state(self) -> bytes:
        return b"".join(self._state_pieces.pop(self.partition, ()))

    def _parse_frame(self, line_number: int, line: bytes) -> frames.Frame:
        location = f"{self._path}, line {line_number}"
        try:
            if line.startswith(frames.HEADER_PREFIX):
                version = msgspec.json.decode(line, type=_VersionField).version
                if not 1 <= version <= frames.FORMAT_VERSION:
                    raise BlendcastError(
                        f"{location}: the recording has format version {version}, and this release reads "
                        f"versions 1 to {frames.FORMAT_VERSION}; upgrade Blendcast"
                    )
            frame: frames.Frame = _decode_frame(line)
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise BlendcastError(f"{location}: the recording is damaged: {error}") from None
        return frame


def is_recording(path: Path) -> bool:
    """Return whether `path` is JSON Lines, judging by its suffix or else by its first character."""
    if _SUFFIXES & {suffix.lower() for suffix in path.suffixes[-2:]}:
        return True
    if not path.is_file() or ".csv" in path.suffixes:
        return False
    first_block, _ = next(_read_blocks(path), (b"", 0.0))
    return first_block.lstrip().startswith((b"{", b"[{"))


def read_entries(path: Path) -> Iterator[Entry]:
    """Yield what the frames of `path` hold. There are none unless `blendcast record` wrote it."""
    decoder = FrameDecoder(path)
    for chunk, has_frames in _read_chunks_with_kind(path):
        if not has_frames:
            return
        is_frame = map(methodcaller("startswith", frames.FRAME_PREFIX), chunk.lines)
        for line_number, line in compress(zip(chunk.line_numbers, chunk.lines, strict=True), is_frame):
            if (entry := decoder.decode(line_number, line)) is not None:
                yield entry


def read_records(path: Path) -> Iterator[LineChunk]:
    """Yield the input records of `path`, without frames and live blends."""
    decoder = FrameDecoder(path)
    for chunk, has_frames in _read_chunks_with_kind(path):
        yield _extract_records(chunk, decoder) if has_frames else chunk


def read_lines(path: Path) -> Iterator[LineChunk]:
    """Yield all lines of `path` that are not blank, in chunks that are not empty."""
    next_number = 1
    partial_line = b""
    for block, progress in _read_blocks(path):
        *lines, partial_line = (partial_line + block).split(b"\n")
        partial_line = partial_line[:_MAX_LINE_BYTES]  # bounds memory; the engine rejects the record
        line_numbers: Sequence[int] = range(next_number, next_number + len(lines))
        next_number += len(lines)
        if not all(map(bytes.strip, lines)):
            line_numbers = list(compress(line_numbers, map(bytes.strip, lines)))
            lines = list(filter(bytes.strip, lines))
        if lines:
            yield LineChunk(line_numbers, lines, progress)
    if partial_line.strip():
        yield LineChunk([next_number], [partial_line], 1.0)


def _read_chunks_with_kind(path: Path) -> Iterator[tuple[LineChunk, bool]]:
    """Yield each chunk of lines with whether the file starts with a `Header`."""
    has_frames = None
    for chunk in read_lines(path):
        if has_frames is None:
            has_frames = chunk.lines[0].startswith(frames.HEADER_PREFIX)
        yield chunk, has_frames


def _extract_records(chunk: LineChunk, decoder: FrameDecoder) -> LineChunk:
    line_numbers = []
    records: list[bytes] = []
    raw_timestamps_ms = {}
    for line_number, line in zip(chunk.line_numbers, chunk.lines, strict=True):
        if line.startswith(frames.NON_EVENT_PREFIXES):
            entry = None if line.startswith(frames.BLEND_PREFIX) else decoder.decode(line_number, line)
            if not isinstance(entry, frames.RawRecord):
                continue
            raw_timestamps_ms[len(records)] = entry.timestamp_ms
            line = entry.value
        line_numbers.append(line_number)
        records.append(line)
    return LineChunk(line_numbers, records, chunk.progress, raw_timestamps_ms)


def _read_blocks(path: Path) -> Iterator[tuple[bytes, float]]:
    """Yield decompressed blocks, each with the fraction of the file that has been read."""
    try:
        file_size = path.stat().st_size
        with path.open("rb") as raw_file:
            file: IO[bytes] | gzip.GzipFile
            with gzip.open(raw_file) if path.suffix.lower() == ".gz" else nullcontext(raw_file) as file:
                block = file.read(_BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
                while block:
                    yield block, raw_file.tell() / file_size if file_size else 0.0
                    block = file.read(_BLOCK_BYTES)
    except (OSError, EOFError, zlib.error) as error:
        raise BlendcastError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
