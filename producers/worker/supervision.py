"""Running a graph until it ends or must stop."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any

from threadlog.producers.rules.leases import MICROS
from threadlog.producers.worker.context import RunScope

EFFECT_DRAIN_SECONDS = 10.0
UNWIND_SECONDS = 5.0


async def supervise(scope: RunScope, work: Coroutine[Any, Any, Any], deadline: int | None) -> Any:
    """Return what `work` returns, or None if `scope.lease` was stopped first."""
    lease = scope.lease
    task = asyncio.ensure_future(work)
    stopped = asyncio.ensure_future(lease.stopped.wait())
    try:
        while not task.done() and lease.stop_reason is None:
            remaining = lease.seconds_left if deadline is None else (deadline - scope.engine.clock()) / MICROS
            if lease.seconds_left <= 0:
                lease.stop("lost")
            elif remaining <= 0:
                lease.stop("timeout")
            else:
                timeout = min(remaining, lease.seconds_left)
                await asyncio.wait([task, stopped], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if task.done() and (lease.stop_reason is None or not _failed(task)):
            return task.result()
        await _let_effects_finish(scope)
        return None
    finally:
        stopped.cancel()
        task.add_done_callback(_failed)
        if task.cancel():
            # A graph that will not stop is left behind: the log refuses whatever it still writes.
            await asyncio.wait([task], timeout=UNWIND_SECONDS)


def _failed(task: asyncio.Future[Any]) -> bool:
    return task.cancelled() or task.exception() is not None


async def _let_effects_finish(scope: RunScope) -> None:
    """An action that is cut off is in doubt, and then needs a person."""
    give_up_at = time.monotonic() + EFFECT_DRAIN_SECONDS
    while scope.effects_in_flight and scope.lease.stop_reason != "lost" and time.monotonic() < give_up_at:
        await asyncio.sleep(0.01)
