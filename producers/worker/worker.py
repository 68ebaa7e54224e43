"""`log.worker(...)`: runs graphs, and finishes the runs of workers that died."""

import asyncio
import logging
import os
import socket
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, Unpack

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, StreamMode

from threadlog.producers import admitting
from threadlog.producers.checkpoints.saver import Checkpointer
from threadlog.producers.engine import Engine
from threadlog.producers.recovery import (
    Orphan,
    find_orphans,
)
from threadlog.producers.rules import admission, outcomes
from threadlog.producers.rules.leases import (
    DEFAULT_GRACE_SECONDS,
    DEFAULT_LEASE_SECONDS,
    DEFAULT_MAX_ATTEMPTS,
    later,
)
from threadlog.producers.run_store import RunStore, admission_event
from threadlog.producers.stream import StreamBridge
from threadlog.producers.worker import graphs as graph_state
from threadlog.producers.worker.context import RunContext
from threadlog.producers.worker.crew import Crew, Terms
from threadlog.producers.worker.execution import Live, Setup
from threadlog.producers.worker.lease import POLL_SECONDS
from threadlog.producers.worker.options import Folder, RunOptions, Strategy
from threadlog.producers.worker.outputs import folder_of_thread
from threadlog.producers.worker.result import RunResult
from threadlog.projections.state import Thread
from threadlog.schemas.base import Event, check_thread_id
from threadlog.schemas.errors import (
    IdempotencyConflict,
    InvalidInput,
    LogClosed,
    NotFound,
    OwnershipLost,
    ThreadBusy,
    ThreadlogError,
)
from threadlog.schemas.runs import ACTIVE, CancelAction, RunAdmitted, RunPlanned

MIN_LEASE_SECONDS = 0.5
MAX_RECOVERING = 64
_CANCEL_PATIENCE_SECONDS = 30.0

logger = logging.getLogger("threadlog")


