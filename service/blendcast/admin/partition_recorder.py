"""One partition's part of a recording: its events, with its states, settings and live blends."""

import json
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress, groupby
from operator import attrgetter

import msgspec

from blendcast.admin.live_blends import LiveBlends
from blendcast.admin.origins import Origin
from blendcast.admin.progress import MAX_CLOCK_SKEW_MS
from blendcast.engine import (
    MAX_RECORD_BYTES,
    Blend,
    Delete,
    Engine,
    Event,
    Tick,
    decode_records,
    parse_policies,
    save_engine,
)
from blendcast.kafka.checkpoint import SettingsChange
from blendcast.kafka.client.batches import RecordBatch
from blendcast.kafka.client.reader import PartitionReader
from blendcast.recording import frames
from blendcast.recording.frames import PartitionRange
from blendcast.recording.writer import encode_frame, encode_state, encode_tick
from blendcast.util.patterns import NameFilter

# Live blends follow their events by at most this much, so that a person can read the file.
_CHUNK_RECORDS, _CHUNK_MS = 500, 1000

_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode

Piece = tuple[int, bytes]  # the partition's clock, and some lines


@dataclass
class Replica:
    """An engine that does what the workers did, as far as they got."""

    origin: Origin
    live: LiveBlends
    until: int  # an input offset
    blend_ends: dict[int, int] | None  # if that is the workers' position: all before these are its blends


@dataclass
class PartitionRecorder:
    reader: PartitionReader
    span: PartitionRange
    choice: NameFilter
    history: Sequence[SettingsChange]
    replica: Replica | None
    counts: Counter[str] = field(default_factory=Counter)
    offset: int = 0  # how far the input has been read
    _clock: int = 0
    _settings: int = -1

    @property
    def first_offset(self) -> int:
        return self.replica.origin.offset if self.replica else self.span.start_offset

    async def pieces(self) -> AsyncIterator[Piece]:
        """Catching up with the start yields empty pieces."""
        self.offset, start = self.first_offset, self.span.start_offset
        if replica := self.replica:
            async for piece in self._replicate(replica):
                yield piece
        elif known := [change for change in self.history if change.offset <= start][-1:]:
            self._settings = known[0].number
            yield 0, encode_frame(frames.Settings(start, json.loads(known[0].policies)))
        async for piece in self._play(self.span.end_offset, None):
            yield piece

    async def _replicate(self, replica: Replica) -> AsyncIterator[Piece]:
        engine, live, start = replica.origin.engine, replica.live, self.span.start_offset
        self._clock, self._settings = engine.clock, replica.origin.settings
        _delete_unselected(engine, self.choice)
        await live.open()
        if self.offset < start:
            async for _ in self._play(start, engine, catching_up=live):
                yield 0, b""
            await live.seek_to_timestamp(engine.clock - MAX_CLOCK_SKEW_MS)
        yield 0, encode_frame(frames.Settings(start, json.loads(self.history[self._settings].policies)))
        for line in encode_state(save_engine(engine), frames.Start()):
            yield 0, line

        async for piece in self._play(replica.until, engine, live):
            yield piece
        if replica.blend_ends:
            yield self._clock, _join_lines(await live.find_unexpected(replica.blend_ends))
        checkpoint = frames.Checkpoint(replica.until, self._settings, live.get_positions())
        for line in encode_state(save_engine(engine), checkpoint):
            yield self._clock, line

    async def _play(
        self,
        end: int,
        engine: Engine | None,
        live: LiveBlends | None = None,
        catching_up: LiveBlends | None = None,
    ) -> AsyncIterator[Piece]:
        """Reads on to this offset, stopping for each change of settings."""
        for change in self.history[self._settings + 1 :]:
            if change.offset > end or (engine and change.after_gap):
                break
            async for piece in self._read(change.offset, engine, live, catching_up):
                yield piece
            self._settings = change.number
            if engine:
                deque(engine.reconfigure(parse_policies(change.policies), relearn=change.relearn), maxlen=0)
            settings = frames.Settings(change.offset, json.loads(change.policies), change.relearn)
            yield self._clock, encode_frame(settings)
        async for piece in self._read(end, engine, live, catching_up):
            yield piece

    async def _read(
        self, end: int, engine: Engine | None, live: LiveBlends | None, catching_up: LiveBlends | None
    ) -> AsyncIterator[Piece]:
        async def blend_lines() -> bytes:
            replayed: list[Blend] = engine.take_output(encode=True).decode_blends() if engine else []
            if self.choice.patterns:
                replayed = [blend for blend in replayed if self.choice.matches(blend.stream)]
            if catching_up:
                await catching_up.skip(replayed)
            lines = await live.take(replayed) if live else []
            self.counts["blends"] += len(lines)
            return _join_lines(lines)

        chunk_record_count, chunk_start_ms, written = 0, self._clock, self._clock
        async for batch in self.reader.read(self.offset, end):
            values = batch.get_values()
            if batch.end_offset > end:
                del values[sum(record.offset < end for record in batch.get_records()) :]
            self.offset, self._clock = min(batch.end_offset, end), max(self._clock, batch.timestamp_ms)
            events, text = _convert_batch(batch, values, self._clock, self.choice)
            if engine:
                engine.process_events(events, self._clock)
            if not catching_up:
                self.counts["events"] += text.count(b"\n")
            chunk_record_count += len(values)
            is_full = chunk_record_count >= _CHUNK_RECORDS or self._clock >= chunk_start_ms + _CHUNK_MS
            blends = await blend_lines() if is_full else b""
            if is_full:
                chunk_record_count, chunk_start_ms = 0, self._clock
            # Other streams' records move the clock too. One tick does for many of them.
            if not text and self._clock > written and (blends or not written):
                text = encode_tick(self._clock)
            if text:
                written = self._clock
            yield self._clock, text + blends
        self.offset = max(self.offset, end)
        yield self._clock, (encode_tick(self._clock) if self._clock > written else b"") + await blend_lines()


