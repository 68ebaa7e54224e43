"""Which runs this handle owns, so that its writes for them are judged by their epochs."""

from collections.abc import Sequence
from contextvars import ContextVar

from threadlog.producers.rules.fencing import Fence
from threadlog.projections.state import Thread
from threadlog.schemas.base import Fact
from threadlog.schemas.runs import RunAdmitted, RunImported, RunTakenOver

acting_for: ContextVar[Fence | None] = ContextVar("threadlog_acting_for", default=None)
"""Set by a worker around a run. Its graph, tools and threads inherit it."""


class Ownership:
    """A lost run is remembered for good. One that this handle finished or let go of is forgotten."""

    def __init__(self) -> None:
        self._by_run: dict[str, Fence] = {}
        self._by_thread: dict[str, Fence] = {}

    def fences(self, thread_id: str, run_id: str | None) -> tuple[Fence, ...]:
        """With no run id, a write is taken to be for the run that this handle last got on the thread."""
        acting = acting_for.get()
        if acting is not None and acting.thread_id == thread_id and run_id in (None, acting.run_id):
            return (acting,)
        fence = self._by_thread.get(thread_id) if run_id is None else self._by_run.get(run_id)
        return (fence,) if fence is not None and fence.thread_id == thread_id else ()

    def detach(self, run_id: str) -> Fence | None:
        """The run's fence, for `acting_for`. Writes that name no run are no longer taken to be this run's."""
        fence = self._by_run.get(run_id)
        if fence is not None and self._by_thread.get(fence.thread_id) is fence:
            self._by_thread.pop(fence.thread_id, None)
        return fence

    def epoch_of(self, run_id: str) -> int:
        """The epoch under which the caller writes for the run, or 0."""
        acting = acting_for.get()
        fence = acting if acting is not None and acting.run_id == run_id else self._by_run.get(run_id)
        return fence.epoch if fence else 0

    def note(self, thread: Thread, facts: Sequence[Fact]) -> None:
        """Learn from run events that this handle wrote."""
        for fact in facts:
            run_id = fact.run_id or ""
            run = thread.runs.get(run_id)
            if run is None or not run.is_active or run.released or type(fact.event) is RunImported:
                fence = self._by_run.pop(run_id, None)
                if fence is not None and self._by_thread.get(thread.thread_id) is fence:
                    del self._by_thread[thread.thread_id]
            elif type(fact.event) in (RunAdmitted, RunTakenOver):
                self._by_run[run_id] = fence = Fence(thread.thread_id, run_id, run.epoch)
                self._by_thread.pop(thread.thread_id, None)
                # A worker's graph always names its run, so other checkpoints are not that run's.
                if run.plan_seq is None:
                    self._by_thread[thread.thread_id] = fence
