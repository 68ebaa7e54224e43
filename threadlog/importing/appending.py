"""Writing to a thread only while nobody else has, so that nothing is added twice or after a deletion."""

from collections.abc import Callable, Sequence
from functools import partial

from threadlog.importing.holdings import Holdings
from threadlog.importing.report import Reporter
from threadlog.importing.sources.records import SourceRun
from threadlog.producers import admitting
from threadlog.producers.command import Command
from threadlog.producers.rules import admission
from threadlog.projections.state import Thread
from threadlog.projections.waiting import blocking
from threadlog.schemas.base import Event, Fact
from threadlog.schemas.checkpoints import CheckpointSaved, WritesSaved
from threadlog.schemas.errors import Refusal
from threadlog.schemas.journal import JournalEntry

MAX_BATCH_EVENTS = 512
MAX_BATCH_BYTES = 2**20


class ThreadChanged(Refusal):
    """Somebody else wrote to the thread after it was surveyed."""


class Appender:
    """Gathers a thread's events into batches. Each counts whole or not at all."""

    def __init__(self, held: Holdings, reporter: Reporter, check_stop: Callable[[], None]) -> None:
        self._engine, self._thread_id, self._last_seq = held.engine, held.thread_id, held.last_seq
        self._reporter, self._check_stop = reporter, check_stop
        self._batch: list[Event] = []
        self._size = 0

    def add(self, event: Event, size: int) -> bool:
        """Return whether the batch is full."""
        self._batch.append(event)
        self._size += size
        return len(self._batch) >= MAX_BATCH_EVENTS or self._size >= MAX_BATCH_BYTES

    def commit(self) -> Sequence[Fact]:
        self._check_stop()
        events, self._batch, self._size = self._batch, [], 0
        if not events:
            return []

        def decide(thread: Thread, now: int) -> list[Event]:
            self._require_unchanged(thread)
            return events

        # Naming an index makes the batch void if anything at all lands between the check and it.
        command = Command(self._thread_id, decide, self._note, index="checkpoints")
        facts = blocking(self._engine.committer.run(command))
        self._reporter.count("events", added=sum(isinstance(event, JournalEntry) for event in events))
        self._reporter.count("checkpoints", added=sum(type(event) is CheckpointSaved for event in events))
        self._reporter.count("writes", added=sum(len(e.indexes) for e in events if type(e) is WritesSaved))
        return facts

    def put_run(self, run: SourceRun) -> None:
        """Under the same rules as any run: its key, its id and the thread must be free."""
        self._check_stop()
        decide = partial(self._run_events, run)
        blocking(admitting.admit(self._engine, self._thread_id, run.admitted, decide, self._note))
        self._reporter.count("runs", added=1)

    def _run_events(
        self, run: SourceRun, thread: Thread, claim: admission.Claim | None, now: int
    ) -> list[Event]:
        self._require_unchanged(thread)
        receipt = thread.receipts.get(run.admitted.run_id)
        is_waived = run.admitted.status == "success" and not (receipt and receipt.satisfied)
        fields = run.admitted.model_copy(update={"receipt_waived": is_waived})
        return [*admission.put(thread, fields, claim), run.usage, run.imported]

    def _require_unchanged(self, thread: Thread) -> None:
        if thread.head.gate.counted_seq != self._last_seq:
            raise ThreadChanged("another process kept writing to it; run the import again")

    def _note(self, thread: Thread, facts: Sequence[Fact]) -> Sequence[Fact]:
        self._last_seq = facts[-1].seq
        return facts
