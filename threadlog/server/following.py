"""What the SSE routes send: a run's live frames, or what the log holds of a run or thread."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from threadlog.handle import ThreadLog
from threadlog.producers.stream import HEARTBEAT_SENTINEL, StreamGap
from threadlog.projections.state import Thread
from threadlog.schemas.errors import NotFound
from threadlog.server.sse import HEARTBEAT, message

POLL_SECONDS = 0.25
PAGE_ITEMS = 200

ReadAfter = Callable[[int, int], Awaitable[list[dict[str, Any]]]]
"""The first items after a seq, up to a limit."""


async def frames(log: ThreadLog, run_id: str, last_event_id: str | None) -> AsyncGenerator[str]:
    async with aclosing(log.stream.subscribe(run_id, last_event_id=last_event_id, notices=True)) as items:
        async for item in items:
            if isinstance(item, StreamGap):
                yield message("gap", {"code": "stream_replay_gap", "run_id": run_id, **asdict(item)})
            elif item is HEARTBEAT_SENTINEL:
                yield HEARTBEAT
            elif item.id:
                yield message(item.event, item.data, item.id)
            else:
                yield message(item.event.strip("_"))


async def stored(
    log: ThreadLog, thread_id: str, run_id: str | None, read_after: ReadAfter, after_seq: int
) -> AsyncGenerator[str]:
    """A run's stream ends with the run, and a thread's never does."""

    def standing(thread: Thread) -> tuple[int, bool]:
        run = thread.runs.get(run_id or "")
        return thread.head.gate.counted_seq, run_id is not None and not (run and run.is_active)

    read_through, beat_at = None, 0.0
    while True:
        # Looked up first, so that all which came before the run's end is sent before `end`.
        last_seq, is_over = await log.engine.reads.thread(thread_id, standing)
        if last_seq != read_through:
            while items := await _unless_erased(read_after(after_seq, PAGE_ITEMS)):
                yield "".join(message("item", item, item["seq"]) for item in items)
                after_seq = items[-1]["seq"]
                if len(items) < PAGE_ITEMS:
                    break
            if read_through is None:
                yield message("caught_up")
            read_through = last_seq
        if is_over:
            yield message("end")
            return
        if time.monotonic() >= beat_at:
            yield HEARTBEAT
            beat_at = time.monotonic() + log.stream.heartbeat_interval
        await asyncio.sleep(POLL_SECONDS)


async def _unless_erased(reading: Awaitable[list[dict[str, Any]]]) -> list[dict[str, Any]]:
    try:
        return await reading
    except NotFound:
        return []
