"""Each kind of login against real Kafka, and what a user is told when it fails."""

import asyncio
import logging

import pytest
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from blendcast.errors import BlendcastError, RetriableKafkaError
from blendcast.kafka.client.connection import get_client_options, open_client
from blendcast.kafka.client.diagnosis import is_configuration_error
from blendcast.local.broker import free_port
from blendcast.settings import Kafka
from tests.security.cluster import CLIENT_SECRET, KEY_PASSWORD, PASSWORD, token

WRONG = "wrong-secret-0b8a"


def login(mechanism, password=PASSWORD):
    return {"sasl_mechanism": mechanism, "sasl_username": "admin", "sasl_password": password}


def grant(issuer, secret=CLIENT_SECRET):
    return {"oauth_token_url": issuer.url, "oauth_client_id": "admin", "oauth_client_secret": secret}


@pytest.fixture(autouse=True)
def no_secret_is_logged(caplog):
    caplog.set_level(logging.DEBUG)
    yield
    logged = "\n".join(record.getMessage() for record in caplog.get_records("call"))
    for secret in (PASSWORD, KEY_PASSWORD, CLIENT_SECRET, WRONG, token()[:16], "auth_bytes"):
        assert secret not in logged


async def brokers_seen(kafka):
    async with open_client(kafka) as client:
        return len((await client.send(1, MetadataRequest([]))).brokers)


async def failure(kafka, caplog):
    """Return the error message, and whether it counts as a configuration error, which is not retried."""
    with pytest.raises(RetriableKafkaError) as caught:
        await brokers_seen(kafka.model_copy(update={"timeout": 1000}))
    message = str(caught.value)
    assert "\n" not in message and WRONG not in message
    lines = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
    return message, is_configuration_error(kafka, lines) or "refused the OAuth token" in message


RIGHT = {
    "TLS": lambda c: c.trusting("TLS"),
    "TLS by another name": lambda c: c.trusting("TLS", host="localhost", ssl_check_hostname=False),
    "mutual TLS": lambda c: c.trusting("MUTUAL", **c.identity("client")),
    "key and certificate in one file": lambda c: c.trusting("MUTUAL", ssl_cert_file=c.folder / "client.both"),
    "encrypted key": lambda c: c.trusting("MUTUAL", **c.identity("locked"), ssl_key_password=KEY_PASSWORD),
    "PLAIN": lambda c: c.trusting("LOGIN", **login("plain")),
    "PLAIN without TLS": lambda c: c.kafka("BARE", security_protocol="sasl_plaintext", **login("PLAIN")),
    "SCRAM-SHA-256": lambda c: c.trusting("LOGIN", **login("SCRAM-SHA-256")),
    "SCRAM-SHA-512": lambda c: c.trusting("LOGIN", **login("SCRAM-SHA-512")),
    "OAUTHBEARER": lambda c: c.trusting("LOGIN", oauth_token=token(), oauth_extensions=["pool=a=b"]),
}


@pytest.mark.parametrize("case", RIGHT)
async def test_connects(cluster, case):
    assert await brokers_seen(RIGHT[case](cluster)) == 1


# The settings, what the message must say, and whether the broker itself gave the reason.
MISTAKEN = {
    "PLAIN password": (lambda c: c.trusting("LOGIN", **login("PLAIN", WRONG)), "the password", True),
    "SCRAM password": (lambda c: c.trusting("LOGIN", **login("SCRAM-SHA-512", WRONG)), "the password", True),
    "expired token": (
        lambda c: c.trusting("LOGIN", oauth_token=token(seconds=-30)),
        "refused the OAuth",
        True,
    ),
    "no token at all": (lambda c: c.trusting("LOGIN", oauth_token=WRONG), "refused the OAuth", True),
    "no CA": (lambda c: c.kafka("TLS", security_protocol="SSL"), "set ssl_ca_file", True),
    "other CA": (lambda c: c.trusting("TLS", ssl_ca_file=c.folder / "other-ca.pem"), "not trusted", True),
    "no CA, any name": (lambda c: c.kafka("TLS", ssl_check_hostname=False), "not trusted", True),
    "other host": (lambda c: c.trusting("TLS", host="localhost"), "is for another host", True),
    "login not wanted": (lambda c: c.trusting("TLS", **login("PLAIN")), "does not use SASL", True),
    "other mechanism": (
        lambda c: c.kafka("BARE", security_protocol="SASL_PLAINTEXT", **login("SCRAM-SHA-256")),
        "does not offer SCRAM-SHA-256",
        True,
    ),
    "no client certificate": (lambda c: c.trusting("MUTUAL"), "requires a client certificate", False),
    "stranger": (lambda c: c.trusting("MUTUAL", **c.identity("stranger")), "refused the client cert", False),
    "expired": (lambda c: c.trusting("MUTUAL", **c.identity("expired")), "refused the client cert", False),
    "no TLS": (lambda c: c.kafka("TLS"), "if this port uses TLS, set security_protocol", False),
    "TLS not wanted": (lambda c: c.trusting("PLAINTEXT"), "that this port uses TLS", False),
    "no login": (lambda c: c.trusting("LOGIN"), "set sasl_mechanism", False),
    "no broker": (lambda c: Kafka(bootstrap=f"127.0.0.1:{free_port()}"), "nothing listens", False),
}


