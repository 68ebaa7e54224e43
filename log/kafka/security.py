"""Checking TLS and SASL settings, so that a mistake is an error and never a weaker connection."""

import ssl
from collections.abc import Mapping
from typing import Any

from threadlog.schemas.errors import InvalidInput

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_PASSWORD_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_MECHANISMS = (*_PASSWORD_MECHANISMS, "GSSAPI", "OAUTHBEARER", "AWS_MSK_IAM")


def completed(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with their defaults. No message quotes a value, which may be a misplaced password."""
    if not all(name.startswith(("ssl_", "sasl_")) or name == "security_protocol" for name in given):
        raise InvalidInput("Kafka settings are security_protocol and those that start with ssl_ or sasl_")
    settings = dict(given)
    if any(name.startswith("sasl_") for name in settings):
        # A password travels unencrypted only when someone asks for that by name.
        settings = {"security_protocol": "SASL_SSL", "sasl_mechanism": "PLAIN", **settings}
    elif settings:
        settings.setdefault("security_protocol", "SSL")
    protocol = settings.get("security_protocol", "PLAINTEXT")
    if protocol not in _PROTOCOLS:
        raise InvalidInput(f"security_protocol must be one of {', '.join(_PROTOCOLS)}")
    if protocol.startswith("SASL"):
        mechanism = settings.setdefault("sasl_mechanism", "PLAIN")
        if mechanism not in _MECHANISMS:
            raise InvalidInput(f"sasl_mechanism must be one of {', '.join(_MECHANISMS)}")
        has_account = settings.get("sasl_plain_username") and settings.get("sasl_plain_password")
        if mechanism in _PASSWORD_MECHANISMS and not has_account:
            raise InvalidInput(f"SASL {mechanism} needs a user name and a password")
    return settings


def tls_context(settings: Mapping[str, Any]) -> ssl.SSLContext:
    """Made here because kafka-python reads the files only as it connects, and retries when it cannot."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = settings.get("ssl_check_hostname", True)
    reading = "ssl_cafile"
    try:
        if authority := settings.get("ssl_cafile"):
            context.load_verify_locations(authority)
        else:
            context.load_default_certs()
        if revoked := settings.get(reading := "ssl_crlfile"):
            context.load_verify_locations(revoked)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if ciphers := settings.get(reading := "ssl_ciphers"):
            context.set_ciphers(ciphers)
        if certificate := settings.get("ssl_certfile"):
            reading = "ssl_certfile with its ssl_keyfile and ssl_password"
            # With no password at all, OpenSSL would ask for one on the terminal.
            password = settings.get("ssl_password", "")
            context.load_cert_chain(certificate, settings.get("ssl_keyfile"), password)
    except OSError as error:
        raise InvalidInput(f"cannot use {reading}: {error.strerror or error}") from None
    return context
