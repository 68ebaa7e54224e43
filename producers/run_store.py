"""`log.runs`: the methods of DeerFlow's RunStore."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from threadlog.producers import admitting
from threadlog.producers.command import no_answer
from threadlog.producers.rules import admission, leases
from threadlog.producers.rules import status as statuses
from threadlog.producers.rules.rows import COUNTERS, Row, run_row
from threadlog.producers.run_queries import Moment, RunQueries, is_visible_to
from threadlog.projections.state import Run, Thread
from threadlog.schemas.base import Event, Fact, check_thread_id
from threadlog.schemas.errors import InvalidInput, OwnershipLost
from threadlog.schemas.redaction import redacted
from threadlog.schemas.runs import (
    CancelAction,
    CancelRequested,
    LeaseRenewed,
    ModelNamed,
    RunAdmitted,
    RunDeleted,
    RunStatusChanged,
    Status,
    UsageRecorded,
    is_usage_by_model,
)
from threadlog.schemas.values import dump_and_load_json, dump_json, parse_time, within_limit

Rule = Callable[[Thread, Run, int], Sequence[Event]]


class StatusFinalization(NamedTuple):
    finalized: bool
    cancel_action: str | None = None


class LeaseRenewal(NamedTuple):
    renewed: bool
    cancel_action: str | None = None


class _Outcome(NamedTuple):
    applied: bool
    run: Run | None


class RunStore(RunQueries):
    """For a run that this handle has lost, methods that can answer "no" do; others raise `OwnershipLost`."""

    async def create_thread_operation_atomic(
        self,
        run_id: str,
        *,
        thread_id: str,
        owner_worker_id: str,
        lease_expires_at: Moment | None,
        operation_kind: str = "run",
        multitask_strategy: str = "reject",
        assistant_id: str | None = None,
        user_id: str | None = None,
        model_name: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        created_at: Moment | None = None,
        grace_seconds: float = 10,
        idempotency_key: str | None = None,
    ) -> tuple[Row, list[Row]]:
        """Admit a pending run, all or nothing. Returns its row, and the rows of the runs it interrupted."""
        admitted = admission_event(
            run_id=run_id,
            owner_worker_id=owner_worker_id,
            lease_expires_at=lease_expires_at,
            operation_kind=operation_kind,
            multitask_strategy=multitask_strategy,
            assistant_id=assistant_id,
            user_id=user_id,
            model_name=model_name,
            metadata=metadata,
            kwargs=kwargs,
            created_at=created_at,
            idempotency_key=idempotency_key,
        )

        def rows(thread: Thread, facts: Sequence[Fact]) -> tuple[Row, list[Row]]:
            others = {fact.run_id or run_id for fact in facts} - {run_id}
            return run_row(thread_id, thread.runs[run_id]), [
                run_row(thread_id, thread.runs[i]) for i in others
            ]

        return await admitting.admit(
            self._engine,
            thread_id,
            admitted,
            lambda thread, claim, now: admission.admit(thread, admitted, claim, now, grace_seconds),
            rows,
        )

    async def create_run_atomic(self, run_id: str, **arguments: Any) -> tuple[Row, list[Row]]:
        """DeerFlow's other name for admitting an operation of the kind `run`."""
        return await self.create_thread_operation_atomic(run_id, operation_kind="run", **arguments)

    async def put(
        self,
        run_id: str,
        *,
        thread_id: str,
        assistant_id: str | None = None,
        user_id: str | None = None,
        model_name: str | None = None,
        status: Status = "pending",
        operation_kind: str = "run",
        multitask_strategy: str = "reject",
        metadata: Mapping[str, Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        error: str | None = None,
        stop_reason: str | None = None,
        created_at: Moment | None = None,
        follow_up_to_run_id: str | None = None,
        owner_worker_id: str | None = None,
        lease_expires_at: Moment | None = None,
        idempotency_key: str | None = None,
    ) -> None:
        """Add a run or replace its fields. A finished run keeps its outcome."""
        fields = admission_event(
            run_id=run_id,
            assistant_id=assistant_id,
            user_id=user_id,
            model_name=model_name,
            status=status,
            operation_kind=operation_kind,
            multitask_strategy=multitask_strategy,
            metadata=metadata,
            kwargs=kwargs,
            error=error,
            stop_reason=stop_reason,
            created_at=created_at,
            follow_up_to_run_id=follow_up_to_run_id,
            owner_worker_id=owner_worker_id,
            lease_expires_at=lease_expires_at,
            idempotency_key=idempotency_key,
            receipt_waived=self._waives_receipt(status),
        )
        await admitting.admit(
            self._engine, thread_id, fields, lambda t, claim, now: admission.put(t, fields, claim), no_answer
        )

    async def start_run(self, run_id: str) -> bool:
        return (await self._try(run_id, lambda thread, run, now: statuses.start(run))).applied

    async def update_status(
        self, run_id: str, status: Status, *, error: str | None = None, stop_reason: str | None = None
    ) -> bool:
        change = self._status_change(run_id, status, error, stop_reason)
        return (
            await self._try(run_id, lambda thread, run, now: statuses.update(thread, run, change))
        ).applied

    async def finalize_if_not_cancelled(
        self, run_id: str, *, status: Status, error: str | None = None, stop_reason: str | None = None
    ) -> StatusFinalization:
        change = self._status_change(run_id, status, error, stop_reason)
        applied, run = await self._try(
            run_id, lambda t, run, now: statuses.finalize_unless_cancelled(t, run, change)
        )
        return StatusFinalization(applied, run and run.cancel_action)

    async def update_run_completion(
        self, run_id: str, *, status: Status, error: str | None = None, **usage: Any
    ) -> bool:
        """Set the status and all totals, named as for `update_run_progress`. Omitted counts become 0."""
        change = self._status_change(run_id, status, error, None)
        totals = (
            dict.fromkeys(COUNTERS, 0)
            | usage
            | {"token_usage_by_model": usage.get("token_usage_by_model") or {}}
        )
        recorded = usage_event(run_id, totals)
        return (
            await self._try(run_id, lambda t, run, now: statuses.complete(t, run, change, recorded))
        ).applied

    async def update_run_progress(self, run_id: str, **usage: Any) -> None:
        """Store a running run's totals: any of its counters, `token_usage_by_model` and the two previews."""
        recorded = usage_event(run_id, usage)
        await self._change(run_id, lambda thread, run, now: [recorded] if run.status == "running" else [])

    async def update_model_name(self, run_id: str, model_name: str | None) -> None:
        named = ModelNamed(run_id=run_id, model_name=_model_name(model_name))
        await self._change(run_id, lambda thread, run, now: [named])

    async def update_lease(self, run_id: str, *, owner_worker_id: str, lease_expires_at: Moment) -> bool:
        renewal = await self.renew_lease(
            run_id, owner_worker_id=owner_worker_id, lease_expires_at=lease_expires_at
        )
        return renewal.renewed

    async def renew_lease(
        self, run_id: str, *, owner_worker_id: str, lease_expires_at: Moment
    ) -> LeaseRenewal:
        renewal = LeaseRenewed(run_id=run_id, lease_expires_at=parse_time(lease_expires_at))
        applied, run = await self._try(
            run_id, lambda thread, run, now: leases.renew(run, owner_worker_id, renewal)
        )
        return LeaseRenewal(applied, run.cancel_action if applied and run else None)

    async def request_cancel(self, run_id: str, *, action: CancelAction) -> str | None:
        """Ask the owner, in any process, to stop. Returns the action that stands on an active run."""
        request = CancelRequested(run_id=run_id, action=action)
        _, run = await self._change(
            run_id, lambda t, run, now: statuses.request_cancel(run, request), fenced=False
        )
        return run.cancel_action if run and run.is_active else None

    async def claim_for_takeover(
        self, run_id: str, *, grace_seconds: float, error: str, stop_reason: str | None = None
    ) -> bool:
        """Close a run whose lease has lapsed as an error, and fence out its owner."""
        failure = self._status_change(run_id, "error", error, stop_reason)
        outcome = await self._change(
            run_id,
            lambda thread, run, now: leases.fail_orphan(run, now, grace_seconds, failure),
            fenced=False,
        )
        return outcome.applied

    async def delete(self, run_id: str, *, user_id: str | None = None) -> None:
        """Hide the run from every view. Its history stays in the log."""
        deleted = RunDeleted(run_id=run_id)
        await self._change(
            run_id, lambda t, run, now: [deleted] if is_visible_to(run, user_id) else [], fenced=False
        )

    async def delete_thread_operation(self, run_id: str, *, user_id: str | None = None) -> None:
        await self.delete(run_id, user_id=user_id)

    async def delete_by_thread(self, thread_id: str, *, user_id: str | None = None) -> int:
        """Hide the thread's runs, but not a reservation that guards the deletion. Returns how many."""

        def decide(thread: Thread, now: int) -> list[Event]:
            runs = (run for run in thread.runs.values() if run.operation_kind == "run")
            return [RunDeleted(run_id=run.run_id) for run in runs if is_visible_to(run, user_id)]

        return await self._engine.change_runs(check_thread_id(thread_id), decide, lambda t, facts: len(facts))

    def _waives_receipt(self, status: str) -> bool:
        return status == "success" and not self._engine.require_receipt

    def _status_change(
        self, run_id: str, status: Status, error: str | None, reason: str | None
    ) -> RunStatusChanged:
        waived = self._waives_receipt(status)
        return RunStatusChanged(
            run_id=run_id, status=status, error=error, stop_reason=reason, receipt_waived=waived
        )

    async def _try(self, run_id: str, rule: Rule) -> _Outcome:
        try:
            return await self._change(run_id, rule)
        except OwnershipLost:
            found = await self._reads.run(run_id)
            return _Outcome(False, found[1] if found else None)

    async def _change(self, run_id: str, rule: Rule, *, fenced: bool = True) -> _Outcome:
        def decide(thread: Thread, now: int) -> Sequence[Event]:
            run = thread.runs.get(run_id)
            return [] if run is None else rule(thread, run, now)

        thread_id = self._reads.known_thread_of(run_id) or await self._reads.find_thread_of(run_id)
        if thread_id is None:
            return _Outcome(False, None)
        fences = self._engine.ownership.fences(thread_id, run_id) if fenced else ()
        return await self._engine.change_runs(
            thread_id, decide, lambda thread, facts: _Outcome(bool(facts), thread.runs.get(run_id)), fences
        )


def admission_event(
    *,
    metadata: Mapping[str, Any] | None,
    kwargs: Mapping[str, Any] | None,
    model_name: object = None,
    **fields: Any,
) -> RunAdmitted:
    """Credentials are redacted everywhere but in the run's input, which is the user's own content."""
    if not isinstance(metadata or {}, Mapping) or not isinstance(kwargs or {}, Mapping):
        raise InvalidInput("a run's metadata and kwargs must be mappings")
    arguments = redacted({name: None if name == "input" else value for name, value in (kwargs or {}).items()})
    if kwargs and "input" in kwargs:
        arguments["input"] = kwargs["input"]
    return RunAdmitted(
        metadata=within_limit("a run's metadata", dump_json(redacted(metadata))) if metadata else "{}",
        kwargs=within_limit("a run's kwargs", dump_json(arguments)),
        model_name=_model_name(model_name),
        **fields,
    )


def usage_event(run_id: str, usage: Mapping[str, Any]) -> UsageRecorded:
    if unknown := usage.keys() - UsageRecorded.model_fields.keys():
        raise TypeError(f"unexpected keyword arguments: {', '.join(sorted(unknown))}")
    text = None
    if usage.get("token_usage_by_model") is not None:
        text, by_model = dump_and_load_json(usage["token_usage_by_model"])
        within_limit("a run's token_usage_by_model", text)
        if not is_usage_by_model(by_model):
            raise InvalidInput("token_usage_by_model must map each model to counts such as total_tokens")
    return UsageRecorded(**{**usage, "run_id": run_id, "token_usage_by_model": text})


def _model_name(name: object) -> str | None:
    return None if name is None else str(name).strip()
