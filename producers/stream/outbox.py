"""Published frames, from memory to the store, on a thread of their own."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from threadlog.log.frames.chunks import Chunk, Mark
from threadlog.producers.stream.bell import Bell
from threadlog.schemas.errors import ThreadlogError

CHUNK_BYTES = 128 * 2**10
MAX_OPEN_RUNS = 100_000
LINGER_SECONDS = 0.002
RETRY_SECONDS = 0.25
_FRAME_OVERHEAD_BYTES = 64

logger = logging.getLogger("threadlog")


@dataclass(slots=True)
class _Draft:
    head: Chunk
    lines: list[bytes] = field(default_factory=list)
    weight: int = 0


@dataclass(slots=True)
class _Publisher:
    epoch: int
    identity: int = field(default_factory=lambda: time.time_ns() // 1000 * 1000 + secrets.randbelow(1000))
    next_number: int = 0
    draft: _Draft | None = None
    """The queued chunk that it is adding to."""


class Outbox:
    """A failed write is retried until the outbox closes. Meanwhile frames past the bound are lost."""

    def __init__(self, append: Callable[[list[Chunk]], None], max_bytes: int) -> None:
        self._append, self._max_bytes = append, max_bytes
        self._lock = threading.Lock()
        self._publishers: dict[str, _Publisher] = {}
        self._queue: list[_Draft] = []
        self._drafting: list[_Publisher] = []
        self._weight = 0
        self._waiting: set[Bell] = set()
        self._waiting_for_batch: set[Bell] = set()
        self._is_writing = False
        self._is_stalled = False
        self._is_closing = False
        self._has_work, self._is_urgent = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="threadlog-frames", daemon=True)
        self._thread.start()

    def offer(self, run_id: str, epoch: int, line: bytes) -> bool:
        """Queue a frame, unless memory is at its bound."""
        with self._lock:
            if self._weight >= self._max_bytes:
                return False
            if publisher := self._publisher(run_id, epoch):
                draft = publisher.draft
                if draft is None or draft.weight >= CHUNK_BYTES:
                    draft = self._begin_draft(run_id, publisher)
                weight = len(line) + _FRAME_OVERHEAD_BYTES
                draft.lines.append(line)
                draft.weight += weight
                self._weight += weight
                publisher.next_number += 1
            return True

    def lose(self, run_id: str, epoch: int) -> None:
        """Record that a frame will never be stored."""
        with self._lock:
            if publisher := self._publisher(run_id, epoch):
                publisher.next_number += 1
                draft = publisher.draft
                if draft is None or draft.lines:
                    draft = self._begin_draft(run_id, publisher)
                draft.head = draft.head._replace(first=publisher.next_number, marks=Mark.AFTER_LOSS)

    def end(self, run_id: str, epoch: int) -> None:
        with self._lock:
            if publisher := self._publisher(run_id, epoch):
                draft = publisher.draft or self._begin_draft(run_id, publisher)
                draft.head = draft.head._replace(marks=draft.head.marks | Mark.ENDS)
                del self._publishers[run_id]

    def drop(self, run_id: str) -> None:
        with self._lock:
            self._publishers.pop(run_id, None)
            self._enqueue(_Draft(Chunk(run_id, marks=Mark.DROPS)))

    def _publisher(self, run_id: str, epoch: int) -> _Publisher | None:
        """None for an owner whom another in this same process has replaced. Epoch 0 is anyone's."""
        publisher = self._publishers.get(run_id)
        if publisher is None or epoch > publisher.epoch:
            publisher = self._publishers[run_id] = _Publisher(epoch)
            if len(self._publishers) > MAX_OPEN_RUNS:
                del self._publishers[next(iter(self._publishers))]
        return None if 0 < epoch < publisher.epoch else publisher

    def _begin_draft(self, run_id: str, publisher: _Publisher) -> _Draft:
        publisher.draft = _Draft(Chunk(run_id, publisher.identity, publisher.epoch, publisher.next_number))
        self._drafting.append(publisher)
        self._enqueue(publisher.draft)
        return publisher.draft

    def _enqueue(self, draft: _Draft) -> None:
        if not self._queue:
            self._has_work.set()
        self._queue.append(draft)

    async def flush(self, seconds: float) -> bool:
        """Wait until what is queued has been stored. A store that is known to be stalled gets no wait."""
        bell = Bell()
        with self._lock:
            if not self._queue and not self._is_writing:
                return True
            if self._is_stalled:
                return False
            (self._waiting if self._queue else self._waiting_for_batch).add(bell)
        self._is_urgent.set()
        has_rung = await bell.wait(seconds)
        with self._lock:
            self._is_stalled = self._is_stalled or not has_rung
            return not self._is_stalled

    def _work(self) -> None:
        while self._queue or not self._is_closing:
            self._has_work.wait()
            batch = self._take_batch()
            if batch and not self._store(batch):
                return
            with self._lock:
                self._weight -= sum(draft.weight for draft in batch)
                self._is_writing = self._is_stalled = False
                _ring(self._waiting_for_batch)
            # A lone frame goes at once, and those that follow it closely go together.
            self._is_urgent.wait(LINGER_SECONDS)

    def _take_batch(self) -> list[_Draft]:
        with self._lock:
            self._has_work.clear()
            self._is_urgent.clear()
            batch, self._queue = self._queue, []
            for publisher in self._drafting:
                publisher.draft = None
            self._drafting = []
            self._waiting_for_batch, self._waiting = self._waiting, set()
            self._is_writing = True
        return batch

    def _store(self, batch: list[_Draft]) -> bool:
        now = time.time_ns() // 1000
        chunks = [d.head._replace(size=len(d.lines), at=now, body=b"\n".join(d.lines)) for d in batch]
        has_warned = False
        while True:
            try:
                self._append(chunks)
                return True
            except ThreadlogError as error:
                if not has_warned:
                    logger.warning("live frames cannot be stored, and runs go on without them: %s", error)
                has_warned = True
            with self._lock:
                self._is_stalled = True
                _ring(self._waiting_for_batch)
                _ring(self._waiting)
            if self._is_closing:
                return False
            time.sleep(RETRY_SECONDS)

    def close(self, seconds: float) -> None:
        with self._lock:
            self._is_closing = True
            self._has_work.set()
            self._is_urgent.set()
        self._thread.join(seconds)


def _ring(bells: set[Bell]) -> None:
    while bells:
        bells.pop().ring()
