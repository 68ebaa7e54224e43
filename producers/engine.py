"""What the stores of one handle share."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TypeVar

from threadlog.log.interface import Log
from threadlog.producers.command import Command
from threadlog.producers.committer import Committer, wall_clock
from threadlog.producers.ownership import Ownership
from threadlog.producers.rules.fencing import Fence
from threadlog.projections.follower import Follower
from threadlog.projections.projector import Projector
from threadlog.projections.purging import Purger
from threadlog.projections.queries import Queries
from threadlog.projections.reads import Index, Reads
from threadlog.projections.state import Thread
from threadlog.projections.thread_cache import DEFAULT_CACHE_ROWS
from threadlog.schemas.base import Event, Fact
from threadlog.schemas.errors import InvalidInput, ThreadlogError

T = TypeVar("T")


class Engine:
    def __init__(
        self,
        log: Log,
        *,
        require_receipt: bool = True,
        cache_rows: int = DEFAULT_CACHE_ROWS,
        follow: Collection[int] | None = None,
        clock: Callable[[], int] = wall_clock,
    ) -> None:
        count = log.identity.partitions
        if follow is not None and not (follow and set(follow) <= set(range(count))):
            log.close()
            raise InvalidInput(f"follow must name some of this log's partitions, 0 to {count - 1}")
        self.log = log
        self.require_receipt = require_receipt
        self.clock = clock
        self.projector = Projector(log, cache_rows=cache_rows)
        self.reads = Reads(self.projector, follow)
        self.queries = Queries(self.reads)
        self.committer = Committer(self.projector, clock)
        self.ownership = Ownership()
        self.purger = Purger(self.reads, self.queries)
        self._follower = Follower(self.reads, self.purger.purge)

    async def change_runs(
        self,
        thread_id: str,
        decide: Callable[[Thread, int], Sequence[Event]],
        answer: Callable[[Thread, Sequence[Fact]], T],
        fences: Sequence[Fence] = (),
        index: Index = None,
        size: int = 0,
    ) -> T:
        """Run a command that may win or end this handle's ownership of a run."""

        def noted(thread: Thread, facts: Sequence[Fact]) -> T:
            self.ownership.note(thread, facts)
            return answer(thread, facts)

        return await self.committer.run(Command(thread_id, decide, noted, fences, index, size=size))

    def close(self) -> None:
        self._follower.stop()
        try:
            self.committer.close()
            with suppress(ThreadlogError):  # Whoever takes the slot next purges it.
                self.purger.purge()
        finally:
            self.reads.close()
            self.projector.close()
            self.log.close()
