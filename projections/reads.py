"""Reads that see every write acknowledged before they began, in any process."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, TypeVar

from threadlog.log.facts import WouldBlock
from threadlog.log.forking import Birthplace
from threadlog.log.partitioning import partition_of
from threadlog.projections import storage
from threadlog.projections.projector import Projector
from threadlog.projections.state import Run, Thread
from threadlog.projections.waiting import off_loop
from threadlog.schemas.base import Fact
from threadlog.schemas.errors import InvalidInput, LogClosed, LogDamaged, NotFound

T = TypeVar("T")
Index = Literal["journal", "checkpoints"] | None

_QUICK_LOCK_SECONDS = 0.001
_READER_THREADS = 8


def thread_with(projector: Projector, thread_id: str, index: Index) -> Thread:
    """The thread with the named index complete. Call it under the projector's lock."""
    thread = projector.cache.get(thread_id)
    if index == "journal":
        projector.cache.complete_journal(thread)
    elif index == "checkpoints":
        projector.cache.complete_checkpoints(thread)
    return thread


class Reads:
    """A read that memory can answer runs in the caller; any other runs off the event loop."""

    def __init__(self, projector: Projector, follow: Iterable[int] | None = None) -> None:
        self.projector = projector
        self.log = projector.log
        self.partitions = range(self.log.identity.partitions)
        self.followed = self.partitions if follow is None else sorted(set(follow))
        """Those whose runs this handle looks after. Any other is read only when a call needs it."""
        # Its own threads, so that tools which fill the loop's default executor cannot hold up a heartbeat.
        self._executor = ThreadPoolExecutor(_READER_THREADS, "threadlog-read")
        self._is_closed = False
        self.birthplace = Birthplace()

    async def call(self, work: Callable[[], T]) -> T:
        self.birthplace.require_here()
        if self._is_closed:
            raise LogClosed("the log is closed")
        return await off_loop(self._executor, work)

    def partition_of(self, thread_id: str) -> int:
        if not isinstance(thread_id, str):
            raise InvalidInput(f"thread_id must be text, not {type(thread_id).__name__}")
        return partition_of(thread_id, len(self.partitions))

    async def thread(self, thread_id: str, view: Callable[[Thread], T], index: Index = None) -> T:
        """Look at a thread's current state. `view` must not keep any part of it that can change."""
        partition = self.partition_of(thread_id)
        projector = self.projector
        if self.log.is_local and projector.lock.acquire(timeout=_QUICK_LOCK_SECONDS):
            try:
                if projector.is_ready and projector.positions[partition] >= self.log.ends()[partition]:
                    thread = projector.cache.threads.get(thread_id)
                    if thread is not None and not (index and getattr(thread, f"{index}_from")):
                        projector.cache.threads.move_to_end(thread_id)
                        return view(thread)
            finally:
                projector.lock.release()
        return await self.current([partition], lambda: view(thread_with(projector, thread_id, index)))

    async def current(self, partitions: Sequence[int], work: Callable[[], T]) -> T:
        """Do `work` under the projector's lock, once the partitions are folded up to their true ends."""
        projector = self.projector

        def caught_up() -> T:
            projector.catch_up(partitions)
            result = work()
            projector.trim()
            return result

        def synced() -> T:
            self.log.sync(partitions)
            return projector.locked(caught_up)

        return await self.call(synced)

    async def stored(self, work: Callable[[], T], partitions: Sequence[int] | None = None) -> T:
        """The same, by default over the whole log, once DuckDB holds all of it."""

        def flushed() -> T:
            self.projector.flush()
            return work()

        return await self.current(self.partitions if partitions is None else partitions, flushed)

    def known_thread_of(self, run_id: str) -> str | None:
        """The run's thread as far as memory knows, which may be out of date."""
        projector = self.projector
        if not projector.lock.acquire(timeout=_QUICK_LOCK_SECONDS):
            return None
        try:
            thread = projector.cache.peek_run(run_id) if projector.is_ready else None
        finally:
            projector.lock.release()
        return thread.thread_id if thread else None

    def may_know_run(self, run_id: str) -> bool:
        """False if the run is surely not in what has been read so far."""
        return not self.projector.is_ready or self.projector.cache.known.may_hold(run_id)

    async def find_thread_of(self, run_id: str) -> str | None:
        if not isinstance(run_id, str):
            raise InvalidInput(f"run_id must be text, not {type(run_id).__name__}")
        found = await self.thread_of_run_in(self.followed, run_id)
        if found is None and len(self.followed) < len(self.partitions):
            return await self.thread_of_run_in(self.partitions, run_id)
        return found

    async def thread_of_run_in(self, partitions: Sequence[int], run_id: str) -> str | None:
        """Looks in those partitions up to their ends, and in the others as far as they have been read."""
        thread = await self.current(partitions, lambda: self.projector.cache.find_run(run_id))
        return thread.thread_id if thread else None

    async def run(self, run_id: str) -> tuple[str, Run] | None:
        """A run and the id of its thread."""

        async def look_in(thread_id: str | None) -> tuple[str, Run] | None:
            if thread_id and (run := await self.thread(thread_id, lambda thread: thread.runs.get(run_id))):
                return thread_id, run
            return None

        return await look_in(self.known_thread_of(run_id)) or await look_in(await self.find_thread_of(run_id))

    async def is_deleted(self, run_id: str) -> bool:
        """As opposed to a run that exists, or never did."""
        query = "FROM replay.transitions WHERE run_id = ? LIMIT 1"
        if await self.run(run_id):
            return False
        return bool(await self.stored(lambda: self.projector.database.query(query, [run_id])))

    async def active_runs(self, partitions: Sequence[int]) -> list[tuple[str, Run]]:
        """Oldest first."""
        condition = "status IN ('pending', 'running') AND partition IN ? ORDER BY created_at, run_id"
        return await self.stored(
            lambda: storage.select_runs(self.projector.database, condition, [list(partitions)]), partitions
        )

    async def facts(self, thread_id: str, seqs: Sequence[int]) -> list[Fact]:
        """The events at seqs that the thread's state gave."""
        partition, reader = self.partition_of(thread_id), self.projector.reader
        try:
            try:
                return reader.facts(partition, seqs, quick=True)
            except WouldBlock:
                return await self.call(lambda: reader.facts(partition, seqs))
        except LogDamaged:
            if min(seqs) < await self.thread(thread_id, lambda thread: thread.head.gate.erased_seq):
                raise NotFound(f"thread {thread_id} was erased while it was being read") from None
            raise

    def close(self) -> None:
        self._is_closed = True
        self._executor.shutdown(wait=False)
