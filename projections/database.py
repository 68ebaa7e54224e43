"""The DuckDB file of one slot: opening it, or starting afresh when it cannot be trusted."""

import hashlib
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from importlib.resources import files
from typing import Any
from zlib import crc32

import duckdb

from threadlog.log.interface import Log
from threadlog.projections import memory
from threadlog.projections.tables import TABLES
from threadlog.schemas.errors import InvalidInput
from threadlog.schemas.values import clean_text

PROJECTION_FILE = "projection.duckdb"
_BORROWER_WAIT_SECONDS = 60

_SETTINGS: dict[str, Any] = {
    "default_block_size": 16384,
    "storage_compatibility_version": "latest",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
}

# Raise this when replay would fill the same tables differently, so that existing files rebuild.
_FOLD_VERSION = 1

_DEFINITION = ";\n".join(
    [
        "CREATE SCHEMA replay",
        "CREATE TABLE replay.origin (signature VARCHAR)",
        "CREATE TABLE replay.purged (partition BIGINT, seq BIGINT)",
        "CREATE TABLE replay.positions (partition BIGINT, seq BIGINT, crc BIGINT)",
        *(table.definition for table in TABLES),
        (files(__package__) / "views.sql").read_text(),
    ]
)


def record_crc(log: Log, partition: int, seq: int) -> int | None:
    record = log.get(partition, [seq]).get(seq)
    return None if record is None else crc32(record)


def _require_encodable(parameters: Sequence[object]) -> None:
    """DuckDB's own refusal would be taken for a fault of the file, which is then rebuilt."""
    for parameter in parameters:
        if isinstance(parameter, list):
            _require_encodable(parameter)
        elif isinstance(parameter, str) and clean_text(parameter) != parameter:
            raise InvalidInput(f"{parameter!r} holds half a surrogate pair")


class Database:
    def __init__(self, log: Log) -> None:
        self._log = log
        self.path = log.slot.path / PROJECTION_FILE
        # Each DuckDB stores a view's text in its own way, which `verify` would take for a changed view.
        origin = f"{log.identity.log_id} {_FOLD_VERSION} {duckdb.__version__} {_DEFINITION}"
        self._signature = hashlib.sha256(origin.encode()).hexdigest()
        self._lock = threading.Lock()
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._megabytes = 0
        self._lent: dict[duckdb.DuckDBPyConnection, threading.Event] = {}

    def open(self) -> list[int]:
        """Return the seq up to which each partition is projected."""
        if self.path.exists():
            with suppress(duckdb.Error):
                self._connect()
                if (positions := self._trusted_positions()) is not None:
                    return positions
        self.discard()
        self._connect()
        with self.transaction() as connection:
            connection.execute(_DEFINITION)
            connection.execute("INSERT INTO replay.origin VALUES (?)", [self._signature])
        return [0] * self._log.identity.partitions

    def _connect(self) -> None:
        self._connection = connection = duckdb.connect(self.path, config=_SETTINGS)
        self._megabytes = 0
        self.path.chmod(0o600)
        connection.execute(
            "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL python_enable_replacements = false;"
            "SET GLOBAL enable_external_access = false"
        )

    def _trusted_positions(self) -> list[int] | None:
        """None if the file is of another log or layout, or of a history that the log no longer has."""
        if self.query("SELECT * FROM replay.origin") != [(self._signature,)]:
            return None
        positions = [0] * self._log.identity.partitions
        ends = self._log.ends()
        for partition, seq, crc in self.query("SELECT * FROM replay.positions"):
            if seq > ends[partition] or record_crc(self._log, partition, seq) != crc:
                return None
            positions[partition] = seq
        return positions

    def cursor(self) -> duckdb.DuckDBPyConnection:
        """A connection for the calling thread, which closes it."""
        with self._lock:
            if self._connection is None:
                raise duckdb.ConnectionException("the projection is closed")
            self._limit_memory(self._connection)
            return self._connection.cursor()

    def _limit_memory(self, connection: duckdb.DuckDBPyConnection) -> None:
        if self._megabytes != (megabytes := memory.megabytes):
            connection.execute(f"SET GLOBAL memory_limit = '{megabytes}MB'")
            self._megabytes = megabytes

    @contextmanager
    def lend(self) -> Iterator[tuple[duckdb.DuckDBPyConnection, threading.Event]]:
        """A connection for work outside the projector's lock, and an event that asks for it back."""
        connection, recalled = self.cursor(), threading.Event()
        with self._lock:
            self._lent[connection] = recalled
        try:
            yield connection, recalled
        finally:
            with self._lock:
                del self._lent[connection]
                connection.close()

    def _recall(self) -> None:
        """While any connection lives, DuckDB keeps the old file open and would give it to the next one."""
        give_up_at = time.monotonic() + _BORROWER_WAIT_SECONDS
        while time.monotonic() < give_up_at:
            with self._lock:
                if not self._lent:
                    return
                for connection, recalled in self._lent.items():
                    recalled.set()
                    connection.interrupt()
            time.sleep(0.01)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        _require_encodable(parameters)
        with closing(self.cursor()) as connection:
            return connection.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Commits at the end; closing the connection rolls back whatever has not."""
        with closing(self.cursor()) as connection:
            connection.begin()
            yield connection
            connection.commit()

    def rewrite(self) -> None:
        """Close the file and replace it by a copy, since DuckDB never overwrites the rows that it deletes."""
        self.close()
        fresh = self.path.with_name(f"fresh-{PROJECTION_FILE}")
        for leftover in fresh.parent.glob(f"{fresh.name}*"):
            leftover.unlink()
        with closing(duckdb.connect(self.path, config=_SETTINGS)) as connection:
            connection.execute(f"SET GLOBAL memory_limit = '{memory.megabytes}MB'")
            name = str(fresh).replace("'", "''")
            connection.execute(f"ATTACH '{name}' AS fresh; COPY FROM DATABASE {self.path.stem} TO fresh")
        self.discard()
        fresh.rename(self.path)

    def discard(self) -> None:
        self.close()
        self.path.with_name(f"{PROJECTION_FILE}.wal").unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
        if connection is not None:
            self._recall()
            with suppress(duckdb.Error):
                connection.close()
