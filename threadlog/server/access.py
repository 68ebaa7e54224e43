"""Who may ask: the rules for the address, the Host header and the token."""

import hmac
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address

from threadlog.schemas.errors import InvalidInput

MIN_TOKEN_CHARS = 16
_HOST_HEADER = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::[0-9]{1,5})?")


def is_loopback(host: str) -> bool:
    """By its spelling alone: what a name resolves to can change."""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _name_in(host_header: str) -> str | None:
    match = _HOST_HEADER.fullmatch(host_header.lower())
    return match and (match["v6"] or match["name"])


@dataclass(frozen=True)
class Access:
    host: str = "127.0.0.1"
    """The address to listen on."""
    token: str | None = field(default=None, repr=False)
    allowed_hosts: tuple[str, ...] = ()
    """Further names by which the server is reached, as through a proxy."""

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_CHARS},}}", self.token):
            raise InvalidInput(f"the token must be {MIN_TOKEN_CHARS} or more ASCII characters with no space")
        if not all(map(_name_in, self.allowed_hosts)):
            raise InvalidInput("an allowed host is a name or address, such as threadlog.example.com")
        if self.token is None and (self.allowed_hosts or not is_loopback(self.host)):
            where = self.allowed_hosts[0] if is_loopback(self.host) else self.host or "every address"
            raise InvalidInput(
                f"serving on {where} needs a token; set THREADLOG_SERVE_TOKEN or give --token-file"
            )

    def accepts_host(self, host_header: str) -> bool:
        """Keeps out a web page whose own name has been pointed at this machine."""
        if (name := _name_in(host_header)) is None:
            return False
        if not self.allowed_hosts and not is_loopback(self.host):
            return True  # The names of this machine are unknown, and the token guards it.
        return is_loopback(name) or name in map(_name_in, self.allowed_hosts)

    def accepts_credentials(self, headers: Mapping[str, str]) -> bool:
        if self.token is None:
            return True
        scheme, _, given = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), self.token.encode())
