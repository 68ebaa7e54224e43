"""Projections that are built on request from the counted events, with their own tables and positions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from threadlog.projections.projector import Projector
from threadlog.projections.tables import quoted
from threadlog.schemas.base import Fact

_BATCH_SEQS = 65_536
_BATCH_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Projection:
    """Tables in a schema called `name`, and what each batch of a partition's events adds to them."""

    name: str
    tables: str
    kinds: Sequence[str]
    apply: Callable[[DuckDBPyConnection, int, Sequence[Fact]], None]


def advance(projector: Projector, projection: Projection, through: Sequence[int]) -> None:
    """Apply the events up to positions that DuckDB already holds. Rows and position commit together."""
    database, schema = projector.database, quoted(projection.name)
    if not database.query("FROM duckdb_schemas() WHERE schema_name = ?", [projection.name]):
        with database.transaction() as connection:
            connection.execute(f"CREATE SCHEMA {schema}; USE {schema}; {projection.tables}")
            connection.execute(f"CREATE TABLE {schema}.positions (partition BIGINT, seq BIGINT)")
    positions = dict(database.query(f"FROM {schema}.positions"))
    for partition, end in enumerate(through):
        for after in range(positions.get(partition, 0), end, _BATCH_SEQS):
            reached = min(after + _BATCH_SEQS, end)
            places = database.query(
                """SELECT seq, commit_seq, size FROM replay.facts
                   WHERE partition = ? AND commit_seq > ? AND commit_seq <= ? AND list_contains(?, kind)
                   ORDER BY commit_seq, seq""",
                [partition, after, reached, list(projection.kinds)],
            )
            for seqs, position in _batches(places, reached):
                facts = projector.reader.load(partition, seqs)
                with database.transaction() as connection:
                    connection.execute(f"USE {schema}")
                    projection.apply(connection, partition, facts)
                    connection.execute("DELETE FROM positions WHERE partition = ?", [partition])
                    connection.execute("INSERT INTO positions VALUES (?, ?)", [partition, position])


def _batches(places: Sequence[tuple[int, ...]], reached: int) -> list[tuple[list[int], int]]:
    """Seqs of bounded total size, each with the position after it. A group is never split."""
    batches = []
    seqs: list[int] = []
    size = position = 0
    for seq, commit_seq, fact_size in places:
        if size > _BATCH_BYTES and commit_seq != position:
            batches.append((seqs, position))
            seqs, size = [], 0
        seqs.append(seq)
        size, position = size + fact_size, commit_seq
    return [*batches, (seqs, reached)]
