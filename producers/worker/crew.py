"""The runs that one worker is carrying out, and taking over those that nobody is."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from threadlog.log.lru import WeightedCache
from threadlog.producers.rules import leases, outcomes, recovery
from threadlog.producers.rules.fencing import Fence
from threadlog.producers.rules.journal import journal_entry, with_owner
from threadlog.producers.worker import graphs
from threadlog.producers.worker.execution import Execution, Live, Setup
from threadlog.producers.worker.lease import Keeper, Lease
from threadlog.producers.worker.result import RunResult
from threadlog.projections.state import Run, Thread
from threadlog.schemas.base import Event, Fact
from threadlog.schemas.errors import CheckpointModeMismatch, OwnershipLost
from threadlog.schemas.journal import RECEIPT_EVENT_TYPE
from threadlog.schemas.runs import ACTIVE, RunStatusChanged

KEPT_RESULTS = 64

logger = logging.getLogger("threadlog")


@dataclass(frozen=True)
class Terms:
    worker_id: str
    lease_seconds: float
    grace_seconds: float


class Crew:
    def __init__(self, setup: Setup, terms: Terms, known_graphs: Mapping[str, graphs.Graph]) -> None:
        self._setup, self._engine, self._terms, self._graphs = setup, setup.engine, terms, known_graphs
        self._keeper = Keeper(setup.engine)
        self.tasks: dict[str, asyncio.Task[RunResult]] = {}
        self._leases: dict[asyncio.Task[RunResult], Lease] = {}
        self.results: WeightedCache[str, RunResult] = WeightedCache(KEPT_RESULTS)
        self.is_shut_down = False

    def launch(self, thread_id: str, run: Run, asked_at: float, live: Live | None) -> asyncio.Task[RunResult]:
        """Carry on a run that this worker has just been given."""
        lease = Lease(Fence(thread_id, run.run_id, run.epoch), self._terms.lease_seconds, asked_at)
        if self.is_shut_down:
            lease.stop("shutdown")
        execution = Execution(self._setup, self._graphs[run.assistant_id or ""], lease, live)
        self._keeper.keep(lease)
        # A run started from inside another graph must not inherit that graph's config.
        context = contextvars.copy_context()
        context.run(graphs.leave_parent_graph)
        task = self.tasks[run.run_id] = asyncio.create_task(self._execute(execution), context=context)
        self._leases[task] = lease
        task.add_done_callback(self._forget)
        return task

    async def _execute(self, execution: Execution) -> RunResult:
        await execution.carry_on()
        fence = execution.lease.fence
        self._keeper.drop(execution.lease)
        run = await self._engine.reads.thread(fence.thread_id, lambda thread: thread.runs.get(fence.run_id))
        if run is None:
            raise OwnershipLost(f"run {fence.run_id} has been deleted")
        return RunResult.of(fence.thread_id, run, execution.output, execution.interrupts)

    def _forget(self, task: asyncio.Task[RunResult]) -> None:
        lease = self._leases.pop(task)
        self._keeper.drop(lease)
        run_id = lease.fence.run_id
        if self.tasks.get(run_id) is task:
            del self.tasks[run_id]
        if not task.cancelled() and task.exception() is None and task.result().status not in ACTIVE:
            self.results.put(run_id, task.result(), 1)
        if not task.cancelled() and (error := task.exception()):
            logger.warning("left run %s unfinished: %s", lease.fence.run_id, error)

    async def take_over(self, thread_id: str, run: Run) -> asyncio.Future[RunResult] | None:
        """None if the run is no orphan, another worker was quicker, or this one cannot carry it on."""
        terms = self._terms
        if self.is_shut_down or not recovery.is_orphan(run, self._engine.clock(), terms.grace_seconds):
            return None
        if run.plan_seq is None:
            return await self._fail_unplanned(thread_id, run.run_id)
        if (graph := self._graphs.get(run.assistant_id or "")) is None:
            return None
        try:
            if run.cancel_action is None and run.finalizing_seq is None:
                await graphs.require_same_mode(self._setup.checkpointer, graph, thread_id)
        except CheckpointModeMismatch as error:
            logger.warning("not recovering run %s: %s", run.run_id, error)
            return None
        asked_at = time.monotonic()
        taken = await self._engine.change_runs(
            thread_id,
            lambda thread, now: recovery.take_over(
                thread, run.run_id, terms.worker_id, now, terms.lease_seconds, terms.grace_seconds
            ),
            lambda thread, facts: thread.runs[run.run_id] if facts else None,
        )
        return None if taken is None else self.launch(thread_id, taken, asked_at, None)

    async def _fail_unplanned(self, thread_id: str, run_id: str) -> asyncio.Future[RunResult] | None:
        """Close a run that was admitted through `log.runs`, as DeerFlow's sweeper would."""
        error = "Its owner stopped renewing the lease, and left no plan to resume from"
        failure = RunStatusChanged(
            run_id=run_id, status="error", error=error, stop_reason=outcomes.ORPHAN_RECOVERED
        )
        receipt = journal_entry(
            run_id, RECEIPT_EVENT_TYPE, "outputs", {"presented": 0, "paths": [], "by_tool": {}}
        )

        def decide(thread: Thread, now: int) -> list[Event]:
            run = thread.runs.get(run_id)
            if run is None or not recovery.is_orphan(run, now, self._terms.grace_seconds):
                return []
            owes_receipt = run.operation_kind == "run" and run_id not in thread.receipts
            takeover = leases.fence_out(run, self._terms.worker_id)
            return [takeover, with_owner(thread, receipt), failure] if owes_receipt else [takeover, failure]

        def closed(thread: Thread, facts: Sequence[Fact]) -> RunResult | None:
            return RunResult.of(thread_id, thread.runs[run_id]) if facts else None

        result = await self._engine.change_runs(thread_id, decide, closed)
        if result is None:
            return None
        done: asyncio.Future[RunResult] = asyncio.Future()
        done.set_result(result)
        return done

    async def shut_down(self, drain_seconds: float) -> None:
        self.is_shut_down = True
        if self._leases and drain_seconds > 0:
            await asyncio.wait(list(self._leases), timeout=drain_seconds)
        while self._leases:
            for lease in self._leases.values():
                lease.stop("shutdown")
            await asyncio.wait(list(self._leases))
