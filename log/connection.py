"""A SQLite connection that threads take turns on, and that no child process inherits."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from threadlog.log.forking import Birthplace, watch_forks


class SharedConnection:
    """Use it in a `with`, which connects if need be.

    SQLite remembers which file locks its process holds, but a child holds none of its parent's. Even a new
    connection in the child would go without them, and the parent could then delete the WAL under it.
    So this closes before each fork.
    """

    def __init__(self, connect: Callable[[], sqlite3.Connection], *, is_shared_file: bool = True) -> None:
        self._connect = connect
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        self._birthplace = Birthplace()
        self._is_closed = False
        if is_shared_file:
            watch_forks(self)

    def __enter__(self) -> sqlite3.Connection:
        self._birthplace.require_here()
        self._lock.acquire()
        try:
            if self._connection is None:
                if self._is_closed:
                    raise sqlite3.ProgrammingError("the connection is closed")
                self._connection = self._connect()
            return self._connection
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    @contextmanager
    def across_fork(self) -> Iterator[None]:
        with self._lock:
            self._disconnect()
            yield

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._disconnect()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()
