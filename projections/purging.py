"""Removing erased threads from a handle's own copies: its mirror, its DuckDB file and its memory."""

import threading
from collections.abc import Callable

from threadlog.log.interface import Erasures, StoredLog
from threadlog.projections.database import Database
from threadlog.projections.queries import Queries
from threadlog.projections.reads import Reads
from threadlog.schemas.control import ThreadErased

_UNPURGED = "seq > (SELECT coalesce(max(seq), 0) FROM replay.purged WHERE partition = fact.partition)"


def recorded_erasures(database: Database, condition: str = "true") -> Erasures:
    query = f"""SELECT partition, thread_id, max(seq) FROM replay.other_facts AS fact
        WHERE kind = '{ThreadErased.kind}' AND {condition} GROUP BY ALL"""
    erasures: dict[int, dict[str, int]] = {}
    for partition, thread_id, seq in database.query(query):
        erasures.setdefault(partition, {})[thread_id] = seq
    return erasures


class Purger:
    def __init__(self, reads: Reads, queries: Queries) -> None:
        self._projector, self._queries = reads.projector, queries
        self._lock = threading.Lock()
        self.forgetters: list[Callable[[], None]] = []
        """Each drops whatever else this handle holds of erased threads."""

    def purge(self) -> None:
        """Blocks. Costs nothing unless replay has met an erasure since the last time."""
        projector, log = self._projector, self._projector.log
        with self._lock:
            if not projector.may_hold_erased or not isinstance(log, StoredLog):
                return
            try:
                if erasures := projector.locked(self._unpurged):
                    log.remove_copies(erasures)
                    self._queries.forget_erased()
                    projector.locked(lambda: self._rewrite(erasures))
                    for forget in self.forgetters:
                        forget()
            except BaseException:
                projector.may_hold_erased = True
                raise

    def _unpurged(self) -> Erasures:
        projector = self._projector
        if projector.has_unstored_erasures:
            projector.flush()
        projector.may_hold_erased = False
        return recorded_erasures(projector.database, _UNPURGED)

    def _rewrite(self, erasures: Erasures) -> None:
        self._projector.rewrite()
        with self._projector.database.transaction() as connection:
            for partition, erased_at in erasures.items():
                connection.execute(
                    "INSERT INTO replay.purged VALUES (?, ?)", [partition, max(erased_at.values())]
                )
