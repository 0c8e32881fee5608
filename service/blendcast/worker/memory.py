"""Pauses reading when the worker nears its memory limit. The input waits in Kafka."""

import logging
from pathlib import Path

import psutil

PAUSE_FRACTION = 0.9
RESUME_FRACTION = 0.85
_CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")
_MB = 1024 * 1024

logger = logging.getLogger(__name__)


class MemoryLimiter:
    """Compares the resident memory with `limit_mb`, or else with the container's or the machine's limit."""

    def __init__(self, limit_mb: int | None) -> None:
        self.is_paused = False
        self._limit_bytes = limit_mb * _MB if limit_mb else _get_system_limit()
        self._process = psutil.Process()

    def update(self) -> None:
        """Measure the memory, and set `is_paused`."""
        used_bytes = self._process.memory_info().rss
        was_paused = self.is_paused
        self.is_paused = used_bytes > self._limit_bytes * (RESUME_FRACTION if was_paused else PAUSE_FRACTION)
        fields = {"used_mb": used_bytes // _MB, "limit_mb": self._limit_bytes // _MB}
        if self.is_paused and not was_paused:
            logger.error("reading is paused near the memory limit; add memory or workers", extra=fields)
        elif was_paused and not self.is_paused:
            logger.info("reading goes on", extra=fields)


def _get_system_limit() -> int:
    text = _CGROUP_LIMIT_PATH.read_text().strip() if _CGROUP_LIMIT_PATH.exists() else ""
    return int(text) if text.isdecimal() else psutil.virtual_memory().total
