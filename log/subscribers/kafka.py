"""Subscribers of a Kafka log: each subscription is a consumer group, and its offsets are the positions.

A broker forgets the offsets of a group that has been empty for a week, and those of a deleted topic.
So the compacted topic `name.positions` holds a copy, which serves wherever the group has no offset.
"""

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from kafka import TopicPartition
from kafka.errors import (
    GroupIdNotFoundError,
    NoError,
    NonEmptyGroupError,
    UnknownMemberIdError,
)

from threadlog.log.kafka.clients import Fetcher, Sender
from threadlog.log.kafka.failures import explained
from threadlog.log.kafka.log import KafkaLog
from threadlog.log.kafka.topics import Topics
from threadlog.log.subscribers.interface import Bookmark, Bookmarks, Position, in_use
from threadlog.log.subscribers.kafka_member import GroupMember, as_offsets
from threadlog.schemas.errors import LogUnavailable, WriteOutcomeUnknown

POSITIONS_SUFFIX = ".positions"

# Small segments, as only closed ones are compacted and each handle reads the topic whole.
_SETTINGS = {"cleanup.policy": "compact", "segment.bytes": str(2**20)}


class KafkaSubscribers:
    def __init__(self, log: KafkaLog) -> None:
        self.log = log
        self._topic = log.kafka.name + POSITIONS_SUFFIX
        self._partitions = range(log.identity.partitions)
        self._lock = threading.RLock()
        self._copies: dict[tuple[str, int], Bookmark] = {}
        self._copies_end = 0
        self._fetcher: Fetcher | None = None
        self._clients = ExitStack()
        self._topics = self._clients.enter_context(Topics.connect(log.kafka, log.timeout_seconds))
        self._sender = Sender(log.kafka, log.timeout_seconds)
        self._clients.callback(self._sender.close)

    def group_of(self, name: str) -> str:
        return f"threadlog:{self.log.kafka.name}:{name}"

    def names(self) -> list[str]:
        return sorted({name for name, _ in self._read_copies()})

    def bookmarks(self, name: str) -> Bookmarks:
        copies, group = self._read_copies(), self.group_of(name)
        found = {number: copies[name, number] for number in self._partitions if (name, number) in copies}
        offsets = self._ask(lambda admin: admin.list_group_offsets({group: None})[group]) if found else {}
        for number in found:
            committed = offsets.get(TopicPartition(self.log.kafka.name, number))
            if committed is not None and committed.offset >= 0:
                # Kafka's own tools move an offset without metadata.
                moved = Bookmark(self.log.identity.log_id, Position.after(committed.offset), None)
                found[number] = _parse(committed.metadata) if committed.metadata else moved
        return found

    def members(self, name: str) -> int:
        group = self.group_of(name)
        return len(self._ask(lambda admin: admin.describe_groups([group])[group]["members"]))

    def create(self, name: str, bookmarks: Bookmarks) -> None:
        self._ask(lambda _: self._topics.ensure(self._topic, 1, _SETTINGS))
        copies = self._read_copies()
        self.copy(name, {number: mark for number, mark in bookmarks.items() if (name, number) not in copies})

    def replace(self, name: str, bookmarks: Bookmarks) -> None:
        group = self.group_of(name)
        if bookmarks:
            offsets = as_offsets(self.log.kafka.name, bookmarks)
            outcomes = self._ask(lambda admin: admin.alter_group_offsets(group, offsets))
            errors = {error.__name__ for error in outcomes.values()}
        else:
            outcomes = self._ask(lambda admin: admin.delete_groups([group]))
            errors = set(outcomes.values()) - {"OK", GroupIdNotFoundError.__name__}
        if errors & {UnknownMemberIdError.__name__, NonEmptyGroupError.__name__}:
            raise in_use(name)
        if errors := errors - {NoError.__name__}:
            raise LogUnavailable(f"{self.log.address} did not move group {group}: {', '.join(errors)}")
        stale = {number: None for copied, number in self._read_copies() if copied == name}
        self.copy(name, {**stale, **bookmarks})

    def join(self, name: str, takeover_seconds: float) -> GroupMember:
        return GroupMember(self, name, takeover_seconds)

    def copy(self, name: str, bookmarks: Mapping[int, Bookmark | None]) -> None:
        records = [
            (0, f"{name}/{number}".encode(), None if bookmark is None else json.dumps(bookmark).encode())
            for number, bookmark in bookmarks.items()
        ]
        try:
            if records:
                self.log.require_reachable()
                self._sender.send(self._topic, records)
        except WriteOutcomeUnknown as error:
            raise LogUnavailable(str(error)) from error  # Copying twice does no harm.

    def close(self) -> None:
        with self._lock:
            self._clients.close()

    def _read_copies(self) -> Mapping[tuple[str, int], Bookmark]:
        with self._asking():
            if self._fetcher is None:
                if self._topics.find(self._topic) is None:
                    return {}
                self._fetcher = Fetcher(self.log.kafka, self.log.timeout_seconds)
                self._clients.callback(self._fetcher.close)
            start = max(self._copies_end, self._fetcher.beginnings(self._topic, [0])[0])
            span = range(start, self._fetcher.ends(self._topic, [0])[0])
            for _, records, reached in self._fetcher.fetch(self._topic, {0: span}):
                for record in records:
                    name, _, number = record.key.decode().partition("/")
                    if record.value is None:
                        self._copies.pop((name, int(number)), None)
                    else:
                        self._copies[name, int(number)] = _parse(record.value.decode())
                self._copies_end = reached
            return dict(self._copies)

    def _ask(self, question: Callable[[Any], Any]) -> Any:
        with self._asking():
            return self._topics.ask(question)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        with self._lock, explained(self.log.kafka):
            self.log.require_reachable()
            yield


def _parse(text: str) -> Bookmark:
    log_id, position, crc = json.loads(text)
    return Bookmark(log_id, Position(*position), crc)
