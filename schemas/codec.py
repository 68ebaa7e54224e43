"""Events to and from Avro single-object encoding: C3 01, the writer schema's fingerprint, the datum."""

import json
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from importlib.resources import files
from io import BytesIO
from typing import Any, NamedTuple

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.read import SchemaResolutionError
from fastavro.schema import fingerprint, to_parsing_canonical_form
from pydantic_core import from_json

from threadlog.schemas.base import Event, Stamp
from threadlog.schemas.errors import InvalidInput, UpgradeRequired
from threadlog.schemas.events import EVENT_TYPES

MARKER = b"\xc3\x01"
PREFIX_BYTES = len(MARKER) + 8

_NULL = ("null", None)
_MAX_STAMP_BYTES = 8192
_YEAR_9999 = 253_370_764_800_000_000

Schema = dict[str, Any]
_MODELS = {model.__name__: model for model in EVENT_TYPES}


class NotAnEvent(Exception):
    """A record that no threadlog wrote."""


class Body(NamedTuple):
    """An encoded event that lacks only its stamp."""

    prefix: bytes
    fields: bytes


@cache
def schema_versions() -> dict[str, list[Schema]]:
    """The shipped schemas of each event type, oldest first."""
    schemas = [json.loads(file.read_bytes()) for file in (files(__package__) / "avro").iterdir()]
    versions: dict[str, list[Schema]] = {}
    for schema in sorted(schemas, key=lambda schema: schema["version"]):
        versions.setdefault(schema["name"], []).append(schema)
    return versions


def fingerprint_of(schema: Schema) -> str:
    return fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")


@cache
def current_schemas() -> dict[str, Schema]:
    """The schemas that this version writes, by fingerprint."""
    return {fingerprint_of(versions[-1]): versions[-1] for versions in schema_versions().values()}


def _parsed(schema: Schema) -> Any:
    """Parse with the stamp's time as a plain number, which spares replay a datetime per record."""
    parsed: Any = parse_schema(schema)
    for field in parsed["fields"][0]["type"]["fields"]:
        if field["name"] == "at":
            field["type"] = "long"
    return parsed


class _Writer(NamedTuple):
    prefix: bytes
    fields: Any
    is_flat: bool
    optional: list[tuple[str, str]]
    """The fields that are null or of one plain type, and that type."""


@cache
def _writer(model: type[Event]) -> _Writer:
    schema = schema_versions()[model.__name__][-1]
    fields = schema["fields"][1:]
    return _Writer(
        MARKER + bytes.fromhex(fingerprint_of(schema)),
        parse_schema({**schema, "fields": fields}),
        is_flat='"record"' not in json.dumps(fields),
        optional=[
            (field["name"], field["type"][1])
            for field in fields
            if type(field["type"]) is list and type(field["type"][1]) is str
        ],
    )


@cache
def _stamp_schema() -> Any:
    return parse_schema(_parsed(schema_versions()["Barrier"][-1])["fields"][0]["type"])


def encode_body(event: Event) -> Body:
    prefix, schema, is_flat, optional = _writer(type(event))
    datum = event.__dict__.copy() if is_flat else event.__pydantic_serializer__.to_python(event)
    for name, branch in optional:
        # Told the branch of a union, fastavro need not validate the value against each.
        datum[name] = _NULL if (value := datum[name]) is None else (branch, value)
    try:
        return Body(prefix, _encoded(schema, datum))
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidInput(f"a {event.kind} event cannot be encoded: {type(error).__name__}") from error


def encode(stamp: Stamp, body: Body) -> bytes:
    return group_encoder(stamp)(stamp.position, stamp.epoch, body)


def group_encoder(stamp: Stamp) -> Callable[[int, int, Body], bytes]:
    """From a record's position, epoch and body to its bytes. A group's stamps differ in nothing else.

    An Avro record is its fields one after another, so what they share is encoded once.
    """
    fields = stamp._asdict()
    head, middle = (_encoded(schema, fields) for schema in _shared_parts_of_stamp())
    return lambda position, epoch, body: b"".join(
        (body.prefix, head, _long(position), middle, _long(epoch), body.fields)
    )


