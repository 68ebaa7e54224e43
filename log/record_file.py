"""Records in a SQLite file: the embedded log, and the local mirror of a Kafka log."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from zlib import crc32

from pydantic_core import from_json

from threadlog.schemas.errors import (
    LogClosed,
    LogDamaged,
    LogMismatch,
    LogUnavailable,
    ThreadlogError,
    WriteOutcomeUnknown,
)

BATCH_RECORDS = 4096
BATCH_BYTES = 4 * 2**20
MAX_REWRITTEN_BYTES = 2**30
_ROWS_PER_STATEMENT = 256

# A row's id is its partition and seq in one integer, so one tree serves scans and look-ups.
_SEQ_BITS = 48
_SEQ_MASK = (1 << _SEQ_BITS) - 1

# `ends` is stored, never derived from surviving rows, so no removal can make a seq repeat.
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS catalog (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS ends (partition INTEGER PRIMARY KEY, seq INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS records (id INTEGER PRIMARY KEY, crc INTEGER NOT NULL, value BLOB NOT NULL);
CREATE TRIGGER IF NOT EXISTS seq_only_grows BEFORE INSERT ON records BEGIN
    SELECT RAISE(ABORT, 'seq is taken') FROM ends
        WHERE partition = NEW.id >> {_SEQ_BITS} AND seq >= NEW.id & {_SEQ_MASK};
    REPLACE INTO ends VALUES (NEW.id >> {_SEQ_BITS}, NEW.id & {_SEQ_MASK});
END;
COMMIT;
"""

