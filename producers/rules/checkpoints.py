"""Which of a thread's checkpoints and pending writes a read sees, and which a deletion takes."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from heapq import merge
from itertools import islice
from typing import NamedTuple

from threadlog.projections.state import Address, Checkpoints, Saved
from threadlog.schemas.base import Event
from threadlog.schemas.checkpoints import CheckpointsDeleted, DeletionReason, WritesSaved


class Located(NamedTuple):
    checkpoint: Saved
    write_seqs: list[int]


def _address(entry: Saved) -> Address:
    return entry.checkpoint_ns, entry.checkpoint_id


def locate(index: Checkpoints, checkpoint_ns: str, checkpoint_id: str | None) -> Located | None:
    found = index.find(checkpoint_ns, checkpoint_id)
    if found is None:
        return None
    return Located(found, [entry.seq for entry in index.writes.get(_address(found), ()) if not entry.pruned])


def newest_first(
    index: Checkpoints, checkpoint_ns: str | None, before: tuple[str, str] | None, limit: int
) -> list[Located]:
    """Checkpoints by descending (id, namespace), from just below `before`."""

    def descending(namespace: str) -> Iterator[tuple[str, str]]:
        ids = index.ids.get(namespace, [])
        stop = len(ids) if before is None else bisect_left(ids, before, key=lambda id_: (id_, namespace))
        return ((ids[place], namespace) for place in reversed(range(stop)))

    namespaces = index.ids if checkpoint_ns is None else [checkpoint_ns]
    places = islice(merge(*map(descending, namespaces), reverse=True), limit)
    return [located for id_, namespace in places if (located := locate(index, namespace, id_))]


def ancestors(index: Checkpoints, child: Saved, limit: int) -> list[Located]:
    """Nearest first, pruned ones too: a delta channel's value is in their writes."""
    found: list[Located] = []
    while len(found) < limit and (parent := _parent(index, child)):
        found.append(Located(parent, [entry.seq for entry in index.writes.get(_address(parent), ())]))
        child = parent
    return found


def _parent(index: Checkpoints, child: Saved) -> Saved | None:
    return index.by_address.get((child.checkpoint_ns, child.parent_checkpoint_id or ""))


def standing_writes(events: Iterable[tuple[int, WritesSaved]]) -> list[tuple[str, int, int]]:
    """The task id, seq and slot of each write that stands, in the order in which a step applies them.

    The first write under a task and index stands. Errors, interrupts and resumes, whose indexes are
    negative, replace.
    """
    standing: dict[tuple[str, int], tuple[str, str, int, int, int]] = {}
    for seq, event in events:
        for slot, index in enumerate(event.indexes):
            if index < 0 or (event.task_id, index) not in standing:
                standing[event.task_id, index] = (event.task_path, event.task_id, index, seq, slot)
    return [(task_id, seq, slot) for _, task_id, _, seq, slot in sorted(standing.values())]


def _hide(entries: Iterable[Saved], reason: DeletionReason, run_id: str | None = None) -> list[Event]:
    seqs = [entry.seq for entry in entries]
    return [CheckpointsDeleted(run_id=run_id, reason=reason, seqs=seqs)] if seqs else []


def delete_all(index: Checkpoints) -> list[Event]:
    return _hide(index.entries, "deleted")


def keep_latest(index: Checkpoints) -> list[Event]:
    """Keep each namespace's latest checkpoint with its writes, and writes whose checkpoint is yet to come."""

    def is_old(entry: Saved) -> bool:
        ids = index.ids.get(entry.checkpoint_ns)
        return bool(ids and entry.checkpoint_id < ids[-1])

    return _hide((entry for entry in index.entries if not entry.pruned and is_old(entry)), "pruned")


def delete_for_runs(index: Checkpoints, run_ids: Collection[str]) -> list[Event]:
    doomed = {address for address, entry in index.by_address.items() if entry.run_id in run_ids}
    survivors = (entry for address, entry in index.by_address.items() if address not in doomed)
    if any((parent := _parent(index, entry)) and _address(parent) in doomed for entry in survivors):
        return _hide((e for e in index.entries if _address(e) in doomed and not e.pruned), "pruned")
    return _hide((e for e in index.entries if _address(e) in doomed or e.run_id in run_ids), "deleted")


def roll_back(index: Checkpoints, run_id: str, admitted_seq: int) -> list[Event]:
    """Hiding what the run saved uncovers all that it had shadowed, such as an interrupt that it answered."""
    own = (entry for entry in index.entries if entry.run_id == run_id and entry.seq > admitted_seq)
    return _hide(own, "rolled_back", run_id)
