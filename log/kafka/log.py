"""A Kafka topic as the log, read through a local mirror in the embedded log's format."""

import itertools
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from threadlog.log.erasing import is_erased
from threadlog.log.interface import IDENTITY_ENTRY, Erasures, Identity, Outgoing
from threadlog.log.kafka.address import KafkaAddress
from threadlog.log.kafka.clients import Fetcher, Sender
from threadlog.log.kafka.mirror import Mirror
from threadlog.log.kafka.topics import RECORD_SETTINGS, Topics, require_safe
from threadlog.log.slots import Slot
from threadlog.schemas.errors import (
    LogDamaged,
    LogMismatch,
    LogNotFound,
    LogUnavailable,
    UnsafeTopic,
    WriteOutcomeUnknown,
)

T = TypeVar("T")
_RECORDS_PER_SEND = 8192
_TOPIC_ID_ENTRY = "kafka/topic-id"


class KafkaLog:
    """Records are in the topic `name`, and the catalog in `name.catalog`."""

    is_local = False

    def __init__(
        self, address: KafkaAddress, *, create_as: Identity | None, timeout_seconds: float, cache_dir: Path
    ) -> None:
        self.kafka = address
        self.address = str(address)
        self.timeout_seconds = timeout_seconds
        self._topic, self._catalog_topic = address.name, f"{address.name}.catalog"
        self._catalog: dict[str, str] = {}
        self._catalog_end = 0
        self._is_read_only = False
        self._fetch_lock = threading.Lock()
        self._turns = itertools.count()
        self._unsynced: set[int] = set()
        self._synced_at: dict[int, int] = {}
        """The turn at which each partition's last completed sync began."""
        with ExitStack() as resources, Topics.connect(address, timeout_seconds) as topics:
            self._sender = Sender(address, timeout_seconds)
            resources.callback(self._sender.close)
            self._fetcher = Fetcher(address, timeout_seconds)
            resources.callback(self._fetcher.close)
            self.identity, topic_id = self._identify(topics, create_as)
            self.slot = Slot.take(cache_dir / f"{self.identity.log_id}-{topic_id}")
            resources.callback(self.slot.release)
            self.mirror = Mirror(self.slot.path, self.identity.partitions, timeout_seconds)
            resources.callback(self.mirror.close)
            self._check_start()
            self._mending(self._recheck_mirror)
            self._resources = resources.pop_all()

    def _identify(self, topics: Topics, create_as: Identity | None) -> tuple[Identity, str]:
        records, catalog = topics.find(self._topic), topics.find(self._catalog_topic)
        if catalog is None or IDENTITY_ENTRY not in self.catalog():
            if create_as is None:
                raise LogNotFound(f"there is no log at {self.address}")
            records = records or topics.ensure(self._topic, create_as.partitions, RECORD_SETTINGS)
            require_safe(self._topic, records)
            holds_records = any(self._fetcher.ends(self._topic, range(records.partitions)).values())
            catalog = topics.ensure(self._catalog_topic, 1, {"cleanup.policy": "delete"})
            if holds_records and IDENTITY_ENTRY not in self.catalog():
                raise LogMismatch(f"topic {self._topic} holds records, but no threadlog catalog describes it")
            identity = replace(create_as, partitions=records.partitions)
            self.describe({_TOPIC_ID_ENTRY: records.topic_id, IDENTITY_ENTRY: identity.as_text()})
        entries = self.catalog()
        identity = Identity.parse(entries[IDENTITY_ENTRY])
        records = records or topics.find(self._topic)
        if records is None or records.topic_id != entries[_TOPIC_ID_ENTRY]:
            raise LogMismatch(f"topic {self._topic} was deleted or recreated since this log began")
        require_safe(self._topic, records)
        require_safe(self._catalog_topic, catalog)
        self._is_read_only = records.forbids("WRITE")
        # Partitions added later stay empty: threads are routed by the count that the catalog holds.
        return identity, records.topic_id

    def _check_start(self) -> None:
        beginnings = self._fetcher.beginnings(self._topic, range(self.identity.partitions))
        for partition, offset in beginnings.items():
            if offset > 0:
                raise LogDamaged(f"{self.address} has lost partition {partition} up to offset {offset}")

    def require_reachable(self) -> None:
        """Costs nothing, unless the broker failed to answer last time. Then it spares a second long wait."""
        if self._fetcher.outage:
            with self._fetching():
                self._fetcher.ends(self._topic, range(self.identity.partitions))

    def _require_writable(self) -> None:
        """A write that is refused before it is sent is known not to have landed."""
        self.require_reachable()
        if self._is_read_only:
            with Topics.connect(self.kafka, self.timeout_seconds) as topics:
                topic = topics.find(self._topic)
            if topic is not None and topic.forbids("WRITE"):
                raise LogUnavailable(f"the ACLs of {self.address} do not let this account write")
            self._is_read_only = False

    def append(self, records: Sequence[Outgoing]) -> list[int]:
        self._require_writable()
        before = self.ends()
        seqs = [offset + 1 for offset in self._sender.send(self._topic, records)]
        placed = [(record.partition, seq, record.value) for record, seq in zip(records, seqs, strict=True)]
        self._require_no_shorter({partition: seq - 1 for partition, seq, _ in reversed(placed)}, before)
        try:
            if behind := self._mending(lambda: self.mirror.add_adjoining(placed)):
                self._mending(lambda: self._read_back(behind))
        except LogUnavailable as error:
            raise WriteOutcomeUnknown(f"a write was stored but could not be read back: {error}") from error
        return seqs

    def sync(self, partitions: Collection[int]) -> None:
        """Callers that wait for the broker at the same time share the next question to it."""
        asked_at = next(self._turns)
        self._unsynced.update(partitions)

        def unless_answered() -> None:
            with self._fetching():
                if any(self._synced_at.get(partition, -1) < asked_at for partition in partitions):
                    wanted, self._unsynced = self._unsynced.union(partitions), set()
                    began_at = next(self._turns)
                    self._fetch_missing(self._true_ends(wanted))
                    self._synced_at |= dict.fromkeys(wanted, began_at)

        self._mending(unless_answered)

    def ends(self) -> Sequence[int]:
        return self._mending(self.mirror.ends)

    def read(self, partition: int, after: int, through: int) -> list[tuple[int, bytes]]:
        return self._mending(lambda: self.mirror.read(partition, after, through))

    def get(self, partition: int, seqs: Sequence[int]) -> dict[int, bytes]:
        return self._mending(lambda: self.mirror.get(partition, seqs))

    def place(self, partition: int, records: Sequence[tuple[int, bytes]], through: int) -> None:
        """Kafka assigns offsets itself, so each gap is filled with tombstones, which no reader sees."""
        values = dict(records)
        for start in range(self.ends()[partition] + 1, through + 1, _RECORDS_PER_SEND):
            seqs = range(start, min(start + _RECORDS_PER_SEND, through + 1))
            outgoing = [(partition, uuid.uuid4().bytes, values.get(seq)) for seq in seqs]
            if self._sender.send(self._topic, outgoing) != [seq - 1 for seq in seqs]:
                raise LogMismatch(f"something else has written to partition {partition} of {self.address}")
        self.mirror.add_fetched(partition, records, through)

    def remove(self, erasures: Erasures) -> None:
        """Send a tombstone for each record's key. The broker drops both when it next compacts."""
        with Topics.connect(self.kafka, self.timeout_seconds) as topics:
            topic = topics.find(self._topic)
        if topic is None or "compact" not in topic.settings["cleanup.policy"]:
            raise UnsafeTopic(f"topic {self._topic} keeps erased records until its cleanup.policy is compact")
        spans = {partition: range(max(threads.values())) for partition, threads in erasures.items()}
        # From the broker, since the mirror has no keys and may have been purged already.
        with closing(Fetcher(self.kafka, self.timeout_seconds)) as fetcher:
            for partition, fetched, _ in fetcher.fetch(self._topic, spans):
                if tombstones := [
                    (partition, bytes(record.key), None)
                    for record in fetched
                    if is_erased(erasures[partition], record.offset + 1, bytes(record.value or b""))
                ]:
                    self._sender.send(self._topic, tombstones)

    def prompt_removal(self, partitions: Collection[int]) -> None:
        """A broker never compacts the segment in use, and closes it only when a write finds it old."""
        if partitions:
            self._sender.send(
                self._topic, [(partition, uuid.uuid4().bytes, None) for partition in partitions]
            )

    def remove_copies(self, erasures: Erasures) -> None:
        self._mending(lambda: self.mirror.remove(erasures))

    def refetch(self) -> None:
        with self._fetching(), self.mirror.lock:
            ends = self._fetcher.ends(self._topic, range(self.identity.partitions))
            self.mirror.clear()
            self._fetch(ends)

    def _mending(self, work: Callable[[], T]) -> T:
        """The mirror is only a copy, so damage to it is no error."""
        try:
            return work()
        except LogDamaged:
            self.refetch()
            return work()

    def _true_ends(self, partitions: Collection[int]) -> dict[int, int]:
        before = self.mirror.ends()
        ends = self._fetcher.ends(self._topic, partitions, at_least=before)
        self._require_no_shorter(ends, before)
        return ends

    def _read_back(self, targets: Mapping[int, int]) -> None:
        with self._fetching():
            self._fetch_missing(targets)

    def _fetch_missing(self, targets: Mapping[int, int]) -> None:
        mirrored = self.mirror.ends()
        if missing := {partition: seq for partition, seq in targets.items() if seq > mirrored[partition]}:
            self._fetch(missing)

    def _recheck_mirror(self) -> None:
        self._true_ends(range(self.identity.partitions))
        self._fetch(dict(enumerate(self.mirror.ends())))

    def _fetch(self, targets: Mapping[int, int]) -> None:
        """Fetch up to the target seqs. Each fetch overlaps the mirror, to notice a rewritten partition."""
        mirrored = self.mirror.ends()
        spans = {partition: range(max(mirrored[partition] - 1, 0), seq) for partition, seq in targets.items()}
        for partition, fetched, position in self._fetcher.fetch(self._topic, spans):
            # A record with no value is an erasure's tombstone, which only the broker has use for.
            records = [
                (record.offset + 1, bytes(record.value)) for record in fetched if record.value is not None
            ]
            if seq := self.mirror.add_fetched(partition, records, position):
                raise LogMismatch(
                    f"{self.address} holds another record at partition {partition}, offset {seq - 1} "
                    f"than {self.slot.path} has from it"
                )

    def _require_no_shorter(self, ends: Mapping[int, int], mirrored: Sequence[int]) -> None:
        for partition, end in ends.items():
            if end < mirrored[partition]:
                raise LogMismatch(
                    f"partition {partition} of {self.address} ends at offset {end}, "
                    f"but {self.slot.path} has {mirrored[partition]} records from it"
                )

    def catalog(self) -> Mapping[str, str]:
        with self._fetching():
            span = range(self._catalog_end, self._fetcher.ends(self._catalog_topic, [0])[0])
            for _, fetched, reached in self._fetcher.fetch(self._catalog_topic, {0: span}):
                for record in fetched:
                    self._catalog.setdefault(record.key.decode(), record.value.decode())
                self._catalog_end = reached
            return dict(self._catalog)

    def describe(self, entries: Mapping[str, str]) -> None:
        self._require_writable()
        records = [(0, name.encode(), value.encode()) for name, value in entries.items()]
        try:
            self._sender.send(self._catalog_topic, records)
        except WriteOutcomeUnknown as error:
            raise LogUnavailable(str(error)) from error  # Describing twice does no harm.

    @contextmanager
    def _fetching(self) -> Iterator[None]:
        """Wait for another thread's fetch for as long as records keep coming, as a first one may be long."""
        while not self._fetch_lock.acquire(timeout=self.timeout_seconds):
            if time.monotonic() - self._fetcher.progressed_at > self.timeout_seconds:
                raise LogUnavailable(f"{self.address} has not answered for {self.timeout_seconds:g} s")
        try:
            yield
        finally:
            self._fetch_lock.release()

    def close(self) -> None:
        self._resources.close()
