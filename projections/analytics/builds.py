"""A build is one version of a projection in DuckDB: making it, switching to it, and erasing from it."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

import duckdb
from duckdb import DuckDBPyConnection
from pydantic_core import from_json, to_json

from threadlog.projections.analytics.tables import Layout, check_row_statements
from threadlog.projections.derived import BuiltIn, Projection
from threadlog.projections.tables import quoted
from threadlog.schemas.control import ThreadErased
from threadlog.schemas.errors import InvalidInput

DATABASE_FAULTS = (duckdb.FatalException, duckdb.IOException, duckdb.ConnectionException)
"""Failures of the DuckDB file, as against those of someone's SQL."""

_DEFINING = (duckdb.StatementType.CREATE, duckdb.StatementType.INSERT)
_RELATIONS = """
SELECT schema_name, table_name FROM duckdb_tables()
UNION ALL SELECT schema_name, view_name FROM duckdb_views() WHERE NOT internal
"""
_ERASURES = f"""
SELECT partition, seq, thread_id FROM replay.other_facts
WHERE kind = '{ThreadErased.kind}' AND seq > (?::BIGINT[])[partition + 1]
"""


class Build(NamedTuple):
    schema: str
    name: str
    version: str
    is_current: bool
    definition: str
    layout: Layout
    is_per_thread: bool
    """Each row is of one thread, which it names."""
    positions: list[int]
    erased: list[int]
    """In each partition, the seq of the last erasure that the tables reflect."""


@contextmanager
def transaction(connection: DuckDBPyConnection) -> Iterator[DuckDBPyConnection]:
    """On a child of `connection`, so that its `USE` and temporary tables end with it."""
    with closing(connection.cursor()) as child:
        child.begin()
        yield child
        child.commit()


def stored(connection: DuckDBPyConnection) -> dict[str, Build]:
    rows = connection.execute("SELECT schema_name, state FROM replay.builds ORDER BY ALL").fetchall()
    return {schema: Build(*from_json(state)) for schema, state in rows}


def save(connection: DuckDBPyConnection, build: Build) -> Build:
    update = "UPDATE replay.builds SET state = ? WHERE schema_name = ?"
    connection.execute(update, [to_json(build).decode(), build.schema])
    return build


def create(connection: DuckDBPyConnection, projection: Projection, partitions: int) -> Build:
    schema, start = projection.schema, [0] * partitions
    try:
        with transaction(connection) as child:
            layout = _checked_layout(child, projection)
            is_per_thread = _is_per_thread(child, schema, layout)
            child.execute("INSERT INTO replay.builds VALUES (?, NULL)", [schema])
            described = (schema, projection.name, str(projection.version), False, projection.tables)
            return save(child, Build(*described, layout, is_per_thread, start, start))
    except DATABASE_FAULTS:
        raise
    except (duckdb.Error, InvalidInput) as error:
        raise InvalidInput(f"projection {projection.name} is declared wrongly: {summary(error)}") from error


def _checked_layout(connection: DuckDBPyConnection, projection: Projection) -> Layout:
    if any(statement.type not in _DEFINING for statement in connection.extract_statements(projection.tables)):
        raise InvalidInput("tables may hold only CREATE and INSERT statements")
    check_row_statements(connection, projection.after_batch)
    if isinstance(projection.handler, str):
        check_row_statements(connection, projection.handler)
    before = set(connection.execute(_RELATIONS).fetchall())
    _define(connection, projection.schema, projection.tables)
    made = set(connection.execute(_RELATIONS).fetchall()) - before
    if {schema for schema, _ in made} != {projection.schema}:
        raise InvalidInput("tables must create a table, and none that is temporary or in another schema")
    columns = """SELECT lower(table_name), lower(column_name), data_type FROM duckdb_columns()
        SEMI JOIN duckdb_tables() USING (schema_name, table_name) WHERE schema_name = ?"""
    layout: dict[str, dict[str, str]] = {}
    for table, column, sql_type in connection.execute(columns, [projection.schema]).fetchall():
        layout.setdefault(table, {})[column] = sql_type
    return layout


def _define(connection: DuckDBPyConnection, schema: str, definition: str) -> None:
    connection.execute(f"CREATE SCHEMA {quoted(schema)}; USE {quoted(schema)}; {definition}")


def _is_per_thread(connection: DuckDBPyConnection, schema: str, layout: Layout) -> bool:
    """A key that leaves the thread out shows that threads share rows."""
    shared_keys = """
        SELECT 1 FROM duckdb_constraints()
        WHERE schema_name = $1 AND constraint_type IN ('PRIMARY KEY', 'UNIQUE', 'FOREIGN KEY')
            AND (constraint_type = 'FOREIGN KEY' OR 'thread_id' NOT IN constraint_column_names)
        UNION ALL SELECT 1 FROM duckdb_indexes() WHERE schema_name = $1 AND is_unique"""
    names_threads = all(columns.get("thread_id") == "VARCHAR" for columns in layout.values())
    return names_threads and not connection.execute(shared_keys, [schema]).fetchall()


def switch(connection: DuckDBPyConnection, projection: Projection, build: Build) -> Build:
    """Make the build the one that queries see, and drop the one before it, in one step."""
    with transaction(connection) as child:
        for old in stored(child).values():
            if old.name == build.name and old.is_current:
                drop(child, old)
        if isinstance(projection, BuiltIn):
            public, names = "main", list(projection.views)
        else:
            public = quoted(build.name)
            names = [name for schema, name in child.execute(_RELATIONS).fetchall() if schema == build.schema]
            child.execute(f"CREATE SCHEMA {public}")
        for name in map(quoted, names):
            child.execute(f"CREATE OR REPLACE VIEW {public}.{name} AS FROM {quoted(build.schema)}.{name}")
        return save(child, build._replace(is_current=True))


def drop(connection: DuckDBPyConnection, build: Build) -> None:
    for schema in [build.name, build.schema] if build.is_current else [build.schema]:
        connection.execute(f"DROP SCHEMA IF EXISTS {quoted(schema)} CASCADE")
    connection.execute("DELETE FROM replay.builds WHERE schema_name = ?", [build.schema])


def erasures_since(connection: DuckDBPyConnection, seqs: Sequence[int]) -> list[tuple[int, int, str]]:
    return connection.execute(_ERASURES, [list(seqs)]).fetchall()


def forget_erased(connection: DuckDBPyConnection, build: Build) -> Build:
    """Remove newly erased threads. It needs no handler, so it also serves a failed or absent one.

    A build never passes an erasure before this has run, so all that it holds of the thread is older.
    Where rows mix threads the build starts again, from an index that no longer lists the erased events.
    """
    if not (erasures := erasures_since(connection, build.erased)):
        return build
    erased = list(build.erased)
    for partition, seq, _ in erasures:
        erased[partition] = max(erased[partition], seq)
    with transaction(connection) as child:
        if build.is_per_thread:
            for table in build.layout:
                child.execute(
                    f"""DELETE FROM {quoted(build.schema)}.{quoted(table)}
                        WHERE thread_id IN (SELECT unnest(?::VARCHAR[]))""",
                    [[thread_id for _, _, thread_id in erasures]],
                )
        else:
            child.execute(f"DROP SCHEMA {quoted(build.schema)} CASCADE")
            _define(child, build.schema, build.definition)
            build = build._replace(positions=[0] * len(erased))
        return save(child, build._replace(erased=erased))


def summary(error: Exception) -> str:
    """DuckDB's message on one line, without its copy of the statement."""
    return str(error).split("\n\n")[0].replace("\n", " ")
