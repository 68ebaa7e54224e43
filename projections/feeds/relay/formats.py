"""The relay's wire formats."""

import json
import struct
from collections.abc import Callable
from importlib.resources import files
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_writer

from threadlog.projections.feeds.flat import as_json

FORMATS = ("avro", "confluent", "json")
SCHEMA_TEXT = (files(__package__) / "RelayedEvent.avsc").read_text()

Encode = Callable[[dict[str, Any]], bytes]

_SCHEMA = parse_schema(json.loads(SCHEMA_TEXT))


def encode_json(record: dict[str, Any]) -> bytes:
    return as_json(record).encode()


def encode_avro(record: dict[str, Any]) -> bytes:
    out = BytesIO()
    schemaless_writer(out, _SCHEMA, record)
    return out.getvalue()


def confluent_encoder(schema_id: int) -> Encode:
    prefix = struct.pack(">bI", 0, schema_id)
    return lambda record: prefix + encode_avro(record)
