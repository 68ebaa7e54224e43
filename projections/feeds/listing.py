"""The next events of one partition: listed in a large batch, and loaded a few at a time."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from threadlog.log.subscribers.interface import Position
from threadlog.projections.changes import Place
from threadlog.projections.feeds.selection import Selection
from threadlog.projections.projector import Projector
from threadlog.projections.reads import Reads
from threadlog.projections.waiting import blocking
from threadlog.schemas.base import Fact
from threadlog.schemas.control import ThreadErased
from threadlog.schemas.errors import LogDamaged

BATCH_EVENTS = 512
BATCH_BYTES = 4 * 2**20

_ERASURES = """SELECT thread_id, max(seq) FROM replay.other_facts
    WHERE partition = ? AND kind = ? AND commit_seq >= ? GROUP BY thread_id"""


class Item(NamedTuple):
    place: Place
    fact: Fact


class Listing:
    """Every method blocks."""

    def __init__(self, reads: Reads, selection: Selection, partition: int, after: Position, end: int) -> None:
        self._reads, self.partition = reads, partition
        projector = reads.projector

        def listed() -> tuple[list[Place], int]:
            projector.catch_up([partition])
            return projector.counted_after(partition, after.whole_through)

        places, through = projector.locked(listed)
        self.end = Position.after(min(through, end))
        self.places = deque(
            place
            for place in places
            if after < (place.commit_seq, place.seq) <= self.end and selection.wants(place)
        )

    def take(self) -> list[Item]:
        """The next batch, which is empty if all of it has been erased."""
        batch, size = [], 0
        for place in self.places:
            batch.append(place)
            size += place.size
            if len(batch) == BATCH_EVENTS or size >= BATCH_BYTES:
                break
        items = self._load(self.unerased(batch))
        for _ in batch:
            self.places.popleft()
        return items

    def unerased(self, places: Sequence[Place]) -> list[Place]:
        projector = self._reads.projector
        return blocking(self._reads.current([self.partition], lambda: _unerased(projector, places)))

    def _load(self, places: list[Place]) -> list[Item]:
        while True:
            try:
                facts = self._reads.projector.reader.load(self.partition, [place.seq for place in places])
                return list(map(Item, places, facts))
            except LogDamaged:
                # Records vanish only after their erasure is in the log, so any other loss is damage.
                listed, places = places, self.unerased(places)
                if places == listed:
                    raise


def _unerased(projector: Projector, places: Sequence[Place]) -> list[Place]:
    """DuckDB is up to date for any thread that is not cached, and asking it evicts no worker's threads."""
    cached, thread_ids = projector.cache.threads, {place.thread_id for place in places}
    erased_at = {name: cached[name].head.gate.erased_seq for name in thread_ids if name in cached}
    if len(erased_at) < len(thread_ids):
        stored = projector.database.query(
            _ERASURES, [places[0].partition, ThreadErased.kind, places[0].commit_seq]
        )
        erased_at = dict(stored) | erased_at
    return [p for p in places if p.seq > erased_at.get(p.thread_id, 0) or p.kind == ThreadErased.kind]
