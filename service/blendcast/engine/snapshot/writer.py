"""Writes the snapshot of a stream, a part at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from blendcast.engine.driver import Driver
from blendcast.engine.machine.access import mark_saved
from blendcast.engine.machine.blocks import RESULT_PREFIX_SIZE
from blendcast.engine.machine.records import NONE, OutcomeKind, Series, SettledRounds, StoredOutcome, Stream
from blendcast.engine.machine.settled import MAX_STRIDE
from blendcast.engine.machine.state import Ints
from blendcast.engine.machine.storage import is_blank
from blendcast.engine.snapshot.format import (
    MAX_HEAD_BYTES,
    MAX_PAGE_LENGTH,
    MAX_PIECE_BYTES,
    Head,
    HeldImage,
    OutcomeImage,
    Piece,
    RoundImage,
    SeriesImage,
    SettledImage,
    StateRecord,
    StreamImage,
    format_state_key,
    seal,
)
from blendcast.learning.learner import Learner

_MAX_SMALL_CELL_COUNT = MAX_HEAD_BYTES // 2  # a stream that counts more cannot fit in its head
_encode = msgspec.msgpack.Encoder().encode


class SavedPart(NamedTuple):
    fingerprint: int | None  # of a page, its length; of another part, a hash; None if it must be rewritten
    piece_count: int


type SavedParts = dict[str, SavedPart]


class _Part(NamedTuple):
    name: str
    fingerprint: int
    encode: Callable[[], bytes]
    has_changed_rows: bool = False
    mark_rows_saved: Callable[[], None] = lambda: None


class SnapshotWriter:
    """No step may be queued, and the engine must not run until a returned iterator is exhausted."""

    def __init__(self, driver: Driver) -> None:
        self.saved_parts: dict[str, SavedParts] = {}  # by stream name, for those that are stored in parts
        self._state = driver.state
        self._reader = driver.reader
        self._driver = driver

    def write_changes(self, stream_name: str, snapshot_offset: int) -> Iterator[StateRecord]:
        """Yield the records that bring the stored snapshot of `stream_name` up to date, and mark it saved."""
        stream = self._reader.get_stream(self._driver.symbols.streams[stream_name])
        old_parts = self.saved_parts.pop(stream_name, {})
        new_parts: SavedParts = {}
        head = self._encode_small_stream(stream, snapshot_offset)
        for part in () if head else self._list_parts(stream):
            old_part = old_parts.get(part.name)
            if old_part and old_part.fingerprint == part.fingerprint and not part.has_changed_rows:
                new_parts[part.name] = old_part
                continue
            pieces = _split_part(stream_name, part)
            part.mark_rows_saved()
            new_parts[part.name] = SavedPart(part.fingerprint, len(pieces))
            yield from pieces
        for part_name, old_part in old_parts.items():
            kept_count = new_parts[part_name].piece_count if part_name in new_parts else 0
            for piece_number in range(kept_count, old_part.piece_count):
                yield format_state_key(stream_name, part_name, piece_number), None
        if new_parts:
            self.saved_parts[stream_name] = new_parts
        mark_saved(self._state, stream.index)
        yield (
            format_state_key(stream_name),
            seal(head or _encode(Head(snapshot_offset, None, len(new_parts)))),
        )

    def export(self, stream_name: str, stream: Stream) -> Iterator[tuple[bytes, bytes]]:
        """Yield all the records of `stream`, which is named `stream_name`. This changes nothing."""
        head = self._encode_small_stream(stream, 0)
        part_count = 0
        for part in () if head else self._list_parts(stream):
            part_count += 1
            yield from _split_part(stream_name, part)
        yield format_state_key(stream_name), seal(head or _encode(Head(0, None, part_count)))

    def _encode_small_stream(self, stream: Stream, snapshot_offset: int) -> bytes | None:
        """Return the head that holds all of `stream`, or None if that would be too large."""
        if is_blank(stream):
            return _encode(Head(snapshot_offset, None, 0))
        outcome_count = sum(outcome_list.length for outcome_list in _get_outcome_lists(stream))
        if stream.round_count + outcome_count > MAX_PAGE_LENGTH or stream.cell_count > _MAX_SMALL_CELL_COUNT:
            return None
        learner = self._driver.groups.learners[stream.group]
        image = self._create_stream_image(stream)
        for series in self._reader.list_series(stream):
            series_image = self._create_series_image(series, learner)
            round_indexes = self._reader.walk_rows("round_links", series.rounds)
            series_image.rounds = self._create_round_images(round_indexes, learner)
            image.series.append(series_image)
        for outcome_list in _get_outcome_lists(stream):
            if outcome_list.length:
                image.outcomes += self._create_outcome_images(
                    self._reader.walk_rows("outcome_links", outcome_list)
                )
        head = _encode(Head(snapshot_offset, image, 0))
        return head if len(head) <= MAX_HEAD_BYTES else None

    def _list_parts(self, stream: Stream) -> Iterator[_Part]:
        learner = self._driver.groups.learners[stream.group]
        yield _create_whole_part("stream", self._create_stream_image(stream))
        all_series = self._reader.list_series(stream)
        first_position = (
            0 if all_series and all_series[0].horizon == NONE else 1
        )  # so that positions are stable
        for position, series in enumerate(all_series, first_position):
            yield _create_whole_part(f"series.{position}", self._create_series_image(series, learner))
            block_bytes = 8 * learner.get_round_size(series.expert_count, series.level_count)
            page_length = min(MAX_PAGE_LENGTH, 1 << max(0, (MAX_PIECE_BYTES // block_bytes).bit_length() - 1))
            yield from self._list_pages(
                name_prefix=f"rounds.{position}.{page_length}",
                table_name="rounds",
                rows=self._reader.list_rows("round_links", series.rounds),
                page_length=page_length,
                create_images=partial(self._create_round_images, learner=learner),
            )
        for kind, outcome_list in zip(OutcomeKind, _get_outcome_lists(stream), strict=True):
            yield from self._list_pages(
                name_prefix=f"outcomes.{kind.value}",
                table_name="outcomes",
                rows=self._reader.list_rows("outcome_links", outcome_list),
                page_length=MAX_PAGE_LENGTH,
                create_images=self._create_outcome_images,
            )

    def _list_pages(
        self,
        *,
        name_prefix: str,
        table_name: str,
        rows: Ints,
        page_length: int,
        create_images: Callable[[list[int]], Any],
    ) -> Iterator[_Part]:
        """Yield a part for each range of `page_length` serials among `rows`, which ascend by serial."""
        table = self._state.arrays[table_name]
        page_numbers, page_starts = np.unique(table["serial"][rows] // page_length, return_index=True)
        for page_number, (start, end) in zip(page_numbers, pairwise([*page_starts, len(rows)]), strict=True):
            page_rows = rows[start:end]
            yield _Part(
                name=f"{name_prefix}.{page_number}",
                fingerprint=len(page_rows),
                encode=partial(lambda page_rows: _encode(create_images(page_rows.tolist())), page_rows),
                has_changed_rows=not table["is_saved"][page_rows].all(),
                mark_rows_saved=partial(table["is_saved"].__setitem__, page_rows, True),
            )

    def _create_stream_image(self, stream: Stream) -> StreamImage:
        return StreamImage(
            settled=self._create_settled_image(stream.settled),
            has_unordered_integers=stream.has_unordered_integers,
            muted=self._reader.get_muted_names(stream),
            active_time=stream.active_time,
            backfill_time=stream.backfill_time if stream.backfill_outcomes.length else 0,
            series=[],
            outcomes=[],
        )

    def _create_settled_image(self, settled: SettledRounds) -> SettledImage:
        checksums = self._reader.get_settled_checksums(settled).tobytes()
        if settled.keys_address != NONE:
            return create_settled_image(
                self._reader.get_settled_keys(settled), checksums, settled.stale_count
            )
        first_key = settled.first_key if settled.length else 0
        stride = settled.stride if settled.length > 1 else 0
        return SettledImage(first_key, stride, b"", checksums, settled.stale_count)

    def _create_series_image(self, series: Series, learner: Learner) -> SeriesImage:
        members = self._reader.get_members(series)
        return SeriesImage(
            horizon=self._reader.get_label(series.horizon),
            experts=self._reader.name_experts(members["symbol"]),
            expert_serials=members["serial"].tobytes(),
            missed_counts=members["missed_count"].tobytes(),
            levels=self._reader.get_levels(series).tobytes(),
            model=self._reader.get_model(series, learner).tobytes(),
            is_new=series.is_new,
            last_expert_serial=series.last_expert_serial,
            last_round_serial=series.last_round_serial,
            highest_key=series.highest_key,
            rounds=[],
        )

    def _create_round_images(self, round_indexes: list[int], learner: Learner) -> list[RoundImage]:
        return [
            RoundImage(
                key=round_.key,
                label=self._reader.get_label(round_.label),
                serial=round_.serial,
                open_time=round_.open_time,
                phase=round_.phase,
                revision=round_.revision,
                expert_count=round_.expert_count,
                level_count=round_.level_count,
                block=self._reader.get_round_block(round_, learner).tobytes(),
                held=None if round_.held_address == NONE else self._create_held_image(round_.held_address),
            )
            for round_ in map(self._reader.get_round, round_indexes)
        ]

    def _create_held_image(self, address: int) -> HeldImage:
        expert_count, level_count, cell_count = map(int, self._reader.get_cells(address, RESULT_PREFIX_SIZE))
        cells = self._reader.get_cells(address, cell_count)[RESULT_PREFIX_SIZE:]
        levels, symbols, result = np.split(cells, [level_count, level_count + expert_count])
        return HeldImage(self._reader.name_experts(symbols.astype(int)), levels.tolist(), result.tobytes())

    def _create_outcome_images(self, outcome_indexes: list[int]) -> list[OutcomeImage]:
        outcomes = (self._state.read_row("outcomes", StoredOutcome, index) for index in outcome_indexes)
        return [OutcomeImage(row.kind, row.key, row.value, row.arrival_time, row.serial) for row in outcomes]


def create_settled_image(keys: Ints, checksums: bytes, stale_count: int) -> SettledImage:
    """Return the image of a memory with these `keys` and `checksums`. Evenly spaced keys are left out."""
    first_key = int(keys[0]) if len(keys) else 0
    stride = int(keys[1]) - first_key if len(keys) > 1 else 0
    if len(keys) <= 1 or (0 < stride < MAX_STRIDE and (np.diff(keys) == stride).all()):
        return SettledImage(first_key, stride, b"", checksums, stale_count)
    return SettledImage(0, 0, keys.tobytes(), checksums, stale_count)


def _get_outcome_lists(stream: Stream) -> tuple[Any, ...]:
    return stream.provisional_outcomes, stream.unmatched_outcomes, stream.backfill_outcomes


def _create_whole_part(name: str, image: msgspec.Struct) -> _Part:
    content = _encode(image)
    return _Part(name, hash(content), lambda: content)


def _split_part(stream_name: str, part: _Part) -> list[tuple[bytes, bytes]]:
    content = part.encode()
    starts = range(0, len(content), MAX_PIECE_BYTES)
    return [
        (
            format_state_key(stream_name, part.name, piece_number),
            seal(_encode(Piece(len(starts), content[start : start + MAX_PIECE_BYTES]))),
        )
        for piece_number, start in enumerate(starts)
    ]