def _convert_batch(
    batch: RecordBatch, values: list[bytes], time: int, choice: NameFilter
) -> tuple[list[Event], bytes]:
    """The chosen events of a batch, and the lines that a replay will read the same events from."""
    events, origins, rejections = decode_records(values)
    # Of two keys with one name the last counts, so this overrides any `time` that the producer wrote.
    ending = b',"time":%d}\n' % time
    if isinstance(origins, range) and _are_plain(values):
        if choice.patterns:
            expected = [_is_selected_event(choice, event) for event in events]
            events, values = list(compress(events, expected)), list(compress(values, expected))
        return events, b"\n".join([*values, b""]).replace(b"}\n", ending)

    own: dict[int, list[Event]] = {
        index: [event for _, event in pairs]
        for index, pairs in groupby(zip(origins, events, strict=True), lambda pair: pair[0])
    }
    invalid_indexes, selected_events, lines = set(map(attrgetter("index"), rejections)), [], []
    for index, (value, record) in enumerate(zip(values, batch.get_records(), strict=False)):
        found = own.get(index, [])
        texts = None if index in invalid_indexes else _event_texts(value, len(found))
        if texts is not None:
            chosen = [pair for pair in zip(found, texts, strict=True) if _is_selected_event(choice, pair[0])]
            selected_events += [event for event, _ in chosen]
            lines += [text[:-1] + ending for _, text in chosen]
        elif not choice.patterns or any(_is_selected_event(choice, event) for event in found):
            selected_events += [event for event in found if _is_selected_event(choice, event)]
            lines.append(encode_frame(frames.RawRecord(record.offset, time, value[: MAX_RECORD_BYTES + 1])))
    return selected_events, b"".join(lines)


def _event_texts(record: bytes, count: int) -> list[bytes] | None:
    """Each event of a valid record on one line, or None where only the very bytes will do."""
    record = record.strip().replace(b"\n", b" ")
    try:
        texts = list(map(bytes, _split_array(record))) if record.startswith(b"[") else [record]
    except msgspec.MsgspecError:
        return None
    fits = len(texts) == count and len(record) < MAX_RECORD_BYTES // 2
    return texts if fits and _are_plain(texts) else None


def _are_plain(texts: Sequence[bytes]) -> bool:
    """Whether each is an object on one line, with no space around it, that cannot pass for a frame."""
    whole = b"\n".join([b"}", *texts, b"{"])
    are_lines = whole.count(b"\n") == whole.count(b"}\n{") == len(texts) + 1
    return are_lines and not any(start in whole for start in frames.NON_EVENT_PREFIXES)


def _is_selected_event(choice: NameFilter, event: Event) -> bool:
    return not choice.patterns or (not isinstance(event, Tick) and choice.matches(event.stream))


def _delete_unselected(engine: Engine, choice: NameFilter) -> None:
    """Streams never affect each other, so the others can go."""
    names = [name for name in engine.list_stream_names() if not choice.matches(name)]
    engine.process_events([Delete(stream=name) for name in names])
    engine.take_output()


def _join_lines(lines: Iterable[bytes]) -> bytes:
    return b"".join([line + b"\n" for line in lines])
