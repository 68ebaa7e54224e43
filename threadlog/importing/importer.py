"""An import from start to end: read the sources, copy each thread, then compare each thread."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import TYPE_CHECKING

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from threadlog.importing.appending import Appender, ThreadChanged
from threadlog.importing.comparing import Comparison
from threadlog.importing.copying import copy_thread
from threadlog.importing.holdings import Holdings, survey
from threadlog.importing.report import ImportReport, LeftOut, Reporter
from threadlog.importing.sources.combined import Location, Sources, SourceThread
from threadlog.importing.sources.records import SourceUnreadable
from threadlog.producers.command import Command, no_answer
from threadlog.projections.progress import Progress
from threadlog.projections.state import Thread
from threadlog.projections.waiting import blocking
from threadlog.schemas.base import INTERNAL_THREAD_PREFIX, check_thread_id
from threadlog.schemas.control import Barrier
from threadlog.schemas.errors import CheckpointUnreadable, InvalidInput, Refusal

if TYPE_CHECKING:
    from threadlog.handle.core import Core

WORKERS = 8
_THREADS_PER_SURVEY = 64
_ATTEMPTS = 3
_NO_DELETIONS_KNOWN = (
    "DeerFlow's JSONL files name no owner and keep deleted conversations. "
    "Import them together with its database, which knows both."
)
_NO_EVENTS = (
    "The source has runs but no events. If DeerFlow kept them as JSONL, import its .deer-flow folder too."
)


class Importer:
    """`run` blocks. `stop` may be called from another thread."""

    def __init__(self, log: "Core", serde: SerializerProtocol | None, owner: str | None) -> None:
        self._log, self._owner = log, owner
        self._cipher = serde.cipher if type(serde) is EncryptedSerializer else None
        self._reporter = Reporter()
        self._stopped = threading.Event()

    def stop(self) -> None:
        self._stopped.set()

    def run(self, locations: Sequence[Location], schema: str | None, progress: Progress) -> ImportReport:
        report = self._reporter.report
        try:
            with ExitStack() as resources:
                self._sources = sources = Sources(resources, self._reporter, self._cipher, schema)
                for _ in sources.open(locations):
                    self._check_stop()
                if sources.event_files and not sources.know_deletions:
                    report.warnings.append(_NO_DELETIONS_KNOWN)
                if not (total := sources.scratch.thread_count()):
                    report.warnings.append("The source holds nothing to import.")
                self._for_each_thread(self._copy, lambda done: progress(done, 2 * total))
                self._for_each_thread(self._compare, lambda done: progress(total + done, 2 * total))
        except OSError as error:
            raise SourceUnreadable(f"cannot read a source: {error}") from None
        if report.unproven_runs and not report.counts["events"].in_source:
            report.warnings.append(_NO_EVENTS)
        return report

    def _check_stop(self) -> None:
        if self._stopped.is_set():
            raise CancelledError

    def _survey(self, thread_ids: Sequence[str]) -> list[Holdings]:
        return survey(self._log.engine, self._log.checkpointer.serializer, thread_ids)

    def _for_each_thread(self, work: Callable[[Holdings], None], progress: Callable[[int], None]) -> None:
        """Several at once, so that their commits share an fsync or a request to the broker."""
        pending: set[Future[None]] = set()
        done = 0

        def guarded(held: Holdings) -> None:
            self._check_stop()
            try:
                check_thread_id(held.thread_id)
                work(held)
            except (InvalidInput, Refusal, CheckpointUnreadable) as error:
                self._reporter.problem(f"thread {held.thread_id}: {error}")

        def wait_until_at_most(count: int) -> None:
            nonlocal pending, done
            while len(pending) > count:
                finished, pending = wait(pending, return_when=FIRST_COMPLETED)
                for future in finished:
                    future.result()
                done += len(finished)
                progress(done)

        with ThreadPoolExecutor(WORKERS, "threadlog-import") as pool:
            try:
                for page in self._sources.scratch.thread_pages(_THREADS_PER_SURVEY):
                    pending |= {pool.submit(guarded, held) for held in self._survey(page)}
                    wait_until_at_most(2 * WORKERS)
                wait_until_at_most(0)
            except BaseException:
                self.stop()
                raise

    def _copy(self, held: Holdings) -> None:
        source = SourceThread(self._sources, held.thread_id, self._owner)
        if source.is_deleted:
            self._remember_deletion(held.thread_id)
        for attempts_left in reversed(range(_ATTEMPTS)):
            if self._why_left_out(source, held):
                return
            try:
                copy_thread(source, held, Appender(held, self._reporter, self._check_stop), self._reporter)
                return
            except ThreadChanged:
                if not attempts_left:
                    raise
                [held] = self._survey([held.thread_id])

    def _compare(self, held: Holdings) -> None:
        source = SourceThread(self._sources, held.thread_id, self._owner)
        reason = self._why_left_out(source, held)
        if reason is None:
            self._reporter.total(threads=1)
            for difference in Comparison(source, held, self._reporter).differences():
                self._reporter.problem(f"thread {held.thread_id}: {difference}")
            return
        self._reporter.leave_out(reason)
        if reason == "deleted_in_source" and _shows_any_of(source, held):
            raise Refusal(
                "it is deleted in the source, and an earlier import brought it in; delete it here too"
            )

    def _why_left_out(self, source: SourceThread, held: Holdings) -> LeftOut | None:
        if held.why_closed:
            return held.why_closed
        is_only_in_files = not self._sources.know_deletions and not source.addresses
        if source.is_deleted or (
            is_only_in_files and not held.last_seq and self._was_deleted(held.thread_id)
        ):
            return "deleted_in_source"
        return None

    def _remember_deletion(self, thread_id: str) -> None:
        """For a later import of the JSONL files alone, which still hold the conversation."""
        command = Command(
            _deletion_note(thread_id), lambda t, now: [] if _has_events(t) else [Barrier()], no_answer
        )
        blocking(self._log.engine.committer.run(command))

    def _was_deleted(self, thread_id: str) -> bool:
        return blocking(self._log.engine.reads.thread(_deletion_note(thread_id), _has_events))


def _deletion_note(thread_id: str) -> str:
    return f"{INTERNAL_THREAD_PREFIX}not-imported/{hashlib.sha256(thread_id.encode()).hexdigest()[:32]}"


def _has_events(thread: Thread) -> bool:
    return thread.head.gate.counted_seq > 0


def _shows_any_of(source: SourceThread, held: Holdings) -> bool:
    shown = {record.run_id for record in held.journal if not record.hidden_as} | held.runs.keys()
    return bool(shown) and (
        any(run.admitted.run_id in shown for run in source.runs)
        or any(entry.run_id in shown for _, entry in source.events(held.runs))
    )
