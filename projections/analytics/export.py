"""Exporting a query to a file, which appears whole or not at all."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import duckdb

from threadlog.projections.analytics import formats
from threadlog.projections.analytics.results import Column, Query, Result, columns_of
from threadlog.schemas.errors import InvalidInput, QueryFailed

_SUFFIXES = {".ndjson": "jsonl", ".pq": "parquet"}
_SCRATCH = "export-{}.parquet"
# A row group is held in memory, and DuckDB can bound it by bytes only if it may reorder the rows.
# DuckDB 1 allows that only through a setting for the whole file.
_IN_ORDER = "ROW_GROUP_SIZE 8192"
_BY_BYTES = "ROW_GROUP_SIZE_BYTES '16MB', PRESERVE_ORDER false"
_ANY_ORDER = _IN_ORDER if duckdb.__version__.startswith("1.") else _BY_BYTES


def _write_parquet(query: Query, file: IO[bytes]) -> int:
    """DuckDB may write only in its own folder for spilling, so the file is made there and copied."""
    found = columns_of(query.execute(f"FROM {query.statement.subquery} LIMIT 0"))
    select = query.recast([Column(name, formats.AS_DECIMAL.get(kind, kind)) for name, kind in found])
    [(folder,)] = query.connection.execute("SELECT current_setting('temp_directory')").fetchall()
    Path(folder).mkdir(mode=0o700, exist_ok=True)
    scratch = Path(folder, _SCRATCH.format(uuid.uuid4().hex))
    target = str(scratch).replace("'", "''")
    options = f"FORMAT parquet, COMPRESSION zstd, {_IN_ORDER if query.statement.has_order else _ANY_ORDER}"
    try:
        [(count,)] = query.execute(f"COPY ({select}) TO '{target}' ({options})").fetchall()
        with scratch.open("rb") as written:
            shutil.copyfileobj(written, file)
    finally:
        scratch.unlink(missing_ok=True)
    return int(count)


_WRITERS: dict[str, Callable[[Query, IO[bytes]], int]] = {
    "parquet": _write_parquet,
    "avro": lambda query, file: formats.write_avro(Result(query), file),
    "jsonl": lambda query, file: formats.write_json_lines(Result(query), file),
    "csv": lambda query, file: formats.write_csv(Result(query), file),
}


def exporter(path: Path, format: str | None) -> Callable[[Query], int]:
    """What writes a query's rows to `path` and counts them. The format defaults to the path's suffix."""
    suffix = path.suffix.lower()
    write = _WRITERS.get(format or _SUFFIXES.get(suffix, suffix.lstrip(".")))
    if write is None:
        problem = f"there is no format {format!r}" if format else f"the name {path.name!r} gives no format"
        raise InvalidInput(f"{problem}; choose among {', '.join(_WRITERS)}")
    if path.exists() and not path.is_file():
        raise InvalidInput(f"cannot export to {path}: it is not a regular file")

    def export(query: Query) -> int:
        try:
            with _replacing(path.resolve()) as file:
                return write(query, file)
        except OSError as error:
            raise QueryFailed(f"cannot write {path}: {error.strerror}") from error

    return export


def remove_leftovers(projection_file: Path) -> None:
    """Remove what a killed Parquet export left beside the DuckDB file."""
    for leftover in Path(f"{projection_file}.tmp").glob(_SCRATCH.format("*")):
        leftover.unlink(missing_ok=True)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    descriptor, partial = tempfile.mkstemp(prefix=".export-", suffix=".partial", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)
