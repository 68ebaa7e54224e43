"""Leases. Time never decides who may write: a lapsed lease only permits a takeover."""

import math
from datetime import datetime

from threadlog.projections.state import Run
from threadlog.schemas.base import Event
from threadlog.schemas.errors import InvalidInput
from threadlog.schemas.runs import LeaseRenewed, RunStatusChanged, RunTakenOver
from threadlog.schemas.values import from_micros

MICROS = 1_000_000
DEFAULT_LEASE_SECONDS = 30.0
DEFAULT_GRACE_SECONDS = 10.0
DEFAULT_MAX_ATTEMPTS = 3
# A century, which stands for infinity.
_LONGEST_SECONDS = 100 * 365 * 86_400


def later(now: int, seconds: float) -> datetime:
    if math.isnan(seconds):
        raise InvalidInput("a number of seconds cannot be NaN")
    return from_micros(now + int(max(-_LONGEST_SECONDS, min(seconds, _LONGEST_SECONDS)) * MICROS))


def has_lapsed(run: Run, now: int, grace_seconds: float) -> bool:
    return run.lease_expires_at is None or run.lease_expires_at < now - grace_seconds * MICROS


def renew(run: Run, owner_worker_id: str, renewal: LeaseRenewed) -> list[Event]:
    is_owner = run.is_active and run.owner_worker_id == owner_worker_id and run.released is None
    return [renewal] if is_owner else []


def fence_out(run: Run, new_owner: str | None) -> RunTakenOver:
    """End the present owner's epoch, for a run that is about to be closed."""
    lease = None if run.lease_expires_at is None else from_micros(run.lease_expires_at)
    return RunTakenOver(run_id=run.run_id, owner_worker_id=new_owner, lease_expires_at=lease)


def fail_orphan(run: Run, now: int, grace_seconds: float, failure: RunStatusChanged) -> list[Event]:
    if run.is_active and has_lapsed(run, now, grace_seconds):
        return [fence_out(run, run.owner_worker_id), failure]
    return []
