"""Following the log: judging each record, folding those that count, and loading DuckDB in batches."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import duckdb

from threadlog.log.facts import DECODED_AT_ONCE, FactReader
from threadlog.log.gate import Void
from threadlog.log.interface import Log
from threadlog.projections import fold, memory, storage
from threadlog.projections.changes import Changes, Place, SetAside
from threadlog.projections.database import Database, record_crc
from threadlog.projections.progress import Progress
from threadlog.projections.state import Thread
from threadlog.projections.thread_cache import DEFAULT_CACHE_ROWS, ThreadCache
from threadlog.schemas.base import Fact
from threadlog.schemas.codec import NotAnEvent
from threadlog.schemas.control import Fragment
from threadlog.schemas.errors import LogClosed, LogDamaged, ProjectionFailed
from threadlog.schemas.runs import RunAdmitted

T = TypeVar("T")
Watcher = Callable[[Thread, Sequence[Fact]], None]

FLUSH_RECORDS = 16_384
COUNTED_BATCH_SEQS = 16_384


class Projector:
    """All of its state is under `lock`, which `locked` takes.

    DuckDB holds the log up to some positions. What came after is in `_changes`, or in `_flushing` on
    its way there, and the threads that it touched stay in the cache meanwhile.
    """

    def __init__(self, log: Log, *, cache_rows: int = DEFAULT_CACHE_ROWS) -> None:
        self.log = log
        self.reader = FactReader(log)
        self.database = Database(log)
        self.lock = threading.RLock()
        self.watchers: dict[tuple[int, int], Watcher] = {}
        """By writer and group number: called when that group counts, with its thread just after."""
        self.positions: list[int] = []
        """The seq up to which each partition has been folded."""
        self.is_ready = False
        self.may_hold_erased = False
        """Set when there may be an erasure whose bytes have yet to be purged from this slot."""
        self._is_closed = False
        self._cache_rows = cache_rows
        self._changes = Changes()
        self._flushing: tuple[Changes, Future[None], list[int]] | None = None
        self._flusher = ThreadPoolExecutor(1, "threadlog-flush")

    def locked(self, work: Callable[[], T]) -> T:
        """Do `work` under the lock. If DuckDB fails, reopen it and try again, then rebuild and try again."""
        with self.lock:
            failures = 0
            while True:
                if self._is_closed:
                    raise LogClosed("the log is closed")
                try:
                    if not self.is_ready:
                        self._start()
                    return work()
                except duckdb.Error as error:
                    if memory.grew_after(error):
                        self._stop(discard=False)
                        continue
                    failures += 1
                    self._stop(discard=failures == 2)
                    if failures == 3:
                        raise ProjectionFailed(f"cannot keep {self.database.path}: {error}") from error

    def _start(self) -> None:
        self.positions = self.database.open()
        self._stored_positions = list(self.positions)
        self.cache = ThreadCache(self.database, self.log.identity.partitions, self._cache_rows)
        self._changes = Changes()
        self.is_ready = self.may_hold_erased = True

    def _stop(self, *, discard: bool) -> None:
        self.is_ready = False
        if self._flushing is not None:
            self._flushing[1].exception()
            self._flushing = None
        if discard:
            self.database.discard()
        self.database.close()

    def rebuild(self, progress: Progress | None = None) -> None:
        """Throw the projection away and replay the whole log."""
        with self.lock:
            self._stop(discard=True)
            self.reader.forget()
            self.locked(lambda: self.catch_up(progress=progress))
            self.locked(self.flush)

    def rewrite(self) -> None:
        """Leave no trace of deleted rows, in memory or in DuckDB's file. Call it through `locked`."""
        self.flush()
        self._stop(discard=False)
        self.reader.forget()
        try:
            self.database.rewrite()
        except duckdb.Error:
            self.database.discard()
        self._start()

    def catch_up(self, partitions: Iterable[int] | None = None, progress: Progress | None = None) -> None:
        """Fold the partitions up to their ends as they are now, however fast others append."""
        ends = self.log.ends()
        for partition in range(len(ends)) if partitions is None else partitions:
            while self.positions[partition] < ends[partition]:
                if records := self.log.read(partition, self.positions[partition], ends[partition]):
                    self._fold_records(partition, records)
                else:
                    self._fold(partition, [], [], ends[partition], {})
                if progress:
                    progress(sum(self.positions), sum(ends))

    def take_own(self, partition: int, records: Sequence[Fact]) -> None:
        """Fold records that this process has just appended, without reading them back if none is between."""
        first, last = records[0].seq, records[-1].seq
        if first == self.positions[partition] + 1 and last == first + len(records) - 1:
            self._fold(partition, records, [], last, {})
        elif self.positions[partition] < last:
            self.catch_up([partition])

    def _fold_records(self, partition: int, records: Sequence[tuple[int, bytes]]) -> None:
        decode = self.reader.decode
        waiting: dict[int, Fact] = {}
        for start in range(0, len(records), DECODED_AT_ONCE):
            decoded, junk = [], []
            for seq, value in records[start : start + DECODED_AT_ONCE]:
                try:
                    decoded.append(Fact._make((seq, *decode(value), len(value))))
                except NotAnEvent as error:
                    junk.append(SetAside(None, partition, seq, f"junk: {error}"))
            self._fold(partition, decoded, junk, seq, waiting)

    def _fold(
        self,
        partition: int,
        records: Sequence[Fact],
        junk: list[SetAside],
        through: int,
        waiting: dict[int, Fact],
    ) -> None:
        """`waiting` holds the records of groups that have yet to end."""
        self.cache.load({record.stamp.thread_id for record in records})
        changes = self._changes
        try:
            self._judge(partition, records, changes, waiting)
        except BaseException:
            # Part of the batch is applied, so memory can no longer be trusted. DuckDB still can.
            self._stop(discard=False)
            raise
        changes.set_aside += junk
        self.may_hold_erased |= bool(changes.erasures)
        changes.weight += through - self.positions[partition]
        self.positions[partition] = through
        if changes.weight >= FLUSH_RECORDS:
            self.begin_flush()
        self.trim()

    def _judge(
        self, partition: int, records: Sequence[Fact], changes: Changes, waiting: dict[int, Fact]
    ) -> None:
        threads, watchers = self.cache.threads, self.watchers
        voids: list[Void] = []
        for record in records:
            seq, stamp = record[0], record[1]
            thread = threads[stamp.thread_id]
            if thread.partition != partition:
                changes.set_aside.append(SetAside(None, partition, seq, "junk: is in the wrong partition"))
                continue
            changes.threads[stamp.thread_id] = thread
            members = thread.head.gate.offer(seq, stamp, voids)
            if voids:
                changes.set_aside += [SetAside(stamp.thread_id, partition, *void) for void in voids]
                voids.clear()
            if stamp.group_size > 1:
                waiting[seq] = record
            if not members:
                continue
            facts = (record,) if len(members) == 1 else self._group(partition, members, waiting)
            for fact in facts:
                fold.apply(thread, fact, seq, changes)
                if type(fact.event) is RunAdmitted:
                    self.cache.note_run(fact.event.run_id, stamp.thread_id)
            if watchers and (watcher := watchers.pop((stamp.writer, stamp.number), None)):
                watcher(thread, facts)

    def _group(self, partition: int, members: Sequence[int], waiting: dict[int, Fact]) -> Sequence[Fact]:
        """A complete group's events. Its first records may have come in an earlier batch."""
        if earlier := [seq for seq in members if seq not in waiting]:
            waiting |= {record.seq: record for record in self.reader.records(partition, earlier)}
        facts, fragments = [], []
        for seq in members:
            record = waiting.pop(seq)
            if type(record.event) is not Fragment:
                facts.append(record)
                continue
            fragments.append(record)
            if len(fragments) == record.event.parts:
                try:
                    facts.append(self.reader.join(fragments))
                except NotAnEvent as error:
                    self._changes.set_aside.append(SetAside(None, partition, seq, f"junk: {error}"))
                fragments = []
        return facts

    def counted_after(self, partition: int, after: int) -> tuple[list[Place], int]:
        """The next events of a partition in the order in which they counted, and the position after them.

        `after` is a position: all groups whose last record is at or before it are left out, whole.
        """
        through = min(after + COUNTED_BATCH_SEQS, self.positions[partition])
        stored_through = min(through, self._stored_positions[partition])
        places = storage.load_places(self.database, partition, after, stored_through)
        if through > stored_through:
            for changes in [self._flushing[0], self._changes] if self._flushing else [self._changes]:
                places += changes.places(partition, max(after, stored_through), through)
        return sorted(places, key=lambda place: (place.commit_seq, place.seq)), max(after, through)

    @property
    def has_unstored_erasures(self) -> bool:
        return bool(self._changes.erasures or (self._flushing and self._flushing[0].erasures))

    def trim(self) -> None:
        if self._flushing is not None and self._flushing[1].done():
            self._finish_flush()
        self.cache.trim(self._changes.threads, self._flushing[0].threads if self._flushing else ())

    def begin_flush(self) -> None:
        """Hand the changes to a background write. One goes at a time, so replay waits for DuckDB."""
        self._finish_flush()
        changes = self._changes
        if not changes.weight:
            return
        positions = [
            (partition, seq, record_crc(self.log, partition, seq))
            for partition, seq in enumerate(self.positions)
            if seq
        ]
        for thread in changes.threads.values():
            self.cache.note_stored(thread)
        batch = storage.batch_of(changes, positions)
        try:
            written = self._flusher.submit(storage.write, self.database, batch)
        except RuntimeError:  # Python is exiting, and takes no more background work.
            storage.write(self.database, batch)
            written = Future()
            written.set_result(None)
        self._flushing = (changes, written, list(self.positions))
        self._changes = Changes()

    def _finish_flush(self) -> None:
        if self._flushing is not None:
            self._flushing[1].result()
            self._stored_positions = self._flushing[2]
            self._flushing = None

    def flush(self) -> None:
        """Bring DuckDB up to `positions`."""
        self.begin_flush()
        self._finish_flush()
        self.trim()

    def close(self) -> None:
        with self.lock:
            try:
                if self.is_ready and not self._is_closed:
                    self.flush()
            except (duckdb.Error, LogDamaged):
                pass  # The next start replays what is missing.
            finally:
                self._is_closed = True
                self._stop(discard=False)
                self._flusher.shutdown()
