"""The relay's loop: a subscription that acknowledges a batch once the target has."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from threadlog.log.interface import Log
from threadlog.log.kafka.address import KafkaAddress
from threadlog.projections.feeds.feed import Feed
from threadlog.projections.feeds.flat import MAX_RELAYED_BODY_BYTES, flat_record
from threadlog.projections.feeds.relay import formats, registry
from threadlog.projections.feeds.relay.target import Target
from threadlog.projections.feeds.subscription import idle_pause
from threadlog.projections.waiting import off_loop, pause
from threadlog.schemas.errors import InvalidInput, LogUnavailable, WriteOutcomeUnknown

RETRY_SECONDS = 1.0

logger = logging.getLogger("threadlog")


@dataclass(frozen=True)
class Output:
    address: KafkaAddress
    format: str
    registry_url: str | None = field(repr=False)
    max_body_bytes: int

    def __post_init__(self) -> None:
        if self.format not in formats.FORMATS:
            raise InvalidInput(f"the format is one of {', '.join(formats.FORMATS)}, not {self.format!r}")
        if (self.format == "confluent") != (self.registry_url is not None):
            raise InvalidInput("the confluent format needs a schema registry, and no other format takes one")
        if not 0 <= self.max_body_bytes <= MAX_RELAYED_BODY_BYTES:
            raise InvalidInput(f"the limit on a body must be from 0 to {MAX_RELAYED_BODY_BYTES} bytes")

    def encoder(self, timeout_seconds: float) -> formats.Encode:
        if self.registry_url is None:
            return formats.encode_json if self.format == "json" else formats.encode_avro
        subject = f"{self.address.name}-value"
        schema_id = registry.register(self.registry_url, subject, formats.SCHEMA_TEXT, timeout_seconds)
        return formats.confluent_encoder(schema_id)


class Relay:
    def __init__(self, log: Log, open_feed: Callable[[], Feed], output: Output) -> None:
        self._log, self._open_feed, self._output = log, open_feed, output
        self._resources = ExitStack()
        self._published = 0

    async def run(self, *, follow: bool) -> int:
        """Return how many events it published. Once it has started, a following relay outlasts outages."""
        # One thread, so that a batch in flight at a cancellation is settled before the clients close.
        executor = ThreadPoolExecutor(1, "threadlog-relay")
        try:
            await off_loop(executor, self._connect)
            idle_turns = 0
            while follow or not self._feed.is_caught_up:
                try:
                    if await off_loop(executor, self._step):
                        idle_turns = 0
                    else:
                        await pause(idle_pause(idle_turns))
                        idle_turns += 1
                except (LogUnavailable, WriteOutcomeUnknown) as error:
                    if not follow:
                        raise
                    logger.warning("the relay will try again: %s", error)
                    await off_loop(executor, self._restart_feed)
                    await pause(RETRY_SECONDS)
            return self._published
        finally:
            await off_loop(executor, self._resources.close)

    def _connect(self) -> None:
        log = self._log
        self._feed = self._open_feed()
        self._resources.callback(lambda: self._feed.close())
        self._encode = self._output.encoder(log.timeout_seconds)
        self._target = Target(self._output.address, log.identity.partitions, log.timeout_seconds)
        self._resources.callback(self._target.close)
        self._feed.begin()

    def _restart_feed(self) -> None:
        with suppress(LogUnavailable):  # What it could not save is published again.
            self._feed.close()
        self._feed = self._open_feed()

    def _step(self) -> bool:
        feed = self._feed
        has_work = feed.advance()
        if items := feed.ready:
            log_id, limit = self._log.identity.log_id, self._output.max_body_bytes
            self._target.publish(
                [(fact.thread_id, self._encode(flat_record(log_id, fact, limit))) for _, fact in items]
            )
            feed.acknowledge(items[-1])
            self._published += len(items)
            items.clear()
        return has_work
