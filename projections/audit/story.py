"""What happened on a thread, in order: its events, who owned the run at each, and the writes refused."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from threadlog.projections.database import Database
from threadlog.projections.reads import Reads
from threadlog.schemas import control, runs
from threadlog.schemas.base import Fact
from threadlog.schemas.checkpoints import StateEvent, WritesSaved
from threadlog.schemas.errors import InvalidInput, NotFound
from threadlog.schemas.values import clean_text

ROUTINE_KINDS = [
    event.kind
    for event in (
        *(runs.LeaseRenewed, runs.UsageRecorded, runs.RunPlanned, runs.OutputsSnapshotted),
        *(WritesSaved, control.Barrier, control.KeyReleased),
    )
]
_STARTS_EPOCH = (runs.RunAdmitted.kind, runs.RunTakenOver.kind)
_ENDS_EPOCH = (*_STARTS_EPOCH, runs.LeaseReleased.kind, runs.RunDeleted.kind)
_RECORDS_PER_READ = 64

_EVENTS = """
SELECT seq, reason FROM replay.facts LEFT JOIN (
    SELECT seq, arg_max(reason, hidden_seq) AS reason FROM replay.hidden WHERE thread_id = $1 GROUP BY seq
) USING (seq)
WHERE thread_id = $1 AND ($2::VARCHAR IS NULL OR run_id = $2) AND seq > $3
    AND NOT list_contains($4::VARCHAR[], kind)"""
_VOIDS = "SELECT seq FROM replay.set_aside WHERE thread_id = ? AND seq > ?"
_TRANSITIONS = "SELECT seq, run_id, kind, owner_worker_id FROM replay.transitions WHERE thread_id = ?"
_LAST_OF_RUN = f"""SELECT seq FROM replay.facts WHERE thread_id = ? AND run_id = ? AND seq < ?
    ORDER BY seq DESC LIMIT {_RECORDS_PER_READ}"""


class Step(NamedTuple):
    fact: Fact
    run_id: str | None
    owner: str | None
    """The run's owner just after the event; for a refused write, the former owner who sent it."""
    deleted: str | None = None
    """`deleted`, `pruned` or `rolled_back`."""
    is_refused: bool = False


class _Turn(NamedTuple):
    seq: int
    run_id: str
    kind: str
    owner: str | None


async def find_subject(
    reads: Reads, either: str | None, thread_id: str | None = None, run_id: str | None = None
) -> tuple[str, str | None]:
    """The thread, and the run if one is meant. An id that names both a thread and a run means the thread."""
    names = [name for name in (either, thread_id, run_id) if name is not None]
    if not names or not all(isinstance(name, str) and clean_text(name) == name for name in names):
        raise InvalidInput("name a thread or a run by its id")

    def thread_with(thread: str | None, run: str | None) -> str | None:
        query = """SELECT thread_id FROM facts WHERE ($1::VARCHAR IS NULL OR thread_id = $1)
            AND ($2::VARCHAR IS NULL OR run_id = $2) LIMIT 1"""
        rows = reads.projector.database.query(query, [thread, run])
        return str(rows[0][0]) if rows else None

    def find() -> tuple[str, str | None]:
        thread: str | None
        if either is not None and thread_id is None and (run_id is not None or thread_with(either, None)):
            thread, run = either, run_id
        else:
            thread, run = thread_id, run_id or either
        if found := thread_with(thread, run):
            return found, run
        if run is None:
            raise NotFound(f"there is no thread {thread}")
        what = "thread or run" if names == [either] else "run"
        raise NotFound(f"there is no {what} {run}" + (f" on thread {thread}" if thread else ""))

    return await reads.stored(find)


class Story:
    """Made once DuckDB holds the whole log. `steps` then reads the records, and needs no lock."""

    def __init__(
        self, reads: Reads, thread_id: str, run_id: str | None, after_seq: int, routine: bool
    ) -> None:
        self._reader, self._partition = reads.projector.reader, reads.partition_of(thread_id)
        self._database: Database = reads.projector.database
        self._thread_id, self._run_id = thread_id, run_id
        left_out = [] if routine else ROUTINE_KINDS
        self._events = dict(self._database.query(_EVENTS, [thread_id, run_id, after_seq, left_out]))
        self._voids = [seq for (seq,) in self._database.query(_VOIDS, [thread_id, after_seq])]
        self._turns = {row[0]: _Turn(*row) for row in sorted(self._database.query(_TRANSITIONS, [thread_id]))}
        self._turns_of: dict[str | None, list[_Turn]] = {}
        for turn in self._turns.values():
            self._turns_of.setdefault(turn.run_id, []).append(turn)

    def steps(self) -> Iterator[Step]:
        seqs = iter(sorted([*self._events, *self._voids]))
        while batch := list(islice(seqs, _RECORDS_PER_READ)):
            counted = self._reader.load(self._partition, [seq for seq in batch if seq in self._events])
            voids = self._reader.records(self._partition, [seq for seq in batch if seq not in self._events])
            steps = [*map(self._step, counted), *filter(None, map(self._refusal, voids))]
            yield from sorted(steps, key=lambda step: step.fact.seq)

    def _step(self, fact: Fact) -> Step:
        turns = self._turns_of.get(fact.run_id, [])
        place = bisect_right(turns, fact.seq, key=lambda turn: turn.seq)
        deleted = self._events[fact.seq]
        if isinstance(fact.event, StateEvent) and fact.event.pruned:
            deleted = deleted or "pruned"
        # Deleting a run hides its row. Its journal, checkpoints and effects are deleted separately.
        if fact.kind.startswith(("run.", "lease.")) and any(
            turn.kind == runs.RunDeleted.kind for turn in turns[place:]
        ):
            deleted = "deleted"
        return Step(fact, fact.run_id, turns[place - 1].owner if place else None, deleted)

    def _refusal(self, void: Fact) -> Step | None:
        """A void record matters if its writer had lost the run. Any other was simply decided again."""
        won = self._turns.get(void.stamp.epoch)
        if won is None or self._run_id not in (None, won.run_id):
            return None
        if isinstance(void.event, control.Fragment) and void.event.part:
            return None
        later = [turn for turn in self._turns_of[won.run_id] if turn.seq > won.seq]
        lost = next((turn for turn in later if turn.kind in _ENDS_EPOCH), None)
        if lost is None or lost.seq > void.seq or self._was_sent_again(void, won.run_id, lost.seq):
            return None
        is_deleted = any(turn.kind == runs.RunDeleted.kind for turn in later)
        return Step(void, won.run_id, won.owner, "deleted" if is_deleted else None, is_refused=True)

    def _was_sent_again(self, void: Fact, run_id: str, lost_seq: int) -> bool:
        """A writer keeps its order, so if this group or a later one counted, this is only a late copy."""
        rows = self._database.query(_LAST_OF_RUN, [self._thread_id, run_id, lost_seq + 1])
        seqs: Sequence[int] = [seq for (seq,) in rows]
        return any(
            (stamp.writer, stamp.epoch) == (void.stamp.writer, void.stamp.epoch)
            and stamp.number >= void.stamp.number
            for _, stamp, _, _ in self._reader.records(self._partition, seqs)
        )
