"""Telling without a query that a thread or run is new, which most that are looked up cold are."""

from threadlog.projections import tables
from threadlog.projections.database import Database
from threadlog.projections.tables import id_hash

_BITS = 2**24

_STORED_IDS = f"""
SELECT bitstring_agg(h % {_BITS}, 0, {_BITS - 1})::BLOB FROM (
    SELECT thread_hash::BIGINT AS h FROM {tables.THREADS.name}
    UNION ALL SELECT run_hash::BIGINT FROM {tables.RUNS.name}
)"""


class KnownIds:
    """A Bloom filter of 2 MB. At a million ids, 6% of new ones cost a query that finds nothing."""

    def __init__(self, database: Database) -> None:
        [(stored,)] = database.query(_STORED_IDS)
        self._bits = bytearray(stored or _BITS // 8)

    def add(self, identifier: str) -> None:
        bit = id_hash(identifier) % _BITS
        self._bits[bit >> 3] |= 0x80 >> (bit & 7)

    def may_hold(self, identifier: str) -> bool:
        bit = id_hash(identifier) % _BITS
        return bool(self._bits[bit >> 3] & 0x80 >> (bit & 7))
