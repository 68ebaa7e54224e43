"""Callers' SQL over the projections. It can read them and nothing else."""

import os
from collections.abc import Callable
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import duckdb

from threadlog.projections.analytics import export
from threadlog.projections.analytics.builds import DATABASE_FAULTS, summary
from threadlog.projections.analytics.registry import Registry, Session
from threadlog.projections.analytics.results import Query, Result, columns_of
from threadlog.projections.analytics.statement import parse
from threadlog.projections.analytics.tables import Parameters as Parameters
from threadlog.projections.derived import Projection
from threadlog.projections.progress import Progress
from threadlog.projections.reads import Reads
from threadlog.projections.waiting import blocking
from threadlog.schemas.errors import LogDamaged, ProjectionFailed, QueryFailed, ThreadlogError

T = TypeVar("T")

# DuckDB's client and the file writers raise the plain ones for values that they cannot convert.
_QUERY_ERRORS = (duckdb.Error, ArithmeticError, RuntimeError, TypeError, ValueError)


class Queries:
    """Every method blocks. Writers go on meanwhile: only catching up takes the projector's lock."""

    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._projector = reads.projector
        self._registry = Registry(reads.projector.reader)
        export.remove_leftovers(reads.projector.database.path)

    def rows(self, sql: str, parameters: Parameters = ()) -> list[dict[str, Any]]:
        return self._select(sql, parameters, lambda query: list(Result(query).dicts()))

    def arrow(self, sql: str, parameters: Parameters = ()) -> Any:
        try:
            import_module("pyarrow")
        except ImportError:
            raise QueryFailed("Arrow results need pyarrow: install threadlog[arrow]") from None

        def fetch(query: Query) -> Any:
            cursor = query.execute()
            names = [column.name for column in columns_of(cursor)]
            return cursor.to_arrow_table().rename_columns(names)

        return self._select(sql, parameters, fetch)

    def export(
        self, sql: str, parameters: Parameters, path: str | os.PathLike[str], format: str | None
    ) -> int:
        return self._select(sql, parameters, export.exporter(Path(path), format))

    def attach(self, projection: Projection, progress: Progress | None = None) -> None:
        self._in_session(lambda session: self._registry.attach(session, projection, progress))

    def offer(self, projection: Projection) -> None:
        """Attach the projection, and leave building it to the first query that reads it."""
        self._registry.offer(projection)

    def drop(self, name: str) -> None:
        self._in_session(lambda session: self._registry.drop(session, name))

    def projections(self) -> list[dict[str, Any]]:
        return self._in_session(self._registry.describe)

    def forget_erased(self) -> None:
        """Remove the rows of erased threads from every derived table in this handle's file, now."""
        self._in_session(lambda session: self._registry.forget_erased(session, wait=True))

    def _select(self, sql: str, parameters: Parameters, read: Callable[[Query], T]) -> T:
        def select(session: Session) -> T:
            connection = session.connection
            try:
                statement = parse(connection, sql)
                with self._registry.held_for(session, statement):
                    # The snapshot is taken at a transaction's first read.
                    connection.execute("BEGIN TRANSACTION READ ONLY; FROM replay.origin")
                return read(Query(connection, statement, parameters))
            except (*DATABASE_FAULTS, ThreadlogError):
                raise
            except _QUERY_ERRORS as error:
                raise QueryFailed(summary(error)) from error

        return self._in_session(select)

    def _in_session(self, work: Callable[[Session], T]) -> T:
        """Try again if the file was replaced or records were erased meanwhile, and then after a rebuild."""
        projector = self._projector

        def opened() -> Session:
            return Session(projector.database.cursor(), list(projector.positions))

        failures = 0
        while True:
            session = blocking(self._reads.stored(opened))
            try:
                with closing(session.connection):
                    return work(session)
            except LogDamaged:
                if (failures := failures + 1) == 3:
                    raise
            except DATABASE_FAULTS as error:
                if (failures := failures + 1) == 3:
                    raise ProjectionFailed(f"cannot read {projector.database.path}: {error}") from error
                if failures == 2:
                    projector.locked(projector.rebuild)
