"""Sending to and fetching from Kafka, each with a bounded wait."""

import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError, KafkaTimeoutError

from threadlog.log.kafka.address import KafkaAddress
from threadlog.log.kafka.failures import explained
from threadlog.schemas.errors import LogClosed, LogUnavailable, WriteOutcomeUnknown

PROBE_SECONDS = 3.0
PROBE_INTERVAL_SECONDS = 0.5
_RETRY_BACKOFF_MS = 20
# When a broker answers that it no longer leads, kafka-python asks it for offsets again until this passes.
_LEADERS_MAX_AGE_MS = 1000


class _Producer(KafkaProducer):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Its exit hook would run before the handle's, and so before queued writes were sent.
        self._unregister_cleanup()  # type: ignore[attr-defined]

    def send_together(self, topic: str, records: Sequence[tuple[int, bytes, bytes | None]]) -> list[Any]:
        """`send` wakes the sending thread at once, so the first record would get a round trip to itself."""
        sender = self._sender  # type: ignore[attr-defined]
        sender.wakeup = lambda: None
        try:
            return [self.send(topic, value, key, partition=number) for number, key, value in records]
        finally:
            del sender.wakeup
            sender.wakeup()

    def abandon(self) -> None:
        """`close` raises while records are pending, and leaves the thread that goes on sending them."""
        self._closed = True
        self._sender.force_close()  # type: ignore[attr-defined]


