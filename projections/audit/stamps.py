"""What can be told of a record without decoding it: every event starts with the same stamp."""

from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader

from threadlog.log.interface import Log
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


def thread_of(record: bytes) -> str | None:
    stamped = thread_and_time(record)
    return stamped[0] if stamped else None


def writer_schemas(log: Log) -> dict[str, str]:
    """The text of each schema that the log keeps, by the fingerprint that records name it by."""
    entries = ((name.partition("/"), text) for name, text in log.catalog().items())
    return {name: text for (kind, _, name), text in entries if kind == "schema"}
