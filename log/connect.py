"""From an address to an open log."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from threadlog.log.embedded import EmbeddedLog
from threadlog.log.interface import Identity, StoredLog
from threadlog.log.kafka.address import SCHEME, KafkaAddress
from threadlog.schemas.errors import InvalidInput

DEFAULT_TIMEOUT_SECONDS = 20.0


def connect(
    address: str | os.PathLike[str],
    *,
    create_as: Identity | None,
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    cache_dir: str | os.PathLike[str] | None = None,
    kafka: Mapping[str, Any] | None = None,
) -> StoredLog:
    """Open the log in a folder or at a `kafka://` URL. A missing one is created only given `create_as`."""
    address = os.fspath(address)
    if address.startswith(SCHEME):
        from threadlog.log.kafka.log import KafkaLog  # Slow to import, and the embedded log has no need.

        return KafkaLog(
            KafkaAddress.parse(address, kafka),
            create_as=create_as,
            timeout_seconds=timeout_seconds,
            cache_dir=Path(cache_dir or _default_cache_dir()).absolute(),
        )
    if "://" in address or address.startswith("kafka:") or not address:
        raise InvalidInput("a log's address is a folder, or a URL like kafka://host:9092/name")
    return EmbeddedLog(Path(address).expanduser(), create_as=create_as, timeout_seconds=timeout_seconds)


def _default_cache_dir() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("THREADLOG_CACHE_DIR") or user_cache / "threadlog")
