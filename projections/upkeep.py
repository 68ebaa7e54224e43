"""Rebuilding the projections, and reporting on the log."""

from typing import Any

from threadlog.log.interface import StoredLog
from threadlog.projections.progress import Progress
from threadlog.projections.projector import Projector
from threadlog.projections.reads import Reads

_COUNTS = """
SELECT
    (SELECT count(*) FROM facts),
    (SELECT count(DISTINCT thread_id) FROM facts),
    (SELECT coalesce(sum(size), 0) FROM replay.facts),
    (SELECT count(*) FROM set_aside WHERE thread_id IS NOT NULL),
    (SELECT count(*) FROM set_aside WHERE thread_id IS NULL),
    (SELECT count(*) FROM effects WHERE state = 'intended'),
    (SELECT histogram(status) FROM runs WHERE operation_kind = 'run'),
    (SELECT histogram(status) FROM deliveries)
"""


def rebuild(projector: Projector, progress: Progress | None = None) -> None:
    """Replay into this handle's slot, and empty the idle ones. Those of running processes are left alone."""
    log = projector.log
    for slot in log.slot.idle_neighbours():
        slot.clear()
    if isinstance(log, StoredLog):
        log.refetch()
    log.sync(range(log.identity.partitions))
    projector.rebuild(progress)


async def status(reads: Reads) -> dict[str, Any]:
    log, projector = reads.log, reads.projector
    positions, [counts] = await reads.stored(
        lambda: (list(projector.positions), projector.database.query(_COUNTS))
    )
    events, threads, size, void, junk, open_effects, runs, deliveries = counts
    return {
        "address": log.address,
        "log_id": log.identity.log_id,
        "format_version": log.identity.format_version,
        "partitions": log.identity.partitions,
        "positions": positions,
        "events": events,
        "threads": threads,
        "bytes": size,
        "void_records": void,
        "junk_records": junk,
        "runs": runs or {},
        "deliveries": deliveries or {},
        "effects_without_result": open_effects,
        "projection": str(projector.database.path),
    }
