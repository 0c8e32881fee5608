"""The [kafka] settings for secure clusters."""

import re
import ssl
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, ConfigDict, SecretStr, model_validator

from blendcast.errors import BlendcastError
from blendcast.security.tls import create_broker_context

_ANY_CASE = BeforeValidator(lambda text: text.upper() if isinstance(text, str) else text)
Protocol = Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], _ANY_CASE]
Mechanism = Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"], _ANY_CASE]

_SECRETS = ("sasl_password", "ssl_key_password", "oauth_token", "oauth_client_secret")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Security(BaseModel):
    """Each secret is given either as a value, best from a variable, or as a file."""

    model_config = ConfigDict(hide_input_in_errors=True)

    security_protocol: Protocol | None = None
    ssl_ca_file: Path | None = None
    ssl_cert_file: Path | None = None
    ssl_key_file: Path | None = None
    ssl_key_password: SecretStr | None = None
    ssl_key_password_file: Path | None = None
    ssl_check_hostname: bool = True
    sasl_mechanism: Mechanism | None = None
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_password_file: Path | None = None
    oauth_token: SecretStr | None = None
    oauth_token_file: Path | None = None
    oauth_token_url: str | None = None
    oauth_client_id: str | None = None
    oauth_client_secret: SecretStr | None = None
    oauth_client_secret_file: Path | None = None
    oauth_scope: str | None = None
    oauth_extensions: tuple[str, ...] = ()

    @property
    def protocol(self) -> str:
        """Credentials go without TLS only if the settings say so."""
        inferred = (
            "SASL_SSL"
            if self._get_set_keys("sasl_", "oauth_")
            else "SSL"
            if self._get_set_keys("ssl_")
            else "PLAINTEXT"
        )
        return self.security_protocol or inferred

    @property
    def mechanism(self) -> str | None:
        return self.sasl_mechanism or ("OAUTHBEARER" if self._get_set_keys("oauth_") else None)

    def get_tls_context(self) -> ssl.SSLContext:
        """Return the context for connections to the brokers."""
        return create_broker_context(
            ca_file=self.ssl_ca_file,
            cert_file=self.ssl_cert_file,
            key_file=self.ssl_key_file,
            key_password=self.read_secret("ssl_key_password"),
            check_hostname=self.ssl_check_hostname,
        )

    def read_secret(self, name: str) -> str:
        """Return the secret `name` from its setting or its file, without trailing newlines; "" if unset."""
        if not (file := getattr(self, f"{name}_file")):
            return str(value.get_secret_value()) if (value := getattr(self, name)) else ""
        # No message names the path, in case the secret itself was put there.
        try:
            text: str = file.read_text(encoding="utf-8-sig").rstrip("\r\n")
        except OSError as error:
            raise BlendcastError(f"cannot read the file that {name}_file names: {error.strerror}") from None
        except ValueError:
            raise BlendcastError(f"the file that {name}_file names is not UTF-8 text") from None
        if not text:
            raise BlendcastError(f"the file that {name}_file names is empty")
        return text

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for name in _SECRETS:
            if getattr(self, name) and getattr(self, f"{name}_file"):
                raise ValueError(f"set {name} or {name}_file, not both")
        # The token endpoint may need the CA even where Kafka does not.
        tls = [
            name
            for name in self._get_set_keys("ssl_")
            if not (name == "ssl_ca_file" and self.oauth_token_url)
        ]
        for part, names in (("SSL", tls), ("SASL", self._get_set_keys("sasl_", "oauth_"))):
            if names and part not in self.protocol:
                raise ValueError(f"{names[0]} has no effect with security_protocol {self.protocol}")
        if self._get_set_keys("ssl_key") and not self.ssl_cert_file:
            raise ValueError(f"{self._get_set_keys('ssl_key')[0]} needs ssl_cert_file")
        if self.mechanism == "OAUTHBEARER":
            self._check_oauth()
        elif "SASL" in self.protocol:
            self._check_password()
        return self

    def _check_password(self) -> None:
        if not self.mechanism:
            raise ValueError("set sasl_mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
        if unused := self._get_set_keys("oauth_"):
            raise ValueError(f"{unused[0]} has no effect with sasl_mechanism {self.mechanism}")
        if not (self.sasl_username and self._get_set_keys("sasl_password")):
            raise ValueError(f"{self.mechanism} needs sasl_username, and sasl_password or sasl_password_file")

    def _check_oauth(self) -> None:
        if unused := self._get_set_keys("sasl_username", "sasl_password"):
            raise ValueError(f"{unused[0]} has no effect with OAUTHBEARER")
        if len(self._get_set_keys("oauth_token")) != 1:
            raise ValueError("OAUTHBEARER needs one of oauth_token_url, oauth_token_file and oauth_token")
        if not all(re.fullmatch(r"[A-Za-z]+=[ -~]+", pair) for pair in self.oauth_extensions):
            raise ValueError('oauth_extensions are written like ["logicalCluster=lkc-1"]')
        if not self.oauth_token_url:
            if unused := self._get_set_keys("oauth_client", "oauth_scope"):
                raise ValueError(f"{unused[0]} needs oauth_token_url")
            return
        url = urlsplit(self.oauth_token_url)
        if not (url.scheme == "https" or (url.scheme == "http" and url.hostname in _LOOPBACK)):
            raise ValueError(
                "oauth_token_url must start with https://, since the client secret is sent to it"
            )
        if "@" in url.netloc or not (self.oauth_client_id and self._get_set_keys("oauth_client_secret")):
            raise ValueError(
                "oauth_token_url takes its credentials from oauth_client_id, "
                "and oauth_client_secret or oauth_client_secret_file"
            )

    def _get_set_keys(self, *prefixes: str) -> list[str]:
        return [
            name
            for name, field in Security.model_fields.items()
            if name.startswith(prefixes) and getattr(self, name) not in (field.default, "", SecretStr(""))
        ]
