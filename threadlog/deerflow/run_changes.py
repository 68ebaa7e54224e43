"""Which runs changed after a position in the log, and what they are now."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from threadlog.producers.rules.rows import Row, run_row
from threadlog.projections.changes import Place
from threadlog.projections.projector import Projector
from threadlog.projections.reads import Reads
from threadlog.schemas.control import ThreadErased

ENOUGH_RUNS = 500
_RUN_KINDS = ("run.", "lease.")


@dataclass
class RunChanges:
    positions: list[int]
    """How far each partition was looked through. The rows can be newer than that, and never older."""
    is_complete: bool = True
    erased_threads: set[str] = field(default_factory=set)
    changed_ids: set[str] = field(default_factory=set)
    rows: dict[str, Row] = field(default_factory=dict)
    """Those of the changed runs that still exist, and all runs of the erased threads. No reservations."""


async def changes_after(reads: Reads, positions: Sequence[int]) -> RunChanges:
    """One bounded step. It sees every write that was acknowledged before the call, if it is complete."""
    projector = reads.projector

    def collect() -> RunChanges:
        changes = RunChanges(list(positions))
        for partition, after in enumerate(positions):
            if len(changes.changed_ids) < ENOUGH_RUNS:
                places, changes.positions[partition] = projector.counted_after(partition, after)
                _add(changes, projector, partition, places)
            changes.is_complete &= changes.positions[partition] >= projector.positions[partition]
        return changes

    return await reads.current(reads.partitions, collect)


def _add(changes: RunChanges, projector: Projector, partition: int, places: Sequence[Place]) -> None:
    erased = {place.thread_id for place in places if place.kind == ThreadErased.kind}
    places = [place for place in places if place.kind.startswith(_RUN_KINDS)]
    cache = projector.cache
    cache.load(erased | {place.thread_id for place in places})
    # An erasure further on may have removed the record already, and will clear the thread's rows.
    seqs = [place.seq for place in places if place.seq > cache.get(place.thread_id).head.gate.erased_seq]
    changed = {(fact.thread_id, fact.run_id or "") for fact in projector.reader.load(partition, seqs)}
    changed |= {(thread_id, run_id) for thread_id in erased for run_id in cache.get(thread_id).runs}
    changes.erased_threads |= erased
    for thread_id, run_id in changed:
        changes.changed_ids.add(run_id)
        run = cache.get(thread_id).runs.get(run_id)
        if run is not None and run.operation_kind == "run":
            changes.rows[run_id] = run_row(thread_id, run)
