"""One consumer's way through the log. It pulls, so a slow consumer holds up nobody and misses nothing."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from threadlog.log.subscribers.interface import Bookmarks, Membership, Position, Subscribers
from threadlog.projections.feeds import positions
from threadlog.projections.feeds.listing import Item, Listing
from threadlog.projections.feeds.selection import Selection
from threadlog.projections.reads import Reads
from threadlog.schemas.errors import LogClosed, LogMismatch

SAVE_INTERVAL_SECONDS = 0.25
DEFAULT_TAKEOVER_SECONDS = 10.0


class Terms(NamedTuple):
    name: str | None
    selection: Selection
    start: positions.Start
    takeover_seconds: float


class Feed:
    """The consumer takes items from `ready`, acknowledges them, and then calls `advance`, which blocks.

    Partitions change hands only in `advance`, when nothing is in hand, so a handover repeats no event.
    """

    def __init__(self, reads: Reads, terms: Terms, subscribers: Callable[[], Subscribers]) -> None:
        self.terms = terms
        self.ready: deque[Item] = deque()
        self.is_caught_up = False
        self.is_closed = False
        self.is_abandoned = False
        self._reads, self._log, self._subscribers = reads, reads.log, subscribers
        self._lock = threading.Lock()
        self._membership: Membership | None = None
        self._positions: list[Position] = []
        self._saved: dict[int, Position] = {}
        """Has a key for each partition that this consumer serves."""
        self._is_settled = terms.name is None
        self._tended_at = 0.0
        self._goal: Sequence[int] = ()
        self._turns: deque[tuple[int, int]] = deque()
        self._listing: Listing | None = None

    @property
    def position(self) -> str | None:
        return positions.as_text(self._log.identity.log_id, self._positions) if self._goal else None

    def acknowledge(self, item: Item) -> None:
        place = item.place
        self._positions[place.partition] = Position(place.commit_seq, place.seq)

    def begin(self) -> None:
        with self._lock:
            self._begin()

    def advance(self) -> bool:
        """Save, rebalance and refill `ready` as far as each is due. False if there is nothing to do."""
        with self._lock:
            self._begin()
            if not self._is_settled or time.monotonic() - self._tended_at >= SAVE_INTERVAL_SECONDS:
                self._tend()
            if not self.ready:
                return self._refill()
            assert self._listing is not None
            unerased = set(self._listing.unerased([item.place for item in self.ready]))
            self.ready = deque(item for item in self.ready if item.place in unerased)
            return True

    def save(self) -> None:
        with self._lock:
            self._save()

    def close(self) -> None:
        if not self._reads.birthplace.is_here:
            return  # The membership is the parent process's.
        with self._lock:
            self.is_closed = True
            try:
                self._save()
            finally:
                membership, self._membership = self._membership, None
                self.ready, self._listing = deque(), None
                if membership is not None:
                    membership.leave()

    def _begin(self) -> None:
        if self.is_closed:
            raise LogClosed("the subscription is closed")
        if self._goal:
            return
        name, selection, start, takeover_seconds = self.terms
        partitions = self._reads.partitions
        if name is None:
            self._positions = positions.resolve(self._reads, start, selection.threads)
            served = map(self._reads.partition_of, selection.threads) if selection.threads else partitions
            self._saved = {partition: self._positions[partition] for partition in served}
        else:
            subscribers = self._subscribers()
            if len(saved := subscribers.bookmarks(name)) < len(partitions):
                first = positions.resolve(self._reads, start, selection.threads)
                subscribers.create(name, positions.bookmarks_at(self._log, dict(enumerate(first))))
                saved = subscribers.bookmarks(name)
            self._require_fit(saved)
            self._positions = [saved[partition].position for partition in partitions]
            self._membership = subscribers.join(name, takeover_seconds)
        self._goal = list(self._log.ends())

    def _require_fit(self, bookmarks: Bookmarks) -> None:
        self._log.sync(bookmarks.keys())
        if reason := positions.mismatch_of(self._log, bookmarks):
            raise LogMismatch(f"the position of subscription {self.terms.name} {reason}; reset it to go on")

    def _save(self) -> None:
        moved = {
            number: now for number, saved in self._saved.items() if (now := self._positions[number]) != saved
        }
        if moved and self._membership is not None:
            self._membership.save(positions.bookmarks_at(self._log, moved))
            self._saved |= moved

    def _tend(self) -> None:
        if self._membership is None:
            return
        self._save()
        kept, gained, self._is_settled = self._membership.rebalance()
        self._saved = {partition: self._saved[partition] for partition in kept}
        if self._listing is not None and self._listing.partition not in kept:
            self.ready, self._listing = deque(), None
        if gained:
            self._require_fit(gained)
        for partition, bookmark in gained.items():
            self._positions[partition] = self._saved[partition] = bookmark.position
        self._tended_at = time.monotonic()

    def _refill(self) -> bool:
        if self._listing is not None and not self._listing.places:
            self._positions[self._listing.partition] = self._listing.end
            self._listing = None
        if self._listing is None:
            if not self._turns and not self._plan_round():
                return False
            self._listing = self._next_listing()
        if self._listing is not None and self._listing.places:
            self.ready = deque(self._listing.take())
        return True

    def _next_listing(self) -> Listing | None:
        if not self._turns:
            return None
        partition, end = self._turns.popleft()
        after = self._positions[partition]
        if partition not in self._saved or after.whole_through >= end:
            return None
        return Listing(self._reads, self.terms.selection, partition, after, end)

    def _plan_round(self) -> bool:
        """Give a turn to each partition that is behind: first up to the goal, however fast others write."""
        if not self.is_caught_up:
            if not self._behind(self._goal):
                self._tend()
            if behind := self._behind(self._goal):
                self._turns += behind
                return True
            if self._is_settled:
                self.is_caught_up = True
                return True
        if self._saved:
            self._log.sync(self._saved.keys())
            self._turns += self._behind(self._log.ends())
        return bool(self._turns)

    def _behind(self, ends: Sequence[int]) -> list[tuple[int, int]]:
        return [(n, ends[n]) for n in sorted(self._saved) if self._positions[n].whole_through < ends[n]]
