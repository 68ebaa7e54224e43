"""A handle's subscriptions."""

from typing import Any, Literal, TypedDict, Unpack, overload

from threadlog.handle.core import Core
from threadlog.projections.feeds.directory import Directory
from threadlog.projections.feeds.feed import DEFAULT_TAKEOVER_SECONDS, Terms
from threadlog.projections.feeds.positions import Start
from threadlog.projections.feeds.selection import Names, Selection
from threadlog.projections.feeds.subscription import CaughtUp, Subscription
from threadlog.schemas.base import Fact


class _Options(TypedDict, total=False):
    kinds: Names
    threads: Names
    start: Start
    follow: bool
    takeover_seconds: float


class Feeds(Core):
    _opened_directory: Directory | None = None

    @property
    def _directory(self) -> Directory:
        with self._lock:
            if self._opened_directory is None:
                self._opened_directory = Directory(self.engine.reads)
                self.resources.callback(self._opened_directory.close)
            return self._opened_directory

    @overload
    def subscribe(
        self, name: str | None = None, *, mark_caught_up: Literal[False] = False, **options: Unpack[_Options]
    ) -> Subscription[Fact]: ...

    @overload
    def subscribe(
        self, name: str | None = None, *, mark_caught_up: bool, **options: Unpack[_Options]
    ) -> Subscription[Fact | CaughtUp]: ...

    def subscribe(
        self,
        name: str | None = None,
        *,
        kinds: Names = None,
        threads: Names = None,
        start: Start = "beginning",
        follow: bool = True,
        mark_caught_up: bool = False,
        takeover_seconds: float = DEFAULT_TAKEOVER_SECONDS,
    ) -> Subscription[Any]:
        """The events that count, in order within each thread. Asking for one acknowledges the one before.

        Args:
            name: Keeps the position, and shares the partitions among all who use it. None keeps nothing.
            kinds: Only these, such as `run.status` or `run.*`.
            threads: Only these.
            start: Where a new name begins: `beginning`, `end`, a position, a time, or after a thread's seq.
            follow: Wait for new events. If false, end on catching up.
            mark_caught_up: Yield one `CaughtUp` between the stored events and the live ones.
            takeover_seconds: How long Kafka waits for a silent process before others take its partitions.
        """
        feed = self._directory.open(Terms(name, Selection.of(kinds, threads), start, takeover_seconds))
        return Subscription(feed, follow=follow, mark_caught_up=mark_caught_up)

    async def subscriptions(self) -> list[dict[str, Any]]:
        """Each named subscription, with its members, lag and position."""
        return await self.engine.reads.call(self._directory.describe)

    async def reset_subscription(self, name: str, to: Start = "beginning") -> None:
        """Move a subscription that nobody is reading."""
        await self.engine.reads.call(lambda: self._directory.move(name, to))

    async def delete_subscription(self, name: str) -> None:
        await self.engine.reads.call(lambda: self._directory.move(name, None))

    async def status(self) -> dict[str, Any]:
        return await super().status() | {"subscriptions": await self.subscriptions()}
