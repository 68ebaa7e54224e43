"""The end of a run, in the order of its evidence: the outcome, then the receipt, then the status."""

import asyncio
from collections.abc import Sequence

from threadlog.producers.command import no_answer
from threadlog.producers.rules import outcomes
from threadlog.producers.rules.delivery import PRESENTED_EVENT_TYPE, Presentation, receipt_for
from threadlog.producers.worker import outputs
from threadlog.producers.worker.context import RunScope
from threadlog.projections.state import Thread
from threadlog.schemas.base import Event, Fact
from threadlog.schemas.errors import LimitExceeded, OwnershipLost
from threadlog.schemas.journal import JournalEntry
from threadlog.schemas.runs import OutputFile, OutputsSnapshotted, RunFinalizing
from threadlog.schemas.values import load_json


async def finalize(scope: RunScope, intended: RunFinalizing, entries: Sequence[Event] = ()) -> RunFinalizing:
    """Fix the outcome. From here the run takes no checkpoint, action or cancel request."""
    fence = scope.fence

    def decide(thread: Thread, now: int) -> list[Event]:
        run = thread.runs[fence.run_id]
        if not run.is_active:
            raise OwnershipLost(f"run {fence.run_id} was closed as {run.status} by someone else")
        if fence.halted_by is not None and intended.outcome == "success":
            raise fence.halted_by
        return [*entries, outcomes.finalizing(run, intended)]

    def chosen(thread: Thread, facts: Sequence[Fact]) -> RunFinalizing:
        assert isinstance(facts[-1].event, RunFinalizing)
        return facts[-1].event

    return await scope.engine.change_runs(fence.thread_id, decide, chosen, (fence,))


async def write_receipt(scope: RunScope, finalizing: RunFinalizing) -> None:
    before: Sequence[OutputFile] = ()
    after: Sequence[OutputFile] = ()
    presentations: Sequence[Presentation] = ()
    scan_error = None
    fence = scope.fence
    snapshot_seq, presented_seqs = await scope.engine.reads.thread(
        fence.thread_id,
        lambda thread: _delivery_seqs(thread, fence.run_id),
        "journal" if scope.output_dir else None,
    )
    if scope.output_dir is not None and snapshot_seq is not None:
        snapshot, *entries = await scope.engine.reads.facts(fence.thread_id, [snapshot_seq, *presented_seqs])
        assert isinstance(snapshot.event, OutputsSnapshotted)
        before = snapshot.event.files
        contents = [load_json(fact.event.content) for fact in entries if isinstance(fact.event, JournalEntry)]
        presentations = [Presentation(shown["tool"], path) for shown in contents for path in shown["paths"]]
        try:
            after = await asyncio.to_thread(outputs.scan, scope.output_dir)
        except (OSError, LimitExceeded) as error:
            scan_error = f"the output folder cannot be read: {error}"
    receipt = receipt_for(finalizing, scope.run.user_id, before, after, presentations, scan_error)
    await scope.engine.change_runs(
        fence.thread_id,
        lambda thread, now: [] if fence.run_id in thread.receipts else [receipt],
        no_answer,
        (fence,),
    )


def _delivery_seqs(thread: Thread, run_id: str) -> tuple[int | None, list[int]]:
    """The run's snapshot, and what it and the runs that it carries on have presented."""
    run = thread.runs.get(run_id)
    snapshot_seq = run.snapshot_seq if run else None
    seqs: list[int] = []
    while run is not None:
        seqs += [
            e.seq for e in thread.journal.by_run.get(run.run_id, ()) if e.event_type == PRESENTED_EVENT_TYPE
        ]
        earlier = thread.runs.get(run.follow_up_to_run_id or "")
        run = earlier if earlier is not None and earlier.admitted_seq < run.admitted_seq else None
    return snapshot_seq, sorted(seqs)


async def write_status(scope: RunScope, finalizing: RunFinalizing) -> None:
    fence, stop_reason = scope.fence, finalizing.stop_reason
    await scope.engine.change_runs(
        fence.thread_id,
        lambda thread, now: outcomes.close(thread, fence.run_id, stop_reason),
        no_answer,
        (fence,),
        "checkpoints" if stop_reason == outcomes.ROLLED_BACK else None,
    )
