"""TLS contexts."""

import ssl
from contextlib import suppress
from functools import cache
from pathlib import Path

from blendcast.errors import BlendcastError


class _NonBlockingShutdown(ssl.SSLObject):
    def unwrap(self) -> None:
        """Do not wait for the peer's close_notify. A broker sends none while a fetch is pending."""
        with suppress(ssl.SSLWantReadError):
            super().unwrap()


def create_client_context(ca_file: Path | None) -> ssl.SSLContext:
    """Return a context that verifies servers against `ca_file`, or else against the system's CAs."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise BlendcastError("the file that ssl_ca_file names holds no certificate in PEM format") from None
    except OSError as error:
        raise BlendcastError(f"cannot read the file that ssl_ca_file names: {error.strerror}") from None
    # Strict mode rejects a CA without keyUsage, which `openssl req -x509` and Strimzi create and Java
    # accepts. The chain, the dates and the host name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


@cache  # loading the system's CAs for each client would block the event loop
def create_broker_context(
    *,
    ca_file: Path | None,
    cert_file: Path | None,
    key_file: Path | None,
    key_password: str,
    check_hostname: bool,
) -> ssl.SSLContext:
    """Return the context for brokers. The parameters are the `ssl_*` settings."""
    context = create_client_context(ca_file)
    context.check_hostname = check_hostname
    context.sslobject_class = _NonBlockingShutdown
    if not cert_file:
        return context
    try:
        # Always pass a password, or OpenSSL would prompt for one.
        context.load_cert_chain(cert_file, key_file, lambda: key_password)
    except ssl.SSLError as error:
        if error.reason == "KEY_VALUES_MISMATCH":
            raise BlendcastError("ssl_key_file is not the key of ssl_cert_file") from None
        raise BlendcastError(
            "cannot load ssl_cert_file with ssl_key_file",
            "both must be in PEM format, and an encrypted key needs the right ssl_key_password",
        ) from None
    except OSError as error:
        raise BlendcastError(f"cannot read ssl_cert_file or ssl_key_file: {error.strerror}") from None
    return context
