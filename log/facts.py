"""Reading events out of a log by seq, with the writer schemas that the log keeps."""

import json
from collections.abc import Iterator, Mapping, Sequence

from threadlog.log.interface import Log
from threadlog.log.lru import WeightedCache
from threadlog.schemas.base import Event, Fact, Stamp
from threadlog.schemas.codec import Decoder, NotAnEvent, current_schemas
from threadlog.schemas.control import Fragment
from threadlog.schemas.errors import LogDamaged

CACHE_BYTES = 32 * 2**20
# Few enough to be freed before Python's collector takes them for long-lived, which slows a scan by a third.
DECODED_AT_ONCE = 96
_OVERHEAD_BYTES = 1200
_QUICK_RECORDS = 64
SCHEMA_ENTRY = "schema/"


class WouldBlock(Exception):
    """The caller asked for a quick answer, and this one needs more work than an event loop should do."""


def register_schemas(log: Log) -> None:
    """Keep this version's schemas with the log. A writer does so before its first record."""
    known = log.catalog()
    entries = {SCHEMA_ENTRY + name: json.dumps(schema) for name, schema in current_schemas().items()}
    if missing := {name: text for name, text in entries.items() if name not in known}:
        log.describe(missing)


def writer_schemas(log: Log) -> dict[str, str]:
    """The text of each schema that the log keeps, by the fingerprint that records name it by."""
    entries = log.catalog().items()
    return {name.removeprefix(SCHEMA_ENTRY): text for name, text in entries if name.startswith(SCHEMA_ENTRY)}


class FactReader:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._schemas: dict[str, str] = {}
        self._cache: WeightedCache[tuple[int, int], Fact] = WeightedCache(CACHE_BYTES)
        self.decode = Decoder(self._writer_schemas).decode

    def _writer_schemas(self, wanted: str) -> Mapping[str, str]:
        if wanted not in self._schemas:
            self._schemas = writer_schemas(self._log)
        return self._schemas

    def facts(self, partition: int, seqs: Sequence[int], *, quick: bool = False) -> list[Fact]:
        """The events at seqs that are known to count, through a cache."""
        cached = self._cache.get_many([(partition, seq) for seq in seqs])
        missing = [seq for seq, fact in zip(seqs, cached, strict=True) if fact is None]
        if quick and len(missing) > _QUICK_RECORDS:
            raise WouldBlock
        loaded = iter(self.load(partition, missing, quick=quick) if missing else ())
        return [fact or self.remember(partition, next(loaded)) for fact in cached]

    def load(self, partition: int, seqs: Sequence[int], *, quick: bool = False) -> list[Fact]:
        """The same past the cache, for a reader that will not come back to them."""
        facts = []
        for fact in self.records(partition, seqs):
            if type(fact.event) is Fragment:
                if quick:
                    raise WouldBlock
                fact = self.join(list(self._fragments_ending_at(partition, fact))[::-1])
            facts.append(fact)
        return facts

    def scan(self, partition: int, seqs: Sequence[int]) -> Iterator[Fact]:
        """The same, a few at a time."""
        for start in range(0, len(seqs), DECODED_AT_ONCE):
            yield from self.load(partition, seqs[start : start + DECODED_AT_ONCE])

    def remember(self, partition: int, fact: Fact) -> Fact:
        if fact.size < CACHE_BYTES // 8:
            self._cache.put((partition, fact.seq), fact, fact.size + _OVERHEAD_BYTES)
        return fact

    def forget(self) -> None:
        self._cache.clear()

    def records(self, partition: int, seqs: Sequence[int]) -> Iterator[Fact]:
        """Each record as it stands, fragments too."""
        values = self._log.get(partition, seqs)
        for seq in seqs:
            if seq not in values:
                raise LogDamaged(f"the record at partition {partition}, offset {seq - 1} is missing")
            value = values.pop(seq)
            yield Fact(seq, *self.decode(value), len(value))

    def join(self, fragments: Sequence[Fact]) -> Fact:
        """The event that a run of fragments holds."""
        record = b"".join(fact.event.data for fact in fragments if isinstance(fact.event, Fragment))
        last = fragments[-1]
        return Fact(last.seq, last.stamp, self.decode(record)[1], sum(fact.size for fact in fragments))

    def _fragments_ending_at(self, partition: int, last: Fact) -> Iterator[Fact]:
        """Walk back through the partition, past whatever other threads wrote in between."""
        assert isinstance(last.event, Fragment)
        yield last
        wanted, first = last.stamp.position - 1, last.stamp.position - last.event.part
        below = last.seq
        while wanted >= first:
            if below <= last.stamp.basis + 1:
                raise LogDamaged(f"the event at partition {partition}, offset {last.seq - 1} lacks a part")
            window = range(below - 1, max(below - 17, 0), -1)
            values = self._log.get(partition, window)
            below = window[-1]
            for seq in window:
                decoded = self._decoded(values.get(seq, b""))
                if decoded and wanted >= first and decoded[0] == last.stamp._replace(position=wanted):
                    wanted -= 1
                    yield Fact(seq, *decoded, len(values[seq]))

    def _decoded(self, value: bytes) -> tuple[Stamp, Event] | None:
        try:
            return self.decode(value)
        except NotAnEvent:
            return None