class Sender:
    """A producer that is made on first use and replaced after any failure.

    No key is stored twice, which compaction relies on: the producer repeats a batch only under the same
    producer id and sequence, which the broker recognises, and nothing here sends a record again.
    """

    def __init__(self, address: KafkaAddress, timeout_seconds: float) -> None:
        self._address = address
        self._timeout_seconds = timeout_seconds
        self._producer: Any = None
        self._lock = threading.Lock()
        self._is_closed = False

    def send(self, topic: str, records: Sequence[tuple[int, bytes, bytes | None]]) -> list[int]:
        """Send each (partition, key, value) and return the offsets."""
        with self._lock:
            producer = self._producer_for(topic)
            try:
                sent = producer.send_together(topic, records)
                offsets = [future.get(self._timeout_seconds + 1).offset for future in sent]
            except (KafkaError, ValueError) as error:  # A partition that has gone is a ValueError.
                self._discard()
                reason = (
                    f" in {self._timeout_seconds:g} s" if type(error) is KafkaTimeoutError else f": {error}"
                )
                raise WriteOutcomeUnknown(f"{self._address} did not confirm a write{reason}") from error
            if min(offsets, default=0) < 0:
                raise WriteOutcomeUnknown(f"{self._address} confirmed a write without its offset")
            return offsets

    def _producer_for(self, topic: str) -> Any:
        try:
            with explained(self._address):
                if self._producer is None and not self._is_closed:
                    self._producer = self._connect()
                producer = self._producer
                if self._is_closed:
                    raise LogClosed("the log is closed")
                producer.partitions_for(topic)
                return producer
        except BaseException:
            self._discard()
            raise

    def _connect(self) -> Any:
        timeout_ms = int(self._timeout_seconds * 1000)
        return _Producer(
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

    def _discard(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            producer.abandon()

    def close(self) -> None:
        """From any thread. A send in progress fails at once."""
        self._is_closed = True
        self._discard()


class Fetcher:
    """A consumer with no group, which asks only for records that are known to be there. Not thread-safe.

    Its fetches never wait at the broker, where they would hold up the next question about offsets.
    Once a call has failed, others fail at once, or a queue of them would each wait out the timeout.
    Now and then one is let through as a probe, on a new consumer and with a short wait.
    """

    def __init__(self, address: KafkaAddress, timeout_seconds: float) -> None:
        self._address = address
        self._timeout_seconds = timeout_seconds
        self.outage: str | None = None
        """Why the last call failed, if it did."""
        self.progressed_at = 0.0
        self._probe_at = 0.0
        self._is_closed = False
        with explained(address):
            self._consumer: Any = self._connect(timeout_seconds)

    def _connect(self, seconds: float) -> Any:
        settings = self._address.client_settings(self._timeout_seconds)
        settings["bootstrap_timeout_ms"] = min(settings["bootstrap_timeout_ms"], int(seconds * 1000))
        return KafkaConsumer(
            **settings,
            allow_auto_create_topics=False,
            metrics_enabled=False,
            auto_offset_reset="none",  # type: ignore[arg-type]  # The stubs lack this value.
            fetch_max_wait_ms=0,
            fetch_max_bytes=16 * 2**20,
            max_poll_records=8192,
            metadata_max_age_ms=_LEADERS_MAX_AGE_MS,
            retry_backoff_ms=_RETRY_BACKOFF_MS,
        )

    @contextmanager
    def _attempt(self) -> Iterator[tuple[Any, float]]:
        """The consumer, and how many seconds to wait for it."""
        if self._is_closed:
            raise LogClosed("the log is closed")
        if self.outage and time.monotonic() < self._probe_at:
            raise LogUnavailable(self.outage)
        seconds = min(self._timeout_seconds, PROBE_SECONDS) if self.outage else self._timeout_seconds
        try:
            with explained(self._address):
                consumer = self._consumer = self._consumer or self._connect(seconds)
                yield consumer, seconds
            self.outage = None
        except LogUnavailable as error:
            self._discard()
            self.outage, self._probe_at = str(error), time.monotonic() + PROBE_INTERVAL_SECONDS
            raise
        finally:
            if self._is_closed:  # By another thread, which makes kafka-python fail in any number of ways.
                self._discard()
                raise LogClosed("the log is closed")

    def ends(
        self, topic: str, partitions: Collection[int], at_least: Sequence[int] | None = None
    ) -> dict[int, int]:
        """A leader that was replaced while it stalled may give an old end, so doubt one below `at_least`."""
        believe_at = None
        while True:
            ends = self._offsets("end_offsets", topic, partitions)
            if at_least is None or all(end >= at_least[partition] for partition, end in ends.items()):
                return ends
            believe_at = believe_at or time.monotonic() + min(self._timeout_seconds, PROBE_SECONDS)
            if time.monotonic() > believe_at:
                return ends
            time.sleep(0.1)

    def beginnings(self, topic: str, partitions: Collection[int]) -> dict[int, int]:
        return self._offsets("beginning_offsets", topic, partitions)

    def _offsets(self, question: str, topic: str, partitions: Collection[int]) -> dict[int, int]:
        wanted = [TopicPartition(topic, partition) for partition in partitions]
        with self._attempt() as (consumer, seconds):
            try:
                found = getattr(consumer, question)(wanted, timeout_ms=int(seconds * 1000))
            except KafkaTimeoutError as error:
                raise LogUnavailable(f"{self._address} has not answered for {seconds:g} s") from error
        return {place.partition: offset for place, offset in found.items()}

    def fetch(self, topic: str, spans: Mapping[int, range]) -> Iterator[tuple[int, list[Any], int]]:
        """Yield a partition, its next records and the offset reached, until each span is covered."""
        reached = {TopicPartition(topic, partition): span.start for partition, span in spans.items() if span}
        if not reached:
            return
        with self._attempt() as (consumer, _):
            consumer.assign(list(reached))
            consumer.resume(*reached)
            for place, start in reached.items():
                consumer.seek(place, start)
            self.progressed_at = time.monotonic()
            while reached:
                polled = consumer.poll(timeout_ms=100)
                for place in list(reached):
                    # An empty poll proves nothing, and compaction leaves gaps: only the position tells.
                    position = consumer.position(place, timeout_ms=0)
                    if position is not None and position > reached[place]:
                        yield place.partition, polled.get(place, []), position
                        reached[place], self.progressed_at = position, time.monotonic()
                    if reached[place] >= spans[place.partition].stop:
                        del reached[place]
                        consumer.pause(place)
                if time.monotonic() - self.progressed_at > self._timeout_seconds:
                    raise LogUnavailable(f"{self._address} sent nothing for {self._timeout_seconds:g} s")

    def _discard(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            with suppress(KafkaError):
                consumer.close(timeout_ms=1000)

    def close(self) -> None:
        """From any thread. A call in progress fails."""
        self._is_closed = True
        self._discard()
