"""Finds the cause behind aiokafka's errors, which mostly have one type and one message for every cause."""

import re
from collections.abc import Sequence

from blendcast.settings import Kafka

TOKEN_ERROR_PREFIX = "cannot get an OAuth token: "
TOKEN_REFUSED = "the broker refused the OAuth token"

type Diagnosis = tuple[str, str | None]  # cause and hint


def get_root_cause(error: BaseException) -> BaseException:
    """Return the end of the `__cause__` chain of `error`, stopping at a timeout."""
    while error.__cause__ and not isinstance(error, TimeoutError):
        error = error.__cause__
    return error


def diagnose_connection_failure(config: Kafka, log_lines: Sequence[str]) -> Diagnosis:
    """Return the cause and the fix. `log_lines` are aiokafka's warnings and errors, oldest first."""
    log_text = "\n".join(reversed(log_lines))
    if match := re.search(f"{TOKEN_ERROR_PREFIX}.*", log_text):
        return match[0], None
    cause, hint = _match_configuration_error(config, log_text) or _infer_cause(config, log_text)
    return f"cannot connect to Kafka at {config.bootstrap}: {cause}", hint


def is_configuration_error(config: Kafka, log_lines: Sequence[str]) -> bool:
    """Return whether `log_lines` show an error in `config`, which a retry cannot fix."""
    return _match_configuration_error(config, "\n".join(log_lines)) is not None


def _match_configuration_error(config: Kafka, log_text: str) -> Diagnosis | None:
    if TOKEN_ERROR_PREFIX in log_text:
        return None
    if TOKEN_REFUSED in log_text or ("SaslAuthenticationFailed" in log_text and not config.sasl_username):
        return "it refused the OAuth token", "check its dates, audience and scope, and oauth_extensions"
    if "SaslAuthenticationFailed" in log_text:
        return (
            f"it refused the {config.mechanism} login of {config.sasl_username!r}",
            "check sasl_username, the password and sasl_mechanism",
        )
    if "UnsupportedSaslMechanism" in log_text:
        return f"this port does not offer {config.mechanism}", "check sasl_mechanism"
    if "IllegalSaslState" in log_text:
        return "this port does not use SASL", "check the port and security_protocol"
    if match := re.search(r"certificate verify failed: (.*?)\.?(?: \(_ssl.*)?$", log_text, re.MULTILINE):
        reason = match[1]
        if "mismatch" in reason:
            return f"its certificate is for another host ({reason})", "connect by the name in it"
        if "expired" in reason or "not yet valid" in reason:
            return f"its {reason}", "renew it, or check this machine's clock"
        return f"its certificate is not trusted ({reason})", "set ssl_ca_file to the cluster's CA"
    if re.search(r"ALERT_(\w*CERTIFICATE|UNKNOWN_CA)", log_text):
        return _diagnose_client_certificate(config)
    if re.search(r"WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE", log_text):
        return "this port does not speak TLS", "check the port and security_protocol"
    return None


def _infer_cause(config: Kafka, log_text: str) -> Diagnosis:
    """The broker gave no reason, so return the most likely one for the stage that the connection reached."""
    uses_tls = config.protocol.endswith("SSL")
    if re.search(r"Connect call failed|Connection refused|Multiple exceptions", log_text):
        return "nothing listens there", "check bootstrap, and that the broker is up"
    if re.search(r"Errno -[235]\]|nodename nor servname", log_text):
        return "the host name is unknown", "check bootstrap"
    if "Unable to request metadata" in log_text and not config.mechanism:
        return "it closed the connection at the first request, as a SASL listener does", "set sasl_mechanism"
    if not re.search(r"closed|reset|broken|EOF", log_text, re.IGNORECASE):
        protocol_check = "that this port uses TLS" if uses_tls else "security_protocol"
        return "it gave no answer", f"check bootstrap, the network and {protocol_check}"
    if not uses_tls:
        return "it closed the connection", "if this port uses TLS, set security_protocol to SSL or SASL_SSL"
    cause, hint = _diagnose_client_certificate(config)
    return f"it closed the connection, most likely because {cause}", hint


def _diagnose_client_certificate(config: Kafka) -> Diagnosis:
    if config.ssl_cert_file:
        return "it refused the client certificate", "check the issuer and dates of ssl_cert_file"
    return "it requires a client certificate", "set ssl_cert_file and ssl_key_file"
