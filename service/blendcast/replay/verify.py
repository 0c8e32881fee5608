"""Replays a recording exactly as the workers ran it, and compares every blend with the live one."""

import json
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import groupby
from operator import methodcaller
from pathlib import Path
from typing import Any

import msgspec

from blendcast.engine import BLEND_REASON_NAMES, Engine, OutputBatch, load_engine, parse_policies
from blendcast.errors import BlendcastError
from blendcast.kafka.partitioning import make_partition_check
from blendcast.recording import frames
from blendcast.recording.reader import Entry, FinalState, FrameDecoder, InitialState, LineChunk, read_lines
from blendcast.replay.job import ProgressCallback
from blendcast.replay.recording_source import decode_chunk
from blendcast.util.patterns import NameFilter

type _BlendFields = dict[str, Any]


@dataclass(frozen=True)
class Difference:
    """The first blend that differs. A side is None if it has no blend there. The fields are `--json` keys."""

    partition: int
    line: int
    live: _BlendFields | None
    replayed: _BlendFields | None

    def __str__(self) -> str:
        if self.live and self.replayed and _format_identity(self.live) == _format_identity(self.replayed):
            field_name, live_value, replayed_value = _find_differing_field("", self.live, self.replayed)
            description = (
                f"{_format_identity(self.live)}: {field_name} was {live_value!r} live, "
                f"and is {replayed_value!r} in the replay"
            )
        else:
            description = (
                f"the next live blend is {_format_identity(self.live)}, "
                f"and the replay's is {_format_identity(self.replayed)}"
            )
        return f"line {self.line} (partition {self.partition}): {description}"


@dataclass
class Verification:
    """The fields are `--json` keys."""

    events: int = 0
    blends: Counter[str] = field(default_factory=Counter)
    """The equal blends, by reason."""
    unread: int = 0
    """Events at the end that no worker had read, and that therefore have no live blends."""
    difference: Difference | None = None


def verify_recording(
    path: Path,
    handle_output: Callable[[OutputBatch], None] = lambda output: None,
    report_progress: ProgressCallback = lambda stage, fraction: None,
) -> Verification:
    """Verify the recording at `path` up to its first difference. `handle_output` gets the replayed blends.

    Raises `BlendcastError` if the recording lacks what an exact replay needs, or if it differs and another
    release wrote it.
    """
    verifier = _Verifier(path, handle_output)
    for chunk in read_lines(path):
        start = 0
        for are_frames, group in groupby(chunk.lines, methodcaller("startswith", frames.NON_EVENT_PREFIXES)):
            lines = list(group)
            line_numbers = chunk.line_numbers[start : start + len(lines)]
            start += len(lines)
            if are_frames:
                verifier.add_frames(line_numbers, lines)
            else:
                verifier.add_events(LineChunk(line_numbers, lines, chunk.progress))
            if verifier.result.difference:
                verifier.check_release()
                return verifier.result
        report_progress("Verifying", chunk.progress)
    verifier.check_complete()
    return verifier.result


@dataclass
class _PartitionState:
    engine: Engine
    unmatched_blends: deque[tuple[bytes, int]] = field(default_factory=deque)
    """Replayed blends that have not been compared yet, each with the code of its reason."""


