"""The one interface to the frames of both logs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from threadlog.log.frames.chunks import Chunk


@dataclass(frozen=True)
class Retention:
    seconds: float = 3600.0
    max_bytes: int = 512 * 2**20


class Page(NamedTuple):
    chunks: list[Chunk]
    position: int
    """What to read after next time."""
    is_last: bool
    is_adjoining: bool
    """Whether the chunk read before is still kept, which proves that none after it was dropped."""


class FrameStore(Protocol):
    """Safe to share between threads. The oldest chunks are always the first to go."""

    def append(self, chunks: Sequence[Chunk]) -> None:
        """After a failure, some of the chunks may have landed or may yet."""

    def sync(self, run_ids: Collection[str]) -> None:
        """Make all that has been stored for the runs readable."""

    def read(self, run_id: str, after: int) -> Page: ...

    def holds(self, run_id: str) -> bool: ...

    def runs_changed(self) -> list[str]:
        """The runs with new readable chunks since the last call."""

    def erase(self, run_ids: Collection[str]) -> None: ...

    def close(self) -> None: ...
