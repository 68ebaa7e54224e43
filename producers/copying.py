"""Copying a log to another, record for record, with every seq unchanged."""

from contextlib import closing
from dataclasses import dataclass

from threadlog.log.erasing import is_erased
from threadlog.log.facts import SCHEMA_ENTRY
from threadlog.log.interface import StoredLog
from threadlog.log.subscribers.interface import subscribers_of
from threadlog.producers import erasing
from threadlog.projections.progress import Progress
from threadlog.projections.purging import recorded_erasures
from threadlog.projections.reads import Reads
from threadlog.projections.waiting import blocking
from threadlog.schemas.errors import LogMismatch

_COMPARED_SEQS = 64


@dataclass(frozen=True)
class Copied:
    records: int
    bytes: int
    positions: list[int]
    holds_erased: bool
    """The target is on Kafka, and has records from an earlier copy that have been erased since."""


def copy_log(source: Reads, target: StoredLog, progress: Progress | None = None) -> Copied:
    """Copy what the target lacks of the source as it is now. Blocks."""
    log, projector = source.log, source.projector
    if target.identity != log.identity:
        raise LogMismatch(f"{target.address} is another log than {log.address}, or has other partitions")
    with closing(subscribers_of(log)) as subscribers:
        bookmarks = {name: subscribers.bookmarks(name) for name in subscribers.names()}
    ends, erasures = blocking(
        source.stored(lambda: (list(projector.positions), recorded_erasures(projector.database)))
    )
    target.describe({name: text for name, text in log.catalog().items() if name.startswith(SCHEMA_ENTRY)})
    target.sync(source.partitions)
    starts = list(target.ends())
    for partition in source.partitions:
        _require_prefix(source, target, partition, ends[partition])
    reached, records, size = list(starts), 0, 0
    for partition, end in enumerate(ends):
        erased_at = erasures.get(partition, {})
        while reached[partition] < end:
            batch = log.read(partition, reached[partition], end)
            reached[partition] = batch[-1][0] if batch else end
            kept = [record for record in batch if not (erased_at and is_erased(erased_at, *record))]
            target.place(partition, kept, reached[partition])
            records, size = records + len(kept), size + sum(len(value) for _, value in kept)
            if progress:
                progress(sum(reached), sum(ends))
    # Erasures that are new to the target, in partitions of which it already held something.
    overtaken = {n: threads for n, threads in erasures.items() if 0 < starts[n] < max(threads.values())}
    # On Kafka the tombstones would take seqs that the source has yet to use.
    if target.is_local:
        erasing.remove_records(target, erasures)
    with closing(subscribers_of(target)) as subscribers:
        for name, saved in bookmarks.items():
            subscribers.create(name, saved)
            subscribers.replace(name, saved)
    return Copied(records, size, ends, holds_erased=bool(overtaken) and not target.is_local)


def _require_prefix(source: Reads, target: StoredLog, partition: int, source_end: int) -> None:
    end = target.ends()[partition]
    tail = range(max(end - _COMPARED_SEQS, 0) + 1, end + 1)
    theirs, ours = target.get(partition, tail), source.log.get(partition, tail)
    if end > source_end or any(ours.get(seq, value) != value for seq, value in theirs.items()):
        raise LogMismatch(
            f"{target.address} has been written to since it was copied: partition {partition} "
            f"differs from that of {source.log.address}"
        )
