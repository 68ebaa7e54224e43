"""Any event as one flat record, for the relay and for `threadlog tail`."""

import json
from base64 import b64encode
from datetime import datetime
from typing import Any

from threadlog.schemas.base import Fact

# With the longest ids, a message then stays under the 1,000,000 bytes that a relay's topic must accept.
MAX_RELAYED_BODY_BYTES = 900_000


def flat_record(log_id: str, fact: Fact, max_body_bytes: int | None = None) -> dict[str, Any]:
    """A body that is too large is left out whole: one cut short would no longer be JSON."""
    body = _compact_json(fact.event.model_dump())
    size = len(body.encode())
    return {
        "log_id": log_id,
        "thread_id": fact.thread_id,
        "seq": fact.seq,
        "kind": fact.kind,
        "occurred_at": fact.at,
        "run_id": fact.run_id,
        "event_type": vars(fact.event).get("event_type"),
        "body": body if max_body_bytes is None or size <= max_body_bytes else None,
        "body_bytes": size,
    }


def as_json(record: dict[str, Any]) -> str:
    """One line, with the body as an object in it."""
    head = _compact_json({name: value for name, value in record.items() if name != "body"})
    return f'{head[:-1]},"body":{record["body"] or "null"}}}'


def _compact_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_as_text)


def _as_text(value: bytes | datetime) -> str:
    # Not pydantic's base64, whose URL-safe alphabet SQL engines cannot decode.
    return b64encode(value).decode() if isinstance(value, bytes) else value.isoformat()
