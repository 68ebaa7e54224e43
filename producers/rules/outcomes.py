"""The outcome that a worker chooses for a run, and the events that close it."""

from threadlog.producers.rules import checkpoints, status
from threadlog.projections.state import Run, Thread
from threadlog.schemas.base import Event
from threadlog.schemas.runs import RunFinalizing, RunStatusChanged

AWAITING_INPUT = "awaiting_input"
CANCELLED = "cancelled"
ROLLED_BACK = "rolled_back"
TIMED_OUT = "timeout"
ATTEMPTS_EXHAUSTED = "attempts_exhausted"
ORPHAN_RECOVERED = "orphan_recovered"


def finalizing(run: Run, intended: RunFinalizing) -> RunFinalizing:
    """A cancel request that came first wins over whatever the graph did."""
    if run.cancel_action == "rollback":
        return RunFinalizing(
            run_id=run.run_id, outcome="error", error="Rolled back by user", stop_reason=ROLLED_BACK
        )
    if run.cancel_action == "interrupt":
        return RunFinalizing(run_id=run.run_id, outcome="interrupted", stop_reason=CANCELLED)
    return intended


def close(thread: Thread, run_id: str, stop_reason: str | None) -> list[Event]:
    """Set the status that the receipt names. A rollback lands with it, before another run can start."""
    run, receipt = thread.runs[run_id], thread.receipts[run_id]
    if not run.is_active:
        return []
    # A receipt that something else wrote for the run names no outcome.
    outcome = receipt.outcome or "error"
    error = receipt.error if receipt.outcome else "The run's receipt was written before the run had finished"
    change = RunStatusChanged(run_id=run_id, status=outcome, error=error, stop_reason=stop_reason)
    undo = (
        checkpoints.roll_back(thread.checkpoints, run_id, run.admitted_seq)
        if stop_reason == ROLLED_BACK
        else []
    )
    return [*undo, *status.update(thread, run, change)]


def predecessor(thread: Thread) -> Run | None:
    """The unfinished work that a run with no new input carries on."""
    earlier = (run for run in thread.runs.values() if run.snapshot_seq and run.stop_reason != ROLLED_BACK)
    latest = max(earlier, key=lambda run: run.admitted_seq, default=None)
    return latest if latest is not None and latest.status != "success" else None