class _Verifier:
    def __init__(self, path: Path, handle_output: Callable[[OutputBatch], None]) -> None:
        self.result = Verification()
        self._path = path
        self._handle_output = handle_output
        self._decoder = FrameDecoder(path)
        self._header: frames.Header | None = None
        self._has_ended = False
        self._stream_filter = NameFilter([])
        self._active_partitions: dict[int, _PartitionState] = {}  # between their start and their checkpoint
        self._unfinished_partitions: set[int] = set()

    def add_events(self, lines: LineChunk) -> None:
        self._get_header()
        chunk = decode_chunk(self._path, lines)
        if partition := self._active_partitions.get(self._decoder.partition):
            chunk.feed_engine(partition.engine)
            self.result.events += len(chunk.events)
        else:
            self.result.unread += len(chunk.events)

    def add_frames(self, line_numbers: Sequence[int], lines: list[bytes]) -> None:
        if not lines[0].startswith(frames.HEADER_PREFIX):
            self._get_header()
        for line_number, line in zip(line_numbers, lines, strict=True):
            if line.startswith(frames.BLEND_PREFIX):
                self._compare_blend(line_number, line)
            elif (entry := self._decoder.decode(line_number, line)) is not None:
                self._apply_entry(line_number, entry)
            if self.result.difference:
                return

    def check_complete(self) -> None:
        self._get_header()
        if not self._has_ended:
            raise BlendcastError(f"cannot verify {self._path}: it is truncated")

    def check_release(self) -> None:
        """A difference from another release's blends says nothing about the recording."""
        header = self._get_header()
        release = header.release
        if header.version < frames.FORMAT_VERSION or release != version("blendcast"):
            raise BlendcastError(
                f"cannot verify {self._path}: release {release} recorded it, and this release computes other "
                f"blends from {self.result.difference}; verify it with release {release}"
            )

    def _get_header(self) -> frames.Header:
        if self._header is None:
            raise BlendcastError(
                f"cannot verify {self._path}: it holds no live blends or settings; "
                "only a file from `blendcast record` does"
            )
        return self._header

    def _apply_entry(self, line_number: int, entry: Entry) -> None:
        partition = self._active_partitions.get(self._decoder.partition)
        match entry:
            case frames.Header():
                self._begin_recording(entry)
            case InitialState():
                header = self._get_header()
                engine = load_engine(entry.state)
                engine.set_placement(
                    make_partition_check(entry.partition, header.partition_count, header.partitioner)
                )
                self._active_partitions[entry.partition] = _PartitionState(engine)
            case frames.Settings() if partition:
                policies = parse_policies(json.dumps(entry.policies))
                deque(partition.engine.reconfigure(policies, relearn=entry.relearn), maxlen=0)
            case frames.RawRecord() if partition:
                partition.engine.process_records([entry.value], entry.timestamp_ms)
                self.result.events += 1
            case FinalState() if partition:
                self._compare_blend(line_number, None)
                self._unfinished_partitions.discard(entry.partition)
                del self._active_partitions[entry.partition]
            case frames.End():
                self._has_ended = not self._unfinished_partitions

    def _begin_recording(self, header: frames.Header) -> None:
        if self._header:  # recordings can be concatenated
            self.check_complete()
        for partition_range in header.ranges:
            if reason := partition_range.unverifiable_reason:
                raise BlendcastError(
                    f"cannot verify {self._path}: in partition {partition_range.partition}, {reason}"
                )
        self._header = header
        self._has_ended = False
        self._stream_filter = NameFilter(header.stream_patterns)
        self._unfinished_partitions = {partition_range.partition for partition_range in header.ranges}

    def _take_replayed_blend(self) -> tuple[bytes, int] | None:
        partition = self._active_partitions.get(self._decoder.partition)
        if partition is None:
            return None
        if not partition.unmatched_blends:
            output = partition.engine.take_output(encode=True)
            assert output.records
            self._handle_output(output)
            columns = (
                output.records.list_values(),
                output.blends["reason"].tolist(),
                output.blends["stream"].tolist(),
            )
            partition.unmatched_blends.extend(
                (text, reason)
                for text, reason, stream in zip(*columns, strict=True)
                if self._stream_filter.matches(output.stream_names[stream])
            )
        return partition.unmatched_blends.popleft() if partition.unmatched_blends else None

    def _compare_blend(self, line_number: int, live_text: bytes | None) -> None:
        replayed_text, reason = self._take_replayed_blend() or (None, 0)
        if live_text != replayed_text:
            try:
                live, replayed = (
                    msgspec.json.decode(text) if text else None for text in (live_text, replayed_text)
                )
            except (msgspec.MsgspecError, ValueError, RecursionError) as error:
                raise BlendcastError(
                    f"{self._path}, line {line_number}: the recording is damaged: {error}"
                ) from None
            if live and replayed and live.get("weights") == {}:  # the blend was too large for the topic
                replayed = {key: value for key, value in replayed.items() if key != "missing"} | {
                    "weights": {}
                }
            if repr(live) != repr(replayed):  # unlike ==, repr tells 0.0 from -0.0
                self.result.difference = Difference(self._decoder.partition, line_number, live, replayed)
                return
        if replayed_text:
            self.result.blends[BLEND_REASON_NAMES[reason]] += 1


def _format_identity(blend: _BlendFields | None) -> str:
    keys = ("stream", "round", "horizon", "revision")
    return ", ".join(f"{key} {blend[key]!r}" for key in keys if key in blend) if blend else "none"


def _find_differing_field(path: str, live: object, replayed: object) -> tuple[str, object, object]:
    """Return the path of the first field that differs, below `path`, with its two values."""
    if isinstance(live, dict) and isinstance(replayed, dict):
        for key in live | replayed:
            if repr(live.get(key)) != repr(replayed.get(key)):
                return _find_differing_field(
                    f"{path}[{key!r}]" if path else key, live.get(key), replayed.get(key)
                )
    return path or "the blend", live, replayed
