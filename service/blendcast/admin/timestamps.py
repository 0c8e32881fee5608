"""Converts between the times on a command line and epoch milliseconds."""

import time
from datetime import UTC, datetime

from blendcast.engine import parse_duration
from blendcast.errors import BlendcastError


def parse_timestamp(text: str | None, flag: str) -> int | None:
    """An ISO 8601 time, in UTC unless it has an offset, or a duration such as `2h` for that long ago."""
    if text is None:
        return None
    try:
        return max(0, round(time.time() * 1000) - parse_duration(text))
    except ValueError:
        pass
    try:
        parsed = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise BlendcastError(
            f"{flag} takes a time such as 2027-01-03T10:00Z, or how long ago, such as 2h; not {text!r}"
        ) from None
    return max(0, round(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp() * 1000))


def format_timestamp(timestamp_ms: int) -> str:
    parsed = datetime.fromtimestamp(timestamp_ms / 1000, UTC)
    return parsed.isoformat(timespec="milliseconds").replace("+00:00", "Z")
