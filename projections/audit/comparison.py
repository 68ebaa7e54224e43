"""Comparing a stored projection with a fresh replay, row by row, by digests."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from threadlog.log.partitioning import partition_of
from threadlog.log.slots import Slot, make_private_folder
from threadlog.projections.audit.ledger import ROWS_PER_FETCH, rows_of
from threadlog.projections.audit.report import Finding, Report
from threadlog.projections.bodies import BODIES
from threadlog.projections.database import PROJECTION_FILE, Database
from threadlog.projections.derived import advance
from threadlog.projections.projector import Projector
from threadlog.projections.tables import TABLES, as_relation

_SEQ_COLUMNS = ("seq", "changed_seq", "intent_seq")
_SEQ_OF = {table.name: next((c for c in _SEQ_COLUMNS if c in table.columns), "NULL") for table in TABLES}
_BODIES_TABLE = f"{BODIES.name}.entries"
_DIGESTS = (
    "CREATE OR REPLACE TABLE stored_digests (source VARCHAR, thread_id VARCHAR, seq BIGINT, digest VARCHAR)"
)


class Snapshot(NamedTuple):
    """How far a projection had come when its digests were taken."""

    positions: list[int]
    bodies_positions: list[int] | None


def has_bodies(database: Database) -> bool:
    return bool(database.query("FROM duckdb_schemas() WHERE schema_name = ?", [BODIES.name]))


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
    with_bodies = has_bodies(stored)
    with stored.transaction() as source, closing(replayed.cursor()) as target:
        positions = _positions(source, "replay", partitions)
        snapshot = Snapshot(positions, _positions(source, BODIES.name, partitions) if with_bodies else None)
        target.execute(_DIGESTS)
        source.execute(_digests_query(with_bodies))
        while rows := source.fetchmany(ROWS_PER_FETCH):
            types = ["VARCHAR", "VARCHAR", "BIGINT", "VARCHAR"]
            query, parameters = as_relation(list(zip(*rows, strict=True)), types)
            target.execute(f"INSERT INTO stored_digests {query}", parameters)
    return snapshot


def compare_digests(name: str, snapshot: Snapshot, replay: Projector, report: Report) -> None:
    """The replay must stand at the snapshot's positions."""
    if snapshot.bodies_positions is not None:
        advance(replay, BODIES, snapshot.bodies_positions)
    query = f"""
        SELECT source, thread_id, seq, bool_or(excess > 0), bool_or(excess < 0) FROM (
            SELECT source, thread_id, seq, digest, sum(side) AS excess FROM (
                SELECT *, 1 AS side FROM stored_digests
                UNION ALL SELECT *, -1 FROM ({_digests_query(snapshot.bodies_positions is not None)})
            ) GROUP BY ALL HAVING excess != 0
        ) GROUP BY ALL ORDER BY thread_id, seq, source"""
    report.checked["projections"] += 1
    for table, thread_id, seq, is_stored, is_replayed in rows_of(replay.database, query):
        partition = None if thread_id is None else partition_of(thread_id, len(snapshot.positions))
        if partition is not None and _awaits_erasure(table, thread_id, partition, snapshot, report):
            continue
        fault = "lacks a row of" if not is_stored else "differs from" if is_replayed else "has a row not in"
        message = f"table {table} of {name} {fault} the replay; `threadlog rebuild` mends it"
        report.findings.add(Finding("projection", message, thread_id, partition, seq))


def _awaits_erasure(table: str, thread_id: str, partition: int, snapshot: Snapshot, report: Report) -> bool:
    reached: Sequence[int] = (table == _BODIES_TABLE and snapshot.bodies_positions) or snapshot.positions
    return report.is_erased(thread_id, reached[partition])


def _digests_query(with_bodies: bool) -> str:
    seq_of = _SEQ_OF | ({_BODIES_TABLE: "seq"} if with_bodies else {})
    return " UNION ALL ".join(
        f"SELECT '{table}', thread_id, {seq}::BIGINT, md5(to_json(t)) FROM {table} AS t"
        for table, seq in seq_of.items()
    )


def _positions(connection: DuckDBPyConnection, schema: str, partitions: int) -> list[int]:
    reached = dict(connection.execute(f"SELECT partition, seq FROM {schema}.positions").fetchall())
    return [reached.get(partition, 0) for partition in range(partitions)]
