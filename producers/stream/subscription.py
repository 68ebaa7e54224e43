"""One subscriber's way through a stream. It reads only from the store, so it may be slow."""

import time
from collections.abc import AsyncGenerator
from contextlib import suppress

from threadlog.log.frames.store import Page
from threadlog.producers.engine import Engine
from threadlog.producers.stream.channel import Channel
from threadlog.producers.stream.cursor import Cursor, may_end
from threadlog.producers.stream.items import (
    CAUGHT_UP_SENTINEL,
    CUT_SENTINEL,
    END_SENTINEL,
    HEARTBEAT_SENTINEL,
    StreamItem,
)
from threadlog.schemas.errors import LogUnavailable

STATUS_INTERVAL_SECONDS = 0.5


class Subscription:
    """Outlasts any outage: a caller may cancel the run when its subscription fails."""

    def __init__(
        self, engine: Engine, channel: Channel, run_id: str, last_event_id: str | None, grace_seconds: float
    ) -> None:
        self._engine, self._channel, self._run_id = engine, channel, run_id
        self._cursor = Cursor(last_event_id)
        self._grace_seconds = grace_seconds
        self._has_seen_run = False
        self._was_deleted: bool | None = None
        """At the start. Frames need no run, but those of a deleted run are hidden with it."""
        self._check_at = 0.0
        self._quiet_since: float | None = None
        """When the run was first seen to be over, with no frame since."""

    async def items(self, heartbeat_seconds: float) -> AsyncGenerator[StreamItem]:
        cursor = self._cursor
        is_live = is_over = False
        with self._channel.watching(self._run_id) as bell:
            beat_at = time.monotonic() + heartbeat_seconds
            while True:
                page = await self._read(sync=is_over or not is_live)
                if page is not None:
                    for item in cursor.advance(page):
                        yield item
                        beat_at = time.monotonic() + heartbeat_seconds
                    if page.chunks:
                        self._quiet_since = None
                        self._check_at = 0.0 if cursor.has_ended else self._check_at
                    if not page.is_last:
                        continue
                    if cursor.has_hole or cursor.is_seeking:
                        yield cursor.gap()
                        return
                    if not is_live:
                        is_live = True
                        yield CAUGHT_UP_SENTINEL
                if is_over:
                    break
                if is_over := await self._is_over():
                    continue  # For what was stored while the run was being looked up.
                if time.monotonic() >= beat_at:
                    yield HEARTBEAT_SENTINEL
                    beat_at = time.monotonic() + heartbeat_seconds
                await bell.wait(max(0.0, min(beat_at, self._check_at) - time.monotonic()))
        if not cursor.has_ended:
            if cursor.is_adrift or (page is None and cursor.delivered_id is not None):
                cursor.is_adrift = True
                yield cursor.gap()
                return
            if cursor.last_chunk is not None:
                yield CUT_SENTINEL
        yield END_SENTINEL

    async def _read(self, *, sync: bool) -> Page | None:
        run_id, position = self._run_id, self._cursor.position
        with suppress(LogUnavailable):
            if self._was_deleted is None:
                self._was_deleted = await self._engine.reads.is_deleted(run_id)
            if not self._was_deleted:
                return await self._channel.read(run_id, lambda store: store.read(run_id, position), sync=sync)
        return None

    async def _is_over(self) -> bool:
        if self._was_deleted:
            return True
        if time.monotonic() < self._check_at:
            return False
        try:
            found = await self._engine.reads.run(self._run_id)
        except LogUnavailable:
            return False
        finally:
            self._check_at = time.monotonic() + STATUS_INTERVAL_SECONDS
        run, last = found and found[1], self._cursor.last_chunk
        if last is not None and self._cursor.has_ended and may_end(run, last.epoch):
            return True
        if run is None:
            return self._has_seen_run or self._cursor.is_adrift
        self._has_seen_run = True
        if run.is_active:
            return False
        # A publisher may send a few more frames after the status. Either clock shows that it has had time.
        self._quiet_since = self._quiet_since or time.monotonic()
        last_sign = max(run.finished_at or run.updated_at, last.at if last else 0)
        quiet_seconds = max(time.monotonic() - self._quiet_since, (self._engine.clock() - last_sign) / 1e6)
        return quiet_seconds >= self._grace_seconds
