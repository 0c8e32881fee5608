"""Polling with a timeout."""

import asyncio
from collections.abc import Awaitable, Callable

_MAX_POLL_INTERVAL_SECONDS = 0.05


async def wait_until[T](probe: Callable[[], Awaitable[T | None]], timeout_seconds: float = 60.0) -> T:
    """Call `probe` until it returns a truthy value, and return that value.

    Raises TimeoutError after `timeout_seconds`, cancelling a call that is in progress.
    """
    interval_seconds = 0.001
    async with asyncio.timeout(timeout_seconds):
        while not (result := await probe()):
            await asyncio.sleep(interval_seconds)
            interval_seconds = min(1.5 * interval_seconds, _MAX_POLL_INTERVAL_SECONDS)
    return result
