"""Keeping credentials out of a log that never forgets."""

import re
from functools import lru_cache
from typing import Any

from threadlog.schemas.values import dump_and_load_json

REDACTED = "[redacted]"

# Only the end of a name decides, so `auth_token` is a credential and `max_tokens` or `token_usage` is not.
_CREDENTIAL_NAME = re.compile(
    r"(token|secrets?|passwords?|passwd|passphrase|authorization|credentials?|cookies?|bearer|jwt"
    r"|(api|access|secret|private|signing|encryption|subscription)keys?|connectionstring)$"
)


@lru_cache(maxsize=4096)
def is_credential_name(name: str) -> bool:
    return _CREDENTIAL_NAME.search(re.sub("[^a-z]", "", name.lower())) is not None


def redacted(value: object) -> Any:
    """`value` as plain JSON data, with everything under a credential's name replaced."""
    return _redact(dump_and_load_json(value)[1])


def _redact(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: REDACTED if is_credential_name(name) and _can_be_secret(item) else _redact(item)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_redact(item) for item in value]
    return value


def _can_be_secret(value: object) -> bool:
    return value is not None and not isinstance(value, bool)
