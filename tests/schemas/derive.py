"""The Avro schema that an event model implies.

After changing a model, `python -m tests.schemas.derive` writes its next version into schemas/avro.
"""

import inspect
import json
import types
import typing
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from threadlog.schemas import checkpoints, effects, runs
from threadlog.schemas.base import Role, Stamp
from threadlog.schemas.codec import schema_versions
from threadlog.schemas.events import EVENT_TYPES

AVRO_FOLDER = Path(__file__).parents[2] / "schemas" / "avro"
TIME = {"type": "long", "logicalType": "timestamp-micros"}
PRIMITIVES = {str: "string", int: "long", bool: "boolean", bytes: "bytes", type(None): "null", datetime: TIME}
ENUM_NAMES = {
    typing.get_args(alias): name
    for name, alias in {
        "Role": Role,
        "Status": runs.Status,
        "CancelAction": runs.CancelAction,
        "ReleaseReason": runs.ReleaseReason,
        "DeletionReason": checkpoints.DeletionReason,
        "EffectOutcome": effects.EffectOutcome,
    }.items()
}


def avro_type(annotation, defined):
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return avro_type(arguments[0], defined)
    if origin in (typing.Union, types.UnionType):
        return ["null", avro_type(arguments[0], defined)]
    if origin is list:
        return {"type": "array", "items": avro_type(arguments[0], defined)}
    if origin is typing.Literal:
        return named({"type": "enum", "name": ENUM_NAMES[arguments], "symbols": list(arguments)}, defined)
    if issubclass(annotation, BaseModel):
        return named(record(annotation, model_fields(annotation, defined)), defined)
    return PRIMITIVES[annotation]


def named(schema, defined):
    if schema["name"] in defined:
        return schema["name"]
    defined.add(schema["name"])
    return schema


def record(model, fields, **attributes):
    doc = " ".join(inspect.getdoc(model).split())
    return {"type": "record", "name": model.__name__, **attributes, "doc": doc, "fields": fields}


def model_fields(model, defined):
    return [
        {"name": name, "type": avro_type(field.annotation, defined)}
        | ({} if field.is_required() else {"default": field.default})
        for name, field in model.model_fields.items()
    ]


def schema_of(model, version):
    defined = set()
    stamp_fields = [
        {"name": name, "type": TIME if name == "at" else avro_type(annotation, defined)}
        for name, annotation in Stamp.__annotations__.items()
    ]
    fields = [{"name": "stamp", "type": record(Stamp, stamp_fields)}, *model_fields(model, defined)]
    return record(model, fields, namespace="threadlog", version=version, kind=model.kind)


def as_text(schema):
    """One line a field, so that a change reads well in a diff."""
    head = "".join(f"  {json.dumps(k)}: {json.dumps(v)},\n" for k, v in schema.items() if k != "fields")
    fields = ",\n".join(f"    {json.dumps(field)}" for field in schema["fields"])
    return f'{{\n{head}  "fields": [\n{fields}\n  ]\n}}\n'


if __name__ == "__main__":
    for model in EVENT_TYPES:
        versions = schema_versions().get(model.__name__, [])
        if not versions or versions[-1] != schema_of(model, len(versions)):
            path = AVRO_FOLDER / f"{model.__name__}.v{len(versions) + 1}.avsc"
            path.write_text(as_text(schema_of(model, len(versions) + 1)))
            print(path.name)
