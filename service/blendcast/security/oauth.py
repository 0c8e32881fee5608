"""Tokens for OAUTHBEARER. The Kafka client requests one for each connection that it opens."""

import base64
import threading
import time
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

import msgspec

from blendcast.errors import BlendcastError
from blendcast.security.options import Security
from blendcast.security.tls import create_client_context

_RENEWAL_FRACTION = 0.75  # of a token's lifetime
_RETRY_SECONDS = 1.0
_TIMEOUT_SECONDS = 5.0
_MAX_RESPONSE_BYTES = 1024 * 1024


class _TokenResponse(msgspec.Struct):
    access_token: str
    expires_in: float = 60.0


class TokenCache:
    """Rereads a token file for each request, and caches an endpoint's token until it nears expiry."""

    def __init__(self, security: Security) -> None:
        self._security = security
        self._lock = threading.Lock()
        self._token = ""
        self._last_error = ""
        self._renewal_time = 0.0
        self._expiry_time = 0.0

    def get_token(self) -> str:
        """Return a valid token, or raise BlendcastError. It may block, and it is thread-safe."""
        if not self._security.oauth_token_url:
            return self._security.read_secret("oauth_token").strip()
        with self._lock:
            if time.monotonic() >= self._renewal_time:
                self._renew_token(self._security.oauth_token_url)
            if time.monotonic() >= self._expiry_time:
                raise BlendcastError(self._last_error or "the endpoint's token has already expired")
            return self._token

    def _renew_token(self, url: str) -> None:
        """If the request fails, the old token stays in use until it expires."""
        request_time = time.monotonic()
        try:
            response = _request_token(self._security, url)
        except BlendcastError as error:
            self._last_error = str(error)
            self._renewal_time = time.monotonic() + _RETRY_SECONDS
        else:
            self._token = response.access_token
            self._last_error = ""
            self._renewal_time = request_time + _RENEWAL_FRACTION * response.expires_in
            self._expiry_time = request_time + response.expires_in


def _request_token(security: Security, url: str) -> _TokenResponse:
    """The client credentials grant of RFC 6749. No error quotes the response, which may contain secrets."""
    form = {"grant_type": "client_credentials"}
    if security.oauth_scope:
        form["scope"] = security.oauth_scope
    client_id = quote_plus(security.oauth_client_id or "")
    client_secret = quote_plus(security.read_secret("oauth_client_secret"))
    credentials = base64.b64encode(f"{client_id}:{client_secret}".encode()).decode()
    request = Request(url, urlencode(form).encode(), {"Accept": "application/json"})
    request.add_unredirected_header("Authorization", f"Basic {credentials}")
    context = create_client_context(security.ssl_ca_file)
    context.load_default_certs()  # an identity provider often has a public CA where the cluster does not
    try:
        with urlopen(request, timeout=_TIMEOUT_SECONDS, context=context) as response:
            return msgspec.json.decode(response.read(_MAX_RESPONSE_BYTES), type=_TokenResponse, strict=False)
    except HTTPError as error:
        suspect = (
            "oauth_client_id, its secret and oauth_scope" if error.code in (400, 401, 403) else "the URL"
        )
        raise BlendcastError(f"oauth_token_url answered HTTP {error.code}", f"check {suspect}") from None
    except msgspec.DecodeError:
        raise BlendcastError("oauth_token_url did not answer with an access_token", "check the URL") from None
    except (OSError, HTTPException, UnicodeError) as error:
        cause = getattr(error, "reason", type(error).__name__)
        raise BlendcastError(f"cannot reach oauth_token_url: {cause}") from None
