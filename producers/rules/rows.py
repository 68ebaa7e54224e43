"""Runs and journal entries as the dictionaries that DeerFlow's stores return."""

from collections.abc import Iterable
from typing import Any

from threadlog.projections.state import Run
from threadlog.schemas.base import Fact
from threadlog.schemas.journal import JournalEntry
from threadlog.schemas.values import from_micros, iso_time, load_json

Row = dict[str, Any]

COUNTERS = (
    "total_input_tokens",
    "total_output_tokens",
    "total_tokens",
    "llm_call_count",
    "lead_agent_tokens",
    "subagent_tokens",
    "middleware_tokens",
    "message_count",
)
_AS_STORED = (
    *("assistant_id", "user_id", "status", "operation_kind", "idempotency_key", "model_name"),
    *("multitask_strategy", "error", "stop_reason", "first_human_message", "last_ai_message"),
    *("follow_up_to_run_id", "owner_worker_id", "cancel_action", *COUNTERS),
)


def run_row(thread_id: str, run: Run) -> Row:
    return {
        "run_id": run.run_id,
        "thread_id": thread_id,
        **{name: getattr(run, name) for name in _AS_STORED},
        "metadata": load_json(run.metadata),
        "kwargs": load_json(run.kwargs),
        "token_usage_by_model": load_json(run.token_usage_by_model),
        "lease_expires_at": iso_time(run.lease_expires_at),
        "cancel_requested_at": iso_time(run.cancel_requested_at),
        "created_at": iso_time(run.created_at),
        "updated_at": iso_time(run.updated_at),
        "change_seq": run.changed_at,
    }


def event_row(fact: Fact) -> Row:
    entry: JournalEntry = fact.event  # type: ignore[assignment]
    content = load_json(entry.content, cache_strings="keys")
    metadata = {} if entry.metadata == "{}" else load_json(entry.metadata)
    if type(content) is not str:
        metadata["content_is_json"] = True
        if type(content) is dict:
            metadata["content_is_dict"] = True
    return {
        "thread_id": fact.stamp.thread_id,
        "run_id": entry.run_id,
        "user_id": entry.user_id,
        "event_type": entry.event_type,
        "category": entry.category,
        "content": content,
        "metadata": metadata,
        "seq": fact.seq,
        "created_at": (entry.created_at or from_micros(fact.stamp.at)).isoformat(),
    }


def token_totals(runs: Iterable[Run]) -> Row:
    runs = list(runs)
    by_model: dict[str, dict[str, int]] = {}
    for run in runs:
        usage = load_json(run.token_usage_by_model)
        tokens = {model: counts.get("total_tokens", 0) for model, counts in usage.items()}
        for model, count in (tokens or {run.model_name or "unknown": run.total_tokens}).items():
            totals = by_model.setdefault(model, {"tokens": 0, "runs": 0})
            totals["tokens"] += count
            totals["runs"] += 1

    def total(counter: str) -> int:
        return sum(getattr(run, counter) for run in runs)

    return {
        **{name: total(name) for name in ("total_tokens", "total_input_tokens", "total_output_tokens")},
        "total_runs": len(runs),
        "by_model": by_model,
        "by_caller": {
            caller: total(f"{caller}_tokens") for caller in ("lead_agent", "subagent", "middleware")
        },
    }
