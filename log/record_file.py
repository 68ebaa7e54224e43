"""Records in a SQLite file: the embedded log, and the local mirror of a Kafka log."""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from zlib import crc32

from pydantic_core import from_json

from threadlog.log.connection import SharedConnection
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
        self._durable = durable
        self._seen_version = -1
        self._seen_ends: Sequence[int] = ()
        self._guessed_ends: dict[int, int] = {}
        self._writer = SharedConnection(self._connect_writer)
        self._reader = SharedConnection(self._connect_reader)
        try:
            with suppress(FileExistsError):
                path.touch(mode=0o600, exist_ok=False)
        except OSError as error:
            raise LogUnavailable(f"cannot keep a log in {path.parent}: {error.strerror}") from error
        try:
            with self._explained(), self._writer as writer:
                self._prepare(writer)
        except BaseException:
            self.close()
            raise

    def _connect(self) -> sqlite3.Connection:
        # Never made anew: a file that has gone while it was closed for a fork must not come back empty.
        return sqlite3.connect(
            f"{self.path.absolute().as_uri()}?mode=rw",
            uri=True,
            timeout=self._timeout_seconds,
            isolation_level=None,
            check_same_thread=False,
        )

    def _connect_reader(self) -> sqlite3.Connection:
        reader = self._connect()
        # A row that someone has edited into text still has to reach its checksum.
        reader.text_factory = lambda raw: raw.decode(errors="replace")
        self._seen_version = -1  # Each connection counts versions for itself.
        return reader

    def _connect_writer(self) -> sqlite3.Connection:
        writer = self._connect()
        writer.executescript(f"""
            PRAGMA synchronous = {"FULL" if self._durable else "NORMAL"};
            PRAGMA fullfsync = {int(self._durable)};
            PRAGMA secure_delete = ON;
            PRAGMA wal_autocheckpoint = 400;
            PRAGMA journal_size_limit = {4 * 2**20};
        """)
        return writer

    def _prepare(self, writer: sqlite3.Connection) -> None:
        if writer.execute("SELECT 1 FROM sqlite_master WHERE name = 'seq_only_grows'").fetchall():
            return
        give_up_at = time.monotonic() + self._timeout_seconds
        while True:
            try:
                writer.executescript(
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
        with self._explained(), self._writer as writer:
            try:
                if len(records) <= _ROWS_PER_STATEMENT:
                    # One statement is one transaction, which holds the write lock for the shortest time.
                    try:
                        return self._append_after(writer, self._guessed_ends, records)
                    except sqlite3.IntegrityError:
                        pass
                with _transaction(writer):
                    return self._append_after(writer, dict(writer.execute("SELECT * FROM ends")), records)
            except sqlite3.Error as error:
                self._guessed_ends = {}
                raise self._explain(error, appending=True) from error

    def _append_after(
        self, writer: sqlite3.Connection, known_ends: Mapping[int, int], records: Sequence[tuple[int, bytes]]
    ) -> list[int]:
        ends = dict(known_ends)
        placed = []
        for partition, value in records:
            ends[partition] = seq = ends.get(partition, 0) + 1
            placed.append((partition, seq, value))
        self._insert(writer, placed)
        self._guessed_ends = ends
        return [seq for _, seq, _ in placed]

    def place(self, records: Sequence[tuple[int, int, bytes]], ends: Mapping[int, int]) -> None:
        """Copy each (partition, seq, value) to its given seq, and move the ends at least to `ends`."""
        with self._explained(), self._writer as writer:
            if not ends and len(records) <= _ROWS_PER_STATEMENT:
                return self._insert(writer, records)
            with _transaction(writer):
                self._insert(writer, records)
                writer.executemany(
                    "INSERT INTO ends VALUES (?, ?) ON CONFLICT DO UPDATE SET seq = max(seq, excluded.seq)",
                    ends.items(),
                )
        return None

    def _insert(self, writer: sqlite3.Connection, records: Sequence[tuple[int, int, bytes]]) -> None:
        for start in range(0, len(records), _ROWS_PER_STATEMENT):
            cells: list[int | bytes] = []
            for partition, seq, value in records[start : start + _ROWS_PER_STATEMENT]:
                cells += (partition << _SEQ_BITS | seq, crc32(value, seq), value)
            writer.execute(_insert_statement(len(cells) // 3), cells)

    def remove(self, seqs: Mapping[int, Sequence[int]]) -> None:
        """Delete records by partition, and leave none of their bytes in the file or its WAL."""
        ids = [partition << _SEQ_BITS | seq for partition, doomed in seqs.items() for seq in doomed]
        for start in range(0, len(ids), BATCH_RECORDS):
            with self._explained(), self._writer as writer:
                writer.execute(_DELETE_BY_IDS, [str(ids[start : start + BATCH_RECORDS])])
        with self._explained(), self._writer as writer:
            # Deleting overwrites a row. Only rewriting the file also clears what moving rows left behind,
            # but other writers have to wait for that.
            is_small = self.path.stat().st_size <= MAX_REWRITTEN_BYTES
            writer.executescript("VACUUM" if is_small else "PRAGMA incremental_vacuum")
            give_up_at = time.monotonic() + self._timeout_seconds
            while writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
                if time.monotonic() > give_up_at:
                    raise LogUnavailable(f"another process keeps erased records in the WAL of {self.path}")
                time.sleep(0.01)

    def ends(self, partitions: int) -> Sequence[int]:
        """The last seq of each partition, or 0."""
        try:
            with self._reader as reader:
                [(version,)] = reader.execute("PRAGMA data_version").fetchall()
                if version != self._seen_version:
                    [(text,)] = reader.execute(_ENDS_IN_ONE_ROW).fetchall()
                    ends = from_json(text)
                    self._seen_ends = [ends.get(str(partition), 0) for partition in range(partitions)]
                    self._seen_version = version
                return self._seen_ends
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def read(self, partition: int, after: int, through: int) -> list[tuple[int, bytes]]:
        base = partition << _SEQ_BITS
        query = f"SELECT * FROM records WHERE id > ? AND id <= ? ORDER BY id LIMIT {BATCH_RECORDS}"
        batch, size = [], 0
        with self._explained(), self._reader as reader:
            with closing(reader.execute(query, (base + after, base + through))) as rows:
                for row in rows:
                    batch.append(self._checked(*row))
                    size += len(row[2])
                    if size >= BATCH_BYTES:
                        break
            return batch

    def get(self, partition: int, seqs: Sequence[int]) -> dict[int, bytes]:
        query = "SELECT records.* FROM json_each(?) AS wanted JOIN records ON records.id = wanted.value + ?"
        with self._explained(), self._reader as reader:
            rows = reader.execute(query, (str(list(seqs)), partition << _SEQ_BITS)).fetchall()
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
        with self._explained(), self._reader as reader:
            return dict(reader.execute("SELECT * FROM catalog"))

    def describe(self, entries: Mapping[str, str]) -> None:
        with self._explained(), self._writer as writer, _transaction(writer):
            writer.executemany("INSERT OR IGNORE INTO catalog VALUES (?, ?)", entries.items())

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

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
        if code in (sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE):
            return LogUnavailable(f"{self.path}: {error}; the disk may be full, or a quota used up")
        return LogUnavailable(f"{self.path}: {error}")


@contextmanager
def _transaction(writer: sqlite3.Connection) -> Iterator[None]:
    writer.execute("BEGIN IMMEDIATE")
    with writer:
        yield


@lru_cache(maxsize=_ROWS_PER_STATEMENT)
def _insert_statement(rows: int) -> str:
    return "INSERT INTO records VALUES " + ", ".join(["(?, ?, ?)"] * rows)
