"""Creates and connects aiokafka clients from the `[kafka]` settings."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from typing import Any

from aiokafka import AIOKafkaClient
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaError

from blendcast.errors import BlendcastError, RetriableKafkaError
from blendcast.kafka.client.diagnosis import (
    TOKEN_ERROR_PREFIX,
    TOKEN_REFUSED,
    diagnose_connection_failure,
    is_configuration_error,
)
from blendcast.security import Security
from blendcast.security.oauth import TokenCache
from blendcast.settings import Kafka

_CONNECT_RETRY_SECONDS = 0.5

# Without a handler, Python would print each of aiokafka's retries to stderr.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


def get_client_options(config: Kafka) -> dict[str, Any]:
    """Return the keyword arguments that `config` implies for any aiokafka client."""
    options: dict[str, Any] = {
        "bootstrap_servers": [address.strip() for address in config.bootstrap.split(",")],
        "client_id": "blendcast",
        "request_timeout_ms": config.timeout,
        "retry_backoff_ms": 10,
        "security_protocol": config.protocol,
    }
    if config.protocol.endswith("SSL"):
        options["ssl_context"] = config.get_tls_context()
    if config.mechanism:
        logging.getLogger("aiokafka.conn").addFilter(_has_no_credentials)
        options["sasl_mechanism"] = config.mechanism
    if config.mechanism == "OAUTHBEARER":
        options["sasl_oauth_token_provider"] = _get_token_provider(config)
    elif config.mechanism:
        options["sasl_plain_username"] = config.sasl_username
        options["sasl_plain_password"] = config.read_secret("sasl_password")
    return options


async def connect(config: Kafka, start_client: Callable[[], Awaitable[object]]) -> None:
    """Call `start_client` until it succeeds. Raises RetriableKafkaError after `config.timeout`."""
    deadline = time.monotonic() + config.timeout_seconds
    with _capture_aiokafka_log() as log_lines:
        while True:
            try:
                async with asyncio.timeout(config.timeout_seconds + 1):
                    if config.mechanism == "OAUTHBEARER":
                        await _verify_token(config)
                    await start_client()
                return
            except (KafkaError, OSError) as error:
                log_lines.append(f"{type(error).__name__}: {error}")
                if time.monotonic() >= deadline or is_configuration_error(config, log_lines):
                    raise RetriableKafkaError(*diagnose_connection_failure(config, log_lines)) from None
            await asyncio.sleep(_CONNECT_RETRY_SECONDS)


@asynccontextmanager
async def open_client(config: Kafka) -> AsyncIterator[AIOKafkaClient]:
    """Open aiokafka's low-level client, which sends protocol requests."""
    client = AIOKafkaClient(**get_client_options(config))
    try:
        await connect(config, client.bootstrap)
        yield client
    finally:
        await client.close()


async def _verify_token(config: Kafka) -> None:
    """Kafka refuses a token with a SASL challenge, which aiokafka treats as success.

    The broker then answers the first metadata request with an empty cluster.
    """
    client = AIOKafkaClient(**get_client_options(config))
    try:
        await client.bootstrap()
        if not client.cluster.brokers():
            raise KafkaError(TOKEN_REFUSED)
    finally:
        await client.close()


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, security: Security) -> None:
        self._cache = TokenCache(security)
        self._extensions = dict(pair.split("=", 1) for pair in security.oauth_extensions)

    async def token(self) -> str:
        try:
            return await asyncio.to_thread(self._cache.get_token)
        except BlendcastError as error:
            # aiokafka logs a KafkaError and retries. Any other type would end its background tasks.
            raise KafkaError(f"{TOKEN_ERROR_PREFIX}{error}") from None

    def extensions(self) -> dict[str, str]:
        return self._extensions


_get_token_provider = cache(_TokenProvider)


def _has_no_credentials(record: logging.LogRecord) -> bool:
    """At debug level aiokafka logs whole requests, and SaslAuthenticate contains the password or token."""
    return not any(type(argument).__name__.startswith("SaslAuthenticate") for argument in record.args or ())


@contextmanager
def _capture_aiokafka_log() -> Iterator[list[str]]:
    """A wrong password raises the same error as an unreachable broker. Only the log distinguishes them."""
    log_lines: list[str] = []

    class CapturingHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            log_lines.append(record.getMessage())

    logger = logging.getLogger("aiokafka")
    handler = CapturingHandler(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield log_lines
    finally:
        logger.removeHandler(handler)
