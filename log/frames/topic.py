"""Frames in a Kafka topic of their own, read through a copy that only this process has."""

import struct
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from threadlog.log.frames.chunks import Chunk, Mark
from threadlog.log.frames.file import FrameFile
from threadlog.log.frames.store import Page, Retention
from threadlog.log.kafka.clients import Fetcher, Sender
from threadlog.log.kafka.log import KafkaLog
from threadlog.log.kafka.topics import Topics
from threadlog.log.partitioning import partition_of
from threadlog.schemas.errors import ThreadlogError

PIECE_BYTES = 400 * 2**10
_MAX_UNFINISHED_CHUNKS = 16

# A chunk's fields from `publisher` to `at`, then this record's place among its pieces, and their count.
_HEADER = struct.Struct("<qqqIBqHH")


def topic_settings(retention: Retention, partitions: int) -> dict[str, str]:
    retention_ms = int(retention.seconds * 1000)
    return {
        "cleanup.policy": "delete",
        "retention.ms": str(retention_ms),
        "retention.bytes": str(retention.max_bytes // partitions),
        # Only whole segments are deleted, so these two bound how far retention is overrun.
        "segment.ms": str(max(retention_ms // 4, 60_000)),
        "segment.bytes": str(16 * 2**20),
    }


class FrameTopic:
    def __init__(self, log: KafkaLog, retention: Retention) -> None:
        self._log, self._retention = log, retention
        self._topic = f"{log.kafka.name}.frames"
        self._partitions = log.identity.partitions
        # A log that is made again under the same name must not inherit frames.
        self._key_prefix = f"{log.identity.log_id}/".encode()
        self._is_ensured = False
        self._sender = Sender(log.kafka, log.timeout_seconds)
        self._fetcher: Fetcher | None = None
        self._fetch_lock = threading.Lock()
        self._copy = FrameFile(None, retention, log.timeout_seconds)
        self._copied: dict[int, int] = {}
        self._unfinished: dict[Chunk, list[bytes]] = {}

    def _ensure_topic(self) -> None:
        if not self._is_ensured:
            with Topics.connect(self._log.kafka, self._log.timeout_seconds) as topics:
                settings = topic_settings(self._retention, self._partitions)
                topics.ensure(self._topic, self._partitions, settings, durable=False)
            self._is_ensured = True

    def append(self, chunks: Sequence[Chunk]) -> None:
        self._ensure_topic()
        try:
            self._sender.send(self._topic, [record for chunk in chunks for record in self._records(chunk)])
        except ThreadlogError:
            self._is_ensured = False
            raise

    def _records(self, chunk: Chunk) -> Iterator[tuple[int, bytes, bytes]]:
        partition = partition_of(chunk.run_id, self._partitions)
        key = self._key_prefix + chunk.run_id.encode()
        starts = range(0, len(chunk.body) or 1, PIECE_BYTES)
        for number, start in enumerate(starts):
            header = _HEADER.pack(*chunk[1:-1], number, len(starts))
            yield partition, key, header + chunk.body[start : start + PIECE_BYTES]

    def sync(self, run_ids: Collection[str]) -> None:
        with self._fetch_lock:
            self._ensure_topic()
            self._fetcher = self._fetcher or Fetcher(self._log.kafka, self._log.timeout_seconds)
            try:
                self._fetch(self._fetcher, {partition_of(run_id, self._partitions) for run_id in run_ids})
            except ThreadlogError:
                self._fetcher.close()
                self._fetcher, self._is_ensured = None, False
                raise
        self._copy.sync(run_ids)

    def _fetch(self, fetcher: Fetcher, partitions: Collection[int]) -> None:
        ends = fetcher.ends(self._topic, partitions)
        moved = [partition for partition, end in ends.items() if end != self._copied.get(partition)]
        if not moved:
            return
        for partition, beginning in fetcher.beginnings(self._topic, moved).items():
            if not beginning <= self._copied.get(partition, -1) <= ends[partition]:
                self._start_afresh(partition, beginning)
        spans = {partition: range(self._copied[partition], ends[partition]) for partition in moved}
        for partition, records, reached in fetcher.fetch(self._topic, spans):
            self._copy.append(list(self._chunks(records)))
            self._copied[partition] = reached

    def _start_afresh(self, partition: int, offset: int) -> None:
        """The copy no longer adjoins what the broker has, and must not pass for whole."""
        if partition in self._copied:
            stale = [run for run in self._copy.run_ids() if partition_of(run, self._partitions) == partition]
            self._copy.append([Chunk(run_id, marks=Mark.DROPS) for run_id in stale])
        self._copied[partition] = offset

    def _chunks(self, records: Iterable[Any]) -> Iterator[Chunk]:
        for record in records:
            key, value = bytes(record.key or b""), bytes(record.value or b"")
            if not key.startswith(self._key_prefix):
                continue
            with suppress(struct.error, UnicodeDecodeError):
                *fields, number, count = _HEADER.unpack_from(value)
                chunk = Chunk(key[len(self._key_prefix) :].decode(), *fields)
                pieces = self._unfinished.pop(chunk, [])[:number]
                if len(pieces) < number:
                    continue
                pieces.append(value[_HEADER.size :])
                if len(pieces) == count:
                    yield chunk._replace(body=b"".join(pieces))
                    continue
                self._unfinished[chunk] = pieces
                if len(self._unfinished) > _MAX_UNFINISHED_CHUNKS:
                    del self._unfinished[next(iter(self._unfinished))]

    def read(self, run_id: str, after: int) -> Page:
        return self._copy.read(run_id, after)

    def holds(self, run_id: str) -> bool:
        return self._copy.holds(run_id)

    def runs_changed(self) -> list[str]:
        return self._copy.runs_changed()

    def erase(self, run_ids: Collection[str]) -> None:
        self.append([Chunk(run_id, marks=Mark.DROPS) for run_id in run_ids])

    def close(self) -> None:
        self._sender.close()
        if self._fetcher is not None:
            self._fetcher.close()
        self._copy.close()
