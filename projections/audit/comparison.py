"""Comparing a stored projection with a fresh replay, row by row, by digests."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from threadlog.log.partitioning import partition_of
from threadlog.log.slots import Slot, make_private_folder
from threadlog.projections.analytics import builds
from threadlog.projections.analytics.builds import Build
from threadlog.projections.analytics.usage import USAGE
from threadlog.projections.audit.ledger import ROWS_PER_FETCH, rows_of
from threadlog.projections.audit.report import Finding, Report
from threadlog.projections.bodies import BODIES
from threadlog.projections.database import PROJECTION_FILE, Database
from threadlog.projections.queries import Queries
from threadlog.projections.tables import TABLES, as_relation, quoted

_SEQ_COLUMNS = ("seq", "changed_seq", "intent_seq")
_BUILT_IN = {projection.schema: projection for projection in (BODIES, USAGE)}
_DIGEST_TYPES = {"source": "VARCHAR", "thread_id": "VARCHAR", "seq": "BIGINT", "digest": "VARCHAR"}
# DuckDB 1.5 quotes the names of types in a view until it has been saved.
_VIEW_DIGESTS = """
SELECT concat('view ', schema_name, '.', view_name), NULL, NULL, md5(replace(sql, '"', ''))
FROM duckdb_views()
WHERE NOT internal AND list_contains($1::VARCHAR[], schema_name)
    AND NOT (schema_name = 'main' AND list_contains($2::VARCHAR[], view_name))"""


class Snapshot(NamedTuple):
    """How far a projection had come when its digests were taken."""

    positions: list[int]
    builds: list[Build]
    """The built-in tables filled on request. Custom ones cannot be replayed without their code."""


def catch_up_builds(queries: Queries, wanted: Sequence[Build]) -> None:
    for build in wanted:
        queries.rows(f"FROM {_BUILT_IN[build.schema].views[0]} LIMIT 0")


def builds_in(database: Database) -> list[Build]:
    with closing(database.cursor()) as connection:
        return _builds(connection)


def copy_idle_projections(own: Slot, scratch: Path) -> list[Path]:
    """Copies, so that checking them changes no evidence and keeps no starting process from its slot."""
    copies = []
    for slot in own.idle_neighbours():
        if (slot.path / PROJECTION_FILE).exists():
            make_private_folder(copy := scratch / slot.path.name)
            for file in slot.path.glob(f"{PROJECTION_FILE}*"):
                if file.is_file():
                    shutil.copy(file, copy)
            copies.append(copy)
    return copies


def take_digests(stored: Database, replayed: Database, partitions: int) -> Snapshot:
    """Put a digest of each stored row beside the replay. One transaction sees it whole while it goes on."""
    with stored.transaction() as source, closing(replayed.cursor()) as target:
        reached = dict(source.execute("SELECT partition, seq FROM replay.positions").fetchall())
        snapshot = Snapshot([reached.get(partition, 0) for partition in range(partitions)], _builds(source))
        columns = ", ".join(map(" ".join, _DIGEST_TYPES.items()))
        target.execute(f"CREATE OR REPLACE TABLE stored_digests ({columns})")
        source.execute(*_digests_query(snapshot.builds))
        while rows := source.fetchmany(ROWS_PER_FETCH):
            query, parameters = as_relation(list(zip(*rows, strict=True)), list(_DIGEST_TYPES.values()))
            target.execute(f"INSERT INTO stored_digests {query}", parameters)
    return snapshot


def compare_digests(name: str, snapshot: Snapshot, replayed: Database, report: Report) -> None:
    """The replay must stand at the snapshot's positions, with the same builds."""
    digests, parameters = _digests_query(snapshot.builds)
    query = f"""
        SELECT source, thread_id, seq, bool_or(excess > 0), bool_or(excess < 0) FROM (
            SELECT source, thread_id, seq, digest, sum(side) AS excess FROM (
                SELECT *, 1 AS side FROM stored_digests UNION ALL SELECT *, -1 FROM ({digests})
            ) GROUP BY ALL HAVING excess != 0
        ) GROUP BY ALL ORDER BY thread_id, seq, source"""
    report.checked["projections"] += 1
    in_motion = _in_motion(snapshot, replayed)
    for source, thread_id, seq, is_stored, is_replayed in rows_of(replayed, query, parameters):
        if (source, thread_id) not in in_motion:
            partition = None if thread_id is None else partition_of(thread_id, len(snapshot.positions))
            fault = "lacks a row of" if not is_stored else "differs from" if is_replayed else "has more than"
            message = f"{source} of {name} {fault} the replay; `threadlog rebuild` mends it"
            report.findings.add(Finding("projection", message, thread_id, partition, seq))


def _in_motion(snapshot: Snapshot, replayed: Database) -> set[tuple[str, str]]:
    """A build is caught up a moment before its snapshot, so it may lack what threads wrote in that moment."""
    query = "SELECT DISTINCT thread_id FROM replay.facts WHERE commit_seq > (?::BIGINT[])[partition + 1]"
    return {
        (f"table {build.name}.{table}", thread_id)
        for build in snapshot.builds
        for (thread_id,) in replayed.query(query, [build.positions])
        for table in build.layout
    }


def _builds(connection: DuckDBPyConnection) -> list[Build]:
    stored = builds.stored(connection).values()
    return [build for build in stored if build.schema in _BUILT_IN and build.is_current]


def _digests_query(built: Sequence[Build]) -> tuple[str, list[list[str]]]:
    tables = [(table.name, table.name, table.columns) for table in TABLES]
    for build in built:
        tables += [
            (f"{_BUILT_IN[build.schema].name}.{name}", f"{quoted(build.schema)}.{quoted(name)}", columns)
            for name, columns in build.layout.items()
            if name.isidentifier()
        ]
    selects = [_VIEW_DIGESTS]
    for label, table, columns in tables:
        seq = next((name for name in _SEQ_COLUMNS if name in columns), "NULL")
        selects.append(f"SELECT 'table {label}', thread_id, {seq}::BIGINT, md5(to_json(t)) FROM {table} AS t")
    schemas = ["main", "replay", *(build.schema for build in built)]
    unbuilt = [view for schema, known in _BUILT_IN.items() if schema not in schemas for view in known.views]
    return " UNION ALL ".join(selects), [schemas, unbuilt]
