"""Handing one batch of events to a handler."""

from collections.abc import Iterable, Sequence
from itertools import chain

from duckdb import DuckDBPyConnection
from pydantic_core import to_json

from threadlog.projections.analytics.builds import Build
from threadlog.projections.analytics.tables import Tables, rows_as_relation
from threadlog.projections.derived import Projection
from threadlog.projections.tables import quoted
from threadlog.schemas.base import Fact
from threadlog.schemas.journal import JournalDeleted, JournalEntry

_ENTRY_FIELDS = ("user_id", "event_type", "category", "content", "metadata")
_BATCH_COLUMNS = {
    "thread_id": "VARCHAR",
    "seq": "BIGINT",
    "kind": "VARCHAR",
    "run_id": "VARCHAR",
    "created_at": "TIMESTAMP",
    "user_id": "VARCHAR",
    "event_type": "VARCHAR",
    "category": "VARCHAR",
    "content": "JSON",
    "metadata": "JSON",
    "event": "JSON",
}


def apply(
    connection: DuckDBPyConnection, projection: Projection, build: Build, facts: Iterable[Fact]
) -> None:
    """`facts` has every deletion of journal entries, whether or not the handler asked for those."""
    connection.execute(f"USE {quoted(build.schema)}")
    deleted: list[tuple[str, int]] = []

    def is_for_handler(fact: Fact) -> bool:
        if type(fact.event) is not JournalDeleted:
            return True
        deleted.extend((fact.thread_id, seq) for seq in fact.event.seqs)
        return JournalDeleted.kind in projection.whole_kinds

    wanted = filter(is_for_handler, facts)
    if first := next(wanted, None):
        _handle(connection, projection, build, chain([first], wanted))
    if deleted:
        _remove_rows_of(connection, build, deleted)


def _handle(
    connection: DuckDBPyConnection, projection: Projection, build: Build, facts: Iterable[Fact]
) -> None:
    handler = projection.handler
    if isinstance(handler, str):
        columns = ", ".join(f"{name} {sql_type}" for name, sql_type in _BATCH_COLUMNS.items())
        query, parameters = rows_as_relation(list(map(_batch_row, facts)), list(_BATCH_COLUMNS.values()))
        connection.execute(f"CREATE TEMP TABLE batch ({columns})")
        connection.execute(f"INSERT INTO batch {query}", parameters)
        connection.execute(handler)
    else:
        tables = Tables(connection, build.layout)
        for fact in facts:
            handler(fact, tables)
        tables.flush()
    if projection.after_batch:
        connection.execute(projection.after_batch)


def _batch_row(fact: Fact) -> tuple[object, ...]:
    fields = dict(vars(fact.event))
    if isinstance(fact.event, JournalEntry):
        created_at = fields.pop("created_at") or fact.at
        entry = [fields.pop(name) for name in _ENTRY_FIELDS]
    else:
        created_at, entry = fact.at, [fields.get("user_id"), None, None, None, fields.get("metadata")]
    event = to_json(fields, bytes_mode="base64").decode()
    return (fact.thread_id, fact.seq, fact.kind, fact.run_id, created_at, *entry, event)


def _remove_rows_of(connection: DuckDBPyConnection, build: Build, entries: Sequence[tuple[str, int]]) -> None:
    query, parameters = rows_as_relation(entries, ["VARCHAR", "BIGINT"])
    for table, columns in build.layout.items():
        if "thread_id" in columns and "seq" in columns:
            connection.execute(
                f"""DELETE FROM {quoted(table)} AS kept USING ({query}) AS gone(thread_id, seq)
                    WHERE kept.thread_id::VARCHAR = gone.thread_id AND kept.seq = gone.seq""",
                parameters,
            )
