"""What a subscriber receives. Compare the sentinels with `is`."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class StreamEvent:
    id: str
    """The cursor to resume from. Only a stored frame has one."""
    event: str
    data: Any


@dataclass(frozen=True, slots=True)
class StreamGap:
    """Frames after the cursor are missing. Both bounds are None if nothing is kept."""

    requested_event_id: str | None
    earliest_available_event_id: str | None
    latest_available_event_id: str | None


StreamItem = StreamEvent | StreamGap

HEARTBEAT_SENTINEL = StreamEvent("", "__heartbeat__", None)
END_SENTINEL = StreamEvent("", "__end__", None)

CAUGHT_UP_SENTINEL = StreamEvent("", "__caught_up__", None)
"""All that was stored has been delivered, and what follows is live."""

CUT_SENTINEL = StreamEvent("", "__cut__", None)
"""A publisher stopped here without ending, so frames that it still held may be missing."""
