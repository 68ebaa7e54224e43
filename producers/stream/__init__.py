"""Live streams: a run's frames, from its publisher to subscribers in any process."""

from threadlog.log.frames.connect import erase_frames
from threadlog.producers.stream.bridge import StreamBridge
from threadlog.producers.stream.items import (
    CAUGHT_UP_SENTINEL,
    CUT_SENTINEL,
    END_SENTINEL,
    HEARTBEAT_SENTINEL,
    StreamEvent,
    StreamGap,
    StreamItem,
)

__all__ = [
    "CAUGHT_UP_SENTINEL",
    "CUT_SENTINEL",
    "END_SENTINEL",
    "HEARTBEAT_SENTINEL",
    "StreamBridge",
    "StreamEvent",
    "StreamGap",
    "StreamItem",
    "erase_frames",
]
