"""A CA without a keyUsage extension, as `openssl req -x509` and Strimzi create."""

import asyncio
import ssl
import subprocess

import pytest

from blendcast.settings import Kafka

COMMANDS = """
req -new -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -keyout ca.key -out ca.pem
req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=broker -keyout broker.key -out csr
x509 -req -in csr -CA ca.pem -CAkey ca.key -CAcreateserial -extfile extensions -out broker.pem
"""


async def test_ca_without_key_usage_is_accepted_and_host_name_is_still_verified(tmp_path):
    async def connect(context, host_name):
        _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=context, server_hostname=host_name)
        writer.close()

    (tmp_path / "extensions").write_text("subjectAltName=DNS:broker.test")
    for command in COMMANDS.strip().splitlines():
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server_context.load_cert_chain(tmp_path / "broker.pem", tmp_path / "broker.key")
    context = Kafka(ssl_ca_file=tmp_path / "ca.pem").get_tls_context()

    async with await asyncio.start_server(
        lambda _, writer: writer.close(), "127.0.0.1", ssl=server_context
    ) as server:
        port = server.sockets[0].getsockname()[1]
        with pytest.raises(ssl.SSLCertVerificationError):
            await connect(ssl.create_default_context(cafile=tmp_path / "ca.pem"), "broker.test")
        await connect(context, "broker.test")
        with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
            await connect(context, "other.test")
