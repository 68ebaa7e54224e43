"""Deleting a thread. DeerFlow deletes only its checkpoints, and goes on serving its runs and messages."""

import logging
from typing import TYPE_CHECKING, Any

from threadlog.handle import ThreadLog
from threadlog.producers.checkpoints.saver import Checkpointer
from threadlog.producers.ownership import acting_for
from threadlog.producers.rules.fencing import Fence
from threadlog.projections.state import Thread
from threadlog.schemas.errors import ThreadlogError
from threadlog.schemas.runs import ACTIVE, RunDeleted

if TYPE_CHECKING:
    RunManager = Any
else:
    RunManager = object

logger = logging.getLogger("threadlog")


class GatewayCheckpointer(Checkpointer):
    def __init__(self, log: ThreadLog) -> None:
        super().__init__(log.engine, log.checkpointer.serde)
        self.store = log.checkpointer.store
        self._events = log.events

    async def adelete_thread(self, thread_id: str) -> None:
        """DeerFlow also rolls back a first run this way. A deletion holds a `delete` reservation."""
        try:
            await super().adelete_thread(thread_id)
            acting = acting_for.get()
            if acting is not None and acting.thread_id == thread_id and await self._is_deletion(acting):
                await self._events.delete_by_thread(thread_id)
                await self._delete_runs(acting)
        except ThreadlogError as error:
            # DeerFlow answers that the thread is deleted all the same.
            logger.error("thread %s is still in the log, which did not delete it: %s", thread_id, error)
            raise

    async def _is_deletion(self, acting: Fence) -> bool:
        run = await self._engine.reads.thread(acting.thread_id, lambda t: t.runs.get(acting.run_id))
        return run is not None and run.operation_kind == "delete"

    async def _delete_runs(self, reservation: Fence) -> None:
        """Whoever owns them, and with the reservations that crashed Gateways left behind."""

        def decide(thread: Thread, now: int) -> list[RunDeleted]:
            return [RunDeleted(run_id=run_id) for run_id in thread.runs if run_id != reservation.run_id]

        await self._engine.change_runs(reservation.thread_id, decide, lambda t, facts: None, [reservation])


class ForgetfulManager(RunManager):  # type: ignore[misc]
    """DeerFlow's manager answers from memory for each run that it ever started, even once that is deleted."""

    def __init__(self, store: Any, **options: Any) -> None:
        super().__init__(store=store, **options)
        self._stored_runs = store

    async def get(self, run_id: str, **options: Any) -> Any:
        record = await super().get(run_id, **options)
        return record and next(iter(await self._not_deleted(record.thread_id, [record])), None)

    async def list_by_thread(self, thread_id: str, **options: Any) -> list[Any]:
        return await self._not_deleted(thread_id, await super().list_by_thread(thread_id, **options))

    async def _not_deleted(self, thread_id: str, records: list[Any]) -> list[Any]:
        # An active run is not looked up, so that it can be cancelled while the log is unreachable.
        ended = {r.run_id for r in records if r.status not in ACTIVE and r.operation_kind == "run"}
        deleted = ended - set(await self._stored_runs.get_many_by_thread(thread_id, ended, user_id=None))
        for run_id in deleted:
            await self.cleanup(run_id, delay=0)
        return [record for record in records if record.run_id not in deleted]
