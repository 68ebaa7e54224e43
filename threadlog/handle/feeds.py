"""A handle's subscriptions and relay."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack, overload

from threadlog.handle.core import Core
from threadlog.projections.feeds.directory import Directory
from threadlog.projections.feeds.feed import DEFAULT_TAKEOVER_SECONDS, Terms
from threadlog.projections.feeds.flat import MAX_RELAYED_BODY_BYTES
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

    async def relay(
        self,
        target: str,
        *,
        format: Literal["avro", "confluent", "json"] | None = None,
        registry: str | None = None,
        name: str | None = None,
        max_body_bytes: int = MAX_RELAYED_BODY_BYTES,
        kafka: Mapping[str, Any] | None = None,
        kinds: Names = None,
        threads: Names = None,
        start: Start = "beginning",
        follow: bool = True,
        takeover_seconds: float = DEFAULT_TAKEOVER_SECONDS,
    ) -> int:
        """Publish events to `kafka://host:9092/topic`, at least once, and return how many.

        Args:
            format: Bare `avro` by default, or `confluent` if there is a `registry`.
            registry: The URL of a schema registry.
            name: The relay's subscription, `relay.TOPIC` by default.
            max_body_bytes: An event with a larger body is published without it.
            kafka: Further kafka-python settings for the target.
            kinds: As for `subscribe`, like the rest, except that `thread.erased` always passes.
        """
        from threadlog.projections.feeds.relay.relay import Output, Relay  # Brings in kafka-python.
        from threadlog.projections.feeds.relay.target import parse_target

        address = parse_target(target, kafka)
        output = Output(address, format or ("confluent" if registry else "avro"), registry, max_body_bytes)
        selection = Selection.of(kinds, threads).with_erasures()
        terms = Terms(name or f"relay.{address.name}", selection, start, takeover_seconds)
        return await Relay(self.engine.log, lambda: self._directory.open(terms), output).run(follow=follow)

    async def status(self) -> dict[str, Any]:
        return await super().status() | {"subscriptions": await self.subscriptions()}
