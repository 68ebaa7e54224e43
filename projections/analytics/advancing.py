"""Bringing a build up to the log. Rows and position commit together, so each event applies once."""

import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from duckdb import ConnectionException, DuckDBPyConnection

from threadlog.log.facts import FactReader
from threadlog.projections.analytics import batches, builds
from threadlog.projections.analytics.builds import DATABASE_FAULTS, Build
from threadlog.projections.derived import HandlerFailed, Projection
from threadlog.projections.progress import Progress
from threadlog.schemas.base import INTERNAL_THREAD_PREFIX, Fact
from threadlog.schemas.journal import JournalDeleted

BATCH_EVENTS = 32_768
BATCH_BYTES = 16 * 2**20
_LISTED_SEQS = 65_536

_WITHIN = f"""partition = $partition AND commit_seq > $after AND commit_seq <= $through
    AND NOT starts_with(thread_id, '{INTERNAL_THREAD_PREFIX}')"""
_WANTED = f"""
SELECT partition, commit_seq, seq, size FROM replay.facts WHERE {_WITHIN} AND list_contains($kinds, kind)
UNION ALL
SELECT partition, commit_seq, seq, size FROM replay.journal
WHERE {_WITHIN} AND NOT list_contains($kinds, kind) AND list_contains($event_types::VARCHAR[], event_type)
ORDER BY commit_seq, seq
"""

Place = tuple[int, int, int, int]
"""An event's partition, its group's last seq, its own seq and its size."""
_GROUP = itemgetter(0, 1)


class Session(NamedTuple):
    connection: DuckDBPyConnection
    recalled: threading.Event
    """Set when the file is about to be closed or replaced."""
    through: Sequence[int]
    """Positions that the core tables already hold."""


class Advance:
    def __init__(self, session: Session, reader: FactReader, projection: Projection) -> None:
        self._connection, self._recalled, self._through = session
        self._reader, self._projection = reader, projection

    def run(self, build: Build, progress: Progress | None = None) -> Build:
        if build.positions == self._all_done(build):
            return build
        build = builds.forget_erased(self._connection, build)
        for places, is_last in self._batches(list(build.positions)):
            if self._recalled.is_set():
                raise ConnectionException("the projection is closed")
            positions = self._all_done(build) if is_last else self._done_with(build, places[-1])
            try:
                build = self._commit(build, self._facts(places), positions)
            except DATABASE_FAULTS:
                raise
            except Exception as error:
                self._stop_at_fault(build, places, list(self._facts(places)), error)
            if progress:
                progress(sum(build.positions), sum(self._all_done(build)))
        return build

    def _facts(self, places: Sequence[Place]) -> Iterator[Fact]:
        for partition, found in groupby(places, itemgetter(0)):
            yield from self._reader.scan(partition, [place[2] for place in found])

    def _all_done(self, build: Build) -> list[int]:
        return list(map(max, build.positions, self._through))

    def _done_with(self, build: Build, place: Place) -> list[int]:
        partition, commit_seq = _GROUP(place)
        return [*self._all_done(build)[:partition], commit_seq, *build.positions[partition + 1 :]]

    def _batches(self, positions: Sequence[int]) -> Iterator[tuple[list[Place], bool]]:
        """Partition by partition, in bounded batches that never split a group. The last may be empty."""
        batch: list[Place] = []
        size = 0
        for place in self._places(positions):
            if (size >= BATCH_BYTES or len(batch) >= BATCH_EVENTS) and _GROUP(place) != _GROUP(batch[-1]):
                yield batch, False
                batch, size = [], 0
            batch.append(place)
            size += place[3]
        yield batch, True

    def _places(self, positions: Sequence[int]) -> Iterator[Place]:
        filters = {
            "kinds": sorted(self._projection.whole_kinds | {JournalDeleted.kind}),
            "event_types": list(self._projection.event_types),
        }
        for partition, (start, end) in enumerate(zip(positions, self._through, strict=True)):
            for after in range(start, end, _LISTED_SEQS):
                window = {"partition": partition, "after": after, "through": min(after + _LISTED_SEQS, end)}
                yield from self._connection.execute(_WANTED, filters | window).fetchall()

    def _commit(self, build: Build, facts: Iterable[Fact], positions: list[int]) -> Build:
        with builds.transaction(self._connection) as child:
            batches.apply(child, self._projection, build, facts)
            return builds.save(child, build._replace(positions=positions))

    def _stop_at_fault(
        self, build: Build, places: Sequence[Place], facts: Sequence[Fact], error: Exception
    ) -> None:
        """SQL fails a whole batch, so find the shortest start of it that fails, and keep what is before."""
        errors: dict[int, Exception] = {}

        def fails(last: int) -> bool:
            with closing(self._connection.cursor()) as trial:
                trial.begin()
                try:
                    batches.apply(trial, self._projection, build, facts[: last + 1])
                except DATABASE_FAULTS:
                    raise
                except Exception as found:
                    errors[last] = found
            return last in errors

        index = bisect_left(range(len(facts)), True, key=fails)
        fact, where = None, "once, and not when the same events were tried again"
        if index < len(facts):
            fact, error = facts[index], errors[index]
            where = f"on the {fact.kind} at seq {fact.seq} of thread {fact.thread_id!r}"
            if sound := bisect_left(places, _GROUP(places[index]), key=_GROUP):
                self._commit(build, facts[:sound], self._done_with(build, places[sound - 1]))
        cause = f"{type(error).__name__}: {builds.summary(error)}"
        message = f"projection {build.name} (version {build.version}) failed {where}: {cause}"
        raise HandlerFailed(message, fact) from error
