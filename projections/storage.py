"""Thread state into DuckDB and back."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection
from pydantic import TypeAdapter
from pydantic_core import from_json

from threadlog.projections import tables
from threadlog.projections.changes import Changes, Place
from threadlog.projections.database import Database
from threadlog.projections.state import Effect, Entry, Head, Receipt, Run, Saved, Thread
from threadlog.projections.tables import Table, as_relation, id_hash, quoted

_HEAD = TypeAdapter(Head)
Row = tuple[Any, ...]


class Replacement(NamedTuple):
    table: Table
    key_column: str
    stale_keys: Collection[tuple[str, str]]
    rows: list[Row]


class Batch(NamedTuple):
    """A snapshot of some changes, which another thread can write while replay goes on."""

    changes: Changes
    replacements: list[Replacement]
    positions: list[tuple[int, int, int | None]]


def batch_of(changes: Changes, positions: list[tuple[int, int, int | None]]) -> Batch:
    threads = changes.threads
    heads = [(t.thread_id, t.partition, _HEAD.dump_json(t.head).decode()) for t in threads.values()]

    def replacement(table: Table, key_column: str, part: str) -> Replacement:
        keys, rows = getattr(changes, part), []
        for thread_id, key in keys:
            thread = threads[thread_id]
            if row := getattr(thread, part).get(key):
                rows.append((thread_id, thread.partition, *row))
        return Replacement(table, key_column, keys, rows)

    replacements = [
        Replacement(tables.THREADS, "thread_id", [(thread_id, thread_id) for thread_id in threads], heads),
        replacement(tables.RUNS, "run_id", "runs"),
        replacement(tables.RECEIPTS, "run_id", "receipts"),
        replacement(tables.EFFECTS, "key", "effects"),
    ]
    return Batch(changes, replacements, positions)


def write(database: Database, batch: Batch) -> None:
    """The rows and the positions that they reflect commit together."""
    changes = batch.changes
    with database.transaction() as connection:
        for replacement in batch.replacements:
            _replace(connection, replacement)
        tables.JOURNAL.insert(connection, changes.journal)
        tables.CHECKPOINTS.insert(connection, changes.checkpoints)
        tables.OTHER_FACTS.insert(connection, changes.other_facts)
        tables.TRANSITIONS.insert(connection, changes.transitions)
        tables.HIDDEN.insert(connection, changes.hidden)
        tables.SET_ASIDE.insert(connection, changes.set_aside)
        for thread_id, seq in changes.erasures.items():
            for table in tables.HISTORY_TABLES:
                keep = "AND kind != 'thread.erased'" if table is tables.OTHER_FACTS else ""
                erase = f"DELETE FROM {table.name} WHERE thread_id = ? AND seq < ? {keep}"
                connection.execute(erase, [thread_id, seq])
        query, parameters = as_relation(list(zip(*batch.positions, strict=True)), ["BIGINT"] * 3)
        connection.execute("DELETE FROM replay.positions")
        connection.execute(f"INSERT INTO replay.positions {query}", parameters)


def _replace(connection: DuckDBPyConnection, replacement: Replacement) -> None:
    table, key_column, stale_keys, rows = replacement
    if stale_keys:
        thread_ids, keys = zip(*stale_keys, strict=True)
        hashes = [id_hash(thread_id) for thread_id in thread_ids]
        query, parameters = as_relation([hashes, thread_ids, keys], ["UINTEGER", "VARCHAR", "VARCHAR"])
        connection.execute(
            f"""DELETE FROM {table.name} AS t USING ({query}) AS stale(h, thread_id, k)
                WHERE t.thread_hash = h AND t.thread_id = stale.thread_id AND t.{key_column} = k""",
            parameters,
        )
        table.insert(connection, rows)


def _columns(row_type: Any) -> str:
    return ", ".join(map(quoted, row_type._fields))


_THREAD_PARTS = " UNION ALL ".join(
    f"SELECT {number}, thread_id, json_array({columns}) FROM {table.name} WHERE thread_hash IN ({{0}})"
    for number, (table, columns) in enumerate(
        [
            (tables.THREADS, "partition, head"),
            (tables.RUNS, _columns(Run)),
            (tables.RECEIPTS, _columns(Receipt)),
            (tables.EFFECTS, _columns(Effect)),
        ]
    )
)


def load_threads(database: Database, thread_ids: Collection[str]) -> Mapping[str, Thread]:
    """Those of the threads that DuckDB has, with their indexes still to be completed."""
    hashes = ", ".join(str(id_hash(thread_id)) for thread_id in thread_ids)
    threads: dict[str, Thread] = {}
    rows = [row for row in database.query(_THREAD_PARTS.format(hashes)) if row[1] in thread_ids]
    for part, thread_id, text in sorted(rows, key=lambda row: row[0]):
        fields = from_json(text)
        if part == 0:
            head = _HEAD.validate_json(fields[1])
            stored = head.gate.counted_seq
            threads[thread_id] = Thread(
                thread_id, fields[0], head, journal_from=stored, checkpoints_from=stored
            )
        elif part == 1:
            threads[thread_id].set_run(Run(*fields))
        elif part == 2:
            threads[thread_id].receipts[fields[0]] = Receipt(*fields)
        else:
            threads[thread_id].effects[fields[0]] = Effect(*fields)
    return threads


def load_journal(database: Database, thread: Thread) -> list[Entry]:
    return list(map(Entry._make, _index_rows(database, tables.JOURNAL, Entry, thread, thread.journal_from)))


def load_checkpoints(database: Database, thread: Thread) -> list[Saved]:
    rows = _index_rows(database, tables.CHECKPOINTS, Saved, thread, thread.checkpoints_from)
    return list(map(Saved._make, rows))


def _index_rows(
    database: Database, table: Table, row_type: Any, thread: Thread, through: int
) -> Sequence[Row]:
    query = f"""SELECT {_columns(row_type)} FROM {table.name}
        WHERE thread_hash = {id_hash(thread.thread_id)} AND thread_id = ? AND seq <= {through}"""
    return sorted(database.query(query, [thread.thread_id]))


def load_hidden(database: Database, thread: Thread) -> dict[int, str]:
    """Why each hidden seq is hidden. The latest deletion decides."""
    query = f"""SELECT seq, reason FROM {tables.HIDDEN.name}
        WHERE thread_hash = {id_hash(thread.thread_id)} AND thread_id = ? ORDER BY hidden_seq"""
    return dict(database.query(query, [thread.thread_id]))


def load_places(database: Database, partition: int, after: int, through: int) -> list[Place]:
    query = f"SELECT {_columns(Place)} FROM replay.facts WHERE partition = ? AND commit_seq BETWEEN ? AND ?"
    return (
        list(map(Place._make, database.query(query, [partition, after + 1, through])))
        if after < through
        else []
    )


def threads_of_run(database: Database, run_id: str) -> list[str]:
    query = f"SELECT thread_id, run_id FROM {tables.RUNS.name} WHERE run_hash = {id_hash(run_id)}"
    return sorted(thread_id for thread_id, found in database.query(query) if found == run_id)


def select_runs(database: Database, condition: str, parameters: Sequence[object]) -> list[tuple[str, Run]]:
    query = f"SELECT thread_id, {_columns(Run)} FROM {tables.RUNS.name} WHERE {condition}"
    return [(row[0], Run._make(row[1:])) for row in database.query(query, parameters)]
