"""A query's result as Python values."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from threadlog.projections.analytics.statement import Statement
from threadlog.projections.analytics.tables import Parameters
from threadlog.projections.tables import quoted
from threadlog.schemas.values import load_json

_FETCHED_ROWS = 2048
_ZONED = "TIMESTAMP WITH TIME ZONE"


class Query(NamedTuple):
    """A checked statement, on a connection that holds a read-only snapshot."""

    connection: DuckDBPyConnection
    statement: Statement
    parameters: Parameters

    def execute(self, sql: str | None = None) -> DuckDBPyConnection:
        return self.connection.execute(sql or self.statement.text, self.parameters)

    def recast(self, columns: "Sequence[Column]") -> str:
        """The same query with these names and types."""
        casts = (f"#{n}::{column.type} AS {quoted(column.name)}" for n, column in enumerate(columns, 1))
        return f"SELECT {', '.join(casts)} FROM {self.statement.subquery}"


class Column(NamedTuple):
    name: str
    type: str


class Result:
    """Rows that are fetched as they are iterated. Times are in UTC, and JSON is still text."""

    def __init__(self, query: Query) -> None:
        self._cursor = query.execute()
        self.columns = columns_of(self._cursor)
        if any(_ZONED in column.type for column in self.columns):
            # DuckDB 1.5 needs pytz to hand over a time with a zone. The zone is always UTC here.
            self.columns = [Column(name, kind.replace(_ZONED, "TIMESTAMP")) for name, kind in self.columns]
            self._cursor = query.execute(query.recast(self.columns))

    def rows(self, *, parse_json: bool = False) -> Iterator[Sequence[Any]]:
        conversions: list[tuple[int, Callable[[Any], Any]]] = []
        for index, column in enumerate(self.columns):
            if "TIMESTAMP" in column.type:
                conversions.append((index, _in_utc))
            elif parse_json and column.type == "JSON":
                conversions.append((index, _parsed))
        while rows := self._cursor.fetchmany(_FETCHED_ROWS):
            for row in rows:
                values = list(row)
                for index, convert in conversions:
                    if values[index] is not None:
                        values[index] = convert(values[index])
                yield values

    def dicts(self) -> Iterator[dict[str, Any]]:
        names = [column.name for column in self.columns]
        return (dict(zip(names, row, strict=True)) for row in self.rows(parse_json=True))


def columns_of(cursor: DuckDBPyConnection) -> list[Column]:
    names = distinct([column[0] for column in cursor.description])
    return [Column(name, str(column[1])) for name, column in zip(names, cursor.description, strict=True)]


def distinct(names: Sequence[str]) -> list[str]:
    """A repeated column name gets a number, so that no column is lost."""
    found: list[str] = []
    for name in names:
        candidate, number = name, 0
        while candidate in found:
            number += 1
            candidate = f"{name}_{number}"
        found.append(candidate)
    return found


def _parsed(text: str) -> Any:
    with suppress(ValueError):  # DuckDB's JSON is laxer, about trailing commas for one.
        return load_json(text)
    return text


def _in_utc(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.replace(tzinfo=UTC)
    if isinstance(value, dict):
        return {key: _in_utc(item) for key, item in value.items()}
    return list(map(_in_utc, value)) if isinstance(value, list | tuple) else value
