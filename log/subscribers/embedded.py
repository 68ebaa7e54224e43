"""Subscribers of the embedded log: positions in a SQLite file, and shares held by file locks.

A lock ends with its process, so a dead member's partitions are free at once.
"""

import fcntl
import itertools
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from threadlog.log.connection import SharedConnection
from threadlog.log.embedded import EmbeddedLog
from threadlog.log.slots import make_private_folder
from threadlog.log.subscribers.interface import Bookmark, Bookmarks, Position, Share, in_use, picked
from threadlog.schemas.errors import LogUnavailable

FOLDER = "subscriptions"

_TABLE = """CREATE TABLE IF NOT EXISTS bookmarks (
    name TEXT, partition INTEGER, log_id TEXT, commit_seq INTEGER, seq INTEGER, crc INTEGER,
    PRIMARY KEY (name, partition)
) WITHOUT ROWID"""


class EmbeddedSubscribers:
    def __init__(self, log: EmbeddedLog) -> None:
        self.partitions = range(log.identity.partitions)
        self._timeout_seconds = log.timeout_seconds
        self._folder = log.file.path.parent / FOLDER
        self._file = self._folder / "positions.sqlite"

    def names(self) -> list[str]:
        if not self._file.exists():
            return []
        with self._transaction() as connection:
            return [name for (name,) in connection.execute("SELECT DISTINCT name FROM bookmarks ORDER BY 1")]

    def bookmarks(self, name: str) -> Bookmarks:
        with self._transaction() as connection:
            rows = connection.execute("SELECT * FROM bookmarks WHERE name = ?", [name]).fetchall()
        return {
            partition: Bookmark(log_id, Position(commit_seq, seq), crc)
            for _, partition, log_id, commit_seq, seq, crc in rows
            if partition in self.partitions
        }

    def members(self, name: str) -> int:
        with self.explained():
            return len(_live_members(self._locks(name)))

    def create(self, name: str, bookmarks: Bookmarks) -> None:
        with self._transaction() as connection:
            _insert(connection, "IGNORE", name, bookmarks)

    def save(self, name: str, bookmarks: Bookmarks) -> None:
        with self._transaction() as connection:
            _insert(connection, "REPLACE", name, bookmarks)

    def replace(self, name: str, bookmarks: Bookmarks) -> None:
        with self.explained(), ExitStack() as held:
            for partition in self.partitions:
                if (lock := _try_lock(self._locks(name) / f"partition-{partition}")) is None:
                    raise in_use(name)
                held.callback(_unlock, lock)
            with self._transaction() as connection:
                connection.execute("DELETE FROM bookmarks WHERE name = ?", [name])
                _insert(connection, "REPLACE", name, bookmarks)

    def join(self, name: str, takeover_seconds: float) -> "_Member":
        with self.explained():
            return _Member(self, name, self._locks(name))

    def close(self) -> None:
        pass

    def _locks(self, name: str) -> Path:
        make_private_folder(folder := self._folder / f"{name}.locks")
        return folder

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self.explained():
            make_private_folder(self._folder)
            with suppress(FileExistsError):
                self._file.touch(mode=0o600, exist_ok=False)
            connect = partial(sqlite3.connect, self._file, self._timeout_seconds, check_same_thread=False)
            with closing(SharedConnection(connect)) as shared, shared as connection, connection:
                connection.execute(_TABLE)
                yield connection

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise LogUnavailable(f"cannot keep subscriptions in {self._folder}: {error}") from error


class _Member:
    """The live members deal the partitions out in turn. Each locks its own and lets go of the rest."""

    def __init__(self, subscribers: EmbeddedSubscribers, name: str, folder: Path) -> None:
        self._subscribers, self._name, self._folder = subscribers, name, folder
        self._held: dict[int, BinaryIO] = {}
        self._reported: set[int] = set()
        for number in itertools.count():
            self._path = folder / f"member-{number}"
            if presence := _try_lock(self._path):
                self._presence = presence
                return

    def rebalance(self) -> Share:
        with self._subscribers.explained():
            members = sorted({*_live_members(self._folder), self._path})
            due = set(self._subscribers.partitions[members.index(self._path) :: len(members)])
            for partition in self._held.keys() - due:
                _unlock(self._held.pop(partition))
            self._reported &= due
            for partition in due - self._held.keys():
                if lock := _try_lock(self._folder / f"partition-{partition}"):
                    self._held[partition] = lock
        kept, new = self._reported, self._held.keys() - self._reported
        gained = picked(self._name, self._subscribers.bookmarks(self._name), new) if new else {}
        self._reported = kept | gained.keys()
        return Share(kept, gained, is_settled=self._reported == due)

    def save(self, bookmarks: Bookmarks) -> None:
        self._subscribers.save(self._name, bookmarks)

    def leave(self) -> None:
        for lock in [self._presence, *self._held.values()]:
            _unlock(lock)


def _insert(connection: sqlite3.Connection, on_conflict: str, name: str, bookmarks: Bookmarks) -> None:
    connection.executemany(
        f"INSERT OR {on_conflict} INTO bookmarks VALUES (?, ?, ?, ?, ?, ?)",
        [
            (name, partition, log_id, *position, crc)
            for partition, (log_id, position, crc) in bookmarks.items()
        ],
    )


def _live_members(folder: Path) -> list[Path]:
    live = []
    for path in folder.glob("member-*"):
        # Shared, so that two who look at once do not take each other for the member.
        if lock := _try_lock(path, fcntl.LOCK_SH):
            _unlock(lock)
        else:
            live.append(path)
    return live


def _try_lock(path: Path, mode: int = fcntl.LOCK_EX) -> BinaryIO | None:
    path.touch(mode=0o600)
    lock = path.open("rb")
    try:
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def _unlock(lock: BinaryIO) -> None:
    """Closing alone would leave the lock with any forked child."""
    with lock:
        fcntl.flock(lock, fcntl.LOCK_UN)
