"""Structured logs: one JSON object a line, so that no user's text can forge a line or steer a terminal."""

import json
import logging
import time
from datetime import UTC, datetime

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message"}
_REPEAT_SECONDS = 10.0


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "source": record.name,
            "message": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS},
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        return json.dumps(fields, default=str)


class _RepeatFilter(logging.Filter):
    """Rate-limits libraries, which repeat one warning a hundred times a second while a broker is down."""

    def __init__(self) -> None:
        super().__init__()
        self._next_times: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        call_site = (record.pathname, record.lineno)
        now = time.monotonic()
        if record.name.startswith("blendcast") or now >= self._next_times.get(call_site, 0.0):
            self._next_times[call_site] = now + _REPEAT_SECONDS
            return True
        return False


def is_not_aiokafka_error(record: logging.LogRecord) -> bool:
    """Filter asyncio's reports of the futures that aiokafka abandons. Other lost exceptions are logged."""
    error = record.exc_info[1] if record.exc_info else None
    return not type(error).__module__.startswith("aiokafka")


def start_logging(level: str) -> None:
    """Log to stderr from `level` up. aiokafka logs only at `debug`, and then only its warnings."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    handler.addFilter(_RepeatFilter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("blendcast").setLevel(level.upper())
    logging.getLogger("aiokafka").propagate = level == "debug"
    logging.getLogger("asyncio").addFilter(is_not_aiokafka_error)
