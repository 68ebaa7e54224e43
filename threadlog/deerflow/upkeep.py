"""What a Gateway does in the background: follow the log into the SQL table, and erase deleted threads."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from threadlog.deerflow.runs_table import RunsTable
from threadlog.handle import ThreadLog

FOLLOW_SECONDS = 1.0
MIN_ERASE_SECONDS = 5.0
MAX_ERASE_SECONDS = 3600.0

logger = logging.getLogger("threadlog")


@asynccontextmanager
async def upkeep(
    log: ThreadLog, table: RunsTable | None, erase_after: timedelta | None
) -> AsyncIterator[None]:
    tasks = []
    try:
        if table is not None:
            await table.wait_until_current(None)  # The scheduler reads it as soon as it starts.
            tasks.append(asyncio.create_task(_follow(table)))
        if erase_after is not None:
            tasks.append(asyncio.create_task(_erase_deleted(log, erase_after)))
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if table is not None:
            await table.wait_until_current()
            await table.close()


async def _follow(table: RunsTable) -> None:
    """For leases and progress, which nobody waits for, and for the writes of commands and imports."""
    while True:
        await asyncio.sleep(FOLLOW_SECONDS)
        await table.wait_until_current(None)


async def _erase_deleted(log: ThreadLog, period: timedelta) -> None:
    while True:
        try:
            await log.erase_expired(deleted_for=period)
        except Exception:
            logger.exception("deleted threads could not be erased, and will be tried again")
        await asyncio.sleep(min(max(period.total_seconds(), MIN_ERASE_SECONDS), MAX_ERASE_SECONDS))
