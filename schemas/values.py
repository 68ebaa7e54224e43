"""Turning callers' values into what the log stores: text, JSON and times."""

import dataclasses
import json
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic_core import from_json, to_json

from threadlog.schemas.errors import InvalidInput, LimitExceeded

MAX_JSON_DEPTH = 200
# DuckDB needs many times a value's size in memory to load it.
MAX_JSON_BYTES = 64 * 2**20
MAX_TEXT_CHARS = 2**20
CUT_MARK = " [cut]"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def clean_text(text: str) -> str:
    """Replace each half of a surrogate pair that stands alone, which UTF-8 cannot hold, with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def short_text(text: str) -> str:
    """For errors and previews, whose length must not keep a run from ending."""
    if len(text) > MAX_TEXT_CHARS:
        text = text[: MAX_TEXT_CHARS - len(CUT_MARK)] + CUT_MARK
    return clean_text(text)


def dump_json(value: object) -> str:
    """JSON text that `load_json` is known to read. NaN, infinities and big integers round-trip."""
    return dump_and_load_json(value)[0]


def dump_and_load_json(value: object) -> tuple[str, Any]:
    """The text, and the plain data that a reader will get from it."""
    try:
        encoded = to_json(value, inf_nan_mode="constants", fallback=_describe)
    except ValueError:
        encoded = to_json(_encodable(value, 0), inf_nan_mode="constants", fallback=_describe)
    try:
        return encoded.decode(), from_json(encoded)
    except ValueError as error:
        raise LimitExceeded(f"the value nests too deeply or holds too long a number: {error}") from None


load_json = from_json


def within_limit(what: str, text: str) -> str:
    if (size := len(text) if text.isascii() else len(text.encode())) > MAX_JSON_BYTES:
        raise LimitExceeded(f"{what} takes {size} bytes as JSON, past the limit of {MAX_JSON_BYTES}")
    return text


def as_strict_json(value: object) -> Any:
    """Plain data for any JSON writer. Inside a report, a value may nest deeper than `load_json` reads."""
    try:
        return json.loads(to_json(value, inf_nan_mode="strings", bytes_mode="base64"))
    except ValueError as error:
        raise LimitExceeded(f"the value cannot be shown as JSON: {error}") from None


def _describe(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    for name in ("model_dump", "dict"):
        if callable(convert := getattr(value, name, None)) and isinstance(fields := convert(), dict):
            return fields
    return str(value)


def _encodable(value: Any, depth: int) -> object:
    if depth > MAX_JSON_DEPTH:
        raise LimitExceeded(f"the value contains itself or nests deeper than {MAX_JSON_DEPTH} levels")
    if value is None or isinstance(value, int | float | datetime):
        return value
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, Mapping):
        return {clean_text(str(key)): _encodable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_encodable(item, depth + 1) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _encodable({f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, depth)
    return _encodable(_describe(value), depth)


def parse_time(value: str | datetime) -> datetime:
    """An aware time from ISO-8601 text. A time with no zone is UTC."""
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
        return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment.astimezone(UTC)
    except (TypeError, ValueError, OverflowError):
        raise InvalidInput(f"{value!r} is not an ISO-8601 time") from None


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + timedelta(0, 0, micros)


def iso_time(micros: int | None) -> str | None:
    return None if micros is None else from_micros(micros).isoformat()
