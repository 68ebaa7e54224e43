"""Making journal entries, and choosing among a thread's."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import islice
from operator import itemgetter
from typing import Any

from threadlog.projections.state import Entry, Thread
from threadlog.schemas.base import MAX_ID_CHARS, Event
from threadlog.schemas.errors import InvalidInput
from threadlog.schemas.journal import RECEIPT_EVENT_TYPE, DeliveryRecorded, JournalDeleted, JournalEntry
from threadlog.schemas.redaction import redacted
from threadlog.schemas.runs import OutputFile
from threadlog.schemas.values import dump_and_load_json, dump_json, within_limit

_SEQ = itemgetter(0)


def journal_entry(
    run_id: str,
    event_type: str,
    category: str,
    content: object = "",
    metadata: object = None,
    created_at: str | datetime | None = None,
    user_id: str | None = None,
) -> JournalEntry:
    text, data = dump_and_load_json(content)
    if event_type == "run.start":
        metadata = redacted(metadata)  # It repeats the run's own metadata.
    metadata_text = dump_json(metadata) if metadata else "{}"
    if not metadata_text.startswith("{"):
        raise InvalidInput("an event's metadata must be a mapping")
    fields: dict[str, Any] = {
        "run_id": run_id,
        "event_type": event_type,
        "category": category,
        "user_id": user_id,
        "message_key": message_key(data) if category == "message" else None,
        "content": within_limit("an event's content", text),
        "metadata": within_limit("an event's metadata", metadata_text),
        "created_at": created_at or None,
    }
    return _receipt(fields, data) if event_type == RECEIPT_EVENT_TYPE else JournalEntry(**fields)


def _receipt(fields: dict[str, Any], content: Any) -> DeliveryRecorded:
    """DeerFlow's receipt gives a verdict only when the run changed its outputs."""
    if not isinstance(content, dict):
        return DeliveryRecorded(**fields, satisfied=False, produced=[], presented=[])

    def paths(name: str) -> list[str]:
        listed = content.get(name)
        return [str(path) for path in listed] if isinstance(listed, list) else []

    produced = paths("produced_paths")
    return DeliveryRecorded(
        **fields,
        satisfied=content.get("satisfied", not produced) is True,
        produced=[OutputFile(path=path) for path in produced],
        presented=paths("presented_paths" if "presented_paths" in content else "paths"),
    )


def message_key(message: Any) -> str | None:
    """What identifies a message across the journal and graph state."""
    if type(message) is not dict:
        return None
    if call_id := message.get("tool_call_id"):
        key = f"tool:{call_id}"
    elif message_id := message.get("id"):
        key = f"message:{message_id}"
        if message.get("type") == "human":
            key = key.removesuffix("__user")
    else:
        return None
    return key if len(key) <= MAX_ID_CHARS and "\x00" not in key else None


def with_owner(thread: Thread, entry: JournalEntry) -> JournalEntry:
    """An entry that names no user belongs to its run's, so that a sweeper's receipt stays readable."""
    if entry.user_id is None and (run := thread.runs.get(entry.run_id)) and run.user_id is not None:
        return entry.model_copy(update={"user_id": run.user_id})
    return entry


def first_of_type(thread: Thread, run_id: str, event_type: str) -> Entry | None:
    return next((e for e in thread.journal.by_run.get(run_id, ()) if e.event_type == event_type), None)


def owned(entries: Iterable[Entry], user_id: str | None) -> Iterable[Entry]:
    return entries if user_id is None else (entry for entry in entries if entry.user_id == user_id)


def page(
    entries: Sequence[Entry],
    limit: int | None,
    before_seq: int | None,
    after_seq: int | None,
    user_id: str | None,
    wanted: Callable[[Entry], bool] | None = None,
) -> list[int]:
    """Seqs between two exclusive cursors, ascending: the first `limit` after a cursor, else the last."""
    if limit is not None and limit < 0:
        raise InvalidInput(f"limit must be 0 or more, not {limit}")
    start = 0 if after_seq is None else bisect_right(entries, after_seq, key=_SEQ)
    stop = len(entries) if before_seq is None else bisect_left(entries, before_seq, key=_SEQ)
    places = range(start, stop)
    found = owned(map(entries.__getitem__, reversed(places) if after_seq is None else places), user_id)
    return sorted(map(_SEQ, islice(filter(wanted, found) if wanted else found, limit)))


def delete(thread: Thread, run_id: str | None, user_id: str | None) -> list[Event]:
    entries = thread.journal.entries if run_id is None else thread.journal.by_run.get(run_id, [])
    seqs = [entry.seq for entry in owned(entries, user_id)]
    return [JournalDeleted(run_id=run_id, seqs=seqs)] if seqs else []
