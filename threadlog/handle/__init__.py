"""`threadlog.open`, and the handle that it returns."""

import os
from collections.abc import Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from threadlog.handle.analytics import Analytics
from threadlog.handle.audit import Audit
from threadlog.handle.feeds import Feeds
from threadlog.handle.imports import Imports
from threadlog.handle.retention import Retention
from threadlog.handle.workers import Workers
from threadlog.log.connect import DEFAULT_TIMEOUT_SECONDS, connect
from threadlog.log.interface import DEFAULT_PARTITIONS, Identity
from threadlog.projections.thread_cache import DEFAULT_CACHE_ROWS

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol


class ThreadLog(Analytics, Audit, Feeds, Imports, Retention, Workers):
    """One process's way into a log, for any of its threads and event loops."""


def open(
    address: str | os.PathLike[str],
    *,
    create: bool = True,
    partitions: int = DEFAULT_PARTITIONS,
    require_receipt: bool = True,
    serde: "SerializerProtocol | None" = None,
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    cache_rows: int = DEFAULT_CACHE_ROWS,
    follow: Collection[int] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    kafka: Mapping[str, Any] | None = None,
) -> ThreadLog:
    """Open the log in a folder, or at `kafka://host:9092/name`. Use it with `async with` or `with`.

    Args:
        create: Make the log if there is none.
        partitions: For a new log. An existing one keeps its own count.
        require_receipt: Refuse `success` for a run with no satisfied delivery receipt.
        serde: LangGraph's serializer for checkpoints, such as an `EncryptedSerializer`.
        timeout_seconds: The longest wait for the broker or for the embedded log's write lock.
        cache_rows: How much thread state to keep in memory. Any size gives the same answers.
        follow: The partitions to keep up with, and whose orphans this handle's workers recover. Default: all.
        cache_dir: Where a Kafka log's mirror and projections go.
        kafka: Further kafka-python settings for TLS and SASL.
    """
    connect_log = partial(
        connect,
        address,
        create_as=Identity.new(partitions) if create else None,
        timeout_seconds=timeout_seconds,
        cache_dir=cache_dir,
        kafka=kafka,
    )
    return ThreadLog(
        connect_log, serde=serde, require_receipt=require_receipt, cache_rows=cache_rows, follow=follow
    )
