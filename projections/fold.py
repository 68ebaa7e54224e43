"""Applying a counted event to its thread: the one transition behind the cache and the DuckDB tables."""

from collections.abc import Callable
from typing import Any

from threadlog.projections.changes import Changes, Hidden, Transition
from threadlog.projections.run_fold import run_after
from threadlog.projections.state import (
    Checkpoints,
    Effect,
    Entry,
    Head,
    Journal,
    Receipt,
    Saved,
    Thread,
    visible_checkpoints,
    visible_entries,
)
from threadlog.schemas import control, runs
from threadlog.schemas.base import Event, Fact
from threadlog.schemas.checkpoints import CheckpointSaved, CheckpointsDeleted, StateEvent, WritesSaved
from threadlog.schemas.effects import EffectIntended, EffectSettled
from threadlog.schemas.journal import DeliveryRecorded, JournalDeleted, JournalEntry
from threadlog.schemas.values import dump_json

_TRANSITIONS = (
    runs.RunFields,
    runs.RunStatusChanged,
    runs.RunFinalizing,
    runs.CancelRequested,
    runs.RunTakenOver,
    runs.LeaseReleased,
    runs.RunDeleted,
)


def apply(thread: Thread, fact: Fact, commit_seq: int, changes: Changes) -> None:
    seq, stamp, event, size = fact
    place = (thread.thread_id, thread.partition, seq, commit_seq, event.kind, stamp.at, size)
    # Comparing types first spares the commonest events pydantic's slow `isinstance`.
    if type(event) is JournalEntry or type(event) is DeliveryRecorded:
        entry = Entry(seq, event.run_id, event.event_type, event.category, event.user_id, event.message_key)
        thread.journal.add(entry)
        changes.journal.append(place + entry[1:])
    elif type(event) is CheckpointSaved or type(event) is WritesSaved:
        saved = _saved(seq, event)
        thread.checkpoints.add(saved)
        changes.checkpoints.append(place + saved[1:])
    else:
        changes.other_facts.append((*place, fact.run_id))
    if handler := _HANDLERS.get(type(event)):
        handler(thread, fact, event, changes)


def _saved(seq: int, event: StateEvent) -> Saved:
    parent_id = event.parent_checkpoint_id if type(event) is CheckpointSaved else None
    return Saved(
        seq,
        event.run_id,
        event.checkpoint_ns,
        event.checkpoint_id,
        parent_id,
        type(event) is WritesSaved,
        event.pruned,
    )


def _change_run(thread: Thread, fact: Fact, event: runs.RunEvent, changes: Changes) -> None:
    before = thread.runs.get(event.run_id)
    after = run_after(before, fact)
    if after is not None:
        thread.set_run(after)
    elif before is None:
        return
    else:
        del thread.runs[event.run_id]
        if thread.active_run_id == event.run_id:
            thread.active_run_id = None
    # The smallest change has the whole row written again.
    is_first_change = (thread.thread_id, event.run_id) not in changes.runs
    changes.weight += max(fact.size, after.text_size if after and is_first_change else 0) >> 10
    changes.runs.add((thread.thread_id, event.run_id))
    if isinstance(event, _TRANSITIONS):
        fields = vars(event)
        changes.transitions.append(
            Transition(
                thread.thread_id,
                fact.seq,
                event.run_id,
                event.kind,
                fact.stamp.at,
                before.status if before else None,
                after.status if after else None,
                after.owner_worker_id if after else None,
                fields.get("error"),
                fields.get("stop_reason") or fields.get("reason") or fields.get("action"),
            )
        )


def _record_receipt(thread: Thread, fact: Fact, event: DeliveryRecorded, changes: Changes) -> None:
    if event.run_id not in thread.receipts:
        thread.receipts[event.run_id] = Receipt(
            event.run_id,
            fact.seq,
            fact.stamp.at,
            event.satisfied,
            dump_json([vars(file) for file in event.produced]),
            dump_json(event.presented),
            event.outcome,
            event.error,
        )
        changes.receipts.add((thread.thread_id, event.run_id))


