"""Who may write for a run."""

from dataclasses import dataclass

from threadlog.projections.state import Thread
from threadlog.schemas.errors import OwnershipLost


@dataclass(slots=True, eq=False)
class Fence:
    """A writer's claim to a run, good for as long as the run's epoch is this one."""

    thread_id: str
    run_id: str
    epoch: int
    halted_by: BaseException | None = None
    """A failed journal entry or a refused action, which no checkpoint may pass over."""
    outlives_run: bool = False
    """For DeerFlow, which saves a rollback, a title and a duration after it has stored the run's end."""


def require_owner(thread: Thread, fence: Fence) -> None:
    run = thread.runs.get(fence.run_id)
    if run is None:
        raise OwnershipLost(f"run {fence.run_id} has been deleted")
    if run.epoch != fence.epoch:
        happened = "has been handed over" if run.released else f"now belongs to {run.owner_worker_id}"
        raise OwnershipLost(f"run {fence.run_id} {happened if run.is_active else 'was taken over'}")


def require_executing(thread: Thread, fence: Fence) -> None:
    """For what only a graph in progress may do. A tool's thread can outlive the run that started it."""
    run = thread.runs[fence.run_id]
    if fence.outlives_run and not run.is_active:
        later = (other for other in thread.runs.values() if other.admitted_seq > run.admitted_seq)
        if any(r.operation_kind == "run" and r.owner_worker_id != run.owner_worker_id for r in later):
            raise OwnershipLost(f"run {fence.run_id} has ended, and another worker has run the thread since")
    elif not run.is_active or run.finalizing_seq is not None:
        raise OwnershipLost(f"run {fence.run_id} is no longer executing")
    if fence.halted_by is not None:
        raise fence.halted_by
