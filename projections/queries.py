"""Callers' SQL over the projections. It can read them and nothing else."""

import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

import duckdb

from threadlog.projections.bodies import BODIES
from threadlog.projections.derived import advance
from threadlog.projections.reads import Reads
from threadlog.projections.waiting import blocking
from threadlog.schemas.errors import ProjectionFailed, QueryFailed
from threadlog.schemas.values import load_json

Parameters = Sequence[object] | Mapping[str, object]

_MAY_NEED_BODIES = re.compile(r"events|\b(show|information_schema|duckdb_\w+)\b", re.IGNORECASE)
_PROJECTION_FAULTS = (duckdb.FatalException, duckdb.IOException, duckdb.ConnectionException)


class Queries:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._projector = reads.projector
        self._building = threading.Lock()

    def rows(self, sql: str, parameters: Parameters = ()) -> list[dict[str, Any]]:
        """Run one SELECT. Writers go on meanwhile: only catching up takes the projector's lock."""
        try:
            return self._rows(sql, parameters)
        except _PROJECTION_FAULTS:
            self._projector.rebuild()
        try:
            return self._rows(sql, parameters)
        except _PROJECTION_FAULTS as error:
            raise ProjectionFailed(f"cannot read {self._projector.database.path}: {error}") from error

    def _rows(self, sql: str, parameters: Parameters) -> list[dict[str, Any]]:
        positions = blocking(self._reads.stored(lambda: list(self._projector.positions)))
        try:
            if _MAY_NEED_BODIES.search(sql):
                with self._building:
                    advance(self._projector, BODIES, positions)
            with closing(self._projector.database.cursor()) as connection:
                statements = connection.extract_statements(sql)
                if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                    raise QueryFailed("give exactly one SELECT: only replay changes the projections")
                connection.execute("BEGIN TRANSACTION READ ONLY")
                return _as_dicts(connection.execute(sql, parameters))
        except _PROJECTION_FAULTS:
            raise
        except duckdb.Error as error:
            raise QueryFailed(str(error).split("\n\n")[0].replace("\n", " ")) from error


def _as_dicts(result: duckdb.DuckDBPyConnection) -> list[dict[str, Any]]:
    names = _distinct([column[0] for column in result.description])
    converters = {"JSON": load_json, "TIMESTAMP": _as_utc}
    conversions = [
        (name, converters[str(column[1])])
        for name, column in zip(names, result.description, strict=True)
        if str(column[1]) in converters
    ]
    rows = [dict(zip(names, row, strict=True)) for row in result.fetchall()]
    for name, convert in conversions:
        for row in rows:
            if row[name] is not None:
                row[name] = convert(row[name])  # type: ignore[operator]
    return rows


def _as_utc(moment: datetime) -> datetime:
    return moment.replace(tzinfo=UTC)


def _distinct(names: Sequence[str]) -> list[str]:
    """A repeated column name gets a number, so that no column is lost."""
    distinct: list[str] = []
    for name in names:
        candidate, number = name, 0
        while candidate in distinct:
            number += 1
            candidate = f"{name}_{number}"
        distinct.append(candidate)
    return distinct
