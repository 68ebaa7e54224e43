"""What the log holds of an unfinished run, and what its next owner has to do."""

from typing import Literal, NamedTuple

from threadlog.producers.rules import effects, leases
from threadlog.projections.state import Effect, Run, Thread
from threadlog.schemas.base import Event
from threadlog.schemas.runs import RunTakenOver

Action = Literal["fill_status", "hold", "close", "cancel", "give_up", "start", "resume", "fail"]

EXPLANATIONS: dict[Action, str] = {
    "fill_status": "fill in the status from the receipt",
    "hold": "wait for a person to resolve its effects",
    "close": "verify delivery and close the run; the graph does not run",
    "cancel": "carry out the cancel request",
    "give_up": "end it as an error: it has used all its attempts",
    "start": "run the graph from the input",
    "resume": "carry on from the last checkpoint, or only verify delivery if the graph had finished",
    "fail": "end it as an error: no worker admitted it, so none can resume it",
}


class Evidence(NamedTuple):
    run: Run
    checkpoint_id: str | None
    """The run's own latest checkpoint of the root graph."""
    has_writes: bool
    has_receipt: bool
    blocking_effects: list[Effect]


def evidence_of(thread: Thread, run_id: str) -> Evidence:
    """The thread's checkpoint index must be complete."""
    run = thread.runs[run_id]
    checkpoint_id, has_writes = None, False
    for entry in reversed(thread.checkpoints.entries):
        if entry.seq < run.admitted_seq or checkpoint_id:
            break
        if entry.run_id == run_id and entry.checkpoint_ns == "":
            has_writes |= entry.is_writes
            checkpoint_id = None if entry.is_writes else entry.checkpoint_id
    receipt = thread.receipts.get(run_id)
    has_receipt = receipt is not None and receipt.seq > (run.finalizing_seq or receipt.seq)
    return Evidence(run, checkpoint_id, has_writes, has_receipt, effects.blocking_effects(thread, run))


def next_action(evidence: Evidence, max_attempts: int) -> Action:
    """For the run's present owner."""
    run = evidence.run
    if run.plan_seq is None:
        return "fail"
    if evidence.has_receipt:
        return "fill_status"
    if evidence.blocking_effects:
        return "hold"
    if run.finalizing_seq is not None:
        return "close"
    if run.cancel_action is not None:
        return "cancel"
    if run.takeovers >= max_attempts:
        return "give_up"
    return "resume" if evidence.checkpoint_id or evidence.has_writes else "start"


def action_after_takeover(evidence: Evidence, max_attempts: int) -> Action:
    run = evidence.run
    taken = run._replace(takeovers=run.takeovers + (run.released is None))
    return next_action(evidence._replace(run=taken), max_attempts)


def is_orphan(run: Run, now: int, grace_seconds: float) -> bool:
    """A run that never had a lease may well be alive, under an owner that keeps no heartbeat."""
    has_no_lease = run.lease_expires_at is None and run.released is None
    return run.is_active and not has_no_lease and leases.has_lapsed(run, now, grace_seconds)


def take_over(
    thread: Thread, run_id: str, worker_id: str, now: int, lease_seconds: float, grace_seconds: float
) -> list[Event]:
    run = thread.runs.get(run_id)
    if run is None or not is_orphan(run, now, grace_seconds):
        return []
    if run.released == "effect_unresolved" and effects.blocking_effects(thread, run):
        return []
    lease = leases.later(now, lease_seconds)
    return [RunTakenOver(run_id=run_id, owner_worker_id=worker_id, lease_expires_at=lease)]
