"""What the log has or once had of a thread. It is all that a resumed import goes by."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from threadlog.importing.report import LeftOut
from threadlog.importing.sources.records import WriteKey, fingerprint
from threadlog.producers.checkpoints.decoding import Decoder
from threadlog.producers.checkpoints.serializing import Raw, Serializer
from threadlog.producers.engine import Engine
from threadlog.projections.state import Address, Run
from threadlog.projections.tables import id_hash
from threadlog.projections.waiting import blocking
from threadlog.schemas.base import Fact
from threadlog.schemas.checkpoints import WritesSaved
from threadlog.schemas.journal import JournalEntry

_EVENTS_AT_ONCE = 64

_RECORDS = """
SELECT thread_id, seq, run_id, {address}, arg_max(reason, hidden_seq), max(hidden_seq)
FROM (FROM replay.{table} WHERE thread_hash IN ({hashes}))
LEFT JOIN (FROM replay.hidden WHERE thread_hash IN ({hashes})) USING (thread_id, seq)
GROUP BY ALL ORDER BY seq"""
_DELETED_RUNS = """
SELECT thread_id, run_id FROM replay.transitions WHERE thread_hash IN ({hashes}) AND kind = 'run.deleted'"""


class Record(NamedTuple):
    """A journal entry, a checkpoint or a task's writes, visible or not."""

    seq: int
    run_id: str | None
    checkpoint_ns: str
    checkpoint_id: str
    is_writes: bool
    hidden_as: str | None
    hidden_seq: int | None


@dataclass
class Holdings:
    engine: Engine
    serializer: Serializer
    thread_id: str
    partition: int
    last_seq: int
    is_erased: bool
    runs: dict[str, Run]
    with_receipt: set[str]
    deleted_runs: set[str] = field(default_factory=set)
    journal: list[Record] = field(default_factory=list)
    states: list[Record] = field(default_factory=list)

    @property
    def why_closed(self) -> LeftOut | None:
        """A thread that was erased or emptied takes nothing more, not even what it never had."""
        if self.is_erased:
            return "erased_in_log"
        return "deleted_in_log" if _was_emptied(self.journal) or _was_emptied(self.states) else None

    @cached_property
    def runs_without_journal(self) -> set[str | None]:
        """Those that were deleted, or whose events were."""
        return {record.run_id for record in self.journal if record.hidden_as} | self.deleted_runs

    @cached_property
    def checkpoints(self) -> dict[Address, Record]:
        """The first save of each, which is the imported one."""
        return {(r.checkpoint_ns, r.checkpoint_id): r for r in reversed(self.states) if not r.is_writes}

    @cached_property
    def writes(self) -> dict[WriteKey, list[tuple[int, int]]]:
        """The seq and slot of each value that was ever written under a key."""
        found: dict[WriteKey, list[tuple[int, int]]] = {}
        for seq, _, event, _ in self._facts([record.seq for record in self.states if record.is_writes]):
            assert isinstance(event, WritesSaved)
            for slot, index in enumerate(event.indexes):
                key = ((event.checkpoint_ns, event.checkpoint_id), event.task_id, index)
                found.setdefault(key, []).append((seq, slot))
        return found

    def has_write(self, key: WriteKey, raw: Raw) -> bool:
        return any(self.decoder().raw(seq, slot) == raw for seq, slot in self.writes.get(key, ()))

    def fingerprints(self) -> Counter[bytes]:
        facts = self._facts([record.seq for record in self.journal])
        return Counter(fingerprint(fact.event) for fact in facts if isinstance(fact.event, JournalEntry))

    def decoder(self) -> Decoder:
        return Decoder(self.engine.projector.reader, self.partition, self.serializer, {}, quick=False)

    def _facts(self, seqs: Sequence[int]) -> Iterator[Fact]:
        for start in range(0, len(seqs), _EVENTS_AT_ONCE):
            yield from self.engine.projector.reader.load(
                self.partition, seqs[start : start + _EVENTS_AT_ONCE]
            )


def _was_emptied(records: Sequence[Record]) -> bool:
    """Whether some deletion left none of the records that came before it."""
    first = min((record.hidden_seq or 0 for record in records if record.hidden_as == "deleted"), default=0)
    return first > 0 and all(record.hidden_as or record.seq > first for record in records)


def survey(engine: Engine, serializer: Serializer, thread_ids: Sequence[str]) -> list[Holdings]:
    """Many threads at once, since each query scans a table."""
    projector = engine.projector

    def look() -> list[Holdings]:
        projector.cache.load(thread_ids)
        held = {
            thread.thread_id: Holdings(
                *(engine, serializer, thread.thread_id, thread.partition),
                *(thread.head.gate.counted_seq, thread.head.gate.erased_seq > 0),
                *(dict(thread.runs), set(thread.receipts)),
            )
            for thread in map(projector.cache.get, thread_ids)
        }
        if hashes := ", ".join(str(id_hash(thread.thread_id)) for thread in held.values() if thread.last_seq):
            projector.flush()

            def rows(sql: str, **parts: str) -> Iterator[tuple[Holdings, Sequence[Any]]]:
                found = projector.database.query(sql.format(hashes=hashes, **parts))
                return ((held[row[0]], row[1:]) for row in found if row[0] in held)

            for thread, row in rows(_RECORDS, table="journal", address="'', '', false"):
                thread.journal.append(Record(*row))
            for thread, row in rows(_RECORDS, table="checkpoints", address=", ".join(Record._fields[2:5])):
                thread.states.append(Record(*row))
            for thread, (run_id,) in rows(_DELETED_RUNS):
                if run_id not in thread.runs:
                    thread.deleted_runs.add(run_id)
        return list(held.values())

    return blocking(engine.reads.current(engine.reads.partitions, look))
