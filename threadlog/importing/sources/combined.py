"""Opening the sources that the user names, and reading a thread from all of them as from one."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import cached_property
from heapq import merge
from pathlib import Path

from langgraph.checkpoint.serde.base import CipherProtocol

from threadlog.importing.report import Reporter
from threadlog.importing.sources import jsonl
from threadlog.importing.sources.database import Database, SqliteDatabase
from threadlog.importing.sources.deerflow import DeerFlowTables
from threadlog.importing.sources.records import SourceRun, SourceUnreadable, Step, WriteKey, fingerprint
from threadlog.importing.sources.savers import Saver, saver_in
from threadlog.importing.sources.scratch import Scratch
from threadlog.producers.rules.outcomes import ORPHAN_RECOVERED
from threadlog.projections.state import Address, Run
from threadlog.schemas.errors import InvalidInput
from threadlog.schemas.journal import JournalEntry
from threadlog.schemas.runs import ACTIVE

Location = str | os.PathLike[str]

_POSTGRES_ADDRESS = re.compile(
    r"postgres(ql)?(\+\w+)?://|\s*(host|hostaddr|port|dbname|user|password|service)\s*="
)
_DATABASE_PLACES = (".deer-flow/data/deerflow.db", "data/deerflow.db", "deerflow.db")
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_OVERTAKEN = {
    "status": "error",
    "error": "Left unfinished in the source, where the thread has a later run",
    "stop_reason": ORPHAN_RECOVERED,
}


class Sources:
    def __init__(
        self, resources: ExitStack, reporter: Reporter, cipher: CipherProtocol | None, schema: str | None
    ) -> None:
        self.scratch = resources.enter_context(closing(Scratch()))
        self.tables: list[DeerFlowTables] = []
        self.savers: list[Saver] = []
        self.event_files: list[jsonl.EventFiles] = []
        self._resources, self._reporter, self._cipher, self._schema = resources, reporter, cipher, schema
        self._opened: set[object] = set()

    @property
    def know_deletions(self) -> bool:
        return any(tables.lists_threads for tables in self.tables)

    def open(self, locations: Sequence[Location]) -> Iterator[None]:
        """Yields after each file, so that the caller can stop."""
        for number, location in enumerate((os.fspath(given) for given in locations), 1):
            if _POSTGRES_ADDRESS.match(location):
                self._add_postgres(location)
            elif location and Path(location).exists():
                yield from self._add_path(Path(location))
            else:
                # It may be a mistyped address with a password in it.
                name = f"source {number}" if re.search("[@=]|://", location) else repr(location)
                raise SourceUnreadable(f"{name} is not a file, a folder or a postgresql:// address")
        listings: list[DeerFlowTables | Saver] = [*self.tables, *self.savers]
        for listing in listings:
            self.scratch.add_threads(listing.thread_ids())
        self.scratch.run("INSERT OR IGNORE INTO threads SELECT DISTINCT thread_id FROM lines")

    def _add_path(self, path: Path) -> Iterator[None]:
        files: Iterable[Path] | None = None
        if path.is_dir():
            files = jsonl.files_in(path)
            database = next(filter(Path.is_file, map(path.joinpath, _DATABASE_PLACES)), None)
            if files is None and database is None:
                raise SourceUnreadable(f"{path} holds no deerflow.db and no threads/*/runs/*.jsonl")
        elif not path.is_file():
            raise SourceUnreadable(f"{path} is not a regular file, and a source is read more than once")
        elif path.suffix.lower() in jsonl.SUFFIXES:
            files, database = [path], None
        else:
            database = path
        if database is not None and self._is_new(database.resolve()):
            self._add_database(SqliteDatabase(database), str(database))
        if files is not None:
            self._reporter.report.sources.append(str(path))
            # Files that are named one by one are parts of one store, whose seqs order them.
            if path.is_dir() or not self.event_files:
                self.event_files.append(jsonl.EventFiles(self.scratch, len(self.event_files)))
            for file in files:
                self.event_files[-1].add(file, self._reporter.problem)
                yield

    def _add_postgres(self, address: str) -> None:
        try:
            from threadlog.importing.sources.postgres import PostgresDatabase
        except ImportError:
            raise SourceUnreadable("reading PostgreSQL needs: pip install 'threadlog[postgres]'") from None
        if self._is_new(address):
            database = PostgresDatabase(address, self._schema)
            self._add_database(database, database.name)

    def _is_new(self, source: object) -> bool:
        is_new = source not in self._opened
        self._opened.add(source)
        return is_new

    def _add_database(self, database: Database, name: str) -> None:
        self._resources.callback(database.close)
        tables, saver = DeerFlowTables(database), saver_in(database, self._cipher)
        if not tables.exist and saver is None:
            hint = "" if isinstance(database, SqliteDatabase) else "; name their schema with --schema"
            raise SourceUnreadable(f"{name} has neither DeerFlow's tables nor a LangGraph saver's{hint}")
        self.tables += [tables] if tables.exist else []
        self.savers += [saver] if saver else []
        self._reporter.report.sources.append(name)


class SourceThread:
    """One thread of the sources. Only its ids and its runs are ever in memory at once."""

    def __init__(self, sources: Sources, thread_id: str, default_owner: str | None) -> None:
        self.thread_id = thread_id
        self._sources, self._default_owner = sources, default_owner
        self._listings = [row for tables in sources.tables if (row := tables.listing(thread_id))]
        saved = [(saver, found) for saver in sources.savers if (found := saver.addresses(thread_id))]
        if len(saved) > 1:
            raise InvalidInput("several of the sources have checkpoints under this thread id")
        self._saver = saved[0][0] if saved else None
        self.addresses: set[Address] = saved[0][1] if saved else set()

    @property
    def is_deleted(self) -> bool:
        """DeerFlow deletes a thread's listing and checkpoints, and keeps its runs and events."""
        return self._sources.know_deletions and not self._listings and not self.addresses

    @cached_property
    def write_keys(self) -> set[WriteKey]:
        return self._saver.write_keys(self.thread_id) if self._saver else set()

    def steps(self, addresses: Iterable[Address]) -> Iterator[Step]:
        return self._saver.steps(self.thread_id, addresses) if self._saver else iter(())

    @cached_property
    def runs(self) -> list[SourceRun]:
        """Oldest first. Only the newest can be active, though old releases left crashed ones so."""
        found = [run for tables in self._sources.tables for run in tables.runs(self.thread_id)]
        newest_copies = {
            run.admitted.run_id: run for run in sorted(found, key=lambda r: r.imported.updated_at)
        }
        runs = sorted(newest_copies.values(), key=lambda run: run.admitted.created_at or _LONG_AGO)
        return [*map(_ended, runs[:-1]), *runs[-1:]]

    def events(self, runs_in_log: Mapping[str, Run]) -> Iterator[tuple[bytes, JournalEntry]]:
        """Each with its fingerprint. One without an owner gets its run's, or else its thread's."""
        owners = {run_id: run.user_id for run_id, run in runs_in_log.items()}
        owners |= {run.admitted.run_id: run.admitted.user_id for run in self.runs}
        thread_owner = next(filter(None, (row.get("user_id") for row in self._listings)), self._default_owner)
        stores: list[DeerFlowTables | jsonl.EventFiles] = [*self._sources.tables, *self._sources.event_files]
        streams = (store.events(self.thread_id) for store in stores)
        seen: set[tuple[int, bytes]] = set()
        # Each store numbers from 1, so between stores only the time tells the order.
        for seq, entry in merge(*streams, key=lambda event: event.entry.created_at or _LONG_AGO):
            if (seq, mark := fingerprint(entry)) not in seen:
                seen.add((seq, mark))
                if entry.user_id is None and (owner := owners.get(entry.run_id) or thread_owner):
                    entry = entry.model_copy(update={"user_id": owner})
                yield mark, entry


def _ended(run: SourceRun) -> SourceRun:
    is_active = run.admitted.status in ACTIVE
    return run._replace(admitted=run.admitted.model_copy(update=_OVERTAKEN)) if is_active else run
