"""DeerFlow's `runs`, `run_events` and `threads_meta` tables, which are alike in SQLite and PostgreSQL."""

import json
from collections.abc import Iterator
from typing import Any

from threadlog.importing.sources.database import Database, Row, thread_ids
from threadlog.importing.sources.records import SourceEvent, SourceRun, event_from, reading
from threadlog.producers.rules.rows import COUNTERS
from threadlog.producers.run_store import admission_event, usage_event
from threadlog.schemas.runs import RunImported

_EVENTS_AT_ONCE = 100
# Older releases lack some of these columns.
_RUN_FIELDS = (
    *("run_id", "status", "multitask_strategy", "assistant_id", "user_id", "model_name", "error"),
    *("stop_reason", "follow_up_to_run_id", "owner_worker_id", "lease_expires_at", "idempotency_key"),
    "created_at",
)
_USAGE_FIELDS = (*COUNTERS, "first_human_message", "last_ai_message")


class DeerFlowTables:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._has_runs = "kwargs_json" in database.columns("runs")
        self._has_events = "event_metadata" in database.columns("run_events")
        self.lists_threads = "thread_id" in database.columns("threads_meta")

    @property
    def exist(self) -> bool:
        return self._has_runs or self._has_events or self.lists_threads

    def thread_ids(self) -> Iterator[str]:
        """Those with runs or events, which deleting a thread leaves behind. May repeat."""
        if self._has_runs:
            yield from thread_ids(self._database, "runs")
        if self._has_events:
            yield from thread_ids(self._database, "run_events")

    def listing(self, thread_id: str) -> Row | None:
        if not self.lists_threads:
            return None
        return next(
            iter(self._database.query("SELECT * FROM threads_meta WHERE thread_id = ?", thread_id)), None
        )

    def runs(self, thread_id: str) -> list[SourceRun]:
        """Other kinds of operation only reserve the thread for a moment, and would block it here."""
        sql = "SELECT * FROM runs WHERE thread_id = ? ORDER BY created_at, run_id"
        rows = self._database.query(sql, thread_id) if self._has_runs else []
        return [self._run(row) for row in rows if (row.get("operation_kind") or "run") == "run"]

    def _run(self, row: Row) -> SourceRun:
        def given(names: tuple[str, ...]) -> Row:
            return {name: row[name] for name in names if row.get(name) is not None}

        run_id = row["run_id"]
        with reading(f"run {run_id}"):
            by_model = _json(row.get("token_usage_by_model"))
            return SourceRun(
                admission_event(
                    metadata=_json(row["metadata_json"]),
                    kwargs=_json(row["kwargs_json"]),
                    **given(_RUN_FIELDS),
                ),
                usage_event(run_id, given(_USAGE_FIELDS) | {"token_usage_by_model": by_model}),
                RunImported(
                    run_id=run_id,
                    source=self._database.name,
                    updated_at=row["updated_at"] or row["created_at"],
                    **given(("cancel_action", "cancel_requested_at")),
                ),
            )

    def events(self, thread_id: str) -> Iterator[SourceEvent]:
        sql = f"SELECT * FROM run_events WHERE thread_id = ? AND seq > ? ORDER BY seq LIMIT {_EVENTS_AT_ONCE}"
        rows = self._database.query(sql, thread_id, -1) if self._has_events else []
        while rows:
            yield from map(_event, rows)
            is_last_page = len(rows) < _EVENTS_AT_ONCE
            rows = [] if is_last_page else self._database.query(sql, thread_id, rows[-1]["seq"])


def _event(row: Row) -> SourceEvent:
    with reading(f"event {row['seq']}"):
        return event_from(row | {"event_metadata": _json(row["event_metadata"])})


def _json(text: str | None) -> Any:
    return None if text is None else json.loads(text)
