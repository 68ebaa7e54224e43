"""A bridge's connection to the frame store, and the one thread that watches it for all subscribers."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from threadlog.log.frames.chunks import Chunk
from threadlog.log.frames.connect import connect_frames
from threadlog.log.frames.store import FrameStore, Retention
from threadlog.log.interface import Log
from threadlog.producers.stream.bell import Bell
from threadlog.producers.stream.outbox import Outbox
from threadlog.projections.waiting import off_loop
from threadlog.schemas.errors import LogClosed, ThreadlogError

T = TypeVar("T")

BUSY_POLL_SECONDS = 0.003
IDLE_POLL_SECONDS = 0.05
CLOSE_SECONDS = 5.0
_READER_THREADS = 4

logger = logging.getLogger("threadlog")


class Channel:
    def __init__(self, log: Log, retention: Retention, buffer_bytes: int) -> None:
        self._log, self._retention = log, retention
        self._store: FrameStore | None = None
        self._store_lock = threading.Lock()
        self._bells: dict[str, set[Bell]] = {}
        self._bells_lock = threading.Lock()
        self._is_watching = False
        self._has_written = threading.Event()
        # Its own threads, so that a stalled frame store cannot hold up reads of the log.
        self._executor = ThreadPoolExecutor(_READER_THREADS, "threadlog-frames-read")
        self.is_closed = False
        self.outbox = Outbox(self._append, buffer_bytes)

    def _connected(self) -> FrameStore:
        with self._store_lock:
            self._require_open()
            self._store = self._store or connect_frames(self._log, self._retention)
            return self._store

    def _require_open(self) -> None:
        if self.is_closed:
            raise LogClosed("the stream is closed")

    def _append(self, chunks: list[Chunk]) -> None:
        self._connected().append(chunks)
        self._has_written.set()

    async def read(self, run_id: str, work: Callable[[FrameStore], T], *, sync: bool) -> T:
        def run() -> T:
            store = self._connected()
            if sync:
                store.sync([run_id])
            return work(store)

        self._require_open()
        return await off_loop(self._executor, run)

    @contextmanager
    def watching(self, run_id: str) -> Iterator[Bell]:
        """A bell that rings when the run has new chunks."""
        bell = Bell()
        with self._bells_lock:
            self._bells.setdefault(run_id, set()).add(bell)
            if not self._is_watching:
                self._is_watching = True
                threading.Thread(target=self._watch, name="threadlog-frames-watch", daemon=True).start()
        try:
            yield bell
        finally:
            # No lock: the garbage collector may finish an abandoned subscription on any thread.
            self._bells.get(run_id, set()).discard(bell)

    def _watched_runs(self) -> list[str]:
        with self._bells_lock:
            self._bells = {run_id: bells for run_id, bells in self._bells.items() if bells}
            self._is_watching = bool(self._bells) and not self.is_closed
            return list(self._bells) if self._is_watching else []

    def _watch(self) -> None:
        interval = BUSY_POLL_SECONDS
        while run_ids := self._watched_runs():
            self._has_written.clear()
            try:
                store = self._connected()
                store.sync(run_ids)
                bells = [bell for run_id in store.runs_changed() for bell in [*self._bells.get(run_id, ())]]
            except ThreadlogError as error:
                logger.debug("cannot follow live frames: %s", error)
                bells = []
            for bell in bells:
                bell.ring()
            interval = BUSY_POLL_SECONDS if bells else min(interval * 1.2, IDLE_POLL_SECONDS)
            self._has_written.wait(interval)

    def close(self) -> None:
        self.outbox.close(CLOSE_SECONDS)
        with self._store_lock:
            self.is_closed = True
        self._executor.shutdown(wait=False)
        if self._store is not None:
            self._store.close()
