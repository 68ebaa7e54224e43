"""One owner's turn at a run. A new run and a recovered one take the same path, from what the log holds."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.types import StreamMode

from threadlog.producers.checkpoints.saver import Checkpointer
from threadlog.producers.command import no_answer
from threadlog.producers.engine import Engine
from threadlog.producers.ownership import acting_for
from threadlog.producers.rules import outcomes, recovery, status
from threadlog.producers.rules.fencing import require_owner
from threadlog.producers.stream import StreamBridge
from threadlog.producers.worker import closing, graphs, outputs, rollback
from threadlog.producers.worker.context import RunContext, RunScope, running
from threadlog.producers.worker.journal import Journal, open_tool_calls
from threadlog.producers.worker.lease import Lease
from threadlog.producers.worker.supervision import supervise
from threadlog.projections.state import Thread
from threadlog.schemas import errors
from threadlog.schemas.base import Event
from threadlog.schemas.runs import (
    LeaseReleased,
    OutputsSnapshotted,
    ReleaseReason,
    RunFinalizing,
    RunPlanned,
    Status,
)
from threadlog.schemas.values import load_json, to_micros

E = TypeVar("E", bound=Event)

# These say nothing of the graph, so they leave the run unfinished for another attempt.
_NOT_THE_GRAPHS_FAULT = (
    errors.OwnershipLost,
    errors.LogUnavailable,
    errors.LogClosed,
    errors.LogDamaged,
    errors.LogMismatch,
    errors.ProjectionFailed,
    errors.UpgradeRequired,
    errors.WriteContended,
    errors.WriteOutcomeUnknown,
)


@dataclass(frozen=True)
class Setup:
    """What a worker brings to each of its runs."""

    engine: Engine
    checkpointer: Checkpointer
    max_attempts: int
    config: RunnableConfig
    context: Callable[[RunContext], Any] | None
    stream: StreamBridge
    stream_modes: Sequence[StreamMode]


@dataclass(frozen=True)
class Live:
    """The caller's own objects, which only the run's first owner has."""

    input: Any
    config: RunnableConfig


class Execution:
    def __init__(self, setup: Setup, graph: graphs.Graph, lease: Lease, live: Live | None) -> None:
        self._setup, self._engine, self._graph, self._live = setup, setup.engine, graph, live
        self.lease = lease
        self._thread_id, self._run_id = lease.fence.thread_id, lease.fence.run_id
        self.output: Any = None
        self.interrupts: tuple[Any, ...] = ()

    async def carry_on(self) -> None:
        """Take the run as far as this owner can. Call it in a task of its own."""
        acting_for.set(self.lease.fence)
        try:
            await self._carry_on()
        except asyncio.CancelledError:
            with suppress(errors.ThreadlogError):
                await self._release("shutdown")
            raise

    async def _carry_on(self) -> None:
        evidence = await self._evidence()
        run = evidence.run
        plan = await self._event(run.plan_seq, RunPlanned)
        output_dir = Path(plan.output_dir) if plan.output_dir else None
        scope = RunScope(self._engine, self._setup.checkpointer.serializer, self.lease, run, output_dir)
        running.set(scope)
        action = recovery.next_action(evidence, self._setup.max_attempts)
        if action == "hold":
            return await self._release("effect_unresolved")
        if run.finalizing_seq is not None:
            finalizing = await self._event(run.finalizing_seq, RunFinalizing)
        elif chosen := await self._choose_outcome(scope, action, evidence, plan):
            finalizing = chosen
        else:
            return await self._release(
                "shutdown" if self.lease.stop_reason == "shutdown" else "effect_unresolved"
            )
        if action != "fill_status":
            if finalizing.stop_reason == outcomes.ROLLED_BACK:
                if (await self._evidence()).blocking_effects:
                    return await self._release("effect_unresolved")
                if standing := await rollback.compensate(scope):
                    error = f"{finalizing.error}; not undone: {', '.join(standing)}"
                    finalizing = finalizing.model_copy(update={"error": error})
            await closing.write_receipt(scope, finalizing)
        await closing.write_status(scope, finalizing)
        if self._setup.stream_modes:
            await self._setup.stream.publish_end(self._run_id)
        return None

    async def _publish(self, event: str, data: Any) -> None:
        if self._setup.stream_modes:
            await self._setup.stream.publish(self._run_id, event, data)

    async def _choose_outcome(
        self, scope: RunScope, action: recovery.Action, evidence: recovery.Evidence, plan: RunPlanned
    ) -> RunFinalizing | None:
        """None if the run is to stay unfinished."""
        if action == "cancel":
            return await closing.finalize(scope, self._outcome("interrupted"))
        if action == "give_up":
            error = f"Its worker died on each of {evidence.run.takeovers} attempts"
            return await closing.finalize(scope, self._outcome("error", error, outcomes.ATTEMPTS_EXHAUSTED))
        deadline = to_micros(plan.deadline) if plan.deadline else None
        try:
            intended = await supervise(scope, self._run_graph(scope, evidence, plan), deadline)
            if intended is not None and self.lease.stop_reason != "hold":
                end = scope.entry("run.end", "outputs", {}, {"status": intended.outcome})
                asked = [scope.entry("run.question", "trace", asking.value) for asking in self.interrupts]
                return await closing.finalize(scope, intended, [*asked, end])
        except _NOT_THE_GRAPHS_FAULT:
            raise
        except Exception as error:
            kind = type(error).__name__
            await self._publish("error", {"name": kind, "message": str(error)})
            entry = scope.entry("run.error", "error", str(error), {"error_type": kind})
            return await closing.finalize(scope, self._outcome("error", f"{kind}: {error}"), [entry])
        match self.lease.stop_reason:
            case "lost":
                raise errors.OwnershipLost(
                    f"run {self._run_id} was stopped: this worker could not keep its lease"
                )
            case "timeout":
                return await closing.finalize(
                    scope, self._outcome("timeout", "Timed out", outcomes.TIMED_OUT)
                )
            case "cancel":
                return await closing.finalize(scope, self._outcome("interrupted"))
        return None

    async def _run_graph(
        self, scope: RunScope, evidence: recovery.Evidence, plan: RunPlanned
    ) -> RunFinalizing:
        graph, setup, head = self._graph, self._setup, graphs.thread_config(self._thread_id)
        config = self._live.config if self._live else load_json(plan.config)
        graph_input = self._live.input if self._live else scope.serializer.unpack(plan.input)
        unanswered: list[str] = []
        # A run that starts from an old checkpoint has left it only once it has one of its own.
        if evidence.checkpoint_id or (
            evidence.has_writes and "checkpoint_id" not in config.get("configurable", {})
        ):
            state = await graph.aget_state(head)
            graph_input, unanswered = None, open_tool_calls(state.values)
            config.get("configurable", {}).pop("checkpoint_id", None)
            if not state.tasks or await self._had_paused(state, evidence):
                self.output = state.values
                return self._outcome_at(state)
        journal = Journal(scope, unanswered)
        if evidence.run.status == "pending":
            await self._start(scope, journal.opening(graph_input))
        own: RunnableConfig = {**head, "metadata": {"run_id": self._run_id}, "callbacks": [journal]}
        await self._publish("metadata", {"run_id": self._run_id, "thread_id": self._thread_id})
        frames: Any = graph.astream(
            graph_input,
            merge_configs(setup.config, config, own),
            context=setup.context(scope.context) if setup.context else None,
            stream_mode=list({"values", *setup.stream_modes}),
            output_keys=graph.output_channels,
            durability="sync",
        )
        async with aclosing(frames):
            async for mode, data in frames:
                if mode == "values":
                    self.output = data
                if mode in setup.stream_modes:
                    await self._publish(mode, data)
        return self._outcome_at(await graph.aget_state(head))

    async def _had_paused(self, state: Any, evidence: recovery.Evidence) -> bool:
        """Whether the graph stopped for a person in this run, and not in the one that this run answers."""
        if evidence.checkpoint_id is not None:
            is_settled = all(task.interrupts or task.result is not None for task in state.tasks)
            return bool(state.interrupts and is_settled) or await graphs.is_at_breakpoint(self._graph, state)
        return await graphs.was_interrupted_after(
            self._setup.checkpointer, self._thread_id, evidence.run.admitted_seq
        )

    async def _start(self, scope: RunScope, opening: list[Event]) -> None:
        """A run that carries on another's unfinished work also answers for that run's files."""
        run = scope.run
        earlier = await self._engine.reads.thread(
            self._thread_id, lambda t: t.runs.get(run.follow_up_to_run_id or "")
        )
        files = await asyncio.to_thread(outputs.scan, scope.output_dir) if scope.output_dir else []
        if earlier and (await self._event(earlier.plan_seq, RunPlanned)).output_dir == str(scope.output_dir):
            files = (await self._event(earlier.snapshot_seq, OutputsSnapshotted)).files
        snapshot = OutputsSnapshotted(run_id=self._run_id, files=files)

        def decide(thread: Thread, now: int) -> list[Event]:
            current = thread.runs[self._run_id]
            if current.status != "pending" or current.cancel_action is not None:
                self.lease.stop("cancel" if current.is_active else "lost")
                raise errors.OwnershipLost(f"run {self._run_id} was cancelled before it started")
            return [snapshot, *status.start(current), *opening]

        await self._engine.change_runs(self._thread_id, decide, no_answer, (self.lease.fence,))

    def _outcome_at(self, state: Any) -> RunFinalizing:
        self.interrupts = state.interrupts
        return (
            self._outcome("interrupted", None, outcomes.AWAITING_INPUT)
            if state.tasks
            else self._outcome("success")
        )

    def _outcome(
        self, outcome: Status, error: str | None = None, stop_reason: str | None = None
    ) -> RunFinalizing:
        return RunFinalizing(run_id=self._run_id, outcome=outcome, error=error, stop_reason=stop_reason)

    async def _evidence(self) -> recovery.Evidence:
        def view(thread: Thread) -> recovery.Evidence:
            require_owner(thread, self.lease.fence)
            return recovery.evidence_of(thread, self._run_id)

        return await self._engine.reads.thread(self._thread_id, view, "checkpoints")

    async def _event(self, seq: int | None, event_type: type[E]) -> E:
        [fact] = await self._engine.reads.facts(self._thread_id, [seq or 0])
        assert isinstance(fact.event, event_type)
        return fact.event

    async def _release(self, reason: ReleaseReason) -> None:
        released = LeaseReleased(run_id=self._run_id, reason=reason)
        await self._engine.change_runs(
            self._thread_id,
            lambda thread, now: [released] if thread.runs[self._run_id].is_active else [],
            no_answer,
            (self.lease.fence,),
        )
