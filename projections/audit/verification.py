"""Replaying a log from its own records into a scratch folder, and running every check on the result."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from threadlog.log.facts import FactReader
from threadlog.log.interface import Log
from threadlog.log.origin import origin_of
from threadlog.projections.audit import comparison
from threadlog.projections.audit.comparison import Snapshot
from threadlog.projections.audit.fixed_log import SalvagedLog
from threadlog.projections.audit.ledger import fill_ledger, rows_of
from threadlog.projections.audit.promises import check_promises
from threadlog.projections.audit.records import check_records, check_schemas
from threadlog.projections.audit.report import Finding, Report
from threadlog.projections.audit.seals import Seal, check_seal
from threadlog.projections.database import Database
from threadlog.projections.progress import Progress
from threadlog.projections.projector import Projector
from threadlog.projections.queries import Queries
from threadlog.projections.reads import Reads
from threadlog.projections.waiting import blocking
from threadlog.schemas.codec import NotAnEvent
from threadlog.schemas.control import ThreadErased
from threadlog.schemas.errors import LogDamaged, LogMismatch, LogUnavailable, ProjectionFailed

MAX_IDLE_LAG = 100_000
"""An idle projection further behind than this many records is not worth a replay of its own."""

_ATTEMPTS = 3
Check = Callable[[Database, Report], None]
_UNREADABLE = (LogDamaged, LogMismatch, NotAnEvent)
_ERASURES = f"""SELECT thread_id, partition, seq FROM replay.other_facts
    WHERE kind = '{ThreadErased.kind}' ORDER BY partition, seq"""


def verify(
    reads: Reads,
    queries: Queries,
    scratch: Path,
    seal: Seal | None,
    further_checks: Sequence[Check],
    progress: Progress | None,
) -> Report:
    """`further_checks` get the database that holds the ledger."""
    projector = reads.projector

    def erasures() -> list[tuple[object, ...]] | None:
        with suppress(*_UNREADABLE):
            return blocking(reads.stored(lambda: projector.database.query(_ERASURES)))
        return None

    # An erasure takes records away from under the checks, so findings made meanwhile prove nothing.
    for _ in range(_ATTEMPTS):
        before = erasures()
        try:
            with ExitStack() as resources:
                folder = Path(resources.enter_context(TemporaryDirectory(dir=scratch)))
                verification = _Verification(reads, queries, folder, resources)
                verification.run(seal, further_checks, progress)
        except duckdb.Error as error:
            if erasures() == before:
                raise ProjectionFailed(f"cannot verify the log in {scratch}: {error}") from error
        else:
            if not verification.report.findings.counts or erasures() == before:
                return verification.report
    raise LogUnavailable(
        f"threads were erased during each of {_ATTEMPTS} attempts to verify; try again later"
    )


class _Verification:
    def __init__(self, reads: Reads, queries: Queries, scratch: Path, resources: ExitStack) -> None:
        self._reads, self._queries, self._scratch = reads, queries, scratch
        self._partitions = reads.partitions
        self.report = Report(reads.log.identity.log_id)
        self._source = resources.enter_context(origin_of(reads.log, scratch / "broker"))
        self._resources = resources
        self._log = self._view(self._source, scratch / "replay")
        self._replay = resources.enter_context(closing(Projector(self._log)))

    def _view(self, log: Log, slot_path: Path) -> SalvagedLog:
        return self._resources.enter_context(closing(SalvagedLog(log, self.report.positions, slot_path)))

    def run(self, seal: Seal | None, further_checks: Sequence[Check], progress: Progress | None) -> None:
        report, replay = self.report, self._replay
        # In this order, so that no stored projection is ahead of the replay.
        idle = comparison.copy_idle_projections(self._reads.log.slot, self._scratch)
        report.positions += [0] * len(self._partitions)
        replay.locked(lambda: None)
        snapshot = self._snapshot_of_own_projection()
        self._source.sync(self._partitions)
        ends = self._source.ends()
        report.positions[:] = map(min, snapshot.positions, ends) if snapshot else ends
        check_schemas(self._log, report)
        try:
            replay.locked(lambda: replay.catch_up(progress=progress))
            replay.locked(replay.flush)
            self._note_erasures_and_junk()
            fill_ledger(replay)
            for check in (check_promises, *further_checks):
                check(replay.database, report)
            if snapshot is not None:
                self._compare(self._reads.log.slot.path.name, snapshot)
            for copy in idle:
                self._check_idle_projection(copy)
        except _UNREADABLE as error:
            report.findings.add(Finding("records", f"the replay stopped, so checks were left out: {error}"))
        is_mirrored = self._source is not self._reads.log and snapshot is not None
        mirror = self._view(self._reads.log, self._scratch / "mirror") if is_mirrored else None
        check_records(self._log, mirror, report)
        if seal is not None:
            check_seal(seal, self._log, report)
        self._name_threads()

    def _snapshot_of_own_projection(self) -> Snapshot | None:
        projector = self._reads.projector
        try:
            built = blocking(self._reads.stored(lambda: comparison.builds_in(projector.database)))
            comparison.catch_up_builds(self._queries, built)
            return comparison.take_digests(projector.database, self._replay.database, len(self._partitions))
        except _UNREADABLE as error:
            self.report.findings.add(Finding("projection", f"it cannot follow the log: {error}"))
            return None

    def _check_idle_projection(self, copy: Path) -> None:
        """Bring the copy up to date, as the next process to take the slot would, and compare that."""
        positions = self.report.positions
        with closing(Projector(self._view(self._source, copy))) as projector:
            reached = sum(projector.locked(lambda: projector.positions))
            if not reached:
                return  # It was empty, or of no use to any process and discarded.
            if (lag := sum(positions) - reached) > MAX_IDLE_LAG:
                self.report.notes.add(Finding("not_checked", f"idle {copy.name} is {lag} records behind"))
                return
            projector.locked(projector.catch_up)
            projector.locked(projector.flush)
            comparison.catch_up_builds(self._queries_of(projector), comparison.builds_in(projector.database))
            snapshot = comparison.take_digests(projector.database, self._replay.database, len(positions))
        self._compare(copy.name, snapshot)

    def _compare(self, name: str, snapshot: Snapshot) -> None:
        comparison.catch_up_builds(self._queries_of(self._replay), snapshot.builds)
        comparison.compare_digests(name, snapshot, self._replay.database, self.report)

    def _queries_of(self, projector: Projector) -> Queries:
        return Queries(self._resources.enter_context(closing(Reads(projector))))

    def _note_erasures_and_junk(self) -> None:
        report, database = self.report, self._replay.database
        reader = FactReader(self._source)
        for thread_id, partition, seq in rows_of(database, _ERASURES):
            [fact] = reader.load(partition, [seq])
            event = fact.event
            assert isinstance(event, ThreadErased)
            if fact.stamp.role == "erasure":
                report.erased[thread_id] = seq
            message = (
                f"{event.record_count} records erased by {event.erased_by} at {fact.at:%Y-%m-%d %H:%M:%S}"
            )
            reason = f": {event.reason}" if event.reason else ""
            report.notes.add(Finding("erased", f"{message} UTC{reason}", thread_id, partition, seq))
        junk = "SELECT partition, seq, reason FROM set_aside WHERE thread_id IS NULL ORDER BY ALL"
        for partition, seq, reason in rows_of(database, junk):
            message = f"no view shows this record, which {reason.removeprefix('junk: ')}"
            report.notes.add(Finding("foreign_record", message, None, partition, seq))

    def _name_threads(self) -> None:
        """A record that is gone cannot name its thread, but a projection that once read it can."""
        projector, listed = self._reads.projector, self.report.findings.listed
        seqs = [finding.seq for finding in listed if finding.thread_id is None and finding.seq]
        if not seqs:
            return
        query = "SELECT partition, seq, thread_id FROM replay.facts WHERE seq IN (SELECT unnest(?))"
        with suppress(*_UNREADABLE):
            rows = projector.locked(lambda: projector.database.query(query, [seqs]))
            names = {(partition, seq): thread_id for partition, seq, thread_id in rows}
            listed[:] = [
                found._replace(thread_id=found.thread_id or names.get((found.partition, found.seq)))
                for found in listed
            ]
