"""Writing a result as JSON Lines, CSV or an Avro container file, row by row."""

import re
from collections.abc import Callable, Iterable
from datetime import date
from decimal import Decimal
from math import isfinite
from typing import IO, Any

from fastavro.write import Writer
from pydantic_core import to_json

from threadlog.projections.analytics.results import Result, distinct

# Some readers split lines at these too.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
# A spreadsheet may skip blanks and control characters, and some take the full-width signs as well.
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_DECIMAL = re.compile(r"DECIMAL\((\d+), ?(\d+)\)")
# Avro has no such integers, and Parquet would get the widest as floating point.
AS_DECIMAL = {"HUGEINT": "DECIMAL(38, 0)", "UHUGEINT": "DECIMAL(38, 0)", "UBIGINT": "DECIMAL(20, 0)"}
_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER")
_AVRO_TYPES: dict[str, Any] = {
    **dict.fromkeys(_INTEGERS, "long"),
    "BOOLEAN": "boolean",
    "FLOAT": "float",
    "DOUBLE": "double",
    "BLOB": "bytes",
    "DATE": {"type": "int", "logicalType": "date"},
    "TIMESTAMP": {"type": "long", "logicalType": "timestamp-micros"},
}
Convert = Callable[[Any], Any]


def write_json_lines(result: Result, file: IO[bytes]) -> int:
    return _write_lines((_json(row) + "\n" for row in result.dicts()), file)


def write_csv(result: Result, file: IO[bytes]) -> int:
    def line(cells: Iterable[object]) -> str:
        return (",".join(map(_csv_cell, cells)) or '""') + "\r\n"

    file.write(line(column.name for column in result.columns).encode())
    return _write_lines(map(line, result.rows(parse_json=True)), file)


def write_avro(result: Result, file: IO[bytes]) -> int:
    names = distinct([_avro_name(column.name) for column in result.columns])
    types, converters = zip(*(_avro_type(column.type) for column in result.columns), strict=True)
    fields = [{"name": name, "type": kind, "default": None} for name, kind in zip(names, types, strict=True)]
    schema = {"type": "record", "name": "Row", "namespace": "threadlog.export", "fields": fields}
    writer, count = Writer(file, schema, codec="deflate"), 0
    for row in result.rows():
        writer.write({name: convert(v) for name, convert, v in zip(names, converters, row, strict=True)})
        count += 1
    writer.flush()
    return count


def _write_lines(lines: Iterable[str], file: IO[bytes]) -> int:
    count = 0
    for line in lines:
        file.write(line.encode())
        count += 1
    return count


def _json(value: object) -> str:
    """Valid JSON always: NaN and the infinities are written as strings."""
    text = to_json(value, inf_nan_mode="strings", bytes_mode="base64", fallback=str).decode()
    return text if text.isascii() else text.translate(_LINE_BREAKS)


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    text = _json(value)
    return text if isinstance(value, dict | list | tuple) else text.strip('"')


def _csv_cell(value: object) -> str:
    """Text is always quoted, so that a reader that splits at semicolons cannot start a cell inside it."""
    if value is None:
        return ""
    if isinstance(value, Decimal):
        return format(value, "f")
    text = _text(value)
    if isinstance(value, int | date) or (isinstance(value, float) and isfinite(value)):
        return text
    return '"' + ("'" + text if _FORMULA.match(text) else text).replace('"', '""') + '"'


def _unchanged(value: object) -> object:
    return value


def _avro_name(name: str) -> str:
    return re.sub(r"^(?![A-Za-z_])", "_", re.sub(r"\W", "_", name, flags=re.ASCII))


def _avro_type(sql_type: str) -> tuple[list[Any], Convert]:
    """A nullable Avro type, and what makes a value fit it. What Avro has no match for is text."""
    kind: Any = _AVRO_TYPES.get(sql_type)
    convert: Convert
    if sql_type.endswith("[]"):
        items, convert_item = _avro_type(sql_type.removesuffix("[]"))
        kind, convert = {"type": "array", "items": items}, lambda values: list(map(convert_item, values))
    elif digits := _DECIMAL.fullmatch(AS_DECIMAL.get(sql_type, sql_type)):
        kind = {
            "type": "bytes",
            "logicalType": "decimal",
            "precision": int(digits[1]),
            "scale": int(digits[2]),
        }
        convert = Decimal
    elif kind is None:
        kind, convert = "string", _text
    else:
        convert = _unchanged
    return ["null", kind], lambda value: None if value is None else convert(value)
