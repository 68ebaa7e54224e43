"""Frames in a SQLite file: those of the embedded log, or one process's copy of those on Kafka."""

import sqlite3
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from threadlog.log.connection import SharedConnection
from threadlog.log.frames.chunks import Chunk, Mark
from threadlog.log.frames.store import Page, Retention
from threadlog.schemas.errors import LogUnavailable

PAGE_CHUNKS = 1024
PAGE_BYTES = 256 * 2**10
TRIM_INTERVAL_SECONDS = 5.0

_SETTINGS = f"PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = {8 * 2**20}"
_TABLES = """
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS chunks (
    position INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT NOT NULL, publisher INTEGER, epoch INTEGER,
    first INTEGER, size INTEGER, marks INTEGER, at INTEGER, body BLOB
);
CREATE INDEX IF NOT EXISTS chunks_by_run ON chunks (run_id);
"""
_USED_BYTES = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_DROP_EXPIRED = """
DELETE FROM chunks WHERE position < coalesce(
    (SELECT position FROM chunks WHERE at >= ? ORDER BY position LIMIT 1), 1 << 62
)
"""
_DROP_OLDEST_EIGHTH = """
DELETE FROM chunks WHERE position <= (
    SELECT (7 * (SELECT min(position) FROM chunks) + (SELECT max(position) FROM chunks)) / 8
)
"""


class FrameFile:
    """With no path, the file has no name and goes with its process."""

    def __init__(self, path: Path | None, retention: Retention, timeout_seconds: float) -> None:
        self._name = str(path or "the local copy of the frames")
        self._retention = retention
        self._trim_at = 0.0

        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(path or "", timeout_seconds, check_same_thread=False)
            connection.executescript(_SETTINGS)
            return connection

        self._writer = SharedConnection(connect, is_shared_file=path is not None)
        self._reader = SharedConnection(connect) if path else self._writer
        with self._explained(), ExitStack() as on_failure:
            on_failure.callback(self.close)
            if path:
                with suppress(FileExistsError):
                    path.touch(mode=0o600, exist_ok=False)
            with self._writer as writer:
                self._prepare(writer, timeout_seconds)
                [(self._reported,)] = writer.execute("SELECT coalesce(max(position), 0) FROM chunks")
            on_failure.pop_all()

    def _prepare(self, writer: sqlite3.Connection, timeout_seconds: float) -> None:
        give_up_at = time.monotonic() + timeout_seconds
        while not writer.execute("SELECT 1 FROM sqlite_master WHERE name = 'chunks_by_run'").fetchall():
            try:
                writer.executescript(_TABLES)
            except sqlite3.OperationalError as error:
                # Switching to WAL does not wait for another process that is creating the same file.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                    raise
                time.sleep(0.01)

    def append(self, chunks: Sequence[Chunk]) -> None:
        with self._explained(), self._writer as writer, writer:
            for chunk in chunks:
                if chunk.marks & Mark.DROPS:
                    writer.execute("DELETE FROM chunks WHERE run_id = ?", (chunk.run_id,))
                else:
                    writer.execute("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", chunk)
        self._trim()

    def sync(self, run_ids: Collection[str]) -> None:
        self._trim()

    def _trim(self) -> None:
        if time.monotonic() < self._trim_at:
            return
        self._trim_at = time.monotonic() + min(TRIM_INTERVAL_SECONDS, self._retention.seconds / 4)
        with self._explained(), self._writer as writer:
            with writer:
                writer.execute(_DROP_EXPIRED, (int((time.time() - self._retention.seconds) * 1e6),))
                while writer.execute(_USED_BYTES).fetchall()[0][0] > self._retention.max_bytes:
                    if not writer.execute(_DROP_OLDEST_EIGHTH).rowcount:
                        break
            writer.executescript("PRAGMA incremental_vacuum")

    def read(self, run_id: str, after: int) -> Page:
        # The chunk at `after` is selected too, in the same snapshot, to prove that it is still kept.
        query = """
            SELECT position, run_id, publisher, epoch, first, size, marks, at,
                CASE WHEN position > :after THEN body END
            FROM chunks WHERE run_id = :run_id AND position >= :after ORDER BY position
        """
        chunks: list[Chunk] = []
        reached, size, is_adjoining = after, 0, after == 0
        with (
            self._explained(),
            self._reader as reader,
            closing(reader.execute(query, {"run_id": run_id, "after": after})) as rows,
        ):
            for reached, *fields in rows:
                if reached == after:
                    is_adjoining = True
                    continue
                chunks.append(Chunk(*fields))
                size += len(fields[-1])
                if size >= PAGE_BYTES or len(chunks) == PAGE_CHUNKS:
                    return Page(chunks, reached, False, is_adjoining)
        return Page(chunks, reached, True, is_adjoining)

    def holds(self, run_id: str) -> bool:
        with self._explained(), self._reader as reader:
            query = "SELECT 1 FROM chunks WHERE run_id = ? LIMIT 1"
            return bool(reader.execute(query, (run_id,)).fetchall())

    def run_ids(self) -> list[str]:
        with self._explained(), self._reader as reader:
            return [run_id for (run_id,) in reader.execute("SELECT DISTINCT run_id FROM chunks")]

    def runs_changed(self) -> list[str]:
        query = "SELECT run_id, max(position) FROM chunks NOT INDEXED WHERE position > ? GROUP BY run_id"
        with self._explained(), self._reader as reader:
            changed = dict(reader.execute(query, (self._reported,)))
            self._reported = max(changed.values(), default=self._reported)
        return list(changed)

    def erase(self, run_ids: Collection[str]) -> None:
        with self._explained(), self._writer as writer:
            with writer:
                writer.executemany("DELETE FROM chunks WHERE run_id = ?", zip(run_ids))
            # Rebuilt, because moving rows between pages can leave copies that no delete overwrites.
            writer.executescript("VACUUM")
            [(is_blocked, _, _)] = writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_blocked:
            raise LogUnavailable(f"another process keeps {self._name} busy, so erased frames remain in it")

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise LogUnavailable(f"cannot use {self._name}: {error}") from error
