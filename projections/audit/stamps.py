"""A record's thread and time, read without its schema: every event starts with the same stamp."""

from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader

from threadlog.schemas.codec import MARKER, PREFIX_BYTES

_FIELDS = [{"name": "thread_id", "type": "string"}, {"name": "at", "type": "long"}]
_START_OF_STAMP = parse_schema({"type": "record", "name": "StartOfStamp", "fields": _FIELDS})
_MOST_BYTES = 8192


def thread_and_time(record: bytes) -> tuple[str, int] | None:
    """None for bytes that do not start as an event does."""
    if not record.startswith(MARKER):
        return None
    try:
        start: Any = schemaless_reader(BytesIO(record[PREFIX_BYTES:_MOST_BYTES]), _START_OF_STAMP, None)
    except Exception:  # On arbitrary bytes fastavro raises errors of every kind.
        return None
    return start["thread_id"], start["at"]
