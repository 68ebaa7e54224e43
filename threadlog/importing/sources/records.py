"""A source's records in the form that the log takes them."""

import hashlib
import json
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from threadlog.producers.checkpoints.serializing import Raw
from threadlog.producers.rules.journal import journal_entry
from threadlog.projections.state import Address
from threadlog.schemas.errors import InvalidInput, ThreadlogError
from threadlog.schemas.journal import JournalEntry
from threadlog.schemas.runs import RunAdmitted, RunImported, UsageRecorded

# They say that text is JSON. The log sets them itself when an event is read.
_CONTENT_FLAGS = ("content_is_json", "content_is_dict")


class SourceUnreadable(ThreadlogError):
    """A source cannot be opened or read, so the import stops."""


class SourceRun(NamedTuple):
    admitted: RunAdmitted
    usage: UsageRecorded
    imported: RunImported


class SourceEvent(NamedTuple):
    seq: int
    """In the source."""
    entry: JournalEntry


class SourceCheckpoint(NamedTuple):
    parent_id: str | None
    metadata: dict[str, Any]
    raws: list[Raw]
    """The checkpoint without its channel values, then each channel's value."""


class SourceWrite(NamedTuple):
    task_id: str
    task_path: str
    idx: int
    raw: Raw


class Step(NamedTuple):
    """All that a saver keeps under one checkpoint id. Writes can be there without their checkpoint."""

    address: Address
    checkpoint: SourceCheckpoint | None
    writes: list[SourceWrite]


WriteKey = tuple[Address, str, int]
"""A checkpoint's address, a task id and the write's index."""


def event_from(record: Mapping[str, Any]) -> SourceEvent:
    """From a record as DeerFlow's event stores return it, or a row of a table of events."""
    seq = record.get("seq")
    if not isinstance(seq, int | float) or isinstance(seq, bool) or not 0 <= seq < 2**63 or seq % 1:
        # Where the seq is text, so are the token counts, which reports would then take as 0.
        given = f"the text {reprlib.repr(seq)}" if isinstance(seq, str) else reprlib.repr(seq)
        raise InvalidInput(f"seq must be a whole number, not {given}")
    if missing := [name for name in ("run_id", "event_type", "category") if name not in record]:
        raise InvalidInput(f"{missing[0]} is missing")
    content, metadata = record.get("content", ""), record.get("event_metadata", record.get("metadata"))
    if isinstance(metadata, dict) and any(map(metadata.get, _CONTENT_FLAGS)):
        with suppress(ValueError, RecursionError):  # DeerFlow too then serves the text.
            content = json.loads(content) if isinstance(content, str) else content
            metadata = {name: value for name, value in metadata.items() if name not in _CONTENT_FLAGS}
    entry = journal_entry(
        *(record["run_id"], record["event_type"], record["category"]),
        *(content, metadata, record.get("created_at"), record.get("user_id")),
    )
    return SourceEvent(int(seq), entry)


def fingerprint(entry: JournalEntry) -> bytes:
    """What tells an event again, since its seq changes and its owner may come from another source."""
    created_at = entry.created_at.isoformat() if entry.created_at else ""
    parts = (entry.run_id, entry.event_type, entry.category, created_at, entry.content)
    return hashlib.blake2b("\0".join(parts).encode(), digest_size=16).digest()


@contextmanager
def reading(record: str) -> Iterator[None]:
    """Names the record whose contents are not what its store writes."""
    try:
        yield
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise InvalidInput(f"{record} is invalid: {error}") from None
