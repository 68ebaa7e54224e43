"""Read-only connections that see a database as it was at one moment."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from threadlog.importing.sources.records import SourceUnreadable

Row = dict[str, Any]

LOCK_WAIT_SECONDS = 30
_IDS_AT_ONCE = 1000


class Database(Protocol):
    """For any thread."""

    name: str
    """Safe to print and to store."""
    steps_at_once: int
    """How many checkpoints are worth fetching together."""

    def query(self, sql: str, *parameters: object) -> list[Row]:
        """Parameters are written as `?`. JSON comes as text."""

    def columns(self, table: str) -> set[str]:
        """Empty if there is no such table."""

    def close(self) -> None: ...


def thread_ids(database: Database, table: str) -> Iterator[str]:
    select, order = f"SELECT DISTINCT thread_id FROM {table}", f"ORDER BY thread_id LIMIT {_IDS_AT_ONCE}"
    rows = database.query(f"{select} {order}")
    while rows:
        yield from (row["thread_id"] for row in rows)
        rows = database.query(f"{select} WHERE thread_id > ? {order}", rows[-1]["thread_id"])


def placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


class SqliteDatabase:
    """A database that nobody has open is read as immutable, or SQLite would leave files beside it."""

    steps_at_once = 1

    def __init__(self, path: Path) -> None:
        self.name = path.name
        self._path = path = path.resolve()
        self._lock = threading.Lock()
        self._opened_as = self._file_state()
        self._is_idle = not any(Path(f"{path}-{suffix}").exists() for suffix in ("wal", "journal"))
        try:
            self._connection = sqlite3.connect(
                f"{path.as_uri()}?mode=ro&immutable={self._is_idle:d}",
                uri=True,
                timeout=LOCK_WAIT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
        except sqlite3.Error as error:
            raise SourceUnreadable(f"cannot open {path}: {error}") from None
        self._connection.row_factory = sqlite3.Row
        self._connection.execute("BEGIN")

    def query(self, sql: str, *parameters: object) -> list[Row]:
        try:
            with self._lock:
                return list(map(dict, self._connection.execute(sql, parameters)))
        except sqlite3.Error as error:
            raise SourceUnreadable(f"cannot read {self._path} as a SQLite database: {error}") from None
        finally:
            if self._is_idle and self._file_state() != self._opened_as:
                raise SourceUnreadable(f"a program began to write to {self._path}; run the import again")

    def columns(self, table: str) -> set[str]:
        return {row["name"] for row in self.query("SELECT name FROM pragma_table_info(?)", table)}

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _file_state(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns
