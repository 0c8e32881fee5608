"""Decodes JSON records into events. One bad value never costs the others in its record."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, overload

import msgspec
import numpy as np
from numpy.typing import NDArray

from blendcast.engine.events import Event, Reason, Rejection, Value
from blendcast.engine.limits import MAX_NAME_LENGTH, MAX_NESTING, MAX_RECORD_BYTES

_decode_event = msgspec.json.Decoder(Event).decode
_decode_lines = msgspec.json.Decoder(Event).decode_lines
_decode_record = msgspec.json.Decoder(Event | list[Event]).decode
_DECODE_ERRORS = (msgspec.MsgspecError, ValueError, RecursionError)

_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NON_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_NON_DELIMITERS = bytes(set(_NON_BRACKETS) - set(b'"\\'))
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


class DecodedRecords(NamedTuple):
    events: list[Event]
    record_indexes: Sequence[int]  # for each event
    rejections: list[Rejection]


class RecordLines(Sequence[bytes]):
    """Record values in one buffer, which decodes faster than separate ones.

    Value `i` is `text[offsets[i] : offsets[i + 1]]` without its last byte, which is a newline.
    """

    def __init__(self, text: NDArray[np.uint8], offsets: NDArray[np.int64]) -> None:
        self.text = text
        self.offsets = offsets

    @classmethod
    def concatenate(cls, parts: Sequence[RecordLines]) -> RecordLines:
        """Return the values of all `parts`, each of which must span its whole buffer."""
        if len(parts) == 1:
            return parts[0]
        starts = accumulate((len(part.text) for part in parts), initial=0)
        offsets = [part.offsets[1:] + start for part, start in zip(parts, starts, strict=False)]
        return cls(np.concatenate([part.text for part in parts]), np.concatenate([[0], *offsets]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @overload
    def __getitem__(self, index: int) -> bytes: ...

    @overload
    def __getitem__(self, index: slice) -> RecordLines: ...

    def __getitem__(self, index: int | slice) -> bytes | RecordLines:
        if isinstance(index, slice):
            start, stop, _ = index.indices(len(self))
            return RecordLines(self.text, self.offsets[start : stop + 1])
        return self.text[self.offsets[index] : self.offsets[index + 1] - 1].tobytes()

    def __iter__(self) -> Iterator[bytes]:
        text = self.text[self.offsets[0] : self.offsets[-1]].tobytes()
        return iter(
            [text[start : end - 1] for start, end in pairwise((self.offsets - self.offsets[0]).tolist())]
        )


def count_bytes(records: Sequence[bytes]) -> int:
    """Return the total length of `records`, roughly."""
    return (
        int(records.offsets[-1] - records.offsets[0])
        if isinstance(records, RecordLines)
        else sum(map(len, records))
    )


def decode_records(records: Sequence[bytes]) -> DecodedRecords:
    """Decode `records`, each of which holds one event or an array of events."""
    if isinstance(records, RecordLines):
        if line_events := _decode_short_objects(records):
            return DecodedRecords(line_events, range(len(records)), [])
        records = list(records)
    events: list[Event] = []
    # Nearly all records hold one valid event, and are too short to exceed any limit.
    are_within_limits = max(map(len, records), default=0) <= 2 * MAX_NESTING or not any(
        map(_check_limits, records)
    )
    if are_within_limits:
        try:
            events.extend(map(_decode_event, records))  # an error keeps the events before it
            return DecodedRecords(events, range(len(records)), [])
        except _DECODE_ERRORS:
            pass
    record_indexes = list(range(len(events)))
    rejections: list[Rejection] = []
    for index in range(len(events), len(records)):
        if not are_within_limits and (message := _check_limits(records[index])):
            rejections.append(Rejection(index, Reason.LIMIT, message))
            continue
        record_events = _decode_one_record(records[index], index, rejections)
        events += record_events
        record_indexes += [index] * len(record_events)
    return DecodedRecords(events, record_indexes, rejections)


def _decode_short_objects(lines: RecordLines) -> list[Event]:
    """Decode `lines` in one call if each is one valid event that is too short to exceed a limit.

    A closing brace, a newline and an opening brace are valid only between two top-level values. So if each
    record has those braces and the counts agree, no event spans two records or shares one.
    """
    starts = lines.offsets[:-1]
    ends = lines.offsets[1:]
    if not len(lines) or (ends - starts).max() > 2 * MAX_NESTING:
        return []
    if (lines.text[starts] != ord("{")).any() or (lines.text[ends - 2] != ord("}")).any():
        return []
    try:
        events: list[Event] = _decode_lines(lines.text[starts[0] : ends[-1]].data)
    except _DECODE_ERRORS:
        return []
    return events if len(events) == len(lines) else []


def _check_limits(record: bytes) -> str | None:
    """Return the message for the limit that `record` exceeds, if any."""
    if len(record) > MAX_RECORD_BYTES:
        return f"the record has {len(record)} bytes; split it into records of at most {MAX_RECORD_BYTES}"
    return f"the JSON is nested over {MAX_NESTING} deep; flatten it" if _is_too_deep(record) else None


def _is_too_deep(record: bytes) -> bool:
    if len(record) <= 2 * MAX_NESTING or record.count(b"[") + record.count(b"{") <= MAX_NESTING:
        return False
    # Brackets in strings must not count. Nearly always no string has any, and then each leaves just "".
    delimiters = record.translate(None, _NON_DELIMITERS).replace(b'""', b"")
    if b'"' in delimiters or b"\\" in delimiters:
        delimiters = _STRING.sub(b"", record)
    steps = np.frombuffer(delimiters.translate(_DEPTH_STEPS, _NON_BRACKETS), np.int8)
    return bool(steps.cumsum().max(initial=0) > MAX_NESTING)


def _decode_one_record(record: bytes, index: int, rejections: list[Rejection]) -> list[Event]:
    try:
        decoded: Event | list[Event] = _decode_record(record)
    except _DECODE_ERRORS:
        return _decode_valid_parts(record, index, rejections)
    return decoded if isinstance(decoded, list) else [decoded]


def _decode_valid_parts(record: bytes, index: int, rejections: list[Rejection]) -> list[Event]:
    """Parse with the standard library, which accepts the bare NaN that it writes, and keep what is valid."""
    try:
        parsed = json.loads(record)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        message = f"the record is not JSON ({cause}); send one event or an array"
        rejections.append(Rejection(index, Reason.BAD_JSON, message))
        return []
    events = []
    for fields in parsed if isinstance(parsed, list) else [parsed]:
        stream = _get_stream_name(fields)
        messages = _remove_invalid_values(fields) if isinstance(fields, dict) else []
        rejections += [Rejection(index, Reason.BAD_VALUE, message, stream) for message in messages]
        if messages and not (fields.get("values") or "value" in fields):
            continue
        try:
            events.append(_decode_event(msgspec.json.encode(fields)))
        except _DECODE_ERRORS as error:
            message = f"not a valid event: {str(error)[:300]}"
            rejections.append(Rejection(index, Reason.BAD_EVENT, message, stream))
    return events


def _get_stream_name(fields: object) -> str | None:
    if isinstance(fields, dict) and isinstance(name := fields.get("stream"), str):
        return name[:MAX_NAME_LENGTH].encode(errors="replace").decode()
    return None


def _remove_invalid_values(fields: dict[str, Any]) -> list[str]:
    """Remove the values that are not finite numbers from `fields`, and return a message for each."""
    value = fields.get("value")
    if fields.get("type") == "outcome" and not _is_valid_value(value):
        fields.clear()
        return [f"the outcome is {value!r:.60}; send a finite number"]
    if fields.get("type") != "prediction":
        return []
    invalid_values = []
    if not _is_valid_value(value):
        invalid_values.append((fields.pop("expert", None), fields.pop("value")))
    if isinstance(values := fields.get("values"), dict):
        invalid_experts = [expert for expert in values if not _is_valid_value(values[expert])]
        invalid_values += [(expert, values.pop(expert)) for expert in invalid_experts]
    return [
        f"the value of {expert!r:.60} is {value!r:.60}; send a finite number, or null for no prediction"
        for expert, value in invalid_values
    ]


def _is_valid_value(value: object) -> bool:
    try:
        converted = msgspec.convert(value, Value, str_keys=True)
    except _DECODE_ERRORS:
        return False
    numbers = converted.values() if isinstance(converted, dict) else [converted]
    return all(number is None or math.isfinite(number) for number in numbers)
