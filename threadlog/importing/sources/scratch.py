"""Lists that grow with the source, kept in a temporary file rather than in memory."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator
from typing import Any

_DEFINITION = """
CREATE TABLE threads (thread_id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE lines (
    thread_id TEXT, folder INTEGER, seq INTEGER, file INTEGER, start INTEGER,
    PRIMARY KEY (thread_id, folder, seq, file, start)
) WITHOUT ROWID;
CREATE TABLE files (number INTEGER PRIMARY KEY, path BLOB UNIQUE);
"""


class Scratch:
    """Holds ids and places, never contents. SQLite removes the file, even after a crash."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("", check_same_thread=False)
        self._connection.executescript(_DEFINITION)
        self._lock = threading.Lock()

    def run(self, sql: str, *parameters: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(sql, parameters).fetchall()

    def add_threads(self, thread_ids: Iterable[str]) -> None:
        with self._lock:
            self._connection.executemany("INSERT OR IGNORE INTO threads VALUES (?)", zip(thread_ids))

    def thread_count(self) -> int:
        return int(self.run("SELECT count(*) FROM threads")[0][0])

    def thread_pages(self, size: int) -> Iterator[list[str]]:
        rows = self.run("SELECT * FROM threads ORDER BY 1 LIMIT ?", size)
        while rows:
            yield [thread_id for (thread_id,) in rows]
            rows = self.run("SELECT * FROM threads WHERE thread_id > ? ORDER BY 1 LIMIT ?", rows[-1][0], size)

    def close(self) -> None:
        self._connection.close()
