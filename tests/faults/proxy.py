"""A local proxy between workers and brokers, which parses the framing of Kafka's requests."""

import asyncio
import struct
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

# API keys.
PRODUCE = 0
FETCH = 1
ADD_PARTITIONS = 24
END_TXN = 26


class RequestFault(Enum):
    DROP_REQUEST = auto()
    DROP_RESPONSE = auto()
    DELAY_REQUEST = auto()  # until the next transaction of its transactional id has written


@dataclass
class Interception:
    """A fault for the next request with `api_key`. The client's connection is closed under every fault."""

    api_key: int
    fault: RequestFault
    completed: asyncio.Event = field(default_factory=asyncio.Event)
    error_code: int | None = None  # the broker's response to an intercepted EndTxn


class _Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


class Proxy:
    """While the event `forwarding` is clear, every request and response is held back."""

    def __init__(self):
        self.forwarding = asyncio.Event()
        self.forwarding.set()
        self.throttled_counts = Counter()  # responses with a throttle time, by API key
        self._interception = None
        self._servers = []
        self._relays = set()
        self._next_write_events = {}  # by transactional id; each is set by that id's next Produce response

    async def listen(self, port, target_port):
        async def accept_connection(reader, writer):
            self._relays.add(relay := asyncio.current_task())
            with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                broker = _Connection(*await asyncio.open_connection("127.0.0.1", target_port))
                await self._relay_requests(_Connection(reader, writer), broker)
            self._relays.discard(relay)
            writer.close()

        self._servers.append(await asyncio.start_server(accept_connection, "127.0.0.1", port))

    def intercept_next(self, api_key, fault):
        self._interception = Interception(api_key, fault)
        return self._interception

    def close_connections(self, should_close=lambda: True):
        for relay in list(self._relays):
            if should_close():
                relay.cancel()

    async def aclose(self):
        for server in self._servers:
            server.close()
        self.close_connections()
        await asyncio.gather(*self._relays)

    async def _relay_requests(self, client, broker):
        """Relay one request at a time, which is also how a broker processes a connection."""
        try:
            while True:
                request = await self._read_frame(client)
                (api_key,) = struct.unpack_from(">h", request, 4)
                if self._interception and self._interception.api_key == api_key:
                    return await self._inject_fault(request, client, broker)
                broker.writer.write(request)
                response = await self._read_frame(broker)
                client.writer.write(response)
                self.throttled_counts[api_key] += _parse_throttle_ms(api_key, response) > 0
                if api_key == PRODUCE and (
                    event := self._next_write_events.pop(_parse_transactional_id(request), None)
                ):
                    event.set()
        finally:
            broker.writer.close()

    async def _inject_fault(self, request, client, broker):
        interception = self._interception
        self._interception = None
        try:
            if interception.fault == RequestFault.DELAY_REQUEST:
                client.writer.close()
                next_write = self._next_write_events[_parse_transactional_id(request)] = asyncio.Event()
                await next_write.wait()
            if interception.fault != RequestFault.DROP_REQUEST:
                broker.writer.write(request)
                interception.error_code = int.from_bytes((await self._read_frame(broker))[-2:])
        finally:
            interception.completed.set()

    async def _read_frame(self, connection):
        size = await connection.reader.readexactly(4)
        frame = size + await connection.reader.readexactly(int.from_bytes(size))
        await self.forwarding.wait()
        return frame


def _parse_transactional_id(request):
    """Return the field that follows the header of a Produce or EndTxn. The header ends with the client id."""
    offset = 14 + struct.unpack_from(">h", request, 12)[0]
    (length,) = struct.unpack_from(">h", request, offset)
    return request[offset + 2 : offset + 2 + length]


def _parse_throttle_ms(api_key, response):
    """Return `throttle_time_ms` of a Fetch (to version 11) or Produce (to version 8) response, or else 0."""
    if api_key == FETCH:
        return int.from_bytes(response[8:12])
    return int.from_bytes(response[-4:]) if api_key == PRODUCE else 0
