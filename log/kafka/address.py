"""A `kafka://` URL, and the client settings that it stands for."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, unquote

from threadlog.log.kafka.security import completed, tls_context
from threadlog.schemas.errors import InvalidInput

SCHEME = "kafka://"
_SERVER = r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?"
_URL = re.compile(
    r"kafka://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@?]*))?@)?"
    rf"(?P<servers>{_SERVER}(?:,{_SERVER})*)"
    r"/(?P<name>[A-Za-z0-9_][A-Za-z0-9_.-]{0,199})/?(?:\?(?P<query>.*))?"
)
_SETTINGS = (
    "security_protocol",
    "sasl_mechanism",
    "sasl_plain_username",
    "sasl_plain_password",
    "sasl_kerberos_service_name",
    "ssl_cafile",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_password",
    "ssl_crlfile",
)


@dataclass(frozen=True)
class KafkaAddress:
    servers: str
    name: str
    security: Mapping[str, Any] = field(repr=False)

    @classmethod
    def parse(cls, url: str, overrides: Mapping[str, Any] | None = None) -> "KafkaAddress":
        """Settings come from `THREADLOG_KAFKA_*` variables, then the URL, then `overrides`.

        No message quotes the URL, which may hold a password.
        """
        match = _URL.fullmatch(url)
        if match is None:
            raise InvalidInput("a Kafka log's address looks like kafka://host:9092/name")
        security: dict[str, Any] = {
            name: value for name in _SETTINGS if (value := os.environ.get(f"THREADLOG_KAFKA_{name.upper()}"))
        }
        security.update(parse_qsl(match["query"] or ""))
        if not set(security) <= set(_SETTINGS):
            raise InvalidInput(f"a Kafka URL takes only these settings: {', '.join(_SETTINGS)}")
        if match["user"]:
            security["sasl_plain_username"] = unquote(match["user"])
        if match["password"]:
            security["sasl_plain_password"] = unquote(match["password"])
        return cls(match["servers"], match["name"], completed({**security, **(overrides or {})}))

    def __str__(self) -> str:
        return f"{SCHEME}{self.servers}/{self.name}"

    def client_settings(self, timeout_seconds: float) -> dict[str, Any]:
        """What the producer, consumer and admin client share."""
        from threadlog.log.kafka import network  # Brings in kafka-python.

        if self.security:
            network.keep_credentials_out_of_logs()
        timeout_ms = int(timeout_seconds * 1000)
        return {
            "bootstrap_servers": self.servers.split(","),
            "client_id": "threadlog",
            "kafka_client": network.network_client,
            "bootstrap_timeout_ms": min(timeout_ms, 10_000),
            # Half, so that a request to a silent broker is retried on the next leader in time.
            "request_timeout_ms": timeout_ms // 2,
            "reconnect_backoff_max_ms": 1000,
            **self._security_settings,
        }

    @cached_property
    def _security_settings(self) -> dict[str, Any]:
        settings = {name: value for name, value in self.security.items() if not name.startswith("ssl_")}
        if settings.get("security_protocol", "").endswith("SSL"):
            settings["ssl_context"] = self.security.get("ssl_context") or tls_context(self.security)
        return settings
