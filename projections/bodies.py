"""Journal entries with their bodies. A worker never builds this; whoever asks SQL for `events` does."""

from collections.abc import Sequence

from duckdb import DuckDBPyConnection

from threadlog.projections.derived import Projection
from threadlog.projections.tables import as_relation
from threadlog.schemas.base import Fact
from threadlog.schemas.control import ThreadErased
from threadlog.schemas.journal import DeliveryRecorded, JournalEntry
from threadlog.schemas.values import to_micros

_TABLES = """
CREATE TABLE entries (
    thread_id VARCHAR, run_id VARCHAR, user_id VARCHAR, event_type VARCHAR, category VARCHAR,
    content VARCHAR, metadata VARCHAR, seq BIGINT, created_at BIGINT
);
CREATE VIEW main.events AS
SELECT
    thread_id, run_id, user_id, event_type, category,
    IF(starts_with(content, '"'), content ->> '$', content) AS content,
    metadata::JSON AS metadata, metadata::JSON AS event_metadata,
    seq, make_timestamp(created_at) AS created_at
FROM bodies.entries ANTI JOIN replay.hidden USING (thread_id, seq);
"""


def _add_entries(connection: DuckDBPyConnection, partition: int, facts: Sequence[Fact]) -> None:
    rows = [
        (
            *(stamp.thread_id, event.run_id, event.user_id, event.event_type, event.category),
            *(event.content, event.metadata, seq),
            to_micros(event.created_at) if event.created_at else stamp.at,
        )
        for seq, stamp, event, _ in facts
        if isinstance(event, JournalEntry)
    ]
    if rows:
        query, parameters = as_relation(list(zip(*rows, strict=True)), ["VARCHAR"] * 7 + ["BIGINT"] * 2)
        connection.execute(f"INSERT INTO entries {query}", parameters)
    for fact in facts:
        if type(fact.event) is ThreadErased:
            connection.execute(
                "DELETE FROM entries WHERE thread_id = ? AND seq < ?", [fact.thread_id, fact.seq]
            )


BODIES = Projection(
    "bodies", _TABLES, (JournalEntry.kind, DeliveryRecorded.kind, ThreadErased.kind), _add_entries
)
