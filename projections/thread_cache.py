"""Thread state in memory, in front of DuckDB. Only a cache: any size gives the same answers."""

from collections import OrderedDict
from collections.abc import Container, Iterable

from threadlog.log.partitioning import partition_of
from threadlog.projections import storage
from threadlog.projections.database import Database
from threadlog.projections.known_ids import KnownIds
from threadlog.projections.state import Thread, visible_checkpoints, visible_entries

DEFAULT_CACHE_ROWS = 150_000
_ROWS_PER_THREAD = 6
_ROWS_PER_RUN = 4
_BYTES_PER_ROW = 400


def _weight(thread: Thread) -> int:
    """In index rows, which take about 400 bytes each."""
    run_bytes = sum(run.text_size for run in thread.runs.values())
    return (
        _ROWS_PER_THREAD
        + len(thread.journal.entries)
        + len(thread.checkpoints.entries)
        + len(thread.effects)
        + len(thread.runs) * _ROWS_PER_RUN
        + run_bytes // _BYTES_PER_ROW
    )


class ThreadCache:
    """Used under the projector's lock."""

    def __init__(self, database: Database, partitions: int, capacity_rows: int) -> None:
        self._database = database
        self._partitions = partitions
        self._capacity_rows = capacity_rows
        self.known = KnownIds(database)
        self._weights: dict[str, int] = {}
        self._total_weight = 0
        self._run_threads: dict[str, str] = {}
        self.threads: OrderedDict[str, Thread] = OrderedDict()

    def peek(self, thread_id: str) -> Thread | None:
        """The thread, if getting it takes no query."""
        if thread := self.threads.get(thread_id):
            self.threads.move_to_end(thread_id)
            return thread
        return None if self.known.may_hold(thread_id) else self._hold(self._blank(thread_id))

    def get(self, thread_id: str) -> Thread:
        if thread := self.peek(thread_id):
            return thread
        self.load([thread_id])
        return self.threads[thread_id]

    def load(self, thread_ids: Iterable[str]) -> None:
        """Have all these in memory, with at most one query."""
        if missing := {thread_id for thread_id in thread_ids if self.peek(thread_id) is None}:
            stored = storage.load_threads(self._database, missing)
            for thread_id in missing:
                self._hold(stored.get(thread_id) or self._blank(thread_id))

    def complete_journal(self, thread: Thread) -> None:
        if thread.journal_from:
            entries = storage.load_journal(self._database, thread) + thread.journal.entries
            thread.journal, thread.journal_from = visible_entries(entries, self._hidden(thread)), 0
            self.weigh(thread)

    def complete_checkpoints(self, thread: Thread) -> None:
        if thread.checkpoints_from:
            entries = storage.load_checkpoints(self._database, thread) + thread.checkpoints.entries
            thread.checkpoints, thread.checkpoints_from = (
                visible_checkpoints(entries, self._hidden(thread)),
                0,
            )
            self.weigh(thread)

    def _hidden(self, thread: Thread) -> dict[int, str]:
        return storage.load_hidden(self._database, thread) | thread.hidden if thread.head.has_hidden else {}

    def note_run(self, run_id: str, thread_id: str) -> None:
        self.known.add(run_id)
        self._run_threads[run_id] = thread_id

    def note_stored(self, thread: Thread) -> None:
        """DuckDB is about to have the thread."""
        self.known.add(thread.thread_id)
        self.weigh(thread)

    def peek_run(self, run_id: str) -> Thread | None:
        """The run's thread, if it is in memory."""
        thread = self.threads.get(self._run_threads.get(run_id, ""))
        if thread is not None and run_id in thread.runs:
            return thread
        self._run_threads.pop(run_id, None)
        return None

    def find_run(self, run_id: str) -> Thread | None:
        if thread := self.peek_run(run_id):
            return thread
        if not self.known.may_hold(run_id):
            return None
        stored = (self.get(thread_id) for thread_id in storage.threads_of_run(self._database, run_id))
        return next((thread for thread in stored if run_id in thread.runs), None)

    def weigh(self, thread: Thread) -> None:
        weight = _weight(thread)
        self._total_weight += weight - self._weights.get(thread.thread_id, 0)
        self._weights[thread.thread_id] = weight

    def trim(self, *unstored: Container[str]) -> None:
        """Drop the least recently used threads, but not those with changes that DuckDB lacks."""
        if self._total_weight <= self._capacity_rows:
            return
        for thread_id in list(self.threads)[:-1]:
            if not any(thread_id in thread_ids for thread_ids in unstored):
                for run_id in self.threads.pop(thread_id).runs:
                    self._run_threads.pop(run_id, None)
                self._total_weight -= self._weights.pop(thread_id)
                # Going some way below the limit keeps the next trim far off.
                if self._total_weight <= self._capacity_rows * 0.9:
                    return

    def _blank(self, thread_id: str) -> Thread:
        return Thread(thread_id, partition_of(thread_id, self._partitions))

    def _hold(self, thread: Thread) -> Thread:
        self.threads[thread.thread_id] = thread
        self._run_threads |= dict.fromkeys(thread.runs, thread.thread_id)
        self.weigh(thread)
        return thread
