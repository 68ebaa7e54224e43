"""The iterator that `log.subscribe` returns."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, NamedTuple, Self, TypeVar

from threadlog.projections.feeds.feed import SAVE_INTERVAL_SECONDS, Feed
from threadlog.projections.feeds.listing import Item
from threadlog.projections.waiting import blocking, blocking_iterator, off_loop, pause
from threadlog.schemas.errors import LogClosed, ThreadlogError

T = TypeVar("T")

IDLE_PAUSE_SECONDS = (0.002, 0.005, 0.01, 0.02, 0.02, 0.02, 0.05)

logger = logging.getLogger("threadlog")


class CaughtUp(NamedTuple):
    """Every event that was in the log when the subscription began has been handed out."""

    position: str


def idle_pause(idle_turns: int) -> float:
    return IDLE_PAUSE_SECONDS[min(idle_turns, len(IDLE_PAUSE_SECONDS) - 1)]


class Subscription(Generic[T]):
    """Asking for an event acknowledges the one before. For one loop at a time, sync or async."""

    def __init__(self, feed: Feed, *, follow: bool, mark_caught_up: bool) -> None:
        self._feed, self._follow = feed, follow
        self._owes_mark = mark_caught_up
        self._in_hand: Item | None = None
        self._is_ended = False
        self._advance_at = 0.0
        # One thread, so that the work of a cancelled call ends before the next begins.
        self._executor = ThreadPoolExecutor(1, "threadlog-subscription")
        self._finalizer = weakref.finalize(self, _abandon, feed)
        self._finalizer.atexit = False

    @property
    def is_caught_up(self) -> bool:
        return self._feed.is_caught_up

    @property
    def position(self) -> str | None:
        """Text for `start=`, just after the last acknowledged event. None until the subscription begins."""
        return self._feed.position

    def acknowledge(self) -> None:
        """For a loop that is done with the event in hand and will not ask for another."""
        if self._in_hand is not None:
            self._feed.acknowledge(self._in_hand)
            self._in_hand = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        self.acknowledge()
        feed, idle_turns = self._feed, 0
        while not self._is_ended:
            if time.monotonic() < self._advance_at:
                if ready := feed.ready:
                    self._in_hand = ready.popleft()
                    return self._in_hand.fact  # type: ignore[return-value]
                if feed.is_caught_up and self._owes_mark:
                    self._owes_mark = False
                    return CaughtUp(feed.position or "")  # type: ignore[return-value]
            if feed.is_caught_up and not self._owes_mark and not self._follow:
                await self.aclose()
            elif not await self._advance():
                await pause(idle_pause(idle_turns))
                idle_turns += 1
        raise StopAsyncIteration

    async def _advance(self) -> bool:
        self._advance_at = 0.0
        has_work = await self._call(self._feed.advance)
        self._advance_at = time.monotonic() + SAVE_INTERVAL_SECONDS
        return bool(has_work)

    async def _call(self, work: Callable[[], Any]) -> Any:
        try:
            return await off_loop(self._executor, work)
        except ThreadlogError as error:
            if not (self._is_ended and isinstance(error, LogClosed)):
                await self.aclose()
                raise

    async def aclose(self) -> None:
        """Save the position and give up the partitions. The event in hand stays unacknowledged."""
        self._is_ended = True
        await off_loop(None, self._feed.close)
        self._finalizer.detach()

    async def __aenter__(self) -> Self:
        await self._call(self._feed.begin)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def close(self) -> None:
        blocking(self.aclose())

    def __iter__(self) -> Iterator[T]:
        return blocking_iterator(self)

    def __enter__(self) -> Self:
        return blocking(self.__aenter__())

    def __exit__(self, *exception: object) -> None:
        self.close()


def _abandon(feed: Feed) -> None:
    """A loop that breaks or raises tells its iterator nothing. This may run anywhere, so it cannot wait."""

    def close() -> None:
        try:
            feed.close()
        except ThreadlogError as error:
            logger.warning("subscription %s will repeat its last events: %s", feed.terms.name, error)

    feed.is_abandoned = True
    if not feed.is_closed:
        threading.Thread(target=close, name="threadlog-unsubscribe").start()
