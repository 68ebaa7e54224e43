"""Erasing threads: first the evidence, then the bytes."""

import getpass
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from threadlog.log.frames.connect import erase_frames
from threadlog.log.interface import Erasures, StoredLog
from threadlog.producers.command import Command
from threadlog.producers.engine import Engine
from threadlog.producers.rules import leases
from threadlog.projections.purging import recorded_erasures
from threadlog.projections.state import Thread
from threadlog.projections.waiting import blocking
from threadlog.schemas.base import INTERNAL_THREAD_PREFIX, Event
from threadlog.schemas.control import ThreadErased
from threadlog.schemas.errors import InvalidInput, ThreadBusy
from threadlog.schemas.values import iso_time

REMOVED_ENTRY = "removed/"
"""In the catalog, with a partition and a seq: the records of all erasures up to there have been removed."""

_PROMPTED_MICROS = 30 * 86_400 * leases.MICROS
_THREADS = f"""
SELECT thread_id, count(*), sum(size), max(seq), max("at"), list(DISTINCT run_id) FILTER (run_id IS NOT NULL)
FROM replay.facts
WHERE kind != '{ThreadErased.kind}' AND NOT starts_with(thread_id, '{INTERNAL_THREAD_PREFIX}')
"""
_IS_DELETED = """
bool_or(ends_with(kind, '.deleted')) AND thread_id NOT IN (
    SELECT thread_id FROM replay.runs
    UNION SELECT thread_id FROM replay.journal ANTI JOIN replay.hidden USING (thread_id, seq)
    UNION SELECT thread_id FROM replay.checkpoints ANTI JOIN replay.hidden USING (thread_id, seq)
)"""


@dataclass(frozen=True)
class Erasure:
    """What erasing a thread takes, or took."""

    thread_id: str
    events: int
    bytes: int
    last_seq: int
    last_event_at: str | None
    run_ids: Sequence[str]


def survey(engine: Engine, thread_id: str) -> list[Erasure]:
    return _erasable(engine, "AND thread_id = ? GROUP BY thread_id", [thread_id])


def expired(engine: Engine, deleted_for: timedelta | None, idle_for: timedelta | None) -> list[Erasure]:
    """Threads of which nothing shows any more, or any threads, that have had no event for that long."""
    periods = [period for period in (deleted_for, idle_for) if period is not None]
    if not periods or min(periods) < timedelta(0):
        raise InvalidInput("give deleted_for or idle_for, as a period of 0 or more")
    now = engine.clock()
    cutoffs = [None if p is None else now - p // timedelta(microseconds=1) for p in (deleted_for, idle_for)]
    condition = f'(max("at") <= ?::HUGEINT AND {_IS_DELETED}) OR max("at") <= ?::HUGEINT'
    return _erasable(engine, f"GROUP BY thread_id HAVING {condition} ORDER BY thread_id", cutoffs)


def _erasable(engine: Engine, clauses: str, parameters: Sequence[object]) -> list[Erasure]:
    rows = blocking(
        engine.reads.stored(lambda: engine.projector.database.query(_THREADS + clauses, parameters))
    )
    return [
        Erasure(thread_id, events, size, last_seq, iso_time(last_at), sorted(run_ids or ()))
        for thread_id, events, size, last_seq, last_at, run_ids in rows
    ]


def erase(
    engine: Engine, due: Sequence[Erasure], by: str | None, reason: str | None, *, if_unchanged: bool
) -> list[Erasure]:
    """Blocks. Also finishes any earlier erasure that was cut short, so it may be called with none."""
    done = []
    for erasure in due:
        evidence = ThreadErased(
            erased_by=by or getpass.getuser(),
            reason=reason,
            record_count=erasure.events,
            byte_count=erasure.bytes,
        )
        decide = partial(_decide, evidence, erasure.last_seq if if_unchanged else None)
        # An erasure counts whatever lands before it, so it is decided on the latest state that can be had.
        blocking(engine.reads.thread(erasure.thread_id, lambda thread: None))
        command = Command(erasure.thread_id, decide, lambda thread, facts: bool(facts), joins_below_bytes=0)
        if blocking(engine.committer.run(command)):
            done.append(erasure)
    erase_frames(engine.log, [run_id for erasure in done for run_id in erasure.run_ids])
    log, database = engine.log, engine.projector.database
    assert isinstance(log, StoredLog)
    recorded = blocking(engine.reads.stored(lambda: recorded_erasures(database)))
    engine.purger.purge()
    remove_records(log, recorded)
    recent = f'"at" > {engine.clock() - _PROMPTED_MICROS}'
    log.prompt_removal(list(blocking(engine.reads.stored(lambda: recorded_erasures(database, recent)))))
    return done


def _decide(evidence: ThreadErased, expected_seq: int | None, thread: Thread, now: int) -> list[Event]:
    run = thread.active_run
    is_live = run is not None and not leases.has_lapsed(run, now, leases.DEFAULT_GRACE_SECONDS)
    if expected_seq is not None:
        return [evidence] if thread.head.gate.counted_seq == expected_seq and not is_live else []
    if run is not None and is_live:
        raise ThreadBusy(
            f"run {run.run_id} is in progress on thread {thread.thread_id}; cancel it first", run.run_id
        )
    return [evidence]


def unremoved(log: StoredLog, erasures: Erasures) -> Erasures:
    catalog = log.catalog()
    return {number: threads for number, threads in erasures.items() if _entry(number, threads) not in catalog}


def remove_records(log: StoredLog, erasures: Erasures) -> None:
    if pending := unremoved(log, erasures):
        for slot in log.slot.idle_neighbours():
            slot.clear()
        log.remove(pending)
        log.describe({_entry(partition, threads): "done" for partition, threads in pending.items()})


def _entry(partition: int, erased_at: Mapping[str, int]) -> str:
    return f"{REMOVED_ENTRY}{partition}/{max(erased_at.values())}"
