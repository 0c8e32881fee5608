"""A recording or a table as the records that `blendcast send` publishes."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from blendcast.engine import Event, Outcome, Prediction, Tick, decode_records
from blendcast.errors import BlendcastError
from blendcast.recording.reader import is_recording, read_records
from blendcast.tables.options import TableOptions

_EVENTS_PER_CHUNK = 4096
_encode = msgspec.json.Encoder().encode


class Chunk(NamedTuple):
    records: list[tuple[str | None, bytes]]  # stream and JSON
    progress: float  # the fraction of the file read by the end of this chunk
    problems: list[str]


def read_chunks(path: Path, options: TableOptions, *, history: bool) -> tuple[Iterator[Chunk], list[str]]:
    """Return the records of the file at `path`, and notes on how a table was read with `options`.

    With `history`, events are marked as history. An invalid table raises before the first chunk.
    """
    if is_recording(path):
        if options != TableOptions():
            raise BlendcastError(f"{path} is a recording, so the options for tables do not apply")
        return _chunk_recording(path, history=history), []

    from blendcast.tables.events import iterate_events
    from blendcast.tables.reading import read_table

    table = read_table(path, options)
    if not (options.stream or path.is_dir() or "stream" in table.roles.columns):
        raise BlendcastError(f"{path} has no stream column; name its stream with --stream NAME")
    return _chunk_events(iterate_events(table, history=history), table.event_count), table.notes


def _chunk_events(events: Iterator[Prediction | Outcome], max_count: int) -> Iterator[Chunk]:
    event_count = 0
    while part := list(islice(events, _EVENTS_PER_CHUNK)):
        event_count += len(part)
        yield Chunk([(event.stream, _encode(event)) for event in part], event_count / max_count, [])


def _chunk_recording(path: Path, *, history: bool) -> Iterator[Chunk]:
    """Lines go as they are, faulty ones too, so that the service judges them as it would any producer's."""
    for numbers, lines, progress, _ in read_records(path):
        events, origins, rejections = decode_records(lines)
        problems = [
            f"{path}, line {numbers[rejection.index]}: {rejection.message}" for rejection in rejections
        ]
        if history:
            records = [(e.stream, _encode(_as_history(e))) for e in events if not isinstance(e, Tick)]
            yield Chunk(records, progress, problems)  # type: ignore[arg-type]
            continue
        if not rejections and origins == range(len(lines)):  # an event on each line
            pairs = zip(events, lines, strict=True)
            yield Chunk([(e.stream, line) for e, line in pairs if type(e) is not Tick], progress, [])  # type: ignore[union-attr]
            continue
        streams: dict[int, str | None] = {rejection.index: rejection.stream for rejection in rejections}
        streams |= {
            index: e.stream for index, e in zip(origins, events, strict=True) if not isinstance(e, Tick)
        }
        yield Chunk([(streams[index], lines[index]) for index in sorted(streams)], progress, problems)


def _as_history(event: Event) -> Event:
    return replace(event, history=True) if isinstance(event, Prediction | Outcome) else event
