"""Keeping an idle handle near the end of the log, so that its next call has little to catch up on."""

import logging
import threading
from collections.abc import Callable

from threadlog.projections.reads import Reads
from threadlog.projections.waiting import blocking
from threadlog.schemas.errors import ThreadlogError

FOLLOW_INTERVAL_SECONDS = 1.0

logger = logging.getLogger("threadlog")


class Follower:
    def __init__(self, reads: Reads, after_each: Callable[[], None]) -> None:
        self._reads, self._after_each = reads, after_each
        self._stopping = threading.Event()
        threading.Thread(target=self._follow, name="threadlog-follow", daemon=True).start()

    def _follow(self) -> None:
        while not self._stopping.wait(FOLLOW_INTERVAL_SECONDS):
            try:
                blocking(self._reads.current(self._partitions(), lambda: None))
                self._after_each()
            except ThreadlogError as error:
                logger.debug("cannot follow the log: %s", error)  # The next caller meets the same error.
            except Exception:
                if not self._stopping.is_set():
                    logger.exception("following the log failed")

    def _partitions(self) -> list[int]:
        """Also any other that this handle holds a copy of, or it would not learn of an erasure there."""
        projector = self._reads.projector
        positions = projector.locked(lambda: list(projector.positions))
        return [number for number, seq in enumerate(positions) if seq or number in self._reads.followed]

    def stop(self) -> None:
        self._stopping.set()
