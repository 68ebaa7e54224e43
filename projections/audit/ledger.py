"""The few fields of each counted event that the promises are about, in DuckDB, which can spill to disk."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from threadlog.projections.changes import Place
from threadlog.projections.database import Database
from threadlog.projections.projector import Projector
from threadlog.projections.tables import as_relation
from threadlog.schemas.base import Fact
from threadlog.schemas.journal import DeliveryRecorded, JournalDeleted
from threadlog.schemas.runs import RunPlanned

ROWS_PER_FETCH = 16_384
_BATCH_BYTES = 16 * 2**20


class _Table(NamedTuple):
    name: str
    columns: str

    def insert(self, connection: DuckDBPyConnection, rows: Sequence[tuple[Any, ...]]) -> None:
        if rows:
            types = [column.split()[1] for column in self.columns.split(",")]
            query, parameters = as_relation(list(zip(*rows, strict=True)), types)
            connection.execute(f"INSERT INTO {self.name} {query}", parameters)


_PLACE = "thread_id VARCHAR, partition BIGINT, seq BIGINT, run_id VARCHAR"
_EVENTS = _Table(
    "ledger.events",
    f"""{_PLACE}, kind VARCHAR, writer BIGINT, number BIGINT, basis BIGINT, role VARCHAR, epoch BIGINT,
    commit_seq BIGINT, status VARCHAR, waived BOOLEAN, satisfied BOOLEAN, key VARCHAR""",
)
_FILES = _Table("ledger.files", f"{_PLACE}, path VARCHAR, sha256 VARCHAR, satisfied BOOLEAN")
_FOLDERS = _Table("ledger.folders", f"{_PLACE}, folder VARCHAR")
_DELETIONS = _Table("ledger.deletions", f"{_PLACE}, deleted_seq BIGINT")
_FIELDS = ("status", "receipt_waived", "satisfied", "idempotency_key")


def fill_ledger(replay: Projector) -> None:
    """From a replay that DuckDB holds whole. Its index no longer lists what has been erased."""
    with closing(replay.database.cursor()) as connection:
        connection.execute("CREATE SCHEMA ledger")
        for name, columns in (_EVENTS, _FILES, _FOLDERS, _DELETIONS):
            connection.execute(f"CREATE TABLE {name} ({columns})")
        for partition, end in enumerate(replay.positions):
            position = 0
            while position < end:
                places, position = replay.counted_after(partition, position)
                for batch in _batches(places):
                    _add(connection, batch, replay.reader.scan(partition, [place.seq for place in batch]))


def _batches(places: Sequence[Place]) -> Iterator[list[Place]]:
    sizes = accumulate(place.size for place in places)
    return (list(batch) for _, batch in groupby(places, lambda _: next(sizes) // _BATCH_BYTES))


def _add(connection: DuckDBPyConnection, places: Sequence[Place], facts: Iterable[Fact]) -> None:
    events: list[tuple[Any, ...]] = []
    files: list[tuple[Any, ...]] = []
    folders: list[tuple[Any, ...]] = []
    deletions: list[tuple[Any, ...]] = []
    for indexed, (seq, stamp, event, _) in zip(places, facts, strict=True):
        fields = vars(event)
        place = (stamp.thread_id, indexed.partition, seq, fields.get("run_id"))
        stamped = (stamp.writer, stamp.number, stamp.basis, stamp.role, stamp.epoch)
        events.append((*place, event.kind, *stamped, indexed.commit_seq, *map(fields.get, _FIELDS)))
        if type(event) is DeliveryRecorded:
            files += [(*place, file.path, file.sha256, event.satisfied) for file in event.produced]
        elif type(event) is RunPlanned:
            folders.append((*place, event.output_dir))
        elif type(event) is JournalDeleted:
            deletions += [(*place, deleted) for deleted in event.seqs]
    for table, rows in ((_EVENTS, events), (_FILES, files), (_FOLDERS, folders), (_DELETIONS, deletions)):
        table.insert(connection, rows)


def rows_of(database: Database, query: str, parameters: Sequence[object] = ()) -> Iterator[tuple[Any, ...]]:
    """A result of any size, a batch at a time."""
    with closing(database.cursor()) as connection:
        connection.execute(query, parameters)
        while rows := connection.fetchmany(ROWS_PER_FETCH):
            yield from rows
