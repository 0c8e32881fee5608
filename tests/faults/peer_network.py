"""The network between a cluster's nodes, as local proxies that can isolate one node."""

import asyncio
import re
import struct
import threading
from contextlib import suppress
from enum import StrEnum


class Listener(StrEnum):
    """The listeners to which nodes connect."""

    CONTROLLER = "CONTROLLER"  # heartbeats, the metadata log and controller elections
    INTERNAL = "INTERNAL"  # replication and transaction markers


class PeerNetwork:
    """It runs on its own thread, because the nodes need it before and after any test's event loop."""

    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="peer network", daemon=True)
        self._thread.start()
        self._servers = []
        self._relays = set()
        self._isolated_endpoints = frozenset()  # of (node id, listener)
        self._interrupted_relays = set()

    def add_route(self, node_id, listener, port, target_port):
        """Forward `port` to `target_port`, on which node `node_id` has `listener`."""

        def accept_connection(reader, writer):
            relay = asyncio.create_task(
                self._relay_connection(node_id, listener, target_port, reader, writer)
            )
            self._relays.add(relay)
            relay.add_done_callback(self._relays.discard)
            relay.add_done_callback(lambda _: writer.close())

        self._servers.append(self._run_coroutine(asyncio.start_server(accept_connection, "127.0.0.1", port)))

    def isolate_node(self, node_id, listeners):
        """Silently drop all traffic of `listeners` between node `node_id` and the others."""
        self._isolated_endpoints = frozenset((node_id, listener) for listener in listeners)

    def reconnect_nodes(self):
        """End the isolation, and close the connections that have lost data."""
        self._isolated_endpoints = frozenset()
        self._run_coroutine(self._cancel_relays(self._interrupted_relays))

    def close(self):
        for server in self._servers:
            self._loop.call_soon_threadsafe(server.close)
        self._run_coroutine(self._cancel_relays(self._relays))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _cancel_relays(self, relays):
        cancelled_relays = list(relays)
        relays.clear()
        for relay in cancelled_relays:
            relay.cancel()
        await asyncio.gather(*cancelled_relays, return_exceptions=True)

    async def _relay_connection(self, target_id, listener, target_port, source_reader, source_writer):
        relay = asyncio.current_task()

        async def copy_data(data, reader, writer):
            while data := data or await reader.read(2**16):
                if source_id != target_id and not endpoints.isdisjoint(self._isolated_endpoints):
                    self._interrupted_relays.add(relay)
                    await asyncio.Future()  # until `reconnect_nodes` cancels the relay
                writer.write(data)
                data = b""
            writer.close()

        with suppress(OSError, asyncio.IncompleteReadError):
            size = await source_reader.readexactly(4)
            first_request = size + await source_reader.readexactly(int.from_bytes(size))
            source_id = _parse_node_id(first_request)
            endpoints = {(source_id, listener), (target_id, listener)}
            target_reader, target_writer = await asyncio.open_connection("127.0.0.1", target_port)
            try:
                await asyncio.gather(
                    copy_data(first_request, source_reader, target_writer),
                    copy_data(b"", target_reader, source_writer),
                )
            finally:
                source_writer.close()
                target_writer.close()


def _parse_node_id(request):
    """Return the sender's node id, which is the first number in a client id such as "broker-2-fetcher-0"."""
    (length,) = struct.unpack_from(">h", request, 12)
    return int(re.search(rb"\d+", request[14 : 14 + length])[0])
