"""The metrics server's limits on slow and oversized requests."""

import select
import socket
import threading
from contextlib import ExitStack, suppress
from http.client import HTTPConnection

import pytest

from blendcast.metrics import Monitor, server
from blendcast.settings import Metrics, Settings

TIMEOUT_SECONDS = 30


@pytest.fixture
def port():
    with server.serving(Monitor(Settings()), Metrics(port=0)) as port:
        yield port


@pytest.fixture
def send_bytes(port):
    """Return a function that sends bytes on a new connection, and returns its socket."""
    with ExitStack() as connections:

        def send(data):
            client = connections.enter_context(socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS))
            with suppress(ConnectionError):
                client.sendall(data)
            return client

        yield send


def get_status(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)
    connection.request("GET", path)
    with connection.getresponse() as response:
        return response.status


def is_readable(client, timeout_seconds=0):
    poller = select.poll()
    poller.register(client, select.POLLIN)
    return bool(poller.poll(1000 * timeout_seconds))


def test_slow_clients_hold_bounded_resources_and_do_not_block_probes(monkeypatch, port, send_bytes):
    monkeypatch.setattr(server, "REQUEST_TIMEOUT_SECONDS", 600)
    thread_count = threading.active_count()

    clients = [send_bytes(b"GET /metrics HTTP/1.1\r\n") for _ in range(10 * server.MAX_CONNECTIONS)]

    assert get_status(port, "/healthz") == 200
    assert threading.active_count() <= thread_count
    assert get_status(port, "/metrics") == 200
    assert sum(not is_readable(client) for client in clients) <= server.MAX_CONNECTIONS


def test_slow_clients_do_not_interrupt_a_scrape(monkeypatch, port, send_bytes):
    render_started = threading.Event()
    render_released = threading.Event()

    def render_when_released(_):
        render_started.set()
        render_released.wait(TIMEOUT_SECONDS)
        return b"# page"

    monkeypatch.setattr(server, "render", render_when_released)
    scraper = send_bytes(b"GET /metrics HTTP/1.1\r\n\r\n")
    assert render_started.wait(TIMEOUT_SECONDS)
    for _ in range(2 * server.MAX_CONNECTIONS):
        send_bytes(b"GET")
    assert get_status(port, "/healthz") == 200

    render_released.set()
    assert scraper.makefile("rb").read().endswith(b"\r\n\r\n# page")


def test_request_timeout_covers_the_whole_request(monkeypatch, send_bytes):
    monkeypatch.setattr(server, "REQUEST_TIMEOUT_SECONDS", 0.3)
    client = send_bytes(b"GET /metrics HTTP/1.1\r\nX: ")
    with suppress(ConnectionError):
        for _ in range(600):
            if is_readable(client, timeout_seconds=0.05):
                break
            client.sendall(b"x")
    assert is_readable(client)


def test_oversized_request_gets_status_431(send_bytes):
    client = send_bytes(b"GET /" + b"x" * server.MAX_REQUEST_BYTES)
    assert client.recv(1024).startswith(b"HTTP/1.0 431 ")


@pytest.mark.parametrize(
    ("request_line", "status", "body"),
    [
        (b"GET /healthz/?verbose HTTP/1.1", b"200", b"ok\n"),
        (b"HEAD /healthz HTTP/1.1", b"200", b""),
        (b"POST /metrics HTTP/1.1", b"501", b"Blendcast answers GET and HEAD\n"),
        (b"GET \xff HTTP/1.1", b"404", b"Blendcast serves /metrics, /healthz and /readyz\n"),
    ],
)
def test_response_status_and_body(send_bytes, request_line, status, body):
    response = send_bytes(request_line + b"\r\n\r\n").makefile("rb").read()
    headers, _, actual_body = response.partition(b"\r\n\r\n")
    assert (headers.split()[1], actual_body) == (status, body)
