"""Run changes of all threads in one order, which a cursor can follow without missing any.

The log has no order across partitions, so a change is numbered by its time. A reader first records
how far it has read; a change that arrives later with an earlier time is numbered above that.
"""

from functools import partial

from threadlog.producers.command import Command
from threadlog.producers.engine import Engine
from threadlog.producers.rules.rows import Row, run_row
from threadlog.projections import storage
from threadlog.projections.state import Head, Run, Thread
from threadlog.schemas.base import INTERNAL_THREAD_PREFIX, Event
from threadlog.schemas.control import ChangesSequenced, LateChange

CHANGES_THREAD = f"{INTERNAL_THREAD_PREFIX}changes"
_SEQUENCED = "changed_seq <= coalesce((?::BIGINT[])[partition + 1], 0)"


async def list_changed(engine: Engine, after: tuple[int, str], user_id: str | None, limit: int) -> list[Row]:
    while not await _sequence_new_changes(engine):
        pass
    projector = engine.projector

    def page() -> list[Row]:
        head = projector.cache.get(CHANGES_THREAD).head
        late = [c.run_id for c in head.late_changes.values() if (c.change_seq, c.run_id) > after]
        # Late changes sort first here, so that the limit cannot cut one off.
        found = storage.select_runs(
            projector.database,
            f"""operation_kind = 'run' AND {_SEQUENCED} AND (?::VARCHAR IS NULL OR user_id = ?)
                AND (changed_at > ? OR changed_at = ? AND run_id > ? OR list_contains(?::VARCHAR[], run_id))
                ORDER BY list_contains(?::VARCHAR[], run_id) DESC, changed_at, run_id LIMIT ?""",
            [head.sequenced_through, user_id, user_id, after[0], *after, late, late, limit + len(late)],
        )
        rows = [run_row(thread_id, run) | {"change_seq": _change_seq(head, run)} for thread_id, run in found]
        return sorted(rows, key=lambda row: (row["change_seq"], row["run_id"]))[:limit]

    return await engine.reads.stored(page)


def _change_seq(head: Head, run: Run) -> int:
    late = head.late_changes.get(run.run_id)
    return late.change_seq if late is not None and late.seq == run.changed_seq else run.changed_at


async def _sequence_new_changes(engine: Engine) -> bool:
    """False if another reader did so meanwhile, perhaps without the newest changes."""
    projector = engine.projector

    def survey() -> tuple[int, ChangesSequenced | None]:
        head = projector.cache.get(CHANGES_THREAD).head
        new = f"operation_kind = 'run' AND NOT {_SEQUENCED}"
        [(latest,)] = projector.database.query(
            f"SELECT max(changed_at) FROM replay.runs WHERE {new}", [head.sequenced_through]
        )
        if latest is None:
            return head.gate.counted_seq, None
        behind = storage.select_runs(
            projector.database, f"{new} AND changed_at <= ?", [head.sequenced_through, head.change_ceiling]
        )
        floor = head.change_ceiling + 1
        return head.gate.counted_seq, ChangesSequenced(
            positions=list(map(max, projector.positions, head.sequenced_through or projector.positions)),
            ceiling=max(latest, floor),
            late=[LateChange(run_id=run.run_id, seq=run.changed_seq, change_seq=floor) for _, run in behind],
        )

    surveyed_at, event = await engine.reads.stored(survey)
    if event is None:
        return True
    decide = partial(_unless_moved, surveyed_at, event)
    return await engine.committer.run(Command(CHANGES_THREAD, decide, lambda thread, facts: bool(facts)))


def _unless_moved(surveyed_at: int, event: Event, thread: Thread, now: int) -> list[Event]:
    return [event] if thread.head.gate.counted_seq == surveyed_at else []