def _hide(thread: Thread, fact: Fact, seqs: list[int], reason: str, changes: Changes) -> dict[int, str]:
    hidden = dict.fromkeys(seqs, reason)
    thread.head.has_hidden = True
    changes.hidden += [Hidden(thread.thread_id, seq, fact.seq, reason) for seq in seqs]
    if thread.journal_from or thread.checkpoints_from:
        thread.hidden |= hidden
    return hidden


def _delete_journal(thread: Thread, fact: Fact, event: JournalDeleted, changes: Changes) -> None:
    hidden = _hide(thread, fact, event.seqs, "deleted", changes)
    thread.journal = visible_entries(thread.journal.entries, hidden)
    for receipt in [receipt for receipt in thread.receipts.values() if receipt.seq in hidden]:
        del thread.receipts[receipt.run_id]
        changes.receipts.add((thread.thread_id, receipt.run_id))


def _delete_checkpoints(thread: Thread, fact: Fact, event: CheckpointsDeleted, changes: Changes) -> None:
    hidden = _hide(thread, fact, event.seqs, event.reason, changes)
    thread.checkpoints = visible_checkpoints(thread.checkpoints.entries, hidden)


def _intend_effect(thread: Thread, fact: Fact, event: EffectIntended, changes: Changes) -> None:
    thread.effects[event.key] = Effect(
        event.key,
        event.run_id,
        event.name,
        "intended",
        event.safe_to_retry,
        event.compensable,
        event.undoes,
        fact.seq,
        fact.stamp.at,
    )
    changes.effects.add((thread.thread_id, event.key))


def _settle_effect(thread: Thread, fact: Fact, event: EffectSettled, changes: Changes) -> None:
    if effect := thread.effects.get(event.key):
        thread.effects[event.key] = effect._replace(
            state=event.outcome, settled_seq=fact.seq, settled_at=fact.stamp.at, resolved_by=event.resolved_by
        )
        changes.effects.add((thread.thread_id, event.key))


def _claim_key(thread: Thread, fact: Fact, event: control.KeyClaimed, changes: Changes) -> None:
    head = thread.head
    head.claimed_for, head.claim_seq, head.claimed_at = event.for_thread_id, fact.seq, fact.stamp.at


def _release_key(thread: Thread, fact: Fact, event: control.KeyReleased, changes: Changes) -> None:
    thread.head.released_claims[event.key_digest] = event.claim_seq


def _sequence_changes(thread: Thread, fact: Fact, event: control.ChangesSequenced, changes: Changes) -> None:
    head = thread.head
    head.sequenced_through, head.change_ceiling = event.positions, event.ceiling
    head.late_changes |= {change.run_id: change for change in event.late}


def _erase(thread: Thread, fact: Fact, event: control.ThreadErased, changes: Changes) -> None:
    thread_id = thread.thread_id
    changes.erasures[thread_id] = fact.seq
    changes.runs |= {(thread_id, run_id) for run_id in thread.runs}
    changes.receipts |= {(thread_id, run_id) for run_id in thread.receipts}
    changes.effects |= {(thread_id, key) for key in thread.effects}
    thread.head = Head(thread.head.gate)
    thread.runs, thread.receipts, thread.effects, thread.hidden = {}, {}, {}, {}
    thread.journal, thread.checkpoints = Journal(), Checkpoints()
    thread.active_run_id, thread.journal_from, thread.checkpoints_from = None, 0, 0


_HANDLERS: dict[type[Event], Callable[[Thread, Fact, Any, Changes], None]] = {
    **dict.fromkeys(
        (
            runs.RunAdmitted,
            runs.RunRevised,
            runs.RunPlanned,
            runs.OutputsSnapshotted,
            runs.RunStatusChanged,
            runs.RunFinalizing,
            runs.CancelRequested,
            runs.UsageRecorded,
            runs.ModelNamed,
            runs.RunImported,
            runs.RunDeleted,
            runs.LeaseRenewed,
            runs.LeaseReleased,
            runs.RunTakenOver,
        ),
        _change_run,
    ),
    DeliveryRecorded: _record_receipt,
    JournalDeleted: _delete_journal,
    CheckpointsDeleted: _delete_checkpoints,
    EffectIntended: _intend_effect,
    EffectSettled: _settle_effect,
    control.KeyClaimed: _claim_key,
    control.KeyReleased: _release_key,
    control.ChangesSequenced: _sequence_changes,
    control.ThreadErased: _erase,
}
