"""Callers' SQL over the projections. It can read them and nothing else."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import duckdb

from threadlog.projections import memory
from threadlog.projections.analytics import export
from threadlog.projections.analytics.advancing import Session
from threadlog.projections.analytics.builds import DATABASE_FAULTS, summary
from threadlog.projections.analytics.registry import Registry
from threadlog.projections.analytics.results import Query, Result, distinct
from threadlog.projections.analytics.statement import parse
from threadlog.projections.analytics.tables import Parameters as Parameters
from threadlog.projections.derived import Projection
from threadlog.projections.progress import Progress
from threadlog.projections.reads import Reads
from threadlog.projections.waiting import blocking
from threadlog.schemas.errors import LogDamaged, ProjectionFailed, QueryFailed, ThreadlogError

T = TypeVar("T")

_ATTEMPTS = 4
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
            table = query.connection.sql(sql, params=parameters or None).to_arrow_table()
            return table.rename_columns(distinct(table.column_names))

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
                    connection.execute("BEGIN TRANSACTION READ ONLY; FROM replay.origin").fetchall()
                return read(Query(connection, statement, parameters))
            except (*DATABASE_FAULTS, ThreadlogError):
                raise
            except duckdb.OutOfMemoryException as error:
                advice = "sort or group fewer rows, or leave long text such as content out of them"
                raise QueryFailed(f"the query does not fit DuckDB's memory limit: {advice}") from error
            except _QUERY_ERRORS as error:
                raise QueryFailed(summary(error)) from error

        return self._in_session(select)

    def _in_session(self, work: Callable[[Session], T]) -> T:
        return memory.with_enough(lambda: self._until_undisturbed(work))

    def _until_undisturbed(self, work: Callable[[Session], T]) -> T:
        """Start again if the file is replaced or records are erased meanwhile. Rebuild if it fails twice."""
        projector, faults = self._projector, 0

        def opened() -> Session:
            return Session(*loan.enter_context(projector.database.lend()), list(projector.positions))

        for _ in range(_ATTEMPTS):
            if faults == 2:
                faults += 1
                projector.locked(projector.rebuild)
            with ExitStack() as loan:
                session = blocking(self._reads.stored(opened))
                try:
                    return work(session)
                except (duckdb.Error, ThreadlogError) as error:
                    failure = error
                    if session.recalled.is_set() or isinstance(error, LogDamaged):
                        continue
                    if isinstance(error, ThreadlogError):
                        raise
                    if not isinstance(error, DATABASE_FAULTS):
                        break
                    faults += 1
        if isinstance(failure, LogDamaged):
            raise failure
        raise ProjectionFailed(f"cannot read {projector.database.path}: {failure}") from failure