@pytest.mark.parametrize("case", MISTAKEN)
async def test_names_the_cause(cluster, caplog, case):
    settings, cause, is_final = MISTAKEN[case]
    message, refused = await failure(settings(cluster), caplog)
    assert cause in message
    assert refused == is_final


async def test_clients_share_the_endpoints_token(cluster, issuer):
    for _ in range(2):
        assert await brokers_seen(cluster.trusting("LOGIN", **grant(issuer), oauth_scope="kafka rw")) == 1
    assert issuer.forms == [{"grant_type": ["client_credentials"], "scope": ["kafka rw"]}]


async def test_a_client_outlives_its_token(cluster, issuer):
    issuer.lifetime = 1.5
    async with open_client(cluster.trusting("LOGIN", **grant(issuer))) as client:
        await client.send(1, MetadataRequest([]))
        await asyncio.sleep(issuer.lifetime + 0.1)
        with pytest.raises(KafkaError):  # the broker ends the session
            await client.send(1, MetadataRequest([]))
        assert (await client.send(1, MetadataRequest([]))).brokers
    assert len(issuer.issued) >= 2


async def test_cached_token_is_used_while_its_endpoint_is_down(cluster, issuer, monkeypatch):
    monkeypatch.setattr("blendcast.security.oauth._RENEWAL_FRACTION", 0)
    kafka = cluster.trusting("LOGIN", **grant(issuer))
    await brokers_seen(kafka)
    issuer.is_down, asked = True, len(issuer.forms)
    assert await brokers_seen(kafka) == 1
    assert len(issuer.forms) > asked


async def test_a_token_file_is_read_for_each_connection(cluster, tmp_path, caplog):
    kafka = cluster.trusting("LOGIN", oauth_token_file=tmp_path / "token")
    assert "cannot read the file that oauth_token_file names" in (await failure(kafka, caplog))[0]
    (tmp_path / "token").write_text(token() + "\n")
    assert await brokers_seen(kafka) == 1


async def test_a_wrong_client_secret(cluster, issuer, caplog):
    message, _ = await failure(cluster.trusting("LOGIN", **grant(issuer, WRONG)), caplog)
    assert "HTTP 401; check oauth_client_id, its secret" in message


async def test_the_token_endpoint_is_verified_before_it_gets_the_secret(cluster, issuer, caplog):
    kafka = cluster.kafka("BARE", security_protocol="SASL_PLAINTEXT", **grant(issuer))
    with pytest.raises(KafkaError, match="certificate verify failed"):
        await get_client_options(kafka)["sasl_oauth_token_provider"].token()
    assert not issuer.forms


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"ssl_ca_file": "absent.pem"}, "ssl_ca_file names: No such file"),
        ({"ssl_ca_file": "client.key"}, "holds no certificate"),
        ({"ssl_cert_file": "absent.pem"}, "No such file"),
        ({"ssl_cert_file": "client.pem", "ssl_key_file": "stranger.key"}, "is not the key of"),
        ({"ssl_cert_file": "locked.both"}, "ssl_key_password"),
    ],
)
def test_unusable_files(cluster, files, cause):
    with pytest.raises(BlendcastError, match=cause):
        get_client_options(Kafka(**{key: cluster.folder / name for key, name in files.items()}))
