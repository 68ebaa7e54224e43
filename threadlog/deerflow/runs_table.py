"""DeerFlow's SQL `runs` table as a projection, for the console and the scheduler, which query it directly.

Any Gateway may advance it. A step reads the stored position, then the log, and commits its rows only if the
position has not moved meanwhile, so a slow or paused Gateway cannot put older rows over newer ones.
"""

import asyncio
import json
import logging
from collections.abc import Collection
from contextvars import Context
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker

from threadlog.deerflow.columns import as_columns, fitted
from threadlog.deerflow.run_changes import RunChanges, changes_after
from threadlog.handle import ThreadLog
from threadlog.schemas.runs import ACTIVE

MAX_WAIT_SECONDS = 3.0
_IDS_PER_STATEMENT = 500
_LEFT_ACTIVE = "Left active in this table, though the log has admitted a later run on the thread"

POSITIONS = sa.Table(
    "threadlog_positions",
    sa.MetaData(),
    sa.Column("log_id", sa.String(64), primary_key=True),
    sa.Column("positions", sa.Text, nullable=False),
)

logger = logging.getLogger("threadlog")


class RunsTable:
    """Rows that the log knows nothing of are left alone: they may be waiting for `threadlog import`."""

    def __init__(self, log: ThreadLog, sessions: async_sessionmaker[AsyncSession], table: sa.Table) -> None:
        self._engine, self._sessions, self._table = log.engine, sessions, table
        self._log_id = log.engine.log.identity.log_id
        self._start = json.dumps([0] * log.engine.log.identity.partitions)
        self._lock = asyncio.Lock()
        self._is_prepared = False
        self._quiet: dict[str, list[int]] = {}
        """For the stored position, how much further the log is known to hold no change to a run."""
        self._next_pass: asyncio.Task[None] | None = None
        self._passes: set[asyncio.Task[None]] = set()

    async def wait_until_current(self, seconds: float | None = MAX_WAIT_SECONDS) -> None:
        """Callers share a pass. Its failure is only logged: their writes are safe in the log."""
        if self._next_pass is None:
            self._next_pass = asyncio.create_task(self._shared_pass(), context=Context())
            self._passes.add(self._next_pass)
            self._next_pass.add_done_callback(self._passes.discard)
        await asyncio.wait([self._next_pass], timeout=seconds)

    async def _shared_pass(self) -> None:
        async with self._lock:
            self._next_pass = None  # A later write needs a pass that begins after it.
            try:
                await self._advance()
            except Exception as error:
                logger.warning("the SQL runs table is behind the log: %s", _cause(error))

    async def close(self) -> None:
        for task in self._passes:
            task.cancel()
        await asyncio.gather(*self._passes, return_exceptions=True)

    async def _advance(self) -> None:
        if not self._is_prepared:
            await self._prepare()
        self._is_prepared = False  # After a failure, the tables may have been dropped or emptied.
        while not await self._step():
            pass
        self._is_prepared = True

    async def _prepare(self) -> None:
        """Start from the beginning for a new log, or if the table has lost rows."""
        try:
            await self._create_position()
        except sa.exc.DBAPIError:
            await self._create_position()  # Another Gateway was doing the same.
        count = "SELECT count(*) AS runs FROM runs WHERE operation_kind = 'run'"
        [in_log] = await self._engine.reads.call(lambda: self._engine.queries.rows(count))
        async with self._sessions.begin() as session:
            if await session.scalar(sa.select(sa.func.count()).select_from(self._table)) < in_log["runs"]:
                await session.execute(self._move_position().values(positions=self._start))

    async def _create_position(self) -> None:
        async with self._sessions.begin() as session:
            await session.execute(sa.schema.CreateTable(POSITIONS, if_not_exists=True))
            if await session.scalar(self._select_position()) is None:
                await session.execute(POSITIONS.insert().values(log_id=self._log_id, positions=self._start))

    async def _step(self) -> bool:
        async with self._sessions() as session:
            stored = (await session.execute(self._select_position())).scalar_one()
        changes = await changes_after(self._engine.reads, self._quiet.get(stored) or json.loads(stored))
        if not changes.changed_ids and not changes.erased_threads:
            self._quiet = {stored: changes.positions}
            return changes.is_complete
        async with self._sessions.begin() as session:
            if session.get_bind().dialect.name == "postgresql":
                # A Gateway that is paused in this transaction must not hold up the others.
                await session.execute(sa.text("SET LOCAL idle_in_transaction_session_timeout = '5s'"))
            move = self._move_position().where(POSITIONS.c.positions == stored)
            moved: Any = await session.execute(move.values(positions=json.dumps(changes.positions)))
            if not moved.rowcount:
                return False
            await self._write(session, changes)
        self._quiet = {}
        return changes.is_complete

    async def _write(self, session: AsyncSession, changes: RunChanges) -> None:
        table, column = self._table, self._table.c
        rows = [as_columns(table, row) for row in changes.rows.values()]

        async def for_each(statement: Any, key: sa.Column[Any], values: Collection[str]) -> None:
            listed = [fitted(key, value) for value in values]
            for start in range(0, len(listed), _IDS_PER_STATEMENT):
                await session.execute(statement.where(key.in_(listed[start : start + _IDS_PER_STATEMENT])))

        await for_each(table.delete(), column.thread_id, changes.erased_threads)
        await for_each(table.delete(), column.run_id, changes.changed_ids)
        # The table's unique indexes must not let a row from before the plugin keep out one of the log's.
        end_others = (
            table.update().where(column.status.in_(ACTIVE)).values(status="error", error=_LEFT_ACTIVE)
        )
        await for_each(end_others, column.thread_id, [r["thread_id"] for r in rows if r["status"] in ACTIVE])
        keys = [row["idempotency_key"] for row in rows if row["idempotency_key"] is not None]
        await for_each(table.update().values(idempotency_key=None), column.idempotency_key, keys)
        if rows:
            await session.execute(table.insert(), rows)

    def _select_position(self) -> sa.Select[Any]:
        return sa.select(POSITIONS.c.positions).where(POSITIONS.c.log_id == self._log_id)

    def _move_position(self) -> sa.Update:
        return POSITIONS.update().where(POSITIONS.c.log_id == self._log_id)


def _cause(error: Exception) -> object:
    """SQLAlchemy's own message quotes the statement's values, which are users' text."""
    return error.orig if isinstance(error, sa.exc.StatementError) else error