@cache
def _shared_parts_of_stamp() -> list[Any]:
    fields, position = _stamp_schema()["fields"], Stamp._fields.index("position")
    parts = (fields[:position], fields[position + 1 : Stamp._fields.index("epoch")])
    return [parse_schema({"type": "record", "name": "Part", "fields": part}) for part in parts]


@lru_cache(maxsize=4096)
def _long(number: int) -> bytes:
    return _encoded("long", number)


def _encoded(schema: Any, datum: object) -> bytes:
    out = BytesIO()
    schemaless_writer(out, schema, datum)
    return out.getvalue()


def stamp_of(record: bytes) -> Stamp | None:
    """Every event starts with the same stamp, so this needs no schema. None for what is no event."""
    if not record.startswith(MARKER):
        return None
    try:
        fields: Any = schemaless_reader(BytesIO(record[PREFIX_BYTES:_MAX_STAMP_BYTES]), _stamp_schema(), None)
    except Exception:  # On arbitrary bytes fastavro raises errors of every kind.
        return None
    return Stamp(**fields)


class _Reader(NamedTuple):
    writer_schema: Any
    reader_schema: Any
    validate: Callable[[Any], Event]
    json_fields: list[tuple[str, bool]]


class Decoder:
    """Reads records by the writer schemas that their log keeps, given as JSON text by fingerprint."""

    def __init__(self, writer_schemas: Callable[[str], Mapping[str, str]]) -> None:
        self._writer_schemas = writer_schemas
        self._readers: dict[bytes, _Reader] = {}

    def decode(self, record: bytes) -> tuple[Stamp, Event]:
        prefix = record[:PREFIX_BYTES]
        writer_schema, reader_schema, validate, json_fields = self._readers.get(prefix) or self._reader(
            prefix
        )
        stream = BytesIO(record)
        stream.seek(PREFIX_BYTES)
        try:
            datum: Any = schemaless_reader(stream, writer_schema, reader_schema)
            stamp, event = Stamp._make(datum["stamp"].values()), validate(datum)
            # What replay lets in, every later read has to cope with.
            for name, is_object in json_fields:
                text = datum[name]
                if text != "{}" and type(from_json(text, cache_strings="keys")) is not dict and is_object:
                    raise ValueError(name)
            if not 0 <= stamp.at < _YEAR_9999:
                raise ValueError("at")
        except SchemaResolutionError as error:
            raise _too_new(writer_schema["name"]) from error
        except Exception as error:  # On arbitrary bytes fastavro raises errors of every kind.
            raise NotAnEvent(f"does not match its schema ({type(error).__name__})") from error
        if stream.tell() != len(record):
            raise NotAnEvent("has bytes after its end")
        if not event.is_sound(stamp):
            raise NotAnEvent(f"is a {event.kind} whose fields do not fit together")
        return stamp, event

    def _reader(self, prefix: bytes) -> _Reader:
        if len(prefix) < PREFIX_BYTES or not prefix.startswith(MARKER):
            raise NotAnEvent("is not in Avro single-object encoding")
        wanted = prefix[len(MARKER) :].hex()
        text = self._writer_schemas(wanted).get(wanted)
        if text is None:
            raise NotAnEvent(f"names schema {wanted}, which the log does not have")
        written = json.loads(text)
        model = _MODELS.get(written["name"])
        if model is None:
            raise _too_new(written["name"])
        current = schema_versions()[written["name"]][-1]
        model.model_rebuild()
        self._readers[prefix] = reader = _Reader(
            _parsed(written),
            None if written == current else _parsed(current),
            model.__pydantic_validator__.validate_python,
            [
                (name, "object" in f.metadata)
                for name, f in model.model_fields.items()
                if "json" in f.metadata
            ],
        )
        return reader


def _too_new(name: str) -> UpgradeRequired:
    return UpgradeRequired(f"the log holds a {name} event from a newer threadlog; upgrade to read it")
