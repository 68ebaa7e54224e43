"""The projections that one handle keeps, and the order in which threads may work on them."""

import re
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from duckdb import DuckDBPyConnection

from threadlog.log.facts import FactReader
from threadlog.projections.analytics import builds
from threadlog.projections.analytics.advancing import Advance, Session
from threadlog.projections.analytics.builds import Build
from threadlog.projections.analytics.statement import Statement
from threadlog.projections.analytics.usage import USAGE
from threadlog.projections.bodies import BODIES
from threadlog.projections.derived import HandlerFailed, Projection
from threadlog.projections.progress import Progress
from threadlog.schemas.errors import InvalidInput, NotFound, QueryFailed

_BUILT_IN = {projection.name: projection for projection in (BODIES, USAGE)}
_OWNERS = {view: projection.name for projection in _BUILT_IN.values() for view in projection.views}
_CORE_SCHEMAS = {"", "main", "replay", "temp", "system", "projection", "information_schema", "pg_catalog"}
_READ_RELATION = re.compile(r'\b(?:from|join)\s+(?:main\.)?"?(\w+)', re.IGNORECASE)


class Registry:
    """Each name has two locks, taken in this order: one for a version being built, one for that in use."""

    def __init__(self, reader: FactReader) -> None:
        self._reader = reader
        self._attached: dict[str, Projection] = dict(_BUILT_IN)
        self._errors: dict[str, str] = {}
        self._locks: defaultdict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)
        self._swept_through: Sequence[int] = ()

    def attach(self, session: Session, projection: Projection, progress: Progress | None) -> None:
        """Queries go on using the version that this handle had until the new one has caught up."""
        if not isinstance(projection, Projection):
            raise InvalidInput(f"expected a threadlog.Projection, not {type(projection).__name__}")
        name = _unreserved(projection.name)
        self._declare_built_ins(session)
        with self._locks[name, "next"]:
            if self._attached.get(name, projection).schema != projection.schema:
                self._advance(session, projection, progress)
            with self._locks[name, "current"]:
                self._attached[name] = projection
                self._make_current(session, projection, progress)
                self._drop(session, name, keep=projection.schema)

    def offer(self, projection: Projection) -> None:
        self._attached.setdefault(_unreserved(projection.name), projection)

    def drop(self, session: Session, name: str) -> None:
        with self._locks[_unreserved(name), "next"], self._locks[name, "current"]:
            was_attached = self._attached.pop(name, None) is not None
            if not self._drop(session, name) and not was_attached:
                raise NotFound(f"there is no projection {name}")

    def _drop(self, session: Session, name: str, keep: str | None = None) -> bool:
        with builds.transaction(session.connection) as child:
            unwanted = [b for b in builds.stored(child).values() if b.name == name and b.schema != keep]
            for build in unwanted:
                builds.drop(child, build)
                self._errors.pop(build.schema, None)
        return bool(unwanted)

    @contextmanager
    def held_for(self, session: Session, statement: Statement) -> Iterator[None]:
        """Catch up what the statement reads, and hold it still so that the caller can take a snapshot."""
        self.forget_erased(session, wait=False)
        if statement.reads_catalog:
            self._declare_built_ins(session)
        with ExitStack() as held:
            for name in self._needed(session, statement.tables):
                held.enter_context(self._locks[name, "current"])
                if projection := self._attached.get(name):
                    self._make_current(session, projection)
            yield

    def _needed(self, session: Session, tables: Collection[tuple[str, str]]) -> list[str]:
        """Built-in ones come first, as the views of the others may read them."""
        schemas = {schema for schema, _ in tables} - _CORE_SCHEMAS
        custom = {name: found for name in sorted(schemas) if (found := self._attached.get(name))}
        if absent := schemas - set(custom):
            for build in builds.stored(session.connection).values():
                if build.name in absent:
                    raise QueryFailed(
                        f"projection {build.name} cannot be kept current without its handler: "
                        "give it to log.project, or to the command with --projection"
                    )
        views = {table for schema, table in tables if schema in _CORE_SCHEMAS}
        views |= {view.lower() for found in custom.values() for view in _READ_RELATION.findall(found.tables)}
        needed = {_OWNERS[view] for view in views if view in _OWNERS} | set(custom)
        return sorted(needed, key=lambda name: (name not in _BUILT_IN, name))

    def _declare_built_ins(self, session: Session) -> None:
        """Let their views exist, without filling them."""
        stored = builds.stored(session.connection)
        for name, projection in _BUILT_IN.items():
            if projection.schema not in stored or not stored[projection.schema].is_current:
                with self._locks[name, "current"]:
                    self._make_current(session._replace(through=[0] * len(session.through)), projection)

    def _make_current(
        self, session: Session, projection: Projection, progress: Progress | None = None
    ) -> None:
        build = self._advance(session, projection, progress)
        if not build.is_current:
            builds.switch(session.connection, projection, build)

    def _advance(self, session: Session, projection: Projection, progress: Progress | None) -> Build:
        connection, _, through = session
        build = builds.stored(connection).get(projection.schema)
        build = build or builds.create(connection, projection, len(through))
        try:
            build = Advance(session, self._reader, projection).run(build, progress)
        except HandlerFailed as error:
            self._errors[build.schema] = str(error)  # Not on disk: it may quote a thread's text.
            raise
        self._errors.pop(build.schema, None)
        return build

    def forget_erased(self, session: Session, *, wait: bool) -> None:
        """Remove erased threads from every build. Without `wait`, one that is busy is left for next time."""
        connection, _, through = session
        if through == self._swept_through:
            return
        is_complete = True
        for name in {build.name for build in self._with_erased(connection)}:
            with ExitStack() as held:
                for lock in (self._locks[name, "next"], self._locks[name, "current"]):
                    if not lock.acquire(blocking=wait):
                        is_complete = False
                        break
                    held.callback(lock.release)
                else:
                    for build in builds.stored(connection).values():
                        if build.name == name:
                            builds.forget_erased(connection, build)
                            self._errors.pop(build.schema, None)
        if is_complete:
            self._swept_through = through

    def _with_erased(self, connection: DuckDBPyConnection) -> list[Build]:
        if not (stored := builds.stored(connection).values()):
            return []
        oldest = [min(seqs) for seqs in zip(*(build.erased for build in stored), strict=True)]
        erasures = builds.erasures_since(connection, oldest)
        return [b for b in stored if any(seq > b.erased[partition] for partition, seq, _ in erasures)]

    def describe(self, session: Session) -> list[dict[str, Any]]:
        return [
            {
                "name": build.name,
                "version": build.version,
                "state": self._state(build),
                "behind": sum(
                    max(end - at, 0) for end, at in zip(session.through, build.positions, strict=True)
                ),
                "tables": sorted(build.layout),
                "error": self._errors.get(build.schema),
            }
            for build in builds.stored(session.connection).values()
            if build.name not in _BUILT_IN
        ]

    def _state(self, build: Build) -> str:
        if build.schema in self._errors:
            return "failed"
        attached = self._attached.get(build.name)
        if build.is_current:
            return "ready" if attached and attached.schema == build.schema else "detached"
        return "building" if self._locks[build.name, "next"].locked() else "unfinished"


def _unreserved(name: str) -> str:
    if name in _CORE_SCHEMAS or name in _BUILT_IN:
        raise InvalidInput(f"the name {name!r} is taken by threadlog's own tables")
    return name
