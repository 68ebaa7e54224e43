"""Reading a log's own records, for a reader that may not trust this machine's copy of them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import cast

from threadlog.log.interface import Log


@contextmanager
def origin_of(log: Log, scratch: Path) -> Iterator[Log]:
    """The embedded log itself, or the Kafka log through a new, empty mirror under `scratch`."""
    if log.is_local:
        yield log
        return
    from threadlog.log.kafka.log import KafkaLog  # Slow to import, and the embedded log has no need.

    address = cast(KafkaLog, log).kafka
    with closing(
        KafkaLog(address, create_as=None, timeout_seconds=log.timeout_seconds, cache_dir=scratch)
    ) as fresh:
        yield fresh
