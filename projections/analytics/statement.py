"""Checking a caller's SQL, and finding what it reads, from DuckDB's own parse of it."""

import json
from typing import Any, NamedTuple

import duckdb

from threadlog.schemas.errors import QueryFailed

# Others read files, run SQL given as text, or change the database from inside a SELECT.
_DATA_FUNCTIONS = ("generate_series", "json_each", "json_tree", "range", "repeat", "repeat_row", "unnest")
_CATALOG_FUNCTIONS = (
    *(f"duckdb_{what}" for what in ("columns", "constraints", "schemas", "tables", "views")),
    *(f"duckdb_{what}" for what in ("functions", "keywords", "memory", "settings", "types")),
    "pragma_database_size",
    "pragma_table_info",
    "pragma_version",
)
_CATALOG_PREFIXES = ("duckdb_", "information_schema", "pg_", "sqlite_")


class Statement(NamedTuple):
    text: str
    tables: frozenset[tuple[str, str]]
    """Schema and name, in lower case. The schema is empty where none was given."""
    reads_catalog: bool
    has_order: bool

    @property
    def subquery(self) -> str:
        text = bytearray(self.text.encode())
        for offset, kind in duckdb.tokenize(self.text):
            if kind == duckdb.token_type.operator and text[offset : offset + 1] == b";":
                text[offset] = ord(" ")
        return f"(\n{text.decode()}\n)"


def parse(connection: duckdb.DuckDBPyConnection, sql: str) -> Statement:
    if not isinstance(sql, str) or "\x00" in sql:
        raise QueryFailed("a query must be text with no NUL; pass such a value as a parameter")
    tables, functions, nodes = set(), set(), set()

    def note(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(kind := node.get("type"), str):
            nodes.add(kind)
        if kind == "BASE_TABLE":
            tables.add((node["schema_name"].lower(), node["table_name"].lower()))
        elif kind == "TABLE_FUNCTION":
            functions.add(node["function"].get("function_name", "").lower())
        return node

    [(serialized,)] = connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    tree = json.loads(serialized, object_hook=note)
    if tree.get("error_type") == "parser":
        raise QueryFailed(f"Parser Error: {tree['error_message']}")
    if len(tree.get("statements", ())) != 1:
        raise QueryFailed("give exactly one SELECT: only replay changes the projections")
    if refused := functions.difference(_DATA_FUNCTIONS, _CATALOG_FUNCTIONS):
        raise QueryFailed(f"the table function {min(refused)} is not allowed: SQL reads only the projections")
    names = [*functions, *(part for table in tables for part in table)]
    reads_catalog = "SHOW_REF" in nodes or any(
        name.startswith(_CATALOG_PREFIXES) or name in _CATALOG_FUNCTIONS for name in names
    )
    return Statement(sql, frozenset(tables), reads_catalog, "ORDER_MODIFIER" in nodes)
