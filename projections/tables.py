"""DuckDB tables, described by the tuples that fill them, and loading rows in bulk."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args
from zlib import crc32

from duckdb import DuckDBPyConnection
from pydantic_core import to_json

from threadlog.projections.changes import Hidden, Place, SetAside, Transition
from threadlog.projections.state import Effect, Entry, Receipt, Run, Saved

_SQL_TYPES = {int: "BIGINT", bool: "BOOLEAN"}


def id_hash(identifier: str | None) -> int:
    """Scanning a column of these is several times faster than comparing text."""
    return crc32((identifier or "").encode(errors="surrogatepass"))


@dataclass(frozen=True)
class Table:
    name: str
    columns: Mapping[str, str]
    hashed: Mapping[str, str]
    """Further columns, each holding `id_hash` of the one that it names."""

    @property
    def definition(self) -> str:
        columns = {**self.columns, **dict.fromkeys(self.hashed, "UINTEGER")}
        return f"CREATE TABLE {self.name} ({', '.join(f'{quoted(n)} {t}' for n, t in columns.items())})"

    def insert(self, connection: DuckDBPyConnection, rows: Sequence[tuple[Any, ...]]) -> None:
        if not rows:
            return
        columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
        for source in self.hashed.values():
            identifiers = columns[list(self.columns).index(source)]
            hashes = {identifier: id_hash(identifier) for identifier in set(identifiers)}
            columns.append([hashes[identifier] for identifier in identifiers])
        query, parameters = as_relation(columns, [*self.columns.values(), *["UINTEGER"] * len(self.hashed)])
        connection.execute(f"INSERT INTO {self.name} {query}", parameters)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def as_relation(columns: Sequence[Sequence[Any]], types: Sequence[str]) -> tuple[str, list[str]]:
    """A SELECT that yields the columns. Passed as JSON they load a hundred times faster than as rows."""
    selected = ", ".join(f"unnest(from_json(?, '[\"{sql_type}\"]'))" for sql_type in types)
    return f"SELECT {selected}", [to_json(column).decode() for column in columns]


def _table(name: str, *parts: type | Mapping[str, type], **hashed: str) -> Table:
    fields: dict[str, Any] = {}
    for part in parts:
        fields |= part if isinstance(part, Mapping) else part.__annotations__
    columns = {
        name: _SQL_TYPES.get((get_args(kind) or (kind,))[0], "VARCHAR") for name, kind in fields.items()
    }
    return Table(f"replay.{name}", columns, {"thread_hash": "thread_id", **hashed})


# None has an index: DuckDB's grow without bound under updates, and replay keeps rows unique itself.
THREADS = _table("threads", {"thread_id": str, "partition": int, "head": str})
RUNS = _table("runs", {"thread_id": str, "partition": int}, Run, run_hash="run_id")
RECEIPTS = _table("receipts", {"thread_id": str, "partition": int}, Receipt)
EFFECTS = _table("effects", {"thread_id": str, "partition": int}, Effect)
JOURNAL = _table("journal", Place, Entry)
CHECKPOINTS = _table("checkpoints", Place, Saved)
OTHER_FACTS = _table("other_facts", Place, {"run_id": str})
TRANSITIONS = _table("transitions", Transition)
HIDDEN = _table("hidden", Hidden)
SET_ASIDE = _table("set_aside", SetAside)

HISTORY_TABLES = (JOURNAL, CHECKPOINTS, OTHER_FACTS, TRANSITIONS, HIDDEN, SET_ASIDE)
TABLES = (THREADS, RUNS, RECEIPTS, EFFECTS, *HISTORY_TABLES)
