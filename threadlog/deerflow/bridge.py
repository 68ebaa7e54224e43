"""A log's live streams as DeerFlow's StreamBridge."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from threadlog.deerflow.forwarding import as_is
from threadlog.deerflow.host import Contract
from threadlog.producers.stream import END_SENTINEL, HEARTBEAT_SENTINEL, StreamBridge, StreamGap


class GatewayBridge:
    supports_cross_process = True

    def __init__(self, stream: StreamBridge, contract: Contract) -> None:
        self._store, self._contract = stream, contract

    publish = as_is("publish")
    publish_end = as_is("publish_end")
    stream_exists = as_is("stream_exists")
    close = as_is("close")

    async def subscribe(self, run_id: str, **options: Any) -> AsyncIterator[Any]:
        contract = self._contract
        async with aclosing(self._store.subscribe(run_id, **options)) as items:
            async for item in items:
                if isinstance(item, StreamGap):
                    yield contract.StreamGap(**asdict(item))
                elif item is HEARTBEAT_SENTINEL:
                    yield contract.heartbeat
                elif item is END_SENTINEL:
                    yield contract.end
                else:
                    yield contract.StreamEvent(item.id, item.event, item.data)

    async def cleanup(self, run_id: str, *, delay: float = 0) -> None:
        """DeerFlow frees its memory a minute after each run. Here frames stay for their retention."""
        if delay <= 0:
            await self._store.cleanup(run_id)
