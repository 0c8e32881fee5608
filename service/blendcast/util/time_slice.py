"""Cooperative scheduling, so that heartbeats and commits run during long computations."""

import asyncio
import time
from weakref import WeakKeyDictionary

TIME_SLICE_SECONDS = 0.02
_LOOP_ITERATIONS_PER_YIELD = 6

_locks: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


async def yield_to_event_loop() -> None:
    """Run several event loop iterations before any task starts its next time slice."""
    async with _locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
        for _ in range(_LOOP_ITERATIONS_PER_YIELD):
            await asyncio.sleep(0)


class TimeSlice:
    """Bounds how long a computation blocks the event loop. It starts when it is created."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + TIME_SLICE_SECONDS

    @property
    def is_expired(self) -> bool:
        return time.monotonic() >= self._deadline

    async def yield_if_expired(self) -> None:
        """If the slice has expired, yield to the event loop and start the next one."""
        if self.is_expired:
            await yield_to_event_loop()
            self._deadline = time.monotonic() + TIME_SLICE_SECONDS
