"""Journal entries with their bodies. A worker never builds this; whoever asks SQL for `events` does."""

from threadlog.projections.analytics.tables import Tables
from threadlog.projections.derived import BuiltIn
from threadlog.schemas.base import Fact
from threadlog.schemas.journal import DeliveryRecorded, JournalEntry

# DuckDB's own choice of compression for long text takes four times as long, and twice the space.
_TABLES = """
CREATE TABLE entries (
    thread_id VARCHAR, run_id VARCHAR, user_id VARCHAR, event_type VARCHAR, category VARCHAR,
    content VARCHAR USING COMPRESSION zstd, metadata VARCHAR, seq BIGINT, created_at TIMESTAMP
);
CREATE VIEW events AS
SELECT
    thread_id, run_id, user_id, event_type, category,
    IF(starts_with(content, '"'), content ->> '$', content) AS content,
    metadata::JSON AS metadata,
    json_merge_patch(metadata, IF(starts_with(entries.content, '"'), '{}', '{"content_is_json": true}'))
        AS event_metadata,
    seq, created_at
FROM entries;
"""


def _add_entry(fact: Fact, tables: Tables) -> None:
    entry: JournalEntry = fact.event  # type: ignore[assignment]
    tables.insert(
        "entries",
        thread_id=fact.thread_id,
        run_id=entry.run_id,
        user_id=entry.user_id,
        event_type=entry.event_type,
        category=entry.category,
        content=entry.content,
        metadata=entry.metadata,
        seq=fact.seq,
        created_at=entry.created_at or fact.at,
    )


BODIES = BuiltIn(
    "bodies",
    tables=_TABLES,
    handler=_add_entry,
    kinds=[JournalEntry.kind, DeliveryRecorded.kind],
    views=("events",),
)
