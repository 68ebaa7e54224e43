"""Which of a log's records make up a moment of its past. The present projection knows where they are."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from threadlog.log.groups import FRAGMENT_BYTES
from threadlog.log.partitioning import partition_of
from threadlog.projections.audit.moments import Moment
from threadlog.projections.database import Database
from threadlog.projections.projector import Projector
from threadlog.schemas.errors import InvalidInput
from threadlog.schemas.values import to_micros

Erasures = dict[str, list[int]]
"""The seqs of each erased thread's erasures, ascending."""

_NEVER = 2**63


@dataclass
class Cut:
    """Every thread is cut by itself, so a writer's wrong clock disturbs only the threads that it wrote to."""

    ends: list[int]
    thread_id: str | None = None
    seqs: list[int] = field(default_factory=list)
    """Where that one thread's records may be, so that the rest of its partition need not be read."""
    latest: int = _NEVER
    first_later: dict[str, int] = field(default_factory=dict)
    """The seq of each thread's first event that is stamped after `latest`."""

    def holds(self, seq: int, thread_id: str, at: int) -> bool:
        return (
            self.thread_id in (None, thread_id)
            and at <= self.latest
            and seq < self.first_later.get(thread_id, _NEVER)
        )


def erasures_in(database: Database) -> Erasures:
    query = "SELECT thread_id, list(seq ORDER BY seq) FROM replay.other_facts WHERE kind = ? GROUP BY ALL"
    return dict(database.query(query, ["thread.erased"]))


def cut_at(projector: Projector, moment: Moment, thread_id: str | None) -> Cut:
    """Call it once DuckDB holds the whole log."""
    database, present = projector.database, projector.positions
    cut = Cut(list(present), thread_id)
    if isinstance(moment, datetime):
        cut.latest = to_micros(moment)
        query = """SELECT thread_id, min(seq) FROM replay.facts
            WHERE "at" > ? AND thread_id = coalesce(?, thread_id) GROUP BY ALL"""
        cut.first_later = dict(database.query(query, [cut.latest, thread_id]))
    else:
        cut.ends = _positions(moment, present, thread_id)
    if thread_id is not None:
        partition = partition_of(thread_id, len(present))
        end = cut.ends[partition]
        if isinstance(moment, int):
            # Events that were written together became visible together.
            query = "SELECT max(commit_seq) FROM replay.facts WHERE thread_id = ? AND seq <= ?"
            end = max(end, database.query(query, [thread_id, end])[0][0] or 0)
        cut.ends = [end if number == partition else 0 for number in range(len(present))]
        cut.seqs = _seqs_of(database, thread_id, end)
    return cut


def _positions(moment: int | tuple[int, ...], present: Sequence[int], thread_id: str | None) -> list[int]:
    if not isinstance(moment, int):
        positions = list(moment)
    elif thread_id is not None or len(present) == 1:
        positions = [0] * len(present)
        positions[partition_of(thread_id or "", len(present))] = moment
    else:
        raise InvalidInput(
            f"seq {moment} is a place on one thread: name the thread, or give a time, "
            f"or a seq for each of the {len(present)} partitions"
        )
    if len(positions) != len(present):
        raise InvalidInput(f"a position in this log has {len(present)} seqs, not {len(positions)}")
    for partition, (seq, end) in enumerate(zip(positions, present, strict=True)):
        if seq > end:
            raise InvalidInput(f"partition {partition} has not reached seq {seq}: it ends at {end}")
    return positions


def _seqs_of(database: Database, thread_id: str, end: int) -> list[int]:
    """An event in fragments is listed at its last. The others lie between that and the event before."""
    query = f"""
        SELECT unnest(range(IF(size > {FRAGMENT_BYTES}, before + 1, seq), seq + 1)) FROM (
            SELECT seq, size, lag(seq, 1, 0) OVER (ORDER BY seq) AS before
            FROM replay.facts WHERE thread_id = $1 AND seq <= $2
        )
        UNION SELECT seq FROM replay.set_aside WHERE thread_id = $1 AND seq <= $2 ORDER BY 1"""
    return [seq for (seq,) in database.query(query, [thread_id, end])]
