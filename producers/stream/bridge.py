"""DeerFlow's StreamBridge methods, across processes."""

import logging
import math
import threading
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from threadlog.log.frames.chunks import encode_frame
from threadlog.log.frames.store import Retention
from threadlog.producers.engine import Engine
from threadlog.producers.stream.channel import Channel
from threadlog.producers.stream.cursor import has_changed_hands
from threadlog.producers.stream.items import CAUGHT_UP_SENTINEL, CUT_SENTINEL, StreamItem
from threadlog.producers.stream.subscription import Subscription
from threadlog.projections.waiting import off_loop, pause
from threadlog.schemas.base import MAX_ID_CHARS
from threadlog.schemas.errors import InvalidInput, LimitExceeded, LogClosed, LogUnavailable
from threadlog.schemas.values import clean_text

MAX_FRAME_BYTES = 32 * 2**20
MAX_WAIT_SECONDS = 5.0

logger = logging.getLogger("threadlog")


class StreamBridge:
    """Opens nothing until it is used. Call `shut_down` before the engine closes.

    Args:
        heartbeat_interval: Idle seconds between heartbeats, for subscribers that name no interval.
        retention_seconds: How long frames are kept.
        retention_bytes: How much is kept, over all runs.
        buffer_bytes: How much may wait in memory for the store.
        end_grace_seconds: How long a finished run's stream must be quiet to end without `publish_end`.
    """

    supports_cross_process = True

    def __init__(
        self,
        engine: Engine,
        *,
        heartbeat_interval: float = 15.0,
        retention_seconds: float = Retention.seconds,
        retention_bytes: int = Retention.max_bytes,
        buffer_bytes: int = 16 * 2**20,
        end_grace_seconds: float = 3.0,
    ) -> None:
        self._engine = engine
        self.heartbeat_interval = _positive("heartbeat_interval", heartbeat_interval)
        self._retention = Retention(
            _positive("retention_seconds", retention_seconds),
            int(_positive("retention_bytes", retention_bytes)),
        )
        self._buffer_bytes = int(_positive("buffer_bytes", buffer_bytes))
        self._end_grace_seconds = _positive("end_grace_seconds", end_grace_seconds)
        self._channel: Channel | None = None
        self._lock = threading.Lock()
        self._is_shut_down = False

    def _open(self) -> Channel:
        self._engine.reads.birthplace.require_here()
        with self._lock:
            if self._is_shut_down:
                raise LogClosed("the log is closed")
            self._channel = self._channel or Channel(self._engine.log, self._retention, self._buffer_bytes)
            return self._channel

    async def publish(self, run_id: str, event: str, data: Any) -> None:
        """Queue a frame. One that cannot be stored raises nothing, and subscribers get a gap for it."""
        _check_name("run_id", run_id)
        _check_name("event", event)
        outbox, epoch = self._open().outbox, self._engine.ownership.epoch_of(run_id)
        try:
            line = encode_frame(event, data)
            if len(line) > MAX_FRAME_BYTES:
                raise LimitExceeded(f"it takes {len(line)} bytes, and the limit is {MAX_FRAME_BYTES}")
        except Exception as error:  # The data's own methods run here, and may raise anything.
            logger.warning("a %r frame of run %r is left out of its stream: %s", event, run_id, error)
            outbox.lose(run_id, epoch)
            return
        while not outbox.offer(run_id, epoch, line):
            if not await outbox.flush(MAX_WAIT_SECONDS):
                outbox.lose(run_id, epoch)
                return

    async def publish_end(self, run_id: str) -> None:
        """End the stream, and wait for its frames to be stored unless the store is stalled."""
        _check_name("run_id", run_id)
        self._open().outbox.end(run_id, self._engine.ownership.epoch_of(run_id))
        await self.flush()

    async def flush(self) -> bool:
        """Wait until subscribers in any process can read what has been published. False if that fails."""
        self._engine.reads.birthplace.require_here()
        channel = self._channel
        return channel is None or await channel.outbox.flush(MAX_WAIT_SECONDS)

    def subscribe(
        self,
        run_id: str,
        *,
        last_event_id: str | None = None,
        heartbeat_interval: float | None = None,
        notices: bool = False,
    ) -> AsyncGenerator[StreamItem]:
        """Every frame after the cursor, then `END_SENTINEL`, or a `StreamGap` where some are missing.

        `notices` adds `CAUGHT_UP_SENTINEL` and `CUT_SENTINEL`.
        """
        _check_name("run_id", run_id)
        if not isinstance(last_event_id, str | None):
            raise InvalidInput(f"last_event_id must be text, not {type(last_event_id).__name__}")
        interval = self.heartbeat_interval if heartbeat_interval is None else heartbeat_interval
        return self._follow(run_id, last_event_id, _positive("heartbeat_interval", interval), notices)

    async def _follow(
        self, run_id: str, last_event_id: str | None, heartbeat_seconds: float, notices: bool
    ) -> AsyncGenerator[StreamItem]:
        await self.flush()
        subscription = Subscription(
            self._engine, self._open(), run_id, last_event_id, self._end_grace_seconds
        )
        async with aclosing(subscription.items(heartbeat_seconds)) as items:
            async for item in items:
                if notices or (item is not CAUGHT_UP_SENTINEL and item is not CUT_SENTINEL):
                    yield item

    async def stream_exists(self, run_id: str) -> bool:
        """Whether anything that was published for the run is still kept."""
        _check_name("run_id", run_id)
        await self.flush()
        is_kept = await self._open().read(run_id, lambda store: store.holds(run_id), sync=True)
        return is_kept and not await self._engine.reads.is_deleted(run_id)

    async def cleanup(self, run_id: str, *, delay: float = 0) -> None:
        """Drop the stream after `delay` seconds, unless a later owner is carrying the run on."""
        _check_name("run_id", run_id)
        if delay > 0:
            await pause(delay)
        with suppress(LogClosed, LogUnavailable):  # Retention drops it later.
            found = await self._engine.reads.run(run_id)
            if not (found and found[1].is_active and has_changed_hands(found[1])):
                self._open().outbox.drop(run_id)
                await self.flush()

    async def close(self) -> None:
        """Store what is queued and disconnect. The next use connects again."""
        await off_loop(None, self._disconnect)

    def shut_down(self) -> None:
        """The same for good. Blocks."""
        self._is_shut_down = True
        self._disconnect()

    def _disconnect(self) -> None:
        with self._lock:
            channel, self._channel = self._channel, None
        if channel is not None:
            channel.close()


def _check_name(what: str, name: str) -> None:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_ID_CHARS:
        raise InvalidInput(f"{what} must be text of 1 to {MAX_ID_CHARS} characters")
    if "\x00" in name or clean_text(name) != name:
        raise InvalidInput(f"{what} {name!r} holds a NUL or half a surrogate pair")


def _positive(what: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise InvalidInput(f"{what} must be a number above 0, not {value!r}")
    return value