class Worker:
    """Used with `async with`, it sweeps for orphans in the background and hands its runs over at the end."""

    def __init__(
        self,
        engine: Engine,
        checkpointer: Checkpointer,
        stream: StreamBridge,
        graphs: Mapping[str, graph_state.Graph],
        *,
        lease_seconds: float = DEFAULT_LEASE_SECONDS,
        grace_seconds: float = DEFAULT_GRACE_SECONDS,
        max_attempts: int = DEFAULT_MAX_ATTEMPTS,
        outputs: Folder | None = None,
        config: RunnableConfig | None = None,
        context: Callable[[RunContext], Any] | None = None,
        stream_modes: Sequence[StreamMode] = ("updates", "custom"),
        worker_id: str | None = None,
    ) -> None:
        if not (lease_seconds >= MIN_LEASE_SECONDS and grace_seconds >= 0 and max_attempts >= 1):
            raise InvalidInput(
                f"lease_seconds must be at least {MIN_LEASE_SECONDS}, grace_seconds 0 and max_attempts 1"
            )
        self.worker_id = worker_id or f"{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:8]}"
        self._engine, self._runs = engine, RunStore(engine)
        self._graphs = {
            name: graph_state.bound_to(checkpointer, name, graph) for name, graph in graphs.items()
        }
        self._outputs = None if outputs is None else Path(outputs).absolute()
        self._terms = Terms(self.worker_id, lease_seconds, grace_seconds)
        self._setup = Setup(engine, checkpointer, max_attempts, config or {}, context, stream, stream_modes)
        self.crew = Crew(self._setup, self._terms, self._graphs)
        self._sweeper: asyncio.Task[None] | None = None
        self._recovering: set[asyncio.Future[RunResult]] = set()

    async def run(
        self, graph: str, input: Any, *, thread_id: str, **options: Unpack[RunOptions]
    ) -> RunResult:
        """Start a run, with the options of `start`, and wait for it. Cancelling the wait does not stop it."""
        return await self.wait(await self.start(graph, input, thread_id=thread_id, **options))

    async def resume(
        self, graph: str, answer: Any, *, thread_id: str, **options: Unpack[RunOptions]
    ) -> RunResult:
        """Answer the interrupt that the thread is waiting on, in a new run."""
        return await self.run(graph, Command(resume=answer), thread_id=thread_id, **options)

    async def start(
        self,
        graph: str,
        input: Any,
        *,
        thread_id: str,
        run_id: str | None = None,
        user_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        config: RunnableConfig | None = None,
        multitask_strategy: Strategy = "reject",
        idempotency_key: str | None = None,
        timeout_seconds: float | None = None,
        output_dir: Folder | None = None,
    ) -> str:
        """Admit a run, set it going and return its id. A repeated idempotency key gives the first run's."""
        check_thread_id(thread_id)
        if self.crew.is_shut_down:
            raise LogClosed("the worker has been shut down")
        if graph not in self._graphs:
            raise InvalidInput(
                f"this worker has no graph {graph!r}; it has {', '.join(self._graphs) or 'none'}"
            )
        if multitask_strategy not in ("reject", "interrupt", "rollback"):
            raise InvalidInput("multitask_strategy must be reject, interrupt or rollback")
        if output_dir is None and self._outputs is not None:
            output_dir = folder_of_thread(self._outputs, thread_id)
        admitted = admission_event(
            run_id=run_id or str(uuid.uuid4()),
            assistant_id=graph,
            user_id=user_id,
            metadata=metadata,
            kwargs=None,
            multitask_strategy=multitask_strategy,
            idempotency_key=idempotency_key,
            owner_worker_id=self.worker_id,
        )
        plan = RunPlanned(
            run_id=admitted.run_id,
            input=self._setup.checkpointer.serializer.pack("the run's input", input),
            config=graph_state.lasting_config(config),
            output_dir=None if output_dir is None else str(Path(output_dir).absolute()),
            deadline=None if timeout_seconds is None else later(self._engine.clock(), timeout_seconds),
        )
        await graph_state.require_same_mode(self._setup.checkpointer, self._graphs[graph], thread_id)
        try:
            # Shielded, so that a run that is admitted is also launched.
            await asyncio.shield(self._admit_in_turn(thread_id, admitted, plan, Live(input, config or {})))
        except IdempotencyConflict as conflict:
            first = conflict.existing or {}
            if (first.get("thread_id"), first.get("user_id")) != (thread_id, user_id):
                raise IdempotencyConflict("the idempotency key was used for another thread or user") from None
            return str(first["run_id"])
        return admitted.run_id

    async def _admit_in_turn(
        self, thread_id: str, admitted: RunAdmitted, plan: RunPlanned, live: Live
    ) -> None:
        """Under `interrupt` and `rollback`, the active run is cancelled and fully closed first."""
        is_continuation = live.input is None or isinstance(live.input, Command)

        def decide(thread: Thread, claim: admission.Claim | None, now: int) -> Sequence[Event]:
            earlier = outcomes.predecessor(thread) if is_continuation else None
            fields = {
                "lease_expires_at": later(now, self._terms.lease_seconds),
                "follow_up_to_run_id": earlier.run_id if earlier else None,
            }
            return [*admission.admit(thread, admitted.model_copy(update=fields), claim, now, None), plan]

        action: CancelAction = "rollback" if admitted.multitask_strategy == "rollback" else "interrupt"
        give_up_at = time.monotonic() + self._patience_seconds
        while True:
            asked_at = time.monotonic()
            try:
                run = await admitting.admit(
                    self._engine,
                    thread_id,
                    admitted,
                    decide,
                    lambda thread, facts: thread.runs[admitted.run_id],
                    [plan],
                )
                self.crew.launch(thread_id, run, asked_at, live)
                return
            except ThreadBusy as busy:
                if admitted.multitask_strategy == "reject" or asked_at > give_up_at:
                    raise
                await self._runs.request_cancel(busy.run_id, action=action)
                with suppress(NotFound):  # A reservation is deleted when it ends.
                    if (await self._result_elsewhere(busy.run_id, give_up_at)).status in ACTIVE:
                        raise

    @property
    def _patience_seconds(self) -> float:
        return self._terms.lease_seconds + self._terms.grace_seconds + _CANCEL_PATIENCE_SECONDS

    async def wait(self, run_id: str) -> RunResult:
        """Wait until the run ends or is held, in whichever process. If its worker dies, finish it here."""
        if task := self.crew.tasks.get(run_id):
            return await asyncio.shield(task)
        return self.crew.results.get(run_id) or await self._result_elsewhere(run_id, None)

    async def cancel(self, run_id: str, action: CancelAction = "interrupt") -> RunResult:
        """Stop a run of any process, keeping its state or rolling it back, and wait until it has closed."""
        await self._runs.request_cancel(run_id, action=action)
        return await self._result_elsewhere(run_id, time.monotonic() + self._patience_seconds)

    async def _result_elsewhere(self, run_id: str, give_up_at: float | None) -> RunResult:
        while True:
            found = await self._engine.reads.run(run_id)
            if found is None:
                raise NotFound(f"there is no run {run_id}")
            thread_id, run = found
            if taken := await self.crew.take_over(thread_id, run):
                return await asyncio.shield(taken)
            is_overdue = give_up_at is not None and time.monotonic() > give_up_at
            if (
                not run.is_active
                or run.released == "effect_unresolved"
                or is_overdue
                or self.crew.is_shut_down
            ):
                return RunResult.of(thread_id, run)
            await asyncio.sleep(POLL_SECONDS / 2)

    async def recover(self) -> list[RunResult]:
        """Take over each run whose lease has lapsed, finish it, and return how those stand."""
        ended = await asyncio.gather(
            *map(asyncio.shield, await self._take_over_orphans()), return_exceptions=True
        )
        for outcome in ended:
            if isinstance(outcome, BaseException) and not isinstance(outcome, OwnershipLost):
                raise outcome
        return [outcome for outcome in ended if isinstance(outcome, RunResult)]

    async def orphans(self) -> list[Orphan]:
        """What `recover` would find and do. Changes nothing."""
        return await find_orphans(self._engine, self._terms.grace_seconds, self._setup.max_attempts)

    async def _take_over_orphans(self) -> list[asyncio.Future[RunResult]]:
        taken = []
        reads = self._engine.reads
        for thread_id, run in await reads.active_runs(reads.followed):
            while len(self._recovering) >= MAX_RECOVERING:
                await asyncio.wait(self._recovering, return_when=asyncio.FIRST_COMPLETED)
            if result := await self.crew.take_over(thread_id, run):
                taken.append(result)
                self._recovering.add(result)
                result.add_done_callback(self._recovering.discard)
        return taken

    def start_sweeping(self, on_result: Callable[[RunResult], None] | None = None) -> None:
        """Recover orphans in the background, looking three times a lease, until `shutdown`."""
        self._sweeper = self._sweeper or asyncio.create_task(self._sweep(on_result))

    async def _sweep(self, on_result: Callable[[RunResult], None] | None) -> None:
        def report(ended: asyncio.Future[RunResult]) -> None:
            if on_result and not ended.cancelled() and ended.exception() is None:
                on_result(ended.result())

        while not self.crew.is_shut_down:
            try:
                for result in await self._take_over_orphans():
                    result.add_done_callback(report)
            except LogClosed:
                return
            except ThreadlogError as error:
                logger.warning("cannot sweep for orphans: %s", error)
            await asyncio.sleep(self._terms.lease_seconds / 3)

    async def shutdown(self, drain_seconds: float = 0) -> None:
        """Give runs `drain_seconds` to end, then hand the rest over: another worker may take them at once."""
        if self._sweeper is not None:
            self._sweeper.cancel()
            await asyncio.gather(self._sweeper, return_exceptions=True)
        await self.crew.shut_down(drain_seconds)

    async def __aenter__(self) -> Self:
        self.start_sweeping()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.shutdown()
