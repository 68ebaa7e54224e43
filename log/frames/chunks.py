"""Frames as they are stored: in chunks, each a stretch of what one publisher sent for one run."""

from enum import IntFlag
from typing import Any, NamedTuple

from pydantic_core import to_json

from threadlog.schemas.values import dump_json, load_json


class Mark(IntFlag):
    NONE = 0
    ENDS = 1
    """The publisher has nothing more for the run."""
    AFTER_LOSS = 2
    """The frames just before this chunk were never stored."""
    DROPS = 4
    """Not frames, but an order to remove those of the run."""


class Chunk(NamedTuple):
    run_id: str
    publisher: int = 0
    """New each time that a process begins to publish for the run, and ascending with time."""
    epoch: int = 0
    """The seq at which the publisher got the run, or 0 if it did not own it."""
    first: int = 0
    """The number of the first frame. A publisher counts from 0, lost frames included."""
    size: int = 0
    marks: int = Mark.NONE
    at: int = 0
    body: bytes = b""
    """One line for each frame."""

    def frame_id(self, number: int) -> str:
        return f"{self.publisher}-{number}"


def encode_frame(event: str, data: Any) -> bytes:
    # JSON escapes every tab and line feed, which leaves those two free to separate.
    return b"%b\t%b" % (to_json(event), dump_json(data).encode())


def decode_frames(body: bytes) -> list[tuple[str, Any]]:
    lines = (line.partition(b"\t") for line in body.split(b"\n")) if body else ()
    return [(load_json(event), load_json(data)) for event, _, data in lines]
