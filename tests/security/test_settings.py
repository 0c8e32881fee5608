import pytest

from blendcast.errors import BlendcastError
from blendcast.kafka.client.connection import get_client_options
from blendcast.settings import load_settings

SECRET = "secret-4e1d"
LOGIN = {"sasl_mechanism": "SCRAM-SHA-512", "sasl_username": "me"}
GRANT = {"oauth_client_id": "me", "oauth_client_secret": SECRET}


def test_a_password_from_a_variable_goes_over_tls_and_is_never_shown(monkeypatch):
    monkeypatch.setenv("BLENDCAST_SASL_PASSWORD", SECRET)
    settings = load_settings(kafka=LOGIN)
    options = get_client_options(settings.kafka)
    assert (options["security_protocol"], options["sasl_plain_password"]) == ("SASL_SSL", SECRET)
    assert options["ssl_context"].check_hostname
    assert SECRET not in f"{settings!r} {settings} {settings.model_dump_json()}"


@pytest.mark.parametrize("saved", ["{} ", "{} \n", "\ufeff{} \r\n"])
def test_a_password_file_as_editors_save_it(tmp_path, saved):
    (tmp_path / "password").write_bytes(saved.format(SECRET).encode())
    kafka = load_settings(kafka={**LOGIN, "sasl_password_file": tmp_path / "password"}).kafka
    assert get_client_options(kafka)["sasl_plain_password"] == f"{SECRET} "


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sasl_username": "me", "sasl_password": SECRET}, "set sasl_mechanism"),
        (LOGIN, "needs sasl_username, and sasl_password"),
        ({**LOGIN, "sasl_password": SECRET, "sasl_password_file": "f"}, "not both"),
        ({**LOGIN, "sasl_password_file": SECRET}, "cannot read the file that sasl_password_file names"),
        ({**LOGIN, "sasl_password": SECRET, "security_protocol": "SSL"}, "has no effect"),
        ({**LOGIN, "sasl_pasword": SECRET}, "did you mean kafka.sasl_password"),
        ({"ssl_ca_file": "ca.pem", "security_protocol": "PLAINTEXT"}, "ssl_ca_file has no effect"),
        ({"ssl_key_file": "me.key"}, "needs ssl_cert_file"),
        ({"security_protocol": "TLS"}, "'SASL_SSL'"),
        ({"sasl_mechanism": "OAUTHBEARER"}, "needs one of"),
        ({**GRANT, "oauth_token_url": "http://login.invalid/token"}, "must start with https"),
        ({**GRANT, "oauth_token_url": f"https://me:{SECRET}@login.invalid"}, "takes its credentials from"),
        ({**GRANT, "oauth_token": SECRET}, "needs oauth_token_url"),
        ({"oauth_token": SECRET, "oauth_extensions": ["a=\x01auth=x"]}, "oauth_extensions are written"),
    ],
)
def test_settings_that_cannot_work(settings, cause):
    with pytest.raises(BlendcastError, match=cause) as caught:
        get_client_options(load_settings(kafka=settings).kafka)
    assert SECRET not in str(caught.value)
