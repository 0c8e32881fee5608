"""Sends events to the service from any program, keyed by stream and in order."""

import asyncio
import atexit
import threading
import time
from pathlib import Path
from typing import Any, Self

import msgspec

from blendcast.api.arguments import AnyLabel, File, Points, Quantiles, label_from, number_from, values_from
from blendcast.engine.events import InvalidEventError, Label, Outcome, Prediction
from blendcast.engine.limits import MAX_RECORD_BYTES, check_name
from blendcast.errors import BlendcastError
from blendcast.settings import load_settings

_MOST_QUEUED_BYTES = 16 * 1024 * 1024
_LINGER_SECONDS = 0.005
# Each new connection also learns of added partitions.
_CONNECTION_SECONDS = 60.0
_RETRY_SECONDS = 1.0
_encode = msgspec.json.Encoder().encode


class Sender:
    """Queues events, and sends them from a thread of its own. Threads may share it.

    Takes the settings of `[kafka]` as keywords, from a file as `config`, or from BLENDCAST_* variables.
    While Kafka is away it keeps the events and tries again. `flush` and `close` tell whether they arrived.
    """

    def __init__(self, bootstrap: str | None = None, *, config: File | None = None, **kafka: object) -> None:
        file = None if config is None else Path(config)
        self._kafka = load_settings(file, kafka={"bootstrap": bootstrap, **kafka}).kafka
        self._changed = threading.Condition()
        self._queue: list[tuple[str | None, bytes]] = []  # until acknowledged
        self._queued_bytes = self._acknowledged = self._failures = 0
        self._largest = 0  # record that the topic takes; 0 until the first connection
        self._error: Exception | None = None
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="blendcast-sender", daemon=True)
        with self._changed:
            self._thread.start()
            self._changed.wait_for(lambda: self._largest or self._error)
            if self._error:
                self._is_closed = True
                self._changed.notify_all()
                raise self._error
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def prediction(
        self,
        stream: str,
        round: AnyLabel,
        values: Points | Quantiles,
        *,
        horizon: AnyLabel | None = None,
        history: bool = False,
    ) -> None:
        """Values by expert: numbers, or dicts from quantile level to number. With None or NaN it sleeps."""
        if not (given := values_from(values)):
            raise BlendcastError("a prediction needs at least one expert")
        label, horizon = _label(round, "round"), None if horizon is None else _label(horizon, "horizon")
        self._put(Prediction(stream=stream, round=label, values=given, horizon=horizon, history=history))

    def outcome(self, stream: str, round: AnyLabel, value: float, *, history: bool = False) -> None:
        value = number_from(value, "the outcome")
        self._put(Outcome(stream=stream, round=_label(round, "round"), value=value, history=history))

    def flush(self) -> None:
        """Waits until Kafka has all events so far. If an attempt fails it raises, and they stay queued."""
        with self._changed:
            wanted, failures = self._acknowledged + len(self._queue), self._failures
            self._changed.wait_for(
                lambda: self._acknowledged >= wanted or self._failures > failures or self._is_closed
            )
            if self._acknowledged < wanted:
                cause = self._error or "the sender is closed"
                raise BlendcastError(f"{len(self._queue):,} events may not have arrived: {cause}")

    def close(self) -> None:
        """Flushes, and stops for good. It is called at exit, if not before."""
        atexit.unregister(self.close)
        try:
            if not self._is_closed:
                self.flush()
        finally:
            with self._changed:
                self._is_closed = True
                self._changed.notify_all()
            self._thread.join()

    def _put(self, event: Prediction | Outcome) -> None:
        if not isinstance(event.stream, str):
            raise BlendcastError(f"a stream's name must be text, and {event.stream!r:.60} is not")
        event.stream = str(event.stream)
        _check_name("stream", event.stream)
        try:
            record = _encode(event)
        except (TypeError, ValueError, OverflowError) as error:
            raise BlendcastError(f"the event cannot be written as JSON: {error}") from None
        if len(record) > self._largest:
            raise BlendcastError(
                f"the event has {len(record):,} bytes, and the topic takes {self._largest:,}; "
                "send fewer experts at a time"
            )
        if self._queued_bytes > _MOST_QUEUED_BYTES:
            self.flush()
        if not self._thread.is_alive():
            raise BlendcastError("the sender is closed, or was made before a fork; make a new one")
        with self._changed:
            self._queue.append((event.stream, record))
            self._queued_bytes += len(record)
            if len(self._queue) == 1:
                self._changed.notify_all()

    def _work(self) -> None:
        while not self._is_closed:
            try:
                with asyncio.Runner(loop_factory=_LoneLoop) as runner:
                    runner.run(self._send_for_a_while())
            except Exception as error:  # the caller hears of it, through `flush`
                with self._changed:
                    self._error, self._failures = error, self._failures + 1
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._is_closed, _RETRY_SECONDS)
            self._await_events(None)

    async def _send_for_a_while(self) -> None:
        from blendcast.kafka.event_producer import open_event_producer

        async with open_event_producer(self._kafka) as event_producer:
            with self._changed:
                self._largest = min(event_producer.topic.max_record_bytes, MAX_RECORD_BYTES)
                self._changed.notify_all()
            end = time.monotonic() + _CONNECTION_SECONDS
            # Waiting blocks this thread's loop, which has nothing else to do.
            while (left := end - time.monotonic()) > 0 and self._await_events(left):
                await asyncio.sleep(_LINGER_SECONDS)
                lot = self._queue[:]
                await event_producer.send(lot)
                await event_producer.flush()
                with self._changed:
                    del self._queue[: len(lot)]
                    self._acknowledged += len(lot)
                    self._queued_bytes -= sum(len(record) for _, record in lot)
                    self._changed.notify_all()

    def _await_events(self, seconds: float | None) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._is_closed, seconds)
            return bool(self._queue) and not self._is_closed


class _LoneLoop(asyncio.SelectorEventLoop):
    """Looks host names up in its own thread, since Python's thread pools refuse work at exit."""

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        async def call() -> Any:
            return func(*args)

        return self.create_task(call())


def _label(label: object, what: str) -> Label:
    found = label_from(label, what)
    if isinstance(found, str):
        _check_name(what, found)
    return found


def _check_name(what: str, name: str) -> None:
    try:
        check_name(what, name)
    except InvalidEventError as error:
        raise BlendcastError(error.message) from None
