"""What a handler writes through."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from duckdb import DuckDBPyConnection, StatementType
from pydantic_core import to_json

from threadlog.projections.tables import quoted
from threadlog.schemas.errors import InvalidInput

Parameters = Sequence[object] | Mapping[str, object]
Layout = Mapping[str, Mapping[str, str]]
"""The type of each column of each table, by names in lower case."""

_ROW_STATEMENTS = (
    StatementType.SELECT,
    StatementType.INSERT,
    StatementType.UPDATE,
    StatementType.DELETE,
    StatementType.MERGE_INTO,
)
# Text for a JSON column is JSON already, and a time's offset must be applied, not dropped.
_LOADED_AS = {"JSON": "VARCHAR", "BLOB": "VARCHAR", "INTERVAL": "DOUBLE", "TIMESTAMP": "TIMESTAMPTZ"}
_DECODERS = {"BLOB": "unhex", "INTERVAL": "to_seconds"}


class Tables:
    """A projection's tables, inside the transaction that also moves its position."""

    def __init__(self, connection: DuckDBPyConnection, layout: Layout) -> None:
        self._connection, self._layout = connection, layout
        self._waiting: defaultdict[tuple[str, ...], list[tuple[object, ...]]] = defaultdict(list)
        self._checked: set[str] = set()

    def insert(self, table: str, /, **columns: object) -> None:
        """Add a row. Rows are gathered and loaded together, which is far faster than `execute`."""
        self._waiting[table, *columns].append(tuple(columns.values()))

    def execute(self, sql: str, parameters: Parameters = ()) -> list[tuple[Any, ...]]:
        """Read or change rows, those given to `insert` included, and return the result."""
        if sql not in self._checked:
            check_row_statements(self._connection, sql)
            self._checked.add(sql)
        self.flush()
        return self._connection.execute(sql, parameters).fetchall()

    def flush(self) -> None:
        for (table, *names), rows in self._waiting.items():
            if (types := self._layout.get(table.lower())) is None:
                raise InvalidInput(f"the projection has no table {table!r}")
            if unknown := [name for name in names if name.lower() not in types]:
                raise InvalidInput(f"table {table} has no column {unknown[0]!r}")
            query, parameters = rows_as_relation(rows, [types[name.lower()] for name in names])
            into = f"{quoted(table)} ({', '.join(map(quoted, names))})"
            self._connection.execute(f"INSERT INTO {into} {query}", parameters)
        self._waiting.clear()


def check_row_statements(connection: DuckDBPyConnection, sql: str) -> None:
    """A COMMIT would part the rows from the position, and a new table would escape erasure."""
    for statement in connection.extract_statements(sql):
        if statement.type not in _ROW_STATEMENTS:
            raise InvalidInput(f"a handler may read and change rows, but not run {statement.type.name}")


def rows_as_relation(rows: Sequence[Sequence[object]], types: Sequence[str]) -> tuple[str, list[str]]:
    """A SELECT that yields the rows, and fails on a value that does not fit its column."""
    selected, parameters = [], []
    for sql_type, column in zip(types, zip(*rows, strict=True), strict=True):
        selected.append(f"{_DECODERS.get(sql_type, '')}(unnest(from_json_strict(?, ?)))")
        # Before pydantic 2.14, "float" also turns times into numbers.
        periods: Literal["float", "iso8601"] = "float" if sql_type == "INTERVAL" else "iso8601"
        parameters += [
            to_json(column, bytes_mode="hex", timedelta_mode=periods).decode(),
            to_json([_LOADED_AS.get(sql_type, sql_type)]).decode(),
        ]
    return f"SELECT {', '.join(selected)}", parameters
