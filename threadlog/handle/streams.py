"""A handle's live streams."""

from typing import Any

from threadlog.handle.core import Core
from threadlog.producers.stream import StreamBridge


class Streams(Core):
    _stream: StreamBridge | None = None

    @property
    def stream(self) -> StreamBridge:
        self.engine.reads.birthplace.require_here()
        with self._lock:
            self._stream = self._stream or self.open_stream()
            return self._stream

    def open_stream(self, **options: Any) -> StreamBridge:
        """Another way to the same streams as `stream`, with the options of `StreamBridge`."""
        bridge = StreamBridge(self.engine, **options)
        self.resources.callback(bridge.shut_down)
        return bridge
