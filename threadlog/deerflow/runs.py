"""`log.runs` as DeerFlow's RunStore.

DeerFlow's checkpoint writes do not say which run makes them. But it starts a run, and takes a reservation,
in the task that goes on to do the work. So that task is given the fence, and all that it spawns inherits it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from threadlog.deerflow.events import GatewayEvents
from threadlog.deerflow.forwarding import as_is, for_user
from threadlog.deerflow.host import CURRENT_USER, Contract
from threadlog.handle import ThreadLog
from threadlog.producers.command import Command
from threadlog.producers.ownership import acting_for
from threadlog.producers.rules.rows import Row
from threadlog.schemas.errors import IdempotencyConflict, ReceiptMissing, ThreadBusy
from threadlog.schemas.runs import RunDeleted

if TYPE_CHECKING:
    from threadlog.deerflow.runs_table import RunsTable

T = TypeVar("T")
_WIDTHS = {"model_name": 128, "first_human_message": 2000, "last_ai_message": 2000}

logger = logging.getLogger("threadlog")


class GatewayRuns:
    def __init__(
        self, log: ThreadLog, contract: Contract, events: GatewayEvents, table: "RunsTable | None" = None
    ) -> None:
        self._engine, self._store, self._contract = log.engine, log.runs, contract
        self._events, self._table = events, table

    get = for_user("get")
    list_by_thread = for_user("list_by_thread")
    list_successful_regenerate_sources = for_user("list_successful_regenerate_sources")
    list_edit_regenerate_runs = for_user("list_edit_regenerate_runs")
    list_changed = for_user("list_changed")
    list_pending = as_is("list_pending")
    list_inflight = as_is("list_inflight")
    list_inflight_with_expired_lease = as_is("list_inflight_with_expired_lease")
    aggregate_tokens_by_thread = as_is("aggregate_tokens_by_thread")
    update_lease = as_is("update_lease")
    request_cancel = as_is("request_cancel")

    async def get_many_by_thread(
        self, thread_id: str, run_ids: set[str], *, user_id: Any = CURRENT_USER
    ) -> dict[str, Row]:
        if not run_ids:
            return {}
        user_id = self._contract.user(user_id, "get_many_by_thread")
        return await self._store.get_many_by_thread(thread_id, run_ids, user_id=user_id)

    async def create_thread_operation_atomic(
        self, run_id: str, *, thread_id: str, user_id: Any = None, **fields: Any
    ) -> tuple[Row, list[Row]]:
        """Here alone, DeerFlow means the current user by `user_id=None`."""
        user_id = self._contract.user(user_id or CURRENT_USER, "create_thread_operation_atomic")
        with self._admitting(run_id):
            try:
                row, interrupted = await self._store.create_thread_operation_atomic(
                    run_id, thread_id=thread_id, user_id=user_id, **_trimmed(fields)
                )
                if row["operation_kind"] == "run":
                    await self._show()
                else:
                    self._act_for(run_id)
            except asyncio.CancelledError:
                self._withdraw(thread_id, run_id)
                raise
        return row, interrupted

    async def put(self, run_id: str, *, user_id: Any = CURRENT_USER, **fields: Any) -> None:
        given = _trimmed({name: value for name, value in fields.items() if value is not None})
        with self._admitting(run_id):
            await self._store.put(run_id, user_id=self._contract.user(user_id, "put"), **given)
        await self._show()

    async def start_run(self, run_id: str) -> bool:
        self._act_for(run_id)
        return await self._store.start_run(run_id)

    async def update_status(self, run_id: str, status: Any, **details: Any) -> bool:
        return await self._close(run_id, lambda: self._store.update_status(run_id, status, **details))

    async def finalize_if_not_cancelled(self, run_id: str, **details: Any) -> Any:
        result = await self._close(run_id, lambda: self._store.finalize_if_not_cancelled(run_id, **details))
        return self._contract.StatusFinalization(**result._asdict())

    async def update_run_completion(self, run_id: str, **totals: Any) -> bool:
        totals = _trimmed(totals)
        return await self._close(run_id, lambda: self._store.update_run_completion(run_id, **totals))

    async def update_run_progress(self, run_id: str, **totals: Any) -> None:
        await self._store.update_run_progress(run_id, **_trimmed(totals))

    async def update_model_name(self, run_id: str, model_name: str | None) -> None:
        await self._store.update_model_name(run_id, **_trimmed({"model_name": model_name}))

    async def renew_lease(self, run_id: str, **lease: Any) -> Any:
        """Through `update_lease`, the method that DeerFlow expects a subclass to override."""
        renewed = await self.update_lease(run_id, **lease)
        row = await self._store.get(run_id) if renewed else None
        return self._contract.LeaseRenewal(renewed=renewed, cancel_action=row and row["cancel_action"])

    async def claim_for_takeover(self, run_id: str, **details: Any) -> bool:
        if claimed := await self._store.claim_for_takeover(run_id, **details):
            await self._show()
        return claimed

    async def delete(self, run_id: str, *, user_id: Any = CURRENT_USER) -> None:
        await self._store.delete(run_id, user_id=self._contract.user(user_id, "delete"))
        await self._show()

    async def delete_thread_operation(self, run_id: str, *, user_id: Any = CURRENT_USER) -> None:
        if (acting := acting_for.get()) and acting.run_id == run_id:
            acting_for.set(None)
        await self.delete(run_id, user_id=user_id)

    async def delete_by_thread(self, thread_id: str, *, user_id: Any = CURRENT_USER) -> int:
        user_id = self._contract.user(user_id, "delete_by_thread")
        count = await self._store.delete_by_thread(thread_id, user_id=user_id)
        await self._show()
        return count

    @contextmanager
    def _admitting(self, run_id: str) -> Iterator[None]:
        try:
            yield
        except ThreadBusy as error:
            raise self._contract.ConflictError(str(error)) from error
        except IdempotencyConflict as error:
            raise self._contract.RunIdempotencyConflict(error.existing) from error
        finally:
            self._engine.ownership.detach(run_id)

    def _act_for(self, run_id: str) -> None:
        if fence := self._engine.ownership.detach(run_id):
            acting_for.set(replace(fence, outlives_run=True))

    def _withdraw(self, thread_id: str, run_id: str) -> None:
        """A cancelled admission still lands, and would hold its thread with nobody to run it."""
        command = Command(
            thread_id,
            lambda thread, now: [RunDeleted(run_id=run_id)] if run_id in thread.runs else [],
            self._engine.ownership.note,
        )
        self._engine.committer.enqueue(
            command, lambda error: logger.warning("run %s is left for the orphan sweep: %s", run_id, error)
        )

    async def _close(self, run_id: str, write: Callable[[], Awaitable[T]]) -> T:
        """DeerFlow goes on to `success` after three failed tries at a receipt that owes no file."""
        unsent = self._events.unsent_receipts
        try:
            result = await write()
        except ReceiptMissing:
            if run_id not in unsent:
                raise
            await self._events.put_if_absent(**unsent[run_id])
            result = await write()
        unsent.pop(run_id, None)
        await self._show()
        return result

    async def _show(self) -> None:
        if self._table is not None:
            await self._table.wait_until_current()


def _trimmed(fields: dict[str, Any]) -> dict[str, Any]:
    """Cut to the widths that DeerFlow's interface promises its readers."""
    if fields.get("model_name") is not None:
        fields = fields | {"model_name": str(fields["model_name"]).strip()}
    return fields | {name: fields[name][:width] for name, width in _WIDTHS.items() if fields.get(name)}
