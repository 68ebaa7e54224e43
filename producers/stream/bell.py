"""A wake-up that any thread can give to a sync or async waiter."""

import asyncio
import threading
from contextlib import suppress

from threadlog.projections.waiting import is_blocking


class Bell:
    """For one waiter. A ring that comes before the wait is not missed."""

    def __init__(self) -> None:
        self._rung = threading.Event()
        self._future: asyncio.Future[None] | None = None

    def ring(self) -> None:
        self._rung.set()
        if (future := self._future) is not None:
            with suppress(RuntimeError):  # The waiter's loop has closed.
                future.get_loop().call_soon_threadsafe(_release, future)

    async def wait(self, seconds: float) -> bool:
        """Whether it has rung since the last wait."""
        if is_blocking.get():
            self._rung.wait(seconds)
        else:
            loop = asyncio.get_running_loop()
            self._future = future = loop.create_future()
            timer = loop.call_later(seconds, _release, future)
            try:
                if not self._rung.is_set():
                    await future
            finally:
                timer.cancel()
                self._future = None
        if has_rung := self._rung.is_set():
            self._rung.clear()
        return has_rung


def _release(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