# sqlite3 gives up the GIL for each row, which is slow to get back from a busy event loop.
_ENDS_IN_ONE_ROW = "SELECT json_group_object(CAST(partition AS TEXT), seq) FROM ends"
_DELETE_BY_IDS = "DELETE FROM records WHERE id IN (SELECT value FROM json_each(?))"
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class RecordFile:
    """Shared by the threads and processes of one machine. Reads never wait for a commit."""

    def __init__(self, path: Path, *, durable: bool, timeout_seconds: float) -> None:
        self.path = path
        self._timeout_seconds = timeout_seconds
        self._write_lock = threading.Lock()
        self._read_lock = threading.Lock()
        self._seen_version = -1
        self._seen_ends: Sequence[int] = ()
        self._guessed_ends: dict[int, int] = {}
        with suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
        try:
            self._writer, self._reader = self._connect(), self._connect()
            # A row that someone has edited into text still has to reach its checksum.
            self._reader.text_factory = lambda raw: raw.decode(errors="replace")
            self._prepare(durable)
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self.path, timeout=self._timeout_seconds, isolation_level=None, check_same_thread=False
        )

    def _prepare(self, durable: bool) -> None:
        self._writer.executescript(f"""
            PRAGMA synchronous = {"FULL" if durable else "NORMAL"};
            PRAGMA fullfsync = {int(durable)};
            PRAGMA secure_delete = ON;
            PRAGMA wal_autocheckpoint = 400;
            PRAGMA journal_size_limit = {4 * 2**20};
        """)
        if self._writer.execute("SELECT 1 FROM sqlite_master WHERE name = 'seq_only_grows'").fetchall():
            return
        give_up_at = time.monotonic() + self._timeout_seconds
        while True:
            try:
                self._writer.executescript(
                    f"PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; {_TABLES}"
                )
                return
            except sqlite3.OperationalError as error:
                # Switching to WAL does not wait for another process that is creating the same file.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                    raise
                time.sleep(0.01)

    def append(self, records: Sequence[tuple[int, bytes]]) -> list[int]:
        """Put each (partition, value) at its partition's end, in one commit, and return the seqs."""
        with self._write_lock:
            try:
                if len(records) <= _ROWS_PER_STATEMENT:
                    # One statement is one transaction, which holds the write lock for the shortest time.
                    try:
                        return self._append_after(self._guessed_ends, records)
                    except sqlite3.IntegrityError:
                        pass
                with self._transaction():
                    return self._append_after(dict(self._writer.execute("SELECT * FROM ends")), records)
            except sqlite3.Error as error:
                self._guessed_ends = {}
                raise self._explain(error, appending=True) from error

    def _append_after(self, known_ends: Mapping[int, int], records: Sequence[tuple[int, bytes]]) -> list[int]:
        ends = dict(known_ends)
        placed = []
        for partition, value in records:
            ends[partition] = seq = ends.get(partition, 0) + 1
            placed.append((partition, seq, value))
        self._insert(placed)
        self._guessed_ends = ends
        return [seq for _, seq, _ in placed]

    def place(self, records: Sequence[tuple[int, int, bytes]], ends: Mapping[int, int]) -> None:
        """Copy each (partition, seq, value) to its given seq, and move the ends at least to `ends`."""
        with self._write_lock, self._explained(), self._transaction():
            self._insert(records)
            self._writer.executemany(
                "INSERT INTO ends VALUES (?, ?) ON CONFLICT DO UPDATE SET seq = max(seq, excluded.seq)",
                ends.items(),
            )

    def _insert(self, records: Sequence[tuple[int, int, bytes]]) -> None:
        for start in range(0, len(records), _ROWS_PER_STATEMENT):
            cells: list[int | bytes] = []
            for partition, seq, value in records[start : start + _ROWS_PER_STATEMENT]:
                cells += (partition << _SEQ_BITS | seq, crc32(value, seq), value)
            self._writer.execute(_insert_statement(len(cells) // 3), cells)

    def remove(self, seqs: Mapping[int, Sequence[int]]) -> None:
        """Delete records by partition, and leave none of their bytes in the file or its WAL."""
        ids = [partition << _SEQ_BITS | seq for partition, doomed in seqs.items() for seq in doomed]
        for start in range(0, len(ids), BATCH_RECORDS):
            with self._write_lock, self._explained():
                self._writer.execute(_DELETE_BY_IDS, [str(ids[start : start + BATCH_RECORDS])])
        with self._write_lock, self._explained():
            # Deleting overwrites a row. Only rewriting the file also clears what moving rows left behind,
            # but other writers have to wait for that.
            is_small = self.path.stat().st_size <= MAX_REWRITTEN_BYTES
            self._writer.executescript("VACUUM" if is_small else "PRAGMA incremental_vacuum")
            give_up_at = time.monotonic() + self._timeout_seconds
            while self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
                if time.monotonic() > give_up_at:
                    raise LogUnavailable(f"another process keeps erased records in the WAL of {self.path}")
                time.sleep(0.01)

    def ends(self, partitions: int) -> Sequence[int]:
        """The last seq of each partition, or 0."""
        with self._read_lock:
            try:
                [(version,)] = self._reader.execute("PRAGMA data_version").fetchall()
                if version != self._seen_version:
                    [(text,)] = self._reader.execute(_ENDS_IN_ONE_ROW).fetchall()
                    ends = from_json(text)
                    self._seen_ends = [ends.get(str(partition), 0) for partition in range(partitions)]
                    self._seen_version = version
            except sqlite3.Error as error:
                raise self._explain(error) from error
            return self._seen_ends

    def read(self, partition: int, after: int, through: int) -> list[tuple[int, bytes]]:
        base = partition << _SEQ_BITS
        query = f"SELECT * FROM records WHERE id > ? AND id <= ? ORDER BY id LIMIT {BATCH_RECORDS}"
        batch, size = [], 0
        with self._read_lock, self._explained():
            with closing(self._reader.execute(query, (base + after, base + through))) as rows:
                for row in rows:
                    batch.append(self._checked(*row))
                    size += len(row[2])
                    if size >= BATCH_BYTES:
                        break
            return batch

    def get(self, partition: int, seqs: Sequence[int]) -> dict[int, bytes]:
        query = "SELECT records.* FROM json_each(?) AS wanted JOIN records ON records.id = wanted.value + ?"
        with self._read_lock, self._explained():
            rows = self._reader.execute(query, (str(list(seqs)), partition << _SEQ_BITS)).fetchall()
        return dict(self._checked(*row) for row in rows)

    def _checked(self, row_id: int, crc: int, value: bytes) -> tuple[int, bytes]:
        seq = row_id & _SEQ_MASK
        if type(value) is not bytes or crc32(value, seq) != crc:
            raise LogDamaged(
                f"the record at partition {row_id >> _SEQ_BITS}, offset {seq - 1} of {self.path} "
                "fails its checksum"
            )
        return seq, value

    def catalog(self) -> dict[str, str]:
        with self._read_lock, self._explained():
            return dict(self._reader.execute("SELECT * FROM catalog"))

    def describe(self, entries: Mapping[str, str]) -> None:
        with self._write_lock, self._explained(), self._transaction():
            self._writer.executemany("INSERT OR IGNORE INTO catalog VALUES (?, ?)", entries.items())

    def close(self) -> None:
        with self._write_lock, self._read_lock:
            self._reader.close()
            self._writer.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._writer.execute("BEGIN IMMEDIATE")
        with self._writer:
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def _explain(self, error: sqlite3.Error, *, appending: bool = False) -> ThreadlogError:
        if isinstance(error, sqlite3.IntegrityError):
            return LogMismatch(f"something else has written to {self.path}")
        if isinstance(error, sqlite3.ProgrammingError):
            return LogClosed("the log is closed")
        code = getattr(error, "sqlite_errorcode", 0)
        if code & 0xFF in _DAMAGE_CODES:
            return LogDamaged(f"{self.path} is damaged: {error}")
        if code & 0xFF == sqlite3.SQLITE_BUSY:
            return LogUnavailable(
                f"another process has held the write lock of {self.path} for {self._timeout_seconds:g} s"
            )
        if appending and code & 0xFF == sqlite3.SQLITE_IOERR and code != sqlite3.SQLITE_IOERR_WRITE:
            # The commit was written but not confirmed, so recovery may yet find it.
            return WriteOutcomeUnknown(f"{self.path}: {error}")
        return LogUnavailable(f"{self.path}: {error}")


@lru_cache(maxsize=_ROWS_PER_STATEMENT)
def _insert_statement(rows: int) -> str:
    return "INSERT INTO records VALUES " + ", ".join(["(?, ?, ?)"] * rows)
