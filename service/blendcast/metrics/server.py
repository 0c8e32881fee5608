"""The HTTP endpoints. They have a thread of their own, so they answer while the worker's event loop is busy.

The server's descriptors, threads and memory are bounded whatever clients do. docs/metrics.md has the limits.
"""

import asyncio
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import NamedTuple

from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from blendcast.errors import BlendcastError
from blendcast.metrics.exposition import render
from blendcast.metrics.monitor import Monitor
from blendcast.settings import Metrics

MAX_CONNECTIONS = 32
MAX_REQUEST_BYTES = 16 * 1024
REQUEST_TIMEOUT_SECONDS = 10  # for the whole request, however slowly its bytes arrive
RESPONSE_TIMEOUT_SECONDS = 60

# The most connections that asyncio accepts in one iteration, before any handler can close others.
_ACCEPT_BATCH_SIZE = 8


class _Response(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"

    def encode_headers(self) -> bytes:
        return (
            f"HTTP/1.0 {self.status.value} {self.status.phrase}\r\n"
            f"Content-Type: {self.content_type}\r\n"
            f"Content-Length: {len(self.body)}\r\n"
            "X-Content-Type-Options: nosniff\r\n\r\n"
        ).encode()


@contextmanager
def serving(monitor: Monitor, settings: Metrics) -> Iterator[int]:
    """Serve the metrics and health of `monitor` on the host and port in `settings`.

    Yields the port, which the system chooses if `settings.port` is 0.
    """
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise BlendcastError(
            f"cannot serve metrics on {settings.host}:{settings.port} ({error.strerror}); "
            "choose another port with --metrics-port, or 0 for any free one"
        ) from None
    port = listener.getsockname()[1]
    loop = asyncio.new_event_loop()
    stop = asyncio.Event()
    thread = threading.Thread(
        target=asyncio.run,
        args=[_Server(monitor).serve_until(stop, listener)],
        kwargs={"loop_factory": lambda: loop},
        name="metrics",
        daemon=True,
    )
    thread.start()
    try:
        yield port
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


class _Server:
    """Answers one request on each connection.

    At `MAX_CONNECTIONS`, a new connection replaces an old one. Refusing it would let slow clients block
    health probes.
    """

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        # One scrape at a time, or scrapes could starve the worker's event loop.
        self._scrape_executor = ThreadPoolExecutor(1, "scrape")
        # Each connection's handler, oldest first, and whether it has read its request.
        self._handlers: dict[asyncio.Task[None], bool] = {}

    async def serve_until(self, stop: asyncio.Event, listener: socket.socket) -> None:
        """Accept connections from `listener` until `stop` is set."""
        server = await asyncio.start_server(
            self._accept_connection, sock=listener, limit=MAX_REQUEST_BYTES, backlog=_ACCEPT_BATCH_SIZE
        )
        listener.listen()  # asyncio also made the batch size the length of the kernel's queue
        await stop.wait()
        server.close()
        server.abort_clients()
        self._scrape_executor.shutdown(wait=False, cancel_futures=True)

    def _accept_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def close_connection(handler: asyncio.Task[None]) -> None:
            self._handlers.pop(handler, None)
            writer.transport.abort()

        if len(self._handlers) >= MAX_CONNECTIONS:
            # The oldest that has sent no request, or else the oldest.
            evicted_handler = min(self._handlers, key=self._handlers.__getitem__)
            del self._handlers[evicted_handler]
            evicted_handler.cancel()
        handler = asyncio.create_task(self._handle_request(reader, writer))
        handler.add_done_callback(close_connection)
        self._handlers[handler] = False

    async def _handle_request(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            method = b""
            try:
                async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
                    request = await reader.readuntil(b"\r\n\r\n")
            except asyncio.LimitOverrunError:
                message = f"the request exceeds {MAX_REQUEST_BYTES} bytes\n"
                response = _Response(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, message.encode())
            else:
                handler = asyncio.current_task()
                assert handler is not None
                self._handlers[handler] = True
                method, _, rest = request.partition(b" ")
                response = await self._create_response(method, rest.partition(b" ")[0])
            writer.writelines([response.encode_headers(), b"" if method == b"HEAD" else response.body])
            writer.close()
            async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
                await writer.wait_closed()

    async def _create_response(self, method: bytes, target: bytes) -> _Response:
        if method not in (b"GET", b"HEAD"):
            return _Response(HTTPStatus.NOT_IMPLEMENTED, b"Blendcast answers GET and HEAD\n")
        path = target.partition(b"?")[0].rstrip(b"/")
        if path == b"/metrics":
            loop = asyncio.get_running_loop()
            body = await loop.run_in_executor(self._scrape_executor, render, self._monitor)
            return _Response(HTTPStatus.OK, body, CONTENT_TYPE_PLAIN_0_0_4)
        if path in (b"/healthz", b"/readyz"):
            status = self._monitor.status()
            causes = status.unhealthy() if path == b"/healthz" else status.unready()
            text = "".join(f"{line}\n" for line in causes or ["ok"])
            return _Response(HTTPStatus.SERVICE_UNAVAILABLE if causes else HTTPStatus.OK, text.encode())
        return _Response(HTTPStatus.NOT_FOUND, b"Blendcast serves /metrics, /healthz and /readyz\n")
