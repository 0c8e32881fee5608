"""One real broker with a port for each kind of security, and a token endpoint beside it."""

import base64
import json
import ssl
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote_plus

import trustme
from cryptography.hazmat.primitives import serialization

from blendcast.local.broker import Broker, free_port
from blendcast.settings import Kafka

PASSWORD = "right-pass 7f3a"
KEY_PASSWORD = "key-pass-51c2"
CLIENT_SECRET = "client+secret:9d4e"
PROTOCOLS = {
    "PLAINTEXT": "PLAINTEXT",
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "LOGIN": "SASL_SSL",
    "BARE": "SASL_PLAINTEXT",
}
_JAAS = "org.apache.kafka.common.security"


def token(subject="admin", seconds=600):
    """Unsigned, which the broker's built-in validator takes. It still checks the dates."""
    now = time.time()
    parts = {"alg": "none"}, {"sub": subject, "iat": int(now) - 60, "exp": now + seconds}
    return "".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
    )


@dataclass
class Cluster:
    folder: Path
    ports: dict[str, int]
    data: Path

    def kafka(self, listener, host="127.0.0.1", **settings):
        return Kafka(bootstrap=f"{host}:{self.ports[listener]}", **settings)

    def trusting(self, listener, **settings):
        return self.kafka(listener, **{"ssl_ca_file": self.folder / "ca.pem", **settings})

    def identity(self, name):
        return {"ssl_cert_file": self.folder / f"{name}.pem", "ssl_key_file": self.folder / f"{name}.key"}


def write_certificates(folder):
    ours, theirs = trustme.CA(), trustme.CA()
    ours.cert_pem.write_to_path(folder / "ca.pem")
    theirs.cert_pem.write_to_path(folder / "other-ca.pem")
    past = {"not_before": datetime(2020, 1, 1), "not_after": datetime(2021, 1, 1)}
    for name, leaf, password in [
        ("server", ours.issue_cert("127.0.0.1"), None),
        ("client", ours.issue_cert("client.test", common_name="admin"), None),
        ("locked", ours.issue_cert("client.test", common_name="admin"), KEY_PASSWORD),
        ("expired", ours.issue_cert("client.test", common_name="admin", **past), None),
        ("stranger", theirs.issue_cert("client.test", common_name="admin"), None),
    ]:
        lock = (
            serialization.BestAvailableEncryption(password.encode())
            if password
            else serialization.NoEncryption()
        )
        key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
        key = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)
        (folder / f"{name}.key").write_bytes(key)
        (folder / f"{name}.pem").write_bytes(leaf.cert_chain_pems[0].bytes())
        (folder / f"{name}.both").write_bytes(key + leaf.cert_chain_pems[0].bytes())


@contextmanager
def secure_cluster(folder):
    """The user admin, and anyone on a port without logins, may do anything. Others need ACLs."""
    write_certificates(folder)
    ports = {name: free_port() for name in [*PROTOCOLS, "CONTROLLER"]}
    plain = f'{_JAAS}.plain.PlainLoginModule required user_admin="{PASSWORD}";'
    properties = {
        "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items()),
        "listener.security.protocol.map": ",".join(
            f"{name}:{PROTOCOLS.get(name, 'PLAINTEXT')}" for name in ports
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:admin",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "server.both",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "ssl.principal.mapping.rules": "RULE:.*CN=([^,]+).*/$1/,DEFAULT",
        "connection.failed.authentication.delay.ms": 0,
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.login.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.login.plain.sasl.jaas.config": plain,
        "listener.name.login.scram-sha-256.sasl.jaas.config": f"{_JAAS}.scram.ScramLoginModule required;",
        "listener.name.login.scram-sha-512.sasl.jaas.config": f"{_JAAS}.scram.ScramLoginModule required;",
        "listener.name.login.oauthbearer.sasl.jaas.config": (
            f'{_JAAS}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
        ),
        # With this, a session ends when its token does.
        "listener.name.login.oauthbearer.connections.max.reauth.ms": 3_600_000,
        "listener.name.bare.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.bare.plain.sasl.jaas.config": plain,
    }
    logins = [("256", "admin"), ("512", "admin"), ("512", "blendcast"), ("512", "sender"), ("512", "reader")]
    scram = [f"--add-scram=SCRAM-SHA-{bits}=[name={name},password={PASSWORD}]" for bits, name in logins]
    with Broker(
        properties, ["--standalone", *scram], port=ports["PLAINTEXT"], controller_port=ports["CONTROLLER"]
    ) as broker:
        yield Cluster(folder, ports, broker.folder / "data")


@dataclass
class Issuer:
    url: str = ""
    lifetime: float = 600
    is_down: bool = False
    issued: list[str] = field(default_factory=list)
    forms: list[dict] = field(default_factory=list)


@contextmanager
def token_endpoint(folder):
    issuer = Issuer()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            issuer.forms.append(parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
            name, secret = map(unquote_plus, login.split(":"))
            if issuer.is_down or secret != CLIENT_SECRET:
                self.send_error(503 if issuer.is_down else 401, explain=f"no client has the secret {secret}")
                return
            issuer.issued.append(token(name, issuer.lifetime))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"access_token": issuer.issued[-1], "expires_in": issuer.lifetime}).encode()
            )

        def log_message(self, *_):
            pass

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "server.both")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        issuer.url = f"https://127.0.0.1:{server.server_address[1]}/token"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield issuer
        server.shutdown()
