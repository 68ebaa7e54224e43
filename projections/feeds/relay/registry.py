"""Registering a schema through the Confluent Schema Registry's HTTP API."""

import json
from base64 import b64encode
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

from threadlog.schemas.errors import InvalidInput, LogUnavailable

_MAX_REPLY_BYTES = 2**16
_QUOTED_CHARS = 200


def register(url: str, subject: str, schema: str, timeout_seconds: float) -> int:
    """The schema's id. No message quotes the URL's user or password."""
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or "@" in parts.path + parts.query + parts.fragment:
        raise InvalidInput("a schema registry's address looks like https://user:password@host:8081")
    base = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
    request = Request(
        f"{base}/subjects/{quote(subject, safe='')}/versions",
        json.dumps({"schema": schema}).encode(),
        {"Content-Type": "application/vnd.schemaregistry.v1+json"},
    )
    if parts.username:
        credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        request.add_unredirected_header("Authorization", f"Basic {b64encode(credentials.encode()).decode()}")
    try:
        with urlopen(request, timeout=timeout_seconds) as response:
            return int(json.loads(response.read(_MAX_REPLY_BYTES))["id"])
    except HTTPError as error:
        with error:
            reason = f"{error.code} {error.read(_QUOTED_CHARS).decode(errors='replace')!r}"
        failure = LogUnavailable if error.code >= 500 else InvalidInput
        raise failure(f"the schema registry at {base} refused subject {subject}: {reason}") from None
    except (OSError, HTTPException) as error:
        raise LogUnavailable(f"cannot reach the schema registry at {base}: {error}") from None
    except (ValueError, KeyError, TypeError):
        raise InvalidInput(f"{base} did not answer as a schema registry does") from None
