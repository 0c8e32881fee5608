"""Turns the spellings of a round or horizon into one 64-bit key.

The key's range tells the kind of label. Within a kind other than text, keys sort as the labels do:

    text (a hash)  <  times without an offset  <  periods  <  times with an offset  <  integers

Each spelling of a period (months, ISO weeks, quarters) is a kind of its own. Snapshots store these keys.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from typing import Any, NamedTuple

from blendcast.engine.events import InvalidEventError, Label, Reason
from blendcast.engine.limits import check_name
from blendcast.learning.jit import compiled

# The lowest key of each kind.
TEXT = -(2**63)
LOCAL_TIME = -(2**62)
PERIOD = LOCAL_TIME + 2**59
INSTANT = LOCAL_TIME + 2**60
INTEGER = -(2**61)

_KEYS_PER_PERIOD_FORMAT = 2**32
_PERIOD_YEARS = range(1800, 2200)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
# Python would also take any character for the T, and drop digits past the microsecond.
_TIME = re.compile(r"\d{4}-?\d\d-?\d\d(?:[T ][\d:]+(?:[.,]\d{1,6}0*)?(?:Z|[+-][\d:]+)?)?", re.ASCII | re.I)
_PERIOD = re.compile(r"(\d{4})(-|-?W|-?Q)(\d\d?)", re.ASCII)
_MICROSECOND = timedelta(microseconds=1)
_DAY_MICROSECONDS = 86_400_000_000  # an offset can put an instant before the year 1


class _PeriodFormat(NamedTuple):
    separator: str
    digit_count: int
    periods_per_year: int


_PERIOD_FORMATS = (
    _PeriodFormat("-", 2, 12),
    _PeriodFormat("-W", 2, 53),
    _PeriodFormat("W", 2, 53),
    _PeriodFormat("-Q", 1, 4),
    _PeriodFormat("Q", 1, 4),
)


def compute_key(label: Label, field_name: str = "round") -> int:
    """Return the key of `label`. Raise `InvalidEventError`, naming `field_name`, if it is not valid."""
    if isinstance(label, int) or _INTEGER.fullmatch(label):
        number = int(label)
        if INTEGER <= number < 2**63:
            return number
    if isinstance(label, int) and not -(2**63) <= label < 2**64:
        raise InvalidEventError(
            Reason.LIMIT, f"the {field_name} is an integer of over 64 bits; send it as text"
        )
    text = str(label)
    check_name(field_name, text)
    return _parse_time(text) or _parse_period(text) or hash_text(text)


def compute_keys(labels: list[Any]) -> list[int]:
    """Return `compute_key` of each of `labels`, which must not be empty."""
    if set(map(type, labels)) == {int} and min(labels) >= INTEGER and max(labels) < 2**63:
        return labels
    return list(map(compute_key, labels))


def hash_text(text: str) -> int:
    """Return the key that `text` has as a label without order."""
    return TEXT + (int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 2)


def format_key(key: int) -> Label:
    """Return a label that has the ordered `key`."""
    kind = get_key_kind(key)
    if kind == INTEGER:
        return key
    if kind in (LOCAL_TIME, INSTANT):
        elapsed = max(0, key - kind - _DAY_MICROSECONDS) * _MICROSECOND
        time = datetime.min + min(elapsed, datetime.max - datetime.min)
        return time.isoformat() + ("Z" if kind == INSTANT else "")
    period_format = _PERIOD_FORMATS[(kind - PERIOD) // _KEYS_PER_PERIOD_FORMAT]
    year, period_index = divmod(key - kind, period_format.periods_per_year)
    return f"{year}{period_format.separator}{period_index + 1:0{period_format.digit_count}}"


def iterate_period_keys() -> Iterator[int]:
    """Yield the key of every label that counts as a period."""
    for format_index, period_format in enumerate(_PERIOD_FORMATS):
        first_key = PERIOD + format_index * _KEYS_PER_PERIOD_FORMAT
        count = period_format.periods_per_year
        yield from range(first_key + _PERIOD_YEARS.start * count, first_key + _PERIOD_YEARS.stop * count)


@compiled
def get_key_kind(key: int) -> int:
    """Return the lowest key of the kind of `key`."""
    if key >= INTEGER:
        return INTEGER
    if key >= INSTANT:
        return INSTANT
    if key >= PERIOD:
        return key - (key - PERIOD) % _KEYS_PER_PERIOD_FORMAT
    return LOCAL_TIME if key >= LOCAL_TIME else TEXT


def _parse_time(text: str) -> int | None:
    if text.isdigit() or not _TIME.fullmatch(text):
        return None
    try:
        time = datetime.fromisoformat(text.upper())
    except ValueError:
        return None
    origin = datetime.min.replace(tzinfo=UTC if time.tzinfo else None)
    return (INSTANT if time.tzinfo else LOCAL_TIME) + _DAY_MICROSECONDS + (time - origin) // _MICROSECOND


def _parse_period(text: str) -> int | None:
    if not (match := _PERIOD.fullmatch(text)):
        return None
    year, separator, number = match.groups()
    for format_index, period_format in enumerate(_PERIOD_FORMATS):
        has_format = (separator, len(number)) == (period_format.separator, period_format.digit_count)
        if has_format and int(year) in _PERIOD_YEARS and 1 <= int(number) <= period_format.periods_per_year:
            ordinal = int(year) * period_format.periods_per_year + int(number) - 1
            return PERIOD + format_index * _KEYS_PER_PERIOD_FORMAT + ordinal
    return None
