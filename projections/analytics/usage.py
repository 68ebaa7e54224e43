"""Model and tool calls as typed columns, taken once from the journal so that reports parse no JSON."""

from importlib.resources import files
from typing import Any

from threadlog.projections.analytics.tables import Tables
from threadlog.projections.derived import BuiltIn
from threadlog.schemas.base import Fact
from threadlog.schemas.journal import JournalEntry
from threadlog.schemas.runs import RunDeleted
from threadlog.schemas.values import load_json

# No real call comes near it, and sums of such numbers fit 64 bits.
MAX_NUMBER = 2**32
MAX_LABEL_CHARS = 256
Fields = dict[str, Any]


def _fields(value: object) -> Fields:
    return value if type(value) is dict else {}


def _number(value: Any) -> int | float | None:
    """None for all but a plausible amount. NaN fails the comparison."""
    return value if type(value) in (int, float) and 0 <= value < MAX_NUMBER else None


def _count(value: object) -> int:
    return int(_number(value) or 0)


def _label(*candidates: object) -> str | None:
    for candidate in candidates:
        if type(candidate) is str and candidate:
            return candidate[:MAX_LABEL_CHARS]
    return None


def _tokens(usage: Fields) -> Fields:
    tokens_in, tokens_out = _count(usage.get("input_tokens")), _count(usage.get("output_tokens"))
    return {
        "input_tokens": tokens_in,
        "output_tokens": tokens_out,
        "total_tokens": _count(usage.get("total_tokens")) or tokens_in + tokens_out,
        "cache_read_tokens": _count(_fields(usage.get("input_token_details")).get("cache_read")),
    }


def _add_response(tables: Tables, place: Fields, content: Fields, metadata: Fields) -> None:
    details = _fields(content.get("response_metadata"))
    tables.insert(
        "new_responses",
        **place,
        model=_label(metadata.get("model"), details.get("model_name"), details.get("model")) or "unknown",
        caller=_label(metadata.get("caller")) or "lead_agent",
        **_tokens(_fields(metadata.get("usage")) or _fields(content.get("usage_metadata"))),
        latency_ms=_number(metadata.get("latency_ms")),
        call_index=_count(metadata.get("llm_call_index")) or None,
    )
    calls = content.get("tool_calls")
    for call in map(_fields, calls if type(calls) is list else ()):
        if call_id := _label(call.get("id")):
            tables.insert("requests", **place, tool_call_id=call_id, tool=_label(call.get("name")))


def _add_subagent(tables: Tables, place: Fields, content: Fields, metadata: Fields) -> None:
    """DeerFlow journals none of a subagent's model calls, only their sum when the task ends."""
    if usage := _fields(content.get("usage")):
        model = _label(content.get("model_name")) or "unknown"
        tables.insert("new_responses", **place, model=model, caller="subagent", **_tokens(usage))


def _add_tool_message(tables: Tables, place: Fields, content: Fields, metadata: Fields) -> None:
    tables.insert(
        "new_results",
        **place,
        tool=_label(metadata.get("tool"), content.get("name")),
        tool_call_id=_label(content.get("tool_call_id")),
        is_error=content.get("status") == "error",
        latency_ms=_number(metadata.get("latency_ms")),
        source="node" if "tool" in metadata and "latency_ms" not in metadata else "message",
    )


def _add_tool_trace(tables: Tables, place: Fields, metadata: Fields, *, is_error: bool) -> None:
    tables.insert(
        "new_results",
        **place,
        tool=_label(metadata.get("tool")) or "unknown",
        is_error=is_error,
        error_type=_label(metadata.get("error_type")),
        latency_ms=_number(metadata.get("latency_ms")),
        source="trace",
    )


_FROM_CONTENT = {
    "llm.ai.response": _add_response,
    "subagent.end": _add_subagent,
    "llm.tool.result": _add_tool_message,
}


def _add_usage(fact: Fact, tables: Tables) -> None:
    place = {"thread_id": fact.thread_id, "run_id": fact.run_id, "seq": fact.seq}
    if type(fact.event) is RunDeleted:
        tables.insert("new_deletions", **place)
        return
    entry: JournalEntry = fact.event  # type: ignore[assignment]
    metadata = _fields(load_json(entry.metadata))
    # DeerFlow copies old messages into a branched thread. Those calls were not made again.
    if metadata.get("branch_seed") or metadata.get("checkpoint_history_seed"):
        return
    row = {**place, "user_id": entry.user_id, "created_at": entry.created_at or fact.at}
    if add := _FROM_CONTENT.get(entry.event_type):
        add(tables, row, _fields(load_json(entry.content)), metadata)
    else:
        _add_tool_trace(tables, row, metadata, is_error=entry.event_type == "tool.error")


USAGE = BuiltIn(
    "usage",
    tables=(files(__package__) / "usage_tables.sql").read_text(),
    handler=_add_usage,
    after_batch=(files(__package__) / "usage_batch.sql").read_text(),
    kinds=[RunDeleted.kind],
    event_types=[*_FROM_CONTENT, "tool.result", "tool.error"],
    views=(
        *("model_calls", "token_usage"),
        *("tokens_by_model", "tokens_by_caller", "tokens_by_user", "tokens_by_day"),
        *("tool_calls", "tool_stats"),
    ),
)
