"""What both logs keep for their subscribers. None of it is derived, so it lies outside the projections."""

from collections.abc import Mapping, Set
from typing import NamedTuple, Protocol

from threadlog.log.embedded import EmbeddedLog
from threadlog.log.interface import Log
from threadlog.schemas.errors import NotFound, Refusal


class Position(NamedTuple):
    """How far a partition has been read, in the order in which its events counted.

    One number would not do: a reader may stop inside a group, and groups of different threads overlap.
    """

    commit_seq: int
    seq: int

    @classmethod
    def after(cls, seq: int) -> "Position":
        """Past every group whose last record is at or before `seq`."""
        return cls(seq, seq)

    @property
    def whole_through(self) -> int:
        """The seq up to which no group is left, even in part."""
        return self.commit_seq if self.seq == self.commit_seq else self.commit_seq - 1


class Bookmark(NamedTuple):
    """A saved position, with the means to notice that the log is no longer the same."""

    log_id: str
    position: Position
    crc: int | None
    """Of the record at the position's `commit_seq`."""


Bookmarks = Mapping[int, Bookmark]
"""By partition."""


class Share(NamedTuple):
    """The partitions that a member serves."""

    kept: Set[int]
    gained: Bookmarks
    is_settled: bool
    """False while more may be on their way to it."""


class Membership(Protocol):
    """One process's part in a subscription. Partitions leave it only in `rebalance`, or if it is dead."""

    def rebalance(self) -> Share: ...

    def save(self, bookmarks: Bookmarks) -> None: ...

    def leave(self) -> None: ...


class Subscribers(Protocol):
    """Safe to share between threads."""

    def names(self) -> list[str]: ...

    def bookmarks(self, name: str) -> Bookmarks:
        """Empty if there is no such subscription."""

    def members(self, name: str) -> int: ...

    def create(self, name: str, bookmarks: Bookmarks) -> None:
        """Save those of the bookmarks whose partitions have none."""

    def replace(self, name: str, bookmarks: Bookmarks) -> None:
        """Move a subscription that has no member. With no bookmarks, delete it."""

    def join(self, name: str, takeover_seconds: float) -> Membership: ...

    def close(self) -> None: ...


def in_use(name: str) -> Refusal:
    return Refusal(f"subscription {name} is in use; stop its consumers first")


def picked(name: str, bookmarks: Bookmarks, partitions: Set[int]) -> Bookmarks:
    if not partitions <= bookmarks.keys():
        raise NotFound(f"subscription {name} has been deleted")
    return {partition: bookmarks[partition] for partition in partitions}


def subscribers_of(log: Log) -> Subscribers:
    if isinstance(log, EmbeddedLog):
        from threadlog.log.subscribers.embedded import EmbeddedSubscribers

        return EmbeddedSubscribers(log)
    from threadlog.log.kafka.log import KafkaLog
    from threadlog.log.subscribers.kafka import KafkaSubscribers

    assert isinstance(log, KafkaLog)
    return KafkaSubscribers(log)
