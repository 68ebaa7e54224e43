"""A run's row as DeerFlow's SQL columns can hold it. One value that they refuse would stop the projection."""

import hashlib
import math
from typing import Any

import sqlalchemy as sa

from threadlog.producers.rules.rows import Row
from threadlog.schemas.values import parse_time

_MAX_INTEGER = 2**31 - 1
_DIGEST_CHARS = 16
_IDENTIFIERS = ("run_id", "thread_id", "user_id", "idempotency_key")


def as_columns(table: sa.Table, row: Row) -> Row:
    """A column that the log has no value for keeps its default."""
    names = {column.name.removesuffix("_json"): column for column in table.columns}
    return {column.name: fitted(column, row[name]) for name, column in names.items() if name in row}


def fitted(column: sa.Column[Any], value: Any) -> Any:
    kind = column.type
    if value is None:
        return None
    if isinstance(kind, sa.DateTime):
        return parse_time(value)
    if isinstance(kind, sa.Integer):
        return value if isinstance(kind, sa.BigInteger) else min(value, _MAX_INTEGER)
    value = _storable(value)
    if not isinstance(kind, sa.String) or kind.length is None or len(value) <= kind.length:
        return value
    if column.name not in _IDENTIFIERS:
        return value[: kind.length]
    # Other writers of the log may use longer ids than DeerFlow does, and two must not become one.
    return value[: kind.length - _DIGEST_CHARS] + hashlib.sha256(value.encode()).hexdigest()[:_DIGEST_CHARS]


def _storable(value: Any) -> Any:
    """PostgreSQL takes no NUL in text, and no NaN or infinity in JSON."""
    if isinstance(value, str):
        return value.replace("\x00", "\ufffd")
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {_storable(key): _storable(item) for key, item in value.items()}
    return list(map(_storable, value)) if isinstance(value, list) else value
