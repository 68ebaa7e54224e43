"""What outlives a process: its copy of the log and its projection, in a real DuckDB that seeds share."""

from contextlib import contextmanager
from functools import cache

import duckdb

from tests.simulation.faulty_log import IDENTITY
from threadlog.projections import database


@cache
def _connection(number):
    """Making the tables costs more than a seed does. Each seed works in a transaction that is rolled back."""
    connection = duckdb.connect(config={"threads": 1})
    connection.execute(database._DEFINITION)
    connection.begin()
    return connection


class Disk:
    def __init__(self, number):
        self.connection = _connection(number)
        self.copy = [[] for _ in range(IDENTITY.partitions)]
        self.wipe_projection()

    def wipe_projection(self):
        self.connection.rollback()
        self.connection.begin()
        self.has_projection = False


class DiskDatabase(database.Database):
    def open(self):
        if self._log.disk.has_projection and (positions := self._trusted_positions()) is not None:
            return positions
        self.discard()
        return [0] * IDENTITY.partitions

    def query(self, sql, parameters=()):
        return self._log.disk.connection.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self):
        disk = self._log.disk
        if not disk.has_projection:
            disk.connection.execute("INSERT INTO replay.origin VALUES (?)", [self._signature])
            disk.has_projection = True
        yield disk.connection

    def discard(self):
        self._log.disk.wipe_projection()


class Flush:
    """A background write to DuckDB, as a future. It happens when it is due or waited for, or it fails."""

    def __init__(self, write, fails):
        self._write = write
        self._error = duckdb.IOException("the simulated disk failed") if fails else None

    def done(self):
        return self._write is None

    def exception(self):
        write, self._write = self._write, None
        if write and not self._error:
            write()
        return self._error

    def result(self):
        if error := self.exception():
            raise error
