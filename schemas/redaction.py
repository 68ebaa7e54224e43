"""Keeping credentials out of a log that never forgets."""

import re
from functools import lru_cache
from typing import Any

from threadlog.schemas.values import dump_and_load_json

REDACTED = "[redacted]"

# Only the end of a name decides, so `auth_token` is a credential and `max_tokens` or `token_usage` is not.
_CREDENTIAL_NAME = re.compile(
    r"(token|secrets?|passwords?|passwd|passphrase|pwd|auth|authorization|credentials?|cookies?|bearer|jwt"
    r"|(api|access|account|auth|license|master|secret|private|signing|ssh|encryption|subscription)keys?"
    r"|connectionstring)$"
)
_NAME_END_CHARS = 64

# As in a query string, a connection string or an object's repr.
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]{3,64}+)=("[^"]{1,4096}+"|'[^']{1,4096}+'|[^\s&;,'"=?)]++)""")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,256}+:)[^\s/?#]{1,1024}(?=@)")
_KNOWN_FORM = re.compile(r"\b(?:Bearer +|sk-)(?=[\w.~+/-]{0,256}\d)[\w.~+/=-]{20,}+")

# LangGraph reads this back. Its keys are the graph's channel names, and its values are counts.
_CHANNEL_COUNTERS = "counters_since_delta_snapshot"


def is_credential(name: str, value: object) -> bool:
    return value is not None and not isinstance(value, bool) and _is_credential_name(name[-_NAME_END_CHARS:])


@lru_cache(maxsize=4096)
def _is_credential_name(name: str) -> bool:
    return _CREDENTIAL_NAME.search(re.sub("[^a-z]", "", name.lower())) is not None


def redacted(value: object) -> Any:
    """`value` as plain JSON data, without what is under a credential's name or has a credential's form."""
    return _redact(dump_and_load_json(value)[1])


def redacted_text(text: str) -> str:
    if "://" in text:
        text = _URL_PASSWORD.sub(rf"\1{REDACTED}", text)
    if "sk-" in text or "Bearer " in text:
        text = _KNOWN_FORM.sub(REDACTED, text)
    return _ASSIGNMENT.sub(_redact_assignment, text) if "=" in text else text


def is_credential_pair(item: object) -> bool:
    """Whether an item of a list is a name and its secret, as in a list of HTTP headers."""
    return isinstance(item, list | tuple) and len(item) == 2 and type(item[0]) is str and is_credential(*item)


def _redact_assignment(match: re.Match[str]) -> str:
    return f"{match[1]}={REDACTED}" if _is_credential_name(match[1]) else match[0]


def _redact(value: Any) -> Any:
    if type(value) is dict:
        return {name: _redact_field(name, item) for name, item in value.items()}
    if type(value) is list:
        return [[item[0], REDACTED] if is_credential_pair(item) else _redact(item) for item in value]
    return redacted_text(value) if type(value) is str else value


def _redact_field(name: str, value: Any) -> Any:
    if name == _CHANNEL_COUNTERS:
        return value
    return REDACTED if is_credential(name, value) else _redact(value)
