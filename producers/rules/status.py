"""How a run's status may change."""

from threadlog.projections.state import Run, Thread
from threadlog.schemas.base import Event
from threadlog.schemas.errors import ReceiptMissing
from threadlog.schemas.runs import (
    ACTIVE,
    CancelRequested,
    RunFields,
    RunStatusChanged,
    UsageRecorded,
)


def check_receipt(thread: Thread, change: RunStatusChanged | RunFields) -> None:
    """No receipt, no success."""
    if change.status != "success" or change.receipt_waived:
        return
    receipt = thread.receipts.get(change.run_id)
    if receipt is None:
        raise ReceiptMissing(f"run {change.run_id} cannot succeed: its delivery receipt is not in the log")
    if not receipt.satisfied:
        raise ReceiptMissing(f"run {change.run_id} cannot succeed: its delivery receipt is not satisfied")


def may_become(run: Run, status: str) -> bool:
    """An interrupted run may still learn its final outcome, as in a rollback, but never runs again."""
    return run.is_active or (run.status == "interrupted" and status not in ACTIVE)


def start(run: Run) -> list[Event]:
    return [RunStatusChanged(run_id=run.run_id, status="running")] if run.status == "pending" else []


def update(thread: Thread, run: Run, change: RunStatusChanged) -> list[Event]:
    if not may_become(run, change.status):
        return []
    check_receipt(thread, change)
    return [change]


def finalize_unless_cancelled(thread: Thread, run: Run, change: RunStatusChanged) -> list[Event]:
    return update(thread, run, change) if run.is_active and run.cancel_action is None else []


def complete(thread: Thread, run: Run, change: RunStatusChanged, usage: UsageRecorded) -> list[Event]:
    if run.status == change.status:
        return [usage] if change.error in (None, run.error) else [usage, change]
    if run.is_active or (run.status, change.status) == ("interrupted", "error"):
        return [usage, *update(thread, run, change)]
    return []


def request_cancel(run: Run, request: CancelRequested) -> list[Event]:
    """The earliest request stands, and one that comes after the outcome was chosen is too late."""
    return [request] if run.is_active and run.cancel_action is None and run.finalizing_seq is None else []
