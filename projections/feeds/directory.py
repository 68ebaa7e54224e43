"""A handle's open feeds, and the log's named subscriptions: their lag, and moving them."""

import re
import threading
from contextlib import ExitStack
from typing import Any
from weakref import WeakSet

from threadlog.log.subscribers.interface import Bookmarks, Subscribers, subscribers_of
from threadlog.projections.feeds import positions
from threadlog.projections.feeds.feed import Feed, Terms
from threadlog.projections.reads import Reads
from threadlog.projections.waiting import blocking
from threadlog.schemas.errors import InvalidInput, LogClosed, NotFound

MAX_TAKEOVER_SECONDS = 300

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,219}")
_BACKLOG = """
SELECT count(*), min("at") FROM facts
JOIN (SELECT unnest(?::BIGINT[]), unnest(?::BIGINT[]), unnest(?::BIGINT[])) AS saved(partition, c, s)
    USING (partition)
WHERE commit_seq > c OR commit_seq = c AND seq > s
"""


def check_name(name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidInput(
            f"a subscription's name is 1 to 220 letters, digits, '_', '.' or '-', not {name!r}"
        )


class Directory:
    """All but `open` blocks."""

    def __init__(self, reads: Reads) -> None:
        self._reads, self._log = reads, reads.log
        self._feeds: WeakSet[Feed] = WeakSet()
        self._lock = threading.Lock()
        self._connecting = threading.Lock()
        self._subscribers: Subscribers | None = None
        self._is_closed = False

    def open(self, terms: Terms) -> Feed:
        if terms.name is not None:
            check_name(terms.name)
        if not 1 <= terms.takeover_seconds <= MAX_TAKEOVER_SECONDS:
            raise InvalidInput(f"takeover_seconds must be from 1 to {MAX_TAKEOVER_SECONDS}")
        forerunners = [feed for feed in self._open_feeds(terms.name) if feed.is_abandoned]

        def subscribers() -> Subscribers:
            # Else the new feed would share the partitions with one that is on its way out.
            while forerunners:
                forerunners.pop().close()
            return self._connected()

        feed = Feed(self._reads, terms, subscribers)
        with self._lock:
            self._feeds.add(feed)
        return feed

    def describe(self) -> list[dict[str, Any]]:
        return [self._describe(name) for name in self._connected().names()]

    def move(self, name: str, to: positions.Start | None) -> None:
        """None deletes the subscription."""
        check_name(name)
        self._bring_up_to_date(name)
        if name not in (subscribers := self._connected()).names():
            raise NotFound(f"there is no subscription {name}")
        moved = [] if to is None else positions.resolve(self._reads, to)
        subscribers.replace(name, positions.bookmarks_at(self._log, dict(enumerate(moved))))

    def close(self) -> None:
        with self._lock, ExitStack() as closing:
            self._is_closed = True
            closing.callback(self._disconnect)
            for feed in self._feeds:
                closing.callback(feed.close)

    def _describe(self, name: str) -> dict[str, Any]:
        self._bring_up_to_date(name)
        subscribers = self._connected()
        saved = subscribers.bookmarks(name)
        self._log.sync(self._reads.partitions)
        mismatch = positions.mismatch_of(self._log, saved)
        lag, oldest = (None, None) if mismatch else self._backlog(saved)
        in_order = [saved[partition] for partition in sorted(saved)]
        return {
            "name": name,
            "members": subscribers.members(name),
            "lag": lag,
            "oldest_waiting_at": oldest and f"{oldest.isoformat()}+00:00",
            "position": positions.as_text(in_order[0].log_id, [b.position for b in in_order])
            if saved
            else None,
            "error": mismatch and f"the position {mismatch}",
        }

    def _backlog(self, saved: Bookmarks) -> tuple[Any, ...]:
        at = [bookmark.position for bookmark in saved.values()]
        parameters = [list(saved), [p.commit_seq for p in at], [p.seq for p in at]]
        return blocking(
            self._reads.stored(lambda: self._reads.projector.database.query(_BACKLOG, parameters))
        )[0]

    def _bring_up_to_date(self, name: str) -> None:
        for feed in self._open_feeds(name):
            if feed.is_abandoned:
                feed.close()
            else:
                feed.save()

    def _open_feeds(self, name: str | None) -> list[Feed]:
        with self._lock:
            if self._is_closed:
                raise LogClosed("the log is closed")
            return [feed for feed in self._feeds if feed.terms.name == name]

    def _connected(self) -> Subscribers:
        with self._connecting:
            if self._is_closed:
                raise LogClosed("the log is closed")
            self._subscribers = self._subscribers or subscribers_of(self._log)
            return self._subscribers

    def _disconnect(self) -> None:
        with self._connecting:
            if self._subscribers is not None:
                self._subscribers.close()
