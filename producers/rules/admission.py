"""Admitting runs: one active run per thread, and one run per idempotency key."""

import hashlib
from typing import NamedTuple

from threadlog.producers.rules import leases, status
from threadlog.producers.rules.rows import run_row
from threadlog.projections.state import Run, Thread
from threadlog.schemas.base import INTERNAL_THREAD_PREFIX, Event
from threadlog.schemas.control import KeyClaimed, KeyReleased
from threadlog.schemas.errors import IdempotencyConflict, Refusal, RunExists, RunFinished, ThreadBusy
from threadlog.schemas.runs import ACTIVE, RunAdmitted, RunFields, RunRevised, RunStatusChanged

SUPERSEDED = "Cancelled by newer run"


class ClaimLost(Refusal):
    """Another thread took the idempotency key before this one used it."""


class Claim(NamedTuple):
    """The one thread that may admit a run under a key."""

    thread_id: str
    seq: int
    at: int


def key_digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def thread_of_key(key: str) -> str:
    return f"{INTERNAL_THREAD_PREFIX}key/{key_digest(key)}"


def claim_on(key_thread: Thread) -> Claim | None:
    head = key_thread.head
    return None if head.claimed_for is None else Claim(head.claimed_for, head.claim_seq, head.claimed_at)


def claim_key(key_thread: Thread, thread_id: str, replacing: Claim | None) -> list[Event]:
    return [KeyClaimed(for_thread_id=thread_id)] if claim_on(key_thread) == replacing else []


def release_key(thread: Thread, key: str, claim: Claim) -> list[Event]:
    """Make sure that no admission still on its way can use the claim."""
    refuse_used_key(thread, key)
    return (
        []
        if _is_released(thread, key, claim)
        else [KeyReleased(key_digest=key_digest(key), claim_seq=claim.seq)]
    )


def refuse_used_key(thread: Thread, key: str, unless_by: str | None = None) -> None:
    for run in thread.runs.values():
        if run.idempotency_key == key and run.run_id != unless_by:
            raise IdempotencyConflict("the idempotency key has been used", run_row(thread.thread_id, run))


def _is_released(thread: Thread, key: str, claim: Claim) -> bool:
    return thread.head.released_claims.get(key_digest(key), 0) >= claim.seq


def _check_key(thread: Thread, fields: RunFields, claim: Claim | None, unless_by: str | None) -> None:
    if fields.idempotency_key is not None and claim is not None:
        refuse_used_key(thread, fields.idempotency_key, unless_by)
        if _is_released(thread, fields.idempotency_key, claim):
            raise ClaimLost


def admit(
    thread: Thread, admitted: RunAdmitted, claim: Claim | None, now: int, grace_seconds: float | None
) -> list[Event]:
    """With `grace_seconds`, the `interrupt` and `rollback` strategies close the active run if they may."""
    _check_key(thread, admitted, claim, unless_by=None)
    if admitted.run_id in thread.runs:
        raise RunExists(f"run {admitted.run_id} already exists")
    active = thread.active_run
    if active is None:
        return [admitted]
    if grace_seconds is None or admitted.multitask_strategy not in ("interrupt", "rollback"):
        raise _busy(thread, active)
    return [*_supersede(thread, active, admitted.owner_worker_id, now, grace_seconds), admitted]


def _supersede(thread: Thread, active: Run, owner: str | None, now: int, grace_seconds: float) -> list[Event]:
    is_own = active.owner_worker_id == owner
    lapsed = leases.has_lapsed(active, now, grace_seconds)
    if not lapsed and not is_own:
        raise _busy(thread, active, "owned by another worker")
    if active.operation_kind != "run" and (active.lease_expires_at is None or not lapsed):
        raise _busy(thread, active, f"which is a {active.operation_kind.replace('_', ' ')}")
    interrupted = RunStatusChanged(run_id=active.run_id, status="interrupted", error=SUPERSEDED)
    return [interrupted] if is_own else [leases.fence_out(active, owner), interrupted]


def put(thread: Thread, fields: RunFields, claim: Claim | None) -> list[Event]:
    """Add a run, or replace the fields of one that exists."""
    _check_key(thread, fields, claim, unless_by=fields.run_id)
    run, active = thread.runs.get(fields.run_id), thread.active_run
    if run is not None and fields.status != run.status and not status.may_become(run, fields.status):
        raise RunFinished(f"run {run.run_id} ended as {run.status} and cannot become {fields.status}")
    if fields.status in ACTIVE and active is not None and active.run_id != fields.run_id:
        raise _busy(thread, active)
    if run is None or run.status != fields.status:
        status.check_receipt(thread, fields)
    if run is None:
        return [RunAdmitted(**vars(fields))]
    revised = RunRevised(**vars(fields))
    changes_hands = run.is_active and run.owner_worker_id not in (None, fields.owner_worker_id)
    return [leases.fence_out(run, fields.owner_worker_id), revised] if changes_hands else [revised]


def _busy(thread: Thread, active: Run, detail: str = "") -> ThreadBusy:
    message = f"thread {thread.thread_id} already has an active run, {active.run_id} {detail}"
    return ThreadBusy(message.rstrip(), active.run_id)
