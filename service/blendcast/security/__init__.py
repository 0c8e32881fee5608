"""TLS and SASL settings, TLS contexts and OAuth tokens."""

from blendcast.security.options import Security

__all__ = ["Security"]
