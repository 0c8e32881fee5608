"""Loads snapshot records in any order. Rounds go into the pool as they arrive, so no record is kept."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from blendcast.engine.driver import Driver
from blendcast.engine.events import InvalidEventError
from blendcast.engine.limits import MAX_EXPERTS, MAX_LEVELS, check_name
from blendcast.engine.machine import importing
from blendcast.engine.machine.access import discard_block, store_block
from blendcast.engine.machine.blocks import RESULT_CELL_COUNT, RESULT_PREFIX_SIZE
from blendcast.engine.machine.records import NONE, Phase
from blendcast.engine.machine.state import Ints
from blendcast.engine.snapshot import version_1
from blendcast.engine.snapshot.format import (
    FORMAT_VERSION,
    Head,
    HeldImage,
    OutcomeImage,
    Piece,
    RoundImage,
    SeriesImage,
    StateError,
    StateKey,
    StreamImage,
    parse_state_key,
    unseal,
)
from blendcast.engine.snapshot.writer import SavedPart, SavedParts, SnapshotWriter
from blendcast.learning.layout import AWAKE_COUNT, LOW, PERCENT, RESULT_HEADER_SIZE, RESULT_INTERVAL_SIZE

_DECODE_ERRORS = (msgspec.MsgspecError, InvalidEventError, ValueError, LookupError, OverflowError)
_ROWS_PER_RESERVATION = 256
_decode_head = msgspec.msgpack.Decoder(Head).decode
_decode_piece = msgspec.msgpack.Decoder(Piece).decode


class LoadedStream(NamedTuple):
    name: str
    snapshot_offset: int
    is_deleted: bool = False


type _StagedRound = Sequence[int]  # the arguments of `import_round`, after the series index
type _PartPosition = tuple[int, ...]  # the numbers in a part's name


@dataclass
class _PartialStream:
    """What has arrived of a stream that is stored in parts."""

    snapshot_offset: int = 0
    part_count: int | None = None  # until the head arrives
    saved_parts: SavedParts = field(default_factory=dict)
    pieces: defaultdict[str, dict[int, bytes]] = field(default_factory=lambda: defaultdict(dict))
    image: StreamImage | None = None
    series: dict[int, SeriesImage] = field(default_factory=dict)
    # A row for each staged round. All streams can be partial at once, so this must be compact.
    round_pages: dict[_PartPosition, Ints] = field(default_factory=dict)
    outcome_pages: dict[_PartPosition, list[OutcomeImage]] = field(default_factory=dict)
    is_version_1: bool = False


class SnapshotLoader:
    """Takes the latest value of each key once. The engine must not run until `finish` has returned None.

    After a `StateError`, the engine is unusable.
    """

    def __init__(self, driver: Driver, writer: SnapshotWriter) -> None:
        self._driver = driver
        self._state = driver.state
        self._symbols = driver.symbols
        self._writer = writer
        self._partial_streams: defaultdict[str, _PartialStream] = defaultdict(_PartialStream)
        self._reserved_row_count = 0

    def add_record(self, key: bytes, value: bytes) -> LoadedStream | None:
        """Load the record `key`, `value` if it is a stream's. Return the stream that it completes, if any."""
        if (state_key := parse_state_key(key)) is None:
            return None
        try:
            version, payload = unseal(value)
            if state_key.part_name is None:
                return self._add_head(state_key.stream_name, version, payload)
            self._add_piece(state_key, state_key.part_name, version, payload)
            return self._import_if_complete(state_key.stream_name)
        except _DECODE_ERRORS as error:
            raise StateError(
                f"the stored state of stream {state_key.stream_name!r:.80} is corrupt: {error}"
            ) from None

    def finish(self) -> LoadedStream | None:
        """Load and return one stream whose end could not be told before. Call it until it returns None."""
        while self._partial_streams:
            name, partial = self._partial_streams.popitem()
            if partial.part_count is None:
                # A tool that does not fence can see parts of a stream that was deleted meanwhile.
                self._discard_staged_rounds(partial)
                continue
            try:
                return self._import_version_1_parts(name, partial)
            except _DECODE_ERRORS as error:
                raise StateError(f"the stored state of stream {name!r:.80} is corrupt: {error}") from None
        self._symbols.postpone_collection()
        return None

    def _discard_staged_rounds(self, partial: _PartialStream) -> None:
        for *_, block_address, block_size, held_address in chain.from_iterable(partial.round_pages.values()):
            discard_block(self._state, block_address, block_size)
            if held_address != NONE:
                held_size = int(self._state.cells[held_address + RESULT_CELL_COUNT])
                discard_block(self._state, held_address, held_size)

    def _add_head(self, name: str, version: int, payload: bytes) -> LoadedStream | None:
        head = _decode_head(payload) if version == FORMAT_VERSION else self._migrate_head(name, payload)
        if head.image:
            self._import_image(name, head.image)
        elif head.part_count:
            partial = self._partial_streams[name]
            partial.snapshot_offset = head.snapshot_offset
            partial.part_count = head.part_count
            return self._import_if_complete(name)
        return LoadedStream(name, head.snapshot_offset, is_deleted=head.image is None)

    def _migrate_head(self, name: str, payload: bytes) -> Head:
        return version_1.migrate_head(
            payload, name, self._driver.groups.learners[self._driver.groups.find_group(name)]
        )

    def _add_piece(self, key: StateKey, part_name: str, version: int, payload: bytes) -> None:
        partial = self._partial_streams[key.stream_name]
        pieces = partial.pieces[part_name]
        if version != FORMAT_VERSION:
            partial.is_version_1 = True
            pieces[key.piece_number] = payload
            return
        piece = _decode_piece(payload)
        pieces[key.piece_number] = piece.content
        if len(pieces) == piece.piece_count:
            content = _join_pieces(partial.pieces.pop(part_name))
            fingerprint = self._stage_part(partial, part_name, content)
            partial.saved_parts[part_name] = SavedPart(fingerprint, piece.piece_count)

    def _stage_part(self, partial: _PartialStream, part_name: str, content: bytes) -> int:
        """Decode `content` into `partial`, and return the part's fingerprint."""
        kind, *numbers = part_name.split(".")
        position = tuple(map(int, numbers))
        if kind == "rounds":
            images = msgspec.msgpack.decode(content, type=list[RoundImage])
            partial.round_pages[position] = np.array(list(map(self._stage_round, images)), np.int64)
            return len(images)
        if kind == "outcomes":
            partial.outcome_pages[position] = msgspec.msgpack.decode(content, type=list[OutcomeImage])
            return len(partial.outcome_pages[position])
        if kind == "series":
            partial.series[position[0]] = msgspec.msgpack.decode(content, type=SeriesImage)
        else:
            partial.image = msgspec.msgpack.decode(content, type=StreamImage)
        return hash(content)

    def _import_if_complete(self, name: str) -> LoadedStream | None:
        partial = self._partial_streams[name]
        if len(partial.saved_parts) != partial.part_count:
            return None
        del self._partial_streams[name]
        if partial.image is None:
            raise ValueError("it has no part named `stream`")
        partial.image.outcomes = [row for _, page in sorted(partial.outcome_pages.items()) for row in page]
        stream_index = self._import_stream(name, partial.image)
        series_indexes = {
            position: self._import_series(stream_index, partial.series.pop(position))
            for position in sorted(partial.series)
        }
        for page_position in sorted(partial.round_pages):
            for staged_round in partial.round_pages.pop(page_position).tolist():
                self._import_round(series_indexes[page_position[0]], staged_round)
        _check_index(importing.finish_import(self._state, stream_index))
        self._writer.saved_parts[name] = partial.saved_parts
        return LoadedStream(name, partial.snapshot_offset)

    def _import_version_1_parts(self, name: str, partial: _PartialStream) -> LoadedStream:
        if not partial.is_version_1 or len(partial.pieces) != partial.part_count:
            found_count = len(partial.pieces) if partial.is_version_1 else len(partial.saved_parts)
            raise ValueError(f"it has {found_count} of its {partial.part_count} parts")
        self._writer.saved_parts[name] = {
            part: SavedPart(None, len(partial.pieces[part])) for part in partial.pieces
        }
        contents = {
            part_name: _join_pieces(partial.pieces.pop(part_name)) for part_name in list(partial.pieces)
        }
        learner = self._driver.groups.learners[self._driver.groups.find_group(name)]
        self._import_image(name, version_1.migrate_parts(contents, name, learner))
        return LoadedStream(name, partial.snapshot_offset)

    def _import_image(self, name: str, image: StreamImage) -> None:
        stream_index = self._import_stream(name, image)
        for series_image in image.series:
            series_index = self._import_series(stream_index, series_image)
            series_image.rounds.reverse()
            while series_image.rounds:  # each image is freed as soon as its block is in the pool
                self._import_round(series_index, self._stage_round(series_image.rounds.pop()))
        _check_index(importing.finish_import(self._state, stream_index))

    def _import_stream(self, name: str, image: StreamImage) -> int:
        streams = self._symbols.streams
        if name not in streams:  # a stored stream is not subject to the placement check
            check_name("stream", name)
            streams.add(name, self._driver.groups.find_group(name))
        settled = image.settled
        self._driver.reserve_cells(2 * len(image.muted) + 4 * len(settled.checksums))
        stream_index = _check_index(
            importing.import_stream(
                self._state,
                streams[name],
                image.active_time,
                image.backfill_time,
                image.has_unordered_integers,
                self._intern_experts(image.muted),
                settled.first_key,
                settled.stride,
                np.frombuffer(settled.keys, np.int64),
                np.frombuffer(settled.checksums, np.uint32),
                settled.stale_count,
            )
        )
        for outcome in image.outcomes:
            self._reserve_row()
            _check_index(
                importing.import_outcome(self._state, stream_index, *msgspec.structs.astuple(outcome))
            )
        return stream_index

    def _import_series(self, stream_index: int, image: SeriesImage) -> int:
        self._reserve_row()
        self._driver.reserve_cells(len(image.model) // 4 + 4 * len(image.experts) + len(image.levels))
        series_index = importing.import_series(
            self._state,
            stream_index,
            self._symbols.labels[image.horizon],
            self._intern_experts(image.experts),
            np.frombuffer(image.expert_serials, np.int32),
            np.frombuffer(image.missed_counts, np.uint8),
            np.frombuffer(image.levels),
            np.frombuffer(image.model),
            image.is_new,
            image.last_expert_serial,
            image.last_round_serial,
            image.highest_key,
        )
        return _check_index(series_index)

    def _stage_round(self, image: RoundImage) -> _StagedRound:
        if image.held and image.phase != Phase.HELD:
            raise ValueError("a round that is not held has a held blend")
        block = np.frombuffer(image.block)
        return (
            image.key,
            self._symbols.labels[image.label],
            image.serial,
            image.open_time,
            image.phase,
            image.revision,
            image.expert_count,
            image.level_count,
            self._store_block(block),
            len(block),
            self._store_block(self._create_result_block(image.held)) if image.held else NONE,
        )

    def _import_round(self, series_index: int, staged_round: _StagedRound) -> None:
        self._reserve_row()
        _check_index(importing.import_round(self._state, series_index, *staged_round))

    def _create_result_block(self, image: HeldImage) -> np.ndarray:
        expert_count = len(image.experts)
        level_count = len(image.levels)
        result = np.frombuffer(image.result)
        if not (0 < expert_count <= MAX_EXPERTS and 0 < level_count <= MAX_LEVELS):
            raise ValueError("a held blend has no experts or levels, or too many")
        level_size = RESULT_HEADER_SIZE + expert_count
        level_results = result[: level_count * level_size].reshape(level_count, level_size)
        if not level_results[:, AWAKE_COUNT].any():
            raise ValueError("a held blend has no awake expert")
        intervals = result[level_count * level_size :].reshape(-1, RESULT_INTERVAL_SIZE)
        if not all(0 < percent < 100 for percent in intervals[~np.isnan(intervals[:, LOW]), PERCENT]):
            raise ValueError("a held blend has an interval whose percentage is not between 0 and 100")
        prefix = (expert_count, level_count, RESULT_PREFIX_SIZE + level_count + expert_count + len(result))
        return np.concatenate((prefix, image.levels, self._intern_experts(image.experts), result))

    def _store_block(self, cells: np.ndarray) -> int:
        self._driver.reserve_cells(2 * len(cells))
        return store_block(self._state, cells)

    def _reserve_row(self) -> None:
        if self._reserved_row_count == 0:
            self._driver.reserve_rows(_ROWS_PER_RESERVATION)
            self._reserved_row_count = _ROWS_PER_RESERVATION
        self._reserved_row_count -= 1

    def _intern_experts(self, names: list[str]) -> np.ndarray:
        if len(set(names)) < len(names):
            raise ValueError("a list of experts has a duplicate")
        return np.frombuffer(self._symbols.expert_lists[tuple(names)], np.int32)


def _join_pieces(pieces: dict[int, bytes]) -> bytes:
    return b"".join([pieces[piece_number] for piece_number in range(len(pieces))])


def _check_index(row_index: int) -> int:
    if row_index == NONE:
        raise ValueError("its sizes, counts or phases are inconsistent")
    return row_index
