"""A place in a consumer group. It fetches nothing: events come from the handle's mirror, once judged."""

import json
import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.errors import CommitFailedError, InvalidSessionTimeoutError, KafkaError, RebalanceInProgressError

from threadlog.log.kafka.failures import explained
from threadlog.log.subscribers.interface import Bookmark, Bookmarks, Share, picked
from threadlog.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from threadlog.log.subscribers.kafka import KafkaSubscribers

COPY_INTERVAL_SECONDS = 60
MAX_HANDLING_SECONDS = 300
_HEARTBEAT_MS = 300
_POLL_MS = 2
_JOINING_POLL_MS = 30
_JOINING_SECONDS = 1


def as_offsets(topic: str, bookmarks: Bookmarks) -> dict[TopicPartition, OffsetAndMetadata]:
    """A seq is the offset of the next record, so Kafka's tools show the lag as they would for any group."""
    return {
        TopicPartition(topic, number): OffsetAndMetadata(mark.position.whole_through, json.dumps(mark), -1)
        for number, mark in bookmarks.items()
    }


class GroupMember(ConsumerRebalanceListener):
    """Heartbeats go on in the background, but the client rejoins only when polled."""

    def __init__(self, subscribers: "KafkaSubscribers", name: str, takeover_seconds: float) -> None:
        self._subscribers, self._name, self._log = subscribers, name, subscribers.log
        self._assigned: set[int] | None = None
        """A new set for each assignment, and None between them."""
        self._reported: set[int] | None = None
        self._uncopied: dict[int, Bookmark] = {}
        self._copied_at = time.monotonic()
        with explained(self._log.kafka):
            self._consumer: Any = KafkaConsumer(
                **self._log.kafka.client_settings(self._log.timeout_seconds),
                group_id=subscribers.group_of(name),
                enable_auto_commit=False,
                allow_auto_create_topics=False,
                metrics_enabled=False,
                partition_assignment_strategy=[RoundRobinPartitionAssignor],
                session_timeout_ms=int(takeover_seconds * 1000),
                heartbeat_interval_ms=_HEARTBEAT_MS,
                max_poll_interval_ms=MAX_HANDLING_SECONDS * 1000,
            )
            self._consumer.subscribe([self._log.kafka.name], listener=self)
            # A leader that has not yet heard of the topic would deal out no partition at all.
            self._consumer.partitions_for_topic(self._log.kafka.name)

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._assigned = None
        # kafka-python 3.0 drops a rejoin that new metadata caused if it outlasts one poll, and never
        # begins another. It has no public call that makes it persist.
        self._consumer._coordinator.request_rejoin()

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        for place in assigned:
            self._consumer.seek(place, 0)  # Spares the client a search for where to fetch from.
        self._assigned = {p.partition for p in assigned if p.partition < self._log.identity.partitions}

    def rebalance(self) -> Share:
        self._log.require_reachable()  # Polling would go on for ever without a word.
        self._poll(_POLL_MS)
        # A join that completes between two polls is begun again, so leave few gaps.
        give_up_at = time.monotonic() + _JOINING_SECONDS
        while self._assigned is None and time.monotonic() < give_up_at:
            self._poll(_JOINING_POLL_MS)
        assigned = self._assigned
        if assigned is None:
            return Share(set(), {}, is_settled=False)
        if assigned is self._reported:
            if time.monotonic() - self._copied_at > COPY_INTERVAL_SECONDS:
                self._copy()
            return Share(assigned, {}, is_settled=True)
        gained = picked(self._name, self._subscribers.bookmarks(self._name), assigned)
        self._reported, self._uncopied = assigned, dict(gained)
        return Share(set(), gained, is_settled=True)

    def save(self, bookmarks: Bookmarks) -> None:
        if self._assigned is not self._reported:
            return
        self._log.require_reachable()
        with explained(self._log.kafka):
            try:
                offsets = as_offsets(self._log.kafka.name, bookmarks)
                self._consumer.commit(offsets, timeout_ms=int(self._log.timeout_seconds * 1000))
            except (CommitFailedError, RebalanceInProgressError):
                # The group has gone on without this member, from the positions that it saved before.
                self._assigned = None
            else:
                self._uncopied |= bookmarks

    def leave(self) -> None:
        try:
            if self._assigned is self._reported:
                self._copy()
        finally:
            with suppress(KafkaError):
                self._consumer.close(timeout_ms=2000)

    def _poll(self, timeout_ms: int) -> None:
        with explained(self._log.kafka):
            try:
                self._consumer.poll(timeout_ms=timeout_ms)
            except InvalidSessionTimeoutError:
                raise InvalidInput(
                    "takeover_seconds is outside the broker's group.min.session.timeout.ms (6 s by default) "
                    "and group.max.session.timeout.ms"
                ) from None

    def _copy(self) -> None:
        self._subscribers.copy(self._name, self._uncopied)
        self._uncopied, self._copied_at = {}, time.monotonic()
