"""Sending to and fetching from Kafka, each with a bounded wait."""

import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError

from threadlog.log.kafka.address import KafkaAddress
from threadlog.log.kafka.failures import explained
from threadlog.schemas.errors import LogUnavailable, WriteOutcomeUnknown

_RETRY_BACKOFF_MS = 20


class Sender:
    """A producer that is made on first use and replaced after any failure."""

    def __init__(self, address: KafkaAddress, timeout_seconds: float) -> None:
        self._address = address
        self._timeout_seconds = timeout_seconds
        self._producer: Any = None
        self._lock = threading.Lock()

    def send(self, topic: str, records: Sequence[tuple[int, bytes, bytes | None]]) -> list[int]:
        """Send each (partition, key, value) and return the offsets."""
        with self._lock:
            with explained(self._address):
                producer = self._producer = self._producer or self._connect()
                producer.partitions_for(topic)
            try:
                sent = [producer.send(topic, value, key, partition=number) for number, key, value in records]
                offsets = [future.get(self._timeout_seconds + 1).offset for future in sent]
            except KafkaError as error:
                self.close()
                raise WriteOutcomeUnknown(f"{self._address} did not confirm a write: {error}") from error
            if min(offsets) < 0:
                raise WriteOutcomeUnknown(f"{self._address} confirmed a write without its offset")
            return offsets

    def _connect(self) -> Any:
        timeout_ms = int(self._timeout_seconds * 1000)
        return KafkaProducer(
            **self._address.client_settings(self._timeout_seconds),
            acks="all",
            enable_idempotence=True,
            allow_auto_create_topics=False,
            metrics_enabled=False,
            # An idempotent producer sends one batch per partition per round trip.
            batch_size=512 * 2**10,
            delivery_timeout_ms=timeout_ms,
            max_block_ms=timeout_ms,
            retry_backoff_ms=_RETRY_BACKOFF_MS,
        )

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            with suppress(KafkaError):
                producer.close(timeout=0)


class Fetcher:
    """A consumer with no group, which asks only for records that are known to be there. Not thread-safe.

    Its fetches never wait at the broker, where they would hold up the next question about offsets.
    """

    def __init__(self, address: KafkaAddress, timeout_seconds: float) -> None:
        self._address = address
        self._timeout_seconds = timeout_seconds
        with explained(address):
            self._consumer: Any = KafkaConsumer(
                **address.client_settings(timeout_seconds),
                allow_auto_create_topics=False,
                metrics_enabled=False,
                auto_offset_reset="none",  # type: ignore[arg-type]  # The stubs lack this value.
                fetch_max_wait_ms=0,
                fetch_max_bytes=16 * 2**20,
                max_poll_records=8192,
                retry_backoff_ms=_RETRY_BACKOFF_MS,
            )

    def ends(self, topic: str, partitions: Collection[int]) -> dict[int, int]:
        return self._offsets(self._consumer.end_offsets, topic, partitions)

    def beginnings(self, topic: str, partitions: Collection[int]) -> dict[int, int]:
        return self._offsets(self._consumer.beginning_offsets, topic, partitions)

    def _offsets(self, ask: Any, topic: str, partitions: Collection[int]) -> dict[int, int]:
        with explained(self._address):
            wanted = [TopicPartition(topic, partition) for partition in partitions]
            found = ask(wanted, timeout_ms=int(self._timeout_seconds * 1000))
        return {place.partition: offset for place, offset in found.items()}

    def fetch(self, topic: str, spans: Mapping[int, range]) -> Iterator[tuple[int, list[Any], int]]:
        """Yield a partition, its next records and the offset reached, until each span is covered."""
        consumer = self._consumer
        reached = {TopicPartition(topic, partition): span.start for partition, span in spans.items() if span}
        if not reached:
            return
        with explained(self._address):
            consumer.assign(list(reached))
            consumer.resume(*reached)
            for place, start in reached.items():
                consumer.seek(place, start)
            progressed_at = time.monotonic()
            while reached:
                polled = consumer.poll(timeout_ms=100)
                for place in list(reached):
                    # An empty poll proves nothing, and compaction leaves gaps: only the position tells.
                    position = consumer.position(place, timeout_ms=0)
                    if position is not None and position > reached[place]:
                        yield place.partition, polled.get(place, []), position
                        reached[place], progressed_at = position, time.monotonic()
                    if reached[place] >= spans[place.partition].stop:
                        del reached[place]
                        consumer.pause(place)
                if time.monotonic() - progressed_at > self._timeout_seconds:
                    raise LogUnavailable(f"{self._address} sent nothing for {self._timeout_seconds:g} s")

    def close(self) -> None:
        with suppress(KafkaError):
            self._consumer.close(timeout_ms=1000)
